//! Rotary position embeddings, which turn pairs of a head's elements by angles that depend on the token.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Result, ValueId};

use super::heads::{exact_quotient, head_count, merge_heads, split_heads};
use crate::node::Node;
use crate::ops::operands::{broadcast_to, sizes_of, with_shape};
use crate::ops::positions::moderate;
use crate::ops::widening::{same_type, working_type};

pub fn rotary_embedding(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, cos, sin], is_interleaved) = (node.inputs()?, node.flag_or("interleaved", false)?);
    let rotation = match node.optional(3) {
        Some(positions) => Rotation::look_up(b, [cos, sin], positions, is_interleaved)?,
        None => Rotation { cos, sin, is_interleaved },
    };
    node.ignore("num_heads");
    let count = (b.rank(x) == 3).then(|| head_count(node, "num_heads")).transpose()?;
    embed(b, node, &rotation, count)
}

/// The operator of `com.microsoft`, which can infer the number of heads and count positions from a first one.
pub fn microsoft_rotary_embedding(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, mut positions, cos, sin] = node.inputs()?;
    if node.flag_or("is_packed_batching", false)? || node.float_or("scale", 1.0)? != 1.0 {
        return Err(node.error("\"is_packed_batching\" and \"scale\" are supported only at their defaults"));
    }
    let is_stated = node.flag_or("num_heads", false)?;
    let (length, count) = match b.shape(x)[..] {
        [_, length, _] if is_stated => (length, Some(head_count(node, "num_heads")?)),
        [_, length, width] if !node.flag_or("rotary_embedding_dim", false)? => {
            let [_, pairs] = sizes_of(b, cos, "cos_cache")?;
            (length, Some(exact_quotient(b, width, pairs * 2, "the input must hold a whole number of heads")?))
        }
        [_, _, _] => return Err(node.missing("num_heads")),
        _ => (sizes_of::<4>(b, x, "the input")?[2], None),
    };
    if b.rank(positions) < 2 && b.dtype(positions) == DType::I64 {
        let first = b.reshape(positions, &[])?;
        positions = b.indexed(&[Dim::ONE, length], |at| Expr::read(first, [Dim::ZERO; 0]) + at[1])?;
    }
    let rotation = Rotation::look_up(b, [cos, sin], positions, node.flag_or("interleaved", false)?)?;
    embed(b, node, &rotation, count)
}

/// Rotates the first input, which is tokens of `count` heads, or else heads already.
fn embed(b: &mut Builder, node: &Node, rotation: &Rotation, count: Option<Dim>) -> Result<ValueId> {
    let x = node.input(0)?;
    let heads = count.map_or(Ok(x), |count| split_heads(b, x, count, "the input"))?;
    let turned = match node.int("rotary_embedding_dim")? {
        None | Some(0) => sizes_of::<4>(b, heads, "the input")?[3],
        Some(stated) => moderate(b, stated.into(), "a rotary dimension")?,
    };
    let [_, _, pairs] = sizes_of(b, rotation.cos, "cos_cache")?;
    b.require_equal(pairs * 2, turned, "cos_cache must have a column for each pair that is rotated")?;
    let y = rotation.apply(b, heads)?;
    if count.is_none() {
        return Ok(y);
    }
    let tokens = merge_heads(b, y)?;
    b.view(tokens, &b.shape(x), <[Dim]>::to_vec)
}

/// The angles of some tokens.
pub struct Rotation {
    /// Broadcasts to `[batch, length, pairs]`, as `sin` does.
    cos: ValueId,
    sin: ValueId,
    /// Whether a pair's elements are neighbours, rather than in different halves.
    is_interleaved: bool,
}

impl Rotation {
    /// The rows of the tables of cosines and sines at `positions`, which is `[batch, length]`.
    pub fn look_up(
        b: &mut Builder,
        [cos, sin]: [ValueId; 2],
        positions: ValueId,
        is_interleaved: bool,
    ) -> Result<Self> {
        let ([rows, pairs], [batch, length]) =
            (sizes_of(b, cos, "cos_cache")?, sizes_of(b, positions, "position_ids")?);
        let (sin, positions) = (with_shape(b, sin, &[rows, pairs], "sin_cache")?, b.checked_index(positions, rows)?);
        let [cos, sin] = [cos, sin].map(|table| {
            b.indexed(&[batch, length, pairs], |at| {
                Expr::read(table, [Position::from(Expr::read(positions, [at[0], at[1]])), at[2].into()])
            })
        });
        Ok(Rotation { cos: cos?, sin: sin?, is_interleaved })
    }

    /// Rotates the first elements of each of the heads `x`, and keeps the rest.
    pub fn apply(&self, b: &mut Builder, x: ValueId) -> Result<ValueId> {
        let ([batch, heads, length, size], [_, _, pairs]) =
            (sizes_of(b, x, "the input")?, sizes_of(b, self.cos, "cos_cache")?);
        let dtype = same_type(b, x, [self.cos, self.sin])?;
        b.require_at_least(size, pairs * 2, "the heads are too small for cos_cache")?;
        let shape = [batch, heads, length, pairs];
        let [cos, sin] = [self.cos, self.sin].map(|angles| {
            b.require_equal(sizes_of::<3>(b, angles, "sin_cache")?[2], pairs, "the caches must be equally wide")?;
            let angles = broadcast_to(b, angles, &[batch, length, pairs])?;
            b.view(angles, &shape, |at| vec![at[0], at[2], at[3]])
        });
        let [first, second] = [0, 1].map(|member| {
            let column = |pair: Dim| if self.is_interleaved { pair * 2 + member } else { pair + pairs * member };
            b.view(x, &shape, |at| vec![at[0], at[1], at[2], column(at[3])])
        });
        let (operands, wide) = ([first?, second?, cos?, sin?], |x: Expr| x.cast(working_type(dtype)));
        let first = b.map(operands, |[x, y, cos, sin]| (wide(x) * wide(cos) - wide(y) * wide(sin)).cast(dtype))?;
        let second = b.map(operands, |[x, y, cos, sin]| (wide(x) * wide(sin) + wide(y) * wide(cos)).cast(dtype))?;
        let mut parts = vec![first, second];
        if self.is_interleaved {
            let column = [batch, heads, length, pairs, Dim::ONE];
            let columns = [b.reshape(first, &column)?, b.reshape(second, &column)?];
            let woven = b.concat(&columns, 4)?;
            parts = vec![b.reshape(woven, &[batch, heads, length, pairs * 2])?];
        }
        let kept = [batch, heads, length, size - pairs * 2];
        parts.push(b.view(x, &kept, |at| vec![at[0], at[1], at[2], pairs * 2 + at[3]])?);
        b.concat(&parts, 3)
    }
}
