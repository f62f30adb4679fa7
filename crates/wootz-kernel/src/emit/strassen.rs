//! One level of Strassen's algorithm around the register tile: seven products of halves in place of eight.
//!
//! The halves are the even and odd rows of one sample, the first and last terms, and two neighbouring strips.
//! A block's rows are combined once, into scratch memory. The weights are combined by the first tile that reads them,
//! so they are stored as for a plain product.
//!
//! Invariant: a row affects its partner in rounding alone. Each is scaled to about the same norm by a power of two,
//! and one that is not finite is left out, and gives NaN. The columns of the second strip are likewise scaled to their
//! partners' norms, or the smaller column would have the larger one's error.

use wootz_graph::index::unflatten;
use wootz_graph::{DType, Dim};

use super::codes::Codes;
use super::division::{Block, Division};
use super::product::{finish_row, panels_of, prefetch_row};
use super::scope::Scope;
use super::tile::{Addend, Panels, Prefetch, Runs, Tile, strip_width};
use super::{Share, Site};
use crate::loops::{Kind, Value};
use crate::plan::{Element, PANEL, Product};

/// A quarter of a matrix: top left, top right, bottom left, bottom right.
type Quarters = [i64; 4];

/// One of the seven products.
struct Part {
    /// The factor of each quarter of the left operand.
    left: Quarters,
    /// A quarter of the weights, another, and the factor of that.
    right: [i64; 3],
    /// Its factor in each quarter of the result.
    result: Quarters,
    /// The quarter to prefetch meanwhile, with 4 and 5 for the next slice's. Then which share of it, of how many.
    ahead: [i64; 3],
}

/// In an order that needs the quarters of the weights one after another.
const PARTS: [Part; 7] = [
    Part { left: [0, 0, 1, 1], right: [0, 0, 0], result: [0, 0, 1, -1], ahead: [3, 0, 2] },
    Part { left: [-1, 0, 1, 0], right: [0, 1, 1], result: [0, 0, 0, 1], ahead: [3, 1, 2] },
    Part { left: [1, 0, 0, 0], right: [1, 3, -1], result: [0, 1, 0, 1], ahead: [2, 0, 2] },
    Part { left: [1, 1, 0, 0], right: [3, 3, 0], result: [-1, 1, 0, 0], ahead: [2, 1, 2] },
    Part { left: [1, 0, 0, 1], right: [0, 3, 1], result: [1, 0, 0, 1], ahead: [4, 0, 2] },
    Part { left: [0, 1, 0, -1], right: [2, 3, 1], result: [1, 0, 0, 0], ahead: [4, 1, 2] },
    Part { left: [0, 0, 0, 1], right: [2, 0, -1], result: [1, 0, 1, 0], ahead: [5, 0, 1] },
];

/// The most pairs of rows in a block.
const BLOCK_PAIRS: i64 = 66;
const EXPONENT: i64 = 0xff << 23;
const ONE: i64 = 127 << 23;
/// The bits of the greatest power of two whose inverse is normal.
const GREATEST_POWER: i64 = 253 << 23;

struct Halves<'s, 'f> {
    scope: &'s Scope<'f>,
    product: &'s Product,
    samples: Dim,
    sample_rows: Dim,
    /// Terms in a half, and in a slice of it.
    terms: i64,
    slice_terms: i64,
    block_pairs: i64,
    /// The left factors, as `[slice][part][pair][term]`.
    factors: Value<'f>,
    /// For each row, what undoes its scaling.
    scales: Value<'f>,
    /// The seven products of a strip, as `[part][pair][column]`.
    sums: Value<'f>,
    /// What each column of the second strip is scaled by.
    gains: Value<'f>,
}

