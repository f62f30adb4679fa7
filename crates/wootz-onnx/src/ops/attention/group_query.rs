//! GroupQueryAttention of `com.microsoft`: a decoder's attention, whose sequences each have their own length.

use wootz_graph::{Builder, DType, Dim, Expr, FAR, Position, Result, Scalar, ValueId};

use super::heads::{exact_quotient, head_count, merge_heads, past, split_heads, unpack};
use super::product::{Attention, Place};
use super::rotary::Rotation;
use crate::node::Node;
use crate::ops::operands::{broadcast_to, sizes_of, with_shape};
use crate::ops::widening::same_type;

pub fn group_query_attention(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    refuse_other_modes(node)?;
    let ([mut query, mut key, value], past) = (as_heads(b, node)?, past(node, 3)?);
    let dtype = same_type(b, query, [key, value].into_iter().chain(past.into_iter().flatten()))?;
    let [batch, _, queries, _] = sizes_of(b, query, "query")?;
    let cached = past.map_or(Ok([Dim::ZERO; 4]), |[key, _]| sizes_of(b, key, "past_key"))?[2];
    let lengths = Lengths::new(b, node, batch, queries, cached)?;

    let is_interleaved = node.flag_or("rotary_interleaved", false)?;
    let (tables, given) = ([node.optional(7), node.optional(8)], node.optional(9));
    if node.flag_or("do_rotary", false)? {
        let [Some(cos), Some(sin)] = tables else { return Err(node.error("do_rotary needs cos_cache and sin_cache")) };
        let positions = lengths.positions(b, given, [batch, queries])?;
        let rotation = Rotation::look_up(b, [cos, sin], positions, is_interleaved)?;
        (query, key) = (rotation.apply(b, query)?, rotation.apply(b, key)?);
    }
    let present_key = lengths.append(b, past.map(|[key, _]| key), key, "key")?;
    let present_value = lengths.append(b, past.map(|[_, value]| value), value, "value")?;
    let [key, value] = [present_key, present_value].map(|cache| {
        let mut shape = b.shape(cache);
        shape[2] = lengths.longest;
        b.view(cache, &shape, <[Dim]>::to_vec)
    });

    let attention = Attention::new(b, [query, key?, value?], None)?;
    let products = attention.scores(b, node.float("scale")?.filter(|&scale| scale != 0.0))?;
    let mut scores = attention.cap(b, products, node.float_or("softcap", 0.0)?)?;
    if let Some(bias) = node.optional(10) {
        same_type(b, query, [bias])?;
        let bias = attention.grouped(b, bias)?;
        scores = b.map([scores, bias], |[score, bias]| score + bias.cast(attention.wide))?;
    }
    let scores = lengths.restrict(b, node, &attention, scores)?;
    let sink = sink(b, node, attention.heads)?;
    let weights = attention.softmax(b, scores, sink)?;
    let y = attention.output(b, &weights, dtype)?;
    Ok(vec![merge_heads(b, y)?, present_key, present_value])
}

/// Accepts the attributes of quantised and windowed caches only where they turn those off.
fn refuse_other_modes(node: &Node) -> Result<()> {
    for name in ["kv_cache_bit_width", "qk_output", "sliding_window_cache"] {
        if node.flag_or(name, false)? {
            return Err(node.error(format!("attribute {name:?} is supported only as 0")));
        }
    }
    // These matter only with inputs that are refused.
    ["k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"].into_iter().for_each(|name| node.ignore(name));
    ["k_quant_type", "v_quant_type"].into_iter().try_for_each(|name| node.choice(name, &[("NONE", ())]))
}

/// The new queries, keys and values, with an axis for their heads.
fn as_heads(b: &mut Builder, node: &Node) -> Result<[ValueId; 3]> {
    let (heads, key_heads) = (head_count(node, "num_heads")?, head_count(node, "kv_num_heads")?);
    let query = node.input(0)?;
    let [batch, length, width] = sizes_of(b, query, "query")?;
    let (counts, is_packed) = ([heads, key_heads, key_heads], node.optional(1).is_none());
    let held = if is_packed { counts.into_iter().sum() } else { heads };
    let size = exact_quotient(b, width, held, "query must hold a whole number of heads")?;
    let mut operands = match is_packed {
        true => unpack(b, query, counts.map(|count| count * size), "query")?,
        false => node.inputs()?,
    };
    for ((operand, count), name) in operands.iter_mut().zip(counts).zip(["query", "key", "value"]) {
        let tokens = with_shape(b, *operand, &[batch, length, count * size], name)?;
        *operand = split_heads(b, tokens, count, name)?;
    }
    Ok(operands)
}

