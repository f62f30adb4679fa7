//! The functions of `include/wootz.h` for models, pools and executions, and the checks that they share.
//!
//! Invariants: a failure both returns its status and raises its message. No panic unwinds into C. In a signature, an
//! `Option<&T>` or `Option<Box<T>>` is a pointer that the header promises to be null or valid.

mod argument;
mod execution;
mod memory;
mod model;

use std::{
    ffi::{CStr, OsStr, c_char},
    fmt::Display,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    slice,
};
use wootz_runtime::{Error, Status};

type Result<T> = std::result::Result<T, Error>;

/// Where a result goes. C need not have initialised it.
type Place<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// No version of a struct will be larger, so a larger size was never set.
const MAX_STRUCT_BYTES: u64 = 4096;

fn refuse(status: Status, message: impl Display) -> Error {
    Error::Run { status, message: message.to_string() }
}

fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| refuse(Status::VALUE_ERROR, format_args!("{name} is null")))
}

/// Runs an entry's body.
fn report(body: impl FnOnce() -> Result<()>) -> Status {
    // A panic leaves it so.
    let mut status = Status::INTERNAL_ERROR;
    let failed = crate::guard(|| {
        body().map_err(|error| {
            status = if let Error::Run { status, .. } = error { status } else { Status::VALUE_ERROR };
            wootz_ffi::Error::new(kind(status), error)
        })
    });
    if failed == 0 { Status::OK } else { status }
}

/// The Python exception that stands for a status.
fn kind(status: Status) -> &'static str {
    match Status::KINDS.iter().find(|(known, _)| *known == status) {
        Some((_, kind)) => kind.to_str().unwrap_or_default(),
        None if (Status::UNKNOWN_ARGUMENT.0..=Status::VALUE_REQUIRED.0).contains(&status.0) => "ValueError",
        None if status == Status::DEADLINE_EXCEEDED => "TimeoutError",
        None => "RuntimeError",
    }
}

/// Stores what `make` gives, or zeros if it fails.
fn produce<T: Default>(place: Place<'_, T>, make: impl FnOnce() -> Result<T>) -> Status {
    report(|| {
        let place = required(place, "the place for the result")?.write(T::default());
        make().map(|made| *place = made)
    })
}

/// As [`produce`], for a new handle.
fn create<T>(place: Place<'_, Option<Box<T>>>, make: impl FnOnce() -> Result<T>) -> Status {
    produce(place, || make().map(Box::new).map(Some))
}

fn free<T>(handle: Option<Box<T>>) {
    report(|| {
        drop(handle);
        Ok(())
    });
}

/// A struct that starts with its size, which later versions may extend. `T` is the fields after the size.
#[repr(C)]
struct Extensible<T> {
    size: u64,
    fields: T,
}

impl<T> Extensible<T> {
    /// How many bytes the caller's struct has beyond this version's.
    ///
    /// # Safety
    /// `this` is null, or starts with a size.
    unsafe fn excess(this: *const Self, name: &str) -> Result<usize> {
        // SAFETY: the caller's promise.
        let (size, known) = (*required(unsafe { this.cast::<u64>().as_ref() }, name)?, size_of::<Self>());
        if !(known as u64..=MAX_STRUCT_BYTES).contains(&size) {
            return Err(refuse(Status::VALUE_ERROR, format_args!("{name} has size {size}, but should have {known}")));
        }
        Ok(size as usize - known)
    }

    /// # Safety
    /// `this` is null, or has as many bytes as it says, unchanged for `'a`.
    unsafe fn read<'a>(this: *const Self, name: &str) -> Result<&'a T> {
        // SAFETY: the caller's promise.
        let later_fields = unsafe { Self::excess(this, name).map(|n| slice::from_raw_parts(this.add(1).cast(), n)) }?;
        if later_fields.iter().any(|&byte: &u8| byte != 0) {
            return Err(refuse(Status::VALUE_ERROR, format_args!("{name} sets a field that this libwootz lacks")));
        }
        // SAFETY: its size covers the fields.
        Ok(unsafe { &(*this).fields })
    }

    /// Stores what `make` gives. All else after the size becomes zeros, as everything does if `make` fails.
    ///
    /// # Safety
    /// `this` is null, or has as many writable bytes as it says.
    unsafe fn fill(this: *mut Self, name: &str, make: impl FnOnce() -> Result<T>) -> Status {
        // SAFETY: the caller's promise. `excess` shows that the size covers the fields.
        report(|| unsafe {
            let excess = Self::excess(this, name)?;
            let fields = &raw mut (*this).fields;
            fields.cast::<u8>().write_bytes(0, size_of::<T>() + excess);
            make().map(|made| fields.write(made))
        })
    }
}

/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
unsafe fn os_string<'a>(text: *const c_char, name: &str) -> Result<&'a OsStr> {
    // SAFETY: the caller's promise.
    required((!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes())), name)
}
