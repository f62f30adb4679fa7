//! Tests and times examples/generate on the real model.

use std::{env, ffi::OsString, path::PathBuf, process::Command};

use crate::{
    Result, package,
    setup::{self, python, root, run},
    zoo, zoo_folder,
};

/// Compares the example's tokens with onnxruntime's.
pub fn test(arguments: &[OsString]) -> Result {
    export(&["smollm2"])?;
    let mut python = interpreter("dev")?;
    run(python
        .env("WOOTZ_ZOO", zoo_folder())
        .arg("-m")
        .arg("pytest")
        .arg(root().join("tests/generate"))
        .args(arguments))
}

/// Times a release build's decoding beside onnxruntime's and llama.cpp's.
pub fn bench(options: &[OsString]) -> Result {
    let mut python = interpreter("release")?;
    python.arg(root().join("tools/bench/tokens.py")).arg(zoo_folder()).arg(setup::scratch().join("generate"));
    let is_given = |name: &str| options.iter().any(|option| option.to_string_lossy().starts_with(name));
    if !is_given("--help") && !is_given("-h") {
        export(&["smollm2", "smollm2-q4"])?;
        if !is_given("--llama-bench") {
            python.arg("--llama-bench").arg(llama_bench()?);
        }
    }
    run(python.args(options))
}

/// Installs torch only if one of `models` is missing.
fn export(models: &[&str]) -> Result {
    let missing: Vec<_> = models.iter().filter(|name| !zoo_folder().join(name).is_dir()).map(OsString::from).collect();
    if missing.is_empty() { Ok(()) } else { zoo(&missing) }
}

/// An interpreter that can import the package, the example and the referee's modules.
fn interpreter(profile: &str) -> Result<Command> {
    let folders = [package::install(profile)?, root().join("examples/generate"), root().join("tools/referee")];
    let mut interpreter = python("generate")?;
    interpreter.env("PYTHONPATH", env::join_paths(folders)?).env("HF_HUB_DISABLE_TELEMETRY", "1");
    Ok(interpreter)
}

fn llama_bench() -> Result<PathBuf> {
    let home = setup::scratch().join("llama.cpp");
    let program = home.join("bin/llama-bench");
    if !program.exists() {
        let choices = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba").args(choices).arg(&home).arg("llama.cpp=*=cpu*"))
            .map_err(|error| format!("{error}\ninstall micromamba, or name the program with --llama-bench"))?;
    }
    Ok(program)
}
