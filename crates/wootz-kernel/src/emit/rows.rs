//! The template for a product of one or a few rows with weights, as in a decoding step.
//!
//! Such a product waits for memory, and one core fetches several distant streams much faster than it does one. With
//! weights that are in cache, it waits for each addition instead. So the strips are divided into a few runs, and an item
//! takes one strip from each. Together they fill the registers.

use wootz_graph::Dim;

use super::codes::Codes;
use super::product::{finish_row, panels_of, piece_terms};
use super::scope::Scope;
use super::tile::{load_floats, strip_width};
use super::{Share, Site};
use crate::loops::{Cache, Cell, Kind, Value};
use crate::plan::{PANEL, Product};

/// With more rows, the register tile makes up for decoding.
const MAX_CODED_ROWS: i64 = 4;
/// Smaller floats take less time than their launch does, so more code for them would gain little.
const MIN_FLOAT_BYTES: u64 = 8 << 10;
/// One row against smaller floats is too little work for several threads.
const MIN_SHARED_FLOAT_BYTES: u64 = 128 << 10;
/// Sums that are in progress at once, which hides the latency of adding.
const VECTORS: i64 = 8;
/// How far ahead of its reads each stream prefetches, in bytes.
const LOOK_AHEAD: i64 = 1024;

/// One vector of columns.
#[derive(Clone, Copy)]
pub struct Column<'f> {
    /// The start of its panel.
    pub panel: Value<'f>,
    /// Its first column, within the panel.
    pub first: usize,
    /// Where its sums go.
    pub sums: Value<'f>,
}

/// How far to prefetch beyond byte `offset` of a panel of `panel_bytes`. Past the panel's end, that leads into the panel
/// that takes its place in the next strip, since its own neighbours are being read along with it.
pub fn look_ahead<'f>(scope: &Scope<'f>, offset: Value<'f>, panel_bytes: i64) -> Value<'f> {
    let (near, others) = (LOOK_AHEAD.min(panel_bytes), (scope.target.tile_panels as i64 - 1) * panel_bytes);
    if others == 0 {
        scope.f.int(LOOK_AHEAD)
    } else {
        offset.less(panel_bytes - near).select(scope.f.int(near), near + others)
    }
}

/// The most rows for which `product` should use this template, unless it never should.
pub fn limit(scope: &Scope, site: &Site, product: &Product) -> Option<i64> {
    let (stage, weight) = (site.stage, scope.plan.weight(&product.rhs)?);
    let limit = match weight.matrix() {
        Some(_) => (!scope.plan.is_strict).then_some(MAX_CODED_ROWS)?,
        None => (weight.stored_bytes() >= MIN_FLOAT_BYTES).then_some(1)?,
    };
    let is_one_run = stage.extents[..product.taps].iter().all(|&taps| taps == Dim::ONE);
    let least_rows = product.rows.iter().filter_map(|&var| stage.shape[var].as_fixed()).fold(1, i64::saturating_mul);
    (is_one_run && product.lhs.guards.is_empty() && product.batch.is_empty() && least_rows <= limit).then_some(limit)
}

