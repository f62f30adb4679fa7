//! The gathers. Every index is checked before it is used: at compile time if it is known by then.

use wootz_graph::{Builder, Dim, Expr, Position, Result, ValueId};

use super::common::{from_end, moderate, shape_of_rank};
use crate::node::Node;

/// The element of `x` at `before`, then at the `computed` positions, then at `after`.
fn read_between(x: ValueId, before: &[Dim], computed: impl IntoIterator<Item = Expr>, after: &[Dim]) -> Expr {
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
        return b.view(x, &shape, |at| [&at[..axis], &[from_end(only, source[axis])], &at[rest..]].concat());
    }
    let indices = b.checked_index(indices, source[axis])?;
    b.indexed(&shape, |at| read_between(x, &at[..axis], [Expr::read(indices, at[axis..rest].to_vec())], &at[rest..]))
}

pub fn gather_elements(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, indices] = node.inputs()?;
    let (source, shape) = (b.shape(x), b.shape(indices));
    let axis = node.axis_or(0, source.len())?;
    let what = format!("cannot index {} with {}", b.type_text(x), b.type_text(indices));
    if shape.len() != source.len() {
        return Err(node.error(format!("{what}: the ranks must be equal")));
    }
    for other in (0..shape.len()).filter(|&other| other != axis) {
        b.require_at_least(source[other], shape[other], &format!("{what} along axis {other}"))?;
    }
    let indices = b.checked_index(indices, source[axis])?;
    b.indexed(&shape, |at| read_between(x, &at[..axis], [Expr::read(indices, at.to_vec())], &at[axis + 1..]))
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
    let mut components = Vec::new();
    for (component, &size) in (0..).zip(&source[batch..rest]) {
        let component = b.view(indices, &picks, |at| [at, &[Dim::fixed(component)]].concat())?;
        components.push(b.checked_index(component, size)?);
    }
    b.indexed(&[&picks, &source[rest..]].concat(), |at| {
        let (pick, within) = at.split_at(picks.len());
        read_between(x, &at[..batch], components.iter().map(|&component| Expr::read(component, pick.to_vec())), within)
    })
}
