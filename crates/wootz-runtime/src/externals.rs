//! Supplies a model's external functions from the registry.
//!
//! They are found when the library is loaded, so later changes to the registry do not affect it.

use std::{
    ffi::{CString, c_void},
    ptr, slice,
};
use wootz_abi::{Arguments, Context, External, Value as RawValue};
use wootz_ffi::{EnvFunc, Error, Value};

use crate::{Library, Status};

#[derive(Debug)]
pub(crate) struct Externals(Vec<(CString, EnvFunc)>);

impl Externals {
    pub fn find(names: &[String]) -> Result<Self, String> {
        let find = |name: &String| {
            let function = EnvFunc::get(name).map_err(|why| format!("it calls an external function: {why}"))?;
            Ok((CString::new(name.as_str()).map_err(|_| format!("the name {name:?} holds a NUL"))?, function))
        };
        names.iter().map(find).collect::<Result<_, _>>().map(Self)
    }

    /// The entries for a context. They point into `self`.
    pub fn entries(&self) -> impl Iterator<Item = External> {
        self.0.iter().map(|(name, function)| External {
            name: name.as_ptr(),
            function: Some(call),
            handle: ptr::from_ref(function).cast_mut().cast(),
        })
    }
}

impl Library {
    /// Calls `wootz_run`, with the registry's functions after any that `context` has.
    ///
    /// # Safety
    /// `context` and `arguments` keep the promises that `wootz_model.h` asks for.
    #[inline]
    pub(crate) unsafe fn enter(&self, context: &Context, arguments: &mut Arguments) -> Status {
        if self.externals.0.is_empty() {
            // SAFETY: the caller's promise.
            return unsafe { (self.entry)(context, arguments) };
        }
        let given = match context.externals.is_null() {
            true => &[],
            // SAFETY: the caller's promise.
            false => unsafe { slice::from_raw_parts(context.externals, context.external_count as usize) },
        };
        let registered = self.externals.entries();
        let table: Vec<External> =
            given.iter().copied().take_while(|it| !it.name.is_null()).chain(registered).collect();
        let context = Context { externals: table.as_ptr(), external_count: table.len() as u64, ..*context };
        // SAFETY: the caller's promise. The table, and all that it points to, outlive the call.
        unsafe { (self.entry)(&context, arguments) }
    }
}

/// Moves a raised error into the result, where the library looks for it.
///
/// # Safety
/// `function` points to an `EnvFunc`, and the rest is as the packed convention requires.
unsafe extern "C" fn call(function: *mut c_void, arguments: *const RawValue, count: i32, result: *mut RawValue) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let (entry, handle) = (*function.cast::<EnvFunc>()).as_raw();
        let status = entry(handle, arguments, count, result);
        if status != 0
            && let Some(error) = Error::take_raised()
        {
            result.write(Value::from(error).into_raw());
        }
        status
    }
}
