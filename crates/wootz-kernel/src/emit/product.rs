//! The loops around the register tile, for matrix products and direct convolutions.
//!
//! A block of rows stays in the second-level cache while the strips of panels pass over it, and each
//! strip's tiles prefetch the next strip between them. Rows are read in place, through a table of
//! addresses, in which a tap that falls in the padding points at zeros.

use wootz_graph::index::unflatten;
use wootz_graph::{DType, Dim};

use super::codes::Codes;
use super::division::{Division, wanted_items};
use super::schedule::{step_cost, unroll};
use super::scope::{LINE, Scope};
use super::tile::{Panels, Prefetch, Runs, Tile, strip_width};
use super::{Share, Site, rows, strassen};
use crate::Target;
use crate::codes::GROUP;
use crate::loops::{Cache, Kind, Value};
use crate::plan::{Place, Product, typical};

/// Fewer rows in a block would fetch the weights too often; more would gain nothing.
const BLOCK_ROWS: [i64; 2] = [64, 128];
/// Items for each thread, so that one which is held up delays the rest only a little.
const ITEMS_PER_THREAD: i64 = 4;
/// With fewer rows in a sample, combining the weights costs more than Strassen's algorithm saves.
const STRASSEN_ROWS: i64 = 80;

/// A run of `count` zeros.
pub fn zeros<'f>(scope: &Scope<'f>, count: Dim) -> Value<'f> {
    let lanes = scope.target.lanes;
    let zeros = scope.scratch(count.ceil_div(lanes as i64) * (4 * lanes as i64));
    let zero = scope.f.bits(Kind::F32.times(lanes), 0);
    scope.f.for_step(0, scope.value(count), lanes as i64, |at| zeros.offset(at, Kind::F32).store(zero));
    zeros
}

/// Starts fetching what [`finish_row`] will read and write, so that it arrives while the tile runs.
pub fn prefetch_row<'f>(scope: &Scope<'f>, site: &Site, product: &Product, first: Value<'f>) {
    let site = site.with(product.column, scope.bind(first, site.stage.shape[product.column]));
    for element in site.stage.loads.iter().chain([&site.stage.store]) {
        let address = scope.plan.address(element);
        let is_computed = address.vars().iter().any(|&var| var as usize >= site.at.len());
        let is_streamed =
            address.stride(product.column) == Some(Dim::ONE) && product.rows.iter().any(|&var| address.has_var(var));
        if is_streamed && !is_computed && !matches!(scope.plan[element.buffer].place, Place::Scratch) {
            let (start, bytes) = (scope.pointer(element, &site.at), scope.plan[element.buffer].dtype.size() as i64);
            let columns = site.stage.shape[product.column].as_fixed().unwrap_or(i64::MAX);
            for line in (0..strip_width(scope.target).min(columns) * bytes).step_by(LINE as usize) {
                start.offset(line, Kind::I8).prefetch(Cache::L2);
            }
        }
    }
}

/// Applies the epilogue to one row of a strip, whose sums are at `sums` and whose first column is `first`.
pub fn finish_row<'f>(scope: &Scope<'f>, site: &Site, product: &Product, first: Value<'f>, sums: Value<'f>) {
    let (columns, width, lanes) = (site.stage.shape[product.column], strip_width(scope.target), scope.target.lanes);
    let is_full = columns.modulo(width) == Dim::ZERO;
    let kind = product.words.map_or(Kind::F32, |words| words.dot(scope.target).sum_kind());
    let is_dense = |element| matches!(scope.plan.address(element).stride(product.column), Some(Dim::ZERO | Dim::ONE));
    let stores_bytes = scope.plan[site.stage.store.buffer].dtype.size() == 1;
    if is_full && stores_bytes && site.stage.loads.iter().chain([&site.stage.store]).all(is_dense) {
        // Several vectors are packed into bytes in fewer steps than each alone.
        let (row, sums) = (scope.wide_lanes(first, width as usize, columns), sums.load(kind.times(width as usize)));
        return scope.finish_elements(&[site.with(product.column, row.var)], Some(row), |_| Some(sums));
    }
    let end = if is_full { first + width } else { (first + width).at_most(scope.value(columns)) };
    let work = site.stage.value.steps().iter().map(|(step, _)| step_cost(step)).sum();
    scope.for_vectors(
        columns,
        first,
        end,
        unroll(work).min(1 << (width as usize / lanes).trailing_zeros()),
        &|vectors, count| {
            let sum = |copy| sums.offset(vectors.first() - first, Kind::F32).offset((copy * lanes) as i64, Kind::F32);
            let sites = scope.unrolled(site, product.column, vectors, count);
            scope.finish_elements(&sites, Some(vectors), |copy| Some(sum(copy).load(kind.times(lanes))));
        },
    );
}

