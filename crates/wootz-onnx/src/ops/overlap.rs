//! The geometry of windows that are added into their output, which ConvTranspose and Col2Im share.
//!
//! Tap `k` of window `i` lands on `i * stride + k * dilation`, so only some taps reach each position. Those that do
//! make a *phase*: they are [`Overlap::period`] apart, and come from windows [`Overlap::step`] apart.

use wootz_graph::{Dim, Expr};

/// How overlapping windows cover one axis of the output.
#[derive(Clone, Copy)]
pub struct Overlap {
    /// The number of phases.
    pub period: i64,
    /// How far back the window lies whose next tap in the phase reaches the same position.
    pub step: i64,
    /// The distance between positions that any tap reaches.
    pub spacing: i64,
    /// The inverse of `step`, modulo `period`.
    inverse: i64,
    pad_before: Dim,
}

impl Overlap {
    /// `stride` and `dilation` are positive.
    pub fn new(stride: i64, dilation: i64, pad_before: Dim) -> Overlap {
        // Euclid's algorithm. Each pair is a remainder, and the multiple of `dilation` that leaves it.
        let (mut previous, mut current) = ((stride, 0), (dilation, 1));
        while current.0 != 0 {
            let times = previous.0 / current.0;
            (previous, current) = (current, (previous.0 - times * current.0, previous.1 - times * current.1));
        }
        let (spacing, multiple): (i64, i64) = previous;
        let period = stride / spacing;
        Overlap { period, step: dilation / spacing, spacing, inverse: multiple.rem_euclid(period), pad_before }
    }

    /// The first tap that reaches the output's position `at`, and the window that it belongs to.
    pub fn source(&self, at: Dim) -> (Dim, Dim) {
        let slot = self.slot(at);
        let offset = slot.modulo(self.period);
        let phase = if self.inverse <= 1 { offset } else { (offset * self.inverse).modulo(self.period) };
        (phase, (slot - phase * self.step).floor_div(self.period))
    }

    /// The first window and the number of windows that [`Overlap::source`] can give for positions below `size`.
    pub fn windows(&self, size: Dim) -> (Dim, Dim) {
        let first = (self.slot(Dim::ZERO) - (self.period - 1) * self.step).ceil_div(self.period);
        (first, (self.slot(size - 1).floor_div(self.period) - first + 1).max(0))
    }

    /// `sum` where taps reach the position `at`, and otherwise zero.
    pub fn where_reached(&self, at: Dim, sum: Expr) -> Expr {
        match (at + self.pad_before).modulo(self.spacing) {
            Dim::ZERO => sum,
            rest => Expr::from(rest).equal(0.0).select(sum, 0.0),
        }
    }

    fn slot(&self, at: Dim) -> Dim {
        (at + self.pad_before).floor_div(self.spacing)
    }
}
