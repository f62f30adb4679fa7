//! Turns a graph into loops with explicit vectors, and decides where every tensor lives.
//!
//! [`plan`] fuses primitives into stages, lays out their buffers and groups them into kernels.
//! [`emit`] writes each kernel, and the entry function that runs them, in the IR of [`loops`].

mod emit;
pub mod loops;
mod plan;
mod program;
mod signature;
mod target;
mod weight;

pub use program::{Failure, FailureKind, Program};
pub use signature::{Argument, Signature};
pub use target::Target;
pub use weight::Weight;
pub use wootz_graph::Error;

use wootz_graph::Graph;

/// Choices that change the arithmetic of generated code.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Keeps subnormal numbers, and avoids algorithms that can spread an infinity to its neighbours.
    pub strict_math: bool,
}

/// Generates the code and weights that compute `graph` on `target`.
pub fn lower(graph: &Graph, target: &Target, options: &Options) -> Result<Program, Error> {
    let program = emit::program(graph, &plan::make(graph, target, options), target, options);
    for function in &program.functions {
        function.verify().map_err(|why| Error(format!("internal error in generated code: {why}")))?;
    }
    Ok(program)
}
