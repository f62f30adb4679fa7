//! Linear quantisation, in which the code `q` stands for `(q - zero) * scale`.

use wootz_graph::{Builder, DType, Dim, Expr, Op, Reduce, Result, Scalar, ValueId, index};

use super::coded::Coded;
use super::convert::nearest;
use super::operands::broadcast_to;
use super::widening::{same_type, working_type};
use crate::node::Node;
use crate::tensor;

/// What codes stand for. Both parts broadcast to the codes' shape, and `zero` has their type.
#[derive(Clone, Copy)]
pub struct Quantization {
    pub scale: ValueId,
    pub zero: ValueId,
}

impl Quantization {
    /// Input `position` as a single scale, and the next as the zero point of codes that default to `dtype`.
    pub fn per_tensor(b: &mut Builder, node: &Node, position: usize, dtype: DType) -> Result<Quantization> {
        let zero = or_zero(b, node.optional(position + 1), dtype);
        Ok(Quantization { scale: single(b, node.input(position)?)?, zero: single(b, zero)? })
    }

    /// The numbers that `codes` stand for, in f32.
    pub fn decode(self, b: &mut Builder, codes: ValueId) -> Result<ValueId> {
        same_type(b, codes, [self.zero])?;
        b.map([codes, self.zero, self.scale], |[code, zero, scale]| {
            (code.cast(DType::F32) - zero.cast(DType::F32)) * scale.cast(DType::F32)
        })
    }

    /// The codes that are nearest to the f32 numbers `x`.
    pub fn encode(self, b: &mut Builder, x: ValueId) -> Result<ValueId> {
        let steps = b.map([x, self.scale], |[x, scale]| x / scale.cast(DType::F32))?;
        nearest_codes(b, steps, self.zero, true)
    }
}

/// The codes that lie the float `steps` above `zero`.
pub fn nearest_codes(b: &mut Builder, steps: ValueId, zero: ValueId, saturate: bool) -> Result<ValueId> {
    let (wide, dtype) = (working_type(b.dtype(steps)), b.dtype(zero));
    if dtype == DType::Bool || dtype == DType::F8E8M0 || dtype.bits() > if dtype.is_float() { 8 } else { 16 } {
        return Err(b.error(format!("cannot quantise to {dtype}")));
    }
    b.map([steps, zero], |[steps, zero]| match dtype.is_float() {
        true => nearest(steps.cast(wide) + zero.cast(wide), wide, dtype, saturate),
        // Rounding comes first, or an odd zero point would send ties the other way. The cast saturates.
        false => (steps.cast(wide).round() + zero.cast(wide)).cast(dtype),
    })
}

/// A zero point that may be omitted.
pub fn or_zero(b: &mut Builder, zero: Option<ValueId>, dtype: DType) -> ValueId {
    zero.unwrap_or_else(|| b.scalar(Scalar::from_i128(dtype, 0)))
}

/// Whether `x` is known to hold only zeros.
pub fn is_zero(b: &Builder, mut x: ValueId) -> bool {
    while let Op::View(_) = b.graph()[x].op {
        x = b.graph()[x].operands[0];
    }
    b.as_constant(x).is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0))
}

/// The only element of `parameter`.
pub fn single(b: &mut Builder, parameter: ValueId) -> Result<ValueId> {
    let shape = b.shape(parameter);
    let what = format!("a scale or zero point must be a single number here, but it is {}", b.type_text(parameter));
    b.require_equal(index::volume(&shape), Dim::ONE, &what)?;
    b.view(parameter, &[], |_| vec![Dim::ZERO; shape.len()])
}

/// `parameter`, which is one number or has one for each position along `axis`, made to broadcast to `shape`.
pub fn along(b: &mut Builder, parameter: ValueId, shape: &[Dim], axis: usize) -> Result<ValueId> {
    if b.rank(parameter) != 1 || b.shape(parameter)[0] == Dim::ONE {
        return single(b, parameter);
    }
    let spread = broadcast_to(b, parameter, &[shape[axis]])?;
    b.view(spread, &[&[shape[axis]][..], &vec![Dim::ONE; shape.len() - axis - 1]].concat(), |at| vec![at[0]])
}

/// `parameter`, which has one number for each run of `block` positions along `axis`, as a tensor of `shape`.
fn in_blocks(b: &mut Builder, parameter: ValueId, shape: &[Dim], axis: usize, block: i64) -> Result<ValueId> {
    let (own, mut needed) = (b.shape(parameter), shape.to_vec());
    needed[axis] = shape[axis].ceil_div(block);
    let what = format!(
        "{} does not fit blocks of {block} along axis {axis} of {}",
        b.type_text(parameter),
        b.shape_text(shape)
    );
    if own.len() != needed.len() {
        return Err(b.error(what));
    }
    for (size, needed) in own.into_iter().zip(needed) {
        b.require_equal(size, needed, &what)?;
    }
    b.view(parameter, shape, |at| [&at[..axis], &[at[axis].floor_div(block)], &at[axis + 1..]].concat())
}

