//! The register tile: a few rows times a few panels, summed over a list of runs.
//!
//! It is a function of its own, which all of a model's products call, and it leaves its sums in a
//! small buffer that stays in the first-level cache. The epilogue is then an ordinary loop, written
//! once for each layer, and the unrolled code exists once for each library.

use wootz_graph::Dim;

use super::scope::{LINE, Scope};
use crate::Target;
use crate::loops::{Builder, Cache, Callee, Cell, Function, Kind, Value};
use crate::plan::PANEL;

/// Terms in one step of the inner loop.
const UNROLL: i64 = 4;

/// The arguments of a tile.
#[derive(Clone, Copy)]
pub struct Tile<'f> {
    pub left: Runs<'f>,
    /// Terms to take from each run.
    pub terms: Value<'f>,
    /// The first term of the first panel.
    pub panels: Value<'f>,
    /// Elements from one panel to the next.
    pub panel_stride: Value<'f>,
    /// The sums, in rows of [`strip_width`] elements.
    pub sums: Value<'f>,
    /// Nonzero to add to the sums rather than replace them.
    pub resume: Value<'f>,
    pub prefetch: Prefetch<'f>,
}

/// A tile's left operand.
#[derive(Clone, Copy)]
pub struct Runs<'f> {
    /// From 1 to the target's `tile_rows`.
    pub rows: Value<'f>,
    pub taps: Value<'f>,
    /// For each row, the address of each tap's run.
    pub table: Value<'f>,
    /// Entries from one row of the table to the next.
    pub table_stride: Value<'f>,
    /// Elements to skip at the start of each run.
    pub skip: Value<'f>,
}

/// A tile's share in fetching the panels that will be needed next, a line of each at a time.
#[derive(Clone, Copy)]
pub struct Prefetch<'f> {
    start: Value<'f>,
    /// Terms between prefetches, a multiple of [`UNROLL`]. One that fetches nothing new still costs time.
    interval: Value<'f>,
    /// Bytes between prefetches.
    pace: Value<'f>,
}

impl<'f> Prefetch<'f> {
    /// The share of tile `number` of `count` in the `terms` lines of each panel from `next` on.
    pub fn share(next: Value<'f>, terms: Value<'f>, number: Value<'f>, count: Value<'f>) -> Self {
        let interval = (count & -UNROLL).at_least(UNROLL);
        let start = next.offset(number * (terms * LINE).over(count), Kind::I8);
        Prefetch { start, interval, pace: (interval * LINE + count - 1).over(count) }
    }
}

/// Columns in the widest tile.
pub fn strip_width(target: &Target) -> i64 {
    (target.tile_panels * PANEL) as i64
}

fn name(panels: usize) -> String {
    format!("wootz_tile_{panels}")
}

impl<'f> Tile<'f> {
    /// Runs the tile on the strip that starts at column `first` of `columns`.
    pub fn call(self, scope: &Scope<'f>, columns: Dim, first: Value<'f>) {
        let Tile { left, terms, panels, panel_stride, sums, resume, prefetch } = self;
        let (Runs { rows, taps, table, table_stride, skip }, Prefetch { start, interval, pace }) = (left, prefetch);
        let arguments =
            [rows, taps, table, table_stride, skip, terms, panels, panel_stride, sums, resume, start, interval, pace];
        let (widest, total) = (scope.target.tile_panels as i64, columns.ceil_div(PANEL as i64));
        let occurs =
            |&count: &i64| total.as_fixed().is_none_or(|total| count == total.min(widest) || count == total % widest);
        let counts: Vec<i64> = (1..=widest).rev().filter(occurs).collect();
        let left = (scope.value(total) - first.over(PANEL as i64)).at_most(widest);
        branch(left, &counts, &|count| {
            scope.tiles.borrow_mut().insert(count as usize);
            scope.f.call_void(Callee::Generated(name(count as usize)), &arguments);
        });
    }
}

