//! Starts threads so that any shortage is an error.
//!
//! `std::thread` aborts if it cannot allocate its own records, which bypass the program's allocator, or a signal stack.

use std::{
    ffi::{CStr, c_void},
    io,
    mem::MaybeUninit,
    panic::{self, AssertUnwindSafe},
    ptr,
};

/// As for `std::thread`. External functions run on some of these threads, and musl would give them 128 kB.
const STACK_BYTES: usize = 2 << 20;

/// A thread that is yet to be joined. Dropping it does nothing, which is right in a forked child.
#[must_use]
pub struct Joinable(usize);

pub fn spawn<Body: FnOnce() + Send + 'static>(name: &'static CStr, body: Body) -> io::Result<Joinable> {
    extern "C" fn main<Body: FnOnce()>(start: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` has handed the box over.
        let (name, body) = *unsafe { Box::from_raw(start.cast::<(&CStr, Body)>()) };
        let _unnamed = rustix::thread::set_name(name);
        let _printed_already = panic::catch_unwind(AssertUnwindSafe(body));
        ptr::null_mut()
    }
    let start = Box::into_raw(Box::new((name, body)));
    let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: on Linux, setting up the attributes cannot fail. The box goes to the thread, or else is freed here.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES);
        let status = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), main::<Body>, start.cast());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        if status != 0 {
            drop(Box::from_raw(start));
            return Err(io::Error::from_raw_os_error(status));
        }
        Ok(Joinable(thread.assume_init() as usize))
    }
}

impl Joinable {
    /// # Safety
    /// This is the process that started the thread, and not a forked child of it.
    pub unsafe fn join(self) {
        // SAFETY: the thread is this process's, and is joined once.
        unsafe { libc::pthread_join(self.0 as libc::pthread_t, ptr::null_mut()) };
    }
}
