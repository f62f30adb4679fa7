//! The geometry of Resize: the output's sizes, and where each of its pixels lies in the input.
//!
//! Sizes and coordinates are computed in f32, the type of `scales`: 10 pixels at a scale of 0.7 become 7, where
//! exact arithmetic on that f32 would give 6. Only the coordinates of an f64 image are wider.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId};

use super::lists;
use super::operands::{only_element, read_scalar};
use crate::node::Node;

/// A scale that is a whole number of these parts, up to this many wholes, gives a size with no rounding.
const SCALE_PARTS: i64 = 256;

/// How a position in the output becomes a coordinate in the input.
#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    HalfPixel,
    Pytorch,
    AlignCorners,
    Asymmetric,
    Crop,
    Symmetric,
    PixelCentre,
}

/// Each with the opsets that have it.
const TRANSFORMS: [(&str, Transform, [i64; 2]); 7] = [
    ("half_pixel", Transform::HalfPixel, [11, i64::MAX]),
    ("pytorch_half_pixel", Transform::Pytorch, [11, i64::MAX]),
    ("align_corners", Transform::AlignCorners, [11, i64::MAX]),
    ("asymmetric", Transform::Asymmetric, [11, i64::MAX]),
    ("tf_crop_and_resize", Transform::Crop, [11, i64::MAX]),
    ("half_pixel_symmetric", Transform::Symmetric, [19, i64::MAX]),
    // Opset 13 dropped it, but converters kept writing it.
    ("tf_half_pixel_for_nn", Transform::PixelCentre, [11, 17]),
];

const POLICIES: [(&str, Option<Reduce>); 3] =
    [("stretch", None), ("not_larger", Some(Reduce::Min)), ("not_smaller", Some(Reduce::Max))];

/// How one axis is resized.
pub struct Scaling {
    pub axis: usize,
    /// The input's size.
    pub size: Dim,
    /// The output's size.
    pub length: Dim,
    /// A float of rank 0.
    pub scale: ValueId,
    /// Whether the scale is the quotient of the sizes.
    pub is_stretched: bool,
    pub transform: Transform,
    /// Where the region starts and ends, as floats of rank 0, for [`Transform::Crop`].
    pub crop: Option<[ValueId; 2]>,
    /// The type of coordinates.
    pub dtype: DType,
}

impl Scaling {
    /// `value` in the type of coordinates.
    pub fn real(&self, value: Dim) -> Expr {
        real(value, self.dtype)
    }

    /// The scale in the type of coordinates.
    pub fn factor(&self) -> Expr {
        read_scalar(self.scale).cast(self.dtype)
    }

    /// Where the output's position `at` lies in the input.
    pub fn coordinate(&self, at: Dim) -> Expr {
        let [at, size, length] = [at, self.size, self.length].map(|value| self.real(value));
        let (scale, last, is_single) = (self.factor(), &size - 1.0, length.less_or_equal(1.0));
        let centre = (&at + 0.5) / &scale;
        let coordinate = match self.transform {
            Transform::HalfPixel => centre - 0.5,
            Transform::Pytorch => is_single.select(0.0, centre - 0.5),
            Transform::AlignCorners => is_single.select(0.0, &at * last / (length - 1.0)),
            Transform::Asymmetric => &at / &scale,
            Transform::Symmetric if self.is_stretched => centre - 0.5,
            // Measured from the middle, so that the middle pixels of both images coincide exactly.
            Transform::Symmetric => (&at - (length - 1.0) * 0.5) / &scale + last * 0.5,
            Transform::PixelCentre => centre,
            Transform::Crop => {
                let [start, end] =
                    self.crop.expect("a crop has a region").map(|edge| read_scalar(edge).cast(self.dtype));
                let spread = &start * &last + at * (&end - &start) * &last / (length - 1.0);
                return is_single.select((start + end) * 0.5 * last, spread);
            }
        };
        scale.equal(1.0).select(at, coordinate)
    }

    fn changes_nothing(&self, b: &Builder) -> bool {
        let is = |x: ValueId, value: f64| only_element(b, x).is_some_and(|element| element.to_f64() == value);
        let is_whole = self.crop.is_none_or(|[start, end]| is(start, 0.0) && is(end, 1.0));
        is_whole && self.length == self.size && (self.is_stretched || is(self.scale, 1.0))
    }
}

fn real(value: Dim, dtype: DType) -> Expr {
    Expr::from(value).cast(dtype)
}

