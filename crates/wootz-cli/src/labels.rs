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
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes); // A byte-order mark overrides it.
        ensure!(!is_malformed, "cannot read {}: it is not {} text", path.display(), encoding.name());
        // An empty line before the last name is a class without one.
        let text = text.trim_end().replace("\r\n", "\n");
        ensure!(!text.is_empty(), "{} holds no labels", path.display());
        Ok(Labels { names: text.split(['\n', '\r']).map(|name| name.trim().into()).collect(), top })
    }

    /// Whether `tensor` is rows with a score for each class. Pooling may have left axes of one element after them.
    pub fn fit(&self, tensor: &Tensor) -> bool {
        tensor.shape().iter().rfind(|&&size| size != 1).unwrap_or(&1) == &self.names.len()
    }
}
