//! Matches the tensors in the user's files with a model's inputs.
//!
//! Every input gets exactly one tensor. A conversion is announced, and never changes an integer.

use std::{
    collections::{HashMap, VecDeque},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use wootz::{DType, TensorInfo, TensorRef};
use wootz_graph::{Scalar, Tensor};

use crate::{
    files::{self, Contents},
    images::{Images, is_image},
    terminal::tell,
};

/// A `FILE` or `NAME=FILE` argument.
pub struct Source {
    pub name: Option<String>,
    pub path: PathBuf,
}

impl Source {
    /// Both names and paths may hold `=`, so the reading that leads to a file is taken.
    pub fn parse(argument: &Path, is_found: impl Fn(&Path) -> bool) -> Result<Source> {
        let bytes = argument.as_os_str().as_bytes();
        let splits = (0..bytes.len()).filter(|&at| bytes[at] == b'=').map(|at| Source {
            name: Some(String::from_utf8_lossy(&bytes[..at]).into()),
            path: OsStr::from_bytes(&bytes[at + 1..]).into(),
        });
        let mut readings = [Source { name: None, path: argument.into() }].into_iter().chain(splits);
        readings.find(|source| is_found(&source.path)).with_context(|| format!("{}: no such file", argument.display()))
    }

    pub fn parse_all(arguments: &[PathBuf]) -> Result<Vec<Source>> {
        arguments.iter().map(|argument| Source::parse(argument, Path::exists)).collect()
    }

    /// The file's only tensor, or else the one called `name`.
    pub fn read_one(&self, name: &str) -> Result<Tensor> {
        match files::read(&self.path)? {
            Contents::One { tensor, .. } => Ok(tensor),
            Contents::Archive(mut members) if members.len() == 1 => members.remove(0).1,
            Contents::Archive(members) => {
                let held = quoted(members.iter().map(|(held, _)| held));
                let member = members.into_iter().find(|(held, _)| held == name);
                member.with_context(|| format!("{} has no tensor {name:?}; it holds {held}", self.path.display()))?.1
            }
        }
    }
}

/// Lists names for a message.
pub fn quoted<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("{name:?}")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

pub fn borrow(tensors: &[Tensor]) -> Vec<TensorRef<'_>> {
    tensors.iter().map(view).collect()
}

pub fn view(tensor: &Tensor) -> TensorRef<'_> {
    TensorRef { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
}

/// An image is read only once its input is known, since that gives its shape.
enum Given<'a> {
    Tensor(Tensor),
    Image(&'a Path),
}

