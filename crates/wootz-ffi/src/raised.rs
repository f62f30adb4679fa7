//! Where an error waits while a failing status travels through C.
//!
//! Invariant: every error raised here also goes to the channel, if one is set. The channel's error is therefore
//! never the older of the two, and is the one to report.

use crate::{Error, RawValue, Result, Value, lock::Lock};
use core::cell::Cell;

/// The raised error of another runtime in this process, such as tvm-ffi's. See [`Error::set_channel`].
#[derive(Clone, Copy, Debug)]
pub struct ErrorChannel {
    /// Stores an error as that runtime's, for this thread.
    pub raise: fn(&Error),
    /// Removes that runtime's error for this thread, if there is one.
    pub take: fn() -> Option<Error>,
}

static CHANNEL: Lock<Option<ErrorChannel>> = Lock::new(None);

#[cfg(feature = "std")]
thread_local!(static RAISED: Cell<Option<Error>> = const { Cell::new(None) });

#[cfg(feature = "std")]
#[inline]
pub(crate) fn swap(error: Option<Error>) -> Option<Error> {
    // A thread that is exiting has nowhere to keep an error.
    RAISED.try_with(|raised| raised.replace(error)).ok()?
}

#[cfg(not(feature = "std"))]
pub(crate) fn swap(error: Option<Error>) -> Option<Error> {
    static RAISED: Lock<Cell<Option<Error>>> = Lock::new(Cell::new(None));
    RAISED.with(|raised| raised.replace(error))
}

impl Error {
    /// Stores this as the thread's raised error, before a nonzero status is returned to C.
    /// Without `std`, all threads share one raised error.
    pub fn raise(self) {
        if let Some(channel) = CHANNEL.with(|channel| *channel) {
            (channel.raise)(&self);
        }
        swap(Some(self));
    }

    /// Removes the thread's raised error, after C has returned a nonzero status.
    pub fn take_raised() -> Option<Self> {
        let own = swap(None);
        CHANNEL.with(|channel| *channel).and_then(|channel| (channel.take)()).or(own)
    }

    /// Makes [`raise`](Self::raise) and [`take_raised`](Self::take_raised) reach another runtime too, on all threads.
    ///
    /// ```
    /// use wootz_ffi::{Error, ErrorChannel};
    ///
    /// thread_local!(static THEIRS: std::cell::Cell<Option<Error>> = const { std::cell::Cell::new(None) });
    /// Error::set_channel(ErrorChannel { raise: |error| THEIRS.set(Some(error.clone())), take: || THEIRS.take() });
    ///
    /// Error::value_error("ours").raise();
    /// let handled = THEIRS.replace(Some(Error::type_error("theirs, later")));
    /// assert_eq!(handled.unwrap().message(), "ours");
    /// assert_eq!(Error::take_raised().unwrap().message(), "theirs, later");
    /// assert!(Error::take_raised().is_none());
    /// ```
    pub fn set_channel(channel: ErrorChannel) {
        CHANNEL.with(|current| *current = Some(channel));
    }

    /// Sets up this thread's place for a raised error. glibc ends the process if it has no memory for that, so it is
    /// better not left to the first error, which may be that memory has run out.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn prepare_thread() {
        let _is_exiting = RAISED.try_with(|_| ());
    }

    /// As [`set_channel`](Self::set_channel), unless the host has set one.
    #[cfg(all(feature = "std", target_os = "linux"))]
    pub(crate) fn set_default_channel(channel: ErrorChannel) {
        CHANNEL.with(|current| *current = current.or(Some(channel)));
    }

    /// Runs the body of a function that C calls. Returns 0, or raises the error and returns -1.
    /// With `std`, a panic is raised as an `InternalError`.
    #[inline]
    pub fn guard(body: impl FnOnce() -> Result<()>) -> i32 {
        #[cfg(feature = "std")]
        let body = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or_else(panicked);
        body().map_or_else(
            |error| {
                error.raise();
                -1
            },
            |()| 0,
        )
    }
}

#[cfg(feature = "std")]
#[cold]
fn panicked(payload: Box<dyn core::any::Any + Send>) -> Result<()> {
    let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    Err(Error::new("InternalError", format!("panic: {}", text.unwrap_or("no message"))))
}

/// What a packed C function gave back.
///
/// # Safety
/// With a status of 0, `result` must meet the terms of [`Value::from_raw`].
#[inline]
pub(crate) unsafe fn outcome(status: i32, result: RawValue) -> Result<Value> {
    if status == 0 {
        // SAFETY: the caller's promise.
        return unsafe { Value::from_raw(result) };
    }
    Err(failure(status))
}

/// The error that goes with a nonzero status.
#[cold]
pub(crate) fn failure(status: i32) -> Error {
    let silent = || Error::runtime_error(format_args!("the function returned status {status} and raised no error"));
    Error::take_raised().unwrap_or_else(silent)
}
