//! Minimal filtering along one axis: a few outputs of a filter, from fewer products than the direct sum takes.
//!
//! The inputs and the taps are taken to *points*, multiplied there one by one, and brought back as outputs. This
//! is Toom and Cook's polynomial interpolation, transposed. A long or strided filter is a sum of short ones.

use wootz_graph::Dim;

/// With more points than this in one interpolation, rounding errors grow too large.
const MAX_POINTS: usize = 12;

/// For 3 points and more, the places `p` at which, with `-p`, infinity and perhaps 0, errors are least.
/// They have few bits, so the matrices are exact and the rows of a pair agree exactly but for their signs.
const PLACES: [&[f64]; MAX_POINTS - 2] = [
    &[1.0],
    &[1.0],
    &[0.375, 1.25],
    &[0.625, 1.5],
    &[0.25, 0.875, 1.75],
    &[0.5, 1.0, 2.0],
    &[0.25, 0.625, 1.125, 2.25],
    &[0.375, 0.875, 1.25, 2.5],
    &[0.25, 0.625, 0.875, 1.375, 2.5],
    &[0.375, 0.75, 1.0, 1.5, 3.0],
];

/// Computes `y[i] = sum of w[t] * x[stride * i + t]` for a few `i`. Each matrix has a row for each point.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transform {
    pub input: Vec<Vec<f64>>,
    pub filter: Vec<Vec<f64>>,
    pub output: Vec<Vec<f64>>,
    stride: usize,
    /// The outputs come out this many times too large, unless it is 0.
    divisor: usize,
}

impl Transform {
    /// Every transform for a filter of `taps`. The first is the direct sum.
    pub fn all(taps: usize, stride: usize) -> Vec<Transform> {
        let most = if taps > stride { MAX_POINTS - 1 } else { 1 };
        let with = |outputs: usize| {
            // Shorter pieces take more points, but have smaller errors.
            let pieces = if outputs == 1 { taps } else { taps.div_ceil(stride).div_ceil(MAX_POINTS + 1 - outputs) };
            let more = (taps.div_ceil(stride) >= 3 * (pieces + 1)).then_some(pieces + 1);
            [pieces].into_iter().chain(more).map(move |pieces| Transform::new(outputs, taps, stride, pieces))
        };
        (1..=most).flat_map(with).collect()
    }

    /// The transforms for a filter of `taps` and stride 1 whose matrices hold only small whole numbers.
    pub fn all_whole(taps: usize) -> impl Iterator<Item = Transform> {
        let kinds: [(&[f64], usize); 2] = [(&[0.0, 1.0, -1.0], 2), (&[0.0, 1.0, -1.0, 2.0, -2.0], 24)];
        kinds.into_iter().filter(move |(places, _)| (2..=places.len()).contains(&taps)).map(move |(places, divisor)| {
            let mut transform = Transform { stride: 1, divisor, ..Transform::default() };
            for [mut input, filter, output] in interpolate_at(places, places.len() + 2 - taps, taps) {
                // Every filter row is whole but for one factor, which moves to the outputs.
                let factor = *filter.iter().find(|&&x| x != 0.0).expect("no row is zero");
                input.resize(places.len() + 1, 0.0);
                transform.input.push(input);
                transform.filter.push(filter.iter().map(|x| (x / factor).round()).collect());
                transform.output.push(output.iter().map(|x| (x * factor * divisor as f64).round()).collect());
            }
            transform
        })
    }

    /// What the outputs must be divided by.
    pub fn divisor(&self) -> usize {
        self.divisor.max(1)
    }

    /// Cuts each phase of the filter into at most `pieces`.
    fn new(outputs: usize, taps: usize, stride: usize, pieces: usize) -> Transform {
        let mut transform = Transform { stride, ..Transform::default() };
        for phase in 0..stride.min(taps) {
            let own = (taps - phase).div_ceil(stride);
            let length = own.div_ceil(pieces);
            for first in (0..own).step_by(length) {
                let spread = |row: Vec<f64>, size: usize| {
                    let mut spread = vec![0.0; size];
                    spread[phase + first * stride..].iter_mut().step_by(stride).zip(row).for_each(|(to, x)| *to = x);
                    spread
                };
                for [input, filter, output] in interpolate(outputs, length.min(own - first)) {
                    transform.input.push(spread(input, stride * (outputs - 1) + taps));
                    transform.filter.push(spread(filter, taps));
                    transform.output.push(output);
                }
            }
        }
        transform
    }

