//! Simplifies a graph without changing what it computes, infinities and NaN included.
//!
//! A rewrite is a pure function from one node to an edit. The driver visits each node once,
//! operands first, so a rewrite always sees operands that are final.
//! Maps are not merged with each other: that is fusion, and depends on the target.

mod blocks;
mod constants;
mod driver;
mod formulas;
mod views;
mod weights;

use crate::fold::Allowance;
use crate::{Graph, Node, Result, ValueId};

/// What a rewrite asks the driver to do with a node.
enum Edit {
    /// Use this earlier value instead.
    Use(ValueId),
    /// Compute this instead.
    Replace(Node),
}

/// What a rewrite may look at.
struct Context {
    /// Holds the operands of the node.
    graph: Graph,
    /// The number of constant elements that the model came with.
    constant_len: usize,
    /// What is left for the whole model, its blocks included.
    allowance: Allowance,
    /// Whether a large constant may be folded into one of a wider type.
    may_widen: bool,
    /// Whether only matrix products and gathers read the node, as their weight or table.
    is_read_as_weight: bool,
}

/// Fails only if the model is certain to fail.
type Rewrite = fn(&Context, &Node) -> Result<Option<Edit>>;

/// The first that applies is made, until none does.
const REWRITES: &[(&str, Rewrite)] = &[
    ("merge_views", views::merge_views),
    ("drop_identity_view", views::drop_identity_view),
    ("inline_splats", formulas::inline_splats),
    ("simplify_algebra", formulas::simplify_algebra),
    ("drop_unused", formulas::drop_unused),
    ("sink_operands", blocks::sink_operands),
    ("pick_before_decoding", weights::pick_before_decoding),
    ("fold_constants", constants::fold_constants),
];

/// Merges views, folds constants, inlines splats, merges equal nodes and removes dead ones.
///
/// Afterwards a formula has no unused step or operand, and a map may have no operand at all. A small weight that only
/// matrix products and gathers read is not widened.
pub fn optimize(graph: Graph) -> Result<Graph> {
    rewrite(graph, true)
}

/// As [`optimize`], but a weight is widened when the model runs, and so keeps its size.
pub fn optimize_for_size(graph: Graph) -> Result<Graph> {
    rewrite(graph, false)
}

fn rewrite(graph: Graph, may_widen: bool) -> Result<Graph> {
    graph.verify()?;
    let mut allowance = Allowance::default();
    allowance.earn(constants::total_len(&graph));
    let graph = driver::apply(graph, REWRITES, may_widen, &mut allowance)?;
    graph.verify()?;
    Ok(graph)
}
