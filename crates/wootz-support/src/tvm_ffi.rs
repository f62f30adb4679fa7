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
    let (mut text, mut matched) = ([0u8; 1024], 0);
    // SAFETY: the strings end in NUL, the length is the buffer's, and the file is closed once.
    unsafe {
        let file = sys::fopen(c"/proc/self/maps".as_ptr(), c"re".as_ptr());
        if file.is_null() {
            return true;
        }
        while let length @ 1.. = sys::fread(text.as_mut_ptr().cast(), 1, text.len(), file) {
            matched = text.iter().take(length).fold(matched, |matched, byte| match NAME.get(matched) {
                None => matched,
                Some(next) if next == byte => matched + 1,
                Some(_) => usize::from(*byte == b'/'),
            });
        }
        sys::fclose(file);
    }
    matched == NAME.len()
}
