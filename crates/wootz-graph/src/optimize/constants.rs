//! Computes at compile time whatever follows from constants alone.
//!
//! Invariant: no result has more elements than both a small limit and the constants that it comes
//! from, or than the whole model had, and all results together keep within an allowance. A tiny model therefore never
//! becomes a huge one.

use super::{Context, Edit};
use crate::fold::SMALL;
use crate::interpret::evaluate;
use crate::{Dim, Graph, Node, Op, Result, Tensor, ValueId};

/// Steps that folding one node may take, plus `WORK_PER_ELEMENT` for each element of its sources.
/// Anything heavier, such as a product of two large matrices, is left to generated code.
const BASE_WORK: usize = 1 << 24;
const WORK_PER_ELEMENT: usize = 64;

/// Replaces a node over constants, or over views of them, by its value.
pub(super) fn fold_constants(context: &Context, node: &Node) -> Result<Option<Edit>> {
    let graph = &context.graph;
    let Some(sources) = foldable_sources(context, node) else { return Ok(None) };
    let operands = node.operands.iter().map(|&operand| value_of(graph, operand)).collect::<Result<Vec<_>>>()?;
    let tensor = evaluate(node, &operands.iter().collect::<Vec<_>>(), &[])?;
    Ok(Some(Edit::Replace(node.folded(Op::Constant(tensor), &sources))))
}

/// The constants that `node` comes from, if it should be folded.
fn foldable_sources<'a>(context: &'a Context, node: &Node) -> Option<Vec<&'a Node>> {
    let graph = &context.graph;
    let mut sources = node.operands.iter().map(|&operand| source_of(graph, operand)).collect::<Option<Vec<_>>>()?;
    if matches!(node.op, Op::Input | Op::Constant(_)) || node.op.is_call() || node.has_symbols() {
        return None;
    }
    if context.is_read_as_weight && super::weights::is_decoding(graph, node) {
        return None;
    }
    sources.sort_unstable();
    sources.dedup();
    let source_len: usize = sources.iter().filter_map(|&source| graph[source].ty.fixed_len()).sum();
    let limit = source_len.min(context.constant_len).max(SMALL);

    let len = node.ty.fixed_len()?;
    let operand_lens =
        node.operands.iter().map(|&operand| graph[operand].ty.fixed_len()).collect::<Option<Vec<_>>>()?;
    let work = node.work(operand_lens.first().copied().unwrap_or(0))?;
    let bytes = |node: &Node| node.ty.fixed_len().unwrap_or(0).saturating_mul(node.ty.dtype.size());
    let widens = len > SMALL && bytes(node) > sources.iter().map(|&source| bytes(&graph[source])).sum();
    let is_affordable = len <= limit
        && context.allowance.covers(len)
        && (context.may_widen || !widens)
        && operand_lens.iter().all(|&len| len <= source_len.max(SMALL))
        && work <= BASE_WORK + WORK_PER_ELEMENT * source_len;
    // Kernels read through such a view as they pack the weight, which saves a copy of it.
    let is_affine = |position: &Dim| position.vars().iter().all(|&var| position.stride(var as usize).is_some());
    let is_read_in_place = len > SMALL && matches!(&node.op, Op::View(index) if index.iter().all(is_affine));
    (is_affordable && !is_read_in_place).then(|| sources.into_iter().map(|source| &graph[source]).collect())
}

/// The number of constant elements in `graph` and its blocks.
pub(super) fn total_len(graph: &Graph) -> usize {
    let own = |node: &Node| if let Op::Constant(tensor) = &node.op { tensor.len() } else { 0 };
    graph.nodes.iter().map(|node| own(node) + node.op.blocks().iter().map(total_len).sum::<usize>()).sum()
}

/// The constant that `value` is, or is a view of.
pub(super) fn source_of(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let node = &graph[value];
    let source = if matches!(node.op, Op::View(_)) && !node.has_symbols() { node.operands[0] } else { value };
    matches!(graph[source].op, Op::Constant(_)).then_some(source)
}

/// The data of a constant or of a view of one.
fn value_of(graph: &Graph, value: ValueId) -> Result<Tensor> {
    match &graph[value].op {
        Op::Constant(tensor) => Ok(tensor.clone()),
        _ => evaluate(&graph[value], &[&value_of(graph, graph[value].operands[0])?], &[]),
    }
}
