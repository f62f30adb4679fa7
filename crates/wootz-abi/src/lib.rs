//! The C layouts shared by the compiler, compiled libraries and their hosts.
//!
//! This crate is internal to wootz. Only what `wootz` and `wootz-runtime` re-export of it is stable.

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod descriptor;
mod dlpack;
mod dtype;
mod execution;
mod packed;
mod run;
pub mod type_index;
mod weight;

pub use dlpack::{DLDataType, DLDevice, DLTensor};
pub use dtype::DType;
pub use packed::{ArrayObject, ObjectHeader, PackedFunction, TensorObject, Value};
pub use run::{
    ALIGNMENT, Arguments, Binding, Context, External, MAX_THREADS, MESSAGE_BYTES, Output, RunFunction, Status, Task,
};
pub use weight::LinkedWeight;
