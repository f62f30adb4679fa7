//! Operators that make tensors from attributes and sizes.

use wootz_graph::{Builder, DType, Dim, Expr, Op, Result, Scalar, Step, ValueId};

use super::common::{moderate, only_element, same_type, step_count, working_type};
use crate::node::Node;

pub fn constant_of_shape(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let fill = match node.tensor("value")? {
        Some(tensor) if tensor.len() == 1 => tensor.get(0),
        Some(tensor) => return Err(node.error(format!("\"value\" must have 1 element, but it has {}", tensor.len()))),
        None => Scalar::from_f64(DType::F32, 0.0),
    };
    let fill = b.scalar(fill);
    b.broadcast(fill, &node.required(b, 0, "the shape")?)
}

pub fn range(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [start, limit, step] = node.inputs()?;
    let dtype = same_type(b, start, [limit, step])?;
    let operands = [b.reshape(start, &[])?, b.reshape(limit, &[])?, b.reshape(step, &[])?];
    node.ignore("stash_type"); // It asks for no more precision than every element gets here.
    if let [Some(start), Some(limit), Some(step)] = operands.map(|operand| whole_number(b, operand)) {
        let (start, limit) = (moderate(b, start, "a start")?, moderate(b, limit, "a limit")?);
        let count = step_count(b, limit - start, moderate(b, step, "a step")?)?;
        return b.indexed(&[count], |at| Expr::from(start + at[0] * step).cast(dtype));
    }
    let [Some(start), Some(limit), Some(step)] = operands.map(|operand| only_element(b, operand)) else {
        return Err(node.not_known(b, &operands, "the range"));
    };
    let (wide, [start, limit, step]) = (working_type(dtype), [start, limit, step].map(Scalar::to_f64));
    let count = (Scalar::from_f64(wide, limit - start).to_f64() / step).ceil();
    if !count.is_finite() {
        return Err(node.error(format!("cannot count from {start} to {limit} in steps of {step}")));
    }
    let count = moderate(b, Dim::fixed((count as i64).max(0)), "a length")?;
    b.indexed(&[count], |at| (Expr::from(at[0]).cast(wide) * step + start).cast(dtype))
}

/// The value of the scalar `x` as an integer. A float qualifies if it is whole, or is a size that was cast.
fn whole_number(b: &Builder, x: ValueId) -> Option<Dim> {
    if b.dtype(x).is_integer() {
        return b.as_dims(x)?.first().copied();
    }
    if let Some(value) = only_element(b, x).map(Scalar::to_f64) {
        return (value.fract() == 0.0 && value.abs() <= i32::MAX.into()).then(|| Dim::fixed(value as i64));
    }
    let node = &b.graph()[x];
    let Op::Map(formula) = &node.op else { return None };
    match *formula.steps() {
        // 16-bit floats would round sizes that models really have.
        [(Step::Operand(k), from), (Step::Cast(_), DType::F32 | DType::F64)] if from.is_integer() => {
            whole_number(b, node.operands[k])
        }
        [(Step::Dim(size), _), (Step::Cast(_), DType::F32 | DType::F64)] => Some(size),
        _ => None,
    }
}
