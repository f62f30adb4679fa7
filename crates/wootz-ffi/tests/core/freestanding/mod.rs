//! Builds the crate without `std` into a shared library that has its own panic handler, and runs it.
//!
//! If anything linked `std`, its panic handler would clash with the library's. The library also shows that start-up
//! registration works from another crate and inside a `cdylib`.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    path::Path,
    process::{Command, Output},
};
use wootz_ffi::*;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

fn rustc(folder: &Path, name: &str, source: &str, uses: &[&str], options: &[&str]) -> Output {
    Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args([source, "--crate-name", name, "--edition=2024", "-Cpanic=abort"])
        .args(["--out-dir".as_ref(), folder, "-L".as_ref(), folder])
        .args(uses.iter().flat_map(|name| ["--extern", name]))
        .args(options)
        .output()
        .expect("rustc should run")
}

#[test]
fn the_core_runs_without_std() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (host, host_uses) = ("tests/core/freestanding/host.rs", &["wootz_ffi", "plugin"][..]);
    for (name, source, uses, crate_type) in [
        ("wootz_abi", "../wootz-abi/src/lib.rs", &[][..], "--crate-type=rlib"),
        ("wootz_ffi", "src/lib.rs", &["wootz_abi"], "--crate-type=rlib"),
        ("plugin", "tests/core/freestanding/plugin.rs", &["wootz_ffi"], "--crate-type=rlib"),
        ("host", host, host_uses, "--crate-type=cdylib"),
    ] {
        let output = rustc(folder, name, source, uses, &[crate_type]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let with_std = rustc(folder, "host", host, host_uses, &["--crate-type=cdylib", "--cfg=link_std"]);
    assert!(String::from_utf8_lossy(&with_std.stderr).contains("duplicate lang item `panic_impl`"));

    const RTLD_NOW: c_int = 2;
    let path = CString::new(folder.join("libhost.so").into_os_string().into_encoded_bytes()).unwrap();
    // SAFETY: `host.rs` defines `call_global` as a packed function, and the library is never closed.
    let call_global = unsafe {
        let library = dlopen(path.as_ptr(), RTLD_NOW);
        assert!(!library.is_null());
        let entry = std::mem::transmute::<*mut c_void, Option<PackedFunction>>(dlsym(library, c"call_global".as_ptr()));
        Function::from_raw(entry.unwrap(), std::ptr::null_mut(), ())
    };

    let point = call_packed!(call_global, "plugin.point", Array::from([3, 4])).unwrap();
    assert_eq!(point.get::<Object>().unwrap().type_key(), "foreign object");
    assert_eq!(call_packed!(call_global, "plugin.total", point).unwrap().get::<i64>().unwrap(), 7);
    let error: Error = call_packed!(call_global, "plugin.total", 1).unwrap().get().unwrap();
    assert_eq!(format!("{error:?}"), "TypeError: argument 0: expected plugin.Point, but it is an int");
    assert!(!registry::contains("plugin.total"));
}
