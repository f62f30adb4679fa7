//! The template for every stage that is not a product: elementwise work, copies, gathers and reductions.

use wootz_graph::index::{unflatten, volume};
use wootz_graph::{Binary, DType, Dim, Formula, Reduce, Step};

use super::arithmetic::{binary, cast, constant, working_type};
use super::schedule::{Axis, Schedule};
use super::scope::{Lanes, Scope};
use super::transpose::{Transposition, fold_lines};
use super::{Share, Site};
use crate::loops::{Cell, Kind, Sign, Value};
use crate::plan::{Core, Stage, typical};

/// Terms in an item, which makes the cost of finding its place small.
const ITEM_TERMS: i64 = 4096;

/// Writes the stage, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>) -> Dim {
    let mut schedule = Schedule::new(scope.plan, site, scope.target.lanes);
    if matches!(share, Share::Items(..)) && schedule.along.is_some() && volume(&site.stage.extents).as_fixed().is_none()
    {
        // The rows may be few and long, so each must be an item.
        schedule.outer.extend(schedule.across.take());
    }
    let nest = Nest { scope, schedule };
    if let Some(transposition) = Transposition::new(scope, site, &nest.schedule) {
        return transposition.emit(scope, site, share);
    }
    let Schedule { outer, across, unroll, .. } = &nest.schedule;
    let width = across.map_or(Dim::ONE, |axis| axis.extent);
    let whole_row = |site: &Site| nest.row(site, scope.f.int(0), scope.value(width));
    let Share::Items(begin, end) = share else {
        loops(scope, site, outer, &whole_row);
        return Dim::ONE;
    };

    // An item is a piece of a long row, or else as many whole rows as fixed loops allow.
    let terms = typical(site.stage.extents.iter().copied().product()).max(1);
    let piece = ((ITEM_TERMS / terms).max(1) as usize).next_multiple_of(unroll * scope.target.lanes) as i64;
    let pieces = if width.provably_le(piece.into()) { Dim::ONE } else { width.ceil_div(piece) };
    let size_from = |split: usize| (outer[split..].iter().map(|axis| axis.extent).product::<Dim>() * width).as_fixed();
    let fits = |&split: &usize| pieces == Dim::ONE && size_from(split).is_some_and(|size| size <= ITEM_TERMS / terms);
    let (dealt, within) = outer.split_at((0..outer.len()).find(fits).unwrap_or(outer.len()));
    let extents: Vec<Dim> = dealt.iter().map(|axis| axis.extent).chain([pieces]).collect();
    let items = extents.iter().copied().product();
    scope.f.for_range(begin, end, |item| {
        let positions = unflatten(scope.bind(item, items), &extents);
        let site = dealt.iter().zip(&positions).fold(site.clone(), |site, (axis, &at)| site.with(axis.var, at));
        if pieces == Dim::ONE {
            loops(scope, &site, within, &whole_row);
        } else {
            let start = scope.value(positions[dealt.len()]) * piece;
            nest.row(&site, start, (start + piece).at_most(scope.value(width)));
        }
    });
    items
}

/// Runs `body` inside scalar loops over `axes`.
pub fn loops(scope: &Scope, site: &Site, axes: &[Axis], body: &dyn Fn(&Site)) {
    match axes.split_first() {
        None => body(site),
        Some((axis, inner)) => scope.repeat(axis.extent, |at| loops(scope, &site.with(axis.var, at), inner, body)),
    }
}

struct Nest<'s, 'f> {
    scope: &'s Scope<'f>,
    schedule: Schedule,
}

impl<'f> Nest<'_, 'f> {
    /// Computes `start..end` of the result's vector axis, or one element if it has none.
    fn row(&self, site: &Site, start: Value<'f>, end: Value<'f>) {
        let Some(axis) = self.schedule.across else { return self.elements(site, None) };
        let body = |lanes, count| self.elements(site, Some((axis.var, lanes, count)));
        let unroll = if self.schedule.along.is_some() { 1 } else { self.schedule.unroll };
        self.scope.for_vectors(axis.extent, start, end, unroll, &body);
    }

    fn elements(&self, site: &Site, vectors: Option<(usize, Lanes<'f>, usize)>) {
        let scope = self.scope;
        let sites = |site| {
            vectors.map_or_else(
                || vec![Site::clone(&site)],
                |(var, lanes, count)| scope.unrolled(&site, var, lanes, count),
            )
        };
        let lanes = vectors.map(|(_, lanes, _)| lanes);
        let Some(reduction) = Reduction::new(scope, site.stage) else {
            return scope.finish_elements(&sites(site.clone()), lanes, |_| None);
        };
        let totals = match self.schedule.along {
            Some(axis) => {
                let Schedule { reduced, unroll, across, .. } = &self.schedule;
                let partial = |site: &Site| reduction.along(site, reduced, axis, *unroll, &|_, _| {});
                vec![match across.zip(lanes) {
                    Some((across, lanes)) => reduction.fold_each(site, across, lanes, &partial),
                    None => reduction.fold(partial(site)),
                }]
            }
            None => {
                let (width, count) = vectors.map_or((1, 1), |(.., count)| (scope.target.lanes, count));
                let totals = reduction.totals(width, count);
                loops(scope, site, &self.schedule.reduced, &|site| match vectors {
                    Some((var, lanes, count)) => {
                        reduction.add(&totals, &scope.unrolled(site, var, lanes, count), Some(lanes))
                    }
                    None => reduction.add(&totals, std::slice::from_ref(site), None),
                });
                totals.into_iter().map(Cell::get).collect()
            }
        };
        scope.finish_elements(&sites(site.clone()), lanes, |number| Some(reduction.result(totals[number])));
    }
}