/// Writes the product, and returns its number of items. Each sample has `sample_rows` rows, which fill two tiles.
pub fn emit<'f>(
    scope: &Scope<'f>,
    site: &Site,
    share: Share<'f>,
    product: &Product,
    column_squares: &Element,
    sample_rows: Dim,
) -> Dim {
    let (f, stage, target, width) = (scope.f, site.stage, scope.target, strip_width(scope.target));
    let terms = stage.extents.iter().copied().product::<Dim>().constant_term() / 2;
    let slices = (terms as u64).div_ceil(target.tile_depth as u64) as i64;
    let slice_terms = (terms as u64).div_ceil(slices as u64).next_multiple_of(PANEL as u64) as i64;
    let samples = if product.rows[0] == 0 { stage.shape[0] } else { Dim::ONE };
    let (pairs, columns) = (samples * sample_rows.ceil_div(2), stage.shape[product.column].floor_div(2));
    let division = Division::even(scope, share, pairs, columns, BLOCK_PAIRS).by_strips(scope, share);
    let block_pairs = division.block_rows;
    let halves = Halves {
        scope,
        product,
        samples,
        sample_rows,
        terms,
        slice_terms,
        block_pairs,
        factors: scope.scratch((slices * 7 * block_pairs * slice_terms * 4).into()),
        scales: scope.scratch((block_pairs * 8).into()),
        sums: scope.scratch((7 * (block_pairs + 1) * width * 4).into()),
        gains: scope.scratch((width * 4).into()),
    };
    let column_factors = scope.scratch((width * 4).into());
    let (table, kept) = (scope.scratch((block_pairs * 8).into()), Panels::kept(scope));
    // Codes are decoded once for all the parts, a slice of each quarter at a time.
    let codes = Codes::of(scope, site, product).map(|codes| (codes, Panels::room(scope, 4)));

    division.for_blocks(scope, site, share, product, |site, block| {
        f.for_range(0, block.is_new.select(block.rows, 0), |pair| {
            table.set_element(pair, halves.factors.offset(pair * slice_terms, Kind::F32));
            halves.combine_rows(site, block, pair);
        });
        let weights = panels_of(scope, site, product);
        let half_panels = |strip: Value<'f>| {
            (scope.value(columns.floor_div(PANEL as i64)) - strip * target.tile_panels as i64)
                .at_most(target.tile_panels as i64)
        };
        let first_panel = |strip: Value<'f>, quarter: Value<'f>| {
            strip * (2 * target.tile_panels as i64) + (quarter & 1) * half_panels(strip)
        };
        let first_term = |slice: Value<'f>, quarter: Value<'f>| (quarter >> 1) * terms + slice * slice_terms;
        let quarter = |strip: Value<'f>, slice: Value<'f>, quarter: Value<'f>| match codes {
            Some((_, decoded)) => decoded.skip_panels(quarter * target.tile_panels as i64),
            None => weights.skip_panels(first_panel(strip, quarter)).skip_terms(first_term(slice, quarter)),
        };
        f.for_range(block.strips[0], block.strips[1], |strip| {
            let (squares, half_columns) = (scope.pointer(column_squares, &site.at), half_panels(strip) * PANEL as i64);
            halves.set_gains(squares.offset(strip * (2 * width), Kind::F32), half_columns);
            f.for_range(0, slices, |slice| {
                let (count, is_last) =
                    ((f.int(terms) - slice * slice_terms).at_most(slice_terms), slice.equal(slices - 1));
                let (next_strip, next_slice) =
                    (is_last.select(block.strip_after(strip), strip), is_last.select(f.int(0), slice + 1));
                if let Some((codes, _)) = codes {
                    f.for_range(0, 4, |number| {
                        let [first, next] = [strip, block.strip_after(strip)].map(|strip| first_panel(strip, number));
                        let (skip, kept) = (first_term(slice, number), quarter(strip, slice, number));
                        codes.decode([first, half_panels(strip), next], skip, count, kept);
                    });
                }
                f.for_range(0, 7, |part| {
                    let [own, other, factor] = [0, 1, 2].map(|field| look_up(part, |part| part.right[field]));
                    let [ahead, turn, turns] = [0, 1, 2].map(|field| look_up(part, |part| part.ahead[field]));
                    let next =
                        quarter(strip, slice, ahead).or_else(ahead.less(4), quarter(next_strip, next_slice, ahead - 4));
                    let (panels, finishes) = (quarter(strip, slice, own), is_last & part.equal(6));
                    let is_ready = if panels.dtype == DType::F32 { factor.equal(0) } else { is_last.constant(0) };
                    block.for_tiles(|number, first_pair, rows| {
                        let for_pairs = |body: &dyn Fn(Value<'f>)| {
                            f.if_then(finishes, || f.for_range(first_pair, first_pair + rows, body));
                        };
                        for_pairs(&|pair| {
                            halves.for_strips(site, block, pair, strip, &|site, first, _| {
                                prefetch_row(scope, site, product, first)
                            });
                        });
                        let (one, skip) = (f.int(1), (slice * 7 + part) * (block_pairs * slice_terms));
                        let tile = Tile {
                            left: Runs {
                                rows,
                                taps: one,
                                table: table.offset(first_pair, Kind::Ptr),
                                table_stride: one,
                                skip,
                            },
                            terms: count,
                            panels,
                            sums: halves.sums_of(part, first_pair),
                            resume: slice,
                            prefetch: Prefetch::share(
                                next,
                                f.int(slice_terms),
                                turn * block.tiles + number,
                                turns * block.tiles,
                            ),
                        };
                        let prepare = || {
                            let factor = factor.convert(crate::loops::Sign::Signed, Kind::F32);
                            let is_one_strip = ((own ^ other) & 1).equal(0);
                            f.for_step(0, half_columns, target.lanes as i64, |column| {
                                let gain = halves.gain(column);
                                let gain = is_one_strip.select(gain.constant(1.0), gain);
                                column_factors.offset(column, Kind::F32).store(gain * factor);
                            });
                            let addend = Addend { start: quarter(strip, slice, other).start, factors: column_factors };
                            tile.call_and_keep(scope, columns, strip * width, kept, Some(addend));
                        };
                        let panels = kept.or_else(!is_ready, panels);
                        f.if_else(number.equal(0) & !is_ready, prepare, || {
                            Tile { panels, ..tile }.call(scope, columns, strip * width)
                        });
                        for_pairs(&|pair| halves.finish(site, block, pair, strip, half_columns));
                    });
                });
            });
        });
    })
}

