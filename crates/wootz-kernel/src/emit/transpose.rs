//! The template for elementwise stages that read along one axis and write along another.
//!
//! A square of each such operand is read in vectors and transposed in registers, which takes a fraction
//! of the time that gathers would.

use wootz_graph::index::{unflatten, volume};
use wootz_graph::{Dim, Read, Step};

use super::nest::loops;
use super::schedule::{Axis, Schedule};
use super::scope::Scope;
use super::{Share, Site};
use crate::loops::Value;
use crate::plan::{Core, typical};

/// The length of an item along the axis that is read.
const PIECE: i64 = 128;
/// Bounds the unrolled code.
const MAX_TURNED_READS: usize = 4;

/// How a stage is transposed.
pub struct Transposition {
    outer: Vec<Axis>,
    read: Axis,
    written: Axis,
    /// The steps of the formula that read along `read`.
    turned: Vec<(usize, Read)>,
}

impl Transposition {
    /// The transposition of the stage, if it has one that pays.
    pub fn new(scope: &Scope, site: &Site, schedule: &Schedule) -> Option<Transposition> {
        let (stage, plan, lanes) = (site.stage, scope.plan, scope.target.lanes as i64);
        let Core::None = stage.core else { return None };
        let mut outer: Vec<Axis> = schedule.outer.iter().copied().chain(schedule.across).collect();
        let is_along = |address: Dim, axis: &Axis| address.stride(axis.var) == Some(Dim::ONE);
        let written = outer.remove(outer.iter().position(|axis| is_along(plan.address(&stage.store), axis))?);

        let reads = stage.value.steps().iter().enumerate().filter_map(|(number, (step, dtype))| match step {
            Step::Read(read) if read.index.is_empty() && dtype.size() == 4 => Some((number, read.clone())),
            _ => None,
        });
        let address = |read: &Read| plan.address(&stage.loads[read.operand]);
        let is_strided = |address: Dim| address.has_var(written.var) && !is_along(address, &written);
        let mut turned: Vec<_> = reads.filter(|(_, read)| is_strided(address(read))).collect();
        let read = turned.iter().find_map(|(_, read)| outer.iter().position(|axis| is_along(address(read), axis)))?;
        let read = outer.remove(read);
        turned.retain(|(_, turned)| is_along(address(turned), &read));

        let filled = typical(read.extent).min(lanes) * typical(written.extent).min(lanes);
        (filled >= 2 * lanes && turned.len() <= MAX_TURNED_READS).then_some(Transposition {
            outer,
            read,
            written,
            turned,
        })
    }

    /// Writes the stage, and returns its number of items.
    pub fn emit<'f>(&self, scope: &Scope<'f>, site: &Site, share: Share<'f>) -> Dim {
        let (length, width) = (scope.value(self.read.extent), scope.value(self.written.extent));
        let Share::Items(begin, end) = share else {
            let whole = |site: &Site| self.squares(scope, site, [scope.f.int(0), length], [scope.f.int(0), width]);
            loops(scope, site, &self.outer, &whole);
            return Dim::ONE;
        };
        let pieces = [self.read, self.written].map(|axis| axis.extent.ceil_div(PIECE));
        let extents: Vec<Dim> = self.outer.iter().map(|axis| axis.extent).chain(pieces).collect();
        scope.f.for_range(begin, end, |item| {
            let positions = unflatten(scope.bind(item, volume(&extents)), &extents);
            let site =
                self.outer.iter().zip(&positions).fold(site.clone(), |site, (axis, &at)| site.with(axis.var, at));
            let [read, written] = [(0, length), (1, width)].map(|(number, extent)| {
                let start = scope.value(positions[self.outer.len() + number]) * PIECE;
                [start, if pieces[number] == Dim::ONE { extent } else { (start + PIECE).at_most(extent) }]
            });
            self.squares(scope, &site, read, written);
        });
        volume(&extents)
    }

    /// Computes these ranges of the two axes.
    fn squares<'f>(&self, scope: &Scope<'f>, site: &Site, read: [Value<'f>; 2], written: [Value<'f>; 2]) {
        let (f, count, stage) = (scope.f, scope.target.lanes, site.stage);
        let lines = self.written.extent.as_fixed().map_or(count, |extent| count.min(extent as usize));
        scope.for_vectors(self.written.extent, written[0], written[1], 1, &|across, _| {
            scope.for_vectors(self.read.extent, read[0], read[1], 1, &|along, _| {
                let turn = |(_, read): &(usize, Read)| {
                    // Lines past the end repeat the last one.
                    let line = |number: usize| {
                        let at = across.first() + number.min(lines - 1) as i64;
                        let at = across.mask.map_or(at, |_| at.at_most(written[1] - 1));
                        let site = site.with(self.written.var, scope.bind(at, self.written.extent));
                        let at = site.with(self.read.var, along.var).at;
                        scope.load(&stage.loads[read.operand], &at, Some(along), read.outside)
                    };
                    let mut square: Vec<Value> = (0..lines).map(line).collect();
                    square.resize(count, square[lines - 1]);
                    let (ty, room) = (square[0].ty(), f.stack(square[0].ty(), count));
                    for (line, number) in transposed(square).into_iter().zip(0..) {
                        room.offset(number * count as i64, ty.kind).store(line);
                    }
                    (ty, room)
                };
                let squares: Vec<_> = self.turned.iter().map(turn).collect();
                let left = along.mask.map_or(f.int(count as i64), |_| (read[1] - along.first()).at_most(count as i64));
                f.for_range(0, left, |line| {
                    let at = scope.bind(along.first() + line, self.read.extent);
                    let site = site.with(self.read.var, at).with(self.written.var, across.var);
                    let given = |step: usize| {
                        let (ty, room) = squares[self.turned.iter().position(|&(number, _)| number == step)?];
                        Some(room.offset(line * count as i64, ty.kind).load(ty))
                    };
                    let steps = scope.evaluate_steps(&site, &stage.value, Some(across), &given);
                    scope.store(&site, Some(across), steps[stage.value.result().number()]);
                });
            });
        });
    }
}

fn transposed(mut lines: Vec<Value<'_>>) -> Vec<Value<'_>> {
    let count = lines.len();
    for bit in (0..count.ilog2()).rev().map(|power| 1 << power) {
        for low in (0..count).filter(|line| line & bit == 0) {
            [lines[low], lines[low | bit]] = exchange(lines[low], lines[low | bit], bit);
        }
    }
    lines
}

/// What [`Value::fold_lanes`] gives for each of `lines`, to the bit, in the lanes of one vector.
pub fn fold_lines<'f>(lines: &[Value<'f>], join: &dyn Fn(Value<'f>, Value<'f>) -> Value<'f>) -> Value<'f> {
    let (low, high) = lines.split_at(lines.len() / 2);
    let halve = |(&a, &b): (&Value<'f>, &Value<'f>)| {
        let [first, second] = exchange(a, b, low.len());
        join(first, second)
    };
    if low.is_empty() { high[0] } else { fold_lines(&low.iter().zip(high).map(halve).collect::<Vec<_>>(), join) }
}

/// Swaps the lanes of `a` whose numbers have `bit` with those of `b` that lack it.
fn exchange<'f>(a: Value<'f>, b: Value<'f>, bit: usize) -> [Value<'f>; 2] {
    let source = |lane: usize| if lane & bit == 0 { 0 } else { a.lanes() };
    [0, bit].map(|half| a.shuffle(b, (0..a.lanes()).map(|lane| source(lane) + (lane & !bit | half))))
}
