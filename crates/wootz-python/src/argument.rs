//! Describes a Python value as an execution's argument.
//!
//! Elements are never copied, so a run sees what the value holds then. What the runtime cannot see in a pointer, its
//! element type and whether it may be written, is checked here.

use std::fmt::{self, Display};

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    types::PyMemoryView,
};
use wootz_ffi::TensorView;
use wootz_runtime::{self as runtime, Argument, DType, Status};

use crate::{
    arrays,
    borrowed::{self, Borrowed},
    errors,
    memory::Memory,
    status, tensor,
};

/// What a value is bound to.
pub struct Operand<'a> {
    /// As messages name it.
    pub name: fmt::Arguments<'a>,
    /// `None` for the workspace, which takes any memory without gaps.
    pub dtype: Option<DType>,
    pub is_written: bool,
}

impl Operand<'_> {
    fn refuse(&self, status: Status, why: impl Display) -> PyErr {
        status::refuse(status, format_args!("{}: {why}", self.name))
    }
}

/// The keywords of a binding.
#[derive(Default)]
pub struct Layout {
    pub offset: u64,
    pub length: u64,
    pub shape: Option<Vec<usize>>,
    pub strides: Option<Vec<isize>>,
}

enum Place {
    NoValue,
    Pointer(*mut u8),
    Pool(runtime::Memory),
}

/// A value that is ready to be bound.
pub struct Offered {
    place: Place,
    layout: Layout,
    /// Keeps a pointer's memory alive, and a buffer from being resized.
    pub owner: Option<Py<PyAny>>,
}

impl Offered {
    pub fn new(value: &Bound<'_, PyAny>, layout: Layout, operand: &Operand) -> PyResult<Self> {
        if let Ok(pool) = value.cast::<Memory>() {
            return Ok(Self { place: Place::Pool(pool.get().0.clone()), layout, owner: None });
        }
        if (layout.offset, layout.length) != (0, 0) {
            let why = "offset and length choose a region of a Memory; slice an array or a memoryview instead";
            return Err(PyValueError::new_err(format!("{}: {why}", operand.name)));
        }
        if value.is_none() {
            return Ok(Self { place: Place::NoValue, layout, owner: None });
        }
        let is_tensor = arrays::is_scalar(value) || borrowed::is_producer(value)?;
        let value = if is_tensor { value.clone() } else { buffer_as_array(value, operand)? };
        if value.cast::<PyUntypedArray>().is_ok_and(|array| !array.is_aligned()) {
            return Err(operand.refuse(Status::MISALIGNED, "the array is not aligned to its elements"));
        }
        let is_scalar = arrays::is_scalar(&value);
        let located = |error| errors::located(value.py(), error, operand.name);
        let mut borrowed = Borrowed::for_reading(value.clone()).map_err(located)?;
        borrowed.is_read_only |= is_scalar;
        Self::from_tensor(borrowed, !is_tensor, layout, operand)
    }

