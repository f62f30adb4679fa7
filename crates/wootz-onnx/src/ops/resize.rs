//! Resize and Upsample: a view or one gather for nearest neighbours, and otherwise a pass along each axis.
//!
//! Invariant: every position is clamped to the input, which has an element wherever the output has one.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::interpolate::{Filter, Taps, blended_as, blending_type, neighbour};
use super::operands::only_element;
use super::scaling::{Scaling, Transform, read_scalings};
use crate::node::Node;

/// A coordinate this near to a half is a tie that the rounding of the scale has moved.
const TIE_MARGIN: f64 = 1e-6;

/// How a coordinate becomes the position of its nearest pixel.
#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Before opset 11: down when enlarging, and up when shrinking.
    ByScale,
}

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

/// How pixels are blended.
struct Blend {
    filter: Filter,
    antialias: bool,
    exclude_outside: bool,
}

/// Upsample, and Resize in opset 10.
pub fn upsample(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, axes) = (node.input(0)?, read_scalings(b, node, true)?);
    if node.choice("mode", &[("nearest", true), ("linear", false)])? {
        return nearest(b, x, &axes, Rounding::ByScale);
    }
    blend(b, x, &axes, &Blend { filter: Filter::Linear, antialias: false, exclude_outside: false })
}

pub fn resize(b: &mut Builder, node: &Node) -> Result<ValueId> {
    if node.opset < 11 {
        return upsample(b, node);
    }
    let (x, axes) = (node.input(0)?, read_scalings(b, node, false)?);
    let cubic = Filter::Cubic(node.float_or("cubic_coeff_a", -0.75)?);
    let (rounding, exclude_outside) =
        (node.choice("nearest_mode", &ROUNDINGS)?, node.flag_or("exclude_outside", false)?);
    let antialias = node.opset >= 18 && node.flag_or("antialias", false)?;
    let fill = Scalar::from_f64(b.dtype(x), node.float_or("extrapolation_value", 0.0)?);
    let y = match node.choice("mode", &[("nearest", None), ("linear", Some(Filter::Linear)), ("cubic", Some(cubic))])? {
        Some(filter) => blend(b, x, &axes, &Blend { filter, antialias, exclude_outside })?,
        None => nearest(b, x, &axes, rounding)?,
    };
    axes.iter().filter(|axis| axis.crop.is_some()).try_fold(y, |y, axis| extrapolate(b, y, axis, fill))
}

/// `y`, with `fill` wherever a crop leaves the input along `axis`.
fn extrapolate(b: &mut Builder, y: ValueId, axis: &Scaling, fill: Scalar) -> Result<ValueId> {
    let is_outside = b.indexed(&[axis.length], |at| {
        let coordinate = axis.coordinate(at[0]);
        coordinate.less(0.0) | axis.real(axis.size - 1).less(coordinate)
    })?;
    b.indexed(&b.shape(y), |at| Expr::read(is_outside, [at[axis.axis]]).select(fill, Expr::read(y, at.to_vec())))
}

fn nearest(b: &mut Builder, mut x: ValueId, axes: &[Scaling], rounding: Rounding) -> Result<ValueId> {
    let (mut tables, mut repeats) = (vec![None; b.rank(x)], vec![1; b.rank(x)]);
    let [mut gathered, mut shape] = [b.shape(x), b.shape(x)];
    for axis in axes {
        shape[axis.axis] = axis.length;
        match repetitions(b, axis, rounding) {
            Some(times) => repeats[axis.axis] = times,
            None => {
                tables[axis.axis] = Some(b.indexed(&[axis.length], |at| nearest_position(axis, at[0], rounding))?);
                gathered[axis.axis] = axis.length;
            }
        }
    }
    if tables.iter().any(Option::is_some) {
        let position = |(table, &at): (&Option<ValueId>, &Dim)| match *table {
            Some(table) => Position::from(Expr::read(table, [at])),
            None => at.into(),
        };
        x = b.indexed(&gathered, |at| Expr::read(x, tables.iter().zip(at).map(position)))?;
    }
    b.view(x, &shape, |at| at.iter().zip(repeats).map(|(at, times)| at.floor_div(times)).collect())
}

