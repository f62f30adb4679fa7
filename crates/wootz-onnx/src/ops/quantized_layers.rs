//! The operators that onnxruntime's quantiser puts between products. Each decodes, computes in f32, and encodes.

use wootz_graph::{Builder, Expr, Reduce, Result, ValueId};

use super::coded::Coded;
use super::mean::mean_along;
use super::operands::shape_of_rank;
use super::pool::average_windows;
use super::quantize::Quantization;
use crate::node::Node;

/// The numbers that input `position` stands for, given the scale and zero point that follow it.
fn decoded(b: &mut Builder, node: &Node, position: usize) -> Result<ValueId> {
    let codes = node.input(position)?;
    let quantization = Quantization::per_tensor(b, node, position + 1, b.dtype(codes))?;
    node.codebook().decode(b, Coded { codes, quantization })
}

/// The codes for `y`, with the scale and zero point from input `position` on. They default to the type of input 0.
fn encoded(b: &mut Builder, node: &Node, y: ValueId, position: usize) -> Result<ValueId> {
    Quantization::per_tensor(b, node, position, b.dtype(node.input(0)?))?.encode(b, y)
}

fn unary(b: &mut Builder, node: &Node, f: impl FnOnce(Expr) -> Expr) -> Result<ValueId> {
    let x = decoded(b, node, 0)?;
    let y = b.map([x], |[x]| f(x))?;
    encoded(b, node, y, 3)
}

fn binary(b: &mut Builder, node: &Node, f: impl FnOnce([Expr; 2]) -> Expr) -> Result<ValueId> {
    let operands = [decoded(b, node, 0)?, decoded(b, node, 3)?];
    let y = b.map(operands, f)?;
    encoded(b, node, y, 6)
}

pub fn add(b: &mut Builder, node: &Node) -> Result<ValueId> {
    binary(b, node, |[x, y]| x + y)
}

pub fn mul(b: &mut Builder, node: &Node) -> Result<ValueId> {
    binary(b, node, |[x, y]| x * y)
}

pub fn sigmoid(b: &mut Builder, node: &Node) -> Result<ValueId> {
    unary(b, node, |x| 1.0 / (1.0 + (-x).exp()))
}

pub fn leaky_relu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let alpha = node.float_or("alpha", 0.01)?;
    unary(b, node, |x| x.less(0.0).select(&x * alpha, &x))
}

pub fn select(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let operands = [node.input(0)?, decoded(b, node, 1)?, decoded(b, node, 4)?];
    let y = b.map(operands, |[test, chosen, other]| test.select(chosen, other))?;
    Quantization::per_tensor(b, node, 7, b.dtype(node.input(1)?))?.encode(b, y)
}

pub fn concat(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let first = node.input(2)?;
    let axis = node.resolve_axis(node.int("axis")?.ok_or_else(|| node.missing("axis"))?, b.rank(first))?;
    let output = Quantization::per_tensor(b, node, 0, b.dtype(first))?;
    let positions = (2..).step_by(3).take_while(|&position| node.optional(position).is_some());
    let recoded = |position| decoded(b, node, position).and_then(|part| output.encode(b, part));
    let parts = positions.map(recoded).collect::<Result<Vec<_>>>()?;
    b.concat(&parts, axis)
}

pub fn softmax(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = decoded(b, node, 0)?;
    let (axis, opset) = (node.axis_or(-1, b.rank(x))?, node.int("opset")?.ok_or_else(|| node.missing("opset"))?);
    let axes = Vec::from_iter(axis..if opset < 13 { b.rank(x) } else { axis + 1 });
    let peak = b.reduce(Reduce::Max, x, &axes)?;
    let weights = b.map([x, peak], |[x, peak]| (x - peak).exp())?;
    let total = b.reduce(Reduce::Sum, weights, &axes)?;
    let y = b.map([weights, total], |[weight, total]| weight / total)?;
    encoded(b, node, y, 3)
}

/// Applies `pool` to the decoded image, with its channels second.
fn pooled(
    b: &mut Builder,
    node: &Node,
    pool: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let x = decoded(b, node, 0)?;
    let mut there = Vec::from_iter(0..shape_of_rank(b, x, 3)?.len());
    let mut back = there.clone();
    if node.flag_or("channels_last", false)? {
        there[1..].rotate_right(1);
        back[1..].rotate_left(1);
    }
    let x = b.transpose(x, &there)?;
    let y = pool(b, x)?;
    let y = b.transpose(y, &back)?;
    encoded(b, node, y, 3)
}

pub fn average_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    pooled(b, node, |b, x| average_windows(b, node, x))
}

pub fn global_average_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    pooled(b, node, |b, x| mean_along(b, x, &Vec::from_iter(2..b.rank(x))))
}
