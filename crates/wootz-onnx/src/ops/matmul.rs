//! Matrix products.
//!
//! Invariant: each is one contraction, with the weights second and 16-bit floats widened to f32.
//! Biases and factors follow as maps. The kernel crate's register tile relies on these forms.

use wootz_graph::{Access, Builder, DType, Decoding, Dim, Expr, Op, Position, Reduce, Result, Step, ValueId, index};

use super::gates::single_activation;
use super::operands::{broadcast_to, shape_of_rank, sizes_of, with_shape};
use super::quantized_matmul::multiply_codes;
use super::widening::{same_type, widen, working_type};
use crate::node::Node;

pub fn matmul(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [lhs, rhs] = node.inputs()?;
    multiply_codes(b, node, [lhs, rhs], [false; 2])?.map_or_else(|| multiply(b, lhs, rhs), Ok)
}

/// numpy's `matmul` of two operands of one type, which the result has too.
pub fn multiply(b: &mut Builder, lhs: ValueId, rhs: ValueId) -> Result<ValueId> {
    let dtype = same_type(b, lhs, [rhs])?;
    let y = product(b, [lhs, rhs], [false; 2])?;
    b.cast(y, dtype)
}

pub fn gemm(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([lhs, rhs], bias) = (node.inputs()?, node.optional(2));
    let dtype = same_type(b, lhs, [rhs].into_iter().chain(bias))?;
    if b.rank(rhs) != 2 || (node.opset < 29 && b.rank(lhs) != 2) {
        let [lhs, rhs] = [lhs, rhs].map(|operand| b.type_text(operand));
        return Err(node.error(format!("cannot multiply {lhs} by {rhs}: they must be matrices")));
    }
    let (alpha, beta) = (node.float_or("alpha", 1.0)?, node.float_or("beta", 1.0)?);
    let transposed = [node.flag_or("transA", false)?, node.flag_or("transB", false)?];
    let mut y =
        multiply_codes(b, node, [lhs, rhs], transposed)?.map_or_else(|| product(b, [lhs, rhs], transposed), Ok)?;
    let is_whole = |factor: f64| factor.fract() == 0.0 && (factor >= 0.0 || dtype.is_signed());
    let wide = if dtype.is_float() || (is_whole(alpha) && is_whole(beta)) { b.dtype(y) } else { DType::F64 };
    let scaled = |x: Expr, factor: f64| if factor == 1.0 { x.cast(wide) } else { x.cast(wide) * factor };
    if alpha != 1.0 {
        y = b.map([y], |[y]| scaled(y, alpha))?;
    }
    if let Some(bias) = bias.filter(|_| beta != 0.0) {
        let bias = broadcast_to(b, bias, &b.shape(y))?;
        y = b.map([y, bias], |[y, bias]| y.cast(wide) + scaled(bias, beta))?;
    }
    b.cast(y, dtype)
}

pub fn fused_gemm(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (activation, y) = (single_activation(node)?, gemm(b, node)?);
    let dtype = b.dtype(y);
    b.map([y], |[y]| activation.unclipped(y.cast(working_type(dtype))).cast(dtype))
}

pub fn fused_matmul(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let mut operands: [ValueId; 2] = node.inputs()?;
    let dtype = same_type(b, operands[0], [operands[1]])?;
    for (operand, name) in operands.iter_mut().zip(["transBatchA", "transBatchB"]) {
        if node.flag_or(name, false)? {
            // The first axis moves to just before the last.
            let last = shape_of_rank(b, *operand, 3)?.len() - 1;
            *operand = b.transpose(*operand, &(1..last).chain([0, last]).collect::<Vec<_>>())?;
        }
    }
    let y = product(b, operands, [node.flag_or("transA", false)?, node.flag_or("transB", false)?])?;
    let alpha = node.float_or("alpha", 1.0)?;
    b.map([y], |[y]| if alpha == 1.0 { y } else { y * alpha }.cast(dtype))
}

