//! The register tile: a few rows times a few panels, summed over a list of runs.
//!
//! It is a function of its own, which all of a model's products call, and it leaves its sums in a
//! small buffer that stays in the first-level cache. The epilogue is then an ordinary loop, written
//! once for each layer, and the unrolled code exists once for each library.
//!
//! Panels that have to be widened or added first cost no pass of their own: the first tile of a block does that
//! in its registers, and keeps the result for the other tiles.

use wootz_graph::{DType, Dim};

use super::arithmetic::{cast, stored_kind};
use super::dot::add_products;
use super::scope::{LINE, Scope};
use crate::Target;
use crate::loops::{Builder, Cache, Callee, Cell, Dot, Function, Kind, Value};
use crate::plan::PANEL;

/// Terms in one step of the inner loop.
const UNROLL: i64 = 4;

/// The arguments of a tile.
#[derive(Clone, Copy)]
pub struct Tile<'f> {
    pub left: Runs<'f>,
    /// Terms to take from each run.
    pub terms: Value<'f>,
    pub panels: Panels<'f>,
    /// The sums, in rows of [`strip_width`] elements.
    pub sums: Value<'f>,
    /// Nonzero to add to the sums rather than replace them.
    pub resume: Value<'f>,
    pub prefetch: Prefetch<'f>,
}

/// A tile's left operand.
#[derive(Clone, Copy)]
pub struct Runs<'f> {
    /// From 1 to the target's `tile_rows`.
    pub rows: Value<'f>,
    pub taps: Value<'f>,
    /// For each row, the address of each tap's run.
    pub table: Value<'f>,
    /// Entries from one row of the table to the next.
    pub table_stride: Value<'f>,
    /// Elements to skip at the start of each run.
    pub skip: Value<'f>,
}

/// A tile's right operand.
#[derive(Clone, Copy)]
pub struct Panels<'f> {
    /// The first term of the first panel.
    pub start: Value<'f>,
    /// Elements from one panel to the next.
    pub stride: Value<'f>,
    /// f32, f16 or bf16, unless the terms are words.
    pub dtype: DType,
}

impl<'f> Panels<'f> {
    /// Room for the panels of one slice, in which a tile can keep them.
    pub fn kept(scope: &Scope<'f>) -> Self {
        Panels::room(scope, 1)
    }

    /// Room for `count` such slices, one after another.
    pub fn room(scope: &Scope<'f>, count: i64) -> Self {
        let stride = kept_stride(scope.target);
        let start = scope.scratch((count * stride * scope.target.tile_panels as i64 * 4).into());
        Panels { start, stride: scope.f.int(stride), dtype: DType::F32 }
    }

    /// The same panels, from `terms` further on.
    pub fn skip_terms(self, terms: Value<'f>) -> Self {
        Panels { start: self.start.offset(terms * PANEL as i64, stored_kind(self.dtype)), ..self }
    }

    /// The panels from number `count` on.
    pub fn skip_panels(self, count: Value<'f>) -> Self {
        Panels { start: self.start.offset(count * self.stride, stored_kind(self.dtype)), ..self }
    }

    /// These where `test` holds, and otherwise `other`, which are of the same kind.
    pub fn or_else(self, test: Value<'f>, other: Self) -> Self {
        Panels { start: test.select(self.start, other.start), stride: test.select(self.stride, other.stride), ..self }
    }
}

fn kept_stride(target: &Target) -> i64 {
    ((target.tile_depth | 1) * PANEL) as i64
}

/// A tile's share in fetching the panels that will be needed next, a line of each at a time.
#[derive(Clone, Copy)]
pub struct Prefetch<'f> {
    start: Value<'f>,
    /// Bytes from one panel to the next.
    stride: Value<'f>,
    /// Terms between prefetches, a multiple of [`UNROLL`]. One that fetches nothing new still costs time.
    interval: Value<'f>,
    /// Bytes between prefetches.
    pace: Value<'f>,
}

