//! Turns a `WootzArgument` into an [`Argument`], without allocating. The execution checks the rest.

use super::{Extensible, Result, refuse, required};
use std::{fmt::Display, slice};
use wootz_runtime::{Argument, Memory, Status};

const NO_VALUE: u32 = 0;
const AT_POINTER: u32 = 1;
const IN_POOL: u32 = 2;

pub(super) type RawArgument = Extensible<Fields>;

#[repr(C)]
pub struct Fields {
    place: u32,
    rank: u32,
    pointer: *mut u8,
    pool: *const Memory,
    offset: u64,
    length: u64,
    shape: *const isize,
    strides: *const isize,
}

/// `operand` names it in messages.
///
/// # Safety
/// `raw` is null, or keeps the header's promises, and what describes the data lasts for `'call`.
pub(super) unsafe fn convert<'call>(
    raw: *const RawArgument,
    operand: impl Display,
) -> Result<Argument<'static, 'call>> {
    let fault = |status, why: &dyn Display| Err(refuse(status, format_args!("{operand}: {why}")));
    // SAFETY: the caller's promise.
    let &Fields { place, rank, pointer, pool, offset, length, shape, strides } =
        unsafe { Extensible::read(raw, "the WootzArgument") }?;
    let mut argument = match (place, pointer.is_null(), pool.is_null()) {
        (NO_VALUE, true, true) if (offset, length) == (0, 0) => Argument::no_value(),
        // SAFETY: the caller's promise.
        (AT_POINTER, _, true) if offset == 0 => unsafe { Argument::pointer(pointer, length) },
        // SAFETY: the caller's promise.
        (IN_POOL, true, _) => Argument::region(required(unsafe { pool.as_ref() }, "the pool")?, offset, length),
        (NO_VALUE | AT_POINTER | IN_POOL, ..) => {
            return fault(Status::VALUE_ERROR, &format_args!("it sets a field that place {place} does not use"));
        }
        _ => return fault(Status::VALUE_ERROR, &format_args!("there is no place {place}")),
    };

    // SAFETY: the caller's promise.
    let list = |items: *const isize| (!items.is_null()).then(|| unsafe { slice::from_raw_parts(items, rank as usize) });
    match list(shape) {
        Some(sizes) if sizes.iter().any(|&size| size < 0) => {
            return fault(Status::WRONG_SHAPE, &format_args!("shape {sizes:?} has a negative dimension"));
        }
        // SAFETY: the same numbers, none of which is negative.
        Some(sizes) => argument = argument.shape(unsafe { slice::from_raw_parts(shape.cast(), sizes.len()) }),
        None if rank != 0 && strides.is_null() => {
            return fault(Status::WRONG_SHAPE, &format_args!("the rank is {rank}, but the shape is null"));
        }
        None => {}
    }
    Ok(match list(strides) {
        Some(strides) => argument.strides(strides),
        None => argument,
    })
}
