//! Turns errors into exceptions and back. Both keep their kind and message.
//!
//! An exception that a callback raises is also remembered, so that when its error comes back to Python on the same
//! thread, the caller gets the exception itself, with its class and traceback.

use std::{cell::Cell, fmt::Display, path::Path};

use pyo3::prelude::*;
use wootz::RuntimeError;
use wootz_ffi::Error;

mod python {
    pyo3::import_exception!(wootz._errors, Error);
}

thread_local! {
    /// The last exception that left a callback on this thread, and the error that it became.
    static IN_FLIGHT: Cell<Option<(PyErr, Error)>> = const { Cell::new(None) };
}

/// How much of a message identifies it. A compiled library cuts long ones short.
const IDENTIFYING_CHARACTERS: usize = 100;

/// A `wootz.Error`.
pub fn new(message: impl Display) -> PyErr {
    python::Error::new_err(message.to_string())
}

/// Raises the `OSError` that Python programs expect for a file that is not there.
pub fn require_file(py: Python<'_>, path: &Path) -> PyResult<()> {
    py.import("os")?.call_method1("stat", (path.as_os_str(),)).map(drop)
}

/// The exception for a library that could not be loaded or run.
#[cold]
pub fn from_runtime(error: RuntimeError) -> PyErr {
    match error {
        RuntimeError::Run { status, message } => from_packed(Error::new(&status.kind().to_string_lossy(), message)),
        error => new(error),
    }
}

/// The exception for a model that was not compiled.
#[cold]
pub fn from_compiler(error: wootz::Error) -> PyErr {
    original(&error.to_string()).unwrap_or_else(|| new(error))
}

/// The exception for the error of a packed function.
#[cold]
pub fn from_packed(error: Error) -> PyErr {
    original(error.message()).unwrap_or_else(|| {
        let made = Python::attach(|py| {
            Ok(PyErr::from_value(helper(py, "exception")?.call1((error.kind(), error.message()))?))
        });
        made.unwrap_or_else(|failure| failure)
    })
}

/// The error for an exception that is leaving a callback.
#[cold]
pub fn to_packed(py: Python<'_>, exception: PyErr) -> Error {
    let described = helper(py, "describe").and_then(|describe| describe.call1((exception.value(py),))?.extract());
    let (kind, message): (String, String) =
        described.unwrap_or_else(|_| ("RuntimeError".into(), "an exception that cannot be printed".into()));
    let error = Error::new(&kind, message);
    IN_FLIGHT.set(Some((exception, error.clone())));
    error
}

/// Drops any exception whose error was handled before it reached Python.
pub fn forget_handled() {
    IN_FLIGHT.take();
}

/// Says where `exception` arose.
#[cold]
pub fn located(py: Python<'_>, exception: PyErr, place: impl Display) -> PyErr {
    let located = helper(py, "locate").and_then(|locate| locate.call1((exception.value(py), place.to_string())));
    located.map_or(exception, PyErr::from_value)
}

/// The exception behind `message`. Whatever was added to it on the way, such as a node's name, becomes a note.
pub fn original(message: &str) -> Option<PyErr> {
    let (exception, error) = IN_FLIGHT.take()?;
    if !message.contains(&error.message().chars().take(IDENTIFYING_CHARACTERS).collect::<String>()) {
        return None;
    }
    if message != error.message() {
        Python::attach(|py| exception.add_note(py, message)).ok()?;
    }
    Some(exception)
}

fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("wootz._errors")?.getattr(name)
}
