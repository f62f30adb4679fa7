//! Scaled dot-product attention, which every variant is built on.
//!
//! Invariant: it is a contraction, maps, reductions along the last axis and a contraction, all over
//! `[batch, key heads, group, queries, ...]`. The kernel planner relies on that to make one kernel of it.
//! The query heads of a group are more rows of the same products, so shared keys are never repeated.

use wootz_graph::{Access, Builder, DType, Dim, Expr, Reduce, Result, ValueId};

use super::heads::exact_quotient;
use crate::ops::operands::{broadcast_to, sizes_of};
use crate::ops::widening::working_type;

/// The score of a key that a query must not see.
pub const HIDDEN: f64 = f64::NEG_INFINITY;

/// Queries, keys and values whose sizes agree.
pub struct Attention {
    query: ValueId,
    key: ValueId,
    value: ValueId,
    /// The type of the scores and of the result.
    pub wide: DType,
    pub batch: Dim,
    pub heads: Dim,
    pub queries: Dim,
    pub keys: Dim,
    key_heads: Dim,
    group: Dim,
    size: Dim,
}

/// Where a score stands.
#[derive(Clone, Copy)]
pub struct Place {
    pub batch: Dim,
    pub head: Dim,
    pub query: Dim,
    pub key: Dim,
}

/// A softmax before its division, which costs less after the product with the values.
pub struct Weights {
    terms: ValueId,
    /// The factor that makes each row sum to 1.
    gain: ValueId,
}

impl Place {
    /// The position in a tensor of [`Attention::shape`].
    pub fn index(self) -> [Dim; 4] {
        [self.batch, self.head, self.query, self.key]
    }
}

impl Attention {
    /// Each operand is `[batch, heads, length, size]`. Computes in f32, unless `precision` or an operand is f64.
    pub fn new(b: &mut Builder, [query, key, value]: [ValueId; 3], precision: Option<DType>) -> Result<Attention> {
        let [batch, heads, queries, size] = sizes_of(b, query, "the query")?;
        let [key_batch, key_heads, keys, key_size] = sizes_of(b, key, "the key")?;
        let [value_batch, value_heads, values, _] = sizes_of(b, value, "the value")?;
        let [q, k, v] = [query, key, value].map(|operand| b.type_text(operand));
        let what = format!("cannot attend with query {q}, key {k} and value {v}");
        if b.dtype(query) != b.dtype(key) || !b.dtype(value).is_float() {
            return Err(b.error(format!("{what}, because of their types")));
        }
        let mut agree = |first, second, which| b.require_equal(first, second, &format!("{what}, because of {which}"));
        let batch = agree(batch, key_batch, "the batch")?;
        let batch = agree(batch, value_batch, "the batch")?;
        let key_heads = agree(key_heads, value_heads, "the numbers of heads")?;
        let (keys, size) = (agree(keys, values, "the lengths")?, agree(size, key_size, "the head sizes")?);
        let group = exact_quotient(b, heads, key_heads, &format!("{what}, as the heads make no equal groups"))?;
        let is_double = [Some(b.dtype(value)), precision].contains(&Some(DType::F64));
        let wide = if is_double { DType::F64 } else { working_type(b.dtype(query)) };
        let (query, key, value) = (b.cast(query, wide)?, b.cast(key, wide)?, b.cast(value, wide)?);
        Ok(Attention { query, key, value, wide, batch, heads, queries, keys, key_heads, group, size })
    }

