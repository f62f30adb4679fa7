//! The functions of `include/wootz.h`, which documents them and states what their callers promise.
//!
//! Invariants: a null pointer or an object of the wrong type is an error, not a crash. No panic unwinds into C.

mod executions;
mod reserve;

use std::{
    ffi::{CStr, OsStr, c_char, c_void},
    os::unix::ffi::OsStrExt,
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering},
};
use wootz_ffi::{
    Arg, ClassicFunction, ClassicFunctionWithResult, Error, ErrorChannel, Function, IntoValue, Module, Object,
    ObjectHeader, ObjectRef, PackedFunction, Parameter, RawValue, Result, Value, registry,
};

type Handle = Option<NonNull<ObjectHeader>>;
type Finaliser = Option<unsafe extern "C" fn(*mut c_void)>;

/// Finalises a C function's handle when it is dropped.
struct Owner(Finaliser, *mut c_void);

// SAFETY: the header says that a function and its finaliser may be called on any thread.
unsafe impl Send for Owner {}
// SAFETY: a shared reference gives no access to either.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(finalise) = self.0 {
            // SAFETY: the function's maker gave both for this.
            unsafe { finalise(self.1) }
        }
    }
}

/// Runs an entry's body. Errors also reach tvm-ffi, since a host may give our functions to that.
fn guard(body: impl FnOnce() -> Result<()>) -> i32 {
    // A `Once` that a fork interrupted would block the child for ever.
    static IS_CONNECTED: AtomicBool = AtomicBool::new(false);
    if !IS_CONNECTED.load(Ordering::Acquire) {
        Error::set_channel(ErrorChannel::TVM_FFI);
        IS_CONNECTED.store(true, Ordering::Release);
    }
    Error::prepare_thread();
    Error::guard(body)
}

fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::value_error(format_args!("{name} is null")))
}

/// Stores what `make` gives, or zeros if it fails.
///
/// # Safety
/// `place` is null or writable.
unsafe fn produce<T: Default>(place: *mut T, make: impl FnOnce() -> Result<T>) -> i32 {
    guard(|| {
        let place = required(NonNull::new(place), "the place for the result")?;
        // SAFETY: the caller's promise. It is not written before `make` has read its arguments.
        make().map(|made| unsafe { place.write(made) }).inspect_err(|_| unsafe { place.write(T::default()) })
    })
}

fn give_up(object: impl Into<Value>) -> Handle {
    NonNull::new(object.into().into_raw().pointer())
}

/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
unsafe fn c_string<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise.
    required((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)
}

/// # Safety
/// As for [`c_string`].
unsafe fn name_of<'a>(name: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { c_string(name, "the name") }?.to_str().map_err(|_| Error::value_error("the name is not UTF-8"))
}

/// # Safety
/// `object` is null or alive.
unsafe fn object_as<T: for<'a> Parameter<Bound<'a> = T>>(object: Handle) -> Result<T> {
    // SAFETY: the caller's promise.
    object.map_or(Arg::None, |object| Arg::Object(unsafe { ObjectRef::from_raw(object) })).get()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_error_raise(kind: *const c_char, message: *const c_char) -> i32 {
    guard(|| {
        // SAFETY: the header's promise.
        let (kind, message) =
            unsafe { (c_string(kind, "the error's kind")?, c_string(message, "the error's message")?) };
        Err(Error::new(&kind.to_string_lossy(), message.to_string_lossy()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_error_take() -> Handle {
    Error::take_raised().and_then(give_up)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_object_retain(object: Handle) -> Handle {
    // SAFETY: the header's promise.
    object.map(|object| Object::clone(&*unsafe { ObjectRef::from_raw(object) }).into_raw())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_object_release(object: Handle) {
    // SAFETY: the header's promise.
    drop(object.map(|object| unsafe { Object::from_raw(object) }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_value_keep(borrowed: *const RawValue, owned: *mut RawValue) -> i32 {
    // SAFETY: the header's promise.
    unsafe { produce(owned, || Arg::from_raw(required(borrowed.as_ref(), "the value")?)?.get().map(Value::into_raw)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_value_text(value: *const RawValue, text: *mut [usize; 2]) -> i32 {
    // SAFETY: the header's promise.
    unsafe {
        produce(text, || {
            let bytes = match Arg::from_raw(required(value.as_ref(), "the value")?)? {
                Arg::Bytes(bytes) => bytes,
                other => other.get::<&str>()?.as_bytes(),
            };
            Ok([bytes.as_ptr().expose_provenance(), bytes.len()])
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_function_new(
    entry: Option<PackedFunction>,
    handle: *mut c_void,
    finalise: Finaliser,
    function: *mut Handle,
) -> i32 {
    // SAFETY: the header's promise.
    unsafe {
        produce(function, || {
            Ok(give_up(Function::from_raw(required(entry, "the entry")?, handle, Owner(finalise, handle))))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_function_from_classic(entry: Option<ClassicFunction>, function: *mut Handle) -> i32 {
    // SAFETY: the header's promise.
    unsafe { produce(function, || Ok(give_up(Function::from_classic(required(entry, "the entry")?, ())))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_function_from_classic_with_result(
    entry: Option<ClassicFunctionWithResult>,
    resource: *mut c_void,
    finalise: Finaliser,
    function: *mut Handle,
) -> i32 {
    // SAFETY: the header's promise.
    unsafe {
        produce(function, || {
            let entry = required(entry, "the entry")?;
            Ok(give_up(Function::from_classic_with_result(entry, resource, Owner(finalise, resource))))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_function_call(
    function: Handle,
    args: *const RawValue,
    count: i32,
    result: *mut RawValue,
) -> i32 {
    // SAFETY: the header's promise. A function's entry takes the handle that comes with it.
    unsafe {
        produce(result, || {
            let (function, mut returned) = (object_as::<Function>(function)?, RawValue::default());
            let (entry, handle) = function.as_raw();
            match entry(handle, args, count, &mut returned) {
                0 => Ok(returned),
                _ => Err(Error::take_raised().unwrap_or_else(|| Error::runtime_error("the function raised no error"))),
            }
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_registry_register(name: *const c_char, function: Handle, replace: i32) -> i32 {
    guard(|| {
        // SAFETY: the header's promise.
        let (name, function) = unsafe { (name_of(name)?, object_as(function)?) };
        if replace == 0 {
            return registry::register(name, function);
        }
        registry::replace(name, function);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_registry_get(name: *const c_char, function: *mut Handle) -> i32 {
    // SAFETY: the header's promise.
    unsafe { produce(function, || registry::get(name_of(name)?).map(give_up)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_registry_list(names: *mut RawValue) -> i32 {
    // SAFETY: the header's promise.
    unsafe { produce(names, || registry::names().into_value().map(Value::into_raw)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_registry_remove(name: *const c_char) -> i32 {
    // SAFETY: the header's promise.
    guard(|| registry::remove(unsafe { name_of(name) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_module_load(path: *const c_char, module: *mut Handle) -> i32 {
    // SAFETY: the header's promise.
    unsafe { produce(module, || Module::load(OsStr::from_bytes(c_string(path, "the path")?.to_bytes())).map(give_up)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_module_function(module: Handle, name: *const c_char, function: *mut Handle) -> i32 {
    // SAFETY: the header's promise.
    unsafe { produce(function, || object_as::<Module>(module)?.function(name_of(name)?).map(give_up)) }
}
