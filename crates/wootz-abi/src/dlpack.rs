//! DLPack's tensor, laid out as in `dlpack.h`.

use crate::DType;
use core::{ffi::c_void, fmt, ptr};

/// Where a tensor's memory is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDevice {
    /// The kind of device.
    pub device_type: i32,
    /// Which device of that kind.
    pub device_id: i32,
}

impl DLDevice {
    /// Ordinary memory.
    pub const CPU: Self = Self { device_type: 1, device_id: 0 };
}

/// An element type as DLPack spells it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDataType {
    /// 0 int, 1 uint, 2 float, 4 bfloat, 6 bool, 10 to 14 the 8-bit floats.
    pub code: u8,
    /// Bits per lane.
    pub bits: u8,
    /// 1, except for vector elements.
    pub lanes: u16,
}

/// DLPack would pack the types of fewer than 8 bits, so those are described as the bytes that hold them.
impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::I2 | DType::I4 | DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0,
            DType::U2 | DType::U4 | DType::U8 | DType::U16 | DType::U32 | DType::U64 => 1,
            DType::F4E2M1 | DType::F6E2M3 | DType::F6E3M2 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            DType::F8E4M3FN => 10,
            DType::F8E4M3FNUZ => 11,
            DType::F8E5M2 => 12,
            DType::F8E5M2FNUZ => 13,
            DType::F8E8M0 => 14,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

impl DLDataType {
    /// The same type, if wootz has it.
    pub fn to_dtype(self) -> Option<DType> {
        DType::PASSABLE.iter().copied().find(|&dtype| Self::from(dtype) == self)
    }
}

impl fmt::Display for DLDataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_dtype() {
            Some(dtype) => f.write_str(dtype.name()),
            None => write!(f, "(DLPack code {}, bits {}, lanes {})", self.code, self.bits, self.lanes),
        }
    }
}

/// A borrowed tensor.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLTensor {
    /// The first element is `byte_offset` bytes from here.
    pub data: *mut c_void,
    /// Where `data` is.
    pub device: DLDevice,
    /// The rank.
    pub ndim: i32,
    /// The element type.
    pub dtype: DLDataType,
    /// `ndim` dimensions.
    pub shape: *mut i64,
    /// `ndim` strides, in elements, or null for contiguous row-major data.
    pub strides: *mut i64,
    /// See `data`.
    pub byte_offset: u64,
}

impl DLTensor {
    /// A contiguous row-major tensor in ordinary memory.
    pub fn contiguous(data: *mut c_void, dtype: DType, ndim: i32, shape: *mut i64) -> Self {
        Self { data, device: DLDevice::CPU, ndim, dtype: dtype.into(), shape, strides: ptr::null_mut(), byte_offset: 0 }
    }
}
