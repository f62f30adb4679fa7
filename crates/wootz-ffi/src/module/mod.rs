//! Loads shared libraries as modules: wootz's own, C libraries written for tvm-ffi, and TVM's kernels.
//!
//! Invariants: no code of a library runs before its file has been accepted. A library stays loaded while anything
//! points into it: ours go with their last function, unless they have returned a weight, and others never go.

mod aligned;
mod backend;
mod channel;
mod imports;
mod loader;
mod model;
mod preface;
pub(crate) mod survey;

use crate::{Error, ErrorChannel, Function, FunctionLookup, Module, Result, Tensor, dynamic::Handle};
use std::{
    ffi::c_void,
    path::Path,
    ptr::{self, NonNull},
    sync::Arc,
};
use survey::Origin;

struct Library {
    handle: Arc<Handle>,
    kind: Kind,
}

enum Kind {
    /// With the model's entry, unless it holds only linked parameters.
    Wootz(Option<Function>),
    Tvm,
    Other,
}

impl Module {
    /// Loads a shared library, in which the symbol `__tvm_ffi_NAME` is the function `NAME`.
    ///
    /// It is native code: load only files that you would trust as programs, and give its functions no read-only
    /// tensor to write to. A compiled model's external functions are taken from the registry now.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Library::load(path)
            .map(Self::new)
            .map_err(|error| error.context(format_args!("cannot load {}", path.display())))
    }

    /// The address of any symbol of a loaded library, such as a function for [`Function::from_classic`].
    /// It is valid while the module lives.
    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        self.downcast_ref::<Library>()?.handle.symbol(name)
    }
}

impl Library {
    fn load(path: &Path) -> Result<Self> {
        let survey = survey::survey(path)?;
        Error::set_default_channel(ErrorChannel::TVM_FFI);
        let handle = loader::open(path, &survey)?;
        let kind = match survey.origin {
            Origin::Wootz(descriptor) => Kind::Wootz(model::entry(&handle, *descriptor)?),
            Origin::Tvm => Kind::Tvm,
            Origin::Other => Kind::Other,
        };
        backend::fill_slots(&handle, &survey.slots);
        Ok(Self { handle, kind })
    }
}

impl FunctionLookup for Library {
    fn lookup(&self, name: &str) -> Result<Option<Function>> {
        // These, such as `__tvm_ffi__library_ctx`, are data.
        let is_data = name.starts_with("_library_");
        // SAFETY: the name promises a packed function, which takes a null handle, and the owner keeps it loaded.
        let function = unsafe {
            let entry = self.handle.function(&format!("__tvm_ffi_{name}")).filter(|_| !is_data);
            let Some(entry) = entry else { return Ok(None) };
            Function::from_raw(entry, ptr::null_mut(), self.handle.clone())
        };
        Ok(Some(match (&self.kind, name) {
            (Kind::Wootz(Some(main)), "main") => main.clone(),
            (Kind::Wootz(_), "weight") => read_only(function),
            (Kind::Tvm, _) => aligned::with_aligned_tensors(function),
            _ => function,
        }))
    }
}

/// Marks the tensor that `function` returns as read-only, which the C layout has no place for.
fn read_only(function: Function) -> Function {
    Function::from_packed(move |args| {
        let tensor: Tensor = function.call(args)?.get()?;
        // SAFETY: the owner is the tensor that is described.
        unsafe { Tensor::from_raw(tensor.view().as_raw(), true, tensor.clone()) }.map(Into::into)
    })
}
