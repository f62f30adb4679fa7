//! Experimental operators that left the standard at opset 10. Converters from Core ML and Caffe wrote them.

use wootz_graph::{Builder, DType, Dim, Result, Scalar, Tensor, ValueId};

use super::operands::{per_channel, sizes_of};
use super::widening::working_type;
use super::window::setting;
use crate::node::Node;

pub fn affine(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, alpha, beta) = (node.input(0)?, node.float_or("alpha", 1.0)?, node.float_or("beta", 0.0)?);
    let dtype = b.dtype(x);
    b.map([x], |[x]| (x.cast(working_type(dtype)) * alpha + beta).cast(dtype))
}

pub fn image_scaler(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, scale) = (node.input(0)?, node.float_or("scale", 1.0)?);
    let (dtype, shape) = (b.dtype(x), sizes_of::<4>(b, x, "the image")?);
    let (given, wide) = (node.floats("bias")?.ok_or_else(|| node.missing("bias"))?, working_type(dtype));
    let elements = given.iter().map(|&bias| Scalar::from_f64(DType::F32, bias.into()));
    let bias = b.constant(Tensor::from_scalars(DType::F32, vec![given.len()], elements)?);
    let bias = per_channel(b, bias, &shape)?;
    b.map([x, bias], |[x, bias]| (x.cast(wide) * scale + bias.cast(wide)).cast(dtype))
}

pub fn crop(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (mut shape, what) = (sizes_of::<4>(b, x, "the image")?, format!("cannot crop {}", b.type_text(x)));
    let border = setting(node, "border", 4, 0)?.ok_or_else(|| node.missing("border"))?;
    let ([left, top, right, bottom], kept) = ([0, 1, 2, 3].map(|side| border[side]), setting(node, "scale", 2, 0)?);
    for (axis, before, after) in [(2, top, bottom), (3, left, right)] {
        let length = kept.as_ref().map_or(shape[axis] - before - after, |kept| kept[axis - 2].into());
        b.require_at_least(length, Dim::ZERO, &what)?;
        b.require_at_least(shape[axis], length + before, &what)?;
        shape[axis] = length;
    }
    b.view(x, &shape, |at| vec![at[0], at[1], at[2] + top, at[3] + left])
}
