//! Small unsigned codes as a stream of bits, lowest first, in words of 8 or 32 bits.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, Tensor, ValueId};

use super::positions::replaced;
use super::quantize::stated_type;
use crate::node::Node;

/// Field `number` of a stream of `width`-bit fields, as the unsigned type `wide`. `word` reads the stream's words.
/// It is asked for one past the field's last only if `width` does not divide `word_bits`.
pub fn field(word: impl Fn(Dim) -> Expr, word_bits: i64, width: i64, number: Dim, wide: DType) -> Expr {
    let (first, skipped) = ((number * width).floor_div(word_bits), (number * width).modulo(word_bits));
    let count = |bits: Dim| Expr::from(bits).cast(wide);
    let mut bits = word(first).cast(wide) >> count(skipped);
    for later in 1..if word_bits % width == 0 { 1 } else { (word_bits - 1 + width - 1) / word_bits + 1 } {
        bits = bits | (word(first + later).cast(wide) << count(-skipped + later * word_bits));
    }
    bits & Scalar::from_bits(wide, (1 << width) - 1)
}

/// How codes are grouped: `digits` of them make one number in base `radix`, which takes `width` bits.
struct Grouping {
    radix: i64,
    digits: i64,
    width: i64,
}

impl Grouping {
    fn read(node: &Node) -> Result<Grouping> {
        let (radix, digits) = match (node.int("bits")?, node.int("radix")?, node.int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(digits @ 1..)) => (radix, digits),
            _ => {
                let needed = "\"bits\" from 1 to 8, or else \"radix\" from 2 to 256 and a positive \"group_size\"";
                return Err(node.error(format!("the attributes must be {needed}")));
            }
        };
        let count = u32::try_from(digits).ok().and_then(|digits| i64::checked_pow(radix, digits));
        let count = count.ok_or_else(|| node.error(format!("{radix} to the power {digits} does not fit in i64")))?;
        Ok(Grouping { radix, digits, width: i64::from((count - 1).ilog2()) + 1 })
    }

    /// A type that holds a group, and the bits of a word that reach into it.
    fn wide(&self) -> DType {
        if self.width < 32 { DType::U32 } else { DType::U64 }
    }

    /// What each digit of a group counts.
    fn place_values(&self, b: &mut Builder) -> Result<ValueId> {
        let powers = (0..self.digits as u32).map(|digit| Scalar::from_i128(self.wide(), self.radix.pow(digit).into()));
        Ok(b.constant(Tensor::from_scalars(self.wide(), vec![self.digits as usize], powers)?))
    }

    fn word_count(&self, codes: Dim, word_bits: i64) -> Dim {
        (codes.ceil_div(self.digits) * self.width).ceil_div(word_bits)
    }
}

fn word_bits(node: &Node, dtype: DType) -> Result<i64> {
    match dtype {
        DType::U8 | DType::U32 => Ok(dtype.bits() as i64),
        _ => Err(node.error(format!("the packed words must be u8 or u32, but they are {dtype}"))),
    }
}

pub fn pack(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, dtype) = (node.input(0)?, stated_type(node, "output_type")?.unwrap_or(DType::U8));
    if b.dtype(x) != DType::U8 {
        return Err(node.error(format!("the codes must be u8, but they are {}", b.type_text(x))));
    }
    let (shape, grouping, word_bits) = (b.shape(x), Grouping::read(node)?, word_bits(node, dtype)?);
    let (axis, places) = (node.axis_or(-1, shape.len())?, grouping.place_values(b)?);
    let (Grouping { digits, width, .. }, wide) = (&grouping, grouping.wide());
    let read = |x, at: &[Dim], position| Expr::read_or(x, replaced(at, axis, position), Scalar::from_i128(wide, 0));

    let grouped = replaced(&shape, axis, shape[axis].ceil_div(*digits));
    let groups = b.indexed_reduce(&grouped, Reduce::Sum, &[Dim::fixed(*digits)], |at, digit| {
        read(x, at, at[axis] * *digits + digit[0]).cast(wide) * Expr::read(places, [digit[0]])
    })?;
    // A word is the sum of the groups that overlap it, each shifted to its place.
    let overlapping = Dim::fixed((width - 1 + word_bits - 1) / width + 1);
    let packed = replaced(&shape, axis, grouping.word_count(shape[axis], word_bits));
    b.indexed_reduce(&packed, Reduce::Sum, &[overlapping], |at, later| {
        let group = (at[axis] * word_bits).floor_div(*width) + later[0];
        let (offset, count) = (group * *width - at[axis] * word_bits, |bits: Dim| Expr::from(bits.max(0)).cast(wide));
        (read(groups, at, group) >> count(-offset) << count(offset)).cast(dtype)
    })
}

pub fn unpack(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, count] = node.inputs()?;
    let (shape, grouping, word_bits) = (b.shape(x), Grouping::read(node)?, word_bits(node, b.dtype(x))?);
    let (axis, places) = (node.axis_or(-1, shape.len())?, grouping.place_values(b)?);
    let [count] = b.sizes(count, "the count")?[..] else { return Err(node.error("the count must be one number")) };
    let what = format!("{} does not hold that count of codes along axis {axis}", b.type_text(x));
    // The first test keeps the products in the second from wrapping.
    b.require_at_least(shape[axis] * word_bits, count, &what)?;
    b.require_equal(shape[axis], grouping.word_count(count, word_bits), &what)?;
    b.indexed(&replaced(&shape, axis, count), |at| {
        let word = |position| Expr::read_or(x, replaced(at, axis, position), Scalar::from_i128(DType::U8, 0));
        let (group, digit) = (at[axis].floor_div(grouping.digits), at[axis].modulo(grouping.digits));
        let group = field(word, word_bits, grouping.width, group, grouping.wide());
        let code =
            if grouping.digits == 1 { group } else { group / Expr::read(places, [digit]) % grouping.radix as f64 };
        code.cast(DType::U8)
    })
}
