//! Convolutions of 8-bit integers, with the zero points as corrections, as for matrix products.
//!
//! Padding stands for the number zero, so the corrections count only the taps inside the image. Each is itself a
//! convolution, with one channel or one filter for each group.

use wootz_graph::{Builder, DType, Dim, Result, Scalar, ValueId};

use super::conv::{add_bias, convolve};
use super::quantize::{Quantization, along, is_zero, or_zero, single};
use super::quantized_matmul::{byte_type, corrected, requantize, sum_centred, unit_of};
use crate::node::Node;

pub fn conv_integer(b: &mut Builder, node: &Node) -> Result<ValueId> {
    centred_sums(b, node, node.inputs()?, [node.optional(2), node.optional(3)])
}

pub fn qlinear_conv(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, x_scale, x_zero, w, w_scale, w_zero] = node.inputs()?;
    let sums = centred_sums(b, node, [x, w], [Some(x_zero), Some(w_zero)])?;
    let sums = add_bias(b, sums, node.optional(8))?;
    let scales = [single(b, x_scale)?, along(b, w_scale, &b.shape(sums), 1)?];
    let (unit, output) = (unit_of(b, scales)?, Quantization::per_tensor(b, node, 6, b.dtype(x))?);
    requantize(b, sums, unit, output)
}

/// The convolution of the codes less their zero points, in i32.
fn centred_sums(b: &mut Builder, node: &Node, [x, w]: [ValueId; 2], zeros: [Option<ValueId>; 2]) -> Result<ValueId> {
    let (x_type, w_type) = (byte_type(b, x, zeros[0])?, byte_type(b, w, zeros[1])?);
    let (x_zero, w_zero) = (or_zero(b, zeros[0], x_type), or_zero(b, zeros[1], w_type));
    let mut y = convolve(b, node, x, w)?;
    let (image, filters, shape) = (b.shape(x), b.shape(w), b.shape(y));
    let groups = Dim::fixed(node.int("group")?.unwrap_or(1));
    let (x_zero, by_filter) = (single(b, x_zero)?, along(b, w_zero, &filters, 0)?);
    if !is_zero(b, w_zero) {
        let ones = ones(b, DType::U8, &[&[groups], &filters[1..]].concat())?;
        let (sums, per_group) = (convolve(b, node, x, ones)?, filters[0].floor_div(groups));
        let sums = b.view(sums, &shape, |at| [&[at[0], at[1].floor_div(per_group)], &at[2..]].concat())?;
        let by_channel = along(b, w_zero, &shape, 1)?;
        y = corrected(b, y, by_channel, sums)?;
    }
    if !is_zero(b, x_zero) {
        let inside = ones(b, DType::I32, &[&[Dim::ONE, groups], &image[2..]].concat())?;
        let taps = sum_centred(b, w, by_filter, 1)?;
        let sums = convolve(b, node, inside, taps)?;
        y = corrected(b, y, x_zero, sums)?;
    }
    Ok(y)
}

fn ones(b: &mut Builder, dtype: DType, shape: &[Dim]) -> Result<ValueId> {
    let one = b.scalar(Scalar::from_i128(dtype, 1));
    b.view(one, shape, |_| Vec::new())
}
