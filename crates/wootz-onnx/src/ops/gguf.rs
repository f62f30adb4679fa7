//! The block formats of GGUF files, for `DequantizePacked`. Each is a formula for element `j` of a block.
//!
//! Invariant: a formula reads only the bytes of its own block.

use wootz_graph::{Builder, DType, Dim, Expr, Result, ValueId, index};

use super::quantize::{real_type, stated_type};
use crate::node::Node;
use crate::tensor;

/// A format's elements per block, its bytes per block, and its formula.
type Format = (i64, i64, fn(Block, Dim) -> Expr);

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q4_0", (32, 18, |x, j| x.half(0) * real(x.planes(2, 4, 16, j) - 8.0))),
    ("gguf:q4_1", (32, 20, |x, j| x.half(0) * real(x.planes(4, 4, 16, j)) + x.half(2))),
    ("gguf:q5_0", (32, 22, |x, j| x.half(0) * real(five_bits(x, 2, j) - 16.0))),
    ("gguf:q5_1", (32, 24, |x, j| x.half(0) * real(five_bits(x, 4, j)) + x.half(2))),
    ("gguf:q8_0", (32, 34, |x, j| x.half(0) * x.signed(j + 2))),
    ("gguf:q8_1", (32, 36, |x, j| x.half(0) * x.signed(j + 4))),
    ("gguf:q2_k", (256, 84, q2_k)),
    ("gguf:q3_k", (256, 110, q3_k)),
    ("gguf:q4_k", (256, 144, |x, j| with_six_bit_scales(x, j, x.planes(16, 4, 32, j)))),
    ("gguf:q5_k", (256, 176, |x, j| with_six_bit_scales(x, j, x.planes(48, 4, 32, j) + x.planes(16, 1, 32, j) * 16.0))),
    ("gguf:q6_k", (256, 210, q6_k)),
    ("gguf:q8_k", (256, 292, |x, j| x.integer(0, 4).reinterpret(DType::F32) * x.signed(j + 4))),
    ("gguf:iq4_nl", (32, 18, |x, j| x.half(0) * uneven_level(x.planes(2, 4, 16, j)))),
    ("gguf:iq4_xs", (256, 136, iq4_xs)),
    ("gguf:tq1_0", (256, 54, tq1_0)),
    ("gguf:tq2_0", (256, 66, |x, j| x.half(64) * real(x.planes(0, 2, 32, j) - 1.0))),
    ("gguf:mxfp4", (32, 17, mxfp4)),
    ("gguf:nvfp4", (64, 36, nvfp4)),
    ("gguf:q1_0", (128, 18, |x, j| x.half(0) * real(x.planes(2, 1, 1, j) * 2.0 - 1.0))),
    ("gguf:q2_0", (64, 18, |x, j| x.half(0) * real(x.planes(2, 2, 1, j) - 1.0))),
];

pub fn dequantize_packed(b: &mut Builder, node: &Node) -> Result<ValueId> {
    node.claim("format").filter(|format| !format.s.is_empty()).ok_or_else(|| node.missing("format"))?;
    let (x, (elements, size, element)) = (node.input(0)?, node.choice("format", FORMATS)?);
    let dtype = stated_type(node, "output_dtype")?.unwrap_or(DType::F32);
    let dtype = real_type(node, dtype, "the output's type")?;
    let shape = node.ints("shape")?.ok_or_else(|| node.missing("shape"))?;
    tensor::check_rank(shape.len()).map_err(|why| node.error(why))?;
    let fits = shape.iter().try_fold(size, |count, &size| count.checked_mul(size.max(1)).filter(|_| size >= 0));
    if fits.is_none() || shape.last().is_none_or(|last| last % elements != 0) {
        return Err(node.error(format!("the shape {shape:?} cannot be made of rows of {elements}-element blocks")));
    }
    if b.dtype(x) != DType::U8 || b.rank(x) != 1 {
        return Err(node.error(format!("the input must be a list of bytes, but it is {}", b.type_text(x))));
    }
    let shape: Vec<Dim> = shape.iter().copied().map(Dim::fixed).collect();
    let count = index::volume(&shape).floor_div(elements);
    b.require_equal(b.shape(x)[0], count * size, "the number of bytes does not suit the shape and the format")?;
    let y = b.indexed(&[count, elements.into()], |at| element(Block { x, start: at[0] * size }, at[1]).cast(dtype))?;
    b.reshape(y, &shape)
}

/// The bytes of one block. Integers come as i32, and numbers as f32.
#[derive(Clone, Copy)]
struct Block {
    x: ValueId,
    start: Dim,
}

impl Block {
    fn byte(self, offset: impl Into<Dim>) -> Expr {
        Expr::read(self.x, [self.start + offset]).cast(DType::I32)
    }

    fn signed(self, offset: Dim) -> Expr {
        real(self.byte(offset).cast(DType::I8))
    }

    fn integer(self, offset: i64, size: i64) -> Expr {
        (1..size).fold(self.byte(offset), |low, byte| low | (self.byte(offset + byte) << (8 * byte) as f64))
    }

    fn half(self, offset: i64) -> Expr {
        real(self.integer(offset, 2).cast(DType::U16).reinterpret(DType::F16))
    }

