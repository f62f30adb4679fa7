//! Random numbers, as hashes: generated code has no state to keep a generator in.
//!
//! Invariant: a number depends only on the node's seed, or on its place in the model if it has none, on the
//! counters of the loops around it, and on its row-major position. Every run and every thread count agrees.

use std::f64::consts::TAU;

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId, index};

use super::operands::only_element;
use super::positions::moderate;
use super::widening::{widen, working_type};
use crate::node::Node;
use crate::tensor;

/// The numbers of one node: the outputs of SplitMix64, from this state on.
struct Stream(Expr);

fn word(bits: u64) -> Expr {
    Scalar::from_bits(DType::U64, bits).into()
}

fn mixed(bits: Expr) -> Expr {
    let bits = (&bits ^ (&bits >> 30.0)) * word(0xbf58_476d_1ce4_e5b9);
    let bits = (&bits ^ (&bits >> 27.0)) * word(0x94d0_49bb_1331_11eb);
    &bits ^ (&bits >> 31.0)
}

impl Stream {
    fn new(b: &Builder, node: &Node, seed: Option<u64>) -> Stream {
        let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let seed = seed.unwrap_or_else(|| node.identity().bytes().fold(0xcbf2_9ce4_8422_2325, fnv));
        b.counters().iter().fold(Stream(mixed(word(seed))), |outer, &counter| Stream(outer.bits(counter)))
    }

    /// The stream of a node whose seed is a float.
    fn of(b: &Builder, node: &Node) -> Result<Stream> {
        Ok(Stream::new(b, node, node.float("seed")?.map(|seed| seed.to_bits().into())))
    }

    fn bits(&self, position: Dim) -> Expr {
        mixed(Expr::from(position + 1).cast(DType::U64) * word(0x9e37_79b9_7f4a_7c15) + &self.0)
    }

    /// An f32 or an f64 that is at least 0 and less than 1.
    fn fraction(&self, position: Dim, dtype: DType) -> Expr {
        let (digits, whole) =
            if dtype == DType::F64 { (f64::MANTISSA_DIGITS, DType::I64) } else { (f32::MANTISSA_DIGITS, DType::I32) };
        (self.bits(position) >> f64::from(64 - digits)).cast(whole).cast(dtype) * (1.0 / (1u64 << digits) as f64)
    }

    fn fractions(&self, b: &mut Builder, shape: &[Dim], dtype: DType) -> Result<ValueId> {
        b.indexed(shape, |at| self.fraction(index::flatten(at, shape), dtype))
    }
}

fn result_type(node: &Node, default: DType) -> Result<DType> {
    node.int("dtype")?.map_or(Ok(default), |code| tensor::dtype(code).map_err(|why| node.error(why)))
}

/// Makes floats of a type and a shape.
type Distribution = fn(&mut Builder, &Node, DType, &[Dim]) -> Result<ValueId>;

/// Draws a tensor of the shape that an attribute gives.
pub fn shaped(b: &mut Builder, node: &Node, distribution: Distribution) -> Result<ValueId> {
    let sizes = node.ints("shape")?.ok_or_else(|| node.missing("shape"))?;
    tensor::check_rank(sizes.len()).map_err(|why| node.error(why))?;
    let shape: Vec<Dim> = sizes.iter().copied().map(Dim::fixed).collect();
    // Broadcasting refuses sizes that are negative or too large.
    let zero = b.scalar(Scalar::from_f64(DType::F32, 0.0));
    let pattern = b.broadcast(zero, &shape)?;
    draw(b, node, pattern, distribution)
}

/// Draws a tensor of the input's shape.
pub fn like(b: &mut Builder, node: &Node, distribution: Distribution) -> Result<ValueId> {
    draw(b, node, node.input(0)?, distribution)
}

fn draw(b: &mut Builder, node: &Node, pattern: ValueId, distribution: Distribution) -> Result<ValueId> {
    let (dtype, shape) = (result_type(node, b.dtype(pattern))?, b.shape(pattern));
    if !dtype.is_float() || dtype.bits() < 16 {
        return Err(node.error(format!("\"dtype\" must be a float of 16 bits or more, but it is {dtype}")));
    }
    distribution(b, node, dtype, &shape)
}

pub fn uniform(b: &mut Builder, node: &Node, dtype: DType, shape: &[Dim]) -> Result<ValueId> {
    let (low, high) = (node.float_or("low", 0.0)?, node.float_or("high", 1.0)?);
    if !(high - low).is_finite() || high < low {
        return Err(node.error(format!("cannot draw numbers from {low} up to {high}")));
    }
    let wide = if high - low > f32::MAX.into() { DType::F64 } else { working_type(dtype) };
    let fractions = Stream::of(b, node)?.fractions(b, shape, wide)?;
    // Rounding must not reach the upper bound.
    let greatest = preceding(Scalar::from_f64(dtype, high)).max(low);
    b.map([fractions], |[fraction]| (fraction * (high - low) + low).min(greatest).cast(dtype))
}

/// The float of the same type that comes before `x`.
fn preceding(x: Scalar) -> f64 {
    let size = Scalar::from_f64(x.dtype(), x.to_f64().abs()).bits();
    let value = |bits| Scalar::from_bits(x.dtype(), bits).to_f64();
    if x.to_f64() > 0.0 { value(size - 1) } else { -value(size + 1) }
}

