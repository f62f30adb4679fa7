//! Applies rewrites in one pass, and does all the editing: equal nodes merge and dead ones go.
//!
//! Invariant: a constant is freed as soon as nothing can use it, so folding a chain of nodes over a
//! weight holds few copies of it at a time.

use std::collections::HashMap;
use std::hash::BuildHasher;

use super::{Context, Edit, Rewrite};
use crate::fold::Allowance;
use crate::{Error, Graph, Node, Op, Result, ValueId};

pub(super) fn apply(
    mut graph: Graph,
    rewrites: &[(&str, Rewrite)],
    may_widen: bool,
    allowance: &mut Allowance,
) -> Result<Graph> {
    let uses = graph.use_counts();
    let is_read_as_weight = super::weights::values_read_as_weights(&graph, &uses);
    let nodes = std::mem::take(&mut graph.nodes);
    let constants = nodes.iter().filter(|node| matches!(node.op, Op::Constant(_)));
    let constant_len = constants.filter_map(|node| node.ty.fixed_len()).sum();
    let context = Context { graph, constant_len, allowance: *allowance, may_widen, is_read_as_weight: false };
    let mut driver = Driver { context, holds: Vec::new(), by_hash: HashMap::new(), spent: HashMap::new() };

    let mut renamed = vec![None; nodes.len()];
    for (number, mut node) in nodes.into_iter().enumerate().filter(|&(number, _)| uses[number] > 0) {
        rename(&mut node.operands, &renamed);
        let operands = node.operands.clone();
        driver.context.is_read_as_weight = is_read_as_weight[number];
        let value = driver.rewrite(node, rewrites)?;
        driver.holds[value.number()] += uses[number];
        driver.release(operands);
        renamed[number] = Some(value);
    }
    *allowance = driver.context.allowance;
    let mut graph = driver.context.graph;
    rename_ports(&mut graph, &renamed);

    let nodes = std::mem::take(&mut graph.nodes);
    let mut renamed = vec![None; nodes.len()];
    for (number, mut node) in nodes.into_iter().enumerate().filter(|&(number, _)| driver.holds[number] > 0) {
        rename(&mut node.operands, &renamed);
        renamed[number] = Some(graph.push(node));
    }
    rename_ports(&mut graph, &renamed);
    Ok(graph)
}

pub(super) fn rename<'a>(values: impl IntoIterator<Item = &'a mut ValueId>, renamed: &[Option<ValueId>]) {
    values.into_iter().for_each(|value| *value = renamed[value.number()].expect("a value in use is kept"));
}

fn rename_ports(graph: &mut Graph, renamed: &[Option<ValueId>]) {
    rename(graph.inputs.iter_mut().chain(&mut graph.outputs).map(|port| &mut port.value), renamed);
}

struct Driver {
    context: Context,
    /// For each new value, its uses by ports, by live new nodes and by old nodes yet to be visited.
    holds: Vec<usize>,
    by_hash: HashMap<u64, Vec<ValueId>>,
    /// What each folded constant has taken of the allowance, for as long as it is live.
    spent: HashMap<ValueId, usize>,
}

impl Driver {
    fn rewrite(&mut self, mut node: Node, rewrites: &[(&str, Rewrite)]) -> Result<ValueId> {
        let was_constant = matches!(node.op, Op::Constant(_));
        'node: loop {
            for (name, rewrite) in rewrites {
                let Some(edit) = rewrite(&self.context, &node)? else { continue };
                if cfg!(debug_assertions) {
                    let blamed = |why| Error(format!("rewrite {name} broke {:?}: {why}", node.origin));
                    self.verify(&node, &edit).map_err(blamed)?;
                }
                match edit {
                    Edit::Use(value) => return Ok(value),
                    Edit::Replace(new) => node = new,
                }
                continue 'node;
            }
            for block in node.op.blocks_mut() {
                *block = apply(std::mem::take(block), rewrites, self.context.may_widen, &mut self.context.allowance)?;
            }
            let value = self.insert(node);
            if let (Op::Constant(tensor), false, 0) =
                (&self.context.graph[value].op, was_constant, self.holds[value.number()])
            {
                self.spent.insert(value, self.context.allowance.spend(tensor.len()));
            }
            return Ok(value);
        }
    }

    fn verify(&self, old: &Node, edit: &Edit) -> std::result::Result<(), String> {
        let graph = &self.context.graph;
        let new = match edit {
            Edit::Use(value) => &graph[*value],
            Edit::Replace(node) => graph.verify_node(node).map(|()| node)?,
        };
        if new.ty == old.ty { Ok(()) } else { Err(format!("its type became {}", graph.type_text(&new.ty))) }
    }

    /// Adds `node`, unless an equal one is live.
    fn insert(&mut self, node: Node) -> ValueId {
        let graph = &mut self.context.graph;
        if node.op == Op::Input {
            self.holds.push(0);
            return graph.push(node);
        }
        let hash = self.by_hash.hasher().hash_one((&node.op, &node.operands, &node.ty));
        let candidates = self.by_hash.entry(hash).or_default();
        let is_equal = |other: &Node| other.ty == node.ty && other.operands == node.operands && other.op == node.op;
        // Large constants are hashed in part, so unequal ones can gather here without limit.
        let mut live = candidates.iter().rev().take(16).filter(|value| self.holds[value.number()] > 0);
        if let Some(&equal) = live.find(|&&value| is_equal(&graph[value])) {
            return equal;
        }
        node.operands.iter().for_each(|operand| self.holds[operand.number()] += 1);
        self.holds.push(0);
        *candidates.push_mut(graph.push(node))
    }

    /// Gives up one hold on each of `values`.
    fn release(&mut self, mut values: Vec<ValueId>) {
        while let Some(value) = values.pop() {
            self.holds[value.number()] -= 1;
            if self.holds[value.number()] == 0 {
                self.context.allowance.refund(self.spent.remove(&value).unwrap_or(0));
                let dead = &mut self.context.graph.nodes[value.number()];
                dead.op = Op::Dims(Vec::new());
                values.append(&mut dead.operands);
            }
        }
    }
}
