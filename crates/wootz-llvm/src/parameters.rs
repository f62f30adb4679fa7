//! Turns tensors into linked constants, with the look-up of a compiled model and no model.
//!
//! Invariant: the data is copied once, straight into the output.

use crate::{Architecture, Error, codegen, link, lookup, placeholder::make_room, platform::Platform};
use std::io::{self, BufWriter, Write};
use wootz_abi::{
    ALIGNMENT, DType,
    descriptor::{DESCRIPTOR_SECTION, Descriptor, WEIGHTS_SECTION, WeightInfo},
};

/// Linkers put sections so named out of the way of 32-bit references, so that 2 GB is no limit.
const LARGE_SECTION: &str = ".lrodata.wootz.weights";
const CHUNK_BYTES: usize = 1 << 18;
const PAGE_BYTES: u64 = Platform::of(Architecture::HOST).page_bytes;

/// A contiguous tensor whose size in bytes, counting an empty axis as 1, fits an `i64`.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Parameter<'a> {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub bytes: &'a [u8],
}

/// What linked parameters are written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A shared library.
    Library,
    /// A position-independent object file.
    Object,
    /// LLVM IR.
    Llvm,
}

/// A file of linked parameters that only remains to be written.
pub struct ParameterFile<'a> {
    before: Vec<u8>,
    /// Each tensor's bytes, and how many zeros follow them.
    data: Vec<(&'a [u8], usize)>,
    is_text: bool,
    after: Vec<u8>,
}

impl<'a> ParameterFile<'a> {
    /// Makes everything that surrounds the data. The names must be distinct.
    pub fn new(parameters: impl IntoIterator<Item = Parameter<'a>>, form: Form) -> Result<Self, Error> {
        let (mut weights, mut data, mut size) = (Vec::new(), Vec::new(), 0);
        for Parameter { name, dtype, shape, bytes } in parameters {
            weights.push(WeightInfo::new(name, dtype, shape, size, bytes.len() as u64));
            let padded = bytes.len().next_multiple_of(ALIGNMENT);
            data.push((bytes, padded - bytes.len()));
            size += padded as u64;
        }
        // As in a model, the section is never empty, and an empty tensor's address is inside it.
        data.push((&[], ALIGNMENT));
        size += ALIGNMENT as u64;

        let mut descriptor = Descriptor::default();
        (descriptor.target, descriptor.weights) = (link::BASELINE.name.into(), weights);
        let encoded = descriptor.encode().ok_or_else(|| Error::Link("the tensors' names take 4 GiB or more".into()))?;
        let module = format!(
            "{}@wootz_descriptor = internal constant {}, section \"{DESCRIPTOR_SECTION}\", align 8\n\
             @llvm.used = appending global [1 x ptr] [ptr @wootz_descriptor], section \"llvm.metadata\"\n\
             @wootz_weights = internal constant",
            lookup::module(&descriptor.weights),
            lookup::byte_array(&encoded),
        );
        let object = |section: &str| {
            link::require_supported_host()?;
            let placeholder = format!("[1 x i8] c\"0\", section \"{section}\", code_model \"large\"");
            codegen::object(&format!("{module} {placeholder}, align {PAGE_BYTES}"), link::BASELINE, "")
        };
        let (before, after) = match form {
            Form::Library => make_room(link::link_lookup(&object(WEIGHTS_SECTION)?)?, WEIGHTS_SECTION, size)?,
            Form::Object => make_room(object(LARGE_SECTION)?, LARGE_SECTION, size)?,
            Form::Llvm => (format!("{module} [{size} x i8] c\"").into(), format!("\", align {ALIGNMENT}\n").into()),
        };
        Ok(Self { before, data, is_text: form == Form::Llvm, after })
    }

    /// Writes the whole file.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, out);
        out.write_all(&self.before)?;
        for bytes in self.data.iter().flat_map(|&(bytes, zeros)| [bytes, &[0; ALIGNMENT][..zeros]]) {
            if self.is_text {
                bytes.chunks(CHUNK_BYTES).try_for_each(|chunk| out.write_all(lookup::escaped(chunk).as_flattened()))?;
            } else {
                out.write_all(bytes)?;
            }
        }
        out.write_all(&self.after)?;
        out.flush()
    }
}
