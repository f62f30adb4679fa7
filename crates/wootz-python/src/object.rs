//! Objects with reflected fields, and their saved form.

use std::iter;

use pyo3::{
    exceptions::PyAttributeError,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyType},
};
use wootz_ffi::{self as packed, ToArg, TypeInfo};

use crate::{errors, from_python::FromPython, to_python::ToPython};

/// A reference to an immutable object, whose fields are attributes. Equality goes by identity.
#[pyclass(frozen, subclass, module = "wootz")]
pub struct Object(pub packed::Object);

#[pymethods]
impl Object {
    #[new]
    #[pyo3(signature = (other, /))]
    fn new(other: &Self) -> Self {
        Self(other.0.clone())
    }

    /// The name of the object's type.
    #[getter]
    fn type_key(&self) -> &'static str {
        self.0.type_key()
    }

    /// Every field, by name, inherited ones first.
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (fields, mut converter) = (PyDict::new(py), ToPython::new(py));
        for field in self.0.type_info().map(TypeInfo::fields).unwrap_or_default() {
            fields.set_item(field.name(), converter.convert(field.get(&self.0).unwrap_or_default())?)?;
        }
        Ok(fields)
    }

    /// Whether `other` refers to the same object.
    fn same_as(&self, other: &Bound<'_, PyAny>) -> bool {
        other.cast::<Self>().is_ok_and(|other| other.get().0 == self.0)
    }

    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let field = self.0.field(name).map_err(|error| PyAttributeError::new_err(error.to_string()))?;
        ToPython::new(py).convert(field)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> usize {
        self.0.as_raw().addr().get().rotate_right(4)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// Where a tensor's memory is, as DLPack numbers it. The CPU is `Device(1, 0)`.
#[pyclass(frozen, eq, hash, get_all, module = "wootz")]
#[derive(PartialEq, Hash)]
pub struct Device {
    pub device_type: i32,
    pub device_id: i32,
}

#[pymethods]
impl Device {
    #[new]
    fn new(device_type: i32, device_id: i32) -> Self {
        Self { device_type, device_id }
    }

    fn __repr__(&self) -> String {
        format!("Device({}, {})", self.device_type, self.device_id)
    }
}

/// The subclasses of `Object`, by type key.
fn classes(py: Python<'_>) -> &Bound<'_, PyDict> {
    static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    CLASSES.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

/// Gives objects of the type `type_key`, and of its subtypes, the subclass `subclass` of `Object`.
#[pyfunction]
pub fn set_class(type_key: &str, subclass: &Bound<'_, PyType>) -> PyResult<()> {
    classes(subclass.py()).set_item(type_key, subclass)
}

/// The same object, as an instance of the class of its nearest type that has one.
pub fn with_its_class(object: Bound<'_, Object>) -> PyResult<Bound<'_, PyAny>> {
    for info in iter::successors(object.get().0.type_info(), |info| info.parent()) {
        if let Some(class) = classes(object.py()).get_item(info.key())? {
            return class.call1((object,));
        }
    }
    Ok(object.into_any())
}

/// Makes an object of the type `type_key` from all its fields.
#[pyfunction]
#[pyo3(signature = (type_key, /, **fields))]
pub fn make_object<'py>(
    py: Python<'py>,
    type_key: &str,
    fields: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (mut converter, mut values) = (FromPython::default(), Vec::new());
    for (name, field) in fields.into_iter().flatten() {
        let name: String = name.extract()?;
        let value =
            converter.convert(&field).map_err(|error| errors::located(py, error, format_args!("field {name:?}")))?;
        values.push((name, value));
    }
    let fields: Vec<_> = values.iter().map(|(name, value)| (&name[..], value.as_arg())).collect();
    let object = TypeInfo::find(type_key).and_then(|info| info.construct(&fields)).map_err(errors::from_packed)?;
    ToPython::new(py).convert(object.to_arg())
}

/// Saves a value, and every object that it reaches, as versioned JSON.
#[pyfunction]
pub fn save_json(value: &Bound<'_, PyAny>) -> PyResult<String> {
    let (py, value) = (value.py(), FromPython::default().convert(value)?);
    py.detach(|| packed::to_json(&value)).map_err(errors::from_packed)
}

/// Loads what `save_json` saved, with its sharing intact.
#[pyfunction]
pub fn load_json<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    let value = py.detach(|| packed::from_json(text)).map_err(errors::from_packed)?;
    ToPython::new(py).convert(value.as_arg())
}