/// All the panels of the right operand.
pub fn panels_of<'f>(scope: &Scope<'f>, site: &Site, product: &Product) -> Panels<'f> {
    let (start, stride) = (scope.pointer(&product.rhs, &site.at), scope.value(product.panel_stride(scope.plan)));
    Panels { start, stride, dtype: scope.plan[product.rhs.buffer].dtype }
}

/// Writes the product, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product) -> Dim {
    let tiled = || tiled(scope, site, share, product);
    let Some(limit) = rows::limit(scope, site, product) else { return tiled() };
    by_count(scope, site.volume(&product.rows), limit + 1, || rows::emit(scope, site, share, product, limit), tiled)
}

/// Writes `fewer` for a `count` that is less than `limit`, and otherwise `more`. Each returns its number of items.
fn by_count(scope: &Scope, count: Dim, limit: i64, fewer: impl FnOnce() -> Dim, more: impl FnOnce() -> Dim) -> Dim {
    let (reaches, mut items) = ((count - (limit - 1)).max(0).min(1), [Dim::ZERO; 2]);
    let [below, above] = &mut items;
    scope.f.if_else(scope.value(reaches).equal(0), || *below = fewer(), || *above = more());
    *below * (Dim::ONE - reaches) + *above * reaches
}

fn tiled<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product) -> Dim {
    let plain = || plain(scope, site, share, product);
    let Some(squares) = &product.column_squares else { return plain() };
    // The choice depends on one sample alone, so a sample's results do not depend on the rest of the batch.
    let sample_rows: Dim = product.rows.iter().filter(|&&var| var != 0).map(|&var| site.stage.shape[var]).product();
    by_count(scope, sample_rows, STRASSEN_ROWS, plain, || {
        strassen::emit(scope, site, share, product, squares, sample_rows)
    })
}

/// How many pieces a `run` of terms is taken in.
fn pieces(target: &Target, run: Dim) -> Dim {
    let depth = Dim::fixed(target.tile_depth as i64);
    if run.provably_le(depth) { Dim::ONE } else { run.ceil_div(depth).max(1) }
}

/// The terms in each of them, a multiple of `unit`.
pub fn piece_terms(target: &Target, run: Dim, unit: i64) -> Dim {
    run.ceil_div(pieces(target, run)).ceil_div(unit) * unit
}

