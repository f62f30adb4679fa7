//! Running totals, scatters and sorts, one line along the axis at a time.

use super::arithmetic::binary;
use crate::{Binary, DType, Op, Result, Scalar, Tensor};

/// The value of the sweep `op`, which has this `shape`.
pub(super) fn sweep(op: &Op, operands: &[&Tensor], dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
    let (&Op::Scan(_, axis) | &Op::Scatter(_, axis) | &Op::Sort { axis, .. }) = op else { unreachable!("a sweep") };
    let inner: usize = shape[axis + 1..].iter().product();
    let mut result = vec![Scalar::from_bits(dtype, 0); shape.iter().product()];
    for line in 0..result.len().checked_div(shape[axis]).unwrap_or(0) {
        let places = |size: usize| (0..size).map(move |k| (line / inner * size + k) * inner + line % inner);
        let read = |tensor: &&Tensor| places(tensor.shape()[axis]).map(|place| tensor.get(place)).collect();
        let elements = along_line(op, operands.iter().map(read).collect());
        places(shape[axis]).zip(elements).for_each(|(place, element)| result[place] = element);
    }
    Tensor::from_scalars(dtype, shape, result)
}

fn along_line(op: &Op, mut lines: Vec<Vec<Scalar>>) -> Vec<Scalar> {
    let mut line = lines.remove(0);
    match *op {
        Op::Scan(op, _) => {
            for k in 1..line.len() {
                let wide = super::node::accumulator(line[k].dtype());
                line[k] = binary(op.combiner(), line[k - 1].cast(wide), line[k].cast(wide));
            }
        }
        Op::Scatter(combine, _) => {
            for (position, &update) in lines[0].iter().zip(&lines[1]) {
                let Some(old) = usize::try_from(position.to_i128()).ok().and_then(|k| line.get_mut(k)) else {
                    continue;
                };
                *old = combine.map_or(update, |op| binary(op.combiner(), *old, update));
            }
        }
        Op::Sort { descending, .. } => {
            let is_less = |a: Scalar, b: Scalar| {
                binary(Binary::Less, a, b).bits() != 0 || (b.to_f64().is_nan() && !a.to_f64().is_nan())
            };
            let mut order: Vec<usize> = (0..line.len()).collect();
            order.sort_by(|&a, &b| {
                let ascending = is_less(line[b], line[a]).cmp(&is_less(line[a], line[b]));
                if descending { ascending.reverse() } else { ascending }
            });
            line = order.into_iter().map(|position| Scalar::from_i128(DType::I64, position as i128)).collect();
        }
        _ => unreachable!("a sweep"),
    }
    line
}
