//! Constant, in each of its spellings.

use wootz_graph::{Builder, DType, Result, Scalar, Tensor, ValueId};

use crate::node::Node;

pub fn constant(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let integer = |&value: &i64| Scalar::from_i128(DType::I64, value.into());
    let float = |value: &f32| Scalar::from_bits(DType::F32, value.to_bits().into());
    let tensor = if let Some(tensor) = node.tensor("value")? {
        tensor
    } else if let Some(tensor) = node.sparse_tensor("sparse_value")? {
        tensor
    } else if node.claim("value_string").or(node.claim("value_strings")).is_some() {
        return Err(node.error("text is out of scope"));
    } else if let Some(value) = node.int("value_int")? {
        Tensor::from_scalars(DType::I64, vec![], [integer(&value)])?
    } else if let Some(values) = node.ints("value_ints")? {
        Tensor::from_scalars(DType::I64, vec![values.len()], values.iter().map(integer))?
    } else if let Some(value) = node.float("value_float")? {
        Tensor::from_scalars(DType::F32, vec![], [float(&value)])?
    } else if let Some(values) = node.floats("value_floats")? {
        Tensor::from_scalars(DType::F32, vec![values.len()], values.iter().map(float))?
    } else {
        node.refuse_leftovers(1)?;
        return Err(node.missing("value"));
    };
    Ok(b.constant(tensor))
}
