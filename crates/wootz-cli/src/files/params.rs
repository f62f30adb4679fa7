//! TVM's `.params` format: a list of names, then as many tensors. Nothing is allocated on a count's word alone.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use wootz::{DLDataType, DLDevice};
use wootz_graph::{DType, Tensor};

use super::Members;

const FILE_MAGIC: u64 = 0xF7E5_8D4F_0504_9CB7;
const TENSOR_MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;
/// How TVM spelled bool before DLPack had one. An element still takes a byte.
const ONE_BIT_BOOL: DLDataType = DLDataType { code: 1, bits: 1, lanes: 1 };

struct Reader(Bytes);

impl Reader {
    fn take(&mut self, length: u64) -> Result<Bytes> {
        ensure!(length <= self.0.len() as u64, "it is cut short");
        Ok(self.0.split_to(length as usize))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N as u64)?[..].try_into()?)
    }

    fn word(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Bytes that follow their number.
    fn counted(&mut self) -> Result<Bytes> {
        let length = self.word()?;
        self.take(length)
    }
}

pub fn read(bytes: Bytes) -> Result<Members> {
    let mut file = Reader(bytes);
    ensure!(file.word().ok() == Some(FILE_MAGIC), "it is not a TVM .params file");
    let (_reserved, count) = (file.word()?, file.word()?);
    let mut names = Vec::new();
    for _ in 0..count {
        names.push(String::from_utf8(file.counted()?.into()).context("a name in it is not UTF-8")?);
    }
    let tensors = file.word()?;
    ensure!(tensors == count, "it has {count} names, but {tensors} tensors");
    let mut members = Members::new();
    for name in names {
        let tensor = read_tensor(&mut file).with_context(|| format!("at the tensor {name:?}"))?;
        members.push((name, tensor));
    }
    ensure!(file.0.is_empty(), "{} bytes follow its last tensor", file.0.len());
    Ok(members)
}

/// The outer error is damage, after which nothing can be read. The inner one is this tensor's alone.
fn read_tensor(file: &mut Reader) -> Result<Result<Tensor>> {
    ensure!(file.word()? == TENSOR_MAGIC, "it is damaged");
    let _reserved = file.word()?;
    let (device_type, _device_id) = (i32::from_le_bytes(file.array()?), file.array::<4>()?);
    let rank = u32::from_le_bytes(file.array()?);
    let ([code, bits], lanes) = (file.array()?, u16::from_le_bytes(file.array()?));
    let shape = file.take(8 * u64::from(rank))?;
    let data = file.counted()?;
    let tensor = || {
        ensure!(device_type == DLDevice::CPU.device_type, "it is for device type {device_type}, not the CPU");
        ensure!(lanes == 1, "its elements have {lanes} lanes, not 1");
        let stored = DLDataType { code, bits, lanes };
        let dtype = if stored == ONE_BIT_BOOL { Some(DType::Bool) } else { stored.to_dtype() };
        let dtype = dtype.with_context(|| format!("the type {stored} is not supported"))?;
        let shape = shape.as_chunks().0.iter().map(|&size| usize::try_from(i64::from_le_bytes(size)));
        Ok(Tensor::new(dtype, shape.collect::<Result<_, _>>().ok().context("it has a negative size")?, data)?)
    };
    Ok(tensor())
}
