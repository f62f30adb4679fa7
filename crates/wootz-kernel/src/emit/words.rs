//! The loops around the register tile, for products of bytes and of bf16 values.
//!
//! A block's rows are first *joined*: each is copied to one run of words, with its taps side by side and its terms in
//! the type that the CPU multiplies. Where that is i16, each slice of the panels is widened once for all the tiles.

use wootz_graph::index::volume;
use wootz_graph::{DType, Dim};

use super::arithmetic::{cast, stored_kind};
use super::division::{Division, wanted_items};
use super::dot::{sign, widen_half};
use super::product::{finish_row, for_taps, panels_of, prefetch_row, zeros};
use super::scope::{LINE, Scope};
use super::tile::{Panels, Prefetch, Runs, Tile, strip_width};
use super::{Share, Site};
use crate::loops::{Dot, Kind, Value};
use crate::plan::{PANEL, Product, Words, odd_lines, typical};

/// Fewer rows in a block would fetch and widen the weights too often; more would gain nothing.
const BLOCK_ROWS: [i64; 2] = [66, 132];
/// Items for each thread, so that one which is held up delays the rest only a little.
const ITEMS_PER_THREAD: i64 = 4;

/// Writes the product, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product, words: Words) -> Dim {
    let (f, stage, target) = (scope.f, site.stage, scope.target);
    let (rows, columns, width) = (site.volume(&product.rows), stage.shape[product.column], strip_width(target));
    let dot = words.dot(target);
    // The tile's terms for each stored word.
    let spread = if dot == Dot::Halves { 2 } else { 1 };
    let (stored, depth) = (words.count(stage), target.tile_depth as i64 / spread);
    let slices = if stored.provably_le(depth.into()) { Dim::ONE } else { stored.ceil_div(depth).max(1) };
    let (slice_words, row_words) = (stored.ceil_div(slices), odd_lines((stored * spread).ceil_div(16) * 16));

    let fitting = target.l2_bytes as i64 / 3 / (4 * typical(row_words).max(1));
    let wanted = wanted_items(scope, site, share, product, ITEMS_PER_THREAD);
    let division = Division::new(scope, rows, columns, fitting.clamp(BLOCK_ROWS[0], BLOCK_ROWS[1]), wanted)
        .by_strips(scope, share);
    let table = scope.scratch((division.block_rows * 8).into());
    let joined = scope.scratch(row_words * division.block_rows * 4);
    let sums = scope.scratch((division.block_rows * width * 4).into());
    let joiner = Joiner::new(scope, site, product, words);
    let kept = (dot == Dot::Halves).then(|| Panels::kept(scope));

    division.for_blocks(scope, site, share, product, |site, block| {
        let row_site = |row: Value<'f>| site.with_flat(&product.rows, scope.bind(block.first_row + row, rows));
        f.for_range(0, block.is_new.select(block.rows, 0), |row| {
            let out = joined.offset(row * scope.value(row_words), Kind::I32);
            table.set_element(row, out);
            if volume(&stage.extents).modulo(words.terms()) != Dim::ZERO {
                let end = scope.value(stored * spread);
                (1..=spread).for_each(|back| out.set_element((end - back).at_least(0), f.bits(Kind::I32.times(1), 0)));
            }
            joiner.join(&row_site(row), out);
        });
        let panels = panels_of(scope, site, product);
        f.for_range(block.strips[0], block.strips[1], |strip| {
            let [panels, next_strip] =
                [strip, block.strip_after(strip)].map(|strip| panels.skip_panels(strip * target.tile_panels as i64));
            scope.repeat(slices, |slice| {
                let (first, resume) = (slice * slice_words, scope.value(slice));
                let count = scope.value(slice_words.min(stored - first).max(0));
                let (mut panels, terms) = (panels.skip_terms(scope.value(first)), count * spread);
                let is_last = scope.value(slice + 1).equal(scope.value(slices));
                let mut next = next_strip.or_else(is_last, panels.skip_terms(count));
                if let (Some(kept), Words::Bytes(bytes)) = (kept, words) {
                    for_strip_panels(scope, columns, strip, |panel| {
                        widen(scope, panels.skip_panels(panel), count, bytes.is_signed[1], kept.skip_panels(panel));
                    });
                    (panels, next) = (kept, in_halves(next));
                }
                block.for_tiles(|number, first_row, height| {
                    // With one slice, every tile can use the same few lines for its sums.
                    let sums = if slices == Dim::ONE { sums } else { sums.offset(first_row * width, Kind::I32) };
                    let for_rows = |body: &dyn Fn(&Site, Value<'f>)| {
                        f.for_range(0, is_last.select(height, 0), |row| body(&row_site(first_row + row), row));
                    };
                    for_rows(&|site, _| prefetch_row(scope, site, product, strip * width));
                    let (table, one, skip) =
                        (table.offset(first_row, Kind::Ptr), f.int(1), scope.value(first * spread));
                    let left = Runs { rows: height, taps: one, table, table_stride: one, skip };
                    let prefetch = Prefetch::share(next, terms, number, block.tiles);
                    Tile { left, terms, panels, sums, resume, prefetch }.call_on_words(
                        scope,
                        columns,
                        strip * width,
                        dot,
                    );
                    for_rows(&|site, row| {
                        finish_row(scope, site, product, strip * width, sums.offset(row * width, Kind::I32));
                    });
                });
            });
        });
    })
}

