//! Packed values as Python ones. Arrays become lists and maps dicts, and what is shared stays shared.

use std::collections::HashMap;

use pyo3::{
    IntoPyObjectExt,
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyBytes, PyDict, PyList},
};
use wootz_ffi::{self as packed, Arg, Array, FromArg, Map, ToArg, Value};

use crate::{
    arrays,
    from_python::{MAX_DEPTH, handle_class},
    function::Function,
    library::Module,
    object::{self, Device, Object},
    tensor::{self, Tensor},
};

/// Converts the values of one call.
pub struct ToPython<'py> {
    py: Python<'py>,
    seen: HashMap<packed::Object, Bound<'py, PyAny>>,
    depth: usize,
}

impl<'py> ToPython<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self { py, seen: HashMap::new(), depth: 0 }
    }

    pub fn convert(&mut self, value: Arg<'_>) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        match value {
            Arg::None => Ok(py.None().into_bound(py)),
            Arg::Bool(flag) => flag.into_bound_py_any(py),
            Arg::Int(number) => number.into_bound_py_any(py),
            Arg::UInt(number) => number.into_bound_py_any(py),
            Arg::Float(number) => number.into_bound_py_any(py),
            Arg::Str(text) => text.into_bound_py_any(py),
            Arg::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Arg::DataType(dtype) => Ok(arrays::descr(py, tensor::supported(dtype)?)?.into_any()),
            Arg::Device(device) => {
                Device { device_type: device.device_type, device_id: device.device_id }.into_bound_py_any(py)
            }
            Arg::Handle(address) => handle_class(py)?.call1((address.expose_provenance(),)),
            Arg::Object(object) => self.object(&object),
            _ => Err(PyTypeError::new_err(format!("{value:?} has no form in Python"))),
        }
    }

    fn object(&mut self, object: &packed::Object) -> PyResult<Bound<'py, PyAny>> {
        if let Some(converted) = self.seen.get(object) {
            return Ok(converted.clone());
        }
        if self.depth == MAX_DEPTH {
            return Err(PyValueError::new_err(format!("a container nests more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let converted = if let Ok(array) = Array::<Value>::from_arg(object.to_arg()) {
            let items = array.values().iter().map(|item| self.convert(item.as_arg())).collect::<PyResult<Vec<_>>>()?;
            PyList::new(self.py, items)?.into_any()
        } else if let Ok(map) = Map::<Value, Value>::from_arg(object.to_arg()) {
            self.dict(&map)?.into_any()
        } else {
            wrap(self.py, object)?
        };
        self.depth -= 1;
        self.seen.insert(object.clone(), converted.clone());
        Ok(converted)
    }

    fn dict(&mut self, map: &Map<Value, Value>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(self.py);
        for (key, item) in map.iter() {
            let key = match key.as_arg() {
                // A list cannot be a key, so a container that is one stays an object.
                Arg::Object(object) => wrap(self.py, &object)?,
                text => self.convert(text)?,
            };
            dict.set_item(key, self.convert(item.as_arg())?)?;
        }
        Ok(dict)
    }
}

fn wrap<'py>(py: Python<'py>, object: &packed::Object) -> PyResult<Bound<'py, PyAny>> {
    let (value, base) = (object.to_arg(), PyClassInitializer::from(Object(object.clone())));
    if let Ok(tensor) = packed::Tensor::from_arg(value) {
        Ok(Bound::new(py, base.add_subclass(Tensor(tensor)))?.into_any())
    } else if let Ok(function) = packed::Function::from_arg(value) {
        Ok(Bound::new(py, base.add_subclass(Function(function)))?.into_any())
    } else if let Ok(module) = packed::Module::from_arg(value) {
        Ok(Bound::new(py, base.add_subclass(Module(module)))?.into_any())
    } else {
        object::with_its_class(Bound::new(py, base)?)
    }
}
