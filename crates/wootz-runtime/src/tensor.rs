//! Contiguous row-major tensors, borrowed and owned.

use crate::Element;
use std::fmt;
use wootz_abi::DType;

/// A borrowed tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorRef<'a> {
    /// The element type.
    pub dtype: DType,
    /// The dimensions, outermost first.
    pub shape: &'a [usize],
    /// The elements, row-major. They are read in place, unless they are not aligned to their size.
    pub bytes: &'a [u8],
}

impl<'a> TensorRef<'a> {
    /// Borrows row-major `elements`. A run refuses the tensor unless they are as many as `shape` says.
    pub fn new<T: Element>(elements: &'a [T], shape: &'a [usize]) -> Self {
        // SAFETY: an `Element` is a plain number, so all of its bytes are initialised.
        let bytes = unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        Self { dtype: T::DTYPE, shape, bytes }
    }
}

/// An output of a run.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) buffer: Buffer,
}

impl Tensor {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, row-major, aligned to 64 bytes.
    pub fn bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    /// The elements, row-major, or `None` if they are not of type `T`.
    pub fn elements<T: Element>(&self) -> Option<&[T]> {
        // SAFETY: any bits are a value of an `Element`. The buffer's alignment leaves nothing before the elements.
        (self.dtype == T::DTYPE).then(|| unsafe { self.bytes().align_to::<T>().1 })
    }

    /// Borrows the tensor, to be an input of another run.
    pub fn view(&self) -> TensorRef<'_> {
        TensorRef { dtype: self.dtype, shape: &self.shape, bytes: self.bytes() }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype, self.shape)
    }
}

#[repr(C, align(64))]
#[derive(Clone, Copy)]
struct CacheLine([u8; 64]);

/// Aligned, initialised bytes that keep their memory when they shrink.
#[derive(Clone, Default)]
pub(crate) struct Buffer {
    lines: Vec<CacheLine>,
    length: usize,
}

impl Buffer {
    /// Returns `length` bytes of no particular value, or `None` if memory has run out.
    pub fn resize(&mut self, length: usize) -> Option<&mut [u8]> {
        let lines = length.div_ceil(size_of::<CacheLine>());
        if lines > self.lines.len() {
            self.lines.try_reserve(lines - self.lines.len()).ok()?;
            self.lines.resize(lines, CacheLine([0; _]));
        }
        self.length = length;
        // SAFETY: the lines are initialised, have no padding, and cover `length` bytes.
        Some(unsafe { std::slice::from_raw_parts_mut(self.lines.as_mut_ptr().cast(), length) })
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: as in `resize`, which alone makes `length` grow.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), self.length) }
    }
}
