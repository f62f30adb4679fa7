//! The graph IR: tensors with symbolic dimensions, computed by a few primitives.
//!
//! This crate is internal to wootz, and may change in any release. Depend on `wootz` instead.
//!
//! Front ends make a [`Graph`] with a [`Builder`]; the kernel crate turns it into loops.

mod builder;
mod control;
mod decoding;
mod dim;
mod error;
mod expr;
mod fold;
mod formula;
mod graph;
pub mod index;
mod interpret;
mod minifloat;
mod optimize;
mod precision;
mod tensor;
mod text;
mod verify;

pub use builder::{Builder, Iteration};
pub use control::{Branch, Carry, FAR, Loop, Timeline};
pub use decoding::{Decoding, Field};
pub use dim::{Atom, Dim, Term};
pub use error::{Error, Result};
pub use expr::{Expr, Position};
pub use formula::{Binary, Formula, Index, Read, Step, StepId, Unary};
pub use graph::{Absence, Access, Check, Graph, Message, Node, Op, Port, Reduce, Symbol, Type, ValueId};
pub use interpret::interpret;
pub use minifloat::Minifloat;
pub use optimize::{optimize, optimize_for_size};
pub use precision::{Precision, Storage, lower_precision};
pub use tensor::{Scalar, Tensor};
pub use wootz_abi::DType;
