//! Decides which values are stored, and which are computed inside the loop nest that needs them.
//!
//! A value is inlined if a single nest reads it, at a single position, no more often than it has elements.
//! A reduction or contraction that a nest reads exactly once per element becomes that nest's core, and the rest
//! of the nest becomes its epilogue. Invariant: no value is computed twice, except those of [`super::cheap`].

use std::collections::HashMap;

use wootz_graph::index::{self, axes, compose, flatten, volume};
use wootz_graph::{Dim, Graph, Index, Node, Op, Step, Type, ValueId};

use super::{BufferId, Element, Place, Plan, Stage, cheap, codes, inline};
use crate::Weight;

/// Longer formulas are cut, as LLVM's time grows faster than their length.
const MAX_INLINED_STEPS: usize = 200;
/// A view is stored where a position would grow longer, or else a chain of shuffles would take quadratic time.
const MAX_POSITION_ATOMS: usize = 32;

/// The iteration space in which inlined values are computed.
pub(super) struct Nest {
    /// The value that the nest yields, at the position of its first variables.
    pub root: ValueId,
    /// Where the root goes. A nest that is another's core has no store.
    pub store: Option<Element>,
    /// Whether the root is computed here rather than read.
    pub computes_root: bool,
    /// The values computed here, users first, each with its position.
    pub inlined: Vec<(ValueId, Vec<Dim>)>,
    /// The nest of the core, and this nest's variables in terms of the core's.
    pub core: Option<(usize, Vec<Dim>)>,
    iterations: Dim,
    accepts_core: bool,
    /// Whether its core is spoken for, by bytes that it computes from a sum.
    requantises: bool,
    steps: usize,
}

/// How the users seen so far read a value.
#[derive(Clone, PartialEq)]
enum Demand {
    None,
    /// One nest, at this position.
    Once(usize, Vec<Dim>),
    /// Several nests or positions, each of which could compute it.
    Many,
    Stored,
}

struct Fusion<'g> {
    graph: &'g Graph,
    plan: Plan,
    demands: Vec<Demand>,
    is_cheap: Vec<bool>,
    is_requantised: Vec<bool>,
    buffers: Vec<Option<BufferId>>,
    nests: Vec<Nest>,
    /// The buffers of calls' results, by call and number.
    results: HashMap<(ValueId, usize), BufferId>,
    /// The stages of calls, which stand in for their nests.
    calls: HashMap<ValueId, Stage>,
}

/// Makes the stages of `graph`. Their buffers have no layout yet.
pub(super) fn fuse(graph: &Graph) -> Plan {
    let count = graph.nodes.len();
    let (demands, buffers) = (vec![Demand::None; count], vec![None; count]);
    let mut fusion = Fusion {
        graph,
        plan: Plan::default(),
        demands,
        is_cheap: cheap::values(graph),
        is_requantised: codes::requantised(graph),
        buffers,
        nests: vec![],
        results: HashMap::new(),
        calls: HashMap::new(),
    };
    fusion.bind_ports();
    for value in graph.values().rev() {
        fusion.place(value);
    }
    let Fusion { mut plan, buffers, nests, mut calls, .. } = fusion;
    let stored = nests.iter().rev().filter(|nest| nest.store.is_some());
    plan.stages = stored
        .map(|nest| calls.remove(&nest.root).unwrap_or_else(|| inline::stage(graph, &buffers, &nests, nest)))
        .collect();
    plan
}

