//! Tensors that own their memory.
//!
//! Invariant: a tensor's memory lives as long as the object, and its description never changes. Its elements may.

mod dlpack;
mod element;
pub(crate) mod loan;
mod view;

pub use dlpack::{DLManagedTensor, DLManagedTensorVersioned};
pub use element::Element;
pub use view::{BorrowedTensor, TensorView};

use crate::{Arg, DLTensor, DType, Error, FromArg, Mismatch, Object, Result, ToArg, TypeInfo, raw};
use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::{fmt, ptr};
use wootz_abi::ALIGNMENT;

static INFO: TypeInfo = TypeInfo::builtin("Tensor");

/// A tensor that keeps its memory alive. Cloning shares it. [`view`](Self::view) reaches the elements.
#[derive(Clone)]
pub struct Tensor(Object);

#[repr(C)]
struct Body {
    tensor: DLTensor,
    read_only: bool,
    /// The shape, then the strides.
    layout: Vec<i64>,
    owner: Box<dyn Send>,
}

// SAFETY: the description is immutable, elements are accessed atomically, and the owner is only ever dropped.
unsafe impl Send for Body {}
// SAFETY: as above.
unsafe impl Sync for Body {}

impl Tensor {
    /// A writable row-major tensor of these elements, without copying them.
    pub fn from_vec<T: Element>(mut elements: Vec<T>, shape: &[i64]) -> Result<Self> {
        let tensor = describe(elements.as_mut_ptr().cast(), size_of_val(&elements[..]), T::DTYPE, shape)?;
        // SAFETY: `describe` checked the size, and moving a `Vec` does not move its elements.
        unsafe { Self::from_raw(&tensor, false, elements) }
    }

    /// A read-only row-major tensor over the bytes of `owner`, such as a mapped file, without copying them.
    pub fn from_bytes(owner: impl AsRef<[u8]> + Send + Sync + 'static, dtype: DType, shape: &[i64]) -> Result<Self> {
        let owner = Arc::new(owner);
        let bytes = (*owner).as_ref();
        let tensor = describe(bytes.as_ptr().cast_mut(), bytes.len(), dtype, shape)?;
        // SAFETY: `describe` checked the size, and the owner is neither moved nor changed until it is dropped.
        unsafe { Self::from_raw(&tensor, true, owner) }
    }

    /// A writable row-major tensor of zeros, aligned to 64 bytes.
    pub fn zeros(dtype: DType, shape: &[i64]) -> Result<Self> {
        #[repr(align(64))]
        #[derive(Clone)]
        struct Line(#[expect(dead_code, reason = "reached through the tensor")] [u8; ALIGNMENT]);

        let bytes = byte_count(dtype.size(), shape)?;
        let mut lines = with_capacity(bytes.div_ceil(ALIGNMENT))?;
        lines.resize(bytes.div_ceil(ALIGNMENT), Line([0; ALIGNMENT]));
        let tensor = describe(lines.as_mut_ptr().cast(), bytes, dtype, shape)?;
        // SAFETY: the lines hold at least `bytes`, and moving a `Vec` does not move its elements.
        unsafe { Self::from_raw(&tensor, false, lines) }
    }

    /// A writable, aligned row-major tensor with a copy of `bytes`.
    #[cfg(feature = "std")]
    pub(crate) fn copy_of(bytes: &[u8], dtype: DType, shape: &[i64]) -> Result<Self> {
        describe(ptr::null_mut(), bytes.len(), dtype, shape)?;
        let tensor = Self::zeros(dtype, shape)?;
        // SAFETY: the sizes are equal, and nothing else can reach the new tensor.
        unsafe { tensor.view().data().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(tensor)
    }

    /// A tensor over memory that dropping `owner` releases. The shape and strides are copied; the elements are not.
    /// A negative rank or dimension is an error.
    ///
    /// # Safety
    /// `tensor` must meet the terms of [`TensorView::from_raw`], and its elements stay so until `owner` is dropped.
    pub unsafe fn from_raw(tensor: &DLTensor, read_only: bool, owner: impl Send + 'static) -> Result<Self> {
        // SAFETY: the caller's promise.
        let view = unsafe { TensorView::from_raw(tensor, read_only) };
        view.element_count()?;
        // DLPack requires strides, even of contiguous data.
        let mut layout = [view.shape(), &view.strides()].concat();
        let shape = if layout.is_empty() { ptr::null_mut() } else { layout.as_mut_ptr() };
        let tensor = DLTensor { shape, strides: shape.wrapping_add(view.shape().len()), ..*tensor };
        Ok(Self(Object::allocate(raw::TENSOR, &INFO, Body { tensor, read_only, layout, owner: Box::new(owner) })))
    }

    /// Borrows the tensor, to describe it or reach its elements.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView::of(self.to_arg()).expect("the object is a tensor")
    }

    /// The dimensions.
    pub fn shape(&self) -> &[i64] {
        self.view().shape()
    }

    /// A copy of the elements in row-major order. See [`TensorView::to_vec`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }
}

impl<'a> TensorView<'a> {
    /// The view of a borrowed or an owned tensor.
    #[inline]
    pub(crate) fn of(arg: Arg<'a>) -> Option<Self> {
        match arg {
            Arg::Tensor(view) => Some(view),
            // SAFETY: every Tensor object starts with a valid `DLTensor`, and one of ours is a `Body`.
            Arg::Object(object) if object.type_index() == raw::TENSOR => unsafe {
                Some(Self::from_raw(object.body(), object.is(&INFO) && object.body::<Body>().read_only))
            },
            _ => None,
        }
    }
}

/// The size of row-major data of this shape.
fn byte_count(element_size: usize, shape: &[i64]) -> Result<usize> {
    if shape.iter().any(|&size| size < 0) {
        return Err(Error::value_error(format_args!("the shape {shape:?} has a negative dimension")));
    }
    if shape.contains(&0) {
        return Ok(0);
    }
    let times = |product: isize, &size: &i64| product.checked_mul(size.try_into().ok()?);
    let bytes = shape.iter().try_fold(element_size as isize, times).map(isize::cast_unsigned);
    bytes.ok_or_else(|| Error::value_error(format_args!("the shape {shape:?} has too many elements")))
}

/// Describes `bytes` of row-major data, if that is what the shape needs. The result points to `shape`.
fn describe(data: *mut u8, bytes: usize, dtype: DType, shape: &[i64]) -> Result<DLTensor> {
    let needed = byte_count(dtype.size(), shape)?;
    if needed != bytes {
        return Err(Error::value_error(format_args!("{dtype}{shape:?} needs {needed} bytes, but {bytes} were given")));
    }
    let rank = i32::try_from(shape.len()).map_err(|_| Error::value_error("the shape has too many dimensions"))?;
    Ok(DLTensor::contiguous(data.cast(), dtype, rank, shape.as_ptr().cast_mut()))
}

/// A shape may come from outside, so a failed allocation is an error and not an abort.
fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let bytes = count as u128 * size_of::<T>() as u128;
    let refused = |_| Error::new("MemoryError", format_args!("cannot allocate {bytes} bytes for a tensor"));
    items.try_reserve_exact(count).map_err(refused)?;
    Ok(items)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl FromArg for Tensor {
    fn expected() -> String {
        INFO.key().into()
    }

    #[inline]
    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Object::matching(arg, |object| object.type_index() == raw::TENSOR).map(Self)
    }
}

impl ToArg for Tensor {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([] Tensor);
