//! What a caller offers for one input or output. Nothing is checked until it is bound.

use crate::{DType, Memory};
use std::marker::PhantomData;

/// Where one input or output lives, and perhaps its dimensions and strides.
///
/// The data is borrowed for `'data`. The pool, dimensions and strides are borrowed only until it is bound.
#[derive(Debug)]
#[must_use]
pub struct Argument<'data, 'call> {
    pub(super) source: Source<'call>,
    pub(super) shape: Option<&'call [usize]>,
    pub(super) strides: Option<&'call [isize]>,
    data: PhantomData<&'data mut [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source<'call> {
    NoValue,
    Slice { start: *mut u8, length: u64, dtype: DType, is_writable: bool },
    Pointer { start: *mut u8, length: u64 },
    Region { pool: &'call Memory, offset: u64, length: u64 },
}

impl<'data, 'call> Argument<'data, 'call> {
    fn new(source: Source<'call>) -> Self {
        Self { source, shape: None, strides: None, data: PhantomData }
    }

    /// An input's default or its absence, or an output that is not wanted.
    pub fn no_value() -> Self {
        Self::new(Source::NoValue)
    }

    /// The elements of an input. A slice of `u8` holds the bytes of any element type.
    pub fn slice<T: Element>(data: &'data [T]) -> Self {
        let (start, length) = (data.as_ptr().cast_mut().cast(), size_of_val(data) as u64);
        Self::new(Source::Slice { start, length, dtype: T::DTYPE, is_writable: false })
    }

    /// Room for an output or the workspace. A slice of `u8` holds the bytes of any element type.
    pub fn slice_mut<T: Element>(data: &'data mut [T]) -> Self {
        let length = size_of_val(data) as u64;
        Self::new(Source::Slice { start: data.as_mut_ptr().cast(), length, dtype: T::DTYPE, is_writable: true })
    }

    /// `length` bytes at `start`. Null with length 0 is no value, unless the dimensions contain a 0.
    ///
    /// # Safety
    /// The bytes stay valid for as long as they are bound, and writable unless they are an input. During a run,
    /// nothing else writes them, or reads those of an output.
    pub unsafe fn pointer(start: *mut u8, length: u64) -> Self {
        Self::new(Source::Pointer { start, length })
    }

    /// `length` bytes of a pool. Offset 0 with length 0 is the whole pool, unless the dimensions contain a 0.
    pub fn region(pool: &'call Memory, offset: u64, length: u64) -> Self {
        Self::new(Source::Region { pool, offset, length })
    }

    /// Gives all the dimensions, outermost first. An input needs them if any is dynamic.
    pub fn shape(self, shape: &'call [usize]) -> Self {
        Self { shape: Some(shape), ..self }
    }

    /// Gives the strides, in elements. The memory then runs from the lowest element to the end of the highest.
    pub fn strides(self, strides: &'call [isize]) -> Self {
        Self { strides: Some(strides), ..self }
    }
}

/// An input or output, by name or by index.
#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    /// Its name in the model.
    Name(&'a str),
    /// Its place among the execution's inputs, or among its outputs.
    Index(usize),
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl<'a> From<&'a String> for Key<'a> {
    fn from(name: &'a String) -> Self {
        Self::Name(name)
    }
}

impl From<usize> for Key<'_> {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// A number type in which any bits are a value.
pub trait Element: sealed::Sealed {
    /// The same type in a model.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($element:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);
