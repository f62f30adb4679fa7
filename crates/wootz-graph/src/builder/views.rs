//! Views: the same elements in another arrangement.

use super::Builder;
use crate::index::{self, axes, volume};
use crate::{Dim, Op, Result, ValueId};

impl Builder {
    /// The tensor of `shape` whose element at each position is that of `x` at `index(position)`.
    /// The caller guarantees that those indices lie inside `x`.
    pub fn view(&mut self, x: ValueId, shape: &[Dim], index: impl FnOnce(&[Dim]) -> Vec<Dim>) -> Result<ValueId> {
        let (positions, source) = (axes(shape), self.shape(x));
        let index = index(&positions);
        assert_eq!(index.len(), source.len(), "a view indexes every axis of its operand");
        if source == shape && index == positions {
            return Ok(x);
        }
        self.push(Op::View(index), vec![x], self.dtype(x), shape.into())
    }

    /// The elements of `x`, in row-major order, as `shape`.
    pub fn reshape(&mut self, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
        let source = self.shape(x);
        let what = format!("cannot reshape {} to {}", self.type_text(x), self.shape_text(shape));
        for &size in shape.iter().filter(|size| !source.contains(size)) {
            self.require_at_least(size, Dim::ZERO, &what)?;
        }
        self.require_equal(volume(&source), volume(shape), &what)?;
        self.view(x, shape, |_| index::reshape(&source, shape))
    }

    /// The tensor whose axis `k` is axis `permutation[k]` of `x`.
    pub fn transpose(&mut self, x: ValueId, permutation: &[usize]) -> Result<ValueId> {
        let source = self.shape(x);
        let inverse: Option<Vec<usize>> = (0..source.len()).map(|a| permutation.iter().position(|&p| p == a)).collect();
        let Some(inverse) = inverse.filter(|inverse| inverse.len() == permutation.len()) else {
            return Err(self.error(format!("{permutation:?} does not permute the axes of {}", self.type_text(x))));
        };
        let shape: Vec<Dim> = permutation.iter().map(|&axis| source[axis]).collect();
        self.view(x, &shape, |at| inverse.iter().map(|&axis| at[axis]).collect())
    }

    /// `x` broadcast against `shape`, as in numpy: the result may be larger than either.
    pub fn broadcast(&mut self, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
        let what = format!("cannot broadcast {} to {}", self.type_text(x), self.shape_text(shape));
        for &size in shape {
            self.require_at_least(size, Dim::ZERO, &what)?;
        }
        let shape = self.broadcast_shapes(&[self.shape(x), shape.into()])?;
        self.broadcast_unchecked(x, &shape)
    }

    pub(super) fn broadcast_unchecked(&mut self, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
        let source = self.shape(x);
        self.view(x, shape, |_| index::broadcast(&source, shape))
    }
}
