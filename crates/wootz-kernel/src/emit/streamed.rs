//! The template for a product of a few rows with a long operand, such as a decoding step's keys or values.
//!
//! The operand is cut into a few *streams*, which are read side by side, each once and strictly in order. The
//! processor's prefetcher then fetches them at twice the rate of one stream, and prefetch instructions only slow it.
//! Each vector meets several rows in registers, and any further rows find it in the first-level cache.

use wootz_graph::index::{unflatten, volume};
use wootz_graph::{DType, Dim};

use super::arithmetic::cast;
use super::scope::{Lanes, Scope};
use super::transpose::fold_lines;
use super::{Share, Site};
use crate::loops::{Cell, Kind, Value};
use crate::plan::{Element, Streamed};

const STREAMS: i64 = 4;
/// An item's columns in each stream, when the terms lie side by side.
const STREAM_COLUMNS: i64 = 16;
/// An item's columns, when they lie side by side.
const DENSE_COLUMNS: i64 = 1024;

/// Writes the stage, and returns its number of items. Consecutive ones continue the same streams.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Streamed) -> Dim {
    let (Share::Items(begin, end), stage) = (share, site.stage) else { unreachable!("it shares no loops") };
    let (columns, lanes) = (stage.shape[product.column], scope.target.lanes as i64);
    let (length, width) = match product.pieces {
        None => (columns.ceil_div(STREAMS * lanes) * lanes, STREAM_COLUMNS),
        Some(_) => (columns, DENSE_COLUMNS),
    };
    let matrices = product.batch.iter().map(|&(var, sharers)| stage.shape[var].floor_div(sharers));
    let extents: Vec<Dim> = matrices.chain([product.pieces.unwrap_or(Dim::ONE), length.ceil_div(width)]).collect();
    scope.f.for_range(begin, end, |item| {
        let positions = unflatten(scope.bind(item, volume(&extents)), &extents);
        let bound = |(&position, &extent): (&Dim, &Dim)| scope.bind(scope.value(position), extent);
        let positions: Vec<Dim> = positions.iter().zip(&extents).map(bound).collect();
        let mut site = site.clone();
        product.batch.iter().zip(&positions).for_each(|(&(var, sharers), &at)| site.at[var] = at * sharers);
        let &[.., piece, block] = &positions[..] else { unreachable!("they were added") };
        let first = scope.value(block) * width;
        let span = [first, (first + width).at_most(scope.value(length))];
        match product.pieces {
            None => Matrix::new(scope, site, product).dot_products(span, scope.value(length)),
            Some(pieces) => {
                site.at.push(piece);
                Matrix::new(scope, site, product).weighted_sums(span, piece, pieces);
            }
        }
    });
    volume(&extents)
}

/// One right operand, and the rows that it meets.
struct Matrix<'s, 'f> {
    scope: &'s Scope<'f>,
    /// At the first row.
    site: Site<'s>,
    lhs: &'s Element,
    rhs: &'s Element,
    column: usize,
    term: usize,
    /// The variables that number the rows, and how far each moves. The fixed ones are last.
    rows: Vec<(usize, Dim)>,
    /// The rows in a tile.
    height: i64,
}

impl<'s, 'f> Matrix<'s, 'f> {
    fn new(scope: &'s Scope<'f>, site: Site<'s>, product: &Streamed) -> Self {
        let stage = site.stage;
        let sharers = product.batch.iter().map(|&(var, sharers)| (var, Dim::fixed(sharers)));
        let mut rows: Vec<_> = product.rows.iter().map(|&var| (var, stage.shape[var])).chain(sharers).collect();
        rows.sort_by_key(|(_, extent)| extent.as_fixed().is_some());
        let fixed = rows.iter().filter_map(|(_, extent)| extent.as_fixed()).fold(1, i64::saturating_mul).max(1) as u64;
        // A row takes a register for each stream, and one more.
        let most = ((scope.target.registers - 1) / (STREAMS + 1)) as u64;
        let height = fixed.div_ceil(fixed.div_ceil(most)) as i64;
        let [lhs, rhs] = product.operands.map(|load| &stage.loads[load]);
        Matrix { scope, site, lhs, rhs, column: product.column, term: stage.shape.len(), rows, height }
    }

    /// Runs `body` on the sites of each tile's rows. The last tile may repeat the last row.
    fn for_tiles(&self, body: impl FnOnce(&[Site])) {
        let extents: Vec<Dim> = self.rows.iter().map(|&(_, extent)| extent).collect();
        let count = volume(&extents);
        self.scope.repeat(count.ceil_div(self.height), |tile| {
            let site = |row: i64| {
                let (mut site, row) = (self.site.clone(), tile * self.height + row);
                let row = if count.modulo(self.height) == Dim::ZERO { row } else { row.min(count - 1) };
                for (&(var, _), position) in self.rows.iter().zip(unflatten(row, &extents)) {
                    site.at[var] = site.at[var] + position;
                }
                site
            };
            body(&(0..self.height).map(site).collect::<Vec<_>>());
        });
    }

