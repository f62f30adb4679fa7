//! Makes sparse tensors dense, within a bound that keeps a small file from filling the memory.

use std::cell::Cell;

use wootz_graph::{Error, Result, Tensor};

use crate::proto::{SparseTensorProto, TensorProto};
use crate::scope::Context;
use crate::tensor;

/// Each stored element may stand for this many.
pub const ELEMENTS_PER_VALUE: usize = 1000;

/// Beyond that, the sparse tensors of one model share this many bytes.
pub const SPARE_BYTES: usize = 256 << 20;

/// How much of [`SPARE_BYTES`] is used.
#[derive(Default)]
pub struct Allowance(Cell<usize>);

pub fn name(proto: &SparseTensorProto) -> &str {
    proto.values.as_ref().map_or("", |values| &values.name)
}

/// The tensor that is zero wherever `proto` gives no value.
pub fn load(proto: &SparseTensorProto, context: &Context) -> Result<Tensor> {
    let part = |part: &Option<TensorProto>, what: &str| match part {
        Some(part) => tensor::load(part, &context.model.folder),
        None => Err(Error(format!("the sparse tensor has no {what}"))),
    };
    let values = part(&proto.values, "values")?;
    tensor::check_rank(proto.dims.len())?;
    let shape: Option<Vec<usize>> = proto.dims.iter().map(|&size| size.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| Error(format!("the shape {:?} has a negative size", proto.dims)))?;
    let (len, width) = (shape.iter().copied().fold(1, usize::saturating_mul), values.dtype().size());

    let spent = &context.sparse_allowance.0;
    let excess = len.saturating_sub(values.len().saturating_mul(ELEMENTS_PER_VALUE)).saturating_mul(width);
    if excess > SPARE_BYTES - spent.get() {
        return Err(Error(format!(
            "a sparse tensor of shape {shape:?} with {} values is too large: past {ELEMENTS_PER_VALUE} elements \
             for each value, a model's sparse tensors may fill {} MiB at most",
            values.len(),
            SPARE_BYTES >> 20
        )));
    }
    spent.set(spent.get() + excess);

    let mut bytes = vec![0; len * width];
    if !values.is_empty() {
        let indices = part(&proto.indices, "indices")?;
        // An index is a row-major position, or a position along each axis.
        let extents = match *indices.shape() {
            [count] if count == values.len() && indices.dtype().is_integer() => &[len][..],
            [count, rank] if (count, rank) == (values.len(), shape.len()) && indices.dtype().is_integer() => &shape,
            _ => {
                let (count, given) = (values.len(), format!("{}{:?}", indices.dtype(), indices.shape()));
                return Err(Error(format!("{given} cannot be the indices of {count} values in shape {shape:?}")));
            }
        };
        for (number, value) in values.bytes().chunks(width).enumerate() {
            let position = extents.iter().enumerate().try_fold(0, |outer, (axis, &extent)| {
                let at = usize::try_from(indices.get(number * extents.len() + axis).to_i128()).ok();
                at.filter(|&at| at < extent).and_then(|at| extent.checked_mul(outer)?.checked_add(at))
            });
            let position = position.ok_or_else(|| Error(format!("sparse value {number} lies outside {shape:?}")))?;
            bytes[position * width..][..width].copy_from_slice(value);
        }
    }
    Tensor::new(values.dtype(), shape, bytes)
}
