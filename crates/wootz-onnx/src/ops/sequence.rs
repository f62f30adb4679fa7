//! The operators on sequences.

use wootz_graph::{Builder, DType, Dim, Expr, FAR, Op, Reduce, Result, ValueId};

use super::control::only_integer;
use super::operands::only_element;
use super::positions::{from_end, moderate};
use crate::carry::{self, Turn};
use crate::node::Node;
use crate::packed::{Cuts, Packed};
use crate::sequence::Sequence;
use crate::value::Value;

/// The most items that an operator builds one by one.
const MAX_LISTED: i64 = 256;

fn sequence<'a>(b: &Builder, node: &'a Node) -> Result<&'a Sequence> {
    match node.value(0)? {
        Value::Sequence(sequence) => Ok(sequence),
        other => Err(node.error(format!("input 0 must be a sequence, but it is {}", other.text(b)))),
    }
}

/// Input `input` as a position among `count` items, or the last. `spare` is 1 if the end is a position too.
fn position(b: &mut Builder, node: &Node, input: usize, count: Dim, spare: i64) -> Result<Dim> {
    let Some(given) = node.optional(input) else {
        b.require_at_least(count + spare, Dim::ONE, "the sequence has too few items")?;
        return Ok(count + spare - 1);
    };
    let given = only_integer(b, given, "a position").and_then(|given| moderate(b, given, "a position"))?;
    let what = "the sequence has too few items for the position";
    b.require_at_least(count + spare, Dim::ONE, what)?;
    b.require_at_least(count, (given + 1 - spare).max(-given), what)?;
    Ok(from_end(b, given, count))
}

pub fn empty(_: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    // The first item gives the type.
    node.int("dtype")?;
    Ok(vec![Value::Sequence(Sequence::EMPTY)])
}

pub fn construct(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    Ok(vec![Value::Sequence(Sequence::of(b, node.all_inputs()?)?)])
}

pub fn length(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let count = b.dims(&[sequence(b, node)?.count(b)])?;
    Ok(vec![Value::Tensor(b.reshape(count, &[])?)])
}

pub fn at(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let (items, _) = (sequence(b, node)?, node.input(1)?);
    let position = position(b, node, 1, items.count(b), 0)?;
    Ok(vec![Value::Tensor(items.item(b, position)?)])
}

pub fn insert(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let (items, x) = (sequence(b, node)?, node.input(1)?);
    let position = position(b, node, 2, items.count(b), 1)?;
    Ok(vec![Value::Sequence(items.insert(b, position, x)?)])
}

pub fn erase(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let items = sequence(b, node)?;
    let position = position(b, node, 1, items.count(b), 0)?;
    Ok(vec![Value::Sequence(items.erase(b, position)?)])
}

pub fn concat(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let (items, stacks) = (sequence(b, node)?, node.flag_or("new_axis", false)?);
    let axis = node.int("axis")?.ok_or_else(|| node.missing("axis"))?;
    b.require_at_least(items.count(b), Dim::ONE, "the sequence has too few items")?;
    let resolve = |rank: usize| node.resolve_axis(axis, rank + usize::from(stacks));
    Ok(vec![Value::Tensor(match items {
        Sequence::Packed(packed) if stacks => packed.stack(b, resolve(packed.pattern.sizes.len())?)?,
        Sequence::Packed(packed) => packed.join(b, resolve(packed.pattern.sizes.len())?)?,
        Sequence::Listed(items, _) => {
            let mut parts = items.clone();
            for part in parts.iter_mut().filter(|_| stacks) {
                let (mut shape, axis) = (b.shape(*part), resolve(b.rank(*part))?);
                shape.insert(axis, Dim::ONE);
                *part = b.view(*part, &shape, |at| [&at[..axis], &at[axis + 1..]].concat())?;
            }
            b.concat(&parts, resolve(b.rank(items[0]))?)?
        }
    })])
}

pub fn split(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let (axis, keepdims) = (node.axis_or(0, b.rank(x))?, node.flag_or("keepdims", true)?);
    let (size, what) = (b.shape(x)[axis], format!("cannot split axis {axis} of {}", b.type_text(x)));
    let ((cuts, lengths), keeps_axis) = match node.optional(1) {
        Some(given) if b.rank(given) > 0 => (given_cuts(b, size, given, &what)?, true),
        given => {
            let length = given.map_or(Ok(Dim::ONE), |given| only_integer(b, given, "\"split\""))?;
            // torch spells unbind with a split of 1, and relies on runtimes to heed "keepdims" then.
            (even_cuts(b, size, length, &what)?, keepdims || length != Dim::ONE)
        }
    };
    let packed = Packed::split(b, x, axis, cuts, keeps_axis)?;
    let Some(lengths) = lengths else { return Ok(vec![Value::Sequence(Sequence::Packed(packed))]) };
    let (mut start, mut items) = (Dim::ZERO, Vec::new());
    for length in lengths {
        let mut shape = b.shape(x);
        shape.splice(axis..=axis, keeps_axis.then_some(length));
        items.push(b.view(x, &shape, |at| match keeps_axis {
            true => [&at[..axis], &[at[axis] + start], &at[axis + 1..]].concat(),
            false => [&at[..axis], &[start], &at[axis..]].concat(),
        })?);
        start = start + length;
    }
    Ok(vec![Value::Sequence(Sequence::Listed(items, Some(packed)))])
}

