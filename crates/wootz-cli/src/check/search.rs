//! Finds the node behind a difference between a compiled model and the interpreter.
//!
//! Inner tensors become outputs only here, since that changes which nodes are fused.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use wootz::{OpenModel, Options};
use wootz_graph::{Op, Tensor};
use wootz_onnx::InnerTensor;

use super::{difference::compare, interpret};
use crate::{arguments::Call, run, subject};

pub struct Search<'a> {
    call: &'a Call,
    model: &'a OpenModel,
    options: &'a Options,
    inputs: &'a [Tensor],
    tolerance: f64,
    /// The tensors that generated code computes, in running order.
    suspects: Vec<InnerTensor>,
    /// The interpreter's value of each, and of each output.
    expected: HashMap<String, Tensor>,
}

impl<'a> Search<'a> {
    pub fn new(
        call: &'a Call,
        model: &'a OpenModel,
        options: &'a Options,
        inputs: &'a [Tensor],
        tolerance: f64,
    ) -> Result<Self> {
        let mut suspects = model.file.tensors(&options.for_import()?)?;
        let graph = model.reference(&exposing(options, &suspects))?;
        let constants = graph.outputs.iter().filter(|port| matches!(graph[port.value].op, Op::Constant(_)));
        let constants: HashSet<_> = constants.map(|port| &port.name).collect();
        suspects.retain(|suspect| !constants.contains(&suspect.name));
        let names = graph.outputs.iter().map(|port| port.name.clone());
        let expected = names.zip(interpret(&graph, inputs)?).collect();
        Ok(Search { call, model, options, inputs, tolerance, suspects, expected })
    }

    pub fn cause(&self) -> Result<String> {
        let differences = self.differences(&self.suspects)?;
        let first = self.suspects.iter().find_map(|suspect| Some((suspect, differences.get(&suspect.name)?)));
        if let Some((InnerTensor { name, node, op_type, .. }, how)) = first {
            return Ok(format!("the first node that differs is {node:?} ({op_type})\n  tensor {name:?}: {how}"));
        }
        if !differences.is_empty() || self.suspects.is_empty() {
            return Ok("every node agrees, so the difference lies in passing a tensor out".into());
        }
        // Apart, the nodes agree. Bisection finds one that has to be kept apart from its readers for that.
        let enough = bisect(self.suspects.len(), |count| Ok(self.differences(&self.suspects[..count])?.is_empty()))?;
        let InnerTensor { name, node, op_type, .. } = &self.suspects[enough - 1];
        Ok(format!(
            "each node agrees on its own; the difference arises where {node:?} ({op_type}) is fused with what reads {name:?}"
        ))
    }

    /// How each output differs, if it does, in a library that also has the outputs `exposed`.
    fn differences(&self, exposed: &[InnerTensor]) -> Result<HashMap<String, String>> {
        let options = exposing(self.options, exposed);
        let library = subject::compile_and_load(self.model, &options, self.call.threads)?.library;
        let outputs = library.descriptor().outputs.iter().zip(run::outputs(&library, self.inputs)?);
        let differing = outputs.filter_map(|(info, compiled)| {
            Some((info.name.clone(), compare(&compiled, &self.expected[&info.name], self.tolerance).err()?))
        });
        Ok(differing.collect())
    }
}

fn exposing(options: &Options, tensors: &[InnerTensor]) -> Options {
    tensors.iter().fold(options.clone(), |options, tensor| options.output(&tensor.name))
}

/// A count that `is_enough` while one less is not, given that 0 is not and that `enough` is.
fn bisect(mut enough: usize, mut is_enough: impl FnMut(usize) -> Result<bool>) -> Result<usize> {
    let mut too_few = 0;
    while enough - too_few > 1 {
        let count = too_few.midpoint(enough);
        (too_few, enough) = if is_enough(count)? { (too_few, count) } else { (count, enough) };
    }
    Ok(enough)
}

#[cfg(test)]
mod tests {
    #[test]
    fn bisection_finds_the_boundary() {
        for (all, boundary) in [(1, 1), (2, 1), (2, 2), (9, 1), (9, 6), (9, 9)] {
            assert_eq!(super::bisect(all, |count| Ok(count >= boundary)).unwrap(), boundary);
        }
    }
}
