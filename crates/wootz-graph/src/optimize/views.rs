//! Rewrites of views.

use super::{Context, Edit};
use crate::index::{axes, compose};
use crate::{Node, Op, Result};

/// Past this many atoms an index stays in two views, so that a long chain takes linear time.
const MAX_INDEX_ATOMS: usize = 16;

/// A view of a view is one view.
pub(super) fn merge_views(context: &Context, node: &Node) -> Result<Option<Edit>> {
    let Op::View(outer) = &node.op else { return Ok(None) };
    let middle = &context.graph[node.operands[0]];
    let Op::View(inner) = &middle.op else { return Ok(None) };
    let index = compose(inner, outer);
    let is_modest = index.iter().all(|position| position.moving_atoms().len() <= MAX_INDEX_ATOMS);
    Ok(is_modest
        .then(|| Edit::Replace(Node { op: Op::View(index), operands: middle.operands.clone(), ..node.clone() })))
}

/// A view that moves nothing is its operand.
pub(super) fn drop_identity_view(context: &Context, node: &Node) -> Result<Option<Edit>> {
    let Op::View(index) = &node.op else { return Ok(None) };
    let source = node.operands[0];
    Ok((context.graph[source].ty == node.ty && *index == axes(&node.ty.shape)).then_some(Edit::Use(source)))
}
