//! Element types and tensor data, wherever a file keeps it. Raw and external data are not copied,
//! except that elements of fewer than 8 bits are unpacked.

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use wootz_graph::{DType, Error, Result, Scalar, Tensor};

use crate::file::{Folder, map};
use crate::foreign::failed_download;
use crate::proto::{DataLocation, TensorProto};

/// The most axes that a tensor may have. Index arithmetic grows faster than the rank.
pub const MAX_RANK: usize = 32;

/// `TensorProto.DataType` for each element type that wootz has.
pub const SUPPORTED: [(i64, DType); 25] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
    (17, DType::F8E4M3FN),
    (18, DType::F8E4M3FNUZ),
    (19, DType::F8E5M2),
    (20, DType::F8E5M2FNUZ),
    (21, DType::U4),
    (22, DType::I4),
    (23, DType::F4E2M1),
    (24, DType::F8E8M0),
    (25, DType::U2),
    (26, DType::I2),
    (27, DType::F6E2M3),
    (28, DType::F6E3M2),
];

/// The number, name and bits of the others. A string has no fixed size.
const UNSUPPORTED: [(i64, &str, u64); 3] = [(8, "string", 0), (14, "complex64", 64), (15, "complex128", 128)];

/// The name and bits of any element type.
pub fn describe(code: i64) -> (String, u64) {
    match (SUPPORTED.iter().find(|row| row.0 == code), UNSUPPORTED.iter().find(|row| row.0 == code)) {
        (Some((_, dtype)), _) => (dtype.to_string(), dtype.bits() as u64),
        (_, Some(&(_, name, bits))) => (name.into(), bits),
        _ => (format!("number {code}"), 0),
    }
}

/// The element type with ONNX's number `code`.
pub fn dtype(code: i64) -> Result<DType> {
    let row = SUPPORTED.iter().find(|row| row.0 == code);
    row.map(|row| row.1).ok_or_else(|| Error(format!("the element type {} is not supported", describe(code).0)))
}

/// Refuses a rank past the limit.
pub fn check_rank(rank: usize) -> Result<()> {
    match rank {
        ..=MAX_RANK => Ok(()),
        _ => Err(Error(format!("a tensor may have {MAX_RANK} axes at most, but this has {rank}"))),
    }
}

/// Reads a file that holds one `TensorProto`, and returns the tensor with its name, which may be empty.
pub fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    let file = map(path)?;
    let refusal = |why: &str| match failed_download(&file) {
        Some(cause) => Error(format!("{} is not an ONNX tensor: {cause}", path.display())),
        None => Error(format!("{} is not an ONNX tensor, or is cut short: {why}", path.display())),
    };
    let proto = TensorProto::decode(file.clone()).map_err(|why| refusal(&why.to_string()))?;
    if proto.data_type == 0 {
        return Err(refusal("it names no element type"));
    }
    let tensor = load(&proto, &Folder::of(path)).map_err(|why| Error(format!("{}: {why}", path.display())))?;
    Ok((proto.name, tensor))
}

/// The tensor that `proto` describes. External data is sought in `folder`.
pub fn load(proto: &TensorProto, folder: &Folder) -> Result<Tensor> {
    let dtype = dtype(proto.data_type.into())?;
    check_rank(proto.dims.len())?;
    let Ok(shape) = proto.dims.iter().map(|&size| usize::try_from(size)).collect::<std::result::Result<Vec<_>, _>>()
    else {
        return Err(Error(format!("the shape {:?} has a negative size", proto.dims)));
    };
    let count = Tensor::byte_len(dtype, &shape)? / dtype.size();
    let mut width = dtype.bits();
    let bytes = if proto.data_location() == DataLocation::External {
        let needed = count.saturating_mul(width).div_ceil(8);
        external_data(proto, needed, folder).map_err(|why| Error(format!("external data: {why}")))?
    } else if proto.raw_data.is_empty() {
        // Here, 6-bit elements alone are not packed.
        width = if width == 6 { 8 } else { width };
        typed_data(proto, dtype).into()
    } else {
        proto.raw_data.clone()
    };
    if dtype.bits() >= 8 {
        return Tensor::new(dtype, shape, bytes);
    }
    let needed = count.saturating_mul(width).div_ceil(8);
    if needed != bytes.len() {
        return Err(Error(format!("{dtype}{shape:?} needs {needed} bytes of data, but there are {}", bytes.len())));
    }
    Tensor::new(dtype, shape, unpacked(&bytes, dtype, width, count))
}

/// A byte for each of `count` elements, which take `width` bits each in `packed`, from the lowest bit on.
fn unpacked(packed: &[u8], dtype: DType, width: usize, count: usize) -> Vec<u8> {
    let element = |position: usize| {
        let (byte, shift) = (position * width / 8, position * width % 8);
        let pair = u16::from_le_bytes([packed[byte], packed.get(byte + 1).copied().unwrap_or(0)]);
        Scalar::from_bits(dtype, (pair >> shift).into()).bits() as u8
    };
    (0..count).map(element).collect()
}

/// Refuses a type that cannot be a model's input or output.
pub fn check_passable(dtype: DType) -> Result<()> {
    match DType::PASSABLE.contains(&dtype) {
        true => Ok(()),
        false => Err(Error(format!("the type {dtype} is supported only inside a model; cast it to 8 bits or more"))),
    }
}

fn external_data(proto: &TensorProto, needed: usize, folder: &Folder) -> Result<Bytes> {
    let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value[..]);
    let number = |key: &str, default: usize| match entry(key) {
        Some(text) => text.parse().map_err(|_| Error(format!("the {key} {text:?} is not a number of bytes"))),
        None => Ok(default),
    };
    let location = entry("location").ok_or_else(|| Error("no location is given".into()))?;
    folder.read(location, number("offset", 0)?, number("length", needed)?)
}

/// Narrow types are stored in wider fields, floats by their bits.
fn typed_data(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    let size = dtype.size();
    match dtype {
        DType::F32 => proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            proto.uint64_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect()
        }
        DType::Bool => proto.int32_data.iter().map(|&x| u8::from(x != 0)).collect(),
        _ => proto.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect(),
    }
}
