//! Decodes an image of any colour type and depth. Its format is told from its content.

use std::{fs, io::Cursor, path::Path};

use anyhow::{Result, bail, ensure};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgba32FImage, buffer::ConvertBuffer, metadata::Orientation,
};

use super::LONGEST_SIDE;

/// The image as a viewer shows it, turned as its EXIF data says, with values from 0 to 1.
pub fn upright(path: &Path) -> Result<Rgba32FImage> {
    let bytes = fs::read(path)?;
    let Ok(format @ (ImageFormat::Jpeg | ImageFormat::Png)) = image::guess_format(&bytes) else {
        bail!("it is not a JPEG or PNG image");
    };
    ensure!(format != ImageFormat::Jpeg || is_whole_jpeg(&bytes), "the JPEG image is cut short");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    ensure!(
        [width, height].iter().all(|side| (1..=LONGEST_SIDE).contains(side)),
        "it is {width} by {height} pixels, and a side must have from 1 to {LONGEST_SIDE}"
    );
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    // Converted directly, grey would differ in the last bit from the same value in colour.
    Ok(image.into_rgba16().convert())
}

/// The decoder would fill in what is missing. Segments are stepped over, since one may hold a whole thumbnail.
fn is_whole_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: u8 = 0xd9;
    let mut rest = &bytes[2..];
    loop {
        rest = match *rest {
            [0xff, START_OF_SCAN, ..] => return rest.windows(2).any(|pair| pair == [0xff, END_OF_IMAGE]),
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        }
    }
}
