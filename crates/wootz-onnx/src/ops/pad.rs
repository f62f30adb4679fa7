//! Pad and Trilu: operators whose elements come from the input in one region and are filled elsewhere.

use wootz_graph::{Builder, DType, Dim, Expr, Result, Scalar, ValueId};

use super::lists;
use super::operands::{only_element, read_scalar, shape_of_rank};
use super::positions::{is_inside, moderate};
use super::widening::same_type;
use crate::node::Node;

/// Maps any position to one in `0..size`, for a positive size.
type Border = fn(Dim, Dim) -> Dim;

const MODES: [(&str, Option<Border>); 4] = [
    ("constant", None),
    ("edge", Some(|at, size| at.max(0).min(size - 1))),
    ("wrap", Some(|at, size| at.modulo(size))),
    ("reflect", Some(reflect)),
];

fn reflect(at: Dim, size: Dim) -> Dim {
    let period = (size * 2 - 2).max(1);
    at.modulo(period).min(period - at.modulo(period))
}

pub fn pad(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (source, pads, fill) = (b.shape(x), read_pads(b, node)?, read_fill(b, node)?);
    let mut shape: Vec<Dim> = source.iter().zip(&pads).map(|(&size, &(before, after))| before + size + after).collect();
    let what = format!("cannot pad {} to {}", b.type_text(x), b.shape_text(&shape));
    for (size, &old) in shape.iter_mut().zip(&source) {
        b.require_at_least(*size, Dim::ZERO, &what)?;
        if b.depends_on_data(*size - old) {
            *size = b.abbreviate(*size)?;
        }
    }
    let border = node.choice("mode", &MODES)?;
    let shifted = |at: &[Dim]| at.iter().zip(&pads).map(|(&at, &(before, _))| at - before).collect::<Vec<_>>();
    let added = |(before, after): (Dim, Dim)| before.max(0) + after.max(0);
    if pads.iter().all(|&pads| added(pads) == Dim::ZERO) {
        return b.view(x, &shape, shifted);
    }
    let Some(border) = border else {
        let (constant, zero) = (only_element(b, fill), Scalar::from_i128(b.dtype(x), 0));
        return b.indexed(&shape, |at| match (shifted(at), constant) {
            (index, Some(fill)) => Expr::read_or(x, index, fill),
            (index, None) => is_inside(&index, &source).select(Expr::read_or(x, index, zero), read_scalar(fill)),
        });
    };
    let kept = |axis: usize| source[axis] + pads[axis].0 + pads[axis].1 - added(pads[axis]);
    for (axis, &pads) in pads.iter().enumerate() {
        b.require_at_least(kept(axis), added(pads).min(1), &format!("{what} by copying elements"))?;
    }
    b.indexed(&shape, |at| {
        let position = |(axis, &(before, after)): (usize, &(Dim, Dim))| match added((before, after)) {
            Dim::ZERO => at[axis] - before,
            _ => border(at[axis] - before.max(0), kept(axis)) - before.min(0),
        };
        Expr::read(x, pads.iter().enumerate().map(position))
    })
}

/// The pads before and after each axis.
fn read_pads(b: &mut Builder, node: &Node) -> Result<Vec<(Dim, Dim)>> {
    let rank = b.rank(node.input(0)?);
    let given = lists::required(b, node, "pads", 11, 1)?;
    let axes = match if node.opset >= 18 { node.known(b, 3, "\"axes\"")? } else { None } {
        Some(axes) => node.resolve_axes(b, &axes, rank)?,
        None => (0..rank).collect(),
    };
    let given = lists::elements(b, given, 2 * axes.len(), "pads")?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); rank];
    for (k, &axis) in axes.iter().enumerate() {
        pads[axis] = (moderate(b, given[k], "a pad")?, moderate(b, given[axes.len() + k], "a pad")?);
    }
    Ok(pads)
}

/// The value of constant padding, with rank 0.
fn read_fill(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    if node.opset >= 11
        && let Some(fill) = node.optional(2)
    {
        same_type(b, x, [fill])?;
        return b.reshape(fill, &[]);
    }
    let fill = if node.opset < 11 { node.float_or("value", 0.0)? } else { 0.0 };
    Ok(b.scalar(Scalar::from_f64(b.dtype(x), fill)))
}

pub fn trilu(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, zero) = (shape_of_rank(b, x, 2)?, Scalar::from_i128(b.dtype(x), 0));
    let limit = match node.optional(1) {
        Some(limit) => read_scalar(b.reshape(limit, &[])?),
        None => Scalar::from_i128(DType::I64, 0).into(),
    };
    let upper = node.flag_or("upper", true)?;
    b.indexed(&shape, |at| {
        let diagonal = Expr::from(at[at.len() - 1] - at[at.len() - 2]);
        let is_kept = if upper { limit.less_or_equal(diagonal) } else { diagonal.less_or_equal(limit) };
        is_kept.select(Expr::read(x, at.to_vec()), zero)
    })
}
