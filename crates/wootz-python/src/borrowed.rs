//! Describes a Python tensor in DLPack's terms. Elements are never copied or converted here.
//!
//! The shape and strides are copied, since another thread may reshape the array while the GIL is released.

use std::slice;

use numpy::{
    PyUntypedArray, PyUntypedArrayMethods,
    npyffi::{NPY_ARRAY_ALIGNED, NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE},
};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
};
use smallvec::SmallVec;
use wootz_abi::DLTensor;

use crate::{arrays, dlpack};

/// A tensor, and the Python object that keeps its elements alive.
pub struct Borrowed<'py> {
    /// Its shape and strides are in `sizes`.
    header: DLTensor,
    /// The dimensions, then any strides.
    sizes: SmallVec<[i64; 8]>,
    pub is_read_only: bool,
    pub owner: Bound<'py, PyAny>,
}

impl<'py> Borrowed<'py> {
    /// Borrows a numpy array or any DLPack producer.
    #[inline]
    pub fn new(value: Bound<'py, PyAny>) -> PyResult<Self> {
        match value.cast_into::<PyUntypedArray>() {
            Ok(array) => Self::from_array(array),
            Err(other) => Self::from_producer(&other.into_inner()),
        }
    }

    /// As [`Self::new`], for a tensor that is only read. A numpy scalar or misaligned array, which DLPack cannot
    /// describe, is then copied as it is.
    #[inline]
    pub fn for_reading(value: Bound<'py, PyAny>) -> PyResult<Self> {
        let py = value.py();
        match value.cast::<PyUntypedArray>() {
            Ok(array) if !array.is_aligned() => Self::new(value.call_method0(intern!(py, "copy"))?),
            Err(_) if arrays::is_scalar(&value) => Self::new(value.call_method0(intern!(py, "__array__"))?),
            _ => Self::new(value),
        }
    }

    pub fn shape(&self) -> &[i64] {
        &self.sizes[..self.header.ndim as usize]
    }

    /// The description, which points into `self`.
    #[inline]
    pub fn tensor(&self) -> DLTensor {
        let (rank, shape) = (self.header.ndim as usize, self.sizes.as_ptr().cast_mut());
        let strides = if self.sizes.len() > rank { shape.wrapping_add(rank) } else { std::ptr::null_mut() };
        DLTensor { shape, strides, ..self.header }
    }

    #[inline]
    fn from_array(array: Bound<'py, PyUntypedArray>) -> PyResult<Self> {
        let Some(dtype) = arrays::element_type(&array.dtype()) else { return Err(unsupported_type(&array)) };
        // SAFETY: the array is alive, and this thread holds the GIL.
        let (data, flags) = unsafe { ((*array.as_array_ptr()).fields.data, (*array.as_array_ptr()).fields.flags) };
        if flags & NPY_ARRAY_ALIGNED == 0 {
            return Err(PyValueError::new_err("the array is not aligned to its elements; pass a copy of it"));
        }
        let mut sizes = SmallVec::new();
        array.shape().iter().for_each(|&size| sizes.push(size as i64));
        if flags & NPY_ARRAY_C_CONTIGUOUS == 0 {
            // In an aligned array, every stride that is ever taken is a whole number of elements.
            sizes.extend(array.strides().iter().map(|&bytes| bytes as i64 / dtype.size() as i64));
        }
        let header = DLTensor::contiguous(data.cast(), dtype, array.ndim() as i32, std::ptr::null_mut());
        Ok(Self { header, sizes, is_read_only: flags & NPY_ARRAY_WRITEABLE == 0, owner: array.into_any() })
    }

    fn from_producer(value: &Bound<'py, PyAny>) -> PyResult<Self> {
        if !is_producer(value)? {
            let class = value.get_type().name()?;
            return Err(PyTypeError::new_err(format!("expected a numpy array or a DLPack tensor, but got {class}")));
        }
        let dlpack::Lent { tensor: header, is_read_only, capsule } = dlpack::borrow(value)?;
        if header.ndim < 0 || (header.ndim > 0 && header.shape.is_null()) {
            return Err(PyValueError::new_err("its DLPack tensor has no shape"));
        }
        let mut sizes = SmallVec::new();
        for numbers in [header.shape, header.strides].into_iter().filter(|numbers| !numbers.is_null()) {
            // SAFETY: DLPack promises `ndim` of each while the capsule lives.
            sizes.extend_from_slice(unsafe { slice::from_raw_parts(numbers, header.ndim as usize) });
        }
        Ok(Self { header, sizes, is_read_only, owner: capsule })
    }
}

/// Whether `value` speaks DLPack.
pub fn is_producer(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    value.get_type().hasattr(intern!(value.py(), "__dlpack__"))
}

#[cold]
fn unsupported_type(array: &Bound<'_, PyUntypedArray>) -> PyErr {
    PyTypeError::new_err(format!(
        "the element type {} is not supported; expected a bool, integer or float type in this machine's byte order",
        array.dtype()
    ))
}
