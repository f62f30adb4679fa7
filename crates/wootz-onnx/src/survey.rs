//! Describes a model without importing it, so a model that cannot be compiled is described too.

use std::collections::BTreeMap;
use std::path::Path;

use wootz_graph::{Error, Result};

use crate::declared::{self, Declared};
use crate::file::{ModelFile, STANDARD_DOMAIN, domain};
use crate::proto::{GraphProto, NodeProto};
use crate::reach::reach;
use crate::{ImportOptions, order, tensor};

/// How many nodes a refusal names for each operator.
const NODES_NAMED: usize = 3;

/// What a model file says of itself. Nested graphs and functions count, each once. External data is not opened.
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
    /// The nodes that an output may need and whose operator cannot be imported.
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
    Ok(ModelFile::open(path)?.survey(options))
}

impl ModelFile {
    /// What the file says of itself. The custom operators of `options` count as supported.
    pub fn survey(&self, options: &ImportOptions) -> Survey {
        let (mut graphs, mut operators) = (vec![&self.graph.node], BTreeMap::new());
        graphs.extend(self.functions.values().map(|function| &function.node));
        let mut weights: Vec<(&[i64], i32)> = weights_of(&self.graph).collect();
        while let Some(nodes) = graphs.pop() {
            for node in nodes {
                *operators.entry(full_name(node)).or_default() += 1;
                graphs.extend(order::nested(node).map(|graph| &graph.node));
                weights.extend(order::nested(node).flat_map(weights_of));
            }
        }
        let elements = |dims: &[i64]| dims.iter().map(|&size| size.max(0) as u64).fold(1, u64::saturating_mul);
        let bytes =
            |&(dims, code): &(&[i64], i32)| elements(dims).saturating_mul(tensor::describe(code.into()).1).div_ceil(8);
        let (mut inputs, defaulted) = (declared::inputs(&self.graph), declared::weight_names(&self.graph));
        inputs.retain(|input| !defaulted.contains(&input.name[..]));
        Survey {
            producer: self.producer.clone(),
            opsets: self.opsets.iter().map(|opset| (domain(&opset.domain).into(), opset.version)).collect(),
            inputs,
            outputs: declared::outputs(&self.graph),
            operators: operators.into_iter().collect(),
            weight_count: weights.len(),
            weight_elements: weights.iter().map(|(dims, _)| elements(dims)).fold(0, u64::saturating_add),
            weight_bytes: weights.iter().map(bytes).fold(0, u64::saturating_add),
            external_files: self.external_files(),
            unsupported: reach(self, options).unsupported,
        }
    }
}

/// The shape and element type of each initializer.
fn weights_of(graph: &GraphProto) -> impl Iterator<Item = (&[i64], i32)> {
    let sparse = graph
        .sparse_initializer
        .iter()
        .filter_map(|weight| Some((&weight.dims[..], weight.values.as_ref()?.data_type)));
    graph.initializer.iter().map(|weight| (&weight.dims[..], weight.data_type)).chain(sparse)
}

/// The operator of `node`, after its domain unless that is ONNX's own.
pub(crate) fn full_name(node: &NodeProto) -> String {
    match domain(&node.domain) {
        STANDARD_DOMAIN => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    }
}

/// One error for all of `nodes`.
pub(crate) fn refusal(nodes: &[Unsupported]) -> Error {
    Error(format!("the model uses unsupported operators:\n  {}", by_operator(nodes).join("\n  ")))
}

/// A line for each operator among `nodes`.
pub(crate) fn by_operator(nodes: &[Unsupported]) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<&Unsupported>>::new();
    for node in nodes {
        groups.entry(&node.op_type).or_default().push(node);
    }
    let line = |group: Vec<&Unsupported>| {
        let Unsupported { op_type, opset, reason, .. } = group[0];
        let names: Vec<String> = group.iter().take(NODES_NAMED).map(|each| format!("{:?}", each.node)).collect();
        let (op_type, noun) = (op_type.escape_debug(), if group.len() == 1 { "node" } else { "nodes" });
        let more =
            if group.len() > NODES_NAMED { format!(" and {} more", group.len() - NODES_NAMED) } else { "".into() };
        format!("{op_type} (opset {opset}), {reason}: {noun} {}{more}", names.join(", "))
    };
    groups.into_values().map(line).collect()
}
