//! One argument, checked by itself against the model.
//!
//! Invariant: every element that the dimensions and strides name lies in the `length` bytes at the location, which
//! are aligned, inside the caller's memory, and writable unless they are an input's.

use super::argument::{Argument, Source};
use crate::{Access, DType, Descriptor, Dimension, Error, Memory, Status, TensorInfo, memory::claims::Extent};
use std::{
    fmt::{self, Display},
    ops::Range,
    ptr,
};
use wootz_abi::ALIGNMENT;

/// Where an argument's bytes are.
#[derive(Clone, Debug)]
pub(crate) enum Location {
    /// Never seen by an engine, except as an output when only shapes are asked for.
    Unbound,
    NoValue,
    /// A value of no bytes, which [`Argument::slice_mut`] of an empty slice binds again.
    Empty,
    Pointer(*mut u8),
    /// A pool and an offset.
    Region(Memory, u64),
}

// SAFETY: a pointer stands for a borrow of plain numbers, or for the promise made to `Argument::pointer`.
unsafe impl Send for Location {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Output,
    Workspace,
}

/// An argument's place in the model. It prints as `input "name"`.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub role: Role,
    pub descriptor: &'a Descriptor,
    /// In the descriptor's inputs or outputs.
    pub index: usize,
}

impl<'a> Operand<'a> {
    pub fn info(&self) -> Option<&'a TensorInfo> {
        match self.role {
            Role::Input => Some(&self.descriptor.inputs[self.index]),
            Role::Output => Some(&self.descriptor.outputs[self.index]),
            Role::Workspace => None,
        }
    }

    pub fn declared(&self) -> &'a [Dimension] {
        self.info().map_or(&[], |info| &info.shape)
    }

    pub fn dtype(&self) -> DType {
        self.info().map_or(DType::U8, |info| info.dtype)
    }

    #[cold]
    pub fn refuse(&self, status: Status, why: impl Display) -> Error {
        Error::Run { status, message: format!("{self}: {why}") }
    }

    fn declared_text(&self) -> String {
        let text = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Symbol(symbol) => self.descriptor.symbols[*symbol].clone(),
            Dimension::Computed(text) => text.clone(),
        };
        format!("[{}]", self.declared().iter().map(text).collect::<Vec<_>>().join(", "))
    }
}

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info() {
            Some(info) => write!(f, "{} {:?}", if self.role == Role::Input { "input" } else { "output" }, info.name),
            None => f.write_str("the workspace"),
        }
    }
}

/// A checked binding.
#[derive(Debug)]
pub(crate) struct Bound {
    pub location: Location,
    /// The bytes that a run may touch, which leaves out padding. It is 0 unless there is a pointer or a region.
    pub length: u64,
    pub(super) role: Role,
    /// In the descriptor's inputs or outputs.
    pub(super) index: usize,
    has_shape: bool,
    shape: Vec<usize>,
    /// Empty when contiguous.
    strides: Vec<isize>,
    /// Bytes from the location to the element whose indices are all 0.
    pub(super) first: u64,
    /// The addresses of the bytes, and their place in a pool's file. Every later binding is held against them.
    pub(super) addresses: Range<u64>,
    extent: Option<Extent>,
    /// Whether it was bound after the last run.
    pub(super) is_fresh: bool,
}

impl Bound {
    /// With room for `rank` dimensions, binding allocates nothing.
    pub(super) fn unbound(role: Role, index: usize, rank: usize) -> Self {
        let (location, shape, strides) = (Location::Unbound, Vec::with_capacity(rank), Vec::with_capacity(rank));
        let (addresses, extent, has_shape, is_fresh) = (0..0, None, false, false);
        Self { location, length: 0, role, index, has_shape, shape, strides, first: 0, addresses, extent, is_fresh }
    }

    /// The dimensions. There are none for an absent input, or an output that takes whatever shape fits.
    pub fn shape(&self) -> Option<&[usize]> {
        self.has_shape.then_some(&self.shape)
    }

    /// The strides in elements, if they were given.
    pub fn strides(&self) -> Option<&[isize]> {
        (!self.strides.is_empty()).then_some(&self.strides)
    }

    /// The lowest address, or null if there are no bytes.
    pub fn start(&self) -> *mut u8 {
        match &self.location {
            Location::Pointer(start) => *start,
            Location::Region(pool, offset) => pool.as_ptr().wrapping_add(*offset as usize),
            _ => ptr::null_mut(),
        }
    }

