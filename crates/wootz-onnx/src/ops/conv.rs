//! Convolution.
//!
//! Invariant: it is one contraction, with the weights second and 16-bit floats widened to f32.
//! The bias follows as a map. The kernel crate's register tile relies on this form.

use wootz_graph::{Access, Builder, Dim, Result, ValueId};

use super::common::{per_channel, same_type, shape_of_rank, widen};
use super::window::{Window, setting};
use crate::node::Node;

pub fn conv(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, w], bias) = (node.inputs()?, node.optional(2));
    let dtype = same_type(b, x, [w].into_iter().chain(bias))?;
    let y = convolve(b, node, x, w)?;
    let y = add_bias(b, y, bias)?;
    b.cast(y, dtype)
}

/// `y`, which has a working type, plus each channel's bias.
pub fn add_bias(b: &mut Builder, y: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let Some(bias) = bias else { return Ok(y) };
    let bias = widen(b, bias)?;
    let bias = per_channel(b, bias, &b.shape(y))?;
    b.map([y, bias], |[y, bias]| y + bias)
}

/// Convolves numbers of any one type as the attributes of `node` say. The result has the working type.
pub fn convolve(b: &mut Builder, node: &Node, x: ValueId, w: ValueId) -> Result<ValueId> {
    let (image, filters, groups) = (shape_of_rank(b, x, 3)?, b.shape(w), node.int("group")?.unwrap_or(1));
    let what = format!("cannot convolve {} with {} and group={groups}", b.type_text(x), b.type_text(w));
    if filters.len() != image.len() || !(1..=i32::MAX.into()).contains(&groups) {
        return Err(node.error(what));
    }
    let (inputs_per_group, outputs_per_group, kernel) = (filters[1], filters[0].floor_div(groups), &filters[2..]);
    b.require_equal(image[1], inputs_per_group * groups, &format!("{what}, because of the input channels"))?;
    b.require_equal(filters[0], outputs_per_group * groups, &format!("{what}, because of the output channels"))?;
    for (&stated, &size) in setting(node, "kernel_shape", kernel.len(), 1)?.iter().flatten().zip(kernel) {
        b.require_equal(stated.into(), size, &format!("{what}, because of \"kernel_shape\""))?;
    }
    let window = Window::new(b, node, &image[2..], kernel, false)?;

    let leading =
        if groups == 1 { vec![image[0], filters[0]] } else { vec![image[0], groups.into(), outputs_per_group] };
    let (operands, extents) = ([widen(b, x)?, widen(b, w)?], [kernel, &[inputs_per_group]].concat());
    let y = b.contract(operands, &window.output_shape(&leading), &extents, |at, summed| {
        let (group, filter) = if groups == 1 { (Dim::ZERO, at[1]) } else { (at[1], at[2]) };
        let (tap, channel) = (&summed[..kernel.len()], summed[kernel.len()]);
        let pixel = window.index(&[at[0], group * inputs_per_group + channel], &at[leading.len()..], tap);
        let weight = [&[group * outputs_per_group + filter, channel], tap].concat();
        [Access { index: pixel, padded: window.leaves_input() }, Access { index: weight, padded: false }]
    })?;
    b.reshape(y, &window.output_shape(&[image[0], filters[0]]))
}
