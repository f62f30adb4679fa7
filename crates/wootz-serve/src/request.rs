//! Reads an inference request, and checks it against a model's signature.
//!
//! What comes out names only tensors that the model has, each once, with the right types and as many bytes as their
//! shapes need. Dimensions are the execution's to check.

use std::time::Duration;

use axum::body::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use wootz_runtime::{Descriptor, TensorInfo};

use crate::{
    body::{self, Received},
    elements::{self, datatype},
    failure::{Failure, Result, refuse},
    regions::{Regions, Window},
};

#[derive(Deserialize)]
struct RequestJson<'a> {
    id: Option<String>,
    parameters: Option<RequestParameters>,
    #[serde(borrow)]
    inputs: Vec<InputJson<'a>>,
    outputs: Option<Vec<OutputJson>>,
}

#[derive(Default, Deserialize)]
struct RequestParameters {
    binary_data_output: Option<bool>,
    /// In microseconds. Zero means none.
    timeout: Option<u64>,
}

#[derive(Deserialize)]
struct InputJson<'a> {
    name: String,
    datatype: String,
    shape: Vec<usize>,
    parameters: Option<TensorParameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct OutputJson {
    name: String,
    parameters: Option<TensorParameters>,
}

#[derive(Default, Deserialize)]
struct TensorParameters {
    binary_data: Option<bool>,
    binary_data_size: Option<usize>,
    classification: Option<u64>,
    shared_memory_region: Option<String>,
    shared_memory_offset: Option<u64>,
    shared_memory_byte_size: Option<u64>,
}

pub struct Request {
    pub id: Option<String>,
    pub timeout: Option<Duration>,
    pub inputs: Vec<Input>,
    /// In the order of the answer.
    pub outputs: Vec<Output>,
}

pub struct Input {
    /// The position in the descriptor.
    pub index: usize,
    pub shape: Vec<usize>,
    pub source: Source,
}

pub enum Source {
    /// Aligned to the element's size.
    Body(Bytes),
    Shared(Window),
}

pub struct Output {
    /// The position in the descriptor.
    pub index: usize,
    pub delivery: Delivery,
}

pub enum Delivery {
    Json,
    Binary,
    Shared(Window),
}

/// The tensors that a client may name, with their positions. The runtime fills in presence flags.
pub fn public(tensors: &[TensorInfo]) -> impl Iterator<Item = (usize, &TensorInfo)> {
    tensors.iter().enumerate().filter(|(_, info)| !info.presence)
}

pub fn may_be_left_out(input: &TensorInfo) -> bool {
    input.optional || input.default.is_some()
}

/// `usize::MAX` if it overflows.
pub fn size_in_bytes(info: &TensorInfo, shape: &[usize]) -> usize {
    shape.iter().fold(info.dtype.size(), |bytes, &size| bytes.saturating_mul(size))
}

impl Request {
    /// All the shared memory that the request uses.
    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        let read = self.inputs.iter().filter_map(|input| match &input.source {
            Source::Shared(window) => Some(window),
            Source::Body(_) => None,
        });
        read.chain(self.outputs.iter().filter_map(|output| match &output.delivery {
            Delivery::Shared(window) => Some(window),
            Delivery::Json | Delivery::Binary => None,
        }))
    }

    pub fn read(Received { json, mut binary }: Received, model: &Descriptor, regions: &Regions) -> Result<Self> {
        let malformed = |error: &dyn std::error::Error| Failure::bad_request(format!("malformed request: {error}"));
        let json = str::from_utf8(&json).map_err(|error| {
            Failure::bad_request(format!("malformed request: {error}; is Inference-Header-Content-Length right?"))
        })?;
        let quoted;
        let request: RequestJson = match serde_json::from_str(json) {
            Err(error) if error.is_syntax() => {
                quoted = elements::quote_non_finite(json);
                serde_json::from_str(&quoted)
            }
            outcome => outcome,
        }
        .map_err(|error| malformed(&error))?;

        let mut inputs = Vec::<Input>::new();
        for given in request.inputs {
            let index = find("input", &given.name, &model.inputs, inputs.iter().map(|input| input.index))?;
            let source = source(&given, &model.inputs[index], &mut binary, regions);
            inputs.push(Input {
                index,
                source: source.map_err(|why| why.about("input", &given.name))?,
                shape: given.shape,
            });
        }
        if !binary.is_empty() {
            refuse!("the body has {} bytes after the last binary tensor", binary.len());
        }
        let is_given = |index| inputs.iter().any(|input| input.index == index);
        if let Some((_, info)) = public(&model.inputs).find(|&(index, info)| !is_given(index) && !may_be_left_out(info))
        {
            refuse!("input {:?} is missing", info.name);
        }

        let parameters = request.parameters.unwrap_or_default();
        let binary_by_default = parameters.binary_data_output.unwrap_or(false);
        let outputs = outputs(request.outputs.unwrap_or_default(), model, binary_by_default, regions)?;
        let timeout = parameters.timeout.filter(|&timeout| timeout > 0).map(Duration::from_micros);
        Ok(Self { id: request.id, timeout, inputs, outputs })
    }
}

