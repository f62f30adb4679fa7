//! Tensors of the packed convention, to and from Python's. Both directions share the elements.

use numpy::PyArrayDescr;
use pyo3::{
    exceptions::{PyBufferError, PyTypeError},
    prelude::*,
    types::{IntoPyDict, PyTuple},
};
use wootz::DType;
use wootz_ffi::{self as packed, DLDataType, DLDevice, TensorView};

use crate::{arrays, borrowed::Borrowed, dlpack, errors, held::Held, object::Object};

/// A tensor that a packed function took or returned. `numpy.from_dlpack` and its like view it without a copy.
#[pyclass(frozen, extends = Object, module = "wootz")]
pub struct Tensor(pub packed::Tensor);

/// Shares the elements of a numpy array or a DLPack producer.
pub fn share(value: &Bound<'_, PyAny>) -> PyResult<packed::Tensor> {
    let borrowed = Borrowed::new(value.clone())?;
    let owner = Held::new(borrowed.owner.clone());
    // SAFETY: the owner keeps the elements alive, and `borrowed` the shape until it has been copied.
    unsafe { packed::Tensor::from_raw(&borrowed.tensor(), borrowed.is_read_only, owner) }.map_err(errors::from_packed)
}

/// The same type, if wootz has it.
pub fn supported(dtype: DLDataType) -> PyResult<DType> {
    dtype.to_dtype().ok_or_else(|| PyTypeError::new_err(format!("the element type {dtype} is not supported")))
}

/// Refuses a tensor whose elements this process cannot reach.
pub fn require_cpu(view: TensorView<'_>) -> PyResult<()> {
    match view.device().device_type {
        device if device == DLDevice::CPU.device_type => Ok(()),
        device => Err(PyBufferError::new_err(format!("expected a tensor on the CPU, but its device type is {device}"))),
    }
}

#[pymethods]
impl Tensor {
    /// The dimensions.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The element type.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        arrays::descr(py, supported(self.0.view().dtype())?)
    }

    /// A numpy array over the same elements. It is read-only if the tensor is.
    fn numpy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let view = this.get().0.view();
        require_cpu(view)?;
        let dtype = supported(view.dtype())?;
        let strides: Vec<_> = view.strides().iter().map(|stride| stride.saturating_mul(dtype.size() as i64)).collect();
        let (descr, memory) = (arrays::descr(this.py(), dtype)?, (view.data().cast(), !view.is_read_only()));
        // SAFETY: the tensor keeps its elements alive.
        unsafe { arrays::viewing(descr, (view.shape(), &strides), memory, this.clone().into_any()) }
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let keywords = [("dtype", dtype), ("copy", copy)].into_py_dict(this.py())?;
        this.py().import("numpy")?.call_method("asarray", (Self::numpy(this)?,), Some(&keywords))
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        stream: Option<Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if stream.is_some() || dl_device.is_some_and(|device| device != this.get().__dlpack_device__()) {
            return Err(PyBufferError::new_err("wootz has no streams, and moves no tensor between devices"));
        }
        let tensor = match copy {
            Some(true) => share(&Self::numpy(this)?.call_method0("copy")?)?,
            _ => this.get().0.clone(),
        };
        // SAFETY: each managed tensor is new.
        unsafe {
            match max_version {
                Some((1.., _)) => dlpack::capsule(this.py(), tensor.to_dlpack()),
                _ => dlpack::capsule(this.py(), tensor.to_dlpack_unversioned().map_err(errors::from_packed)?),
            }
        }
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        let DLDevice { device_type, device_id } = self.0.view().device();
        (device_type, device_id)
    }

    fn __repr__(&self) -> String {
        format!("<wootz.Tensor {:?}>", self.0)
    }
}
