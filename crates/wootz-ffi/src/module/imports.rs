//! The functions of tvm-ffi's `c_api.h` that a loaded library may import without linking to tvm-ffi.
//!
//! None has state besides the raised error, so a library behaves alike when bound to these or to the real ones.

use crate::{Error, Object, ObjectHeader, ObjectRef, PackedFunction, RawValue, ToArg, Value, raw::Span};
use std::{
    borrow::Cow,
    ffi::{CStr, c_char, c_void},
    ptr::{self, NonNull},
};

pub fn function(name: &str) -> Option<*const c_void> {
    Some(match name {
        "TVMFFIErrorSetRaisedFromCStr" => raise as _,
        "TVMFFIErrorSetRaisedFromCStrParts" => raise_in_parts as _,
        "TVMFFIErrorSetRaised" => raise_object as _,
        "TVMFFIErrorMoveFromRaised" => take_raised as _,
        "TVMAPISetLastError" => raise_classic as _,
        "TVMFFIFunctionCall" => call as _,
        "TVMFFIObjectIncRef" => retain as _,
        "TVMFFIObjectDecRef" => release as _,
        "TVMFFIStringFromByteArray" => new_string as _,
        "TVMFFIEnvGetStream" => default_stream as _,
        _ => return None,
    })
}

// Each function's caller keeps the promises that `c_api.h` asks for.

/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

unsafe extern "C" fn raise(kind: *const c_char, message: *const c_char) {
    // SAFETY: both are C strings.
    unsafe { raise_in_parts(kind, &message, 1) }
}

unsafe extern "C" fn raise_in_parts(kind: *const c_char, parts: *const *const c_char, count: i32) {
    // SAFETY: there are `count` parts, each null or a C string.
    unsafe {
        let parts = Span { data: parts, len: count.max(0) as usize }.items();
        Error::new(&text(kind), parts.iter().map(|&part| text(part)).collect::<String>()).raise();
    }
}

unsafe extern "C" fn raise_object(error: NonNull<ObjectHeader>) {
    // SAFETY: the caller keeps the object alive.
    unsafe { ObjectRef::from_raw(error) }.to_arg().get::<Error>().unwrap_or_else(|mismatch| mismatch).raise();
}

unsafe extern "C" fn take_raised(result: *mut *mut ObjectHeader) {
    let error = Error::take_raised().map_or(ptr::null_mut(), |error| Value::from(error).into_raw().pointer());
    // SAFETY: the result is writable.
    unsafe { result.write(error) }
}

unsafe extern "C" fn raise_classic(message: *const c_char) {
    // SAFETY: the message is a C string.
    unsafe { raise(c"RuntimeError".as_ptr(), message) }
}

unsafe extern "C" fn call(
    function: *mut ObjectHeader,
    args: *const RawValue,
    count: i32,
    result: *mut RawValue,
) -> i32 {
    // SAFETY: a function's C entry follows its header, and takes the object as its handle.
    unsafe { function.add(1).cast::<PackedFunction>().read()(function.cast(), args, count, result) }
}

unsafe extern "C" fn retain(object: Option<NonNull<ObjectHeader>>) -> i32 {
    Error::guard(|| {
        // SAFETY: the caller keeps the object alive.
        object.map(|object| Object::clone(&*unsafe { ObjectRef::from_raw(object) }).into_raw());
        Ok(())
    })
}

unsafe extern "C" fn release(object: Option<NonNull<ObjectHeader>>) -> i32 {
    // SAFETY: the caller gives up its reference.
    drop(object.map(|object| unsafe { Object::from_raw(object) }));
    0
}

unsafe extern "C" fn new_string(bytes: &Span<u8>, result: *mut RawValue) -> i32 {
    Error::guard(|| {
        // SAFETY: the span is valid, and the result writable.
        unsafe { result.write(Value::from(str::from_utf8(bytes.items()).map_err(Error::value_error)?).into_raw()) };
        Ok(())
    })
}

extern "C" fn default_stream(_device_type: i32, _device_id: i32) -> *mut c_void {
    ptr::null_mut()
}
