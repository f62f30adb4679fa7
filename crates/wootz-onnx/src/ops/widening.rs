//! The element types in which operators compute.

use wootz_graph::{Builder, DType, Result, ValueId};

/// The type in which several steps on `dtype` are computed, so that narrow floats round only once.
pub fn working_type(dtype: DType) -> DType {
    if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype }
}

/// `x` in its [`working_type`].
pub fn widen(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    b.cast(x, working_type(b.dtype(x)))
}

/// Refuses operands of different element types, which widening would hide.
pub fn same_type(b: &Builder, first: ValueId, others: impl IntoIterator<Item = ValueId>) -> Result<DType> {
    match others.into_iter().find(|&other| b.dtype(other) != b.dtype(first)) {
        Some(other) => {
            let [first, other] = [first, other].map(|value| b.type_text(value));
            Err(b.error(format!("the inputs must have one element type, but they are {first} and {other}")))
        }
        None => Ok(b.dtype(first)),
    }
}
