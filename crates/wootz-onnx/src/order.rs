//! Puts nodes in an order in which each follows those it reads. A sorted file keeps its order.

use std::collections::HashMap;

use wootz_graph::{Error, Result};

use crate::proto::NodeProto;

#[derive(Clone, Copy)]
enum State {
    Unseen,
    Waiting,
    Placed,
}

/// The nodes, producers first. A cycle is refused.
pub fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let outputs = nodes.iter().enumerate().flat_map(|(id, node)| node.output.iter().map(move |name| (name, id)));
    // Reversed, so that the first of two definitions counts and the importer can name the second.
    let producers: HashMap<&String, usize> = outputs.rev().filter(|(name, _)| !name.is_empty()).collect();
    let (mut states, mut order) = (vec![State::Unseen; nodes.len()], Vec::with_capacity(nodes.len()));
    for root in 0..nodes.len() {
        // An explicit stack, as a chain may be as long as the model.
        let mut stack = Vec::new();
        if let State::Unseen = states[root] {
            stack.push((root, nodes[root].input.iter()));
        }
        while let Some((id, inputs)) = stack.last_mut() {
            states[*id] = State::Waiting;
            let Some(name) = inputs.next() else {
                states[*id] = State::Placed;
                order.push(&nodes[*id]);
                stack.pop();
                continue;
            };
            match producers.get(name).map(|&producer| (producer, states[producer])) {
                Some((producer, State::Unseen)) => stack.push((producer, nodes[producer].input.iter())),
                Some((_, State::Waiting)) => {
                    return Err(Error(format!("the graph has a cycle: {name:?} is computed from itself")));
                }
                _ => {}
            }
        }
    }
    Ok(order)
}
