//! Memory pools. An array over a pool keeps it mapped, and can be written only if the pool can.

use std::{
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
    path::PathBuf,
};

use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyBytes, PyMemoryView},
};
use wootz_runtime::{self as runtime, Access, DType, Status};

use crate::{arrays, errors, status};

/// A pool of shared memory, whose regions can be bound to an `Execution`.
#[pyclass(frozen, module = "wootz")]
pub struct Memory(pub runtime::Memory);

fn access(writable: bool) -> Access {
    if writable { Access::Writable } else { Access::ReadOnly }
}

impl Memory {
    fn check_region(&self, offset: u64, length: u64) -> PyResult<()> {
        let size = self.0.len();
        if offset.checked_add(length).is_none_or(|end| end > size) {
            let why = format_args!("{length} bytes at offset {offset} lie outside the pool of {size} bytes");
            return Err(status::refuse(Status::OUTSIDE_POOL, why));
        }
        Ok(())
    }
}

#[pymethods]
impl Memory {
    /// A writable pool of `length` zeros. Nobody can change its size.
    #[staticmethod]
    fn anonymous(length: u64) -> PyResult<Self> {
        runtime::Memory::anonymous(length).map(Self).map_err(status::exception)
    }

    /// Maps `length` bytes of a file from `offset`, or the rest of it if `length` is 0. The caller still owns `fd`.
    #[staticmethod]
    #[pyo3(signature = (fd, offset=0, length=0, *, writable=false))]
    fn from_fd(py: Python<'_>, fd: RawFd, offset: u64, length: u64, writable: bool) -> PyResult<Self> {
        let copy = py.import("os")?.call_method1("dup", (fd,))?.extract()?;
        // SAFETY: the descriptor is new. As with Python's own `mmap`, the caller answers for changes to the file.
        let pool = unsafe { runtime::Memory::from_fd(OwnedFd::from_raw_fd(copy), offset, length, access(writable)) };
        pool.map(Self).map_err(status::exception)
    }

    /// Maps the whole file at `path`.
    #[staticmethod]
    #[pyo3(signature = (path, *, writable=false))]
    fn open(py: Python<'_>, path: PathBuf, writable: bool) -> PyResult<Self> {
        errors::require_file(py, &path)?;
        // SAFETY: as with Python's own `mmap`, the caller answers for changes to the file.
        unsafe { runtime::Memory::open(path, access(writable)) }.map(Self).map_err(status::exception)
    }

    /// Whether the pool can hold outputs.
    #[getter]
    fn is_writable(&self) -> bool {
        self.0.access() == Access::Writable
    }

    /// The pool's own descriptor, with which another process can map it.
    fn fileno(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }

    /// Copies bytes out, after waiting for any run that writes them. Without `length`, the rest of the pool.
    #[pyo3(signature = (offset=0, length=None))]
    fn read<'py>(&self, py: Python<'py>, offset: u64, length: Option<u64>) -> PyResult<Bound<'py, PyBytes>> {
        let length = length.unwrap_or(self.0.len().saturating_sub(offset));
        self.check_region(offset, length)?;
        PyBytes::new_with(py, length as usize, |bytes| {
            py.detach(|| self.0.read(offset, bytes)).map_err(status::exception)
        })
    }

    /// Copies in the bytes of an array or buffer, in row-major order, after waiting for any run that uses them.
    fn write(&self, offset: u64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        // A copy, since `data` may be a view of the same bytes.
        let copy = PyMemoryView::from(data)?.call_method0("tobytes")?.cast_into::<PyBytes>()?;
        let bytes = copy.as_bytes();
        data.py().detach(|| self.0.write(offset, bytes)).map_err(status::exception)
    }

    /// An array over the pool from `offset`, with no copy. It has bytes by default, and without `shape` has the rest.
    ///
    /// Unlike `read` and `write`, using it does not wait for runs.
    #[pyo3(signature = (dtype=None, shape=None, offset=0))]
    fn numpy<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        shape: Option<Vec<u64>>,
        offset: u64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, pool, numpy) = (this.py(), this.get(), this.py().import("numpy")?);
        let byte = arrays::descr(py, DType::U8)?;
        let dtype = numpy.call_method1("dtype", (dtype.unwrap_or_else(|| byte.clone().into_any()),))?;
        let element: u64 = dtype.getattr("itemsize")?.extract()?;
        let Some(rest) = pool.0.len().saturating_sub(offset).checked_div(element) else {
            return Err(PyValueError::new_err(format!("the elements of {dtype} have no size")));
        };
        let shape = shape.unwrap_or_else(|| vec![rest]);
        let count = shape.iter().fold(1u64, |count, &size| count.saturating_mul(size));
        pool.check_region(offset, count.saturating_mul(element))?;
        // This notices a file that has been truncated.
        py.detach(|| pool.0.read(0, &mut [])).map_err(status::exception)?;

        let (length, memory) = ([pool.0.len() as i64], (pool.0.as_ptr(), pool.is_writable()));
        // SAFETY: the pool stays mapped while `this` lives.
        let bytes = unsafe { arrays::viewing(byte, (&length, &[]), memory, this.clone().into_any()) }?;
        numpy.call_method1("frombuffer", (bytes, dtype, count, offset))?.call_method1("reshape", (shape,))
    }

    fn __len__(&self) -> usize {
        self.0.len() as usize
    }

    fn __repr__(&self) -> String {
        format!(
            "<wootz.Memory of {} bytes, {}>",
            self.0.len(),
            if self.is_writable() { "writable" } else { "read-only" }
        )
    }
}
