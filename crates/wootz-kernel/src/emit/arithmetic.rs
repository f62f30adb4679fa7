//! The graph's scalar operations, on registers. `wootz_graph::Step` defines what each must give.
//!
//! A bool is one bit in a register and one byte in memory. A float narrower than f32 is held as its code,
//! and an integer of fewer than 8 bits as the byte of the same value.

use wootz_graph::{Binary, DType, Minifloat, Scalar, Unary};

use super::{half, math};
use crate::loops::{BinaryOp, Builder, Callee, Kind, Sign, UnaryOp, Value};

pub fn stored_kind(dtype: DType) -> Kind {
    match dtype {
        DType::I16 | DType::U16 | DType::F16 | DType::BF16 => Kind::I16,
        DType::I32 | DType::U32 => Kind::I32,
        DType::I64 | DType::U64 => Kind::I64,
        DType::F32 => Kind::F32,
        DType::F64 => Kind::F64,
        _ => Kind::I8,
    }
}

/// The type that arithmetic on `dtype` is done in.
pub fn working_type(dtype: DType) -> DType {
    match dtype {
        DType::I2 | DType::I4 => DType::I8,
        DType::U2 | DType::U4 => DType::U8,
        _ if is_narrow_float(dtype) => DType::F32,
        _ => dtype,
    }
}

fn is_narrow_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() < 4
}

fn sign(dtype: DType) -> Sign {
    if dtype.is_signed() || dtype.is_float() { Sign::Signed } else { Sign::Unsigned }
}

