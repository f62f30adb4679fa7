//! `wootz compile`, and the compilation that the other commands do for a model.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use wootz::{DType, OpenModel, Options, output::Destination};

use crate::{
    arguments::{Build, Compile},
    inputs::{self, Source},
    subject,
    terminal::with_progress,
};

pub fn compile(Compile { model, output, emit, name, freestanding, build }: &Compile) -> Result<String> {
    ensure!(!subject::is_library(model)?, "{} is native code, not an ONNX model", model.display());
    let model = &OpenModel::open(model)?;
    let read = files_read(model.sources(), build)?;
    let destination = output.as_deref().map(|path| Destination::new(path, &read)).transpose()?;
    let options = name.iter().fold(options(model, build)?.freestanding(*freestanding), Options::name);
    let Some(stage) = *emit else {
        let output = output.as_ref().expect("the grammar requires -o without --emit");
        with_progress(|progress| model.compile(output, &options, progress))?;
        return Ok(String::new());
    };
    let text = with_progress(|progress| {
        progress("compiling");
        model.emit(stage, &options)
    })?;
    let Some(destination) = destination else { return Ok(text) };
    destination.replace(|file| file.write_all(text.as_bytes()))?;
    Ok(String::new())
}

/// The files that no output may replace: those of the `subject`, and those that `build` names.
pub fn files_read(subject: Vec<PathBuf>, build: &Build) -> Result<Vec<PathBuf>> {
    let constants = Source::parse_all(&build.constants)?.into_iter().map(|source| source.path);
    Ok(subject.into_iter().chain(constants).collect())
}

pub fn options(model: &OpenModel, build: &Build) -> Result<Options> {
    let mut options = Options::new().optimize(build.optimize.unwrap_or_default()).strict_math(build.strict_math);
    options = options.weights(build.weight_type).compute(build.compute);
    if let Some(cpu) = &build.target {
        options = options.target(cpu);
    }
    for (name, size) in &build.sizes.dims {
        options = options.dim(name, *size);
    }
    for (input, shape) in &build.sizes.shapes {
        options = options.shape(input, shape);
    }
    options = build.overridable.iter().fold(options, Options::overridable);
    options = build.outputs.iter().fold(options, Options::output);
    let declared = if build.constants.is_empty() { Vec::new() } else { model.file.survey(&Default::default()).inputs };
    for source in Source::parse_all(&build.constants)? {
        let unnamed = || format!("--const {0}: name its input, as in INPUT={0}", source.path.display());
        let name = source.name.as_deref().with_context(unnamed)?;
        let mut value = source.read_one(name)?;
        // The importer explains a name or a type that it does not know.
        let element = declared.iter().find(|input| input.name == name).map(|input| input.element.as_str());
        if let Some(&dtype) = DType::ALL.iter().find(|dtype| Some(dtype.name()) == element) {
            value = inputs::convert(name, value, dtype)?;
        }
        options = options.constant(name, inputs::view(&value));
    }
    Ok(options)
}