impl<'f> Prefetch<'f> {
    /// The share of tile `number` of `count` in the first `terms` of `next`.
    pub fn share(next: Panels<'f>, terms: Value<'f>, number: Value<'f>, count: Value<'f>) -> Self {
        let size = next.dtype.size() as i64;
        let term_bytes = size * PANEL as i64;
        let interval = ((count * (LINE / term_bytes)) & -UNROLL).at_least(UNROLL);
        let start = next.start.offset(number * (terms * term_bytes).over(count), Kind::I8);
        Prefetch { start, stride: next.stride * size, interval, pace: (interval * term_bytes + count - 1).over(count) }
    }
}

/// Other panels of the same stride and kind, of which a multiple is added to a tile's own.
#[derive(Clone, Copy)]
pub struct Addend<'f> {
    pub start: Value<'f>,
    /// The address of each column's factor.
    pub factors: Value<'f>,
}

/// Tells a library's tile functions apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    panels: i64,
    dtype: DType,
    preparation: Preparation,
    /// Present if the terms are words.
    dot: Option<Dot>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Preparation {
    None,
    Keep,
    AddAndKeep,
}

impl Variant {
    fn name(self) -> String {
        let preparation = ["", "_keep", "_add_keep"][self.preparation as usize];
        let dot = self.dot.map_or(String::new(), |dot| format!("_{dot:?}").to_lowercase());
        let widening = if self.dtype == DType::F32 { String::new() } else { format!("_from_{}", self.dtype) };
        format!("wootz_tile_{}{dot}{widening}{preparation}", self.panels)
    }
}

/// Columns in the widest tile.
pub fn strip_width(target: &Target) -> i64 {
    (target.tile_panels * PANEL) as i64
}

impl<'f> Tile<'f> {
    /// Runs the tile on the strip that starts at column `first` of `columns`.
    pub fn call(self, scope: &Scope<'f>, columns: Dim, first: Value<'f>) {
        self.call_variant(scope, columns, first, Preparation::None, None, &[]);
    }

    /// As [`Tile::call`], where the terms of both operands are words.
    pub fn call_on_words(self, scope: &Scope<'f>, columns: Dim, first: Value<'f>, dot: Dot) {
        let tile = Tile { panels: Panels { dtype: DType::F32, ..self.panels }, ..self };
        tile.call_variant(scope, columns, first, Preparation::None, Some(dot), &[]);
    }

    /// As [`Tile::call`], with `addend` added to the panels, which are left in `kept` as f32.
    /// The product must have several tiles, so that none is less than half as tall as the tallest.
    pub fn call_and_keep(
        self,
        scope: &Scope<'f>,
        columns: Dim,
        first: Value<'f>,
        kept: Panels<'f>,
        addend: Option<Addend<'f>>,
    ) {
        match addend {
            None => self.call_variant(scope, columns, first, Preparation::Keep, None, &[kept.start]),
            Some(Addend { start, factors }) => {
                self.call_variant(scope, columns, first, Preparation::AddAndKeep, None, &[kept.start, start, factors]);
            }
        }
    }

