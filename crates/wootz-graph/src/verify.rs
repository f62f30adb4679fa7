//! Checks the structure of a graph: ids, types, shapes and the scope of variables.
//!
//! Code that walks a verified graph may index by these without looking. Whether an index stays
//! within its operand depends on the graph's checks, and is for the interpreter to find out.

use std::collections::HashSet;

use crate::control::bound_symbol;
use crate::graph::contraction_type;
use crate::{
    Atom, Carry, Check, DType, Dim, Error, Formula, Graph, Index, Node, Op, Result, Step, StepId, Tensor, Type,
};

type Verdict<T = ()> = std::result::Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($why:tt)*) => {
        if !$condition {
            return Err(format!($($why)*));
        }
    };
}

impl Graph {
    /// Checks that the graph is well formed. An error names the value as the text form does.
    pub fn verify(&self) -> Result<()> {
        self.verify_model().map_err(|why| Error(format!("invalid graph: {why}")))
    }

    fn verify_model(&self) -> Verdict {
        self.verify_block()?;
        let sizes: Vec<Dim> = self.input_types().flat_map(|ty| &ty.shape).copied().collect();
        ensure!(sizes.iter().all(|size| size.is_plain()), "each size of an input must be a constant or one symbol");
        let mut known: HashSet<u32> = sizes.iter().flat_map(|size| size.symbols()).copied().collect();
        ensure!(known.iter().all(|&id| (id as usize) < self.symbols.len()), "an input has an unknown symbol");
        for (id, symbol) in (0..).zip(&self.symbols) {
            ensure!(known.contains(&id) != symbol.from_data, "no input has the dimension {:?}", symbol.name);
        }
        ensure!(self.symbols.is_sorted_by_key(|symbol| symbol.from_data), "the inputs' symbols must come first");
        self.verify_timeline(&mut known, self.symbols.len())
    }

    fn verify_block(&self) -> Verdict {
        for (number, node) in self.nodes.iter().enumerate() {
            let verdict = match node.operands.iter().find(|operand| operand.number() >= number) {
                Some(late) => Err(format!("its operand %{} does not precede it", late.number())),
                None => self.verify_node(node),
            };
            verdict.map_err(|why| format!("%{number} (from {:?}): {why}", node.origin))?;
        }
        for port in self.inputs.iter().chain(&self.outputs) {
            ensure!(port.value.number() < self.nodes.len(), "{:?} has no value", port.name);
        }
        let mut unlisted: HashSet<_> = self.values().filter(|&value| self[value].op == Op::Input).collect();
        for port in &self.inputs {
            ensure!(unlisted.remove(&port.value), "input {:?} has no input node of its own", port.name);
        }
        ensure!(unlisted.is_empty(), "an input node is not among the inputs");
        for check in &self.checks {
            ensure!(check.message.text.len() == check.message.values.len() + 1, "a message needs a gap per value");
            self.verify_dims(check.any_zero.iter().chain(&check.message.values), &[])?;
        }
        Ok(())
    }

    /// Checks that each symbol is bound once, and before it is used. `known` has those that are bound already.
    fn verify_timeline(&self, known: &mut HashSet<u32>, symbol_count: usize) -> Verdict {
        let are_known =
            |dims: &[Dim], known: &HashSet<u32>| dims.iter().flat_map(|dim| dim.symbols()).all(|id| known.contains(id));
        for (number, node) in self.nodes.iter().enumerate() {
            ensure!(are_known(&node.dims(), known), "%{number} uses a symbol before it has a value");
            for &id in node.op.binds() {
                ensure!((id as usize) < symbol_count && known.insert(id), "%{number} cannot bind symbol {id}");
            }
            let mut results = (0..).map_while(|number| node.op.result(number));
            ensure!(results.all(|ty| are_known(&ty.shape, known)), "%{number} gives a size that has no value");
            for block in node.op.blocks() {
                block.verify_timeline(known, symbol_count)?;
                block.nodes.iter().flat_map(|node| node.op.binds()).for_each(|id| _ = known.remove(id));
            }
        }
        let is_testable = |check: &Check| are_known(&check.any_zero, known) && are_known(&check.message.values, known);
        ensure!(self.checks.iter().all(is_testable), "a check uses a symbol that has no value");
        Ok(())
    }

