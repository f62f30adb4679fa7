//! Values of optional type. A plain value counts as an optional that is present.

use wootz_graph::{Builder, DType, Result, Scalar, ValueId};

use crate::node::Node;
use crate::value::Value;

pub fn truth(b: &mut Builder, value: bool) -> ValueId {
    b.scalar(Scalar::from_i128(DType::Bool, value.into()))
}

pub fn has_element(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    Ok(vec![Value::Tensor(match node.optional_value(0) {
        Some(Value::Optional(optional)) => optional.present,
        given => truth(b, given.is_some()),
    })])
}

pub fn get_element(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let Value::Optional(optional) = node.value(0)? else { return Ok(vec![node.value(0)?.clone()]) };
    let Some(Value::Tensor(x)) = optional.content else { return Err(node.error("the optional has no value")) };
    let what =
        b.presence(x).map_or("the optional has no value".into(), |(name, _)| format!("input {name:?} has no value"));
    Ok(vec![Value::Tensor(b.provided(x, optional.present, &what)?)])
}
