//! The `main` of a compiled model, with the two forms of its own packed call.
//!
//! It goes through `wootz_run`, so that each module has its own external functions, and the library's are untouched.

use super::loader::Handle;
use crate::{Arg, Array, DLTensor, DType, EnvFunc, Error, Function, RawValue, Result, Tensor, TensorView, Value};
use std::{
    ffi::{CStr, CString, c_void},
    mem::transmute,
    ptr::{self, NonNull},
    sync::{Arc, OnceLock},
};
use wootz_abi::{
    Arguments, Binding, Context, External, Output, RunFunction, Status,
    descriptor::{Descriptor, TensorInfo},
};

const MESSAGE_BYTES: usize = 1024;

unsafe extern "C" {
    fn free(memory: *mut c_void);
}

struct Model {
    run: RunFunction,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    externals: Vec<(CString, EnvFunc)>,
    _library: Arc<Handle>,
}

/// An external function during one run.
struct Supplied<'a> {
    name: &'a CStr,
    function: &'a EnvFunc,
    /// Kept whole, since the library's report has room for neither every kind nor every message.
    failure: OnceLock<Error>,
}

impl Supplied<'_> {
    /// Its failure, worded as the library words it.
    fn error(&self, status: Status) -> Option<Error> {
        let (error, name) = (self.failure.get()?, self.name.to_string_lossy());
        let kind = if status == Status::EXTERNAL_ERROR { format!("{}: ", error.kind()) } else { String::new() };
        Some(Error::new(error.kind(), format_args!("external function \"{name}\": {kind}{error}")))
    }
}

/// The memory of an output that the library allocated.
struct Allocation(*mut c_void);

// SAFETY: any thread may free it.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it is null, or from `posix_memalign`.
        unsafe { free(self.0) }
    }
}

/// The model as a function, if the library has one.
pub fn entry(library: &Arc<Handle>, descriptor: Descriptor) -> Result<Option<Function>> {
    let Some(address) = library.symbol("wootz_run") else { return Ok(None) };
    let resolve = |name: &String| {
        let function = EnvFunc::get(name).map_err(|error| error.context("it calls an external function"))?;
        Ok((CString::new(name.as_str()).map_err(Error::value_error)?, function))
    };
    let model = Model {
        // SAFETY: a library with a descriptor gives the function this type.
        run: unsafe { transmute::<NonNull<c_void>, RunFunction>(address) },
        externals: descriptor.externals.iter().map(resolve).collect::<Result<_>>()?,
        inputs: descriptor.inputs,
        outputs: descriptor.outputs,
        _library: library.clone(),
    };
    Ok(Some(Function::from_packed(move |args| model.call(args))))
}

impl Model {
    fn call(&self, args: &[Arg<'_>]) -> Result<Value> {
        let split = args.split_at_checked(self.inputs.len());
        let Some((inputs, outputs)) = split.filter(|(_, rest)| rest.is_empty() || rest.len() == self.outputs.len())
        else {
            let [inputs, outputs] =
                [&self.inputs, &self.outputs].map(|ports| Vec::from_iter(ports.iter().map(|port| &port.name)));
            return Err(Error::type_error(format_args!(
                "expected the inputs {inputs:?}, optionally followed by the outputs {outputs:?}, but got {}",
                args.len()
            )));
        };
        let input = |(arg, info)| Ok(*tensor("input", arg, info)?.as_raw());
        let inputs: Vec<DLTensor> = inputs.iter().zip(&self.inputs).map(input).collect::<Result<_>>()?;
        if outputs.is_empty() {
            return self.run_into_new_tensors(&inputs);
        }
        let output = |(arg, info)| match tensor("output", arg, info)? {
            view if view.is_read_only() => {
                Err(Error::value_error(format_args!("output {:?}: it is read-only", info.name)))
            }
            view => Ok(Output::new(Binding::EXACT, *view.as_raw())),
        };
        let mut outputs: Vec<Output> = outputs.iter().zip(&self.outputs).map(output).collect::<Result<_>>()?;
        // SAFETY: each tensor is from a view, and the outputs are writable.
        unsafe { self.run(&inputs, &mut outputs) }.map(|()| Value::default())
    }

    fn run_into_new_tensors(&self, inputs: &[DLTensor]) -> Result<Value> {
        let mut shapes: Vec<Vec<i64>> = self.outputs.iter().map(|info| vec![0; info.shape.len()]).collect();
        let unbound = |shape: &mut Vec<i64>| {
            let tensor = DLTensor::contiguous(ptr::null_mut(), DType::Bool, shape.len() as i32, shape.as_mut_ptr());
            Output::new(Binding::ALLOCATE, tensor)
        };
        let mut outputs: Vec<Output> = shapes.iter_mut().map(unbound).collect();
        // SAFETY: the inputs are from views, and each output has room for its shape. After a success, each describes
        // memory that is ours to free.
        let tensors: Vec<Result<Tensor>> = unsafe {
            self.run(inputs, &mut outputs)?;
            outputs
                .iter()
                .map(|output| Tensor::from_raw(&output.tensor, false, Allocation(output.tensor.data)))
                .collect()
        };
        match <[_; 1]>::try_from(tensors) {
            Ok([only]) => only.map(Value::from),
            Err(several) => several.into_iter().collect::<Result<Array<Tensor>>>().map(Value::from),
        }
    }

    /// # Safety
    /// The tensors keep the promises that `wootz_model.h` asks for.
    unsafe fn run(&self, inputs: &[DLTensor], outputs: &mut [Output]) -> Result<()> {
        let supplied = Vec::from_iter(self.externals.iter().map(|(name, function)| Supplied {
            name,
            function,
            failure: OnceLock::new(),
        }));
        let external = |supplied: &Supplied<'_>| External {
            name: supplied.name.as_ptr(),
            function: Some(call_external),
            handle: ptr::from_ref(supplied).cast_mut().cast(),
        };
        let (externals, mut message) = (Vec::from_iter(supplied.iter().map(external)), [0u8; MESSAGE_BYTES]);
        let context = Context {
            externals: externals.as_ptr(),
            external_count: externals.len() as u64,
            error: message.as_mut_ptr().cast(),
            error_capacity: MESSAGE_BYTES as u64,
            ..Context::default()
        };
        // SAFETY: the caller vouches for the tensors, and the rest outlives the call.
        let status = unsafe { (self.run)(&context, &mut Arguments::new(inputs, outputs)) };
        if status == Status::OK {
            return Ok(());
        }
        Err(supplied.iter().find_map(|supplied| supplied.error(status)).unwrap_or_else(|| {
            let message = CStr::from_bytes_until_nul(&message).unwrap_or_default();
            Error::new(&status.kind().to_string_lossy(), message.to_string_lossy())
        }))
    }
}

fn tensor<'a>(role: &str, arg: &Arg<'a>, info: &TensorInfo) -> Result<TensorView<'a>> {
    arg.get().map_err(|error: Error| error.context(format_args!("{role} {:?}", info.name)))
}

/// Hands a failure to the library as its result, and keeps it for the caller.
///
/// # Safety
/// `supplied` points to a `Supplied`, and the rest is as the packed convention requires.
unsafe extern "C" fn call_external(
    supplied: *mut c_void,
    args: *const RawValue,
    count: i32,
    result: *mut RawValue,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let supplied = &*supplied.cast::<Supplied<'_>>();
        let (entry, handle) = supplied.function.as_raw();
        let status = entry(handle, args, count, result);
        if status != 0 {
            let error = crate::raised::failure(status);
            result.write(Value::from(error.clone()).into_raw());
            supplied.failure.get_or_init(|| error);
        }
        status
    }
}
