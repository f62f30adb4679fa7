//! Runs compiled models on other CPUs, under qemu-user, and with musl.

use std::ffi::OsString;

use crate::{
    Result, conform,
    setup::{self, python, root, run},
    zoo_folder,
};

/// Each target, the machines that run it, and how many of ONNX's operator tests there are for each one that they run.
const SAMPLES: [(&str, &[&str], &str); 2] =
    [("aarch64", &["cortex-a53", "neoverse-n1"], "50"), ("x86-64", &["nehalem", "haswell", "musl"], "100")];

/// With `arguments`, only pytest runs.
pub fn test(arguments: &[OsString]) -> Result {
    let (wootz, mut python) = (setup::wootz("debug")?, python("test")?);
    let pytest = ["-m", "pytest", "tests/emulated", "--override-ini", "pythonpath=tests/python tools/referee"];
    run(python.current_dir(root()).env("WOOTZ", wootz).args(pytest).args(arguments))?;
    for (target, machines, one_in) in SAMPLES.into_iter().filter(|_| arguments.is_empty()) {
        let options = format!("--options=--target {target}");
        for suite in [&["cases"][..], &["node", "--one-in", one_in]] {
            let words = [suite, &[&options, "--on"], machines].concat();
            conform("debug", &Vec::from_iter(words.into_iter().map(OsString::from)))?;
        }
    }
    Ok(())
}

/// Holds the zoo's models against onnxruntime.
pub fn zoo(options: &[OsString]) -> Result {
    let (wootz, script) = (setup::wootz("debug")?, root().join("tools/referee/emulate.py"));
    run(python("test")?.env("WOOTZ", wootz).arg(script).arg(zoo_folder()).args(options))
}
