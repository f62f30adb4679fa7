//! The type indices and small layouts of tvm-ffi's `c_api.h`.

use alloc::{boxed::Box, vec::Vec};
pub use wootz_abi::type_index::*;

/// The longest string that fits in a value, leaving room for a NUL.
pub const SMALL_LENGTH: usize = 7;

/// A pointer and a length: the body of a Str, Bytes or Shape, and the start of an Error's.
#[repr(C)]
pub struct Span<T> {
    pub data: *const T,
    pub len: usize,
}

impl<T> Span<T> {
    /// # Safety
    /// Unless `len` is 0, `data` must point to `len` items that stay unchanged for `'a`.
    #[inline]
    pub unsafe fn items<'a>(&self) -> &'a [T] {
        if self.len == 0 {
            return &[]; // C may pass null here, and a slice must never be null.
        }
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(self.data, self.len) }
    }
}

/// A span that owns its bytes. A NUL follows them, as C expects.
#[repr(transparent)]
pub struct OwnedBytes(Span<u8>);

// SAFETY: the bytes are owned and never change.
unsafe impl Send for OwnedBytes {}
// SAFETY: as above.
unsafe impl Sync for OwnedBytes {}

impl OwnedBytes {
    pub fn new(bytes: &[u8]) -> Self {
        let terminated: Vec<u8> = [bytes, &[0]].concat();
        Self(Span { data: Box::into_raw(terminated.into_boxed_slice()).cast(), len: bytes.len() })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes live as long as `self`.
        unsafe { self.0.items() }
    }
}

impl Drop for OwnedBytes {
    fn drop(&mut self) {
        let terminated = core::ptr::slice_from_raw_parts_mut(self.0.data.cast_mut(), self.0.len + 1);
        // SAFETY: this is the box that `new` leaked.
        drop(unsafe { Box::from_raw(terminated) });
    }
}