/// How many times each pixel is repeated along `axis`, if that is all that happens.
fn repetitions(b: &Builder, axis: &Scaling, rounding: Rounding) -> Option<i64> {
    let times = axis.length.floor_div(axis.size).as_fixed().filter(|&times| times > 0)?;
    let has_scale = axis.is_stretched || only_element(b, axis.scale)?.to_f64() == times as f64;
    let repeats = match (axis.transform, rounding) {
        (Transform::Asymmetric | Transform::PixelCentre, Rounding::Floor | Rounding::ByScale) => true,
        (Transform::Asymmetric, Rounding::HalfDown) => times == 2,
        (Transform::HalfPixel | Transform::Symmetric | Transform::Pytorch, Rounding::HalfDown | Rounding::HalfUp) => {
            true
        }
        _ => false,
    };
    (repeats && has_scale && axis.length == axis.size * times).then_some(times)
}

fn nearest_position(axis: &Scaling, at: Dim, rounding: Rounding) -> Expr {
    let coordinate = axis.coordinate(at);
    let (below, above) = (coordinate.floor(), coordinate.ceil());
    let position = match rounding {
        Rounding::HalfDown => (&coordinate - &below).less_or_equal(0.5 + TIE_MARGIN).select(below, above),
        Rounding::HalfUp => (&coordinate - &below).less(0.5 - TIE_MARGIN).select(below, above),
        Rounding::Floor => below,
        Rounding::Ceil => above,
        Rounding::ByScale => axis.factor().less(1.0).select(above, below),
    };
    position.cast(DType::I64).min(axis.size - 1).max(0.0)
}

fn blend(b: &mut Builder, x: ValueId, axes: &[Scaling], how: &Blend) -> Result<ValueId> {
    if axes.is_empty() {
        return Ok(x);
    }
    // The last axis needs gathers in a row-major image, so its pass comes when the image is smallest.
    let (shrinking, others): (Vec<_>, Vec<_>) = axes.iter().partition(|axis| axis.length.provably_le(axis.size));
    let mut y = b.cast(x, blending_type(b.dtype(x)))?;
    for axis in shrinking.into_iter().chain(others.into_iter().rev()) {
        let taps = read_taps(b, axis, how)?;
        y = blend_along(b, y, axis, &taps)?;
    }
    blended_as(b, y, b.dtype(x))
}

fn read_taps(b: &mut Builder, axis: &Scaling, how: &Blend) -> Result<Taps> {
    let (narrowing, mut reach) = (axis.factor().min(1.0), Dim::fixed(how.filter.reach()));
    if how.antialias {
        // A scale that needs more than this limit leaves no output.
        let limit = reach * (axis.size * 2 + 1);
        let stretched =
            b.indexed(&[], |_| (axis.real(reach) / &narrowing).ceil().cast(DType::I64).min(limit).max(reach))?;
        reach = b.sizes(stretched, "the filter's width")?[0];
    }
    let mut taps = Taps::new(b, &[axis.length], reach * 2, |at, tap| {
        let (position, offset) = neighbour(&axis.coordinate(at[0]), tap, reach, axis.dtype);
        let inside = position.min(axis.size - 1).max(0.0);
        let weight = how.filter.weight(if how.antialias { offset * &narrowing } else { offset });
        let weight = if how.exclude_outside { position.equal(&inside).select(weight, 0.0) } else { weight };
        (inside, weight)
    })?;
    if how.antialias || how.exclude_outside {
        let total = b.reduce(Reduce::Sum, taps.weights, &[1])?;
        taps.weights = b.map([taps.weights, total], |[weight, total]| weight / total)?;
    }
    Ok(taps)
}

fn blend_along(b: &mut Builder, x: ValueId, axis: &Scaling, taps: &Taps) -> Result<ValueId> {
    let (mut shape, dtype) = (b.shape(x), b.dtype(x));
    shape[axis.axis] = axis.length;
    let term = |at: &[Dim], tap: Dim| {
        let (position, weight) = taps.read(&[at[axis.axis]], tap);
        let mut index: Vec<Position> = at.iter().copied().map(Position::from).collect();
        index[axis.axis] = position.into();
        // With a scale of 1 at run time, an infinity must not spread to other images or channels.
        weight.equal(0.0).select(0.0, Expr::read(x, index) * weight.cast(dtype))
    };
    match taps.count.as_fixed() {
        Some(count @ ..=4) => {
            b.indexed(&shape, |at| (1..count).fold(term(at, Dim::ZERO), |sum, tap| sum + term(at, tap.into())))
        }
        _ => b.indexed_reduce(&shape, Reduce::Sum, &[taps.count], |at, tap| term(at, tap[0])),
    }
}