impl Fusion<'_> {
    fn bind_ports(&mut self) {
        for (number, input) in self.graph.inputs.iter().enumerate() {
            self.buffers[input.value.number()] = Some(self.add_buffer(input.value, Place::Input(number)));
        }
        for (number, output) in self.graph.outputs.iter().enumerate() {
            let (value, buffer) = (output.value, self.add_buffer(output.value, Place::Output(number)));
            let is_computed =
                !matches!(self.graph[value].op, Op::Input | Op::Constant(_) | Op::View(_)) && !self.is_returned(value);
            if is_computed && self.buffers[value.number()].is_none() {
                self.buffers[value.number()] = Some(buffer);
                self.demands[value.number()] = Demand::Stored;
            } else {
                self.add_copy(value, buffer, axes(&self.graph[value].ty.shape));
            }
        }
    }

    fn add_buffer(&mut self, value: ValueId, place: Place) -> BufferId {
        let ty = &self.graph[value].ty;
        self.plan.add_buffer(ty.dtype, &ty.shape, place)
    }

    /// Adds a nest that reads `value` and writes it to `buffer` at `index`.
    fn add_copy(&mut self, value: ValueId, buffer: BufferId, index: Vec<Dim>) {
        let nest = self.add_nest(value, Some(Element { buffer, index, guards: vec![] }), false);
        self.demand(value, Demand::Once(nest, axes(&self.graph[value].ty.shape)));
    }

    fn add_nest(&mut self, root: ValueId, store: Option<Element>, computes_root: bool) -> usize {
        let node = &self.graph[root];
        let extents = if computes_root { reduced_extents(self.graph, node) } else { None };
        let swept = swept_shape(self.graph, node).filter(|_| computes_root);
        let is_check = computes_root && matches!(node.op, Op::CheckedIndex { .. });
        let accepts_core = extents.is_none() && swept.is_none() && !is_check;
        let iterations = volume(swept.unwrap_or(&node.ty.shape)) * volume(&extents.unwrap_or_default());
        let (inlined, requantises) = (vec![], computes_root && self.is_requantised[root.number()]);
        let nest =
            Nest { root, store, computes_root, inlined, core: None, iterations, accepts_core, requantises, steps: 0 };
        self.nests.push(nest);
        self.nests.len() - 1
    }

    fn demand(&mut self, value: ValueId, new: Demand) {
        let demand = &mut self.demands[value.number()];
        *demand = match (&*demand, new) {
            (old, new) if *old == Demand::None || *old == new => new,
            (Demand::Stored, _) | (_, Demand::Stored) => Demand::Stored,
            _ => Demand::Many,
        };
    }

    /// Decides where `value` is computed. All its users have been placed.
    fn place(&mut self, value: ValueId) {
        let node = &self.graph[value];
        match (&node.op, self.demands[value.number()].clone()) {
            (op, _) if op.is_call() => self.call(value),
            (Op::Input, _) | (_, Demand::None) => {}
            (Op::Constant(tensor), _) => {
                let weight = Weight::new(&node.origin, tensor.clone());
                self.buffers[value.number()] = Some(self.add_buffer(value, Place::Weight(weight)));
            }
            (Op::View(index), Demand::Once(nest, at)) => {
                let position = compose(index, &at);
                match position.iter().all(|along| along.moving_atoms().len() <= MAX_POSITION_ATOMS) {
                    true => self.demand(node.operands[0], Demand::Once(nest, position)),
                    false => self.store(value),
                }
            }
            // Each reader would compose the whole chain. Only views that were too intricate to merge make one.
            (Op::View(_), _)
                if self.viewed(value).and_then(|x| self.viewed(x)).and_then(|x| self.viewed(x)).is_some() =>
            {
                self.store(value);
            }
            (Op::View(_), demand) => self.demand(node.operands[0], demand),
            (&Op::Result(number), _) => {
                let buffer = self.whole(value);
                self.results.insert((node.operands[0], number), buffer);
            }
            (_, Demand::Once(nest, at)) if self.try_fuse(value, nest, &at) => {}
            (_, Demand::Once(..) | Demand::Many)
                if self.is_cheap[value.number()] || codes::decodes(self.graph, node) =>
            {
                node.operands.iter().for_each(|&operand| self.demand(operand, Demand::Many));
            }
            _ => self.store(value),
        }
    }

    /// The operand of `value`, if that is a view.
    fn viewed(&self, value: ValueId) -> Option<ValueId> {
        matches!(self.graph[value].op, Op::View(_)).then(|| self.graph[value].operands[0])
    }

    fn add_row_major(&mut self, ty: &Type) -> BufferId {
        let buffer = self.plan.add_buffer(ty.dtype, &ty.shape, Place::Workspace);
        self.plan[buffer].set_row_major();
        buffer
    }

    /// Whether `value` is a result of a branch or a loop.
    fn is_returned(&self, value: ValueId) -> bool {
        let node = &self.graph[value];
        matches!(node.op, Op::Result(_)) && !self.graph[node.operands[0]].op.blocks().is_empty()
    }

    /// A row-major buffer that holds `value`, which has not been placed yet.
    fn whole(&mut self, value: ValueId) -> BufferId {
        let node = &self.graph[value];
        if let Op::Constant(_) | Op::View(_) = node.op {
            let buffer = self.add_row_major(&node.ty);
            return self.copied(value, buffer);
        }
        let buffer = match self.buffers[value.number()] {
            Some(buffer) => buffer,
            None if self.is_returned(value) => self.add_buffer(value, Place::Returned),
            None => self.add_row_major(&node.ty),
        };
        (self.buffers[value.number()], self.demands[value.number()]) = (Some(buffer), Demand::Stored);
        buffer
    }

    fn copied(&mut self, value: ValueId, buffer: BufferId) -> BufferId {
        self.add_copy(value, buffer, axes(&self.graph[value].ty.shape));
        buffer
    }

    fn call(&mut self, value: ValueId) {
        let node = &self.graph[value];
        let token = self.add_row_major(&node.ty);
        self.add_nest(value, Some(Element { buffer: token, index: axes(&node.ty.shape), guards: vec![] }), true);
        let mut tensors = Vec::new();
        for (position, &operand) in node.operands.iter().enumerate() {
            let own = match &node.op {
                // The packed convention cannot mark a tensor as read-only, so it must be no weight or input.
                Op::External { .. } => Some(self.add_row_major(&self.graph[operand].ty)),
                Op::Loop(repeat) if position < repeat.carries.len() => Some(self.add_buffer(operand, Place::Carried)),
                _ => None,
            };
            tensors.push(match own {
                Some(buffer) => self.copied(operand, buffer),
                None => self.whole(operand),
            });
        }
        for (number, ty) in (0..).map_while(|number| Some((number, node.op.result(number)?))) {
            tensors.push(self.results.remove(&(value, number)).unwrap_or_else(|| match node.op {
                Op::External { .. } => self.add_row_major(ty),
                _ => self.plan.add_buffer(ty.dtype, &ty.shape, Place::Returned),
            }));
        }
        self.calls.insert(value, Stage::call(&self.plan, &node.origin, value, &tensors, token));
    }

    fn try_fuse(&mut self, value: ValueId, nest: usize, at: &[Dim]) -> bool {
        let (node, host) = (&self.graph[value], &self.nests[nest]);
        let steps = match &node.op {
            Op::Map(formula) | Op::Indexed { formula, reduction: None } => formula.steps().len(),
            Op::Dims(dims) => dims.len(),
            Op::Reduce(..) | Op::Contraction { .. } | Op::Indexed { .. } if host.accepts_core => {
                let Some(inverse) = invert(at, &node.ty.shape, &self.graph[host.root].ty.shape) else { return false };
                let core = self.add_nest(value, None, true);
                (self.nests[nest].core, self.nests[nest].accepts_core) = (Some((core, inverse)), false);
                self.demand_for_root(core);
                return true;
            }
            _ => return false,
        };
        if host.steps + steps > MAX_INLINED_STEPS || !host.iterations.provably_le(volume(&node.ty.shape)) {
            return false;
        }
        // A sum that cannot be the core is better stored as bytes than as it is.
        let requantises = self.is_requantised[value.number()];
        let has_room = || host.accepts_core && invert(at, &node.ty.shape, &self.graph[host.root].ty.shape).is_some();
        if requantises && (host.requantises || !has_room()) {
            return false;
        }
        self.nests[nest].requantises |= requantises;
        self.nests[nest].steps += steps;
        self.nests[nest].inlined.push((value, at.into()));
        self.demand_operands(node, nest, at);
        true
    }

    fn store(&mut self, value: ValueId) {
        let node = &self.graph[value];
        let buffer = self.buffers[value.number()].unwrap_or_else(|| self.add_buffer(value, Place::Workspace));
        self.buffers[value.number()] = Some(buffer);
        if let Op::Concat(axis) = node.op {
            // Each part is written straight to its place, by whatever computes it.
            let mut end = node.ty.shape[axis];
            for &part in node.operands.iter().rev() {
                let shape = &self.graph[part].ty.shape;
                let mut index = axes(shape);
                end = end - shape[axis];
                index[axis] = index[axis] + end;
                self.add_copy(part, buffer, index);
            }
        } else {
            let nest =
                self.add_nest(value, Some(Element { buffer, index: axes(&node.ty.shape), guards: vec![] }), true);
            self.demand_for_root(nest);
            if let Op::Scatter(..) = node.op {
                self.add_copy(node.operands[0], buffer, axes(&node.ty.shape));
            }
        }
    }

    fn demand_for_root(&mut self, nest: usize) {
        let node = &self.graph[self.nests[nest].root];
        self.demand_operands(node, nest, &own_vars(self.graph, node));
    }

    /// Records how `node` reads its operands when `nest` computes it with its variables at `at`.
    fn demand_operands(&mut self, node: &Node, nest: usize, at: &[Dim]) {
        match &node.op {
            Op::Reduce(_, reduced) => self.demand(node.operands[0], Demand::Once(nest, term_position(reduced, at))),
            Op::View(index) => self.demand(node.operands[0], Demand::Once(nest, compose(index, at))),
            Op::Contraction { .. } => node.operands.iter().for_each(|&operand| self.demand(operand, Demand::Stored)),
            Op::Scatter(..) => node.operands[1..].iter().for_each(|&x| self.demand(x, Demand::Once(nest, at.into()))),
            Op::Indexed { formula, .. } => {
                for (step, _) in formula.steps() {
                    let Step::Read(read) = step else { continue };
                    let position = |index: &Index| match index {
                        Index::Dim(dim) if read.outside.is_none() => Some(dim.substitute(at)),
                        _ => None,
                    };
                    let position: Option<Vec<Dim>> = read.index.iter().map(position).collect();
                    self.demand(
                        node.operands[read.operand],
                        position.map_or(Demand::Stored, |at| Demand::Once(nest, at)),
                    );
                }
            }
            _ => node.operands.iter().for_each(|&operand| self.demand(operand, Demand::Once(nest, at.into()))),
        }
    }
}

