//! Reads weights that are stored as small integers. [`crate::codes`] gives their layout.
//!
//! Many rows share the cost of decoding: a slice of a strip is decoded to f32, and the register tile reads that.
//! A few rows multiply the raw codes, which takes three instructions for a vector of them. A code is masked where it
//! lies in its word, and its term of the row is divided by that place's power of two beforehand. The zero point and the
//! scale are applied once for each block.

use wootz_graph::DType;

use super::Site;
use super::rows::{Column, look_ahead};
use super::scope::{LINE, Scope};
use super::tile::{Panels, load_floats};
use crate::codes::{Coding, GROUP, Zeros};
use crate::loops::{Cache, Cell, Inst, Kind, Sign, Value};
use crate::plan::{PANEL, Product};

/// The fields of a word that decoding masks in place, between shifts. Each takes registers for a mask and a factor.
const MASKS: usize = 4;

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

    /// The signed bytes of `term` for the vector at `column`, counted from `codes`.
    fn bytes(self, codes: Value<'f>, term: Value<'f>, column: usize) -> Value<'f> {
        let bytes = codes.offset(term * PANEL as i64, Kind::I8).offset(column as i64, Kind::I8);
        bytes.load(Kind::I8.times(self.scope.target.lanes)).convert(Sign::Signed, Kind::I32)
    }

    /// As [`Codes::bytes`], for the words that hold `term`.
    fn words(self, codes: Value<'f>, term: Value<'f>, column: usize) -> Value<'f> {
        let line = codes.offset(term.over(self.coding.word_terms() as i64) * LINE, Kind::I8);
        line.offset(column as i64, Kind::I32).load(Kind::I32.times(self.scope.target.lanes))
    }

    /// Passes `each` the codes of the [`GROUP`] terms at `codes`, in order, with what each must be multiplied by.
    fn unpack(self, codes: Value<'f>, column: usize, mut each: impl FnMut(Value<'f>, f64)) {
        let (f, bits) = (self.scope.f, self.coding.bits);
        if bits == 8 {
            return (0..GROUP as i64).for_each(|term| each(self.bytes(codes, f.int(term), column), 1.0));
        }
        for first in (0..GROUP as i64).step_by(self.coding.word_terms()) {
            let words = self.words(codes, f.int(first), column) ^ (1 << 31);
            for place in 0..self.coding.word_terms() {
                let (shift, rest) = ((place / MASKS * MASKS * bits) as i64, place % MASKS * bits);
                each((words >> shift) & (((1 << bits) - 1) << rest), 1.0 / f64::from(1 << rest));
            }
        }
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
                    let ([scale, zero], mut place) = (self.header(block, column), column as i64);
                    self.unpack(codes, column, |codes, factor| {
                        let steps = codes.convert(Sign::Signed, Kind::F32).mul_add(factor, -zero);
                        out.offset(place, Kind::F32).store(steps * scale);
                        place += PANEL as i64;
                    });
                }
            });
        });
    }

    /// Reserves room for `count` rows that will multiply the raw codes.
    pub fn with_rows(self, count: i64) -> Rows<'s, 'f> {
        let (room, block) = (|elements: i64| self.scope.scratch((elements * 4).into()), self.coding.block as i64);
        let blocks = count * self.blocks();
        Rows { codes: self, terms: room(blocks * block), totals: room(blocks * 2), masks: room(block) }
    }
}

/// A few rows, prepared for multiplying raw codes.
#[derive(Clone, Copy)]
pub struct Rows<'s, 'f> {
    codes: Codes<'s, 'f>,
    /// Each row's terms, divided for their codes' places, with zeros to the end of the last block.
    terms: Value<'f>,
    /// For each block of each row, what a sum starts from, and what it gains for each unit of the zero point.
    totals: Value<'f>,
    /// For each term of a block, the bits of its word that hold its code.
    masks: Value<'f>,
}

