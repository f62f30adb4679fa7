//! Values of optional type. A plain value counts as an optional that is present.

use wootz_graph::{Builder, Result};

use crate::node::Node;
use crate::value::{Value, truth};

pub fn optional(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    // An optional that is always absent needs no type.
    node.ignore("type");
    match node.optional_value(0) {
        Some(Value::Optional(_)) => Err(node.error("input 0 must be a tensor or a sequence, but it is an optional")),
        given => Ok(vec![Value::optional(truth(b, given.is_some()), given.cloned())]),
    }
}

pub fn has_element(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    Ok(vec![Value::Tensor(match node.optional_value(0) {
        Some(Value::Optional(optional)) => optional.present,
        given => truth(b, given.is_some()),
    })])
}

pub fn get_element(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    Ok(vec![content(b, node.value(0)?)?])
}

/// What `value` holds. A run in which it holds nothing fails.
pub fn content(b: &mut Builder, value: &Value) -> Result<Value> {
    let Value::Optional(optional) = value else { return Ok(value.clone()) };
    let absent = "the optional has no value";
    match &optional.content {
        &Some(Value::Tensor(x)) if b.as_constant(optional.present).is_none() => {
            let what = b.presence(x).map_or(absent.into(), |(name, _)| format!("input {name:?} has no value"));
            b.provided(x, optional.present, &what).map(Value::Tensor)
        }
        Some(content) => b.require_true(optional.present, b.error(absent)).map(|()| content.clone()),
        None => Err(b.certain_failure(b.error(absent))),
    }
}
