//! The names of a classifier's classes.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use wootz_graph::Tensor;

pub struct Labels {
    pub names: Vec<String>,
    /// How many classes to show for each row of scores.
    pub top: usize,
}

impl Labels {
    /// Reads a file with one name on each line.
    pub fn read(path: &Path, top: usize) -> Result<Labels> {
        let text = fs::read(path).map_err(Into::into).and_then(decode);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?.replace("\r\n", "\n");
        // An empty line before the last name is a class without one.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        ensure!(!text.is_empty(), "{} holds no labels", path.display());
        Ok(Labels { names: text.split(['\n', '\r']).map(|name| name.trim().into()).collect(), top })
    }

    /// Whether `tensor` is rows with a score for each class. Pooling may have left axes of one element after them.
    pub fn fit(&self, tensor: &Tensor) -> bool {
        tensor.shape().iter().rfind(|&&size| size != 1).unwrap_or(&1) == &self.names.len()
    }
}

/// Takes UTF-8, or UTF-16 with a byte-order mark.
fn decode(bytes: Vec<u8>) -> Result<String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).context("it is not UTF-8 text"),
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    String::from_utf16(&units).context("it is not UTF-16 text")
}
