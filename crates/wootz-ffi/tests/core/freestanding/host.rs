//! What firmware supplies: an allocator, a panic handler and an entry.

#![no_std]

#[cfg(link_std)]
extern crate std;

use core::{
    alloc::{GlobalAlloc, Layout},
    ffi::c_void,
};
use plugin as _;
use wootz_ffi::{Error, Function, RawValue, argument, registry};

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
    safe fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
    fn free(address: *mut u8);
}

struct Libc;

// SAFETY: it forwards to the C allocator.
unsafe impl GlobalAlloc for Libc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        aligned_alloc(layout.align(), layout.pad_to_align().size())
    }

    unsafe fn dealloc(&self, address: *mut u8, _: Layout) {
        // SAFETY: it came from `alloc`.
        unsafe { free(address) }
    }
}

#[global_allocator]
static ALLOCATOR: Libc = Libc;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// The precompiled `alloc` names this, though nothing unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> ! {
    abort()
}

/// `(name, arguments...)`. An error is raised, taken again, and returned as the result.
#[unsafe(no_mangle)]
unsafe extern "C" fn call_global(_: *mut c_void, args: *const RawValue, count: i32, result: *mut RawValue) -> i32 {
    let dispatch = Function::from_packed(|args| registry::get(argument(args, 0)?)?.call(&args[1..]));
    let (entry, handle) = dispatch.as_raw();
    // SAFETY: the caller follows the ABI.
    unsafe {
        if entry(handle, args, count, result) != 0 {
            *result = wootz_ffi::Value::from(Error::take_raised()).into_raw();
        }
    }
    0
}
