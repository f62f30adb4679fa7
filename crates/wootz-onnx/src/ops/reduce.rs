//! The Reduce operators.

use wootz_graph::{Builder, DType, Expr, Reduce, Result, ValueId};

use super::mean::mean_along;
use super::operands::drop_axes;
use super::widening::working_type;
use crate::node::Node;

/// Reads the axes, runs `body` on the input as `working` elements, and drops the axes unless they are kept.
fn reduction(
    b: &mut Builder,
    node: &Node,
    axes_input_since: i64,
    working: fn(DType) -> DType,
    body: impl FnOnce(&mut Builder, ValueId, &[usize]) -> Result<ValueId>,
) -> Result<ValueId> {
    let x = node.input(0)?;
    let (dtype, rank) = (b.dtype(x), b.rank(x));
    let given = node.moved_to_input(b, "axes", axes_input_since, 1)?.unwrap_or_default();
    let empty_means_none = node.opset >= axes_input_since && node.flag_or("noop_with_empty_axes", false)?;
    let all = given.is_empty() && !empty_means_none;
    let axes = if all { (0..rank).collect() } else { node.resolve_axes(b, &given, rank)? };
    let x = b.cast(x, working(dtype))?;
    let result = body(b, x, &axes)?;
    let result = b.cast(result, dtype)?;
    if node.flag_or("keepdims", true)? { Ok(result) } else { drop_axes(b, result, &axes) }
}

/// For roots and logarithms, which ONNX allows on integers.
fn floating(dtype: DType) -> DType {
    if dtype.is_float() { working_type(dtype) } else { DType::F64 }
}

fn sum_of(b: &mut Builder, x: ValueId, axes: &[usize], term: fn(Expr) -> Expr) -> Result<ValueId> {
    let terms = b.map([x], |[x]| term(x))?;
    b.reduce(Reduce::Sum, terms, axes)
}

pub fn plain(b: &mut Builder, node: &Node, op: Reduce) -> Result<ValueId> {
    reduction(b, node, 18, |dtype| dtype, |b, x, axes| b.reduce(op, x, axes))
}

pub fn sum(b: &mut Builder, node: &Node) -> Result<ValueId> {
    reduction(b, node, 13, |dtype| dtype, |b, x, axes| b.reduce(Reduce::Sum, x, axes))
}

pub fn mean(b: &mut Builder, node: &Node) -> Result<ValueId> {
    // The total and the count may not fit a narrow integer, though the mean does.
    let roomy = |dtype: DType| if dtype.is_integer() && dtype.size() < 8 { DType::I64 } else { working_type(dtype) };
    reduction(b, node, 18, roomy, mean_along)
}

pub fn l1(b: &mut Builder, node: &Node) -> Result<ValueId> {
    reduction(b, node, 18, working_type, |b, x, axes| sum_of(b, x, axes, |x| x.abs()))
}

pub fn sum_square(b: &mut Builder, node: &Node) -> Result<ValueId> {
    reduction(b, node, 18, working_type, |b, x, axes| sum_of(b, x, axes, |x| &x * &x))
}

pub fn l2(b: &mut Builder, node: &Node) -> Result<ValueId> {
    reduction(b, node, 18, floating, |b, x, axes| {
        let total = sum_of(b, x, axes, |x| &x * &x)?;
        b.map([total], |[total]| total.sqrt())
    })
}

pub fn log_sum(b: &mut Builder, node: &Node) -> Result<ValueId> {
    reduction(b, node, 18, floating, |b, x, axes| {
        let total = b.reduce(Reduce::Sum, x, axes)?;
        b.map([total], |[total]| total.log())
    })
}

pub fn log_sum_exp(b: &mut Builder, node: &Node) -> Result<ValueId> {
    reduction(b, node, 18, floating, |b, x, axes| {
        // The shift keeps `exp` from overflowing. An infinite one would turn the answer into NaN.
        let peak = b.reduce(Reduce::Max, x, axes)?;
        let shift = b.map([peak], |[peak]| peak.abs().less(f64::INFINITY).select(&peak, 0.0))?;
        let weights = b.map([x, shift], |[x, shift]| (x - shift).exp())?;
        let total = b.reduce(Reduce::Sum, weights, axes)?;
        b.map([total, shift], |[total, shift]| total.log() + shift)
    })
}
