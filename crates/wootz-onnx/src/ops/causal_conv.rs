//! CausalConvWithState: a depthwise convolution along time, whose history passes from run to run.

use wootz_graph::{Access, Builder, Dim, Result, Scalar, ValueId};

use super::operands::{per_channel, sizes_of, with_shape};
use super::positions::moderate;
use super::widening::{same_type, widen, working_type};
use crate::node::Node;

pub fn causal_conv_with_state(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let ([x, weight], bias, past) = (node.inputs()?, node.optional(2), node.optional(3));
    let dtype = same_type(b, x, [weight].into_iter().chain(bias).chain(past))?;
    let ([batch, channels, length], [_, _, taps]) = (sizes_of(b, x, "input")?, sizes_of(b, weight, "weight")?);
    let weight = with_shape(b, weight, &[channels, Dim::ONE, taps], "weight")?;
    b.require_at_least(taps, Dim::ONE, "weight must have a tap")?;
    let dilation = if node.opset >= 29 { node.int("dilation")?.unwrap_or(1) } else { 1 };
    if !(1..=i32::MAX.into()).contains(&dilation) {
        return Err(node.error(format!("attribute \"dilation\" cannot be {dilation}")));
    }
    let history = [batch, channels, moderate(b, (taps - 1) * dilation, "a history")?];
    let past = match past {
        Some(past) => with_shape(b, past, &history, "past_state")?,
        None => b.indexed(&history, |_| Scalar::from_f64(dtype, 0.0).into())?,
    };
    let (shape, samples) = ([batch, channels, length], b.concat(&[past, x], 2)?);
    let operands = [widen(b, samples)?, widen(b, weight)?];
    let mut y = b.contract(operands, &shape, &[taps], |at, summed| {
        [vec![at[0], at[1], at[2] + summed[0] * dilation], vec![at[1], Dim::ZERO, summed[0]]]
            .map(|index| Access { index, padded: false })
    })?;
    if let Some(bias) = bias {
        let bias = per_channel(b, bias, &shape)?;
        y = b.map([y, bias], |[y, bias]| y + bias.cast(working_type(dtype)))?;
    }
    if node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = b.map([y], |[y]| &y / (1.0 + (-y.clone()).exp()))?;
    }
    Ok(vec![b.cast(y, dtype)?, b.view(samples, &history, |at| vec![at[0], at[1], length + at[2]])?])
}
