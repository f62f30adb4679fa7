//! Turns loops into a native library: LLVM IR, object files, linked weights and the link itself.
//!
//! This crate is internal to wootz, and may change in any release. Depend on `wootz` instead.
//!
//! libLLVM is opened at run time, so building this crate needs nothing but Rust. The same input gives the same bytes.

mod codegen;
mod draft;
mod elf;
mod freestanding;
mod imports;
mod link;
mod lld;
mod lookup;
mod packaging;
mod parameters;
mod placeholder;
mod platform;
mod print;
mod program;
mod recent;
mod relocatable;
mod toolchain;
mod versions;
mod weights;

pub use codegen::{Cpu, assembly};
pub use draft::{Draft, folder_of};
pub use link::{LibraryParts, link_library};
pub use packaging::{Container, Packaging};
pub use parameters::{Form, Parameter, ParameterFile};
pub use program::{assembly_text, build, build_library, describe, llvm_text};
pub use toolchain::use_bundled_toolchain;
pub use versions::Version;
pub use wootz_kernel::Architecture;
pub use wootz_support::measuring_bytes;

/// Why a library could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// LLVM or lld is missing or unusable. The text says what to install.
    #[error("{0}")]
    Toolchain(String),
    /// LLVM refused a module, the CPU or the passes.
    #[error("LLVM could not compile the model: {0}")]
    Compile(String),
    /// The parts do not make a library.
    #[error("cannot link the library: {0}")]
    Link(String),
    /// Generated code calls something that a freestanding object lacks.
    #[error("the kernel {kernel} needs {function}, which a freestanding object cannot call")]
    NeedsLibrary {
        /// The caller's symbol.
        kernel: String,
        /// The callee's.
        function: String,
    },
    /// The library, or a temporary file beside it, could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The library, as the caller named it.
        path: std::path::PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}
