//! Finds the nodes that some names need, and an order in which each follows those it reads.
//!
//! A node reads its inputs and whatever its nested graphs capture. A sorted file keeps its order.

use std::collections::{BTreeSet, HashMap, HashSet};

use wootz_graph::{Error, Result};

use crate::declared;
use crate::proto::{GraphProto, NodeProto};

/// A node that is needed.
pub struct Step<'a> {
    pub node: &'a NodeProto,
    /// The names that its nested graphs take from around them.
    pub captures: BTreeSet<&'a str>,
}

impl<'a> Step<'a> {
    pub fn reads(&self) -> impl Iterator<Item = &'a str> {
        let inputs = self.node.input.iter().map(String::as_str).filter(|name| !name.is_empty());
        inputs.chain(self.captures.iter().copied())
    }
}

/// The graphs in the attributes of `node`.
pub fn nested(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

/// The names of the outputs of `graph`.
pub fn outputs(graph: &GraphProto) -> impl Iterator<Item = &str> {
    graph.output.iter().map(|output| &output.name[..])
}

/// The names that the outputs of `graph` need and that it does not define.
pub fn captures(graph: &GraphProto) -> BTreeSet<&str> {
    let steps = needed(&graph.node, outputs(graph));
    let mut own = declared::weight_names(graph);
    own.extend(graph.input.iter().map(|input| &input.name[..]));
    own.extend(steps.iter().flat_map(|step| &step.node.output).map(String::as_str));
    steps.iter().flat_map(Step::reads).chain(outputs(graph)).filter(|name| !own.contains(name)).collect()
}

/// The nodes on which `names` depend, in the file's order.
pub fn needed<'a>(nodes: &'a [NodeProto], names: impl IntoIterator<Item = &'a str>) -> Vec<Step<'a>> {
    // Every definition of a name counts, so that the importer can refuse the second.
    let mut producers = HashMap::<&str, Vec<usize>>::new();
    for (id, node) in nodes.iter().enumerate() {
        node.output.iter().for_each(|name| producers.entry(name).or_default().push(id));
    }
    let (mut pending, mut seen): (Vec<&str>, _) = (names.into_iter().collect(), HashSet::new());
    let mut steps = Vec::new();
    while let Some(name) = pending.pop() {
        for id in producers.remove(name).into_iter().flatten().filter(|&id| seen.insert(id)) {
            let step = Step { node: &nodes[id], captures: nested(&nodes[id]).flat_map(captures).collect() };
            pending.extend(step.reads());
            steps.push((id, step));
        }
    }
    steps.sort_unstable_by_key(|&(id, _)| id);
    steps.into_iter().map(|(_, step)| step).collect()
}

#[derive(Clone, Copy)]
enum State {
    Unseen,
    Waiting,
    Placed,
}

/// The steps, producers first. A cycle is refused.
pub fn sorted<'s, 'a>(steps: &'s [Step<'a>]) -> Result<Vec<&'s Step<'a>>> {
    let outputs =
        steps.iter().enumerate().flat_map(|(id, step)| step.node.output.iter().map(move |name| (&name[..], id)));
    // Reversed, so that the first of two definitions counts.
    let producers: HashMap<&str, usize> = outputs.rev().collect();
    let (mut states, mut order) = (vec![State::Unseen; steps.len()], Vec::with_capacity(steps.len()));
    for root in 0..steps.len() {
        // An explicit stack, as a chain may be as long as the model.
        let mut stack = Vec::new();
        if let State::Unseen = states[root] {
            stack.push((root, steps[root].reads()));
        }
        while let Some((id, reads)) = stack.last_mut() {
            states[*id] = State::Waiting;
            let Some(name) = reads.next() else {
                states[*id] = State::Placed;
                order.push(&steps[*id]);
                stack.pop();
                continue;
            };
            match producers.get(name).map(|&producer| (producer, states[producer])) {
                Some((producer, State::Unseen)) => stack.push((producer, steps[producer].reads())),
                Some((_, State::Waiting)) => {
                    return Err(Error(format!("the graph has a cycle: {name:?} is computed from itself")));
                }
                _ => {}
            }
        }
    }
    Ok(order)
}
