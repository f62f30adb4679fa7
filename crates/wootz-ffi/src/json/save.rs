//! Writes a graph in depth-first order, each object after all that it refers to.

use super::{FORMAT, MAX_DEPTH, VERSION, swap_if_big_endian, too_deep};
use crate::{
    Arg, Array, DLDataType, DLDevice, Error, FromArg, Map, Object, Result, TensorView, ToArg, TypeInfo, Value,
    convert::kind_of, raw,
};
use serde_json::{Value as Json, json};
use std::collections::{BTreeMap, HashMap};

/// Saves `root` and every object that it reaches.
///
/// Handles, modules, errors, plain functions and foreign objects with no C layout cannot be saved, nor can a cycle or
/// a chain of more than 2,048 objects. Use an [`EnvFunc`](crate::EnvFunc) to save a function.
pub fn to_json(root: &(impl ToArg + ?Sized)) -> Result<String> {
    let mut saver = Saver::default();
    let root = root.to_arg();
    if let Arg::Object(object) = root {
        saver.save_graph(&object)?;
    }
    let (nodes, root) = (saver.nodes.join(",\n"), saver.encode(root)?);
    Ok(format!("{{\"format\":\"{FORMAT}\",\"version\":{VERSION},\"nodes\":[\n{nodes}\n],\"root\":{root}}}\n"))
}

#[derive(Default)]
struct Saver {
    nodes: Vec<String>,
    /// None while the object's parts are being saved.
    saved: HashMap<Object, Option<Saved>>,
}

#[derive(Clone, Copy)]
struct Saved {
    index: usize,
    depth: usize,
}

/// An object whose parts are being saved.
struct Open {
    object: Object,
    kind: Kind,
    parts: Vec<Value>,
    /// How many parts are saved, and the greatest depth among them.
    done: usize,
    depth: usize,
}

enum Kind {
    Array,
    /// The parts are keys and values in turn.
    Map,
    Tensor(Json),
    Declared(&'static TypeInfo),
}

impl Saver {
    fn save_graph(&mut self, root: &Object) -> Result<()> {
        let mut path = Vec::new();
        self.walk(root, &mut path).map_err(|error| {
            // The last steps are the ones that help.
            let steps: Vec<String> = path[path.len().saturating_sub(8)..].iter().map(Open::step).collect();
            error.context(format_args!("root{}{}", if steps.len() < path.len() { "(...)" } else { "" }, steps.concat()))
        })
    }

    /// On failure, `path` leads to the value at fault.
    fn walk(&mut self, root: &Object, path: &mut Vec<Open>) -> Result<()> {
        path.push(self.open(root)?);
        while let Some(top) = path.last_mut() {
            match top.parts.get(top.done).map(Value::as_arg) {
                None => {
                    let finished = path.pop().expect("the path has a last entry");
                    self.close(finished)?;
                }
                Some(Arg::Object(part)) => match self.saved.get(&part) {
                    Some(Some(saved)) => (top.done, top.depth) = (top.done + 1, top.depth.max(saved.depth)),
                    Some(None) => return Err(Error::value_error("objects that form a cycle cannot be saved")),
                    None => {
                        let opened = self.open(&part)?;
                        if path.len() == MAX_DEPTH {
                            return Err(too_deep());
                        }
                        path.push(opened);
                    }
                },
                Some(part @ Arg::Handle(_)) => return Err(unsavable(part)),
                Some(_) => top.done += 1,
            }
        }
        Ok(())
    }

    fn open(&mut self, object: &Object) -> Result<Open> {
        let arg = object.to_arg();
        let (kind, parts) = match (object.type_index(), object.type_info()) {
            (raw::ARRAY | raw::LIST | raw::SHAPE, _) => (Kind::Array, arg.get::<Array<Value>>()?.values().to_vec()),
            (raw::TENSOR, _) => (Kind::Tensor(encode_tensor(arg.get()?)?), Vec::new()),
            (_, Some(info)) if info.is_declared() => {
                // A key that two types share could not be loaded.
                TypeInfo::find(info.key())?;
                let fields = info.fields().into_iter().map(|field| field.get(object).unwrap_or_default().get());
                (Kind::Declared(info), fields.collect::<Result<_>>()?)
            }
            _ => {
                let map = Map::<Value, Value>::from_arg(arg).map_err(|_| unsavable(arg))?;
                (Kind::Map, map.iter().flat_map(<[Value; 2]>::from).collect())
            }
        };
        self.saved.insert(object.clone(), None);
        Ok(Open { object: object.clone(), kind, parts, done: 0, depth: 0 })
    }

