//! The allocator of libwootz: the C library's, and behind it a small reserve.
//!
//! Rust ends the process when memory for a message or a handle cannot be had. With the reserve such a call succeeds,
//! or reports the failure of something larger. Memory for tensors never depends on it: that failure is an error.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::UnsafeCell,
    ptr,
    sync::atomic::{AtomicU64, Ordering::*},
};

const BYTES: usize = 1 << 20;
/// Counts one block in `Reserve::state`.
const BLOCK: u64 = 1 << 32;

/// Hands out its bytes in order, and starts again when all have come back.
struct Reserve {
    bytes: UnsafeCell<[u8; BYTES]>,
    /// The blocks in use, above the offset of the first free byte.
    state: AtomicU64,
}

// SAFETY: `state` gives each byte to one block at a time.
unsafe impl Sync for Reserve {}

#[global_allocator]
static RESERVE: Reserve = Reserve { bytes: UnsafeCell::new([0; _]), state: AtomicU64::new(0) };

impl Reserve {
    #[cold]
    fn take(&self, layout: Layout) -> *mut u8 {
        let (base, mut start) = (self.bytes.get().cast::<u8>(), 0);
        let taken = self.state.try_update(Acquire, Relaxed, |state| {
            start = (base.addr() + (state % BLOCK) as usize).checked_next_multiple_of(layout.align())? - base.addr();
            let end = start.checked_add(layout.size()).filter(|&end| end <= BYTES)?;
            Some((state / BLOCK + 1) * BLOCK + end as u64)
        });
        if taken.is_ok() { base.wrapping_add(start) } else { ptr::null_mut() }
    }
}

// SAFETY: a block is the system's, or bytes of the reserve that no other block has.
unsafe impl GlobalAlloc for Reserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { self.take(layout) } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise. The system's large blocks are zero without being touched.
        let block = unsafe { System.alloc_zeroed(layout) };
        if !block.is_null() {
            return block;
        }
        let block = self.take(layout);
        if !block.is_null() {
            // SAFETY: the block is new, and has this size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub(self.bytes.get().addr()) < BYTES {
            self.state.update(AcqRel, Relaxed, |state| if state / BLOCK == 1 { 0 } else { state - BLOCK });
        } else {
            // SAFETY: the caller's promise, and the block is not the reserve's.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
