//! The inputs that `bench`, `check` and `profile` run on: those of the files given, or else made-up ones.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use wootz::{Descriptor, Library};
use wootz_graph::Tensor;

use crate::{
    arguments::Sizes,
    images::Images,
    inputs::{self, Source},
    made_up,
    terminal::Table,
    text::named_type,
};

pub struct Feed<'a> {
    descriptor: &'a Descriptor,
    pub tensors: Vec<Tensor>,
    /// The value of each dynamic dimension, if the inputs are made up.
    pub made_up: Option<Vec<usize>>,
}

impl<'a> Feed<'a> {
    /// Gives the inputs to `run`, and returns its outcome too. Made-up inputs, which `sizes` shape, are the first that
    /// it accepts.
    pub fn run<T>(
        library: &'a Library,
        (sources, images): (&[Source], &Images),
        sizes: &Sizes,
        mut run: impl FnMut(&[Tensor]) -> Result<T>,
    ) -> Result<(Self, Result<T>)> {
        let descriptor = library.descriptor();
        if sources.is_empty() {
            let (tensors, symbols, outcome) = made_up::find(descriptor, sizes, run)?;
            return Ok((Feed { descriptor, tensors, made_up: Some(symbols) }, Ok(outcome)));
        }
        ensure!(sizes.is_empty(), "with a library, --dim and --shape size made-up inputs, but files were given");
        let tensors = inputs::bind(&descriptor.inputs, sources, images)?;
        let outcome = run(&tensors);
        Ok((Feed { descriptor, tensors, made_up: None }, outcome))
    }

    /// A table that starts with a row for each input.
    pub fn table(&self) -> Table {
        let (mut table, origin) = (Table::default(), if self.made_up.is_some() { ", made up" } else { "" });
        self.named().for_each(|(name, tensor)| table.row("input", named_type(name, tensor) + origin));
        table
    }

    pub fn json(&self) -> Value {
        self.named().map(|(name, x)| json!({"name": name, "dtype": x.dtype().name(), "shape": x.shape()})).collect()
    }

    fn named(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.descriptor.inputs.iter().map(|input| input.name.as_str()).zip(&self.tensors)
    }
}