pub fn from_stored(value: Value<'_>, dtype: DType) -> Value<'_> {
    if dtype == DType::Bool { !value.equal(0) } else { value }
}

pub fn to_stored(value: Value<'_>) -> Value<'_> {
    if value.kind() == Kind::Bool { value.convert(Sign::Unsigned, Kind::I8) } else { value }
}

pub fn constant(f: &Builder, value: Scalar) -> Value<'_> {
    from_stored(f.bits(stored_kind(value.dtype()).times(1), value.bits()), value.dtype())
}

pub fn cast(x: Value<'_>, from: DType, to: DType) -> Value<'_> {
    match (from, to) {
        _ if from == to => x,
        _ if is_narrow_float(from) => cast(widen(x, from), DType::F32, to),
        (DType::F32, _) if is_narrow_float(to) => narrow(x, to),
        _ if is_narrow_float(to) => narrow(half::round_to_odd(cast(x, from, DType::F64)), to),
        (_, DType::Bool) => !x.equal(0),
        _ if to.bits() < 8 && from.is_float() => {
            let [low, high] = [Scalar::lowest(to), Scalar::highest(to)].map(Scalar::to_f64);
            x.at_least(low).at_most(high).convert(Sign::Signed, Kind::I8)
        }
        _ => low_bits(x.convert(sign(if from.is_float() { to } else { from }), stored_kind(to)), to),
    }
}

fn widen(code: Value<'_>, from: DType) -> Value<'_> {
    match (from, Minifloat::of(from)) {
        (_, Some(layout)) => half::widen_minifloat(code, layout),
        (DType::F16, _) => half::widen_f16(code),
        (DType::BF16, _) => half::widen_bf16(code),
        _ => half::widen_e8m0(code),
    }
}

fn narrow(x: Value<'_>, to: DType) -> Value<'_> {
    match (to, Minifloat::of(to)) {
        (_, Some(layout)) => half::narrow_to_minifloat(x, layout),
        (DType::F16, _) => half::narrow_to_f16(x),
        (DType::BF16, _) => half::narrow_to_bf16(x),
        _ => half::narrow_to_e8m0(x),
    }
}

/// The element of `dtype` that the low bits of `x` stand for. `x` is of that type's stored kind.
fn low_bits(x: Value<'_>, dtype: DType) -> Value<'_> {
    match 8 - dtype.bits() as i64 {
        ..=0 => x,
        unused if dtype.is_signed() => (x << unused).binary(BinaryOp::ShiftRight(Sign::Signed), unused),
        unused => x & (0xff >> unused),
    }
}

pub fn unary(op: Unary, x: Value<'_>, dtype: DType) -> Value<'_> {
    let working = working_type(dtype);
    let x = if matches!(op, Unary::Reinterpret(_)) { x } else { cast(x, dtype, working) };
    let sin = || math::sin_or(x, 0, || libm("sinf", &[x]));
    let cos = || math::sin_or(x, 1, || libm("cosf", &[x]));
    let result = match (op, working) {
        (Unary::Reinterpret(to), _) => {
            return from_stored(low_bits(to_stored(x).reinterpret(stored_kind(to)), to), to);
        }
        (Unary::Neg, _) => -x,
        (Unary::Not, _) => !x,
        (Unary::Abs, _) if working.is_float() => x.unary(UnaryOp::Abs),
        (Unary::Abs, _) if working.is_signed() => x.less(0).select(-x, x),
        (Unary::Abs, _) => x,
        (Unary::Sqrt, _) => x.unary(UnaryOp::Sqrt),
        (Unary::Floor, _) => x.unary(UnaryOp::Floor),
        (Unary::Ceil, _) => x.unary(UnaryOp::Ceil),
        (Unary::Round, _) => x.unary(UnaryOp::Round),
        (Unary::Exp, DType::F32) => math::exp(x),
        (Unary::Log, DType::F32) => math::log(x),
        (Unary::Expm1, DType::F32) => math::expm1(x),
        (Unary::Log1p, DType::F32) => math::log1p(x),
        (Unary::Tanh, DType::F32) => math::tanh(x),
        (Unary::Erf, DType::F32) => math::erf(x),
        (Unary::Sin, DType::F32) => sin(),
        (Unary::Cos, DType::F32) => cos(),
        (Unary::Tan, DType::F32) => sin() / cos(),
        (Unary::Asin, DType::F32) => math::asin(x),
        (Unary::Acos, DType::F32) => math::acos(x),
        (Unary::Atan, DType::F32) => math::atan(x),
        (Unary::Sinh, DType::F32) => math::sinh(x),
        (Unary::Cosh, DType::F32) => math::cosh(x),
        (Unary::Asinh, DType::F32) => math::asinh(x),
        (Unary::Acosh, DType::F32) => math::acosh(x),
        (Unary::Atanh, DType::F32) => math::atanh(x),
        (Unary::Exp, _) => libm("exp", &[x]),
        (Unary::Log, _) => libm("log", &[x]),
        (Unary::Tanh, _) => libm("tanh", &[x]),
        (Unary::Erf, _) => libm("erf", &[x]),
        (Unary::Sin, _) => libm("sin", &[x]),
        (Unary::Cos, _) => libm("cos", &[x]),
        (Unary::Expm1, _) => libm("expm1", &[x]),
        (Unary::Log1p, _) => libm("log1p", &[x]),
        (Unary::Tan, _) => libm("tan", &[x]),
        (Unary::Asin, _) => libm("asin", &[x]),
        (Unary::Acos, _) => libm("acos", &[x]),
        (Unary::Atan, _) => libm("atan", &[x]),
        (Unary::Sinh, _) => libm("sinh", &[x]),
        (Unary::Cosh, _) => libm("cosh", &[x]),
        (Unary::Asinh, _) => libm("asinh", &[x]),
        (Unary::Acosh, _) => libm("acosh", &[x]),
        (Unary::Atanh, _) => libm("atanh", &[x]),
    };
    cast(result, working, dtype)
}

/// Applies `op` to two values of `dtype`.
pub fn binary<'f>(op: Binary, a: Value<'f>, b: Value<'f>, dtype: DType) -> Value<'f> {
    let working = working_type(dtype);
    let (a, b, is_float) = (cast(a, dtype, working), cast(b, dtype, working), working.is_float());
    let less = |a: Value<'f>, b| a.binary(BinaryOp::Less(sign(working)), b);
    let width = working.bits() as i64;
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div if is_float => a / b,
        Binary::Div => divide(a, b, sign(working)).0,
        Binary::Rem if is_float => libm(if working == DType::F32 { "fmodf" } else { "fmod" }, &[a, b]),
        Binary::Rem => divide(a, b, sign(working)).1,
        Binary::Pow if working == DType::F32 => math::pow(a, b),
        Binary::Pow if is_float => libm("pow", &[a, b]),
        Binary::Pow => integer_power(a, b, sign(working)),
        Binary::Min | Binary::Max => {
            // The comparison keeps `a` if either is NaN, so only `b` needs a test, and a literal needs none.
            let (a, b) = if a.as_float().is_some() { (b, a) } else { (a, b) };
            let chosen = if op == Binary::Min { less(b, a) } else { less(a, b) }.select(b, a);
            if is_float && b.as_float().is_none_or(f64::is_nan) { b.equal(b).select(chosen, b) } else { chosen }
        }
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        // LLVM's shifts are undefined from the width on.
        Binary::ShiftRight if working.is_signed() => {
            a.binary(BinaryOp::ShiftRight(Sign::Signed), b.within(width).select(b, width - 1))
        }
        Binary::ShiftRight => b.within(width).select(a >> (b & (width - 1)), 0),
        Binary::ShiftLeft => b.within(width).select(a << (b & (width - 1)), 0),
        Binary::Equal => return a.equal(b),
        Binary::Less => return less(a, b),
        Binary::LessOrEqual => return a.binary(BinaryOp::LessOrEqual(sign(working)), b),
    };
    cast(result, working, dtype)
}

/// The truncated quotient and the remainder. Neither traps: both are 0 for a divisor of 0.
pub fn divide<'f>(a: Value<'f>, b: Value<'f>, sign: Sign) -> (Value<'f>, Value<'f>) {
    let (is_zero, zero) = (b.equal(0), a.constant(0));
    let negates = if sign == Sign::Signed { b.equal(-1) } else { is_zero.constant(0) };
    let quotient = a.binary(BinaryOp::Div(sign), (is_zero | negates).select(b.constant(1), b));
    let quotient = is_zero.select(zero, negates.select(-a, quotient));
    (quotient, is_zero.select(zero, a - quotient * b))
}

fn integer_power<'f>(base: Value<'f>, exponent: Value<'f>, sign: Sign) -> Value<'f> {
    let (f, lanes) = (base.builder(), base.lanes().max(exponent.lanes()));
    let [power, square, rest] = [base.constant(1), base, exponent].map(|initial| f.cell(initial.spread(lanes)));
    let bits =
        exponent.as_int().map_or(base.kind().bits(), |known| (64 - known.leading_zeros()).min(base.kind().bits()));
    f.for_range(0, i64::from(bits), |_| {
        power.set((rest.get() & 1).equal(0).select(power.get(), power.get() * square.get()));
        square.set(square.get() * square.get());
        rest.set(rest.get() >> 1);
    });
    match sign {
        Sign::Signed => (exponent.less(0) & !base.equal(1) & !base.equal(-1)).select(base.constant(0), power.get()),
        Sign::Unsigned => power.get(),
    }
}

/// Calls the function `name` for each lane.
fn libm<'f>(name: &'static str, arguments: &[Value<'f>]) -> Value<'f> {
    let lanes = arguments.iter().fold(1, |lanes, argument| lanes.max(argument.lanes()));
    let arguments: Vec<Value> = arguments.iter().map(|argument| argument.spread(lanes)).collect();
    arguments[0].builder().call(Callee::External(name), &arguments, arguments[0].ty())
}
