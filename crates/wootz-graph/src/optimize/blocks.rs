//! Rewrites of branches and loops.

use super::{Context, Edit};
use crate::{Graph, Node, Op, Port, Result, ValueId};

/// Moves captured constants and views into the blocks, where weights can be packed and views need no copy.
pub(super) fn sink_operands(context: &Context, node: &Node) -> Result<Option<Edit>> {
    let (skipped, carried) = match &node.op {
        Op::Branch(_) => (1, 0),
        Op::Loop(repeat) => (0, repeat.carries.len()),
        _ => return Ok(None),
    };
    let sinks = |(position, &operand): (usize, &ValueId)| {
        let outer = &context.graph[operand];
        (position >= carried && matches!(outer.op, Op::Constant(_) | Op::Dims(_) | Op::View(_))).then_some(outer)
    };
    let sunk: Vec<Option<&Node>> = node.operands[skipped..].iter().enumerate().map(sinks).collect();
    if sunk.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut new = node.clone();
    new.op.blocks_mut().iter_mut().for_each(|block| sink(block, &sunk, &context.graph));
    new.operands.truncate(skipped);
    for (&operand, sunk) in node.operands[skipped..].iter().zip(sunk) {
        new.operands.extend(sunk.map_or(&[operand][..], |outer| &outer.operands));
    }
    Ok(Some(Edit::Replace(new)))
}

/// Makes `block` compute each input that has a node in `sunk`, from new inputs for that node's operands.
fn sink(block: &mut Graph, sunk: &[Option<&Node>], outer: &Graph) {
    let (nodes, inputs) = (std::mem::take(&mut block.nodes), std::mem::take(&mut block.inputs));
    let mut renamed = vec![None; nodes.len()];
    for (port, sunk) in inputs.iter().zip(sunk) {
        let mut input = |like: &Node| {
            let value = block.push(Node::input_like(like));
            block.inputs.push_mut(Port::unnamed(value)).value
        };
        renamed[port.value.number()] = Some(match *sunk {
            None => input(&nodes[port.value.number()]),
            Some(node) => {
                let operands = node.operands.iter().map(|&operand| input(&outer[operand])).collect();
                block.push(Node { operands, ..node.clone() })
            }
        });
    }
    for (number, mut node) in nodes.into_iter().enumerate().filter(|(_, node)| node.op != Op::Input) {
        super::driver::rename(&mut node.operands, &renamed);
        renamed[number] = Some(block.push(node));
    }
    super::driver::rename(block.outputs.iter_mut().map(|port| &mut port.value), &renamed);
}
