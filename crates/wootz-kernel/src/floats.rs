//! Stores f32 values in 16 bits where that loses nothing.

use half::f16;
use wootz_graph::DType;

/// The smallest of bf16, f16 and f32 that holds all `values`. bf16 comes first, as any CPU widens it quickly.
pub fn narrowest(values: impl Iterator<Item = f32> + Clone) -> DType {
    if values.clone().all(|x| x.to_bits() as u16 == 0) {
        DType::BF16
    } else if values.into_iter().all(|x| f16::from_f32(x).to_f32().to_bits() == x.to_bits()) {
        DType::F16
    } else {
        DType::F32
    }
}

/// Appends `values` as `dtype`, which holds them.
pub fn push_as(dtype: DType, values: impl Iterator<Item = f32>, bytes: &mut Vec<u8>) {
    match dtype {
        DType::BF16 => values.for_each(|x| bytes.extend_from_slice(&((x.to_bits() >> 16) as u16).to_le_bytes())),
        DType::F16 => values.for_each(|x| bytes.extend_from_slice(&f16::from_f32(x).to_le_bytes())),
        _ => values.for_each(|x| bytes.extend_from_slice(&x.to_le_bytes())),
    }
}

/// Element `position` of `bytes`, which are of one of the three types.
#[inline]
pub fn float_at(dtype: DType, bytes: &[u8], position: usize) -> f32 {
    match dtype {
        DType::BF16 => f32::from_bits(u32::from(u16::from_le_bytes(bytes.as_chunks().0[position])) << 16),
        DType::F16 => f16::from_le_bytes(bytes.as_chunks().0[position]).to_f32(),
        _ => f32::from_le_bytes(bytes.as_chunks().0[position]),
    }
}
