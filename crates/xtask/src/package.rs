//! Builds the Python package as `pip install .` does, into a folder of its own.

use std::{ffi::OsString, path::PathBuf, process::Command};

use crate::{
    Result,
    setup::{self, python, root, run},
};

/// Builds the package with cargo's `profile`, and returns the folder that holds it.
pub fn install(profile: &str) -> Result<PathBuf> {
    let folder = setup::scratch().join(format!("package-{profile}"));
    let mut pip = python("test")?;
    pip.env("MATURIN_PEP517_ARGS", format!("--profile {profile}"));
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--root-user-action=ignore"]);
    run(pip.args(["--no-deps", "--upgrade", "--target"]).arg(&folder).arg(root()))?;
    Ok(folder)
}

/// An interpreter for the tests that can import `wootz`, built with cargo's `profile`.
pub fn python_with_package(profile: &str) -> Result<Command> {
    let mut interpreter = python("test")?;
    interpreter.env("PYTHONPATH", install(profile)?);
    Ok(interpreter)
}

/// Times a release build's calls from Python.
pub fn bench(options: &[OsString]) -> Result {
    run(python_with_package("release")?.arg(root().join("tools/bench/python_calls.py")).args(options))
}
