//! Arithmetic on symbolic sizes and positions.

use wootz_graph::{Builder, DType, Dim, Expr, Result, Scalar};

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
