//! What a loaded library offers besides a model: packed functions, and linked weights.

use std::path::PathBuf;

use pyo3::{
    exceptions::{PyKeyError, PyTypeError},
    prelude::*,
    types::PyList,
};
use wootz_ffi::{self as packed, ToArg};
use wootz_runtime::Weight;

use crate::{arrays, errors, object::Object, to_python::ToPython};

/// A set of named functions, such as a loaded library.
#[pyclass(frozen, extends = Object, module = "wootz")]
pub struct Module(pub packed::Module);

#[pymethods]
impl Module {
    /// The function called `name`. A missing one is an AttributeError.
    fn get_function<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        ToPython::new(py).convert(self.0.function(name).map_err(errors::from_packed)?.to_arg())
    }

    fn __getitem__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let function = self.0.lookup(name).map_err(errors::from_packed)?;
        ToPython::new(py).convert(function.ok_or_else(|| PyKeyError::new_err(name.to_owned()))?.to_arg())
    }

    fn __contains__(&self, name: &str) -> PyResult<bool> {
        Ok(self.0.lookup(name).map_err(errors::from_packed)?.is_some())
    }

    fn __iter__(&self) -> PyResult<()> {
        Err(PyTypeError::new_err("a module cannot list its functions: ask for one by name, as in module[\"main\"]"))
    }
}

/// Loads a library of packed functions. It is native code: load only files that you would trust as programs.
#[pyfunction]
pub fn load_module(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    errors::require_file(py, &path)?;
    let module = py.detach(|| packed::Module::load(path)).map_err(errors::from_packed)?;
    ToPython::new(py).convert(module.to_arg())
}

/// The weights that are linked into a library, by name. Each is a read-only array over the library's own memory.
#[pyclass(frozen, mapping, module = "wootz")]
pub struct Weights(pub wootz_runtime::Weights);

impl Weights {
    fn find(&self, name: &str) -> PyResult<Weight<'_>> {
        self.0.get(name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))
    }
}

#[pymethods]
impl Weights {
    /// The names, sorted.
    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|weight| weight.name).collect()
    }

    /// The arrays, in the order of their names.
    fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        this.get().keys().into_iter().map(|name| Self::__getitem__(this, name)).collect()
    }

    /// Each name with its array.
    fn items<'py>(this: &Bound<'py, Self>) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        Ok(this.get().keys().into_iter().map(String::from).zip(Self::values(this)?).collect())
    }

    /// The array called `name`, or else `default`.
    #[pyo3(signature = (name, default = None))]
    fn get<'py>(
        this: &Bound<'py, Self>,
        name: &str,
        default: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if this.get().__contains__(name) { Self::__getitem__(this, name).map(Some) } else { Ok(default) }
    }

    /// Whether the weight is in a kernel's own layout, which may reorder, pad or transform it. It then has one axis.
    fn is_packed(&self, name: &str) -> PyResult<bool> {
        Ok(self.find(name)?.packed)
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let tensor = this.get().find(name)?.tensor;
        let shape: Vec<_> = tensor.shape.iter().map(|&size| size as i64).collect();
        let (descr, memory) = (arrays::descr(this.py(), tensor.dtype)?, (tensor.bytes.as_ptr().cast_mut(), false));
        // SAFETY: the weights keep their library mapped.
        unsafe { arrays::viewing(descr, (&shape, &[]), memory, this.clone().into_any()) }
    }

    fn __contains__(&self, name: &str) -> bool {
        self.0.get(name).is_some()
    }

    fn __len__(&self) -> usize {
        self.0.iter().count()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(PyList::new(py, self.keys())?.try_iter()?.into_any())
    }
}

/// Loads the weights of a compiled model or of linked parameters. The file is native code, as for `load`.
#[pyfunction]
pub fn load_weights(py: Python<'_>, path: PathBuf) -> PyResult<Weights> {
    errors::require_file(py, &path)?;
    py.detach(|| wootz_runtime::Weights::load(path)).map(Weights).map_err(errors::from_runtime)
}
