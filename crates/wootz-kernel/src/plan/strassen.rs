//! Decides where Strassen's algorithm is safe, and may pay.
//!
//! It adds each term's weights to another term's, and each column's to another column's, so its error is small
//! beside the larger of each two. It is used only where the weights show that the two are alike in size, and dense.

use wootz_graph::index::volume;
use wootz_graph::{DType, Dim, Tensor};

use super::{Element, PANEL, Place, Plan, Product, Stage};
use crate::Weight;
use crate::weight::Walk;

/// With fewer terms or columns, combining the halves costs more than it saves.
const MIN_SIDE: i64 = 256;
/// How many times as large as the smallest any term's or column's weights may be, by their root mean square.
const MAX_SPREAD: f32 = 64.0;
/// A weight this much smaller than is typical shields a column from a term, as a permutation's zeros do.
const NEGLIGIBLE: f32 = 1.0 / 1024.0;
/// Trained weights have a few such by chance.
const MAX_NEGLIGIBLE_SHARE: f64 = 1.0 / 16.0;
/// Rounding to a few bits turns more of them to zero.
const MAX_ZERO_CODES_SHARE: f64 = 1.0 / 3.0;

/// The [`Product::column_squares`] of `product`, whose right operand is the weight at `walk`.
pub(super) fn of_floats(plan: &mut Plan, stage: &Stage, product: &Product, walk: &Walk) -> Option<Element> {
    let weight = plan.weight(&product.rhs).filter(|_| has_halves(stage, product))?;
    let [terms, columns] = weight.sums_of_squares(walk);
    let typical = (terms[0] / columns.len() as f32).sqrt();
    (is_level(&terms) && is_level(&columns) && weight.share_below(typical * NEGLIGIBLE) <= MAX_NEGLIGIBLE_SHARE)
        .then(|| add_squares(plan, stage, &columns))
}

/// The same, for a right operand that is stored as codes.
pub(super) fn of_codes(plan: &mut Plan, stage: &Stage, product: &Product) -> Option<Element> {
    let matrix = plan.weight(&product.rhs).and_then(Weight::matrix).filter(|_| has_halves(stage, product))?;
    let ([terms, columns], zeros) = matrix.statistics();
    (is_level(&terms) && is_level(&columns) && zeros <= MAX_ZERO_CODES_SHARE)
        .then(|| add_squares(plan, stage, &columns))
}

fn add_squares(plan: &mut Plan, stage: &Stage, values: &[f32]) -> Element {
    let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let tensor = Tensor::new(DType::F32, vec![values.len()], bytes).expect("the sizes agree");
    let place = Place::Weight(Weight::new(&format!("{}/column_squares", stage.origin), tensor));
    let buffer = plan.add_buffer(DType::F32, &[Dim::fixed(values.len() as i64)], place);
    plan[buffer].set_row_major();
    Element { buffer, index: vec![Dim::ZERO], guards: vec![] }
}

fn has_halves(stage: &Stage, product: &Product) -> bool {
    let halves = |size: Dim| size.as_fixed().is_some_and(|size| size >= MIN_SIDE && size % (2 * PANEL as i64) == 0);
    let is_matrix = volume(&stage.extents[..product.taps]) == Dim::ONE && product.lhs.guards.is_empty();
    is_matrix
        && product.batch.is_empty()
        && product.rows.iter().any(|&var| var != 0)
        && halves(volume(&stage.extents))
        && halves(stage.shape[product.column])
}

/// Whether sums of `squares` are alike in size. This refuses zeros, infinities and NaN as well.
fn is_level(squares: &[f32]) -> bool {
    let least = squares.iter().copied().fold(f32::INFINITY, f32::min);
    least.is_normal() && squares.iter().all(|&sum| sum.is_finite() && sum <= least * MAX_SPREAD * MAX_SPREAD)
}
