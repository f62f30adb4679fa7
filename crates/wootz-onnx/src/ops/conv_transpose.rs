//! Transposed convolution.
//!
//! Invariant: no zeros are put between the input's elements, nor among weights whose kernel has a fixed size. Phases
//! with equally many taps form one ordinary convolution, whose columns are their output channels side by side.
//! Where the stride divides the kernel there is one such convolution, and the result is a view of it.

use wootz_graph::index::{flatten, unflatten, volume};
use wootz_graph::{Access, Builder, Dim, Expr, Result, Scalar, ValueId};

use super::conv::{add_bias, kernel_shape};
use super::operands::{per_channel, shape_of_rank};
use super::overlap::Overlap;
use super::widening::{same_type, widen};
use super::window::{Padding, Settings, setting};
use crate::node::Node;

/// Each axis can double the number of convolutions.
const MAX_SPATIAL_AXES: usize = 6;

/// One spatial axis.
struct Axis {
    overlap: Overlap,
    kernel: Dim,
    /// The output's size.
    size: Dim,
}

/// Neighbouring phases of one axis that have equally many taps.
#[derive(Clone, Copy)]
struct Phases {
    first: Dim,
    count: Dim,
    taps: Dim,
}

/// The widened operands and their geometry.
struct Layer {
    x: ValueId,
    w: ValueId,
    groups: Dim,
    inputs_per_group: Dim,
    outputs_per_group: Dim,
    axes: Vec<Axis>,
}

pub fn conv_transpose(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, w], bias) = (node.inputs()?, node.optional(2));
    let dtype = same_type(b, x, [w].into_iter().chain(bias))?;
    let layer = Layer::new(b, node, x, w)?;
    let leading = [b.shape(x)[0], layer.groups * layer.outputs_per_group];
    let shape: Vec<Dim> = leading.into_iter().chain(layer.axes.iter().map(|axis| axis.size)).collect();
    let parts = layer.parts();
    let fills =
        |(axis, phases): (&Axis, &Phases)| axis.overlap.spacing == 1 && phases.count == axis.overlap.period.into();
    let y = match &parts[..] {
        [only] if layer.axes.iter().zip(only).all(fills) => {
            let sums = layer.convolve(b, only, bias)?;
            b.view(sums, &shape, |at| layer.locate(only, at))?
        }
        _ => {
            let sums = parts.iter().map(|part| layer.convolve(b, part, None)).collect::<Result<Vec<_>>>()?;
            let zero = Scalar::from_i128(b.dtype(layer.x), 0);
            let y = b.indexed(&shape, |at| {
                let terms =
                    parts.iter().zip(sums).map(|(part, sums)| Expr::read_or(sums, layer.locate(part, at), zero));
                let sum = terms.reduce(|sum, term| sum + term).unwrap_or(zero.into());
                layer.axes.iter().zip(&at[2..]).fold(sum, |sum, (axis, &at)| axis.overlap.where_reached(at, sum))
            })?;
            add_bias(b, y, bias)?
        }
    };
    b.cast(y, dtype)
}

impl Axis {
    /// The phases that have any taps, by how many.
    fn phases(&self) -> impl Iterator<Item = Phases> {
        let period = Dim::fixed(self.overlap.period);
        // For a kernel of unknown size, short phases are filled up with zeros.
        let kernel = if self.kernel.as_fixed().is_some() { self.kernel } else { self.kernel.ceil_div(period) * period };
        let (taps, longer) = (kernel.floor_div(period), kernel.modulo(period));
        [
            Phases { first: Dim::ZERO, count: longer, taps: taps + 1 },
            Phases { first: longer, count: period - longer, taps },
        ]
        .into_iter()
        .filter(|phases| phases.count * phases.taps != Dim::ZERO)
    }
}

impl Layer {
    fn new(b: &mut Builder, node: &Node, x: ValueId, w: ValueId) -> Result<Layer> {
        let (image, filters, groups) = (shape_of_rank(b, x, 3)?, b.shape(w), node.int("group")?.unwrap_or(1));
        let what = format!("cannot convolve {} with {} and group={groups}", b.type_text(x), b.type_text(w));
        if filters.len() != image.len() || !(1..=i32::MAX.into()).contains(&groups) {
            return Err(node.error(what));
        }
        if image.len() - 2 > MAX_SPATIAL_AXES {
            return Err(node.error(format!("{what}: at most {MAX_SPATIAL_AXES} spatial axes are supported")));
        }
        let (inputs_per_group, why) = (filters[0].floor_div(groups), format!("{what}, because of the input channels"));
        b.require_equal(image[1], filters[0], &why)?;
        b.require_equal(filters[0], inputs_per_group * groups, &why)?;
        let kernel = kernel_shape(b, node, &filters[2..], &what)?;
        let axes = read_axes(b, node, &image[2..], &kernel)?;
        let (x, w) = (widen(b, x)?, widen(b, w)?);
        Ok(Layer { x, w, groups: groups.into(), inputs_per_group, outputs_per_group: filters[1], axes })
    }

    /// The phases of each convolution, along each axis.
    fn parts(&self) -> Vec<Vec<Phases>> {
        self.axes.iter().fold(vec![vec![]], |parts, axis| {
            axis.phases().flat_map(|phases| parts.iter().map(move |part| [&part[..], &[phases]].concat())).collect()
        })
    }

