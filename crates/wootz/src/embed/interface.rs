//! A model's signature in words that are safe to put in C or Rust source.
//!
//! Invariants: an identifier is a word of ours, an underscore, and then only ASCII letters, digits and underscores, so
//! it is never a keyword. No two are equal. A description cannot end or open a comment, a line or a code span.

use std::{collections::HashSet, path::Path};

use wootz_abi::descriptor::{Descriptor, Dimension, TensorInfo};

use crate::Error;

const MAX_NAME_BYTES: usize = 64;
/// What follows the model's name in the identifiers that a header's functions use, and so no parameter may hide.
const ENDINGS: &str =
    "options sizes run_with describe bind call wootz_run wootz_tensor wootz_output wootz_arguments wootz_context";

/// A compiled model, as generated source presents it.
pub struct Interface<'a> {
    /// What its symbols start with.
    pub name: &'a str,
    pub descriptor: &'a Descriptor,
    /// An identifier for each of the descriptor's symbols.
    pub dimensions: Vec<String>,
    pub inputs: Vec<Operand<'a>>,
    pub outputs: Vec<Operand<'a>>,
}

/// An input or output.
pub struct Operand<'a> {
    pub info: &'a TensorInfo,
    /// The identifiers of its elements, of its shape, and of the room for it.
    pub data: String,
    pub shape: String,
    pub capacity: String,
    /// Its name and type in the model, for a comment.
    pub description: String,
}

impl<'a> Interface<'a> {
    pub fn new(name: &'a str, descriptor: &'a Descriptor) -> Self {
        let mut taken: HashSet<String> = ENDINGS.split(' ').map(|ending| format!("{name}_{ending}")).collect();
        let mut identifier = |role: &str, text: &str| {
            let plain = format!("{role}_{}", words(text).unwrap_or("unnamed".into()).to_ascii_lowercase());
            let mut candidates = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}_{number}")));
            candidates.find(|candidate| taken.insert(candidate.clone())).expect("the numbers do not run out")
        };
        let dimensions: Vec<String> = descriptor.symbols.iter().map(|symbol| identifier("dim", symbol)).collect();
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Symbol(index) => dimensions[*index].clone(),
            Dimension::Computed(text) => escaped(text),
        };
        let mut operand = |role: &str, info: &'a TensorInfo| {
            let sizes = Vec::from_iter(info.shape.iter().map(size)).join(", ");
            let description = format!("{}, {}[{sizes}]", quoted(&info.name), info.dtype);
            let data = identifier(role, &info.name);
            let [shape, capacity] = ["shape", "capacity"].map(|part| identifier(part, &data));
            Operand { info, data, shape, capacity, description }
        };
        let inputs = descriptor.inputs.iter().map(|info| operand("in", info)).collect();
        let outputs = descriptor.outputs.iter().map(|info| operand("out", info)).collect();
        Interface { name, descriptor, dimensions, inputs, outputs }
    }

    /// The dimensions of `operand` as expressions with commas between them, unless the model computes one.
    pub fn sizes(&self, operand: &Operand) -> Option<String> {
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Some(size.to_string()),
            Dimension::Symbol(index) => Some(self.dimensions[*index].clone()),
            Dimension::Computed(_) => None,
        };
        Some(operand.info.shape.iter().map(size).collect::<Option<Vec<_>>>()?.join(", "))
    }
}

/// A name from the model, for a comment.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", escaped(name))
}

/// Writes each byte that could mean something to a compiler as `%` and two hexadecimal digits.
fn escaped(text: &str) -> String {
    let (mut result, mut previous) = (String::new(), 0);
    for byte in text.bytes() {
        let makes_delimiter = matches!(&[previous, byte], b"/*" | b"*/");
        match !makes_delimiter && (byte.is_ascii_alphanumeric() || b" _.,:;+-*/=#()[]".contains(&byte)) {
            true => result.push(byte.into()),
            false => result += &format!("%{byte:02X}"),
        }
        previous = byte;
    }
    result
}

/// The first runs of ASCII letters and digits in `text`, with one underscore between them.
fn words(text: &str) -> Option<String> {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty());
    let mut joined = Vec::from_iter(runs).join("_");
    joined.truncate(MAX_NAME_BYTES);
    (!joined.is_empty()).then(|| joined.trim_end_matches('_').into())
}

/// Refuses a name that cannot start a model's symbols.
pub fn checked_name(name: &str) -> Result<String, Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let why = if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        "a name is an ASCII letter, and then letters, digits and underscores"
    } else if name.rsplit('_').next().is_some_and(|last| last.eq_ignore_ascii_case("wootz")) {
        "its symbols could clash with those of wootz"
    } else {
        return Ok(name.into());
    };
    Err(Error::new(format_args!("cannot name a model {name:?}: {why}")))
}

/// The name of a model that has been given none: `digits` for `digits.o` or `libdigits.a`.
pub(super) fn name_after(output: &Path) -> String {
    let stem = output.file_stem().unwrap_or_default().to_string_lossy();
    let is_archive = output.extension().is_some_and(|extension| extension == "a");
    let name = words(stem.strip_prefix("lib").filter(|_| is_archive).unwrap_or(&stem)).unwrap_or("model".into());
    let mut candidates = [name.clone(), format!("model_{name}")].into_iter();
    candidates.find(|name| checked_name(name).is_ok()).unwrap_or("model".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_a_valid_name() {
        let files = ["a/libdigits.a", "library.o", "my-model.v2.o", "3d.o", "é.o", "libwootz.a"];
        let names = ["digits", "library", "my_model_v2", "model_3d", "model", "model"];
        assert_eq!(files.map(|file| name_after(Path::new(file))), names);
    }

    #[test]
    fn a_description_keeps_what_is_harmless() {
        assert_eq!(quoted("/layer.0/out:1 2*n"), r#""/layer.0/out:1 2*n""#);
        assert_eq!(quoted("*/*\n\\??/`\"é"), r#""*%2F%2A%0A%5C%3F%3F/%60%22%C3%A9""#);
    }
}