/// Writes the product, which has at most `limit` rows, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product, limit: i64) -> Dim {
    let (f, target, width) = (scope.f, scope.target, strip_width(scope.target));
    let count = |width: i64| site.stage.shape[product.column].ceil_div(width).constant_term();
    let (strips, last_panel) = (count(width), count(PANEL as i64) - 1);
    let floats = scope.plan.weight(&product.rhs).filter(|weight| weight.matrix().is_none());
    let is_shared = floats.is_none_or(|floats| floats.stored_bytes() >= MIN_SHARED_FLOAT_BYTES);
    let streams = streams(strips, VECTORS * target.lanes as i64 / width, is_shared);
    let (items, sums) = ((strips + streams - 1) / streams, scope.scratch((streams * width * 4).into()));

    let [.., previous] = f.parameters::<5>();
    let (begin, end, previous) = match share {
        Share::Items(begin, end) => (begin, end, previous),
        Share::All => (f.int(0), f.int(items), f.int(-1)),
    };
    let for_rows = |body: &dyn Fn(&Site, Value<'f>)| {
        scope.repeat(site.volume(&product.rows), |row| body(&site.with_flat(&product.rows, row), scope.value(row)));
    };
    let codes = Codes::of(scope, site, product).map(|codes| codes.with_rows(limit));
    if let Some(codes) = codes {
        f.if_then(previous.less(0), || {
            for_rows(&|site, row| codes.prepare(row, scope.pointer(&product.lhs, &site.at)))
        });
    }
    let (start, panel_bytes) = (scope.pointer(&product.rhs, &site.at), product.panel_bytes(scope.plan));
    f.for_range(begin, end, |item| {
        // A column beyond the last panel reads that one, and is never stored.
        let column = |place: i64| {
            let panel = (item + place / width * items) * (width / PANEL as i64) + place % width / PANEL as i64;
            let panel = start.offset(panel.at_most(last_panel) * scope.value(panel_bytes), Kind::I8).opaque();
            Column { panel, first: place as usize % PANEL, sums: sums.offset(place, Kind::F32) }
        };
        let columns: Vec<Column> = (0..streams * width).step_by(target.lanes).map(column).collect();
        for_rows(&|site, row| {
            match codes {
                Some(codes) => codes.multiply(row, &columns),
                None => multiply_floats(scope, site, product, &columns),
            }
            f.for_range(0, streams, |stream| {
                let (strip, sums) = (item + stream * items, sums.offset(stream * width, Kind::F32));
                f.if_then(strip.less(strips), || finish_row(scope, site, product, strip * width, sums));
            });
        });
    });
    items.into()
}

/// Up to `most` streams. A few less may give an even number of items, which threads share better.
fn streams(strips: i64, most: i64, is_shared: bool) -> i64 {
    let cost = |&streams: &i64| (strips + 2 * streams - 1) / (2 * streams) * streams;
    let fewer = (most * 3 + 3) / 4;
    if is_shared && cost(&fewer) * 20 < cost(&most) * 19 { fewer } else { most }.min(strips)
}

/// Sums in the same slices as the register tile does, so that a row gives the same bits either way.
fn multiply_floats<'f>(scope: &Scope<'f>, site: &Site, product: &Product, columns: &[Column<'f>]) {
    let (f, target, dtype) = (scope.f, scope.target, panels_of(scope, site, product).dtype);
    let terms: Dim = site.stage.extents.iter().copied().product();
    let (piece, terms) = (piece_terms(target, terms, 1).constant_term(), scope.value(terms));
    let (row, zero) = (scope.pointer(&product.lhs, &site.at), f.bits(Kind::F32.times(target.lanes), 0));
    f.for_step(0, terms, piece, |first| {
        let sums: Vec<Cell> = columns.iter().map(|_| f.cell(zero)).collect();
        f.for_range(first, (first + piece).at_most(terms), |term| {
            let (x, size) = (row.element(term, Kind::F32), dtype.size() as i64);
            let offset = term * (PANEL as i64 * size);
            let ahead = look_ahead(scope, offset, product.panel_bytes(scope.plan).constant_term());
            for (column, sum) in columns.iter().zip(&sums) {
                let line = column.panel.offset(offset, Kind::I8);
                if column.first == 0 {
                    line.offset(ahead, Kind::I8).prefetch(Cache::L1);
                }
                let weights = load_floats(target, line.offset(column.first as i64 * size, Kind::I8), dtype);
                sum.set(weights.mul_add(x, sum.get()));
            }
        });
        let pairs = || columns.iter().zip(&sums);
        f.if_then(!first.equal(0), || {
            pairs().for_each(|(column, sum)| sum.set(sum.get() + column.sums.load(zero.ty())))
        });
        pairs().for_each(|(column, sum)| column.sums.store(sum.get()));
    });
}
