//! Describes a model's inputs and outputs.

use numpy::PyArrayDescr;
use pyo3::{IntoPyObjectExt, prelude::*, types::PyTuple};
use wootz::{DType, Descriptor, Dimension};

use crate::arrays;

/// An input or output of a model.
#[pyclass(frozen, module = "wootz")]
pub struct TensorInfo {
    /// The name in the model.
    #[pyo3(get)]
    name: String,
    dtype: DType,
    /// For each dimension, its size, its name, or None if a run works it out.
    #[pyo3(get)]
    shape: Py<PyTuple>,
    /// Whether this is an input that takes its initializer's value when it is left out.
    #[pyo3(get)]
    has_default: bool,
    /// Whether this is an input that the model can do without.
    #[pyo3(get)]
    is_optional: bool,
    /// For an output that is a cache: the name of its past, and the axis along which it can grow in place.
    #[pyo3(get)]
    cache: Option<(String, usize)>,
}

impl TensorInfo {
    pub fn list(py: Python<'_>, descriptor: &Descriptor, tensors: &[wootz::TensorInfo]) -> PyResult<Vec<Self>> {
        let dimension = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => size.into_py_any(py),
            Dimension::Symbol(symbol) => descriptor.symbols[*symbol].as_str().into_py_any(py),
            Dimension::Computed(_) => Ok(py.None()),
        };
        let describe = |info: &wootz::TensorInfo| {
            let shape = PyTuple::new(py, info.shape.iter().map(dimension).collect::<PyResult<Vec<_>>>()?)?;
            let (has_default, is_optional) = (info.default.is_some(), info.optional);
            let cache = info.aliases.first().map(|&past| descriptor.inputs[past].name.clone()).zip(info.cache_axis);
            let (name, shape) = (info.name.clone(), shape.unbind());
            Ok(Self { name, dtype: info.dtype, shape, has_default, is_optional, cache })
        };
        tensors.iter().filter(|info| !info.presence).map(describe).collect()
    }
}

#[pymethods]
impl TensorInfo {
    /// The element type.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        arrays::descr(py, self.dtype)
    }

    fn __repr__(&self) -> String {
        format!("TensorInfo({:?}, {}, {})", self.name, arrays::type_name(self.dtype), self.shape)
    }
}
