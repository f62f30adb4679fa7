//! What is linked into every compiled model: argument checks, errors, workspaces and the thread pool.
//!
//! This crate is internal to wootz, and may change in any release. Depend on `wootz` instead.
//!
//! The build script compiles this crate a second time, with `cfg(wootz_library)`, into `OBJECT`. Cargo's own build
//! only carries that, and serves lints and unit tests. A third build adds `cfg(wootz_freestanding)`.
//!
//! Invariants: the code needs nothing but libc, and holds nothing specific to a CPU. It never panics, since a panic
//! would end the host's process. `generated.rs` describes its interface to generated code.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(any(not(wootz_library), wootz_freestanding), allow(dead_code))]

mod cache;
mod call;
mod check;
mod cores;
mod cpu;
mod external;
mod failure;
mod generated;
mod growth;
mod last_error;
mod memory;
mod objects;
mod packed;
mod pool;
mod run;
mod sine;
mod sort;
mod strided;
mod sys;
mod tvm_ffi;

/// This crate as one position-independent object file, for the baseline CPU of the host's architecture.
#[cfg(not(wootz_library))]
pub static OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/support.o"));

/// The LLVM module that [`OBJECT`] was made from. It compiles for other 64-bit Linux architectures too.
#[cfg(not(wootz_library))]
pub static LLVM_IR: &str = include_str!(concat!(env!("OUT_DIR"), "/support.ll"));

/// As [`OBJECT`], for a freestanding model: nothing that its exports reach uses the system.
#[cfg(not(wootz_library))]
pub static FREESTANDING_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/freestanding.o"));

/// The LLVM module that [`FREESTANDING_OBJECT`] was made from.
#[cfg(not(wootz_library))]
pub static FREESTANDING_LLVM_IR: &str = include_str!(concat!(env!("OUT_DIR"), "/freestanding.ll"));

/// The symbols that a freestanding model exports.
pub const FREESTANDING_EXPORTS: &[&str] = &["wootz_run"];

/// Whether there is a system to give threads and memory. Without one, a call has only what its context lends.
const HOSTED: bool = !cfg!(wootz_freestanding);

pub use call::measuring_bytes;

/// The symbols that a compiled library exports.
pub const EXPORTS: &[&str] = &["__tvm_ffi_main", "wootz_last_error", "wootz_run", "wootz_set_externals"];

/// Runs when the library is loaded. It asks that weights which are not in the page cache yet be read into huge pages.
#[cfg(wootz_library)]
extern "C" fn initialise() {
    unsafe extern "C" {
        static wootz_weights: u8;
        /// Zero if the weights are too small for huge pages.
        static wootz_huge_bytes: usize;
    }
    // SAFETY: wootz-llvm defines both, and starts the weights on a page. The advice changes no data.
    unsafe {
        if wootz_huge_bytes > 0 {
            sys::madvise((&raw const wootz_weights).cast_mut(), wootz_huge_bytes, sys::MADV_HUGEPAGE);
        }
    }
}

#[cfg(all(wootz_library, not(wootz_freestanding)))]
#[used]
#[unsafe(link_section = ".init_array")]
static INITIALISER: extern "C" fn() = initialise;

/// Runs when the library is unloaded, or the process exits. Other threads may still be inside a call at exit, so
/// each step leaves alone whatever is in use.
extern "C" fn finalise() {
    pool::stop();
    memory::release_idle();
    last_error::release_key();
}

#[cfg(all(wootz_library, not(wootz_freestanding)))]
#[used]
#[unsafe(link_section = ".fini_array")]
static FINALISER: extern "C" fn() = finalise;

#[cfg(wootz_library)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    sys::abort()
}
