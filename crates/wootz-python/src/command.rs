//! The `wootz` command, which `wootz.__main__` starts. It shares this module's copy of the compiler.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Takes the command line, with the program's name first, and returns the exit status.
#[pyfunction]
pub fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| wootz_cli::main(arguments))
}
