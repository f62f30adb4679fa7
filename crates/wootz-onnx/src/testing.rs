//! Writes small ONNX models, for tests. Not a stable interface; it panics on misuse.
//!
//! ```
//! use wootz_graph::DType;
//! use wootz_onnx::testing::{Model, f32s, int};
//!
//! let model = Model::new(17)
//!     .input("x", DType::F32, "batch, 2")
//!     .weight("w", &f32s(&[1, 2], &[0.5, -1.0]))
//!     .node("Gemm", "x, w", "y", [int("transB", 1)])
//!     .output("y");
//! let graph = model.import().unwrap(); // Or `model.save(path)`.
//! assert_eq!(graph.type_text(&graph[graph.outputs[0].value].ty), "f32[batch, 1]");
//! ```
#![allow(missing_docs)]

use std::path::Path;

use prost::Message;
use wootz_graph::{DType, Graph, Result, Scalar, Tensor};

use crate::ImportOptions;
use crate::file::{Folder, ModelFile};
pub use crate::proto::*;

/// A model under construction.
#[derive(Clone)]
pub struct Model {
    pub opsets: Vec<OperatorSetIdProto>,
    pub graph: GraphProto,
    pub functions: Vec<FunctionProto>,
}

impl Model {
    pub fn new(opset: i64) -> Model {
        let opsets = vec![OperatorSetIdProto { domain: String::new(), version: opset }];
        Model { opsets, functions: Vec::new(), graph: GraphProto { name: "test".into(), ..GraphProto::default() } }
    }

    /// `shape` is a list such as `"batch, 3"`.
    pub fn input(mut self, name: &str, dtype: DType, shape: &str) -> Model {
        self.graph.input.push(value_info(name, dtype, shape));
        self
    }

