//! Compiles this crate, with `core` and wootz-abi, into one optimised LLVM module and its object file.
//!
//! The user's `RUSTFLAGS` are left out on purpose: the result has to run on any CPU that a model is compiled for.

use std::{env, path::PathBuf, process::Command, thread};

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let out = PathBuf::from(variable("OUT_DIR"));
    let abi_source = PathBuf::from(variable("DEP_WOOTZ_ABI_SOURCE"));
    println!("cargo::rustc-check-cfg=cfg(wootz_library, wootz_freestanding)");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed={}", abi_source.display());

    // Sources are named relative to their own folder, so that no path of this build reaches a model.
    let rustc = |source: PathBuf, name: &str, arguments: &[&str]| {
        let mut command = Command::new(variable("RUSTC"));
        command.current_dir(&source).args(["lib.rs", "--crate-name", name, "--edition=2024"]);
        command.arg(format!("--remap-path-prefix={}={name}", source.display()));
        command.arg("--target").arg(variable("TARGET")).arg("--out-dir").arg(&out).arg("-L").arg(&out);
        command.args(["-Copt-level=2", "-Cpanic=abort", "-Ccodegen-units=1", "-Crelocation-model=pic"]);
        let status = command.args(arguments).status().expect("rustc starts");
        assert!(status.success(), "rustc could not compile {name}");
    };
    rustc(abi_source, "wootz_abi", &["--crate-type=rlib"]);
    // Without `link`, rustc skips link-time optimisation and leaves `core` out of the module.
    let whole_program = ["--crate-type=staticlib", "--emit=llvm-ir,obj,link", "-Clto=fat", "-Cstrip=debuginfo"];
    let source = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("src");
    let hosted = [&whole_program[..], &["--cfg=wootz_library", "--extern=wootz_abi"]].concat();
    thread::scope(|scope| {
        scope.spawn(|| rustc(source.clone(), "freestanding", &[&hosted[..], &["--cfg=wootz_freestanding"]].concat()));
        rustc(source.clone(), "support", &hosted);
    });
}
