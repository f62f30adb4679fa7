//! Attention, QAttention and MultiHeadAttention of `com.microsoft`, which differ in where their operands come from.

use wootz_graph::{Builder, DType, Dim, Expr, Result, Scalar, ValueId};

use super::heads::{exact_quotient, extend, head_count, merge_heads, past, split_heads, unpack};
use super::product::{Attention, Place};
use crate::node::Node;
use crate::ops::matmul::multiply;
use crate::ops::operands::{broadcast_to, sizes_of, with_shape};
use crate::ops::positions::moderate;
use crate::ops::quantized_matmul::product_as_floats;
use crate::ops::widening::{same_type, widen};

/// What says which keys are padding, and what is added to the scores.
type Masks = [Option<ValueId>; 2];

/// `Attention`, which projects its input to queries, keys and values itself.
pub fn projected_attention(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let ([x, weights], bias, past) = (node.inputs()?, node.optional(2), node.optional(4));
    let dtype = same_type(b, x, [weights].into_iter().chain(bias).chain(past))?;
    let (x, weights) = (widen(b, x)?, widen(b, weights)?);
    let mut packed = multiply(b, x, weights)?;
    if let Some(bias) = bias {
        packed = add_bias(b, packed, bias)?;
    }
    let packed = b.cast(packed, dtype)?;
    attend_packed(b, node, packed, past, [node.optional(3), node.optional(5)])
}

/// `QAttention`, in which only the projection is quantised.
pub fn quantized_attention(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let ([x, weights, bias, scale, weight_scale], past) = (node.inputs()?, node.optional(8));
    same_type(b, bias, past)?;
    let packed =
        product_as_floats(b, [x, weights], [scale, weight_scale], [6, 7].map(|at| node.optional(at)), Some(bias))?;
    let packed = b.cast(packed, b.dtype(bias))?;
    attend_packed(b, node, packed, past, [node.optional(5), None])
}

/// Attends with the queries, keys and values that lie side by side in the tokens `packed`.
fn attend_packed(
    b: &mut Builder,
    node: &Node,
    packed: ValueId,
    past: Option<ValueId>,
    masks: Masks,
) -> Result<Vec<ValueId>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        if node.flag_or(name, false)? {
            return Err(node.error(format!("attribute {name:?} is supported only as 0")));
        }
    }
    node.ignore("rotary_embedding_dim");
    let ([_, _, width], count) = (sizes_of(b, packed, "the projected input")?, head_count(node, "num_heads")?);
    let widths = match node.ints("qkv_hidden_sizes")? {
        None | Some([]) => [exact_quotient(b, width, 3.into(), "weights must have three equal parts")?; 3],
        Some(&[query @ 1..=i64::MAX, key @ 1..=i64::MAX, value @ 1..=i64::MAX]) => {
            moderate(b, query.max(key).max(value).into(), "a hidden size")?;
            [query, key, value].map(Dim::fixed)
        }
        Some(_) => return Err(node.error("attribute \"qkv_hidden_sizes\" must hold three positive sizes")),
    };
    let parts = unpack(b, packed, widths, "weights")?;
    let [query, key, value] = parts.map(|part| split_heads(b, part, count, "the projected input"));

    let past = past.map(|past| halves(b, past)).transpose()?;
    let ([key, value], earlier) = extend(b, past, [key?, value?])?;
    let y = attend(b, node, [query?, key, value], earlier, masks)?;
    if !node.wants_output(1) {
        return Ok(vec![y]);
    }
    let [key, value] = [key, value].map(|x| b.view(x, &[vec![Dim::ONE], b.shape(x)].concat(), |at| at[1..].into()));
    Ok(vec![y, b.concat(&[key?, value?], 0)?])
}

pub fn multi_head_attention(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let (query, bias, count) = (node.input(0)?, node.optional(3), head_count(node, "num_heads")?);
    same_type(b, query, (1..=3).filter_map(|position| node.optional(position)))?;
    let [query, key, value] = match (node.optional(1), node.optional(2)) {
        (Some(key), Some(value)) => separate(b, [query, key, value], bias, count)?,
        _ if bias.is_some() => return Err(node.error("a bias is supported only with a separate key and value")),
        (Some(packed), None) => {
            let [key, value] = interleaved(b, packed, count, "key")?;
            [split_heads(b, query, count, "query")?, key, value]
        }
        (None, None) => interleaved(b, query, count, "query")?,
        (None, Some(_)) => return Err(node.error("value cannot be given without key")),
    };
    let ([key, value], earlier) = extend(b, past(node, 6)?, [key, value])?;
    Ok(vec![attend(b, node, [query, key, value], earlier, [node.optional(4), node.optional(5)])?, key, value])
}

/// The heads of the three operands. A key and value that are heads already have had their bias.
fn separate(b: &mut Builder, mut operands: [ValueId; 3], bias: Option<ValueId>, count: Dim) -> Result<[ValueId; 3]> {
    let width = |operand: ValueId| match b.shape(operand)[..] {
        [_, heads, _, size] => heads * size,
        ref other => other.last().copied().unwrap_or(Dim::ONE),
    };
    let widths = operands.map(width);
    let biases = bias.map(|bias| unpack(b, bias, widths, "bias")).transpose()?;
    for (number, name) in ["query", "key", "value"].into_iter().enumerate() {
        let operand = operands[number];
        operands[number] = if number > 0 && b.rank(operand) == 4 {
            b.require_equal(b.shape(operand)[1], count, &format!("{name} must have \"num_heads\" heads"))?;
            operand
        } else {
            let tokens = biases.map_or(Ok(operand), |biases| add_bias(b, operand, biases[number]))?;
            split_heads(b, tokens, count, name)?
        };
    }
    Ok(operands)
}

