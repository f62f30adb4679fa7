//! Matrix products of quantised operands.
//!
//! Invariant: bytes are contracted as u8 on the left and i8 on the right, in i32, so weights stay small. The zero
//! points follow as corrections: `Σ (x - zx)(w - zw) = Σ x w - zw Σ x - zx Σ (w - zw)`, which holds when sums wrap.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, ValueId};

use super::coded::{fits_i32, shifted_to};
use super::matmul::product;
use super::operands::{broadcast_to, shape_of_rank};
use super::quantize::{Quantization, along, fit_to_range, is_zero, nearest_codes, or_zero};
use super::widening::same_type;
use crate::node::Node;

/// The type of `codes`, which must be 8-bit integers, as `zero` must.
pub fn byte_type(b: &Builder, codes: ValueId, zero: Option<ValueId>) -> Result<DType> {
    match same_type(b, codes, zero)? {
        dtype @ (DType::I8 | DType::U8) => Ok(dtype),
        _ => Err(b.error(format!("the factors must be i8 or u8, but one is {}", b.type_text(codes)))),
    }
}

/// The i32 sums of `codes` along `axis`, which stays.
pub fn sum_codes(b: &mut Builder, codes: ValueId, axis: usize) -> Result<ValueId> {
    let mut shape = b.shape(codes);
    let count = std::mem::replace(&mut shape[axis], Dim::ONE);
    // With the cast inside, folding makes no wide copy of a weight.
    b.indexed_reduce(&shape, Reduce::Sum, &[count], |at, summed| {
        Expr::read(codes, [&at[..axis], summed, &at[axis + 1..]].concat()).cast(DType::I32)
    })
}

/// As [`sum_codes`], of the codes less `zero`, which is constant along `axis`.
pub fn sum_centred(b: &mut Builder, codes: ValueId, zero: ValueId, axis: usize) -> Result<ValueId> {
    let (sums, count) = (sum_codes(b, codes, axis)?, Expr::from(b.shape(codes)[axis]).cast(DType::I32));
    b.map([sums, zero], |[sum, zero]| sum - zero.cast(DType::I32) * count)
}

/// `y - zero * sums`, in i32.
pub fn corrected(b: &mut Builder, y: ValueId, zero: ValueId, sums: ValueId) -> Result<ValueId> {
    // Apart, the product is made once for each row or column where it can be.
    let offsets = b.map([zero, sums], |[zero, sum]| zero.cast(DType::I32) * sum)?;
    b.map([y, offsets], |[y, offset]| y - offset)
}

/// The codes for `sums`, of which one counts `unit`.
pub fn requantize(b: &mut Builder, sums: ValueId, unit: ValueId, output: Quantization) -> Result<ValueId> {
    let gain = b.map([unit, output.scale], |[unit, scale]| unit / scale.cast(DType::F32))?;
    let steps = b.map([sums, gain], |[sum, gain]| sum.cast(DType::F32) * gain)?;
    nearest_codes(b, steps, output.zero, true)
}

/// What one counts in a sum of products of codes with these scales.
pub fn unit_of(b: &mut Builder, scales: [ValueId; 2]) -> Result<ValueId> {
    b.map(scales, |[lhs, rhs]| lhs.cast(DType::F32) * rhs.cast(DType::F32))
}

/// The operands of a product. A vector has become a matrix of one row or column.
struct Factors {
    codes: [ValueId; 2],
    were_vectors: [bool; 2],
}

impl Factors {
    fn new(b: &mut Builder, mut codes: [ValueId; 2]) -> Result<Factors> {
        let were_vectors = codes.map(|codes| b.rank(codes) == 1);
        for side in 0..2 {
            let mut shape = shape_of_rank(b, codes[side], 1)?;
            if were_vectors[side] {
                shape.insert(side, Dim::ONE);
                codes[side] = b.reshape(codes[side], &shape)?;
            }
        }
        Ok(Factors { codes, were_vectors })
    }

    fn inner_axis(&self, b: &Builder, side: usize) -> usize {
        b.rank(self.codes[side]) - 1 - side
    }

