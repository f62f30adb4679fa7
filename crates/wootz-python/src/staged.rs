//! Lends Python a tensor that is itself only borrowed for one call.
//!
//! Python code can keep whatever it is given, so it gets a copy, and what it changes is written back. An array that
//! outlives the call is then stale, but never dangling.

use std::slice;

use pyo3::prelude::*;
use wootz_ffi::{DLTensor, Element, Error, Tensor, TensorView};

use crate::{errors, tensor};

/// A borrowed tensor, and its row-major copy.
pub struct Staged<'a> {
    borrowed: TensorView<'a>,
    pub copy: Tensor,
}

impl<'a> Staged<'a> {
    pub fn new(borrowed: TensorView<'a>) -> PyResult<Self> {
        tensor::require_cpu(borrowed)?;
        let memory =
            Tensor::zeros(tensor::supported(borrowed.dtype())?, borrowed.shape()).map_err(errors::from_packed)?;
        transfer(borrowed, memory.view()).map_err(errors::from_packed)?;
        // SAFETY: `memory` owns the elements.
        let copy = unsafe { Tensor::from_raw(memory.view().as_raw(), borrowed.is_read_only(), memory.clone()) };
        Ok(Self { borrowed, copy: copy.map_err(errors::from_packed)? })
    }
}

/// Writes back the copies that were changed. C cannot mark a tensor read-only, so the others may be in constant memory.
pub fn write_back(staged: &[Staged<'_>]) -> Result<(), Error> {
    let mut changed = Vec::new();
    // All are compared before any is written, since they may overlap.
    for Staged { borrowed, copy } in staged.iter().filter(|each| !each.borrowed.is_read_only()) {
        if with_bytes(*borrowed, |before| with_bytes(copy.view(), |after| before != after))?? {
            changed.push((copy.view(), *borrowed));
        }
    }
    changed.into_iter().try_for_each(|(copy, borrowed)| transfer(copy, borrowed))
}

/// Reads the elements of a tensor on the CPU, in row-major order.
fn with_bytes<R>(view: TensorView<'_>, read: impl FnOnce(&[u8]) -> R) -> Result<R, Error> {
    let bytes = view.element_count()? * usize::from(view.dtype().bits / 8);
    if view.is_contiguous() && !view.as_raw().data.is_null() {
        // SAFETY: the view vouches for its elements, which have no gaps.
        return Ok(read(unsafe { slice::from_raw_parts(view.data().cast(), bytes) }));
    }
    Ok(read(&view.to_bytes()?))
}

/// Copies between tensors of one type and shape, on the CPU, that share no memory. `to` is writable.
fn transfer(from: TensorView<'_>, to: TensorView<'_>) -> Result<(), Error> {
    if to.element_count()? == 0 {
        return Ok(());
    }
    if to.is_contiguous() {
        // SAFETY: `to` has as many bytes, with no gaps.
        return with_bytes(from, |bytes| unsafe { to.data().copy_from(bytes.as_ptr().cast(), bytes.len()) });
    }
    match to.dtype().bits {
        8 => scatter::<u8>(from, to),
        16 => scatter::<u16>(from, to),
        32 => scatter::<u32>(from, to),
        _ => scatter::<u64>(from, to),
    }
}

fn scatter<Bits: Element>(from: TensorView<'_>, to: TensorView<'_>) -> Result<(), Error> {
    let [from, to] = [from, to].map(|view| DLTensor { dtype: Bits::DTYPE.into(), ..*view.as_raw() });
    // SAFETY: these are the same elements, as integers of their size.
    unsafe { TensorView::from_raw(&to, false).copy_from(&TensorView::from_raw(&from, true).to_vec::<Bits>()?) }
}
