//! How Rust types become arguments and results, and how a failed conversion is worded.

use crate::{Arg, Array, Error, Result, TensorView, Value};
use alloc::{
    borrow::ToOwned,
    boxed::Box,
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::fmt::Display;

/// A type that can be lent as an argument. It can then be returned as a result too.
pub trait ToArg {
    /// Lends `self`.
    fn to_arg(&self) -> Arg<'_>;
}

/// An owned type that an argument converts to. It may accept several kinds of argument.
///
/// A type that is also [`ToArg`] can be a field of an object or an item of a container. It must then accept what it
/// lends, and not lend an [`Arg::Tensor`].
pub trait FromArg: Sized {
    /// The type's name in errors, such as `array<string>`.
    fn expected() -> String;

    /// Converts, losing nothing. The same argument must always be accepted or always be refused.
    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch>;

    /// What `from_arg` would give, for the commonest arguments. It reads them in place, since copying an `Arg`
    /// whose parts have just been written stalls the processor for longer than the rest of a call takes.
    #[doc(hidden)]
    #[inline]
    fn from_plain(_arg: &Arg<'_>) -> Option<Self> {
        None
    }

    /// Converts what `from_arg` has accepted before. Containers override it so as not to check their items again.
    #[doc(hidden)]
    fn from_checked(arg: Arg<'_>) -> Self {
        Self::from_arg(arg).expect("`from_arg` accepted this before")
    }
}

/// What a typed function can take: any [`FromArg`] type; `&str`, `&[u8]` and [`TensorView`], with or without
/// `Option`; and [`Arg`]. Implement `FromArg`, not this.
pub trait Parameter {
    /// The type, borrowing for `'a`.
    type Bound<'a>;
    #[doc(hidden)]
    fn describe() -> String;
    #[doc(hidden)]
    fn bind(arg: Arg<'_>) -> Result<Self::Bound<'_>, Mismatch>;
    #[doc(hidden)]
    #[inline]
    fn bind_plain<'a>(_arg: &Arg<'a>) -> Option<Self::Bound<'a>> {
        None
    }
}

/// What a typed function can return: any [`ToArg`] type, a `Vec`, or a `Result` of those.
pub trait IntoValue {
    /// Makes the result. A borrowed tensor cannot be one.
    fn into_value(self) -> Result<Value>;
}

/// Why an argument did not convert. Its caller adds which argument it was and which type was expected.
#[derive(Debug)]
pub struct Mismatch(Box<Found>);

#[derive(Debug)]
struct Found {
    error_kind: &'static str,
    /// The subscripts that lead to it, such as `[2]["w"]`.
    place: String,
    what: String,
}

impl Mismatch {
    /// `found` is the wrong kind of value: a `TypeError`.
    #[cold]
    pub fn new(found: Arg<'_>) -> Self {
        Self::with("TypeError", kind_of(found))
    }

    /// `found` is a number that does not fit: an `OverflowError`.
    #[cold]
    pub fn out_of_range(found: Arg<'_>) -> Self {
        Self::with("OverflowError", format!("{}, which is out of range", spell(found)))
    }

    /// `found` is the right kind, but unusable: a `ValueError`. `why` follows "which", as in "has rank 2".
    #[cold]
    pub fn invalid(found: Arg<'_>, why: impl Display) -> Self {
        Self::with("ValueError", format!("{}, which {why}", spell(found)))
    }

    fn with(error_kind: &'static str, what: String) -> Self {
        Self(Box::new(Found { error_kind, place: String::new(), what }))
    }

    /// Records that the value was inside a container, at `step`.
    pub(crate) fn inside(mut self, step: impl Display) -> Self {
        self.0.place = format!("{step}{}", self.0.place);
        self
    }

    #[cold]
    fn into_error(self, expected: fn() -> String, index: Option<usize>) -> Error {
        let Found { error_kind, place, what } = *self.0;
        let argument = index.map(|index| format!("argument {index}: ")).unwrap_or_default();
        let place = if place.is_empty() { "it" } else { &place };
        Error::new(error_kind, format!("{argument}expected {}, but {place} is {what}", expected()))
    }
}

