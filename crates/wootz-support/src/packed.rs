//! `__tvm_ffi_main`: the packed call of tvm-ffi, as a wrapper that runs the model with the default context.

use crate::{
    call,
    check::{self, Operand, items, refuse},
    failure::{Failure, Result, fail},
    generated::descriptor,
    last_error,
    memory::Memory,
    objects, tvm_ffi,
};
use core::{
    ffi::{CStr, c_char, c_void},
    ptr,
};
use wootz_abi::{Binding, Context, DLTensor, DType, Output, TensorObject, Value};

/// # Safety
/// The arguments keep the promises that `wootz_model.h` asks for.
#[cfg_attr(all(wootz_library, not(wootz_freestanding)), unsafe(no_mangle))]
unsafe extern "C" fn __tvm_ffi_main(_: *mut c_void, arguments: *const Value, count: i32, result: *mut Value) -> i32 {
    let mut failure = Failure::new();
    // SAFETY: the caller vouches for the arguments.
    let _recorded = unsafe { Memory::with(None, &failure, |memory| run(arguments, count, result, memory, &failure)) };
    let Some((_, kind, message)) = failure.recorded() else { return 0 };
    last_error::set(message);
    raise_in_tvm_ffi(kind, message);
    -1
}

/// # Safety
/// As for [`__tvm_ffi_main`].
unsafe fn run(
    arguments: *const Value,
    count: i32,
    result: *mut Value,
    memory: &Memory<'_>,
    failure: &Failure,
) -> Result<()> {
    let (input_count, output_count) = (descriptor().inputs().len(), descriptor().outputs().len());
    let outputs_follow = count as usize == input_count + output_count;
    if !outputs_follow && count as usize != input_count {
        let plural = if count == 1 { "" } else { "s" };
        return Err(check::wrong_count(failure, true, format_args!("{count} argument{plural}")));
    }
    if count > 0 && arguments.is_null() {
        return Err(fail!(failure, VALUE_ERROR, "the array of arguments is null"));
    }
    // SAFETY: the caller vouches for the array.
    let arguments = unsafe { items(arguments, count as usize) };

    let blank = DLTensor::contiguous(ptr::null_mut(), DType::Bool, 0, ptr::null_mut());
    let inputs = memory.array(input_count, blank)?;
    let outputs = memory.array(output_count, Output::new(Binding::EXACT, blank))?;
    let tensors = inputs.iter_mut().chain(outputs.iter_mut().map(|output| &mut output.tensor));
    for ((tensor, operand), &value) in tensors.zip(check::inputs(failure).chain(check::outputs(failure))).zip(arguments)
    {
        // SAFETY: the caller vouches for each value.
        *tensor = unsafe { tensor_of(value, &operand) }?;
    }
    if outputs_follow {
        // SAFETY: the caller vouches for the tensors.
        return unsafe { call::run(&Context::default(), inputs, outputs, memory, failure) };
    }

    if result.is_null() {
        return Err(fail!(failure, VALUE_ERROR, "the result is null, and no outputs follow the inputs"));
    }
    let values = memory.array(output_count, Value::default())?;
    // SAFETY: the caller vouches for the tensors and the result. After a failure the values have no other owner.
    unsafe {
        let value = run_into_objects(inputs, outputs, values, memory, failure);
        result.write(value.inspect_err(|_| values.iter().for_each(|&value| objects::release(value)))?);
    }
    objects::pin_library();
    Ok(())
}

/// # Safety
/// The value's payload is what its type index says, or null.
unsafe fn tensor_of(value: Value, operand: &Operand<'_>) -> Result<DLTensor> {
    // SAFETY: the caller vouches for the payload.
    let tensor = unsafe {
        match value.type_index {
            Value::DLTENSOR_POINTER => value.pointer::<DLTensor>().as_ref(),
            Value::TENSOR => value.pointer::<TensorObject>().as_ref().map(|object| &object.tensor),
            other => return Err(refuse!(operand, TYPE_ERROR, "expected a tensor, but got {}", kind_of(other))),
        }
    };
    tensor.copied().ok_or_else(|| refuse!(operand, VALUE_ERROR, "the tensor is null"))
}

fn kind_of(index: i32) -> impl core::fmt::Display {
    use wootz_abi::type_index::*;
    core::fmt::from_fn(move |f| {
        f.write_str(match index {
            NONE => "None",
            INT => "an integer",
            BOOL => "a bool",
            FLOAT => "a float",
            C_STRING | SMALL_STR | STR => "a string",
            ARRAY | LIST => "a list",
            MAP | DICT => "a map",
            _ => return write!(f, "a value of type index {index}"),
        })
    })
}

/// Runs the model into new tensors, which it leaves in `values` even if it fails, and returns the call's result.
///
/// # Safety
/// The inputs keep the promises that `wootz_model.h` asks for.
unsafe fn run_into_objects(
    inputs: &[DLTensor],
    outputs: &mut [Output],
    values: &mut [Value],
    memory: &Memory<'_>,
    failure: &Failure,
) -> Result<Value> {
    for (output, info) in outputs.iter_mut().zip(descriptor().outputs()) {
        let shape = memory.array(info.shape().len(), 0)?;
        let tensor = DLTensor::contiguous(ptr::null_mut(), info.dtype(), shape.len() as i32, shape.as_mut_ptr());
        *output = Output::new(Binding::ALLOCATE, tensor);
    }
    let user = values.as_mut_ptr().cast();
    let out_of_memory = || fail!(failure, OUT_OF_MEMORY, "out of memory: cannot allocate the result");
    // SAFETY: `values` has a place for each output, and each holds a new tensor before its shape is set.
    unsafe {
        let context = Context { user, allocate: Some(allocate_tensor), ..Context::default() };
        call::run(&context, inputs, outputs, memory, failure)?;
        for (index, output) in outputs.iter().enumerate() {
            if output.bytes == 0 && allocate_tensor(user, index as u64, 0).is_null() {
                return Err(out_of_memory());
            }
            let object = user.cast::<Value>().add(index).read().pointer();
            objects::set_shape(object, items(output.tensor.shape, output.tensor.ndim as usize));
        }
    }
    match *values {
        [only] => Ok(only),
        _ => Ok(Value::from_pointer(Value::ARRAY, objects::new_array(values).ok_or_else(out_of_memory)?)),
    }
}

/// # Safety
/// `values` points to one writable [`Value`] for each output.
unsafe extern "C" fn allocate_tensor(values: *mut c_void, index: u64, bytes: u64) -> *mut c_void {
    let info = descriptor().output(index as usize);
    let Some(object) = info.and_then(|info| objects::new_tensor(info.dtype(), info.shape().len(), bytes as usize))
    else {
        return ptr::null_mut();
    };
    // SAFETY: the descriptor has this output, so `values` does too.
    unsafe {
        values.cast::<Value>().add(index as usize).write(Value::from_pointer(Value::TENSOR, object));
        (*object).tensor.data
    }
}

/// Stores the error in tvm-ffi's own library, if the process has it: its callers expect one there after a -1.
#[cold]
fn raise_in_tvm_ffi(kind: &CStr, message: &CStr) {
    if let Some(address) = tvm_ffi::symbol(c"TVMFFIErrorSetRaisedFromCStr") {
        // SAFETY: the function has this type in tvm-ffi's `c_api.h`.
        unsafe {
            let raise: unsafe extern "C" fn(*const c_char, *const c_char) = core::mem::transmute(address);
            raise(kind.as_ptr(), message.as_ptr());
        }
    }
}
