//! LinearAttention: a native loop over the tokens, which carries one matrix for each value head.

use wootz_graph::{Builder, Dim, Expr, Iteration, Reduce, Result, Scalar, ValueId};

use super::heads::{exact_quotient, head_count, split_heads};
use super::product::scale_or_default;
use crate::node::Node;
use crate::ops::operands::{broadcast_to, sizes_of, with_shape};
use crate::ops::widening::{same_type, working_type};

pub fn linear_attention(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let (tokens, past) = (Tokens::new(b, node)?, node.optional(3));
    let (dtype, shape) = (b.dtype(node.input(0)?), tokens.state_shape);
    let (wide, state_type) = (working_type(dtype), past.map_or(dtype, |past| b.dtype(past)));
    let initial = match past {
        Some(past) => with_shape(b, past, &shape, "past_state")?,
        None => b.indexed(&shape, |_| Scalar::from_f64(wide, 0.0).into())?,
    };
    let (initial, wants_states) = (b.cast(initial, wide)?, node.opset >= 29 && node.wants_output(2));
    node.ignore("chunk_size");
    let scale = scale_or_default(node.float("scale")?.filter(|&scale| scale != 0.0), shape[2], wide);
    let results = b.repeat(Some(tokens.length), None, &[initial], |b, time, state| {
        let next = tokens.update(b, time, state[0])?;
        let sums = tokens.recall(b, time, tokens.query, tokens.output_heads, next)?;
        let mut collected = vec![b.map([sums], |[sum]| (sum * &scale).cast(dtype))?];
        if wants_states {
            collected.push(b.cast(next, state_type)?);
        }
        Ok(Iteration { proceed: None, next: vec![next], collected })
    })?;
    let by_sequence = b.transpose(results[1], &[1, 0, 2, 3])?;
    let y = b.reshape(by_sequence, &[shape[0], tokens.length, tokens.output_heads * shape[3]])?;
    let mut outputs = vec![y, b.cast(results[0], state_type)?];
    if wants_states {
        outputs.push(b.transpose(results[2], &[1, 0, 2, 3, 4])?);
    }
    Ok(outputs)
}

/// The inputs, as heads of the working type. Each has a fixed number of heads.
struct Tokens {
    query: ValueId,
    key: ValueId,
    value: ValueId,
    /// The factor by which each row of the state fades.
    fading: Option<ValueId>,
    /// How far the delta rule moves towards each value.
    rate: Option<ValueId>,
    length: Dim,
    output_heads: Dim,
    /// `[batch, value heads, key size, value size]`.
    state_shape: [Dim; 4],
}

impl Tokens {
    fn new(b: &mut Builder, node: &Node) -> Result<Tokens> {
        let ([query, key, value], decay, beta) = (node.inputs()?, node.optional(4), node.optional(5));
        let wide = working_type(same_type(b, query, [key, value].into_iter().chain(decay).chain(beta))?);
        let rules =
            [("gated_delta", [true; 2]), ("gated", [true, false]), ("delta", [false, true]), ("linear", [false; 2])];
        if node.choice("update_rule", &rules)? != [decay.is_some(), beta.is_some()] {
            return Err(node.error("decay is for the gated rules and beta for the delta rules, which need them"));
        }
        let (query_heads, key_heads) = (head_count(node, "q_num_heads")?, head_count(node, "kv_num_heads")?);
        let (value_heads, output_heads) = if node.opset >= 29 && node.flag_or("v_num_heads", false)? {
            b.require_equal(query_heads, key_heads, "\"v_num_heads\" needs as many query heads as key heads")?;
            [head_count(node, "v_num_heads")?; 2].into()
        } else {
            (key_heads, query_heads)
        };
        exact_quotient(b, output_heads, key_heads, "the heads must make equal groups")?;

        let [batch, length, _] = sizes_of(b, query, "query")?;
        let heads = |b: &mut Builder, x: ValueId, count: Dim, name: &str| {
            let [_, _, width] = sizes_of(b, x, name)?;
            let tokens = with_shape(b, x, &[batch, length, width], name)?;
            let tokens = b.cast(tokens, wide)?;
            split_heads(b, tokens, count, name)
        };
        let (query, key) = (heads(b, query, query_heads, "query")?, heads(b, key, key_heads, "key")?);
        let size = b.require_equal(b.shape(query)[3], b.shape(key)[3], "query and key must have one head size")?;
        let value = heads(b, value, value_heads, "value")?;
        let fading = decay.map(|decay| {
            let logarithms = heads(b, decay, value_heads, "decay")?;
            let factors = b.map([logarithms], |[logarithm]| logarithm.exp())?;
            broadcast_to(b, factors, &[batch, value_heads, length, size])
        });
        let rate = beta.map(|beta| {
            let rates = heads(b, beta, Dim::ONE, "beta")?;
            broadcast_to(b, rates, &[batch, Dim::ONE, length, value_heads])
        });
        let (fading, rate) = (fading.transpose()?, rate.transpose()?);
        let state_shape = [batch, value_heads, size, b.shape(value)[3]];
        Ok(Tokens { query, key, value, fading, rate, length, output_heads, state_shape })
    }

    /// The state after the token at `time`.
    fn update(&self, b: &mut Builder, time: Dim, mut state: ValueId) -> Result<ValueId> {
        let [batch, heads, _, size] = self.state_shape;
        if let Some(fading) = self.fading {
            let factors = b.view(fading, &self.state_shape, |at| vec![at[0], at[1], time, at[2]])?;
            state = b.map([state, factors], |[element, factor]| element * factor)?;
        }
        let mut news = b.view(self.value, &[batch, heads, size], |at| vec![at[0], at[1], time, at[2]])?;
        if let Some(rate) = self.rate {
            let known = self.recall(b, time, self.key, heads, state)?;
            let rate = b.view(rate, &[batch, heads, size], |at| vec![at[0], Dim::ZERO, time, at[1]])?;
            news = b.map([news, known, rate], |[value, known, rate]| (value - known) * rate)?;
        }
        let key_heads = b.shape(self.key)[1];
        b.indexed(&self.state_shape, |at| {
            let key = Expr::read(self.key, [at[0], shared(at[1], heads, key_heads), time, at[2]]);
            Expr::read(state, at.to_vec()) + key * Expr::read(news, [at[0], at[1], at[3]])
        })
    }

    /// For each of `heads`, the product of its vector among `vectors` with its matrix in `state`.
    fn recall(&self, b: &mut Builder, time: Dim, vectors: ValueId, heads: Dim, state: ValueId) -> Result<ValueId> {
        let ([batch, state_heads, rows, size], vector_heads) = (self.state_shape, b.shape(vectors)[1]);
        // A contraction would copy the state into panels for a single row.
        b.indexed_reduce(&[batch, heads, size], Reduce::Sum, &[rows], |at, summed| {
            Expr::read(vectors, [at[0], shared(at[1], heads, vector_heads), time, summed[0]])
                * Expr::read(state, [at[0], shared(at[1], heads, state_heads), summed[0], at[2]])
        })
    }
}

/// Which of `few` heads serves `head` of `many`.
fn shared(head: Dim, many: Dim, few: Dim) -> Dim {
    head.floor_div(many.floor_div(few))
}
