//! Softmax and the normalisations. 16-bit floats are computed in f32.

use wootz_graph::{Builder, DType, Reduce, Result, ValueId};

use super::common::{broadcast_to, mean_along, same_type, widen, working_type};
use crate::node::Node;
use crate::tensor;

/// The widened input, its maximum, and the axes that are normalised together.
fn softmax_operands(b: &mut Builder, node: &Node) -> Result<(ValueId, ValueId, Vec<usize>)> {
    let x = widen(b, node.input(0)?)?;
    let rank = b.rank(x);
    // Before opset 13 the input is flattened to a matrix at the axis.
    let axes = if node.opset < 13 { (node.axis_or(1, rank)?..rank).collect() } else { vec![node.axis_or(-1, rank)?] };
    Ok((x, b.reduce(Reduce::Max, x, &axes)?, axes))
}

pub fn softmax(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let dtype = b.dtype(node.input(0)?);
    let (x, peak, axes) = softmax_operands(b, node)?;
    // The shift cancels in the quotient and keeps `exp` from overflowing.
    let weights = b.map([x, peak], |[x, peak]| (x - peak).exp())?;
    let total = b.reduce(Reduce::Sum, weights, &axes)?;
    b.map([weights, total], |[weight, total]| (weight / total).cast(dtype))
}

pub fn log_softmax(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let dtype = b.dtype(node.input(0)?);
    let (x, peak, axes) = softmax_operands(b, node)?;
    let weights = b.map([x, peak], |[x, peak]| (x - peak).exp())?;
    let total = b.reduce(Reduce::Sum, weights, &axes)?;
    let log_total = b.map([total], |[total]| total.log())?;
    b.map([x, peak, log_total], |[x, peak, log_total]| (x - peak - log_total).cast(dtype))
}

pub fn layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let ([x, scale], bias) = (node.inputs()?, node.optional(2));
    let (dtype, shape) = (same_type(b, x, [scale].into_iter().chain(bias))?, b.shape(x));
    let axes: Vec<usize> = (node.axis_or(-1, shape.len())?..shape.len()).collect();
    let epsilon = node.float_or("epsilon", 1e-5)?;
    let stash = tensor::dtype(node.int("stash_type")?.unwrap_or(1)).map_err(|why| node.error(why))?;
    let wide = if stash == DType::F64 { stash } else { working_type(dtype) };

    // Two passes, because the mean of squares less the squared mean is noise for rows far from zero.
    let x = b.cast(x, wide)?;
    let mean = mean_along(b, x, &axes)?;
    let centred = b.map([x, mean], |[x, mean]| x - mean)?;
    let squares = b.map([centred], |[centred]| &centred * &centred)?;
    let variance = mean_along(b, squares, &axes)?;
    let gain = b.map([variance], |[variance]| 1.0 / (variance + epsilon).sqrt())?;
    let scale = broadcast_to(b, scale, &shape)?;
    let mut y = b.map([centred, gain, scale], |[centred, gain, scale]| centred * gain * scale.cast(wide))?;
    if let Some(bias) = bias {
        let bias = broadcast_to(b, bias, &shape)?;
        y = b.map([y, bias], |[y, bias]| y + bias.cast(wide))?;
    }
    Ok(vec![b.cast(y, dtype)?, b.cast(mean, stash)?, b.cast(gain, stash)?])
}
