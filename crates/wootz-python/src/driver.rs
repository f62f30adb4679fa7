//! Both ends of the driver. `wootz._driver` chooses the worker's command, and `wootz._worker` is that worker.

use std::{ffi::OsString, num::NonZeroUsize, path::PathBuf, time::Duration};

use pyo3::{exceptions::PyValueError, prelude::*};
use wootz_runtime::{self as runtime, DriverOptions};

use crate::{errors, signature::TensorInfo, status};

/// The base of `wootz.Driver`.
#[pyclass(frozen, subclass, module = "wootz._native")]
pub struct Driver(pub runtime::Driver);

#[pymethods]
impl Driver {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        program: PathBuf,
        arguments: Vec<OsString>,
        workers: i64,
        grace: f64,
        start_timeout: f64,
    ) -> PyResult<Self> {
        let Some(workers) = usize::try_from(workers).ok().and_then(NonZeroUsize::new) else {
            return Err(PyValueError::new_err(format!("workers: expected at least 1, but got {workers}")));
        };
        let options = DriverOptions::new().program(program).arguments(arguments).workers(workers);
        let options = options.grace(seconds("grace", grace)?).start_timeout(seconds("start_timeout", start_timeout)?);
        errors::require_file(py, &path)?;
        py.detach(|| runtime::Driver::load(path, &options)).map(Self).map_err(status::exception)
    }

    /// The inputs, in the model's order.
    #[getter]
    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<TensorInfo>> {
        TensorInfo::list(py, self.0.descriptor(), &self.0.descriptor().inputs)
    }

    /// The outputs, in the model's order.
    #[getter]
    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<TensorInfo>> {
        TensorInfo::list(py, self.0.descriptor(), &self.0.descriptor().outputs)
    }

    /// The process ids of the workers that are alive, oldest first.
    #[getter]
    fn worker_ids(&self) -> Vec<u32> {
        self.0.worker_ids()
    }
}

/// Longer than any wait that is meant to end, and short enough to add to the clock.
const MAX_SECONDS: f64 = 1e9;

fn seconds(option: &str, seconds: f64) -> PyResult<Duration> {
    if !(0.0..=MAX_SECONDS).contains(&seconds) {
        return Err(PyValueError::new_err(format!("{option}: expected 0 to {MAX_SECONDS} seconds, but got {seconds}")));
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// Serves the driver that started this process, and never returns.
#[pyfunction]
pub fn worker_main(py: Python<'_>) {
    // External operators that are written in Python need the GIL.
    py.detach(|| runtime::worker_main())
}
