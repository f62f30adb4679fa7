//! Softmax and the normalisations. 16-bit floats are computed in f32.

use wootz_graph::{Builder, DType, Dim, Reduce, Result, Scalar, ValueId};

use super::mean::mean_along;
use super::operands::broadcast_to;
use super::widening::{same_type, widen, working_type};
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
    let y = log_shares(b, x, peak, &axes)?;
    b.cast(y, dtype)
}

/// The log-softmax of `x` along `axes`, given its maximum along them.
pub fn log_shares(b: &mut Builder, x: ValueId, peak: ValueId, axes: &[usize]) -> Result<ValueId> {
    let dtype = b.dtype(x);
    // Each maximum weighs 1, which would swamp tiny weights, so the maxima are counted apart.
    let lesser = b.map([x, peak], |[x, peak]| x.less(&peak).select((&x - &peak).exp(), 0.0))?;
    let rest = b.reduce(Reduce::Sum, lesser, axes)?;
    let is_peak = b.map([x, peak], |[x, peak]| x.equal(peak).cast(dtype))?;
    let peaks = b.reduce(Reduce::Sum, is_peak, axes)?;
    let log_total = b.map([rest, peaks], |[rest, peaks]| (peaks - 1.0 + rest).log1p())?;
    b.map([x, peak, log_total], |[x, peak, log_total]| x - peak - log_total)
}

pub fn layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let ([x, scale], bias) = (node.inputs()?, node.optional(2));
    let dtype = same_type(b, x, [scale].into_iter().chain(bias))?;
    let (x, norm, stash) = configure(b, node, true)?;
    let Normalized { y, mean, gain } = norm.apply(b, x, scale, bias)?;
    Ok(vec![b.cast(y, dtype)?, b.cast(mean, stash)?, b.cast(gain, stash)?])
}

pub fn rms_normalization(b: &mut Builder, node: &Node) -> Result<ValueId> {
    Ok(simplified_layer_normalization(b, node)?[0])
}

/// RMSNormalization under onnxruntime's name, which can also give the inverse of the root mean square.
pub fn simplified_layer_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let scale = node.input(1)?;
    if !b.dtype(scale).is_float() {
        return Err(node.error(format!("scale must hold floats, but it is {}", b.type_text(scale))));
    }
    let (x, norm, stash) = configure(b, node, false)?;
    let Normalized { y, gain, .. } = norm.apply(b, x, scale, None)?;
    Ok(vec![b.cast(y, b.dtype(scale))?, b.cast(gain, stash)?])
}

/// The first input in the type of the computation, what the attributes ask for, and the type of the statistics.
fn configure(b: &mut Builder, node: &Node, centres: bool) -> Result<(ValueId, Norm, DType)> {
    let x = node.input(0)?;
    let norm = Norm { first_axis: node.axis_or(-1, b.rank(x))?, epsilon: node.float_or("epsilon", 1e-5)?, centres };
    let stash = tensor::dtype(node.int("stash_type")?.unwrap_or(1)).map_err(|why| node.error(why))?;
    let wide = if stash == DType::F64 { stash } else { working_type(b.dtype(x)) };
    Ok((b.cast(x, wide)?, norm, stash))
}

/// A normalisation along the last axes.
pub struct Norm {
    pub first_axis: usize,
    pub epsilon: f64,
    /// Whether the mean is taken away. Otherwise it counts as zero.
    pub centres: bool,
}

/// The results of a [`Norm`], in the type of its input.
pub struct Normalized {
    pub y: ValueId,
    pub mean: ValueId,
    /// The inverse of the deviation.
    pub gain: ValueId,
}

impl Norm {
    pub fn apply(&self, b: &mut Builder, x: ValueId, scale: ValueId, bias: Option<ValueId>) -> Result<Normalized> {
        let (wide, shape) = (b.dtype(x), b.shape(x));
        let axes: Vec<usize> = (self.first_axis..shape.len()).collect();
        // Two passes, because the mean of squares less the squared mean is noise for rows far from zero.
        let (mean, centred) = if self.centres {
            let mean = mean_along(b, x, &axes)?;
            (mean, b.map([x, mean], |[x, mean]| x - mean)?)
        } else {
            let rows = [&shape[..self.first_axis], &vec![Dim::ONE; axes.len()]].concat();
            (b.indexed(&rows, |_| Scalar::from_f64(wide, 0.0).into())?, x)
        };
        let squares = b.map([centred], |[centred]| &centred * &centred)?;
        let variance = mean_along(b, squares, &axes)?;
        let gain = b.map([variance], |[variance]| 1.0 / (variance + self.epsilon).sqrt())?;
        let scale = broadcast_to(b, scale, &shape)?;
        let mut y = b.map([centred, gain, scale], |[centred, gain, scale]| centred * gain * scale.cast(wide))?;
        if let Some(bias) = bias {
            let bias = broadcast_to(b, bias, &shape)?;
            y = b.map([y, bias], |[y, bias]| y + bias.cast(wide))?;
        }
        Ok(Normalized { y, mean, gain })
    }
}
