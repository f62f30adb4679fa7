//! Checks the structure of a graph: ids, types, shapes and the scope of variables.
//!
//! Code that walks a verified graph may index by these without looking. Whether an index stays
//! within its operand depends on the graph's checks, and is for the interpreter to find out.

use std::collections::HashSet;

use crate::{Atom, DType, Dim, Error, Formula, Graph, Index, Node, Op, Result, Step, StepId, Tensor, Type};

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
        for (number, node) in self.nodes.iter().enumerate() {
            let verdict = match node.operands.iter().find(|operand| operand.number() >= number) {
                Some(late) => Err(format!("its operand %{} does not precede it", late.number())),
                None => self.verify_node(node),
            };
            verdict.map_err(|why| Error(format!("invalid graph: %{number} (from {:?}): {why}", node.origin)))?;
        }
        self.verify_interface().map_err(|why| Error(format!("invalid graph: {why}")))
    }

    fn verify_interface(&self) -> Verdict {
        for port in self.inputs.iter().chain(&self.outputs) {
            ensure!(port.value.number() < self.nodes.len(), "{:?} has no value", port.name);
        }
        let mut unlisted: HashSet<_> = self.values().filter(|&value| self[value].op == Op::Input).collect();
        let mut bound = HashSet::new();
        for port in &self.inputs {
            ensure!(unlisted.remove(&port.value), "input {:?} has no input node of its own", port.name);
            bound.extend(self[port.value].ty.shape.iter().flat_map(|dim| dim.symbols()).copied());
        }
        ensure!(unlisted.is_empty(), "an input node is not among the inputs");
        for (id, symbol) in (0..).zip(&self.symbols) {
            ensure!(bound.contains(&id), "no input has the dimension {:?}", symbol.name);
        }
        for check in &self.checks {
            ensure!(check.message.text.len() == check.message.values.len() + 1, "a message needs a gap per value");
            self.verify_dims(check.any_zero.iter().chain(&check.message.values), &[])?;
        }
        Ok(())
    }

    /// Checks a node whose operands are in the graph.
    pub(crate) fn verify_node(&self, node: &Node) -> Verdict {
        let (Type { dtype, shape }, vars) = (&node.ty, node.var_extents());
        self.verify_sizes(&node.ty)?;
        self.verify_sizes(&Type { dtype: *dtype, shape: vars[shape.len()..].into() })?;
        let operands: Vec<&Type> = node.operands.iter().map(|&operand| &self[operand].ty).collect();
        let inferred = match (&node.op, &operands[..]) {
            (Op::Input, []) => {
                let is_plain = |dim: &Dim| dim.as_fixed().is_some() || matches!(dim.as_atom(), Some(Atom::Symbol(_)));
                ensure!(shape.iter().all(is_plain), "each size of an input must be a constant or one symbol");
                return Ok(());
            }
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
                ensure!(a.dtype == b.dtype && a.dtype != DType::Bool, "the factors must have one numeric type");
                self.verify_index(&access[0].index, a, &vars)?;
                self.verify_index(&access[1].index, b, &vars)?;
                Type { dtype: a.dtype, shape: shape.clone() }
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
            (Op::External { results, .. }, _) => {
                results.iter().try_for_each(|ty| self.verify_sizes(ty))?;
                Type { dtype: DType::Bool, shape: vec![Dim::ZERO] }
            }
            (&Op::Result(number), [_]) => match &self[node.operands[0]].op {
                Op::External { results, .. } if number < results.len() => results[number].clone(),
                _ => return Err(format!("its operand is not a call with a result {number}")),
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
            ensure!(
                dim.symbols().iter().all(|&id| (id as usize) < self.symbols.len()),
                "{dim:?} has an unknown symbol"
            );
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
