//! Tells dependent build scripts where this crate's sources are, as `DEP_WOOTZ_ABI_SOURCE`.

fn main() {
    let root = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets this");
    println!("cargo::metadata=source={root}/src");
    println!("cargo::rerun-if-changed=build.rs");
}
