//! Normalisation of images. 16-bit floats are computed in f32.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId};

use super::mean::mean_along;
use super::operands::{broadcast_to, per_channel, shape_of_rank};
use super::widening::{same_type, widen, working_type};
use crate::node::Node;
use crate::tensor;

/// The mean and the variance of `x`, where `average` takes a mean that broadcasts to `x`.
fn moments(
    b: &mut Builder,
    x: ValueId,
    average: impl Fn(&mut Builder, ValueId) -> Result<ValueId>,
) -> Result<[ValueId; 2]> {
    // Two passes, because the mean of squares less the squared mean is noise for data far from zero.
    let mean = average(b, x)?;
    let squares = b.map([x, mean], |[x, mean]| (&x - &mean) * (&x - &mean))?;
    Ok([mean, average(b, squares)?])
}

pub fn batch_normalization(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let [x, scale, bias, mut mean, mut variance] = node.inputs()?;
    let (epsilon, momentum) = (node.float_or("epsilon", 1e-5)?, node.float_or("momentum", 0.9)?);
    let (dtype, shape) = (b.dtype(x), shape_of_rank(b, x, 1)?);
    let has_f64 = [scale, mean].iter().any(|&parameter| b.dtype(parameter) == DType::F64);
    let wide = if has_f64 { DType::F64 } else { working_type(dtype) };
    let mut running = Vec::new();
    if node.opset >= 14 && node.flag_or("training_mode", false)? {
        let (axes, x): (Vec<usize>, _) = ((0..shape.len()).filter(|&axis| axis != 1).collect(), b.cast(x, wide)?);
        let current = moments(b, x, |b, x| mean_along(b, x, &axes))?;
        for (statistic, current) in [&mut mean, &mut variance].into_iter().zip(current) {
            let (channels, stored) = ([shape.get(1).copied().unwrap_or(Dim::ONE)], b.dtype(*statistic));
            let (old, new) = (b.reshape(*statistic, &channels)?, b.reshape(current, &channels)?);
            running.push(
                b.map([old, new], |[old, new]| (old.cast(wide) * momentum + new * (1.0 - momentum)).cast(stored))?,
            );
            *statistic = new;
        }
    }
    let gain =
        b.map([scale, variance], |[scale, variance]| scale.cast(wide) / (variance.cast(wide) + epsilon).sqrt())?;
    let spread = if node.opset >= 9 || node.flag_or("spatial", true)? { per_channel } else { broadcast_to };
    let operands = [x, spread(b, mean, &shape)?, spread(b, gain, &shape)?, spread(b, bias, &shape)?];
    let y = b.map(operands, |[x, mean, gain, bias]| {
        ((x.cast(wide) - mean.cast(wide)) * gain + bias.cast(wide)).cast(dtype)
    })?;
    Ok([vec![y], running].concat())
}

pub fn instance_normalization(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, scale, bias] = node.inputs()?;
    let channels = shape_of_rank(b, x, 2)?[1];
    normalize_groups(b, node, [x, scale, bias], [channels, Dim::ONE], working_type(b.dtype(x)))
}

pub fn group_normalization(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, mut scale, mut bias] = node.inputs()?;
    let (channels, groups) =
        (shape_of_rank(b, x, 2)?[1], node.int("num_groups")?.ok_or_else(|| node.missing("num_groups"))?);
    let what = format!("num_groups={groups} must divide the channels of {}", b.type_text(x));
    if !(1..=i32::MAX.into()).contains(&groups) {
        return Err(node.error(what));
    }
    let (members, mut wide) = (channels.floor_div(groups), working_type(b.dtype(x)));
    b.require_equal(channels, members * groups, &what)?;
    if node.opset < 21 {
        // The first version has a scale and a bias for each group.
        for parameter in [&mut scale, &mut bias] {
            let each = b.reshape(*parameter, &[groups.into()])?;
            *parameter = b.view(each, &[channels], |at| vec![at[0].floor_div(members)])?;
        }
    } else if tensor::dtype(node.int("stash_type")?.unwrap_or(1)).map_err(|why| node.error(why))? == DType::F64 {
        wide = DType::F64;
    }
    normalize_groups(b, node, [x, scale, bias], [groups.into(), members], wide)
}

