//! Makes the saturating byte multiply exact for any weights, by taming the left operand instead.
//!
//! Two bytes that add up to no more than 256 cannot saturate it, and activations after a ReLU nearly always do. From a
//! word that has a greater pair, the odd bytes are moved to a list, and multiplied on their own afterwards.

use wootz_graph::Dim;

use super::dot::add_products;
use super::scope::Scope;
use super::tile::Panels;
use crate::loops::{Dot, Kind, Sign, Value};
use crate::plan::PANEL;

/// If more than one word in so many is listed, 16-bit multiplies are faster.
const RARITY: i64 = 6;
/// Rows' worth of patience, as the first few may be unlike the rest.
const GRACE_ROWS: i64 = 4;
const ODD_BYTES: i64 = 0xff00_ff00;

/// The bytes that were moved out of a block's rows.
pub struct Excess<'s, 'f> {
    scope: &'s Scope<'f>,
    /// Words in a row.
    words: Value<'f>,
    /// Where each row's entries start, and where the last row's end.
    starts: Value<'f>,
    /// For each entry, its word's place in the row.
    places: Value<'f>,
    /// For each entry, its word's odd bytes.
    bytes: Value<'f>,
}

impl<'s, 'f> Excess<'s, 'f> {
    pub fn new(scope: &'s Scope<'f>, rows: i64, words: Dim) -> Self {
        // One row may be listed whole before the list is found to be too long.
        let room = words * ((rows + GRACE_ROWS) / RARITY + 2) + 1;
        let [starts, places, bytes] = [Dim::fixed(rows * 8 + 8), room * 8, room * 4].map(|bytes| scope.scratch(bytes));
        Excess { scope, words: scope.value(words), starts, places, bytes }
    }

    /// Tames row `number`, which is at `row` and filled with zeros to a whole line. Rows must come in order.
    /// Returns whether the list has become too long to go on.
    pub fn take(&self, number: Value<'f>, row: Value<'f>) -> Value<'f> {
        let (f, lanes) = (self.scope.f, self.scope.target.lanes);
        self.starts.set_element(0, f.int(0));
        let count = f.cell(self.starts.element(number, Kind::I64));
        f.for_step(0, self.words, lanes as i64, |first| {
            let any = is_wild(row.offset(first, Kind::I32).load(Kind::I32.times(lanes)));
            f.if_then(any, || {
                f.for_range(first, (first + lanes as i64).at_most(self.words), |place| {
                    let word = row.element(place, Kind::I32);
                    let (is_wild, odd) = (is_wild(word), word & ODD_BYTES);
                    self.places.set_element(count.get(), place);
                    self.bytes.set_element(count.get(), odd);
                    row.set_element(place, is_wild.select(word ^ odd, word));
                    count.set(count.get() + is_wild.convert(Sign::Unsigned, Kind::I64));
                });
            });
        });
        self.starts.set_element(number + 1, count.get());
        (self.words * (number + GRACE_ROWS)).less(count.get() * RARITY)
    }

    /// The first entry of row `number`.
    pub fn start(&self, number: Value<'f>) -> Value<'f> {
        self.starts.element(number, Kind::I64)
    }

    /// Adds what `entry` gives with one whole `panel` to the `sums` of its columns.
    pub fn add(&self, entry: Value<'f>, panel: Panels<'f>, sums: Value<'f>) {
        let (target, vector) = (self.scope.target, Kind::I32.times(self.scope.target.lanes));
        let line = panel.skip_terms(self.places.element(entry, Kind::I64)).start;
        let left = self.bytes.element(entry, Kind::I32).spread(vector.lanes);
        for column in (0..PANEL as i64).step_by(vector.lanes) {
            let [sum, right] = [sums, line].map(|start| start.offset(column, Kind::I32).load(vector));
            sums.offset(column, Kind::I32).store(add_products(target, Dot::TameBytes, [sum, left, right]));
        }
    }
}

/// Whether any of `words` has a pair of bytes whose sum is over 256.
fn is_wild(words: Value<'_>) -> Value<'_> {
    let pairs = words.recast(Kind::I16);
    let is_over = pairs.constant(256).less((pairs & 0xff) + (pairs >> 8));
    match pairs.lanes() {
        2 => is_over.fold_lanes(|a, b| a | b),
        8 => !is_over.recast(Kind::I8).equal(0),
        16 => !is_over.recast(Kind::I16).equal(0),
        _ => !is_over.recast(Kind::I32).equal(0),
    }
}
