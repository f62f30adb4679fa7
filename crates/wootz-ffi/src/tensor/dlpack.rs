//! Hands tensors to and from other libraries through DLPack, without copying.
//!
//! Invariant: a managed tensor's deleter is called exactly once, even when the tensor is refused.

use crate::{DLTensor, Error, Result, Tensor};
use alloc::boxed::Box;
use core::{
    ffi::c_void,
    ptr::{self, NonNull},
};

const VERSION: [u32; 2] = [1, 0];
const READ_ONLY: u64 = 1;

/// DLPack's owned tensor since version 1.0.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    /// Major, then minor.
    pub version: [u32; 2],
    /// For the producer's use.
    pub manager_ctx: *mut c_void,
    /// Releases the tensor and this struct.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// Bit 0 means read-only.
    pub flags: u64,
    /// The tensor.
    pub dl_tensor: DLTensor,
}

/// DLPack's owned tensor before version 1.0. It cannot be marked read-only.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensor {
    /// The tensor.
    pub dl_tensor: DLTensor,
    /// For the producer's use.
    pub manager_ctx: *mut c_void,
    /// Releases the tensor and this struct.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// Calls a producer's deleter when dropped.
struct Imported<M>(NonNull<M>, Option<unsafe extern "C" fn(*mut M)>);

// SAFETY: whoever imports a tensor promises that its deleter may run on any thread.
unsafe impl<M> Send for Imported<M> {}

impl<M> Drop for Imported<M> {
    fn drop(&mut self) {
        if let Some(deleter) = self.1 {
            // SAFETY: we own the managed tensor, and this is the only call.
            unsafe { deleter(self.0.as_ptr()) };
        }
    }
}

/// A managed tensor, followed by the reference that keeps its memory.
#[repr(C)]
struct Exported<M>(M, Tensor);

/// # Safety
/// `managed` must be from [`Tensor::export`], and not used again.
unsafe extern "C" fn delete_exported<M>(managed: *mut M) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

impl Tensor {
    /// Takes over a DLPack tensor, even if it then returns an error.
    ///
    /// # Safety
    /// `managed` must be valid as DLPack defines it, and ours to delete, from any thread.
    pub unsafe fn from_dlpack(managed: NonNull<DLManagedTensorVersioned>) -> Result<Self> {
        let raw = managed.as_ptr();
        // SAFETY: the caller's promise. Every version starts alike, up to the deleter.
        unsafe {
            let owner = Imported(managed, (*raw).deleter);
            let [major, minor] = (*raw).version;
            if major != VERSION[0] {
                return Err(Error::new("BufferError", format_args!("expected DLPack 1.x, but got {major}.{minor}")));
            }
            Self::from_raw(&{ (*raw).dl_tensor }, (*raw).flags & READ_ONLY != 0, owner)
        }
    }

    /// Takes over a tensor from before DLPack 1.0, even if it then returns an error.
    ///
    /// # Safety
    /// As for [`from_dlpack`](Self::from_dlpack).
    pub unsafe fn from_dlpack_unversioned(managed: NonNull<DLManagedTensor>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let DLManagedTensor { dl_tensor, deleter, .. } = managed.read();
            Self::from_raw(&dl_tensor, false, Imported(managed, deleter))
        }
    }

    /// Shares the tensor through DLPack. The receiver must call the deleter.
    pub fn to_dlpack(&self) -> NonNull<DLManagedTensorVersioned> {
        self.export(DLManagedTensorVersioned {
            version: VERSION,
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete_exported),
            flags: if self.view().is_read_only() { READ_ONLY } else { 0 },
            dl_tensor: *self.view().as_raw(),
        })
    }

    /// Shares the tensor with a library from before DLPack 1.0. A read-only tensor is an error.
    pub fn to_dlpack_unversioned(&self) -> Result<NonNull<DLManagedTensor>> {
        if self.view().is_read_only() {
            return Err(Error::new("BufferError", "a read-only tensor can only be shared through DLPack 1.0 or later"));
        }
        let dl_tensor = *self.view().as_raw();
        Ok(self.export(DLManagedTensor { dl_tensor, manager_ctx: ptr::null_mut(), deleter: Some(delete_exported) }))
    }

    fn export<M>(&self, managed: M) -> NonNull<M> {
        NonNull::from(Box::leak(Box::new(Exported(managed, self.clone())))).cast()
    }
}
