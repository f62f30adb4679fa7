//! Python values as packed ones. Nothing is rounded or truncated, and what is shared stays shared.

use std::collections::HashMap;

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::{
    exceptions::{PyOverflowError, PyTypeError, PyValueError},
    intern,
    prelude::*,
    pybacked::PyBackedBytes,
    types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType},
};
use wootz::DType;
use wootz_ffi::{Array, DLDevice, Map, Value};

use crate::{
    arrays, borrowed, errors, function,
    object::{Device, Object},
    tensor,
};

/// How deeply containers may nest when they cross a call.
pub const MAX_DEPTH: usize = 256;

/// Converts the values of one call.
#[derive(Default)]
pub struct FromPython<'py> {
    /// The containers, tensors and callables so far, by address. Each is held, so that its address stays its own.
    seen: HashMap<usize, (Bound<'py, PyAny>, Value)>,
    depth: usize,
}

impl<'py> FromPython<'py> {
    pub fn convert(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Value> {
        if let Some(plain) = plain(value)? {
            return Ok(plain);
        }
        if let Some((_, converted)) = self.seen.get(&value.as_ptr().addr()) {
            return Ok(converted.clone());
        }
        if self.depth == MAX_DEPTH {
            return Err(PyValueError::new_err(format!(
                "a container holds itself, or nests more than {MAX_DEPTH} deep"
            )));
        }
        self.depth += 1;
        let converted = self.compound(value)?;
        self.depth -= 1;
        self.seen.insert(value.as_ptr().addr(), (value.clone(), converted.clone()));
        Ok(converted)
    }

    fn compound(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Value> {
        if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            Ok(value.try_iter()?.map(|item| self.convert(&item?)).collect::<PyResult<Array<Value>>>()?.into())
        } else if let Ok(dict) = value.cast::<PyDict>() {
            // A copy, since converting an entry may run code that changes the dict.
            let convert = |(key, item)| Ok((self.convert(&key)?, self.convert(&item)?));
            let entries = dict.copy()?.iter().map(convert).collect::<PyResult<Vec<_>>>()?;
            Ok(Map::new(entries).map_err(errors::from_packed)?.into())
        } else if value.is_instance_of::<PyUntypedArray>() || borrowed::is_producer(value)? {
            Ok(tensor::share(value)?.into())
        } else if value.is_instance(&handle_class(value.py())?)? {
            let address: Option<usize> = value.getattr(intern!(value.py(), "value"))?.extract()?;
            Ok(std::ptr::with_exposed_provenance_mut::<std::ffi::c_void>(address.unwrap_or(0)).into())
        } else if value.is_callable() {
            Ok(function::wrap(value).into())
        } else {
            Err(PyTypeError::new_err(format!("a packed value cannot be of type {}", value.get_type().name()?)))
        }
    }
}

/// `ctypes.c_void_p`.
pub fn handle_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import(intern!(py, "ctypes"))?.getattr(intern!(py, "c_void_p"))
}

/// Converts `value` if that makes no object whose identity matters.
fn plain(value: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let py = value.py();
    Ok(Some(if value.is_none() {
        Value::default()
    } else if let Ok(flag) = value.cast::<PyBool>() {
        flag.is_true().into()
    } else if value.is_instance_of::<PyInt>() {
        let number = value.extract::<i64>().map(Value::from).or_else(|_| value.extract::<u64>().map(Value::from));
        number.map_err(|_| PyOverflowError::new_err("the int is out of range: it must be from -2**63 to 2**64 - 1"))?
    } else if let Ok(number) = value.cast::<PyFloat>() {
        number.value().into()
    } else if let Ok(text) = value.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(object) = value.cast::<Object>() {
        object.get().0.clone().into()
    } else if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() {
        value.extract::<PyBackedBytes>()?[..].into()
    } else if let Ok(device) = value.cast::<Device>() {
        DLDevice { device_type: device.get().device_type, device_id: device.get().device_id }.into()
    } else if arrays::is_scalar(value) {
        element_type(&value.getattr(intern!(py, "dtype"))?)?;
        return plain(&value.call_method0(intern!(py, "item"))?);
    } else if value.is_instance_of::<PyArrayDescr>() || is_scalar_class(value)? {
        element_type(value)?.into()
    } else {
        return Ok(None);
    }))
}

/// Whether `value` is a class such as `numpy.float32`, which stands for its dtype.
fn is_scalar_class(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let Ok(class) = value.cast::<PyType>() else { return Ok(false) };
    class.is_subclass(&value.py().import("numpy")?.getattr("generic")?)
}

fn element_type(dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    let descr = PyArrayDescr::new(dtype.py(), dtype)?;
    arrays::element_type(&descr)
        .ok_or_else(|| PyTypeError::new_err(format!("the element type {descr} is not supported")))
}
