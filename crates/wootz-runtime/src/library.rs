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
    error::Error as _,
    ffi::OsString,
    fs::{self, File},
    num::NonZeroUsize,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};
use wootz_abi::{RunFunction, descriptor::DESCRIPTOR_SECTION};
use wootz_ffi::externals::Externals;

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
        // SAFETY: the descriptor shows a wootz library, whose `wootz_run` has this type.
        let entry = unsafe { handle.get::<RunFunction>(b"wootz_run") };
        let entry = *entry.map_err(|_| "it holds linked parameters, and no model to run")?;
        let externals = Externals::find(&descriptor.externals).map_err(|error| error.to_string())?;
        Ok(Self { descriptor, entry, externals, threads: None, weights: Weights::of(handle)? })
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
}

/// Reads the descriptor of a shared library, a static one or an object, without loading it or running any of its code.
pub fn read_descriptor(path: impl AsRef<Path>) -> Result<Descriptor, Error> {
    let path = path.as_ref();
    let described = open_file(path).and_then(|file| examine(&file));
    described.map(|(descriptor, ..)| descriptor).map_err(|reason| Error::Load { path: path.into(), reason })
}

/// Loads a model or linked parameters.
pub(crate) fn map(path: &Path) -> Result<(Descriptor, Arc<libloading::Library>), String> {
    let file = open_file(path)?;
    let (descriptor, architecture) = describe(&file)?;
    let (here, target) = (std::env::consts::ARCH, &descriptor.target);
    if !matches!((architecture, here), (Architecture::X86_64, "x86_64") | (Architecture::Aarch64, "aarch64")) {
        return Err(format!("it was compiled for {target}, which this {here} machine cannot run"));
    }
    let inode = file.metadata().map_err(|error| error.to_string())?.ino();
    let name = spell_with_inode(&std::path::absolute(path).map_err(|error| error.to_string())?, inode);
    let explain = |error: libloading::Error| error.source().map_or(error.to_string(), ToString::to_string);
    let flags = libloading::os::unix::RTLD_NOW | libloading::os::unix::RTLD_LOCAL;
    // SAFETY: the descriptor shows a wootz library, which has no initialiser.
    let handle = unsafe { libloading::os::unix::Library::open(Some(&name), flags) }.map_err(explain)?;
    if fs::metadata(&name).map_err(|error| error.to_string())?.ino() != inode {
        return Err("it was replaced while it was being loaded".into());
    }
    Ok((descriptor, Arc::new(handle.into())))
}

pub(crate) fn open_file(path: &Path) -> Result<File, String> {
    // Checked first, since opening a pipe would wait for a writer.
    if !fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a regular file".into());
    }
    File::open(path).map_err(|error| error.to_string())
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

/// Spells an absolute path in a way that no other file at that path shares.
///
/// The dynamic loader returns what it already holds under a name without looking at the file. A mapped file keeps
/// its inode number to itself, so the number's bits go in front, as `/.` and `//.`, which lead nowhere.
fn spell_with_inode(path: &Path, inode: u64) -> OsString {
    let bits = (0..u64::BITS - inode.leading_zeros()).map(|bit| if inode >> bit & 1 == 0 { "/." } else { "//." });
    let mut name = OsString::from(bits.collect::<String>());
    name.push(path);
    name
}
