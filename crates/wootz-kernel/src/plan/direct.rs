//! Decides which products are *direct*: written out in place, with no call of the register tile.

use wootz_graph::index::volume;
use wootz_graph::{DType, Dim};

use super::{Element, Place, Plan, Product, Stage, typical};

/// The most taps along a line that are unrolled.
pub const MAX_TAPS: i64 = 32;
/// With more terms the tile's overhead is small, and a patch's rows could compete for one cache set.
const MAX_TERMS: i64 = 512;
/// The weights are read again for every few rows, so they must stay in the second-level cache.
const MAX_WEIGHTS: i64 = 32 << 10;
/// Fewer rows in a sample would not repay fetching the weights without looking ahead.
const MIN_ROWS: i64 = 100;

/// Whether `product`, whose right operand is a weight that is not packed yet, is better direct.
pub(super) fn suits(plan: &Plan, stage: &Stage, product: &Product) -> bool {
    let Place::Weight(weight) = &plan[product.rhs.buffer].place else { return false };
    let (Some(terms), Some(columns)) = (volume(&stage.extents).as_fixed(), stage.shape[product.column].as_fixed())
    else {
        return false;
    };
    let rows: Dim = product.rows.iter().filter(|&&var| var != 0).map(|&var| stage.shape[var]).product();
    let guards = &product.lhs.guards;
    terms <= MAX_TERMS
        && terms.saturating_mul(columns) <= MAX_WEIGHTS
        && typical(rows) >= MIN_ROWS
        && weight.narrow_type() == DType::F32
        && (guards.is_empty() || plan.is_finite(&product.rhs))
}

impl Plan {
    /// Whether `element` is of an f32 weight that is finite throughout, so that its products with padding are zero.
    pub fn is_finite(&self, element: &Element) -> bool {
        let Place::Weight(weight) = &self[element.buffer].place else { return false };
        let values = weight.tensor.bytes().as_chunks().0;
        weight.tensor.dtype() == DType::F32 && values.iter().all(|&bytes| f32::from_le_bytes(bytes).is_finite())
    }
}
