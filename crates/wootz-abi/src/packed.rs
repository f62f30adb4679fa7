//! The packed calling convention of tvm-ffi: tagged values and reference-counted objects.

use crate::{DLTensor, type_index};
use core::{ffi::c_void, sync::atomic::AtomicU64};

/// A packed function: `(handle, arguments, count, result)`. It returns 0, or -1 after storing an error.
pub type PackedFunction = unsafe extern "C" fn(*mut c_void, *const Value, i32, *mut Value) -> i32;

/// An argument or result of a packed function.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Value {
    /// What the payload is: one of the constants of this type, or another of tvm-ffi's indices.
    pub type_index: i32,
    /// Zero, or the length of a string kept in the payload.
    pub small_length: u32,
    /// A number's bits, or an address.
    pub payload: u64,
}

impl Value {
    /// No value.
    pub const NONE: i32 = type_index::NONE;
    /// The payload points to a borrowed [`DLTensor`].
    pub const DLTENSOR_POINTER: i32 = type_index::TENSOR_POINTER;
    /// From this index on, the payload points to an [`ObjectHeader`].
    pub const FIRST_OBJECT: i32 = type_index::OBJECT;
    /// The payload points to a [`TensorObject`].
    pub const TENSOR: i32 = type_index::TENSOR;
    /// The payload points to an [`ArrayObject`].
    pub const ARRAY: i32 = type_index::ARRAY;

    /// A value whose payload is an address.
    pub fn from_pointer<T>(type_index: i32, pointer: *const T) -> Self {
        Self { type_index, small_length: 0, payload: pointer.expose_provenance() as u64 }
    }

    /// The payload as an address.
    pub fn pointer<T>(self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.payload as usize)
    }
}

/// The start of every object.
#[repr(C)]
#[derive(Debug)]
pub struct ObjectHeader {
    /// The strong count in the low half, the weak count in the high half. The strong references share one weak one.
    pub counts: AtomicU64,
    /// As in [`Value`].
    pub type_index: i32,
    /// Zero.
    pub padding: u32,
    /// Called with [`Self::DESTROY`], [`Self::FREE`] or both.
    pub deleter: Option<unsafe extern "C" fn(*mut ObjectHeader, i32)>,
}

impl ObjectHeader {
    /// One strong reference, in `counts`.
    pub const STRONG: u64 = 1;
    /// One weak reference, in `counts`.
    pub const WEAK: u64 = 1 << 32;
    /// Deleter flag: the last strong reference is gone, so destroy the contents.
    pub const DESTROY: i32 = 1;
    /// Deleter flag: the last weak reference is gone, so free the memory.
    pub const FREE: i32 = 2;

    /// The header of an object with one owner.
    pub fn new(type_index: i32, deleter: unsafe extern "C" fn(*mut ObjectHeader, i32)) -> Self {
        Self { counts: AtomicU64::new(Self::STRONG | Self::WEAK), type_index, padding: 0, deleter: Some(deleter) }
    }
}

/// A tensor that owns its memory.
#[repr(C)]
#[derive(Debug)]
#[allow(missing_docs)]
pub struct TensorObject {
    pub header: ObjectHeader,
    pub tensor: DLTensor,
}

/// A sequence of owned values.
#[repr(C)]
#[derive(Debug)]
#[allow(missing_docs)]
pub struct ArrayObject {
    pub header: ObjectHeader,
    pub items: *mut Value,
    pub size: i64,
    pub capacity: i64,
    /// Frees `items`, when they are not part of the object's own memory.
    pub items_deleter: Option<unsafe extern "C" fn(*mut c_void)>,
}
