//! Depthwise convolution and pooling of channels-last images. Neighbouring outputs share each vector that is loaded.

use wootz_graph::Dim;

use super::arithmetic::{binary, cast, constant};
use super::patch::{Lines, Patch};
use super::scope::Scope;
use super::{Share, Site};
use crate::loops::{Cache, Cell, Value};
use crate::plan::{Window, typical, typical_stride};

/// More outputs in a patch would add code, but save few loads.
const MAX_LENGTH: i64 = 14;
/// Fewer would not hide the latency of the arithmetic.
const MIN_LENGTH: i64 = 6;

impl Window<'_> {
    /// Writes the stage and returns its number of items, unless no tap slides along its lines.
    pub(super) fn emit<'f>(&self, scope: &Scope<'f>, site: &Site, share: Share<'f>) -> Option<Dim> {
        let lines =
            Lines::new(scope, site, self.input, self.filter, self.column).filter(|lines| lines.tap.is_some())?;
        let spare = scope.target.registers - 3 - if self.filter.is_some() { lines.taps() } else { 0 };
        let length = lines.even_length(spare.clamp(MIN_LENGTH, MAX_LENGTH));
        Some(lines.emit(site, share, [length, 1], &|site, patch| self.sum(scope, &lines, site, patch)))
    }

    fn sum<'f>(&self, scope: &Scope<'f>, lines: &Lines<'_, 'f>, site: &Site, patch: &Patch<'_, 'f>) -> Vec<Cell<'f>> {
        let (stored, lanes) = (scope.plan[self.input.buffer].dtype, patch.vectors[0]);
        let sums = patch.sums(constant(scope.f, self.op.identity(self.dtype)));
        let (line, tap) = (lines.line.var, lines.tap.expect("a window slides").var);
        // Two reads are the same if they are equally far from the patch's first, by every measure.
        let positions = || self.input.index.iter().chain(self.input.guards.iter().map(|(position, _)| position));
        let distance = |(output, number): (usize, i64)| -> Option<Vec<Dim>> {
            positions().map(|at| Some(at.stride(line)? * output as i64 + at.stride(tap)? * number)).collect()
        };
        // In order of address, each vector is used up as soon as it is loaded.
        let [step, dilation] = [line, tap].map(|var| typical_stride(scope.plan.address(self.input), var));
        let mut terms: Vec<(usize, i64)> =
            (0..sums.len()).flat_map(|output| (0..lines.taps()).map(move |tap| (output, tap))).collect();
        terms.sort_by_key(|&(output, tap)| output as u128 * u128::from(step) + tap as u128 * u128::from(dilation));

        // Loads that lie a pixel apart do not set off the CPU's own prefetching.
        let image =
            scope.plan[self.input.buffer].shape.iter().skip(1).map(|&size| typical(size) as f64).product::<f64>();
        let is_streamed = stored.size() as f64 * image > scope.target.l2_bytes as f64;
        lines.for_terms(&site.with(self.column, lanes.var), &|site| {
            let weight =
                |tap: i64| Some(scope.load(self.filter?, &patch.at_tap(site, tap.into()).at, Some(lanes), None));
            let weights: Vec<Option<Value>> = (0..lines.taps()).map(weight).collect();
            for sharers in terms.chunk_by(|&a, &b| distance(a).is_some() && distance(a) == distance(b)) {
                let site = patch.at_tap(site, sharers[0].1.into()).with(line, patch.outputs[sharers[0].0]);
                let Some(input) = patch.input(&site) else { continue };
                let x =
                    cast(scope.load(&input, &site.at, Some(lanes), Some(self.op.identity(stored))), stored, self.dtype);
                if is_streamed {
                    let ahead = site.with(line, site.at[line] + patch.outputs.len() as i64);
                    let ahead = ahead.with(self.column, scope.bind(lanes.first(), lines.columns.into()));
                    scope.pointer(&input, &ahead.at).prefetch(Cache::L2);
                }
                for &(output, tap) in sharers {
                    sums[output].set(match weights[tap as usize] {
                        Some(weight) => x.mul_add(weight, sums[output].get()),
                        None => binary(self.op.combiner(), sums[output].get(), x, self.dtype),
                    });
                }
            }
        });
        sums
    }
}