    /// The sums for `part`. Their axes are the batch, the group, the phases, the channel and the windows.
    fn convolve(&self, b: &mut Builder, part: &[Phases], bias: Option<ValueId>) -> Result<ValueId> {
        let rank = part.len();
        let columns: Vec<Dim> = part.iter().map(|phases| phases.count).chain([self.outputs_per_group]).collect();
        let extents: Vec<Dim> = part.iter().map(|phases| phases.taps).chain([self.inputs_per_group]).collect();
        let (firsts, counts): (Vec<Dim>, Vec<Dim>) =
            self.axes.iter().map(|axis| axis.overlap.windows(axis.size)).unzip();

        // The taps are reversed, so that they move forward through the input.
        let weight = |at: &[Dim]| -> Vec<Dim> {
            let column = unflatten(at[rank + 2], &columns);
            let tap =
                |k: usize| part[k].first + column[k] + (part[k].taps - 1 - at[1 + k]) * self.axes[k].overlap.period;
            [at[0] * self.inputs_per_group + at[rank + 1], column[rank]].into_iter().chain((0..rank).map(tap)).collect()
        };
        let shape = [&[self.groups], &extents[..], &[volume(&columns)]].concat();
        let weights = if self.axes.iter().all(|axis| axis.kernel.as_fixed().is_some()) {
            b.view(self.w, &shape, weight)?
        } else {
            let zero = Scalar::from_i128(b.dtype(self.w), 0);
            b.indexed(&shape, |at| Expr::read_or(self.w, weight(at), zero))?
        };
        let (image, leading) = (b.shape(self.x), [b.shape(self.x)[0], self.groups, volume(&columns)]);
        let mut sums = b.contract([self.x, weights], &[&leading[..], &counts].concat(), &extents, |at, summed| {
            let position =
                |k: usize| firsts[k] + at[3 + k] + (summed[k] + 1 - part[k].taps) * self.axes[k].overlap.step;
            let channel = at[1] * self.inputs_per_group + summed[rank];
            let pixel: Vec<Dim> = [at[0], channel].into_iter().chain((0..rank).map(position)).collect();
            let padded = pixel.iter().zip(&image).skip(2).any(|(at, &size)| !at.provably_within(size));
            [Access { index: pixel, padded }, Access { index: [&[at[1]], summed, &[at[2]]].concat(), padded: false }]
        })?;
        if let Some(bias) = bias {
            let (bias, channels) = (widen(b, bias)?, self.outputs_per_group);
            let bias = per_channel(b, bias, &[Dim::ONE, self.groups * channels])?;
            let shape = [&leading[1..], &vec![Dim::ONE; rank]].concat();
            let bias =
                b.indexed(&shape, |at| Expr::read(bias, [Dim::ZERO, at[0] * channels + at[1].modulo(channels)]))?;
            sums = b.map([sums, bias], |[sum, bias]| sum + bias)?;
        }
        b.view(sums, &[&leading[..2], &columns, &counts].concat(), |at| {
            [&at[..2], &[flatten(&at[2..rank + 3], &columns)], &at[rank + 3..]].concat()
        })
    }

    /// Where the output's element `at` lies among the sums for `part`. It is outside if its phase is another part's.
    fn locate(&self, part: &[Phases], at: &[Dim]) -> Vec<Dim> {
        let channel = unflatten(at[1], &[self.groups, self.outputs_per_group]);
        let place = |((axis, phases), &at): ((&Axis, &Phases), &Dim)| {
            let (phase, window) = axis.overlap.source(at);
            (phase - phases.first, window - axis.overlap.windows(axis.size).0)
        };
        let (phases, windows): (Vec<Dim>, Vec<Dim>) = self.axes.iter().zip(part).zip(&at[2..]).map(place).unzip();
        [&[at[0], channel[0]], &phases[..], &[channel[1]], &windows].concat()
    }
}

fn read_axes(b: &mut Builder, node: &Node, sizes: &[Dim], kernel: &[Dim]) -> Result<Vec<Axis>> {
    let rank = sizes.len();
    let Settings { strides, dilations, pads, padding } = Settings::new(b, node, kernel)?;
    let extra = setting(node, "output_padding", rank, 0)?.unwrap_or(vec![0; rank]);
    // Some exporters include the batch and the channels.
    let stated_len =
        if node.ints("output_shape")?.is_some_and(|shape| shape.len() == rank + 2) { rank + 2 } else { rank };
    let stated = setting(node, "output_shape", stated_len, 0)?.map(|shape| shape[stated_len - rank..].to_vec());
    let mut axes = Vec::new();
    for k in 0..rank {
        let full = (sizes[k] - 1) * strides[k] + (kernel[k] - 1) * dilations[k] + 1 + extra[k];
        let wanted = match (&stated, padding) {
            (Some(stated), _) => Some(stated[k].into()),
            (None, Padding::SameUpper | Padding::SameLower) => Some(sizes[k] * strides[k]),
            (None, Padding::Explicit | Padding::Valid) => None,
        };
        let (size, pad_before) = match wanted {
            Some(size) if padding == Padding::SameUpper => (size, (full - size).max(0).floor_div(2)),
            Some(size) => (size, (full - size).max(0).ceil_div(2)),
            None => (full - pads[k] - pads[rank + k], pads[k].into()),
        };
        b.require_at_least(size, Dim::ZERO, "the pads are larger than the output")?;
        axes.push(Axis { overlap: Overlap::new(strides[k], dilations[k], pad_before), kernel: kernel[k], size });
    }
    Ok(axes)
}
