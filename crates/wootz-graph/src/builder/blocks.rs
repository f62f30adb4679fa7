//! Builds blocks in place, so that they see and fold outer values, and then cuts them out as graphs.

use std::collections::{BTreeSet, HashMap};

use super::{Builder, Facts};
use crate::fold::Allowance;
use crate::{Check, Dim, Graph, Node, Op, Port, ValueId};

/// The state of a builder at the start of a block.
pub(super) struct Mark {
    nodes: usize,
    checks: usize,
    symbols: usize,
    facts: Facts,
    allowance: Allowance,
    labels: (String, String),
}

/// What was built since a mark. Its values keep the ids that they had.
pub(super) struct Draft {
    start: usize,
    nodes: Vec<Node>,
    checks: Vec<Check>,
    pub(super) outputs: Vec<ValueId>,
}

impl Builder {
    /// Calls `build`, and discards what it built. Values that it made are invalid afterwards.
    pub fn probe<T>(&mut self, build: impl FnOnce(&mut Builder) -> T) -> T {
        let mark = self.mark();
        let result = build(self);
        self.discard(mark);
        result
    }

    pub(super) fn mark(&self) -> Mark {
        let Graph { nodes, checks, symbols, .. } = &self.graph;
        let labels = (self.origin.clone(), self.description.clone());
        let (facts, allowance) = (self.facts.clone(), self.allowance);
        Mark { nodes: nodes.len(), checks: checks.len(), symbols: symbols.len(), facts, allowance, labels }
    }

    /// Gives the builder the origin that it had at `mark`.
    pub(super) fn relabel(&mut self, mark: &Mark) {
        (self.origin, self.description) = mark.labels.clone();
    }

    /// Takes out what was built since `mark`. Its checks hold only when it runs, so what they proved is forgotten.
    pub(super) fn cut(&mut self, mark: Mark, outputs: Vec<ValueId>) -> Draft {
        self.relabel(&mark);
        self.facts = mark.facts;
        let (nodes, checks) = (self.graph.nodes.split_off(mark.nodes), self.graph.checks.split_off(mark.checks));
        Draft { start: mark.nodes, nodes, checks, outputs }
    }

    pub(super) fn discard(&mut self, mark: Mark) {
        self.graph.symbols.truncate(mark.symbols);
        self.allowance = mark.allowance;
        self.cut(mark, vec![]);
    }

    /// Makes a graph of `draft`. Its inputs are its own input nodes, in order, and then the outer values `captured`.
    pub(super) fn outline(&self, draft: Draft, captured: &[ValueId]) -> Graph {
        let mut block = Graph { checks: draft.checks, ..Graph::default() };
        let input = |value: ValueId| Node::input_like(&self.graph[value]);
        let outer: HashMap<_, _> = captured.iter().map(|&value| (value, block.push(input(value)))).collect();
        let mut inner = Vec::new();
        let renamed = |value: ValueId, inner: &[ValueId]| match value.number().checked_sub(draft.start) {
            Some(number) => inner[number],
            None => outer[&value],
        };
        for mut node in draft.nodes {
            node.operands.iter_mut().for_each(|operand| *operand = renamed(*operand, &inner));
            inner.push(block.push(node));
        }
        let own = inner.iter().copied().filter(|&value| block[value].op == Op::Input);
        block.inputs = own.chain(captured.iter().map(|value| outer[value])).map(Port::unnamed).collect();
        block.outputs = draft.outputs.iter().map(|&value| Port::unnamed(renamed(value, &inner))).collect();
        block
    }
}

impl Mark {
    /// Whether `dim` has a symbol that was made since the mark.
    pub(super) fn postdates(&self, dim: Dim) -> bool {
        dim.symbols().last().is_some_and(|&id| id as usize >= self.symbols)
    }
}

impl Draft {
    /// The node of `value`, if it was built here.
    pub(super) fn own(&self, value: ValueId) -> Option<&Node> {
        self.nodes.get(value.number().checked_sub(self.start)?)
    }

    /// The outer values that are used here.
    pub(super) fn captured(&self) -> BTreeSet<ValueId> {
        let used = self.nodes.iter().flat_map(|node| &node.operands).chain(&self.outputs);
        used.copied().filter(|value| value.number() < self.start).collect()
    }
}
