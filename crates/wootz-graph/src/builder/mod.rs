//! Builds graphs, inferring every type and refusing what cannot be right.
//!
//! Invariant: whatever a primitive needs of its operands' sizes is either proven here or recorded as
//! a check. The exceptions take raw indices, and say that their caller answers for them.

mod blocks;
mod branch;
mod fold;
mod measure;
mod repeat;
mod require;
mod sweeps;
mod symbolic;
mod views;

pub use repeat::Iteration;

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::fold::Allowance;
use crate::graph::contraction_type;
use crate::index::axes;
use crate::{
    Absence, Access, DType, Dim, Error, Expr, Graph, Node, Op, Port, Reduce, Result, Scalar, Symbol, Tensor, Type,
    ValueId,
};

/// How many parts of different dynamic lengths one concatenation may join.
const MAX_PARTS: usize = 16;

/// A graph under construction.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    origin: String,
    description: String,
    facts: Facts,
    counters: Vec<Dim>,
    allowance: Allowance,
    /// The text of the last error that said that sizes fit in no run.
    certain: Option<String>,
}

/// What is known of the values and symbols that are in scope.
#[derive(Clone, Default)]
struct Facts {
    required: HashSet<Vec<Dim>>,
    sizes: symbolic::Sizes,
    /// Elements that have been taken out as scalars, by tensor and offset.
    picked: HashMap<(ValueId, i64), ValueId>,
    measured: HashMap<ValueId, [Dim; 2]>,
    abbreviations: HashMap<Dim, Dim>,
}

impl Builder {
    /// Says which part of the model is being built: `name` labels the nodes that follow, and
    /// `description`, such as `node "fc1" (MatMul, opset 17)`, opens their errors.
    pub fn set_origin(&mut self, name: &str, description: &str) {
        (self.origin, self.description) = (name.into(), description.into());
    }

    /// A refusal of the part that is being built.
    pub fn error(&self, what: impl std::fmt::Display) -> Error {
        Error(if self.description.is_empty() { what.to_string() } else { format!("{}: {what}", self.description) })
    }

    /// A builder that adds to `graph`.
    pub(crate) fn continuing(graph: Graph) -> Builder {
        Builder { graph, ..Builder::default() }
    }

    /// Adds `node` as it is.
    pub(crate) fn append(&mut self, node: Node) -> ValueId {
        self.graph.push(node)
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The finished graph.
    pub fn finish(self) -> Graph {
        self.graph
    }

    /// The element type of `value`.
    pub fn dtype(&self, value: ValueId) -> DType {
        self.graph[value].ty.dtype
    }

    /// The shape of `value`.
    pub fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.graph[value].ty.shape.clone()
    }

    /// The number of axes of `value`.
    pub fn rank(&self, value: ValueId) -> usize {
        self.graph[value].ty.shape.len()
    }

    /// The type of `value` in the model's own names.
    pub fn type_text(&self, value: ValueId) -> String {
        self.graph.type_text(&self.graph[value].ty)
    }

    /// A new symbol, which must then appear in the shape of an input.
    pub fn symbol(&mut self, name: &str) -> Dim {
        self.graph.symbols.push(Symbol { name: name.into(), from_data: false });
        Dim::symbol(self.graph.symbols.len() as u32 - 1)
    }

