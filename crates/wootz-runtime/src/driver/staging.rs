//! Carries pointer arguments through one shared pool.
//!
//! Invariant: of the caller's memory, only an argument's own elements are written. An argument keeps its strides in
//! the pool, so the worker sees exactly what was bound.

use crate::{
    Error, Memory, Status,
    execution::{Bound, Location},
};
use wootz_abi::ALIGNMENT;

/// Pages cost nothing until they are touched, and growing costs a new mapping on both sides.
const SMALLEST_POOL: u64 = 1 << 20;

/// Hands out the pool's bytes to pointer arguments, in the order in which they are met.
#[derive(Default)]
pub struct Layout {
    end: u64,
}

impl Layout {
    /// The offset of `bound`, if it is staged.
    pub fn place(&mut self, bound: &Bound) -> Option<u64> {
        let Location::Pointer(_) = bound.location else { return None };
        let offset = self.end;
        self.end = offset.saturating_add(bound.length.next_multiple_of(ALIGNMENT as u64));
        Some(offset)
    }
}

/// Makes `pool` large enough for `arguments`. It stays absent while nothing needs it.
pub fn reserve<'a>(pool: &mut Option<Memory>, arguments: impl Iterator<Item = &'a Bound>) -> Result<(), Error> {
    let mut layout = Layout::default();
    for bound in arguments {
        layout.place(bound);
    }
    if layout.end > pool.as_ref().map_or(0, Memory::len) {
        let length = layout.end.checked_next_power_of_two().unwrap_or(layout.end).max(SMALLEST_POOL);
        *pool = Some(Memory::anonymous(length).map_err(|error| Error::Run {
            status: Status::OUT_OF_MEMORY,
            message: format!("cannot stage {} bytes of pointer arguments: {error}", layout.end),
        })?);
    }
    Ok(())
}

/// Copies the elements of `bound`, of `element` bytes each, between two places that are laid out as it is.
///
/// # Safety
/// `from` can be read and `to` written for `bound.length` bytes, and they do not overlap.
pub unsafe fn copy(bound: &Bound, element: usize, from: *const u8, to: *mut u8) {
    let length = bound.length as usize;
    // SAFETY: a binding's elements lie within its length, for which the caller vouches.
    unsafe {
        match bound.shape().zip(bound.strides()) {
            // Only an input's elements can overlap, so an output with as many bytes as its length has no gaps.
            Some((shape, strides)) if shape.iter().product::<usize>() * element < length => {
                copy_strided(shape, strides, element, from, to);
            }
            _ => from.copy_to_nonoverlapping(to, length),
        }
    }
}

/// # Safety
/// `from` and `to` point to the lowest element of tensors with this shape and these strides, which do not overlap.
unsafe fn copy_strided(shape: &[usize], strides: &[isize], element: usize, from: *const u8, to: *mut u8) {
    // Both sides are laid out alike, so a reversed axis can be walked forwards.
    // SAFETY: each step stays on an element of both tensors.
    unsafe {
        match (shape, strides) {
            ([count], [-1 | 1]) => from.copy_to_nonoverlapping(to, count * element),
            ([count, shape @ ..], [stride, strides @ ..]) => {
                for index in 0..if *stride == 0 { 1 } else { *count } {
                    let offset = index * stride.unsigned_abs() * element;
                    copy_strided(shape, strides, element, from.add(offset), to.add(offset));
                }
            }
            _ => from.copy_to_nonoverlapping(to, element),
        }
    }
}
