//! Reads an input's shape as that of an image.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use wootz::Dimension;

use super::LONGEST_SIDE;

/// Colour, grey, and colour with alpha, from the likeliest.
const CHANNEL_COUNTS: [u64; 3] = [3, 1, 4];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Layout {
    Nchw,
    Nhwc,
}

#[derive(Clone, Copy)]
pub struct Geometry {
    pub channels: usize,
    pub height: u32,
    pub width: u32,
    layout: Layout,
    has_batch: bool,
}

impl Geometry {
    /// What `shape` leaves open comes from the user's choices, or else from the image's `own` height and width.
    pub fn of(shape: &[Dimension], layout: Option<Layout>, size: Option<[u32; 2]>, own: [u32; 2]) -> Result<Geometry> {
        let fixed = |dimension: &Dimension| if let Dimension::Fixed(size) = *dimension { Some(size) } else { None };
        let (first, middle, last) = match shape.iter().map(fixed).collect::<Vec<_>>()[..] {
            [None | Some(1), first, middle, last] | [first, middle, last] => (first, middle, last),
            [Some(batch), _, _, _] => bail!("its batch is fixed at {batch}, and a file is one image"),
            _ => bail!("an image needs 3 or 4 axes, and it has {}", shape.len()),
        };
        let has_batch = shape.len() == 4;
        let layout = layout.or_else(|| guess_layout(first, last, has_batch));
        let layout = layout.context("its shape does not show where the channels are; choose with --layout")?;
        let (channels, sides) = if layout == Layout::Nchw { (first, [middle, last]) } else { (last, [first, middle]) };
        let channels = channels.unwrap_or(CHANNEL_COUNTS[0]);
        ensure!(CHANNEL_COUNTS.contains(&channels), "an image has 1, 3 or 4 channels, not {channels}");
        let side = |axis: usize, name: &str| {
            let Some(side) = sides[axis] else { return Ok(size.unwrap_or(own)[axis]) };
            ensure!((1..=LONGEST_SIDE.into()).contains(&side), "its {name} is {side}, not from 1 to {LONGEST_SIDE}");
            let agrees = size.is_none_or(|size| u64::from(size[axis]) == side);
            ensure!(agrees, "its {name} is fixed at {side}, which --image-size cannot change");
            Ok(side as u32)
        };
        Ok(Geometry {
            channels: channels as usize,
            height: side(0, "height")?,
            width: side(1, "width")?,
            layout,
            has_batch,
        })
    }

    pub fn shape(self) -> Vec<usize> {
        let (channels, height, width) = (self.channels, self.height as usize, self.width as usize);
        let image = if self.layout == Layout::Nchw { [channels, height, width] } else { [height, width, channels] };
        self.has_batch.then_some(1).into_iter().chain(image).collect()
    }

    /// The channel, row and column of each element, in order.
    pub fn positions(self) -> impl Iterator<Item = (usize, u32, u32)> {
        let (width, pixels) = (self.width as usize, self.height as usize * self.width as usize);
        (0..self.channels * pixels).map(move |at| {
            let (channel, pixel) = match self.layout {
                Layout::Nchw => (at / pixels, at % pixels),
                Layout::Nhwc => (at % self.channels, at / self.channels),
            };
            (channel, (pixel / width) as u32, (pixel % width) as u32)
        })
    }
}

fn guess_layout(first: Option<u64>, last: Option<u64>, has_batch: bool) -> Option<Layout> {
    let axes = [(first, Layout::Nchw), (last, Layout::Nhwc)];
    let by_count = CHANNEL_COUNTS.iter().find_map(|&count| axes.iter().find(|(size, _)| *size == Some(count)));
    // Exporters may leave even the channels open. Of three axes, an open first one may as well be a batch.
    let open = || (has_batch && first.is_none()).then_some(Layout::Nchw);
    by_count.map(|&(_, layout)| layout).or_else(open)
}