    fn close(&mut self, Open { object, kind, parts, depth, .. }: Open) -> Result<()> {
        if depth == MAX_DEPTH {
            return Err(too_deep());
        }
        let parts = parts.iter().map(|part| self.encode(part.as_arg())).collect::<Result<Vec<Json>>>()?;
        self.saved.insert(object, Some(Saved { index: self.nodes.len(), depth: depth + 1 }));
        self.nodes.push(match kind {
            Kind::Array => json!({"array": parts}).to_string(),
            Kind::Map => json!({"map": parts.chunks(2).collect::<Vec<_>>()}).to_string(),
            Kind::Tensor(tensor) => json!({"tensor": tensor}).to_string(),
            Kind::Declared(info) => {
                let names = info.fields().into_iter().map(|field| field.name());
                let fields: BTreeMap<&str, &Json> = names.zip(&parts).collect();
                if fields.len() < parts.len() {
                    return Err(Error::type_error(format_args!("{} has two fields of one name", info.key())));
                }
                format!("{{\"type\":{},\"fields\":{}}}", json!(info.key()), json!(fields))
            }
        });
        Ok(())
    }

    /// Any object in `arg` must be saved already.
    fn encode(&self, arg: Arg<'_>) -> Result<Json> {
        Ok(match arg {
            Arg::None => Json::Null,
            Arg::Bool(flag) => flag.into(),
            Arg::Int(number) => number.into(),
            Arg::UInt(number) => number.into(),
            Arg::Str(text) => text.into(),
            // JSON's numbers have no NaN or infinity, and parsers round them and drop the sign of zero.
            Arg::Float(number) if number.is_nan() => json!({"float": format!("0x{:016x}", number.to_bits())}),
            Arg::Float(number) => json!({"float": format!("{number:?}")}),
            Arg::DataType(DLDataType { code, bits, lanes }) => json!({"dtype": [code, bits, lanes]}),
            Arg::Device(DLDevice { device_type, device_id }) => json!({"device": [device_type, device_id]}),
            Arg::Bytes(bytes) => json!({"bytes": hex(bytes)}),
            Arg::Object(object) => json!({"node": self.saved[&object].expect("parts are saved first").index}),
            Arg::Handle(_) | Arg::Tensor(_) => return Err(unsavable(arg)),
        })
    }
}

impl Open {
    /// How the part being saved is reached from this object.
    fn step(&self) -> String {
        match &self.kind {
            Kind::Declared(info) => format!(".{}", info.fields()[self.done].name()),
            Kind::Map if self.done.is_multiple_of(2) => format!(".keys[{}]", self.done / 2),
            Kind::Map => match self.parts[self.done - 1].as_arg() {
                Arg::Str(key) => format!("[{key:?}]"),
                _ => format!(".values[{}]", self.done / 2),
            },
            Kind::Array | Kind::Tensor(_) => format!("[{}]", self.done),
        }
    }
}

fn encode_tensor(view: TensorView<'_>) -> Result<Json> {
    let mut bytes = view.to_bytes()?;
    swap_if_big_endian(&mut bytes, usize::from(view.dtype().bits / 8));
    Ok(json!({"data": hex(&bytes), "dtype": view.dtype().to_string(), "shape": view.shape()}))
}

fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

fn unsavable(arg: Arg<'_>) -> Error {
    let is_function = matches!(arg, Arg::Object(object) if object.type_index() == raw::FUNCTION);
    let advice = if is_function { "; register it and save an EnvFunc" } else { "" };
    Error::type_error(format_args!("{} cannot be saved{advice}", kind_of(arg)))
}
