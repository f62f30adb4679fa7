//! The temporary memory of a call.
//!
//! Invariants: what a call takes is aligned to 64 bytes, overlaps nothing else, and stays valid until the call ends.
//! Concurrent calls share nothing. Mappings are kept afterwards, so a repeated call makes no system call here.

use crate::{
    HOSTED,
    failure::{Failed, Failure, Result, fail},
    sys,
};
use core::{
    cell::Cell,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, Ordering::*},
};
use wootz_abi::ALIGNMENT;

/// An aligned address for data of no bytes.
pub const EMPTY: *mut u8 = ptr::without_provenance_mut(ALIGNMENT);

const SMALLEST_BLOCK: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// The start of a mapping.
#[repr(C, align(64))]
struct Block {
    next: AtomicPtr<Block>,
    mapped_bytes: usize,
    start: *mut u8,
    capacity: usize,
}

impl Block {
    /// Maps a block with room for `bytes`, or returns null.
    fn map(bytes: usize) -> *mut Block {
        let is_huge = bytes >= HUGE_PAGE;
        // A huge block's contents start on a huge page, after a gap that is never touched.
        let gap = if is_huge { HUGE_PAGE } else { size_of::<Block>() };
        let Some(mapped_bytes) = bytes.checked_add(gap).and_then(|sum| sum.checked_next_multiple_of(SMALLEST_BLOCK))
        else {
            return ptr::null_mut();
        };
        // SAFETY: the mapping is new, and holds the header, the gap and `bytes`.
        unsafe {
            let base =
                sys::mmap(ptr::null_mut(), mapped_bytes, sys::PROT_READ_WRITE, sys::MAP_PRIVATE_ANONYMOUS, -1, 0);
            if base.addr() == usize::MAX {
                return ptr::null_mut();
            }
            let offset = (base.addr() + 1).next_multiple_of(gap) - base.addr();
            let (start, capacity) = (base.add(offset), mapped_bytes - offset);
            if is_huge {
                sys::madvise(start, capacity, sys::MADV_HUGEPAGE);
            }
            base.cast::<Block>().write(Block { next: AtomicPtr::default(), mapped_bytes, start, capacity });
            base.cast()
        }
    }

    /// Unmaps a block and all those after it.
    ///
    /// # Safety
    /// `block` is null or came from [`Self::map`], and nothing uses the chain again.
    unsafe fn unmap(mut block: *mut Block) {
        while !block.is_null() {
            // SAFETY: the header is read before it goes.
            unsafe {
                let next = (*block).next.load(Relaxed);
                sys::munmap(block.cast(), (*block).mapped_bytes);
                block = next;
            }
        }
    }

    /// Makes the block that `link` points to hold at least `bytes`.
    ///
    /// # Safety
    /// The caller owns the chain, and has handed out nothing from that block or a later one during this call.
    unsafe fn fit<'a>(link: &AtomicPtr<Block>, bytes: usize) -> Option<&'a Block> {
        let old = link.load(Relaxed);
        // SAFETY: a link is null or points to a block, which by the caller's word is unused.
        unsafe {
            let capacity = match old.as_ref() {
                Some(block) if block.capacity >= bytes => return Some(block),
                Some(block) => block.capacity,
                None => 0,
            };
            // Later blocks go too. Otherwise calls of varying sizes could make every block as large as the largest.
            Self::unmap(old);
            // Growing by half keeps a sequence that lengthens with every call from remapping each time.
            let roomy = bytes.max(capacity + capacity / 2);
            let mut new = Self::map(roomy);
            if new.is_null() && roomy > bytes {
                new = Self::map(bytes);
            }
            link.store(new, Relaxed);
            new.as_ref()
        }
    }
}

/// The mappings of one call at a time.
#[repr(align(64))]
struct Slot {
    busy: AtomicBool,
    /// Generated code's workspace has a block to itself, so that copying an input never displaces it.
    workspace: AtomicPtr<Block>,
    /// A chain of blocks, used in order, for everything else.
    staging: AtomicPtr<Block>,
}

