//! Finds libLLVM and lld, once for the process.
//!
//! The order is: `WOOTZ_LLVM` and `WOOTZ_LLD`; those that came with the Python package; beside the running program; the
//! Rust toolchain that built it, then the current one; the system. The first two are obeyed or refused, never passed
//! over.

use crate::Error;
use libloading::Library;
use std::{
    env,
    error::Error as _,
    ffi::c_uint,
    fs, iter,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, OnceLock},
};

/// The oldest LLVM that accepts the IR that wootz prints: that of the oldest Rust that builds wootz.
const OLDEST: u32 = 22;
/// Systems put the version in the file's name, so these are tried.
const SYSTEM_VERSIONS: std::ops::Range<u32> = OLDEST..OLDEST + 10;

static BUNDLE: OnceLock<PathBuf> = OnceLock::new();

/// Takes libLLVM from `folder/lib` and lld from `folder/bin`. Only a process's first call counts, before any compile.
pub fn use_bundled_toolchain(folder: PathBuf) {
    BUNDLE.get_or_init(|| folder);
}

/// Opens libLLVM, or says what to install.
pub fn open_llvm() -> Result<Library, String> {
    if let Some(path) = setting("WOOTZ_LLVM") {
        return open_if_recent(&path)
            .map_err(|why| format!("WOOTZ_LLVM is {}, which is unusable: {why}", path.display()));
    }
    if let Some(folder) = BUNDLE.get().map(|bundle| bundle.join("lib")) {
        let file = llvm_files(folder.clone()).pop().ok_or("it is missing; install wootz again".into());
        return file
            .and_then(|path| open_if_recent(&path))
            .map_err(|why| format!("the libLLVM in {} is unusable: {why}", folder.display()));
    }
    let folders = program_folder().into_iter().chain(sysroots().map(|sysroot| sysroot.join("lib")));
    let system = SYSTEM_VERSIONS.flat_map(|major| [format!("libLLVM.so.{major}.1"), format!("libLLVM-{major}.so")]);
    let mut candidates = folders.flat_map(llvm_files).chain(system.map(PathBuf::from));
    candidates.find_map(|path| open_if_recent(&path).ok()).ok_or_else(|| {
        format!(
            "cannot find LLVM {OLDEST} or newer: install Rust with rustup, or the package libllvm{OLDEST}, \
             or set WOOTZ_LLVM to the path of a libLLVM.so"
        )
    })
}

/// The absolute path of lld.
pub fn lld() -> Result<&'static Path, Error> {
    static LLD: LazyLock<Result<PathBuf, String>> = LazyLock::new(find_lld);
    LLD.as_deref().map_err(|why| Error::Toolchain(why.clone()))
}

fn find_lld() -> Result<PathBuf, String> {
    let existing = |path: PathBuf| std::path::absolute(path).ok().filter(|path| path.is_file());
    if let Some(path) = setting("WOOTZ_LLD") {
        return existing(path.clone()).ok_or_else(|| format!("WOOTZ_LLD is {}, which is not a file", path.display()));
    }
    if let Some(path) = BUNDLE.get().map(|bundle| bundle.join("bin/rust-lld")) {
        return existing(path.clone()).ok_or_else(|| format!("{} is missing; install wootz again", path.display()));
    }
    let tools = |sysroot: PathBuf| sysroot.join("lib/rustlib").join(env!("WOOTZ_BUILD_HOST")).join("bin");
    let search_path = env::var_os("PATH").unwrap_or_default();
    let system = env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    let folders = program_folder().into_iter().chain(sysroots().map(tools)).chain(system);
    let versioned = SYSTEM_VERSIONS.map(|major| format!("ld.lld-{major}"));
    let names: Vec<_> = iter::once("rust-lld".into()).chain(versioned).chain(["ld.lld".into()]).collect();
    folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))).find_map(existing).ok_or_else(|| {
        format!("cannot find lld: install Rust with rustup, or the package lld-{OLDEST}, or set WOOTZ_LLD to its path")
    })
}

fn setting(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn program_folder() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.into())
}

/// Runs `rustc` only if the search gets that far.
fn sysroots() -> impl Iterator<Item = PathBuf> {
    let current = || {
        let output = Command::new("rustc").args(["--print", "sysroot"]).output().ok()?;
        Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|path| path.is_absolute())
    };
    iter::once(PathBuf::from(env!("WOOTZ_BUILD_SYSROOT"))).chain(iter::once_with(current).flatten())
}

fn llvm_files(folder: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"libLLVM"));
    let mut files: Vec<_> = named.map(|entry| entry.path()).collect();
    files.sort_by(|a, b| b.cmp(a));
    files
}

fn open_if_recent(path: &Path) -> Result<Library, String> {
    let explain = |error: libloading::Error| error.source().map_or(error.to_string(), ToString::to_string);
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: the user's installation vouches for the file, and the function has this type in `llvm-c/Core.h`.
    let library = unsafe {
        let library = Library::new(path).map_err(explain)?;
        type GetVersion = unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint);
        library.get::<GetVersion>(b"LLVMGetVersion").map_err(explain)?(&mut major, &mut minor, &mut patch);
        library
    };
    if major < OLDEST {
        return Err(format!("it is LLVM {major}.{minor}.{patch}, and wootz needs {OLDEST} or newer"));
    }
    Ok(library)
}
