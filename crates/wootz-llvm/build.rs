//! Records where the Rust toolchain is, since it holds an LLVM and an lld that wootz can use.

use std::{env, process::Command};

fn main() {
    let rustc = env::var_os("RUSTC").expect("cargo sets RUSTC");
    let output = Command::new(rustc).args(["--print", "sysroot"]).output().expect("rustc starts");
    println!("cargo::rustc-env=WOOTZ_BUILD_SYSROOT={}", String::from_utf8_lossy(&output.stdout).trim());
    println!("cargo::rustc-env=WOOTZ_BUILD_HOST={}", env::var("HOST").expect("cargo sets HOST"));
    println!("cargo::rerun-if-changed=build.rs");
}