fn find(role: &str, name: &str, tensors: &[TensorInfo], mut taken: impl Iterator<Item = usize>) -> Result<usize> {
    let Some((index, _)) = public(tensors).find(|(_, info)| info.name == name) else {
        let names: Vec<_> = public(tensors).map(|(_, info)| &info.name).collect();
        refuse!("the model has no {role} {name:?}; it has {names:?}")
    };
    if taken.any(|earlier| earlier == index) {
        refuse!("{role} {name:?} is listed twice");
    }
    Ok(index)
}

/// Takes the input's bytes from the front of `binary`, if that is where they are.
fn source(given: &InputJson, info: &TensorInfo, binary: &mut Bytes, regions: &Regions) -> Result<Source> {
    let (shape, expected, size) = (&given.shape, datatype(info.dtype), info.dtype.size());
    if given.datatype != expected {
        refuse!("expected the datatype {expected}, but got {:?}", given.datatype);
    }
    if shape.len() != info.shape.len() {
        refuse!("expected {} dimensions, but got {}", info.shape.len(), shape.len());
    }
    let needed = size_in_bytes(info, shape);
    if needed > isize::MAX as usize {
        refuse!("the shape {shape:?} is too large");
    }
    let none = TensorParameters::default();
    let parameters = given.parameters.as_ref().unwrap_or(&none);
    let wrong_size = |key, got: u64| format!("{expected}{shape:?} takes {needed} bytes, but {key} is {got}");
    let bytes = match (given.data, parameters.binary_data_size, parameters.window(regions)?) {
        (Some(data), None, None) => elements::read(data.get(), info.dtype, shape, needed / size)?.into(),
        (None, Some(got), None) if got != needed => refuse!("{}", wrong_size("binary_data_size", got as u64)),
        (None, Some(_), None) if needed > binary.len() => {
            refuse!("binary_data_size is {needed}, but the body has only {} bytes left", binary.len())
        }
        (None, Some(_), None) => binary.split_to(needed),
        (None, None, Some(window)) if window.length == needed as u64 => return Ok(Source::Shared(window)),
        (None, None, Some(window)) => refuse!("{}", wrong_size("shared_memory_byte_size", window.length)),
        _ => refuse!("give exactly one of data, binary_data_size and shared_memory_region"),
    };
    body::aligned(bytes, size).map(Source::Body)
}

fn outputs(asked: Vec<OutputJson>, model: &Descriptor, binary: bool, regions: &Regions) -> Result<Vec<Output>> {
    let in_body = |binary| if binary { Delivery::Binary } else { Delivery::Json };
    if asked.is_empty() {
        return Ok(public(&model.outputs).map(|(index, _)| Output { index, delivery: in_body(binary) }).collect());
    }
    let mut outputs = Vec::<Output>::new();
    for OutputJson { name, parameters } in asked {
        let index = find("output", &name, &model.outputs, outputs.iter().map(|output| output.index))?;
        let parameters = parameters.unwrap_or_default();
        if parameters.classification.is_some_and(|classes| classes > 0) {
            refuse!("output {name:?}: the classification extension is not supported");
        }
        let delivery = match parameters.window(regions).map_err(|why| why.about("output", &name))? {
            Some(window) => Delivery::Shared(window),
            None => in_body(parameters.binary_data.unwrap_or(binary)),
        };
        outputs.push(Output { index, delivery });
    }
    Ok(outputs)
}

impl TensorParameters {
    fn window(&self, regions: &Regions) -> Result<Option<Window>> {
        match (&self.shared_memory_region, self.shared_memory_offset, self.shared_memory_byte_size) {
            (Some(name), offset, Some(length)) => regions.window(name, offset.unwrap_or(0), length).map(Some),
            (None, None, None) => Ok(None),
            _ => refuse!("shared memory needs both shared_memory_region and shared_memory_byte_size"),
        }
    }
}