    /// Adds each of a list of names as an input with no declared type, as a nested graph or a function has them.
    pub fn takes(mut self, names: &str) -> Model {
        self.graph.input.extend(list(names).into_iter().map(|name| ValueInfoProto { name, r#type: None }));
        self
    }

    pub fn weight(mut self, name: &str, tensor: &Tensor) -> Model {
        self.graph.initializer.push(tensor_proto(name, tensor));
        self
    }

    /// `inputs` and `outputs` are lists such as `"x, , max"`, in which an empty name omits one.
    pub fn node(
        mut self,
        op_type: &str,
        inputs: &str,
        outputs: &str,
        attributes: impl IntoIterator<Item = AttributeProto>,
    ) -> Model {
        let (input, output, attribute) = (list(inputs), list(outputs), attributes.into_iter().collect());
        self.graph.node.push(NodeProto { op_type: op_type.into(), input, output, attribute, ..NodeProto::default() });
        self
    }

    /// Moves the last node to `domain`, at version 1.
    pub fn in_domain(mut self, domain: &str) -> Model {
        self.graph.node.last_mut().expect("there is a node").domain = domain.into();
        if !self.opsets.iter().any(|opset| opset.domain == domain) {
            self.opsets.push(OperatorSetIdProto { domain: domain.into(), version: 1 });
        }
        self
    }

    /// Adds each of a list of names as an output, with no declared type.
    pub fn output(mut self, names: &str) -> Model {
        self.graph.output.extend(list(names).into_iter().map(|name| ValueInfoProto { name, r#type: None }));
        self
    }

    pub fn to_proto(&self) -> ModelProto {
        ModelProto {
            ir_version: 9,
            producer_name: "wootz tests".into(),
            producer_version: String::new(),
            graph: Some(self.graph.clone()),
            opset_import: self.opsets.clone(),
            functions: self.functions.clone(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_proto().encode_to_vec()
    }

    pub fn save(&self, path: &Path) {
        std::fs::write(path, self.to_bytes()).expect("the model can be written");
    }

    /// Imports the model without writing a file.
    pub fn import(&self) -> Result<Graph> {
        self.import_with(&ImportOptions::default())
    }

    pub fn import_with(&self, options: &ImportOptions) -> Result<Graph> {
        self.open()?.import(options)
    }

    pub fn open(&self) -> Result<ModelFile> {
        let proto = self.to_proto();
        ModelFile::new(proto.encoded_len(), proto, Folder::default())
    }
}

fn list(text: &str) -> Vec<String> {
    if text.is_empty() { Vec::new() } else { text.split(',').map(|name| name.trim().into()).collect() }
}

fn type_code(dtype: DType) -> i32 {
    crate::tensor::SUPPORTED.iter().find(|row| row.1 == dtype).expect("ONNX has every element type").0 as i32
}

pub fn value_info(name: &str, dtype: DType, shape: &str) -> ValueInfoProto {
    let dimension = |text: String| match text.parse() {
        Ok(size) => Dimension { dim_value: Some(size), dim_param: String::new() },
        Err(_) => Dimension { dim_value: None, dim_param: text },
    };
    let shape = Some(TensorShapeProto { dim: list(shape).into_iter().map(dimension).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: type_code(dtype), shape });
    ValueInfoProto { name: name.into(), r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }) }
}

pub fn tensor_proto(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: type_code(tensor.dtype()),
        raw_data: if tensor.dtype().bits() < 8 { packed(tensor).into() } else { tensor.bytes().clone() },
        ..TensorProto::default()
    }
}

/// The elements as a stream of bits, lowest first.
fn packed(tensor: &Tensor) -> Vec<u8> {
    let bits = tensor.bytes().iter().flat_map(|byte| (0..tensor.dtype().bits()).map(move |bit| (byte >> bit) & 1));
    Vec::from_iter(bits).chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit)).collect()
}

/// Writes a `.pb` tensor file.
pub fn save_tensor(path: &Path, name: &str, tensor: &Tensor) {
    std::fs::write(path, tensor_proto(name, tensor).encode_to_vec()).expect("the tensor can be written");
}

/// A tensor of `values`, each cast to `dtype`.
pub fn tensor(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Tensor {
    let elements = values.into_iter().map(|value| Scalar::from_f64(dtype, value.into()));
    Tensor::from_scalars(dtype, shape.into(), elements).expect("the values fill the shape")
}

pub fn f32s(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(DType::F32, shape, values.iter().copied())
}

pub fn i64s(shape: &[usize], values: &[i64]) -> Tensor {
    let elements = values.iter().map(|&value| Scalar::from_i128(DType::I64, value.into()));
    Tensor::from_scalars(DType::I64, shape.into(), elements).expect("the values fill the shape")
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind.into(), ..AttributeProto::default() }
}

pub fn int(name: &str, i: i64) -> AttributeProto {
    AttributeProto { i, ..attribute(name, AttributeType::Int) }
}

pub fn ints(name: &str, values: &[i64]) -> AttributeProto {
    AttributeProto { ints: values.into(), ..attribute(name, AttributeType::Ints) }
}

pub fn float(name: &str, f: f32) -> AttributeProto {
    AttributeProto { f, ..attribute(name, AttributeType::Float) }
}

pub fn floats(name: &str, values: &[f32]) -> AttributeProto {
    AttributeProto { floats: values.into(), ..attribute(name, AttributeType::Floats) }
}

pub fn string(name: &str, text: &str) -> AttributeProto {
    AttributeProto { s: text.to_owned().into(), ..attribute(name, AttributeType::String) }
}

/// An attribute that holds the graph of `body`.
pub fn graph(name: &str, body: Model) -> AttributeProto {
    AttributeProto { g: Some(body.graph.into()), ..attribute(name, AttributeType::Graph) }
}

/// The attribute `value` of Constant and ConstantOfShape.
pub fn value(tensor: &Tensor) -> AttributeProto {
    AttributeProto { t: Some(tensor_proto("", tensor).into()), ..attribute("value", AttributeType::Tensor) }
}

/// The attribute `to` of Cast.
pub fn to(dtype: DType) -> AttributeProto {
    int("to", type_code(dtype).into())
}
