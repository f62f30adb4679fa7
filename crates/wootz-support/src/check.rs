//! Holds a caller's tensors against the descriptor, and says what is wrong in the model's own names.

use crate::{
    failure::{Failed, Failure, Result, fail, listed, shortened},
    generated::descriptor,
    strided::{Strided, contiguous_bytes},
};
use core::fmt::{self, Display};
use wootz_abi::{
    DLDevice, DLTensor, Status,
    descriptor::{DimensionView, TensorView},
};

/// The value of a symbol that no input has bound yet.
pub const UNBOUND: i64 = -1;

/// An input or output of the model. It prints as `input "name"`.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    role: &'static str,
    pub info: TensorView<'static>,
    failure: &'a Failure,
}

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} \"{}\"", self.role, shortened(self.info.name()))
    }
}

/// Records a failure whose message starts with an operand's name.
macro_rules! refuse {
    ($operand:expr, $status:ident, $($format:tt)*) => {
        $operand.refuse(wootz_abi::Status::$status, format_args!($($format)*))
    };
}
pub(crate) use refuse;

pub fn inputs(failure: &Failure) -> impl ExactSizeIterator<Item = Operand<'_>> {
    descriptor().inputs().map(move |info| Operand { role: "input", info, failure })
}

pub fn outputs(failure: &Failure) -> impl ExactSizeIterator<Item = Operand<'_>> {
    descriptor().outputs().map(move |info| Operand { role: "output", info, failure })
}

pub fn output(failure: &Failure, index: usize) -> Option<Operand<'_>> {
    descriptor().output(index).map(|info| Operand { role: "output", info, failure })
}

/// Reports a wrong number of arguments. `got` describes what came.
#[cold]
pub fn wrong_count(failure: &Failure, outputs_are_optional: bool, got: fmt::Arguments<'_>) -> Failed {
    fn quoted(info: TensorView<'_>) -> impl Display {
        fmt::from_fn(move |f| write!(f, "\"{}\"", shortened(info.name())))
    }
    let counted = |count, noun| fmt::from_fn(move |f| write!(f, "{count} {noun}{}", if count == 1 { "" } else { "s" }));
    fail!(
        failure,
        TYPE_ERROR,
        "expected {}{} {}, but got {got}; the inputs are [{}] and the outputs are [{}]",
        counted(descriptor().inputs().len(), "input"),
        if outputs_are_optional { ", optionally followed by" } else { " and" },
        counted(descriptor().outputs().len(), "output"),
        listed(|| descriptor().inputs().map(quoted)),
        listed(|| descriptor().outputs().map(quoted)),
    )
}

/// The `length` items at `start`, which may be null if there are none.
///
/// # Safety
/// Unless `length` is 0, `start` points to that many items, unchanged for `'a`.
pub unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller vouches for the pointer when it is used.
    if length == 0 { &[] } else { unsafe { core::slice::from_raw_parts(start, length) } }
}

pub fn shape_text(shape: &[i64]) -> impl Display {
    fmt::from_fn(move |f| write!(f, "[{}]", listed(|| shape.iter())))
}

