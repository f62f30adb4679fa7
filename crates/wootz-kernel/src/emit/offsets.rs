//! Makes a multiply of signed bytes exact for an unsigned left operand.
//!
//! Joining takes 128 from each of its bytes, so a sum falls short by 128 times the sum of its column's weights. Those
//! are added up once for a block of rows, and nothing is stored for them: every CPU reads the same panels.

use super::dot::add_products;
use super::scope::Scope;
use super::tile::{Panels, strip_width};
use crate::loops::{Cell, Dot, Kind, Value};
use crate::plan::PANEL;

/// The sum of each column of a strip.
pub struct Offsets<'s, 'f> {
    scope: &'s Scope<'f>,
    totals: Value<'f>,
}

impl<'s, 'f> Offsets<'s, 'f> {
    pub fn new(scope: &'s Scope<'f>) -> Self {
        Offsets { scope, totals: scope.scratch((strip_width(scope.target) * 4).into()) }
    }

    /// The addresses of the vectors of panel `number`, in a row of words that begins at `start`.
    fn vectors(&self, start: Value<'f>, number: Value<'f>) -> Vec<Value<'f>> {
        let first = start.offset(number * PANEL as i64, Kind::I32);
        (0..PANEL as i64).step_by(self.scope.target.lanes).map(|column| first.offset(column, Kind::I32)).collect()
    }

    /// Sums `count` lines of panel `number` of `panels`, with those of earlier slices if `resume` is not zero.
    pub fn gather(&self, number: Value<'f>, panels: Panels<'f>, count: Value<'f>, resume: Value<'f>) {
        let (f, target) = (self.scope.f, self.scope.target);
        let (vector, totals) = (Kind::I32.times(target.lanes), self.vectors(self.totals, number));
        let sums: Vec<Cell> = totals.iter().map(|_| f.cell(f.bits(vector, 0))).collect();
        let (pairs, ones) = (|| sums.iter().zip(&totals), f.bits(vector, 0x0101_0101));
        f.if_then(!resume.equal(0), || pairs().for_each(|(sum, total)| sum.set(total.load(vector))));
        f.for_range(0, count, |line| {
            let line = panels.skip_panels(number).skip_terms(line).start;
            for (sum, words) in sums.iter().zip(self.vectors(line, f.int(0))) {
                sum.set(add_products(target, Dot::SignedBytes, [sum.get(), ones, words.load(vector)]));
            }
        });
        pairs().for_each(|(sum, total)| total.store(sum.get()));
    }

    /// Adds what panel `number` of one row's `sums` lacks.
    pub fn add(&self, number: Value<'f>, sums: Value<'f>) {
        let vector = Kind::I32.times(self.scope.target.lanes);
        for (sum, total) in self.vectors(sums, number).into_iter().zip(self.vectors(self.totals, number)) {
            sum.store(sum.load(vector) + (total.load(vector) << 7));
        }
    }
}
