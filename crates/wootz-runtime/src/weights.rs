//! Reads the weights that are linked into a library, where they lie.

use crate::{Error, TensorRef, library};
use std::{ffi::c_char, mem::MaybeUninit, path::Path, slice, sync::Arc};
use wootz_abi::LinkedWeight;
use wootz_ffi::dynamic::Handle;

type At = unsafe extern "C" fn(u64, *mut LinkedWeight) -> i32;
type Named = unsafe extern "C" fn(*const c_char, u64, *mut LinkedWeight) -> i32;

/// The weights of a compiled model, or of a library of linked parameters. They keep the library mapped.
#[derive(Clone, Debug)]
pub struct Weights {
    at: At,
    named: Named,
    _handle: Arc<Handle>,
}

/// One weight, in the library's read-only memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Weight<'a> {
    /// No other weight of the library has this name.
    pub name: &'a str,
    /// The data, aligned to 64 bytes. A packed weight has one axis; the descriptor has its shape in the model.
    pub tensor: TensorRef<'a>,
    /// Whether the elements are in a kernel's own layout, which may reorder, pad or transform them.
    pub packed: bool,
}

impl Weights {
    /// Loads the library at `path`. It is native code: load only files that you would trust as programs.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let weights = library::map(path).and_then(|(_, handle)| Self::of(handle));
        weights.map_err(|reason| Error::Load { path: path.into(), reason })
    }

    pub(crate) fn of(handle: Arc<Handle>) -> Result<Self, String> {
        // SAFETY: a library with a descriptor gives these the types in `wootz_model.h`, and `Self` keeps it loaded.
        let functions = unsafe { handle.function("wootz_weight_at").zip(handle.function("wootz_weight_named")) };
        let (at, named) =
            functions.ok_or("a model has been linked into it, but it is not a library compiled by wootz")?;
        Ok(Self { at, named, _handle: handle })
    }

    /// Every weight, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = Weight<'_>> {
        // SAFETY: the function only fills in the weight.
        (0..).map_while(|index| self.read(|weight| unsafe { (self.at)(index, weight) }))
    }

    /// The weight with this name.
    pub fn get(&self, name: &str) -> Option<Weight<'_>> {
        // SAFETY: the function reads the name's bytes, and fills in the weight.
        self.read(|weight| unsafe { (self.named)(name.as_ptr().cast(), name.len() as u64, weight) })
    }

    fn read(&self, find: impl FnOnce(*mut LinkedWeight) -> i32) -> Option<Weight<'_>> {
        let mut found = MaybeUninit::uninit();
        if find(found.as_mut_ptr()) != 0 {
            return None;
        }
        // SAFETY: on success the weight is filled in, with pointers to constants of the library, which `self` holds.
        unsafe {
            let LinkedWeight { name, name_length, bytes, packed, tensor } = found.assume_init();
            Some(Weight {
                name: str::from_utf8(slice::from_raw_parts(name.cast(), name_length as usize)).ok()?,
                tensor: TensorRef {
                    dtype: tensor.dtype.to_dtype()?,
                    shape: slice::from_raw_parts(tensor.shape.cast(), tensor.ndim as usize),
                    bytes: slice::from_raw_parts(tensor.data.cast(), bytes as usize),
                },
                packed: packed != 0,
            })
        }
    }
}
