//! Turns an f32 product into one of bytes, by rounding its activations in each run.
//!
//! A scale is shared only along axes that the product sums over or pads. So each row of a matrix product has its own,
//! and so has each sample of a convolution.

use crate::index::compose;
use crate::{Access, Binary, Builder, DType, Dim, Expr, Graph, Node, Op, Reduce, Result, Scalar, Step, ValueId};

/// This many products of two bytes cannot overflow an i32.
const MAX_TERMS: i64 = 1 << 16;
/// Keeps the scale of a row of zeros, and its inverse, normal numbers.
const LEAST_SCALE: f64 = 1e-37;

/// The weights' scale for each result of `product`, if it can be summed in integers. `scales` is a view that the
/// product would read at `index`.
pub(super) fn column_scales(
    b: &mut Builder,
    product: &Node,
    scales: ValueId,
    index: &[Dim],
) -> Result<Option<ValueId>> {
    let (Op::Contraction { extents, .. }, Op::View(spread)) = (&product.op, &b.graph()[scales].op) else {
        return Ok(None);
    };
    let (source, index) = (b.graph()[scales].operands[0], compose(spread, index));
    let is_exact = crate::index::volume(extents).provably_le(MAX_TERMS.into());
    let is_possible = is_exact && !index.iter().any(|&position| is_summed(product, position));
    is_possible.then(|| b.view(source, &product.ty.shape, |_| index)).transpose()
}

/// `product`, with the i8 `codes` as its second operand.
pub(super) fn product(b: &mut Builder, product: &Node, codes: ValueId, column_scales: ValueId) -> Result<ValueId> {
    let Op::Contraction { operands: access, extents } = &product.op else { unreachable!("the caller has a product") };
    let (x, Access { index, padded }) = (product.operands[0], &access[0]);
    let shape = b.shape(x);
    let is_shared =
        |&axis: &usize| is_summed(product, index[axis]) || *padded && !index[axis].provably_within(shape[axis]);
    let shared: Vec<usize> = (0..shape.len()).filter(is_shared).collect();

    let Rounded { codes: x, scale, zero } = match (is_never_negative(b.graph(), x), padded) {
        (true, _) => from_zero(b, x, x, &shared, DType::U8)?,
        (false, true) => b.map([x], |[x]| x.abs()).and_then(|sizes| from_zero(b, x, sizes, &shared, DType::I8))?,
        (false, false) => over_range(b, x, &shared)?,
    };

    let own = |axis| if shared.contains(&axis) { Dim::ZERO } else { index[axis] };
    let for_results = |b: &mut Builder, part| b.view(part, &product.ty.shape, |_| (0..shape.len()).map(own).collect());
    let mut sums = b.contract([x, codes], &product.ty.shape, extents, |_, _| access.clone())?;
    if let Some(zero) = zero {
        let (zero, totals) = (for_results(b, zero)?, column_totals(b, product, codes, &access[1].index, extents)?);
        sums = b.map([sums, zero, totals], |[sum, zero, total]| sum - zero.cast(DType::I32) * total)?;
    }
    // An activation that is not finite makes its scale so, and the results too, though the codes have lost it.
    let scale = for_results(b, scale)?;
    b.map([sums, column_scales, scale], |[sum, column_scale, scale]| sum.cast(DType::F32) * column_scale * scale)
}

/// Activations as `(codes - zero) * scale`.
struct Rounded {
    codes: ValueId,
    scale: ValueId,
    zero: Option<ValueId>,
}

/// Zero is code 0, which is what padding reads, and the greatest of `sizes` along `shared` is the highest code.
fn from_zero(b: &mut Builder, x: ValueId, sizes: ValueId, shared: &[usize], dtype: DType) -> Result<Rounded> {
    let (peak, highest) = (b.reduce(Reduce::Max, sizes, shared)?, Scalar::highest(dtype).to_f64());
    let scale = b.map([peak], |[peak]| (peak / highest).max(LEAST_SCALE))?;
    let inverse = b.map([scale], |[scale]| 1.0 / scale)?;
    Ok(Rounded { codes: b.map([x, inverse], |[x, inverse]| (x * inverse).round().cast(dtype))?, scale, zero: None })
}

/// The codes span the values along `shared`, and zero. They are unsigned, as the fastest dot products need.
fn over_range(b: &mut Builder, x: ValueId, shared: &[usize]) -> Result<Rounded> {
    let (low, high) = (b.reduce(Reduce::Min, x, shared)?, b.reduce(Reduce::Max, x, shared)?);
    let scale = b.map([low, high], |[low, high]| (high.max(0.0) / 255.0 - low.min(0.0) / 255.0).max(LEAST_SCALE))?;
    let inverse = b.map([scale], |[scale]| 1.0 / scale)?;
    let zero = b.map([low, inverse], |[low, inverse]| (-low.min(0.0) * inverse).round())?;
    let codes = b.map([x, inverse, zero], |[x, inverse, zero]| ((x * inverse).round() + zero).cast(DType::U8))?;
    Ok(Rounded { codes, scale, zero: Some(zero) })
}

/// The sum of the `codes` that each result of `product` reads at `index`. It broadcasts to the results, and folds.
fn column_totals(b: &mut Builder, product: &Node, codes: ValueId, index: &[Dim], extents: &[Dim]) -> Result<ValueId> {
    let moves = |var: usize| index.iter().any(|position| position.has_var(var));
    let shape = product.ty.shape.iter().enumerate().map(|(var, &size)| if moves(var) { size } else { Dim::ONE });
    let code = Expr::read(codes, index.to_vec()).cast(DType::I32);
    b.indexed_reduce(&Vec::from_iter(shape), Reduce::Sum, extents, |_, _| code)
}

fn is_summed(product: &Node, position: Dim) -> bool {
    position.vars().iter().any(|&var| var as usize >= product.ty.shape.len())
}

/// Whether `value` comes from a rectifier, so that its codes need neither a sign nor a zero point.
fn is_never_negative(graph: &Graph, value: ValueId) -> bool {
    let node = &graph[value];
    match &node.op {
        Op::View(_) => is_never_negative(graph, node.operands[0]),
        Op::Map(formula) => {
            let is_floor = |id| matches!(formula.step(id), Step::Const(floor) if floor.to_f64() >= 0.0);
            matches!(*formula.step(formula.result()), Step::Binary(Binary::Max, a, b) if is_floor(a) || is_floor(b))
        }
        _ => false,
    }
}