impl Operand<'_> {
    #[cold]
    pub fn refuse(&self, status: Status, why: fmt::Arguments<'_>) -> Failed {
        self.failure.record(status, format_args!("{self}: {why}"))
    }

    pub fn rank(&self) -> usize {
        self.info.shape().len()
    }

    /// Checks everything about a tensor that can be known before the run, and binds the symbols in its shape.
    ///
    /// # Safety
    /// The tensor's shape and strides are null, or hold `ndim` numbers that are unchanged for `'t`.
    pub unsafe fn check<'t>(&self, tensor: &DLTensor, symbols: &mut [i64]) -> Result<Strided<'t>> {
        let dtype = self.info.dtype();
        if tensor.dtype != dtype.into() {
            return Err(refuse!(self, TYPE_ERROR, "expected type {dtype}, but got {}", tensor.dtype));
        }
        if tensor.device.device_type != DLDevice::CPU.device_type {
            let device = tensor.device.device_type;
            return Err(refuse!(
                self,
                VALUE_ERROR,
                "expected a tensor on the CPU, but got DLPack device type {device}"
            ));
        }
        self.check_rank(tensor)?;
        let rank = self.rank();
        if rank > 0 && tensor.shape.is_null() {
            return Err(refuse!(self, VALUE_ERROR, "the shape is null"));
        }
        // SAFETY: `ndim` is the rank, and null pointers are left alone.
        let (shape, strides) = unsafe {
            (items(tensor.shape, rank), items(tensor.strides, if tensor.strides.is_null() { 0 } else { rank }))
        };
        let bytes = self.bytes(shape)?;
        self.bind(shape, symbols)?;
        self.locate(tensor, bytes, shape, strides)
    }

    pub fn check_rank(&self, tensor: &DLTensor) -> Result<()> {
        let (rank, got) = (self.rank(), tensor.ndim);
        if usize::try_from(got) != Ok(rank) {
            let expected = self.expected_shape();
            return Err(refuse!(self, VALUE_ERROR, "expected rank {rank}, with shape {expected}, but got rank {got}"));
        }
        Ok(())
    }

    /// The contiguous size of this operand when it has `shape`.
    pub fn bytes(&self, shape: &[i64]) -> Result<usize> {
        contiguous_bytes(shape, self.info.dtype().size()).ok_or_else(|| {
            let why = if shape.iter().any(|&size| size < 0) { "has a negative dimension" } else { "is too large" };
            refuse!(self, VALUE_ERROR, "shape {} {why}", shape_text(shape))
        })
    }

    /// Checks the address of `bytes` of data with this shape and strides.
    pub fn locate<'t>(
        &self,
        tensor: &DLTensor,
        bytes: usize,
        shape: &'t [i64],
        strides: &'t [i64],
    ) -> Result<Strided<'t>> {
        if bytes == 0 {
            return Ok(Strided::EMPTY);
        }
        if tensor.data.is_null() {
            return Err(refuse!(self, VALUE_ERROR, "the data is null"));
        }
        let (size, offset) = (self.info.dtype().size(), tensor.byte_offset as usize);
        let first = tensor.data.cast::<u8>().wrapping_add(offset);
        if first.addr() & (size - 1) != 0 {
            return Err(refuse!(self, VALUE_ERROR, "the data is not aligned to its {size}-byte elements"));
        }
        let place =
            tensor.data.addr().checked_add(offset).and_then(|_| Strided::new(first, size, bytes, shape, strides));
        place.ok_or_else(|| refuse!(self, VALUE_ERROR, "the offset and strides reach outside the address space"))
    }

    fn bind(&self, shape: &[i64], symbols: &mut [i64]) -> Result<()> {
        for (dimension, &size) in self.info.shape().zip(shape) {
            match dimension {
                DimensionView::Fixed(expected) if expected != size as u64 => {
                    let (expected, got) = (self.expected_shape(), shape_text(shape));
                    return Err(refuse!(self, VALUE_ERROR, "expected shape {expected}, but got {got}"));
                }
                DimensionView::Symbol(symbol) => match symbols.get_mut(symbol) {
                    Some(value @ &mut UNBOUND) => *value = size,
                    Some(&mut value) if value != size => return Err(self.disagreement(shape, symbol, value)),
                    _ => {}
                },
                _ => {}
            }
        }
        Ok(())
    }

    #[cold]
    fn disagreement(&self, shape: &[i64], symbol: usize, value: i64) -> Failed {
        let binds = |input: &Operand<'_>| input.info.shape().any(|size| size == DimensionView::Symbol(symbol));
        let binder = inputs(self.failure).find(binds).unwrap_or(*self);
        let (expected, got, name) = (self.expected_shape(), shape_text(shape), shortened(descriptor().symbol(symbol)));
        refuse!(self, VALUE_ERROR, "expected shape {expected}, where {binder} makes {name} {value}, but got {got}")
    }

    fn expected_shape(&self) -> impl Display {
        let text = |dimension| {
            fmt::from_fn(move |f| match dimension {
                DimensionView::Fixed(size) => size.fmt(f),
                DimensionView::Symbol(symbol) => shortened(descriptor().symbol(symbol)).fmt(f),
                DimensionView::Computed(text) => shortened(text).fmt(f),
            })
        };
        fmt::from_fn(move |f| write!(f, "[{}]", listed(|| self.info.shape().map(text))))
    }
}
