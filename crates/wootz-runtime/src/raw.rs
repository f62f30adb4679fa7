//! Calls `wootz_run` on tensors that the caller describes, for hosts with tensors of their own.

use crate::{Error, Library, Status};
use std::{ffi::CStr, mem::MaybeUninit, slice};
use wootz_abi::{Arguments, Context, External};
use wootz_ffi::externals::Supply;

const MESSAGE_BYTES: usize = 1024;

impl Library {
    /// Runs the model on tensors with any strides, and outputs bound in any way.
    ///
    /// The error buffer of `context` is replaced, and a thread count of 0 becomes the library's.
    ///
    /// # Safety
    /// `context` and `arguments` keep the promises that `wootz_model.h` asks for.
    #[doc(hidden)] // Shared with the Python package; not a stable interface.
    #[inline]
    pub unsafe fn run_raw(&self, mut context: Context, arguments: &mut Arguments) -> Result<(), Error> {
        let mut message = MaybeUninit::<[u8; MESSAGE_BYTES]>::uninit();
        (context.error, context.error_capacity) = (message.as_mut_ptr().cast(), MESSAGE_BYTES as u64);
        if context.threads == 0 {
            context.threads = self.threads.map_or(0, |threads| threads.get() as u64);
        }
        // SAFETY: the caller vouches for everything but the message, which outlives the call. A run that fails ends
        // it with a NUL.
        unsafe {
            if !self.externals.is_empty() {
                return self.run_with_externals(context, arguments);
            }
            match (self.entry)(&context, arguments) {
                Status::OK => Ok(()),
                status => Err(failure(status, CStr::from_ptr(context.error), None)),
            }
        }
    }

    /// Puts the registry's functions after any that `context` has.
    ///
    /// # Safety
    /// As for [`Self::run_raw`], and `context` has an error buffer.
    unsafe fn run_with_externals(&self, context: Context, arguments: &mut Arguments) -> Result<(), Error> {
        let given = match context.externals.is_null() {
            true => &[],
            // SAFETY: the caller's promise.
            false => unsafe { slice::from_raw_parts(context.externals, context.external_count as usize) },
        };
        let supply = self.externals.supply();
        let table: Vec<External> =
            given.iter().copied().take_while(|it| !it.name.is_null()).chain(supply.entries()).collect();
        let context = Context { externals: table.as_ptr(), external_count: table.len() as u64, ..context };
        // SAFETY: the caller's promise. The table, and all that it points to, outlive the call.
        unsafe {
            match (self.entry)(&context, arguments) {
                Status::OK => Ok(()),
                status => Err(failure(status, CStr::from_ptr(context.error), Some(&supply))),
            }
        }
    }
}

/// Why a run failed: in an external function's own words, or else in the library's.
#[cold]
pub(crate) fn failure(status: Status, message: &CStr, supply: Option<&Supply>) -> Error {
    let whole = supply.and_then(|supply| supply.take_failure(status));
    Error::Run { status, message: whole.map_or_else(|| message.to_string_lossy().into(), |it| it.message().into()) }
}