/// Inputs 1 and 2, for the whole of input 0, for each position along an axis, or for each block.
fn read_quantization(b: &mut Builder, node: &Node, dtype: DType) -> Result<Quantization> {
    let (shape, zero) = (b.shape(node.input(0)?), or_zero(b, node.optional(2), dtype));
    let (axis, block) = (node.axis_or(1, shape.len()), node.int("block_size")?.unwrap_or(0));
    if !(0..=i32::MAX.into()).contains(&block) {
        return Err(node.error(format!("there can be no blocks of {block} elements")));
    }
    let mut spread = |parameter: ValueId| {
        let count = index::volume(&b.shape(parameter)).as_fixed();
        match &axis {
            _ if count == Some(1) => single(b, parameter),
            Ok(axis) if block > 0 => in_blocks(b, parameter, &shape, *axis, block),
            Ok(axis) => along(b, parameter, &shape, *axis),
            Err(_) if count.is_none() => single(b, parameter),
            Err(error) => Err(error.clone()),
        }
    };
    Ok(Quantization { scale: spread(node.input(1)?)?, zero: spread(zero)? })
}

/// An attribute that names an element type, or has 0 for none.
pub fn stated_type(node: &Node, name: &str) -> Result<Option<DType>> {
    let code = node.int(name)?.filter(|&code| code != 0);
    code.map(|code| tensor::dtype(code).map_err(|why| node.error(why))).transpose()
}

/// Refuses a type that is not a float of 16 bits or more.
pub fn real_type(node: &Node, dtype: DType, what: &str) -> Result<DType> {
    match dtype.is_float() && dtype.size() > 1 {
        true => Ok(dtype),
        false => Err(node.error(format!("{what} must be a float of 16 bits or more, but it is {dtype}"))),
    }
}

pub fn quantize_linear(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, stated) = (node.input(0)?, stated_type(node, "output_dtype")?);
    let output @ Quantization { scale, zero } = read_quantization(b, node, stated.unwrap_or(DType::U8))?;
    if let Some(stated) = stated.filter(|&stated| stated != b.dtype(zero)) {
        return Err(node.error(format!("\"output_dtype\" is {stated}, but the zero point is {}", b.dtype(zero))));
    }
    let precision = stated_type(node, "precision")?.unwrap_or(match b.dtype(scale) {
        DType::I32 => DType::F64,
        DType::F8E8M0 => DType::F32,
        own => own,
    });
    let precision = real_type(node, precision, "the precision of the division")?;
    let saturate = node.flag_or("saturate", true)?;
    let quantize = |b: &mut Builder, x: ValueId| {
        let coded = node.codebook().find(b, x)?.filter(|_| precision == DType::F32);
        if let Some(codes) = coded.map_or(Ok(None), |coded| coded.unchanged_by(b, output))? {
            return Ok(codes);
        }
        let steps = b.map([x, scale], |[x, scale]| x.cast(precision) / scale.cast(precision))?;
        nearest_codes(b, steps, zero, saturate)
    };
    match b.graph()[x].op {
        // Each part is then written to its place as codes, and the floats are never stored.
        Op::Concat(axis) if b.rank(scale) + b.rank(zero) == 0 && b.dtype(zero).size() == 1 => {
            let parts = b.graph()[x].operands.clone().into_iter().map(|part| quantize(b, part));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            b.concat(&parts, axis)
        }
        _ => quantize(b, x),
    }
}

pub fn dequantize_linear(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [codes, scale] = node.inputs()?;
    let dtype = real_type(node, stated_type(node, "output_dtype")?.unwrap_or(b.dtype(scale)), "the output's type")?;
    let quantization = read_quantization(b, node, b.dtype(codes))?;
    let y = node.codebook().decode(b, Coded { codes, quantization })?;
    b.cast(y, dtype)
}

pub fn dynamic_quantize_linear(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let (codes, Quantization { scale, zero }) = fit_to_range(b, node.input(0)?)?;
    Ok(vec![codes, scale, zero])
}

/// `x` as u8 codes that span its range and zero.
pub fn fit_to_range(b: &mut Builder, x: ValueId) -> Result<(ValueId, Quantization)> {
    let x = b.cast(x, DType::F32)?;
    let [above, below] = reach(b, x)?;
    let scale = b.map([above, below], |[above, below]| {
        let range = above + below;
        range.equal(0.0).select(1.0, range / 255.0)
    })?;
    let zero = b.map([below, scale], |[below, scale]| (below / scale).round().cast(DType::U8))?;
    let quantization = Quantization { scale, zero };
    Ok((quantization.encode(b, x)?, quantization))
}

/// How far the f32 numbers `x` reach above zero and below it, in one pass that threads can share by rows.
///
/// Positive floats have the order of their bits as integers, with NaN last, and those are quicker to compare.
fn reach(b: &mut Builder, x: ValueId) -> Result<[ValueId; 2]> {
    let mut shape = b.shape(x);
    let line = shape.split_off(shape.len().saturating_sub(1));
    let rows = shape.len();
    shape.push(2.into());
    let by_row = b.indexed_reduce(&shape, Reduce::Max, &line, |at, along| {
        let sign = Expr::from(at[rows]).cast(DType::I32) << 31.0;
        Expr::read(x, [&at[..rows], along].concat()).reinterpret(DType::I32) ^ sign
    })?;
    let bits = b.reduce(Reduce::Max, by_row, &Vec::from_iter(0..rows))?;
    let both = b.map([bits], |[bits]| bits.max(0.0).reinterpret(DType::F32))?;
    let mut side = |side: Dim| b.view(both, &[], |_| [vec![Dim::ZERO; rows], vec![side]].concat());
    Ok([side(Dim::ZERO)?, side(Dim::ONE)?])
}
