//! Reads and writes tensor files. What is read is little-endian and row-major, however it was saved.

mod npy;
mod npz;
mod params;

use std::{fs, io, path::Path};

use anyhow::{Context, Error, Result, bail};
use bytes::Bytes;
use safetensors::{Dtype, SafeTensors};
use wootz_graph::{DType, Tensor};

pub use npz::write as write_npz;

/// A member that cannot be read matters only to someone who needs it.
type Members = Vec<(String, Result<Tensor>)>;

pub enum Contents {
    One { name: Option<String>, tensor: Tensor },
    Archive(Members),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Onnx,
    Params,
}

impl Format {
    pub fn of(path: &Path) -> Result<Format> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Format::Npy,
            Some("npz") => Format::Npz,
            Some("safetensors") => Format::Safetensors,
            Some("pb") => Format::Onnx,
            Some("params") => Format::Params,
            _ => bail!("a tensor file's name must end in .npy, .npz, .safetensors, .params or .pb"),
        })
    }
}

pub fn read(path: &Path) -> Result<Contents> {
    let failure = || format!("cannot read {}", path.display());
    let format = Format::of(path).with_context(failure)?;
    if format == Format::Onnx {
        let (name, tensor) = wootz_onnx::read_tensor(path)?;
        return Ok(Contents::One { name: Some(name), tensor });
    }
    let bytes = contents(path).with_context(failure)?;
    let explain = |error| wootz_onnx::failed_download(&bytes).map_or(error, Error::msg).context(failure());
    let members = match format {
        Format::Npz => npz::read(&bytes),
        Format::Safetensors => read_safetensors(&bytes),
        Format::Params => params::read(bytes.clone()),
        _ => return Ok(Contents::One { name: None, tensor: npy::read(bytes.clone()).map_err(explain)? }),
    };
    let located = members.map_err(explain)?.into_iter().map(|(name, tensor)| {
        let tensor = tensor.with_context(|| format!("cannot read {name:?} from {}", path.display()));
        (name, tensor)
    });
    Ok(Contents::Archive(located.collect()))
}

/// Maps a regular file, so that tensors can be slices of it.
fn contents(path: &Path) -> io::Result<Bytes> {
    if !fs::metadata(path)?.is_file() {
        return fs::read(path).map(Bytes::from);
    }
    // SAFETY: as with a model's weights, the user does not change a file while a command is reading it.
    unsafe { memmap2::Mmap::map(&fs::File::open(path)?) }.map(Bytes::from_owner)
}

fn read_safetensors(bytes: &Bytes) -> Result<Members> {
    let file = SafeTensors::deserialize(bytes).context("it is not a whole safetensors file")?;
    let mut members = Members::new();
    for (name, view) in file.iter() {
        let tensor = |dtype| Ok(Tensor::new(dtype, view.shape().into(), bytes.slice_ref(view.data()))?);
        members.push((name.into(), safetensors_type(view.dtype()).and_then(tensor)));
    }
    members.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(members)
}

/// The format's names for types are ours in capitals, except that it leaves the `FN` off `F8_E4M3`.
fn safetensors_type(stored: Dtype) -> Result<DType> {
    let name = stored.to_string();
    let ours = if stored == Dtype::F8_E4M3 { "f8e4m3fn".into() } else { name.replace('_', "") };
    let dtype = DType::PASSABLE.iter().find(|dtype| dtype.name().eq_ignore_ascii_case(&ours));
    dtype.copied().with_context(|| format!("the type {name} is not supported"))
}
