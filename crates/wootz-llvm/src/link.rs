//! Links generated code, support code and weights into a shared library, an object or an archive.
//!
//! Invariants: the output is replaced in one step, so a failure leaves an earlier file as it was, and a process that
//! has it loaded is not disturbed. No path, time or thread order reaches the bytes.

use crate::{
    Architecture, Container, Cpu, Error, Packaging,
    elf::{self, DATA_SYMBOLS, WeightLayout},
    freestanding,
    imports::imports,
    lookup,
    platform::{Platform, support_object},
    recent, relocatable, toolchain,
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

/// Writes the shared library to `output`, telling `progress` what it is doing.
pub fn link_library(parts: LibraryParts<'_>, output: &Path, progress: &(dyn Fn(&str) + Sync)) -> Result<(), Error> {
    link(parts, Packaging::default(), output, progress)
}

/// As [`link_library`], to any kind of file.
pub(crate) fn link(
    parts: LibraryParts<'_>,
    packaging: Packaging<'_>,
    output: &Path,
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
        elf::write_data_object(&data, architecture, &encoded, &descriptor.weights, &layout, write_weight)
    });
    let (objects, support) = (objects?, support?);
    written.map_err(cannot_write)?;

    if packaging.freestanding {
        freestanding::check(&objects[..versions.iter().map(|version| version.modules.len()).sum()])?;
    }

    progress("linking");
    let objects: Vec<&[u8]> = objects.iter().map(Vec::as_slice).chain([&*support]).collect();
    let workshop = tempfile::Builder::new().prefix(".wootz-").tempdir_in(folder).map_err(cannot_write)?;
    let (exports, linked) = (packaging.exports(), workshop.path().join(LINKED));
    if is_shared {
        let arguments = shared_inputs(workshop.path(), architecture, &objects, &exports, huge_bytes > 0, cannot_write)?;
        run_lld(lld, workshop.path(), &arguments, Some(data))?;
    } else {
        imports(architecture, objects.iter().copied(), &DATA_SYMBOLS)?;
        let arguments = object_inputs(workshop.path(), &objects, packaging).map_err(cannot_write)?;
        run_lld(lld, workshop.path(), &arguments, Some(data))?;
        finish_object(&linked, packaging, cannot_write)?;
    }
    if huge_bytes > 0 {
        rewrite_in_huge_pages(&linked).map_err(cannot_write)?;
    }
    fs::rename(linked, output).map_err(cannot_write)
}

/// Turns what lld has merged into the file that `packaging` asks for, in place.
fn finish_object(
    path: &Path,
    packaging: Packaging<'_>,
    cannot_write: impl Fn(io::Error) -> Error,
) -> Result<(), Error> {
    let mut object = File::options().read(true).write(true).open(path).map_err(&cannot_write)?;
    let exports = packaging.exports();
    let needed = relocatable::seal(&object, &exports).map_err(&cannot_write)?;
    let is_lacking = |name: &&String| packaging.freestanding && !freestanding::IMPORTS.contains(&name.as_str());
    if let Some(name) = needed.iter().find(is_lacking) {
        return Err(Error::Link(format!("the support code of a freestanding object needs {name}")));
    }
    if packaging.container == Container::Archive {
        let symbols = Vec::from_iter(exports.iter().map(|(_, public)| public.as_str()));
        let mut archive = fs::remove_file(path).and_then(|()| File::create_new(path)).map_err(&cannot_write)?;
        relocatable::write_archive(&mut archive, &mut object, &symbols).map_err(cannot_write)?;
    }
    Ok(())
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
    let exports = Vec::from_iter(lookup::EXPORTS.iter().map(|&name| (name, name.into())));
    let arguments = shared_inputs(workshop.path(), Architecture::HOST, &[object], &exports, false, cannot_write)?;
    run_lld(toolchain::lld()?, workshop.path(), &arguments, None)?;
    fs::read(workshop.path().join(LINKED)).map_err(cannot_write)
}

pub(crate) fn require_supported_host() -> Result<(), Error> {
    match cfg!(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_os = "linux")) {
        true => Ok(()),
        false => Err(Error::Toolchain("wootz makes native code on x86-64 and AArch64 Linux only".into())),
    }
}

