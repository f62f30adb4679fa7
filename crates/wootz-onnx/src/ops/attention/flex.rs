//! FlexAttention, in which nested graphs change the scores and the probabilities.

use wootz_graph::{Builder, DType, Result, ValueId};

use super::product::Attention;
use super::standard::softmax_precision;
use crate::node::Node;
use crate::ops::operands::with_shape;
use crate::ops::widening::{same_type, working_type};
use crate::scope::Subgraph;

pub fn flex_attention(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [query, key, value] = node.inputs()?;
    let dtype = same_type(b, query, [key, value])?;
    let precision = softmax_precision(node)?.unwrap_or(working_type(dtype));
    let attention = Attention::new(b, [query, key, value], Some(precision))?;
    let mut scores = attention.scores(b, node.float("scale")?)?;
    if let Some(graph) = node.graph("score_mod")? {
        scores = modify(b, &attention, scores, precision, &graph, "score_mod")?;
    }
    let weights = attention.softmax(b, scores, None)?;
    let Some(graph) = node.graph("prob_mod")? else { return attention.output(b, &weights, dtype) };
    let probabilities = weights.probabilities(b)?;
    let factors = modify(b, &attention, probabilities, precision, &graph, "prob_mod")?;
    let sums = attention.combine(b, factors)?;
    attention.ungrouped(b, sums, dtype)
}

/// Passes `scores` through `graph`, which takes and gives them as `precision`.
fn modify(
    b: &mut Builder,
    attention: &Attention,
    scores: ValueId,
    precision: DType,
    graph: &Subgraph,
    name: &str,
) -> Result<ValueId> {
    let input = attention.ungrouped(b, scores, precision)?;
    let output = match graph.apply(b, &[input])?[..] {
        [output] if b.dtype(output) == precision => output,
        _ => return Err(b.error(format!("{name:?} must give one tensor of {precision}"))),
    };
    let output = with_shape(b, output, &attention.shape(), &format!("the result of {name:?}"))?;
    let output = attention.grouped(b, output)?;
    b.cast(output, attention.wide)
}
