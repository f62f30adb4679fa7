//! `wootz check`.
//!
//! The verdict is on the library that `compile` makes with the same options, and the interpreter runs the graph as it
//! was imported, before any rewrite.
//!
//! With `--weights`, both have the rounded weights. The verdict leaves `--compute` out, since the least error in an
//! activation can change how it is rounded. What the two options cost is measured against a library without them.

mod cost;
mod difference;
mod search;

use anyhow::{Context, Result, bail, ensure};
use wootz::{Library, OpenModel};
use wootz_graph::{DType, Graph, Op, Tensor};

use crate::{
    arguments::{Check, Sizes},
    compile,
    feed::Feed,
    inputs::Source,
    inspect::weight_bytes,
    run, subject,
    terminal::{Table, with_progress},
    text::{bytes_text, short},
};
use difference::compare;
use search::Search;

pub fn check(Check { call, tolerance }: &Check) -> Result<String> {
    let path = &call.subject;
    ensure!(!subject::is_library(path)?, "{} is native code, and the interpreter needs the ONNX model", path.display());
    let model = OpenModel::open(path)?;
    let (sources, chosen) = (Source::parse_all(&call.inputs)?, compile::options(&model, &call.build)?);
    let options = chosen.clone().compute(None);
    let library = subject::compile_and_load(&model, &options, call.threads)?.library;
    let run = |inputs: &[_]| run::outputs(&library, inputs);
    let (feed, compiled) = Feed::run(&library, (&sources, &call.images), &Sizes::default(), run)?;
    let mut table = if feed.made_up.is_some() { feed.table() } else { Table::default() };
    let inputs = feed.tensors;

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
