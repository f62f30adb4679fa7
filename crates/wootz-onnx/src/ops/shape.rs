//! Operators that report a shape, or rearrange whole tensors.

use wootz_graph::{Builder, Dim, Result, ValueId, index};

use super::lists;
use super::positions::lesser;
use crate::node::Node;
use crate::tensor::check_rank;

pub fn shape(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let shape = b.shape(node.input(0)?);
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (clamp(node.int("start")?.unwrap_or(0)), clamp(node.int("end")?.unwrap_or(rank)));
    b.dims(&shape[start..end.max(start)])
}

pub fn size(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let size = b.dims(&[index::volume(&b.shape(node.input(0)?))])?;
    b.reshape(size, &[])
}

pub fn reshape(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, list) = (node.input(0)?, lists::shape_input(b, node, 1)?);
    let (mut shape, copies_zeros) = (b.elements(list, "the shape")?, !node.flag_or("allowzero", false)?);
    let (source, what) = (b.shape(x), format!("cannot reshape {} to {}", b.type_text(x), b.shape_text(&shape)));
    let is_open = |&axis: &usize| b.depends_on_data(shape[axis]) && !Dim::ZERO.provably_le(shape[axis]);
    let open: Vec<usize> = (0..shape.len()).filter(is_open).collect();
    if copies_zeros {
        for (axis, size) in shape.iter_mut().enumerate().filter(|(_, size)| **size == Dim::ZERO) {
            *size = *source.get(axis).ok_or_else(|| node.error(format!("{what}: there is no axis {axis} to copy")))?;
        }
    }
    if b.as_dims(list).is_none() {
        settle_sizes(b, &source, &mut shape, &open, copies_zeros, &what)?;
    }
    if copies_zeros {
        refuse_other_reading(b, &source, &shape, &what)?;
    }
    if let Some(free) = shape.iter().position(|&size| size == Dim::fixed(-1)) {
        shape[free] = Dim::ONE;
        if shape.contains(&Dim::fixed(-1)) || shape.contains(&Dim::ZERO) && !copies_zeros {
            return Err(node.error(format!("{what}: the size that -1 stands for is ambiguous")));
        }
        // Sizes that both sides share cancel first, so that the answer is the same when one of them is 0.
        let (mut whole, mut parts) = (source, Vec::new());
        for &size in &shape {
            match whole.iter().position(|&other| other == size) {
                Some(shared) => drop(whole.remove(shared)),
                None => parts.push(size),
            }
        }
        shape[free] = index::volume(&whole).floor_div(index::volume(&parts));
    }
    b.reshape(x, &shape)
}

/// A symbolic size is taken literally even when it is 0, as the exporter meant it and as later proofs need.
/// The specification copies the input's size there, so a run fails if that would give another valid shape.
fn refuse_other_reading(b: &mut Builder, source: &[Dim], shape: &[Dim], what: &str) -> Result<()> {
    let copy = |(axis, &size): (usize, &Dim)| match source.get(axis) {
        Some(&own) if own != size && size.as_fixed().is_none() => own * (Dim::ONE - lesser(b, size, Dim::ONE)),
        _ => Dim::ZERO,
    };
    let copied: Vec<Dim> = shape.iter().enumerate().map(copy).collect();
    let total: Dim = copied.iter().copied().sum();
    if total == Dim::ZERO {
        return Ok(());
    }
    // Only an empty input has a literal reading with a 0, and then the other needs a 0 or a -1 too.
    let sizes = shape.iter().zip(copied).map(|(&size, copied)| size + copied);
    let least = if shape.contains(&Dim::fixed(-1)) { Dim::ZERO } else { sizes.fold(Dim::ONE, Dim::min) };
    b.require_at_least(least, total.min(1), &format!("{what}, as a size of 0 is ambiguous without \"allowzero\""))
}

