//! The geometry of sliding windows, which convolution and pooling share.
//!
//! Invariant: unless [`Window::leaves_input`], every tap of every window lies inside the input.

use wootz_graph::{Builder, Dim, Expr, Result, Scalar, ValueId};

use crate::node::Node;

/// Products of two such settings, with a size added, stay within an i64.
const LARGEST_SETTING: i64 = i32::MAX as i64;

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

const PADDINGS: [(&str, Padding); 4] = [
    ("NOTSET", Padding::Explicit),
    ("VALID", Padding::Valid),
    ("SAME_UPPER", Padding::SameUpper),
    ("SAME_LOWER", Padding::SameLower),
];

/// The attributes that place a window, with a value for each axis.
pub struct Settings {
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    /// Those before each axis, and then those after.
    pub pads: Vec<i64>,
    pub padding: Padding,
}

impl Settings {
    /// Reads the attributes for `kernel`, and checks its sizes.
    pub fn new(b: &mut Builder, node: &Node, kernel: &[Dim]) -> Result<Settings> {
        let rank = kernel.len();
        let strides = setting(node, "strides", rank, 1)?.unwrap_or(vec![1; rank]);
        let dilations = setting(node, "dilations", rank, 1)?.unwrap_or(vec![1; rank]);
        let pads = setting(node, "pads", 2 * rank, 0)?.unwrap_or(vec![0; 2 * rank]);
        let padding = node.choice("auto_pad", &PADDINGS)?;
        if padding != Padding::Explicit && pads.iter().any(|&pad| pad != 0) {
            return Err(node.error("attributes \"pads\" and \"auto_pad\" cannot both be given"));
        }
        for &size in kernel {
            b.require_at_least(size, Dim::ONE, "the kernel cannot be empty")?;
            if size.constant_term() > LARGEST_SETTING {
                return Err(node.error(format!("a kernel of {} is too large", b.shape_text(kernel))));
            }
        }
        Ok(Settings { strides, dilations, pads, padding })
    }
}

/// How a window moves along one axis.
pub struct Axis {
    /// The input's size.
    pub size: Dim,
    /// The number of taps.
    pub kernel: Dim,
    pub stride: i64,
    pub dilation: i64,
    pub pad_before: Dim,
    pub pad_after: Dim,
    /// The number of windows: the output's size.
    pub count: Dim,
    /// Whether the last window may reach past the pads, as `ceil_mode` allows.
    pub overhangs: bool,
}

impl Axis {
    /// Where in the input a tap of a window lies.
    pub fn position(&self, window: Dim, tap: Dim) -> Dim {
        window * self.stride + tap * self.dilation - self.pad_before
    }
}

/// How a window moves along each spatial axis.
pub struct Window(pub Vec<Axis>);

impl Window {
    /// Reads the attributes for a `kernel` that slides over `sizes`, which has as many axes.
    pub fn new(b: &mut Builder, node: &Node, sizes: &[Dim], kernel: &[Dim], ceil_mode: bool) -> Result<Window> {
        let (rank, Settings { strides, dilations, pads, padding }) = (sizes.len(), Settings::new(b, node, kernel)?);
        let what = format!("a kernel of {} does not fit an image of {}", b.shape_text(kernel), b.shape_text(sizes));
        let mut axes = Vec::new();
        for axis in 0..rank {
            let (size, kernel, stride, dilation) = (sizes[axis], kernel[axis], strides[axis], dilations[axis]);
            let span = (kernel - 1) * dilation + 1;
            let needed = ((size.ceil_div(stride) - 1) * stride + span - size).max(0);
            let half = needed.floor_div(2);
            let (pad_before, pad_after) = match padding {
                Padding::Explicit | Padding::Valid => (pads[axis].into(), pads[rank + axis].into()),
                Padding::SameUpper => (half, needed - half),
                Padding::SameLower => (needed - half, half),
            };
            let travel = size + pad_before + pad_after - span;
            let rounds_up = ceil_mode && padding == Padding::Explicit;
            let count = match padding {
                Padding::SameUpper | Padding::SameLower => size.ceil_div(stride),
                // A window that would start past the input's end is left out.
                _ if rounds_up => (travel.ceil_div(stride) + 1).min((size + pad_before).ceil_div(stride)),
                _ => travel.floor_div(stride) + 1,
            };
            b.require_at_least(count, Dim::ZERO, &format!("{what}, so the output's size is negative"))?;
            let overhangs = rounds_up && !((count - 1) * stride).provably_le(travel);
            axes.push(Axis { size, kernel, stride, dilation, pad_before, pad_after, count, overhangs });
        }
        Ok(Window(axes))
    }

    /// The output's shape: `leading`, then the number of windows along each axis.
    pub fn output_shape(&self, leading: &[Dim]) -> Vec<Dim> {
        leading.iter().copied().chain(self.0.iter().map(|axis| axis.count)).collect()
    }

    /// The number of taps along each axis.
    pub fn kernel(&self) -> Vec<Dim> {
        self.0.iter().map(|axis| axis.kernel).collect()
    }

    /// The input's index: `leading`, then the position of a tap of a window.
    pub fn index(&self, leading: &[Dim], window: &[Dim], tap: &[Dim]) -> Vec<Dim> {
        let positions = self.0.iter().zip(window).zip(tap).map(|((axis, &window), &tap)| axis.position(window, tap));
        leading.iter().copied().chain(positions).collect()
    }

    /// The element of `x` under a tap of the window for the output `at`, in the same channel, or `padding`.
    pub fn read(&self, x: ValueId, at: &[Dim], tap: &[Dim], padding: Scalar) -> Expr {
        let index = self.index(&at[..2], &at[2..], tap);
        if self.leaves_input() { Expr::read_or(x, index, padding) } else { Expr::read(x, index) }
    }

    /// Whether no window is padding alone.
    pub fn always_meets_input(&self) -> bool {
        let is_short = |axis: &Axis, pad: Dim| pad == Dim::ZERO || (pad + 1).provably_le(axis.kernel);
        let meets = |axis: &Axis| axis.dilation == 1 && is_short(axis, axis.pad_before.max(axis.pad_after));
        !self.leaves_input() || self.0.iter().all(meets)
    }

    /// Whether some tap may lie outside the input.
    pub fn leaves_input(&self) -> bool {
        self.0.iter().any(|axis| axis.pad_before != Dim::ZERO || axis.pad_after != Dim::ZERO || axis.overhangs)
    }
}

/// An attribute with `count` values, none below `least`. An empty list counts as absent.
pub fn setting(node: &Node, name: &str, count: usize, least: i64) -> Result<Option<Vec<i64>>> {
    let Some(values) = node.ints(name)?.filter(|values| !values.is_empty()) else { return Ok(None) };
    if values.len() != count || values.iter().any(|value| !(least..=LARGEST_SETTING).contains(value)) {
        let needed = format!("length {count} and values from {least} to {LARGEST_SETTING}");
        return Err(node.error(format!("attribute {name:?} must have {needed}, but it is {values:?}")));
    }
    Ok(Some(values.into()))
}
