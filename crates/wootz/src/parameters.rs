//! Links named tensors into a library, an object file or LLVM IR.
//!
//! Every byte comes back as it was given. The same tensors give the same file, in whatever order they were added.

use std::{collections::BTreeMap, fmt::Display, path::Path, slice};

use wootz_abi::{DLDevice, DLTensor};
use wootz_llvm::{Form, Parameter, ParameterFile};

use crate::{DType, Error, TensorRef, output::Destination};

/// Named tensors, borrowed until they are linked.
///
/// ```
/// use wootz::{Parameters, TensorRef, Weights};
/// # let folder = tempfile::tempdir()?;
/// # let output = folder.path().join("parameters.so");
///
/// let mut parameters = Parameters::new();
/// parameters.add("table", TensorRef::new(&[1u8, 2, 3], &[3]))?;
/// parameters.link(&output)?;
///
/// assert_eq!(Weights::load(&output)?.get("table").unwrap().tensor.bytes, [1, 2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Parameters<'a>(BTreeMap<String, Parameter<'a>>);

impl<'a> Parameters<'a> {
    /// No tensors yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, under a name that no other has.
    pub fn add(&mut self, name: &str, tensor: TensorRef<'a>) -> Result<(), Error> {
        let TensorRef { dtype, shape, bytes } = tensor;
        // The look-up would give it back as bytes.
        if !DType::PASSABLE.contains(&dtype) {
            return Err(refusal(name, format_args!("the type {dtype} is not supported")));
        }
        let needed = byte_size(name, dtype, shape)?;
        if needed != bytes.len() {
            return Err(refusal(name, format_args!("{dtype}{shape:?} takes {needed} bytes, but got {}", bytes.len())));
        }
        self.insert(name, dtype, shape, bytes)
    }

    /// Adds a DLPack tensor. It is refused unless it is contiguous, has one lane, and is in the CPU's memory.
    ///
    /// # Safety
    /// `shape`, and `strides` unless it is null, point to `ndim` numbers. If the tensor is accepted, its elements are
    /// readable and unchanged for `'a`.
    pub unsafe fn add_dlpack(&mut self, name: &str, tensor: &'a DLTensor) -> Result<(), Error> {
        let &DLTensor { data, device, ndim, dtype, shape, strides, byte_offset } = tensor;
        if device.device_type != DLDevice::CPU.device_type {
            return Err(refusal(name, format_args!("it is on device type {}, not the CPU", device.device_type)));
        }
        if dtype.lanes != 1 {
            return Err(refusal(name, format_args!("its elements have {} lanes, not 1", dtype.lanes)));
        }
        let dtype = dtype.to_dtype().ok_or_else(|| refusal(name, format_args!("the type {dtype} is not supported")))?;
        if ndim < 0 || (ndim > 0 && shape.is_null()) {
            return Err(refusal(name, "its rank is negative, or its shape is null"));
        }
        let per_axis = |array: *mut i64| match array.is_null() {
            true => &[][..],
            // SAFETY: the caller vouches for both arrays.
            false => unsafe { slice::from_raw_parts(array, ndim as usize) },
        };
        let (shape, strides) = (per_axis(shape), per_axis(strides));
        let sizes: Result<Vec<usize>, _> = shape.iter().map(|&size| size.try_into()).collect();
        let sizes = sizes.map_err(|_| refusal(name, format_args!("its shape {shape:?} has a negative size")))?;
        let length = byte_size(name, dtype, &sizes)?;
        if length == 0 {
            return self.insert(name, dtype, &sizes, &[]);
        }
        let mut expected = 1;
        for (&size, &stride) in shape.iter().zip(strides).rev() {
            if size != 1 && stride != expected {
                return Err(refusal(name, format_args!("it is not contiguous: shape {shape:?}, strides {strides:?}")));
            }
            expected *= size;
        }
        if data.is_null() {
            return Err(refusal(name, "its data is null"));
        }
        // SAFETY: the tensor is contiguous, so these are the elements that the caller vouches for.
        self.insert(name, dtype, &sizes, unsafe {
            slice::from_raw_parts(data.cast::<u8>().add(byte_offset as usize), length)
        })
    }

    fn insert(&mut self, name: &str, dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<(), Error> {
        if self.0.contains_key(name) {
            return Err(refusal(name, "another tensor has the same name"));
        }
        let shape = shape.iter().map(|&size| size as u64).collect();
        self.0.insert(name.into(), Parameter { name: name.into(), dtype, shape, bytes });
        Ok(())
    }

    /// Writes a shared library, an object file or LLVM IR, as `output` ends in `.so`, `.o` or `.ll`.
    ///
    /// `output` is replaced in one step, so a failure leaves an earlier file as it was.
    pub fn link(&self, output: impl AsRef<Path>) -> Result<(), Error> {
        let output = output.as_ref();
        let form = match output.extension().and_then(|extension| extension.to_str()) {
            Some("so") => Form::Library,
            Some("o") => Form::Object,
            Some("ll") => Form::Llvm,
            _ => return Err(Error::new(format_args!("{} must end in .so, .o or .ll", output.display()))),
        };
        let destination = Destination::new(output, &[])?;
        let file = ParameterFile::new(self.0.values().cloned(), form).map_err(Error::new)?;
        destination.replace(|out| file.write(out))
    }
}

impl std::fmt::Debug for Parameters<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Parameters").field(&self.0.keys()).finish()
    }
}

/// The strides have to fit an `i64` even if the tensor is empty.
fn byte_size(name: &str, dtype: DType, shape: &[usize]) -> Result<usize, Error> {
    match shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1))) {
        Some(bytes) if i64::try_from(bytes).is_ok() => Ok(if shape.contains(&0) { 0 } else { bytes }),
        _ => Err(refusal(name, format_args!("{dtype}{shape:?} is too large"))),
    }
}

fn refusal(name: &str, why: impl Display) -> Error {
    Error::new(format_args!("cannot link the tensor {name:?}: {why}"))
}