    /// Checks a node whose operands are in the graph.
    pub(crate) fn verify_node(&self, node: &Node) -> Verdict {
        let (Type { dtype, shape }, vars) = (&node.ty, node.var_extents());
        self.verify_sizes(&node.ty)?;
        self.verify_sizes(&Type { dtype: *dtype, shape: vars[shape.len()..].into() })?;
        let operands: Vec<&Type> = node.operands.iter().map(|&operand| &self[operand].ty).collect();
        let inferred = match (&node.op, &operands[..]) {
            (Op::Input, []) => return Ok(()),
            (Op::Constant(tensor), []) => Type::of(tensor),
            (Op::Dims(dims), []) => {
                ensure!(!dtype.is_float(), "symbolic elements cannot be {dtype}");
                let count = node.ty.fixed_len();
                ensure!(count == Some(dims.len()), "{} elements do not fill {}", dims.len(), self.type_text(&node.ty));
                return self.verify_dims(dims, &[]);
            }
            (Op::Map(formula), _) => {
                ensure!(operands.iter().all(|ty| ty.shape == *shape), "a map's operands must have its shape");
                Type { dtype: self.verify_formula(formula, &operands, None)?, shape: shape.clone() }
            }
            (Op::View(index), [source]) => {
                self.verify_index(index, source, &vars)?;
                Type { dtype: source.dtype, shape: shape.clone() }
            }
            (Op::Reduce(op, axes), &[source]) => {
                let are_axes = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < source.shape.len());
                ensure!(are_axes, "{axes:?} are not ascending axes of {}", self.type_text(source));
                ensure!(op.combiner().result(source.dtype).is_some(), "there is no {op:?} of {}", source.dtype);
                let mut reduced = source.clone();
                axes.iter().for_each(|&axis| reduced.shape[axis] = Dim::ONE);
                reduced
            }
            (Op::Contraction { operands: access, .. }, [a, b]) => {
                let dtype = contraction_type(a.dtype, b.dtype).ok_or("the factors must have one numeric type")?;
                self.verify_index(&access[0].index, a, &vars)?;
                self.verify_index(&access[1].index, b, &vars)?;
                Type { dtype, shape: shape.clone() }
            }
            (&Op::Concat(axis), [first, ..]) => joined(first, &operands, axis)?,
            (Op::Indexed { formula, reduction }, _) => {
                let dtype = self.verify_formula(formula, &operands, Some(&vars))?;
                if let Some((op, _)) = reduction {
                    ensure!(op.combiner().result(dtype).is_some(), "there is no {op:?} of {dtype}");
                }
                Type { dtype, shape: shape.clone() }
            }
            (Op::CheckedIndex { extent, text }, [indices]) => {
                ensure!(indices.dtype.is_integer(), "indices cannot be {}", indices.dtype);
                ensure!(text.len() == 3, "the failure's text must have three pieces");
                self.verify_dims([extent], &[])?;
                Type { dtype: DType::I64, shape: indices.shape.clone() }
            }
            (&Op::Scan(op, axis), &[source]) => {
                ensure!(axis < source.shape.len(), "there is no axis {axis}");
                ensure!(op.combiner().result(source.dtype).is_some(), "there is no {op:?} of {}", source.dtype);
                source.clone()
            }
            (&Op::Scatter(op, axis), &[base, positions, updates]) => {
                ensure!(op.is_none_or(|op| op.combiner().result(base.dtype).is_some()), "there is no {op:?} of bools");
                ensure!(
                    *positions == Type { dtype: DType::I64, ..updates.clone() },
                    "each update needs an i64 position"
                );
                joined(base, &[updates], axis).map(|_| base.clone())?
            }
            (&Op::Sort { axis, .. }, &[source]) => {
                joined(&Type { dtype: DType::I64, ..source.clone() }, &[&node.ty], axis).map(|_| node.ty.clone())?
            }
            (op, _) if op.is_call() => {
                op.blocks().iter().try_for_each(Graph::verify_block)?;
                (0..).map_while(|number| op.result(number)).try_for_each(|ty| self.verify_sizes(ty))?;
                verify_call(op, &operands)?;
                Type { dtype: DType::Bool, shape: vec![Dim::ZERO] }
            }
            (&Op::Result(number), [_]) => match self[node.operands[0]].op.result(number) {
                Some(ty) => ty.clone(),
                None => return Err(format!("its operand is not a call with a result {number}")),
            },
            _ => return Err(format!("the primitive does not take {} operands", operands.len())),
        };
        ensure!(inferred == node.ty, "it gives {}, not {}", self.type_text(&inferred), self.type_text(&node.ty));
        Ok(())
    }

    fn verify_sizes(&self, ty: &Type) -> Verdict {
        self.verify_dims(&ty.shape, &[])?;
        let known = || ty.shape.iter().filter(|dim| dim.symbols().is_empty()).map(|dim| dim.as_fixed());
        ensure!(known().flatten().all(|size| size >= 0), "{} has a negative size", self.type_text(ty));
        // A size that has no symbols and still is not a constant has overflowed.
        let sizes: Option<Vec<usize>> = known().map(|size| size?.try_into().ok()).collect();
        let fits = sizes.is_some_and(|sizes| Tensor::byte_len(ty.dtype, &sizes).is_ok());
        ensure!(fits, "a tensor of type {} is too large", self.type_text(ty));
        Ok(())
    }

    fn verify_index(&self, index: &[Dim], source: &Type, vars: &[Dim]) -> Verdict {
        ensure!(index.len() == source.shape.len(), "{} indices for {}", index.len(), self.type_text(source));
        self.verify_dims(index, vars)
    }

    /// Proofs trust the extent that a variable carries, so it must be the one that the node gives it.
    fn verify_dims<'a>(&self, dims: impl IntoIterator<Item = &'a Dim>, vars: &[Dim]) -> Verdict {
        for dim in dims {
            for atom in dim.moving_atoms() {
                if let Atom::Var(id, extent) = atom {
                    ensure!(vars.get(id as usize) == Some(&extent), "there is no variable i{id} of extent {extent:?}");
                }
            }
        }
        Ok(())
    }

    /// The type of the formula's result. A map has no `vars`.
    fn verify_formula(&self, formula: &Formula, operands: &[&Type], vars: Option<&[Dim]>) -> Verdict<DType> {
        ensure!(!formula.steps().is_empty(), "the formula is empty");
        let of = |id: StepId| formula.dtype(id);
        let operand = |number: usize| operands.get(number).ok_or_else(|| format!("there is no operand {number}"));
        for (number, (step, dtype)) in formula.steps().iter().enumerate() {
            ensure!(step.uses().iter().all(|id| id.number() < number), "step ${number} uses a later one");
            let inferred = match (step, vars) {
                (&Step::Operand(number), None) => Some(operand(number)?.dtype),
                (Step::Read(read), Some(vars)) => {
                    let source = operand(read.operand)?;
                    let position = |index: &Index| match *index {
                        Index::Dim(dim) => Ok(dim),
                        Index::Computed(id) if of(id) == DType::I64 => Ok(Dim::ZERO),
                        Index::Computed(_) => Err(format!("step ${number} has an index that is not i64")),
                    };
                    self.verify_index(&read.index.iter().map(position).collect::<Verdict<Vec<_>>>()?, source, vars)?;
                    read.outside.is_none_or(|fill| fill.dtype() == source.dtype).then_some(source.dtype)
                }
                (Step::Operand(_) | Step::Read(_), _) => {
                    return Err(format!("step ${number} does not belong in this kind of node"));
                }
                (Step::Const(value), _) => Some(value.dtype()),
                (Step::Dim(dim), _) => self.verify_dims([dim], vars.unwrap_or(&[])).map(|()| Some(DType::I64))?,
                (&Step::Unary(op, a), _) => op.result(of(a)),
                (&Step::Binary(op, a, b), _) => op.result(of(a)).filter(|_| of(a) == of(b)),
                (&Step::Select(test, a, b), _) => (of(test) == DType::Bool && of(a) == of(b)).then(|| of(a)),
                (Step::Cast(_), _) => Some(*dtype),
            };
            ensure!(inferred == Some(*dtype), "step ${number} cannot give {dtype} from the types that it uses");
        }
        Ok(of(formula.result()))
    }
}

