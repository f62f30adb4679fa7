//! Slice and Split, as views whose indices are in range for every value of the symbols.

use wootz_graph::{Builder, Dim, FAR, Result, ValueId};

use super::lists;
use super::positions::{direction, from_end, greater, lesser, moderate, step_count};
use crate::node::Node;

/// Exporters write the limits of i32 and of i64 to mean "no bound".
const NO_BOUND: i64 = i32::MAX as i64;

pub fn slice(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (starts, ends) = (lists::required(b, node, "starts", 10, 1)?, lists::required(b, node, "ends", 10, 2)?);
    let axes = match node.moved_to_input(b, "axes", 10, 3)? {
        Some(axes) => node.resolve_axes(b, &axes, b.rank(x))?,
        None => {
            let count = lists::length(b, node, starts, "without \"axes\", the length of \"starts\"")?;
            (0..count as i64).map(|axis| node.resolve_axis(axis, b.rank(x))).collect::<Result<_>>()?
        }
    };
    let steps = if node.opset >= 10 { lists::optional(b, node, "steps", 10, 4)? } else { None };
    let is_from_data = [starts, ends].into_iter().chain(steps).any(|list| b.as_dims(list).is_none());
    let starts = lists::elements(b, starts, axes.len(), "starts")?;
    let ends = lists::elements(b, ends, axes.len(), "ends")?;
    let steps = steps.map_or(Ok(vec![Dim::ONE; axes.len()]), |steps| lists::elements(b, steps, axes.len(), "steps"))?;
    let mut shape = b.shape(x);
    let mut walks = vec![(Dim::ZERO, Dim::ONE); shape.len()];
    for (k, axis) in axes.into_iter().enumerate() {
        let size = shape[axis];
        let step = moderate(b, steps[k].as_fixed().map_or(steps[k], |step| step.clamp(-FAR, FAR).into()), "a step")?;
        let (start, end) = (bound(b, starts[k], size)?, bound(b, ends[k], size)?);
        let start = greater(b, start, Dim::ZERO);
        // The specification's other clamps only ever apply to a slice that is empty without them.
        let (start, end) = match direction(step).as_fixed() {
            Some(1) => (start, lesser(b, end, size)),
            Some(_) => (lesser(b, start, size - 1), greater(b, end, Dim::fixed(-1))),
            None => (start.min(size + direction(step).min(0)), end.min(size).max(-1)),
        };
        let count = step_count(b, end - start, step)?;
        (shape[axis], walks[axis]) = (if is_from_data { b.abbreviate(count)? } else { count }, (start, step));
    }
    b.view(x, &shape, |at| at.iter().zip(walks).map(|(&at, (start, step))| start + at * step).collect())
}

/// A start or an end as a position along an axis of `size`, not yet clamped.
fn bound(b: &mut Builder, bound: Dim, size: Dim) -> Result<Dim> {
    let Some(fixed) = bound.as_fixed().map(|fixed| fixed.clamp(-FAR, FAR)) else {
        return Ok(from_end(b, moderate(b, bound, "a bound")?, size));
    };
    if fixed.abs() < NO_BOUND || size.as_fixed().is_some() {
        return Ok(from_end(b, fixed.into(), size));
    }
    // A check keeps `min(size, 2147483647)` out of every later shape.
    if fixed.abs() < FAR {
        let longest = if fixed < 0 { -fixed - 1 } else { fixed };
        b.require_at_least(longest.into(), size, "a bound that stands for the end must reach it")?;
    }
    Ok(if fixed < 0 { Dim::fixed(-1) } else { size })
}

pub fn split(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let (mut shape, parts) = (b.shape(x), node.output_count());
    let axis = node.axis_or(0, shape.len())?;
    let (size, what) = (shape[axis], format!("cannot split axis {axis} of {} into {parts} parts", b.type_text(x)));
    let stated = if node.opset >= 18 { node.int("num_outputs")? } else { None };
    if parts == 0 || stated.is_some_and(|stated| stated != parts as i64) {
        return Err(node.error(format!("{what}: \"num_outputs\" must be the number of outputs, and at least 1")));
    }
    let given = lists::optional(b, node, "split", 13, 1)?.filter(|&sizes| b.shape(sizes) != [Dim::ZERO]);
    let sizes = given.map(|sizes| lists::sizes(b, sizes, parts, "split")).transpose()?.unwrap_or_else(|| {
        let mut sizes = vec![size.ceil_div(parts as i64); parts];
        if stated.is_some() {
            sizes[parts - 1] = size - sizes[0] * (parts as i64 - 1);
        }
        sizes
    });
    let (mut start, mut starts) = (Dim::ZERO, Vec::new());
    for &part in &sizes {
        b.require_at_least(moderate(b, part, "a size")?, Dim::ZERO, &what)?;
        starts.push(start);
        start = moderate(b, start + part, "a total")?;
    }
    b.require_equal(start, size, &what)?;
    let part = |(part, start): (Dim, Dim)| {
        shape[axis] = part;
        b.view(x, &shape, |at| [&at[..axis], &[at[axis] + start], &at[axis + 1..]].concat())
    };
    sizes.into_iter().zip(starts).map(part).collect()
}