/// The core of a stage that reduces.
pub struct Reduction<'s, 'f> {
    scope: &'s Scope<'f>,
    op: Reduce,
    term: &'s Formula,
}

impl<'s, 'f> Reduction<'s, 'f> {
    pub fn new(scope: &'s Scope<'f>, stage: &'s Stage) -> Option<Self> {
        if let Core::Reduce(op, term) = &stage.core { Some(Reduction { scope, op: *op, term }) } else { None }
    }

    /// Reduces `outer` and then `axis` with a partial total in each lane. `prepare` runs ahead of each step.
    pub fn along(
        &self,
        site: &Site,
        outer: &[Axis],
        axis: Axis,
        unroll: usize,
        prepare: &dyn Fn(&[Site], Lanes<'f>),
    ) -> Value<'f> {
        let (scope, totals) = (self.scope, self.totals(self.scope.target.lanes, unroll));
        loops(scope, site, outer, &|site| {
            scope.for_vectors(axis.extent, scope.f.int(0), scope.value(axis.extent), unroll, &|lanes, count| {
                let sites = scope.unrolled(site, axis.var, lanes, count);
                prepare(&sites, lanes);
                self.add(&totals, &sites, Some(lanes));
            });
        });
        let combine = |a, b| self.combine(a, b);
        totals.into_iter().map(Cell::get).reduce(combine).expect("there is a total")
    }

    /// Joins partial totals.
    pub fn fold(&self, partial: Value<'f>) -> Value<'f> {
        partial.fold_lanes(|a, b| self.combine(a, b))
    }

    /// Joins the `partial` totals of each of `lanes` along `axis`.
    fn fold_each(&self, site: &Site, axis: Axis, lanes: Lanes<'f>, partial: &dyn Fn(&Site) -> Value<'f>) -> Value<'f> {
        let (scope, count) = (self.scope, self.scope.target.lanes as i64);
        let (f, identity) = (scope.f, self.identity().spread(count as usize));
        let room = f.stack(identity.ty(), count as usize);
        let line = |number: Value<'f>| room.offset(number * count, identity.kind());
        let filled = lanes.mask.map_or(f.int(count), |_| (scope.value(axis.extent) - lanes.first()).at_most(count));
        f.for_range(0, filled, |number| {
            line(number).store(partial(&site.with(axis.var, scope.bind(lanes.first() + number, axis.extent))));
        });
        f.for_range(filled, count, |number| line(number).store(identity));
        let lines: Vec<Value> = (0..count).map(|number| line(f.int(number)).load(identity.ty())).collect();
        fold_lines(&lines, &|a, b| self.combine(a, b))
    }

    fn dtype(&self) -> DType {
        self.term.dtype(self.term.result())
    }

    fn identity(&self) -> Value<'f> {
        constant(self.scope.f, self.op.identity(working_type(self.dtype())))
    }

    fn totals(&self, lanes: usize, count: usize) -> Vec<Cell<'f>> {
        (0..count).map(|_| self.scope.f.cell(self.identity().spread(lanes))).collect()
    }

    fn combine(&self, total: Value<'f>, term: Value<'f>) -> Value<'f> {
        binary(self.op.combiner(), total, term, working_type(self.dtype()))
    }

    /// Adds the term at each site to its own total.
    fn add(&self, totals: &[Cell<'f>], sites: &[Site], lanes: Option<Lanes<'f>>) {
        for (total, site) in totals.iter().zip(sites) {
            let (steps, result) = (self.scope.evaluate_steps(site, self.term, lanes, &|_| None), self.term.result());
            let new = match (self.op, self.term.step(result), self.dtype()) {
                (Reduce::Sum, Step::Binary(Binary::Mul, a, b), DType::F32 | DType::F64) => {
                    steps[a.number()].mul_add(steps[b.number()], total.get())
                }
                (.., dtype) => self.combine(total.get(), cast(steps[result.number()], dtype, working_type(dtype))),
            };
            total.set(lanes.and_then(|lanes| lanes.mask).map_or(new, |mask| mask.select(new, total.get())));
        }
    }

    pub fn result(&self, total: Value<'f>) -> Value<'f> {
        cast(total, working_type(self.dtype()), self.dtype())
    }
}

/// Writes a stage that checks indices. It runs as one item on the caller's thread. At the first index
/// out of range it returns 1, with that index and the extent at the start of its scratch.
pub fn check_indices(scope: &Scope, site: &Site, extent: Dim) -> Dim {
    let (stage, report, extent) = (site.stage, scope.scratch(16.into()), scope.value(extent));
    let axes: Vec<Axis> = stage.shape.iter().enumerate().map(|(var, &extent)| Axis { var, extent }).collect();
    loops(scope, site, &axes, &|site| {
        let is_signed = stage.value.dtype(stage.value.result()).is_signed();
        let index = scope.evaluate(site, &stage.value, None, None);
        let index = index.convert(if is_signed { Sign::Signed } else { Sign::Unsigned }, Kind::I64);
        let position = if is_signed { index.less(0).select(index + extent, index) } else { index };
        scope.f.if_then(!position.within(extent), || {
            report.set_element(0, index);
            report.set_element(1, extent);
            scope.f.return_status(1);
        });
        scope.store(site, None, position);
    });
    Dim::ONE
}
