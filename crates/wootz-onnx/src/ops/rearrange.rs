//! Operators that move the pixels of an image without interpolating them.

use wootz_graph::index::{flatten, unflatten, volume};
use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId};

use super::lists;
use super::operands::{shape_of_rank, sizes_of};
use super::overlap::Overlap;
use super::positions::moderate;
use super::widening::widen;
use super::window::{Window, setting};
use crate::node::Node;
use crate::tensor::MAX_RANK;

/// The side of a block, and whether a channel's pixels are next to each other in depth.
fn read_block(node: &Node, has_mode: bool) -> Result<(Dim, bool)> {
    let side = node.int("blocksize")?.ok_or_else(|| node.missing("blocksize"))?;
    if !(1..=1 << 20).contains(&side) {
        return Err(node.error(format!("attribute \"blocksize\" must be from 1 to {}, but it is {side}", 1 << 20)));
    }
    Ok((side.into(), has_mode && node.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

pub fn depth_to_space(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, (side, channel_first)) = (node.input(0)?, read_block(node, node.opset >= 11)?);
    let [batch, depth, height, width] = sizes_of(b, x, "the image")?;
    let channels = depth.floor_div(side * side);
    b.require_equal(depth, channels * side * side, &format!("the channels of {} do not fill blocks", b.type_text(x)))?;
    b.view(x, &[batch, channels, height * side, width * side], |at| {
        let pixel = at[2].modulo(side) * side + at[3].modulo(side);
        let layer = if channel_first { at[1] * side * side + pixel } else { pixel * channels + at[1] };
        vec![at[0], layer, at[2].floor_div(side), at[3].floor_div(side)]
    })
}

pub fn space_to_depth(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, (side, channel_first)) = (node.input(0)?, read_block(node, node.opset >= 28)?);
    let [batch, channels, height, width] = sizes_of(b, x, "the image")?;
    for size in [height, width] {
        let what = format!("{} does not divide into blocks", b.type_text(x));
        b.require_equal(size, size.floor_div(side) * side, &what)?;
    }
    b.view(x, &[batch, channels * side * side, height.floor_div(side), width.floor_div(side)], |at| {
        let mut place = unflatten(at[1], &if channel_first { [channels, side, side] } else { [side, side, channels] });
        place.rotate_right(usize::from(!channel_first));
        vec![at[0], place[0], at[2] * side + place[1], at[3] * side + place[2]]
    })
}

pub fn center_crop_pad(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (source, mut shape) = (b.shape(x), b.shape(x));
    let axes = match node.ints("axes")? {
        Some(axes) => node.resolve_axes(b, &axes.iter().copied().map(Dim::fixed).collect::<Vec<_>>(), source.len())?,
        None => (0..source.len()).collect(),
    };
    for (&axis, size) in axes.iter().zip(lists::sizes(b, node.input(1)?, axes.len(), "shape")?) {
        shape[axis] = size;
    }
    let half = |excess: Dim| excess.max(0).floor_div(2);
    let shifted = |at: &[Dim]| -> Vec<Dim> {
        (0..at.len()).map(|k| at[k] + half(source[k] - shape[k]) - half(shape[k] - source[k])).collect()
    };
    if shape.iter().zip(&source).all(|(size, &whole)| size.provably_le(whole)) {
        return b.view(x, &shape, shifted);
    }
    let zero = Scalar::from_i128(b.dtype(x), 0);
    b.indexed(&shape, |at| Expr::read_or(x, shifted(at), zero))
}

pub fn col2im(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, image] = node.inputs()?;
    let [batch, depth, length] = b.shape(x)[..] else {
        return Err(node.error(format!("{} must have rank 3", b.type_text(x))));
    };
    let rank = node.fixed(b, volume(&b.shape(image)), "the length of \"image_shape\"")? as usize;
    if !(1..=MAX_RANK - 2).contains(&rank) {
        return Err(
            node.error(format!("\"image_shape\" must have from 1 to {} values, but it has {rank}", MAX_RANK - 2))
        );
    }
    let sizes = lists::sizes(b, node.input(1)?, rank, "image_shape")?;
    let block = lists::sizes(b, node.input(2)?, rank, "block_shape")?;
    let (window, channels) = (Window::new(b, node, &sizes, &block, false)?, depth.floor_div(volume(&block)));
    let (counts, what) = (window.output_shape(&[]), format!("{} does not hold the image's blocks", b.type_text(x)));
    b.require_equal(depth, channels * volume(&block), &what)?;
    b.require_equal(length, volume(&counts), &what)?;

    let wide = if b.dtype(x) == DType::Bool { b.cast(x, DType::I64)? } else { widen(b, x)? };
    let blocks = b.view(wide, &[&[batch, channels], &block[..], &counts].concat(), |at| {
        vec![at[0], at[1] * volume(&block) + flatten(&at[2..2 + rank], &block), flatten(&at[2 + rank..], &counts)]
    })?;
    let overlaps: Vec<_> =
        window.0.iter().map(|axis| Overlap::new(axis.stride, axis.dilation, axis.pad_before)).collect();
    let extents: Vec<Dim> = block.iter().zip(&overlaps).map(|(size, overlap)| size.ceil_div(overlap.period)).collect();
    let zero = Scalar::from_i128(b.dtype(wide), 0);
    let y = b.indexed_reduce(&[&[batch, channels], &sizes[..]].concat(), Reduce::Sum, &extents, |at, terms| {
        let place = |((overlap, &at), &term): ((&Overlap, &Dim), &Dim)| {
            let (phase, window) = overlap.source(at);
            (phase + term * overlap.period, window - term * overlap.step)
        };
        let (taps, windows): (Vec<Dim>, Vec<Dim>) = overlaps.iter().zip(&at[2..]).zip(terms).map(place).unzip();
        let term = Expr::read_or(blocks, [&at[..2], &taps, &windows].concat(), zero);
        overlaps.iter().zip(&at[2..]).fold(term, |term, (overlap, &at)| overlap.where_reached(at, term))
    })?;
    b.cast(y, b.dtype(x))
}

pub fn max_unpool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices] = node.inputs()?;
    let (source, rank) = (shape_of_rank(b, x, 3)?, b.rank(x) - 2);
    let kernel = setting(node, "kernel_shape", rank, 1)?.ok_or_else(|| node.missing("kernel_shape"))?;
    let strides = setting(node, "strides", rank, 1)?.unwrap_or(vec![1; rank]);
    let pads = setting(node, "pads", 2 * rank, 0)?.unwrap_or(vec![0; 2 * rank]);
    let size = |k: usize| (source[2 + k] - 1) * strides[k] + kernel[k] - pads[k] - pads[rank + k];
    let shape: Vec<Dim> = match node.optional(2) {
        Some(_) => lists::sizes(b, node.input(2)?, rank + 2, "output_shape")?,
        None => source[..2].iter().copied().chain((0..rank).map(size)).collect(),
    };
    for &size in &shape {
        b.require_at_least(moderate(b, size, "a size")?, Dim::ZERO, "the pads are larger than the output")?;
    }
    let (indices, peaks) = (b.reshape(indices, &[volume(&source)])?, b.reshape(x, &[volume(&source)])?);
    let (positions, zero) = (b.checked_index(indices, volume(&shape))?, Scalar::from_i128(b.dtype(x), 0));
    let zeros = b.indexed(&[volume(&shape)], |_| zero.into())?;
    let flat = b.scatter(zeros, 0, positions, peaks, None)?;
    b.reshape(flat, &shape)
}
