//! The template for a product of a few rows with a long operand, such as a decoding step's keys or values.
//!
//! The operand comes from memory once and in order, a little ahead of its use. Each of its vectors meets up to
//! four rows in registers, and any further rows find it in the first-level cache.

use wootz_graph::Dim;
use wootz_graph::index::{unflatten, volume};

use super::scope::{LINE, Lanes, Scope};
use super::transpose::fold_lines;
use super::{Share, Site};
use crate::loops::{Cache, Cell, Kind, Value};
use crate::plan::{Element, Streamed, typical};

const MAX_TILE_ROWS: i64 = 4;
/// Columns in an item, when the terms lie side by side and when the columns do.
const ITEM_COLUMNS: [i64; 2] = [64, 256];
/// How many elements of the operand are on their way from memory.
const AHEAD: i64 = 1024;

/// Writes the stage, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Streamed) -> Dim {
    let (Share::Items(begin, end), stage) = (share, site.stage) else { unreachable!("it shares no loops") };
    let (columns, width) = (stage.shape[product.column], ITEM_COLUMNS[usize::from(product.pieces.is_some())]);
    let matrices = product.batch.iter().map(|&(var, sharers)| stage.shape[var].floor_div(sharers));
    let extents: Vec<Dim> = matrices.chain([product.pieces.unwrap_or(Dim::ONE), columns.ceil_div(width)]).collect();
    scope.f.for_range(begin, end, |item| {
        let positions = unflatten(scope.bind(item, volume(&extents)), &extents);
        let bound = |(&position, &extent): (&Dim, &Dim)| scope.bind(scope.value(position), extent);
        let positions: Vec<Dim> = positions.iter().zip(&extents).map(bound).collect();
        let mut site = site.clone();
        product.batch.iter().zip(&positions).for_each(|(&(var, sharers), &at)| site.at[var] = at * sharers);
        let &[.., piece, block] = &positions[..] else { unreachable!("they were added") };
        let first = scope.value(block) * width;
        let span = [first, (first + width).at_most(scope.value(columns))];
        match product.pieces {
            None => Matrix::new(scope, site, product).dot_products(span),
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
    /// The rows, and the vectors for each, that are summed side by side.
    height: i64,
    breadth: usize,
}

impl<'s, 'f> Matrix<'s, 'f> {
    fn new(scope: &'s Scope<'f>, site: Site<'s>, product: &Streamed) -> Self {
        let (stage, target) = (site.stage, scope.target);
        let sharers = product.batch.iter().map(|&(var, sharers)| (var, Dim::fixed(sharers)));
        let mut rows: Vec<_> = product.rows.iter().map(|&var| (var, stage.shape[var])).chain(sharers).collect();
        rows.sort_by_key(|(_, extent)| extent.as_fixed().is_some());
        let fixed = rows.iter().filter_map(|(_, extent)| extent.as_fixed()).product::<i64>().max(1) as u64;
        let height = fixed.div_ceil(fixed.div_ceil(MAX_TILE_ROWS as u64)) as i64;
        let breadth = (1 << ((target.registers() - height - 1) / height).ilog2()).min(target.lanes);
        let [lhs, rhs] = product.operands.map(|load| &stage.loads[load]);
        Matrix { scope, site, lhs, rhs, column: product.column, term: stage.shape.len(), rows, height, breadth }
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

    /// How many steps along the operand's outer axis to fetch ahead, if its `inner` one is read in vectors.
    fn lead(&self, inner: usize) -> i64 {
        (AHEAD / typical(self.site.stage.var_extents()[inner]).max(1)).max(self.scope.target.lanes as i64)
    }

    /// Adds the product of each of `left` with vector `number` of the right operand to its total.
    fn add(&self, totals: &[Vec<Cell<'f>>], left: &[Value<'f>], number: usize, site: &Site, lanes: Lanes<'f>) {
        let right = self.scope.load(self.rhs, &site.at, Some(lanes), None).spread(lanes.count);
        for (totals, &left) in totals.iter().zip(left) {
            let (old, new) = (totals[number].get(), left.mul_add(right, totals[number].get()));
            totals[number].set(lanes.mask.map_or(new, |mask| mask.select(new, old)));
        }
    }

    fn prefetch(&self, site: &Site) {
        self.scope.pointer(self.rhs, &site.at).prefetch(Cache::L2);
    }

    /// Computes the columns `start..end`, each of which has its terms side by side.
    fn dot_products(&self, [start, end]: [Value<'f>; 2]) {
        let (scope, f, stage) = (self.scope, self.scope.f, self.site.stage);
        let (lanes, columns, terms) = (scope.target.lanes, stage.shape[self.column], stage.extents[0]);
        let (zero, lead) = (f.bits(Kind::F32.times(lanes), 0), self.lead(self.term));
        // For each row, and each column of a vector of results: the sums in each lane, which are joined together.
        let room = f.stack(zero.ty(), self.height as usize * lanes);
        let line =
            |row: usize, column: Value<'f>| room.offset((column + (row * lanes) as i64) * lanes as i64, Kind::F32);
        let partial_sums = |rows: &[Site], first: Value<'f>, offset: Value<'f>, is_full: bool| {
            let column = |number: usize| match first + offset + number as i64 {
                _ if is_full => scope.bind(first + offset, columns) + number as i64,
                column => scope.bind(column.at_most(scope.value(columns - 1)), columns),
            };
            let sites: Vec<Site> =
                (0..self.breadth).map(|number| self.site.with(self.column, column(number))).collect();
            let totals: Vec<Vec<Cell>> = rows.iter().map(|_| sites.iter().map(|_| f.cell(zero)).collect()).collect();
            scope.for_vectors(terms, f.int(0), scope.value(terms), LINE as usize / 4 / lanes, &|vectors, count| {
                for site in &sites {
                    let at = scope.bind(vectors.first(), terms);
                    self.prefetch(&site.with(self.term, at).with(self.column, site.at[self.column] + lead));
                }
                for at in (0..count).map(|copy| vectors.var + (copy * lanes) as i64) {
                    let left = |row: &Site| scope.load(self.lhs, &row.with(self.term, at).at, Some(vectors), None);
                    let left: Vec<Value> = rows.iter().map(left).collect();
                    for (number, site) in sites.iter().enumerate() {
                        self.add(&totals, &left, number, &site.with(self.term, at), vectors);
                    }
                }
            });
            for (row, totals) in totals.iter().enumerate() {
                totals.iter().zip(0..).for_each(|(total, number)| line(row, offset + number).store(total.get()));
            }
        };
        scope.for_vectors(columns, start, end, 1, &|vectors, _| {
            self.for_tiles(|rows| {
                f.for_step(0, lanes as i64, self.breadth as i64, |offset| {
                    partial_sums(rows, vectors.first(), offset, vectors.mask.is_none());
                });
                let sites: Vec<Site> = rows.iter().map(|row| row.with(self.column, vectors.var)).collect();
                scope.finish_elements(&sites, Some(vectors), |row| {
                    let lines: Vec<_> =
                        (0..lanes as i64).map(|number| line(row, f.int(number)).load(zero.ty())).collect();
                    Some(fold_lines(&lines, &|a, b| a + b))
                });
            });
        });
    }

    /// Sums one of the `pieces` of the terms for the columns `start..end`, which lie side by side.
    fn weighted_sums(&self, [start, end]: [Value<'f>; 2], piece: Dim, pieces: Dim) {
        let (scope, f, stage) = (self.scope, self.scope.f, self.site.stage);
        let (lanes, columns, terms) = (scope.target.lanes, stage.shape[self.column], stage.extents[0]);
        let length = terms.ceil_div(pieces);
        let (first, last) = (scope.value(piece * length), scope.value((piece * length + length).min(terms)));
        let breadth = self.breadth.min(1 << (typical(columns) as usize / lanes).max(1).ilog2());
        let lead = self.lead(self.column);
        // The terms are taken a few at a time, so that all their columns are used while they are in the cache.
        f.for_step(first, last, lead, |run| {
            self.for_tiles(|rows| {
                scope.for_vectors(columns, start, end, breadth, &|vectors, count| {
                    let sums: Vec<Vec<Site>> =
                        rows.iter().map(|row| scope.unrolled(row, self.column, vectors, count)).collect();
                    let so_far = |site: &Site| {
                        let sum = scope.load(&stage.store, &site.at, Some(vectors), None).spread(lanes);
                        f.cell(run.equal(first).select(sum.constant(0), sum))
                    };
                    let totals: Vec<Vec<Cell>> = sums.iter().map(|row| row.iter().map(so_far).collect()).collect();
                    f.for_range(run, (run + lead).at_most(last), |term| {
                        let at = scope.bind(term, terms);
                        let left = |row: &Site| scope.load(self.lhs, &row.with(self.term, at).at, None, None);
                        let left: Vec<Value> = rows.iter().map(left).collect();
                        let (site, column) = (self.site.with(self.term, at), scope.bind(vectors.first(), columns));
                        for skip in (0..(count * lanes) as i64).step_by(LINE as usize / 4) {
                            self.prefetch(&site.with(self.term, at + lead).with(self.column, column + skip));
                        }
                        for (number, site) in scope.unrolled(&site, self.column, vectors, count).iter().enumerate() {
                            self.add(&totals, &left, number, site, vectors);
                        }
                    });
                    for (site, total) in sums.iter().flatten().zip(totals.iter().flatten()) {
                        scope.store(site, Some(vectors), total.get());
                    }
                });
            });
        });
    }
}
