//! Normalisation of images. 16-bit floats are computed in f32.

use wootz_graph::{Builder, DType, Result, ValueId};

use super::common::{broadcast_to, per_channel, shape_of_rank, working_type};
use crate::node::Node;

pub fn batch_normalization(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, scale, bias, mean, variance] = node.inputs()?;
    if node.flag_or("training_mode", false)? {
        return Err(node.error("training mode is not supported"));
    }
    node.ignore("momentum"); // Only training updates the statistics.
    let epsilon = node.float_or("epsilon", 1e-5)?;
    let (dtype, shape) = (b.dtype(x), shape_of_rank(b, x, 1)?);
    let has_f64 = [scale, mean].iter().any(|&parameter| b.dtype(parameter) == DType::F64);
    let wide = if has_f64 { DType::F64 } else { working_type(dtype) };
    let gain =
        b.map([scale, variance], |[scale, variance]| scale.cast(wide) / (variance.cast(wide) + epsilon).sqrt())?;
    let spread = if node.opset >= 9 || node.flag_or("spatial", true)? { per_channel } else { broadcast_to };
    let operands = [x, spread(b, mean, &shape)?, spread(b, gain, &shape)?, spread(b, bias, &shape)?];
    b.map(operands, |[x, mean, gain, bias]| ((x.cast(wide) - mean.cast(wide)) * gain + bias.cast(wide)).cast(dtype))
}
