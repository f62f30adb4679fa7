//! Compiles an ONNX model into one self-contained native library, and runs such libraries.
//!
//! ```
//! use wootz::{Library, Options, TensorRef};
//! # let folder = tempfile::tempdir()?;
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model.onnx");
//! # let output = folder.path().join("digits.so");
//!
//! wootz::compile(model, &output, &Options::new().dim("batch", 1))?;
//!
//! let image = TensorRef::new(&[0f32; 64], &[1, 1, 8, 8]);
//! let outputs = Library::load(&output)?.run(&[image])?;
//! assert_eq!(outputs[0].shape(), [1, 10]);
//! assert_eq!(outputs[0].elements::<f32>().map(<[f32]>::len), Some(10));
//! assert_eq!(outputs[0].elements::<i32>(), None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With the feature `hub`, a model named `hf:OWNER/REPO/FILE` is downloaded from Hugging Face.
//!
//! A program that only runs libraries can depend on `wootz-runtime`, which holds no compiler code.

mod api;
mod custom;
#[doc(hidden)] // Shared with wootz-build; not a stable interface.
pub mod embed;
mod options;
#[doc(hidden)] // Shared with the command line; not a stable interface.
pub mod output;
mod parameters;
mod pipeline;
pub mod te;

pub use options::{Compute, Optimize, Options, WeightType};
pub use parameters::Parameters;
pub use pipeline::{OpenModel, Stage, compile, compile_with_progress, emit};
pub use wootz_abi::{DLDataType, DLDevice, DLTensor};
pub use wootz_ffi as ffi;
pub use wootz_runtime::{Access, Argument, Canceller, Element, Execution, Key, Memory, Running};
pub use wootz_runtime::{
    DType, Descriptor, Dimension, Error as RuntimeError, Library, Runner, Status, Tensor, TensorInfo, TensorRef,
    Weight, WeightInfo, Weights, read_descriptor,
};
pub use wootz_runtime::{Driver, DriverOptions, worker_main};

/// Why a model was not compiled. The text uses the model's own names.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
}

impl From<Error> for ffi::Error {
    fn from(error: Error) -> Self {
        Self::value_error(error)
    }
}

impl Error {
    fn new(message: impl std::fmt::Display) -> Self {
        Self { message: message.to_string() }
    }
}
