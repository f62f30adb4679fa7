//! Packed functions, objects and the registry: one calling convention for Rust, C and Python.
//!
//! ```
//! use wootz_ffi::{Function, call_packed, registry};
//!
//! registry::register("demo.repeat", Function::new(|text: &str, times: usize| text.repeat(times)))?;
//! let repeated: String = call_packed!(registry::get("demo.repeat")?, "ab", 3)?.get()?;
//! assert_eq!(repeated, "ababab");
//! # Ok::<(), wootz_ffi::Error>(())
//! ```
//!
//! A call takes borrowed [`Arg`]s and returns an owned [`Value`] or an [`Error`]. Whatever reaches C has the layout
//! that tvm-ffi gives it. Without the default feature `std`, the crate needs only `alloc`.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

mod arg;
mod array;
mod classic;
mod convert;
#[cfg(all(feature = "std", target_os = "linux"))]
#[doc(hidden)] // Shared with wootz-runtime; not a stable interface.
pub mod dynamic;
mod env_func;
mod error;
#[cfg(feature = "std")]
#[doc(hidden)] // Shared with wootz-runtime; not a stable interface.
pub mod externals;
#[cfg(all(feature = "std", unix))]
#[doc(hidden)] // Shared with wootz-runtime; not a stable interface.
pub mod fork;
mod function;
#[cfg(feature = "std")]
mod json;
mod lock;
mod lookup;
mod map;
#[cfg(all(feature = "std", target_os = "linux"))]
mod module;
mod object;
mod raised;
mod raw;
pub mod registry;
mod scalar;
mod start_up;
mod tensor;
mod typed;
mod value;

pub use arg::{Arg, argument};
pub use array::Array;
pub use classic::{ClassicFunction, ClassicFunctionWithResult, ClassicValue};
pub use convert::{FromArg, IntoValue, Mismatch, Parameter, ToArg};
pub use env_func::{EnvFunc, TypedEnvFunc};
pub use error::{Error, Result};
pub use function::Function;
#[cfg(feature = "std")]
pub use json::{from_json, to_json};
pub use lookup::{FunctionLookup, Module};
pub use map::Map;
pub use object::{Field, Object, ObjectRef, ObjectType, Ref, Subtype, TypeInfo};
pub use raised::ErrorChannel;
pub use tensor::{BorrowedTensor, DLManagedTensor, DLManagedTensorVersioned, Element, Tensor, TensorView};
pub use typed::{IntoFunction, TypedFunction};
pub use value::Value;
pub use wootz_abi::{DLDataType, DLDevice, DLTensor, DType, ObjectHeader, PackedFunction, Value as RawValue};

/// What the macros expand to, and what the fuzzer calls. It may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(all(feature = "std", target_os = "linux"))]
    pub use crate::module::survey::survey;
    pub use crate::{
        object::{TYPES, read_field},
        registry::{FUNCTIONS, Registration},
        start_up::Node,
    };
}
