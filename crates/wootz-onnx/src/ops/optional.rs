//! Inputs of optional type. Each is a tensor, followed in the signature by a bool that says whether it is present.

use wootz_graph::{Builder, DType, Result, Scalar, ValueId};

use crate::node::Node;

pub fn has_element(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let given = node.optional(0);
    let flag = given.and_then(|value| b.presence(value)).map(|(_, flag)| flag);
    Ok(flag.unwrap_or_else(|| b.scalar(Scalar::from_i128(DType::Bool, given.is_some().into()))))
}

pub fn get_element(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let Some((name, flag)) = b.presence(x) else { return Ok(x) };
    let what = format!("input {name:?} has no value");
    b.provided(x, flag, &what)
}
