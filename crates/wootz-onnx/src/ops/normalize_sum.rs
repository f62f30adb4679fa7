//! The normalisations of `com.microsoft` that first add up their input: a residual, or BERT's embeddings.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::normalize::{Norm, Normalized};
use super::operands::{broadcast_to, shape_of_rank, sizes_of, with_shape};
use super::quantize::Quantization;
use super::widening::{same_type, widen, working_type};
use crate::node::Node;

pub fn skip_layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    normalize_residual(b, node, true, node.optional(3), node.optional(4))
}

pub fn skip_simplified_layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    normalize_residual(b, node, false, None, node.optional(3))
}

/// `bias` is added before the normalisation, and `beta` after it.
fn normalize_residual(
    b: &mut Builder,
    node: &Node,
    centres: bool,
    beta: Option<ValueId>,
    bias: Option<ValueId>,
) -> Result<Vec<ValueId>> {
    let [x, skip, gamma] = node.inputs()?;
    let (dtype, shape) = (same_type(b, x, [skip, gamma].into_iter().chain(beta).chain(bias))?, shape_of_rank(b, x, 1)?);
    let mut sum = widen(b, x)?;
    for term in [skip].into_iter().chain(bias) {
        let term = broadcast_to(b, term, &shape)?;
        sum = b.map([sum, term], |[sum, term]| sum + term.cast(working_type(dtype)))?;
    }
    let norm = Norm { first_axis: shape.len() - 1, epsilon: node.float_or("epsilon", 1e-12)?, centres };
    let Normalized { y, mean, gain } = norm.apply(b, sum, gamma, beta)?;
    Ok(vec![b.cast(y, dtype)?, b.cast(mean, DType::F32)?, b.cast(gain, DType::F32)?, b.cast(sum, dtype)?])
}

pub fn embed_layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    embed(b, node, node.optional(8), |_, position| node.input(position))
}

/// Each of inputs 2 to 6 has a scale among inputs 8 to 12, and a zero point among the next five.
pub fn quantized_embed_layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    embed(b, node, None, |b, position| {
        let (scale, zero) = (node.input(position + 6)?, node.input(position + 11)?);
        Quantization { scale: b.reshape(scale, &[])?, zero: b.reshape(zero, &[])? }.decode(b, node.input(position)?)
    })
}

/// `weight` gives the floats of the input at a position.
fn embed(
    b: &mut Builder,
    node: &Node,
    positions: Option<ValueId>,
    weight: impl Fn(&mut Builder, usize) -> Result<ValueId>,
) -> Result<Vec<ValueId>> {
    let (words, gamma, beta) = (node.input(0)?, weight(b, 5)?, weight(b, 6)?);
    let ([batch, length], [width]) = (sizes_of(b, words, "input_ids")?, sizes_of(b, gamma, "gamma")?);
    let positions = positions.map_or_else(|| b.indexed(&[length], |at| at[0].into()), Ok)?;
    let mut parts = vec![(words, weight(b, 2)?, "word_embedding"), (positions, weight(b, 3)?, "position_embedding")];
    if let Some(segments) = node.optional(1) {
        parts.push((segments, weight(b, 4)?, "segment_embedding"));
    }
    let dtype = same_type(b, gamma, parts.iter().map(|&(_, table, _)| table).chain([beta]))?;
    for (ids, table, name) in &mut parts {
        let [rows, _] = sizes_of(b, *table, name)?;
        let checked = b.checked_index(*ids, rows)?;
        (*ids, *table) = (broadcast_to(b, checked, &[batch, length])?, with_shape(b, *table, &[rows, width], name)?);
    }
    let sum = b.indexed(&[batch, length, width], |at| {
        let term = |&(ids, table, _): &(ValueId, ValueId, &str)| {
            let row = Position::from(Expr::read(ids, [at[0], at[1]]));
            Expr::read(table, [row, at[2].into()]).cast(working_type(dtype))
        };
        parts[1..].iter().map(term).fold(term(&parts[0]), |sum, term| sum + term)
    })?;
    let norm = Norm { first_axis: 2, epsilon: node.float_or("epsilon", 1e-12)?, centres: true };
    let y = norm.apply(b, sum, gamma, Some(beta))?.y;
    node.ignore("mask_index_type");
    Ok(vec![b.cast(y, dtype)?, count_tokens(b, node.optional(7), batch, length)?, b.cast(sum, dtype)?])
}

/// How many ones each row of `mask` has. Without a mask, the counts are zero.
fn count_tokens(b: &mut Builder, mask: Option<ValueId>, batch: Dim, length: Dim) -> Result<ValueId> {
    let Some(mask) = mask else { return b.indexed(&[batch], |_| Scalar::from_bits(DType::I32, 0).into()) };
    let mask = with_shape(b, mask, &[batch, length], "mask")?;
    b.indexed_reduce(&[batch], Reduce::Sum, &[length], |at, summed| {
        Expr::read(mask, [at[0], summed[0]]).equal(1.0).cast(DType::I32)
    })
}
