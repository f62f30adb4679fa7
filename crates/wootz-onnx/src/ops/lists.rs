//! Reads the short lists of integers that operators take as parameters, whether they are known or come from data.
//!
//! Invariant: the length of a list is known at compile time, though its elements may not be.

use wootz_graph::{Builder, Dim, Result, ValueId, index};

use crate::node::Node;
use crate::tensor::check_rank;

/// The input at `position`, which has an element for each axis of the result.
pub fn shape_input(b: &mut Builder, node: &Node, position: usize) -> Result<ValueId> {
    let list = integers(b, node, node.input(position)?, "the shape")?;
    let rank = length(b, node, list, "the length of the shape")?;
    check_rank(rank).map_err(|why| node.error(why))?;
    Ok(list)
}

/// The list that is the attribute `name` before opset `since`, and the input at `position` from then on.
pub fn optional(b: &mut Builder, node: &Node, name: &str, since: i64, position: usize) -> Result<Option<ValueId>> {
    if node.opset >= since {
        return node.optional(position).map(|list| integers(b, node, list, &format!("{name:?}"))).transpose();
    }
    node.ints(name)?.map(|values| b.dims(&values.iter().copied().map(Dim::fixed).collect::<Vec<_>>())).transpose()
}

/// As [`optional`], for a list that must be there.
pub fn required(b: &mut Builder, node: &Node, name: &str, since: i64, position: usize) -> Result<ValueId> {
    optional(b, node, name, since, position)?.ok_or_else(|| node.error(format!("{name:?} is missing")))
}

/// The number of elements in `list`, where nothing else settles it.
pub fn length(b: &Builder, node: &Node, list: ValueId, what: &str) -> Result<usize> {
    Ok(node.fixed(b, index::volume(&b.shape(list)), what)? as usize)
}

/// The `count` elements of `list`, which the model calls `name`.
pub fn elements(b: &mut Builder, list: ValueId, count: usize, name: &str) -> Result<Vec<Dim>> {
    let list = with_length(b, list, count, name)?;
    b.elements(list, &format!("{name:?}"))
}

/// As [`elements`], but none may be negative.
pub fn sizes(b: &mut Builder, list: ValueId, count: usize, name: &str) -> Result<Vec<Dim>> {
    let list = with_length(b, list, count, name)?;
    b.sizes(list, &format!("{name:?}"))
}

fn with_length(b: &mut Builder, list: ValueId, count: usize, name: &str) -> Result<ValueId> {
    let (found, count) = (index::volume(&b.shape(list)), Dim::fixed(count as i64));
    b.require_equal(found, count, &format!("{name:?} has the wrong length"))?;
    b.reshape(list, &[count])
}

fn integers(b: &Builder, node: &Node, list: ValueId, what: &str) -> Result<ValueId> {
    if !b.dtype(list).is_integer() || b.rank(list) > 1 {
        return Err(node.error(format!("{what} must be a list of integers, not {}", b.type_text(list))));
    }
    Ok(list)
}
