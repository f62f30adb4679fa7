//! Slice and Split, as views whose indices are in range for every value of the symbols.

use wootz_graph::{Builder, Dim, Result, ValueId};

use super::common::{from_end, is_backward, moderate, step_count};
use crate::node::Node;

/// Exporters write the limits of i32 and of i64 to mean "no bound".
const NO_BOUND: i64 = i32::MAX as i64;
/// Longer than any axis in memory, and small enough that arithmetic on it does not wrap.
const FAR: i64 = 1 << 56;

pub fn slice(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    if node.opset >= 10 {
        // One refusal names every input that has to be fixed.
        let unknown: Vec<ValueId> =
            (1..5).filter_map(|k| node.optional(k)).filter(|&v| b.as_dims(v).is_none()).collect();
        if unknown.len() > 1 {
            return Err(node.not_known(b, &unknown, "the range"));
        }
    }
    let list = |name: &str, position| node.moved_to_input(b, name, 10, position);
    let starts = list("starts", 1)?.ok_or_else(|| node.error("\"starts\" is missing"))?;
    let ends = list("ends", 2)?.ok_or_else(|| node.error("\"ends\" is missing"))?;
    let axes = list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).map(Dim::fixed).collect());
    let steps = if node.opset >= 10 { list("steps", 4)? } else { None }.unwrap_or(vec![Dim::ONE; starts.len()]);
    if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) {
        return Err(node.error("\"starts\", \"ends\", \"axes\" and \"steps\" must have the same length"));
    }
    let mut shape = b.shape(x);
    let mut walks = vec![(Dim::ZERO, Dim::ONE); shape.len()];
    for (k, axis) in node.resolve_axes(b, &axes, shape.len())?.into_iter().enumerate() {
        let size = shape[axis];
        let step = moderate(b, steps[k].as_fixed().map_or(steps[k], |step| step.clamp(-FAR, FAR).into()), "a step")?;
        let (start, end) = (bound(b, starts[k], size)?.max(0), bound(b, ends[k], size)?);
        // The specification's other two clamps only ever apply to a slice that is empty without them.
        let (start, end) = if is_backward(step) { (start.min(size - 1), end.max(-1)) } else { (start, end.min(size)) };
        (shape[axis], walks[axis]) = (step_count(b, end - start, step)?, (start, step));
    }
    b.view(x, &shape, |at| at.iter().zip(walks).map(|(&at, (start, step))| start + at * step).collect())
}

/// A start or an end as a position along an axis of `size`, not yet clamped.
fn bound(b: &mut Builder, bound: Dim, size: Dim) -> Result<Dim> {
    let Some(fixed) = bound.as_fixed().map(|fixed| fixed.clamp(-FAR, FAR)) else {
        return Ok(from_end(moderate(b, bound, "a bound")?, size));
    };
    if fixed.abs() < NO_BOUND || size.as_fixed().is_some() {
        return Ok(from_end(fixed.into(), size));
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
    let sizes = node.moved_to_input(b, "split", 13, 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let mut sizes = vec![size.ceil_div(parts as i64); parts];
        if stated.is_some() {
            sizes[parts - 1] = size - sizes[0] * (parts as i64 - 1);
        }
        sizes
    });
    if sizes.len() != parts {
        return Err(node.error(format!("{what}: \"split\" has {} sizes", sizes.len())));
    }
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
