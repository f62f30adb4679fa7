//! Operators that find elements: the greatest, or those that a mask chooses.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, ValueId};

use super::gather::{take, take_elements};
use super::lists;
use super::operands::drop_axes;
use super::positions::replaced;
use crate::node::Node;

/// The position of the first or last `extreme` of `x` along `axis`, which stays. NaN beats every number, as in numpy.
pub fn locate(b: &mut Builder, x: ValueId, axis: usize, extreme: Reduce, takes_last: bool) -> Result<ValueId> {
    let (shape, best) = (b.shape(x), b.reduce(extreme, x, &[axis])?);
    let (choose, miss) = if takes_last { (Reduce::Max, Dim::ZERO) } else { (Reduce::Min, shape[axis] - 1) };
    b.indexed_reduce(&b.shape(best), choose, &[shape[axis]], |at, along| {
        let element = Expr::read(x, replaced(at, axis, along[0]));
        (element.equal(Expr::read(best, at.to_vec())) | !element.equal(&element)).select(along[0], miss)
    })
}

/// ArgMax and ArgMin.
pub fn arg_extreme(b: &mut Builder, node: &Node, extreme: Reduce) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, axis) = (b.shape(x), node.axis_or(0, b.rank(x))?);
    let lines = volume(&replaced(&shape, axis, Dim::ONE));
    b.require_at_least(shape[axis], lines.min(1), &format!("cannot search axis {axis} of {}", b.type_text(x)))?;
    let takes_last = node.opset >= 12 && node.flag_or("select_last_index", false)?;
    let positions = locate(b, x, axis, extreme, takes_last)?;
    if node.flag_or("keepdims", true)? { Ok(positions) } else { drop_axes(b, positions, &[axis]) }
}

pub fn hardmax(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, dtype) = (b.shape(x), b.dtype(x));
    let axis = node.axis_or(if node.opset < 13 { 1 } else { -1 }, shape.len())?;
    // Before opset 13 the axis is joined with all that follow it.
    let lines = if node.opset < 13 { [&shape[..axis], &[volume(&shape[axis..])]].concat() } else { shape.clone() };
    let x = b.reshape(x, &lines)?;
    let winners = locate(b, x, axis, Reduce::Max, false)?;
    let y = b.indexed(&lines, |at| Expr::read(winners, replaced(at, axis, Dim::ZERO)).equal(at[axis]).cast(dtype))?;
    b.reshape(y, &shape)
}

pub fn top_k(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let axis = node.axis_or(-1, b.rank(x))?;
    let count = if node.opset < 10 {
        node.int("k")?.ok_or_else(|| node.missing("k"))?.into()
    } else {
        let count = lists::required(b, node, "K", 10, 1)?;
        lists::sizes(b, count, 1, "K")?[0]
    };
    node.ignore("sorted"); // Any order will do without it.
    let positions = b.sort(x, axis, node.opset < 11 || node.flag_or("largest", true)?, count)?;
    Ok(vec![take_elements(b, x, axis, positions)?, positions])
}

/// The elements of `x` as a vector.
pub fn flattened(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    b.reshape(x, &[volume(&b.shape(x))])
}

/// `x` and the attribute `axis`, or without one, `x` as a vector.
pub fn axis_or_flattened(b: &mut Builder, node: &Node, x: ValueId) -> Result<(ValueId, usize)> {
    match node.int("axis")? {
        Some(axis) => Ok((x, node.resolve_axis(axis, b.rank(x))?)),
        None => Ok((flattened(b, x)?, 0)),
    }
}

pub fn non_zero(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, x) = (b.shape(x), flattened(b, x)?);
    let mask = b.cast(x, DType::Bool)?;
    let offsets = b.compact(mask)?;
    let count = b.shape(offsets)[0];
    let mut rows = vec![b.indexed(&[Dim::ZERO, count], |_| Dim::ZERO.into())?];
    for axis in 0..shape.len() {
        let position = |at: &[Dim]| Expr::read(offsets, [at[1]]) / volume(&shape[axis + 1..]) % shape[axis];
        rows.push(b.indexed(&[Dim::ONE, count], position)?);
    }
    b.concat(&rows, 0)
}

pub fn compress(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, mask] = node.inputs()?;
    let (x, axis) = axis_or_flattened(b, node, x)?;
    let (size, mut positions) = (b.shape(x)[axis], b.compact(mask)?);
    if !b.shape(mask)[0].provably_le(size) {
        positions = b.checked_index(positions, size)?;
    }
    take(b, x, axis, positions)
}
