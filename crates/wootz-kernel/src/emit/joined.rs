//! *Joins* a row of a product's left operand: copies it to one run of words, with its taps side by side, its terms in
//! the type that the CPU multiplies, and zeros to the end of the last cache line.

use wootz_graph::index::volume;
use wootz_graph::{DType, Dim};

use super::Site;
use super::arithmetic::{cast, stored_kind};
use super::dot::sign;
use super::product::{for_taps, zeros};
use super::scope::Scope;
use crate::loops::{Dot, Kind, Value};
use crate::plan::{PANEL, Product, Words, odd_lines};

/// Joins the rows of one product.
pub struct Joiner<'s, 'f> {
    scope: &'s Scope<'f>,
    product: &'s Product,
    tap_vars: Vec<usize>,
    /// Terms in each tap.
    run: Dim,
    zeros: Option<Value<'f>>,
    /// Words in a row as it is stored, before any widening.
    stored: Dim,
}

impl<'s, 'f> Joiner<'s, 'f> {
    pub fn new(scope: &'s Scope<'f>, site: &Site, product: &'s Product, words: Words) -> Self {
        let mut tap_vars: Vec<usize> = (site.stage.shape.len()..site.at.len()).collect();
        let run = site.volume(&tap_vars.split_off(product.taps));
        let zeros = (!product.lhs.guards.is_empty()).then(|| zeros(scope, run));
        Joiner { scope, product, tap_vars, run, zeros, stored: words.count(site.stage) }
    }

    /// The words that a row fills, in whole lines.
    fn filled(&self, dot: Dot) -> Dim {
        (self.stored * if dot == Dot::Halves { 2 } else { 1 }).ceil_div(PANEL as i64) * PANEL as i64
    }

    /// Words from one row to the next.
    pub fn row_words(&self, dot: Dot) -> Dim {
        odd_lines(self.filled(dot))
    }

    /// Writes `row` at `out`, for multiplying by `dot`.
    pub fn join(&self, row: &Site, dot: Dot, out: Value<'f>) {
        let (scope, f, lhs) = (self.scope, self.scope.f, &self.product.lhs);
        let (dtype, run) = (scope.plan[lhs.buffer].dtype, scope.value(self.run));
        let (from, to) =
            (stored_kind(dtype), if matches!(dot, Dot::Halves | Dot::Bf16) { Kind::I16 } else { Kind::I8 });
        let widest = (scope.target.lanes * 32 / from.bits().max(to.bits()) as usize) as i64;
        let lanes = self.run.as_fixed().map_or(widest, |run| 1 << run.clamp(1, widest).ilog2());
        if volume(&row.stage.extents) * i64::from(to.bits() / 8) != self.filled(dot) * 4 {
            let last_line = out.offset(scope.value((self.filled(dot) - PANEL as i64).max(0)), Kind::I32);
            last_line.store(f.bits(Kind::I32.times(PANEL), 0));
        }
        for_taps(scope, row, &self.tap_vars, Dim::ZERO, &|site, tap| {
            let (address, out) = (scope.pointer(lhs, &site.at), out.offset(scope.value(tap * self.run), to));
            let padding = scope.guard(lhs, &site.at).zip(self.zeros);
            let source = padding.map_or(address, |(exists, zeros)| exists.select(address, zeros));
            let copy = |at: Value<'f>, lanes: i64| {
                let terms = source.offset(at, from).load(from.times(lanes as usize));
                out.offset(at, to).store(match dot {
                    Dot::Bf16 => cast(terms, dtype, DType::BF16),
                    Dot::SignedBytes => terms ^ 0x80,
                    _ => terms.convert(sign(dtype.is_signed()), to),
                });
            };
            // A last, partial vector overlaps the one before.
            let is_even = self.run.modulo(lanes) == Dim::ZERO;
            let in_vectors = |at: Value<'f>| copy(if is_even { at } else { at.at_most(run - lanes) }, lanes);
            f.if_else(
                run.less(lanes),
                || f.for_range(0, run, |at| copy(at, 1)),
                || f.for_step(0, run, lanes, in_vectors),
            );
        });
    }
}
