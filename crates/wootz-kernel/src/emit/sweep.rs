//! The template for stages that take values in order along one axis: running totals, scatters and sorts.
//!
//! Lines along that axis are independent, so they are what threads and the lanes of a vector share.

use wootz_graph::index::unflatten;
use wootz_graph::{DType, Dim};

use super::arithmetic::{binary, cast, constant, working_type};
use super::scope::{Lanes, Scope};
use super::{Share, Site};
use crate::loops::{Callee, Kind, Sign, Value};
use crate::plan::{Sweep, typical};

/// Vectors of lines that advance together.
const UNROLL: usize = 4;

/// Writes the stage, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, axis: usize, sweep: &Sweep) -> Dim {
    let Share::Items(begin, end) = share else { unreachable!("a sweep shares no loops") };
    let (stage, address) = (site.stage, scope.plan.address(&site.stage.store));
    let mut others: Vec<usize> = (0..stage.shape.len()).filter(|&var| var != axis).collect();
    let is_dense = |&var: &usize| address.stride(var) == Some(Dim::ONE) && typical(stage.shape[var]) >= 4;
    let across = others.iter().position(is_dense).filter(|_| !matches!(sweep, Sweep::Sort { .. }));
    let across = across.map(|at| others.remove(at));
    let piece = (UNROLL * scope.target.lanes) as i64;
    let extents = [site.volume(&others), across.map_or(Dim::ONE, |var| stage.shape[var].ceil_div(piece))];
    let items = extents[0] * extents[1];
    scope.f.for_range(begin, end, |item| {
        let position = unflatten(scope.bind(item, items), &extents);
        let site = site.with_flat(&others, position[0]);
        let Some(var) = across else { return lines(scope, &[site], None, axis, sweep) };
        let (start, width) = (scope.value(position[1]) * piece, stage.shape[var]);
        scope.for_vectors(width, start, (start + piece).at_most(scope.value(width)), UNROLL, &|lanes, count| {
            lines(scope, &scope.unrolled(&site, var, lanes, count), Some(lanes), axis, sweep);
        });
    });
    items
}

/// Sweeps the lines that start at `sites`.
fn lines<'f>(scope: &Scope<'f>, sites: &[Site], lanes: Option<Lanes<'f>>, axis: usize, sweep: &Sweep) {
    let stage = sites[0].stage;
    let dtype = stage.value.dtype(stage.value.result());
    let for_values = |body: &dyn Fn(usize, Site, Value<'f>)| {
        scope.repeat(stage.shape[axis], |at| {
            for (number, site) in sites.iter().map(|site| site.with(axis, at)).enumerate() {
                let value = scope.evaluate(&site, &stage.value, lanes, None);
                body(number, site, value);
            }
        });
    };
    match *sweep {
        Sweep::Scan(op) => {
            let (wide, width) = (working_type(dtype), lanes.map_or(1, |_| scope.target.lanes));
            let start = |_| scope.f.cell(constant(scope.f, op.identity(wide)).spread(width));
            let totals: Vec<_> = sites.iter().map(start).collect();
            for_values(&|number, site, value| {
                let total = binary(op.combiner(), totals[number].get(), cast(value, dtype, wide), wide);
                totals[number].set(total);
                scope.store(&site, lanes, cast(total, wide, dtype));
            });
        }
        Sweep::Scatter(combine, ref position) => for_values(&|_, mut site, value| {
            let position = scope.evaluate(&site, position, lanes, None);
            site.at.push(scope.bind(position, i64::MAX.into()));
            let old = || scope.load(&stage.store, &site.at, lanes, None);
            scope.store(&site, lanes, combine.map_or(value, |op| binary(op.combiner(), old(), value, dtype)));
        }),
        Sweep::Sort { descending } => {
            let (length, count) = (stage.shape[axis], scope.plan[stage.store.buffer].shape[axis]);
            let pairs = scope.scratch(length * 16);
            for_values(&|_, site, value| {
                let (position, key) = (scope.value(site.at[axis]), key(value, dtype));
                pairs.set_element(position * 2, if descending { !key } else { key });
                pairs.set_element(position * 2 + 1, position);
            });
            scope.f.call_void(Callee::External("wootz_sort"), &[pairs, scope.value(length), scope.value(count)]);
            scope.repeat(count, |rank| {
                scope.store(&sites[0].with(axis, rank), None, pairs.element(scope.value(rank) * 2 + 1, Kind::I64));
            });
        }
    }
}

/// An unsigned integer that sorts as `value` does, with NaN last and the two zeros equal.
fn key(value: Value<'_>, dtype: DType) -> Value<'_> {
    if dtype.is_float() {
        let number = cast(value, dtype, DType::F64);
        let bits = (number + 0.0).reinterpret(Kind::I64);
        number.equal(number).select(bits.less(0).select(!bits, bits ^ i64::MIN), -1)
    } else if dtype.is_signed() {
        value.convert(Sign::Signed, Kind::I64) ^ i64::MIN
    } else {
        value.convert(Sign::Unsigned, Kind::I64)
    }
}
