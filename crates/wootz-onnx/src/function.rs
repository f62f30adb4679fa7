//! Finds what a node calls, and expands the functions that a model defines for itself.

use std::collections::HashMap;

use wootz_graph::{Builder, DType, Error, Result, Scalar};

use crate::file::ModelFile;
use crate::node::Node;
use crate::ops::{self, Operator};
use crate::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};
use crate::scope::Scope;
use crate::value::Value;
use crate::{CustomOperators, ImportOptions, order};

/// How many nested graphs and function calls may enclose a node.
pub const MAX_NESTING: usize = 32;

/// How many nodes may be built from nested graphs and functions. Each call builds its function anew.
pub const MAX_EXPANSION: usize = 1_000_000;

pub fn too_deep() -> Error {
    Error(format!("graphs and function calls may be nested {MAX_NESTING} deep at most"))
}

pub fn too_large() -> Error {
    Error(format!("nested graphs and function calls may expand to {MAX_EXPANSION} nodes at most"))
}

/// What gives a node its meaning.
pub enum Callee<'a> {
    Custom(&'static dyn CustomOperators),
    Own(&'static Operator),
    Function(&'a FunctionProto),
}

impl<'a> Callee<'a> {
    /// The first of the three kinds that defines `node`, or why none does.
    pub fn find(
        model: &'a ModelFile,
        options: &ImportOptions,
        node: &NodeProto,
        opset: i64,
    ) -> std::result::Result<Callee<'a>, String> {
        if let Some(custom) = options.custom_for(node) {
            return Ok(Callee::Custom(custom));
        }
        let own = if node.overload.is_empty() {
            ops::find(node, opset).map(Callee::Own)
        } else {
            Err(format!("the model has no overload {:?} of it", node.overload))
        };
        own.or_else(|why| model.function(node).map(Callee::Function).ok_or(why))
    }
}

/// Builds the outputs of `node`, which calls `function`.
pub fn call(b: &mut Builder, node: &Node, function: &FunctionProto) -> Result<Vec<Value>> {
    let mut arguments = HashMap::new();
    for default in &function.attribute_proto {
        arguments.insert(&default.name[..], node.claim(&default.name).unwrap_or(default));
    }
    arguments.extend(function.attribute.iter().filter_map(|name| Some((&name[..], node.claim(name)?))));
    let captures = |given: &AttributeProto| given.g.as_ref().is_some_and(|graph| !order::captures(graph).is_empty());
    if let Some(name) = arguments.iter().filter(|(_, given)| captures(given)).map(|(name, _)| name).min() {
        return Err(node.error(format!("attribute {name:?} is a graph with captures, which a function cannot take")));
    }
    let mut body = GraphProto { node: function.node.clone(), ..GraphProto::default() };
    substitute(&mut body.node, &arguments);

    let mut site = node.site().enter(&format!("function {:?}", function.name))?;
    site.function = Some(function);
    let inputs = function.input.iter().enumerate().map(|(at, name)| (&name[..], Ok(node.optional_value(at).cloned())));
    let wanted: Vec<usize> = (0..function.output.len()).filter(|&at| node.wants_output(at)).collect();
    let names: Vec<&str> = wanted.iter().map(|&at| &function.output[at][..]).collect();
    let values = Scope::new(site, &body, inputs, None)?.compute(b, &body, &names)?;

    // An omitted output has no name through which its filler could be read.
    let mut outputs = vec![Value::Tensor(b.scalar(Scalar::lowest(DType::Bool))); function.output.len()];
    wanted.into_iter().zip(values).for_each(|(at, value)| outputs[at] = value);
    Ok(outputs)
}

/// Replaces each attribute that refers to an argument by it, or removes it if there is none.
fn substitute(nodes: &mut [NodeProto], arguments: &HashMap<&str, &AttributeProto>) {
    for node in nodes {
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name.is_empty() {
                attribute.g.iter_mut().for_each(|graph| substitute(&mut graph.node, arguments));
                return true;
            }
            let Some(&argument) = arguments.get(&attribute.ref_attr_name[..]) else { return false };
            *attribute = AttributeProto { name: std::mem::take(&mut attribute.name), ..argument.clone() };
            true
        });
    }
}
