//! The server's tests with Triton's own client, and its benchmark.

use std::{ffi::OsString, path, process::Command};

use crate::{
    Result,
    setup::{self, cargo, root, run},
    zoo_folder,
};

/// tritonclient pins an old ml_dtypes, so it always has an environment of its own.
pub fn triton_python() -> Result<Command> {
    Ok(Command::new(setup::install("python-triton", "triton")?))
}

pub fn test_with_tritonclient(arguments: &[OsString]) -> Result {
    let (wootz, mut python) = (setup::wootz("debug")?, triton_python()?);
    run(python.current_dir(root()).env("WOOTZ", wootz).args(["-m", "pytest", "tests/triton"]).args(arguments))
}

pub fn bench(options: &[OsString]) -> Result {
    let model = path::absolute(zoo_folder().join("minilm/model.onnx"))?;
    run(cargo().args(["bench", "--package", "wootz-cli", "--bench", "serve", "--"]).arg(model).args(options))
}
