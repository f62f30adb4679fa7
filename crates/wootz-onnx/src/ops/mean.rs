//! Means, which reductions, pools and normalisations share.

use wootz_graph::{Builder, Dim, Expr, Reduce, Result, ValueId};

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
