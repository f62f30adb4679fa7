//! What a library's look-up of weights returns, as `include/wootz_model.h` declares it.

use crate::DLTensor;
use core::ffi::c_char;

/// A weight in a library's read-only memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LinkedWeight {
    /// UTF-8, followed by a NUL.
    pub name: *const c_char,
    /// The name's bytes, without that NUL.
    pub name_length: u64,
    /// The size of the data.
    pub bytes: u64,
    /// 1 if the data is in a kernel's own layout, and the tensor therefore has one axis; else 0.
    pub packed: u64,
    /// The data.
    pub tensor: DLTensor,
}
