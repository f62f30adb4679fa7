//! Transcendental functions of f32, as vector code.
//!
//! The coefficients are Taylor's, or minimax fits of the relative error over each reduced range. Every function
//! is within 6e-7 of the true value, relatively, and gives infinities and NaN as C's does.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, LN_2, LOG2_E, PI, SQRT_2};

use crate::loops::Sign::Signed;
use crate::loops::{BinaryOp, Kind, UnaryOp, Value};

/// The leading bits of ln 2, few enough that a multiple by any exponent is exact.
const LN_2_HEAD: f64 = 0.693_145_751_953_125;

/// Adding this to an f64 leaves the nearest integer in the low bits.
const F64_SHIFTER: f64 = 6_755_399_441_055_744.0;

/// The polynomial with these coefficients, lowest first.
fn polynomial<'f>(x: Value<'f>, coefficients: &[f64]) -> Value<'f> {
    let from_highest = coefficients.iter().rev().map(|&coefficient| x.constant(coefficient));
    from_highest.reduce(|sum, coefficient| sum.mul_add(x, coefficient)).expect("there are coefficients")
}

/// Splits `x` as `n ln 2 + r`. Returns an i32 whose low bits are `n + bias`, and `r`.
fn in_powers_of_two(x: Value<'_>, bias: f64) -> (Value<'_>, Value<'_>) {
    // Adding this leaves the nearest integer in the low bits.
    let shifter = 12_582_912.0 + bias;
    let shifted = x.mul_add(LOG2_E, shifter);
    let n = shifted - shifter;
    (shifted.reinterpret(Kind::I32), n.mul_add(LN_2_HEAD - LN_2, n.mul_add(-LN_2_HEAD, x)))
}

/// `size`, whose sign bit is clear, with the sign of `x`.
fn with_sign_of<'f>(x: Value<'f>, size: Value<'f>) -> Value<'f> {
    (size.reinterpret(Kind::I32) | (x.reinterpret(Kind::I32) & (1 << 31))).reinterpret(Kind::F32)
}