    /// Code `j` of a run in which each `width` bytes hold `width` codes in their lowest `bits`, then the next, and so on.
    fn planes(self, offset: i64, bits: i64, width: i64, j: Dim) -> Expr {
        let byte = self.byte(j.floor_div(width * 8 / bits) * width + j.modulo(width) + offset);
        (byte >> whole(j.floor_div(width).modulo(8 / bits) * bits)) & f64::from((1 << bits) - 1)
    }
}

fn real(x: Expr) -> Expr {
    x.cast(DType::F32)
}

fn whole(x: Dim) -> Expr {
    Expr::from(x).cast(DType::I32)
}

/// Four bytes of fifth bits from `offset` on, and then the other bits.
fn five_bits(x: Block, offset: i64, j: Dim) -> Expr {
    x.planes(offset + 4, 4, 16, j) + x.planes(offset, 1, 1, j) * 16.0
}

fn q2_k(x: Block, j: Dim) -> Expr {
    let pair = x.byte(j.floor_div(16));
    x.half(80) * real(&pair & 15.0) * real(x.planes(16, 2, 32, j)) - x.half(82) * real(pair >> 4.0)
}

fn q3_k(x: Block, j: Dim) -> Expr {
    let part = j.floor_div(16);
    let scale = x.planes(96, 4, 8, part) + x.planes(104, 2, 4, part) * 16.0 - 32.0;
    x.half(108) * real(scale) * real(x.planes(32, 2, 32, j) + x.planes(0, 1, 32, j) * 4.0 - 4.0)
}

/// Four parts have a scale and an offset in the low bits of eight bytes. The other four have theirs split between
/// the top bits of those bytes and the halves of four more.
fn with_six_bit_scales(x: Block, j: Dim, code: Expr) -> Expr {
    let part = j.floor_div(32).modulo(4);
    let six_bits = |which: i64| {
        let byte = x.byte(part + 4 + 4 * which);
        let split = x.planes(12, 4, 4, part + 4 * which) + (&byte >> 6.0) * 16.0;
        real(Expr::from(j).less(128.0).select(byte & 63.0, split))
    };
    x.half(0) * six_bits(0) * real(code) - x.half(2) * six_bits(1)
}

fn q6_k(x: Block, j: Dim) -> Expr {
    x.half(208) * x.signed(j.floor_div(16) + 192) * real(x.planes(0, 4, 64, j) + x.planes(128, 2, 32, j) * 16.0 - 32.0)
}

/// What a 4-bit code of the IQ4 formats stands for.
fn uneven_level(code: Expr) -> Expr {
    let levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113].map(f64::from);
    let steps = (1..).zip(levels.windows(2)).map(|(from, pair)| (Expr::from(f64::from(from)), pair[1] - pair[0]));
    let first = real(levels[0].into());
    steps.fold(first, |level, (from, step)| level + real(from.less_or_equal(&code)) * step)
}

fn iq4_xs(x: Block, j: Dim) -> Expr {
    let part = j.floor_div(32);
    let scale = x.planes(4, 4, 1, part) + x.planes(2, 2, 1, part) * 16.0 - 32.0;
    x.half(0) * real(scale) * uneven_level(x.planes(8, 4, 16, j))
}

/// A byte is a fraction of 256 whose ternary digits are codes. Runs of 32, 16 and 4 bytes hold them in planes.
fn tq1_0(x: Block, j: Dim) -> Expr {
    let digit = |offset: i64, width: i64, j: Dim| {
        let shifted = x.byte(j.modulo(width) + offset) * whole(3.into()).pow(whole(j.floor_div(width).max(0)));
        ((shifted & 255.0) * 3.0) >> 8.0
    };
    let is_before = |end: f64| Expr::from(j).less(end);
    let later = is_before(240.0).select(digit(32, 16, j - 160), digit(48, 4, j - 240));
    x.half(52) * real(is_before(160.0).select(digit(0, 32, j), later) - 1.0)
}

fn four_bit_float(code: Expr) -> Expr {
    real(code.cast(DType::U4).reinterpret(DType::F4E2M1))
}

/// The scale is 2 to the power of its byte less 127. Its two factors are normal f32 numbers even at the extremes.
fn mxfp4(x: Block, j: Dim) -> Expr {
    let power = |exponent: Expr| ((exponent + 63.0) << 23.0).reinterpret(DType::F32);
    let half = x.byte(0) >> 1.0;
    four_bit_float(x.planes(1, 4, 16, j)) * power(&half + 1.0) * power(x.byte(0) - half)
}

/// The scale is an `f8e4m3fn` whose sign is ignored, and in which the code 127 stands for zero.
fn nvfp4(x: Block, j: Dim) -> Expr {
    let code = x.byte(j.floor_div(16));
    let exponent = (&code >> 3.0) & 15.0;
    let in_1024ths = ((&code & 7.0) + exponent.min(1.0) * 8.0) << exponent.max(1.0);
    real(code.equal(127.0).select(0.0, in_1024ths)) / 1024.0 * four_bit_float(x.planes(4, 4, 8, j))
}
