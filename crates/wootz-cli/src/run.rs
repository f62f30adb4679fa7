//! `wootz run`.

use anyhow::{Result, ensure};
use wootz::{Library, output::Destination};
use wootz_graph::Tensor;

use crate::{arguments::Run, compile, files, inputs, labels::Labels, subject, summary::summarise};

pub fn run(Run { call, output, labels: labels_file, top }: &Run) -> Result<String> {
    let labels = labels_file.as_deref().map(|path| Labels::read(path, top.get())).transpose()?;
    subject::refuse_sizes(&call.subject, &call.build.sizes)?;
    let sources = inputs::Source::parse_all(&call.inputs)?;
    let destination = output.as_deref().map(|path| {
        let format = files::Format::of(path).ok().filter(|&format| format != files::Format::Npz);
        ensure!(format.is_none(), "cannot write {}: outputs are saved as an .npz archive", path.display());
        // A library, like any file that is not a model, names no other.
        let own = wootz::OpenModel::open(&call.subject).map_or(vec![call.subject.clone()], |model| model.sources());
        let mut read = compile::files_read(own, &call.build)?;
        read.extend(sources.iter().map(|source| &source.path).chain(labels_file).cloned());
        Ok(Destination::new(path, &read)?)
    });
    let destination = destination.transpose()?;

    let library = subject::load(call)?.library;
    let inputs = inputs::bind(&library.descriptor().inputs, &sources, &call.images)?;
    let names = library.descriptor().outputs.iter().map(|info| info.name.as_str());
    let outputs: Vec<_> = names.zip(outputs(&library, &inputs)?).collect();
    if let Some((path, labels)) = labels_file.as_ref().zip(labels.as_ref()) {
        let shapes: Vec<_> = outputs.iter().map(|(name, tensor)| format!("{name:?} is {:?}", tensor.shape())).collect();
        ensure!(
            outputs.iter().any(|(_, tensor)| labels.fit(tensor)),
            "{} has {} labels, but no output ends in that many scores: {}",
            path.display(),
            labels.names.len(),
            shapes.join(", ")
        );
    }
    if let Some(destination) = destination {
        destination.replace(|file| files::write_npz(file, &outputs))?;
    }
    Ok(outputs.iter().map(|(name, tensor)| summarise(name, tensor, labels.as_ref())).collect())
}

/// Runs `library` once.
pub fn outputs(library: &Library, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let owned =
        |result: wootz::Tensor| Ok(Tensor::new(result.dtype(), result.shape().into(), result.bytes().to_vec())?);
    library.run(&inputs::borrow(inputs))?.into_iter().map(owned).collect()
}