/// The axes that may change, in order. An `is_old` node has scales and nothing else.
pub fn read_scalings(b: &mut Builder, node: &Node, is_old: bool) -> Result<Vec<Scaling>> {
    let x = node.input(0)?;
    let (shape, dtype) = (b.shape(x), if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 });
    let axes = match if node.opset >= 18 && !is_old { node.ints("axes")? } else { None } {
        Some(axes @ [_, ..]) => {
            node.resolve_axes(b, &axes.iter().copied().map(Dim::fixed).collect::<Vec<_>>(), shape.len())?
        }
        _ => (0..shape.len()).collect(),
    };
    let sizes: Vec<Dim> = axes.iter().map(|&axis| shape[axis]).collect();
    let transform = if is_old { Transform::Asymmetric } else { read_transform(node)? };
    let region = match if is_old { None } else { node.optional(1) } {
        Some(roi) if transform == Transform::Crop => Some(floats(b, node, roi, 2 * axes.len(), "\"roi\"")?),
        None if transform == Transform::Crop => return Err(node.error("input 1 (\"roi\") is missing")),
        _ => None,
    };
    let policy = if node.opset >= 18 && !is_old { node.choice("keep_aspect_ratio_policy", &POLICIES)? } else { None };
    let given = read_scales(b, node, is_old, axes.len())?;
    let is_stretched = given.is_none() && policy.is_none();
    let targets = match given {
        Some(scales) => {
            scales.into_iter().zip(&sizes).map(|(scale, &size)| Ok((scale, scaled(b, size, scale)?))).collect()
        }
        None => fit_sizes(b, node, &sizes, policy, dtype),
    }?;

    let mut scalings = Vec::new();
    for (k, (scale, length)) in targets.into_iter().enumerate() {
        let crop = region.as_ref().map(|region| [region[k], region[axes.len() + k]]);
        let scaling = Scaling { axis: axes[k], size: sizes[k], length, scale, is_stretched, transform, crop, dtype };
        if !scaling.changes_nothing(b) {
            b.require_at_least(sizes[k], length.min(1), &format!("cannot enlarge the empty {}", b.type_text(x)))?;
            scalings.push(scaling);
        }
    }
    scalings.sort_by_key(|scaling| scaling.axis);
    Ok(scalings)
}

fn read_transform(node: &Node) -> Result<Transform> {
    let known = TRANSFORMS.iter().filter(|(_, _, [first, last])| (first..=last).contains(&&node.opset));
    node.choice("coordinate_transformation_mode", &known.map(|&(name, it, _)| (name, it)).collect::<Vec<_>>())
}

/// The `count` scales, unless the node gives sizes instead.
fn read_scales(b: &mut Builder, node: &Node, is_old: bool, count: usize) -> Result<Option<Vec<ValueId>>> {
    if node.opset < 9 {
        let scales = node.floats("scales")?.ok_or_else(|| node.missing("scales"))?;
        if scales.len() != count {
            return Err(node.error(format!("\"scales\" must have {count} values, but it has {}", scales.len())));
        }
        return Ok(Some(scales.iter().map(|&scale| b.scalar(Scalar::from_f64(DType::F32, scale.into()))).collect()));
    }
    let unless_empty = |position| node.optional(position).filter(|&x| volume(&b.shape(x)) != Dim::ZERO);
    match if is_old { (Some(node.input(1)?), None) } else { (unless_empty(2), unless_empty(3)) } {
        (Some(scales), None) => floats(b, node, scales, count, "\"scales\"").map(Some),
        (None, None) => Err(node.error("\"scales\" or \"sizes\" must be given")),
        (scales, Some(_)) => {
            let len = scales.map_or(Dim::ZERO, |scales| volume(&b.shape(scales)));
            b.require_equal(len, Dim::ZERO, "\"scales\" must be empty when \"sizes\" is given")?;
            Ok(None)
        }
    }
}

/// The `count` elements of the list `x`, each with rank 0.
fn floats(b: &mut Builder, node: &Node, x: ValueId, count: usize, what: &str) -> Result<Vec<ValueId>> {
    if !b.dtype(x).is_float() || b.rank(x) != 1 {
        return Err(node.error(format!("{what} must be a list of floats, not {}", b.type_text(x))));
    }
    let len = Dim::fixed(count as i64);
    b.require_equal(b.shape(x)[0], len, &format!("{what} must have {count} values"))?;
    let list = b.view(x, &[len], <[Dim]>::to_vec)?;
    b.scalars(list)
}

/// The size that `size` has at `scale`.
fn scaled(b: &mut Builder, size: Dim, scale: ValueId) -> Result<Dim> {
    if let Some(known) = only_element(b, scale).map(|scale| scale.to_f64()) {
        if !(known > 0.0 && known <= i32::MAX.into()) {
            return Err(b.error(format!("a scale must be above 0 and at most {}, but it is {known}", i32::MAX)));
        }
        let parts = known * SCALE_PARTS as f64;
        if parts.fract() == 0.0 && known <= SCALE_PARTS as f64 {
            return Ok((size * parts as i64).floor_div(SCALE_PARTS));
        }
    }
    measure(b, size, scale, 0.0)
}

/// `size * scale + bias`, rounded down.
fn measure(b: &mut Builder, size: Dim, scale: ValueId, bias: f64) -> Result<Dim> {
    let length = b.map([scale], |[scale]| {
        let length = (real(size, DType::F32) * scale.cast(DType::F32) + bias).floor().cast(DType::I64);
        // An f32 cannot hold every size.
        scale.equal(1.0).select(size, length)
    })?;
    Ok(b.sizes(length, "a scaled size")?[0])
}

/// The scale and the output's size for each of `sizes`, from the input "sizes". `policy` chooses one scale for all.
fn fit_sizes(
    b: &mut Builder,
    node: &Node,
    sizes: &[Dim],
    policy: Option<Reduce>,
    dtype: DType,
) -> Result<Vec<(ValueId, Dim)>> {
    let lengths = lists::sizes(b, node.input(3)?, sizes.len(), "sizes")?;
    let ratios = lengths.iter().zip(sizes).map(|(&length, &size)| real(length, dtype) / real(size.max(1), dtype));
    let Some(policy) = policy else {
        return ratios.zip(&lengths).map(|(ratio, &length)| Ok((b.indexed(&[], |_| ratio)?, length))).collect();
    };
    let Some(common) = ratios.reduce(|best, ratio| best.binary(policy.combiner(), ratio)) else { return Ok(vec![]) };
    let scale = b.indexed(&[], |_| common)?;
    sizes.iter().map(|&size| Ok((scale, measure(b, size, scale, 0.5)?))).collect()
}
