//! Arithmetic, comparisons and logic.

use wootz_graph::{Binary, Builder, DType, Dim, Expr, Result, Scalar, Unary, ValueId};

use super::common::{divide, only_element, same_type, widen, working_type};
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
    // Exporters spell the squares of normalisation and the cubes of GELU as powers.
    let times = only_element(b, y).filter(|_| b.rank(y) <= b.rank(x)).map(Scalar::to_f64);
    let common = match (working_type(base), working_type(exponent)) {
        _ if times == Some(2.0) => return b.map([x], |[x]| &x * &x),
        (wide, _) if times == Some(3.0) => {
            return b.map([x], |[x]| (x.cast(wide) * x.cast(wide) * x.cast(wide)).cast(base));
        }
        (base, exponent) if base == exponent => base,
        (base, exponent) if base.is_float() || exponent.is_float() => DType::F64,
        // The low bits of a wrapped power do not depend on the base's sign, so the exponent's decides.
        (_, exponent) if exponent.is_signed() => DType::I64,
        _ => DType::U64,
    };
    b.map([x, y], |[x, y]| x.cast(common).pow(y.cast(common)).cast(base))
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
