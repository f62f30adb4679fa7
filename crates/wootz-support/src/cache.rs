//! Where the input or the output of a cache lies, if generated code can use it there.
//!
//! A cache is row-major, except that a *gap* of unused elements may follow each run of its axis.

use crate::check::items;
use wootz_abi::DLTensor;

/// The spacing of a tensor's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runs {
    /// The elements from the start of one run to that of the next, unless there is only one.
    pub pitch: Option<i64>,
    pub gap: i64,
}

impl Runs {
    pub const SINGLE: Self = Self { pitch: None, gap: 0 };

    /// # Safety
    /// The tensor has been checked, so its shape and strides can be read, and its size does not overflow.
    pub unsafe fn of(tensor: &DLTensor, axis: usize) -> Option<Self> {
        let rank = tensor.ndim as usize;
        // SAFETY: the caller vouches for both, and null strides are left alone.
        let (shape, strides) = unsafe {
            (items(tensor.shape, rank), items(tensor.strides, if tensor.strides.is_null() { 0 } else { rank }))
        };
        Self::new(shape, strides, axis)
    }

    /// No strides means contiguous.
    fn new(shape: &[i64], strides: &[i64], axis: usize) -> Option<Self> {
        if shape.contains(&0) {
            return Some(Self::SINGLE);
        }
        let (mut runs, mut expected) = (Self::SINGLE, 1);
        for (at, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            let stride = strides.get(at).copied().unwrap_or(expected);
            if at < axis && runs.pitch.is_none() && stride >= expected {
                runs = Self { pitch: Some(stride), gap: stride - expected };
            } else if stride != expected {
                return None;
            }
            expected = stride.checked_mul(size)?;
        }
        Some(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evenly_spaced_runs_have_a_gap() {
        let spaced = |pitch, gap| Some(Runs { pitch: Some(pitch), gap });
        assert_eq!(Runs::new(&[2, 3, 5, 4], &[], 2), spaced(20, 0));
        assert_eq!(Runs::new(&[2, 3, 5, 4], &[96, 32, 4, 1], 2), spaced(32, 12));
        assert_eq!(Runs::new(&[2, 1, 1, 4], &[96, -7, 0, 1], 2), spaced(96, 92));
        assert_eq!(Runs::new(&[1, 1, 5, 4], &[96, 32, 4, 1], 2), Some(Runs::SINGLE));
        assert_eq!(Runs::new(&[2, 3, 0, 4], &[1, 2, 3, 4], 2), Some(Runs::SINGLE));
        for strides in
            [[100, 32, 4, 1], [48, 16, 4, 1], [96, 32, 5, 1], [96, 32, 4, -1], [-96, -32, 4, 1], [0, 0, 4, 1]]
        {
            assert_eq!(Runs::new(&[2, 3, 5, 4], &strides, 2), None);
        }
    }
}