/// Converts `arg`, which is argument `index` of a call if that is given.
#[inline(always)]
pub(crate) fn bind<'a, T: Parameter>(arg: &Arg<'a>, index: Option<usize>) -> Result<T::Bound<'a>> {
    #[inline(never)]
    fn bind_any<'a, T: Parameter>(arg: &Arg<'a>, index: Option<usize>) -> Result<T::Bound<'a>> {
        T::bind(*arg).map_err(|mismatch| mismatch.into_error(T::describe, index))
    }
    match T::bind_plain(arg) {
        Some(bound) => Ok(bound),
        None => bind_any::<T>(arg, index),
    }
}

pub(crate) fn kind_of(arg: Arg<'_>) -> String {
    let name = match &arg {
        Arg::None => return "None".into(),
        Arg::Bytes(_) => return "bytes".into(),
        Arg::Bool(_) => "bool",
        Arg::Int(_) | Arg::UInt(_) => "int",
        Arg::Float(_) => "float",
        Arg::DataType(_) => "dtype",
        Arg::Device(_) => "device",
        Arg::Handle(_) => "handle",
        Arg::Str(_) => "string",
        Arg::Tensor(_) => "borrowed tensor",
        Arg::Object(object) => object.type_key(),
    };
    let starts_with_vowel = name.starts_with(|letter| "aeiouAEIOU".contains(letter));
    format!("{} {name}", if starts_with_vowel { "an" } else { "a" })
}

/// The value itself where it is short, and otherwise its kind.
fn spell(arg: Arg<'_>) -> String {
    match arg {
        Arg::Int(number) => format!("the int {number}"),
        Arg::UInt(number) => format!("the int {number}"),
        Arg::Float(number) => format!("the float {number:?}"),
        Arg::DataType(dtype) => format!("the dtype {dtype}"),
        Arg::Str(text) if text.len() <= 80 => format!("the string {text:?}"),
        _ => kind_of(arg),
    }
}

impl<T: FromArg> Parameter for T {
    type Bound<'a> = T;

    fn describe() -> String {
        T::expected()
    }

    #[inline]
    fn bind(arg: Arg<'_>) -> Result<T, Mismatch> {
        T::from_arg(arg)
    }

    #[inline]
    fn bind_plain<'a>(arg: &Arg<'a>) -> Option<Self::Bound<'a>> {
        T::from_plain(arg)
    }
}

impl Parameter for Arg<'_> {
    type Bound<'a> = Arg<'a>;

    fn describe() -> String {
        Value::expected()
    }

    #[inline]
    fn bind(arg: Arg<'_>) -> Result<Arg<'_>, Mismatch> {
        Ok(arg)
    }
}

macro_rules! borrowed_parameter {
    ($type:ty, $bound:ty, $name:literal, $borrow:expr) => {
        impl Parameter for $type {
            type Bound<'a> = $bound;

            fn describe() -> String {
                $name.to_string()
            }

            #[inline]
            fn bind(arg: Arg<'_>) -> Result<Self::Bound<'_>, Mismatch> {
                Option::ok_or_else($borrow(arg), || Mismatch::new(arg))
            }

            #[inline]
            fn bind_plain<'a>(arg: &Arg<'a>) -> Option<Self::Bound<'a>> {
                $borrow(*arg)
            }
        }

        impl Parameter for Option<$type> {
            type Bound<'a> = Option<$bound>;

            fn describe() -> String {
                format!("optional<{}>", $name)
            }

            #[inline]
            fn bind(arg: Arg<'_>) -> Result<Self::Bound<'_>, Mismatch> {
                if let Arg::None = arg { Ok(None) } else { <$type>::bind(arg).map(Some) }
            }
        }

        impl<'a> TryFrom<Arg<'a>> for $bound {
            type Error = Error;

            fn try_from(arg: Arg<'a>) -> Result<Self> {
                arg.get()
            }
        }
    };
}

