//! The template for every stage that is not a product: elementwise work, copies, gathers and reductions.

use wootz_graph::Dim;
use wootz_graph::index::{unflatten, volume};

use super::reduction::Reduction;
use super::schedule::{Axis, Schedule};
use super::scope::{Lanes, Scope};
use super::transpose::Transposition;
use super::{Share, Site};
use crate::loops::{Cell, Kind, Sign, Value};
use crate::plan::typical;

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

/// The vector axis, the lanes of the first vector along it, and how many follow one another.
type Vectors<'f> = (usize, Lanes<'f>, usize);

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

    fn sites<'p>(&self, site: &Site<'p>, vectors: Option<Vectors<'f>>) -> Vec<Site<'p>> {
        vectors.map_or_else(|| vec![site.clone()], |(var, lanes, count)| self.scope.unrolled(site, var, lanes, count))
    }

    fn elements(&self, site: &Site, vectors: Option<Vectors<'f>>) {
        let scope = self.scope;
        let lanes = vectors.map(|(_, lanes, _)| lanes);
        let Some(reduction) = Reduction::new(scope, site.stage) else {
            return scope.finish_elements(&self.sites(site, vectors), lanes, |_| None);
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
                reduction.over(site, &self.schedule.reduced, Dim::ONE, &totals, &|site, totals| {
                    reduction.add(totals, &self.sites(site, vectors), lanes)
                });
                totals.into_iter().map(Cell::get).collect()
            }
        };
        scope.finish_elements(&self.sites(site, vectors), lanes, |number| Some(reduction.result(totals[number])));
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
