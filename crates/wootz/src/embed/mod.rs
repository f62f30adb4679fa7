//! What a program needs to have a model linked into it: the kind of file, the model's name, and its header.

mod header;
mod interface;
mod refusals;

use std::{
    fs::File,
    io::{ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

pub use interface::{Interface, Operand, checked_name, quoted};
use wootz_graph::Graph;
use wootz_kernel::Program;
use wootz_llvm::{Container, Draft, Packaging};

use crate::{
    Error, Options,
    output::{self, Destination},
};

/// The files that a compilation writes. Whatever can be refused about them is, before any work is done.
pub(crate) struct Product {
    library: Draft,
    container: Container,
    freestanding: bool,
    /// The model's name in C, and the place for its header.
    named: Option<(String, Draft)>,
}

impl Product {
    /// `read` are the files that nothing may replace.
    pub fn new(output: &Path, read: &[PathBuf], options: &Options) -> Result<Product, Error> {
        let (library, freestanding) = (Destination::new(output, read)?, options.freestanding);
        let container = match output.extension().and_then(|extension| extension.to_str()) {
            Some("a") => Container::Archive,
            Some("o") => Container::Object,
            _ if freestanding => return Err(Error::new("--freestanding needs an output that ends in .o or .a")),
            _ => Container::Shared,
        };
        let name = match &options.name {
            Some(name) => Some(interface::checked_name(name)?),
            None => (container != Container::Shared).then(|| interface::name_after(output)),
        };
        let named = name.map(|name| Ok::<_, Error>((name, header_beside(output, read)?))).transpose()?;
        Ok(Product { library: library.draft(container.mode())?, container, freestanding, named })
    }

    /// Writes `program`, which was made from `graph`. No file is replaced until all are whole.
    pub fn write(self, graph: &Graph, program: &Program, progress: &(dyn Fn(&str) + Sync)) -> Result<(), Error> {
        if self.freestanding {
            refusals::of_externals(graph)?;
        }
        let name = self.named.as_ref().map(|(name, _)| name.as_str());
        let packaging = Packaging { container: self.container, name, freestanding: self.freestanding };
        let built = wootz_llvm::build(program, packaging, &self.library, progress);
        built.map_err(|error| refusals::in_nodes(&error, graph, program).unwrap_or(Error::new(error)))?;
        if let Some((name, header)) = &self.named {
            let text = header::text(&Interface::new(name, &wootz_llvm::describe(program)), self.freestanding);
            output::fill(header, |file| file.write_all(text.as_bytes()))?;
        }
        output::publish(self.library)?;
        self.named.map_or(Ok(()), |(_, header)| output::publish(header))
    }
}

/// The caller did not name this file, so it replaces only an earlier header of ours.
fn header_beside(output: &Path, read: &[PathBuf]) -> Result<Draft, Error> {
    let path = output.with_extension("h");
    let destination = Destination::new(&path, read)?;
    let mut start = [0; header::MARK.len()];
    let is_foreign = |mut file: File| file.read_exact(&mut start).is_err() || start != header::MARK.as_bytes();
    if path == output || File::open(&path).map_or_else(|why| why.kind() != ErrorKind::NotFound, is_foreign) {
        let why = "that would overwrite a file that is not a header from wootz";
        return Err(Error::new(format_args!("cannot write the header {}: {why}", path.display())));
    }
    destination.draft(output::PLAIN_FILE)
}
