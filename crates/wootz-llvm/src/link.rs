//! Links generated code, support code and weights into a shared library, an object or an archive.
//!
//! Invariants: the output is a [`Draft`] until it is whole, and no other file has a name. No path, time or
//! thread order reaches the bytes.

use crate::{
    Architecture, Container, Cpu, Draft, Error, Packaging, elf, folder_of, freestanding,
    imports::imports,
    lld::Lld,
    lookup,
    placeholder::make_room,
    platform::{Platform, support_object},
    recent, relocatable,
    versions::{self, Version},
    weights::WeightLayout,
};
use rayon::prelude::*;
use std::{
    env,
    io::{self, Read, Seek, Write},
    iter,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};
use wootz_abi::descriptor::{Descriptor, WEIGHTS_SECTION};

/// Everything that goes into a library, besides the support code.
pub struct LibraryParts<'a> {
    /// The code, for the slowest CPU first. All are for one architecture.
    pub versions: &'a [Version<'a>],
    /// The pipeline for the modules, as `opt -passes` takes it.
    pub passes: &'a str,
    /// What the library says about itself. Its weights have distinct names, and their offsets are where they will
    /// be, from `wootz_weights`.
    pub descriptor: Descriptor,
    /// Writes the weight with this index in the descriptor: exactly its length. It is called once for each, in order
    /// of offset, on the calling thread.
    pub write_weight: &'a dyn Fn(usize, &mut dyn Write) -> io::Result<()>,
}

/// Writes the shared library to `output`, telling `progress` what it is doing.
pub fn link_library(parts: LibraryParts<'_>, output: &Path, progress: &(dyn Fn(&str) + Sync)) -> Result<(), Error> {
    publish_library(output, |draft| link(parts, Packaging::default(), draft, progress))
}

/// Replaces `output` with the shared library that `write` writes.
pub(crate) fn publish_library(output: &Path, write: impl FnOnce(&Draft) -> Result<(), Error>) -> Result<(), Error> {
    let cannot_write = |cause| Error::Write { path: output.into(), cause };
    let draft = Draft::new(output, Container::Shared.mode()).map_err(cannot_write)?;
    write(&draft)?;
    draft.publish().map_err(cannot_write)
}

