//! Conversions between f32 and the narrower floats, in integer code that any CPU has.
//!
//! LLVM's own conversions call helpers that glibc lacks. These round to nearest, ties to even, and
//! never touch a subnormal f32 with a float operation, so flushing does not change them.

use wootz_graph::Minifloat;

use crate::loops::Sign::{Signed, Unsigned};
use crate::loops::{Kind, UnaryOp, Value};

const F32_INFINITY: i64 = 0x7f80_0000;
const F32_NAN: i64 = 0x7fc0_0000;
/// The bits of 2^-127, which is subnormal.
const E8M0_LEAST: i64 = 1 << 22;
/// The difference of f32's and f16's exponent biases, in the place of an f32's exponent.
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
    let subnormal = (magnitude.convert(Signed, Kind::F32) * 2f64.powi(-24)).reinterpret(Kind::I32);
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

pub fn widen_minifloat(code: Value<'_>, layout: Minifloat) -> Value<'_> {
    let Minifloat { sign, fraction, bias, largest, overflow, nan } = layout;
    let code = code.convert(Unsigned, Kind::I32);
    let magnitude = code & (sign - 1);
    let subnormal = (magnitude.convert(Signed, Kind::F32) * layout.spacing(0)).reinterpret(Kind::I32);
    let normal = (magnitude << (23 - fraction)) + ((127 - bias) << 23);
    let mut bits = magnitude.less(1 << fraction).select(subnormal, normal);
    if nan != 0 {
        let is_nan = if nan == sign { code.equal(sign) } else { !magnitude.less(largest + 1) };
        bits = is_nan.select(bits.constant(F32_NAN), bits);
    }
    if layout.has_infinity() {
        bits = magnitude.equal(overflow).select(bits.constant(F32_INFINITY), bits);
    }
    (bits | ((code & sign) << i64::from(31 - sign.ilog2()))).reinterpret(Kind::F32)
}

pub fn narrow_to_minifloat(x: Value<'_>, layout: Minifloat) -> Value<'_> {
    let Minifloat { sign, fraction, bias, overflow, nan, .. } = layout;
    let (bits, dropped, rebias) = (x.reinterpret(Kind::I32), 23 - fraction, (127 - bias) << 23);
    let size = bits & 0x7fff_ffff;
    // Next to this number, an f32's last place is a subnormal's, so the addition does the rounding.
    let shifter = layout.spacing(0) * f64::from(1 << 23);
    let subnormal =
        (size.reinterpret(Kind::F32) + shifter).reinterpret(Kind::I32) - i64::from((shifter as f32).to_bits());
    let normal = ((size - rebias + ((size >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped).at_most(overflow);
    let magnitude = size.less(F32_INFINITY + 1).select(size.less(rebias + (1 << 23)).select(subnormal, normal), nan);
    let code = magnitude | ((bits >> i64::from(31 - sign.ilog2())) & sign);
    if nan == sign { magnitude.equal(0).select(magnitude, code) } else { code }.convert(Unsigned, Kind::I8)
}

pub fn widen_e8m0(code: Value<'_>) -> Value<'_> {
    let code = code.convert(Unsigned, Kind::I32);
    // One bit of fraction makes the first code 2^-127, and the last NaN.
    (code - 1).within(254).select(code << 23, (code << 23) | E8M0_LEAST).reinterpret(Kind::F32)
}

pub fn narrow_to_e8m0(x: Value<'_>) -> Value<'_> {
    let size = x.reinterpret(Kind::I32) & 0x7fff_ffff;
    let code = size.less(E8M0_LEAST + E8M0_LEAST / 2).select(size.constant(0), (size + (1 << 22)) >> 23);
    (size - E8M0_LEAST).within((254 << 23) - E8M0_LEAST + 1).select(code, 0xff).convert(Unsigned, Kind::I8)
}

/// Narrows an f64 to an f32 that then rounds to fewer bits as the f64 itself would.
pub fn round_to_odd(x: Value<'_>) -> Value<'_> {
    let near = x.convert(Unsigned, Kind::F32);
    let (bits, [exact, rounded]) =
        (near.reinterpret(Kind::I32), [x, near.convert(Unsigned, Kind::F64)].map(|x| x.unary(UnaryOp::Abs)));
    let odd = exact.less(rounded).select((bits - 1) | 1, rounded.less(exact).select(bits | 1, bits));
    odd.reinterpret(Kind::F32)
}
