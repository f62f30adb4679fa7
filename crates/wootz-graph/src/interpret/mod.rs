//! Runs a graph directly. It folds constants and is the oracle for generated code.
//!
//! It trusts no promise of the graph's maker: a read outside an operand is an error, not a crash.
//! Float reductions accumulate in f64, so their order hardly matters.

pub(crate) mod arithmetic;
mod control;
mod formula;
mod lanes;
mod node;
mod sweep;

pub(crate) use node::{checked_index, evaluate};

use std::collections::HashMap;

use crate::{Atom, Check, Error, Graph, Op, Result, Tensor, Timeline};

/// The outputs of `graph` for `inputs`, or the error that a compiled model would give.
pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    graph.verify()?;
    run(graph, inputs, &mut bind_symbols(graph, inputs)?)
}

/// Runs a model or a block.
fn run(graph: &Graph, inputs: &[Tensor], symbols: &mut [i64]) -> Result<Vec<Tensor>> {
    let (timeline, mut results) = (Timeline::new(graph), HashMap::<_, Vec<Tensor>>::new());
    make_checks(timeline.checks_after(None), symbols)?;

    let mut uses = graph.use_counts();
    let mut values: Vec<Option<Tensor>> = vec![None; graph.nodes.len()];
    for (port, input) in graph.inputs.iter().zip(inputs) {
        values[port.value.number()] = Some(input.clone());
    }
    for value in graph.values() {
        let (number, node) = (value.number(), &graph[value]);
        if uses[number] == 0 || node.op == Op::Input {
            continue;
        }
        let operands = node.operands.iter().map(|operand| values[operand.number()].as_ref().expect("still in use"));
        values[number] = match node.op {
            Op::Result(number) => Some(results[&node.operands[0]][number].clone()),
            _ if node.op.is_call() => {
                results.insert(value, control::call(graph, node, operands.cloned().collect(), symbols)?);
                make_checks(timeline.checks_after(Some(value)), symbols)?;
                None
            }
            _ => Some(evaluate(node, &operands.collect::<Vec<_>>(), symbols)?),
        };
        for operand in &node.operands {
            uses[operand.number()] -= 1;
            values[operand.number()].take_if(|_| uses[operand.number()] == 0);
        }
    }
    Ok(graph.outputs.iter().map(|port| values[port.value.number()].clone().expect("outputs stay in use")).collect())
}

fn bind_symbols(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<i64>> {
    if inputs.len() != graph.inputs.len() {
        return Err(Error(format!("the model takes {} inputs, but {} were given", graph.inputs.len(), inputs.len())));
    }
    let mut bound = vec![None; graph.symbols.len()];
    for (port, input) in graph.inputs.iter().zip(inputs) {
        let ty = &graph[port.value].ty;
        let refusal = |why: &str| {
            let (needed, found) = (graph.type_text(ty), format!("{}{:?}", input.dtype(), input.shape()));
            Err(Error(format!("input \"{}\" must be {needed}, but it is {found}{why}", port.name)))
        };
        if input.dtype() != ty.dtype || input.shape().len() != ty.shape.len() {
            return refusal("");
        }
        for (&dim, &size) in ty.shape.iter().zip(input.shape()) {
            let size = size as i64;
            if let Some(Atom::Symbol(id)) = dim.as_atom() {
                let (first, source) = *bound[id as usize].get_or_insert((size, &port.name));
                if first != size {
                    return refusal(&format!("; {} is {first} in input \"{source}\"", graph.dim_text(dim)));
                }
            } else if dim.as_fixed() != Some(size) {
                return refusal("");
            }
        }
    }
    Ok(bound.into_iter().map(|binding| binding.map_or(0, |(size, _)| size)).collect())
}

fn make_checks(checks: &[&Check], symbols: &[i64]) -> Result<()> {
    let failed = checks.iter().find(|check| check.any_zero.iter().all(|dim| dim.evaluate(symbols, &[]) != 0));
    let Some(message) = failed.map(|check| &check.message) else { return Ok(()) };
    let values = message.values.iter().map(|dim| dim.evaluate(symbols, &[]).to_string()).chain([String::new()]);
    Err(Error(message.text.iter().zip(values).map(|(piece, value)| format!("{piece}{value}")).collect()))
}
