//! Products with weights that are stored as small integers. [`crate::codes`] gives their layout.
//!
//! Many rows share the cost of decoding: a slice of a strip is decoded to f32, and the register tile reads that.
//! A few rows multiply the raw codes, which takes three instructions for a vector of them. A code is masked where it
//! lies in its word, and so counts a power of two too much. That factor, the zero point and the scale are then applied
//! once for each block.

use wootz_graph::{DType, Dim};

use super::product::finish_row;
use super::scope::{LINE, Scope};
use super::tile::{Panels, load_floats, strip_width};
use super::{Share, Site};
use crate::codes::{Coding, GROUP, Zeros};
use crate::loops::{Cache, Cell, Kind, Sign, Value};
use crate::plan::{PANEL, Product};

/// With more rows, the register tile makes up for decoding.
pub const FEW_ROWS: i64 = 4;
/// Partial sums for each vector of columns, which hide the latency of adding. It is also the number of masks.
const CHAINS: usize = 4;
/// How far ahead of its reads a row prefetches, in bytes.
const LOOK_AHEAD: i64 = 2048;

/// A product's right operand.
#[derive(Clone, Copy)]
pub struct Codes<'s, 'f> {
    scope: &'s Scope<'f>,
    coding: Coding,
    terms: i64,
    panels: i64,
    start: Value<'f>,
}

impl<'s, 'f> Codes<'s, 'f> {
    /// The right operand of `product`, if it is stored as codes.
    pub fn of(scope: &'s Scope<'f>, site: &Site, product: &Product) -> Option<Self> {
        let matrix = scope.plan.weight(&product.rhs)?.matrix()?;
        let (terms, panels) = (matrix.terms() as i64, matrix.columns().div_ceil(PANEL) as i64);
        Some(Codes { scope, coding: matrix.coding, terms, panels, start: scope.pointer(&product.rhs, &site.at) })
    }

    fn blocks(self) -> i64 {
        (self.terms as usize).div_ceil(self.coding.block) as i64
    }