    pub fn points(&self) -> usize {
        self.input.len()
    }

    pub fn inputs(&self) -> usize {
        self.input[0].len()
    }

    pub fn taps(&self) -> usize {
        self.filter[0].len()
    }

    pub fn outputs(&self) -> usize {
        self.output[0].len()
    }

    /// The first output that reads input number `input`, and the tap with which it does.
    pub fn first_reader(&self, input: Dim) -> [Dim; 2] {
        let output = (input + 1 - self.taps() as i64).max(0).ceil_div(self.stride as i64);
        [output, input - output * self.stride as i64]
    }

    /// How many times as large as the direct sum's the rounding errors typically are.
    pub fn error(&self) -> f64 {
        let square = |row: &[f64]| row.iter().map(|x| x * x).sum::<f64>();
        let share = |at: usize| square(&self.input[at]) * square(&self.filter[at]) * square(&self.output[at]);
        ((0..self.points()).map(share).sum::<f64>() / (self.outputs() * self.taps()) as f64).sqrt()
    }
}

/// The input, filter and output rows of each point of F(`outputs`, `taps`). The points of a pair are neighbours.
fn interpolate(outputs: usize, taps: usize) -> Vec<[Vec<f64>; 3]> {
    if taps == 1 {
        return (0..outputs).map(|at| [unit(outputs, at), vec![1.0], unit(outputs, at)]).collect();
    }
    let points = outputs + taps - 1;
    let zero = points.is_multiple_of(2).then_some(0.0);
    let places: Vec<f64> = zero.into_iter().chain(PLACES[points - 3].iter().flat_map(|&p| [p, -p])).collect();
    interpolate_at(&places, outputs, taps)
}

fn unit(size: usize, at: usize) -> Vec<f64> {
    (0..size).map(|other| f64::from(other == at)).collect()
}

/// As [`interpolate`], at `places` and at infinity.
fn interpolate_at(places: &[f64], outputs: usize, taps: usize) -> Vec<[Vec<f64>; 3]> {
    let finite = places.iter().map(|&place| {
        let others = || places.iter().copied().filter(move |&other| other != place);
        let powers = |count: usize, divisor: f64| (0..count as i32).map(|power| place.powi(power) / divisor).collect();
        [with_roots(others()), powers(taps, others().map(|other| place - other).product()), powers(outputs, 1.0)]
    });
    let infinite = [with_roots(places.iter().copied()), unit(taps, taps - 1), unit(outputs, outputs - 1)];
    finite.chain([infinite]).collect()
}

/// The coefficients of the monic polynomial with these roots, the constant first.
fn with_roots(roots: impl Iterator<Item = f64>) -> Vec<f64> {
    roots.fold(vec![1.0], |old, root| {
        let shifted = [0.0].iter().chain(&old);
        shifted.zip(old.iter().chain(&[0.0])).map(|(lower, same)| lower - root * same).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_transform_pairs_each_tap_with_its_own_input_alone() {
        for (taps, stride) in (1..=13).flat_map(|taps| (1..=3).map(move |stride| (taps, stride))) {
            for t in Transform::all(taps, stride).into_iter().chain(Transform::all_whole(taps).filter(|_| stride == 1))
            {
                for (output, tap) in (0..t.outputs()).flat_map(|output| (0..taps).map(move |tap| (output, tap))) {
                    for input in 0..stride * (t.outputs() - 1) + taps {
                        let share = |at: usize| t.input[at][input] * t.filter[at][tap] * t.output[at][output];
                        let expected = f64::from(input == stride * output + tap) * t.divisor() as f64;
                        assert!(((0..t.points()).map(share).sum::<f64>() - expected).abs() < 1e-9, "{t:?}");
                    }
                }
            }
        }
    }
}