impl<'f> Rows<'_, 'f> {
    /// Makes the terms at `source` row number `row`.
    pub fn prepare(self, row: Value<'f>, source: Value<'f>) {
        let Codes { scope, coding, terms, .. } = self.codes;
        let (f, lanes, size, bits) = (scope.f, scope.target.lanes, coding.block as i64, coding.bits as i64);
        let (zero, lane) = (f.bits(Kind::F32.times(lanes), 0), f.pure(Inst::Iota, Kind::I32.times(lanes)));
        let shift = |within: Value<'f>| ((lane + within.convert(Sign::Signed, Kind::I32)) * bits) & 31;
        f.for_step(0, size, lanes as i64, |within| {
            self.masks.offset(within, Kind::I32).store(lane.constant((1 << bits) - 1) << shift(within));
        });
        f.for_range(0, self.codes.blocks(), |number| {
            let ([all, signed], slot) = ([f.cell(zero), f.cell(zero)], row * self.codes.blocks() + number);
            f.for_step(0, size, lanes as i64, |within| {
                let term = number * size + within;
                let left = (f.int(terms) - term).at_most(size).convert(Sign::Signed, Kind::I32);
                let mut x =
                    source.offset(term, Kind::F32).load_masked((terms % size != 0).then(|| lane.less(left)), zero);
                all.set(all.get() - x);
                if bits < 8 {
                    signed.set(signed.get() + shift(within).equal(32 - bits).select(x, 0.0));
                    x = x * ((-shift(within) + 127) << 23).reinterpret(Kind::F32);
                }
                self.terms.offset(slot * size + within, Kind::F32).store(x);
            });
            // The last code of a word reads as half its range too little.
            let (start, gain) = (signed.get() * (1 << (bits - 1)), all.get());
            let totals = match coding.zeros {
                Zeros::Shared(0.0) => vec![start],
                Zeros::Shared(zero) => vec![gain.mul_add(f64::from(zero), start)],
                Zeros::Own(_) => vec![start, gain],
            };
            for (total, place) in totals.into_iter().zip(0..) {
                self.totals.set_element(slot * 2 + place, total.fold_lanes(|a, b| a + b));
            }
        });
    }

    /// Stores the products of row number `row` with `columns`.
    pub fn multiply(self, row: Value<'f>, columns: &[Column<'f>]) {
        let (codes @ Codes { scope, coding, .. }, size) = (self.codes, self.codes.coding.block as i64);
        let (f, vector) = (scope.f, Kind::F32.times(scope.target.lanes));
        columns.iter().for_each(|column| column.sums.store(f.bits(vector, 0)));
        f.for_range(0, codes.blocks(), |number| {
            let block = |column: &Column<'f>| column.panel.offset(number * coding.block_bytes() as i64, Kind::I8);
            let slot = row * codes.blocks() + number;
            let total = |place: i64| self.totals.element(slot * 2 + place, Kind::F32);
            let start = |column: &Column<'f>| match coding.zeros {
                Zeros::Shared(_) => f.cell(total(0).spread(vector.lanes)),
                Zeros::Own(_) => f.cell(codes.header(block(column), column.first)[1].mul_add(total(1), total(0))),
            };
            let sums: Vec<Cell> = columns.iter().map(start).collect();
            let bytes = coding.block_bytes() as i64;
            let ahead = look_ahead(scope, number * bytes, codes.blocks() * bytes);
            for column in columns.iter().filter(|column| column.first == 0) {
                for line in (0..bytes).step_by(LINE as usize) {
                    block(column).offset(ahead, Kind::I8).offset(line, Kind::I8).prefetch(Cache::L1);
                }
            }
            // With several terms in a step, LLVM would keep their words in registers and spill the sums.
            f.for_range(0, size, |term| {
                let (x, mask) =
                    (self.terms.element(slot * size + term, Kind::F32), self.masks.element(term, Kind::I32));
                for (column, sum) in columns.iter().zip(&sums) {
                    let start = block(column).offset(coding.codes_offset() as i64, Kind::I8);
                    let raw = match coding.bits {
                        8 => codes.bytes(start, term, column.first),
                        _ => codes.words(start, term, column.first) & mask,
                    };
                    sum.set(raw.convert(Sign::Signed, Kind::F32).mul_add(x, sum.get()));
                }
            });
            for (column, sum) in columns.iter().zip(&sums) {
                let [scale, _] = codes.header(block(column), column.first);
                column.sums.store(sum.get().mul_add(scale, column.sums.load(vector)));
            }
        });
    }
}
