//! The filters that resampling operators share, and sampling at positions that come from data.
//!
//! Positions and weights go into tables first, as every channel uses the same ones.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::widening::working_type;

/// Coordinates are kept within this, so that they and their neighbours fit an i64.
const FARTHEST: f64 = 1e15;

/// How pixels are weighted by their distance from a coordinate.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Linear,
    /// Cubic convolution, with its slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    /// The distance from which the weight is zero.
    pub fn reach(self) -> i64 {
        if self == Filter::Linear { 1 } else { 2 }
    }

    pub fn weight(self, offset: Expr) -> Expr {
        let distance = offset.abs();
        let Filter::Cubic(slope) = self else { return (1.0 - distance).max(0.0) };
        // In factors, so that the zeros at whole distances are exact.
        let (past_one, past_two) = (&distance - 1.0, distance.min(2.0) - 2.0);
        let near = &past_one * ((&distance * (slope + 2.0) - 1.0) * &distance - 1.0);
        distance.less_or_equal(1.0).select(near, past_one * &past_two * &past_two * slope)
    }
}

/// The pixel that `tap` reads, of `2 * reach` around `coordinate`, and its offset from there.
pub fn neighbour(coordinate: &Expr, tap: Dim, reach: Dim, dtype: DType) -> (Expr, Expr) {
    let (coordinate, shift) = (coordinate.min(FARTHEST).max(-FARTHEST), Expr::from(tap + 1 - reach));
    let below = coordinate.floor();
    (below.cast(DType::I64) + &shift, shift.cast(dtype) - (coordinate - below))
}

/// The float type in which elements of `dtype` are interpolated.
pub fn blending_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => working_type(dtype),
        _ if dtype.size() < 4 => DType::F32,
        _ => DType::F64,
    }
}

/// The interpolated `x` as `dtype`. Integers round to nearest and saturate.
pub fn blended_as(b: &mut Builder, x: ValueId, dtype: DType) -> Result<ValueId> {
    if dtype.is_float() { b.cast(x, dtype) } else { b.map([x], |[x]| x.round().cast(dtype)) }
}

/// The pixels that are blended along one axis. The tables' last axis numbers the taps.
pub struct Taps {
    pub positions: ValueId,
    pub weights: ValueId,
    pub count: Dim,
}

impl Taps {
    /// Makes tables with `count` taps for each element of `shape`. `tap` gives an i64 position and a weight.
    pub fn new(b: &mut Builder, shape: &[Dim], count: Dim, tap: impl Fn(&[Dim], Dim) -> (Expr, Expr)) -> Result<Taps> {
        let (table, rank) = ([shape, &[count]].concat(), shape.len());
        let positions = b.indexed(&table, |at| tap(&at[..rank], at[rank]).0)?;
        Ok(Taps { positions, weights: b.indexed(&table, |at| tap(&at[..rank], at[rank]).1)?, count })
    }

    /// The position and the weight of `tap` in the tables' `row`.
    pub fn read(&self, row: &[Dim], tap: Dim) -> (Expr, Expr) {
        let index = [row, &[tap]].concat();
        (Expr::read(self.positions, index.clone()), Expr::read(self.weights, index))
    }
}

/// What one element of a sampled tensor reads.
pub struct Site {
    pub image: Position,
    pub channel: Dim,
    /// The row of each spatial axis's tables.
    pub rows: Vec<Vec<Dim>>,
}

/// Combines the weighted pixels of the image `x`, which is zero outside, at each `site` of `shape`.
pub fn sample(
    b: &mut Builder,
    x: ValueId,
    shape: &[Dim],
    op: Reduce,
    axes: &[Taps],
    site: impl FnOnce(&[Dim]) -> Site,
) -> Result<ValueId> {
    let (counts, dtype): (Vec<Dim>, _) = (axes.iter().map(|axis| axis.count).collect(), b.dtype(x));
    b.indexed_reduce(shape, op, &counts, |at, taps| {
        let Site { image, channel, rows } = site(at);
        let (positions, weights): (Vec<Expr>, Vec<Expr>) =
            axes.iter().zip(&rows).zip(taps).map(|((axis, row), &tap)| axis.read(row, tap)).unzip();
        let index = [image, channel.into()].into_iter().chain(positions.into_iter().map(Position::from));
        let weight = weights.into_iter().reduce(|product, weight| product * weight).expect("there is a spatial axis");
        Expr::read_or(x, index, Scalar::from_i128(dtype, 0)) * weight.cast(dtype)
    })
}
