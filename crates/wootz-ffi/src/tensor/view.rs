//! Borrowed tensors of any strides, and checked access to their elements.

use super::{Element, byte_count, describe, element::Access, with_capacity};
use crate::{Arg, DLDataType, DLDevice, DLTensor, DType, Error, Result, ToArg, raw::Span};
use alloc::{borrow::Cow, vec, vec::Vec};
use core::{ffi::c_void, fmt, marker::PhantomData};

/// A borrowed tensor of any strides. As a parameter it accepts a `DLTensor*` or an owned [`Tensor`](crate::Tensor).
///
/// Access checks the element type, the device, the bounds and, for writes, that the tensor is not read-only.
/// A view cannot outlive its tensor:
/// ```compile_fail,E0505
/// let tensor = wootz_ffi::Tensor::from_vec(vec![1.0f32], &[1]).unwrap();
/// let view = tensor.view();
/// drop(tensor);
/// view.to_vec::<f32>().unwrap();
/// ```
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    tensor: &'a DLTensor,
    read_only: bool,
}

impl<'a> TensorView<'a> {
    /// Borrows a tensor that C describes.
    ///
    /// # Safety
    /// For `'a`, the shape and any strides must be readable and unchanged. On the CPU, every element that they
    /// address must be readable, and writable unless `read_only`.
    #[inline]
    pub unsafe fn from_raw(tensor: &'a DLTensor, read_only: bool) -> Self {
        Self { tensor, read_only }
    }

    /// The description that C takes. It does not say whether the tensor is read-only.
    #[inline]
    pub fn as_raw(self) -> &'a DLTensor {
        self.tensor
    }

    /// The address of the first element.
    pub fn data(self) -> *mut c_void {
        self.tensor.data.wrapping_byte_add(self.tensor.byte_offset as usize)
    }

    /// The element type. [`DLDataType::to_dtype`] gives wootz's own.
    pub fn dtype(self) -> DLDataType {
        self.tensor.dtype
    }

    /// Where the elements are.
    pub fn device(self) -> DLDevice {
        self.tensor.device
    }

    /// Whether writing is refused.
    pub fn is_read_only(self) -> bool {
        self.read_only
    }

    /// The dimensions.
    pub fn shape(self) -> &'a [i64] {
        self.per_axis(self.tensor.shape).unwrap_or_default()
    }

    /// The strides, in elements.
    pub fn strides(self) -> Cow<'a, [i64]> {
        self.per_axis(self.tensor.strides).map_or_else(|| row_major(self.shape()).into(), Cow::Borrowed)
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_contiguous(self) -> bool {
        let Some(strides) = self.per_axis(self.tensor.strides) else { return true };
        let mut axes = self.shape().iter().zip(strides).rev().filter(|&(&size, _)| size != 1);
        let step = |dense: i64, (&size, &stride): (&i64, &i64)| (stride == dense).then(|| dense.wrapping_mul(size));
        self.shape().contains(&0) || axes.try_fold(1, step).is_some()
    }

    /// The number of elements. A malformed shape is an error.
    pub fn element_count(self) -> Result<usize> {
        let rank = self.tensor.ndim;
        if usize::try_from(rank) != Ok(self.shape().len()) {
            return Err(Error::value_error(format_args!("the tensor has rank {rank}, but no such shape")));
        }
        byte_count(1, self.shape())
    }

    /// The element at `index`, which has one entry for each axis.
    pub fn get<T: Element>(self, index: &[i64]) -> Result<T> {
        self.check(T::DTYPE)?;
        // SAFETY: the type, the device and the bounds are checked.
        Ok(unsafe { T::load(self.address(index, size_of::<T>())?) })
    }

    /// Writes the element at `index`.
    pub fn set<T: Element>(self, index: &[i64], element: T) -> Result<()> {
        self.check_writable(T::DTYPE)?;
        // SAFETY: the type, the device, the bounds and the right to write are checked.
        unsafe { element.store(self.address(index, size_of::<T>())?) };
        Ok(())
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let mut elements = with_capacity(self.check(T::DTYPE)?)?;
        // SAFETY: the type and the device are checked, and the walk stays in bounds.
        self.walk(size_of::<T>(), |address| elements.push(unsafe { T::load(address) }));
        Ok(elements)
    }

    /// A copy of the elements' bytes in row-major order. It also serves `f16` and `bf16`.
    pub fn to_bytes(self) -> Result<Vec<u8>> {
        let unsupported = || Error::type_error(format_args!("the element type {} is not supported", self.dtype()));
        let dtype = self.dtype().to_dtype().ok_or_else(unsupported)?;
        let mut bytes = with_capacity(self.check(dtype)?.saturating_mul(dtype.size()))?;
        // SAFETY: the device is checked, the walk stays in bounds, and each load has the element's size.
        self.walk(dtype.size(), |address| unsafe {
            match dtype.size() {
                1 => bytes.push(u8::load(address)),
                2 => bytes.extend(u16::load(address).to_ne_bytes()),
                4 => bytes.extend(u32::load(address).to_ne_bytes()),
                _ => bytes.extend(u64::load(address).to_ne_bytes()),
            }
        });
        Ok(bytes)
    }

    /// Writes every element, from `elements` in row-major order.
    pub fn copy_from<T: Element>(self, elements: &[T]) -> Result<()> {
        let (count, given) = (self.check_writable(T::DTYPE)?, elements.len());
        if count != given {
            return Err(Error::value_error(format_args!("{self:?} has {count} elements, but {given} were given")));
        }
        let mut next = 0;
        self.walk(size_of::<T>(), |address| {
            // SAFETY: the type, the device and the right to write are checked, and the walk stays in bounds.
            unsafe { elements[next].store(address) };
            next += 1;
        });
        Ok(())
    }

    fn per_axis(self, data: *mut i64) -> Option<&'a [i64]> {
        let len = usize::try_from(self.tensor.ndim).ok().filter(|_| !data.is_null())?;
        // SAFETY: the promise made to `from_raw`.
        Some(unsafe { Span { data, len }.items() })
    }

    /// The number of elements, if they can be read as `dtype`.
    fn check(self, dtype: DType) -> Result<usize> {
        let count = self.element_count()?;
        let DLDevice { device_type, .. } = self.device();
        if self.dtype() != dtype.into() {
            Err(Error::type_error(format_args!("expected a tensor of {dtype}, but it is {self:?}")))
        } else if device_type != DLDevice::CPU.device_type {
            Err(Error::value_error(format_args!("expected a tensor on the CPU, but its device type is {device_type}")))
        } else if count > 0 && self.tensor.data.is_null() {
            Err(Error::value_error(format_args!("the tensor {self:?} has no data")))
        } else {
            Ok(count)
        }
    }

    fn check_writable(self, dtype: DType) -> Result<usize> {
        if self.read_only {
            return Err(Error::value_error(format_args!("the tensor {self:?} is read-only")));
        }
        self.check(dtype)
    }

    fn address(self, index: &[i64], element_size: usize) -> Result<*mut u8> {
        let shape = self.shape();
        if index.len() != shape.len() || index.iter().zip(shape).any(|(at, &size)| !(0..size).contains(at)) {
            return Err(Error::new("IndexError", format_args!("the index {index:?} is outside {self:?}")));
        }
        let offset: i64 = match self.per_axis(self.tensor.strides) {
            Some(strides) => index.iter().zip(strides).map(|(at, stride)| at * stride).sum(),
            None => index.iter().zip(shape).fold(0, |offset, (at, size)| offset * size + at),
        };
        Ok(self.data().cast::<u8>().wrapping_offset(offset as isize * element_size as isize))
    }

    /// Visits the address of every element in row-major order. The shape must have been checked.
    fn walk(self, element_size: usize, mut visit: impl FnMut(*mut u8)) {
        if self.shape().contains(&0) {
            return;
        }
        let in_bytes = |(&size, &stride): (&i64, &i64)| (size as isize, stride as isize * element_size as isize);
        let strides = self.strides();
        let mut axes: Vec<_> =
            self.shape().iter().zip(&*strides).filter(|&(&size, _)| size > 1).map(in_bytes).collect();
        let (row_size, row_stride) = axes.pop().unwrap_or((1, 0));
        let mut index = vec![0; axes.len()];
        let mut row = self.data().cast::<u8>();
        'rows: loop {
            (0..row_size).for_each(|at| visit(row.wrapping_offset(at * row_stride)));
            for (at, &(size, stride)) in index.iter_mut().zip(&axes).rev() {
                if *at + 1 < size {
                    (*at, row) = (*at + 1, row.wrapping_offset(stride));
                    continue 'rows;
                }
                (*at, row) = (0, row.wrapping_offset(-*at * stride));
            }
            return;
        }
    }
}

