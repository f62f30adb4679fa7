//! If and Loop.

use wootz_graph::{Builder, DType, Dim, Result, ValueId};

use super::optional::content;
use crate::carry::{self, Turn};
use crate::declared;
use crate::node::Node;
use crate::value::{Value, truth};

pub fn branch(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let (condition, then, otherwise) = (node.input(0)?, node.body("then_branch")?, node.body("else_branch")?);
    if b.dtype(condition) != DType::Bool {
        return Err(node.error(format!("a condition must be a bool, but it is {}", b.type_text(condition))));
    }
    let [first, second] = [&then, &otherwise].map(|graph| graph.proto.output.len());
    if first != second {
        return Err(node.error(format!("one branch gives {first} values, and the other {second}")));
    }
    carry::branch(b, condition, |b, taken| if taken { &then } else { &otherwise }.apply_values(b, Vec::new()))
}

pub fn repeat(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let body = node.body("body")?;
    let limit = node.optional(0).map(|limit| only_integer(b, limit, "the trip count")).transpose()?;
    let initial = node.values_from(2)?;
    if body.proto.output.len() <= initial.len() {
        return Err(node.error(format!("\"body\" must give a condition and {} carried values", initial.len())));
    }
    // Some exporters declare the counter and the condition as vectors of one element.
    let declared = declared::inputs(body.proto);
    let shape = |at: usize| match declared.get(at).and_then(|input| input.shape.as_deref()) {
        Some([_]) => &[Dim::ONE][..],
        _ => &[],
    };
    let mut stays_optional = Vec::new();
    let (last, stacks) = carry::repeat(b, limit, node.optional(1), &initial, |b, counter, states| {
        let (counter, running) = (b.dims(&[counter])?, truth(b, true));
        let first = [b.reshape(counter, shape(0))?, b.reshape(running, shape(1))?].map(Value::Tensor);
        let mut outputs = body.apply_values(b, first.into_iter().chain(states).collect())?;
        let next: Vec<Value> = outputs.drain(1..=initial.len()).collect();
        stays_optional = next.iter().map(|value| matches!(value, Value::Optional(_))).collect();
        let mut collected = body.tensors(b, &outputs)?;
        Ok(Turn { proceed: Some(collected.remove(0)), next, collected })
    })?;
    // A result has the type of the body's output, which need not be optional as its input is.
    let result = |(value, stays): (Value, bool)| if stays { Ok(value) } else { content(b, &value) };
    last.into_iter().zip(stays_optional).map(result).chain(stacks.into_iter().map(|x| Ok(Value::Tensor(x)))).collect()
}

/// The one element of the integer tensor `x`.
pub fn only_integer(b: &mut Builder, x: ValueId, what: &str) -> Result<Dim> {
    if !b.dtype(x).is_integer() {
        return Err(b.error(format!("{what} must be an integer, but it is {}", b.type_text(x))));
    }
    let scalar = b.reshape(x, &[])?;
    Ok(b.elements(scalar, what)?[0])
}
