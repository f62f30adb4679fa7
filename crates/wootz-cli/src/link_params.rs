//! `wootz link-params`. A tensor that cannot be linked stops the command, so none is ever left out.

use std::slice;

use anyhow::{Result, bail};
use wootz::{Parameters, output::Destination};

use crate::{
    arguments::LinkParams,
    files::{self, Contents},
    inputs,
    terminal::with_progress,
};

pub fn link_params(LinkParams { file, output }: &LinkParams) -> Result<String> {
    Destination::new(output, slice::from_ref(file))?;
    with_progress(|progress| {
        progress("reading the tensors");
        let Contents::Archive(members) = files::read(file)? else {
            bail!("{} is a single tensor; link-params takes .safetensors, .npz or .params", file.display());
        };
        let tensors = members.into_iter().map(|(name, tensor)| Ok((name, tensor?))).collect::<Result<Vec<_>>>()?;
        let mut parameters = Parameters::new();
        for (name, tensor) in &tensors {
            parameters.add(name, inputs::view(tensor))?;
        }
        progress("writing");
        parameters.link(output)?;
        Ok(String::new())
    })
}