    /// A new input. Each dimension is a constant or one symbol.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Dim]) -> Result<ValueId> {
        if !shape.iter().all(|size| size.is_plain()) {
            return Err(self.error("each size of an input must be a constant or one symbol"));
        }
        let value = self.push(Op::Input, vec![], dtype, shape.to_vec())?;
        self.graph.inputs.push(Port { name: name.into(), value });
        Ok(value)
    }

    /// Lets the caller leave the last input without a value.
    pub fn allow_absence(&mut self, absence: Absence) -> Result<()> {
        let position = self.graph.inputs.len() - 1;
        if absence == Absence::Flagged {
            self.input(&format!("{} is present", self.graph.inputs[position].name), DType::Bool, &[])?;
        }
        self.graph.absences.insert(position, absence);
        Ok(())
    }

    /// The name of `value` and the bool that says whether it is present, if it is an input with such a flag.
    pub fn presence(&self, value: ValueId) -> Option<(&str, ValueId)> {
        let inputs = &self.graph.inputs;
        let is_it = |&(&at, absence): &(&usize, &Absence)| inputs[at].value == value && *absence == Absence::Flagged;
        self.graph.absences.iter().find(is_it).map(|(&at, _)| (&inputs[at].name[..], inputs[at + 1].value))
    }

    /// Makes `value` the next output.
    pub fn output(&mut self, name: &str, value: ValueId) {
        self.graph.outputs.push(Port { name: name.into(), value });
    }

    /// A constant.
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.allowance.earn(tensor.len());
        self.push_constant(tensor)
    }

    /// Whether there is room for [`Builder::folded`] to take `len` elements.
    pub fn may_fold(&self, len: usize) -> bool {
        self.allowance.covers(len)
    }

    /// A constant that the model does not hold, and that the caller has computed.
    pub fn folded(&mut self, tensor: Tensor) -> ValueId {
        self.allowance.spend(tensor.len());
        self.push_constant(tensor)
    }

    fn push_constant(&mut self, tensor: Tensor) -> ValueId {
        let ty = Type::of(&tensor);
        self.graph.push(Node { op: Op::Constant(tensor), operands: vec![], ty, origin: self.origin.clone() })
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, value: Scalar) -> ValueId {
        self.constant(Tensor::from_scalars(value.dtype(), vec![], [value]).expect("one element fills rank 0"))
    }

    /// An i64 vector of symbolic values.
    pub fn dims(&mut self, values: &[Dim]) -> Result<ValueId> {
        self.push(Op::Dims(values.to_vec()), vec![], DType::I64, vec![Dim::fixed(values.len() as i64)])
    }

    /// Computes each element from the operands' elements, after broadcasting them as numpy does.
    pub fn map<const N: usize>(
        &mut self,
        operands: [ValueId; N],
        f: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<ValueId> {
        let shapes = operands.map(|operand| self.shape(operand));
        let shape = self.broadcast_shapes(&shapes)?;
        let mut operands = operands.iter().map(|&x| self.broadcast_unchecked(x, &shape)).collect::<Result<_>>()?;
        let expr = f(std::array::from_fn(Expr::operand));
        let formula = expr.to_formula(&self.graph, &mut operands).map_err(|why| self.error(why))?;
        let dtype = formula.dtype(formula.result());
        self.push(Op::Map(formula), operands, dtype, shape)
    }

    /// Converts each element, as [`Step::Cast`](crate::Step::Cast) does.
    pub fn cast(&mut self, x: ValueId, dtype: DType) -> Result<ValueId> {
        if self.dtype(x) == dtype { Ok(x) } else { self.map([x], |[x]| x.cast(dtype)) }
    }

    /// Combines `x` along `axes`, which stay, with size 1.
    pub fn reduce(&mut self, op: Reduce, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let (dtype, mut shape, mut axes) = (self.dtype(x), self.shape(x), axes.to_vec());
        axes.sort_unstable();
        axes.dedup();
        if axes.last().is_some_and(|&axis| axis >= shape.len()) || op.combiner().result(dtype).is_none() {
            return Err(self.error(format!("cannot take the {op:?} of {} along axes {axes:?}", self.type_text(x))));
        }
        axes.retain(|&axis| std::mem::replace(&mut shape[axis], Dim::ONE) != Dim::ONE);
        if axes.is_empty() { Ok(x) } else { self.push(Op::Reduce(op, axes), vec![x], dtype, shape) }
    }

    /// Sums products of `operands` over variables with the given `extents`. `access` receives the
    /// result's variables and the summed ones, and answers for the indices that it returns.
    /// The result has the operands' type, or is i32 if they are 8-bit integers.
    pub fn contract(
        &mut self,
        operands: [ValueId; 2],
        shape: &[Dim],
        extents: &[Dim],
        access: impl FnOnce(&[Dim], &[Dim]) -> [Access; 2],
    ) -> Result<ValueId> {
        let Some(dtype) = contraction_type(self.dtype(operands[0]), self.dtype(operands[1])) else {
            let [a, b] = operands.map(|operand| self.type_text(operand));
            return Err(self.error(format!("cannot multiply {a} by {b}: they must have one numeric type")));
        };
        let vars = axes(&[shape, extents].concat());
        let op =
            Op::Contraction { operands: access(&vars[..shape.len()], &vars[shape.len()..]), extents: extents.into() };
        self.push(op, operands.into(), dtype, shape.into())
    }

    /// Computes each element of `shape` from its position. `element` answers for the indices that it reads.
    pub fn indexed(&mut self, shape: &[Dim], element: impl FnOnce(&[Dim]) -> Expr) -> Result<ValueId> {
        self.push_indexed(shape, None, element(&axes(shape)))
    }

    /// As [`Builder::indexed`], but each element combines terms over variables with the given `extents`.
    pub fn indexed_reduce(
        &mut self,
        shape: &[Dim],
        op: Reduce,
        extents: &[Dim],
        term: impl FnOnce(&[Dim], &[Dim]) -> Expr,
    ) -> Result<ValueId> {
        let vars = axes(&[shape, extents].concat());
        self.push_indexed(shape, Some((op, extents.into())), term(&vars[..shape.len()], &vars[shape.len()..]))
    }

    fn push_indexed(&mut self, shape: &[Dim], reduction: Option<(Reduce, Vec<Dim>)>, expr: Expr) -> Result<ValueId> {
        let mut operands = Vec::new();
        let formula = expr.to_formula(&self.graph, &mut operands).map_err(|why| self.error(why))?;
        let dtype = formula.dtype(formula.result());
        if let Some((op, _)) = reduction.as_ref().filter(|(op, _)| op.combiner().result(dtype).is_none()) {
            return Err(self.error(format!("cannot take the {op:?} of {dtype} elements")));
        }
        self.push(Op::Indexed { formula, reduction }, operands, dtype, shape.into())
    }

    /// Joins `parts` along `axis`.
    pub fn concat(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        let Some(&first) = parts.first().filter(|&&first| axis < self.rank(first)) else {
            return Err(self.error(format!("there is no axis {axis} to join along")));
        };
        let (dtype, mut shape) = (self.dtype(first), self.shape(first));
        for &part in &parts[1..] {
            let what = format!("cannot join {} and {} along axis {axis}", self.type_text(first), self.type_text(part));
            if self.dtype(part) != dtype || self.rank(part) != shape.len() {
                return Err(self.error(what));
            }
            for (at, size) in self.shape(part).into_iter().enumerate().filter(|&(at, _)| at != axis) {
                shape[at] = self.require_equal(shape[at], size, &what)?;
            }
        }
        shape[axis] = parts.iter().map(|&part| self.graph[part].ty.shape[axis]).sum();
        if parts.len() > MAX_PARTS && shape[axis].terms().len() > MAX_PARTS {
            return self.concat_in_groups(parts, axis, shape[axis].length() > measure::MAX_SIZE_LENGTH);
        }
        let mut operands = Vec::new();
        for &part in parts {
            let mut own = shape.clone();
            own[axis] = self.shape(part)[axis];
            if own[axis] != Dim::ZERO || parts.len() == 1 {
                operands.push(self.view(part, &own, <[Dim]>::to_vec)?);
            }
        }
        match operands[..] {
            [] => self.view(first, &shape, <[Dim]>::to_vec),
            [only] => Ok(only),
            _ => self.push(Op::Concat(axis), operands, dtype, shape),
        }
    }

    /// Each part's offset is the sum of the lengths before it, so joining many different ones at once makes quadratic code.
    fn concat_in_groups(&mut self, parts: &[ValueId], axis: usize, abbreviates: bool) -> Result<ValueId> {
        let mut groups = Vec::new();
        for group in parts.chunks(MAX_PARTS) {
            let joined = self.concat(group, axis)?;
            let mut shape = self.shape(joined);
            if abbreviates && !shape[axis].is_plain() {
                shape[axis] = self.symbol_for(shape[axis])?;
            }
            groups.push(self.view(joined, &shape, <[Dim]>::to_vec)?);
        }
        self.concat(&groups, axis)
    }

    /// Turns `indices` in `-extent..extent` into i64 indices in `0..extent`. Any other fails the run,
    /// with a message that names the inputs which the indices came from.
    pub fn checked_index(&mut self, indices: ValueId, extent: Dim) -> Result<ValueId> {
        if !self.dtype(indices).is_integer() {
            return Err(self.error(format!("indices must be integers, but they are {}", self.type_text(indices))));
        }
        let source = match &self.inputs_behind(indices)[..] {
            [] => String::new(),
            names => format!(", from input {},", names.join(" or ")),
        };
        let text =
            vec![self.error("index ").0, format!("{source} is out of range for an axis of size "), String::new()];
        self.push(Op::CheckedIndex { extent, text }, vec![indices], DType::I64, self.shape(indices))
    }

    /// `x`, in a run in which the bool `condition` is true. Any other run that needs it fails, saying `what`.
    pub fn provided(&mut self, x: ValueId, condition: ValueId, what: &str) -> Result<ValueId> {
        let missing = self.map([condition], |[holds]| (!holds).cast(DType::I64))?;
        let text = vec![self.error(format!("{what} (")).0, " of ".into(), " missing)".into()];
        let zero = self.push(Op::CheckedIndex { extent: Dim::ONE, text }, vec![missing], DType::I64, vec![])?;
        self.map([x, zero], |[x, zero]| zero.equal(0.0).select(x, 0.0))
    }

    /// Calls the host's function `name` when the model runs, to compute tensors of the types `results`.
    pub fn call_external(&mut self, name: &str, operands: &[ValueId], results: &[Type]) -> Result<Vec<ValueId>> {
        for &size in results.iter().flat_map(|ty| &ty.shape) {
            self.require_at_least(size, Dim::ZERO, &format!("a result of {name:?} would have a negative size"))?;
        }
        self.push_call(Op::External { name: name.into(), results: results.into() }, operands.into())
    }

    /// Adds a call, and returns its results.
    fn push_call(&mut self, op: Op, operands: Vec<ValueId>) -> Result<Vec<ValueId>> {
        let results: Vec<Type> = (0..).map_while(|number| op.result(number).cloned()).collect();
        let call = self.push(op, operands, DType::Bool, vec![Dim::ZERO])?;
        let result = |(number, ty): (usize, Type)| self.push(Op::Result(number), vec![call], ty.dtype, ty.shape);
        results.into_iter().enumerate().map(result).collect()
    }

    /// The quoted names of the inputs whose data reaches `value`. There are none if it comes from much of the model,
    /// since they would say little, and looking for them at every layer would take quadratic time.
    fn inputs_behind(&self, value: ValueId) -> Vec<String> {
        const MAX_REACHED: usize = 256;
        let (mut reached, mut pending) = (BTreeSet::from([value]), vec![value]);
        while let Some(next) = pending.pop() {
            pending.extend(self.graph[next].operands.iter().filter(|&&operand| reached.insert(operand)));
            if reached.len() > MAX_REACHED {
                return Vec::new();
            }
        }
        let inputs = &self.graph.inputs;
        let positions = reached.iter().filter_map(|value| inputs.binary_search_by_key(value, |input| input.value).ok());
        positions.map(|position| format!("\"{}\"", inputs[position].name)).collect()
    }

    /// The end of a refusal, naming the options that would make `values` and `dims` known at compile time.
    pub fn advice(&self, values: &[ValueId], dims: &[Dim]) -> String {
        let (mut pending, mut symbols): (HashSet<_>, BTreeSet<_>) =
            (values.iter().copied().collect(), dims.iter().flat_map(|dim| dim.symbols()).copied().collect());
        for value in self.graph.values().rev() {
            let node = &self.graph[value];
            if pending.contains(&value) || node.op.binds().iter().any(|id| symbols.contains(id)) {
                pending.extend(&node.operands);
                if node.op != Op::Input && node.operands.is_empty() {
                    symbols.extend(node.dims().iter().flat_map(|dim| dim.symbols()));
                }
            }
        }
        let inputs: Vec<&Port> = self.graph.inputs.iter().filter(|input| pending.contains(&input.value)).collect();
        for size in inputs.iter().flat_map(|input| &self.graph[input.value].ty.shape) {
            symbols.retain(|id| !size.symbols().contains(id));
        }
        let symbols = symbols.into_iter().map(|id| &self.graph.symbols[id as usize]).filter(|symbol| !symbol.from_data);
        let options = inputs.iter().map(|input| format!(" --const {}=FILE", input.name));
        let options: String = options.chain(symbols.map(|symbol| format!(" --dim {}=N", symbol.name))).collect();
        if options.is_empty() { options } else { format!("; fix it with{options}") }
    }

    /// The data of `value`, if it is a constant.
    pub fn as_constant(&self, value: ValueId) -> Option<&Tensor> {
        match &self.graph[value].op {
            Op::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The elements of an integer or bool `value`, if they follow from constants and symbols alone.
    pub fn as_dims(&self, value: ValueId) -> Option<Vec<Dim>> {
        match &self.graph[value].op {
            Op::Dims(dims) => Some(dims.clone()),
            Op::Constant(tensor) if !tensor.dtype().is_float() => {
                tensor.iter().map(|element| i64::try_from(element.to_i128()).ok().map(Dim::fixed)).collect()
            }
            _ => None,
        }
    }

    fn push(&mut self, op: Op, operands: Vec<ValueId>, dtype: DType, shape: Vec<Dim>) -> Result<ValueId> {
        let node = Node { op, operands, ty: Type { dtype, shape }, origin: self.origin.clone() };
        self.graph.verify_node(&node).map_err(|why| self.error(why))?;
        node.ty.shape.iter().for_each(|&size| self.facts.sizes.record(size));
        let node = self.fold(node)?;
        Ok(self.graph.push(node))
    }
}