/// Each row chooses its matrices when the model runs, so this alone is a plain reduction.
pub fn grouped_matmul(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, weights, choices], bias) = (node.inputs()?, node.optional(3));
    let dtype = same_type(b, x, [weights].into_iter().chain(bias))?;
    let weights = if node.flag_or("transB", false)? { b.transpose(weights, &[0, 2, 1])? } else { weights };
    let ([groups, inner, columns], [rows, picks]) =
        (sizes_of(b, weights, "weights")?, sizes_of(b, choices, "group_indices")?);
    let (x, choices) = (with_shape(b, x, &[rows, inner], "input")?, b.checked_index(choices, groups)?);
    let (shape, wide) = ([rows, picks, columns], working_type(dtype));
    let group = |at: &[Dim]| Position::from(Expr::read(choices, [at[0], at[1]]));
    let mut y = b.indexed_reduce(&shape, Reduce::Sum, &[inner], |at, summed| {
        let weight = Expr::read(weights, [group(at), summed[0].into(), at[2].into()]);
        Expr::read(x, [at[0], summed[0]]).cast(wide) * weight.cast(wide)
    })?;
    if let Some(bias) = bias {
        let bias = with_shape(b, bias, &[groups, columns], "bias")?;
        y = b.indexed(&shape, |at| {
            Expr::read(y, at.to_vec()) + Expr::read(bias, [group(at), at[2].into()]).cast(wide)
        })?;
    }
    b.cast(y, dtype)
}

/// numpy's `matmul` in the working type, after swapping the last two axes of each `transposed` operand.
pub fn product(b: &mut Builder, operands: [ValueId; 2], transposed: [bool; 2]) -> Result<ValueId> {
    let what = format!("cannot multiply {} by {}", b.type_text(operands[0]), b.type_text(operands[1]));
    let (lhs_batch, rows, lhs_inner) = matrices(shape_of_rank(b, operands[0], 1)?, !transposed[0]);
    let (rhs_batch, columns, rhs_inner) = matrices(shape_of_rank(b, operands[1], 1)?, transposed[1]);
    let inner = b.require_equal(lhs_inner, rhs_inner, &format!("{what} along their inner dimensions"))?;
    let batch = b.broadcast_shapes(&[lhs_batch.clone(), rhs_batch.clone()])?;
    let access = |own_batch: &[Dim], outer: Option<Dim>, inner: Dim, inner_is_last: bool| {
        let last_two = if inner_is_last { [outer, Some(inner)] } else { [Some(inner), outer] };
        let index = index::broadcast(own_batch, &batch).into_iter().chain(last_two.into_iter().flatten()).collect();
        Access { index, padded: false }
    };
    // A vector is multiplied as a matrix of one row or column, which the result then drops.
    let shape = [&batch[..], &[rows.unwrap_or(Dim::ONE), columns.unwrap_or(Dim::ONE)]].concat();
    let operands = [widen(b, operands[0])?, widen_weights(b, operands[1])?];
    let y = b.contract(operands, &shape, &[inner], |at, summed| {
        let (row, column) = (rows.and(Some(at[batch.len()])), columns.and(Some(at[batch.len() + 1])));
        [access(&lhs_batch, row, summed[0], !transposed[0]), access(&rhs_batch, column, summed[0], transposed[1])]
    })?;
    b.reshape(y, &batch.iter().copied().chain(rows).chain(columns).collect::<Vec<_>>())
}

/// As [`widen`], but codes that were decoded to 16-bit floats skip that rounding, so that they can stay codes.
fn widen_weights(b: &mut Builder, weights: ValueId) -> Result<ValueId> {
    let graph = b.graph();
    let (node, view) = match &graph[weights].op {
        Op::View(index) => (&graph[graph[weights].operands[0]], Some(index.clone())),
        _ => (&graph[weights], None),
    };
    let is_decoded = |&x: &ValueId| match &graph[x].op {
        Op::Map(formula) => Decoding::of(formula).is_some_and(|decoding| decoding.scale.is_some()),
        _ => false,
    };
    let is_rounding = matches!(node.ty.dtype, DType::F16 | DType::BF16)
        && matches!(&node.op, Op::Map(formula) if matches!(formula.steps(), [(Step::Operand(0), _), (Step::Cast(_), _)]));
    match (node.operands.first().copied().filter(|x| is_rounding && is_decoded(x)), view) {
        (Some(decoded), Some(index)) => b.view(decoded, &b.shape(weights), |_| index),
        (Some(decoded), None) => Ok(decoded),
        (None, _) => widen(b, weights),
    }
}

/// Splits a shape into its batch, its outer size unless it is a vector, and its inner size.
fn matrices(shape: Vec<Dim>, inner_is_last: bool) -> (Vec<Dim>, Option<Dim>, Dim) {
    match shape[..] {
        [ref batch @ .., outer, inner] if inner_is_last => (batch.into(), Some(outer), inner),
        [ref batch @ .., inner, outer] => (batch.into(), Some(outer), inner),
        _ => (Vec::new(), None, shape[0]),
    }
}
