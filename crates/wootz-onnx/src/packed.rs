//! A sequence of any length as two tensors, so that branches and loops can pass it on.
//!
//! One tensor holds the elements of all items. The other is a table with a row for each item: the offset of its
//! first element, its sizes, and its strides. Splitting a tensor therefore moves no element, and appending only
//! lengthens both, which a loop does in place.
//!
//! Invariant: elements are read with a bounds test, so no table can lead outside them.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId, index};

/// What some tensors have in common.
#[derive(Clone, PartialEq)]
pub struct Pattern {
    pub dtype: DType,
    /// `None` where they may differ.
    pub sizes: Vec<Option<Dim>>,
}

impl Pattern {
    pub fn of(b: &Builder, x: ValueId) -> Pattern {
        Pattern { dtype: b.dtype(x), sizes: b.shape(x).into_iter().map(Some).collect() }
    }

    /// What this has in common with `other`.
    pub fn join(&self, b: &Builder, other: &Pattern) -> Result<Pattern> {
        if (self.dtype, self.sizes.len()) != (other.dtype, other.sizes.len()) {
            let [first, second] = [self, other].map(|each| format!("{} of rank {}", each.dtype, each.sizes.len()));
            let rule = "where a length or a position is not known at compile time, its items must be alike";
            return Err(b.error(format!("a sequence holds {first} and {second}, but {rule}")));
        }
        let sizes = self.sizes.iter().zip(&other.sizes).map(|(&size, &other)| size.filter(|_| size == other));
        Ok(Pattern { dtype: self.dtype, sizes: sizes.collect() })
    }
}

/// Items of one rank and element type.
#[derive(Clone)]
pub struct Packed {
    pub pattern: Pattern,
    pub elements: ValueId,
    pub table: ValueId,
}

/// Where the pieces of a tensor lie along the axis that is split.
pub struct Cuts {
    /// An i64 vector.
    pub starts: ValueId,
    /// An i64 vector of the same length.
    pub lengths: ValueId,
    /// The length of every piece, if they are known to be equal.
    pub common: Option<Dim>,
}

fn strides(shape: &[Dim]) -> Vec<Dim> {
    (1..=shape.len()).map(|inner| index::volume(&shape[inner..])).collect()
}

fn flatten(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let shape = b.shape(x);
    let flat = [index::volume(&shape)];
    b.view(x, &flat, |_| index::reshape(&shape, &flat))
}

fn zero(dtype: DType) -> Scalar {
    Scalar::from_bits(dtype, 0)
}

impl Packed {
    /// The sequence of `items`, which fit `pattern`.
    pub fn new(b: &mut Builder, items: &[ValueId], pattern: Pattern) -> Result<Packed> {
        let mut parts = vec![b.indexed(&[Dim::ZERO], |_| zero(pattern.dtype).into())?];
        let (mut offset, mut rows) = (Dim::ZERO, Vec::new());
        for &item in items {
            let shape = b.shape(item);
            rows.extend([&[offset], &shape[..], &strides(&shape)].concat());
            offset = offset + index::volume(&shape);
            parts.push(flatten(b, item)?);
        }
        let rows = b.dims(&rows)?;
        let table = b.reshape(rows, &[items.len(), 1 + 2 * pattern.sizes.len()].map(|size| Dim::fixed(size as i64)))?;
        Ok(Packed { pattern, elements: b.concat(&parts, 0)?, table })
    }

    /// The pieces of `x` along `axis`. Without `keeps_axis`, each has length 1.
    pub fn split(b: &mut Builder, x: ValueId, axis: usize, cuts: Cuts, keeps_axis: bool) -> Result<Packed> {
        let (shape, mut pattern) = (b.shape(x), Pattern::of(b, x));
        let mut strides: Vec<Expr> = strides(&shape).into_iter().map(Expr::from).collect();
        let mut sizes: Vec<Expr> = shape.into_iter().map(Expr::from).collect();
        let column = [b.shape(cuts.starts)[0], Dim::ONE];
        let piece = [index::axes(&column)[0]];
        let offset = Expr::read(cuts.starts, piece) * &strides[axis];
        (sizes[axis], pattern.sizes[axis]) = (Expr::read(cuts.lengths, piece), cuts.common);
        if !keeps_axis {
            _ = (sizes.remove(axis), strides.remove(axis), pattern.sizes.remove(axis));
        }
        let entries = [offset].into_iter().chain(sizes).chain(strides);
        let columns = entries.map(|entry| b.indexed(&column, |_| entry)).collect::<Result<Vec<_>>>()?;
        Ok(Packed { pattern, elements: flatten(b, x)?, table: b.concat(&columns, 1)? })
    }

    pub fn count(&self, b: &Builder) -> Dim {
        b.shape(self.table)[0]
    }

    /// The item at `position`, which is in range.
    pub fn item(&self, b: &mut Builder, position: Dim) -> Result<ValueId> {
        let size = |axis| {
            self.size_or(b, axis, |b| {
                let size = b.indexed(&[], |_| self.entry(position, 1 + axis))?;
                Ok(b.sizes(size, "an item's size")?[0])
            })
        };
        let shape = (0..self.rank()).map(size).collect::<Result<Vec<_>>>()?;
        b.indexed(&shape, |at| self.element(position, at.iter().map(|&at| at.into())))
    }