    pub(super) fn operand<'a>(&self, descriptor: &'a Descriptor) -> Operand<'a> {
        Operand { role: self.role, descriptor, index: self.index }
    }

    pub(super) fn extent(&self) -> Option<Extent> {
        self.extent
    }

    pub(super) fn unbind(&mut self) {
        (self.location, self.length, self.has_shape, self.first) = (Location::Unbound, 0, false, 0);
        (self.addresses, self.extent) = (0..0, None);
        self.shape.clear();
        self.strides.clear();
    }

    /// Becomes `argument`, as `operand`. After a failure it holds nothing of use.
    pub(super) fn fill(&mut self, operand: Operand, argument: &Argument, allows_padding: bool) -> Result<(), Error> {
        self.unbind();
        (self.role, self.index, self.is_fresh) = (operand.role, operand.index, true);
        let is_null = matches!(argument.source, Source::Pointer { start, length: 0 } if start.is_null());
        if matches!(argument.source, Source::NoValue) {
            return self.fill_no_value(operand);
        }
        self.fill_shape(operand, argument.shape)?;
        let is_empty = self.shape.contains(&0);
        if is_null && !is_empty {
            return self.fill_no_value(operand);
        }

        let (location, length) = locate(operand, argument.source, is_empty)?;
        if operand.role == Role::Input && !self.has_shape {
            if !operand.info().is_some_and(|info| info.opaque) {
                let why = format_args!("its shape {} is dynamic, so the binding must give it", operand.declared_text());
                return Err(operand.refuse(Status::WRONG_SHAPE, why));
            }
            self.set_shape([length as usize]);
        }
        self.length = self.measure(operand, argument.strides)?.unwrap_or(length);
        if length < self.length || (length > self.length && !allows_padding) {
            let (dtype, shape, size) = (operand.dtype(), &self.shape, self.length);
            let strides = self.strides().map_or(String::new(), |strides| format!(" with strides {strides:?}"));
            let why = format_args!("{dtype}{shape:?}{strides} takes {size} bytes, but the length is {length}");
            return Err(operand.refuse(Status::WRONG_LENGTH, why));
        }
        self.location = if self.length == 0 { Location::Empty } else { location };
        self.addresses = self.start().addr() as u64..self.start().addr() as u64 + self.length;
        if let Location::Region(pool, offset) = &self.location {
            self.extent = Some(pool.extent(*offset, self.length, self.role != Role::Input));
        }
        let alignment = if operand.role == Role::Workspace { ALIGNMENT } else { operand.dtype().size() };
        match self.start().addr() % alignment {
            0 => Ok(()),
            excess => {
                let why = format_args!("its address must be a multiple of {alignment}, but is {excess} past one");
                Err(operand.refuse(Status::MISALIGNED, why))
            }
        }
    }

    fn set_shape(&mut self, shape: impl IntoIterator<Item = usize>) {
        self.shape.clear();
        self.shape.extend(shape);
        self.has_shape = true;
    }

    fn fill_no_value(&mut self, operand: Operand) -> Result<(), Error> {
        self.unbind();
        self.location = Location::NoValue;
        let Some(info) = operand.info().filter(|_| operand.role == Role::Input) else { return Ok(()) };
        if let Some(weight) = info.default {
            self.set_shape(operand.descriptor.weights[weight].shape.iter().map(|&size| size as usize));
        } else if !info.optional {
            return Err(
                operand.refuse(Status::VALUE_REQUIRED, "it needs a value: it is not optional and has no default")
            );
        }
        Ok(())
    }

    fn fill_shape(&mut self, operand: Operand, given: Option<&[usize]>) -> Result<(), Error> {
        let declared = operand.declared();
        let fixed = |dimension: &Dimension| match *dimension {
            Dimension::Fixed(size) => Some(size as usize),
            _ => None,
        };
        match given {
            Some(_) if operand.role == Role::Workspace => {
                return Err(operand.refuse(Status::WRONG_SHAPE, "it has no dimensions"));
            }
            Some(given) if given.len() != declared.len() => {
                let (rank, shape, got) = (declared.len(), operand.declared_text(), given.len());
                let why = format_args!("expected rank {rank}, with shape {shape}, but got rank {got}");
                return Err(operand.refuse(Status::WRONG_SHAPE, why));
            }
            Some(given) => {
                if declared.iter().zip(given).any(|(known, &size)| fixed(known).is_some_and(|known| known != size)) {
                    let why = format_args!("expected shape {}, but got {given:?}", operand.declared_text());
                    return Err(operand.refuse(Status::WRONG_SHAPE, why));
                }
                self.set_shape(given.iter().copied());
            }
            None if operand.role != Role::Workspace && declared.iter().all(|size| fixed(size).is_some()) => {
                self.set_shape(declared.iter().filter_map(fixed));
            }
            None => {}
        }
        Ok(())
    }

    /// Takes the strides, and returns the bytes from the lowest element to the end of the highest, given a shape.
    fn measure(&mut self, operand: Operand, strides: Option<&[isize]>) -> Result<Option<u64>, Error> {
        let refuse = |why: fmt::Arguments<'_>| operand.refuse(Status::WRONG_SHAPE, why);
        let (shape, element) = (&self.shape, operand.dtype().size() as i64);
        match strides {
            Some(_) if !self.has_shape => return Err(refuse(format_args!("strides need the dimensions too"))),
            Some(strides) if strides.len() != shape.len() => {
                return Err(refuse(format_args!("expected {} strides, but got {}", shape.len(), strides.len())));
            }
            _ if !self.has_shape => return Ok(None),
            _ => {}
        }
        // An empty tensor's other dimensions are held to the limit too, since generated code multiplies them.
        let volume = shape.iter().try_fold(element, |bytes, &size| bytes.checked_mul(size.max(1).try_into().ok()?));
        let volume = volume.ok_or_else(|| refuse(format_args!("shape {shape:?} is too large")))?;
        if shape.contains(&0) {
            return Ok(Some(0));
        }
        let Some(strides) = strides else { return Ok(Some(volume as u64)) };

        let mut span = element;
        for (&size, &stride) in shape.iter().zip(strides) {
            let reach = (stride as i64).checked_mul((size as i64 - 1) * element).and_then(i64::checked_abs);
            let end = reach.and_then(|reach| span.checked_add(reach));
            let end = end.ok_or_else(|| refuse(format_args!("strides {strides:?} reach too far")))?;
            self.first += if stride < 0 { (end - span) as u64 } else { 0 };
            span = end;
        }
        if operand.role == Role::Output && may_repeat_elements(shape, strides) {
            let why = format_args!("strides {strides:?} let the elements of {shape:?} overlap each other");
            return Err(operand.refuse(Status::OVERLAP, why));
        }
        self.strides.extend_from_slice(strides);
        Ok(Some(span as u64))
    }
}

