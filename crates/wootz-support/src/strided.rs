//! Where a checked tensor's elements are: copies to and from contiguous memory, and overlap.

use crate::{failure::Result, memory::Memory};
use core::{ops::Range, ptr};

/// A tensor whose size and addresses are known not to overflow.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    /// The element whose indices are all 0.
    pub first: *mut u8,
    element_bytes: usize,
    /// The size when contiguous.
    pub bytes: usize,
    /// The leading dimensions that need their strides. The rest form one contiguous run of `run_bytes`.
    shape: &'a [i64],
    strides: &'a [i64],
    run_bytes: usize,
    lowest: usize,
    end: usize,
}

/// The bytes of a contiguous tensor, unless a dimension is negative or the size overflows.
///
/// An empty tensor's other dimensions are held to the same limit, since generated code multiplies them too.
pub fn contiguous_bytes(shape: &[i64], element_bytes: usize) -> Option<usize> {
    let (mut bytes, mut is_empty) = (element_bytes as i64, false);
    for &size in shape {
        match size {
            ..0 => return None,
            0 => is_empty = true,
            1.. => bytes = bytes.checked_mul(size)?,
        }
    }
    Some(if is_empty { 0 } else { bytes as usize })
}

impl<'a> Strided<'a> {
    pub const EMPTY: Self = Self {
        first: crate::memory::EMPTY,
        element_bytes: 1,
        bytes: 0,
        shape: &[],
        strides: &[],
        run_bytes: 0,
        lowest: 0,
        end: 0,
    };

    /// Fails if an element would lie outside the address space. `bytes` is the [`contiguous_bytes`] of the shape.
    /// No strides means contiguous.
    pub fn new(
        first: *mut u8,
        element_bytes: usize,
        bytes: usize,
        shape: &'a [i64],
        strides: &'a [i64],
    ) -> Option<Self> {
        if bytes == 0 {
            return Some(Self::EMPTY);
        }
        let (mut shape, mut strides) = (if strides.is_empty() { &[] } else { shape }, strides);
        let mut run_bytes = if strides.is_empty() { bytes } else { element_bytes };
        while let ([outer @ .., size], [outer_strides @ .., stride]) = (shape, strides)
            && (*size == 1 || stride.checked_mul(element_bytes as i64) == Some(run_bytes as i64))
        {
            (shape, strides, run_bytes) = (outer, outer_strides, run_bytes * *size as usize);
        }
        let (mut lowest, mut end) = (first.addr(), first.addr().checked_add(run_bytes)?);
        for (&size, &stride) in shape.iter().zip(strides) {
            let reach = stride.checked_mul(size - 1)?.checked_mul(element_bytes as i64)?;
            let bound = if reach < 0 { &mut lowest } else { &mut end };
            *bound = bound.checked_add_signed(reach as isize)?;
        }
        Some(Self { first, element_bytes, bytes, shape, strides, run_bytes, lowest, end })
    }

    pub fn is_contiguous(&self) -> bool {
        self.shape.is_empty()
    }

    /// The addresses that both tensors span, whether or not their elements are there.
    pub fn shared_span(&self, other: &Self) -> Range<usize> {
        self.lowest.max(other.lowest)..self.end.min(other.end)
    }

    /// Whether two indices might name the same element: some stride fails to step over all the smaller ones.
    /// Slicing, reversing and transposing never cause that.
    pub fn may_overlap_itself(&self) -> bool {
        let steps = || {
            let axes = self.shape.iter().zip(self.strides).enumerate().filter(|(_, (size, _))| **size > 1);
            axes.map(|(axis, (&size, &stride))| {
                (axis, size as usize, stride.unsigned_abs() as usize * self.element_bytes)
            })
        };
        steps().any(|(axis, _, step)| {
            let inner = steps().filter(|&(other, _, other_step)| other != axis && other_step <= step);
            step < self.run_bytes + inner.map(|(_, size, step)| (size - 1) * step).sum::<usize>()
        })
    }

    /// Whether the tensors share a byte. Interleaved ones, such as columns of one matrix, do not.
    pub fn overlaps(&self, other: &Self, memory: &Memory<'_>) -> Result<bool> {
        let span = self.shared_span(other);
        if span.is_empty() || (self.is_contiguous() && other.is_contiguous()) {
            return Ok(!span.is_empty());
        }
        // A bit for each of the smaller elements, to which both tensors are aligned.
        let shift = self.element_bytes.min(other.element_bytes).trailing_zeros();
        let bits = |run: *mut u8, bytes: usize| {
            let offset = |address: usize| (address.max(span.start).min(span.end) - span.start) >> shift;
            offset(run.addr())..offset(run.addr() + bytes)
        };
        let marks = memory.array((span.len() >> shift).div_ceil(8), 0u8)?;
        self.for_each_run(|run| bits(run, self.run_bytes).for_each(|bit| marks[bit / 8] |= 1 << (bit % 8)));
        let mut shared = false;
        other.for_each_run(|run| shared |= bits(run, other.run_bytes).any(|bit| marks[bit / 8] >> (bit % 8) & 1 != 0));
        Ok(shared)
    }

