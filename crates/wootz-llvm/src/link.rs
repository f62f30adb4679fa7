//! Links generated code, support code and weights into a shared library.
//!
//! Invariants: the output is replaced in one step, so a failure leaves an earlier file as it was, and a process that
//! has it loaded is not disturbed. No path, time or thread order reaches the bytes.

use crate::{
    Architecture, Cpu, Error, codegen,
    elf::{self, DATA_SYMBOLS, WeightLayout},
    imports::imports,
    lookup,
    platform::{Platform, support_object},
    toolchain,
    versions::{self, Version},
};
use rayon::prelude::*;
use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
    process::Command,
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

/// Writes the library to `output`, telling `progress` what it is doing.
pub fn link_library(parts: LibraryParts<'_>, output: &Path, progress: &(dyn Fn(&str) + Sync)) -> Result<(), Error> {
    let LibraryParts { versions, passes, descriptor, write_weight } = parts;
    require_supported_host()?;
    let architecture = versions.first().ok_or_else(|| Error::Link("there is no code".into()))?.cpu.architecture;
    if !descriptor.is_consistent() {
        return Err(Error::Link("the signature has a dimension that no input determines".into()));
    }
    let encoded = descriptor.encode().ok_or_else(|| Error::Link("the model's names take 4 GiB or more".into()))?;
    let layout = WeightLayout::new(&descriptor.weights).map_err(Error::Link)?;
    let lld = toolchain::lld()?;

    let cannot_write = |cause| Error::Write { path: output.into(), cause };
    if fs::metadata(output).is_ok_and(|existing| !existing.is_file()) {
        return Err(cannot_write(io::Error::other("it exists, and is not a regular file")));
    }
    // Temporary files go beside the output: a rename cannot cross file systems, and /tmp may be too small for weights.
    let folder = output.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::metadata(folder).map_err(cannot_write)?;
    // This one has no name, so it vanishes even if the process is killed.
    let data = tempfile::tempfile_in(folder).map_err(cannot_write)?;

    let huge_bytes = if layout.bytes() >= MIN_HUGE_BYTES { layout.bytes() } else { 0 };
    let lookup = lookup::module(&descriptor.weights)
        + &format!(
            "@wootz_weights = external hidden constant i8\n@wootz_huge_bytes = hidden constant i64 {huge_bytes}"
        );
    let (mut objects, mut support) = (Ok(Vec::new()), Ok(Default::default()));
    let written = rayon::in_place_scope(|scope| {
        scope.spawn(|_| support = support_object(architecture, wootz_support::OBJECT, wootz_support::LLVM_IR));
        scope.spawn(|_| objects = compile_modules(architecture, versions, &lookup, passes, progress));
        elf::write_data_object(&data, architecture, &encoded, &descriptor.weights, &layout, write_weight)
    });
    let (objects, support) = (objects?, support?);
    written.map_err(cannot_write)?;

    progress("linking");
    let objects: Vec<&[u8]> = objects.iter().map(Vec::as_slice).chain([&*support]).collect();
    let workshop = tempfile::Builder::new().prefix(".wootz-").tempdir_in(folder).map_err(cannot_write)?;
    let exports = [wootz_support::EXPORTS, lookup::EXPORTS].concat();
    let inputs = write_inputs(workshop.path(), architecture, &objects, &exports, cannot_write)?;
    run_lld(lld, workshop.path(), &inputs, Some(data), huge_bytes > 0)?;
    let linked = workshop.path().join(LINKED);
    if huge_bytes > 0 {
        rewrite_in_huge_pages(&linked).map_err(cannot_write)?;
    }
    fs::rename(linked, output).map_err(cannot_write)
}

/// The page cache holds a file in pieces no larger than those that it was written in, and lld writes small ones.
fn rewrite_in_huge_pages(path: &Path) -> io::Result<()> {
    let mut old = File::open(path)?;
    fs::remove_file(path)?;
    let (mut new, mut page) = (File::create_new(path)?, Vec::new());
    while (&mut old).take(HUGE_PAGE).read_to_end(&mut page)? > 0 {
        new.write_all(&page)?;
        page.clear();
    }
    new.set_permissions(old.metadata()?.permissions())
}

/// Links an object that holds the look-up of weights and all that it refers to, and returns the library's bytes.
pub(crate) fn link_lookup(object: &[u8]) -> Result<Vec<u8>, Error> {
    let cannot_write = |cause| Error::Write { path: env::temp_dir(), cause };
    let workshop = tempfile::tempdir().map_err(cannot_write)?;
    let inputs = write_inputs(workshop.path(), Architecture::HOST, &[object], lookup::EXPORTS, cannot_write)?;
    run_lld(toolchain::lld()?, workshop.path(), &inputs, None, false)?;
    fs::read(workshop.path().join(LINKED)).map_err(cannot_write)
}

