//! Remembers which f32 tensors are dequantised bytes, so that the operators which read them can use the bytes.
//!
//! That is how a model in QDQ form, whose layers are written in floats, comes to run in integers.

use std::cell::RefCell;
use std::collections::HashMap;

use wootz_graph::index::{self, axes, compose};
use wootz_graph::{Builder, DType, Dim, Op, Result, Tensor, ValueId};

use super::quantize::Quantization;

/// The most products of two differences of bytes whose sum is sure to fit an i32.
pub const MAX_TERMS: i64 = i32::MAX as i64 / (255 * 255);
/// How far behind a value its constants are sought.
const MAX_DEPTH: usize = 6;

/// Bytes, and what they stand for.
#[derive(Clone, Copy)]
pub struct Coded {
    pub codes: ValueId,
    pub quantization: Quantization,
}

/// The decoded tensors of one graph.
#[derive(Clone, Default)]
pub struct Codebook(RefCell<HashMap<ValueId, Coded>>);

impl Codebook {
    /// The numbers that `coded` stands for, in f32.
    pub fn decode(&self, b: &mut Builder, mut coded: Coded) -> Result<ValueId> {
        let dtype = b.dtype(coded.codes);
        if !matches!(dtype, DType::I8 | DType::U8) || dtype != b.dtype(coded.quantization.zero) {
            return coded.quantization.decode(b, coded.codes);
        }
        // Products need u8. If every other reader takes those too, the signed codes are never stored.
        if !is_weight(b, coded.codes) {
            coded = coded.recoded(b, DType::U8)?;
        }
        let numbers = coded.quantization.decode(b, coded.codes)?;
        self.0.borrow_mut().insert(numbers, coded);
        Ok(numbers)
    }

    /// The bytes behind `numbers`, if that is a decoded tensor or a view of one.
    pub fn find(&self, b: &mut Builder, numbers: ValueId) -> Result<Option<Coded>> {
        let (mut source, mut views) = (numbers, Vec::new());
        while !self.0.borrow().contains_key(&source) {
            let node = &b.graph()[source];
            let Op::View(index) = &node.op else { return Ok(None) };
            views.push((node.ty.shape.clone(), index.clone()));
            source = node.operands[0];
        }
        let coded = self.0.borrow()[&source];
        views.iter().try_rfold(coded, |coded, (shape, index)| coded.viewed(b, shape, index)).map(Some)
    }

    /// The bytes behind both operands of a product, if the second is a weight.
    pub fn factors(&self, b: &mut Builder, [x, w]: [ValueId; 2]) -> Result<Option<[Coded; 2]>> {
        let both = self.find(b, x)?.zip(self.find(b, w)?);
        Ok(both.filter(|(_, w)| is_weight(b, w.codes)).map(Into::into))
    }
}

impl Coded {
    /// The same numbers, with codes of the byte type `dtype`.
    pub fn recoded(self, b: &mut Builder, dtype: DType) -> Result<Coded> {
        let zero = shifted_to(b, self.quantization.zero, dtype)?;
        Ok(Coded { codes: shifted_to(b, self.codes, dtype)?, quantization: Quantization { zero, ..self.quantization } })
    }

    /// The view of this `shape` and `index`. The scale and zero point keep only the axes along which they change.
    fn viewed(self, b: &mut Builder, shape: &[Dim], index: &[Dim]) -> Result<Coded> {
        let whole = b.shape(self.codes);
        let mut follow = |parameter: ValueId| {
            if b.rank(parameter) == 0 {
                return Ok(parameter);
            }
            let index = compose(&index::broadcast(&b.shape(parameter), &whole), index);
            let size = |(axis, &size)| if index.iter().any(|at| at.has_var(axis)) { size } else { Dim::ONE };
            b.view(parameter, &shape.iter().enumerate().map(size).collect::<Vec<_>>(), |_| index.clone())
        };
        let quantization =
            Quantization { scale: follow(self.quantization.scale)?, zero: follow(self.quantization.zero)? };
        Ok(Coded { codes: b.view(self.codes, shape, |_| index.into())?, quantization })
    }

    /// With the last two axes swapped if `transposed`, and with parameters of the codes' rank or of none.
    pub fn as_matrices(self, b: &mut Builder, transposed: bool) -> Result<Coded> {
        let mut shape = b.shape(self.codes);
        let last_two = shape.len() - 2..;
        let turn = |list: &mut [Dim]| list[last_two.clone()].rotate_left(transposed.into());
        turn(&mut shape);
        let mut index = axes(&shape);
        turn(&mut index);
        self.viewed(b, &shape, &index)
    }