/// Runs `body` for the one of `cases` that `value` equals.
fn branch(value: Value, cases: &[i64], body: &dyn Fn(i64)) {
    match *cases {
        [] => {}
        [only] => body(only),
        [case, ref rest @ ..] => {
            value.builder().if_else(value.equal(case), || body(case), || branch(value, rest, body))
        }
    }
}

/// The tile that reads `count` panels.
pub fn function(target: &Target, count: usize) -> Function {
    let (int, ptr) = (Kind::I64, Kind::Ptr);
    let f = Builder::new(&[int, int, ptr, int, int, int, ptr, int, ptr, int, ptr, int, int]);
    let [rows, taps, table, table_stride, skip, terms, panels, panel_stride, sums, resume, start, interval, pace] =
        f.parameters();
    let (left, prefetch) = (Runs { rows, taps, table, table_stride, skip }, Prefetch { start, interval, pace });
    let tile = Tile { left, terms, panels, panel_stride, sums, resume, prefetch };
    let heights: Vec<i64> = (1..=target.tile_rows as i64).rev().collect();
    branch(rows, &heights, &|rows| multiply(&tile, target, rows, count as i64));
    f.finish(&name(count), false)
}

fn multiply<'f>(tile: &Tile<'f>, target: &Target, rows: i64, panels: i64) {
    let (f, vector, width, left) = (tile.terms.builder(), Kind::F32.times(target.lanes), PANEL as i64, tile.left);
    let columns: Vec<i64> = (0..panels * width).step_by(target.lanes).collect();
    let places = || (0..rows).flat_map(|row| columns.iter().map(move |column| row * strip_width(target) + column));
    let sums: Vec<Cell> = places().map(|_| f.cell(f.bits(vector, 0))).collect();
    let stored = || sums.iter().zip(places().map(|place| tile.sums.offset(place, Kind::F32)));
    f.if_then(!tile.resume.equal(0), || stored().for_each(|(sum, address)| sum.set(address.load(vector))));

    let ahead = f.cell(tile.prefetch.start);
    let in_panel = |line: Value<'f>, panel: i64| line.offset(tile.panel_stride * panel, Kind::F32);
    f.for_range(0, left.taps, |tap| {
        let run = |row| left.table.element(left.table_stride * row + tap, Kind::Ptr).offset(left.skip, Kind::F32);
        let runs: Vec<Value> = (0..rows).map(run).collect();
        // Otherwise LLVM derives each panel's address from the last, in every step.
        let start = |panel| in_panel(tile.panels.offset(tap * tile.terms * width, Kind::F32), panel).opaque();
        let starts: Vec<Value> = (0..panels).map(start).collect();
        let add_terms = |first: Value<'f>, count: i64| {
            for term in 0..count {
                let line = |column: &i64| starts[(column / width) as usize].offset(first * width, Kind::F32);
                let weight = |column: &i64| line(column).offset(term * width + column % width, Kind::F32).load(vector);
                let weights: Vec<Value> = columns.iter().map(weight).collect();
                for (run, sums) in runs.iter().zip(sums.chunks(columns.len())) {
                    let factor = run.offset(first, Kind::F32).element(term, Kind::F32);
                    sums.iter().zip(&weights).for_each(|(sum, weight)| sum.set(weight.mul_add(factor, sum.get())));
                }
            }
        };
        let (unrolled, due) = (tile.terms & -UNROLL, f.cell(f.int(0)));
        f.for_step(0, unrolled, UNROLL, |first| {
            f.if_then(first.equal(due.get()), || {
                (0..panels).for_each(|panel| in_panel(ahead.get(), panel).prefetch(Cache::L2));
                ahead.set(ahead.get().offset(tile.prefetch.pace, Kind::I8));
                due.set(first + tile.prefetch.interval);
            });
            add_terms(first, UNROLL);
        });
        f.for_range(unrolled, tile.terms, |first| add_terms(first, 1));
    });
    stored().for_each(|(sum, address)| address.store(sum.get()));
}
