//! Reads and writes single elements.
//!
//! Tensors are shared and may overlap, so safe code never holds a reference to an element. Relaxed atomic accesses
//! cost what plain ones do, and make a race between threads a matter of values, not of undefined behaviour.

use crate::DType;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

/// A Rust type that a tensor can hold: `bool`, the integers, `f32` and `f64`. It cannot be implemented elsewhere.
pub trait Element: Access + Copy + Send + Sync + 'static {
    /// The element type that it stands for.
    const DTYPE: DType;
}

pub trait Access {
    /// # Safety
    /// `address` must be readable for the element's size. It need not be aligned.
    unsafe fn load(address: *mut u8) -> Self;

    /// # Safety
    /// `address` must be writable for the element's size. It need not be aligned.
    unsafe fn store(self, address: *mut u8);
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident $atomic:ty, $bits:ty;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Access for $type {
            #[inline]
            unsafe fn load(address: *mut u8) -> Self {
                // SAFETY: the caller's promise, and the alignment is checked.
                Self::from_ne_bytes(unsafe {
                    match address.cast::<$atomic>() {
                        whole if whole.is_aligned() => (*whole).load(Relaxed).to_ne_bytes(),
                        _ => core::array::from_fn(|byte| (*address.add(byte).cast::<AtomicU8>()).load(Relaxed)),
                    }
                })
            }

            #[inline]
            unsafe fn store(self, address: *mut u8) {
                let (whole, bytes) = (address.cast::<$atomic>(), self.to_ne_bytes());
                // SAFETY: the caller's promise, and the alignment is checked.
                unsafe {
                    if whole.is_aligned() {
                        return (*whole).store(<$bits>::from_ne_bytes(bytes), Relaxed);
                    }
                    for (offset, byte) in bytes.into_iter().enumerate() {
                        (*address.add(offset).cast::<AtomicU8>()).store(byte, Relaxed);
                    }
                }
            }
        }
    )*};
}

numbers! {
    i8: I8 AtomicU8, u8;
    i16: I16 AtomicU16, u16;
    i32: I32 AtomicU32, u32;
    i64: I64 AtomicU64, u64;
    u8: U8 AtomicU8, u8;
    u16: U16 AtomicU16, u16;
    u32: U32 AtomicU32, u32;
    u64: U64 AtomicU64, u64;
    f32: F32 AtomicU32, u32;
    f64: F64 AtomicU64, u64;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl Access for bool {
    unsafe fn load(address: *mut u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { u8::load(address) != 0 }
    }

    unsafe fn store(self, address: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { u8::from(self).store(address) }
    }
}