/// Panels of bytes, counted in the terms that they will have once they are widened.
pub fn in_halves(panels: Panels<'_>) -> Panels<'_> {
    Panels { stride: panels.stride * 2, dtype: DType::I16, ..panels }
}

/// Runs `body` with the number, within `strip`, of each panel that it has.
pub fn for_strip_panels<'f>(scope: &Scope<'f>, columns: Dim, strip: Value<'f>, body: impl FnOnce(Value<'f>)) {
    let (most, total) = (scope.target.tile_panels as i64, columns.ceil_div(PANEL as i64));
    let is_full = total.modulo(most) == Dim::ZERO;
    scope.f.for_range(
        0,
        if is_full { scope.f.int(most) } else { (scope.value(total) - strip * most).at_most(most) },
        body,
    );
}

/// Widens `count` lines of a panel of bytes to twice as many of i16 values.
fn widen<'f>(scope: &Scope<'f>, from: Panels<'f>, count: Value<'f>, is_signed: bool, to: Panels<'f>) {
    let lanes = scope.target.lanes;
    scope.f.for_range(0, count, |line| {
        for column in (0..PANEL as i64).step_by(lanes) {
            let words = from.skip_terms(line).start.offset(column, Kind::I32).load(Kind::I32.times(lanes));
            for half in 0..2 {
                let out = to.skip_terms(line * 2).start.offset(half as i64 * LINE + column * 4, Kind::I8);
                out.store(widen_half(words, half, is_signed));
            }
        }
    });
}

/// Copies rows of the left operand.
struct Joiner<'s, 'f> {
    scope: &'s Scope<'f>,
    product: &'s Product,
    tap_vars: Vec<usize>,
    /// Terms in each tap.
    run: Dim,
    zeros: Option<Value<'f>>,
    dot: Dot,
}

impl<'s, 'f> Joiner<'s, 'f> {
    fn new(scope: &'s Scope<'f>, site: &Site, product: &'s Product, words: Words) -> Self {
        let mut tap_vars: Vec<usize> = (site.stage.shape.len()..site.at.len()).collect();
        let run = site.volume(&tap_vars.split_off(product.taps));
        let zeros = (!product.lhs.guards.is_empty()).then(|| zeros(scope, run));
        Joiner { scope, product, tap_vars, run, zeros, dot: words.dot(scope.target) }
    }

    fn join(&self, row: &Site, out: Value<'f>) {
        let (scope, f, lhs) = (self.scope, self.scope.f, &self.product.lhs);
        let (dtype, run) = (scope.plan[lhs.buffer].dtype, scope.value(self.run));
        let (from, to) =
            (stored_kind(dtype), if matches!(self.dot, Dot::Halves | Dot::Bf16) { Kind::I16 } else { Kind::I8 });
        let widest = (scope.target.lanes * 32 / from.bits().max(to.bits()) as usize) as i64;
        let lanes = self.run.as_fixed().map_or(widest, |run| 1 << run.clamp(1, widest).ilog2());
        for_taps(scope, row, &self.tap_vars, Dim::ZERO, &|site, tap| {
            let (address, out) = (scope.pointer(lhs, &site.at), out.offset(scope.value(tap * self.run), to));
            let padding = scope.guard(lhs, &site.at).zip(self.zeros);
            let source = padding.map_or(address, |(exists, zeros)| exists.select(address, zeros));
            let copy = |at: Value<'f>, lanes: i64| {
                let terms = source.offset(at, from).load(from.times(lanes as usize));
                out.offset(at, to).store(match self.dot {
                    Dot::Bf16 => cast(terms, dtype, DType::BF16),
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
