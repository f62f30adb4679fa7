//! Opens compiled libraries.
//!
//! No code from a file runs until its descriptor has been accepted, and the code that is loaded is that of the file
//! which the path names now, whatever was loaded from the same path before.

use crate::{Descriptor, Error, Runner, Tensor, TensorRef, Weights};
use object::{
    Architecture, Endianness, Object, ObjectKind, ObjectSection, ReadCache, ReadRef,
    read::{archive::ArchiveFile, elf::ElfFile64},
};
use std::{
    fs::File,
    num::NonZeroUsize,
    os::unix::fs::MetadataExt,
    path::{self, Path},
    sync::Arc,
};
use wootz_abi::{Arguments, Context, RunFunction, descriptor::DESCRIPTOR_SECTION};
use wootz_ffi::{
    dynamic::{self, Handle},
    externals::Externals,
};

/// A loaded model. Any number of threads may run it at once.
#[derive(Debug)]
pub struct Library {
    descriptor: Descriptor,
    pub(crate) entry: RunFunction,
    pub(crate) externals: Externals,
    pub(crate) threads: Option<NonZeroUsize>,
    /// These also keep `entry` mapped.
    weights: Weights,
}

impl Library {
    /// Loads the library at `path`. It is native code: load only files that you would trust as programs.
    ///
    /// The external functions that the model calls are taken from the registry now, and a missing one is an error.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::open(path).map_err(|reason| Error::Load { path: path.into(), reason })
    }

    fn open(path: &Path) -> Result<Self, String> {
        let (descriptor, handle) = map(path)?;
        // SAFETY: the descriptor shows a wootz library, whose `wootz_run` has this type. The weights keep it loaded.
        let (entry, weights) = (unsafe { handle.function("wootz_run") }, Weights::of(handle)?);
        let entry = entry.ok_or("it holds linked parameters, and no model to run")?;
        let externals = Externals::find(&descriptor.externals).map_err(|error| error.to_string())?;
        Ok(Self { descriptor, entry, externals, threads: None, weights })
    }

    /// The signature, weights and options.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// The linked weights, by name.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// Sets how many threads a run uses. `None` leaves that to `WOOTZ_NUM_THREADS`, or else the usable cores.
    pub fn set_threads(&mut self, threads: Option<NonZeroUsize>) {
        self.threads = threads;
    }

    /// Runs the model. The inputs and outputs are in the descriptor's order.
    pub fn run(&self, inputs: &[TensorRef<'_>]) -> Result<Vec<Tensor>, Error> {
        let mut runner = self.runner();
        runner.run(inputs)?;
        Ok(runner.outputs)
    }

    /// Prepares for many runs that reuse their outputs' memory.
    pub fn runner(&self) -> Runner<'_> {
        Runner::new(self)
    }

    /// Calls `wootz_run` with the library's threads and external functions, and an error buffer.
    ///
    /// # Safety
    /// `context` and `arguments` keep the promises that `wootz_model.h` asks for.
    #[doc(hidden)] // Shared with the Python package; not a stable interface.
    #[inline]
    pub unsafe fn run_raw(&self, mut context: Context, arguments: &mut Arguments) -> Result<(), Error> {
        context.threads = self.threads.map_or(0, |threads| threads.get() as u64);
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.externals.run(self.entry, context, arguments) };
        outcome.map_err(|(status, error)| Error::Run { status, message: error.message().into() })
    }
}

/// Reads the descriptor of a shared library, a static one or an object, without loading it or running any of its code.
pub fn read_descriptor(path: impl AsRef<Path>) -> Result<Descriptor, Error> {
    let path = path.as_ref();
    let described = open_file(path).and_then(|file| examine(&file));
    described.map(|(descriptor, ..)| descriptor).map_err(|reason| Error::Load { path: path.into(), reason })
}

/// Loads a model or linked parameters.
pub(crate) fn map(path: &Path) -> Result<(Descriptor, Arc<Handle>), String> {
    let file = open_file(path)?;
    let (descriptor, architecture) = describe(&file)?;
    let (here, target) = (std::env::consts::ARCH, &descriptor.target);
    if !matches!((architecture, here), (Architecture::X86_64, "x86_64") | (Architecture::Aarch64, "aarch64")) {
        return Err(format!("it was compiled for {target}, which this {here} machine cannot run"));
    }
    let inode = file.metadata().map_err(|error| error.to_string())?.ino();
    let path = path::absolute(path).map_err(|error| error.to_string())?;
    let name = dynamic::spell_with_inode(&path, inode);
    // SAFETY: the descriptor shows a wootz library, and the caller trusts it as a program.
    let handle =
        unsafe { Handle::open(&name) }.map_err(|said| said.replace(&format!("{}: ", name.to_string_lossy()), ""))?;
    dynamic::check_not_replaced(&path, inode).map_err(|error| error.to_string())?;
    Ok((descriptor, Arc::new(handle)))
}

pub(crate) fn open_file(path: &Path) -> Result<File, String> {
    dynamic::open_file(path).map_err(|error| error.to_string())
}

/// Describes a library that can be loaded.
pub(crate) fn describe(file: &File) -> Result<(Descriptor, Architecture), String> {
    match examine(file)? {
        (descriptor, architecture, ObjectKind::Dynamic) => Ok((descriptor, architecture)),
        _ => Err("an object or a static library is for a linker, and only a shared library can be loaded".into()),
    }
}

fn examine(file: &File) -> Result<(Descriptor, Architecture, ObjectKind), String> {
    const FOREIGN: &str = "it is not a library compiled by wootz";
    let damaged = |error| format!("it is cut short or damaged ({error})");
    let cache = ReadCache::new(file);
    let (start, length) = match ArchiveFile::parse(&cache) {
        Ok(archive) => archive.members().next().ok_or(FOREIGN)?.map_err(damaged)?.file_range(),
        Err(_) => (0, (&cache).len().map_err(|()| FOREIGN)?),
    };
    let bytes = cache.range(start, length);
    if object::FileKind::parse(bytes).ok() != Some(object::FileKind::Elf64) {
        return Err(FOREIGN.into());
    }
    // The section table is last in the file, so this also notices a partial copy.
    let elf = ElfFile64::<Endianness, _>::parse(bytes).map_err(damaged)?;
    let section = elf.section_by_name(DESCRIPTOR_SECTION).ok_or(FOREIGN)?;
    let descriptor = Descriptor::decode(section.data().map_err(damaged)?).map_err(|error| error.to_string())?;
    Ok((descriptor, elf.architecture(), elf.kind()))
}
