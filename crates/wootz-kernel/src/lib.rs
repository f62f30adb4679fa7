//! Turns a graph into loops with explicit vectors, and decides where every tensor lives.
//!
//! This crate is internal to wootz, and may change in any release. Depend on `wootz` instead.
//!
//! [`plan`] fuses primitives into stages, lays out their buffers and groups them into kernels.
//! [`emit`] writes each kernel, and the entry function that runs them, in the IR of [`loops`].

mod cache;
mod codes;
mod emit;
mod floats;
pub mod loops;
mod plan;
mod program;
mod signature;
mod target;
mod target_names;
mod weight;

pub use program::{Failure, FailureKind, Program, Scheduled, Version};
pub use signature::{Argument, Signature};
pub use target::{Architecture, Target};
pub use target_names::{FAMILIES, Targets};
pub use weight::Weight;
pub use wootz_graph::Error;

use wootz_graph::Graph;

/// Choices that change generated code.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Keeps subnormal numbers, and avoids algorithms that can spread an infinity to its neighbours.
    pub strict_math: bool,
    /// Avoids algorithms that make weights larger.
    pub small: bool,
    /// Rounds both operands of a product with f32 weights to bf16, if the target then multiplies faster.
    pub bf16: bool,
    /// Calls the external function [`PROFILE_HOOK`] just before and just after each kernel.
    pub profile: bool,
    /// The checking mode: lets the context's allocator move each intermediate tensor and each piece of scratch memory
    /// between guard pages. Only `wootz-checking` can run such a program.
    pub fenced: bool,
}

/// Takes one i64 vector: the kernel's position in [`Program::schedule`], 0 before it or 1 after it, and then the
/// arithmetic operations of its plain formula and the bytes that it must read and write.
pub const PROFILE_HOOK: &str = "wootz.profile.mark";

/// Generates the code and weights that compute `graph` on `target`.
pub fn lower(graph: &Graph, target: &Target, options: &Options) -> Result<Program, Error> {
    lower_for_all(graph, &target.clone().into(), options)
}

/// As [`lower`], with a version of the code for each of `targets` that would gain from one. They share their weights.
pub fn lower_for_all(graph: &Graph, targets: &Targets, options: &Options) -> Result<Program, Error> {
    let program = emit::program(graph, targets, options);
    for function in program.versions.iter().flat_map(|version| &version.functions) {
        function.verify().map_err(|why| Error(format!("internal error in generated code: {why}")))?;
    }
    Ok(program)
}
