//! ONNX in, graph out.
//!
//! This crate is internal to wootz, and may change in any release. Depend on `wootz` instead.
//!
//! Invariant: a model is imported with the meaning that its opset gives it, or refused in its own
//! names. Only the declared inputs are trusted: every other shape is inferred from them.
//!
//! Files are mapped, not read, and a graph's weights point into them. They must not be changed
//! while the graph, or a tensor from [`read_tensor`], is alive.

mod carry;
mod census;
mod custom;
mod declared;
mod file;
mod foreign;
mod fork;
mod function;
mod import;
mod inputs;
mod limits;
mod node;
mod ops;
mod order;
mod packed;
mod proto;
mod reach;
mod scope;
mod sequence;
mod sparse;
mod survey;
mod tensor;
#[doc(hidden)]
pub mod testing;
mod value;

pub use custom::{Attribute, CustomNode, CustomOperators};
pub use declared::{Declared, DeclaredDim};
pub use file::ModelFile;
pub use foreign::failed_download;
pub use import::{InnerTensor, import};
pub use inputs::ImportOptions;
pub use survey::{Survey, Unsupported, survey, survey_with};
pub use tensor::read_tensor;
pub use wootz_graph::Error;
