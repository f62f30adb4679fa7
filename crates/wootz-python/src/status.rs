//! Raises the failures of executions and pools as `wootz.ExecutionError`, which keeps their status.

use std::fmt::Display;

use pyo3::prelude::*;
use wootz_runtime::{Error, Status};

use crate::errors;

pyo3::import_exception!(wootz._status, ExecutionError);

/// The exception for a refusal of this crate's own.
#[cold]
pub fn refuse(status: Status, message: impl Display) -> PyErr {
    ExecutionError::new_err((status.0, message.to_string()))
}

/// The exception for an error of the runtime's.
#[cold]
pub fn exception(error: Error) -> PyErr {
    match error {
        Error::Run { status, message } => refuse(status, message),
        error => errors::new(error),
    }
}