    /// Copies the elements to `contiguous`, in row-major order.
    ///
    /// # Safety
    /// The elements are readable, and `contiguous` is `self.bytes` of separate, writable memory.
    pub unsafe fn gather(&self, contiguous: *mut u8) {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.copy(contiguous, false) }
    }

    /// The reverse of [`Self::gather`].
    ///
    /// # Safety
    /// The elements are writable, and `contiguous` is `self.bytes` of separate, readable memory.
    pub unsafe fn scatter(&self, contiguous: *mut u8) {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.copy(contiguous, true) }
    }

    #[inline(never)]
    unsafe fn copy(&self, mut contiguous: *mut u8, scatter: bool) {
        self.for_each_run(|run| {
            let (from, to) = if scatter { (contiguous, run) } else { (run, contiguous) };
            // SAFETY: the runs add up to `self.bytes`. A constant length becomes one load and one store.
            unsafe {
                match self.run_bytes {
                    1 => ptr::copy_nonoverlapping(from, to, 1),
                    2 => ptr::copy_nonoverlapping(from, to, 2),
                    4 => ptr::copy_nonoverlapping(from, to, 4),
                    8 => ptr::copy_nonoverlapping(from, to, 8),
                    bytes => ptr::copy_nonoverlapping(from, to, bytes),
                }
                contiguous = contiguous.add(self.run_bytes);
            }
        });
    }

    /// Visits the start of each contiguous run, in row-major order.
    fn for_each_run(&self, mut visit: impl FnMut(*mut u8)) {
        let (count, stride) = self.shape.last().zip(self.strides.last()).map_or((1, 0), |(&n, &stride)| (n, stride));
        let step = stride as isize * self.element_bytes as isize;
        self.for_each_row(0, self.first, &mut |row| {
            (0..count as isize).for_each(|index| visit(row.wrapping_offset(index * step)));
        });
    }

    fn for_each_row(&self, mut axis: usize, start: *mut u8, visit: &mut dyn FnMut(*mut u8)) {
        // Skipping these bounds the recursion at 63 levels, whatever the rank.
        while self.shape.get(axis) == Some(&1) {
            axis += 1;
        }
        let (Some(&[size, _, ..]), Some(&stride)) = (self.shape.get(axis..), self.strides.get(axis)) else {
            return visit(start);
        };
        for index in 0..size {
            self.for_each_row(
                axis + 1,
                start.wrapping_offset((index * stride) as isize * self.element_bytes as isize),
                visit,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Failure;
    use std::collections::BTreeSet;

    /// A layout inside a 1024-byte arena, with its elements' offsets found the slow way.
    struct Case {
        element_bytes: usize,
        first: usize,
        shape: Vec<i64>,
        strides: Vec<i64>,
        bytes: Vec<usize>,
    }

    impl Case {
        fn random(seed: &mut u64) -> Self {
            let mut below = |limit: u64| {
                *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                ((*seed >> 33) % limit) as i64
            };
            let (element_bytes, rank) = (1 << below(4), below(4));
            let first = 512 + element_bytes * below(4);
            let (shape, strides): (Vec<_>, Vec<_>) = (0..rank).map(|_| (1 + below(3), below(13) - 6)).unzip();
            let mut offsets = vec![first];
            for (&size, &stride) in shape.iter().zip(&strides) {
                offsets =
                    offsets.iter().flat_map(|at| (0..size).map(move |i| at + i * stride * element_bytes)).collect();
            }
            let bytes = offsets.iter().flat_map(|&at| at as usize..(at + element_bytes) as usize).collect();
            Self { element_bytes: element_bytes as usize, first: first as usize, shape, strides, bytes }
        }

        fn at(&self, arena: *mut u8) -> Strided<'_> {
            let first = arena.wrapping_add(self.first);
            Strided::new(first, self.element_bytes, self.bytes.len(), &self.shape, &self.strides).unwrap()
        }
    }

    #[test]
    fn copies_and_overlaps_agree_with_enumeration() {
        #[repr(align(64))]
        struct Arena([u8; 1024]);
        let (mut arena, mut scratch) = (Arena(std::array::from_fn(|at| (at % 251) as u8)), Arena([0; _]));
        let (base, mut seed) = (arena.0.as_mut_ptr(), 1);
        for _ in 0..3000 {
            let (a, b) = (Case::random(&mut seed), Case::random(&mut seed));
            let mut copy = vec![0; a.bytes.len()];
            // SAFETY: every case lies inside the arena.
            unsafe { a.at(base).gather(copy.as_mut_ptr()) };
            assert!(copy.iter().copied().eq(a.bytes.iter().map(|at| (at % 251) as u8)));
            assert_eq!(a.at(base).is_contiguous(), a.bytes.windows(2).all(|pair| pair[0] + 1 == pair[1]));

            let distinct: BTreeSet<_> = a.bytes.iter().collect();
            assert!(distinct.len() == a.bytes.len() || a.at(base).may_overlap_itself());
            let body = |memory: &Memory<'_>| a.at(base).overlaps(&b.at(base), memory).ok();
            // SAFETY: the scratch arena is aligned and otherwise unused.
            let overlaps = unsafe { Memory::with(Some((scratch.0.as_mut_ptr(), 1024)), &Failure::new(), body) };
            assert_eq!(overlaps, Some(b.bytes.iter().any(|at| distinct.contains(at))));
        }
    }

    #[test]
    fn sizes_and_strides_that_overflow_are_refused() {
        assert_eq!(contiguous_bytes(&[2, 0, 3], 4), Some(0));
        assert_eq!(contiguous_bytes(&[0, 1 << 40, 1 << 40], 4), None);
        assert_eq!(contiguous_bytes(&[0, -1], 4), None);
        let first = ptr::without_provenance_mut(4096);
        assert!(Strided::new(first, 4, 8, &[2], &[i64::MAX]).is_none());
        assert!(Strided::new(first, 4, 8, &[2], &[-2000]).is_none());
        assert!(Strided::new(first, 4, 8, &[1, 2], &[i64::MIN, 1]).unwrap().is_contiguous());
    }
}
