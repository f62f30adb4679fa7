//! Describes a model without importing it, so a model that cannot be compiled is described too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use wootz_graph::{Error, Result};

use crate::declared::{self, Declared};
use crate::file::{ModelFile, STANDARD_DOMAIN, domain};
use crate::proto::{NodeProto, TensorProto};
use crate::{ImportOptions, node, ops, tensor};

/// How many nodes a refusal names for each operator.
const NODES_NAMED: usize = 3;

/// What a model file says of itself. Nested graphs are not looked into, and external data is not opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// The name and version of the program that wrote the file. May be empty.
    pub producer: String,
    /// The version of each domain. ONNX's own is `ai.onnx`.
    pub opsets: Vec<(String, i64)>,
    /// The inputs that have no initializer.
    pub inputs: Vec<Declared>,
    /// The outputs, whose declared shapes may be stale.
    pub outputs: Vec<Declared>,
    /// The number of nodes of each operator, by name.
    pub operators: Vec<(String, usize)>,
    /// The number of initializers.
    pub weight_count: usize,
    /// The number of elements in them.
    pub weight_elements: u64,
    /// The size of their data.
    pub weight_bytes: u64,
    /// The files that hold external data, relative to the model's folder, each once.
    pub external_files: Vec<String>,
    /// The nodes whose operator cannot be imported, in the file's order.
    pub unsupported: Vec<Unsupported>,
}

/// A node whose operator cannot be imported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsupported {
    /// The node's name, or its first output's if it has none.
    pub node: String,
    /// The operator, after its domain unless that is ONNX's own.
    pub op_type: String,
    /// The version of that domain, or 0 if the model gives none.
    pub opset: i64,
    /// Why, such as `not implemented`.
    pub reason: String,
}

/// Describes the ONNX model at `path`.
pub fn survey(path: &Path) -> Result<Survey> {
    survey_with(path, &ImportOptions::default())
}

/// As [`survey`], counting the custom operators of `options` as supported.
pub fn survey_with(path: &Path, options: &ImportOptions) -> Result<Survey> {
    let model = ModelFile::open(path)?;
    let (graph, mut operators) = (&model.graph, BTreeMap::new());
    for node in &graph.node {
        *operators.entry(full_name(node)).or_default() += 1;
    }
    let weights = declared::weight_names(graph);
    let elements =
        |weight: &TensorProto| weight.dims.iter().map(|&size| size.max(0) as u64).fold(1, u64::saturating_mul);
    let bytes =
        |weight: &TensorProto| elements(weight).saturating_mul(tensor::describe(weight.data_type.into()).1).div_ceil(8);
    let in_nodes = graph.node.iter().flat_map(|node| &node.attribute).filter_map(|attribute| attribute.t.as_deref());
    let entries = graph.initializer.iter().chain(in_nodes).flat_map(|tensor| &tensor.external_data);
    let files: BTreeSet<&String> = entries.filter(|entry| entry.key == "location").map(|entry| &entry.value).collect();
    Ok(Survey {
        external_files: files.into_iter().cloned().collect(),
        inputs: declared::inputs(graph).into_iter().filter(|input| !weights.contains(&input.name[..])).collect(),
        outputs: declared::outputs(graph),
        operators: operators.into_iter().collect(),
        weight_count: graph.initializer.len(),
        weight_elements: graph.initializer.iter().map(elements).fold(0, u64::saturating_add),
        weight_bytes: graph.initializer.iter().map(bytes).fold(0, u64::saturating_add),
        unsupported: unsupported(&model, options),
        producer: model.producer,
        opsets: model.opsets,
    })
}

fn full_name(node: &NodeProto) -> String {
    match domain(&node.domain) {
        STANDARD_DOMAIN => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    }
}

pub(crate) fn unsupported(model: &ModelFile, options: &ImportOptions) -> Vec<Unsupported> {
    let judge = |node: &NodeProto| {
        let opset = model.opset(node);
        let reason = ops::find(node, opset).err()?;
        Some(Unsupported { node: node::name(node).into(), op_type: full_name(node), opset, reason })
    };
    model.graph.node.iter().filter(|node| options.custom_for(node).is_none()).filter_map(judge).collect()
}

/// One error for all of `nodes`, with a line for each operator.
pub(crate) fn refusal(nodes: &[Unsupported]) -> Error {
    let mut groups = BTreeMap::<&str, Vec<&Unsupported>>::new();
    for node in nodes {
        groups.entry(&node.op_type).or_default().push(node);
    }
    let mut text = String::from("the model uses unsupported operators:");
    for group in groups.values() {
        let Unsupported { op_type, opset, reason, .. } = group[0];
        let names: Vec<String> = group.iter().take(NODES_NAMED).map(|each| format!("{:?}", each.node)).collect();
        let (op_type, noun) = (op_type.escape_debug(), if group.len() == 1 { "node" } else { "nodes" });
        let _ = write!(text, "\n  {op_type} (opset {opset}), {reason}: {noun} {}", names.join(", "));
        if group.len() > NODES_NAMED {
            let _ = write!(text, " and {} more", group.len() - NODES_NAMED);
        }
    }
    Error(text)
}
