//! Keeps each thread's last message, for `wootz_last_error`. After a failure it is never empty.

use crate::{failure::copy_message, sys};
use core::{
    ffi::{CStr, c_char},
    sync::atomic::{AtomicBool, AtomicU32, Ordering::*},
};
use wootz_abi::MESSAGE_BYTES;

const NO_KEY: u32 = u32::MAX;
/// The pthread key of each thread's last message. It is made by the first failure.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
/// Whether some thread has failed and had no place for its message.
static WAS_LOST: AtomicBool = AtomicBool::new(false);

fn key() -> Option<u32> {
    let mut key = KEY.load(Acquire);
    if key != NO_KEY {
        return Some(key);
    }
    // SAFETY: the destructor is libc's, so it outlives this library. The loser of a race deletes a key never used.
    unsafe {
        if sys::pthread_key_create(&mut key, sys::free) != 0 {
            return None;
        }
        if let Err(winner) = KEY.compare_exchange(NO_KEY, key, AcqRel, Acquire) {
            sys::pthread_key_delete(key);
            key = winner;
        }
    }
    Some(key)
}

/// Makes `message` what [`wootz_last_error`] returns on this thread.
pub fn set(message: &CStr) {
    let Some(key) = key() else { return WAS_LOST.store(true, Relaxed) };
    // SAFETY: the key's value is null, or `MESSAGE_BYTES` from `malloc` that only this thread uses.
    unsafe {
        let mut buffer = sys::pthread_getspecific(key);
        if buffer.is_null() {
            buffer = sys::malloc(MESSAGE_BYTES);
            if buffer.is_null() || sys::pthread_setspecific(key, buffer) != 0 {
                WAS_LOST.store(true, Relaxed);
                return sys::free(buffer);
            }
        }
        copy_message(message, buffer.cast(), MESSAGE_BYTES);
    }
}

/// The message of this thread's most recent failure, or an empty string.
#[cfg_attr(all(wootz_library, not(wootz_freestanding)), unsafe(no_mangle))]
extern "C" fn wootz_last_error() -> *const c_char {
    let message = match KEY.load(Acquire) {
        NO_KEY => core::ptr::null_mut(),
        // SAFETY: the key was made by `pthread_key_create`.
        key => unsafe { sys::pthread_getspecific(key) },
    };
    match message.is_null() {
        false => message.cast(),
        true if WAS_LOST.load(Relaxed) => c"out of memory: there was no room for the message of a failure".as_ptr(),
        true => c"".as_ptr(),
    }
}

/// Gives the key back, since a process has few. The messages of other live threads cannot be reached, and stay.
pub fn release_key() {
    let key = KEY.swap(NO_KEY, AcqRel);
    if key != NO_KEY {
        // SAFETY: the key was made by `pthread_key_create`, and its value is null or from `malloc`.
        unsafe {
            sys::free(sys::pthread_getspecific(key));
            sys::pthread_key_delete(key);
        }
    }
}
