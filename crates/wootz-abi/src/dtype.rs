//! Element types.

use core::fmt;

/// The type of a tensor's elements.
///
/// Types of fewer than 8 bits exist only inside a model. There an element takes a byte: an integer as the `i8` or
/// `u8` of the same value, and a float as its code in the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum DType {
    /// One byte: zero is false, anything else true.
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    /// A power of two. There is no sign and no zero.
    F8E8M0,
    I4,
    U4,
    I2,
    U2,
    F4E2M1,
    F6E2M3,
    F6E3M2,
}

impl DType {
    /// Every element type.
    #[rustfmt::skip]
    pub const ALL: &[DType] = {
        use DType::*;
        &[
            Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64,
            F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0,
            I4, U4, I2, U2, F4E2M1, F6E2M3, F6E3M2,
        ]
    };

    /// The types that a model's inputs and outputs may have: those of 8 bits or more.
    pub const PASSABLE: &[DType] = Self::ALL.split_at(Self::I4 as usize).0;

    /// The short name used in messages and text forms, such as `f32`.
    #[rustfmt::skip]
    pub const fn name(self) -> &'static str {
        [
            "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64",
            "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0",
            "i4", "u4", "i2", "u2", "f4e2m1", "f6e2m3", "f6e3m2",
        ][self as usize]
    }

    /// The width of a value. A bool counts as 8 bits.
    pub const fn bits(self) -> usize {
        use DType::*;
        match self {
            I2 | U2 => 2,
            I4 | U4 | F4E2M1 => 4,
            F6E2M3 | F6E3M2 => 6,
            Bool | I8 | U8 | F8E4M3FN | F8E4M3FNUZ | F8E5M2 | F8E5M2FNUZ | F8E8M0 => 8,
            I16 | U16 | F16 | BF16 => 16,
            I32 | U32 | F32 => 32,
            I64 | U64 | F64 => 64,
        }
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        use DType::*;
        !self.is_signed() && !matches!(self, Bool | U2 | U4 | U8 | U16 | U32 | U64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is a signed or unsigned integer type; `bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