    /// The sequence with `x` at `position`, which is in range.
    pub fn insert(&self, b: &mut Builder, position: Dim, x: ValueId) -> Result<Packed> {
        let (pattern, shape) = (self.pattern.join(b, &Pattern::of(b, x))?, b.shape(x));
        let row = b.dims(&[b.shape(self.elements), shape.clone(), strides(&shape)].concat())?;
        let row = b.reshape(row, &[Dim::ONE, b.shape(row)[0]])?;
        let (before, after) = (self.rows(b, Dim::ZERO, position)?, self.rows(b, position, self.count(b))?);
        let flat = flatten(b, x)?;
        Ok(Packed {
            pattern,
            elements: b.concat(&[self.elements, flat], 0)?,
            table: b.concat(&[before, row, after], 0)?,
        })
    }

    /// The sequence without the item at `position`, which is in range. Its elements stay where they are.
    pub fn erase(&self, b: &mut Builder, position: Dim) -> Result<Packed> {
        let (before, after) = (self.rows(b, Dim::ZERO, position)?, self.rows(b, position + 1, self.count(b))?);
        Ok(Packed { table: b.concat(&[before, after], 0)?, ..self.clone() })
    }

    /// The items along a new `axis`. There is at least one.
    pub fn stack(&self, b: &mut Builder, axis: usize) -> Result<ValueId> {
        let mut shape = (0..self.rank()).map(|axis| self.common_size(b, axis)).collect::<Result<Vec<_>>>()?;
        shape.insert(axis, self.count(b));
        b.indexed(&shape, |at| self.element(at[axis], at[..axis].iter().chain(&at[axis + 1..]).map(|&at| at.into())))
    }

    /// The items joined along `axis`. There is at least one.
    pub fn join(&self, b: &mut Builder, axis: usize) -> Result<ValueId> {
        let (owners, places) = self.sources(b, axis)?;
        let size = |each| if each == axis { Ok(b.shape(owners)[0]) } else { self.common_size(b, each) };
        let shape = (0..self.rank()).map(size).collect::<Result<Vec<_>>>()?;
        b.indexed(&shape, |at| {
            let mut within: Vec<Expr> = at.iter().map(|&at| at.into()).collect();
            within[axis] = Expr::read(places, [at[axis]]);
            self.element(Expr::read(owners, [at[axis]]), within)
        })
    }

    /// For each position of the items joined along `axis`, the item that it lies in and its position there.
    fn sources(&self, b: &mut Builder, axis: usize) -> Result<(ValueId, ValueId)> {
        let count = self.count(b);
        if let Some(length) = self.pattern.sizes[axis] {
            b.require_at_least(length, Dim::ZERO, "an item's size cannot be negative")?;
            let owners = b.indexed(&[count * length], |at| at[0].floor_div(length).into())?;
            return Ok((owners, b.indexed(&[count * length], |at| at[0].modulo(length).into())?));
        }
        let lengths = self.sizes_along(b, axis)?;
        let (ends, total) = (b.scan(Reduce::Sum, lengths, 0)?, b.reduce(Reduce::Sum, lengths, &[0])?);
        let total = b.sizes(total, "the total size")?;
        // A position's item is the number of items that end at or before it.
        let (none, ones) = (b.indexed(&total, |_| Dim::ZERO.into())?, b.indexed(&[count], |_| Dim::ONE.into())?);
        let endings = b.scatter(none, 0, ends, ones, Some(Reduce::Sum))?;
        let owners = b.scan(Reduce::Sum, endings, 0)?;
        let start = |at: Dim| Expr::read_or(ends, [Expr::read(owners, [at]) - 1.0], zero(DType::I64));
        Ok((owners, b.indexed(&total, |at| Expr::from(at[0]) - start(at[0]))?))
    }

    /// The size along `axis`, which every item is required to have.
    fn common_size(&self, b: &mut Builder, axis: usize) -> Result<Dim> {
        self.size_or(b, axis, |b| {
            let sizes = self.sizes_along(b, axis)?;
            let [least, most] = [Reduce::Min, Reduce::Max].map(|extreme| -> Result<Dim> {
                let size = b.reduce(extreme, sizes, &[0])?;
                Ok(b.sizes(size, "an item's size")?[0])
            });
            b.require_equal(most?, least?, &format!("cannot join items that differ along axis {axis}"))
        })
    }

    fn size_or(&self, b: &mut Builder, axis: usize, find: impl FnOnce(&mut Builder) -> Result<Dim>) -> Result<Dim> {
        let Some(size) = self.pattern.sizes[axis] else { return find(b) };
        // The check that the item had may lie in a block that was never run.
        b.require_at_least(size, Dim::ZERO, "an item's size cannot be negative").map(|()| size)
    }

    fn sizes_along(&self, b: &mut Builder, axis: usize) -> Result<ValueId> {
        b.view(self.table, &[self.count(b)], |at| vec![at[0], Dim::fixed(1 + axis as i64)])
    }

    fn rows(&self, b: &mut Builder, start: Dim, end: Dim) -> Result<ValueId> {
        b.view(self.table, &[end - start, b.shape(self.table)[1]], |at| vec![at[0] + start, at[1]])
    }

    fn rank(&self) -> usize {
        self.pattern.sizes.len()
    }

    fn entry(&self, item: impl Into<Position>, column: usize) -> Expr {
        Expr::read_or(self.table, [item.into(), Dim::fixed(column as i64).into()], zero(DType::I64))
    }

    fn element(&self, item: impl Into<Position> + Clone, at: impl IntoIterator<Item = Expr>) -> Expr {
        let steps = at.into_iter().enumerate().map(|(axis, at)| at * self.entry(item.clone(), 1 + self.rank() + axis));
        let offset = steps.fold(self.entry(item.clone(), 0), |offset, step| offset + step);
        Expr::read_or(self.elements, [offset], zero(self.pattern.dtype))
    }
}
