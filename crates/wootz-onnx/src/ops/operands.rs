//! Checks an operand's shape, and gives it the form that an operator needs.

use wootz_graph::{Builder, Dim, Expr, Result, Scalar, ValueId, index};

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

/// `x` without `axes`, which have size 1.
pub fn drop_axes(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let kept = b.shape(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    b.reshape(x, &kept.map(|(_, size)| size).collect::<Vec<_>>())
}

/// The element of `x`, if it is a constant that has just one.
pub fn only_element(b: &Builder, x: ValueId) -> Option<Scalar> {
    b.as_constant(x).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.get(0))
}

/// The element of `x`, which has rank 0.
pub fn read_scalar(x: ValueId) -> Expr {
    Expr::read(x, [Dim::ZERO; 0])
}