fn plain<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product) -> Dim {
    let (f, stage, target) = (scope.f, site.stage, scope.target);
    let summed: Vec<usize> = (stage.shape.len()..site.at.len()).collect();
    let tap_vars = &summed[..product.taps];
    let (taps, run) = (site.volume(tap_vars), site.volume(&summed[product.taps..]));
    let (rows, columns, width) = (site.volume(&product.rows), stage.shape[product.column], strip_width(target));

    // The terms are taken in slices: several whole runs, or a piece of one.
    let depth = Dim::fixed(target.tile_depth as i64);
    let pieces = pieces(target, run);
    let groups = taps.ceil_div(depth.floor_div(run.max(1)).max(1)).max(1);
    let codes = Codes::of(scope, site, product);
    let unit = if codes.is_some() { GROUP as i64 } else { 1 };
    let (piece_terms, group_taps, slices) = (piece_terms(target, run, unit), taps.ceil_div(groups), groups * pieces);

    let fitting = target.l2_bytes as i64 / 3 / (4 * typical(run).max(1));
    let wanted = wanted_items(scope, site, share, product, ITEMS_PER_THREAD);
    let division = Division::new(scope, rows, columns, fitting.clamp(BLOCK_ROWS[0], BLOCK_ROWS[1]), wanted)
        .by_strips(scope, share);
    let table = scope.scratch(taps * division.block_rows * 8);
    let sums = scope.scratch((division.block_rows * width * 4).into());
    let zeros = (!product.lhs.guards.is_empty()).then(|| zeros(scope, run));
    let kept = (scope.plan[product.rhs.buffer].dtype != DType::F32).then(|| Panels::kept(scope));

    division.for_blocks(scope, site, share, product, |site, block| {
        let row_site = |row: Value<'f>| site.with_flat(&product.rows, scope.bind(block.first_row + row, rows));
        f.for_range(0, block.is_new.select(block.rows, 0), |row| {
            let entries = table.offset(row * scope.value(taps), Kind::Ptr);
            for_taps(scope, &row_site(row), tap_vars, Dim::ZERO, &|site, tap| {
                let address = scope.pointer(&product.lhs, &site.at);
                let padding = scope.guard(&product.lhs, &site.at).zip(zeros);
                entries.set_element(
                    scope.value(tap),
                    padding.map_or(address, |(exists, zeros)| exists.select(address, zeros)),
                );
            });
        });
        let panels = panels_of(scope, site, product);
        f.for_range(block.strips[0], block.strips[1], |strip| {
            let [panels, next_strip] =
                [strip, block.strip_after(strip)].map(|strip| panels.skip_panels(strip * target.tile_panels as i64));
            scope.repeat(slices, |slice| {
                let position = unflatten(slice, &[groups, pieces]);
                let (first_tap, skip) = (position[0] * group_taps, position[1] * piece_terms);
                let count = |size: Dim, total: Dim, start: Dim| scope.value(size.min(total - start).max(0));
                let (slice_taps, terms) = (count(group_taps, taps, first_tap), count(piece_terms, run, skip));
                let panels = panels.skip_terms(scope.value(first_tap * run + skip));
                let is_last = scope.value(slice + 1).equal(scope.value(slices));
                let next = next_strip.or_else(is_last, panels.skip_terms(slice_taps * terms));
                let (panels, next, kept) = codes.zip(kept).map_or((panels, next, kept), |(codes, kept)| {
                    let [first, count, next] = [strip, f.int(1), block.strip_after(strip)];
                    let panels = [first, count, next].map(|strips| strips * target.tile_panels as i64);
                    codes.decode(panels, scope.value(skip), terms, kept);
                    (kept, kept, None)
                });
                block.for_tiles(|number, first_row, height| {
                    // With one slice, every tile can use the same few lines for its sums.
                    let sums = if slices == Dim::ONE { sums } else { sums.offset(first_row * width, Kind::F32) };
                    let (table_stride, resume) = (scope.value(taps), scope.value(slice));
                    let table = table.offset(first_row * table_stride + scope.value(first_tap), Kind::Ptr);
                    let prefetch = Prefetch::share(next, slice_taps * terms, number, block.tiles);
                    let left = Runs { rows: height, taps: slice_taps, table, table_stride, skip: scope.value(skip) };
                    f.if_then(is_last, || {
                        f.for_range(0, height, |row| {
                            prefetch_row(scope, &row_site(first_row + row), product, strip * width)
                        });
                    });
                    let (tile, first) = (Tile { left, terms, panels, sums, resume, prefetch }, strip * width);
                    let in_place = || tile.call(scope, columns, first);
                    match kept {
                        None => in_place(),
                        Some(kept) => f.if_else(block.tiles.equal(1), in_place, || {
                            let from_kept = || Tile { panels: kept, ..tile }.call(scope, columns, first);
                            f.if_else(
                                number.equal(0),
                                || tile.call_and_keep(scope, columns, first, kept, None),
                                from_kept,
                            );
                        }),
                    }
                    f.if_then(is_last, || {
                        f.for_range(0, height, |row| {
                            let sums = sums.offset(row * width, Kind::F32);
                            finish_row(scope, &row_site(first_row + row), product, strip * width, sums);
                        });
                    });
                });
            });
        });
    })
}

/// Runs `body` inside loops over `vars`, with the number of the tap that they have reached.
pub fn for_taps(scope: &Scope, site: &Site, vars: &[usize], tap: Dim, body: &dyn Fn(&Site, Dim)) {
    let Some((&var, inner)) = vars.split_first() else { return body(site, tap) };
    let extent = site.volume(&[var]);
    scope.repeat(extent, |at| for_taps(scope, &site.with(var, at), inner, tap * extent + at, body));
}