fn verify_call(op: &Op, operands: &[&Type]) -> Verdict {
    let scalar = |dtype| Type { dtype, shape: vec![] };
    let fits = |general: &Type, actual: &Type| {
        let agree = |(&a, &b): (&Dim, &Dim)| a == b || bound_symbol(a, op.binds()).is_some();
        (general.dtype, general.shape.len()) == (actual.dtype, actual.shape.len())
            && general.shape.iter().zip(&actual.shape).all(agree)
    };
    let all_fit = |general: Vec<&Type>, actual: Vec<&Type>| {
        general.len() == actual.len() && general.iter().zip(actual).all(|(general, actual)| fits(general, actual))
    };
    match op {
        Op::Measure(_) => ensure!(operands == [&scalar(DType::I64)], "it must measure one i64"),
        Op::Branch(branch) => {
            ensure!(operands.first() == Some(&&scalar(DType::Bool)), "the condition must be one bool");
            for block in &branch.blocks {
                ensure!(block.input_types().eq(operands[1..].iter().copied()), "a block must take the operands");
                ensure!(
                    all_fit(branch.results.iter().collect(), block.output_types().collect()),
                    "a block must give the results"
                );
            }
        }
        Op::Loop(repeat) => {
            let (body, count) = (&repeat.body, repeat.carries.len());
            ensure!(!repeat.binds.is_empty(), "a loop needs a counter");
            ensure!(all_fit(body.input_types().collect(), operands.into()), "the body must take the operands");
            let gives =
                body.outputs.len() == count && all_fit(repeat.results().collect(), body.output_types().collect());
            ensure!(gives, "the body must give what it carries");
            for (state, _) in repeat.results().zip(&repeat.carries).filter(|&(_, &carry)| carry == Carry::Append) {
                let varies = state.shape.iter().map(|&size| bound_symbol(size, &repeat.binds).is_some());
                ensure!(varies.eq((0..state.shape.len().max(1)).map(|axis| axis == 0)), "only axis 0 can grow");
            }
            let has_flag = repeat.results().last() == Some(&scalar(DType::Bool));
            ensure!(has_flag || !repeat.is_conditional, "the condition must be one bool");
        }
        _ => {}
    }
    Ok(())
}

fn joined(first: &Type, parts: &[&Type], axis: usize) -> Verdict<Type> {
    let flattened = |ty: &Type| {
        let mut ty = ty.clone();
        *ty.shape.get_mut(axis)? = Dim::ZERO;
        Some(ty)
    };
    let mut joined = flattened(first).ok_or_else(|| format!("there is no axis {axis}"))?;
    ensure!(
        parts.iter().all(|part| flattened(part).as_ref() == Some(&joined)),
        "the parts may differ only on axis {axis}"
    );
    joined.shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
    Ok(joined)
}
