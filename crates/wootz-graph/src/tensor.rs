//! Constant data: single elements and dense tensors.

use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Error, Result, minifloat};

/// One element, compared bit for bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The element stored as the low bits of `bits`.
    #[inline]
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        let unused = 64 - dtype.bits();
        let bits = match dtype {
            DType::Bool => u64::from(bits as u8 != 0),
            DType::I2 | DType::I4 => u64::from(((bits << unused) as i64 >> unused) as u8),
            _ => bits & (u64::MAX >> unused),
        };
        Scalar { dtype, bits }
    }

    /// `value` as `dtype`, converted as by [`Step::Cast`](crate::Step::Cast).
    #[inline]
    pub fn from_f64(dtype: DType, value: f64) -> Scalar {
        let bits = match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ if dtype.is_float() => minifloat::code(dtype, value),
            _ => (value as i128).clamp(Scalar::lowest(dtype).to_i128(), Scalar::highest(dtype).to_i128()) as u64,
        };
        Scalar::from_bits(dtype, bits)
    }

    /// `value` as `dtype`, converted as by [`Step::Cast`](crate::Step::Cast).
    pub fn from_i128(dtype: DType, value: i128) -> Scalar {
        match dtype {
            DType::Bool => Scalar::from_bits(dtype, u64::from(value != 0)),
            DType::F32 => Scalar::from_bits(dtype, (value as f32).to_bits().into()),
            DType::F64 => Scalar::from_f64(dtype, value as f64),
            _ if dtype.is_float() => {
                // Bits that f64 would round away become one sticky bit, so that rounding happens once.
                let low = if value.unsigned_abs() >> 53 == 0 { 0 } else { value & 0xfff };
                Scalar::from_f64(dtype, ((value - low) | (i128::from(low != 0) << 12)) as f64)
            }
            _ => Scalar::from_bits(dtype, value as u64),
        }
    }

    /// The least value of `dtype`: minus infinity for floats that have it.
    pub fn lowest(dtype: DType) -> Scalar {
        match dtype {
            _ if dtype.is_float() && dtype.size() == 1 => Scalar::from_bits(dtype, minifloat::extremes(dtype)[0]),
            _ if dtype.is_float() => Scalar::from_f64(dtype, f64::NEG_INFINITY),
            _ => Scalar::from_bits(dtype, u64::from(dtype.is_signed()) << (dtype.bits() - 1)),
        }
    }

    /// The greatest value of `dtype`: infinity for floats that have it.
    pub fn highest(dtype: DType) -> Scalar {
        match dtype {
            _ if dtype.is_float() && dtype.size() == 1 => Scalar::from_bits(dtype, minifloat::extremes(dtype)[1]),
            _ if dtype.is_float() => Scalar::from_f64(dtype, f64::INFINITY),
            _ => Scalar::from_bits(dtype, !Scalar::lowest(dtype).bits),
        }
    }

    /// The element's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The stored bits, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value as the nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).into(),
            DType::BF16 => bf16::from_bits(self.bits as u16).into(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            dtype if dtype.is_float() => minifloat::value(dtype, self.bits),
            _ => self.to_i128() as f64,
        }
    }

    /// The value as an integer; a float is truncated.
    pub fn to_i128(self) -> i128 {
        let unused = 64 - 8 * self.dtype.size();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed() => ((self.bits << unused) as i64 >> unused).into(),
            _ => self.bits.into(),
        }
    }

    /// The value converted as by [`Step::Cast`](crate::Step::Cast).
    #[inline]
    pub fn cast(self, to: DType) -> Scalar {
        match self.dtype {
            from if from == to => self,
            from if from.is_float() => Scalar::from_f64(to, self.to_f64()),
            _ => Scalar::from_i128(to, self.to_i128()),
        }
    }
}

/// Narrows so that a second rounding, to a 16-bit float, gives what one direct rounding would.
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value || value.is_nan() {
        return near;
    }
    f32::from_bits((near.to_bits() - u32::from(f64::from(near).abs() > value.abs())) | 1)
}

/// A dense row-major tensor. Its bytes are little-endian, shared between clones, and may be unaligned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Tensor {
    /// Wraps `bytes`, which must hold exactly the elements of `shape`.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: impl Into<Bytes>) -> Result<Tensor> {
        let bytes = bytes.into();
        let needed = Tensor::byte_len(dtype, &shape)?;
        if needed != bytes.len() {
            return Err(Error(format!("{dtype}{shape:?} needs {needed} bytes of data, but there are {}", bytes.len())));
        }
        Ok(Tensor { dtype, shape, bytes })
    }

    /// The bytes that `shape` needs. Its strides must fit i64 even if it is empty.
    pub fn byte_len(dtype: DType, shape: &[usize]) -> Result<usize> {
        match shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim.max(1))) {
            Some(size) if i64::try_from(size).is_ok() => Ok(if shape.contains(&0) { 0 } else { size }),
            _ => Err(Error(format!("a tensor of type {dtype}{shape:?} is too large"))),
        }
    }

    /// Collects `elements`, each cast to `dtype`.
    pub fn from_scalars(dtype: DType, shape: Vec<usize>, elements: impl IntoIterator<Item = Scalar>) -> Result<Tensor> {
        let stored = |element: Scalar| element.cast(dtype).bits.to_le_bytes().into_iter().take(dtype.size());
        Tensor::new(dtype, shape, elements.into_iter().flat_map(stored).collect::<Vec<u8>>())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The stored elements.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major position.
    #[inline]
    pub fn get(&self, position: usize) -> Scalar {
        let (size, mut bits) = (self.dtype.size(), [0; 8]);
        bits[..size].copy_from_slice(&self.bytes[position * size..][..size]);
        Scalar::from_bits(self.dtype, u64::from_le_bytes(bits))
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }
}

/// Only the ends of the data are hashed, so that a mapped weight is not read just to be looked up.
impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let sample = self.bytes.len().min(2048);
        (self.dtype, &self.shape, &self.bytes[..sample], &self.bytes[self.bytes.len() - sample..]).hash(state);
    }
}
