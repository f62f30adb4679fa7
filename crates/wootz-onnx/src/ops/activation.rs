//! Activation functions. Each is a single map, and passes NaN on.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use wootz_graph::{Binary, Builder, DType, Expr, Result, Scalar, ValueId};

use super::common::{broadcast_to, only_element, same_type, working_type};
use crate::node::Node;

/// Applies `function` to the first input, in its working type.
fn activate(b: &mut Builder, node: &Node, function: impl FnOnce(Expr) -> Expr) -> Result<ValueId> {
    let dtype = b.dtype(node.input(0)?);
    b.map(node.inputs()?, |[x]| function(x.cast(working_type(dtype))).cast(dtype))
}

pub fn relu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    b.map(node.inputs()?, |[x]| x.max(0.0))
}

pub fn leaky_relu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 0.01)?;
    activate(b, node, |x| x.less(0.0).select(&x * alpha, &x))
}

pub fn prelu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, slope] = node.inputs()?;
    same_type(b, x, [slope])?;
    let slope = broadcast_to(b, slope, &b.shape(x))?;
    b.map([x, slope], |[x, slope]| x.less(0.0).select(&x * slope, &x))
}

pub fn sigmoid(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, |x| 1.0 / (1.0 + (-x).exp()))
}

pub fn hard_sigmoid(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (alpha, beta) = (node.float_or("alpha", 0.2)?, node.float_or("beta", 0.5)?);
    activate(b, node, |x| (x * alpha + beta).min(1.0).max(0.0))
}

pub fn hard_swish(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, |x| &x * (&x * (1.0 / 6.0) + 0.5).min(1.0).max(0.0))
}

pub fn gelu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    if node.choice("approximate", &[("none", false), ("tanh", true)])? {
        activate(b, node, |x| &x * 0.5 * (((&x + &x * &x * &x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0))
    } else {
        activate(b, node, |x| &x * 0.5 * ((&x * FRAC_1_SQRT_2).erf() + 1.0))
    }
}

pub fn clip(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let mut x = node.input(0)?;
    if node.opset < 11 {
        let (low, high) = (node.float_or("min", f32::MIN)?, node.float_or("max", f32::MAX)?);
        return b.map([x], |[x]| x.max(low).min(high));
    }
    for (position, op) in [(1, Binary::Max), (2, Binary::Min)] {
        if let Some(bound) = node.optional(position) {
            same_type(b, x, [bound])?;
            let bound = b.reshape(bound, &[])?;
            x = b.map([x, bound], |[x, bound]| x.binary(op, bound))?;
        }
    }
    Ok(x)
}

pub fn dropout(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    node.ignore(if node.opset < 12 { "ratio" } else { "seed" });
    if node.opset >= 12 {
        let is_zero = |value| only_element(b, value).is_some_and(|element| element.to_f64() == 0.0);
        let drops_nothing = node.optional(1).is_some_and(is_zero);
        if let Some(training) = node.optional(2).filter(|&training| !drops_nothing && !is_zero(training)) {
            return Err(match b.as_constant(training) {
                Some(_) => node.error("training mode is not supported"),
                None => node.not_known(b, &[training], "\"training_mode\""),
            });
        }
    }
    if !node.wants_output(1) {
        return Ok(vec![x]);
    }
    let kept = b.scalar(Scalar::from_i128(if node.opset < 10 { b.dtype(x) } else { DType::Bool }, 1));
    Ok(vec![x, b.broadcast(kept, &b.shape(x))?])
}
