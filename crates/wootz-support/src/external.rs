//! Finds and calls the functions that the host supplies.
//!
//! Invariants: a run that lacks one fails before it writes anything. A function runs on the caller's thread, in the
//! caller's floating-point mode, and its failure keeps its kind and its message.

use crate::{
    call::Call,
    check::items,
    failure::{Failed, Failure, Result, fail, shortened},
    generated::{descriptor, enter_float_mode},
    memory::Memory,
    objects, sys, tvm_ffi,
};
use core::{
    ffi::{CStr, c_void},
    fmt::{self, Write},
    mem::transmute,
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};
use wootz_abi::{
    Context, DLTensor, DType, External, ObjectHeader, PackedFunction, Status, Value,
    type_index::{C_STRING, ERROR, FUNCTION},
};

/// A contiguous row-major tensor, as generated code describes it.
#[repr(C)]
struct Record {
    data: *mut c_void,
    /// A place in [`DType::ALL`].
    dtype: i64,
    rank: i64,
    shape: *mut i64,
}

/// tvm-ffi's `TVMFFIByteArray`.
#[repr(C)]
struct Bytes(*const u8, usize);

/// The start of a tvm-ffi object whose own fields begin with `Body`.
#[repr(C)]
struct Object<Body>(ObjectHeader, Body);

/// What `wootz_set_externals` was last given.
static DEFAULTS: AtomicPtr<External> = AtomicPtr::new(ptr::null_mut());

/// # Safety
/// `table` is null, or keeps the promises that `wootz_model.h` asks for.
#[cfg_attr(all(wootz_library, not(wootz_freestanding)), unsafe(no_mangle))]
unsafe extern "C" fn wootz_set_externals(table: *const External) {
    DEFAULTS.store(table.cast_mut(), Ordering::Release);
}

/// A function that is ready to be called.
struct Found {
    function: PackedFunction,
    handle: *mut c_void,
    /// The reference that keeps a function of tvm-ffi's registry alive, or none.
    owner: Owned,
}

/// A value that is given up when it is dropped.
#[derive(Default)]
struct Owned(Value);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: whatever is put in an `Owned` was handed over with its reference.
        unsafe { objects::release(self.0) };
    }
}

/// Fails unless every function that the model calls can be found.
///
/// # Safety
/// The context keeps the promises that `wootz_model.h` asks for.
pub unsafe fn check_supplied(context: &Context, failure: &Failure) -> Result<()> {
    // SAFETY: the caller vouches for the context.
    (0..descriptor().external_count()).try_for_each(|index| unsafe { find(context, index, failure) }.map(drop))
}

/// # Safety
/// As for [`check_supplied`].
unsafe fn find(context: &Context, index: usize, failure: &Failure) -> Result<Found> {
    let name = descriptor().external(index);
    // SAFETY: the caller vouches for the context's table, and the host for the other.
    let supplied = unsafe {
        in_table(context.externals, context.external_count as usize, name)
            .or_else(|| in_table(DEFAULTS.load(Ordering::Acquire), usize::MAX, name))
    };
    supplied.or_else(|| in_tvm_ffi(name)).ok_or_else(|| {
        let name = shortened(name);
        let advice = "pass it to wootz_set_externals, or in the context of wootz_run";
        fail!(
            failure,
            VALUE_ERROR,
            "the model calls the external function \"{name}\", which was not supplied: {advice}"
        )
    })
}

/// # Safety
/// `table` is null, or holds `count` entries, or fewer that end with one whose name is null.
unsafe fn in_table(table: *const External, count: usize, name: &str) -> Option<Found> {
    // SAFETY: the walk stops at the table's end, and each name before that is a C string.
    let entry = unsafe {
        let entries = (0..if table.is_null() { 0 } else { count }).map(|index| table.add(index).read());
        let mut named = entries.take_while(|entry| !entry.name.is_null());
        named.find(|entry| CStr::from_ptr(entry.name).to_bytes() == name.as_bytes())?
    };
    Some(Found { function: entry.function?, handle: entry.handle, owner: Owned::default() })
}

