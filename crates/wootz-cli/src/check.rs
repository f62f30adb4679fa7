//! `wootz check`.
//!
//! The verdict is on the library that `compile` makes with the same options, and the interpreter runs the graph as it
//! was imported, before any rewrite. Inner tensors become outputs only to explain a difference, since that changes
//! which nodes are fused.
//!
//! With `--weights`, both have the rounded weights. The verdict leaves `--compute` out, since the least error in an
//! activation can change how it is rounded. What the two options cost is measured against a library without them.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use wootz::{Library, OpenModel, Options};
use wootz_graph::{DType, Graph, Op, Tensor};
use wootz_onnx::InnerTensor;

use crate::{
    arguments::{Call, Check, Sizes},
    compile, cost,
    difference::compare,
    inputs::{self, Source},
    inspect::{bytes_text, weight_bytes},
    made_up, run, subject,
    summary::short,
    terminal::{Table, with_progress},
};

pub fn check(Check { call, tolerance }: &Check) -> Result<String> {
    let path = &call.subject;
    ensure!(!subject::is_library(path)?, "{} is native code, and the interpreter needs the ONNX model", path.display());
    let model = OpenModel::open(path)?;
    let (sources, chosen) = (Source::parse_all(&call.inputs)?, compile::options(&model, &call.build)?);
    let options = chosen.clone().compute(None);
    let library = subject::compile_and_load(&model, &options, call.threads)?.library;
    let (descriptor, mut table) = (library.descriptor(), Table::default());
    let (inputs, compiled) = if sources.is_empty() {
        let (inputs, _, outputs) = made_up::find(descriptor, &Sizes::default(), |it| run::outputs(&library, it))?;
        for (info, input) in descriptor.inputs.iter().zip(&inputs) {
            table.row("input", format!("{}: {}{:?}, made up", info.name, input.dtype(), input.shape()));
        }
        (inputs, Ok(outputs))
    } else {
        let inputs = inputs::bind(&descriptor.inputs, &sources, &call.images)?;
        let outputs = run::outputs(&library, &inputs);
        (inputs, outputs)
    };

    let graph = model.reference(&options)?;
    let (compiled, expected) = match (compiled, interpret(&graph, &inputs)) {
        (Ok(compiled), Ok(expected)) => (compiled, expected),
        (Err(error), Err(_)) => return Err(error),
        (Err(error), Ok(_)) => bail!("the compiled model fails, but the interpreter does not: {error}"),
        (Ok(_), Err(error)) => bail!("the interpreter fails, but the compiled model does not: {error}"),
    };
    let (tolerance, mut differences) = (tolerance.unwrap_or_else(|| default_tolerance(&graph)), String::new());
    for ((port, compiled), expected) in graph.outputs.iter().zip(&compiled).zip(&expected) {
        let (name, dtype, shape) = (&port.name, compiled.dtype(), compiled.shape());
        match compare(compiled, expected, tolerance) {
            Ok(error) => table.row("output", format!("{name}: {dtype}{shape:?}, relative error {}", short(error))),
            Err(how) => differences += &format!("\n  output {name:?}: {how}"),
        }
    }
    if differences.is_empty() {
        table.row("agrees", format!("with the interpreter, to a tolerance of {tolerance}"));
        if call.build.weight_type.is_some() || call.build.compute.is_some() {
            let load = |options| subject::compile_and_load(&model, &options, call.threads).map(|it| it.library);
            let exact = call.build.weight_type.map(|_| load(options.weights(None))).transpose()?;
            let lowered = call.build.compute.map(|_| load(chosen)).transpose()?;
            report_cost(&mut table, [&lowered, &exact].map(|other| other.as_ref().unwrap_or(&library)), &inputs)?;
        }
        return Ok(table.into());
    }
    let search = Search::new(call, &model, &options, &inputs, tolerance);
    let cause = search.and_then(|search| search.cause());
    let cause = cause.unwrap_or_else(|error| format!("the search for the node failed: {error:#}"));
    bail!("the compiled model differs from the interpreter by more than {tolerance}{differences}\n{cause}")
}

fn report_cost(table: &mut Table, [lowered, exact]: [&Library; 2], inputs: &[Tensor]) -> Result<()> {
    let found = run::outputs(lowered, inputs).context("the model fails at lower precision")?;
    let wanted = run::outputs(exact, inputs).context("the model fails at full precision")?;
    let [after, before] = [lowered, exact].map(|library| bytes_text(weight_bytes(library.descriptor())));
    table.row("weights", format!("{after}, from {before}"));
    for ((info, found), wanted) in exact.descriptor().outputs.iter().zip(&found).zip(&wanted) {
        table.row("cost", format!("{}: {}", info.name, cost::describe(found, wanted)));
    }
    Ok(())
}

fn interpret(graph: &Graph, inputs: &[Tensor]) -> wootz_graph::Result<Vec<Tensor>> {
    with_progress(|progress| {
        progress("interpreting");
        wootz_graph::interpret(graph, inputs)
    })
}

/// A narrow float's rounding reaches every later tensor, whatever that one's type.
fn default_tolerance(graph: &Graph) -> f64 {
    let nodes = graph.values().map(|value| &graph[value]);
    let computed = nodes.filter(|node| !node.operands.is_empty() && !matches!(node.op, Op::View(_)));
    let of_type = |dtype| match dtype {
        DType::BF16 => 0.1,
        DType::F16 => 0.02,
        _ => 0.001,
    };
    computed.map(|node| of_type(node.ty.dtype)).fold(of_type(DType::F32), f64::max)
}

/// Looks for the node behind a difference in the outputs.
struct Search<'a> {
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
    fn new(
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

    fn cause(&self) -> Result<String> {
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
