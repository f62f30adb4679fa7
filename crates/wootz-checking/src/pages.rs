//! Memory between two guard pages.

use memmap2::{MmapOptions, MmapRaw};
use rustix::mm::{MprotectFlags, mprotect};

const PAGE: usize = 4096;

/// Which end of a piece of memory touches a guard page. Pages are too large for both ends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// The first byte follows one.
    Before,
    /// The last byte precedes one.
    After,
}

impl Fence {
    /// What the memory holds at first: floats that are NaN, or else huge, since a comparison may pass over NaN.
    fn garbage(self) -> u8 {
        match self {
            Fence::Before => 0x7b,
            Fence::After => 0xff,
        }
    }
}

/// A piece of memory, in a mapping of its own.
pub(crate) struct Piece {
    mapping: MmapRaw,
    offset: usize,
    pub(crate) bytes: usize,
}

impl Piece {
    /// `bytes` of garbage.
    pub(crate) fn new(bytes: usize, fence: Fence) -> Piece {
        let room = bytes.next_multiple_of(PAGE);
        let mut mapping = MmapOptions::new().len(room + 2 * PAGE).map_anon().expect("there is memory");
        mapping[PAGE..][..room].fill(fence.garbage());
        let offset = PAGE + if fence == Fence::After { room - bytes } else { 0 };
        let piece = Piece { mapping: mapping.into(), offset, bytes };
        [0, PAGE + room].into_iter().for_each(|guard| piece.protect(guard, PAGE, MprotectFlags::empty()));
        piece
    }

    /// A copy of `bytes` that cannot be written.
    pub(crate) fn read_only(bytes: &[u8], fence: Fence) -> Piece {
        let piece = Piece::new(bytes.len(), fence);
        // SAFETY: the piece is new, and as long as `bytes`.
        unsafe { piece.start().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        piece.protect(PAGE, piece.mapping.len() - 2 * PAGE, MprotectFlags::READ);
        piece
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.offset)
    }

    fn protect(&self, offset: usize, bytes: usize, access: MprotectFlags) {
        // SAFETY: the pages are this mapping's, and no reference points into them.
        unsafe { mprotect(self.mapping.as_mut_ptr().add(offset).cast(), bytes, access) }.expect("the pages are mapped");
    }
}
