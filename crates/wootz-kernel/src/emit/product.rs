//! The loops around the register tile, for matrix products and direct convolutions.
//!
//! A block of rows stays in the second-level cache while the strips of panels pass over it, and each
//! strip's tiles prefetch the next strip between them. Rows are read in place, through a table of
//! addresses, in which a tap that falls in the padding points at zeros.

use wootz_graph::Dim;
use wootz_graph::index::unflatten;

use super::schedule::{step_cost, unroll};
use super::scope::{LINE, Scope};
use super::tile::{Prefetch, Runs, Tile, strip_width};
use super::{Share, Site};
use crate::loops::{Cache, Kind, Value};
use crate::plan::{PANEL, Place, Product, typical};

/// Fewer rows in a block would fetch the weights too often; more would gain nothing.
const BLOCK_ROWS: [i64; 2] = [64, 128];
/// Items for each thread, so that one which is held up delays the rest only a little.
const ITEMS_PER_THREAD: i64 = 4;

/// How a product's rows and columns are divided into items.
pub struct Division {
    rows: Dim,
    tiles: Dim,
    blocks: Dim,
    strips: Dim,
    /// Items in a block, each with some of the strips.
    parts: Dim,
    /// The most rows that a block can have.
    pub block_rows: i64,
}

/// The work of one item.
pub struct Block<'f> {
    pub first_row: Value<'f>,
    pub rows: Value<'f>,
    pub tiles: Value<'f>,
    pub strips: [Value<'f>; 2],
    first_tile: Value<'f>,
    /// The strip number at which prefetching goes back to the first strip.
    restart: Value<'f>,
    /// Tiles have this many rows, and so many of the first have one more.
    heights: [Value<'f>; 2],
}

impl Division {
    /// Aims at `block_rows` rows in a block, and at no fewer than `wanted` items.
    pub fn new(scope: &Scope, rows: Dim, columns: Dim, block_rows: i64, wanted: Dim) -> Division {
        let height = scope.target.tile_rows as i64;
        let (tiles, strips) = (rows.ceil_div(height), columns.ceil_div(strip_width(scope.target)));
        let block_tiles = (block_rows / height).max(1);
        let blocks = tiles.ceil_div(block_tiles).max(wanted.ceil_div(strips.max(1)).min(tiles)).max(1);
        Division {
            rows,
            tiles,
            blocks,
            strips,
            parts: wanted.ceil_div(blocks).min(strips),
            block_rows: block_tiles * height,
        }
    }

    /// Runs `body` for each item of `share`, and returns the number of items.
    pub fn for_blocks<'f>(
        &self,
        scope: &Scope<'f>,
        site: &Site,
        share: Share<'f>,
        product: &Product,
        body: impl FnOnce(&Site, &Block<'f>),
    ) -> Dim {
        let batch = &product.batch[site.shared.len()..];
        let extents = [site.volume(batch), self.blocks, self.parts];
        let items = extents.iter().copied().product();
        let (begin, end) =
            if let Share::Items(begin, end) = share { (begin, end) } else { (scope.f.int(0), scope.value(items)) };
        scope.f.for_range(begin, end, |item| {
            let position = unflatten(scope.bind(item, items), &extents);
            let piece = |axis: usize, total: Dim| {
                [0, 1].map(|next| {
                    (scope.value(position[axis] + next) * scope.value(total)).over(scope.value(extents[axis]))
                })
            };
            let (rows, tiles, [first_tile, end_tile]) =
                (scope.value(self.rows), scope.value(self.tiles), piece(1, self.tiles));
            let heights = [rows.over(tiles), rows - rows.over(tiles) * tiles];
            let [first_row, end_row] = [first_tile, end_tile].map(|tile| tile * heights[0] + tile.at_most(heights[1]));
            let (rows, tiles, strips) = (end_row - first_row, end_tile - first_tile, piece(2, self.strips));
            let site = site.with_flat(batch, scope.bind(scope.value(position[0]), extents[0]));
            let restart = end_row.equal(scope.value(self.rows)).select(scope.f.int(i64::MAX), scope.value(self.strips));
            body(&site, &Block { first_row, rows, tiles, strips, first_tile, restart, heights });
        });
        items
    }
}

impl<'f> Block<'f> {
    /// The panels that are needed after those of `strip`. The next block starts again with the first
    /// strip. The last block runs on into the next layer's weights, which are stored in order of use.
    pub fn next_strip(&self, panels: Value<'f>, strip: Value<'f>, stride: Value<'f>) -> Value<'f> {
        panels.offset((strip + 1).less(self.restart).select(strip + 1, 0) * stride, Kind::F32)
    }

    /// Runs `body` with each tile's number, its first row within the block, and its height.
    pub fn for_tiles(&self, body: impl FnOnce(Value<'f>, Value<'f>, Value<'f>)) {
        let [height, taller] = self.heights;
        self.tiles.builder().for_range(0, self.tiles, |number| {
            let tile = self.first_tile + number;
            body(
                number,
                tile * height + tile.at_most(taller) - self.first_row,
                tile.less(taller).select(height + 1, height),
            );
        });
    }
}

/// How many items one matrix of the batch should make, for `per_thread` items on each of several threads.
pub fn wanted_items(scope: &Scope, site: &Site, share: Share, product: &Product, per_thread: i64) -> Dim {
    match share {
        Share::All => Dim::ONE,
        Share::Items(..) => {
            let total = scope.threads * per_thread * (scope.threads - 1).min(1);
            total.ceil_div(site.volume(&product.batch).max(1)).max(1)
        }
    }
}

/// A run of `count` zeros.
pub fn zeros<'f>(scope: &Scope<'f>, count: Dim) -> Value<'f> {
    let (zeros, lanes) = (scope.scratch(count * 4), scope.target.lanes);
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
            for line in (0..strip_width(scope.target) * bytes).step_by(LINE as usize) {
                start.offset(line, Kind::I8).prefetch(Cache::L2);
            }
        }
    }
}

