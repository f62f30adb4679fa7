//! The arithmetic that `formula.rs` defines, one element at a time.
//!
//! Floats compute in f64 and then round. For `+ - * /` and the square root that gives exactly the
//! f32 result, and for other functions one that is more accurate than any kernel's.

use std::cmp::Ordering;

use crate::{Binary, DType, Scalar, Unary};

/// Applies `op`, which must accept the type of `a`.
#[inline]
pub(crate) fn unary(op: Unary, a: Scalar) -> Scalar {
    let dtype = a.dtype();
    let sign = 1 << (8 * dtype.size() - 1);
    let function: fn(f64) -> f64 = match op {
        Unary::Reinterpret(to) => return Scalar::from_bits(to, a.bits()),
        // Not every small float has a sign bit that can simply be changed.
        Unary::Neg if dtype.is_float() && dtype.size() == 1 => |x| -x,
        Unary::Abs if dtype.is_float() && dtype.size() == 1 => f64::abs,
        Unary::Neg if dtype.is_float() => return Scalar::from_bits(dtype, a.bits() ^ sign),
        Unary::Abs if dtype.is_float() => return Scalar::from_bits(dtype, a.bits() & !sign),
        Unary::Neg => return Scalar::from_i128(dtype, -a.to_i128()),
        Unary::Abs => return Scalar::from_i128(dtype, a.to_i128().abs()),
        Unary::Not if dtype == DType::Bool => return truth(a.bits() == 0),
        Unary::Not => return Scalar::from_bits(dtype, !a.bits()),
        // The system's functions differ between machines, and folded weights must not.
        Unary::Exp => libm::exp,
        Unary::Log => libm::log,
        Unary::Tanh => libm::tanh,
        Unary::Erf => libm::erf,
        Unary::Sin => libm::sin,
        Unary::Cos => libm::cos,
        Unary::Expm1 => libm::expm1,
        Unary::Log1p => libm::log1p,
        Unary::Tan => libm::tan,
        Unary::Asin => libm::asin,
        Unary::Acos => libm::acos,
        Unary::Atan => libm::atan,
        Unary::Sinh => libm::sinh,
        Unary::Cosh => libm::cosh,
        Unary::Asinh => libm::asinh,
        // libm gives numbers for some negative arguments.
        Unary::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Unary::Atanh => libm::atanh,
        Unary::Sqrt => f64::sqrt,
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Round => f64::round_ties_even,
    };
    rounded(dtype, function(a.to_f64()))
}

/// Applies `op`, which must accept the type that `a` and `b` share.
#[inline]
pub(crate) fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    let dtype = a.dtype();
    let order =
        || if dtype.is_float() { a.to_f64().partial_cmp(&b.to_f64()) } else { Some(a.to_i128().cmp(&b.to_i128())) };
    let extreme = |wanted| match order() {
        None if a.to_f64().is_nan() => a,
        Some(found) if found == wanted => a,
        _ => b,
    };
    let count = || u32::try_from(b.to_i128()).map_or(64, |count| count.min(64));
    macro_rules! number {
        ($float:expr, $integer:expr) => {
            match dtype.is_float() {
                true => rounded(dtype, $float(a.to_f64(), b.to_f64())),
                false => Scalar::from_i128(dtype, $integer(a.to_i128(), b.to_i128())),
            }
        };
    }
    match op {
        Binary::Add => number!(|a, b| a + b, i128::wrapping_add),
        Binary::Sub => number!(|a, b| a - b, i128::wrapping_sub),
        Binary::Mul => number!(|a, b| a * b, i128::wrapping_mul),
        Binary::Div => number!(|a, b| a / b, |a, b| i128::checked_div(a, b).unwrap_or(0)),
        Binary::Rem => number!(|a, b| a % b, |a, b| i128::checked_rem(a, b).unwrap_or(0)),
        Binary::Pow => number!(libm::pow, integer_power),
        Binary::Min => extreme(Ordering::Less),
        Binary::Max => extreme(Ordering::Greater),
        Binary::And => Scalar::from_bits(dtype, a.bits() & b.bits()),
        Binary::Or => Scalar::from_bits(dtype, a.bits() | b.bits()),
        Binary::Xor => Scalar::from_bits(dtype, a.bits() ^ b.bits()),
        Binary::ShiftLeft => Scalar::from_i128(dtype, a.to_i128() << count()),
        Binary::ShiftRight => Scalar::from_i128(dtype, a.to_i128() >> count()),
        Binary::Equal => truth(order().is_some_and(Ordering::is_eq)),
        Binary::Less => truth(order().is_some_and(Ordering::is_lt)),
        Binary::LessOrEqual => truth(order().is_some_and(Ordering::is_le)),
    }
}

/// A bool element.
#[inline]
pub(crate) fn truth(value: bool) -> Scalar {
    Scalar::from_bits(DType::Bool, value.into())
}

/// Narrower floats round twice, as they compute in f32.
#[inline]
fn rounded(dtype: DType, value: f64) -> Scalar {
    Scalar::from_f64(dtype, if dtype == DType::F64 { value } else { f64::from(value as f32) })
}

fn integer_power(mut base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut power, mut exponent) = (1i128, exponent.unsigned_abs());
    while exponent > 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    power
}
