//! Steps that several families of operators share.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId, index};

/// The type in which several steps on `dtype` are computed, so that narrow floats round only once.
pub fn working_type(dtype: DType) -> DType {
    if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype }
}

/// `x` in its [`working_type`].
pub fn widen(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    b.cast(x, working_type(b.dtype(x)))
}

/// Refuses operands of different element types, which widening would hide.
pub fn same_type(b: &Builder, first: ValueId, others: impl IntoIterator<Item = ValueId>) -> Result<DType> {
    match others.into_iter().find(|&other| b.dtype(other) != b.dtype(first)) {
        Some(other) => {
            let [first, other] = [first, other].map(|value| b.type_text(value));
            Err(b.error(format!("the inputs must have one element type, but they are {first} and {other}")))
        }
        None => Ok(b.dtype(first)),
    }
}

/// The shape of `x`, which must have at least `least` axes.
pub fn shape_of_rank(b: &Builder, x: ValueId, least: usize) -> Result<Vec<Dim>> {
    if b.rank(x) < least {
        return Err(b.error(format!("{} must have rank {least} or more", b.type_text(x))));
    }
    Ok(b.shape(x))
}

/// The shape of `x`, which the model calls `name` and which must have `N` axes.
pub fn sizes_of<const N: usize>(b: &Builder, x: ValueId, name: &str) -> Result<[Dim; N]> {
    b.shape(x).try_into().map_err(|_| b.error(format!("{name} must have rank {N}, but it is {}", b.type_text(x))))
}

/// `x`, which the model calls `name` and whose sizes must equal those of `shape`, with those very sizes.
pub fn with_shape(b: &mut Builder, x: ValueId, shape: &[Dim], name: &str) -> Result<ValueId> {
    let what = format!("{name} must have the shape {}, but it is {}", b.shape_text(shape), b.type_text(x));
    if b.rank(x) != shape.len() {
        return Err(b.error(what));
    }
    for (own, &size) in b.shape(x).into_iter().zip(shape) {
        b.require_equal(own, size, &what)?;
    }
    b.view(x, shape, <[Dim]>::to_vec)
}

/// `x` as exactly `shape`: what ONNX calls unidirectional broadcasting.
pub fn broadcast_to(b: &mut Builder, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
    let (source, what) = (b.shape(x), format!("cannot broadcast {} to {}", b.type_text(x), b.shape_text(shape)));
    if source.len() > shape.len() {
        return Err(b.error(what));
    }
    for (both, &size) in b.broadcast_shapes(&[shape.into(), source.clone()])?.into_iter().zip(shape) {
        b.require_equal(both, size, &what)?;
    }
    b.view(x, shape, |_| index::broadcast(&source, shape))
}

/// `x`, which has one value for each channel, as a tensor of `shape`, whose channels are axis 1.
pub fn per_channel(b: &mut Builder, x: ValueId, shape: &[Dim]) -> Result<ValueId> {
    let what = format!("{} must have one value for each channel of {}", b.type_text(x), b.shape_text(shape));
    let [count] = b.shape(x)[..] else { return Err(b.error(what)) };
    b.require_equal(count, shape.get(1).copied().unwrap_or(Dim::ONE), &what)?;
    b.view(x, shape, |at| vec![at.get(1).copied().unwrap_or(Dim::ZERO)])
}

/// The mean of `x` along `axes`, which stay.
pub fn mean_along(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let shape = b.shape(x);
    let total = b.reduce(Reduce::Sum, x, axes)?;
    divide(b, total, axes.iter().map(|&axis| shape[axis]).product())
}

/// Each element of `x` over `count`.
pub fn divide(b: &mut Builder, x: ValueId, count: Dim) -> Result<ValueId> {
    let dtype = b.dtype(x);
    if count == Dim::ONE { Ok(x) } else { b.map([x], |[x]| x / Expr::from(count).cast(dtype)) }
}

/// The element of `x`, if it is a constant that has just one.
pub fn only_element(b: &Builder, x: ValueId) -> Option<Scalar> {
    b.as_constant(x).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.get(0))
}

/// `position` along an axis of `size`, counted from the end if it is negative.
pub fn from_end(b: &Builder, position: Dim, size: Dim) -> Dim {
    position - size * lesser(b, greater(b, position, Dim::fixed(-1)), Dim::ZERO)
}

/// The lesser of two sizes or positions, with no `min` where the sizes of earlier tensors settle which it is.
pub fn lesser(b: &Builder, x: Dim, y: Dim) -> Dim {
    [(x, y), (y, x)].into_iter().find(|&(low, high)| b.is_at_most(low, high)).map_or_else(|| x.min(y), |(low, _)| low)
}

/// As [`lesser`], for the greater.
pub fn greater(b: &Builder, x: Dim, y: Dim) -> Dim {
    [(x, y), (y, x)].into_iter().find(|&(low, high)| b.is_at_most(low, high)).map_or_else(|| x.max(y), |(_, high)| high)
}

/// Whether each position lies within its axis.
pub fn is_inside(positions: &[Dim], shape: &[Dim]) -> Expr {
    let doubtful = positions.iter().zip(shape).filter(|&(at, &size)| !at.provably_within(size));
    let tests = doubtful.map(|(&at, &size)| Expr::from(Dim::ZERO).less_or_equal(at) & Expr::from(at).less(size));
    tests.reduce(|all, test| all & test).unwrap_or(Scalar::highest(DType::Bool).into())
}

/// Refuses a number so large that adding a few such could wrap. No tensor that fits in memory needs one.
pub fn moderate(b: &Builder, value: Dim, what: &str) -> Result<Dim> {
    if value.constant_term().unsigned_abs() > 1 << 56 {
        return Err(b.error(format!("{what} of {} is too large", b.graph().dim_text(value))));
    }
    Ok(value)
}

/// How many of `0, step, 2 * step...` lie before `distance`, in the direction of `step`.
pub fn step_count(b: &mut Builder, distance: Dim, step: Dim) -> Result<Dim> {
    let direction = direction(step);
    let length = if direction.as_fixed().is_some() { step * direction } else { step.max(-step) };
    b.require_at_least(length, Dim::ONE, "cannot move by a step of that length")?;
    Ok((greater(b, distance * direction, Dim::ZERO) - 1).floor_div(length) + 1)
}

/// 1 if `step` goes up, and -1 if it goes down.
pub fn direction(step: Dim) -> Dim {
    match (step.provably_le(Dim::ZERO), Dim::ZERO.provably_le(step)) {
        (true, _) => Dim::fixed(-1),
        (_, true) => Dim::ONE,
        _ => step.max(-1).min(1),
    }
}

/// `list` with `item` in place of the one at `position`.
pub fn replaced<T: Clone>(list: &[T], position: usize, item: T) -> Vec<T> {
    [&list[..position], &[item], &list[position + 1..]].concat()
}

/// `x` without `axes`, which have size 1.
pub fn drop_axes(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let kept = b.shape(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    b.reshape(x, &kept.map(|(_, size)| size).collect::<Vec<_>>())
}

/// The element of `x`, which has rank 0.
pub fn read_scalar(x: ValueId) -> Expr {
    Expr::read(x, [Dim::ZERO; 0])
}
