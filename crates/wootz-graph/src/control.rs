//! Branches and loops, and the symbols that get their values while a graph runs.
//!
//! A *block* is a graph inside a node. It sees the symbols of the graphs around it, but no value other than its
//! inputs, which are row-major copies of the node's operands.
//!
//! Invariant: one node binds each symbol that comes from data, and precedes all that mention it.

use std::collections::HashMap;

use crate::{Atom, Check, Dim, Graph, Op, Type, ValueId};

/// The most that a symbol from data can be. No axis in memory is longer, and a sum of a few does not wrap.
pub const FAR: i64 = 1 << 56;

/// Runs one of two blocks. The first operand is a bool, and the rest are the inputs of both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    /// The block for true, then that for false.
    pub blocks: [Graph; 2],
    /// The types of the outputs of either.
    pub results: Vec<Type>,
    /// The symbols in `results` that take whatever size the block gave.
    pub binds: Vec<u32>,
}

/// Runs a block repeatedly. The operands are its first inputs: those that it carries, and then those that stay.
/// The results are the last values of those that it carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    /// Has an output for each value that it carries.
    pub body: Graph,
    /// What each output does to its input.
    pub carries: Vec<Carry>,
    /// The most iterations.
    pub limit: Dim,
    /// Whether the last value carried is a bool, and ends the loop once it is false.
    pub is_conditional: bool,
    /// First the symbol that counts finished iterations, then those that follow the sizes of carried values.
    pub binds: Vec<u32>,
}

/// How an iteration changes a value that a loop carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Carry {
    /// The output is the new value.
    Replace,
    /// The output is joined to the value's end, along axis 0.
    Append,
}

impl Loop {
    /// The types of the carried values, both inside the loop and after it.
    pub fn results(&self) -> impl Iterator<Item = &Type> {
        self.body.input_types().take(self.carries.len())
    }

    /// Each of the loop's symbols with its value after an iteration, in terms of the symbols during it.
    pub fn updates(&self) -> Vec<(u32, Dim)> {
        let next = |((state, output), carry): ((&Type, &Type), &Carry)| {
            let mut next = output.clone();
            if *carry == Carry::Append {
                next.shape[0] = next.shape[0] + state.shape[0];
            }
            next
        };
        let next: Vec<Type> = self.results().zip(self.body.output_types()).zip(&self.carries).map(next).collect();
        let counter = (self.binds[0], Dim::symbol(self.binds[0]) + 1);
        [vec![counter], bindings(&self.binds, self.results(), &next)].concat()
    }

    /// Each of the loop's symbols with its value before the first iteration.
    pub fn starts<'a>(&self, operands: impl IntoIterator<Item = &'a Type>) -> Vec<(u32, Dim)> {
        [vec![(self.binds[0], Dim::ZERO)], bindings(&self.binds, self.results(), operands)].concat()
    }
}

impl Branch {
    /// Each of the branch's symbols with the value that `block` gives it.
    pub fn updates(&self, block: &Graph) -> Vec<(u32, Dim)> {
        bindings(&self.binds, &self.results, block.output_types())
    }
}

/// The symbol that `dim` is, if that is among `binds`.
pub(crate) fn bound_symbol(dim: Dim, binds: &[u32]) -> Option<u32> {
    match dim.as_atom() {
        Some(Atom::Symbol(id)) if binds.contains(&id) => Some(id),
        _ => None,
    }
}

fn bindings<'a, 'b>(
    binds: &[u32],
    general: impl IntoIterator<Item = &'a Type>,
    actual: impl IntoIterator<Item = &'b Type>,
) -> Vec<(u32, Dim)> {
    let sizes = general.into_iter().zip(actual).flat_map(|(general, actual)| general.shape.iter().zip(&actual.shape));
    sizes.filter_map(|(&general, &actual)| Some((bound_symbol(general, binds)?, actual))).collect()
}

impl Op {
    /// The symbols to which the node gives values.
    pub fn binds(&self) -> &[u32] {
        match self {
            Op::Measure(symbols) => symbols,
            Op::Branch(branch) => &branch.binds,
            Op::Loop(repeat) => &repeat.binds,
            _ => &[],
        }
    }

    /// The graphs inside the node.
    pub fn blocks(&self) -> &[Graph] {
        match self {
            Op::Branch(branch) => &branch.blocks,
            Op::Loop(repeat) => std::slice::from_ref(&repeat.body),
            _ => &[],
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> &mut [Graph] {
        match self {
            Op::Branch(branch) => &mut branch.blocks,
            Op::Loop(repeat) => std::slice::from_mut(&mut repeat.body),
            _ => &mut [],
        }
    }

    /// The type that [`Op::Result`] has for `number`, if the node has such a result.
    pub fn result(&self, number: usize) -> Option<&Type> {
        match self {
            Op::External { results, .. } => results.get(number),
            Op::Branch(branch) => branch.results.get(number),
            Op::Loop(repeat) => repeat.results().nth(number),
            _ => None,
        }
    }

    /// Whether the node is run for its results and symbols, and is itself an empty tensor.
    pub fn is_call(&self) -> bool {
        matches!(self, Op::External { .. } | Op::Measure(_) | Op::Branch(_) | Op::Loop(_))
    }
}

/// Says from which point of a graph's run each size is known: its start (`None`), or just after some node.
pub struct Timeline<'g> {
    binders: HashMap<u32, ValueId>,
    checks: HashMap<Option<ValueId>, Vec<&'g Check>>,
}

impl<'g> Timeline<'g> {
    /// The timeline of `graph`, for which the symbols of outer graphs are known from the start.
    pub fn new(graph: &'g Graph) -> Timeline<'g> {
        let binders = graph.values().flat_map(|value| graph[value].op.binds().iter().map(move |&id| (id, value)));
        let mut timeline = Timeline { binders: binders.collect(), checks: HashMap::new() };
        for check in &graph.checks {
            let point = timeline.known_after(check.any_zero.iter().chain(&check.message.values));
            timeline.checks.entry(point).or_default().push(check);
        }
        timeline
    }

    /// The point from which all of `dims` are known.
    pub fn known_after<'a>(&self, dims: impl IntoIterator<Item = &'a Dim>) -> Option<ValueId> {
        dims.into_iter().flat_map(|dim| dim.symbols()).filter_map(|id| self.binders.get(id)).max().copied()
    }

    /// The checks to make at `point`, in order.
    pub fn checks_after(&self, point: Option<ValueId>) -> &[&'g Check] {
        self.checks.get(&point).map_or(&[], |checks| checks)
    }
}
