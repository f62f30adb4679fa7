//! The classification losses. 16-bit floats are computed in f32.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId};

use super::gather::read_between;
use super::normalize::log_shares;
use super::operands::shape_of_rank;
use super::widening::{same_type, widen};
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Mean,
    Sum,
    None,
}

pub fn negative_log_likelihood(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let log_chances = widen(b, node.input(0)?)?;
    loss(b, node, log_chances)
}

pub fn softmax_cross_entropy(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    shape_of_rank(b, x, 2)?;
    let scores = widen(b, x)?;
    let peak = b.reduce(Reduce::Max, scores, &[1])?;
    let log_chances = log_shares(b, scores, peak, &[1])?;
    Ok(vec![loss(b, node, log_chances)?, b.cast(log_chances, b.dtype(x))?])
}

/// The node's loss, given the logarithms of the classes' probabilities.
fn loss(b: &mut Builder, node: &Node, log_chances: ValueId) -> Result<ValueId> {
    let ([x, labels], class_weights) = (node.inputs()?, node.optional(2));
    let (dtype, wide, mut shape) = (same_type(b, x, class_weights)?, b.dtype(log_chances), shape_of_rank(b, x, 2)?);
    let (classes, what) = (shape.remove(1), format!("cannot label {} with {}", b.type_text(x), b.type_text(labels)));
    if b.rank(labels) != shape.len() || !b.dtype(labels).is_integer() {
        return Err(node.error(what));
    }
    for (found, &size) in b.shape(labels).into_iter().zip(&shape) {
        b.require_equal(found, size, &what)?;
    }
    let (labels, ignored) = (b.cast(labels, DType::I64)?, node.int("ignore_index")?.map(Dim::fixed));
    let is_ignored = |label: &Expr| ignored.map_or(Scalar::lowest(DType::Bool).into(), |ignored| label.equal(ignored));
    let positions = b.map([labels], |[label]| is_ignored(&label).select(0.0, label))?;
    let positions = b.checked_index(positions, classes)?;
    let class_weights = class_weights.map(|weights| b.reshape(weights, &[classes])).transpose()?;

    let position = |at: &[Dim]| Expr::read(positions, at.to_vec());
    let counted = |at: &[Dim], term: Expr| is_ignored(&Expr::read(labels, at.to_vec())).select(0.0, term);
    let weight = |at: &[Dim]| class_weights.map_or(1.0.into(), |all| Expr::read(all, [position(at)])).cast(wide);
    let picked = |at: &[Dim]| read_between(log_chances, &at[..1], [position(at)], &at[1..]);
    let term = |at: &[Dim]| counted(at, -picked(at) * weight(at));
    let choices = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let reduction = node.choice("reduction", &choices)?;
    if reduction == Reduction::None {
        return b.indexed(&shape, |at| term(at).cast(dtype));
    }
    let total = b.indexed_reduce(&[], Reduce::Sum, &shape, |_, at| term(at))?;
    if reduction == Reduction::Sum {
        return b.cast(total, dtype);
    }
    let total_weight = b.indexed_reduce(&[], Reduce::Sum, &shape, |_, at| counted(at, weight(at)))?;
    b.map([total, total_weight], |[total, weight]| (total / weight).cast(dtype))
}
