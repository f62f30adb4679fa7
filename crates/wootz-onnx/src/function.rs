//! Finds what a node calls, and expands the functions that a model defines for itself.

use std::collections::HashMap;

use prost::Message;
use wootz_graph::{Builder, DType, Result, Scalar};

use crate::file::ModelFile;
use crate::limits::{Allowance, MAX_NESTING, too_deep};
use crate::node::Node;
use crate::ops::{self, Operator};
use crate::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};
use crate::scope::Scope;
use crate::value::Value;
use crate::{CustomOperators, ImportOptions, order};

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
    let allowance = &node.site().context.allowance;
    allowance.copy(function.encoded_len())?;
    let mut body = GraphProto { node: function.node.clone(), ..GraphProto::default() };
    substitute(&mut body.node, &arguments, allowance)?;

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
fn substitute(
    nodes: &mut [NodeProto],
    arguments: &HashMap<&str, &AttributeProto>,
    allowance: &Allowance,
) -> Result<()> {
    for node in nodes {
        node.attribute.retain(|own| own.ref_attr_name.is_empty() || arguments.contains_key(&own.ref_attr_name[..]));
        for attribute in &mut node.attribute {
            if !attribute.ref_attr_name.is_empty() {
                let argument = arguments[&attribute.ref_attr_name[..]];
                // A graph that is passed on can double at each call, before any of it is built.
                allowance.build(argument.g.as_ref().map_or(Ok(0), |graph| node_count(graph, 1))?)?;
                allowance.copy(argument.encoded_len())?;
                *attribute = AttributeProto { name: std::mem::take(&mut attribute.name), ..argument.clone() };
            } else if let Some(graph) = &mut attribute.g {
                substitute(&mut graph.node, arguments, allowance)?;
            }
        }
    }
    Ok(())
}

fn node_count(graph: &GraphProto, depth: usize) -> Result<usize> {
    if depth > MAX_NESTING {
        return Err(too_deep());
    }
    let mut nested = graph.node.iter().flat_map(order::nested);
    nested.try_fold(graph.node.len(), |count, inner| Ok(count + node_count(inner, depth + 1)?))
}
