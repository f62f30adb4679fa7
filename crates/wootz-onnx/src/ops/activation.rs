//! Activation functions. Each rounds to a narrow float only once, and all but the two thresholds pass NaN on.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use wootz_graph::{Binary, Builder, DType, Expr, Result, ValueId};

use super::operands::broadcast_to;
use super::widening::{same_type, working_type};
use crate::node::Node;

/// Applies `function` to the first input, in its working type.
fn activate(b: &mut Builder, node: &Node, function: impl FnOnce(Expr) -> Expr) -> Result<ValueId> {
    let dtype = b.dtype(node.input(0)?);
    b.map(node.inputs()?, |[x]| function(x.cast(working_type(dtype))).cast(dtype))
}

/// As [`activate`], for a function of two inputs. The second is broadcast to the first.
fn activate_pair(b: &mut Builder, node: &Node, function: impl FnOnce(Expr, Expr) -> Expr) -> Result<ValueId> {
    let [x, y] = node.inputs()?;
    let dtype = same_type(b, x, [y])?;
    let (y, wide) = (broadcast_to(b, y, &b.shape(x))?, working_type(dtype));
    b.map([x, y], |[x, y]| function(x.cast(wide), y.cast(wide)).cast(dtype))
}

pub fn relu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    b.map(node.inputs()?, |[x]| x.max(0.0))
}

pub fn leaky_relu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 0.01)?;
    activate(b, node, |x| x.less(0.0).select(&x * alpha, &x))
}

pub fn prelu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate_pair(b, node, |x, slope| x.less(0.0).select(&x * slope, &x))
}

pub fn thresholded_relu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 1.0)?;
    activate(b, node, |x| Expr::from(alpha).less(&x).select(&x, 0.0))
}

pub fn shrink(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (bias, limit) = (node.float_or("bias", 0.0)?, node.float_or("lambd", 0.5)?);
    let dtype = b.dtype(node.input(0)?);
    let wide = if dtype.is_float() { working_type(dtype) } else { DType::F64 };
    b.map(node.inputs()?, |[x]| {
        let x = x.cast(wide);
        x.less(-limit).select(&x + bias, Expr::from(limit).less(&x).select(&x - bias, 0.0)).cast(dtype)
    })
}

pub fn elu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 1.0)?;
    activate(b, node, |x| x.less(0.0).select(x.expm1() * alpha, &x))
}

pub fn celu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 1.0)?;
    activate(b, node, |x| x.less(0.0).select((&x / alpha).expm1() * alpha, &x))
}

pub fn selu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (alpha, gamma) = (node.float_or("alpha", 1.673_263_2)?, node.float_or("gamma", 1.050_701)?);
    activate(b, node, |x| x.less(0.0).select(x.expm1() * (alpha * gamma), &x * gamma))
}

pub fn softplus(b: &mut Builder, node: &Node) -> Result<ValueId> {
    // In this form `exp` cannot overflow, and a tiny result keeps its digits.
    activate(b, node, |x| x.max(0.0) + (-x.abs()).exp().log1p())
}

pub fn softsign(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, |x| &x / (x.abs() + 1.0))
}

pub fn mish(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, |x| {
        // With g = (1 + e^x)^2 - 1, the tanh of the softplus is g / (g + 2). From 20 on that is 1, even in f64.
        let power = x.min(20.0).exp();
        let growth = &power * (&power + 2.0);
        x * (&growth / (&growth + 2.0))
    })
}

pub fn sigmoid(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, |x| 1.0 / (1.0 + (-x).exp()))
}

fn swish_of(x: Expr, alpha: f64) -> Expr {
    &x / (1.0 + (&x * -alpha).exp())
}

/// `Swish` and `QuickGelu`, which differ only in their default.
pub fn swish(b: &mut Builder, node: &Node, default_alpha: f32) -> Result<ValueId> {
    let alpha = node.float_or("alpha", default_alpha)?;
    activate(b, node, |x| swish_of(x, alpha))
}

pub fn hard_sigmoid(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (alpha, beta) = (node.float_or("alpha", 0.2)?, node.float_or("beta", 0.5)?);
    activate(b, node, |x| (x * alpha + beta).min(1.0).max(0.0))
}

pub fn hard_swish(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, |x| &x * (&x * (1.0 / 6.0) + 0.5).min(1.0).max(0.0))
}

fn exact_gelu(x: Expr) -> Expr {
    &x * 0.5 * ((&x * FRAC_1_SQRT_2).erf() + 1.0)
}

fn tanh_gelu(x: Expr) -> Expr {
    &x * 0.5 * (((&x + &x * &x * &x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0)
}

fn chosen_gelu(node: &Node) -> Result<fn(Expr) -> Expr> {
    node.choice("approximate", &[("none", exact_gelu as fn(Expr) -> Expr), ("tanh", tanh_gelu)])
}

pub fn gelu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate(b, node, chosen_gelu(node)?)
}

pub fn bias_gelu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    activate_pair(b, node, |x, bias| exact_gelu(x + bias))
}

pub fn fast_gelu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    match node.optional(1) {
        Some(_) => activate_pair(b, node, |x, bias| tanh_gelu(x + bias)),
        None => activate(b, node, tanh_gelu),
    }
}

pub fn geglu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    gated(b, node, chosen_gelu(node)?)
}

pub fn swiglu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 1.0)?;
    gated(b, node, |gate| swish_of(gate, alpha))
}

/// The `activation` of the first input, times the second. These do not broadcast.
fn gated(b: &mut Builder, node: &Node, activation: impl FnOnce(Expr) -> Expr) -> Result<ValueId> {
    let [gate, value] = node.inputs()?;
    let what = format!("{} and {} must have one shape", b.type_text(gate), b.type_text(value));
    if b.rank(gate) != b.rank(value) {
        return Err(node.error(what));
    }
    for (first, second) in b.shape(gate).into_iter().zip(b.shape(value)) {
        b.require_equal(first, second, &what)?;
    }
    activate_pair(b, node, |gate, value| activation(gate) * value)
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
