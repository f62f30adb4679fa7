//! Compiles an ONNX model into a Rust program, which then needs neither wootz nor the model's file.
//!
//! In `build.rs`, with this crate among the `[build-dependencies]`:
//!
//! ```no_run
//! wootz_build::compile("digits", "model.onnx", wootz_build::Options::new())?;
//! # Ok::<(), wootz_build::Error>(())
//! ```
//!
//! In the program, where `run` takes the model's dynamic dimensions and then a slice for each input:
//!
//! ```text
//! mod digits {
//!     include!(concat!(env!("OUT_DIR"), "/digits.rs"));
//! }
//!
//! let outputs = digits::run(1, &pixels)?;
//! println!("{:?}", outputs.out_probabilities.data);
//! ```

mod bindings;
// It goes into programs as text. Here it is only formatted and linted.
#[cfg(test)]
#[allow(dead_code)]
mod calling;

use std::{
    env, fmt,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    path::{Path, PathBuf},
};

pub use wootz::{Compute, DType, Optimize, Options, TensorRef, WeightType};
use wootz::{OpenModel, embed::Interface, output::Destination};

/// Compiles `model` into a static library for cargo to link, and writes the module `NAME.rs` into `OUT_DIR`.
///
/// `name` is an identifier that no other model of the package has. Unless `options` names a target, the code runs on
/// every CPU of the architecture that cargo is building for.
pub fn compile(name: &str, model: impl AsRef<Path>, options: Options) -> Result<(), Error> {
    let (system, architecture) = (variable("CARGO_CFG_TARGET_OS")?, variable("CARGO_CFG_TARGET_ARCH")?);
    let portable = match (&system[..], &architecture[..]) {
        ("linux", "x86_64") => "x86-64",
        ("linux", "aarch64") => "aarch64",
        _ => {
            return Err(Error(format!(
                "wootz compiles for Linux on x86_64 or aarch64, not {system} on {architecture}"
            )));
        }
    };
    // The name becomes part of a path before the compiler sees it.
    wootz::embed::checked_name(name).map_err(Error::new)?;
    let folder = PathBuf::from(variable("OUT_DIR")?);
    let linked_name = linked_name(name, &folder);
    let options = options.or_target(portable).name(&linked_name).freestanding(false);

    let model = OpenModel::open(model.as_ref()).map_err(Error::new)?;
    for source in model.sources() {
        // A line break in the name of a model's external data would start an instruction to cargo.
        let path = source.to_str().filter(|path| !path.contains(['\n', '\r']));
        println!("cargo::rerun-if-changed={}", path.ok_or_else(|| Error(format!("cargo cannot watch {source:?}")))?);
    }
    let archive = folder.join(format!("lib{}.a", bindings::library_name(&linked_name)));
    model.compile(&archive, &options, &|_| {}).map_err(Error::new)?;
    let descriptor = wootz::read_descriptor(&archive).map_err(Error::new)?;
    if let Some(function) = descriptor.externals.first() {
        return Err(Error(format!("the model calls the external function {function:?}, which `run` cannot supply")));
    }

    let source = bindings::text(&Interface::new(&linked_name, &descriptor));
    let destination = Destination::new(&folder.join(format!("{name}.rs")), &[]).map_err(Error::new)?;
    destination.replace(|file| file.write_all(source.as_bytes())).map_err(Error::new)?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    Ok(())
}

/// A name that no other package's model has, even in another version of this one. Of two equal symbols, a linker
/// silently takes the first, and `run` would then be calling a model with other types.
fn linked_name(name: &str, out: &Path) -> String {
    // Cargo names that folder after the package's identity. The whole path would make builds irreproducible.
    let (unit, mut hasher) = (out.parent().and_then(Path::file_name), DefaultHasher::new());
    (["CARGO_PKG_NAME", "CARGO_PKG_VERSION"].map(env::var_os), unit).hash(&mut hasher);
    format!("{name}_{:016x}", hasher.finish())
}

fn variable(name: &str) -> Result<String, Error> {
    env::var(name).map_err(|why| Error(format!("{name}: {why}; call wootz-build from a build script")))
}

/// Why a model was not compiled. `Debug` gives the plain text too, since that is how `main` reports an error.
pub struct Error(String);

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
