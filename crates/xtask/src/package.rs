//! Builds the Python package as `pip install .` does, into a folder of its own.

use std::{ffi::OsString, process::Command};

use crate::{
    Result,
    setup::{self, python, root, run},
};

/// An interpreter for the tests that can import `wootz`, built with cargo's `profile`.
pub fn python_with_package(profile: &str) -> Result<Command> {
    let folder = setup::scratch().join(format!("package-{profile}"));
    let mut pip = python("test")?;
    pip.env("MATURIN_PEP517_ARGS", format!("--profile {profile}"));
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--root-user-action=ignore"]);
    run(pip.args(["--no-deps", "--upgrade", "--target"]).arg(&folder).arg(root()))?;
    let mut interpreter = python("test")?;
    interpreter.env("PYTHONPATH", folder);
    Ok(interpreter)
}

/// Times a release build's calls from Python.
pub fn bench(options: &[OsString]) -> Result {
    run(python_with_package("release")?.arg(root().join("tools/bench/python_calls.py")).args(options))
}
