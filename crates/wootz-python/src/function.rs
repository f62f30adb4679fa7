//! Packed functions that Python calls, Python callables as packed functions, and the registry.
//!
//! The GIL is released for every packed call, so a function may call back into Python from any thread.

use pyo3::{prelude::*, types::PyTuple};
use wootz_ffi::{self as packed, Arg, EnvFunc, Error, ToArg, Value, registry};

use crate::{
    errors,
    from_python::FromPython,
    held::Held,
    object::Object,
    staged::{self, Staged},
    to_python::ToPython,
};

/// A packed function, written in Rust, C or Python.
#[pyclass(frozen, extends = Object, module = "wootz")]
pub struct Function(pub packed::Function);

#[pymethods]
impl Function {
    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut converter) = (arguments.py(), FromPython::default());
        let convert = |(index, argument)| {
            converter.convert(&argument).map_err(|error| errors::located(py, error, format_args!("argument {index}")))
        };
        let values = arguments.iter().enumerate().map(convert).collect::<PyResult<Vec<_>>>()?;
        let result = py.detach(|| self.0.call(&values.iter().map(Value::as_arg).collect::<Vec<_>>()));
        let result = result.map_err(errors::from_packed)?;
        errors::forget_handled();
        ToPython::new(py).convert(result.as_arg())
    }
}

/// Makes `callable` a packed function.
pub fn wrap(callable: &Bound<'_, PyAny>) -> packed::Function {
    let callable = Held::new(callable.clone());
    packed::Function::from_packed(move |arguments| {
        let call =
            |py: Python<'_>| call_back(callable.bind(py), arguments).map_err(|error| errors::to_packed(py, error));
        Python::try_attach(call).unwrap_or_else(|| Err(Error::runtime_error("the Python interpreter has stopped")))
    })
}

fn call_back(callable: &Bound<'_, PyAny>, arguments: &[Arg<'_>]) -> PyResult<Value> {
    let py = callable.py();
    let (mut converter, mut lent) = (ToPython::new(py), Vec::new());
    let convert = |(index, &argument)| {
        let converted = match argument {
            Arg::Tensor(view) => {
                Staged::new(view).and_then(|staged| converter.convert(lent.push_mut(staged).copy.to_arg()))
            }
            _ => converter.convert(argument),
        };
        converted.map_err(|error| errors::located(py, error, format_args!("argument {index}")))
    };
    let arguments = arguments.iter().enumerate().map(convert).collect::<PyResult<Vec<_>>>()?;
    let result = callable.call1(PyTuple::new(py, arguments)?)?;
    staged::write_back(&lent).map_err(errors::from_packed)?;
    FromPython::default().convert(&result).map_err(|error| errors::located(py, error, "the result"))
}

/// Registers the callable `function`.
#[pyfunction]
pub fn register(name: &str, function: &Bound<'_, PyAny>, replace: bool) -> PyResult<()> {
    let function = function.cast::<Function>().map_or_else(|_| wrap(function), |packed| packed.get().0.clone());
    if !replace {
        return registry::register(name, function).map_err(errors::from_packed);
    }
    registry::replace(name, function);
    Ok(())
}

/// The function that is registered as `name`. The ValueError for a missing one lists near matches.
#[pyfunction]
pub fn get_global_func<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    ToPython::new(py).convert(registry::get(name).map_err(errors::from_packed)?.to_arg())
}

/// As `get_global_func`, but the function has a `name`, under which it is saved and found again.
#[pyfunction]
pub fn get_env_func<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    ToPython::new(py).convert(EnvFunc::get(name).map_err(errors::from_packed)?.to_arg())
}

/// Every registered name, sorted.
#[pyfunction]
pub fn list_global_func_names() -> Vec<String> {
    registry::names()
}

/// Removes the function that is registered as `name`. Whoever has it already can still call it.
#[pyfunction]
pub fn remove_global_func(name: &str) -> PyResult<()> {
    registry::remove(name).map_err(errors::from_packed)
}
