//! The compiler, on files. It runs without the GIL.

use std::{ffi::OsString, path::PathBuf};

use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes};
use wootz::{Stage, TensorRef};

use crate::{arrays, errors, model};

/// The fields of `wootz._options.Options`, which has checked them.
#[derive(FromPyObject)]
pub struct Options<'py> {
    dims: Vec<(String, usize)>,
    shapes: Vec<(String, Vec<usize>)>,
    /// Each is a name, a type, a shape and row-major bytes.
    constants: Vec<(String, Bound<'py, numpy::PyArrayDescr>, Vec<usize>, PyBackedBytes)>,
    overridable: Vec<String>,
    outputs: Vec<String>,
    target: String,
    optimize: String,
    strict_math: bool,
    weights: Option<String>,
    compute: Option<String>,
}

impl Options<'_> {
    fn build(self) -> PyResult<wootz::Options> {
        let goal = self.optimize.parse().map_err(errors::from_compiler)?;
        let mut options = wootz::Options::new().target(self.target).optimize(goal).strict_math(self.strict_math);
        let weights = self.weights.map(|name| name.parse()).transpose().map_err(errors::from_compiler)?;
        let compute = self.compute.map(|name| name.parse()).transpose().map_err(errors::from_compiler)?;
        options = options.weights(weights).compute(compute);
        for (name, size) in self.dims {
            options = options.dim(name, size);
        }
        for (input, shape) in self.shapes {
            options = options.shape(input, &shape);
        }
        for (input, descr, shape, bytes) in self.constants {
            let unsupported =
                || errors::new(format!("the value of input {input:?}: the type {descr} is not supported"));
            let dtype = arrays::element_type(&descr).ok_or_else(unsupported)?;
            options = options.constant(input, TensorRef { dtype, shape: &shape, bytes: &bytes });
        }
        options = self.outputs.into_iter().fold(options, wootz::Options::output);
        Ok(self.overridable.into_iter().fold(options, wootz::Options::overridable))
    }
}

/// Compiles the ONNX file `model` into the library `output`.
#[pyfunction]
#[pyo3(signature = (model, output, options, name = None, freestanding = false))]
pub fn compile(
    py: Python<'_>,
    model: PathBuf,
    output: PathBuf,
    options: Options<'_>,
    name: Option<String>,
    freestanding: bool,
) -> PyResult<()> {
    let options = name.into_iter().fold(options.build()?.freestanding(freestanding), wootz::Options::name);
    errors::forget_handled();
    py.detach(|| wootz::compile(model, output, &options)).map_err(errors::from_compiler)
}

/// Refuses what would otherwise be found only when the compiled model is loaded.
#[pyfunction]
pub fn require_runnable(target: String, threads: Option<i64>) -> PyResult<()> {
    threads.map(model::check_threads).transpose()?;
    let outcome = wootz::Options::new().target(target).require_own_architecture();
    outcome.map_err(|error| errors::new(format_args!("{error}: write it to a file with wootz.export")))
}

/// Compiles the ONNX file `model` and loads it. `sources` are as for `load`.
#[pyfunction]
pub fn compile_and_load(
    py: Python<'_>,
    model: PathBuf,
    options: Options<'_>,
    threads: Option<i64>,
    sources: Vec<PathBuf>,
) -> PyResult<model::Model> {
    let options = options.build()?;
    errors::forget_handled();
    let library = py.detach(|| wootz::OpenModel::open(&model)?.compile_to_load(&options, &|_| {}));
    let library = library.map_err(errors::from_compiler)?;
    model::load(py, library.path().into(), threads, sources)
}

/// Compiles the ONNX file `model` as far as `stage`, and returns that as text.
#[pyfunction]
pub fn emit(py: Python<'_>, model: PathBuf, stage: &str, options: Options<'_>) -> PyResult<String> {
    let stage = stage.parse::<Stage>().map_err(|error| PyValueError::new_err(error.to_string()))?;
    let options = options.build()?;
    errors::forget_handled();
    py.detach(|| wootz::emit(model, stage, &options)).map_err(errors::from_compiler)
}

/// The path of `model`, after downloading it if it is on Hugging Face. Ctrl-C interrupts a download.
#[pyfunction]
pub fn local_path(py: Python<'_>, model: PathBuf) -> PyResult<OsString> {
    let mut signals = Ok(());
    let path = py.detach(|| {
        wootz_hub::resolve(&model, &mut || {
            signals = Python::attach(|py| py.check_signals());
            signals.is_err()
        })
    });
    signals.and(path.map(Into::into).map_err(errors::new))
}

/// Makes the compiler use the LLVM and the lld that a wheel carries in `folder`.
#[pyfunction]
pub fn use_bundled_toolchain(folder: PathBuf) {
    wootz_llvm::use_bundled_toolchain(folder);
}

/// Returns the files that hold a model's external data, relative to its folder, and the names of its operators.
#[pyfunction]
pub fn survey(py: Python<'_>, model: PathBuf) -> PyResult<(Vec<String>, Vec<String>)> {
    let survey = py.detach(|| wootz_onnx::survey(&model)).map_err(errors::new)?;
    Ok((survey.external_files, survey.operators.into_iter().map(|(name, _)| name).collect()))
}

/// The CPU that `target` stands for on this machine.
#[pyfunction]
pub fn resolve_target(target: &str) -> PyResult<&'static str> {
    Ok(wootz_kernel::Targets::named(target).map_err(errors::new)?.name)
}
