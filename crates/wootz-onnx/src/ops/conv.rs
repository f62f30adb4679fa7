//! Convolution.
//!
//! Invariant: it is one contraction, with the weights second and 16-bit floats widened to f32.
//! The bias follows as a map. The kernel crate's register tile relies on this form.

use wootz_graph::{Access, Builder, Dim, Expr, Result, ValueId};

use super::operands::{broadcast_to, per_channel, shape_of_rank};
use super::quantized_conv::convolve_codes;
use super::widening::{same_type, widen, working_type};
use super::window::{Window, setting};
use crate::node::Node;

pub fn conv(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, w], bias) = (node.inputs()?, node.optional(2));
    let dtype = same_type(b, x, [w].into_iter().chain(bias))?;
    let y = convolve(b, node, x, w)?;
    let y = add_bias(b, y, bias)?;
    b.cast(y, dtype)
}

/// A function of an element and of the activation's parameters, after the number of those.
type Activation = (usize, fn(Expr, &[f64]) -> Expr);

const ACTIVATIONS: [(&str, Activation); 8] = [
    ("Identity", (0, |x, _| x)),
    ("Clip", (2, |x, bounds| x.max(bounds[0]).min(bounds[1]))),
    ("HardSigmoid", (2, |x, line| (x * line[0] + line[1]).min(1.0).max(0.0))),
    ("HardSwish", (0, |x, _| &x * (&x * (1.0 / 6.0) + 0.5).min(1.0).max(0.0))),
    ("LeakyRelu", (1, |x, slope| x.less(0.0).select(&x * slope[0], &x))),
    ("Relu", (0, |x, _| x.max(0.0))),
    ("Sigmoid", (0, |x, _| 1.0 / (1.0 + (-x).exp()))),
    ("Tanh", (0, |x, _| x.tanh())),
];

pub fn fused_conv(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, w], bias, residual) = (node.inputs()?, node.optional(2), node.optional(3));
    let dtype = same_type(b, x, [w].into_iter().chain(bias).chain(residual))?;
    let (count, activation) = node.choice("activation", &ACTIVATIONS)?;
    let parameters: Vec<f64> = node.floats("activation_params")?.unwrap_or(&[]).iter().map(|&x| x.into()).collect();
    if parameters.len() < count {
        return Err(node.error(format!("attribute \"activation_params\" must have {count} values")));
    }
    let y = convolve(b, node, x, w)?;
    let mut y = add_bias(b, y, bias)?;
    if let Some(residual) = residual {
        let residual = broadcast_to(b, residual, &b.shape(y))?;
        y = b.map([y, residual], |[y, residual]| y + residual.cast(working_type(dtype)))?;
    }
    b.map([y], |[y]| activation(y, &parameters).cast(dtype))
}

/// `y`, which has a working type, plus each channel's bias.
pub fn add_bias(b: &mut Builder, y: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
    let Some(bias) = bias else { return Ok(y) };
    let bias = widen(b, bias)?;
    let bias = per_channel(b, bias, &b.shape(y))?;
    b.map([y, bias], |[y, bias]| y + bias)
}

/// How a convolution's weights meet its input.
pub struct Filters {
    pub groups: Dim,
    pub inputs_per_group: Dim,
    pub outputs_per_group: Dim,
    pub window: Window,
}

impl Filters {
    pub fn new(b: &mut Builder, node: &Node, x: ValueId, w: ValueId) -> Result<Filters> {
        let (image, filters, groups) = (shape_of_rank(b, x, 3)?, b.shape(w), node.int("group")?.unwrap_or(1));
        let what = format!("cannot convolve {} with {} and group={groups}", b.type_text(x), b.type_text(w));
        if filters.len() != image.len() || !(1..=i32::MAX.into()).contains(&groups) {
            return Err(node.error(what));
        }
        let (inputs_per_group, outputs_per_group) = (filters[1], filters[0].floor_div(groups));
        b.require_equal(image[1], inputs_per_group * groups, &format!("{what}, because of the input channels"))?;
        b.require_equal(filters[0], outputs_per_group * groups, &format!("{what}, because of the output channels"))?;
        let kernel = kernel_shape(b, node, &filters[2..], &what)?;
        let window = Window::new(b, node, &image[2..], &kernel, false)?;
        Ok(Filters { groups: groups.into(), inputs_per_group, outputs_per_group, window })
    }

    /// The contraction of the image `x` with the weights `w`.
    pub fn apply(&self, b: &mut Builder, x: ValueId, w: ValueId) -> Result<ValueId> {
        let Filters { groups, inputs_per_group, outputs_per_group, ref window } = *self;
        let (image, filters, kernel) = (b.shape(x), b.shape(w), &window.kernel()[..]);
        let leading =
            if groups == Dim::ONE { vec![image[0], filters[0]] } else { vec![image[0], groups, outputs_per_group] };
        let (operands, extents) = ([widen(b, x)?, widen(b, w)?], [kernel, &[inputs_per_group]].concat());
        let y = b.contract(operands, &window.output_shape(&leading), &extents, |at, summed| {
            let (group, filter) = if groups == Dim::ONE { (Dim::ZERO, at[1]) } else { (at[1], at[2]) };
            let (tap, channel) = (&summed[..kernel.len()], summed[kernel.len()]);
            let pixel = window.index(&[at[0], group * inputs_per_group + channel], &at[leading.len()..], tap);
            let weight = [&[group * outputs_per_group + filter, channel], tap].concat();
            [Access { index: pixel, padded: window.leaves_input() }, Access { index: weight, padded: false }]
        })?;
        b.reshape(y, &window.output_shape(&[image[0], filters[0]]))
    }
}

/// The weights' `kernel`, with which the attribute "kernel_shape" must agree. `what` says what fails otherwise.
pub fn kernel_shape(b: &mut Builder, node: &Node, kernel: &[Dim], what: &str) -> Result<Vec<Dim>> {
    let Some(stated) = setting(node, "kernel_shape", kernel.len(), 1)? else { return Ok(kernel.into()) };
    let what = format!("{what}, because of \"kernel_shape\"");
    stated.into_iter().zip(kernel).map(|(stated, &size)| b.require_equal(stated.into(), size, &what)).collect()
}

/// Convolves numbers of any one type as the attributes of `node` say. The result has the working type.
fn convolve(b: &mut Builder, node: &Node, x: ValueId, w: ValueId) -> Result<ValueId> {
    convolve_codes(b, node, [x, w])?.map_or_else(|| Filters::new(b, node, x, w)?.apply(b, x, w), Ok)
}