    /// Whether the scale or the zero point may change along `axis`.
    pub fn varies_along(self, b: &Builder, axis: usize) -> bool {
        let from_end = b.rank(self.codes) - 1 - axis;
        let varies = |parameter| b.shape(parameter).iter().nth_back(from_end).is_some_and(|&size| size != Dim::ONE);
        varies(self.quantization.scale) || varies(self.quantization.zero)
    }

    /// The scale and zero point, if there is one of each, and decoding keeps the codes apart and in order.
    pub fn fixed_steps(self, b: &Builder) -> Option<[f64; 2]> {
        let Quantization { scale, zero } = self.quantization;
        let number = |x| b.as_constant(x).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.get(0).to_f64());
        let scale = number(scale).filter(|value| b.dtype(scale) == DType::F32 && (1e-30..1e30).contains(value))?;
        Some([scale, number(zero)?])
    }

    /// The result of quantising the numbers again with `output`, if that changes nothing but the codes' type.
    pub fn unchanged_by(self, b: &mut Builder, output: Quantization) -> Result<Option<ValueId>> {
        let dtype = b.dtype(output.zero);
        let (Some(steps), DType::I8 | DType::U8) = (self.fixed_steps(b), dtype) else { return Ok(None) };
        let again = Coded { quantization: output, ..self }.fixed_steps(b);
        let offset = |dtype: DType| if dtype.is_signed() { 128.0 } else { 0.0 };
        let is_same = again.is_some_and(|[scale, zero]| {
            scale == steps[0] && zero + offset(dtype) == steps[1] + offset(b.dtype(self.codes))
        });
        is_same.then(|| shifted_to(b, self.codes, dtype)).transpose()
    }
}

/// Whether a sum of this many products of codes, less their zero points, cannot overflow.
pub fn fits_i32(terms: Dim) -> bool {
    terms.provably_le(MAX_TERMS.into())
}

/// Whether `x` is plainly made from constants alone.
fn is_weight(b: &Builder, x: ValueId) -> bool {
    let mut pending = vec![x];
    for _ in 0..MAX_DEPTH {
        let nodes = || pending.iter().map(|&value| &b.graph()[value]);
        if !nodes().all(|node| matches!(node.op, Op::Constant(_) | Op::View(_) | Op::Map(_))) {
            return false;
        }
        pending = nodes().flat_map(|node| node.operands.clone()).collect();
    }
    pending.is_empty()
}

/// The bytes `x` as the byte type `dtype`: 128 more as u8 than as i8, which keeps the differences between them.
pub fn shifted_to(b: &mut Builder, x: ValueId, dtype: DType) -> Result<ValueId> {
    let (node, own) = (b.graph()[x].clone(), b.dtype(x));
    match &node.op {
        _ if own == dtype => Ok(x),
        Op::Constant(tensor) => {
            let bytes: Vec<u8> = tensor.bytes().iter().map(|byte| byte ^ 0x80).collect();
            Ok(b.constant(Tensor::new(dtype, tensor.shape().into(), bytes)?))
        }
        // Beneath a view, the shift can join the kernel that makes the codes, or cancel an earlier one.
        Op::View(index) if !matches!(b.graph()[node.operands[0]].op, Op::View(_)) => {
            let source = shifted_to(b, node.operands[0], dtype)?;
            b.view(source, &node.ty.shape, |_| index.clone())
        }
        &Op::Concat(axis) if node.operands.iter().all(|&part| matches!(b.graph()[part].op, Op::Map(_))) => {
            let parts = node.operands.iter().map(|&part| shifted_to(b, part, dtype)).collect::<Result<Vec<_>>>()?;
            b.concat(&parts, axis)
        }
        _ => {
            if let (Op::Map(_), &[source]) = (&node.op, &node.operands[..])
                && b.dtype(source) == dtype
            {
                let shifted = flip_sign(b, source, own)?;
                if b.graph()[shifted].op == node.op {
                    return Ok(source);
                }
            }
            flip_sign(b, x, dtype)
        }
    }
}

fn flip_sign(b: &mut Builder, x: ValueId, dtype: DType) -> Result<ValueId> {
    b.map([x], |[x]| (x.cast(DType::U8) ^ 128.0).cast(dtype))
}
