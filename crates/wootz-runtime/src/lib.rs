//! Loads and runs libraries compiled by wootz. It holds no compiler code.
//!
//! ```no_run
//! use wootz_runtime::{Library, TensorRef};
//!
//! let library = Library::load("model.so")?;
//! let outputs = library.run(&[TensorRef::new(&[0.5f32; 64], &[1, 64])])?;
//! println!("{:?}", outputs[0].elements::<f32>());
//! # Ok::<(), wootz_runtime::Error>(())
//! ```

mod driver;
mod execution;
mod library;
mod memory;
mod pthread;
mod runner;
mod tensor;
mod weights;

// For the fuzzer.
#[doc(hidden)]
pub use driver::answer_in_process;
pub use driver::{Driver, DriverOptions, worker_main};
pub use execution::{Argument, Canceller, Element, Execution, Key, Running};
pub use library::{Library, read_descriptor};
pub use memory::{Access, Memory};
pub use runner::Runner;
pub use tensor::{Tensor, TensorRef};
pub use weights::{Weight, Weights};
pub use wootz_abi::descriptor::{Descriptor, Dimension, FORMAT_VERSION, TensorInfo, WeightInfo};
pub use wootz_abi::{DType, MAX_THREADS, Status};

/// Why a library could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is unreadable, or is not a library that this runtime can use.
    #[error("cannot load {}: {reason}", path.display())]
    Load {
        /// The file, as the caller named it.
        path: std::path::PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The inputs were refused, or the run failed.
    #[error("{message}")]
    Run {
        /// The kind of failure.
        status: Status,
        /// What went wrong, in the model's own names.
        message: String,
    },
}