/// A field of the part with this `number`.
fn look_up<'f>(number: Value<'f>, field: impl Fn(&Part) -> i64) -> Value<'f> {
    let nibbles = PARTS.iter().rev().fold(0, |nibbles, part| nibbles << 4 | (field(part) + 8));
    ((number.constant(nibbles) >> (number * 4)) & 15) - 8
}

/// The inverse of the power of two with these bits.
fn inverse(power: Value<'_>) -> Value<'_> {
    (-power + 2 * ONE).reinterpret(Kind::F32)
}

/// The ratio of two norms to the nearest power of two, as a difference of exponents, from the bits of their squares.
fn log_ratio<'f>(first: Value<'f>, second: Value<'f>) -> Value<'f> {
    // A float's bits are nearly its logarithm.
    ((first >> 1) - (second >> 1) + (1 << 22)) & (-1 << 23)
}

/// The sum of `terms`, each with a factor of -1, 0 or 1. Some factor is 1.
fn signed_sum<'f>(terms: impl Iterator<Item = (i64, Value<'f>)>) -> Value<'f> {
    let mut terms: Vec<_> = terms.filter(|&(factor, _)| factor != 0).collect();
    terms.sort_by_key(|&(factor, _)| -factor);
    terms[1..].iter().fold(terms[0].1, |sum, &(factor, term)| if factor > 0 { sum + term } else { sum - term })
}

