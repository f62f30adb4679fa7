//! The hook through which a caller adds operators. The importer knows nothing of where they come from.

use std::fmt::Debug;

use wootz_graph::{Builder, Result, Tensor, ValueId};

/// Operators that the caller defines. They take precedence over the importer's own, at any opset.
pub trait CustomOperators: Debug + Sync {
    /// Whether this operator is defined. ONNX's own domain is `ai.onnx`.
    fn defines(&self, domain: &str, op_type: &str) -> bool;

    /// Builds the outputs of `node`. [`Builder::error`] already names the node.
    fn apply(&self, b: &mut Builder, node: &CustomNode<'_>) -> Result<Vec<ValueId>>;
}

/// A node of a custom operator.
#[derive(Debug)]
#[non_exhaustive]
pub struct CustomNode<'a> {
    /// The model's name for the node, after those of any nodes that enclose it.
    pub name: &'a str,
    /// As given to [`CustomOperators::defines`].
    pub domain: &'a str,
    /// The operator's name within its domain.
    pub op_type: &'a str,
    /// Each input's name and value, unless it is omitted.
    pub inputs: Vec<Option<(&'a str, ValueId)>>,
    /// Every attribute, in the file's order. No name repeats.
    pub attributes: Vec<(&'a str, Attribute<'a>)>,
}

/// The value of an attribute. Strings are as the file has them, which need not be UTF-8.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Attribute<'a> {
    Int(i64),
    Float(f32),
    String(&'a [u8]),
    Tensor(Tensor),
    Ints(&'a [i64]),
    Floats(&'a [f32]),
    Strings(Vec<&'a [u8]>),
}
