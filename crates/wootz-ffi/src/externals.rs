//! Supplies a compiled model's external functions from the registry.
//!
//! They are found when the library is loaded, so later changes to the registry do not affect it. A function's failure
//! reaches the caller whole, though the library's own report has room for neither every kind nor every message.

use crate::{EnvFunc, Error, RawValue, Result, Value};
use std::{
    ffi::{CStr, CString, c_void},
    mem::MaybeUninit,
    ptr,
    sync::{Arc, Mutex, PoisonError},
};
use wootz_abi::{Arguments, Context, External, MESSAGE_BYTES, RunFunction, Status};

/// The functions that one library calls.
#[derive(Debug)]
pub struct Externals(Vec<Arc<(CString, EnvFunc)>>);

impl Externals {
    /// Looks each of `names` up.
    pub fn find(names: &[String]) -> Result<Self> {
        let find = |name: &String| {
            let function = EnvFunc::get(name).map_err(|error| error.context("it calls an external function"))?;
            Ok(Arc::new((CString::new(name.as_str()).map_err(Error::value_error)?, function)))
        };
        names.iter().map(find).collect::<Result<_>>().map(Self)
    }

    /// Calls `entry` with these functions, and with an error buffer, in place of any that `context` has.
    ///
    /// # Safety
    /// `entry` is a library's `wootz_run`, and the rest keeps the promises that `wootz_model.h` asks for.
    #[inline]
    pub unsafe fn run(
        &self,
        entry: RunFunction,
        mut context: Context,
        arguments: &mut Arguments,
    ) -> Result<(), (Status, Error)> {
        let mut message = MaybeUninit::<[u8; MESSAGE_BYTES]>::uninit();
        (context.error, context.error_capacity) = (message.as_mut_ptr().cast(), MESSAGE_BYTES as u64);
        let mut supply = Supply(Vec::new());
        let table;
        if !self.0.is_empty() {
            supply = self.supply();
            table = Vec::from_iter(supply.entries());
            (context.externals, context.external_count) = (table.as_ptr(), table.len() as u64);
        }
        // SAFETY: the caller's promise. What was added outlives the call, and a run that fails leaves a C string.
        unsafe {
            match entry(&context, arguments) {
                Status::OK => Ok(()),
                status => Err((status, supply.failure(status, CStr::from_ptr(context.error)))),
            }
        }
    }

    /// The functions, for one run at a time.
    pub fn supply(&self) -> Supply {
        Supply(self.0.iter().map(|named| Supplied { named: named.clone(), failure: Mutex::default() }).collect())
    }
}

/// External functions that remember their failure.
pub struct Supply(Vec<Supplied>);

struct Supplied {
    named: Arc<(CString, EnvFunc)>,
    failure: Mutex<Option<Error>>,
}

impl Supply {
    /// The entries for a context. They are valid while `self` lives, even if it moves.
    pub fn entries(&self) -> impl Iterator<Item = External> {
        self.0.iter().map(|supplied| External {
            name: supplied.named.0.as_ptr(),
            function: Some(call),
            handle: ptr::from_ref(supplied).cast_mut().cast(),
        })
    }

    /// Why the last run ended with `status`: in a function's own words, if one failed, or else in the library's.
    #[cold]
    pub fn failure(&self, status: Status, message: &CStr) -> Error {
        let whole = self.0.iter().find_map(|Supplied { named, failure }| {
            let error = failure.lock().unwrap_or_else(PoisonError::into_inner).take()?;
            let kind = if status == Status::EXTERNAL_ERROR { format!("{}: ", error.kind()) } else { String::new() };
            let name = named.0.to_string_lossy();
            Some(Error::new(error.kind(), format_args!("external function \"{name}\": {kind}{error}")))
        });
        whole.unwrap_or_else(|| Error::new(&status.kind().to_string_lossy(), message.to_string_lossy()))
    }
}

/// Hands a failure to the library as its result, and keeps it for the caller.
///
/// # Safety
/// `supplied` points to a `Supplied`, and the rest is as the packed convention requires.
unsafe extern "C" fn call(supplied: *mut c_void, args: *const RawValue, count: i32, result: *mut RawValue) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let supplied = &*supplied.cast::<Supplied>();
        let (entry, handle) = supplied.named.1.as_raw();
        let status = entry(handle, args, count, result);
        if status != 0 {
            let error = crate::raised::failure(status);
            result.write(Value::from(error.clone()).into_raw());
            *supplied.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        }
        status
    }
}