    /// Lanes beyond the axis's end are zero.
    fn load(&self, element: &Element, site: &Site, lanes: Lanes<'f>) -> Value<'f> {
        let stored = self.scope.load(element, &site.at, Some(lanes), None);
        let value = match self.scope.plan[element.buffer].dtype {
            DType::F16 if self.scope.target.widens_f16 => stored.widen_f16(),
            dtype => cast(stored, dtype, DType::F32),
        };
        match lanes.mask.filter(|_| value.lanes() == 1) {
            Some(mask) => mask.select(value, 0.0),
            None => value.spread(lanes.count),
        }
    }

    /// Computes `start..end` of each stream of `length` columns, each of which has its terms side by side.
    fn dot_products(&self, [start, end]: [Value<'f>; 2], length: Value<'f>) {
        let (scope, f, stage) = (self.scope, self.scope.f, self.site.stage);
        let (lanes, columns, terms) = (scope.target.lanes as i64, stage.shape[self.column], stage.extents[0]);
        let zero = f.bits(Kind::F32.times(lanes as usize), 0);
        // For each row and stream, and each of a vector of columns: the sums in each lane, which are joined together.
        let room = f.stack(zero.ty(), (self.height * STREAMS * lanes) as usize);
        let line = |row: usize, stream: Value<'f>, column: Value<'f>| {
            room.offset(((stream + row as i64 * STREAMS) * lanes + column) * lanes, Kind::F32)
        };
        let sum_lanes = |rows: &[Site], first: Value<'f>, number: Value<'f>| {
            let column = |stream: i64| (length * stream + first + number).at_most(scope.value(columns - 1));
            let site = |stream: i64| self.site.with(self.column, scope.bind(column(stream), columns));
            let streams: Vec<Site> = (0..STREAMS).map(site).collect();
            let totals: Vec<Vec<Cell>> = streams.iter().map(|_| rows.iter().map(|_| f.cell(zero)).collect()).collect();
            scope.for_vectors(terms, f.int(0), scope.value(terms), 2, &|vectors, count| {
                for at in (0..count as i64).map(|copy| vectors.var + copy * lanes) {
                    let left: Vec<_> =
                        rows.iter().map(|row| self.load(self.lhs, &row.with(self.term, at), vectors)).collect();
                    for (stream, totals) in streams.iter().zip(&totals) {
                        let right = self.load(self.rhs, &stream.with(self.term, at), vectors);
                        left.iter().zip(totals).for_each(|(left, total)| total.set(left.mul_add(right, total.get())));
                    }
                }
            });
            for (totals, stream) in totals.iter().zip(0..) {
                totals.iter().enumerate().for_each(|(row, total)| line(row, f.int(stream), number).store(total.get()));
            }
        };
        let finish = |rows: &[Site], first: Value<'f>, stream: Value<'f>| {
            scope.for_vectors(columns, first, (first + lanes).at_most(scope.value(columns)), 1, &|vectors, _| {
                let sites: Vec<Site> = rows.iter().map(|row| row.with(self.column, vectors.var)).collect();
                scope.finish_elements(&sites, Some(vectors), |row| {
                    let lines: Vec<_> =
                        (0..lanes).map(|number| line(row, stream, f.int(number)).load(zero.ty())).collect();
                    Some(fold_lines(&lines, &|a, b| a + b))
                });
            });
        };
        f.for_step(start, end, lanes, |first| {
            self.for_tiles(|rows| {
                f.for_range(0, lanes, |number| sum_lanes(rows, first, number));
                f.for_range(0, STREAMS, |stream| {
                    let first = length * stream + first;
                    f.if_then(first.less(scope.value(columns)), || finish(rows, first, stream));
                });
            });
        });
    }

    /// Sums one of the `pieces` of each stream of terms, for the columns `start..end`, which lie side by side.
    fn weighted_sums(&self, [start, end]: [Value<'f>; 2], piece: Dim, pieces: Dim) {
        let (scope, f, stage) = (self.scope, self.scope.f, self.site.stage);
        let (columns, terms) = (stage.shape[self.column], stage.extents[0]);
        let for_columns = |rows: &[Site], sums: &dyn Fn(&[Site], Lanes<'f>) -> Vec<Value<'f>>| {
            scope.for_vectors(columns, start, end, 1, &|vectors, _| {
                let sites: Vec<Site> = rows.iter().map(|row| row.with(self.column, vectors.var)).collect();
                sites.iter().zip(sums(&sites, vectors)).for_each(|(site, sum)| scope.store(site, Some(vectors), sum));
            });
        };
        // The sums stay in memory, since a pass for each few of them would break up the streams.
        let add = |terms: &[Dim]| {
            self.for_tiles(|rows| {
                let weight = |row: &Site, at: Dim| scope.load(self.lhs, &row.with(self.term, at).at, None, None);
                let weights: Vec<Vec<_>> =
                    terms.iter().map(|&at| rows.iter().map(|row| weight(row, at)).collect()).collect();
                for_columns(rows, &|sites, vectors| {
                    let mut sums: Vec<_> = sites.iter().map(|site| self.load(&stage.store, site, vectors)).collect();
                    for (&at, weights) in terms.iter().zip(&weights) {
                        let right =
                            self.load(self.rhs, &self.site.with(self.column, vectors.var).with(self.term, at), vectors);
                        sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum = weight.mul_add(right, *sum));
                    }
                    sums
                });
            });
        };
        self.for_tiles(|rows| for_columns(rows, &|sites, _| vec![f.bits(Kind::F32.times(1), 0); sites.len()]));

        // One stream fewer leaves registers to spare, and is as quick.
        let streams = STREAMS - 1;
        let length = terms.floor_div(streams);
        let each = length.ceil_div(pieces);
        f.for_range(scope.value(piece * each), scope.value((piece * each + each).min(length)), |first| {
            add(&(0..streams)
                .map(|stream| scope.bind(first + scope.value(length * stream), terms))
                .collect::<Vec<_>>());
        });
        let rest =
            scope.value(piece + 1).equal(scope.value(pieces)).select(scope.value(length * streams), scope.value(terms));
        f.for_range(rest, scope.value(terms), |term| add(&[scope.bind(term, terms)]));
    }
}