pub fn exp(x: Value<'_>) -> Value<'_> {
    scaled_exp(x, 0.0)
}

/// As [`exp`] in fewer steps, but results below 1.7e-38, which are subnormal or nearly so, are zero.
pub fn flushing_exp(x: Value<'_>) -> Value<'_> {
    // The power of two is halved, so that it overflows only if the result does. At the lower limit it is zero.
    let (biased, r) = in_powers_of_two(x.at_least(-87.5).at_most(89.0), 126.0);
    let fit = [1.0, 0.999999706, 0.499991481, 0.166676376, 0.0418981206, 0.00829029324];
    polynomial(r, &fit.map(|coefficient| 2.0 * coefficient)) * (biased << 23).reinterpret(Kind::F32)
}

/// `exp(x) * 2^shift`, where `shift` is 0 or -1.
fn scaled_exp(x: Value<'_>, shift: f64) -> Value<'_> {
    // Past these limits the result is 0 or infinity.
    let (biased, r) = in_powers_of_two(x.at_least(-104.0).at_most(89.5), 254.0 + shift);
    let near_one = polynomial(r, &[1.0, 1.0, 0.499999996, 0.166665772, 0.0416668532, 0.00836316324, 0.00139013436]);
    // 2^n may not be a normal number though the result is one, so it is applied in two halves.
    let (both, first) = (biased << 23, (biased >> 1) << 23);
    near_one * first.reinterpret(Kind::F32) * (both - first).reinterpret(Kind::F32)
}

pub fn expm1(x: Value<'_>) -> Value<'_> {
    // Past these limits the result is -1 or infinity.
    let (biased, r) = in_powers_of_two(x.at_least(-18.0).at_most(89.0), 126.0);
    let small = r * polynomial(r, &[1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    // 2^n may overflow though the result does not, so half of the result is found first.
    let half_scale = (biased << 23).reinterpret(Kind::F32);
    let result = half_scale.equal(0.5).select(small, half_scale.mul_add(small, half_scale - 0.5) * 2.0);
    // Arithmetic may flush a subnormal number, but choosing it does not.
    x.unary(UnaryOp::Abs).less(1e-30).select(x, result)
}

pub fn log1p(x: Value<'_>) -> Value<'_> {
    let sum = x + 1.0;
    // What the sum rounded away, times the logarithm's slope. It is NaN where the logarithm is infinite.
    let correction = (x - (sum - 1.0)) / sum;
    sum.equal(1.0).select(x, log(sum) + correction.equal(correction).select(correction, 0.0))
}

pub fn log(x: Value<'_>) -> Value<'_> {
    let is_subnormal = x.less(f64::from(f32::MIN_POSITIVE));
    let bits = is_subnormal.select(x * 2f64.powi(24), x).reinterpret(Kind::I32);
    // x = m * 2^n, with m between the roots of one half and two.
    let n = (bits - i64::from(((SQRT_2 / 2.0) as f32).to_bits())).binary(BinaryOp::ShiftRight(Signed), 23);
    let f = (bits - (n << 23)).reinterpret(Kind::F32) - 1.0;
    let n = is_subnormal.select(n - 24, n).convert(Signed, Kind::F32);
    // ln(1 + f) = 2 atanh(s), and 2s = f - sf.
    let s = f / (f + 2.0);
    let series = polynomial(s * s, &[0.0, 0.666666851, 0.399887555, 0.295808772]);
    let finite = n.mul_add(LN_2_HEAD, n.mul_add(LN_2 - LN_2_HEAD, s.mul_add(series - f, f)));
    let not_positive = x.equal(0.0).select(x.constant(f64::NEG_INFINITY), f64::NAN);
    x.constant(0.0).less(x).select(x.less(f64::INFINITY).select(finite, x), not_positive)
}

/// C's `pow`. It computes in f64, so a power that is exactly an f32 comes out exactly.
pub fn pow<'f>(x: Value<'f>, y: Value<'f>) -> Value<'f> {
    let size = x.unary(UnaryOp::Abs);
    let power = wide_exp(wide_log(size.convert(Signed, Kind::F64)) * y.convert(Signed, Kind::F64));
    let is_one = x.equal(1.0) | y.equal(0.0) | (size.equal(1.0) & y.equal(y));
    let power = is_one.select(power.constant(1.0), power).convert(Signed, Kind::F32);
    let is_whole = y.unary(UnaryOp::Floor).equal(y);
    let is_odd = is_whole & !((y * 0.5).unary(UnaryOp::Floor) * 2.0).equal(y);
    let is_complex = x.less(0.0) & size.less(f64::INFINITY) & !is_whole;
    is_complex.select(x.constant(f64::NAN), is_odd.select(with_sign_of(x, power), power))
}

/// The logarithm of an f64 that is neither negative nor subnormal, within 2e-12.
fn wide_log(x: Value<'_>) -> Value<'_> {
    let bits = x.reinterpret(Kind::I64);
    let n = (bits - (SQRT_2 / 2.0).to_bits().cast_signed()).binary(BinaryOp::ShiftRight(Signed), 52);
    let m = (bits - (n << 52)).reinterpret(Kind::F64);
    let s = (m - 1.0) / (m + 1.0);
    let series = s * polynomial(s * s, &[1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0].map(|odd| 2.0 / odd));
    let finite = n.convert(Signed, Kind::I32).convert(Signed, Kind::F64).mul_add(LN_2, series);
    x.equal(0.0).select(x.constant(f64::NEG_INFINITY), x.less(f64::INFINITY).select(finite, x))
}

/// The exponential of an f64, within 1e-11 where that is in an f32's range.
fn wide_exp(x: Value<'_>) -> Value<'_> {
    let x = x.at_least(-200.0).at_most(200.0);
    let shifted = x.mul_add(LOG2_E, F64_SHIFTER + 1023.0);
    let r = (shifted - (F64_SHIFTER + 1023.0)).mul_add(-LN_2, x);
    let factorials = [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0, 40_320.0, 362_880.0];
    let scale = (shifted.reinterpret(Kind::I64) << 52).reinterpret(Kind::F64);
    polynomial(r, &factorials.map(|factorial| 1.0 / factorial)) * scale
}

pub fn sinh(x: Value<'_>) -> Value<'_> {
    let size = x.unary(UnaryOp::Abs);
    let half = scaled_exp(size, -1.0);
    let small = x * polynomial(x * x, &[1.0, 1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0, 1.0 / 362_880.0]);
    size.less(1.0).select(small, with_sign_of(x, half - x.constant(0.25) / half))
}

pub fn cosh(x: Value<'_>) -> Value<'_> {
    let half = scaled_exp(x.unary(UnaryOp::Abs), -1.0);
    half + x.constant(0.25) / half
}

/// `log1p(excess)`, where `1 + excess` tends to `2x`. It is not used for large `x`, where it may have overflowed.
fn log_near_double<'f>(x: Value<'f>, excess: Value<'f>) -> Value<'f> {
    let is_small = x.less(4096.0);
    log1p(is_small.select(excess, x - 1.0)) + is_small.select(x.constant(0.0), LN_2)
}

pub fn asinh(x: Value<'_>) -> Value<'_> {
    let (size, square) = (x.unary(UnaryOp::Abs), x * x);
    with_sign_of(x, log_near_double(size, size + square / ((square + 1.0).unary(UnaryOp::Sqrt) + 1.0)))
}

pub fn acosh(x: Value<'_>) -> Value<'_> {
    let excess = x - 1.0 + ((x - 1.0) * (x + 1.0)).unary(UnaryOp::Sqrt);
    x.less(1.0).select(x.constant(f64::NAN), log_near_double(x, excess))
}

pub fn atanh(x: Value<'_>) -> Value<'_> {
    let size = x.unary(UnaryOp::Abs);
    with_sign_of(x, log1p(size * 2.0 / (-size + 1.0)) * 0.5)
}

pub fn atan(x: Value<'_>) -> Value<'_> {
    let size = x.unary(UnaryOp::Abs);
    let r = size.less(1.0).select(size, x.constant(1.0) / size);
    let fit = [
        1.0,
        -0.333331527,
        0.199937727,
        -0.142110538,
        0.106659985,
        -0.0755220053,
        0.0432116918,
        -0.0163678203,
        0.0029206644,
    ];
    let angle = r * polynomial(r * r, &fit);
    with_sign_of(x, size.less(1.0).select(angle, -angle + FRAC_PI_2))
}

/// Whether `|x|` is less than one half. If so, its arcsine, and otherwise its arccosine.
fn lesser_arc(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let size = x.unary(UnaryOp::Abs);
    let is_small = size.less(0.5);
    // The sine of half the arccosine is the root of (1 - x) / 2.
    let square = is_small.select(x * x, size.mul_add(-0.5, 0.5));
    let factor = is_small.select(size, square.unary(UnaryOp::Sqrt) * 2.0);
    (is_small, factor * polynomial(square, &[1.0, 0.166667525, 0.0749529759, 0.045470383, 0.0241794776, 0.0421663755]))
}

pub fn asin(x: Value<'_>) -> Value<'_> {
    let (is_small, arc) = lesser_arc(x);
    with_sign_of(x, is_small.select(arc, -arc + FRAC_PI_2))
}

pub fn acos(x: Value<'_>) -> Value<'_> {
    let (is_small, arc) = lesser_arc(x);
    is_small.select(-with_sign_of(x, arc) + FRAC_PI_2, x.less(0.0).select(-arc + PI, arc))
}

/// An odd function that rises to 1, which it reaches in f32 at `limit`, as `x * P(x^2) / Q(x^2)`.
fn saturating<'f>(x: Value<'f>, limit: f64, numerator: &[f64], denominator: &[f64]) -> Value<'f> {
    let square = (x * x).at_most(limit * limit);
    // Past the limit only the factor x grows, which soon takes the quotient beyond 1.
    (x * (polynomial(square, numerator) / polynomial(square, denominator))).at_most(1.0).at_least(-1.0)
}

pub fn erf(x: Value<'_>) -> Value<'_> {
    let numerator = [1.12837915, 0.190406551, 0.0527487517, 0.00376562561, 0.000284883689, 2.05009593e-6];
    saturating(x, 3.92, &numerator, &[1.0, 0.502076153, 0.114109162, 0.0149692331, 0.00116253908, 3.80918575e-5])
}

pub fn tanh(x: Value<'_>) -> Value<'_> {
    let numerator = [0.999999979, 0.133803737, 0.00349481353, 2.05963128e-5, 1.33368977e-8];
    saturating(x, 9.01, &numerator, &[1.0, 0.467136891, 0.0258740363, 0.00032843672, 7.76930424e-7])
}

/// The sine of `x` plus `quarter_turns`, which is 0 or 1. If any lane is too large to reduce, `exact` gives the result.
pub fn sin_or<'f>(x: Value<'f>, quarter_turns: i64, exact: impl FnOnce() -> Value<'f>) -> Value<'f> {
    const LIMIT: f64 = 1e6;
    /// The leading 30 bits of pi, and the rest of it.
    const PI_PARTS: [f64; 2] = [843314856.0 / 268435456.0, 1.984187159361081e-09];
    // In f64, what is left after whole half turns keeps an f32's precision even beside a zero.
    let (wide, phase) = (x.convert(Signed, Kind::F64), quarter_turns as f64 / 2.0);
    let shifted = wide.mul_add(FRAC_1_PI, phase) + F64_SHIFTER;
    let turns = shifted - F64_SHIFTER - phase;
    let r = (wide - turns * PI_PARTS[0] - turns * PI_PARTS[1]).convert(Signed, Kind::F32);
    let taylor =
        [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0, 1.0 / 6_227_020_800.0];
    let sine = (r * polynomial(r * r, &taylor)).at_most(1.0).at_least(-1.0);
    // The polynomial may fall a last place short of 1, which the cosine of 0 must not.
    let is_peak = || x.unary(UnaryOp::Abs).less(1e-4);
    let sine = if quarter_turns == 1 { is_peak().select(with_sign_of(sine, x.constant(1.0)), sine) } else { sine };
    let sign = shifted.reinterpret(Kind::I64).convert(Signed, Kind::I32) << 31;
    let fast = (sine.reinterpret(Kind::I32) ^ sign).reinterpret(Kind::F32);

    let is_large = x.constant(LIMIT).less(x.unary(UnaryOp::Abs));
    let result = x.builder().cell(fast);
    x.builder().if_then(is_large.fold_lanes(|a, b| a | b), || result.set(is_large.select(exact(), fast)));
    result.get()
}
