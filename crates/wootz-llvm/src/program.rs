//! From a lowered program to a library, or to the text of its code.

use std::path::Path;

use rayon::prelude::*;
use wootz_abi::descriptor::{Descriptor, Dimension, FORMAT_VERSION, FailureKind, Message, TensorInfo, WeightInfo};
use wootz_graph::{Atom, Dim};
use wootz_kernel::loops::Function;
use wootz_kernel::{Argument, Failure, Program, Target, Weight};

use crate::{
    Cpu, Draft, Error, LibraryParts, Packaging, Version, assembly,
    link::{link, publish_library},
    lookup, print,
};

/// The loops are already shaped and vectorised, so LLVM only has to tidy them.
const PASSES: &str = "function(sroa<modify-cfg>,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,\
                      loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion),early-cse<memssa>,\
                      instcombine<no-verify-fixpoint>,simplifycfg)";
/// Registers in a module, roughly. Modules are compiled in parallel, and each has a small fixed cost.
const MODULE_SIZE: usize = 3000;

/// Compiles and links `program`, and replaces `output` with the shared library in one step.
pub fn build_library(program: &Program, output: &Path, progress: &(dyn Fn(&str) + Sync)) -> Result<(), Error> {
    publish_library(output, |draft| build(program, Packaging::default(), draft, progress))
}

/// As [`build_library`], to any kind of file. The caller publishes it.
pub fn build(
    program: &Program,
    packaging: Packaging<'_>,
    output: &Draft,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<(), Error> {
    let (versions, descriptor) = (&versions(program), describe(program));
    let write_weight = &|number: usize, out: &mut dyn std::io::Write| program.weights[number].write(out);
    let parts = LibraryParts { passes: PASSES, versions, descriptor, write_weight };
    link(parts, packaging, output, progress)
}

/// Each version of the code, as modules of LLVM IR.
fn versions(program: &Program) -> Vec<Version<'_>> {
    let numbered = program.versions.iter().enumerate();
    let versions = numbered.map(|(number, wootz_kernel::Version { target, functions })| {
        let suffix = if program.versions.len() > 1 { format!("_v{number}") } else { String::new() };
        let modules = in_groups(functions)
            .into_par_iter()
            .map(|group| print::module(target.architecture, group, functions, &suffix));
        Version { cpu: cpu(target), modules: modules.collect(), entry: format!("wootz_graph{suffix}") }
    });
    versions.collect()
}

fn in_groups(functions: &[Function]) -> Vec<&[Function]> {
    let mut size = 0;
    let is_full = |function: &Function| {
        size = if size >= MODULE_SIZE { 0 } else { size } + function.types.len();
        // Register tiles come first, and each is a module that other models have too.
        size = if function.name.starts_with("wootz_tile_") { MODULE_SIZE } else { size };
        size >= MODULE_SIZE
    };
    functions.split_inclusive(is_full).collect()
}

/// The program's first version as one module of LLVM IR, before optimisation.
pub fn llvm_text(program: &Program) -> String {
    let wootz_kernel::Version { target, functions } = &program.versions[0];
    print::module(target.architecture, functions, functions, "")
}

/// The program's first version as assembly text.
pub fn assembly_text(program: &Program) -> Result<String, Error> {
    assembly(&llvm_text(program), cpu(&program.versions[0].target), PASSES)
}

fn cpu(target: &Target) -> Cpu<'_> {
    Cpu { architecture: target.architecture, name: target.cpu, features: target.features }
}

/// What the file of `program` says about itself.
pub fn describe(program: &Program) -> Descriptor {
    let signature = &program.signature;
    let dimension = |&dim: &Dim| match (dim.as_fixed(), dim.as_atom()) {
        (Some(size), _) => Dimension::Fixed(size as u64),
        (_, Some(Atom::Symbol(id))) if (id as usize) < signature.given => Dimension::Symbol(id as usize),
        _ => Dimension::Computed(signature.dim_text(dim)),
    };
    let port = |argument: &Argument| {
        let shape = argument.ty.shape.iter().map(dimension).collect();
        let mut info = TensorInfo::new(&argument.name, argument.ty.dtype, shape);
        (info.default, info.optional, info.opaque) = (argument.default, argument.is_optional, argument.is_opaque);
        (info.aliases, info.cache_axis) = (argument.extends.into_iter().collect(), argument.cache_axis);
        info
    };
    let mut inputs: Vec<TensorInfo> = signature.inputs.iter().map(port).collect();
    for position in 1..inputs.len() {
        inputs[position].presence = inputs[position - 1].optional;
    }
    let weight = |weight: &Weight| {
        let shape = weight.tensor.shape().iter().map(|&size| size as u64).collect();
        let mut info =
            WeightInfo::new(&weight.name, weight.tensor.dtype(), shape, weight.offset, weight.stored_bytes());
        info.packed = weight.is_packed();
        info
    };
    let message = |failure: &Failure| Message {
        kind: match failure.kind {
            wootz_kernel::FailureKind::Size => FailureKind::ValueError,
            wootz_kernel::FailureKind::Index => FailureKind::IndexError,
        },
        pieces: failure.text.clone(),
    };
    let mut descriptor = Descriptor::default();
    descriptor.format_version = FORMAT_VERSION;
    descriptor.target = program.target.into();
    descriptor.options = program.flags.clone();
    descriptor.strict_math = program.options.strict_math;
    descriptor.symbols = signature.symbols[..signature.given].into();
    descriptor.inputs = inputs;
    descriptor.outputs = signature.outputs.iter().map(port).collect();
    descriptor.weights = lookup::distinguish(program.weights.iter().map(weight).collect());
    descriptor.externals = program.externals.clone();
    descriptor.messages = program.failures.iter().map(message).collect();
    descriptor
}
