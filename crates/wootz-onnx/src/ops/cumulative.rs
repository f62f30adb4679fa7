//! Running sums and products along an axis.

use wootz_graph::{Builder, DType, Dim, Expr, Iteration, Reduce, Result, Scalar, ValueId};

use super::positions::replaced;
use super::widening::widen;
use crate::node::Node;

/// CumSum and CumProd.
pub fn running(b: &mut Builder, node: &Node, op: Reduce) -> Result<ValueId> {
    let (x, axes) = (node.input(0)?, node.required(b, 1, "the axis")?);
    let (shape, dtype) = (b.shape(x), b.dtype(x));
    let [axis] = node.resolve_axes(b, &axes, shape.len())?[..] else {
        return Err(node.error(format!("there must be one axis, but there are {}", axes.len())));
    };
    let is_reversed = node.flag_or("reverse", false)?;
    let turn = |at: &[Dim]| replaced(at, axis, if is_reversed { shape[axis] - 1 - at[axis] } else { at[axis] });
    let mut terms = b.view(x, &shape, turn)?;
    if node.flag_or("exclusive", false)? {
        terms = b.indexed(&shape, |at| Expr::read_or(terms, replaced(at, axis, at[axis] - 1), op.identity(dtype)))?;
    }
    let totals = b.scan(op, terms, axis)?;
    b.view(totals, &shape, turn)
}

/// No one shift keeps `exp` in range for every prefix. Instead each pass doubles the span that a result covers.
pub fn log_cum_sum_exp(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, dtype, axis) = (b.shape(x), b.dtype(x), node.axis_or(0, b.rank(x))?);
    let initial = [widen(b, x)?, b.scalar(Scalar::from_i128(DType::I64, 1))];
    let nothing = Scalar::lowest(b.dtype(initial[0]));
    let results = b.repeat(None, None, &initial, |b, _, state| {
        let (totals, span) = (state[0], b.sizes(state[1], "a span")?[0]);
        let totals = b.indexed(&shape, |at| {
            let earlier = Expr::read_or(totals, replaced(at, axis, at[axis] - span), nothing);
            log_add_exp(earlier, Expr::read(totals, at.to_vec()))
        })?;
        let doubled = b.map([state[1]], |[span]| span * 2.0)?;
        let proceed = Some(b.map([doubled], |[span]| span.less(shape[axis]))?);
        Ok(Iteration { proceed, next: vec![totals, doubled], collected: vec![] })
    })?;
    b.cast(results[0], dtype)
}

fn log_add_exp(a: Expr, b: Expr) -> Expr {
    let (low, high) = (a.min(&b), a.max(&b));
    high.abs().less(f64::INFINITY).select((low - &high).exp().log1p() + &high, &high)
}