    /// A scale or zero point for the left operand's rows or the right one's columns, made to broadcast.
    fn spread(&self, b: &mut Builder, side: usize, parameter: ValueId) -> Result<ValueId> {
        let mut shape = b.shape(self.codes[side]);
        if b.rank(parameter) < 2 {
            return along(b, parameter, &shape, shape.len() - 2 + side);
        }
        shape[self.inner_axis(b, side)] = Dim::ONE;
        broadcast_to(b, parameter, &shape)
    }

    fn unit(&self, b: &mut Builder, scales: [ValueId; 2]) -> Result<ValueId> {
        let scales = [self.spread(b, 0, scales[0])?, self.spread(b, 1, scales[1])?];
        unit_of(b, scales)
    }

    /// The product of the codes less their zero points.
    fn sums(&self, b: &mut Builder, zeros: [Option<ValueId>; 2]) -> Result<ValueId> {
        let mut operand = |side: usize, dtype: DType| -> Result<_> {
            let zero = or_zero(b, zeros[side], byte_type(b, self.codes[side], zeros[side])?);
            let zero = shifted_to(b, zero, dtype)?;
            Ok((shifted_to(b, self.codes[side], dtype)?, self.spread(b, side, zero)?))
        };
        let ((lhs, lhs_zero), (rhs, rhs_zero)) = (operand(0, DType::U8)?, operand(1, DType::I8)?);
        let mut y = product(b, [lhs, rhs], [false; 2])?;
        if !is_zero(b, rhs_zero) {
            let sums = sum_codes(b, lhs, self.inner_axis(b, 0))?;
            y = corrected(b, y, rhs_zero, sums)?;
        }
        if !is_zero(b, lhs_zero) {
            let sums = sum_centred(b, rhs, rhs_zero, self.inner_axis(b, 1))?;
            y = corrected(b, y, lhs_zero, sums)?;
        }
        Ok(y)
    }

    /// As `sums`, in f32, for 8-bit floats.
    fn float_sums(&self, b: &mut Builder, zeros: [ValueId; 2]) -> Result<ValueId> {
        let mut centred = |side: usize| {
            same_type(b, self.codes[side], [zeros[side]])?;
            let zero = self.spread(b, side, zeros[side])?;
            b.map([self.codes[side], zero], |[code, zero]| code.cast(DType::F32) - zero.cast(DType::F32))
        };
        let operands = [centred(0)?, centred(1)?];
        product(b, operands, [false; 2])
    }

    /// The product `y` without the axes that vectors were given.
    fn finish(&self, b: &mut Builder, y: ValueId) -> Result<ValueId> {
        let mut shape = b.shape(y);
        let matrix = shape.split_off(shape.len() - 2);
        shape.extend((0..2).filter(|&side| !self.were_vectors[side]).map(|side| matrix[side]));
        b.reshape(y, &shape)
    }
}

pub fn matmul_integer(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let factors = Factors::new(b, node.inputs()?)?;
    let y = factors.sums(b, [node.optional(2), node.optional(3)])?;
    factors.finish(b, y)
}

pub fn qlinear_matmul(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [lhs, lhs_scale, lhs_zero, rhs, rhs_scale, rhs_zero] = node.inputs()?;
    let (factors, zeros) = (Factors::new(b, [lhs, rhs])?, [lhs_zero, rhs_zero]);
    let has_floats = b.dtype(lhs).is_float() || b.dtype(rhs).is_float();
    let sums = if has_floats { factors.float_sums(b, zeros)? } else { factors.sums(b, zeros.map(Some))? };
    let (unit, output) =
        (factors.unit(b, [lhs_scale, rhs_scale])?, Quantization::per_tensor(b, node, 6, b.dtype(lhs))?);
    let y = requantize(b, sums, unit, output)?;
    factors.finish(b, y)
}

