//! Names the shared library, and keeps it loaded: objects and loaded modules point into it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwootz.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
