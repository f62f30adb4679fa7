//! Conversions between element types. Each rounds once, whatever the two types are.

use wootz_graph::{Builder, DType, Expr, Minifloat, Result, Scalar, ValueId};

use super::widening::working_type;
use crate::node::Node;
use crate::tensor;

/// `x`, of type `from`, as the nearest value of `to`, ties to even. `f8e8m0` rounds up.
///
/// With `saturate`, whatever lies beyond the finite values of an 8-bit float becomes the nearest of them. Without, it
/// becomes infinity if there is one, and otherwise NaN. A float that becomes an integer, or a float of fewer than 8
/// bits, always saturates, and NaN gives 0. An integer that becomes an integer wraps.
pub fn nearest(x: Expr, from: DType, to: DType, saturate: bool) -> Expr {
    match Minifloat::of(to) {
        Some(layout) if saturate => {
            let largest = Scalar::from_bits(to, layout.largest as u64).to_f64();
            let wide = if from.is_float() { working_type(from) } else { DType::F32 };
            x.cast(wide).min(largest).max(-largest).cast(to)
        }
        _ if to == DType::F8E8M0 => power_of_two(x, ROUND_UP, saturate),
        _ if to.is_integer() && from.is_float() => x.round().cast(to),
        _ => x.cast(to),
    }
}

/// Added to the bits of an f64, this carries into the exponent unless the number is a power of two.
const ROUND_UP: u64 = (1 << 52) - 1;

/// The magnitude of `x` as an `f8e8m0`, which is its exponent once `carry` has been added to its bits.
fn power_of_two(x: Expr, carry: u64, saturate: bool) -> Expr {
    let (least, greatest) = (Scalar::lowest(DType::F8E8M0).to_f64(), Scalar::highest(DType::F8E8M0).to_f64());
    let size = x.cast(DType::F64).abs();
    let size = if saturate { size.max(least).min(greatest) } else { size };
    let exponent = (size.reinterpret(DType::U64) + Scalar::from_bits(DType::U64, carry)) >> 52.0;
    let is_inside = Expr::from(least).less_or_equal(&size) & size.less_or_equal(greatest);
    is_inside.select(exponent - (1023.0 - 127.0), 255.0).cast(DType::U8).reinterpret(DType::F8E8M0)
}

fn target(node: &Node) -> Result<DType> {
    tensor::dtype(node.int("to")?.ok_or_else(|| node.missing("to"))?).map_err(|why| node.error(why))
}

pub fn cast(b: &mut Builder, node: &Node) -> Result<ValueId> {
    convert(b, node, target(node)?)
}

pub fn cast_like(b: &mut Builder, node: &Node) -> Result<ValueId> {
    convert(b, node, b.dtype(node.input(1)?))
}

fn convert(b: &mut Builder, node: &Node, to: DType) -> Result<ValueId> {
    let (x, saturate) = (node.input(0)?, node.flag_or("saturate", true)?);
    let carry = node.choice("round_mode", &[("up", ROUND_UP), ("down", 0), ("nearest", 1 << 51)])?;
    let from = b.dtype(x);
    match to {
        _ if from == to || !to.is_float() || to.bits() != 8 => b.cast(x, to),
        DType::F8E8M0 => b.map([x], |[x]| power_of_two(x, carry, saturate)),
        // Until opset 24, an infinity does not saturate in these types.
        DType::F8E4M3FNUZ | DType::F8E5M2FNUZ if node.opset < 24 && from.is_float() => b.map([x], |[x]| {
            let is_infinite = x.cast(working_type(from)).abs().equal(f64::INFINITY);
            is_infinite.select(f64::NAN, nearest(x, from, to, saturate))
        }),
        _ => b.map([x], |[x]| nearest(x, from, to, saturate)),
    }
}

pub fn bit_cast(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let (x, to) = (node.input(0)?, target(node)?);
    if b.dtype(x).bits() != to.bits() {
        return Err(node.error(format!("cannot read {} as {to}: their elements differ in width", b.type_text(x))));
    }
    b.map([x], |[x]| x.reinterpret(to))
}