borrowed_parameter!(&str, &'a str, "string", |arg| if let Arg::Str(text) = arg { Some(text) } else { None });
borrowed_parameter!(&[u8], &'a [u8], "bytes", |arg| if let Arg::Bytes(bytes) = arg { Some(bytes) } else { None });
borrowed_parameter!(TensorView<'_>, TensorView<'a>, "Tensor", TensorView::of);

/// Gives a type that is `FromArg` and `ToArg` the standard conversions: `TryFrom` out, and `From` in.
macro_rules! standard_conversions {
    ([$($generics:tt)*] $type:ty) => {
        $crate::convert::standard_conversions!(@one [$($generics)*] $type);
        $crate::convert::standard_conversions!(@one [$($generics)*] Option<$type>);
    };
    (@one [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> TryFrom<$crate::Arg<'_>> for $type {
            type Error = $crate::Error;

            #[inline]
            fn try_from(arg: $crate::Arg<'_>) -> $crate::Result<Self> {
                arg.get()
            }
        }

        impl<$($generics)*> TryFrom<$crate::Value> for $type {
            type Error = $crate::Error;

            #[inline]
            fn try_from(value: $crate::Value) -> $crate::Result<Self> {
                value.get()
            }
        }

        impl<$($generics)*> From<$type> for $crate::Value {
            #[inline]
            fn from(item: $type) -> Self {
                Self::keep(&item)
            }
        }
    };
}
pub(crate) use standard_conversions;

impl<'a, T: ToArg + ?Sized> From<&'a T> for Arg<'a> {
    #[inline]
    fn from(item: &'a T) -> Self {
        item.to_arg()
    }
}

impl ToArg for Arg<'_> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        *self
    }
}

impl<T: ToArg + ?Sized> ToArg for &T {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        T::to_arg(self)
    }
}

impl<T: ToArg> ToArg for Option<T> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        self.as_ref().map_or(Arg::None, T::to_arg)
    }
}

impl<T: FromArg> FromArg for Option<T> {
    fn expected() -> String {
        format!("optional<{}>", T::expected())
    }

    #[inline]
    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        if let Arg::None = arg { Ok(None) } else { T::from_arg(arg).map(Some) }
    }

    fn from_checked(arg: Arg<'_>) -> Self {
        if let Arg::None = arg { None } else { Some(T::from_checked(arg)) }
    }
}

impl ToArg for str {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Str(self)
    }
}

impl ToArg for String {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Str(self)
    }
}

impl FromArg for String {
    fn expected() -> String {
        <&str>::describe()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        <&str>::bind(arg).map(ToOwned::to_owned)
    }
}

standard_conversions!([] String);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::keep(text)
    }
}

impl ToArg for [u8] {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Bytes(self)
    }
}

impl<const N: usize> ToArg for [u8; N] {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Bytes(self)
    }
}

/// Owned bytes. A `Vec<u8>` is an array of integers, like any other `Vec`.
impl ToArg for Box<[u8]> {
    fn to_arg(&self) -> Arg<'_> {
        Arg::Bytes(self)
    }
}

impl FromArg for Box<[u8]> {
    fn expected() -> String {
        <&[u8]>::describe()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        <&[u8]>::bind(arg).map(Box::from)
    }
}

standard_conversions!([] Box<[u8]>);

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::keep(bytes)
    }
}

impl<T: ToArg> IntoValue for T {
    #[inline]
    fn into_value(self) -> Result<Value> {
        Value::from_plain(&self.to_arg()).map_or_else(|| self.to_arg().get(), Ok)
    }
}

impl<T: IntoValue> IntoValue for Vec<T> {
    fn into_value(self) -> Result<Value> {
        self.into_iter().map(T::into_value).collect::<Result<Array<Value>>>().map(Value::from)
    }
}

impl<T: IntoValue, E: Into<Error>> IntoValue for Result<T, E> {
    #[inline]
    fn into_value(self) -> Result<Value> {
        self.map_err(E::into)?.into_value()
    }
}
