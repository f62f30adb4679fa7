//! Operators that make tensors from attributes and sizes.

use wootz_graph::{Builder, DType, Dim, Expr, Op, Result, Scalar, Step, ValueId};

use super::lists;
use super::operands::{only_element, read_scalar};
use super::positions::{moderate, step_count};
use super::widening::{same_type, working_type};
use crate::node::Node;
use crate::tensor;

pub fn constant_of_shape(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let fill = match node.tensor("value")? {
        Some(tensor) if tensor.len() == 1 => tensor.get(0),
        Some(tensor) => return Err(node.error(format!("\"value\" must have 1 element, but it has {}", tensor.len()))),
        None => Scalar::from_f64(DType::F32, 0.0),
    };
    let (fill, list) = (b.scalar(fill), lists::shape_input(b, node, 0)?);
    let shape = b.sizes(list, "a size")?;
    b.broadcast(fill, &shape)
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
    let wide = if dtype.is_float() { working_type(dtype) } else { DType::I64 };
    let [start, limit, step] = [b.cast(operands[0], wide)?, b.cast(operands[1], wide)?, b.cast(operands[2], wide)?];
    let count =
        if dtype.is_float() { float_count(b, start, limit, step)? } else { whole_count(b, start, limit, step)? };
    let count = b.sizes(count, "a length")?[0];
    let count = moderate(b, count, "a length")?;
    b.indexed(&[count], |at| (Expr::from(at[0]).cast(wide) * read_scalar(step) + read_scalar(start)).cast(dtype))
}

/// The length of a range of floats.
fn float_count(b: &mut Builder, start: ValueId, limit: ValueId, step: ValueId) -> Result<ValueId> {
    let steps = |[start, limit, step]: [Expr; 3]| (limit - start).cast(DType::F64) / step.cast(DType::F64);
    let count = b.map([start, limit, step], |operands| steps(operands).ceil())?;
    let is_finite = b.map([count], |[count]| count.abs().less(f64::INFINITY))?;
    b.require_all(is_finite, "a range needs finite ends, and a step other than 0")?;
    b.map([count], |[count]| count.max(0.0).cast(DType::I64))
}

/// The length of a range of i64.
fn whole_count(b: &mut Builder, start: ValueId, limit: ValueId, step: ValueId) -> Result<ValueId> {
    let moves = b.map([step], |[step]| !step.equal(0.0))?;
    b.require_all(moves, "a range needs a step other than 0")?;
    b.map([start, limit, step], |[start, limit, step]| {
        let (low, high) = (step.less(0.0).select(&limit, &start), step.less(0.0).select(&start, &limit));
        // The distance between two i64 may fit only u64.
        let count = ((&high - &low).cast(DType::U64) - 1.0) / step.abs().cast(DType::U64) + 1.0;
        low.less(high).select(count, 0.0)
    })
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

pub fn eye_like(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, diagonal) = (node.input(0)?, Dim::fixed(node.int("k")?.unwrap_or(0)));
    let dtype = node.int("dtype")?.map_or(Ok(b.dtype(x)), tensor::dtype).map_err(|why| node.error(why))?;
    if b.rank(x) != 2 {
        return Err(node.error(format!("{} must have rank 2", b.type_text(x))));
    }
    b.indexed(&b.shape(x), |at| Expr::from(at[1] - at[0]).equal(diagonal).cast(dtype))
}

pub fn one_hot(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [indices, depth, values] = node.inputs()?;
    let (indices, depth) = (b.cast(indices, DType::I64)?, b.cast(depth, DType::I64)?);
    let (depth, values) = (lists::sizes(b, depth, 1, "depth")?[0], b.reshape(values, &[Dim::fixed(2)])?);
    let (axis, mut shape) = (node.axis_or(-1, b.rank(indices) + 1)?, b.shape(indices));
    shape.insert(axis, depth);
    tensor::check_rank(shape.len()).map_err(|why| node.error(why))?;
    b.indexed(&shape, |at| {
        let index = Expr::read(indices, [&at[..axis], &at[axis + 1..]].concat());
        let is_hot = index.equal(at[axis]);
        let is_hot = if node.opset >= 11 { is_hot | index.equal(at[axis] - depth) } else { is_hot };
        is_hot.select(Expr::read(values, [Dim::ONE]), Expr::read(values, [Dim::ZERO]))
    })
}