fn in_tvm_ffi(name: &str) -> Option<Found> {
    let mut object = ptr::null_mut::<Object<PackedFunction>>();
    // SAFETY: `c_api.h` gives the function this type. It leaves null, or a function object and a reference to it.
    unsafe {
        let get: unsafe extern "C" fn(&Bytes, &mut *mut Object<PackedFunction>) -> i32 =
            transmute(tvm_ffi::symbol(c"TVMFFIFunctionGetGlobal")?);
        get(&Bytes(name.as_ptr(), name.len()), &mut object);
        let function = object.as_ref()?.1;
        Some(Found { function, handle: object.cast(), owner: Owned(Value::from_pointer(FUNCTION, object)) })
    }
}

/// Calls the descriptor's external number `function` on `tensors`: its operands, and then its results.
/// Returns nonzero if it failed. It may not be called from inside a kernel.
#[cfg_attr(all(wootz_library, not(wootz_freestanding)), unsafe(no_mangle))]
unsafe extern "C" fn wootz_external(call: &Call<'_>, function: i64, tensors: *const Record, count: i64) -> i32 {
    // SAFETY: generated code passes `count` records.
    let records = unsafe { items(tensors, count as usize) };
    let lists = [size_of::<DLTensor>(), size_of::<Value>()].map(|size| size * records.len());
    let strides = records.iter().map(|record| record.rank as usize * size_of::<i64>());
    let bytes = lists.into_iter().chain(strides).map(|bytes| bytes.next_multiple_of(wootz_abi::ALIGNMENT)).sum();
    let mut room = call.external_arguments.get();
    // SAFETY: the reservation is this call's, and the last external function has returned.
    let outcome = unsafe {
        room.fit(call.memory, bytes, 0).and_then(|start| {
            Memory::with(Some((start, bytes)), call.failure, |memory| invoke(call, memory, function as usize, records))
        })
    };
    call.external_arguments.set(room);
    if outcome.is_ok() { 0 } else { -1 }
}

/// # Safety
/// Each record describes memory that exists, and `call` is that of a run in progress.
unsafe fn invoke(call: &Call<'_>, memory: &Memory<'_>, index: usize, records: &[Record]) -> Result<()> {
    crate::generated::poll_cancel(call)?;
    let tensors =
        memory.array(records.len(), DLTensor::contiguous(ptr::null_mut(), DType::Bool, 0, ptr::null_mut()))?;
    let arguments = memory.array(records.len(), Value::default())?;
    for ((record, tensor), argument) in records.iter().zip(tensors).zip(&mut *arguments) {
        let Some(&dtype) = DType::ALL.get(record.dtype as usize) else {
            return Err(fail!(call.failure, INTERNAL_ERROR, "internal error: there is no type {}", record.dtype));
        };
        // Recent versions of DLPack require strides.
        let (strides, mut stride) = (memory.array(record.rank as usize, 0)?, 1i64);
        // SAFETY: a record has as many dimensions as its rank.
        for (place, &size) in strides.iter_mut().zip(unsafe { items(record.shape, record.rank as usize) }).rev() {
            (*place, stride) = (stride, stride.wrapping_mul(size.max(1)));
        }
        *tensor = DLTensor::contiguous(record.data, dtype, record.rank as i32, record.shape);
        tensor.strides = strides.as_mut_ptr();
        *argument = Value::from_pointer(Value::DLTENSOR_POINTER, tensor);
    }

    // SAFETY: the caller vouches for the context and the tensors, and whoever supplied the function vouches that it
    // follows the packed convention.
    unsafe {
        let found = find(call.context, index, call.failure)?;
        // tvm-ffi's Python side crashes when a tensor that is not an object is converted to an array.
        let needs_objects = found.owner.0.type_index == FUNCTION;
        let mut outcome = if needs_objects { wrap_in_objects(arguments, call.failure) } else { Ok(()) };
        sys::wootz_restore_float_mode(call.callers_float_mode);
        if outcome.is_ok() {
            let mut result = Owned::default();
            let status = (found.function)(found.handle, arguments.as_ptr(), arguments.len() as i32, &mut result.0);
            if status != 0 {
                outcome = Err(record_error(call.failure, descriptor().external(index), status, result));
            }
        }
        arguments.iter().for_each(|&argument| objects::release(argument));
        enter_float_mode();
        outcome
    }
}

