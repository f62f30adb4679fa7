//! The scatters. Every index is checked, and updates take effect in row-major order.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::gather::{element_positions, tuple_positions};
use super::operands::{shape_of_rank, with_shape};
use super::positions::replaced;
use super::widening::same_type;
use crate::node::Node;

/// What an update does to the element that it lands on.
#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Combine(Reduce),
    Mean,
}

const REDUCTIONS: [(&str, Reduction); 6] = [
    ("none", Reduction::Replace),
    ("add", Reduction::Combine(Reduce::Sum)),
    ("mul", Reduction::Combine(Reduce::Product)),
    ("max", Reduction::Combine(Reduce::Max)),
    ("min", Reduction::Combine(Reduce::Min)),
    ("mean", Reduction::Mean),
];

/// [`Builder::scatter`], with the node's reduction.
fn apply(b: &mut Builder, node: &Node, [x, positions, updates]: [ValueId; 3], axis: usize) -> Result<ValueId> {
    let offered = match node.opset {
        ..16 => 1,
        16..18 => 3,
        18..29 => 5,
        _ => 6,
    };
    let combine = match (node.choice("reduction", &REDUCTIONS[..offered])?, same_type(b, x, [updates])?) {
        (Reduction::Replace, _) => None,
        (Reduction::Combine(Reduce::Sum), DType::Bool) => Some(Reduce::Max),
        (Reduction::Combine(Reduce::Product), DType::Bool) => Some(Reduce::Min),
        (Reduction::Combine(op), _) => Some(op),
        (Reduction::Mean, DType::Bool) => return Err(node.error("there is no mean of bools")),
        (Reduction::Mean, _) => return mean(b, [x, positions, updates], axis),
    };
    b.scatter(x, axis, positions, updates, combine)
}

/// The mean of each element and its updates. Integers round down.
fn mean(b: &mut Builder, [x, positions, updates]: [ValueId; 3], axis: usize) -> Result<ValueId> {
    let dtype = b.dtype(x);
    // A total may not fit the type, though the mean does.
    let wide = match dtype {
        DType::U64 => DType::U64,
        _ if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let mut total = |term: &dyn Fn(Expr) -> Expr| {
        let (base, terms) = (b.map([x], |[x]| term(x))?, b.map([updates], |[update]| term(update))?);
        b.scatter(base, axis, positions, terms, Some(Reduce::Sum))
    };
    let operands = [total(&|x| x.cast(wide))?, total(&|_| Scalar::from_i128(wide, 1).into())?];
    b.map(operands, |[total, count]| {
        let quotient = &total / &count;
        (if dtype.is_float() { quotient } else { quotient - (total % count).less(0.0).cast(wide) }).cast(dtype)
    })
}

/// The row-major position within `shape` of `index`.
fn offset(index: impl IntoIterator<Item = Expr>, shape: &[Dim]) -> Expr {
    index.into_iter().zip(shape).fold(Dim::ZERO.into(), |flat: Expr, (position, &size)| flat * size + position)
}

/// ScatterElements, and Scatter, its earlier name.
pub fn elements(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices, updates] = node.inputs()?;
    let (shape, picks, axis) = (b.shape(x), b.shape(indices), node.axis_or(0, b.rank(x))?);
    let (positions, updates) = (element_positions(b, x, axis, indices)?, with_shape(b, updates, &picks, "updates")?);
    if replaced(&picks, axis, shape[axis]) == shape {
        return apply(b, node, [x, positions, updates], axis);
    }
    // The updates may cover only some lines, so the whole tensor becomes one line.
    let offsets = b.indexed(&picks, |at| {
        let own: Vec<Expr> = at.iter().copied().map(Expr::from).collect();
        offset(replaced(&own, axis, Expr::read(positions, at.to_vec())), &shape)
    })?;
    let (size, count) = ([volume(&shape)], [volume(&picks)]);
    let operands = [b.reshape(x, &size)?, b.reshape(offsets, &count)?, b.reshape(updates, &count)?];
    let result = apply(b, node, operands, 0)?;
    b.reshape(result, &shape)
}

pub fn nd(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices, updates] = node.inputs()?;
    let (shape, mut picks) = (b.shape(x), shape_of_rank(b, indices, 1)?);
    let stated = picks.remove(picks.len() - 1);
    let [target, by, with] = [x, indices, updates].map(|value| b.type_text(value));
    let what = format!("cannot update {target} at {by} with {with}");
    // The ranks settle the length of an index, even where its axis is dynamic.
    let depth = (picks.len() + shape.len()).checked_sub(b.rank(updates)).filter(|&depth| depth <= shape.len());
    let (indexed, within) = shape.split_at(depth.ok_or_else(|| node.error(&what))?);
    b.require_equal(stated, Dim::fixed(indexed.len() as i64), &what)?;
    let updates = with_shape(b, updates, &[&picks, within].concat(), "updates")?;
    let components = tuple_positions(b, indices, indexed)?;
    let rows = b.indexed(&picks, |at| offset(components.iter().map(|&k| Expr::read(k, at.to_vec())), indexed))?;
    let (count, width) = (volume(&picks), volume(within));
    let rows = b.reshape(rows, &[count])?;
    let rows = b.view(rows, &[count, width], |at| vec![at[0]])?;
    let operands = [b.reshape(x, &[volume(indexed), width])?, rows, b.reshape(updates, &[count, width])?];
    let result = apply(b, node, operands, 0)?;
    b.reshape(result, &shape)
}

/// TensorScatter. Its updates are consecutive, so each element can look for its own.
pub fn into_cache(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [cache, update] = node.inputs()?;
    let (shape, axis) = (b.shape(cache), node.axis_or(-2, b.rank(cache))?);
    if axis == 0 {
        return Err(node.error("\"axis\" cannot be the batch's axis"));
    }
    let (room, length) = (shape[axis], shape_of_rank(b, update, shape.len())?[axis]);
    let zero = Scalar::from_bits(same_type(b, cache, [update])?, 0);
    let update = with_shape(b, update, &replaced(&shape, axis, length), "update")?;
    b.require_at_least(room, length, "the cache is too short for the update")?;
    let is_circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    let mut starts = node.optional(2).map(|starts| b.reshape(starts, &shape[..1])).transpose()?;
    match starts {
        Some(given) if is_circular => starts = Some(b.map([given], |[start]| (start % room + room) % room)?),
        Some(given) => {
            let fits = b.map([given], |[start]| !start.less(0.0) & start.less_or_equal(room - length))?;
            b.require_all(fits, "\"write_indices\" must keep the update inside the cache")?;
        }
        None => {}
    }
    b.indexed(&shape, |at| {
        let step = Expr::from(at[axis]) - starts.map_or(Dim::ZERO.into(), |starts| Expr::read(starts, [at[0]]));
        // A step that wraps round in a linear cache lies past the update's end.
        let step = step.less(0.0).select(&step + room, &step);
        let own: Vec<Position> = at.iter().copied().map(Position::Dim).collect();
        let new = Expr::read_or(update, replaced(&own, axis, step.clone().into()), zero);
        // With the old element first, the cache can be updated in place.
        Expr::from(length).less_or_equal(step).select(Expr::read(cache, at.to_vec()), new)
    })
}
