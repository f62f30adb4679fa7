//! Turns a JPEG or PNG file into the tensor that an input takes.

mod decode;
mod geometry;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use image::{Rgba32FImage, imageops};
use wootz::{DType, TensorInfo};
use wootz_graph::{Scalar, Tensor};

use geometry::{Geometry, Layout};

/// Bounds the memory that an image takes, before and after resizing.
const LONGEST_SIDE: u32 = 1 << 14;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Images as inputs")]
pub struct Images {
    /// Resize to this, where the model leaves the size open [default: the image's own]
    #[arg(long, value_name = "N|HEIGHTxWIDTH", value_parser = parse_size)]
    image_size: Option<[u32; 2]>,
    /// Keep the proportions and take this much of the centre, such as 1 or 0.875 [default: stretch the whole image]
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction)]
    crop: Option<f64>,
    /// Values from 0 to 1 (unit), -1 to 1 (signed) or 0 to 255 (bytes), or standardised as for ImageNet
    /// [default: unit, or bytes for an integer input]
    #[arg(long, value_name = "RANGE")]
    normalize: Option<Range>,
    /// Then subtract this: one number, or one for each channel
    #[arg(long, value_name = "M,M,M", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_number)]
    mean: Vec<f64>,
    /// Then divide by this: one number, or one for each channel
    #[arg(long, value_name = "S,S,S", value_delimiter = ',', value_parser = parse_divisor)]
    std: Vec<f64>,
    /// Order the channels blue, green, red
    #[arg(long)]
    bgr: bool,
    /// Where the channels are [default: told from the input's shape]
    #[arg(long, value_name = "LAYOUT", ignore_case = true)]
    layout: Option<Layout>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Range {
    Unit,
    Signed,
    Bytes,
    Imagenet,
}

impl Range {
    /// Takes a value from 0 to 1 of red, green or blue.
    fn apply(self, value: f64, colour: usize) -> f64 {
        match self {
            Range::Unit => value,
            Range::Signed => value * 2.0 - 1.0,
            // Decoding divided by 255 in f32, and multiplying in f32 gives the whole number back.
            Range::Bytes => (value as f32 * 255.0).into(),
            Range::Imagenet => (value - [0.485, 0.456, 0.406][colour]) / [0.229, 0.224, 0.225][colour],
        }
    }
}

pub fn is_image(path: &Path) -> bool {
    matches!(path.extension().unwrap_or_default().to_ascii_lowercase().to_str(), Some("jpg" | "jpeg" | "png"))
}

impl Images {
    /// Reads the image at `path` as a batch of one for `input`.
    pub fn read(&self, path: &Path, input: &TensorInfo) -> Result<Tensor> {
        let image = decode::upright(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.tensor(image, input).with_context(|| format!("input {:?} cannot take {}", input.name, path.display()))
    }

    fn tensor(&self, image: Rgba32FImage, input: &TensorInfo) -> Result<Tensor> {
        let geometry = Geometry::of(&input.shape, self.layout, self.image_size, [image.height(), image.width()])?;
        let (Geometry { channels, height, width, .. }, dtype) = (geometry, input.dtype);
        let range = self.range(dtype, channels)?;
        let (mean, std) =
            (per_channel("--mean", &self.mean, 0.0, channels)?, per_channel("--std", &self.std, 1.0, channels)?);
        let image = fit(image, height, width, self.crop);
        let elements = geometry.positions().map(|(channel, y, x)| {
            let pixel = image.get_pixel(x, y).0.map(f64::from);
            let colour = if self.bgr && channel < 3 { 2 - channel } else { channel };
            // The weights of ITU-R BT.601, which JPEG, Pillow and OpenCV use.
            let value =
                if channels == 1 { 0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2] } else { pixel[colour] };
            let value = (range.apply(value, colour) - mean[channel]) / std[channel];
            Scalar::from_f64(dtype, if dtype.is_float() { value } else { value.round() })
        });
        Ok(Tensor::from_scalars(dtype, geometry.shape(), elements)?)
    }

    fn range(&self, dtype: DType, channels: usize) -> Result<Range> {
        if dtype.is_float() {
            let range = self.normalize.unwrap_or(Range::Unit);
            ensure!(range != Range::Imagenet || channels == 3, "--normalize imagenet needs 3 channels, not {channels}");
            return Ok(range);
        }
        ensure!(Scalar::highest(dtype).to_i128() >= 255, "{dtype} does not hold the values from 0 to 255");
        let is_plain = self.normalize.is_none_or(|range| range == Range::Bytes);
        ensure!(
            is_plain && self.mean.is_empty() && self.std.is_empty(),
            "it is {dtype}, so --normalize, --mean and --std cannot apply"
        );
        Ok(Range::Bytes)
    }
}

fn per_channel(option: &str, given: &[f64], default: f64, channels: usize) -> Result<Vec<f64>> {
    if given.len() <= 1 {
        return Ok(vec![given.first().copied().unwrap_or(default); channels]);
    }
    ensure!(given.len() == channels, "{option} has {} numbers, but the channels are {channels}", given.len());
    Ok(given.into())
}

/// Resizes bilinearly, with antialiasing.
fn fit(mut image: Rgba32FImage, height: u32, width: u32, crop: Option<f64>) -> Rgba32FImage {
    if let Some(fraction) = crop {
        let scale = |own: u32, wanted: u32| f64::from(own) / f64::from(wanted);
        let scale = fraction * scale(image.height(), height).min(scale(image.width(), width));
        let centre = |own: u32, wanted: u32| {
            let length = ((f64::from(wanted) * scale).round() as u32).clamp(1, own);
            ((own - length) / 2, length)
        };
        let ((x, columns), (y, rows)) = (centre(image.width(), width), centre(image.height(), height));
        image = imageops::crop_imm(&image, x, y, columns, rows).to_image();
    }
    if image.dimensions() == (width, height) {
        return image;
    }
    imageops::resize(&image, width, height, imageops::FilterType::Triangle)
}

fn parse_size(text: &str) -> Result<[u32; 2], String> {
    let (height, width) = text.split_once(['x', 'X']).unwrap_or((text, text));
    let side = |text: &str| text.parse().ok().filter(|side| (1..=LONGEST_SIDE).contains(side));
    let size = side(height).zip(side(width)).map(Into::into);
    size.ok_or_else(|| format!("expected sides from 1 to {LONGEST_SIDE}, such as 224 or 480x640"))
}

fn parse_number(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
}

fn parse_divisor(text: &str) -> Result<f64, &'static str> {
    parse_number(text).ok().filter(|&number| number > 0.0).ok_or("expected a number above 0")
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    parse_divisor(text).ok().filter(|&number| number <= 1.0).ok_or("expected a number above 0, and at most 1")
}
