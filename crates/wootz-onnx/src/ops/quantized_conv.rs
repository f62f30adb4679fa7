//! Convolutions of 8-bit integers, with the zero points as corrections, as for matrix products.
//!
//! Padding stands for the number zero. Unless that is also its code, the image is padded first, so that every window
//! has all its taps and the correction for the image's zero point is one number for each filter.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId};

use super::coded::{fits_i32, shifted_to};
use super::conv::Filters;
use super::operands::{per_channel, read_scalar};
use super::positions::{is_inside, replaced};
use super::quantize::{Quantization, along, is_zero, or_zero, single};
use super::quantized_matmul::{byte_type, corrected, requantize, sum_centred, unit_of};
use super::window::Window;
use crate::node::Node;

/// The most products of two differences of bytes whose sum is sure to be exact in f32.
const MAX_FLOAT_TERMS: i64 = (1 << 24) / (255 * 255);

pub fn conv_integer(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let sums = centred_sums(b, node, node.inputs()?, [node.optional(2), node.optional(3)])?;
    b.cast(sums, DType::I32)
}

pub fn qlinear_conv(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, x_scale, x_zero, w, w_scale, w_zero] = node.inputs()?;
    let mut sums = centred_sums(b, node, [x, w], [Some(x_zero), Some(w_zero)])?;
    if let Some(bias) = node.optional(8) {
        if b.dtype(bias) != DType::I32 {
            return Err(node.error(format!("the bias must be i32, but it is {}", b.type_text(bias))));
        }
        let bias = b.cast(bias, b.dtype(sums))?;
        let bias = per_channel(b, bias, &b.shape(sums))?;
        sums = b.map([sums, bias], |[sum, bias]| sum + bias)?;
    }
    let scales = [single(b, x_scale)?, along(b, w_scale, &b.shape(sums), 1)?];
    let (unit, output) = (unit_of(b, scales)?, Quantization::per_tensor(b, node, 6, b.dtype(x))?);
    requantize(b, sums, unit, output)
}

/// The f32 convolution of `operands`, from their codes, if they are decoded bytes whose scales can wait for the sum.
pub fn convolve_codes(b: &mut Builder, node: &Node, operands: [ValueId; 2]) -> Result<Option<ValueId>> {
    let Some([x, w]) = node.codebook().factors(b, operands)? else { return Ok(None) };
    let rank = Filters::new(b, node, operands[0], operands[1])?.window.0.len() + 2;
    let varies = (0..rank).any(|axis| x.varies_along(b, axis) || (axis > 0 && w.varies_along(b, axis)));
    if varies || !fits_i32(volume(&b.shape(w.codes)[1..])) {
        return Ok(None);
    }
    let mut listed = |parameter| b.reshape(parameter, &[volume(&b.shape(parameter))]);
    let (w_scale, w_zero) = (listed(w.quantization.scale)?, listed(w.quantization.zero)?);
    let sums = centred_sums(b, node, [x.codes, w.codes], [Some(x.quantization.zero), Some(w_zero)])?;
    let scales = [single(b, x.quantization.scale)?, along(b, w_scale, &b.shape(sums), 1)?];
    let unit = unit_of(b, scales)?;
    b.map([sums, unit], |[sum, unit]| sum.cast(DType::F32) * unit).map(Some)
}