fn row_major(shape: &[i64]) -> Vec<i64> {
    let mut strides = vec![1i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        // Only an empty or malformed shape can overflow, and its strides are never followed.
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
    }
    strides
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape())
    }
}

impl ToArg for TensorView<'_> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Tensor(*self)
    }
}

/// A slice with a shape, to pass as a row-major tensor with no copy and no allocation.
///
/// The slice stays borrowed for as long as the tensor is used:
/// ```compile_fail,E0506
/// let mut elements = [1.0f32, 2.0];
/// let tensor = wootz_ffi::BorrowedTensor::new(&elements, &[2]).unwrap();
/// elements[0] = 3.0;
/// tensor.view().to_vec::<f32>().unwrap();
/// ```
#[derive(Debug)]
pub struct BorrowedTensor<'a> {
    tensor: DLTensor,
    read_only: bool,
    borrowed: PhantomData<&'a [u8]>,
}

impl<'a> BorrowedTensor<'a> {
    /// A read-only tensor.
    pub fn new<T: Element>(elements: &'a [T], shape: &'a [i64]) -> Result<Self> {
        let tensor = describe(elements.as_ptr().cast_mut().cast(), size_of_val(elements), T::DTYPE, shape)?;
        Ok(Self { tensor, read_only: true, borrowed: PhantomData })
    }

    /// A writable tensor.
    pub fn new_mut<T: Element>(elements: &'a mut [T], shape: &'a [i64]) -> Result<Self> {
        let bytes = size_of_val(elements);
        let tensor = describe(elements.as_mut_ptr().cast(), bytes, T::DTYPE, shape)?;
        Ok(Self { tensor, read_only: false, borrowed: PhantomData })
    }

    /// Borrows the tensor, to describe it or reach its elements.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        TensorView { tensor: &self.tensor, read_only: self.read_only }
    }
}

impl ToArg for BorrowedTensor<'_> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Tensor(self.view())
    }
}