/// Returns a tensor for each of `inputs`. Those without a name fill, in order, the inputs that are left.
pub fn bind(inputs: &[TensorInfo], sources: &[Source], images: &Images) -> Result<Vec<Tensor>> {
    ensure!(
        *images == Images::default() || sources.iter().any(|source| is_image(&source.path)),
        "options for images are given, but no input is a .jpg, .jpeg or .png file"
    );
    let all = || quoted(inputs.iter().map(|input| &input.name));
    let is_input = |name: &str| inputs.iter().any(|input| input.name == name);
    let (mut named, mut unnamed) = (HashMap::new(), VecDeque::new());
    let mut give = |name: String, value| match named.insert(name.clone(), value) {
        Some(_) => Err(anyhow!("input {name:?} is given twice")),
        None => Ok(()),
    };
    for source in sources {
        let image = is_image(&source.path).then_some(Given::Image(&source.path));
        if let (None, Err(why)) = (&image, files::Format::of(&source.path)) {
            bail!("cannot read {}: {why}, and an image's in .jpg, .jpeg or .png", source.path.display());
        }
        if let Some(name) = &source.name {
            ensure!(is_input(name), "there is no input {name:?}; the inputs are {}", all());
            give(name.clone(), image.map_or_else(|| source.read_one(name).map(Given::Tensor), Ok)?)?;
            continue;
        }
        if let Some(image) = image {
            unnamed.push_back((&source.path, image));
            continue;
        }
        match files::read(&source.path)? {
            Contents::One { name: Some(name), tensor } if is_input(&name) => give(name, Given::Tensor(tensor))?,
            Contents::One { tensor, .. } => unnamed.push_back((&source.path, Given::Tensor(tensor))),
            Contents::Archive(members) => {
                // numpy's names for arrays that were saved without any.
                let numbered = members.iter().enumerate().all(|(at, (name, _))| *name == format!("arr_{at}"));
                let mut unused = Vec::new();
                for (name, tensor) in members {
                    match is_input(&name) {
                        true => give(name, Given::Tensor(tensor?))?,
                        false if numbered => unnamed.push_back((&source.path, Given::Tensor(tensor?))),
                        false => unused.push(name),
                    }
                }
                if !unused.is_empty() {
                    tell("note", format_args!("{}: no input is named {}", source.path.display(), quoted(&unused)));
                }
            }
        }
    }

    let (mut values, mut missing) = (Vec::new(), Vec::new());
    for input in inputs {
        match named.remove(&input.name).or_else(|| unnamed.pop_front().map(|(_, value)| value)) {
            Some(value) => values.push(value),
            None => missing.push(&input.name),
        }
    }
    ensure!(
        missing.is_empty(),
        "no value for input {}; give each as FILE or NAME=FILE, or all in one .npz",
        quoted(missing)
    );
    if let Some((path, _)) = unnamed.front() {
        bail!("no input is left for {}; the inputs are {}", path.display(), all());
    }
    let tensor = |(input, value): (&TensorInfo, _)| match value {
        Given::Tensor(tensor) => convert(&input.name, tensor, input.dtype),
        Given::Image(path) => images.read(path, input),
    };
    inputs.iter().zip(values).map(tensor).collect()
}

/// Gives `tensor` the type of the input `name`. Floats may be rounded; every other value must be kept exactly.
pub fn convert(name: &str, tensor: Tensor, to: DType) -> Result<Tensor> {
    let from = tensor.dtype();
    if from == to {
        return Ok(tensor);
    }
    let survives = |old: Scalar| {
        let new = old.cast(to);
        match from.is_float() && to.is_float() {
            true => new.to_f64().is_finite() == old.to_f64().is_finite(),
            false => new.to_i128() == old.to_i128() && new.to_f64() == old.to_f64(),
        }
    };
    if let Some(lost) = tensor.iter().find(|&old| !survives(old)) {
        let lost = crate::text::exact(lost);
        bail!("input {name:?} must be {to}, but its data is {from}, and {lost} cannot be converted");
    }
    tell("note", format_args!("input {name:?}: converted from {from} to {to}"));
    Ok(Tensor::from_scalars(to, tensor.shape().into(), tensor.iter())?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::*;

    fn converts(value: Scalar, to: DType) -> bool {
        convert("x", Tensor::from_scalars(value.dtype(), vec![], [value]).unwrap(), to).is_ok()
    }

    #[test]
    fn a_conversion_never_changes_an_integer() {
        for (from, value, to, allowed) in [
            (I32, -5, I64, true),
            (I64, 1 << 31, I32, false),
            (I64, -1, U64, false),
            (U64, u64::MAX.into(), I64, false),
            (I64, 1 << 24, F32, true),
            (I64, (1 << 24) + 1, F32, false),
            (I64, (1 << 53) + 1, F64, false),
            (I64, 1, Bool, true),
            (I64, 2, Bool, false),
        ] {
            assert_eq!(converts(Scalar::from_i128(from, value), to), allowed, "{from} {value} to {to}");
        }
    }

    #[test]
    fn a_float_may_be_rounded_but_not_truncated_or_overflowed() {
        for (value, to, allowed) in [
            (0.1, F32, true),
            (f64::NAN, F32, true),
            (1e300, F32, false),
            (3.0, I64, true),
            (2.5, I64, false),
            (f64::NAN, I64, false),
            (2f64.powi(63), I64, false),
        ] {
            assert_eq!(converts(Scalar::from_f64(F64, value), to), allowed, "{value} to {to}");
        }
    }
}
