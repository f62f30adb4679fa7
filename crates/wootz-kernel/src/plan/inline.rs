//! Joins the values that fusion put in one nest into the formulas of one stage.

use std::collections::{BTreeSet, HashMap};

use wootz_graph::index::{axes, compose, flatten};
use wootz_graph::{Atom, Binary, DType, Dim, Formula, Graph, Index, Op, Read, Step, StepId, ValueId};

use super::fuse::{Nest, own_vars, reduced_extents, swept_shape, term_position};
use super::{BufferId, Core, Element, Stage, Sweep, View};

/// The stage that computes and stores `nest`. `buffers` has the buffer of each stored value.
pub(super) fn stage(graph: &Graph, buffers: &[Option<BufferId>], nests: &[Nest], nest: &Nest) -> Stage {
    if let Some(shape) = swept_shape(graph, &graph[nest.root]).filter(|_| nest.computes_root) {
        return sweep(Writer::new(graph, buffers, shape.len()), nest, shape);
    }
    // A stage with a core runs in the core's variables.
    let (main, at) = match &nest.core {
        Some((core, inverse)) => (&nests[*core], inverse.clone()),
        None => (nest, axes(&graph[nest.root].ty.shape)),
    };
    let node = &graph[main.root];
    let extents = reduced_extents(graph, node).filter(|_| main.computes_root);
    let var_count = node.ty.shape.len() + extents.as_ref().map_or(0, Vec::len);
    let mut writer = Writer::new(graph, buffers, var_count);

    let core = match &node.op {
        Op::CheckedIndex { extent, text } if main.computes_root => {
            Core::CheckIndex { extent: *extent, text: text.clone() }
        }
        _ if extents.is_none() => Core::None,
        Op::Contraction { operands, .. } => {
            Core::Contraction([0, 1].map(|side| (writer.view(node.operands[side]), operands[side].clone())))
        }
        Op::Reduce(op, _) | Op::Indexed { reduction: Some((op, _)), .. } => {
            let vars = own_vars(graph, node);
            writer.inline_all(main, &vars);
            let term = writer.compute(main.root, &vars);
            Core::Reduce(*op, writer.take(term))
        }
        _ => unreachable!("only reductions have extents"),
    };
    if extents.is_some() {
        let result = writer.formula.push(Step::Operand(0), node.ty.dtype);
        writer.steps.insert(main.root, result);
    }
    let result = if extents.is_some() && nest.core.is_none() {
        writer.steps[&main.root]
    } else {
        writer.inline_all(nest, &at);
        if nest.computes_root { writer.compute(nest.root, &at) } else { writer.fetch(nest.root, &at) }
    };
    let value = writer.take(result);
    let store = nest.store.as_ref().expect("only nests with a store become stages");
    let store = Element { index: compose(&store.index, &at), ..store.clone() };
    let (origin, shape) = (node.origin.clone(), node.ty.shape.clone());
    let fused = origins(graph, &[main, nest]);
    Stage { origin, fused, shape, extents: extents.unwrap_or_default(), core, value, loads: writer.loads, store }
}

/// The model's names for what `nests` compute, in its order.
fn origins(graph: &Graph, nests: &[&Nest]) -> Vec<String> {
    let inlined = nests.iter().flat_map(|nest| nest.inlined.iter().map(|&(value, _)| value));
    let values: BTreeSet<ValueId> = inlined.chain(nests.iter().map(|nest| nest.root)).collect();
    values.into_iter().map(|value| graph[value].origin.clone()).collect()
}

/// The stage of a sweep over values of this `shape`.
fn sweep(mut writer: Writer, nest: &Nest, shape: &[Dim]) -> Stage {
    let (node, vars) = (&writer.graph[nest.root], axes(shape));
    let mut formula = |operand: usize| {
        writer.inline_all(nest, &vars);
        let result = writer.fetch(node.operands[operand], &vars);
        writer.take(result)
    };
    let (value, mut store) = (formula(node.operands.len() - 1), nest.store.clone().expect("a sweep is stored"));
    let core = match node.op {
        Op::Scan(op, axis) => Core::Sweep(axis, Sweep::Scan(op)),
        Op::Sort { axis, descending } => Core::Sweep(axis, Sweep::Sort { descending }),
        Op::Scatter(combine, axis) => {
            store.index[axis] = Atom::Var(shape.len() as u32, node.ty.shape[axis]).into();
            store.guards.push((store.index[axis], node.ty.shape[axis]));
            Core::Sweep(axis, Sweep::Scatter(combine, formula(1)))
        }
        _ => unreachable!("a sweep"),
    };
    let (origin, fused) = (node.origin.clone(), origins(writer.graph, &[nest]));
    Stage { origin, fused, shape: shape.into(), extents: vec![], core, value, loads: writer.loads, store }
}

struct Writer<'a> {
    graph: &'a Graph,
    buffers: &'a [Option<BufferId>],
    var_count: usize,
    formula: Formula,
    loads: Vec<Element>,
    /// The step of each value computed in the current formula. Each is read at one position only.
    steps: HashMap<ValueId, StepId>,
}

impl<'a> Writer<'a> {
    fn new(graph: &'a Graph, buffers: &'a [Option<BufferId>], var_count: usize) -> Self {
        Writer { graph, buffers, var_count, formula: Formula::default(), loads: vec![], steps: HashMap::new() }
    }