/// Normalises each image in `groups` of `members` channels, computing in `wide`.
fn normalize_groups(
    b: &mut Builder,
    node: &Node,
    [x, scale, bias]: [ValueId; 3],
    [groups, members]: [Dim; 2],
    wide: DType,
) -> Result<ValueId> {
    let (dtype, shape, epsilon) = (same_type(b, x, [scale, bias])?, b.shape(x), node.float_or("epsilon", 1e-5)?);
    let (x, spatial): (_, Vec<usize>) = (b.cast(x, wide)?, (2..shape.len()).collect());
    // Each channel is averaged first, which runs in whole vectors in any layout, however small a group is.
    let [mean, variance] = moments(b, x, |b, x| {
        let by_channel = mean_along(b, x, &spatial)?;
        if members == Dim::ONE {
            return Ok(by_channel);
        }
        let grouped = b.reshape(by_channel, &[shape[0], groups, members])?;
        let by_group = mean_along(b, grouped, &[2])?;
        b.indexed(&b.shape(by_channel), |at| Expr::read(by_group, [at[0], at[1].floor_div(members), Dim::ZERO]))
    })?;
    let (scale, bias) = (per_channel(b, scale, &b.shape(variance))?, per_channel(b, bias, &shape)?);
    let gain = b.map([scale, variance], |[scale, variance]| scale.cast(wide) / (variance + epsilon).sqrt())?;
    b.map([x, mean, gain, bias], |[x, mean, gain, bias]| ((x - mean) * gain + bias.cast(wide)).cast(dtype))
}

pub fn mean_variance_normalization(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (dtype, x) = (b.dtype(node.input(0)?), widen(b, node.input(0)?)?);
    let listed: Vec<Dim> = node.ints("axes")?.unwrap_or(&[0, 2, 3]).iter().copied().map(Dim::fixed).collect();
    let axes = if listed.is_empty() { (0..b.rank(x)).collect() } else { node.resolve_axes(b, &listed, b.rank(x))? };
    let epsilon = if node.opset >= 29 { node.float_or("epsilon", 1e-9)? } else { 1e-9 };
    let [mean, variance] = moments(b, x, |b, x| mean_along(b, x, &axes))?;
    let deviation = b.map([variance], |[variance]| variance.sqrt() + epsilon)?;
    b.map([x, mean, deviation], |[x, mean, deviation]| ((x - mean) / deviation).cast(dtype))
}

pub fn lp_normalization(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (dtype, x) = (b.dtype(node.input(0)?), widen(b, node.input(0)?)?);
    let (axis, order) = (node.axis_or(-1, b.rank(x))?, node.int("p")?.unwrap_or(2));
    if !(1..=2).contains(&order) {
        return Err(node.error(format!("attribute \"p\" must be 1 or 2, but it is {order}")));
    }
    // The largest magnitude cancels in the quotient, and keeps the sum from overflowing or vanishing.
    let magnitudes = b.map([x], |[x]| x.abs())?;
    let peak = b.reduce(Reduce::Max, magnitudes, &[axis])?;
    let unit = b.map([peak], |[peak]| (peak.equal(0.0) | peak.equal(f64::INFINITY)).select(1.0, &peak))?;
    let scaled = b.map([x, unit], |[x, unit]| x / unit)?;
    let powers = b.map([scaled], |[x]| if order == 1 { x.abs() } else { &x * &x })?;
    let total = b.reduce(Reduce::Sum, powers, &[axis])?;
    let norm =
        b.map([total], |[total]| total.equal(0.0).select(1.0, if order == 1 { total.clone() } else { total.sqrt() }))?;
    b.map([scaled, norm], |[x, norm]| (x / norm).cast(dtype))
}

pub fn lrn(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (dtype, x) = (b.dtype(node.input(0)?), widen(b, node.input(0)?)?);
    let (shape, size) = (shape_of_rank(b, x, 2)?, node.int("size")?.ok_or_else(|| node.missing("size"))?);
    if !(1..=i32::MAX.into()).contains(&size) {
        return Err(node.error(format!("attribute \"size\" must be from 1 to {}, but it is {size}", i32::MAX)));
    }
    let (alpha, beta, bias) =
        (node.float_or("alpha", 1e-4)?, node.float_or("beta", 0.75)?, node.float_or("bias", 1.0)?);
    let zero = Scalar::from_i128(b.dtype(x), 0);
    let total = b.indexed_reduce(&shape, Reduce::Sum, &[size.into()], |at, tap| {
        let neighbour = Expr::read_or(x, [&[at[0], at[1] + tap[0] - (size - 1) / 2], &at[2..]].concat(), zero);
        &neighbour * &neighbour
    })?;
    b.map([x, total], |[x, total]| {
        let base = total * (alpha / size as f64) + bias;
        // Roots run in vectors, and a general power does not.
        let divisor = if beta == 0.75 { base.sqrt() * base.sqrt().sqrt() } else { base.pow(beta) };
        (x / divisor).cast(dtype)
    })
}
