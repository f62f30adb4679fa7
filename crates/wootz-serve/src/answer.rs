//! Writes the answer to an inference request: JSON, and then the binary tensors in its order.

use std::collections::VecDeque;

use axum::{
    body::{Body, Bytes},
    http::{HeaderValue, header},
    response::Response,
};
use serde_json::json;
use wootz_runtime::Descriptor;

use crate::{
    body::{self, JSON_LENGTH, Pieces},
    elements::{self, append, datatype},
    failure::Result,
    request::{Delivery, Request, size_in_bytes},
};

/// Every model has this one version.
pub const VERSION: &str = "1";

/// What a run made of one of a request's outputs.
pub struct Produced {
    pub shape: Vec<usize>,
    /// Empty if the elements went to shared memory.
    pub bytes: Bytes,
}

pub fn write(name: &str, model: &Descriptor, request: &Request, produced: Vec<Produced>) -> Result<Response> {
    let (mut json, mut binary) = (Vec::new(), VecDeque::new());
    let key =
        |json: &mut Vec<u8>, punctuation: &str, key: &str| json.extend(format!("{punctuation}\"{key}\":").bytes());
    key(&mut json, "{", "model_name");
    append(&mut json, name);
    key(&mut json, ",", "model_version");
    append(&mut json, VERSION);
    if let Some(id) = &request.id {
        key(&mut json, ",", "id");
        append(&mut json, id);
    }
    key(&mut json, ",", "outputs");
    json.push(b'[');
    for (position, (output, Produced { shape, bytes })) in request.outputs.iter().zip(produced).enumerate() {
        let info = &model.outputs[output.index];
        key(&mut json, if position == 0 { "{" } else { ",{" }, "name");
        append(&mut json, &info.name);
        key(&mut json, ",", "datatype");
        append(&mut json, datatype(info.dtype));
        key(&mut json, ",", "shape");
        append(&mut json, &shape);
        match &output.delivery {
            Delivery::Json => {
                key(&mut json, ",", "data");
                // No type needs more characters for each of its bytes than f16 does.
                body::reserve(&mut json, 8 * bytes.len())?;
                elements::write(&mut json, info.dtype, &bytes);
            }
            Delivery::Binary => {
                key(&mut json, ",", "parameters");
                append(&mut json, json!({ "binary_data_size": bytes.len() }));
                binary.push_back(bytes);
            }
            Delivery::Shared(window) => {
                key(&mut json, ",", "parameters");
                let parameters = json!({
                    "shared_memory_region": window.region.name,
                    "shared_memory_offset": window.offset,
                    "shared_memory_byte_size": size_in_bytes(info, &shape),
                });
                append(&mut json, parameters);
            }
        }
        json.push(b'}');
    }
    json.extend(b"]}");

    let json_length = (!binary.is_empty()).then_some(json.len());
    binary.push_front(json.into());
    let mut response = Response::new(Body::new(Pieces(binary)));
    let content_type = if json_length.is_some() { "application/octet-stream" } else { "application/json" };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Some(length) = json_length {
        response.headers_mut().insert(JSON_LENGTH, length.into());
    }
    Ok(response)
}
