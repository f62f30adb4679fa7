//! Reference-counted objects, ours and other runtimes'.
//!
//! Invariant: an object is ours exactly when its deleter is this module's. Only then is anything read that the C ABI
//! does not define, so an object of tvm-ffi's, or of another copy of this crate, is never mistaken for one of ours.

mod memory;
mod reflect;
mod typed;

pub use reflect::{Field, TYPES, TypeInfo, read_field};
pub use typed::{ObjectType, Ref, Subtype};

use crate::{Arg, Error, FromArg, Mismatch, ObjectHeader, Result, ToArg, raw};
use alloc::string::String;
use core::{fmt, marker::PhantomData, mem::ManuallyDrop, ops::Deref, ptr, ptr::NonNull};

/// A counted reference to an object of any type. Equality, order and hashing go by identity.
#[repr(transparent)]
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object(NonNull<ObjectHeader>);

// SAFETY: counts are atomic, our bodies are `Send + Sync`, and `from_raw` demands the same of others.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// Takes over one reference that C owned.
    ///
    /// # Safety
    /// `header` must start a live object with the body that the ABI gives its type index. The object must be usable
    /// and releasable from any thread, and its deleter must stay loaded.
    #[inline]
    pub unsafe fn from_raw(header: NonNull<ObjectHeader>) -> Self {
        Self(header)
    }

    /// The object's address, for as long as `self` lives.
    #[inline]
    pub fn as_raw(&self) -> NonNull<ObjectHeader> {
        self.0
    }

    /// The object's address, whose receiver owns one reference.
    #[inline]
    pub fn into_raw(self) -> NonNull<ObjectHeader> {
        ManuallyDrop::new(self).0
    }

    /// The type index that C sees. Declared types and maps have 64, so that other runtimes treat them as opaque.
    #[inline]
    pub fn type_index(&self) -> i32 {
        self.header().type_index
    }

    /// The name of the object's type.
    pub fn type_key(&self) -> &'static str {
        match (self.type_info(), self.type_index()) {
            (Some(info), _) => info.key(),
            (None, raw::ERROR) => "Error",
            (None, raw::FUNCTION) => "Function",
            (None, raw::TENSOR) => "Tensor",
            (None, raw::ARRAY | raw::LIST | raw::SHAPE) => "array",
            (None, raw::MAP | raw::DICT) => "foreign map",
            (None, raw::MODULE) => "foreign module",
            (None, _) => "foreign object",
        }
    }

    /// The object's contents, if it is a `T` or a subtype of it.
    #[inline]
    pub fn downcast_ref<T: ObjectType>(&self) -> Option<&T> {
        // SAFETY: the body of a subtype starts with its parent's.
        self.type_info()?.is_subtype_of(T::type_info()).then(|| unsafe { self.body() })
    }

    /// A typed reference, if the object is a `T` or a subtype of it.
    pub fn downcast<T: ObjectType>(&self) -> Option<Ref<T>> {
        Ref::from_object(self)
    }

    /// The field of that name, which may be inherited. A missing one is an `AttributeError`.
    pub fn field(&self, name: &str) -> Result<Arg<'_>> {
        let missing = || Error::new("AttributeError", format_args!("{} has no field {name:?}", self.type_key()));
        self.type_info().and_then(|info| info.field(name)?.get(self)).ok_or_else(missing)
    }

    #[inline]
    pub(crate) fn as_borrowed(&self) -> ObjectRef<'_> {
        ObjectRef(self.0, PhantomData)
    }

    /// Whether the object is ours and of exactly this type.
    #[inline]
    pub(crate) fn is(&self, info: &TypeInfo) -> bool {
        self.type_info().is_some_and(|own| ptr::eq(own, info))
    }

    /// A new reference to `arg`, if it is an object that passes `test`.
    #[inline]
    pub(crate) fn matching(arg: Arg<'_>, test: impl FnOnce(&Self) -> bool) -> Result<Self, Mismatch> {
        match arg {
            Arg::Object(object) if test(&object) => Ok(Self::clone(&object)),
            _ => Err(Mismatch::new(arg)),
        }
    }

    /// # Safety
    /// The body must start with a `T`.
    #[inline]
    pub(crate) unsafe fn body<T>(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe { self.as_borrowed().body() }
    }

    #[inline]
    fn header(&self) -> &ObjectHeader {
        // SAFETY: `self` keeps the object alive.
        unsafe { self.0.as_ref() }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} at {:p}>", self.type_key(), self.0)
    }
}

impl FromArg for Object {
    fn expected() -> String {
        "Object".into()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Self::matching(arg, |_| true)
    }
}

impl ToArg for Object {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Object(self.as_borrowed())
    }
}

crate::convert::standard_conversions!([] Object);

/// An [`Object`] that is borrowed, and so not counted. `Object::clone(&borrowed)` keeps it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct ObjectRef<'a>(NonNull<ObjectHeader>, PhantomData<&'a Object>);

impl<'a> ObjectRef<'a> {
    /// Borrows an object that C owns.
    ///
    /// # Safety
    /// As for [`Object::from_raw`], and someone else must keep the object alive for `'a`.
    #[inline]
    pub unsafe fn from_raw(header: NonNull<ObjectHeader>) -> Self {
        Self(header, PhantomData)
    }

    /// # Safety
    /// The body must start with a `T`.
    #[inline]
    pub(crate) unsafe fn body<T>(self) -> &'a T {
        // SAFETY: the body follows the header, and the caller vouches for its type.
        unsafe { self.0.add(1).cast().as_ref() }
    }
}

impl Deref for ObjectRef<'_> {
    type Target = Object;

    #[inline]
    fn deref(&self) -> &Object {
        // SAFETY: both are transparent over the same pointer, and a shared reference never drops it.
        unsafe { &*ptr::from_ref(self).cast() }
    }
}

impl fmt::Debug for ObjectRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Object::fmt(self, f)
    }
}
