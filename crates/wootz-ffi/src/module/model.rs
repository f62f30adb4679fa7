//! The `main` of a compiled model, with the two forms of its own packed call.
//!
//! It goes through `wootz_run`, so that each module has its own external functions, and the library's are untouched.

use crate::{
    Arg, Array, DLTensor, DType, Error, Function, Result, Tensor, TensorView, Value, dynamic::Handle,
    externals::Externals,
};
use std::{ffi::c_void, ptr, sync::Arc};
use wootz_abi::{
    Arguments, Binding, Context, Output, RunFunction,
    descriptor::{Descriptor, TensorInfo},
};

unsafe extern "C" {
    fn free(memory: *mut c_void);
}

struct Model {
    run: RunFunction,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    externals: Externals,
    _library: Arc<Handle>,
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
    // SAFETY: a library with a descriptor gives the function this type, and the model keeps it loaded.
    let Some(run) = (unsafe { library.function("wootz_run") }) else { return Ok(None) };
    let model = Model {
        run,
        externals: Externals::find(&descriptor.externals)?,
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
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.externals.run(self.run, Context::default(), &mut Arguments::new(inputs, outputs)) };
        outcome.map_err(|(_, error)| error)
    }
}

fn tensor<'a>(role: &str, arg: &Arg<'a>, info: &TensorInfo) -> Result<TensorView<'a>> {
    arg.get().map_err(|error: Error| error.context(format_args!("{role} {:?}", info.name)))
}
