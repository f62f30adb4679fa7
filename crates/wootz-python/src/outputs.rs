//! Memory for the outputs of one run, which become numpy arrays afterwards.
//!
//! A run has no GIL to make arrays with. Small outputs go on the stack and are copied, which is faster than giving
//! each an owner. Large ones are allocated, and never copied. Either way, no two arrays share memory.

use std::{
    alloc::{self, Layout},
    ffi::c_void,
    mem::MaybeUninit,
    ptr::{self, NonNull},
};

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use wootz_abi::{ALIGNMENT, Output};

use crate::arrays;

const STACK_BYTES: usize = 4096;

/// Where small outputs are written.
#[repr(C, align(64))]
pub struct Stack([u8; STACK_BYTES]);

/// Hands out the memory of one run.
pub struct Allocator<'a> {
    stack: &'a mut [MaybeUninit<u8>],
    /// By output index, as far as the last output that has one.
    blocks: Vec<Option<Block>>,
}

impl<'a> Allocator<'a> {
    #[inline]
    pub fn new(stack: &'a mut MaybeUninit<Stack>) -> Self {
        // SAFETY: these are the stack's own bytes, which may stay uninitialised.
        let stack = unsafe { std::slice::from_raw_parts_mut(stack.as_mut_ptr().cast(), STACK_BYTES) };
        Self { stack, blocks: Vec::new() }
    }

    /// The callback of a run's context.
    ///
    /// # Safety
    /// `allocator` points to an `Allocator` that nothing else is using.
    pub unsafe extern "C" fn allocate(allocator: *mut c_void, index: u64, bytes: u64) -> *mut c_void {
        // SAFETY: the caller vouches for the pointer.
        let (allocator, index, bytes) = (unsafe { &mut *allocator.cast::<Self>() }, index as usize, bytes as usize);
        if bytes <= allocator.stack.len() {
            let place = allocator.stack.split_off_mut(..bytes.next_multiple_of(ALIGNMENT));
            return place.map_or(ptr::null_mut(), |place| place.as_mut_ptr().cast());
        }
        if allocator.blocks.len() <= index {
            allocator.blocks.resize_with(index + 1, || None);
        }
        allocator.blocks[index] = Block::new(bytes);
        allocator.blocks[index].as_ref().map_or(ptr::null_mut(), |block| block.start.as_ptr().cast())
    }

    /// Makes the array of an output.
    ///
    /// # Safety
    /// `output` is the one at `index` of a successful run that used this allocator, and `descr` is its type.
    #[inline]
    pub unsafe fn take<'py>(
        &mut self,
        index: usize,
        output: &Output,
        descr: Bound<'py, PyArrayDescr>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: the run has written the shape, and filled the memory that it was given.
        unsafe {
            let shape = std::slice::from_raw_parts(output.tensor.shape, output.tensor.ndim as usize);
            let data = output.tensor.data.cast();
            match self.blocks.get_mut(index).and_then(Option::take) {
                None => arrays::copied(descr, shape, data, output.bytes as usize),
                Some(block) => {
                    let owner = Bound::new(descr.py(), block)?.into_any();
                    arrays::viewing(descr, (shape, &[]), (data, true), owner)
                }
            }
        }
    }
}

/// The memory of one large output, and the `base` of its array.
#[pyclass(frozen, module = "wootz", name = "OutputMemory")]
struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block only owns its memory, and never touches it.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn new(bytes: usize) -> Option<Self> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()?;
        // SAFETY: the size is not zero.
        Some(Self { start: NonNull::new(unsafe { alloc::alloc(layout) })?, layout })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}
