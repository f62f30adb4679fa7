//! The manual's Rust examples, as doctests. They lie outside every crate's folder, so no published crate can hold them.
//!
//! `tests/python/test_manual.py` fails if a page with such an example is missing here.

use std::{env, error::Error, os::unix::fs::symlink};

use tempfile::TempDir;

/// Moves this process to a new folder that has `examples`, and the `digits.so` that the manual compiles.
pub fn enter_folder() -> Result<TempDir, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    env::set_current_dir(&folder)?;
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples"), "examples")?;
    wootz::compile("examples/digits/model.onnx", "digits.so", &wootz::Options::new())?;
    Ok(folder)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/caches.md")]
mod caches {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/driver.md")]
mod driver {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/executions.md")]
mod executions {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/linked-parameters.md")]
mod linked_parameters {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/packed-functions.md")]
mod packed_functions {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
mod rust {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tensor-expressions.md")]
mod tensor_expressions {}
