//! Operations that take the elements along an axis in order: running totals, scatters and sorts.

use super::Builder;
use crate::{DType, Dim, Expr, Op, Reduce, Result, Scalar, ValueId};

impl Builder {
    /// Combines each element of `x` with all before it along `axis`.
    pub fn scan(&mut self, op: Reduce, x: ValueId, axis: usize) -> Result<ValueId> {
        self.push(Op::Scan(op, axis), vec![x], self.dtype(x), self.shape(x))
    }

    /// `base`, with each of `updates` put at its position along `axis`. See [`Op::Scatter`].
    pub fn scatter(
        &mut self,
        base: ValueId,
        axis: usize,
        positions: ValueId,
        updates: ValueId,
        combine: Option<Reduce>,
    ) -> Result<ValueId> {
        self.push(Op::Scatter(combine, axis), vec![base, positions, updates], self.dtype(base), self.shape(base))
    }

    /// The positions of the first `count` elements of `x` along `axis`, once sorted. See [`Op::Sort`].
    pub fn sort(&mut self, x: ValueId, axis: usize, descending: bool, count: Dim) -> Result<ValueId> {
        let (mut shape, what) = (self.shape(x), format!("cannot choose along axis {axis} of {}", self.type_text(x)));
        let size = std::mem::replace(shape.get_mut(axis).ok_or_else(|| self.error(&what))?, count);
        if count != size {
            self.require_at_least(count, Dim::ZERO, &what)?;
            self.require_at_least(size, count, &what)?;
        }
        self.push(Op::Sort { axis, descending }, vec![x], DType::I64, shape)
    }

    /// The ascending positions at which the bool vector `mask` is true.
    pub fn compact(&mut self, mask: ValueId) -> Result<ValueId> {
        let (DType::Bool, &[size]) = (self.dtype(mask), &self.shape(mask)[..]) else {
            return Err(self.error(format!("a mask must be a vector of bools, not {}", self.type_text(mask))));
        };
        let ones = self.cast(mask, DType::I64)?;
        let (totals, zero) = (self.scan(Reduce::Sum, ones, 0)?, Scalar::from_i128(DType::I64, 0));
        let count = self.indexed(&[], |_| Expr::read_or(totals, [size - 1], zero))?;
        let count = self.measure(count)?[0];
        let places = self.map([mask, totals], |[chosen, total]| chosen.select(total - 1.0, -1.0))?;
        let (room, positions) = (self.indexed(&[count], |_| zero.into())?, self.indexed(&[size], |at| at[0].into())?);
        self.scatter(room, 0, places, positions, None)
    }
}
