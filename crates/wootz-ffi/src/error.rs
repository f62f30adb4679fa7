//! The error of every packed call: a kind and a message, in an object that C can read.

use crate::{
    Arg, FromArg, Mismatch, Object, ToArg, TypeInfo,
    raw::{self, OwnedBytes, Span},
};
use alloc::{format, string::String};
use core::{ffi::c_void, fmt};

/// A result whose error is [`Error`], unless another is named.
pub type Result<T, E = Error> = core::result::Result<T, E>;

static INFO: TypeInfo = TypeInfo::builtin("Error");

/// A failure. Its kind is the name of the Python exception that it becomes, such as `ValueError`.
#[derive(Clone)]
pub struct Error(Object);

/// `TVMFFIErrorCell`.
#[repr(C)]
struct Body {
    kind: OwnedBytes,
    message: OwnedBytes,
    backtrace: OwnedBytes,
    update_backtrace: extern "C" fn(*mut c_void, *const c_void, i32),
    cause_and_context: [usize; 2],
}

extern "C" fn keep_no_backtrace(_error: *mut c_void, _backtrace: *const c_void, _mode: i32) {}

impl Error {
    /// An error of any kind.
    #[cold]
    pub fn new(kind: &str, message: impl fmt::Display) -> Self {
        let body = Body {
            kind: OwnedBytes::new(kind.as_bytes()),
            message: OwnedBytes::new(format!("{message}").as_bytes()),
            backtrace: OwnedBytes::new(b""),
            update_backtrace: keep_no_backtrace,
            cause_and_context: [0; 2],
        };
        Self(Object::allocate(raw::ERROR, &INFO, body))
    }

    /// A `TypeError`: the wrong kind or number of values.
    pub fn type_error(message: impl fmt::Display) -> Self {
        Self::new("TypeError", message)
    }

    /// A `ValueError`: the right kind of value, but an unusable one.
    pub fn value_error(message: impl fmt::Display) -> Self {
        Self::new("ValueError", message)
    }

    /// A `RuntimeError`: any other failure.
    pub fn runtime_error(message: impl fmt::Display) -> Self {
        Self::new("RuntimeError", message)
    }

    /// The kind, such as `TypeError`.
    pub fn kind(&self) -> &str {
        // SAFETY: `new` made it from a `str`.
        unsafe { str::from_utf8_unchecked(self.body().kind.bytes()) }
    }

    /// The message, without the kind. `Display` gives the same.
    pub fn message(&self) -> &str {
        // SAFETY: `new` made it from a `str`.
        unsafe { str::from_utf8_unchecked(self.body().message.bytes()) }
    }

    /// The same kind, with `place: ` before the message.
    #[cold]
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{place}: {self}"))
    }

    fn body(&self) -> &Body {
        // SAFETY: an `Error` only ever holds an object made by `new`.
        unsafe { self.0.body() }
    }
}

impl FromArg for Error {
    fn expected() -> String {
        INFO.key().into()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        let object = Object::matching(arg, |object| object.type_index() == raw::ERROR)?;
        if object.is(&INFO) {
            return Ok(Self(object));
        }
        // SAFETY: every Error object starts with its kind and its message, which live as long as it does.
        let [kind, message] = unsafe { object.body::<[Span<u8>; 2]>().each_ref().map(|span| span.items()) };
        Ok(Self::new(&String::from_utf8_lossy(kind), String::from_utf8_lossy(message)))
    }
}

impl ToArg for Error {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([] Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", self.kind())
    }
}

impl core::error::Error for Error {}