/// Applies the epilogue to one row of a strip, whose sums are at `sums` and whose first column is `first`.
pub fn finish_row<'f>(scope: &Scope<'f>, site: &Site, product: &Product, first: Value<'f>, sums: Value<'f>) {
    let (columns, width, lanes) = (site.stage.shape[product.column], strip_width(scope.target), scope.target.lanes);
    let is_full = columns.modulo(width) == Dim::ZERO;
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
            scope.finish_elements(&sites, Some(vectors), |copy| Some(sum(copy).load(Kind::F32.times(lanes))));
        },
    );
}

/// Writes the product, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product) -> Dim {
    let (f, stage, target) = (scope.f, site.stage, scope.target);
    let summed: Vec<usize> = (stage.shape.len()..site.at.len()).collect();
    let tap_vars = &summed[..product.taps];
    let (taps, run) = (site.volume(tap_vars), site.volume(&summed[product.taps..]));
    let (rows, columns, width) = (site.volume(&product.rows), stage.shape[product.column], strip_width(target));

    // The terms are taken in slices: several whole runs, or a piece of one.
    let depth = Dim::fixed(target.tile_depth as i64);
    let pieces = if run.provably_le(depth) { Dim::ONE } else { run.ceil_div(depth).max(1) };
    let groups = taps.ceil_div(depth.floor_div(run.max(1)).max(1)).max(1);
    let (piece_terms, group_taps, slices) = (run.ceil_div(pieces), taps.ceil_div(groups), groups * pieces);

    let fitting = target.l2_bytes as i64 / 3 / (4 * typical(run).max(1));
    let wanted = wanted_items(scope, site, share, product, ITEMS_PER_THREAD);
    let division = Division::new(scope, rows, columns, fitting.clamp(BLOCK_ROWS[0], BLOCK_ROWS[1]), wanted);
    let table = scope.scratch(taps * division.block_rows * 8);
    let sums = scope.scratch((division.block_rows * width * 4).into());
    let zeros = (!product.lhs.guards.is_empty()).then(|| zeros(scope, run));
    let panel_stride = scope.value(product.panel_stride(scope.plan));
    let strip_stride = panel_stride * target.tile_panels as i64;

    division.for_blocks(scope, site, share, product, |site, block| {
        let row_site = |row: Value<'f>| site.with_flat(&product.rows, scope.bind(block.first_row + row, rows));
        f.for_range(0, block.rows, |row| {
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
        let panels = scope.pointer(&product.rhs, &site.at);
        f.for_range(block.strips[0], block.strips[1], |strip| {
            let next_strip = block.next_strip(panels, strip, strip_stride);
            scope.repeat(slices, |slice| {
                let position = unflatten(slice, &[groups, pieces]);
                let (first_tap, skip) = (position[0] * group_taps, position[1] * piece_terms);
                let count = |size: Dim, total: Dim, start: Dim| scope.value(size.min(total - start).max(0));
                let (slice_taps, terms) = (count(group_taps, taps, first_tap), count(piece_terms, run, skip));
                let start = strip * strip_stride + scope.value((first_tap * run + skip) * PANEL as i64);
                let (lines, is_last) =
                    (panels.offset(start, Kind::F32), scope.value(slice + 1).equal(scope.value(slices)));
                let next = is_last.select(next_strip, lines.offset(slice_taps * terms * PANEL as i64, Kind::F32));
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
                    Tile { left, terms, panels: lines, panel_stride, sums, resume, prefetch }.call(
                        scope,
                        columns,
                        strip * width,
                    );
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
fn for_taps(scope: &Scope, site: &Site, vars: &[usize], tap: Dim, body: &dyn Fn(&Site, Dim)) {
    let Some((&var, inner)) = vars.split_first() else { return body(site, tap) };
    let extent = site.volume(&[var]);
    scope.repeat(extent, |at| for_taps(scope, &site.with(var, at), inner, tap * extent + at, body));
}
