//! Walks a model from its inputs to its outputs. Nodes that no output needs are never looked at.

use std::collections::HashSet;
use std::path::Path;

use wootz_graph::{Builder, Error, Graph, Result, ValueId};

use crate::file::ModelFile;
use crate::reach::reach;
use crate::scope::{Context, Scope, Site};
use crate::survey::{by_operator, full_name, refusal};
use crate::{ImportOptions, declared, inputs, node, order, tensor};

/// Reads the ONNX model at `path` as a graph of primitives.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Graph> {
    ModelFile::open(path)?.import(options)
}

/// A tensor that a node of the main graph computes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InnerTensor {
    /// The name that [`ImportOptions::outputs`] takes.
    pub name: String,
    /// The node's name, or its first output's if it has none.
    pub node: String,
    /// The node's operator, after its domain unless that is ONNX's own.
    pub op_type: String,
}

impl ModelFile {
    /// The model as a graph of primitives.
    pub fn import(&self, options: &ImportOptions) -> Result<Graph> {
        self.import_listing(options).map(|(graph, _)| graph)
    }

    /// The tensors that the main graph computes on the way to its outputs, in running order.
    /// The model is imported to tell them from sequences and optionals.
    pub fn tensors(&self, options: &ImportOptions) -> Result<Vec<InnerTensor>> {
        self.import_listing(options).map(|(_, tensors)| tensors)
    }

    /// Everything that keeps the model from being imported: nothing, exactly if [`ModelFile::import`] succeeds.
    ///
    /// Each unsupported operator comes first, wherever it is nested. Then come the inputs, weights, nodes and
    /// outputs that fail. A node that reads one of those cannot be judged, and is left out.
    pub fn obstacles(&self, options: &ImportOptions) -> Vec<Error> {
        let reach = reach(self, options);
        let context = Context::new(self, options, reach.nodes, true);
        let last = reach.limits.and_then(|()| build(&context)).err();
        let mut failures = context.failures.take();
        failures.extend(last);
        if failures.is_empty() {
            return failures;
        }
        let mut said = context.unsupported.take();
        failures.retain(|failure| said.insert(failure.0.clone()));
        let operators = by_operator(&reach.unsupported).into_iter().map(|line| Error(format!("operator {line}")));
        operators.chain(failures).collect()
    }

    fn import_listing(&self, options: &ImportOptions) -> Result<(Graph, Vec<InnerTensor>)> {
        let reach = reach(self, options);
        let context = Context::new(self, options, reach.nodes, false);
        if reach.is_blocked {
            return Err(refusal(&reach.unsupported));
        }
        reach.limits?;
        build(&context).map_err(|failure| {
            let is_listed = context.unsupported.borrow().contains(&failure.0) && !reach.unsupported.is_empty();
            if is_listed { refusal(&reach.unsupported) } else { failure }
        })
    }
}

fn build(context: &Context) -> Result<(Graph, Vec<InnerTensor>)> {
    let (graph, mut b) = (&context.model.graph, Builder::default());
    let names: Vec<&str> = context.options.all_outputs(graph).collect();
    if names.is_empty() {
        return Err(Error("the model has no outputs".into()));
    }
    let inputs = inputs::declare(&mut b, context)?;
    let mut refused = HashSet::new();
    for output in &graph.output {
        if let Some(why) = declared::refusal(output) {
            context.tolerate(&Error(format!("output {:?}: {why}", output.name)))?;
            refused.insert(&output.name[..]);
        }
    }
    let inputs = inputs.iter().map(|(name, binding)| (&name[..], binding.clone()));
    let mut scope = Scope::new(Site::main(context), graph, inputs, None)?;
    let steps = order::needed(&graph.node, names.iter().copied());
    let steps = order::sorted(&steps)?;
    scope.run(&mut b, &steps, &names)?;
    context.allowance.check()?;
    for (position, name) in names.into_iter().enumerate().filter(|(_, name)| !refused.contains(name)) {
        let reader =
            if position < graph.output.len() { "the model's outputs".into() } else { format!("--output {name}") };
        match output(&mut b, &mut scope, name, &reader) {
            Ok(value) => b.output(name, value),
            Err(failure) => context.tolerate(&failure)?,
        }
    }
    let mut tensors = Vec::new();
    for proto in steps.iter().map(|step| step.node) {
        for name in proto.output.iter().filter(|name| output(&mut b, &mut scope, name, "").is_ok()) {
            tensors.push(InnerTensor { name: name.clone(), node: node::name(proto).into(), op_type: full_name(proto) });
        }
    }
    Ok((b.finish(), tensors))
}

fn output<'a>(b: &mut Builder, scope: &mut Scope<'a>, name: &'a str, reader: &str) -> Result<ValueId> {
    let value = scope.binding(b, name, reader)?.expect("only a function has omitted inputs");
    let refusal = |why: String| Error(format!("output {name:?}: {why}"));
    let tensor =
        value.as_tensor().ok_or_else(|| refusal(format!("it must be a tensor, but it is {}", value.text(b))))?;
    tensor::check_passable(b.dtype(tensor)).map_err(|why| refusal(why.0))?;
    Ok(tensor)
}