impl<'f> Halves<'_, 'f> {
    /// The number of the first row of the block's `pair`, and how many rows that has.
    fn rows_of(&self, block: &Block<'f>, pair: Value<'f>) -> (Value<'f>, Value<'f>) {
        let (scope, extents) = (self.scope, [self.samples, self.sample_rows.ceil_div(2)]);
        let position = unflatten(scope.bind(block.first_row + pair, extents[0] * extents[1]), &extents);
        let within = position[1] * 2;
        (scope.value(position[0] * self.sample_rows + within), scope.value(self.sample_rows - within).at_most(2))
    }

    fn row_site<'a>(&self, site: &Site<'a>, row: Value<'f>) -> Site<'a> {
        site.with_flat(&self.product.rows, self.scope.bind(row, self.samples * self.sample_rows))
    }

    fn sums_of(&self, part: Value<'f>, pair: Value<'f>) -> Value<'f> {
        self.sums.offset((part * (self.block_pairs + 1) + pair) * strip_width(self.scope.target), Kind::F32)
    }

    /// `squares` has those of the `columns` of one strip, and then of the other.
    fn set_gains(&self, squares: Value<'f>, columns: Value<'f>) {
        let bits = Kind::I32.times(self.scope.target.lanes);
        self.scope.f.for_step(0, columns, bits.lanes as i64, |column| {
            let [first, second] = [column, columns + column].map(|at| squares.offset(at, Kind::F32).load(bits));
            self.gains.offset(column, Kind::F32).store((log_ratio(first, second) + ONE).reinterpret(Kind::F32));
        });
    }

    fn gain(&self, column: Value<'f>) -> Value<'f> {
        self.gains.offset(column, Kind::F32).load(Kind::F32.times(self.scope.target.lanes))
    }

    /// Writes the seven left factors of a pair. A row without a partner is paired with itself.
    fn combine_rows(&self, site: &Site, block: &Block<'f>, pair: Value<'f>) {
        let (scope, f, lanes) = (self.scope, self.scope.f, self.scope.target.lanes);
        let (first, count) = self.rows_of(block, pair);
        let rows = [first, first + count - 1].map(|row| scope.pointer(&self.product.lhs, &self.row_site(site, row).at));
        let read = |quarter: usize, term: Value<'f>| {
            let half = quarter as i64 % 2 * self.terms;
            rows[quarter / 2].offset(term, Kind::F32).offset(half, Kind::F32).load(Kind::F32.times(lanes))
        };
        let scalings = self.scalings(pair, &read);
        f.for_step(0, self.terms, self.slice_terms, |start| {
            let out = self.factors.offset(start * (7 * self.block_pairs) + pair * self.slice_terms, Kind::F32);
            f.for_step(0, (f.int(self.terms) - start).at_most(self.slice_terms), lanes as i64, |term| {
                let quarters = [0, 1, 2, 3].map(|quarter| {
                    let (scale, mask) = scalings[quarter / 2];
                    let scaled = read(quarter, start + term) * scale;
                    (scaled.reinterpret(Kind::I32) & mask).reinterpret(Kind::F32)
                });
                for (part, number) in PARTS.iter().zip(0..) {
                    let place =
                        out.offset(term, Kind::F32).offset(number * self.block_pairs * self.slice_terms, Kind::F32);
                    place.store(signed_sum(part.left.into_iter().zip(quarters)));
                }
            });
        });
    }

    /// For each row of a pair, a factor that gives it about its partner's norm, and a mask that clears it if it is not
    /// finite. `read` loads from a quarter.
    fn scalings(&self, pair: Value<'f>, read: &dyn Fn(usize, Value<'f>) -> Value<'f>) -> [(Value<'f>, Value<'f>); 2] {
        let (f, lanes) = (self.scope.f, self.scope.target.lanes);
        let totals = |kind: Kind, add: &dyn Fn(usize, Value<'f>, Value<'f>) -> Value<'f>| {
            let totals = [0, 1, 2, 3].map(|_| f.cell(f.bits(kind.times(lanes), 0)));
            f.for_step(0, self.terms, lanes as i64, |term| {
                for (quarter, total) in totals.iter().enumerate() {
                    total.set(add(quarter / 2, total.get(), read(quarter, term)));
                }
            });
            [0, 2].map(|first| (totals[first].get(), totals[first + 1].get()))
        };
        let peaks = totals(Kind::I32, &|_, peak, x| peak.at_least(x.reinterpret(Kind::I32) & EXPONENT));
        let peaks = peaks.map(|(first, last)| first.at_least(last).fold_lanes(Value::at_least));
        let inverses = peaks.map(|peak| inverse(peak.at_most(GREATEST_POWER)));
        // Beside its peak, no square overflows.
        let squares = totals(Kind::F32, &|row, sum, x| (x * inverses[row]).mul_add(x * inverses[row], sum));
        let squares = squares.map(|(first, last)| (first + last).fold_lanes(|a, b| a + b).reinterpret(Kind::I32));
        let [is_first_plain, is_last_plain] = peaks.map(|peak| (peak - 1).within(EXPONENT - 1));
        [0, 1].map(|row| {
            let excess = log_ratio(squares[row], squares[1 - row]).at_least(0);
            let excess = (is_first_plain & is_last_plain).select(excess, 0);
            let (is_finite, power) = (peaks[row].less(EXPONENT), excess + peaks[row].at_most(-excess + GREATEST_POWER));
            self.scales.set_element(pair * 2 + row as i64, is_finite.select(power.reinterpret(Kind::F32), f64::NAN));
            (inverse(power), is_finite.select(power.constant(-1), 0))
        })
    }

    /// Runs `body` for each row of a pair and each plain strip in the double `strip`, with its first column and the
    /// position of its results among the pair's.
    fn for_strips(
        &self,
        site: &Site,
        block: &Block<'f>,
        pair: Value<'f>,
        strip: Value<'f>,
        body: &dyn Fn(&Site, Value<'f>, Value<'f>),
    ) {
        let (f, width) = (self.scope.f, strip_width(self.scope.target));
        let ((first, count), start) = (self.rows_of(block, pair), strip * (2 * width));
        let columns = (self.scope.value(site.stage.shape[self.product.column]) - start).at_most(2 * width);
        f.for_range(0, count, |row| {
            let site = self.row_site(site, first + row);
            f.for_step(0, columns, width, |column| body(&site, start + column, row * (2 * width) + column));
        });
    }

    /// Combines a pair's seven products, of `columns` each, and applies the epilogue.
    fn finish(&self, site: &Site, block: &Block<'f>, pair: Value<'f>, strip: Value<'f>, columns: Value<'f>) {
        let (scope, f, width) = (self.scope, self.scope.f, strip_width(self.scope.target));
        let vector = Kind::F32.times(scope.target.lanes);
        let (results, sums) = (f.stack(vector, 4 * width as usize / vector.lanes), self.sums_of(f.int(0), pair));
        let scales = [0, 1].map(|row| self.scales.element(pair * 2 + row, Kind::F32));
        f.for_step(0, columns, vector.lanes as i64, |column| {
            let sum = |part| {
                sums.offset(column, Kind::F32).offset(part * (self.block_pairs + 1) * width, Kind::F32).load(vector)
            };
            // A product with the second strip alone has not been scaled yet.
            let gain = self.gain(column);
            let scaled =
                |(part, number): (&Part, i64)| if part.right[0] % 2 == 1 { sum(number) * gain } else { sum(number) };
            let sums: Vec<Value> = PARTS.iter().zip(0..).map(scaled).collect();
            for quarter in 0..4 {
                let result = signed_sum(PARTS.iter().map(|part| part.result[quarter]).zip(sums.iter().copied()));
                let result = if quarter % 2 == 1 { result * inverse(gain.reinterpret(Kind::I32)) } else { result };
                let place = columns * (quarter as i64 % 2) + column + quarter as i64 / 2 * 2 * width;
                results.offset(place, Kind::F32).store(result * scales[quarter / 2]);
            }
        });
        self.for_strips(site, block, pair, strip, &|site, first, place| {
            finish_row(scope, site, self.product, first, results.offset(place, Kind::F32));
        });
    }
}
