//! Tables of sines and cosines, for Fourier transforms and windows.
//!
//! Invariant: an angle is reduced as an integer before it is rounded. The error of an element therefore does
//! not grow with the size of its table, and quarter turns give exact zeros.

use std::f64::consts::FRAC_PI_2;

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Result, ValueId, interpret};

/// A larger table is computed in each run, so that a tiny model does not become a huge library.
const MAX_STORED_ELEMENTS: i64 = 1 << 19;

/// A whole number of parts of a turn.
pub struct Phase {
    /// An i64 in `0..parts`.
    pub count: Expr,
    pub parts: Dim,
    /// Quarter turns to add to that, in `0..4`.
    pub quarters: Dim,
}

impl Phase {
    pub fn cos(self, dtype: DType) -> Expr {
        // In units of which `parts` make a quarter turn, the angle lies below two turns.
        let parts = Expr::from(self.parts);
        let angle = self.count * 4.0 + self.quarters * self.parts;
        let from_half_turn = ((angle - &parts * 4.0).abs() - &parts * 2.0).abs();
        ((from_half_turn - &parts).cast(dtype) / parts.cast(dtype) * FRAC_PI_2).sin()
    }
}

/// The tensor of `shape` and `dtype` whose elements are `element(position, type to compute in)`.
/// It reads no tensor, and depends on no size but those of `shape` and `period`.
pub fn table(
    b: &mut Builder,
    dtype: DType,
    shape: &[Dim],
    period: Dim,
    element: impl FnOnce(&[Dim], DType) -> Expr,
) -> Result<ValueId> {
    let is_small = |size: &Dim| size.as_fixed().is_some_and(|size| size <= MAX_STORED_ELEMENTS);
    let is_fixed = shape.iter().all(is_small) && is_small(&volume(shape)) && period.as_fixed().is_some();
    if !(is_fixed && b.may_fold(volume(shape).constant_term() as usize)) {
        return b.indexed(shape, |at| element(at, dtype));
    }
    let mut alone = Builder::default();
    let values = alone.indexed(shape, |at| element(at, DType::F64).cast(dtype))?;
    alone.output("table", values);
    Ok(b.folded(interpret(&alone.finish(), &[])?.remove(0)))
}
