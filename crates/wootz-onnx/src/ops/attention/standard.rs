//! The default domain's Attention.

use wootz_graph::{Builder, DType, Dim, Expr, FAR, Result, Scalar, ValueId};

use super::heads::{extend, head_count, merge_heads, past, split_heads};
use super::product::{Attention, HIDDEN, Place, biased};
use crate::node::Node;
use crate::ops::operands::{broadcast_to, with_shape};
use crate::tensor;

pub fn attention(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let ([query, key, value], past) = (as_heads(b, node)?, past(node, 4)?);
    let ([key, value], earlier) = extend(b, past, [key, value])?;
    let (dtype, attention) = (b.dtype(query), Attention::new(b, [query, key, value], softmax_precision(node)?)?);
    let lengths = match (node.opset >= 24).then(|| node.optional(6)).flatten() {
        Some(_) if past.is_some() => return Err(node.error("nonpad_kv_seqlen cannot be given with past_key")),
        Some(lengths) if b.dtype(lengths) != DType::I64 => return Err(node.error("nonpad_kv_seqlen must hold i64")),
        Some(lengths) => Some(with_shape(b, lengths, &[attention.batch], "nonpad_kv_seqlen")?),
        None => None,
    };

    let products = attention.scores(b, node.float("scale")?)?;
    let capped = attention.cap(b, products, node.float_or("softcap", 0.0)?)?;
    let mut scores = node.optional(3).map_or(Ok(capped), |mask| apply_mask(b, node, &attention, capped, mask))?;
    // The queries are the last tokens of their sequence.
    let position = |at: Place| match lengths {
        Some(lengths) => Expr::read(lengths, [at.batch]) + (at.query - attention.queries),
        None => Expr::from(earlier + at.query),
    };
    let (left, right) = (reach(node, "left_window_size")?, reach(node, "right_window_size")?);
    if let Some(left) = left {
        scores = attention.restrict(b, scores, |at| (position(at) - left).less_or_equal(at.key))?;
    }
    if let Some(right) = if node.flag_or("is_causal", false)? { Some(Dim::ZERO) } else { right } {
        scores = attention.restrict(b, scores, |at| Expr::from(at.key).less_or_equal(position(at) + right))?;
    }
    if let Some(lengths) = lengths {
        scores = attention.restrict(b, scores, |at| Expr::from(at.key).less(Expr::read(lengths, [at.batch])))?;
    }
    let weights = attention.softmax(b, scores, None)?;
    let y = attention.output(b, &weights, dtype)?;
    let y = if b.rank(node.input(0)?) == 3 { merge_heads(b, y)? } else { y };

    let shown = match node.int("qk_matmul_output_mode")?.unwrap_or(0) {
        0 => products,
        1 => capped,
        2 => scores,
        3 => weights.probabilities(b)?,
        mode => return Err(node.error(format!("attribute \"qk_matmul_output_mode\" cannot be {mode}"))),
    };
    Ok(vec![y, key, value, attention.ungrouped(b, shown, dtype)?])
}

/// The attribute of that name.
pub fn softmax_precision(node: &Node) -> Result<Option<DType>> {
    let dtype = node.int("softmax_precision")?.map(tensor::dtype).transpose().map_err(|why| node.error(why))?;
    match dtype {
        None | Some(DType::F16 | DType::BF16 | DType::F32 | DType::F64) => Ok(dtype),
        Some(other) => Err(node.error(format!("attribute \"softmax_precision\" cannot be {other}"))),
    }
}

/// Q, K and V with an axis for their heads.
fn as_heads(b: &mut Builder, node: &Node) -> Result<[ValueId; 3]> {
    let mut operands = node.inputs()?;
    let is_split = b.rank(operands[0]) != 3;
    let names = [("Q", "q_num_heads"), ("K", "kv_num_heads"), ("V", "kv_num_heads")];
    for (operand, (name, attribute)) in operands.iter_mut().zip(names) {
        if !is_split {
            *operand = split_heads(b, *operand, head_count(node, attribute)?, name)?;
        } else if let (Some(stated), &[_, heads, _, _]) = (node.int(attribute)?, &b.shape(*operand)[..]) {
            b.require_equal(heads, stated.into(), &format!("{name} must have as many heads as {attribute:?} says"))?;
        }
    }
    Ok(operands)
}

/// How far a query sees to one side, if the attribute `name` sets a limit.
fn reach(node: &Node, name: &str) -> Result<Option<Dim>> {
    match if node.opset >= 25 { node.int(name)? } else { None } {
        None | Some(-1) => Ok(None),
        Some(..0) => Err(node.error(format!("attribute {name:?} must be -1 or more"))),
        Some(size) => Ok(Some(size.min(FAR).into())),
    }
}

fn apply_mask(b: &mut Builder, node: &Node, attention: &Attention, scores: ValueId, mask: ValueId) -> Result<ValueId> {
    let mut shape = attention.shape();
    // From opset 24, a mask that is too short hides the keys past its end.
    if let Some(&covered) = b.shape(mask).last().filter(|_| node.opset >= 24) {
        b.require_at_least(attention.keys, covered, "there are fewer keys than attn_mask has columns")?;
        shape[3] = covered;
    }
    let is_bool = b.dtype(mask) == DType::Bool;
    let mask = if is_bool || b.dtype(mask).is_float() { mask } else { b.cast(mask, attention.wide)? };
    let (mask, past_end) = (broadcast_to(b, mask, &shape)?, Scalar::lowest(b.dtype(mask)));
    attention.adjust(b, scores, |score, at| {
        let element = match shape[3] == attention.keys {
            true => Expr::read(mask, at.index()),
            false => Expr::read_or(mask, at.index(), past_end),
        };
        if is_bool { element.select(score, HIDDEN) } else { biased(score, element.cast(attention.wide)) }
    })
}