    /// Ends the current formula, with `result` as its value.
    fn take(&mut self, result: StepId) -> Formula {
        self.steps.clear();
        let mut formula = std::mem::take(&mut self.formula);
        formula.push(formula.step(result).clone(), formula.dtype(result));
        formula
    }

    fn inline_all(&mut self, nest: &Nest, vars: &[Dim]) {
        for (value, position) in nest.inlined.iter().rev() {
            let step = self.compute(*value, &compose(position, vars));
            self.steps.insert(*value, step);
        }
    }

    /// Writes the steps of `value`, or of one term if it is a reduction, with its variables at `at`.
    fn compute(&mut self, value: ValueId, at: &[Dim]) -> StepId {
        let node = &self.graph[value];
        match &node.op {
            Op::Map(formula) | Op::Indexed { formula, .. } => {
                let mut ids: Vec<StepId> = Vec::new();
                for (step, dtype) in formula.steps() {
                    ids.push(match step.renamed(|id| ids[id.number()]) {
                        Step::Operand(number) => self.fetch(node.operands[number], at),
                        Step::Read(read) => self.read(node.operands[read.operand], &read, at),
                        Step::Dim(dim) => self.formula.push(Step::Dim(dim.substitute(at)), *dtype),
                        step => self.formula.push(step, *dtype),
                    });
                }
                ids[formula.result().number()]
            }
            Op::Dims(dims) => self.choose(dims, flatten(at, &node.ty.shape), node.ty.dtype),
            Op::Reduce(_, reduced) => self.fetch(node.operands[0], &term_position(reduced, at)),
            Op::View(index) => self.fetch(node.operands[0], &compose(index, at)),
            Op::CheckedIndex { .. } => self.fetch(node.operands[0], at),
            _ => unreachable!("other values are read, not computed"),
        }
    }

    /// Element number `position` of `dims`.
    fn choose(&mut self, dims: &[Dim], position: Dim, dtype: DType) -> StepId {
        let formula = &mut self.formula;
        let position = formula.push(Step::Dim(position), DType::I64);
        let mut chosen = formula.push(Step::Dim(dims.first().copied().unwrap_or(Dim::ZERO)), DType::I64);
        for (number, &dim) in dims.iter().enumerate().skip(1) {
            let [number, dim] = [Dim::fixed(number as i64), dim].map(|dim| formula.push(Step::Dim(dim), DType::I64));
            let is_it = formula.push(Step::Binary(Binary::Equal, position, number), DType::Bool);
            chosen = formula.push(Step::Select(is_it, dim, chosen), DType::I64);
        }
        if dtype == DType::I64 { chosen } else { formula.push(Step::Cast(chosen), dtype) }
    }

    /// The first value behind `value` that is stored, or is not a view.
    fn source(&self, mut value: ValueId) -> ValueId {
        while let (Op::View(_), None) = (&self.graph[value].op, self.buffers[value.number()]) {
            value = self.graph[value].operands[0];
        }
        value
    }

    /// Where each element of `value` is in its source.
    fn index_in_source(&self, mut value: ValueId) -> Vec<Dim> {
        let mut index = axes(&self.graph[value].ty.shape);
        while let (Op::View(inner), None) = (&self.graph[value].op, self.buffers[value.number()]) {
            (index, value) = (compose(inner, &index), self.graph[value].operands[0]);
        }
        index
    }

    fn view(&self, value: ValueId) -> View {
        let buffer = self.buffers[self.source(value).number()].expect("what is not computed in place is stored");
        View { buffer, shape: self.graph[value].ty.shape.clone(), index: self.index_in_source(value) }
    }

    /// The element of `value` at `at`, which lies inside it.
    fn fetch(&mut self, value: ValueId, at: &[Dim]) -> StepId {
        let inside = Read { operand: 0, index: vec![], outside: None };
        let source = self.source(value);
        match (self.steps.get(&source), self.buffers[source.number()]) {
            (Some(&inlined), _) => inlined,
            (None, Some(_)) => self.load(self.view(value).at(at, false), inside, self.graph[value].ty.dtype),
            (None, None) => self.compute(source, &compose(&self.index_in_source(value), at)),
        }
    }

    fn read(&mut self, value: ValueId, read: &Read, at: &[Dim]) -> StepId {
        let ty = &self.graph[value].ty;
        let mut computed = Vec::new();
        let mut position = Vec::new();
        let mut guards = Vec::new();
        for (&index, &size) in read.index.iter().zip(&ty.shape) {
            match index {
                Index::Dim(dim) => position.push(dim.substitute(at)),
                Index::Computed(_) => {
                    let var = Dim::from(Atom::Var((self.var_count + computed.len()) as u32, size));
                    // The variable claims to be in range, so its guard would otherwise be proven away.
                    guards.extend(read.outside.map(|_| (var, size)));
                    computed.push(index);
                    position.push(var);
                }
            }
        }
        if computed.is_empty() && read.outside.is_none() {
            return self.fetch(value, &position);
        }
        let mut element = self.view(value).at(&position, read.outside.is_some());
        element.guards.extend(guards);
        self.load(element, Read { operand: 0, index: computed, outside: read.outside }, ty.dtype)
    }

    fn load(&mut self, element: Element, read: Read, dtype: DType) -> StepId {
        let same =
            |old: &Element| (old.buffer, &old.index, &old.guards) == (element.buffer, &element.index, &element.guards);
        let operand = self.loads.iter().position(same).unwrap_or_else(|| {
            self.loads.push(element);
            self.loads.len() - 1
        });
        self.formula.push(Step::Read(Read { operand, ..read }), dtype)
    }
}
