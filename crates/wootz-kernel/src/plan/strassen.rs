//! Decides where Strassen's algorithm is safe, and may pay.
//!
//! It adds each term's weights to another term's, and each column's to another column's, so its error is small
//! beside the larger of each two. It is used only where the weights show that the two are alike in size, and dense.

use wootz_graph::Dim;
use wootz_graph::index::volume;

use super::{PANEL, Place, Plan, Product, Stage};
use crate::weight::Walk;

/// With fewer terms or columns, combining the halves costs more than it saves.
const MIN_SIDE: i64 = 256;
/// How many times as large as the smallest any term's or column's weights may be, by their root mean square.
const MAX_SPREAD: f32 = 64.0;
/// A weight this much smaller than is typical shields a column from a term, as a permutation's zeros do.
const NEGLIGIBLE: f32 = 1.0 / 1024.0;
/// Trained weights have a few such by chance.
const MAX_NEGLIGIBLE_SHARE: f64 = 1.0 / 16.0;

/// Whether `product`, whose right operand is the weight at `walk`, can be halved three ways.
pub(super) fn suits(plan: &Plan, stage: &Stage, product: &Product, walk: &Walk) -> bool {
    let Place::Weight(weight) = &plan[product.rhs.buffer].place else { return false };
    let halves = |size: Dim| size.as_fixed().is_some_and(|size| size >= MIN_SIDE && size % (2 * PANEL as i64) == 0);
    let is_matrix = volume(&stage.extents[..product.taps]) == Dim::ONE && product.lhs.guards.is_empty();
    let is_level = |squares: Vec<f32>| {
        let least = squares.iter().copied().fold(f32::INFINITY, f32::min);
        // This refuses zeros, infinities and NaN as well.
        least.is_normal() && squares.iter().all(|&sum| sum.is_finite() && sum <= least * MAX_SPREAD * MAX_SPREAD)
    };
    let is_even = |[terms, columns]: [Vec<f32>; 2]| {
        let typical = (terms[0] / columns.len() as f32).sqrt();
        is_level(terms) && is_level(columns) && weight.share_below(typical * NEGLIGIBLE) <= MAX_NEGLIGIBLE_SHARE
    };
    is_matrix
        && product.batch.is_empty()
        && product.rows.iter().any(|&var| var != 0)
        && halves(volume(&stage.extents))
        && halves(stage.shape[product.column])
        && is_even(weight.sums_of_squares(walk))
}
