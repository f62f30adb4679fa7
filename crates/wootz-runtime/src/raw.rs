//! Calls `wootz_run` on tensors that the caller describes, for hosts with tensors of their own.

use crate::{Error, Library, Status};
use std::{ffi::CStr, mem::MaybeUninit};
use wootz_abi::{Arguments, Context};

const MESSAGE_BYTES: usize = 1024;

impl Library {
    /// Runs the model on tensors with any strides, and outputs bound in any way.
    ///
    /// The error buffer of `context` is replaced, and a thread count of 0 becomes the library's.
    ///
    /// # Safety
    /// `context` and `arguments` keep the promises that `wootz_model.h` asks for.
    #[inline]
    pub unsafe fn run_raw(&self, mut context: Context, arguments: &mut Arguments) -> Result<(), Error> {
        let mut message = MaybeUninit::<[u8; MESSAGE_BYTES]>::uninit();
        (context.error, context.error_capacity) = (message.as_mut_ptr().cast(), MESSAGE_BYTES as u64);
        if context.threads == 0 {
            context.threads = self.threads.map_or(0, |threads| threads.get() as u64);
        }
        // SAFETY: the caller vouches for everything but the message, which outlives the call.
        match unsafe { self.enter(&context, arguments) } {
            Status::OK => Ok(()),
            status => {
                // SAFETY: a run that fails writes a NUL-terminated message.
                let message = unsafe { CStr::from_ptr(context.error) };
                Err(Error::Run { status, message: message.to_string_lossy().into() })
            }
        }
    }
}
