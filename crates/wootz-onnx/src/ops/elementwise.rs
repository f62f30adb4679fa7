//! Arithmetic, comparisons and logic.

use wootz_graph::{Binary, Builder, DType, Dim, Expr, Result, Scalar, Unary, ValueId};

use super::mean::divide;
use super::operands::only_element;
use super::widening::{same_type, widen, working_type};
use crate::node::Node;

pub fn unary(b: &mut Builder, node: &Node, op: Unary) -> Result<ValueId> {
    b.map(node.inputs()?, |[x]| x.unary(op))
}

pub fn binary(b: &mut Builder, node: &Node, op: Binary) -> Result<ValueId> {
    b.map(operands(b, node)?, |[x, y]| x.binary(op, y))
}

pub fn swapped(b: &mut Builder, node: &Node, op: Binary) -> Result<ValueId> {
    b.map(operands(b, node)?, |[x, y]| y.binary(op, x))
}

fn operands(b: &Builder, node: &Node) -> Result<[ValueId; 2]> {
    let [x, y] = node.inputs()?;
    same_type(b, x, [y]).map(|_| [x, y])
}

pub fn variadic(b: &mut Builder, node: &Node, op: Binary) -> Result<ValueId> {
    let result = fold(b, &node.all_inputs()?, op)?;
    b.cast(result, b.dtype(node.input(0)?))
}

pub fn mean(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let inputs = node.all_inputs()?;
    let total = fold(b, &inputs, Binary::Add)?;
    let mean = divide(b, total, Dim::fixed(inputs.len() as i64))?;
    b.cast(mean, b.dtype(inputs[0]))
}

/// Combines `inputs` from the left, in their working type.
fn fold(b: &mut Builder, inputs: &[ValueId], op: Binary) -> Result<ValueId> {
    let dtype = working_type(same_type(b, inputs[0], inputs.iter().copied())?);
    let first = widen(b, inputs[0])?;
    inputs[1..].iter().try_fold(first, |so_far, &next| b.map([so_far, next], |[x, y]| x.binary(op, y.cast(dtype))))
}

pub fn pow(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, y] = node.inputs()?;
    let (base, exponent) = (b.dtype(x), b.dtype(y));
    let known = only_element(b, y).filter(|_| b.rank(y) <= b.rank(x)).map(Scalar::to_f64);
    if let Some((known, wide)) = known.and_then(|known| Some((known, product_type(base, known)?))) {
        return b.map([x], |[x]| small_power(x.cast(wide), wide, known).cast(base));
    }
    let common = match (working_type(base), working_type(exponent)) {
        (base, exponent) if base == exponent => base,
        (base, _) if base.is_float() && known.is_some_and(|known| holds_exactly(base, known)) => base,
        (base, exponent) if base.is_float() || exponent.is_float() => DType::F64,
        // The low bits of a wrapped power do not depend on the base's sign, so the exponent's decides.
        (_, exponent) if exponent.is_signed() => DType::I64,
        _ => DType::U64,
    };
    b.map([x, y], |[x, y]| x.cast(common).pow(y.cast(common)).cast(base))
}

/// Whether `value` is the same in `dtype`, and is small enough that it was exact as an f64.
fn holds_exactly(dtype: DType, value: f64) -> bool {
    Scalar::from_f64(dtype, value).to_f64() == value && value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64
}

/// The type in which [`small_power`] is within about a last place of the true power of a `base`, if there is one.
fn product_type(base: DType, exponent: f64) -> Option<DType> {
    let is_small = (exponent * 2.0).fract() == 0.0 && exponent.abs() <= 32.0;
    match exponent {
        _ if !base.is_float() => (is_small && exponent >= 0.0 && exponent.fract() == 0.0).then_some(base),
        -1.0 | -0.5 | 0.0 | 0.5 | 1.0 | 2.0 | 3.0 => Some(working_type(base)),
        _ => (is_small && base != DType::F64).then_some(DType::F64),
    }
}

/// `x`, of type `dtype`, to a power that is a multiple of one half, by repeated squaring.
fn small_power(x: Expr, dtype: DType, exponent: f64) -> Expr {
    let (factor, count) = match exponent.fract() {
        0.0 => (x, exponent.abs() as u32),
        // Unlike a square root, a power makes minus zero and minus infinity positive.
        _ => (x.equal(f64::NEG_INFINITY).select(f64::INFINITY, x.sqrt().abs()), (exponent.abs() * 2.0) as u32),
    };
    let Some(top) = count.checked_ilog2() else { return Scalar::from_i128(dtype, 1).into() };
    let step =
        |power: Expr, bit: u32| if (count >> bit) & 1 == 1 { &power * &power * &factor } else { &power * &power };
    let power = (0..top).rev().fold(factor.clone(), step);
    if exponent < 0.0 { 1.0 / power } else { power }
}

pub fn bit_shift(b: &mut Builder, node: &Node) -> Result<ValueId> {
    // Unlike other choices, this one has no default.
    node.claim("direction").filter(|given| !given.s.is_empty()).ok_or_else(|| node.missing("direction"))?;
    binary(b, node, node.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?)
}

pub fn modulo(b: &mut Builder, node: &Node) -> Result<ValueId> {
    if node.flag_or("fmod", false)? {
        return binary(b, node, Binary::Rem);
    }
    let dtype = b.dtype(node.input(0)?);
    b.map(operands(b, node)?, |[x, y]| {
        let rest = x % &y;
        let floored = (rest.less(0.0) ^ y.less(0.0)).select(&rest + &y, &rest);
        let [positive, negative] = [0.0, -0.0].map(|zero| Scalar::from_f64(dtype, zero));
        let zero = if dtype.is_float() { y.less(0.0).select(negative, positive) } else { positive.into() };
        rest.equal(0.0).select(zero, floored)
    })
}

/// Opsets 9 to 12 allow integers.
pub fn erf(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let dtype = b.dtype(node.input(0)?);
    b.map(node.inputs()?, |[x]| if dtype.is_float() { x.erf() } else { x.cast(DType::F64).erf().cast(dtype) })
}

pub fn reciprocal(b: &mut Builder, node: &Node) -> Result<ValueId> {
    b.map(node.inputs()?, |[x]| 1.0 / x)
}

pub fn sign(b: &mut Builder, node: &Node) -> Result<ValueId> {
    b.map(node.inputs()?, |[x]| Expr::from(0.0).less(&x).select(1.0, x.less(0.0).select(-1.0, &x)))
}

pub fn is_nan(b: &mut Builder, node: &Node) -> Result<ValueId> {
    b.map(node.inputs()?, |[x]| !x.equal(&x))
}

pub fn is_inf(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let signs = (node.flag_or("detect_negative", true)?, node.flag_or("detect_positive", true)?);
    // A type without an infinity could not hold the literal.
    let x = widen(b, node.input(0)?)?;
    b.map([x], |[x]| match signs {
        (true, true) => x.abs().equal(f64::INFINITY),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => x.less(&x),
    })
}

/// `Where`.
pub fn select(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [test, x, y] = node.inputs()?;
    same_type(b, x, [y])?;
    b.map([test, x, y], |[test, x, y]| test.select(x, y))
}