    fn call_variant(
        self,
        scope: &Scope<'f>,
        columns: Dim,
        first: Value<'f>,
        preparation: Preparation,
        dot: Option<Dot>,
        more: &[Value<'f>],
    ) {
        let Tile { left, terms, panels, sums, resume, prefetch } = self;
        let Runs { rows, taps, table, table_stride, skip } = left;
        let arguments = [rows, taps, table, table_stride, skip, terms, panels.start, panels.stride, sums, resume];
        let arguments =
            [&arguments[..], &[prefetch.start, prefetch.stride, prefetch.interval, prefetch.pace], more].concat();
        let (widest, total) = (scope.target.tile_panels as i64, columns.ceil_div(PANEL as i64));
        let occurs =
            |&count: &i64| total.as_fixed().is_none_or(|total| count == total.min(widest) || count == total % widest);
        let counts: Vec<i64> = (1..=widest).rev().filter(occurs).collect();
        let left = (scope.value(total) - first.over(PANEL as i64)).at_most(widest);
        left.cases(&counts, &|count| {
            let variant = Variant { panels: count, dtype: panels.dtype, preparation, dot };
            scope.tiles.borrow_mut().insert(variant);
            scope.f.call_void(Callee::Generated(variant.name()), &arguments);
        });
    }
}

/// The function of one variant of the tile.
pub fn function(target: &Target, variant: Variant) -> Function {
    let (int, ptr) = (Kind::I64, Kind::Ptr);
    let common = [int, int, ptr, int, int, int, ptr, int, ptr, int, ptr, int, int, int];
    let more = &[ptr; 3][..[0, 1, 3][variant.preparation as usize]];
    let f = Builder::new(&[&common[..], more].concat());
    let [rows, taps, table, table_stride, skip, terms, start, stride, sums, resume, next, next_stride, interval, pace] =
        f.parameters();
    let panels = Panels { start, stride, dtype: variant.dtype };
    let (left, prefetch) =
        (Runs { rows, taps, table, table_stride, skip }, Prefetch { start: next, stride: next_stride, interval, pace });
    let tile = Tile { left, terms, panels, sums, resume, prefetch };
    let (kept, addend) = match variant.preparation {
        Preparation::None => (None, None),
        Preparation::Keep => (Some(f.parameters::<15>()[14]), None),
        Preparation::AddAndKeep => {
            let [.., kept, start, factors] = f.parameters::<17>();
            (Some(kept), Some(Addend { start, factors }))
        }
    };
    let tallest = target.tile_rows as i64;
    let heights: Vec<i64> = (if kept.is_some() { (tallest + 1) / 2 } else { 1 }..=tallest).rev().collect();
    rows.cases(&heights, &|rows| multiply(&tile, target, rows, variant, kept, addend));
    f.finish(&variant.name(), false)
}

fn multiply<'f>(
    tile: &Tile<'f>,
    target: &Target,
    rows: i64,
    Variant { panels, dot, .. }: Variant,
    kept: Option<Value<'f>>,
    addend: Option<Addend<'f>>,
) {
    let (f, width, left) = (tile.terms.builder(), PANEL as i64, tile.left);
    let vector = dot.map_or(Kind::F32, Dot::sum_kind).times(target.lanes);
    let add_product = |sum: Value<'f>, factor: Value<'f>, weight: Value<'f>| match dot {
        None => weight.mul_add(factor, sum),
        Some(dot) => {
            let [left, right] = [factor, weight].map(|words| words.reinterpret(Kind::I32).spread(target.lanes));
            add_products(target, dot, [sum, left, right])
        }
    };
    let columns: Vec<i64> = (0..panels * width).step_by(target.lanes).collect();
    // A multiply by lane takes a word's halves apart, so that each vector of weights needs two registers.
    let at_once = columns.len() / if target.multiplies_by_lane && dot == Some(Dot::Halves) { 2 } else { 1 };
    let places = || (0..rows).flat_map(|row| columns.iter().map(move |column| row * strip_width(target) + column));
    let sums: Vec<Cell> = places().map(|_| f.cell(f.bits(vector, 0))).collect();
    let stored = || sums.iter().zip(places().map(|place| tile.sums.offset(place, Kind::F32)));

    let (ahead, kind) = (f.cell(tile.prefetch.start), stored_kind(tile.panels.dtype));
    f.for_range(0, left.taps, |tap| {
        let run = |row| left.table.element(left.table_stride * row + tap, Kind::Ptr).offset(left.skip, Kind::F32);
        let runs: Vec<Value> = (0..rows).map(run).collect();
        // Otherwise LLVM derives each panel's address from the last, in every step.
        let starts = |start: Value<'f>| -> Vec<Value<'f>> {
            let first = Panels { start, ..tile.panels }.skip_terms(tap * tile.terms);
            (0..panels).map(|panel| first.skip_panels(f.int(panel)).start.opaque()).collect()
        };
        let (own, added) = (starts(tile.panels.start), addend.map(|addend| (starts(addend.start), addend.factors)));
        let kept = kept.map(|kept| kept.offset(tap * tile.terms * width, Kind::F32));
        let add_terms = |first: Value<'f>, count: i64| {
            let load = |run: &Value<'f>| run.offset(first, Kind::F32).load(Kind::F32.times(count as usize));
            let in_lanes = (target.multiplies_by_lane && count > 1).then(|| Vec::from_iter(runs.iter().map(load)));
            for term in 0..count {
                let weight = |&column: &i64| {
                    let (panel, place) = (column / width, term * width + column % width);
                    let read = |starts: &[Value<'f>]| {
                        let address = starts[panel as usize].offset(first * width, kind).offset(place, kind);
                        load_floats(target, address, tile.panels.dtype)
                    };
                    let weight = read(&own);
                    let weight = added.as_ref().map_or(weight, |(starts, factors)| {
                        read(starts).mul_add(factors.offset(column, Kind::F32).load(vector), weight)
                    });
                    if let Some(kept) = kept {
                        let line = kept.offset(first * width, Kind::F32);
                        line.offset(panel * kept_stride(target) + place, Kind::F32).store(weight);
                    }
                    weight
                };
                for (part, group) in columns.chunks(at_once).enumerate() {
                    let weights: Vec<Value> = group.iter().map(weight).collect();
                    for (row, (run, sums)) in runs.iter().zip(sums.chunks(columns.len())).enumerate() {
                        let factor = match &in_lanes {
                            Some(factors) => lane(factors[row], term as usize, dot),
                            None => run.offset(first, Kind::F32).element(term, Kind::F32),
                        };
                        for (sum, &weight) in sums[part * at_once..].iter().zip(&weights) {
                            let total = add_product(sum.get(), factor, weight);
                            // With the factors at hand, LLVM would load every term's weights ahead, and spill the sums.
                            sum.set(if in_lanes.is_some() { total.in_order() } else { total });
                        }
                    }
                }
            }
        };
        let (unrolled, due) = (tile.terms & -UNROLL, f.cell(f.int(0)));
        f.for_step(0, unrolled, UNROLL, |first| {
            f.if_then(first.equal(due.get()), || {
                (0..panels)
                    .for_each(|panel| ahead.get().offset(tile.prefetch.stride * panel, Kind::I8).prefetch(Cache::L2));
                ahead.set(ahead.get().offset(tile.prefetch.pace, Kind::I8));
                due.set(first + tile.prefetch.interval);
            });
            // Unrolled around stores, LLVM would load ahead and spill the sums.
            match kept {
                Some(_) => f.for_range(first, first + UNROLL, |term| add_terms(term, 1)),
                None => add_terms(first, UNROLL),
            }
        });
        f.for_range(unrolled, tile.terms, |first| add_terms(first, 1));
    });
    // Each slice is summed from zero, as the rounding errors of one long sum would be several times as large.
    f.if_then(!tile.resume.equal(0), || stored().for_each(|(sum, address)| sum.set(sum.get() + address.load(vector))));
    stored().for_each(|(sum, address)| address.store(sum.get()));
}

/// Term `number` of `factors`, in a form that LLVM can make an operand of the multiply.
fn lane(factors: Value<'_>, number: usize, dot: Option<Dot>) -> Value<'_> {
    if dot != Some(Dot::Halves) {
        return factors.slice(number, 1);
    }
    let halves = factors.recast(Kind::I16);
    halves.shuffle(halves, (0..halves.lanes()).map(|at| number * 2 + at % 2)).recast(Kind::F32)
}

/// A vector of the floats at `address`, as f32.
pub fn load_floats<'f>(target: &Target, address: Value<'f>, dtype: DType) -> Value<'f> {
    let stored = address.load(stored_kind(dtype).times(target.lanes));
    if dtype == DType::F16 && target.widens_f16 { stored.widen_f16() } else { cast(stored, dtype, DType::F32) }
}
