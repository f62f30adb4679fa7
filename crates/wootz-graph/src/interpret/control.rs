//! Runs the nodes that bind symbols or hold blocks.

use super::node::concat;
use super::run;
use crate::{Carry, Dim, Error, FAR, Graph, Node, Op, Result, Tensor};

/// The results of the call `node` of `graph`.
pub(super) fn call(graph: &Graph, node: &Node, mut operands: Vec<Tensor>, symbols: &mut [i64]) -> Result<Vec<Tensor>> {
    let is_true = |flag: &Tensor| flag.get(0).bits() != 0;
    match &node.op {
        &Op::Measure([positive, negative]) => {
            let value = operands[0].get(0).to_i128().clamp((-FAR).into(), FAR.into()) as i64;
            (symbols[positive as usize], symbols[negative as usize]) = (value.max(0), (-value).max(0));
            Ok(vec![])
        }
        Op::Branch(branch) => {
            let block = &branch.blocks[usize::from(!is_true(&operands[0]))];
            let results = run(block, &operands[1..], symbols)?;
            bind(&branch.updates(block), symbols);
            Ok(results)
        }
        Op::Loop(repeat) => {
            let (limit, count) = (repeat.limit.evaluate(symbols, &[]), repeat.carries.len());
            bind(&repeat.starts(node.operands.iter().map(|&operand| &graph[operand].ty)), symbols);
            let updates = repeat.updates();
            for _ in 0..limit {
                if repeat.is_conditional && !is_true(&operands[count - 1]) {
                    break;
                }
                let outputs = run(&repeat.body, &operands, symbols)?;
                for ((state, output), carry) in operands.iter_mut().zip(outputs).zip(&repeat.carries) {
                    *state = if *carry == Carry::Append { concat(&[state, &output], 0)? } else { output };
                }
                bind(&updates, symbols);
            }
            operands.truncate(count);
            Ok(operands)
        }
        Op::External { name, .. } => {
            Err(Error(format!("cannot compute \"{}\": only a compiled model can call {name:?}", node.origin)))
        }
        _ => unreachable!("a call"),
    }
}

/// Gives the symbols their new values, all at once.
fn bind(updates: &[(u32, Dim)], symbols: &mut [i64]) {
    let values: Vec<i64> = updates.iter().map(|(_, value)| value.evaluate(symbols, &[])).collect();
    updates.iter().zip(values).for_each(|(&(id, _), value)| symbols[id as usize] = value);
}
