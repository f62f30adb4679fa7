//! Declared object types, and typed references to them.
//!
//! Invariant: a subtype's struct starts with its parent's, so a reference changes type without moving.

use crate::{Arg, FromArg, Mismatch, Object, Result, ToArg, TypeInfo, raw};
use alloc::string::String;
use core::{fmt, hash, marker::PhantomData, ops::Deref};

/// A struct that [`object!`](crate::object) declared.
///
/// # Safety
/// Only the macro may implement this: each type has its own `TypeInfo`, and starts with the parent that it names.
pub unsafe trait ObjectType: Send + Sync + Sized + 'static {
    /// The type's description.
    fn type_info() -> &'static TypeInfo;
    #[doc(hidden)]
    fn from_fields(fields: &[(&str, Arg<'_>)]) -> Result<Self>;
}

/// An object type that extends another.
///
/// # Safety
/// Only [`object!`](crate::object) may implement this.
pub unsafe trait Subtype: ObjectType {
    /// The type that it extends.
    type Parent: ObjectType;
}

/// Declares object types and reflects their fields, which must be [`FromArg`] and [`ToArg`].
///
/// `struct Name: Parent as "key"` declares a subtype. It holds the parent in a field named `base` and dereferences
/// to it. `, check path` after the key names a `fn(&Name) -> Result<()>` that vets what is made by reflection or
/// loaded from JSON.
///
/// ```
/// use wootz_ffi::{Ref, object};
///
/// object! {
///     pub struct Shape as "demo.Shape" { pub name: String }
///     pub struct Circle: Shape as "demo.Circle" { pub radius: f64 }
/// }
///
/// let shape: Ref<Shape> = Ref::new(Circle { base: Shape { name: "wheel".into() }, radius: 2.0 }).upcast();
/// assert_eq!(shape.downcast::<Circle>().unwrap().radius, 2.0);
/// ```
#[macro_export]
macro_rules! object {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(: $parent:ty)? as $key:literal $(, check $check:path)? {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident : $type:ty),* $(,)?
        }
    )*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $(
                /// The inherited fields.
                $visibility base: $parent,
            )?
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
        }

        const _: () = {
            static TYPE_INFO: $crate::TypeInfo = $crate::TypeInfo::declared(
                $key,
                &[$(<$parent as $crate::ObjectType>::type_info)?],
                &[$($crate::Field::declared::<$type>(::core::stringify!($field), |object| {
                    object.downcast_ref::<$name>().map(|this| $crate::ToArg::to_arg(&this.$field))
                })),*],
                |fields| <$name as $crate::ObjectType>::from_fields(fields).map(|this| $crate::Ref::new(this).into()),
            );
            $crate::__at_start_up!(TYPES: &$crate::TypeInfo = &TYPE_INFO);

            // SAFETY: the static is this type's alone, and `repr(C)` puts the parent first.
            unsafe impl $crate::ObjectType for $name {
                #[inline]
                fn type_info() -> &'static $crate::TypeInfo {
                    &TYPE_INFO
                }

                fn from_fields(_fields: &[(&str, $crate::Arg<'_>)]) -> $crate::Result<Self> {
                    let this = Self {
                        $(base: <$parent as $crate::ObjectType>::from_fields(_fields)?,)?
                        $($field: $crate::__private::read_field(_fields, ::core::stringify!($field))?,)*
                    };
                    $($check(&this)?;)?
                    ::core::result::Result::Ok(this)
                }
            }

            $(
                // SAFETY: this is the parent that the `TypeInfo` names.
                unsafe impl $crate::Subtype for $name {
                    type Parent = $parent;
                }

                impl ::core::ops::Deref for $name {
                    type Target = $parent;

                    fn deref(&self) -> &$parent {
                        &self.base
                    }
                }
            )?
        };
    )*};
}

/// A counted reference to a `T` or a subtype of it. `Option<Ref<T>>` may be null.
/// Equality and hashing go by identity.
pub struct Ref<T>(Object, PhantomData<fn() -> T>);

impl<T: ObjectType> Ref<T> {
    /// Moves `contents` into a new object.
    pub fn new(contents: T) -> Self {
        Self(Object::allocate(raw::OBJECT, T::type_info(), contents), PhantomData)
    }

    /// The same object as its parent type.
    pub fn upcast(self) -> Ref<T::Parent>
    where
        T: Subtype,
    {
        Ref(self.0, PhantomData)
    }

    /// The same object as a `U`, if it is one.
    pub fn downcast<U: ObjectType>(&self) -> Option<Ref<U>> {
        self.0.downcast()
    }

    /// The object's contents as a `U`, if it is one.
    pub fn downcast_ref<U: ObjectType>(&self) -> Option<&U> {
        self.0.downcast_ref()
    }

    /// The reference without its type.
    pub fn as_object(&self) -> &Object {
        &self.0
    }

    pub(super) fn from_object(object: &Object) -> Option<Self> {
        object.downcast_ref::<T>().map(|_| Self(object.clone(), PhantomData))
    }
}

impl<T: ObjectType> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: a `Ref<T>` is only made for a `T` or a subtype, whose body starts with a `T`.
        unsafe { self.0.body() }
    }
}

impl<T> From<Ref<T>> for Object {
    fn from(reference: Ref<T>) -> Self {
        reference.0
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T, U> PartialEq<Ref<U>> for Ref<T> {
    fn eq(&self, other: &Ref<U>) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Ref<T> {}

impl<T> hash::Hash for Ref<T> {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: ObjectType> FromArg for Ref<T> {
    fn expected() -> String {
        T::type_info().key().into()
    }

    #[inline]
    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Object::matching(arg, |object| object.downcast_ref::<T>().is_some()).map(|object| Self(object, PhantomData))
    }
}

impl<T> ToArg for Ref<T> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([T: ObjectType] Ref<T>);
