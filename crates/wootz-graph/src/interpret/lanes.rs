//! Moves elements between tensors and lanes: the stored bits of a run of elements along one axis.
//!
//! Working on runs spreads the cost of interpreting an index or a step over many elements.
//! Every read is bounds-checked along each axis.

use crate::dim::Numeric;
use crate::{DType, Dim, Error, Index, Result, Scalar, Tensor};

/// Few enough that the cache lines of a transposed run are still there for the next one.
const LANES: usize = 512;

/// The values that a node's index variables take.
pub(super) struct Space {
    extents: Vec<usize>,
    /// The variable that runs move along.
    axis: usize,
}

/// Consecutive values of one variable.
pub(super) struct Run {
    /// Every variable's value at the first lane.
    at: Vec<i64>,
    axis: usize,
    pub(super) len: usize,
}

impl Space {
    pub(super) fn new(extents: &[usize]) -> Space {
        let extents = if extents.is_empty() { vec![1] } else { extents.to_vec() };
        let axis = (0..extents.len()).max_by_key(|&axis| extents[axis].min(32)).expect("there is an axis");
        Space { extents, axis }
    }

    /// Visits every position once.
    pub(super) fn for_each_run(&self, mut visit: impl FnMut(&mut Run) -> Result<()>) -> Result<()> {
        if self.extents.contains(&0) {
            return Ok(());
        }
        let mut run = Run { at: vec![0; self.extents.len()], axis: self.axis, len: 0 };
        let others: Vec<usize> = (0..self.extents.len()).rev().filter(|&axis| axis != self.axis).collect();
        for start in (0..self.extents[self.axis]).step_by(LANES) {
            (run.at[self.axis], run.len) = (start as i64, LANES.min(self.extents[self.axis] - start));
            loop {
                visit(&mut run)?;
                let advanced = others.iter().any(|&axis| {
                    run.at[axis] = if run.at[axis] + 1 == self.extents[axis] as i64 { 0 } else { run.at[axis] + 1 };
                    run.at[axis] != 0
                });
                if !advanced {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Run {
    /// The first lane's offset and the step between lanes. Variables past `strides` move nothing.
    pub(super) fn place(&self, strides: &[usize]) -> (usize, usize) {
        let first = self.at.iter().zip(strides).map(|(&at, stride)| at as usize * stride).sum();
        (first, strides.get(self.axis).copied().unwrap_or(0))
    }
}

/// The row-major strides of the shape of a tensor, in elements.
pub(super) fn strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// A [`Dim`], prepared for the runs of one space.
pub(super) struct Walk {
    numeric: Numeric,
    is_linear: bool,
}

impl Walk {
    pub(super) fn new(dim: Dim, symbols: &[i64], space: &Space) -> Walk {
        Walk { numeric: Numeric::new(dim, symbols), is_linear: dim.stride(space.axis).is_some() }
    }

    fn at_lane(&mut self, run: &mut Run, lane: usize) -> i64 {
        run.at[run.axis] += lane as i64;
        let value = self.numeric.at(&run.at);
        run.at[run.axis] -= lane as i64;
        value
    }

    /// The first lane's value and the step between lanes, if there is one step.
    fn line(&mut self, run: &mut Run) -> Option<(i64, i64)> {
        let first = self.is_linear.then(|| self.at_lane(run, 0))?;
        Some((first, self.at_lane(run, 1).wrapping_sub(first)))
    }

    pub(super) fn fill(&mut self, run: &mut Run, lanes: &mut Vec<u64>) {
        let (line, len) = (self.line(run), run.len);
        lanes.clear();
        match line {
            Some((first, step)) => {
                lanes.extend((0..len as i64).map(|i| first.wrapping_add(step.wrapping_mul(i)) as u64))
            }
            None => lanes.extend((0..len).map(|lane| self.at_lane(run, lane) as u64)),
        }
    }
}

enum Position {
    Walk(Walk),
    Register(usize),
}

/// Reads a tensor at an index.
pub(super) struct Reader<'a> {
    tensor: &'a Tensor,
    strides: Vec<usize>,
    index: Vec<Position>,
    outside: Option<Scalar>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        tensor: &'a Tensor,
        index: impl IntoIterator<Item = Index>,
        outside: Option<Scalar>,
        symbols: &[i64],
        space: &Space,
    ) -> Reader<'a> {
        let position = |index| match index {
            Index::Dim(dim) => Position::Walk(Walk::new(dim, symbols, space)),
            Index::Computed(step) => Position::Register(step.number()),
        };
        Reader { tensor, strides: strides(tensor.shape()), index: index.into_iter().map(position).collect(), outside }
    }

    /// `registers` holds the lanes of the steps that computed indices refer to.
    pub(super) fn read(&mut self, run: &mut Run, registers: &[Vec<u64>], lanes: &mut Vec<u64>) -> Result<()> {
        if let Some((first, step)) = self.line_inside(run) {
            load(self.tensor, first, step, run.len, lanes);
            return Ok(());
        }
        if let Some(outside) = self.outside
            && self.is_outside(run)
        {
            lanes.clear();
            lanes.resize(run.len, outside.bits());
            return Ok(());
        }
        let mut offsets = vec![Some(0); run.len];
        for (axis, position) in self.index.iter_mut().enumerate() {
            let positions = match position {
                Position::Walk(walk) => {
                    walk.fill(run, lanes);
                    &*lanes
                }
                Position::Register(step) => &registers[*step],
            };
            let (size, stride) = (self.tensor.shape()[axis], self.strides[axis]);
            for (offset, &at) in offsets.iter_mut().zip(positions) {
                if at < size as u64 {
                    *offset = offset.map(|offset| offset + at as usize * stride);
                } else if self.outside.is_some() {
                    *offset = None;
                } else {
                    return Err(Error(format!("position {} lies outside axis {axis}, of size {size}", at as i64)));
                }
            }
        }
        let outside = self.outside.map_or(0, Scalar::bits);
        lanes.clear();
        lanes.extend(offsets.into_iter().map(|offset| offset.map_or(outside, |at| self.tensor.get(at).bits())));
        Ok(())
    }

    /// The sum of the products of the f32 elements that two readers find, if both runs are lines inside their tensors.
    /// A real model spends nearly all its time here, so no lanes are made.
    pub(super) fn dot([left, right]: &mut [Reader; 2], run: &mut Run) -> Option<f64> {
        let ((mut at, step), (mut other_at, other_step)) = (left.line_inside(run)?, right.line_inside(run)?);
        let (elements, others) = (left.tensor.bytes().as_chunks().0, right.tensor.bytes().as_chunks().0);
        let mut total = 0.0;
        for _ in 0..run.len {
            total += f64::from(f32::from_le_bytes(elements[at])) * f64::from(f32::from_le_bytes(others[other_at]));
            (at, other_at) = (at.wrapping_add_signed(step), other_at.wrapping_add_signed(other_step));
        }
        Some(total)
    }

    /// Whether the run stays at one position outside some axis, as it does in the padding of a convolution.
    fn is_outside(&mut self, run: &mut Run) -> bool {
        self.index.iter_mut().zip(self.tensor.shape()).any(|(position, &size)| match position {
            Position::Walk(walk) => {
                walk.line(run).is_some_and(|(first, step)| step == 0 && first as u64 >= size as u64)
            }
            Position::Register(_) => false,
        })
    }

    /// The first offset and the step, if the run is a straight line with both ends inside the tensor.
    fn line_inside(&mut self, run: &mut Run) -> Option<(usize, isize)> {
        let (mut offset, mut stride) = (0, 0);
        for (axis, position) in self.index.iter_mut().enumerate() {
            let Position::Walk(walk) = position else { return None };
            let (first, step) = walk.line(run)?;
            let step = if run.len == 1 { 0 } else { step };
            let last = first.checked_add(step.checked_mul(run.len as i64 - 1)?)?;
            if first.min(last) < 0 || first.max(last) >= self.tensor.shape()[axis] as i64 {
                return None;
            }
            offset += first as usize * self.strides[axis];
            stride += step as isize * self.strides[axis] as isize;
        }
        Some((offset, stride))
    }
}

/// Calls `$function` with the element size as a constant, so that its loop moves whole words.
macro_rules! by_size {
    ($dtype:expr, $function:ident $arguments:tt) => {
        match $dtype.size() {
            1 => $function::<1> $arguments,
            2 => $function::<2> $arguments,
            4 => $function::<4> $arguments,
            _ => $function::<8> $arguments,
        }
    };
}

/// Fills `lanes` with `len` elements of `tensor`, from offset `first` on, `step` apart.
pub(super) fn load(tensor: &Tensor, first: usize, step: isize, len: usize, lanes: &mut Vec<u64>) {
    fn sized<const N: usize>(bytes: &[u8], mut at: usize, step: isize, lanes: &mut [u64]) {
        let (elements, _) = bytes.as_chunks::<N>();
        for lane in lanes {
            let mut bits = [0; 8];
            bits[..N].copy_from_slice(&elements[at]);
            (*lane, at) = (u64::from_le_bytes(bits), at.wrapping_add_signed(step));
        }
    }
    lanes.resize(len, 0);
    by_size!(tensor.dtype(), sized(tensor.bytes(), first, step, lanes));
    if tensor.dtype() == DType::Bool {
        lanes.iter_mut().for_each(|lane| *lane = u64::from(*lane != 0));
    }
}

/// Writes `lanes` as elements of `dtype`, from offset `first` on, `step` apart.
pub(super) fn store(bytes: &mut [u8], dtype: DType, (first, step): (usize, usize), lanes: &[u64]) {
    fn sized<const N: usize>(bytes: &mut [u8], mut at: usize, step: usize, lanes: &[u64]) {
        let (elements, _) = bytes.as_chunks_mut::<N>();
        for lane in lanes {
            elements[at].copy_from_slice(&lane.to_le_bytes()[..N]);
            at += step;
        }
    }
    by_size!(dtype, sized(bytes, first, step, lanes));
}