/// The heads of the `N` operands in `packed`, which is `[batch, length, heads, N, size]`.
fn interleaved<const N: usize>(b: &mut Builder, packed: ValueId, count: Dim, name: &str) -> Result<[ValueId; N]> {
    let [batch, length, _, _, size] = sizes_of(b, packed, &format!("a packed {name}"))?;
    let packed = with_shape(b, packed, &[batch, length, count, Dim::fixed(N as i64), size], name)?;
    let mut parts = [packed; N];
    for (number, part) in (0..).zip(&mut parts) {
        let index = |at: &[Dim]| vec![at[0], at[2], at[1], Dim::fixed(number), at[3]];
        *part = b.view(packed, &[batch, count, length, size], index)?;
    }
    Ok(parts)
}

/// The keys and the values that `past` stacks.
fn halves(b: &mut Builder, past: ValueId) -> Result<[ValueId; 2]> {
    let [count, shape @ ..] = sizes_of::<5>(b, past, "past")?;
    b.require_equal(count, 2.into(), "past must stack keys and values")?;
    let [key, value] = [Dim::ZERO, Dim::ONE].map(|half| b.view(past, &shape, |at| [&[half], at].concat()));
    Ok([key?, value?])
}

fn add_bias(b: &mut Builder, tokens: ValueId, bias: ValueId) -> Result<ValueId> {
    let [_, _, width] = sizes_of(b, tokens, "the input")?;
    let (bias, dtype) = (with_shape(b, bias, &[width], "bias")?, b.dtype(tokens));
    b.map([tokens, bias], |[x, bias]| x + bias.cast(dtype))
}

/// The result as tokens. `earlier` keys come before the first query's own.
fn attend(b: &mut Builder, node: &Node, heads: [ValueId; 3], earlier: Dim, [mask, bias]: Masks) -> Result<ValueId> {
    let (dtype, attention) = (b.dtype(heads[0]), Attention::new(b, heads, None)?);
    let mut scores = attention.scores(b, node.float("scale")?.filter(|&scale| scale != 0.0))?;
    if let Some(bias) = bias {
        same_type(b, heads[0], [bias])?;
        let bias = attention.grouped(b, bias)?;
        scores = b.map([scores, bias], |[score, bias]| score + bias.cast(attention.wide))?;
    }
    let penalty = node.float_or("mask_filter_value", -10000.0)?;
    if let Some(mask) = mask {
        let is_token = padding(b, &attention, mask)?;
        scores = attention.adjust(b, scores, |score, at| is_token(at).select(&score, &score + penalty))?;
    }
    if node.flag_or("unidirectional", false)? {
        // In onnxruntime the last query sees every key, even where there are more new keys than queries.
        let surplus = (attention.keys - earlier - attention.queries).max(0);
        let last_key = |query: Dim| earlier + query + surplus * (query + 2 - attention.queries).max(0);
        scores = attention.restrict(b, scores, |at| Expr::from(at.key).less_or_equal(last_key(at.query)))?;
    }
    let weights = attention.softmax(b, scores, None)?;
    let y = attention.output(b, &weights, dtype)?;
    merge_heads(b, y)
}

/// The test of whether `mask` says that a key is not padding.
fn padding(b: &mut Builder, attention: &Attention, mask: ValueId) -> Result<Box<dyn Fn(Place) -> Expr>> {
    let ([batch, _, queries, keys], found) = (attention.shape(), b.type_text(mask));
    match b.shape(mask)[..] {
        _ if b.dtype(mask) != DType::I32 => Err(b.error(format!("the mask must hold i32, but it is {found}"))),
        // The ends of the sequences come first. Their starts follow if there are twice as many numbers.
        [count] => {
            let exceeds = |limit: Dim| (count - limit).max(0).min(1);
            let expected = batch + batch * exceeds(batch) + (batch + 2) * exceeds(batch * 2);
            b.require_equal(count, expected, "the mask must have batch, 2 * batch or 3 * batch + 2 elements")?;
            let (has_starts, zero) = (exceeds(batch) - exceeds(batch * 2), Scalar::from_bits(DType::I32, 0));
            Ok(Box::new(move |at| {
                let bound = |position: Dim| Expr::read_or(mask, [position], zero).cast(DType::I64);
                (bound(batch + at.batch) * has_starts).less_or_equal(at.key) & Expr::from(at.key).less(bound(at.batch))
            }))
        }
        [_, _] => {
            let mask = broadcast_to(b, mask, &[batch, keys])?;
            Ok(Box::new(move |at| Expr::from(0.0).less(Expr::read(mask, [at.batch, at.key]))))
        }
        [_, _, _] => {
            let mask = with_shape(b, mask, &[batch, queries, keys], "the mask")?;
            Ok(Box::new(move |at| Expr::from(0.0).less(Expr::read(mask, [at.batch, at.query, at.key]))))
        }
        _ => Err(b.error(format!("a mask of {found} is not supported"))),
    }
}
