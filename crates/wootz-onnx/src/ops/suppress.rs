//! NonMaxSuppression.
//!
//! A loop takes one class of one image at a time, and sorts the boxes whose scores pass. Each box that is
//! then kept costs one pass over those, so memory is linear in the number of boxes.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Iteration, Position, Reduce, Result, Scalar, ValueId};

use super::gather::take;
use super::operands::read_scalar;
use super::widening::same_type;
use crate::node::Node;

/// Along each of the two axes, a vector of the boxes' low edges and one of their high edges.
type Edges = [[ValueId; 2]; 2];

pub fn non_max_suppression(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [boxes, scores] = node.inputs()?;
    let dtype = same_type(b, boxes, [scores])?;
    let what = format!("cannot score the boxes {} with {}", b.type_text(boxes), b.type_text(scores));
    let (&[images, classes, count], 3) = (&b.shape(scores)[..], b.rank(boxes)) else {
        return Err(node.error(format!("{what}: both must have rank 3")));
    };
    for (found, size) in b.shape(boxes).into_iter().zip([images, count, Dim::fixed(4)]) {
        b.require_equal(found, size, &what)?;
    }
    let is_centred = match node.int("center_point_box")?.unwrap_or(0) {
        format @ (0 | 1) => format == 1,
        other => return Err(node.error(format!("\"center_point_box\" must be 0 or 1, but it is {other}"))),
    };
    let [most, overlap, least_score] = [setting(b, node, 2)?, setting(b, node, 3)?, setting(b, node, 4)?];
    let most = most.map_or(Ok(Dim::ZERO), |most| Ok(b.elements(most, "the most boxes")?[0]))?;
    let overlap = overlap.unwrap_or_else(|| b.scalar(Scalar::from_f64(dtype, 0.0)));

    let none = b.indexed(&[Dim::ZERO, Dim::fixed(3)], |_| Dim::ZERO.into())?;
    let selected = b.repeat(Some(images * classes), None, &[none], |b, line, selected| {
        let (image, class) = (line.floor_div(classes), line.modulo(classes));
        let scores = b.view(scores, &[count], |at| vec![image, class, at[0]])?;
        let ranked = candidates(b, scores, least_score)?;
        let edges = edges(b, boxes, image, ranked, is_centred)?;
        let kept = survivors(b, edges, overlap, most)?;
        let rows = b.indexed(&[b.shape(kept)[0], Dim::fixed(3)], |at| {
            let (column, number) = (Expr::from(at[1]), Expr::read(ranked, [Expr::read(kept, [at[0]])]));
            column.equal(0.0).select(image, column.equal(1.0).select(class, number))
        })?;
        Ok(Iteration { proceed: None, next: vec![b.concat(&[selected[0], rows], 0)?], collected: vec![] })
    })?;
    Ok(selected[0])
}

/// An optional input with one element, at rank 0. Some exporters omit one by giving an empty tensor.
fn setting(b: &mut Builder, node: &Node, position: usize) -> Result<Option<ValueId>> {
    let given = node.optional(position).filter(|&given| volume(&b.shape(given)) != Dim::ZERO);
    given.map(|given| b.reshape(given, &[])).transpose()
}

/// The numbers of the boxes that score more than `least`, best first.
fn candidates(b: &mut Builder, scores: ValueId, least: Option<ValueId>) -> Result<ValueId> {
    let Some(least) = least else { return b.sort(scores, 0, true, b.shape(scores)[0]) };
    let passes = b.map([scores, least], |[score, least]| least.less(score))?;
    let numbers = b.compact(passes)?;
    let scores = take(b, scores, 0, numbers)?;
    let order = b.sort(scores, 0, true, b.shape(scores)[0])?;
    take(b, numbers, 0, order)
}

/// The edges of the boxes of one image that have these `numbers`.
fn edges(b: &mut Builder, boxes: ValueId, image: Dim, numbers: ValueId, is_centred: bool) -> Result<Edges> {
    let mut edge = |axis: i64, is_high: bool| {
        b.indexed(&b.shape(numbers), |at| {
            let number = Position::from(Expr::read(numbers, [at[0]]));
            let field = |k: i64| Expr::read(boxes, [image.into(), number.clone(), Dim::fixed(k).into()]);
            match (is_centred, is_high) {
                (true, _) => field(axis) + field(axis + 2) * if is_high { 0.5 } else { -0.5 },
                (false, false) => field(axis).min(field(axis + 2)),
                (false, true) => field(axis).max(field(axis + 2)),
            }
        })
    };
    Ok([[edge(0, false)?, edge(0, true)?], [edge(1, false)?, edge(1, true)?]])
}

/// The positions of the first `most` boxes that overlap no earlier survivor by more than the scalar `overlap`.
fn survivors(b: &mut Builder, edges: Edges, overlap: ValueId, most: Dim) -> Result<ValueId> {
    let (count, zero) = (b.shape(edges[0][0])[0], Scalar::from_f64(b.dtype(edges[0][0]), 0.0));
    let exists = |b: &mut Builder, position: ValueId| b.map([position], |[position]| position.less(count));
    let first = b.scalar(Scalar::from_i128(DType::I64, 0));
    let (any, all) = (exists(b, first)?, b.indexed(&[count], |_| Scalar::highest(DType::Bool).into())?);
    let results = b.repeat(Some(most), Some(any), &[first, all], |b, _, state| {
        let (best, is_left) = (read_scalar(state[0]), state[1]);
        let is_left = b.indexed(&[count], |at| {
            let own = edges.map(|axis| axis.map(|edge| Expr::read(edge, [at[0]])));
            let kept = edges.map(|axis| axis.map(|edge| Expr::read_or(edge, [best.clone()], zero)));
            Expr::read(is_left, [at[0]]) & best.less(at[0]) & !overlaps(&own, &kept, read_scalar(overlap))
        })?;
        let next =
            b.indexed_reduce(&[], Reduce::Min, &[count], |_, k| Expr::read(is_left, [k[0]]).select(k[0], count))?;
        Ok(Iteration { proceed: Some(exists(b, next)?), next: vec![next, is_left], collected: vec![state[0]] })
    })?;
    Ok(results[2])
}

/// Whether the intersection of two boxes is more than `limit` of their union.
fn overlaps(a: &[[Expr; 2]; 2], b: &[[Expr; 2]; 2], limit: Expr) -> Expr {
    let area = |edges: &[[Expr; 2]; 2]| (&edges[0][1] - &edges[0][0]) * (&edges[1][1] - &edges[1][0]);
    let [height, width] = [0, 1].map(|axis| (a[axis][1].min(&b[axis][1]) - a[axis][0].max(&b[axis][0])).max(0.0));
    let shared = height * width;
    Expr::from(0.0).less(&shared) & limit.less(&shared / (area(a) + area(b) - &shared))
}