/// The convolution of the codes less their zero points: in i32, or in f32 where that is exact and faster.
fn centred_sums(b: &mut Builder, node: &Node, [x, w]: [ValueId; 2], zeros: [Option<ValueId>; 2]) -> Result<ValueId> {
    let (x_type, w_type) = (byte_type(b, x, zeros[0])?, byte_type(b, w, zeros[1])?);
    let (x_zero, w_zero) = (or_zero(b, zeros[0], x_type), or_zero(b, zeros[1], w_type));
    let mut filters = Filters::new(b, node, x, w)?;
    let (mut x, x_zero) = (shifted_to(b, x, DType::U8)?, shifted_to(b, x_zero, DType::U8)?);
    let (w, w_zero) = (shifted_to(b, w, DType::I8)?, shifted_to(b, w_zero, DType::I8)?);
    let (x_zero, w_shape) = (single(b, x_zero)?, b.shape(w));
    let by_filter = along(b, w_zero, &w_shape, 0)?;
    if filters.window.leaves_input() && !is_zero(b, x_zero) {
        x = padded(b, x, x_zero, &mut filters.window)?;
    }
    let is_depthwise = [filters.inputs_per_group, filters.outputs_per_group] == [Dim::ONE; 2]
        && volume(&w_shape[1..]).provably_le(MAX_FLOAT_TERMS.into());
    let mut y =
        if is_depthwise { depthwise(b, x, [w, by_filter], &filters.window)? } else { filters.apply(b, x, w)? };
    let (shape, dtype) = (b.shape(y), b.dtype(y));
    if !is_depthwise && !is_zero(b, w_zero) {
        let (sums, per_group) = (window_sums(b, x, &filters)?, filters.outputs_per_group);
        let sums = b.view(sums, &shape, |at| [&[at[0], at[1].floor_div(per_group)], &at[2..]].concat())?;
        let by_channel = along(b, w_zero, &shape, 1)?;
        y = corrected(b, y, by_channel, sums)?;
    }
    if !is_zero(b, x_zero) {
        let taps = sum_centred(b, w, by_filter, 1)?;
        let totals = b.reduce(Reduce::Sum, taps, &Vec::from_iter(2..w_shape.len()))?;
        let totals = b.reshape(totals, &b.shape(totals)[..shape.len() - 1])?;
        let offsets = b.map([x_zero, totals], |[zero, total]| (zero.cast(DType::I32) * total).cast(dtype))?;
        y = b.map([y, offsets], |[y, offset]| y - offset)?;
    }
    Ok(y)
}

/// The i32 sum of the codes under each window, for each group. One axis at a time, it is a small part of the work.
fn window_sums(b: &mut Builder, x: ValueId, filters: &Filters) -> Result<ValueId> {
    let (mut shape, channels) = (replaced(&b.shape(x), 1, filters.groups), filters.inputs_per_group);
    let mut sums = b.indexed_reduce(&shape, Reduce::Sum, &[channels], |at, channel| {
        Expr::read(x, replaced(at, 1, at[1] * channels + channel[0])).cast(DType::I32)
    })?;
    for (axis, along) in (2..).zip(&filters.window.0) {
        shape[axis] = along.count;
        sums = b.indexed_reduce(&shape, Reduce::Sum, &[along.kernel], |at, tap| {
            let index = replaced(at, axis, along.position(at[axis], tap[0]));
            Expr::read_or(sums, index, Scalar::from_i128(DType::I32, 0))
        })?;
    }
    Ok(sums)
}

/// `x` with the pads of `window` in it, as the code `zero`. The window then has none.
fn padded(b: &mut Builder, x: ValueId, zero: ValueId, window: &mut Window) -> Result<ValueId> {
    let (source, before) = (b.shape(x), Vec::from_iter(window.0.iter().map(|axis| axis.pad_before)));
    let mut shape = source.clone();
    for (axis, size) in window.0.iter_mut().zip(&mut shape[2..]) {
        *size = axis.pad_before + axis.size + axis.pad_after;
        (axis.size, axis.pad_before, axis.pad_after) = (*size, Dim::ZERO, Dim::ZERO);
    }
    let known = b.as_constant(zero).map(|tensor| tensor.get(0));
    b.indexed(&shape, |at| {
        let mut index = at.to_vec();
        index[2..].iter_mut().zip(before).for_each(|(position, pad)| *position = *position - pad);
        let code = Expr::read_or(x, index.clone(), known.unwrap_or(Scalar::lowest(DType::U8)));
        if known.is_some() { code } else { is_inside(&index, &source).select(code, read_scalar(zero)) }
    })
}

/// Convolves each channel of `x` with its own filter, less that filter's zero point, in f32.
fn depthwise(b: &mut Builder, x: ValueId, weights: [ValueId; 2], window: &Window) -> Result<ValueId> {
    let filters = b.map(weights, |[code, zero]| (code.cast(DType::I32) - zero.cast(DType::I32)).cast(DType::F32))?;
    let shape = window.output_shape(&[b.shape(x)[0], b.shape(filters)[0]]);
    b.indexed_reduce(&shape, Reduce::Sum, &window.kernel(), |at, tap| {
        let code = window.read(x, at, tap, Scalar::lowest(DType::U8));
        code.cast(DType::F32) * Expr::read(filters, [&[at[1], Dim::ZERO], tap].concat())
    })
}
