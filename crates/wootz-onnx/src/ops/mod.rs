//! The operators. Each is one function over the builder's primitives, and one row of the table.
//!
//! Invariant: a function gives the meaning of every version from its row's first opset to
//! [`NEWEST_OPSET`]. Where it hands the builder raw indices, they lie inside their tensor for every
//! value of the symbols that passes the checks which it recorded.

mod activation;
mod attention;
mod block_weights;
mod causal_conv;
mod coded;
mod constant;
mod control;
mod conv;
mod conv_transpose;
mod convert;
mod create;
mod cumulative;
mod determinant;
#[cfg(test)]
mod docs;
mod einsum;
mod elementwise;
mod fft;
mod gates;
mod gather;
mod gguf;
mod interpolate;
mod lists;
mod loss;
mod matmul;
mod mean;
mod normalize;
mod normalize_image;
mod normalize_sum;
mod operands;
mod optional;
mod overlap;
mod pack;
mod pad;
mod phase;
mod pool;
mod positions;
mod quantize;
mod quantized_conv;
mod quantized_layers;
mod quantized_matmul;
mod random;
mod rearrange;
mod recurrent;
mod reduce;
mod resize;
mod roi;
mod scaling;
mod scan_loop;
mod scatter;
mod search;
mod sequence;
mod shape;
mod slice;
mod spectral;
mod suppress;
mod table;
mod unique;
mod warp;
mod widening;
mod window;
mod withdrawn;

pub use coded::Codebook;

use wootz_graph::{Builder, DType, Result, ValueId};

use crate::file::{STANDARD_DOMAIN, domain};
use crate::node::Node;
use crate::proto::NodeProto;
use crate::value::Value;

/// The last opset whose changes have been read. A later one could give any operator a new meaning.
const NEWEST_OPSET: i64 = 29;

/// A row of the table.
pub struct Operator {
    domain: &'static str,
    name: &'static str,
    /// The first opset that is implemented.
    since: i64,
    types: Types,
    function: Function,
    /// For docs/operators.md: limits, and choices where the specification leaves one.
    #[cfg_attr(not(test), expect(dead_code))]
    note: &'static str,
}

/// The element types that the first input may have.
#[derive(Clone, Copy)]
enum Types {
    Any,
    Numbers,
    Floats,
    Integers,
    Bools,
}

#[derive(Clone, Copy)]
enum Function {
    One(fn(&mut Builder, &Node) -> Result<ValueId>),
    Many(fn(&mut Builder, &Node) -> Result<Vec<ValueId>>),
    /// Takes and gives sequences and optionals as well as tensors.
    Values(fn(&mut Builder, &Node) -> Result<Vec<Value>>),
}

impl Types {
    fn name(self) -> &'static str {
        match self {
            Types::Any => "any",
            Types::Numbers => "numbers",
            Types::Floats => "floats",
            Types::Integers => "integers",
            Types::Bools => "bool",
        }
    }

    fn contains(self, dtype: DType) -> bool {
        match self {
            Types::Any => true,
            Types::Numbers => dtype != DType::Bool,
            Types::Floats => dtype.is_float(),
            Types::Integers => dtype.is_integer(),
            Types::Bools => dtype == DType::Bool,
        }
    }
}

/// The operator of `node`, or why there is none.
pub fn find(node: &NodeProto, opset: i64) -> std::result::Result<&'static Operator, String> {
    let domain = domain(&node.domain);
    let newest = if domain == STANDARD_DOMAIN { NEWEST_OPSET } else { 1 };
    match table::operators().find(|operator| operator.name == node.op_type && operator.domain == domain) {
        Some(operator) if (operator.since..=newest).contains(&opset) => Ok(operator),
        Some(operator) => Err(format!("implemented for opsets {} to {newest}", operator.since)),
        None => {
            Err(excluded(domain, &node.op_type)
                .map_or("not implemented".into(), |kind| format!("{kind} is out of scope")))
        }
    }
}

/// The kind of work that an operator does, if wootz leaves that kind out on purpose.
fn excluded(domain: &str, op_type: &str) -> Option<&'static str> {
    match (domain, op_type) {
        ("ai.onnx.ml", _) => Some("classical machine learning"),
        ("ai.onnx.training" | "ai.onnx.preview.training", _) => Some("training"),
        (STANDARD_DOMAIN, "ImageDecoder") => Some("image decoding"),
        (
            STANDARD_DOMAIN,
            "RegexFullMatch" | "StringConcat" | "StringNormalizer" | "StringSplit" | "TfIdfVectorizer",
        ) => Some("text"),
        _ => None,
    }
}

impl Operator {
    /// Builds the outputs of `node`.
    pub fn apply(&self, b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
        if !matches!(self.function, Function::Values(_)) {
            node.require_tensors(b)?;
        }
        if !matches!(self.types, Types::Any) && !self.types.contains(b.dtype(node.input(0)?)) {
            let found = b.type_text(node.input(0)?);
            return Err(node.error(format!("input 0 must hold {}, but it is {found}", self.types.name())));
        }
        match self.function {
            Function::One(function) => Ok(vec![Value::Tensor(function(b, node)?)]),
            Function::Many(function) => Ok(function(b, node)?.into_iter().map(Value::Tensor).collect()),
            Function::Values(function) => function(b, node),
        }
    }
}
