//! The loops and the totals of a stage that reduces.
//!
//! A long f32 sum is taken in slices that each start from zero. Like terms round the same way at each step, so the error
//! of one running total grows with their number, until it stops taking them in at all.

use wootz_graph::{Binary, DType, Dim, Formula, Reduce, Step};

use super::Site;
use super::arithmetic::{binary, cast, constant, working_type};
use super::schedule::Axis;
use super::scope::{Lanes, Scope};
use super::transpose::fold_lines;
use crate::loops::{Cell, Value};
use crate::plan::{Core, Stage};

/// Additions to one total in a slice.
const SLICE_STEPS: i64 = 256;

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
        let step = (scope.target.lanes * unroll) as i64;
        self.over(site, outer, axis.extent.ceil_div(step), &totals, &|site, totals| {
            self.in_slices(axis.extent, SLICE_STEPS * step, totals, &|start, end, totals| {
                scope.for_vectors(axis.extent, start, end, unroll, &|lanes, count| {
                    let sites = scope.unrolled(site, axis.var, lanes, count);
                    prepare(&sites, lanes);
                    self.add(totals, &sites, Some(lanes));
                });
            });
        });
        let combine = |a, b| self.combine(a, b);
        totals.into_iter().map(Cell::get).reduce(combine).expect("there is a total")
    }

    /// Runs `body`, which adds to its totals `steps` times, inside scalar loops over `axes`.
    pub fn over(&self, site: &Site, axes: &[Axis], steps: Dim, totals: &[Cell<'f>], body: &dyn Fn(&Site, &[Cell<'f>])) {
        let Some((axis, inner)) = axes.split_first() else { return body(site, totals) };
        let inner_steps = inner.iter().map(|axis| axis.extent).product::<Dim>() * steps;
        let few_steps = inner_steps.as_fixed().filter(|&steps| steps <= SLICE_STEPS);
        self.in_slices(axis.extent, SLICE_STEPS / few_steps.unwrap_or(1).max(1), totals, &|start, end, totals| {
            self.scope.f.for_range(start, end, |counter| {
                let site = site.with(axis.var, self.scope.bind(counter, axis.extent));
                let rest = |totals: &[Cell<'f>]| self.over(&site, inner, steps, totals, body);
                if few_steps.is_none() && self.drifts() { self.apart(totals, &rest) } else { rest(totals) }
            });
        });
    }

    /// Runs `body` on each slice of `extent`, with its start, its end and the totals to add to.
    fn in_slices(
        &self,
        extent: Dim,
        length: i64,
        totals: &[Cell<'f>],
        body: &dyn Fn(Value<'f>, Value<'f>, &[Cell<'f>]),
    ) {
        let (f, end) = (self.scope.f, self.scope.value(extent));
        if !self.drifts() || extent.provably_le(length.into()) {
            return body(f.int(0), end, totals);
        }
        f.for_step(0, end, length, |start| {
            self.apart(totals, &|totals| body(start, (start + length).at_most(end), totals))
        });
    }

    /// Gives `body` totals that start from zero, and then adds them to `totals`.
    fn apart(&self, totals: &[Cell<'f>], body: &dyn Fn(&[Cell<'f>])) {
        let parts = self.totals(totals[0].get().ty().lanes, totals.len());
        body(&parts);
        totals.iter().zip(parts).for_each(|(total, part)| total.set(total.get() + part.get()));
    }

    /// Whether rounding errors pile up in a long run of steps.
    fn drifts(&self) -> bool {
        self.op == Reduce::Sum && working_type(self.dtype()) == DType::F32
    }

    /// Joins partial totals.
    pub fn fold(&self, partial: Value<'f>) -> Value<'f> {
        partial.fold_lanes(|a, b| self.combine(a, b))
    }

    /// Joins the `partial` totals of each of `lanes` along `axis`.
    pub fn fold_each(
        &self,
        site: &Site,
        axis: Axis,
        lanes: Lanes<'f>,
        partial: &dyn Fn(&Site) -> Value<'f>,
    ) -> Value<'f> {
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

    pub fn totals(&self, lanes: usize, count: usize) -> Vec<Cell<'f>> {
        (0..count).map(|_| self.scope.f.cell(self.identity().spread(lanes))).collect()
    }

    fn combine(&self, total: Value<'f>, term: Value<'f>) -> Value<'f> {
        binary(self.op.combiner(), total, term, working_type(self.dtype()))
    }

    /// Adds the term at each site to its own total.
    pub fn add(&self, totals: &[Cell<'f>], sites: &[Site], lanes: Option<Lanes<'f>>) {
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