/// As [`link_library`], to any kind of file.
pub(crate) fn link(
    parts: LibraryParts<'_>,
    packaging: Packaging<'_>,
    output: &Draft,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<(), Error> {
    let LibraryParts { versions, passes, descriptor, write_weight } = parts;
    let is_shared = packaging.container == Container::Shared;
    require_supported_host()?;
    let architecture = versions.first().ok_or_else(|| Error::Link("there is no code".into()))?.cpu.architecture;
    if !descriptor.is_consistent() {
        return Err(Error::Link("the signature has a dimension that no input determines".into()));
    }
    let encoded = descriptor.encode().ok_or_else(|| Error::Link("the model's names take 4 GiB or more".into()))?;
    let layout = WeightLayout::new(&descriptor.weights).map_err(Error::Link)?;
    if !is_shared && layout.bytes() > MAX_OBJECT_WEIGHT_BYTES {
        return Err(Error::Link("the weights take over 2 GB, which only a shared library has room for".into()));
    }

    let cannot_write = |cause| Error::Write { path: output.path().into(), cause };
    // Temporary files go beside the output, since /tmp may be too small for weights.
    let folder = folder_of(output.path());
    // They are packed while the code compiles, and only its size tells their place in the output.
    let mut weights = tempfile::tempfile_in(folder).map_err(cannot_write)?;
    let lld = Lld::new(folder)?;

    let huge_bytes = if is_shared && layout.bytes() >= MIN_HUGE_BYTES { layout.bytes() } else { 0 };
    let (support_code, support_ir, common_module, table) = match packaging.freestanding {
        true => {
            let stand_ins = freestanding::STAND_INS.into();
            (wootz_support::FREESTANDING_OBJECT, wootz_support::FREESTANDING_LLVM_IR, stand_ins, String::new())
        }
        false => {
            let table = lookup::table_module(&descriptor.weights);
            (wootz_support::OBJECT, wootz_support::LLVM_IR, lookup::code_module(), table)
        }
    };
    let helpers = [common_module, format!("{table}@wootz_huge_bytes = hidden constant i64 {huge_bytes}")];
    let (mut objects, mut support) = (Ok(Vec::new()), Ok(Default::default()));
    let written = rayon::in_place_scope(|scope| {
        scope.spawn(|_| support = support_object(architecture, support_code, support_ir));
        scope.spawn(|_| objects = compile_modules(architecture, versions, &helpers, passes, progress));
        layout.write(&descriptor.weights, write_weight, &weights)
    });
    let (objects, support) = (objects?, support?);
    written.map_err(cannot_write)?;

    if packaging.freestanding {
        freestanding::check(&objects[..versions.iter().map(|version| version.modules.len()).sum()])?;
    }

    progress("linking");
    let data =
        elf::data_object(architecture, &encoded, layout.bytes()).map_err(|error| Error::Link(error.to_string()))?;
    let objects: Vec<&[u8]> = iter::once(&data).chain(&objects).map(Vec::as_slice).chain([&*support]).collect();
    let exports = packaging.exports();
    let linked = match is_shared {
        true => link_shared(lld, architecture, &objects, &exports, huge_bytes > 0, cannot_write)?,
        false => merge(lld, architecture, &objects, packaging, cannot_write)?,
    };
    let (mut before, after) = make_room(linked, WEIGHTS_SECTION, layout.bytes())?;
    if packaging.container == Container::Archive {
        let symbols = Vec::from_iter(exports.iter().map(|(_, public)| public.as_str()));
        let object_bytes = (before.len() + after.len()) as u64 + layout.bytes();
        before.splice(..0, relocatable::archive_start(object_bytes, &symbols));
    }
    weights.rewind().map_err(cannot_write)?;
    copy_in_huge_pages(before.as_slice().chain(weights).chain(after.as_slice()), output.file()).map_err(cannot_write)
}

/// The page cache holds a file in pieces no larger than those that it was written in.
fn copy_in_huge_pages(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut page = Vec::new();
    while (&mut from).take(HUGE_PAGE).read_to_end(&mut page)? > 0 {
        to.write_all(&page)?;
        page.clear();
    }
    Ok(())
}

/// Merges `objects` into one, in which only the exports are global.
fn merge(
    mut lld: Lld<'_>,
    architecture: Architecture,
    objects: &[&[u8]],
    packaging: Packaging<'_>,
    cannot_write: impl Fn(io::Error) -> Error,
) -> Result<Vec<u8>, Error> {
    imports(architecture, objects)?;
    add_object_inputs(&mut lld, objects, packaging).map_err(&cannot_write)?;
    let mut object = lld.run().map_err(&cannot_write)??;
    let needed = relocatable::seal(&mut object, &packaging.exports()).map_err(cannot_write)?;
    match needed.iter().find(|name| packaging.freestanding && !freestanding::IMPORTS.contains(&name.as_str())) {
        Some(name) => Err(Error::Link(format!("the support code of a freestanding object needs {name}"))),
        None => Ok(object),
    }
}

/// Links an object that holds the look-up of weights and all that it refers to, and returns the library's bytes.
pub(crate) fn link_lookup(object: &[u8]) -> Result<Vec<u8>, Error> {
    let folder = env::temp_dir();
    let cannot_write = |cause| Error::Write { path: folder.clone(), cause };
    let exports = Vec::from_iter(lookup::EXPORTS.iter().map(|&name| (name, name.into())));
    link_shared(Lld::new(&folder)?, Architecture::HOST, &[object], &exports, false, cannot_write)
}

pub(crate) fn require_supported_host() -> Result<(), Error> {
    match cfg!(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_os = "linux")) {
        true => Ok(()),
        false => Err(Error::Toolchain("wootz makes native code on x86-64 and AArch64 Linux only".into())),
    }
}

/// Links `objects` into a shared library, against stand-ins for what they import.
fn link_shared(
    mut lld: Lld<'_>,
    architecture: Architecture,
    objects: &[&[u8]],
    exports: &[(&str, String)],
    is_huge: bool,
    cannot_write: impl Fn(io::Error) -> Error,
) -> Result<Vec<u8>, Error> {
    lld.options(["-shared", "-zdefs", "-znow", "-znoexecstack", "-Bsymbolic", "--gc-sections", "--eh-frame-hdr"]);
    lld.options(Platform::of(architecture).linker_options);
    // Kernels keep their symbols, for profilers. Those inside support code would take 10 kB.
    lld.options(["--discard-all"]);
    // A huge page needs an address and a position in the file that are aligned alike.
    lld.options(is_huge.then(|| format!("-zmax-page-size={HUGE_PAGE}")));
    add_script_and_objects(&mut lld, &shared_script(exports, is_huge), objects).map_err(&cannot_write)?;
    let libraries = imports(architecture, objects)?;
    for library in libraries.iter().filter(|library| !library.functions.is_empty()) {
        let stub = elf::stub_library(library).map_err(|error| Error::Link(error.to_string()))?;
        lld.input(&stub).map_err(&cannot_write)?;
    }
    lld.run().map_err(cannot_write)?
}