/// Checks that `source` is memory which `operand` may use, and returns it with its length.
fn locate(operand: Operand, source: Source, is_empty: bool) -> Result<(Location, u64), Error> {
    let read_only = |what| Err(operand.refuse(Status::READ_ONLY, format_args!("it is written, but {what}")));
    let is_written = operand.role != Role::Input;
    match source {
        Source::NoValue => Ok((Location::NoValue, 0)),
        Source::Slice { is_writable: false, .. } if is_written => read_only("its slice is not mutable"),
        Source::Slice { dtype, .. } if ![DType::U8, operand.dtype()].contains(&dtype) && operand.info().is_some() => {
            Err(operand.refuse(Status::TYPE_ERROR, format_args!("expected type {}, but got {dtype}", operand.dtype())))
        }
        Source::Slice { start, length, .. } => Ok((Location::Pointer(start), length)),
        Source::Pointer { length: 0, .. } if is_empty => Ok((Location::Empty, 0)),
        Source::Pointer { start, length } if start.is_null() || length == 0 => {
            let why = format_args!("the pointer is {start:p} and the length {length}: both or neither must be 0");
            Err(operand.refuse(Status::NULL_MISMATCH, why))
        }
        Source::Pointer { start, length } => match (start.addr() as u64).checked_add(length) {
            Some(end) if end <= i64::MAX as u64 => Ok((Location::Pointer(start), length)),
            _ => {
                let why = format_args!("{length} bytes at {start:p} reach outside the address space");
                Err(operand.refuse(Status::WRONG_LENGTH, why))
            }
        },
        Source::Region { pool, .. } if is_written && pool.access() == Access::ReadOnly => {
            read_only("its pool is read-only")
        }
        Source::Region { length: 0, .. } if is_empty => Ok((Location::Empty, 0)),
        Source::Region { pool, offset, length } => {
            let length = if (offset, length) == (0, 0) { pool.len() } else { length };
            pool.check_region(offset, length).map_err(|why| operand.refuse(Status::OUTSIDE_POOL, why))?;
            Ok((Location::Region(pool.clone(), offset), length))
        }
    }
}

/// Whether some stride fails to step over all the smaller ones. Slicing, reversing and transposing never cause that.
fn may_repeat_elements(shape: &[usize], strides: &[isize]) -> bool {
    let steps = || shape.iter().zip(strides).enumerate().filter(|(_, (size, _))| **size > 1);
    steps().any(|(axis, (_, stride))| {
        let inner = steps().filter(|&(other, (_, step))| other != axis && step.abs() <= stride.abs());
        stride.unsigned_abs() <= inner.map(|(_, (size, step))| (size - 1) * step.unsigned_abs()).sum()
    })
}