pub(crate) fn require_supported_host() -> Result<(), Error> {
    match cfg!(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_os = "linux")) {
        true => Ok(()),
        false => Err(Error::Toolchain("wootz makes native code on x86-64 and AArch64 Linux only".into())),
    }
}

/// Writes the script, the objects and stand-ins for what they import, and returns lld's arguments for all but the script.
fn write_inputs(
    workshop: &Path,
    architecture: Architecture,
    objects: &[&[u8]],
    exports: &[&str],
    cannot_write: impl Fn(io::Error) -> Error,
) -> Result<Vec<String>, Error> {
    let mut inputs = Vec::from_iter(Platform::of(architecture).linker_options.iter().map(ToString::to_string));
    let mut add_input = |name: String, bytes: &[u8]| {
        let written = fs::write(workshop.join(&name), bytes);
        inputs.push(name);
        written.map_err(&cannot_write)
    };
    for (index, object) in objects.iter().enumerate() {
        add_input(format!("{index}.o"), object)?;
    }
    let libraries = imports(architecture, objects.iter().copied(), &DATA_SYMBOLS)?;
    for library in libraries.iter().filter(|library| !library.functions.is_empty()) {
        add_input(library.soname.into(), &elf::stub_library(library).map_err(|error| Error::Link(error.to_string()))?)?;
    }
    fs::write(workshop.join(SCRIPT), linker_script(exports)).map_err(cannot_write)?;
    Ok(inputs)
}

/// The CPU for code that may run before any check.
pub(crate) const BASELINE: Cpu<'_> = Cpu::baseline(Architecture::HOST);
const HUGE_PAGE: u64 = 2 << 20;
/// Weights of this size outrun the CPU's cache of address translations, and kernels that stream them stall on each page.
const MIN_HUGE_BYTES: u64 = 8 << 20;
const SCRIPT: &str = "script.ld";
const LINKED: &str = "linked";

fn compile_modules(
    architecture: Architecture,
    versions: &[Version],
    lookup: &str,
    passes: &str,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Vec<Vec<u8>>, Error> {
    // These may be called before any check, so they too are compiled for the baseline CPU.
    let choice = versions::module(versions)?;
    let helpers = [Platform::of(architecture).helpers, lookup, &choice].map(|ir| (ir, Cpu::baseline(architecture), ""));
    let modules =
        versions.iter().flat_map(|version| version.modules.iter().map(|ir| (ir.as_str(), version.cpu, passes)));
    let jobs: Vec<_> = modules.chain(helpers).collect();
    let done = AtomicUsize::new(0);
    let compile = |&(ir, cpu, passes)| {
        let object = codegen::object(ir, cpu, passes);
        progress(&format!("compiling code ({} of {})", done.fetch_add(1, Ordering::Relaxed) + 1, jobs.len()));
        object
    };
    progress("compiling code");
    // Collected in two steps, so that the error reported is always that of the first bad module.
    jobs.par_iter().with_max_len(1).map(compile).collect::<Vec<_>>().into_iter().collect()
}

/// The weights go last, so that their size never comes between code and anything that it reaches with 32 bits.
fn linker_script(exports: &[&str]) -> String {
    let exports = exports.join("; ");
    format!(
        "VERSION {{ {{ global: {exports}; local: *; }}; }}\n\
         SECTIONS {{ {WEIGHTS_SECTION} : {{ KEEP(*({WEIGHTS_SECTION})) }} }} INSERT AFTER .bss;\n"
    )
}

fn run_lld(lld: &Path, workshop: &Path, inputs: &[String], data: Option<File>, is_huge: bool) -> Result<(), Error> {
    let mut command = Command::new(lld);
    command.current_dir(workshop).args(["-flavor", "gnu", "-shared", "-o", LINKED, "-T", SCRIPT]);
    command.args(["-z", "defs", "-z", "now", "-z", "noexecstack", "-Bsymbolic"]);
    command.args(["--gc-sections", "--strip-debug", "--eh-frame-hdr"]);
    if is_huge {
        // A huge page needs an address and a position in the file that are aligned alike.
        command.args(["-z", &format!("max-page-size={HUGE_PAGE}")]);
    }
    if let Some(data) = data {
        // The data object has no name, so lld opens it through its standard input.
        command.arg("/proc/self/fd/0").stdin(data);
    }
    command.args(inputs);
    let result =
        command.output().map_err(|error| Error::Toolchain(format!("cannot run {}: {error}", lld.display())))?;
    if !result.status.success() {
        let said = String::from_utf8_lossy(&result.stderr);
        return Err(Error::Link(format!("{} ended with {}\n{said}", lld.display(), result.status).trim_end().into()));
    }
    Ok(())
}
