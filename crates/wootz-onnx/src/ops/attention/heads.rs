//! Moves between the two layouts of attention's operands, and joins them to their caches.
//!
//! *Tokens* are `[batch, length, heads * size]`, and *heads* are `[batch, heads, length, size]`.

use wootz_graph::{Builder, Dim, Result, ValueId};

use crate::node::Node;
use crate::ops::operands::sizes_of;

/// The attribute `name`, which counts heads.
pub fn head_count(node: &Node, name: &str) -> Result<Dim> {
    match node.int(name)?.ok_or_else(|| node.missing(name))? {
        count if (1..=i32::MAX.into()).contains(&count) => Ok(count.into()),
        count => Err(node.error(format!("attribute {name:?} cannot be {count}"))),
    }
}

/// How many times `part` goes into `whole`, which it must divide.
pub fn exact_quotient(b: &mut Builder, whole: Dim, part: Dim, what: &str) -> Result<Dim> {
    let quotient = whole.floor_div(part);
    b.require_equal(whole, quotient * part, what)?;
    Ok(quotient)
}

/// Tokens as `count` heads.
pub fn split_heads(b: &mut Builder, tokens: ValueId, count: Dim, name: &str) -> Result<ValueId> {
    let [batch, length, width] = sizes_of(b, tokens, name)?;
    let what = format!("cannot divide {name}, {}, into {} heads", b.type_text(tokens), b.graph().dim_text(count));
    let size = exact_quotient(b, width, count, &what)?;
    b.view(tokens, &[batch, count, length, size], |at| vec![at[0], at[2], at[1] * size + at[3]])
}

/// Heads as tokens.
pub fn merge_heads(b: &mut Builder, heads: ValueId) -> Result<ValueId> {
    let [batch, count, length, size] = sizes_of(b, heads, "the heads")?;
    let by_token = b.transpose(heads, &[0, 2, 1, 3])?;
    b.reshape(by_token, &[batch, length, count * size])
}

/// The three parts of `packed` that lie side by side along its last axis, with the given `widths`.
pub fn unpack(b: &mut Builder, packed: ValueId, widths: [Dim; 3], name: &str) -> Result<[ValueId; 3]> {
    let (mut shape, what) = (b.shape(packed), format!("{name} must be as wide as a query, a key and a value"));
    let last = shape.len().checked_sub(1).ok_or_else(|| b.error(&what))?;
    b.require_equal(shape[last], widths.into_iter().sum(), &what)?;
    let (mut parts, mut start) = ([packed; 3], Dim::ZERO);
    for (part, width) in parts.iter_mut().zip(widths) {
        shape[last] = width;
        *part = b.view(packed, &shape, |at| [&at[..last], &[start + at[last]]].concat())?;
        start = start + width;
    }
    Ok(parts)
}

/// The cached keys and values, which are the input at `position` and the next.
pub fn past(node: &Node, position: usize) -> Result<Option<[ValueId; 2]>> {
    match (node.optional(position), node.optional(position + 1)) {
        (Some(key), Some(value)) => Ok(Some([key, value])),
        (None, None) => Ok(None),
        _ => Err(node.error("past_key and past_value must be given together")),
    }
}

/// The `past` keys and values followed by the `new` ones, and the length of the past.
pub fn extend(b: &mut Builder, past: Option<[ValueId; 2]>, new: [ValueId; 2]) -> Result<([ValueId; 2], Dim)> {
    let Some([key, value]) = past else { return Ok((new, Dim::ZERO)) };
    let [_, _, length, _] = sizes_of(b, key, "past_key")?;
    Ok(([b.concat(&[key, new[0]], 2)?, b.concat(&[value, new[1]], 2)?], length))
}
