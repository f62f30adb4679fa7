//! Builds a wheel that needs no Rust: the Python package, with the Rust toolchain's libLLVM and lld added.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Result,
    setup::{self, root, run},
};

const LLVM_LICENCE: &str = "Apache-2.0 WITH LLVM-exception AND NCSA";
/// The texts of that licence, as the toolchain names them.
const LLVM_LICENCE_FILES: [&str; 3] = ["Apache-2.0.txt", "LLVM-exception.txt", "NCSA.txt"];

/// Leaves the wheel in `target/wheels`.
pub fn build(options: &[OsString]) -> Result {
    let profile = match options {
        [] => "release",
        [option] if option == "--debug" => "dev",
        _ => return Err("the only option of `wheel` is --debug".into()),
    };
    let toolchain = Toolchain::find()?;
    let interpreter = setup::install("python-wheel", "wheel")?;
    let tool = |name: &str| {
        let mut command = Command::new(interpreter.with_file_name(name));
        command.current_dir(root());
        command
    };
    let (workshop, wheels) = (setup::scratch().join("wheel"), setup::target().join("wheels"));
    if workshop.exists() {
        fs::remove_dir_all(&workshop)?;
    }
    let (bare, unpacked) = (workshop.join("bare"), workshop.join("unpacked"));
    run(tool("maturin").args(["build", "--locked", "--strip", "--profile", profile, "--out"]).arg(&bare))?;
    run(tool("wheel").arg("unpack").arg(only(&bare, |_| true)?).arg("--dest").arg(&unpacked))?;
    let contents = only(&unpacked, |_| true)?;
    toolchain.add_programs(&contents.join("wootz/_llvm"))?;
    toolchain.add_licence(&only(&contents, |name| name.ends_with(".dist-info"))?)?;
    fs::create_dir_all(&wheels)?;
    run(tool("wheel").arg("pack").arg(contents).arg("--dest-dir").arg(wheels))?;
    Ok(fs::remove_dir_all(workshop)?)
}

/// Installs the last commit in every way that the README gives. One target folder serves them all.
pub fn test_installing(arguments: &[OsString]) -> Result {
    let mut python = setup::python("test")?;
    python.current_dir(root()).env("CARGO_TARGET_DIR", setup::scratch().join("install"));
    run(python.args(["-m", "pytest", "tests/install"]).args(arguments))
}

struct Toolchain {
    llvm: PathBuf,
    lld: PathBuf,
    licences: PathBuf,
    version: String,
}

impl Toolchain {
    fn find() -> Result<Toolchain> {
        let sysroot = PathBuf::from(rustc(&["--print", "sysroot"])?);
        let lld = sysroot.join("lib/rustlib").join(rustc(&["--print", "host-tuple"])?).join("bin/rust-lld");
        let llvm = only(&sysroot.join("lib"), |name| name.starts_with("libLLVM.so."))
            .map_err(|why| format!("{why}\nthe wheel takes libLLVM from a toolchain that rustup installed"))?;
        Ok(Toolchain { llvm, lld, licences: sysroot.join("share/doc/rust/licenses"), version: rustc(&["--version"])? })
    }

    /// lld needs libLLVM, and looks for it in `../lib`.
    fn add_programs(&self, folder: &Path) -> Result {
        copy_into(&folder.join("lib"), &self.llvm)?;
        copy_into(&folder.join("bin"), &self.lld)
    }

    fn add_licence(&self, dist_info: &Path) -> Result {
        let folder = dist_info.join("licenses/llvm");
        LLVM_LICENCE_FILES.iter().try_for_each(|name| copy_into(&folder, &self.licences.join(name)))?;
        let notice = format!(
            "wootz/_llvm holds libLLVM and lld of the LLVM Project (https://llvm.org), unchanged from the binaries\n\
             that come with {}.\n\
             Their source is at https://github.com/rust-lang/llvm-project.\n\n\
             Licence: {LLVM_LICENCE}\n\
             Copyright 2003-2019 University of Illinois at Urbana-Champaign, and the LLVM Project's contributors\n\
             Copyright 2010 Apple Inc.\n",
            self.version
        );
        fs::write(folder.join("NOTICE.txt"), notice)?;

        let metadata = fs::read_to_string(dist_info.join("METADATA"))?;
        let (before, rest) = metadata.split_once("License-Expression: ").ok_or("the wheel names no licence")?;
        let (ours, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let files = LLVM_LICENCE_FILES.iter().chain(&["NOTICE.txt"]);
        let files: String = files.map(|name| format!("License-File: llvm/{name}\n")).collect();
        let metadata = format!("{before}License-Expression: ({ours}) AND {LLVM_LICENCE}\n{files}{after}");
        Ok(fs::write(dist_info.join("METADATA"), metadata)?)
    }
}

fn rustc(arguments: &[&str]) -> Result<String> {
    let output = Command::new("rustc").current_dir(root()).args(arguments).output();
    Ok(String::from_utf8(output.map_err(|why| format!("cannot start rustc: {why}"))?.stdout)?.trim().into())
}

/// The one entry of `folder` whose name `is_wanted`.
fn only(folder: &Path, is_wanted: fn(&str) -> bool) -> Result<PathBuf> {
    let entries = fs::read_dir(folder).map_err(|why| format!("cannot read {}: {why}", folder.display()))?;
    let found: Vec<_> = entries.flatten().filter(|entry| is_wanted(&entry.file_name().to_string_lossy())).collect();
    match &found[..] {
        [entry] => Ok(entry.path()),
        _ => Err(format!("expected one match in {}, but found {}", folder.display(), found.len()).into()),
    }
}

fn copy_into(folder: &Path, file: &Path) -> Result {
    fs::create_dir_all(folder)?;
    let copied = fs::copy(file, folder.join(file.file_name().expect("the path ends in a name")));
    copied.map(drop).map_err(|why| format!("cannot copy {}: {why}", file.display()).into())
}
