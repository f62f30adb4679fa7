//! The random graphs of `tools/random_graphs`.

use std::{ffi::OsString, process::Command};

use crate::Result;
use crate::setup::{cargo, python, root, run, target};

/// The tester's own tests, and a few seeds.
pub fn test(arguments: &[OsString]) -> Result {
    run(tester("debug")?.args(["-m", "pytest", "tests/random"]).args(arguments))
}

pub fn run_seeds(arguments: &[OsString]) -> Result {
    run(tester("release")?.args(["-m", "random_graphs"]).args(arguments))
}

fn tester(profile: &str) -> Result<Command> {
    run(cargo().args(["build", "--bin", "wootz-checking"]).args((profile == "release").then_some("--release")))?;
    let mut python = python("test")?;
    python.current_dir(root()).env("PYTHONPATH", root().join("tools"));
    python.env("WOOTZ_CHECKING", target().join(profile).join("wootz-checking"));
    Ok(python)
}