/// The extents of the variables that `node` reduces, if it is a reduction of any kind.
pub(super) fn reduced_extents(graph: &Graph, node: &Node) -> Option<Vec<Dim>> {
    match &node.op {
        Op::Reduce(_, reduced) => Some(reduced.iter().map(|&axis| graph[node.operands[0]].ty.shape[axis]).collect()),
        Op::Contraction { extents, .. } | Op::Indexed { reduction: Some((_, extents)), .. } => Some(extents.clone()),
        _ => None,
    }
}

/// The shape of the values that `node` takes in order, if it is a sweep.
pub(super) fn swept_shape<'g>(graph: &'g Graph, node: &Node) -> Option<&'g Vec<Dim>> {
    let is_sweep = matches!(node.op, Op::Scan(..) | Op::Scatter(..) | Op::Sort { .. });
    node.operands.last().filter(|_| is_sweep).map(|&values| &graph[values].ty.shape)
}

/// All the variables of `node`.
pub(super) fn own_vars(graph: &Graph, node: &Node) -> Vec<Dim> {
    let shape = swept_shape(graph, node).unwrap_or(&node.ty.shape);
    axes(&[shape.clone(), reduced_extents(graph, node).unwrap_or_default()].concat())
}

/// The position that a reduction along the axes `reduced` reads, given all its variables.
pub(super) fn term_position(reduced: &[usize], vars: &[Dim]) -> Vec<Dim> {
    let (kept, moving) = vars.split_at(vars.len() - reduced.len());
    let mut position = kept.to_vec();
    for (&axis, &var) in reduced.iter().zip(moving) {
        position[axis] = var;
    }
    position
}

/// The inverse of `index`, which reads `source` as `result`, if it is a permutation or a reshape.
fn invert(index: &[Dim], source: &[Dim], result: &[Dim]) -> Option<Vec<Dim>> {
    if volume(source) != volume(result) || volume(source) == Dim::ZERO {
        return None;
    }
    let (source_vars, result_vars) = (axes(source), axes(result));
    let find = |(&var, &size): (&Dim, &Dim)| match var {
        Dim::ZERO => Some(Dim::ZERO),
        _ => (0..source.len()).find(|&axis| index[axis] == var && source[axis] == size).map(|axis| source_vars[axis]),
    };
    let permutation: Option<Vec<Dim>> = result_vars.iter().zip(result).map(find).collect();
    let permutation = permutation.filter(|inverse| compose(index, inverse) == source_vars);
    permutation
        .or_else(|| (flatten(index, source) == flatten(&result_vars, result)).then(|| index::reshape(result, source)))
}