/// Adds what it takes to merge the objects into one.
fn add_object_inputs(lld: &mut Lld<'_>, objects: &[&[u8]], packaging: Packaging<'_>) -> io::Result<()> {
    lld.options(["--relocatable", "--force-group-allocation"]);
    // Unwinding tables would keep all that they describe, so a hosted object leaves unused code to the final link.
    let unwinding = if packaging.freestanding { "*(.eh_frame)" } else { "" };
    if packaging.freestanding {
        lld.options(packaging.exports().iter().map(|(plain, _)| format!("--undefined={plain}")));
        // The placeholder has to stay even if no code reads a weight.
        lld.options(["--gc-sections", "--undefined=wootz_weights"]);
    }
    // The first holds numbers of symbols, which are about to change.
    add_script_and_objects(lld, &format!("SECTIONS {{ /DISCARD/ : {{ *(.llvm_addrsig) {unwinding} }} }}\n"), objects)
}

/// The objects share a file, since there may be more of them than a process has descriptors.
fn add_script_and_objects(lld: &mut Lld<'_>, script: &str, objects: &[&[u8]]) -> io::Result<()> {
    lld.options(["-T"]).input(script.as_bytes())?;
    lld.options(["--whole-archive"]).input(&relocatable::bundle(objects)).map(drop)
}

/// The CPU for code that may run before any check.
pub(crate) const BASELINE: Cpu<'_> = Cpu::baseline(Architecture::HOST);
const HUGE_PAGE: u64 = 2 << 20;
/// Weights of this size outrun the CPU's cache of address translations, and kernels that stream them stall on each page.
const MIN_HUGE_BYTES: u64 = 8 << 20;
/// Code reaches a program's data with 32 bits, and there the weights come between the two.
const MAX_OBJECT_WEIGHT_BYTES: u64 = 2_000_000_000;

fn compile_modules(
    architecture: Architecture,
    versions: &[Version],
    [common_module, own_module]: &[String; 2],
    passes: &str,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Vec<Vec<u8>>, Error> {
    // These may be called before any check, so they too are compiled for the baseline CPU.
    let choice = versions::module(versions)?;
    let helpers = [Platform::of(architecture).helpers, common_module, own_module, &choice];
    let helpers = helpers.map(|ir| (ir, Cpu::baseline(architecture), ""));
    let modules =
        versions.iter().flat_map(|version| version.modules.iter().map(|ir| (ir.as_str(), version.cpu, passes)));
    let jobs: Vec<_> = modules.chain(helpers).collect();
    let done = AtomicUsize::new(0);
    let compile = |&(ir, cpu, passes)| {
        let object = recent::object(ir, cpu, passes);
        progress(&format!("compiling code ({} of {})", done.fetch_add(1, Ordering::Relaxed) + 1, jobs.len()));
        object
    };
    progress("compiling code");
    // Collected in two steps, so that the error reported is always that of the first bad module.
    jobs.par_iter().with_max_len(1).map(compile).collect::<Vec<_>>().into_iter().collect()
}

/// The weights go last, so that their size never comes between code and anything that it reaches with 32 bits.
fn shared_script(exports: &[(&str, String)], is_huge: bool) -> String {
    let (mut aliases, mut globals) = (String::new(), String::new());
    for (plain, public) in exports {
        globals += &format!("{plain}; ");
        if plain != public {
            globals += &format!("{public}; ");
            aliases += &format!("{public} = {plain};\n");
        }
    }
    // The file's contents end where .bss starts. Any other place in a huge page would take padding to reach.
    let place = format!("ALIGN(., {HUGE_PAGE}) + ALIGN(ADDR(.bss) % {HUGE_PAGE}, ALIGNOF({WEIGHTS_SECTION}))");
    let place = if is_huge { &place } else { "" };
    format!(
        "{aliases}VERSION {{ {{ global: {globals}local: *; }}; }}\n\
         SECTIONS {{ {WEIGHTS_SECTION} {place} : {{ KEEP(*({WEIGHTS_SECTION})) }} }} INSERT AFTER .bss;\n"
    )
}
