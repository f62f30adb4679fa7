//! `wootz run`.

use anyhow::{Result, ensure};
use wootz::output::Destination;
use wootz_graph::Tensor;

use crate::{arguments::Run, compile, files, inputs, subject, summary::summarise};

pub fn run(Run { call, output }: &Run) -> Result<String> {
    ensure!(
        call.build.sizes.is_empty() || !subject::is_library(&call.subject)?,
        "{} is already compiled, so --dim and --shape cannot apply",
        call.subject.display()
    );
    let sources = inputs::Source::parse_all(&call.inputs)?;
    let destination = output.as_deref().map(|path| {
        let format = files::Format::of(path).ok().filter(|&format| format != files::Format::Npz);
        ensure!(format.is_none(), "cannot write {}: outputs are saved as an .npz archive", path.display());
        let mut read = compile::files_read(&call.subject, &call.build)?;
        read.extend(sources.iter().map(|source| source.path.clone()));
        Ok(Destination::new(path, &read)?)
    });
    let destination = destination.transpose()?;

    let library = subject::load(call)?.library;
    let inputs = inputs::bind(&library.descriptor().inputs, &sources)?;
    let results = library.run(&inputs::borrow(&inputs))?;
    let mut outputs = Vec::new();
    for (info, result) in library.descriptor().outputs.iter().zip(results) {
        outputs
            .push((info.name.as_str(), Tensor::new(result.dtype(), result.shape().into(), result.bytes().to_vec())?));
    }
    if let Some(destination) = destination {
        destination.replace(|file| files::write_npz(file, &outputs))?;
    }
    Ok(outputs.iter().map(|(name, tensor)| summarise(name, tensor)).collect())
}
