//! Turns an f32 product into one of bytes, by rounding its activations in each run.
//!
//! A scale is shared only along axes that the product sums over or pads. So each row of a matrix product has its own,
//! and so has each sample of a convolution. Zero is always code 0, which is what padding reads.

use crate::index::compose;
use crate::{Access, Binary, Builder, DType, Dim, Graph, Node, Op, Reduce, Result, Step, ValueId};

/// This many products of two bytes cannot overflow an i32.
const MAX_TERMS: i64 = 1 << 16;
/// Keeps the scale of a row of zeros, and its inverse, normal numbers.
const LEAST_PEAK: f64 = 1e-35;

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

    let (dtype, highest, sizes) = match is_never_negative(b.graph(), x) {
        true => (DType::U8, 255.0, x),
        false => (DType::I8, 127.0, b.map([x], |[x]| x.abs())?),
    };
    let peak = b.reduce(Reduce::Max, sizes, &shared)?;
    let peak = b.map([peak], |[peak]| peak.max(LEAST_PEAK))?;
    let inverse = b.map([peak], |[peak]| highest / peak)?;
    let x = b.map([x, inverse], |[x, inverse]| (x * inverse).round().cast(dtype))?;

    let sums = b.contract([x, codes], &product.ty.shape, extents, |_, _| access.clone())?;
    let own = |axis| if shared.contains(&axis) { Dim::ZERO } else { index[axis] };
    let peak = b.view(peak, &product.ty.shape, |_| (0..shape.len()).map(own).collect())?;
    // A peak that is not finite makes the results so too, though the codes have lost it.
    b.map([sums, column_scales, peak], |[sum, scale, peak]| sum.cast(DType::F32) * scale * (peak * (1.0 / highest)))
}

fn is_summed(product: &Node, position: Dim) -> bool {
    position.vars().iter().any(|&var| var as usize >= product.ty.shape.len())
}

/// Whether `value` comes from a rectifier, so that its codes need no sign and can be twice as fine.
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
