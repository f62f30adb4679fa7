//! Shares raised errors with tvm-ffi's own library, whenever the process has loaded that.
//!
//! A loaded library may be bound to its functions or to ours, and be called by either, so both hold every error.

use crate::{Error, ErrorChannel, Object, ObjectHeader, ToArg, Value, dynamic::Handle};
use std::{ffi::CStr, mem::ManuallyDrop, ptr::NonNull, sync::OnceLock};

pub const LIBRARY: &CStr = c"libtvm_ffi.so";

type SetRaised = unsafe extern "C" fn(*mut ObjectHeader);
type MoveFromRaised = unsafe extern "C" fn(&mut Option<NonNull<ObjectHeader>>);

impl ErrorChannel {
    /// The channel to `libtvm_ffi.so`, which does nothing while that is not loaded. `Module::load` sets it,
    /// unless another is set.
    pub const TVM_FFI: Self = Self { raise, take };
}

fn functions() -> Option<(SetRaised, MoveFromRaised)> {
    static FOUND: OnceLock<(SetRaised, MoveFromRaised)> = OnceLock::new();
    FOUND.get().copied().or_else(|| {
        let library = ManuallyDrop::new(Handle::if_loaded(LIBRARY)?);
        // SAFETY: `c_api.h` gives the functions these types, and the library stays loaded.
        let found =
            unsafe { (library.function("TVMFFIErrorSetRaised")?, library.function("TVMFFIErrorMoveFromRaised")?) };
        Some(*FOUND.get_or_init(|| found))
    })
}

fn raise(error: &Error) {
    if let Some((set_raised, _)) = functions() {
        // SAFETY: our errors have tvm-ffi's layout, and it takes a reference of its own.
        unsafe { set_raised(Value::from(error.clone()).as_raw().pointer()) };
    }
}

fn take() -> Option<Error> {
    let mut error = None;
    // SAFETY: the function leaves null, or an error and a reference to it.
    let error = unsafe {
        functions()?.1(&mut error);
        Object::from_raw(error?)
    };
    error.to_arg().get().ok()
}
