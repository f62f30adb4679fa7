//! numpy's `.npz` format: a zip archive of `.npy` files, compressed or not.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufWriter, Cursor, Read, Write},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use wootz_graph::{DType, Tensor};
use zip::{CompressionMethod, ZipArchive, ZipWriter, read::ZipFile, write::SimpleFileOptions};

use super::{Members, npy};
use crate::terminal::tell;

pub fn read(bytes: &Bytes) -> Result<Members> {
    let mut archive = ZipArchive::new(Cursor::new(&bytes[..])).context("it is not a whole .npz archive")?;
    let mut members = Members::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let tensor = contents(&mut member, bytes).context("it is damaged").and_then(npy::read);
        members.push((name.strip_suffix(".npy").unwrap_or(&name).into(), tensor));
    }
    Ok(members)
}

/// A member that is not compressed is checked where it lies, and not copied.
fn contents(member: &mut ZipFile<'_, impl Read>, archive: &Bytes) -> Result<Bytes> {
    let Some(start) = member.data_start().filter(|_| member.compression() == CompressionMethod::Stored) else {
        let mut data = Vec::new();
        member.read_to_end(&mut data)?;
        return Ok(data.into());
    };
    let data = archive.get(start as usize..).and_then(|rest| rest.get(..member.compressed_size() as usize));
    let data = data.context("it is cut short")?;
    ensure!(crc32fast::hash(data) == member.crc32(), "its checksum is wrong");
    Ok(archive.slice_ref(data))
}

/// The same tensors give the same bytes. A name that comes again is the same output, and is saved once.
pub fn write(file: &mut File, tensors: &[(&str, Tensor)]) -> io::Result<()> {
    let mut archive = ZipWriter::new(BufWriter::new(file));
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
    let mut saved = HashSet::new();
    for (name, tensor) in tensors.iter().filter(|(name, _)| saved.insert(*name)) {
        archive.start_file(format!("{name}.npy"), options)?;
        let dtype = tensor.dtype();
        if dtype == DType::BF16 || dtype.is_float() && dtype.size() == 1 {
            tell("note", format_args!("output {name:?}: saved as f32, since numpy has no {dtype}"));
            let wide = Tensor::from_scalars(DType::F32, tensor.shape().into(), tensor.iter());
            npy::write(&mut archive, &wide.map_err(io::Error::other)?)?;
        } else {
            npy::write(&mut archive, tensor)?;
        }
    }
    archive.finish()?.flush()
}
