//! Conversions between f32 and the 16-bit floats, in integer code that any CPU has.
//!
//! LLVM's own conversions call helpers that glibc lacks. These round to nearest, ties to even, and
//! never touch a subnormal f32 with a float operation, so flushing does not change them.

use crate::loops::Sign::Unsigned;
use crate::loops::{Kind, UnaryOp, Value};

const F32_INFINITY: i64 = 0x7f80_0000;
/// The difference of the two exponent biases, in the place of an f32's exponent.
const REBIAS: i64 = (127 - 15) << 23;

pub fn widen_bf16(bits: Value<'_>) -> Value<'_> {
    (bits.convert(Unsigned, Kind::I32) << 16).reinterpret(Kind::F32)
}

pub fn narrow_to_bf16(x: Value<'_>) -> Value<'_> {
    let bits = x.reinterpret(Kind::I32);
    let rounded = (bits + ((bits >> 16) & 1) + 0x7fff) >> 16;
    (bits & 0x7fff_ffff).less(F32_INFINITY + 1).select(rounded, (bits >> 16) | 0x40).convert(Unsigned, Kind::I16)
}

pub fn widen_f16(bits: Value<'_>) -> Value<'_> {
    let bits = bits.convert(Unsigned, Kind::I32);
    let magnitude = bits & 0x7fff;
    let subnormal = (magnitude.convert(crate::loops::Sign::Signed, Kind::F32) * 2f64.powi(-24)).reinterpret(Kind::I32);
    let normal = magnitude.less(0x7c00).select((magnitude << 13) + REBIAS, (magnitude << 13) | F32_INFINITY);
    (magnitude.less(0x400).select(subnormal, normal) | ((bits & 0x8000) << 16)).reinterpret(Kind::F32)
}

pub fn narrow_to_f16(x: Value<'_>) -> Value<'_> {
    let bits = x.reinterpret(Kind::I32);
    let magnitude = bits & 0x7fff_ffff;
    // Next to one half, an f32's last place is an f16 subnormal's, so the addition does the rounding.
    let subnormal = (magnitude.reinterpret(Kind::F32) + 0.5).reinterpret(Kind::I32) - i64::from(0.5f32.to_bits());
    let normal = ((magnitude - REBIAS + ((magnitude >> 13) & 1) + 0xfff) >> 13).at_most(0x7c00);
    let number = magnitude.less(REBIAS + (1 << 23)).select(subnormal, normal);
    (magnitude.less(F32_INFINITY + 1).select(number, 0x7e00) | ((bits >> 16) & 0x8000)).convert(Unsigned, Kind::I16)
}

/// Narrows an f64 to an f32 that then rounds to 16 bits as the f64 itself would.
pub fn round_to_odd(x: Value<'_>) -> Value<'_> {
    let near = x.convert(Unsigned, Kind::F32);
    let (bits, [exact, rounded]) =
        (near.reinterpret(Kind::I32), [x, near.convert(Unsigned, Kind::F64)].map(|x| x.unary(UnaryOp::Abs)));
    let odd = exact.less(rounded).select((bits - 1) | 1, rounded.less(exact).select(bits | 1, bits));
    odd.reinterpret(Kind::F32)
}
