//! Reads nodes in order, making each object as a call would: every field is converted and checked.

use super::{FORMAT, MAX_DEPTH, VERSION, swap_if_big_endian, too_deep};
use crate::{Arg, Array, DLDataType, DLDevice, DType, Error, Map, Result, Tensor, ToArg, TypeInfo, Value};
use serde_json::Value as Json;

/// Loads what [`to_json`](crate::to_json) saved. Each `EnvFunc` is looked up in the registry.
///
/// Another version, an unknown type, a field that does not convert, a cycle and a chain of more than 2,048 objects are
/// errors that name the node.
pub fn from_json(text: &str) -> Result<Value> {
    // Some editors put a byte order mark first.
    let file: Json = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::value_error(format_args!("the text is not valid JSON: {error}")))?;
    if file["format"] != FORMAT {
        return Err(Error::value_error(format_args!(
            "the JSON holds no saved objects: \"format\" is not \"{FORMAT}\""
        )));
    }
    if let Some(newer) = file["version"].as_u64().filter(|&version| version > VERSION) {
        return Err(Error::value_error(format_args!(
            "the objects have format version {newer}, but this wootz reads up to version {VERSION}; upgrade wootz"
        )));
    }
    if file["version"] != VERSION {
        return Err(malformed(&format!("version {VERSION} of the format"), &file["version"]));
    }
    let (Some(nodes), Some(root)) = (file["nodes"].as_array(), file.get("root")) else {
        return Err(Error::value_error("the JSON needs a list of \"nodes\" and a \"root\""));
    };
    let mut loader = Loader { loaded: Vec::new(), node_count: nodes.len(), deepest_part: 0 };
    for (index, node) in nodes.iter().enumerate() {
        loader.load(node).map_err(|error| error.context(format_args!("node {index}")))?;
    }
    loader.decode(root).map_err(|error| error.context("root"))
}

struct Loader {
    /// Each node so far, with its depth.
    loaded: Vec<(Value, usize)>,
    node_count: usize,
    /// The greatest depth that the current node has referred to.
    deepest_part: usize,
}

impl Loader {
    fn load(&mut self, node: &Json) -> Result<()> {
        self.deepest_part = 0;
        let object = match (tagged(node), node["type"].as_str(), node["fields"].as_object()) {
            (Some(("array", Json::Array(items))), ..) => {
                items.iter().map(|item| self.decode(item)).collect::<Result<Array<Value>>>()?.into()
            }
            (Some(("map", Json::Array(entries))), ..) => self.load_map(entries)?.into(),
            (Some(("tensor", tensor)), ..) => load_tensor(tensor)?.into(),
            (_, Some(key), Some(fields)) => {
                let info = TypeInfo::find(key)?;
                let values = fields.values().map(|field| self.decode(field)).collect::<Result<Vec<Value>>>()?;
                let fields: Vec<_> = fields.keys().map(String::as_str).zip(values.iter().map(Value::as_arg)).collect();
                info.construct(&fields)?.into()
            }
            _ => return Err(malformed("an array, a map, a tensor, or a type with fields", node)),
        };
        if self.deepest_part == MAX_DEPTH {
            return Err(too_deep());
        }
        self.loaded.push((object, self.deepest_part + 1));
        Ok(())
    }

    fn load_map(&mut self, entries: &[Json]) -> Result<Map<Value, Value>> {
        let decoded = entries.iter().map(|entry| match entry.as_array().map(Vec::as_slice) {
            Some([key, value]) => Ok((self.decode(key)?, self.decode(value)?)),
            _ => Err(malformed("a key and a value", entry)),
        });
        let map = Map::new(decoded.collect::<Result<Vec<_>>>()?)?;
        if map.len() == entries.len() { Ok(map) } else { Err(Error::value_error("the map repeats a key")) }
    }

    fn decode(&mut self, json: &Json) -> Result<Value> {
        if let Some(("node", index)) = tagged(json) {
            let index: usize = integer(index).ok_or_else(|| malformed("the index of a node", index))?;
            let Some((object, depth)) = self.loaded.get(index) else {
                let why =
                    if index < self.node_count { "is not an earlier one: cycles are refused" } else { "is missing" };
                return Err(Error::value_error(format_args!("it refers to node {index}, which {why}")));
            };
            self.deepest_part = self.deepest_part.max(*depth);
            return Ok(object.clone());
        }
        decode_plain(json).ok_or_else(|| malformed("a value", json))
    }
}

fn decode_plain(json: &Json) -> Option<Value> {
    Some(match json {
        Json::Null => Value::default(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i64().map(Value::from).or(number.as_u64().map(Value::from))?,
        Json::String(text) => text.as_str().into(),
        _ => match tagged(json)? {
            ("float", Json::String(text)) => match text.strip_prefix("0x") {
                Some(bits) => f64::from_bits(u64::from_str_radix(bits, 16).ok()?).into(),
                None => text.parse::<f64>().ok()?.into(),
            },
            ("bytes", Json::String(text)) => unhex(text)?.as_slice().into(),
            ("dtype", Json::Array(parts)) => {
                let [code, bits, lanes] = parts.as_array()?;
                DLDataType { code: integer(code)?, bits: integer(bits)?, lanes: integer(lanes)? }.into()
            }
            ("device", Json::Array(parts)) => {
                let [device_type, device_id] = parts.as_array()?;
                DLDevice { device_type: integer(device_type)?, device_id: integer(device_id)? }.into()
            }
            _ => return None,
        },
    })
}

fn load_tensor(json: &Json) -> Result<Tensor> {
    let (dtype, shape, data) = (&json["dtype"], &json["shape"], &json["data"]);
    let dtype: DType = dtype.as_str().map(str::to_arg).map(Arg::get).ok_or_else(|| malformed("a dtype", dtype))??;
    let dimensions = shape.as_array().and_then(|shape| shape.iter().map(integer).collect::<Option<Vec<i64>>>());
    let dimensions = dimensions.ok_or_else(|| malformed("a shape", shape))?;
    let mut bytes = data.as_str().and_then(unhex).ok_or_else(|| malformed("hexadecimal data", data))?;
    swap_if_big_endian(&mut bytes, dtype.size());
    Tensor::copy_of(&bytes, dtype, &dimensions)
}

/// The only member of a JSON object.
fn tagged(json: &Json) -> Option<(&str, &Json)> {
    json.as_object().filter(|members| members.len() == 1)?.iter().next().map(|(tag, inner)| (tag.as_str(), inner))
}

fn integer<T: TryFrom<i64>>(json: &Json) -> Option<T> {
    json.as_i64()?.try_into().ok()
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let digit = |letter: u8| char::from(letter).to_digit(16);
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

fn malformed(expected: &str, found: &Json) -> Error {
    Error::value_error(format_args!("expected {expected}, but found {:.60}", found.to_string()))
}