/// The product of the numbers that `codes` stand for, plus `bias`, in f32.
pub fn product_as_floats(
    b: &mut Builder,
    codes: [ValueId; 2],
    scales: [ValueId; 2],
    zeros: [Option<ValueId>; 2],
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let factors = Factors::new(b, codes)?;
    let (sums, unit) = (factors.sums(b, zeros)?, factors.unit(b, scales)?);
    let mut y = b.map([sums, unit], |[sum, unit]| sum.cast(DType::F32) * unit)?;
    if let Some(bias) = bias {
        let bias = broadcast_to(b, bias, &b.shape(y))?;
        y = b.map([y, bias], |[y, bias]| y + bias.cast(DType::F32))?;
    }
    factors.finish(b, y)
}

/// The f32 product of `operands`, from their codes, if they are dequantised bytes whose scales can wait for the sum.
pub fn multiply_codes(
    b: &mut Builder,
    node: &Node,
    operands: [ValueId; 2],
    transposed: [bool; 2],
) -> Result<Option<ValueId>> {
    let are_matrices = operands.iter().all(|&operand| b.rank(operand) >= 2);
    let Some([x, w]) = node.codebook().factors(b, operands)?.filter(|_| are_matrices) else { return Ok(None) };
    let (x, w) = (x.as_matrices(b, transposed[0])?, w.as_matrices(b, transposed[1])?);
    let inner = [b.rank(x.codes) - 1, b.rank(w.codes) - 2];
    if x.varies_along(b, inner[0]) || w.varies_along(b, inner[1]) || !fits_i32(b.shape(w.codes)[inner[1]]) {
        return Ok(None);
    }
    let (scales, zeros) = ([x, w].map(|x| x.quantization.scale), [x, w].map(|x| Some(x.quantization.zero)));
    product_as_floats(b, [x.codes, w.codes], scales, zeros, None).map(Some)
}

pub fn matmul_integer_to_float(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [lhs, rhs, lhs_scale, rhs_scale] = node.inputs()?;
    let zeros = [node.optional(4), node.optional(5)];
    let y = product_as_floats(b, [lhs, rhs], [lhs_scale, rhs_scale], zeros, node.optional(6))?;
    b.cast(y, b.dtype(lhs_scale))
}

pub fn dynamic_quantize_matmul(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, rhs, rhs_scale] = node.inputs()?;
    let zero = or_zero(b, node.optional(3), b.dtype(rhs));
    dynamic_product(b, x, rhs, Quantization { scale: rhs_scale, zero }, node.optional(4))
}

/// Quantises the floats `x`, multiplies them by the `weights` that have these `columns`, and adds `bias`.
pub fn dynamic_product(
    b: &mut Builder,
    x: ValueId,
    weights: ValueId,
    columns: Quantization,
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let (codes, rows) = fit_to_range(b, x)?;
    let y =
        product_as_floats(b, [codes, weights], [rows.scale, columns.scale], [rows.zero, columns.zero].map(Some), bias)?;
    b.cast(y, b.dtype(x))
}

pub fn qgemm(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [lhs, lhs_scale, lhs_zero, rhs, rhs_scale, rhs_zero] = node.inputs()?;
    let mut matrix = |x, name| b.transpose(x, if node.flag_or(name, false)? { &[1, 0] } else { &[0, 1] });
    let codes = [matrix(lhs, "transA")?, matrix(rhs, "transB")?];
    let (factors, alpha) = (Factors::new(b, codes)?, node.float_or("alpha", 1.0)?);
    let mut sums = factors.sums(b, [Some(lhs_zero), Some(rhs_zero)])?;
    if let Some(bias) = node.optional(6) {
        let bias = broadcast_to(b, bias, &b.shape(sums))?;
        sums = b.map([sums, bias], |[sum, bias]| sum + bias)?;
    }
    let lhs_scale = b.map([lhs_scale], |[scale]| scale * alpha)?;
    let unit = factors.unit(b, [lhs_scale, rhs_scale])?;
    if node.optional(7).is_none() {
        return b.map([sums, unit], |[sum, unit]| sum.cast(DType::F32) * unit);
    }
    let output = Quantization::per_tensor(b, node, 7, b.dtype(lhs))?;
    requantize(b, sums, unit, output)
}
