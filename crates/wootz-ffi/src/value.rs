//! The owned form of a value.
//!
//! Invariant: a `Value` is valid in the C ABI as it stands and borrows nothing, so it can be a result or an item of
//! an array that C reads.

use crate::{
    Arg, Error, FromArg, Mismatch, Object, Parameter, RawValue, Result, ToArg, TypeInfo,
    raw::{self, OwnedBytes},
};
use alloc::string::String;
use core::{fmt, mem::ManuallyDrop, ptr::NonNull};

static STR: TypeInfo = TypeInfo::builtin("string");
static BYTES: TypeInfo = TypeInfo::builtin("bytes");
/// A `u64` above `i64::MAX`, for which the ABI has no inline form.
pub(crate) static LARGE_INT: TypeInfo = TypeInfo::builtin("int");

/// The result of a packed function, or any other value that is kept. The default is None.
#[repr(transparent)]
#[derive(Default)]
pub struct Value(RawValue);

impl Value {
    /// Borrows the value, to match on it or pass it on.
    #[inline]
    pub fn as_arg(&self) -> Arg<'_> {
        // SAFETY: the invariant. It also rules out unknown type indices.
        unsafe { Arg::from_raw(&self.0) }.unwrap_or_default()
    }

    /// Converts to `T`, or says what was expected and what was found.
    #[inline]
    pub fn get<'a, T: Parameter<Bound<'a> = T>>(&'a self) -> Result<T> {
        // A number then never passes through memory.
        let plain = match self.0.type_index {
            raw::INT => T::bind_plain(&Arg::Int(self.0.payload as i64)),
            raw::FLOAT => T::bind_plain(&Arg::Float(f64::from_bits(self.0.payload))),
            _ => None,
        };
        plain.map_or_else(|| self.as_arg().get(), Ok)
    }

    /// Whether this is None.
    pub fn is_none(&self) -> bool {
        self.0.type_index == raw::NONE
    }

    /// Takes over a value that C owned, such as a result. A C string is copied, and a `DLTensor*` is an error.
    ///
    /// # Safety
    /// As for [`Arg::from_raw`], and the caller gives up one reference to an object.
    #[inline]
    pub unsafe fn from_raw(raw: RawValue) -> Result<Self> {
        if raw.type_index >= raw::OBJECT && raw.payload != 0 {
            return Ok(Self(raw));
        }
        // SAFETY: the caller's promise.
        unsafe { Arg::from_raw(&raw) }?.get()
    }

    /// The C layout, which borrows from `self`.
    pub fn as_raw(&self) -> &RawValue {
        &self.0
    }

    /// The C layout, whose receiver owns one reference to an object.
    #[inline]
    pub fn into_raw(self) -> RawValue {
        ManuallyDrop::new(self).0
    }

    /// Owns what a type that is meant to be kept lends.
    #[inline]
    pub(crate) fn keep(item: &(impl ToArg + ?Sized)) -> Self {
        Self::from_arg(item.to_arg()).expect("a type that can be kept does not convert to a borrowed tensor")
    }

    fn adopt(object: Object) -> Self {
        Self(RawValue::from_pointer(object.type_index(), object.into_raw().as_ptr()))
    }

    /// Owns a string, bytes or an integer too large to be inline.
    fn boxed(arg: Arg<'_>) -> Self {
        Self::adopt(match arg {
            Arg::Str(text) => Object::allocate(raw::STR, &STR, OwnedBytes::new(text.as_bytes())),
            Arg::Bytes(bytes) => Object::allocate(raw::BYTES, &BYTES, OwnedBytes::new(bytes)),
            Arg::UInt(number) => Object::allocate(raw::OBJECT, &LARGE_INT, number),
            _ => unreachable!("everything else has an inline form"),
        })
    }

    #[inline]
    fn object(&self) -> Option<ManuallyDrop<Object>> {
        let header = NonNull::new(self.0.pointer()).filter(|_| self.0.type_index >= raw::OBJECT)?;
        // SAFETY: `self` owns a reference, which `ManuallyDrop` leaves with it.
        Some(ManuallyDrop::new(unsafe { Object::from_raw(header) }))
    }
}

impl FromArg for Value {
    fn expected() -> String {
        "any".into()
    }

    #[inline]
    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        match arg {
            Arg::Object(object) => Ok(Self::adopt(Object::clone(&object))),
            Arg::Tensor(_) => Err(Mismatch::invalid(arg, "cannot be kept after the call")),
            _ => Ok(arg.to_raw().map_or_else(|| Self::boxed(arg), Self)),
        }
    }

    #[inline]
    fn from_plain(arg: &Arg<'_>) -> Option<Self> {
        matches!(arg, Arg::None | Arg::Bool(_) | Arg::Int(_) | Arg::Float(_)).then(|| arg.to_raw().map(Self))?
    }
}

impl ToArg for Value {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        self.as_arg()
    }
}

impl TryFrom<Arg<'_>> for Value {
    type Error = Error;

    fn try_from(arg: Arg<'_>) -> Result<Self> {
        arg.get()
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        self.object().map_or_else(|| Self(self.0), |object| Self::adopt(Object::clone(&object)))
    }
}

impl Drop for Value {
    #[inline]
    fn drop(&mut self) {
        if self.0.type_index >= raw::OBJECT {
            drop(self.object().map(ManuallyDrop::into_inner));
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_arg().fmt(f)
    }
}