/// Replaces each tensor pointer by an object over the same data, which the caller has to release.
///
/// # Safety
/// Each argument points to a contiguous tensor of one of our types.
unsafe fn wrap_in_objects(arguments: &mut [Value], failure: &Failure) -> Result<()> {
    objects::pin_library();
    for argument in arguments {
        // SAFETY: the caller vouches for the tensor, and the new object has room for its shape.
        unsafe {
            let tensor = argument.pointer::<DLTensor>().read();
            let object = tensor.dtype.to_dtype().and_then(|dtype| objects::new_tensor(dtype, tensor.ndim as usize, 0));
            let object = object.ok_or_else(|| fail!(failure, OUT_OF_MEMORY, "out of memory: cannot make a tensor"))?;
            objects::set_shape(object, items(tensor.shape, tensor.ndim as usize));
            (*object).tensor.data = tensor.data;
            *argument = Value::from_pointer(Value::TENSOR, object);
        }
    }
    Ok(())
}

/// Records the error that a function left in its result, or else with tvm-ffi.
///
/// # Safety
/// The result's payload is what its type index says, or null.
#[cold]
unsafe fn record_error(failure: &Failure, name: &str, status: i32, result: Owned) -> Failed {
    let error = if matches!(result.0.type_index, C_STRING | ERROR) { result } else { take_raised().unwrap_or(result) };
    // SAFETY: the caller vouches for the payload. An error object starts with its kind and its message.
    let (kind, message): (&[u8], &[u8]) = unsafe {
        match error.0.type_index {
            C_STRING if error.0.payload != 0 => split_kind(CStr::from_ptr(error.0.pointer()).to_bytes()),
            ERROR if error.0.payload != 0 => {
                let [kind, message] = &(*error.0.pointer::<Object<[Bytes; 2]>>()).1;
                (items(kind.0, kind.1), items(message.0, message.1))
            }
            _ => (b"RuntimeError", b""),
        }
    };
    let known = Status::KINDS.iter().find(|(_, known)| known.to_bytes() == kind).map(|&(status, _)| status);
    let text = fmt::from_fn(|f| {
        write!(f, "external function \"{}\": ", shortened(name))?;
        if known.is_none() {
            write!(f, "{}: ", lossy(kind))?;
        }
        if message.is_empty() { write!(f, "it returned {status}") } else { write!(f, "{}", lossy(message)) }
    });
    failure.record_kind(
        known.unwrap_or(Status::EXTERNAL_ERROR),
        format_args!("{}", lossy(kind)),
        format_args!("{text}"),
    )
}

fn take_raised() -> Option<Owned> {
    let mut error = ptr::null_mut();
    // SAFETY: `c_api.h` gives the function this type. It leaves null, or an error object and a reference to it.
    unsafe {
        let take: unsafe extern "C" fn(&mut *mut c_void) = transmute(tvm_ffi::symbol(c"TVMFFIErrorMoveFromRaised")?);
        take(&mut error);
    }
    (!error.is_null()).then(|| Owned(Value::from_pointer(ERROR, error)))
}

/// Splits `ValueError: why`. Text that does not start with such a word is all message.
fn split_kind(text: &[u8]) -> (&[u8], &[u8]) {
    let length = text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    match text.split_at_checked(length) {
        Some((kind, [b':', b' ', message @ ..])) if kind.ends_with(b"Error") => (kind, message),
        _ => (b"RuntimeError", text),
    }
}

fn lossy(bytes: &[u8]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        bytes.utf8_chunks().try_for_each(|chunk| {
            f.write_str(chunk.valid())?;
            if chunk.invalid().is_empty() { Ok(()) } else { f.write_char(char::REPLACEMENT_CHARACTER) }
        })
    })
}