    fn from_tensor(borrowed: Borrowed<'_>, is_buffer: bool, mut layout: Layout, operand: &Operand) -> PyResult<Self> {
        let header = borrowed.tensor();
        // SAFETY: `borrowed` keeps the elements, the shape and the strides alive.
        let view = unsafe { TensorView::from_raw(&header, true) };
        tensor::require_cpu(view)?;
        let dtype = tensor::supported(view.dtype())?;
        let is_bytes = is_buffer && dtype == DType::U8 && view.shape().len() == 1;
        if let Some(expected) = operand.dtype.filter(|&expected| expected != dtype && !is_bytes) {
            let [expected, got] = [expected, dtype].map(arrays::type_name);
            return Err(operand.refuse(Status::TYPE_ERROR, format_args!("expected type {expected}, but got {got}")));
        }
        if operand.is_written && borrowed.is_read_only {
            return Err(operand.refuse(Status::READ_ONLY, "it is written, but its memory is read-only"));
        }

        let count = view.element_count().map_err(errors::from_packed)?;
        let shape: Vec<usize> = view.shape().iter().map(|&size| size as usize).collect();
        let strides = (count > 0 && !view.is_contiguous()).then(|| {
            // SAFETY: a tensor that is not contiguous has a stride for each dimension.
            unsafe { std::slice::from_raw_parts(header.strides.cast::<isize>(), shape.len()) }.to_vec()
        });
        let extent = extent(count, &shape, strides.as_deref(), dtype.size());
        let (before, length) =
            extent.ok_or_else(|| operand.refuse(Status::WRONG_SHAPE, "its strides reach too far"))?;
        if !is_bytes && operand.dtype.is_some() && layout.shape.is_none() && layout.strides.is_none() {
            (layout.shape, layout.strides) = (Some(shape), strides);
        } else if strides.is_some() {
            return Err(operand.refuse(Status::WRONG_SHAPE, "it is used as flat memory, so it must be contiguous"));
        }

        let start = view.data().cast::<u8>().wrapping_sub(before);
        layout.length = length as u64;
        // As a region it reaches a worker with no copy, and its overlaps with other mappings are found.
        if let Some(pool) = pool_under(&borrowed.owner).filter(|_| length > 0) {
            layout.offset = start.addr().wrapping_sub(pool.as_ptr().addr()) as u64;
            return Ok(Self { place: Place::Pool(pool), layout, owner: None });
        }
        Ok(Self { place: Place::Pointer(start), layout, owner: Some(borrowed.owner.unbind()) })
    }

    /// # Safety
    /// It is bound to the operand that it was made for, and `owner` lives for as long as that binding.
    pub unsafe fn argument(&self) -> Argument<'static, '_> {
        let Layout { offset, length, shape, strides } = &self.layout;
        let mut argument = match &self.place {
            Place::NoValue => Argument::no_value(),
            Place::Pool(pool) => Argument::region(pool, *offset, *length),
            Place::Pointer(_) if *length == 0 => Argument::slice_mut::<u8>(&mut []),
            // SAFETY: the owner keeps the bytes valid, and they are writable if the operand is written. As with any
            // numpy function that releases the GIL, the caller keeps its other threads away from them.
            Place::Pointer(start) => unsafe { Argument::pointer(*start, *length) },
        };
        if let Some(shape) = shape {
            argument = argument.shape(shape);
        }
        if let Some(strides) = strides {
            argument = argument.strides(strides);
        }
        argument
    }
}

fn buffer_as_array<'py>(value: &Bound<'py, PyAny>, operand: &Operand) -> PyResult<Bound<'py, PyAny>> {
    let Ok(buffer) = PyMemoryView::from(value) else {
        let (name, class) = (&operand.name, value.get_type().name()?);
        return Err(PyTypeError::new_err(format!(
            "{name}: expected an array, a buffer, a Memory or None, but got {class}"
        )));
    };
    value.py().import("numpy")?.call_method1("asarray", (buffer,))
}

/// The bytes from the lowest element to the first, and to the end of the highest.
fn extent(count: usize, shape: &[usize], strides: Option<&[isize]>, element: usize) -> Option<(usize, usize)> {
    let Some(strides) = strides else { return Some((0, count.checked_mul(element)?)) };
    shape.iter().zip(strides).try_fold((0, element), |(before, length), (&size, &stride)| {
        let reach = stride.unsigned_abs().checked_mul(size - 1)?.checked_mul(element)?;
        let length = length.checked_add(reach)?;
        Some((if stride < 0 { before + reach } else { before }, length))
    })
}

/// The pool that `array` is a view of.
fn pool_under(array: &Bound<'_, PyAny>) -> Option<runtime::Memory> {
    let mut base = array.clone();
    while base.is_exact_instance_of::<PyUntypedArray>() {
        base = base.getattr(intern!(array.py(), "base")).ok()?;
    }
    base.cast::<Memory>().ok().map(|pool| pool.get().0.clone())
}