/// Pieces of `length`, of which the last may be shorter, and their lengths if they can be listed.
fn even_cuts(b: &mut Builder, size: Dim, length: Dim, what: &str) -> Result<(Cuts, Option<Vec<Dim>>)> {
    b.require_at_least(length, Dim::ONE, &format!("{what} into pieces of that length"))?;
    let length = length.as_fixed().map_or(length, |length| length.min(FAR).into());
    let (count, length_of) = (size.ceil_div(length), |piece: Dim| length.min(size - piece * length));
    let starts = b.indexed(&[count], |at| (at[0] * length).into())?;
    let lengths = b.indexed(&[count], |at| length_of(at[0]).into())?;
    let listed = count.as_fixed().filter(|&count| count <= MAX_LISTED);
    let cuts = Cuts { starts, lengths, common: (count * length == size).then_some(length) };
    Ok((cuts, listed.map(|count| (0..count).map(|piece| length_of(piece.into())).collect())))
}

/// Pieces of the lengths in the vector `given`, and those lengths if they can be listed.
fn given_cuts(b: &mut Builder, size: Dim, given: ValueId, what: &str) -> Result<(Cuts, Option<Vec<Dim>>)> {
    let (true, &[count]) = (b.dtype(given).is_integer(), &b.shape(given)[..]) else {
        return Err(b.error(format!("\"split\" must be an integer or a list of them, not {}", b.type_text(given))));
    };
    let lengths = b.cast(given, DType::I64)?;
    let ends = b.scan(Reduce::Sum, lengths, 0)?;
    let starts = b.map([ends, lengths], |[end, length]| end - length)?;
    if count.as_fixed().is_some_and(|count| count <= MAX_LISTED) {
        let (listed, mut total) = (b.sizes(given, "a length in \"split\"")?, Dim::ZERO);
        for &length in &listed {
            // Each partial sum is checked, so that none wraps.
            total = total + moderate(b, length, "a length")?;
            b.require_at_least(size, total, what)?;
        }
        b.require_equal(total, size, what)?;
        let common = listed.first().copied().filter(|first| listed.iter().all(|length| length == first));
        return Ok((Cuts { starts, lengths, common }, Some(listed)));
    }
    let strays = b.map([lengths, ends], |[length, end]| {
        (length.less(0.0) | Expr::from(size).less(length.max(end))).cast(DType::I64)
    })?;
    let (strays, total) = (b.reduce(Reduce::Sum, strays, &[0])?, b.reduce(Reduce::Sum, lengths, &[0])?);
    let fits = b.map([strays, total], |[strays, total]| strays.equal(0.0) & total.equal(size))?;
    b.require_true(fits, b.error(format!("{what}: the lengths must not be negative, and must add up to its size")))?;
    Ok((Cuts { starts, lengths, common: repeated(b, given) }, None))
}

/// The value of every element of `x`, if it is one known integer that has been broadcast.
fn repeated(b: &Builder, mut x: ValueId) -> Option<Dim> {
    while let Op::View(_) = b.graph()[x].op {
        x = b.graph()[x].operands[0];
    }
    only_element(b, x)?.to_i128().try_into().ok().filter(|length| (0..=FAR).contains(length)).map(Dim::fixed)
}

pub fn map(b: &mut Builder, node: &Node) -> Result<Vec<Value>> {
    let (body, inputs, mut count) = (node.body("body")?, node.values_from(0)?, sequence(b, node)?.count(b));
    for input in &inputs {
        if let Value::Sequence(items) = input {
            count = b.require_equal(count, items.count(b), "cannot map over the sequences together")?;
        }
    }
    let step = |b: &mut Builder, position: Dim, outputs: Vec<Value>| -> Result<Vec<Value>> {
        let argument = |input: &Value| match input {
            Value::Sequence(items) => items.item(b, position).map(Value::Tensor),
            other => Ok(other.clone()),
        };
        let arguments = inputs.iter().map(argument).collect::<Result<_>>()?;
        let results = body.apply_values(b, arguments).and_then(|results| body.tensors(b, &results))?;
        let append = |(output, x): (Value, ValueId)| {
            let Value::Sequence(items) = output else { unreachable!("each output starts as a sequence") };
            items.insert(b, items.count(b), x).map(Value::Sequence)
        };
        outputs.into_iter().zip(results).map(append).collect()
    };
    let empty = vec![Value::Sequence(Sequence::EMPTY); body.proto.output.len()];
    if let Some(count) = count.as_fixed().filter(|&count| count <= MAX_LISTED) {
        return (0..count).try_fold(empty, |outputs, position| step(b, position.into(), outputs));
    }
    let turn =
        |b: &mut Builder, at, outputs| Ok(Turn { proceed: None, next: step(b, at, outputs)?, collected: vec![] });
    Ok(carry::repeat(b, Some(count), None, &empty, turn)?.0)
}
