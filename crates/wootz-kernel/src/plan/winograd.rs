//! Winograd's minimal filtering for 3x3 convolutions: the transforms, and when they pay.
//!
//! A patch of the input and each filter are taken to a grid of points, multiplied there point by
//! point, and brought back as a square of outputs. That needs fewer products, but larger weights.

use wootz_graph::Dim;

use super::{PANEL, Product, Stage};

/// The matrices of F(m x m, 3 x 3). Each is applied along both axes.
#[derive(Debug, PartialEq)]
pub struct Transform {
    pub input: &'static [&'static [f64]],
    pub filter: &'static [&'static [f64]],
    pub output: &'static [&'static [f64]],
}

/// Interpolates at 0, 1, -1 and infinity.
const TWO: Transform = Transform {
    input: &[&[1., 0., -1., 0.], &[0., 1., 1., 0.], &[0., -1., 1., 0.], &[0., -1., 0., 1.]],
    filter: &[&[1., 0., 0.], &[0.5, 0.5, 0.5], &[0.5, -0.5, 0.5], &[0., 0., 1.]],
    output: &[&[1., 1., 1., 0.], &[0., 1., -1., 1.]],
};

/// Interpolates at 0, 1, -1, 2, -2 and infinity.
const FOUR: Transform = Transform {
    input: &[
        &[4., 0., -5., 0., 1., 0.],
        &[0., -4., -4., 1., 1., 0.],
        &[0., 4., -4., -1., 1., 0.],
        &[0., -2., -1., 2., 1., 0.],
        &[0., 2., -1., -2., 1., 0.],
        &[0., 4., 0., -5., 0., 1.],
    ],
    filter: &[
        &[1. / 4., 0., 0.],
        &[-1. / 6., -1. / 6., -1. / 6.],
        &[-1. / 6., 1. / 6., -1. / 6.],
        &[1. / 24., 1. / 12., 1. / 6.],
        &[1. / 24., -1. / 12., 1. / 6.],
        &[0., 0., 1.],
    ],
    output: &[
        &[1., 1., 1., 1., 1., 0.],
        &[0., 1., -1., 2., -2., 0.],
        &[0., 1., 1., 4., 4., 0.],
        &[0., 1., -1., 8., -8., 1.],
    ],
};

impl Transform {
    /// The side of the square of outputs.
    pub fn side(&self) -> usize {
        self.output.len()
    }

    /// The side of the patch of inputs.
    pub fn patch(&self) -> usize {
        self.input.len()
    }

    pub fn points(&self) -> usize {
        self.patch() * self.patch()
    }
}

/// A product that is a 3x3 convolution with unit steps, and how it is transformed.
#[derive(Clone)]
pub struct Winograd {
    pub transform: &'static Transform,
    /// The result variables that the two tap variables slide along.
    pub sliding: [usize; 2],
}

/// Rows that a weight must serve for its products to hide the time of fetching it.
const ROWS_PER_FETCH: f64 = 12.0;
/// Vector operations that one point of one channel costs to transform, loads and stores included.
const TRANSFORM_COST: f64 = 12.0;

impl Winograd {
    /// The cheapest transform for `product`, if it is such a convolution and any beats the direct sum.
    /// The choice does not depend on the CPU, so that every target has the same weights.
    pub(super) fn choose(stage: &Stage, product: &Product) -> Option<Winograd> {
        let [height, width, channels] = stage.extents[..] else { return None };
        let channels = channels.as_fixed().filter(|channels| channels % PANEL as i64 == 0)? as f64;
        if [height, width] != [Dim::fixed(3); 2] || product.taps > 2 || !product.batch.is_empty() {
            return None;
        }
        let positions = || product.lhs.index.iter().chain(product.lhs.guards.iter().map(|(position, _)| position));
        let slides_along = |tap: usize| {
            let together =
                |var: usize| positions().all(|at| at.stride(var).is_some() && at.stride(var) == at.stride(tap));
            product.rows.iter().copied().find(|&var| together(var))
        };
        let sliding = [slides_along(stage.shape.len())?, slides_along(stage.shape.len() + 1)?];
        let columns = stage.shape[product.column].as_fixed()? as f64;
        let sides = sliding.map(|var| super::typical(stage.shape[var]).max(1) as f64);

        // One image must do, as the batch size is not known yet.
        let cost = |side: usize, points: usize, per_point: f64| {
            let squares: f64 = sides.iter().map(|length| (length / side as f64).ceil()).product();
            points as f64 * (squares.hypot(ROWS_PER_FETCH) * channels * columns + squares * per_point)
        };
        let cost_of = |t: &Transform| cost(t.side(), t.points(), TRANSFORM_COST * (channels + columns));
        let transform = if cost_of(&FOUR) < cost_of(&TWO) { &FOUR } else { &TWO };
        (sliding[0] != sliding[1] && cost_of(transform) < cost(1, 9, 0.0)).then_some(Winograd { transform, sliding })
    }
}
