//! DLPack's Python protocol: capsules that hold a managed tensor.
//!
//! A capsule that nobody has consumed releases its tensor when it is destroyed, so to hold one is to borrow.

use std::{ffi::CStr, ptr::NonNull};

use pyo3::{
    exceptions::{PyBufferError, PyTypeError},
    ffi, intern,
    prelude::*,
    types::IntoPyDict,
};
use wootz_ffi::{DLManagedTensor, DLManagedTensorVersioned, DLTensor};

const READ_ONLY: u64 = 1;

/// The contents of a capsule.
pub trait Managed {
    const NAME: &CStr;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for DLManagedTensorVersioned {
    const NAME: &CStr = c"dltensor_versioned";
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for DLManagedTensor {
    const NAME: &CStr = c"dltensor";
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// A tensor that is valid while `capsule` lives.
pub struct Lent<'py> {
    pub tensor: DLTensor,
    pub is_read_only: bool,
    pub capsule: Bound<'py, PyAny>,
}

/// Asks `producer` for its tensor.
pub fn borrow<'py>(producer: &Bound<'py, PyAny>) -> PyResult<Lent<'py>> {
    let py = producer.py();
    let method = producer.getattr(intern!(py, "__dlpack__"))?;
    let capsule = match method.call((), Some(&[(intern!(py, "max_version"), (1, 0))].into_py_dict(py)?)) {
        // The protocol's way of finding a producer from before version 1.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => method.call0()?,
        outcome => outcome?,
    };
    // SAFETY: a capsule's name vouches for its contents, and every version starts with its number.
    let (tensor, flags) = unsafe {
        if let Some(managed) = contents::<DLManagedTensorVersioned>(capsule.as_ptr()) {
            match (*managed).version {
                [1, _] => ((*managed).dl_tensor, (*managed).flags),
                [major, _] => return Err(PyBufferError::new_err(format!("expected DLPack 1, but got DLPack {major}"))),
            }
        } else if let Some(managed) = contents::<DLManagedTensor>(capsule.as_ptr()) {
            ((*managed).dl_tensor, 0)
        } else {
            return Err(PyTypeError::new_err("its __dlpack__ did not return an unused DLPack capsule"));
        }
    };
    Ok(Lent { tensor, is_read_only: flags & READ_ONLY != 0, capsule })
}

/// A capsule that owns `managed` until someone consumes it.
///
/// # Safety
/// `managed` is valid, and the caller gives it up.
pub unsafe fn capsule<M: Managed>(py: Python<'_>, managed: NonNull<M>) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the name is static, and the capsule owns `managed` if it comes to exist.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.as_ptr().cast(), M::NAME.as_ptr(), Some(release_unless_consumed::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| release(managed.as_ptr()))
    }
}

/// # Safety
/// `object` is alive, and this thread holds the GIL.
unsafe fn contents<M: Managed>(object: *mut ffi::PyObject) -> Option<*mut M> {
    // SAFETY: the first call accepts any object, and vouches for the second.
    unsafe {
        let is_valid = ffi::PyCapsule_IsValid(object, M::NAME.as_ptr()) != 0;
        is_valid.then(|| ffi::PyCapsule_GetPointer(object, M::NAME.as_ptr()).cast())
    }
}

/// # Safety
/// `managed` is valid, and is not used again.
unsafe fn release<M: Managed>(managed: *mut M) {
    // SAFETY: the caller's promise.
    unsafe { (*managed).deleter().map(|deleter| deleter(managed)) };
}

/// # Safety
/// `capsule` came from [`capsule`] with this type.
unsafe extern "C" fn release_unless_consumed<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule, so under its first name it still owns its contents.
    unsafe { contents::<M>(capsule).map(|managed| release(managed)) };
}