    fn block(self, panel: Value<'f>, number: Value<'f>) -> Value<'f> {
        self.start.offset((panel * self.blocks() + number) * self.coding.block_bytes() as i64, Kind::I8)
    }

    /// The scales of the vector at `column` of `block`, and its zero points.
    fn header(self, block: Value<'f>, column: usize) -> [Value<'f>; 2] {
        let (f, target) = (self.scope.f, self.scope.target);
        let line = |offset: usize, dtype: DType| {
            load_floats(target, block.offset((offset + column * dtype.size()) as i64, Kind::I8), dtype)
        };
        let zeros = match self.coding.zeros {
            Zeros::Shared(zero) => f.bits(Kind::F32.times(1), zero.to_bits().into()),
            Zeros::Own(dtype) => line(self.coding.zeros_offset(), dtype),
        };
        [line(0, self.coding.scales), zeros]
    }

    /// The codes of `term` for the vector at `column`, counted from `codes`, each times [`Codes::excess`].
    /// `words` holds the last words that were loaded for that vector.
    fn raw(self, codes: Value<'f>, term: usize, column: usize, words: &mut Option<Value<'f>>) -> Value<'f> {
        let (Coding { bits, .. }, lanes) = (self.coding, self.scope.target.lanes);
        let integers = if bits == 8 {
            let bytes = codes.offset((term * PANEL + column) as i64, Kind::I8).load(Kind::I8.times(lanes));
            bytes.convert(Sign::Signed, Kind::I32)
        } else {
            let (line, place) = (term / self.coding.word_terms(), term % self.coding.word_terms());
            let load = || codes.offset((line * PANEL + column) as i64, Kind::I32).load(Kind::I32.times(lanes));
            let word = *words.insert(words.filter(|_| place > 0).unwrap_or_else(load));
            let shifted = if place < CHAINS { word } else { word >> (place / CHAINS * CHAINS * bits) as i64 };
            shifted & (((1 << bits) - 1) << (place % CHAINS * bits))
        };
        integers.convert(Sign::Signed, Kind::F32)
    }

    fn excess(self, term: usize) -> f64 {
        if self.coding.bits == 8 { 1.0 } else { f64::from(1 << (term % CHAINS * self.coding.bits)) }
    }

    /// Writes `terms` terms from `skip`, a multiple of [`GROUP`], of `count` panels from `first` to `kept`.
    /// Meanwhile it prefetches the same terms of the panels from `next`.
    pub fn decode(self, [first, count, next]: [Value<'f>; 3], skip: Value<'f>, terms: Value<'f>, kept: Panels<'f>) {
        let (f, coding, size) = (self.scope.f, self.coding, self.coding.block as i64);
        let ahead = (next - first) * (self.blocks() * coding.block_bytes() as i64);
        f.for_range(0, count.at_most(f.int(self.panels) - first), |panel| {
            f.for_step(0, terms, GROUP as i64, |offset| {
                let (term, out) = (skip + offset, kept.skip_panels(panel).skip_terms(offset).start);
                let block = self.block(first + panel, term.over(size));
                let within = (term - term.over(size) * size) * coding.code_bytes(1) as i64;
                let codes = block.offset(within + coding.codes_offset() as i64, Kind::I8);
                for line in (-(coding.codes_offset() as i64)..coding.code_bytes(GROUP) as i64).step_by(LINE as usize) {
                    codes.offset(ahead, Kind::I8).offset(line, Kind::I8).prefetch(Cache::L2);
                }
                for column in (0..PANEL).step_by(self.scope.target.lanes) {
                    let ([scale, zero], mut words) = (self.header(block, column), None);
                    for term in 0..GROUP {
                        let steps = self.raw(codes, term, column, &mut words).mul_add(1.0 / self.excess(term), -zero);
                        out.offset((term * PANEL + column) as i64, Kind::F32).store(steps * scale);
                    }
                }
            });
        });
    }

    /// Writes the product of at most [`FEW_ROWS`] rows, and returns its number of items, which are strips.
    pub fn multiply_few(self, site: &Site, share: Share<'f>, product: &Product) -> Dim {
        let (scope, f, target) = (self.scope, self.scope.f, self.scope.target);
        let (rows, width) = (site.volume(&product.rows), strip_width(target));
        let strips = site.stage.shape[product.column].ceil_div(width);
        // A row's terms, with zeros to the end of the last block, and then the negated sum of each block.
        let padded = self.blocks() * self.coding.block as i64;
        let length = padded + (self.blocks() as usize).next_multiple_of(PANEL) as i64;
        let (copies, sums) = (scope.scratch((FEW_ROWS * length * 4).into()), scope.scratch((width * 4).into()));
        let for_rows = |body: &dyn Fn(&Site, [Value<'f>; 2])| {
            scope.repeat(rows, |row| {
                let copy = copies.offset(scope.value(row) * length, Kind::F32);
                body(&site.with_flat(&product.rows, row), [copy, copy.offset(padded, Kind::F32)]);
            });
        };
        let [.., previous] = f.parameters::<5>();
        let (begin, end, previous) = match share {
            Share::Items(begin, end) => (begin, end, previous),
            Share::All => (f.int(0), scope.value(strips), f.int(-1)),
        };
        f.if_then(previous.less(0), || {
            for_rows(&|site, copy| self.prepare(scope.pointer(&product.lhs, &site.at), copy))
        });
        f.for_range(begin, end, |strip| {
            let first = strip * target.tile_panels as i64;
            for_rows(&|site, copy| {
                f.for_range(0, f.int(target.tile_panels as i64).at_most(self.panels_from(first)), |panel| {
                    let columns: Vec<usize> = (0..PANEL).step_by(target.lanes).collect();
                    for columns in columns.chunks(2) {
                        self.multiply_row(copy, first + panel, columns, sums.offset(panel * PANEL as i64, Kind::F32));
                    }
                });
                finish_row(scope, site, product, strip * width, sums);
            });
        });
        strips
    }

    /// How many panels there are from the start of a strip on, or at least a strip's worth.
    fn panels_from(self, first: Value<'f>) -> Value<'f> {
        let widest = self.scope.target.tile_panels as i64;
        if self.panels % widest == 0 { first.constant(widest) } else { first.constant(self.panels) - first }
    }

    fn prepare(self, row: Value<'f>, [copy, totals]: [Value<'f>; 2]) {
        let (f, lanes, size) = (self.scope.f, self.scope.target.lanes, self.coding.block as i64);
        let zero = f.bits(Kind::F32.times(lanes), 0);
        f.for_range(0, self.blocks(), |number| {
            let total = f.cell(zero);
            f.for_step(0, size, lanes as i64, |within| {
                let term = number * size + within;
                let exists = (self.terms % size != 0).then(|| {
                    let left = (f.int(self.terms) - term).at_most(size).convert(Sign::Signed, Kind::I32);
                    f.pure(crate::loops::Inst::Iota, Kind::I32.times(lanes)).less(left)
                });
                let x = row.offset(term, Kind::F32).load_masked(exists, zero);
                copy.offset(term, Kind::F32).store(x);
                total.set(total.get() - x);
            });
            totals.set_element(number, total.get().fold_lanes(|a, b| a + b));
        });
    }

    /// Multiplies a prepared row by the vectors at `columns` of `panel`.
    fn multiply_row(self, [row, totals]: [Value<'f>; 2], panel: Value<'f>, columns: &[usize], sums: Value<'f>) {
        let (f, coding) = (self.scope.f, self.coding);
        let zero = f.bits(Kind::F32.times(self.scope.target.lanes), 0);
        let results: Vec<Cell> = columns.iter().map(|_| f.cell(zero)).collect();
        let step = if coding.block.is_multiple_of(2 * GROUP) { 2 * GROUP } else { GROUP };
        f.for_range(0, self.blocks(), |number| {
            let block = self.block(panel, number);
            let start = |&column: &usize| {
                let first = match coding.zeros {
                    Zeros::Shared(0.0) => zero,
                    _ => (self.header(block, column)[1] * totals.element(number, Kind::F32)).spread(zero.lanes()),
                };
                std::array::from_fn(|chain| f.cell(if chain == 0 { first } else { zero }))
            };
            let chains: Vec<[Cell; CHAINS]> = columns.iter().map(start).collect();
            f.for_step(0, coding.block as i64, step as i64, |first| {
                let codes = block.offset(first * coding.code_bytes(1) as i64, Kind::I8);
                let codes = codes.offset(coding.codes_offset() as i64, Kind::I8);
                for line in (-(coding.codes_offset() as i64)..coding.code_bytes(step) as i64).step_by(LINE as usize) {
                    codes.offset(line + std::env::var("LA").map_or(LOOK_AHEAD, |x| x.parse().unwrap()), Kind::I8).prefetch(if std::env::var("L2").is_ok() { Cache::L2 } else { Cache::L1 });
                }
                let row = row.offset(number * coding.block as i64 + first, Kind::F32);
                let mut words = vec![None; columns.len()];
                for term in 0..step {
                    let x = row.element(term as i64, Kind::F32);
                    for ((&column, chains), words) in columns.iter().zip(&chains).zip(&mut words) {
                        let chain = chains[term % CHAINS];
                        chain.set(self.raw(codes, term, column, words).mul_add(x, chain.get()));
                    }
                }
            });
            for ((&column, chains), result) in columns.iter().zip(&chains).zip(&results) {
                let pair = |first: usize| chains[first + 1].get().mul_add(1.0 / self.excess(1), chains[first].get());
                let sum = pair(2).mul_add(1.0 / self.excess(2), pair(0));
                result.set(sum.mul_add(self.header(block, column)[0], result.get()));
            }
        });
        for (&column, result) in columns.iter().zip(results) {
            sums.offset(column as i64, Kind::F32).store(result.get());
        }
    }
}
