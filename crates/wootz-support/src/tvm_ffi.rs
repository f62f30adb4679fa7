//! Finds tvm-ffi's own library, if the process has loaded it, globally or not.

use crate::sys;
use core::{
    ffi::{CStr, c_void},
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, Ordering::*},
};

/// A function of its C interface.
pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: a null handle searches the global symbols, and the other is never closed.
    let find = |library| NonNull::new(unsafe { sys::dlsym(library, name.as_ptr()) });
    find(ptr::null_mut()).or_else(|| find(library()?.as_ptr()))
}

fn library() -> Option<NonNull<c_void>> {
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    if FOUND.load(Acquire).is_null() && may_be_mapped() {
        // SAFETY: `RTLD_NOLOAD` runs no code.
        FOUND.store(unsafe { sys::dlopen(c"libtvm_ffi.so".as_ptr(), sys::RTLD_LAZY | sys::RTLD_NOLOAD) }, Release);
    }
    NonNull::new(FOUND.load(Acquire))
}

/// Asking glibc for a library that is not loaded makes it search the disk. If another thread forks meanwhile, the
/// child's loader can be left with a dangling pointer.
fn may_be_mapped() -> bool {
    const NAME: &[u8] = b"/libtvm_ffi.so";
    let Some(maps) = sys::File::open(c"/proc/self/maps") else { return true };
    let (mut buffer, mut matched) = ([0u8; 2048], 0);
    while let Some(text) = maps.read(&mut buffer) {
        matched = text.iter().fold(matched, |matched, byte| match NAME.get(matched) {
            None => matched,
            Some(next) if next == byte => matched + 1,
            Some(_) => usize::from(*byte == b'/'),
        });
    }
    matched == NAME.len()
}