    /// The shape that models give the scores.
    pub fn shape(&self) -> [Dim; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    fn grouped_shape(&self, columns: Dim) -> [Dim; 5] {
        [self.batch, self.key_heads, self.group, self.queries, columns]
    }

    fn place(&self, at: &[Dim]) -> Place {
        Place { batch: at[0], head: at[1] * self.group + at[2], query: at[3], key: at[4] }
    }

    /// `x`, which broadcasts to [`Attention::shape`], arranged as the scores are here.
    pub fn grouped(&self, b: &mut Builder, x: ValueId) -> Result<ValueId> {
        let x = broadcast_to(b, x, &self.shape())?;
        b.view(x, &self.grouped_shape(self.keys), |at| self.place(at).index().into())
    }

    /// Scores or results with one axis for the heads, as `dtype`.
    pub fn ungrouped(&self, b: &mut Builder, x: ValueId, dtype: DType) -> Result<ValueId> {
        let x = b.cast(x, dtype)?;
        b.view(x, &[self.batch, self.heads, self.queries, b.shape(x)[4]], |at| {
            vec![at[0], at[1].floor_div(self.group), at[1].modulo(self.group), at[2], at[3]]
        })
    }

    /// The product of each query with each key, times `scale`.
    pub fn scores(&self, b: &mut Builder, scale: Option<f32>) -> Result<ValueId> {
        let products =
            b.contract([self.query, self.key], &self.grouped_shape(self.keys), &[self.size], |at, summed| {
                [vec![at[0], self.place(at).head, at[3], summed[0]], vec![at[0], at[1], at[4], summed[0]]]
                    .map(|index| Access { index, padded: false })
            })?;
        b.map([products], |[product]| product * scale_or_default(scale, self.size, self.wide))
    }

    /// Replaces each of `scores` by `change` of it and its place.
    pub fn adjust(
        &self,
        b: &mut Builder,
        scores: ValueId,
        change: impl FnOnce(Expr, Place) -> Expr,
    ) -> Result<ValueId> {
        b.indexed(&self.grouped_shape(self.keys), |at| change(Expr::read(scores, at.to_vec()), self.place(at)))
    }

    /// Hides the keys that are not `visible`, whatever their scores were.
    pub fn restrict(&self, b: &mut Builder, scores: ValueId, visible: impl FnOnce(Place) -> Expr) -> Result<ValueId> {
        self.adjust(b, scores, |score, at| visible(at).select(score, HIDDEN))
    }

    /// Squeezes `scores` between `-limit` and `limit`, if that is positive.
    pub fn cap(&self, b: &mut Builder, scores: ValueId, limit: f64) -> Result<ValueId> {
        if limit > 0.0 { b.map([scores], |[score]| (score / limit).tanh() * limit) } else { Ok(scores) }
    }

    /// The softmax of each row. A row that is hidden whole has only zeros.
    /// `sink` broadcasts to one more score for each row, whose share goes to no value.
    pub fn softmax(&self, b: &mut Builder, scores: ValueId, sink: Option<ValueId>) -> Result<Weights> {
        let mut peak = b.reduce(Reduce::Max, scores, &[4])?;
        let rows = self.grouped_shape(Dim::ONE);
        let by_row = |b: &mut Builder, sink| {
            let sink = broadcast_to(b, sink, &[self.batch, self.heads, self.queries, Dim::ONE])?;
            b.view(sink, &rows, |at| self.place(at).index().into())
        };
        let sink = sink.map(|sink| by_row(b, sink)).transpose()?;
        if let Some(sink) = sink {
            peak = b.map([peak, sink], |[peak, sink]| peak.max(sink.cast(self.wide)))?;
        }
        let shift = b.map([peak], |[peak]| peak.equal(HIDDEN).select(0.0, &peak))?;
        let terms = b.map([scores, shift], |[score, shift]| (score - shift).exp())?;
        let mut total = b.reduce(Reduce::Sum, terms, &[4])?;
        if let Some(sink) = sink {
            total = b.map([total, sink, shift], |[total, sink, shift]| total + (sink.cast(self.wide) - shift).exp())?;
        }
        let gain = b.map([total], |[total]| total.equal(0.0).select(0.0, 1.0 / total.clone()))?;
        Ok(Weights { terms, gain })
    }

    /// For each query, the sum of the values times its row of `factors`.
    pub fn combine(&self, b: &mut Builder, factors: ValueId) -> Result<ValueId> {
        let shape = self.grouped_shape(b.shape(self.value)[3]);
        b.contract([factors, self.value], &shape, &[self.keys], |at, summed| {
            [[&at[..4], summed].concat(), vec![at[0], at[1], summed[0], at[4]]]
                .map(|index| Access { index, padded: false })
        })
    }

    /// The result, as `[batch, heads, queries, size]` of `dtype`.
    pub fn output(&self, b: &mut Builder, weights: &Weights, dtype: DType) -> Result<ValueId> {
        let sums = self.combine(b, weights.terms)?;
        let means = b.map([sums, weights.gain], |[sum, gain]| sum * gain)?;
        self.ungrouped(b, means, dtype)
    }
}

impl Weights {
    pub fn probabilities(&self, b: &mut Builder) -> Result<ValueId> {
        b.map([self.terms, self.gain], |[term, gain]| term * gain)
    }
}

/// `scale`, or else the inverse root of the head size.
pub fn scale_or_default(scale: Option<f32>, size: Dim, dtype: DType) -> Expr {
    match (scale, size.max(1).as_fixed()) {
        (Some(scale), _) => f64::from(scale).into(),
        (None, Some(size)) => (size as f64).sqrt().recip().into(),
        (None, None) => 1.0 / Expr::from(size.max(1)).cast(dtype).sqrt(),
    }
}

/// `score + bias`, except that a bias of minus infinity hides even an infinite score.
pub fn biased(score: Expr, bias: Expr) -> Expr {
    bias.equal(HIDDEN).select(HIDDEN, score + &bias)
}
