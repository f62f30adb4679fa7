//! onnxruntime's weights of a few bits, with a scale for each block.
//!
//! Invariant: the codes stay packed in the library, and are decoded when the model runs.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Result, Scalar, Tensor, ValueId};

use super::matmul::product;
use super::operands::{broadcast_to, shape_of_rank};
use super::pack::field;
use super::positions::replaced;
use super::widening::{same_type, working_type};
use crate::node::Node;

fn size(node: &Node, name: &str, least: i64, default: Option<i64>) -> Result<i64> {
    match node.int(name)?.or(default).ok_or_else(|| node.missing(name))? {
        size if (least..=i32::MAX.into()).contains(&size) => Ok(size),
        size => Err(node.error(format!("attribute {name:?} must be from {least} to {}, but it is {size}", i32::MAX))),
    }
}

fn bits(node: &Node) -> Result<i64> {
    match node.int("bits")?.unwrap_or(4) {
        bits @ (2 | 4 | 8) => Ok(bits),
        bits => Err(node.error(format!("attribute \"bits\" must be 2, 4 or 8, but it is {bits}"))),
    }
}

/// Code `number` of a row of bytes, each of which holds whole codes, as an i32.
fn code(byte: impl Fn(Dim) -> Expr, bits: i64, number: Dim) -> Expr {
    field(byte, 8, bits, number, DType::U32).cast(DType::I32)
}

pub fn matmul_n_bits(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, codes, scales], zeros, bias) = (node.inputs()?, node.optional(3), node.optional(5));
    let (depth, columns) = (Dim::fixed(size(node, "K", 0, None)?), Dim::fixed(size(node, "N", 0, None)?));
    let (bits, block) = (bits(node)?, size(node, "block_size", 16, None)?);
    if b.dtype(codes) != DType::U8 || block.count_ones() != 1 || node.flag_or("weight_prepacked", false)? {
        return Err(node.error("the weights must be u8, in blocks whose size is a power of two, and not prepacked"));
    }
    // It only permits less precision.
    node.ignore("accuracy_level");
    let float_zeros = zeros.filter(|&zeros| b.dtype(zeros) != DType::U8);
    let dtype = same_type(b, x, [scales].into_iter().chain(bias).chain(float_zeros))?;
    let (wide, blocks) = (working_type(dtype), depth.ceil_div(block));
    let codes = b.reshape(codes, &[columns, blocks, Dim::fixed(block * bits / 8)])?;
    let scales = b.reshape(scales, &[columns, blocks])?;
    let zeros_in_row = if float_zeros.is_some() { blocks } else { (blocks * bits).ceil_div(8) };
    let zeros = zeros.map(|zeros| b.reshape(zeros, &[columns, zeros_in_row])).transpose()?;

    // With the columns last, neighbours share their position in a byte, and are decoded as one vector.
    let weights = b.indexed(&[blocks, block.into(), columns], |at| {
        let (number, column) = (at[0], at[2]);
        let zero = match zeros {
            Some(zeros) if float_zeros.is_some() => Expr::read(zeros, [column, number]),
            Some(zeros) => code(|byte| Expr::read(zeros, [column, byte]), bits, number),
            None => Expr::from(f64::from(1 << (bits - 1))),
        };
        let code = code(|byte| Expr::read(codes, [column, number, byte]), bits, at[1]);
        (code.cast(wide) - zero.cast(wide)) * Expr::read(scales, [column, number]).cast(wide)
    })?;
    let weights = b.view(weights, &[depth, columns], |at| vec![at[0].floor_div(block), at[0].modulo(block), at[1]])?;
    let mut y = product(b, [x, weights], [false; 2])?;
    if let Some(bias) = bias {
        let bias = broadcast_to(b, bias, &b.shape(y))?;
        y = b.map([y, bias], |[y, bias]| y + bias.cast(wide))?;
    }
    b.cast(y, dtype)
}

