//! Dot products of words, at any vector width and on any CPU.

use crate::Target;
use crate::loops::{BinaryOp, Dot, Kind, Sign, Value};

/// `sum` plus the products of the terms in each lane of `left` and `right`, which are vectors of words.
pub fn add_products<'f>(target: &Target, dot: Dot, [sum, left, right]: [Value<'f>; 3]) -> Value<'f> {
    let (hardware, lanes) = (target.hardware(), sum.lanes());
    if !hardware.dots.contains(&dot) {
        return term_by_term(dot, sum, left, right);
    }
    if lanes <= hardware.lanes {
        return sum.dot(dot, left, right);
    }
    // LLVM splits no instruction that belongs to one architecture.
    let half = |first| add_products(target, dot, [sum, left, right].map(|value| value.slice(first, lanes / 2)));
    half(0).shuffle(half(lanes / 2), 0..lanes)
}

fn term_by_term<'f>(dot: Dot, sum: Value<'f>, left: Value<'f>, right: Value<'f>) -> Value<'f> {
    let bits = if matches!(dot, Dot::Halves | Dot::Bf16) { 16 } else { 8 };
    let left_sign = sign(!matches!(dot, Dot::Bytes | Dot::TameBytes));
    (0..32 / bits).rev().fold(sum, |sum, number| {
        let term =
            |word: Value<'f>, sign| (word << (32 - bits * (number + 1))).binary(BinaryOp::ShiftRight(sign), 32 - bits);
        let (a, b) = (term(left, left_sign), term(right, Sign::Signed));
        match dot {
            Dot::Bf16 => (a << 16).reinterpret(Kind::F32).mul_add((b << 16).reinterpret(Kind::F32), sum),
            _ => sum + a * b,
        }
    })
}

/// Half `number` of each word of bytes, as two i16 values.
pub fn widen_half(words: Value<'_>, number: usize, is_signed: bool) -> Value<'_> {
    // With each byte twice, one shift extends it.
    let (bytes, lanes) = (words.recast(Kind::I8), words.lanes());
    let doubled = bytes.shuffle(bytes, (0..lanes * 4).map(|at| at / 4 * 4 + number * 2 + at % 4 / 2));
    doubled.recast(Kind::I16).binary(BinaryOp::ShiftRight(sign(is_signed)), 8)
}

pub fn sign(is_signed: bool) -> Sign {
    if is_signed { Sign::Signed } else { Sign::Unsigned }
}