/// The score that each head's softmax has besides those of the keys.
fn sink(b: &mut Builder, node: &Node, heads: Dim) -> Result<Option<ValueId>> {
    let is_smooth = node.int("smooth_softmax")? == Some(1);
    let Some(sinks) = node.optional(11) else {
        return Ok(is_smooth.then(|| b.scalar(Scalar::from_f64(DType::F32, 0.0))));
    };
    let sinks = with_shape(b, sinks, &[heads], "head_sink")?;
    b.reshape(sinks, &[heads, Dim::ONE, Dim::ONE]).map(Some)
}

/// How many tokens each sequence has, as i64 vectors.
struct Lengths {
    /// No more than `cached`.
    before: ValueId,
    /// No more than `longest`.
    after: ValueId,
    /// The rows of the past cache.
    cached: Dim,
    longest: Dim,
}

impl Lengths {
    fn new(b: &mut Builder, node: &Node, batch: Dim, queries: Dim, cached: Dim) -> Result<Lengths> {
        let [longest] = b.sizes(node.input(6)?, "total_sequence_length")?[..] else {
            return Err(node.error("total_sequence_length must be one number"));
        };
        b.require_at_least(longest, queries, "total_sequence_length must count the new tokens")?;
        let last = b.reshape(node.input(5)?, &[batch])?;
        let checked = b.checked_index(last, longest)?;
        let after = b.map([last, checked], |[last, checked]| last.less(0.0).select(0.0, checked + 1.0))?;
        // In a first prompt, a short sequence has fewer tokens than there are queries.
        let before = match node.optional(16) {
            Some(added) => {
                let added = with_shape(b, added, &[batch], "query_seqlens")?;
                let added = b.checked_index(added, queries + 1)?;
                b.map([after, added], |[after, added]| (after - added).max(0.0))?
            }
            None => b.map([after], |[after]| (after - queries).max(0.0))?,
        };
        Ok(Lengths { before: b.checked_index(before, cached + 1)?, after, cached, longest })
    }

    /// The position by which each new token is rotated.
    fn positions(&self, b: &mut Builder, given: Option<ValueId>, shape: [Dim; 2]) -> Result<ValueId> {
        let Some(given) = given else {
            // Padding must not run off the end of the tables.
            return b.indexed(&shape, |at| (Expr::read(self.before, [at[0]]) + at[1]).min(self.longest - 1));
        };
        let given = broadcast_to(b, given, &shape)?;
        // A first prompt counts on from the first position alone.
        b.indexed(&shape, |at| {
            let counted = Expr::read(given, [Dim::ZERO; 2]) + at[1];
            Expr::from(self.longest).equal(shape[1]).select(counted, Expr::read(given, at.to_vec()))
        })
    }

    /// The present cache: each sequence's `past`, its `new` rows, and then zeros.
    fn append(&self, b: &mut Builder, past: Option<ValueId>, new: ValueId, name: &str) -> Result<ValueId> {
        let ([batch, heads, _, size], zero) = (sizes_of(b, new, name)?, Scalar::from_f64(b.dtype(new), 0.0));
        let shape = [batch, heads, self.cached, size];
        let past = past.map(|past| with_shape(b, past, &shape, &format!("past_{name}"))).transpose()?;
        b.indexed(&[batch, heads, self.cached.max(self.longest), size], |at| {
            let Some(past) = past else { return Expr::read_or(new, at.to_vec(), zero) };
            let row = Expr::from(at[2]) - Expr::read(self.before, [at[0]]);
            let among_new: [Position; 4] = [at[0].into(), at[1].into(), row.clone().into(), at[3].into()];
            row.less(0.0).select(Expr::read_or(past, at.to_vec(), zero), Expr::read_or(new, among_new, zero))
        })
    }

    /// Hides the keys that are past the end of their sequence, in a query's future, or outside its window.
    fn restrict(&self, b: &mut Builder, node: &Node, attention: &Attention, scores: ValueId) -> Result<ValueId> {
        let is_causal = node.flag_or("causal", true)?;
        let window = match node.int("local_window_size")? {
            None | Some(-1) => None,
            Some(size @ 1..) if is_causal => Some(Dim::fixed(size.min(FAR))),
            Some(size) => return Err(node.error(format!("attribute \"local_window_size\" cannot be {size} here"))),
        };
        attention.restrict(b, scores, |at: Place| {
            let (key, position) = (Expr::from(at.key), Expr::read(self.before, [at.batch]) + at.query);
            let last = Expr::read(self.after, [at.batch]) - 1.0;
            let is_before_end = key.less_or_equal(if is_causal { last.min(&position) } else { last });
            window.map_or(is_before_end.clone(), |window| is_before_end & (position - window).less(key))
        })
    }
}
