//! The gathers. Every index is checked before it is used: at compile time if it is known by then.

use wootz_graph::{Builder, Dim, Expr, Position, Result, Scalar, ValueId};

use super::operands::shape_of_rank;
use super::positions::{from_end, moderate, replaced};
use crate::node::Node;

/// The element of `x` at `before`, then at the `computed` positions, then at `after`.
pub fn read_between(x: ValueId, before: &[Dim], computed: impl IntoIterator<Item = Expr>, after: &[Dim]) -> Expr {
    let fixed = |dims: &[Dim]| dims.iter().copied().map(Position::Dim).collect::<Vec<_>>();
    Expr::read(x, [fixed(before), computed.into_iter().map(Position::Computed).collect(), fixed(after)].concat())
}

pub fn gather(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices] = node.inputs()?;
    let (source, picks) = (b.shape(x), b.shape(indices));
    let axis = node.axis_or(0, source.len())?;
    let (shape, rest) = ([&source[..axis], &picks, &source[axis + 1..]].concat(), axis + picks.len());
    if b.dtype(indices).is_integer()
        && picks.iter().all(|&size| size == Dim::ONE)
        && let Some(&[only]) = b.as_dims(indices).as_deref()
    {
        let what = format!("axis {axis} of {} is too short for index {}", b.type_text(x), b.graph().dim_text(only));
        let only = moderate(b, only, "an index")?;
        b.require_at_least(source[axis], (only + 1).max(-only), &what)?;
        let position = from_end(b, only, source[axis]);
        return b.view(x, &shape, |at| [&at[..axis], &[position], &at[rest..]].concat());
    }
    let indices = b.checked_index(indices, source[axis])?;
    take(b, x, axis, indices)
}

/// The slices of `x` along `axis` at `positions`, which the caller guarantees to lie inside it.
pub fn take(b: &mut Builder, x: ValueId, axis: usize, positions: ValueId) -> Result<ValueId> {
    let (source, picks) = (b.shape(x), b.shape(positions));
    let (shape, rest) = ([&source[..axis], &picks, &source[axis + 1..]].concat(), axis + picks.len());
    b.indexed(&shape, |at| read_between(x, &at[..axis], [Expr::read(positions, at[axis..rest].to_vec())], &at[rest..]))
}

/// As [`take`], but each line along `axis` has positions of its own.
pub fn take_elements(b: &mut Builder, x: ValueId, axis: usize, positions: ValueId) -> Result<ValueId> {
    let shape = b.shape(positions);
    b.indexed(&shape, |at| read_between(x, &at[..axis], [Expr::read(positions, at.to_vec())], &at[axis + 1..]))
}

pub fn gather_elements(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices] = node.inputs()?;
    let axis = node.axis_or(0, b.rank(x))?;
    let positions = element_positions(b, x, axis, indices)?;
    take_elements(b, x, axis, positions)
}

/// Checks `indices` that each stand for one element of `x`, and differ from its position only along `axis`.
pub fn element_positions(b: &mut Builder, x: ValueId, axis: usize, indices: ValueId) -> Result<ValueId> {
    let (source, shape) = (b.shape(x), b.shape(indices));
    let what = format!("cannot index {} with {}", b.type_text(x), b.type_text(indices));
    if shape.len() != source.len() {
        return Err(b.error(format!("{what}: the ranks must be equal")));
    }
    for other in (0..shape.len()).filter(|&other| other != axis) {
        b.require_at_least(source[other], shape[other], &format!("{what} along axis {other}"))?;
    }
    b.checked_index(indices, source[axis])
}

pub fn gather_nd(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices] = node.inputs()?;
    let (source, mut picks) = (b.shape(x), shape_of_rank(b, indices, 1)?);
    let depth = node.fixed(b, picks.remove(picks.len() - 1), "the length of an index")?;
    let batch = node.int("batch_dims")?.unwrap_or(0);
    let what = format!("cannot index {} with {} and batch_dims={batch}", b.type_text(x), b.type_text(indices));
    if !(0..=picks.len() as i64).contains(&batch) || !(1..=source.len() as i64 - batch).contains(&depth) {
        return Err(node.error(what));
    }
    let (batch, rest) = (batch as usize, (batch + depth) as usize);
    for axis in 0..batch {
        b.require_equal(source[axis], picks[axis], &what)?;
    }
    let components = tuple_positions(b, indices, &source[batch..rest])?;
    b.indexed(&[&picks, &source[rest..]].concat(), |at| {
        let (pick, within) = at.split_at(picks.len());
        read_between(x, &at[..batch], components.iter().map(|&component| Expr::read(component, pick.to_vec())), within)
    })
}

/// Checks the tuples along the last axis of `indices` against `sizes`, and gives each of their components apart.
pub fn tuple_positions(b: &mut Builder, indices: ValueId, sizes: &[Dim]) -> Result<Vec<ValueId>> {
    let picks = &b.shape(indices)[..b.rank(indices) - 1];
    let checked = |(component, &size): (i64, &Dim)| {
        let component = b.view(indices, picks, |at| [at, &[Dim::fixed(component)]].concat())?;
        b.checked_index(component, size)
    };
    (0..).zip(sizes).map(checked).collect()
}

pub fn reverse_sequence(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, lengths] = node.inputs()?;
    let (shape, zero) = (shape_of_rank(b, x, 2)?, Scalar::from_bits(b.dtype(x), 0));
    let (time, batch) = match (node.int("time_axis")?.unwrap_or(0), node.int("batch_axis")?.unwrap_or(1)) {
        (0, 1) => (0, 1),
        (1, 0) => (1, 0),
        _ => return Err(node.error("one of \"time_axis\" and \"batch_axis\" must be 0, and the other 1")),
    };
    let lengths = b.reshape(lengths, &[shape[batch]])?;
    let fits = b.map([lengths], |[length]| !length.less(0.0) & length.less_or_equal(shape[time]))?;
    b.require_all(fits, "each of \"sequence_lens\" must be from 0 to the size of the time axis")?;
    b.indexed(&shape, |at| {
        let mirrored = Expr::read(lengths, [at[batch]]) - (at[time] + 1);
        let positions: Vec<Position> = at.iter().copied().map(Position::Dim).collect();
        Expr::read_or(x, replaced(&positions, time, mirrored.less(0.0).select(at[time], &mirrored).into()), zero)
    })
}