/// Gives 0 and -1 their meanings in the `open` elements of a reshape's `shape`, which come from data.
fn settle_sizes(
    b: &mut Builder,
    source: &[Dim],
    shape: &mut [Dim],
    open: &[usize],
    copies_zeros: bool,
    what: &str,
) -> Result<()> {
    let may_infer = !shape.contains(&Dim::fixed(-1));
    let mut is_free = vec![Dim::ZERO; shape.len()];
    for &axis in open {
        let (given, magnitude) = (shape[axis], shape[axis].max(-shape[axis]));
        b.require_at_least(given, -Dim::fixed(may_infer.into()), what)?;
        is_free[axis] = (-given).max(0).min(i64::from(may_infer));
        shape[axis] = match source.get(axis) {
            _ if !copies_zeros => magnitude,
            Some(&copied) => magnitude.max(copied * (Dim::ONE - magnitude.min(1))),
            None => {
                b.require_at_least(magnitude, Dim::ONE, &format!("{what}, as there is no axis {axis} to copy"))?;
                magnitude
            }
        };
    }
    let (free_count, rest): (Dim, _) = (is_free.iter().copied().sum(), index::volume(shape));
    if may_infer {
        b.require_at_least(rest.min(1), free_count, &format!("{what}, as the size that -1 stands for is ambiguous"))?;
    }
    let inferred = index::volume(source).floor_div(rest);
    for &axis in open {
        shape[axis] = b.abbreviate(shape[axis] + is_free[axis] * (inferred - 1))?;
    }
    Ok(())
}

pub fn flatten(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let shape = b.shape(x);
    let axis = match node.int("axis")?.unwrap_or(1) {
        axis if axis == shape.len() as i64 => shape.len(),
        axis => node.resolve_axis(axis, shape.len())?,
    };
    b.reshape(x, &[index::volume(&shape[..axis]), index::volume(&shape[axis..])])
}

pub fn squeeze(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let source = b.shape(x);
    let axes = node.moved_to_input(b, "axes", 13, 1)?.filter(|axes| node.opset >= 13 || !axes.is_empty());
    let axes = axes.map(|axes| node.resolve_axes(b, &axes, source.len())).transpose()?;
    let mut kept = Vec::new();
    for (axis, &size) in source.iter().enumerate() {
        let is_dropped = match &axes {
            Some(axes) => axes.contains(&axis),
            None => !size.provably_differs(Dim::ONE) && node.fixed(b, size, "without \"axes\", each size")? == 1,
        };
        if is_dropped {
            b.require_equal(size, Dim::ONE, &format!("cannot squeeze axis {axis} of {}", b.type_text(x)))?;
        } else {
            kept.push(axis);
        }
    }
    let shape: Vec<Dim> = kept.iter().map(|&axis| source[axis]).collect();
    b.view(x, &shape, |at| {
        (0..source.len()).map(|axis| kept.binary_search(&axis).map_or(Dim::ZERO, |k| at[k])).collect()
    })
}

pub fn unsqueeze(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let axes = node.moved_to_input(b, "axes", 13, 1)?.ok_or_else(|| node.error("\"axes\" is missing"))?;
    let mut shape = b.shape(x);
    let rank = shape.len() + axes.len();
    check_rank(rank).map_err(|why| node.error(why))?;
    let mut axes = node.resolve_axes(b, &axes, rank)?;
    axes.sort_unstable();
    for &axis in &axes {
        shape.insert(axis, Dim::ONE);
    }
    b.view(x, &shape, |at| (0..rank).filter(|axis| !axes.contains(axis)).map(|axis| at[axis]).collect())
}

pub fn transpose(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let permutation = match node.ints("perm")? {
        Some(axes) => axes.iter().map(|&axis| node.resolve_axis(axis, b.rank(x))).collect::<Result<Vec<_>>>()?,
        None => (0..b.rank(x)).rev().collect(),
    };
    b.transpose(x, &permutation)
}

pub fn concat(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let parts = node.all_inputs()?;
    let axis = node.int("axis")?.ok_or_else(|| node.missing("axis"))?;
    b.concat(&parts, node.resolve_axis(axis, b.rank(parts[0]))?)
}

pub fn expand(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let list = lists::shape_input(b, node, 1)?;
    let shape = b.sizes(list, "a size")?;
    b.broadcast(node.input(0)?, &shape)
}

pub fn tile(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, repeats) = (node.input(0)?, lists::required(b, node, "repeats", 1, 1)?);
    let repeats = lists::sizes(b, repeats, b.rank(x), "repeats")?;
    let (source, what) = (b.shape(x), format!("cannot repeat {} {} times", b.type_text(x), b.shape_text(&repeats)));
    let overflows = |(size, times): (&Dim, &Dim)| size.constant_term().checked_mul(times.constant_term()).is_none();
    if source.iter().zip(&repeats).any(overflows) {
        return Err(node.error(what));
    }
    let shape: Vec<Dim> = source.iter().zip(&repeats).map(|(&size, &times)| size * times).collect();
    b.view(x, &shape, |at| at.iter().zip(&source).map(|(at, &size)| at.modulo(size)).collect())
}
