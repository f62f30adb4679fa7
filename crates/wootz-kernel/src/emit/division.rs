//! Divides a product into items: blocks of rows, each against some of the strips of columns.
//!
//! Tiles are as equal in height as they can be, so none of several is less than half as tall as the tallest.

use wootz_graph::Dim;
use wootz_graph::index::unflatten;

use super::scope::Scope;
use super::tile::strip_width;
use super::{Share, Site};
use crate::loops::Value;
use crate::plan::Product;

/// How a product's rows and columns are divided into items.
#[derive(Clone, Copy)]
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
    /// False if the thread's last item had the same rows, so that what it prepared of them is still in scratch memory.
    pub is_new: Value<'f>,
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

    /// As few items as keep all threads equally busy, for a product that prepares its rows in each item.
    pub fn even(scope: &Scope, share: Share, rows: Dim, columns: Dim, block_rows: i64) -> Division {
        let alone = Division::new(scope, rows, columns, block_rows, Dim::ONE);
        let Share::Items(..) = share else { return alone };
        let (threads, Division { tiles, blocks, strips, .. }) = (scope.threads, alone);
        let below = |a: Dim, b: Dim| (b - a).max(0).min(1);
        // A few threads would wait long for the one with an extra strip.
        let is_uneven = strips.modulo(threads).min(1) * below(strips, threads * 6) * below(threads, strips.min(5));
        let parts = (strips.min(threads) * below(blocks, threads) * (Dim::ONE - is_uneven)).max(1);
        let together = threads.floor_div(parts).max(1);
        Division { blocks: (blocks.ceil_div(together) * together).min(tiles).max(1), parts, ..alone }
    }

    /// The same blocks, with an item for each strip if there are threads to share them. One that is held up then
    /// delays the rest the least. This is for templates that heed [`Block::is_new`].
    pub fn by_strips(self, scope: &Scope, share: Share) -> Division {
        let Share::Items(..) = share else { return self };
        Division { parts: (self.strips * (scope.threads - 1).min(1)).max(self.parts), ..self }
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
        let batch = &product.batch;
        let extents = [site.volume(batch), self.blocks, self.parts];
        let items = extents.iter().copied().product();
        let (begin, end) =
            if let Share::Items(begin, end) = share { (begin, end) } else { (scope.f.int(0), scope.value(items)) };
        let [.., previous] = scope.f.parameters::<5>();
        let block_of = |item: Value<'f>| item.over(scope.value(self.parts));
        let prepared = scope.f.cell(match share {
            Share::Items(..) => previous.less(0).select(previous, block_of(previous)),
            Share::All => scope.f.int(-1),
        });
        scope.f.for_range(begin, end, |item| {
            let is_new = !prepared.get().equal(block_of(item));
            prepared.set(block_of(item));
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
            body(&site, &Block { first_row, rows, tiles, strips, is_new, first_tile, restart, heights });
        });
        items
    }
}

impl<'f> Block<'f> {
    /// The strip that is needed after `strip`. The next block starts again with the first. The last block runs on
    /// into the next layer's weights, which are stored in order of use.
    pub fn strip_after(&self, strip: Value<'f>) -> Value<'f> {
        (strip + 1).less(self.restart).select(strip + 1, 0)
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