impl Slot {
    const fn new() -> Self {
        Self {
            busy: AtomicBool::new(false),
            workspace: AtomicPtr::new(ptr::null_mut()),
            staging: AtomicPtr::new(ptr::null_mut()),
        }
    }

    fn try_lock(&self) -> bool {
        !self.busy.load(Relaxed) && !self.busy.swap(true, Acquire)
    }

    /// # Safety
    /// No call is using the slot.
    unsafe fn unmap(&self) {
        for chain in [&self.workspace, &self.staging] {
            // SAFETY: the chain has been taken out of the slot.
            unsafe { Block::unmap(chain.swap(ptr::null_mut(), Relaxed)) };
        }
    }
}

/// Calls beyond this many at once map their memory afresh.
static SLOTS: [Slot; 256] = [const { Slot::new() }; _];

/// Unmaps the memory that no call is using.
pub fn release_idle() {
    for slot in SLOTS.iter().filter(|slot| slot.try_lock()) {
        // SAFETY: the slot is locked, and stays so.
        unsafe { slot.unmap() };
    }
}

/// Hands out one call's memory.
pub struct Memory<'a> {
    failure: &'a Failure,
    /// `None` when the caller supplied the memory.
    slot: Option<&'a Slot>,
    /// The link to the first staging block that this call has not used, or null without a slot.
    link: Cell<*const AtomicPtr<Block>>,
    workspace_taken: Cell<bool>,
    free_start: Cell<*mut u8>,
    free_bytes: Cell<usize>,
    requested: Cell<usize>,
}