/// Writes the script, the objects and stand-ins for what they import, and returns lld's arguments for a shared library.
fn shared_inputs(
    workshop: &Path,
    architecture: Architecture,
    objects: &[&[u8]],
    exports: &[(&str, String)],
    is_huge: bool,
    cannot_write: impl Fn(io::Error) -> Error,
) -> Result<Vec<String>, Error> {
    let options = ["-shared", "-zdefs", "-znow", "-znoexecstack", "-Bsymbolic", "--gc-sections", "--eh-frame-hdr"];
    let options = options.iter().chain(Platform::of(architecture).linker_options);
    let mut arguments = Vec::from_iter(options.map(ToString::to_string));
    // Kernels keep their symbols, for profilers. Those inside support code would take 10 kB.
    arguments.push("--discard-all".into());
    // A huge page needs an address and a position in the file that are aligned alike.
    arguments.extend(is_huge.then(|| format!("-zmax-page-size={HUGE_PAGE}")));
    arguments.extend(write_objects(workshop, objects).map_err(&cannot_write)?);
    let libraries = imports(architecture, objects.iter().copied(), &DATA_SYMBOLS)?;
    for library in libraries.iter().filter(|library| !library.functions.is_empty()) {
        let stub = elf::stub_library(library).map_err(|error| Error::Link(error.to_string()))?;
        fs::write(workshop.join(library.soname), stub).map_err(&cannot_write)?;
        arguments.push(library.soname.into());
    }
    fs::write(workshop.join(SCRIPT), shared_script(exports, is_huge)).map_err(cannot_write)?;
    Ok(arguments)
}

/// Writes the script and the objects, and returns lld's arguments for merging them into one.
fn object_inputs(workshop: &Path, objects: &[&[u8]], packaging: Packaging<'_>) -> io::Result<Vec<String>> {
    let mut arguments = Vec::from(["--relocatable", "--force-group-allocation"].map(String::from));
    // Unwinding tables would keep all that they describe, so a hosted object leaves unused code to the final link.
    let unwinding = if packaging.freestanding { "*(.eh_frame)" } else { "" };
    if packaging.freestanding {
        arguments.extend(packaging.exports().iter().map(|(plain, _)| format!("--undefined={plain}")));
        arguments.push("--gc-sections".into());
    }
    // The first holds numbers of symbols, which are about to change.
    fs::write(workshop.join(SCRIPT), format!("SECTIONS {{ /DISCARD/ : {{ *(.llvm_addrsig) {unwinding} }} }}\n"))?;
    Ok([arguments, write_objects(workshop, objects)?].concat())
}

/// Returns their names.
fn write_objects(workshop: &Path, objects: &[&[u8]]) -> io::Result<Vec<String>> {
    let named = objects.iter().enumerate().map(|(index, object)| (format!("{index}.o"), object));
    named.map(|(name, object)| fs::write(workshop.join(&name), object).map(|()| name)).collect()
}

/// The CPU for code that may run before any check.
pub(crate) const BASELINE: Cpu<'_> = Cpu::baseline(Architecture::HOST);
const HUGE_PAGE: u64 = 2 << 20;
/// Weights of this size outrun the CPU's cache of address translations, and kernels that stream them stall on each page.
const MIN_HUGE_BYTES: u64 = 8 << 20;
/// Code reaches a program's data with 32 bits, and there the weights come between the two.
const MAX_OBJECT_WEIGHT_BYTES: u64 = 2_000_000_000;
const SCRIPT: &str = "script.ld";
const LINKED: &str = "linked";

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

fn run_lld(lld: &Path, workshop: &Path, arguments: &[String], data: Option<File>) -> Result<(), Error> {
    let mut command = Command::new(lld);
    command.current_dir(workshop).args(["-flavor", "gnu", "-o", LINKED, "-T", SCRIPT, "--strip-debug"]);
    if let Some(data) = data {
        // The data object has no name, so lld opens it through its standard input.
        command.arg("/proc/self/fd/0").stdin(data);
    }
    command.args(arguments);
    let result =
        command.output().map_err(|error| Error::Toolchain(format!("cannot run {}: {error}", lld.display())))?;
    if !result.status.success() {
        let said = String::from_utf8_lossy(&result.stderr);
        return Err(Error::Link(format!("{} ended with {}\n{said}", lld.display(), result.status).trim_end().into()));
    }
    Ok(())
}