/// The Box-Muller transform.
pub fn normal(b: &mut Builder, node: &Node, dtype: DType, shape: &[Dim]) -> Result<ValueId> {
    let (mean, scale, stream) = (node.float_or("mean", 0.0)?, node.float_or("scale", 1.0)?, Stream::of(b, node)?);
    b.indexed(shape, |at| {
        let [tail, turn] = [0, 1].map(|k| stream.fraction(index::flatten(at, shape) * 2 + k, working_type(dtype)));
        (((1.0 - tail).log() * -2.0).sqrt() * (turn * TAU).cos() * scale + mean).cast(dtype)
    })
}

pub fn bernoulli(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let chances = node.input(0)?;
    let (dtype, shape) = (result_type(node, b.dtype(chances))?, b.shape(chances));
    // In f32, every chance below 2^-24 would count as that.
    let fractions = Stream::of(b, node)?.fractions(b, &shape, DType::F64)?;
    b.map([fractions, chances], |[fraction, chance]| fraction.less(chance.cast(DType::F64)).cast(dtype))
}

pub fn multinomial(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (logits, dtype) = (node.input(0)?, result_type(node, DType::I32)?);
    let [batch, classes] = b.shape(logits)[..] else {
        return Err(node.error(format!("the input must have rank 2, but it is {}", b.type_text(logits))));
    };
    if !matches!(dtype, DType::I32 | DType::I64) {
        return Err(node.error(format!("\"dtype\" must be i32 or i64, but it is {dtype}")));
    }
    let samples = moderate(b, Dim::fixed(node.int("sample_size")?.unwrap_or(1)), "a \"sample_size\"")?;
    b.require_at_least(samples, Dim::ZERO, "\"sample_size\" cannot be negative")?;
    b.require_at_least(classes, Dim::ONE, "there must be a class to choose")?;

    let logits = widen(b, logits)?;
    let peak = b.reduce(Reduce::Max, logits, &[1])?;
    // An infinite peak less itself would be NaN.
    let weights = b.map([logits, peak], |[x, peak]| x.equal(&peak).select(1.0, (x - peak).exp()).cast(DType::F64))?;
    let (totals, stream) = (b.scan(Reduce::Sum, weights, 1)?, Stream::of(b, node)?);
    let most = classes.as_fixed().unwrap_or(i64::from(u32::MAX));
    b.indexed(&[batch, samples], |at| {
        let target = stream.fraction(at[0] * samples + at[1], DType::F64) * Expr::read(totals, [at[0], classes - 1]);
        // A binary search for the number of running totals that do not exceed the target.
        let advance = |passed: Expr, bit: u32| {
            let step = Dim::fixed(1 << bit);
            let total = Expr::read_or(totals, [at[0].into(), &passed + (step - 1)], Scalar::highest(DType::F64));
            total.less_or_equal(&target).select(&passed + step, &passed)
        };
        (0..=most.max(1).ilog2()).rev().fold(Dim::ZERO.into(), advance).cast(dtype)
    })
}

pub fn dropout(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let (dtype, shape) = (b.dtype(x), b.shape(x));
    let is_zero = |value| only_element(b, value).is_some_and(|element| element.to_f64() == 0.0);
    if node.opset < 12 {
        node.ignore("ratio");
    } else {
        let (stream, ratio) = (Stream::new(b, node, node.int("seed")?.map(i64::cast_unsigned)), node.optional(1));
        if let Some(training) = node.optional(2).filter(|&training| !is_zero(training) && !ratio.is_some_and(is_zero)) {
            let (ratio, wide) = (dropped_share(b, node, ratio, training)?, working_type(dtype));
            let fractions = stream.fractions(b, &shape, DType::F32)?;
            let kept = b.map([fractions, ratio], |[fraction, ratio]| !fraction.less(ratio.cast(DType::F32)))?;
            let gain = b.map([ratio], |[ratio]| (1.0 / (1.0 - ratio)).cast(wide))?;
            let y = b.map([x, kept, gain], |[x, kept, gain]| (x.cast(wide) * kept.select(gain, 0.0)).cast(dtype))?;
            return Ok(vec![y, kept]);
        }
    }
    let kept = b.scalar(Scalar::from_i128(if node.opset < 10 { dtype } else { DType::Bool }, 1));
    Ok(vec![x, b.broadcast(kept, &shape)?])
}

/// `ratio` as an f64 scalar, or 0 unless `training` is true.
fn dropped_share(b: &mut Builder, node: &Node, ratio: Option<ValueId>, training: ValueId) -> Result<ValueId> {
    let ratio = ratio.unwrap_or_else(|| b.scalar(Scalar::from_f64(DType::F64, 0.5)));
    if let Some(ratio) = only_element(b, ratio).map(Scalar::to_f64).filter(|ratio| !(0.0..=1.0).contains(ratio)) {
        return Err(node.error(format!("\"ratio\" must lie between 0 and 1, but it is {ratio}")));
    }
    let operands = [b.reshape(ratio, &[])?, b.reshape(training, &[])?];
    b.map(operands, |[ratio, training]| training.select(ratio.cast(DType::F64), 0.0))
}
