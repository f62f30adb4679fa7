//! `wootz_run`: the entry for hosts that choose the memory and threads themselves.

use crate::{
    HOSTED, call,
    check::{self, items},
    failure::{self, Failure, Result, fail},
    generated::descriptor,
    last_error,
    memory::Memory,
};
use core::ptr;
use wootz_abi::{ALIGNMENT, Arguments, Binding, Context, Status};

/// No version of a struct will be larger, so a larger size was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// # Safety
/// The arguments keep the promises that `wootz_model.h` asks for.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_run(given: *const Context, arguments: *mut Arguments) -> Status {
    let (mut failure, mut context) = (Failure::new(), Context::default());
    // SAFETY: the caller vouches for both pointers.
    let _recorded =
        unsafe { read_context(given, &mut context, &failure).and_then(|()| run(&context, arguments, &failure)) };
    let Some((status, _, message)) = failure.recorded() else { return Status::OK };
    if !context.error.is_null() {
        // SAFETY: the caller vouches for the buffer.
        unsafe { failure::copy_message(message, context.error, context.error_capacity as usize) };
    } else if HOSTED {
        last_error::set(message);
    }
    status
}

/// Copies the fields that the caller knows. Those that only the caller knows have to be left at their default.
///
/// # Safety
/// `given` is null, or points to as many bytes as its first field says.
unsafe fn read_context(given: *const Context, context: &mut Context, failure: &Failure) -> Result<()> {
    if given.is_null() {
        return Ok(());
    }
    // SAFETY: every context starts with its size.
    let size = unsafe { given.cast::<u64>().read() } as usize;
    if size == 0 || !size.is_multiple_of(8) || size > MAX_STRUCT_BYTES {
        return Err(fail!(failure, VALUE_ERROR, "the context's size is {size}: set it to sizeof(WootzContext)"));
    }
    let known = size.min(size_of::<Context>());
    // SAFETY: both hold `known` bytes, which are whole fields, and any bits are valid in each.
    unsafe {
        ptr::from_mut(context).cast::<u8>().copy_from_nonoverlapping(given.cast(), known);
        refuse_newer_fields(given, size, "the context sets", failure)
    }
}

/// # Safety
/// `given` points to `size` bytes.
unsafe fn refuse_newer_fields<T>(given: *const T, size: usize, subject: &str, failure: &Failure) -> Result<()> {
    // SAFETY: the caller's promise. Nothing is read unless the struct is longer than ours.
    let newer = unsafe { items(given.wrapping_add(1).cast::<u8>(), size.saturating_sub(size_of::<T>())) };
    if newer.iter().any(|&byte| byte != 0) {
        return Err(fail!(failure, VALUE_ERROR, "{subject} a field that this library is too old to know"));
    }
    Ok(())
}

/// # Safety
/// As for [`wootz_run`].
unsafe fn run(context: &Context, arguments: *mut Arguments, failure: &Failure) -> Result<()> {
    // SAFETY: the arguments start with their size.
    let size = unsafe { arguments.cast::<u64>().as_ref() }.map_or(0, |&size| size as usize);
    if !(size_of::<Arguments>()..=MAX_STRUCT_BYTES).contains(&size) {
        return Err(fail!(failure, VALUE_ERROR, "the arguments are null, or their size is not sizeof(WootzArguments)"));
    }
    // SAFETY: they are as large as they say.
    unsafe { refuse_newer_fields(arguments, size, "the arguments set", failure) }?;
    // SAFETY: they are at least as large as ours.
    let arguments = unsafe { &mut *arguments };
    let (input_count, output_count) = (arguments.input_count as usize, arguments.output_count as usize);
    if input_count != descriptor().inputs().len() || output_count != descriptor().outputs().len() {
        return Err(check::wrong_count(failure, false, format_args!("{input_count} and {output_count}")));
    }
    if (input_count > 0 && arguments.inputs.is_null()) || (output_count > 0 && arguments.outputs.is_null()) {
        return Err(fail!(failure, VALUE_ERROR, "the array of inputs or of outputs is null"));
    }
    // SAFETY: the caller vouches for both arrays, and an empty one is not touched.
    let (inputs, outputs) = unsafe {
        let outputs = if output_count == 0 { ptr::dangling_mut() } else { arguments.outputs };
        (items(arguments.inputs, input_count), core::slice::from_raw_parts_mut(outputs, output_count))
    };
    for output in &mut *outputs {
        output.bytes = 0;
        if output.binding == Binding::ALLOCATE {
            (output.tensor.data, output.tensor.byte_offset) = (ptr::null_mut(), 0);
        }
    }
    let (workspace, bytes) = (context.workspace.cast::<u8>(), context.workspace_bytes as usize);
    if !workspace.addr().is_multiple_of(ALIGNMENT) || (workspace.is_null() && bytes > 0) {
        return Err(fail!(failure, VALUE_ERROR, "the workspace is null, or not aligned to {ALIGNMENT} bytes"));
    }
    // SAFETY: the caller vouches for the workspace and the tensors.
    unsafe {
        Memory::with((!workspace.is_null()).then_some((workspace, bytes)), failure, |memory| {
            let outcome = call::run(context, inputs, outputs, memory, failure);
            arguments.workspace_needed = memory.requested() as u64;
            outcome
        })
    }
}