/// The magnitudes of bitsandbytes' 4-bit floats, whose highest bit is a sign.
const FP4: [f64; 8] = [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];
/// Its quantiles of the normal distribution.
const NF4: [f64; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

/// The codes are one stream, high half of a byte first, so a block may hold parts of two columns.
pub fn matmul_bnb4(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, codes, scales] = node.inputs()?;
    let (depth, columns) = (Dim::fixed(size(node, "K", 0, None)?), Dim::fixed(size(node, "N", 0, None)?));
    let (block, dtype) = (size(node, "block_size", 16, None)?, same_type(b, x, [scales])?);
    if b.dtype(codes) != DType::U8 || !node.flag_or("transB", true)? {
        return Err(node.error("the weights must be u8, and transposed"));
    }
    node.ignore("training_mode");
    let levels = match node.int("quant_type")?.ok_or_else(|| node.missing("quant_type"))? {
        0 => [FP4, FP4.map(|level| -level)].concat(),
        1 => NF4.into(),
        other => return Err(node.error(format!("attribute \"quant_type\" must be 0 or 1, but it is {other}"))),
    };
    let (wide, count) = (working_type(dtype), depth * columns);
    let levels = Tensor::from_scalars(wide, vec![16], levels.into_iter().map(|level| Scalar::from_f64(wide, level)))?;
    let (levels, codes) = (b.constant(levels), b.reshape(codes, &[count.ceil_div(2)])?);
    let scales = b.reshape(scales, &[count.ceil_div(block)])?;
    let weights = b.indexed(&[depth, columns], |at| {
        let number = at[1] * depth + at[0];
        let byte = Expr::read(codes, [number.floor_div(2)]);
        let code = code(|_| byte.clone(), 4, Dim::ONE - number.modulo(2)).cast(DType::I64);
        Expr::read(levels, [code]) * Expr::read(scales, [number.floor_div(block)]).cast(wide)
    })?;
    let y = product(b, [x, weights], [false; 2])?;
    b.cast(y, dtype)
}

pub fn gather_block_quantized(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([codes, indices, scales], zeros) = (node.inputs()?, node.optional(3));
    let (code_type, dtype, mut table) = (same_type(b, codes, zeros)?, b.dtype(scales), shape_of_rank(b, codes, 1)?);
    let axis = |name, default| node.resolve_axis(node.int(name)?.unwrap_or(default), table.len());
    let (gathered, blocked, last) = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?, table.len() - 1);
    // Only u8 elements hold several codes.
    let bits = bits(node).map(|bits| if code_type == DType::U8 { bits } else { 8 })?;
    table[last] = table[last] * (8 / bits);
    if bits < 8 && (gathered == last || blocked != last) {
        return Err(node.error("packed bytes must be quantised along the last axis, and gathered along another"));
    }
    if !b.dtype(indices).is_signed() || !dtype.is_float() {
        return Err(node.error("the indices must be signed integers, and the scales floats"));
    }
    let block = match size(node, "block_size", 0, Some(128))? {
        0 => table[blocked].max(1),
        block => block.into(),
    };
    let by_block = replaced(&table, blocked, table[blocked].ceil_div(block));
    let scales = broadcast_to(b, scales, &by_block)?;
    let zeros_shape = replaced(&by_block, last, (by_block[last] * bits).ceil_div(8));
    let zeros = zeros.map(|zeros| b.reshape(zeros, &zeros_shape)).transpose()?;

    let (picks, size) = (b.shape(indices), table[gathered]);
    let rest = gathered + picks.len();
    b.indexed(&[&table[..gathered], &picks, &table[gathered + 1..]].concat(), |at| {
        let row = Expr::read(indices, at[gathered..rest].to_vec()).cast(DType::I64);
        let row = row.less(0.0).select(&row + size, &row);
        let is_inside = Expr::from(Dim::ZERO).less_or_equal(&row) & row.less(size);
        let at = [&at[..gathered], &[Dim::ZERO], &at[rest..]].concat();
        let in_blocks = replaced(&at, blocked, at[blocked].floor_div(block));
        let row_in_blocks = if gathered == blocked { &row / block } else { row.clone() };
        let read = |x, at: &[Dim], row: &Expr| {
            let at: Vec<Position> = at.iter().copied().map(Position::Dim).collect();
            Expr::read_or(x, replaced(&at, gathered, row.clone().into()), Scalar::from_i128(DType::U8, 0))
        };
        let number = |x, at: &[Dim], row: &Expr| match bits {
            8 => read(x, at, row).cast(DType::F32),
            _ => code(|byte| read(x, &replaced(at, last, byte), row), bits, at[last]).cast(DType::F32),
        };
        let middle = if code_type == DType::U8 { f64::from(1 << (bits - 1)) } else { 0.0 };
        let zero = zeros.map_or(middle.into(), |zeros| number(zeros, &in_blocks, &row_in_blocks));
        let value = (number(codes, &at, &row) - zero) * read(scales, &in_blocks, &row_in_blocks).cast(DType::F32);
        is_inside.select(value, 0.0).cast(dtype)
    })
}
