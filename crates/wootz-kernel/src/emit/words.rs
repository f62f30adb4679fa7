//! The loops around the register tile, for products of bytes and of bf16 values.
//!
//! A block's rows are joined first. Where the CPU multiplies i16 values, each slice of the panels is widened once for
//! all the tiles.

use wootz_graph::{DType, Dim};

use super::division::{Division, wanted_items};
use super::dot::{sign, widen_half};
use super::excess::Excess;
use super::joined::Joiner;
use super::offsets::Offsets;
use super::product::{finish_row, panels_of, prefetch_row};
use super::scope::{LINE, Scope};
use super::tile::{Panels, Prefetch, Runs, Tile, strip_width};
use super::{Share, Site};
use crate::loops::{Dot, Kind, Value};
use crate::plan::{PANEL, Product, Words, typical};

/// Fewer rows in a block would fetch and widen the weights too often; more would gain nothing.
const BLOCK_ROWS: [i64; 2] = [66, 132];
/// Items for each thread, so that one which is held up delays the rest only a little.
const ITEMS_PER_THREAD: i64 = 4;

/// Writes the product, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product, words: Words) -> Dim {
    let (f, stage, target) = (scope.f, site.stage, scope.target);
    let (rows, columns, width) = (site.volume(&product.rows), stage.shape[product.column], strip_width(target));
    let (best, stored) = (words.dot(target), words.count(stage));
    // Where the weights do not prove the byte multiply safe, each block of rows has to, or else it is widened.
    let is_guarded = best == Dot::TameBytes && !matches!(words, Words::Bytes(bytes) if bytes.is_tame);
    let fallback = if is_guarded { Dot::Halves } else { best };
    let depth = target.tile_depth as i64 / spread(fallback);
    let slices = if stored.provably_le(depth.into()) { Dim::ONE } else { stored.ceil_div(depth).max(1) };
    let slice_words = stored.ceil_div(slices);

    let joiner = Joiner::new(scope, site, product, words);
    let fitting = target.l2_bytes as i64 / 3 / (4 * typical(joiner.row_words(best)).max(1));
    let wanted = wanted_items(scope, site, share, product, ITEMS_PER_THREAD);
    let division = Division::new(scope, rows, columns, fitting.clamp(BLOCK_ROWS[0], BLOCK_ROWS[1]), wanted)
        .by_strips(scope, share);
    let table = scope.scratch((division.block_rows * 8).into());
    let joined = scope.scratch(joiner.row_words(fallback) * division.block_rows * 4);
    let sums = scope.scratch((division.block_rows * width * 4).into());
    let kept = (fallback == Dot::Halves).then(|| Panels::kept(scope));
    let offsets = (best == Dot::SignedBytes).then(|| Offsets::new(scope));
    // The flag outlives the item, as the rows do.
    let guard = is_guarded.then(|| (Excess::new(scope, division.block_rows, stored), scope.scratch(8.into())));

    division.for_blocks(scope, site, share, product, |site, block| {
        let row_site = |row: Value<'f>| site.with_flat(&product.rows, scope.bind(block.first_row + row, rows));
        let join = |row: Value<'f>, dot: Dot| {
            let out = joined.offset(row * scope.value(joiner.row_words(dot)), Kind::I32);
            table.set_element(row, out);
            joiner.join(&row_site(row), dot, out);
            out
        };
        let has_fallen = || guard.as_ref().map_or(f.int(1), |(_, flag)| flag.element(0, Kind::I64));
        f.if_then(block.is_new, || {
            if let Some((excess, flag)) = &guard {
                flag.set_element(0, f.int(0));
                f.for_range(0, block.rows, |row| {
                    f.if_then(has_fallen().equal(0), || {
                        flag.set_element(0, excess.take(row, join(row, best)).convert(sign(false), Kind::I64));
                    });
                });
            }
            f.for_range(0, block.rows * has_fallen(), |row| _ = join(row, fallback));
        });
        let (panels, is_tamed) = (panels_of(scope, site, product), has_fallen().equal(0));
        let either = |body: &dyn Fn(Dot)| f.if_else(is_tamed, || body(best), || body(fallback));
        f.for_range(block.strips[0], block.strips[1], |strip| {
            let [whole, next_strip] =
                [strip, block.strip_after(strip)].map(|strip| panels.skip_panels(strip * target.tile_panels as i64));
            scope.repeat(slices, |slice| {
                let (first, resume) = (slice * slice_words, scope.value(slice));
                let count = scope.value(slice_words.min(stored - first).max(0));
                let panels = whole.skip_terms(scope.value(first));
                let is_last = scope.value(slice + 1).equal(scope.value(slices));
                let next = next_strip.or_else(is_last, panels.skip_terms(count));
                if let (Some(kept), Words::Bytes(bytes)) = (kept, words) {
                    let widen =
                        |at| widen(scope, panels.skip_panels(at), count, bytes.is_signed[1], kept.skip_panels(at));
                    f.if_then(!is_tamed, || for_strip_panels(scope, columns, strip, widen));
                }
                if let Some(offsets) = &offsets {
                    for_strip_panels(scope, columns, strip, |at| offsets.gather(at, panels, count, resume));
                }
                block.for_tiles(|number, first_row, height| {
                    // With one slice, every tile can use the same few lines for its sums.
                    let sums = if slices == Dim::ONE { sums } else { sums.offset(first_row * width, Kind::I32) };
                    let for_rows = |body: &dyn Fn(Value<'f>, Value<'f>)| {
                        let each = |row| body(first_row + row, sums.offset(row * width, Kind::I32));
                        f.if_then(is_last, || f.for_range(0, height, each));
                    };
                    for_rows(&|row, _| prefetch_row(scope, &row_site(row), product, strip * width));
                    either(&|dot| {
                        let widened = kept.filter(|_| dot == Dot::Halves);
                        let (panels, next) = widened.map_or((panels, next), |kept| (kept, in_halves(next)));
                        let (table, one, terms) = (table.offset(first_row, Kind::Ptr), f.int(1), count * spread(dot));
                        let skip = scope.value(first * spread(dot));
                        let left = Runs { rows: height, taps: one, table, table_stride: one, skip };
                        let prefetch = Prefetch::share(next, terms, number, block.tiles);
                        let tile = Tile { left, terms, panels, sums, resume, prefetch };
                        tile.call_on_words(scope, columns, strip * width, dot);
                    });
                    if let Some((excess, _)) = &guard {
                        let restore = |row: Value<'f>, sums: Value<'f>| {
                            f.for_range(excess.start(row), excess.start(row + 1), |entry| {
                                for_strip_panels(scope, columns, strip, |at| {
                                    excess.add(entry, whole.skip_panels(at), sums.offset(at * PANEL as i64, Kind::I32));
                                });
                            });
                        };
                        let has_any = || excess.start(first_row).less(excess.start(first_row + height));
                        f.if_then(is_tamed, || f.if_then(has_any(), || for_rows(&restore)));
                    }
                    if let Some(offsets) = &offsets {
                        for_rows(&|_, sums| for_strip_panels(scope, columns, strip, |at| offsets.add(at, sums)));
                    }
                    for_rows(&|row, sums| finish_row(scope, &row_site(row), product, strip * width, sums));
                });
            });
        });
    })
}

/// The tile's terms for each stored word.
fn spread(dot: Dot) -> i64 {
    if dot == Dot::Halves { 2 } else { 1 }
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
