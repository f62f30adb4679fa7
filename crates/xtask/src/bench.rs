//! Benchmarks of a release build, each timed beside its peer in one run.

use std::ffi::OsString;

use crate::{
    Result,
    setup::{self, cargo, python, root, run},
};

/// Times a packed call beside tvm-ffi's.
pub fn call(options: &[OsString]) -> Result {
    run(cargo().args(["build", "--release", "--package", "wootz-ffi", "--example", "call_benchmark"]))?;
    let program = setup::target().join("release/examples/call_benchmark");
    run(python("test")?.arg(root().join("tools/bench/call.py")).arg(program).args(options))
}

/// Times runs in a worker process beside the same runs in process.
pub fn driver() -> Result {
    run(cargo().args(["bench", "--package", "wootz-cli", "--bench", "driver"]))
}

/// Times `wootz link-params` beside copying its input.
pub fn link_params(options: &[OsString]) -> Result {
    let (wootz, script) = (setup::wootz("release")?, root().join("tools/bench/link_params.py"));
    run(python("test")?.env("WOOTZ", wootz).arg(script).arg(setup::scratch()).args(options))
}

/// Compares the cost of compiling small and large graphs.
pub fn scaling(options: &[OsString]) -> Result {
    let wootz = setup::wootz("release")?;
    run(python("test")?.env("WOOTZ", wootz).arg(root().join("tools/bench/scaling.py")).args(options))
}

/// Times the compiler on models that ask for too much.
pub fn limits() -> Result {
    let wootz = setup::wootz("release")?;
    run(python("test")?.env("WOOTZ", wootz).arg(root().join("tools/cases/excessive.py")))
}
