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

/// Terms in one step of the inner loop, which also prefetches one line of each panel.
const UNROLL: i64 = 4;

/// The arguments of a tile.
#[derive(Clone, Copy)]
pub struct Tile<'f> {
    /// From 1 to the target's `tile_rows`.
    pub rows: Value<'f>,
    /// For each row, the address of each tap's run.
    pub table: Value<'f>,
    /// Entries from one row of the table to the next.
    pub table_stride: Value<'f>,
    pub taps: Value<'f>,
    /// Elements to skip at the start of each run.
    pub skip: Value<'f>,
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
    /// Where to start prefetching the panels that will be needed next.
    pub ahead: Value<'f>,
    /// Bytes by which the prefetch moves in each step of the inner loop.
    pub pace: Value<'f>,
}

/// Columns in the widest tile.
pub fn strip_width(target: &Target) -> i64 {
    (target.tile_panels * PANEL) as i64
}

/// The `ahead` and `pace` with which tile `number` of `count` prefetches its share of `terms` lines at `next`.
pub fn prefetch_share<'f>(
    next: Value<'f>,
    terms: Value<'f>,
    number: Value<'f>,
    count: Value<'f>,
) -> (Value<'f>, Value<'f>) {
    let pace = (count + (UNROLL * LINE - 1)).over(count);
    (next.offset(number * (pace * terms.over(UNROLL)), Kind::I8), pace)
}

fn name(panels: usize) -> String {
    format!("wootz_tile_{panels}")
}

impl<'f> Tile<'f> {
    /// Runs the tile on the strip that starts at column `first` of `columns`.
    pub fn call(self, scope: &Scope<'f>, columns: Dim, first: Value<'f>) {
        let Tile { rows, table, table_stride, taps, skip, terms, panels, panel_stride, sums, resume, ahead, pace } =
            self;
        let arguments = [rows, table, table_stride, taps, skip, terms, panels, panel_stride, sums, resume, ahead, pace];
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

/// The tile that reads `panels` panels.
pub fn function(target: &Target, panels: usize) -> Function {
    let (int, ptr) = (Kind::I64, Kind::Ptr);
    let f = Builder::new(&[int, ptr, int, int, int, int, ptr, int, ptr, int, ptr, int]);
    let [rows, table, table_stride, taps, skip, terms, first, panel_stride, sums, resume, ahead, pace] = f.parameters();
    let tile =
        Tile { rows, table, table_stride, taps, skip, terms, panels: first, panel_stride, sums, resume, ahead, pace };
    let heights: Vec<i64> = (1..=target.tile_rows as i64).rev().collect();
    branch(rows, &heights, &|rows| multiply(&tile, target, rows, panels as i64));
    f.finish(&name(panels), false)
}

fn multiply<'f>(tile: &Tile<'f>, target: &Target, rows: i64, panels: i64) {
    let (f, vector, width) = (tile.rows.builder(), Kind::F32.times(target.lanes), PANEL as i64);
    let columns: Vec<i64> = (0..panels * width).step_by(target.lanes).collect();
    let places = || (0..rows).flat_map(|row| columns.iter().map(move |column| row * strip_width(target) + column));
    let sums: Vec<Cell> = places().map(|_| f.cell(f.bits(vector, 0))).collect();
    let stored = || sums.iter().zip(places().map(|place| tile.sums.offset(place, Kind::F32)));
    f.if_then(!tile.resume.equal(0), || stored().for_each(|(sum, address)| sum.set(address.load(vector))));

    let (line, ahead) = (f.cell(tile.panels), f.cell(tile.ahead));
    let in_panel = |line: Value<'f>, panel: i64| line.offset(tile.panel_stride * panel, Kind::F32);
    f.for_range(0, tile.taps, |tap| {
        let run = |row| tile.table.element(tile.table_stride * row + tap, Kind::Ptr).offset(tile.skip, Kind::F32);
        let runs: Vec<Value> = (0..rows).map(run).collect();
        let add_terms = |first: Value<'f>, count: i64| {
            let lines = line.get();
            for term in 0..count {
                let weight =
                    |column: &i64| in_panel(lines, column / width).offset(term * width + column % width, Kind::F32);
                let weights: Vec<Value> = columns.iter().map(|column| weight(column).load(vector)).collect();
                for (run, sums) in runs.iter().zip(sums.chunks(columns.len())) {
                    let factor = run.offset(first, Kind::F32).element(term, Kind::F32);
                    sums.iter().zip(&weights).for_each(|(sum, weight)| sum.set(weight.mul_add(factor, sum.get())));
                }
            }
            line.set(lines.offset(count * width, Kind::F32));
        };
        let unrolled = tile.terms & -UNROLL;
        f.for_step(0, unrolled, UNROLL, |first| {
            (0..panels).for_each(|panel| in_panel(ahead.get(), panel).prefetch(Cache::L2));
            ahead.set(ahead.get().offset(tile.pace, Kind::I8));
            add_terms(first, UNROLL);
        });
        f.for_range(unrolled, tile.terms, |first| add_terms(first, 1));
    });
    stored().for_each(|(sum, address)| address.store(sum.get()));
}