impl Memory<'_> {
    /// Runs `body` with the given memory, or else with the library's own, of which a freestanding one has none.
    ///
    /// # Safety
    /// The given memory is aligned to 64 bytes, writable, and otherwise unused until this returns.
    #[inline(always)]
    pub unsafe fn with<T>(
        given: Option<(*mut u8, usize)>,
        failure: &Failure,
        body: impl FnOnce(&Memory<'_>) -> T,
    ) -> T {
        let spare = Slot::new();
        let slot = (HOSTED && given.is_none()).then(|| SLOTS.iter().find(|slot| slot.try_lock()).unwrap_or(&spare));
        let (free_start, free_bytes) = given.unwrap_or((EMPTY, 0));
        let result = body(&Memory {
            failure,
            slot,
            link: Cell::new(slot.map_or(ptr::null(), |slot| &slot.staging)),
            workspace_taken: Cell::new(false),
            free_start: Cell::new(free_start),
            free_bytes: Cell::new(free_bytes),
            requested: Cell::new(0),
        });
        match slot {
            // SAFETY: the call that used the spare slot has ended.
            Some(slot) if ptr::eq(slot, &spare) => unsafe { spare.unmap() },
            Some(slot) => slot.busy.store(false, Release),
            None => {}
        }
        result
    }

    /// The bytes asked for so far, granted or not.
    pub fn requested(&self) -> usize {
        self.requested.get()
    }

    /// Takes `bytes` of no particular value.
    pub fn take(&self, bytes: usize) -> Result<*mut u8> {
        let bytes = self.count(bytes);
        if bytes > self.free_bytes.get() {
            // SAFETY: this call owns the slot, and `link` moves past each block that it uses.
            let block = unsafe { self.link.get().as_ref().filter(|_| HOSTED).and_then(|link| Block::fit(link, bytes)) };
            let block = block.ok_or_else(|| self.exhausted(bytes))?;
            self.link.set(&block.next);
            self.free_start.set(block.start);
            self.free_bytes.set(block.capacity);
        }
        self.free_bytes.set(self.free_bytes.get() - bytes);
        Ok(self.free_start.replace(self.free_start.get().wrapping_add(bytes)))
    }

    /// Takes the memory for generated code's intermediates.
    pub fn take_workspace(&self, bytes: usize) -> Result<*mut u8> {
        match self.slot {
            Some(slot) if HOSTED && bytes > 0 && !self.workspace_taken.replace(true) => {
                let bytes = self.count(bytes);
                // SAFETY: this call owns the slot, and comes here once.
                let block = unsafe { Block::fit(&slot.workspace, bytes) };
                block.map(|block| block.start).ok_or_else(|| self.exhausted(bytes))
            }
            _ => self.take(bytes),
        }
    }

    /// Takes an array of `length` copies of `value`.
    #[allow(clippy::mut_from_ref, reason = "each call gives different memory")]
    pub fn array<T: Copy>(&self, length: usize, value: T) -> Result<&mut [T]> {
        let start = self.take(length.saturating_mul(size_of::<T>()))?.cast::<T>();
        // SAFETY: the memory is ours alone, large enough, aligned for any type here, and filled before it is a slice.
        unsafe {
            (0..length).for_each(|index| start.add(index).write(value));
            Ok(core::slice::from_raw_parts_mut(start, length))
        }
    }

    /// Adds `bytes` to those asked for, and returns them rounded up.
    pub fn count(&self, bytes: usize) -> usize {
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        self.requested.set(self.requested().saturating_add(bytes));
        bytes
    }

    fn exhausted(&self, bytes: usize) -> Failed {
        if self.slot.is_some() {
            fail!(self.failure, OUT_OF_MEMORY, "out of memory: cannot allocate a workspace of {bytes} bytes")
        } else {
            let needed = self.requested();
            fail!(self.failure, INSUFFICIENT_WORKSPACE, "insufficient workspace: at least {needed} bytes are needed")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One test, because the slots are shared by the whole process.
    #[test]
    fn pieces_are_disjoint_and_a_repeated_call_finds_them_again() {
        let sizes = [1, 70_000, 0, 100, 3 << 20, 65, 200_000];
        let call = |expected: u8, mark: u8| {
            let body = |memory: &Memory<'_>| {
                let take = |bytes| if bytes == 100 { memory.take_workspace(bytes) } else { memory.take(bytes) };
                for bytes in sizes {
                    let start = take(bytes).ok().unwrap();
                    assert!(start.addr().is_multiple_of(ALIGNMENT) && !start.is_null());
                    // SAFETY: the memory was just taken, and new mappings hold zeros.
                    let piece = unsafe { std::slice::from_raw_parts_mut(start, bytes) };
                    assert!(piece.iter().all(|&byte| byte == expected));
                    piece.fill(mark);
                }
            };
            // SAFETY: no memory is given.
            unsafe { Memory::with(None, &Failure::new(), body) }
        };
        call(0, 1);
        call(1, 2);

        fn nest(depth: usize) {
            let body = |memory: &Memory<'_>| {
                let mine = memory.array(4, depth).ok().unwrap();
                if depth > 0 {
                    nest(depth - 1);
                }
                assert_eq!(mine, [depth; 4]);
            };
            // SAFETY: no memory is given.
            unsafe { Memory::with(None, &Failure::new(), body) }
        }
        nest(SLOTS.len() + 3);

        // A large piece comes ever earlier among small ones, so each block of the chain meets it in turn.
        const LARGE: usize = 16 << 20;
        for before in (0..20).rev() {
            let body = |memory: &Memory<'_>| {
                (0..before).for_each(|_| assert!(memory.take(60_000).is_ok()));
                assert!(memory.take(LARGE).is_ok());
                let (mut link, mut held) = (&memory.slot.unwrap().staging, 0);
                // SAFETY: this call owns the chain.
                while let Some(block) = unsafe { link.load(Relaxed).as_ref() } {
                    (link, held) = (&block.next, held + block.capacity);
                }
                assert!(held < 2 * LARGE, "{held} bytes are held");
            };
            // SAFETY: no memory is given.
            unsafe { Memory::with(None, &Failure::new(), body) }
        }
    }
}
