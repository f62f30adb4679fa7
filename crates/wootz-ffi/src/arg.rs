//! The borrowed form of a value.
//!
//! Invariant: each kind of value has one form here, however C spelled it. Inline, C and object strings are all
//! [`Arg::Str`], so no conversion needs to know the ABI.

use crate::{
    DLDataType, DLDevice, Error, ObjectHeader, ObjectRef, Parameter, RawValue, Result, TensorView, convert,
    raw::{self, Span},
    tensor::loan,
    value,
};
use alloc::format;
use core::{
    ffi::{CStr, c_void},
    mem::transmute,
    ptr::{self, NonNull},
};

/// An argument of a packed function. It cannot outlive what it borrows.
///
/// ```compile_fail,E0505
/// let text = String::from("borrowed");
/// let arg = wootz_ffi::Arg::from(&text);
/// drop(text);
/// arg.get::<&str>().unwrap();
/// ```
/// Nor can what is read from it:
/// ```compile_fail,E0505
/// let value = wootz_ffi::Value::from("owned");
/// let text: &str = value.as_arg().get().unwrap();
/// drop(value);
/// assert_eq!(text, "owned");
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// No value, or a null reference.
    #[default]
    None,
    /// A truth value.
    Bool(bool),
    /// An integer of any width.
    Int(i64),
    /// An integer above `i64::MAX`. C sees an opaque object, never a negative number.
    UInt(u64),
    /// A float of either width.
    Float(f64),
    /// An element type.
    DataType(DLDataType),
    /// A device.
    Device(DLDevice),
    /// An address that is never looked behind.
    Handle(*mut c_void),
    /// Text.
    Str(&'a str),
    /// Bytes, or a string from C that is not UTF-8.
    Bytes(&'a [u8]),
    /// A tensor that is only lent for the call. An owned [`Tensor`](crate::Tensor) is an object.
    Tensor(TensorView<'a>),
    /// A tensor, function, module, container, error or declared object.
    Object(ObjectRef<'a>),
}

impl<'a> Arg<'a> {
    /// Converts to `T`, or says what was expected and what was found.
    #[inline]
    pub fn get<T: Parameter<Bound<'a> = T>>(self) -> Result<T> {
        convert::bind::<T>(&self, None)
    }

    /// Borrows a value in the C layout. A type index that wootz does not know is an error.
    ///
    /// # Safety
    /// `raw` must be valid for its type index for `'a`. An object must meet the terms of
    /// [`Object::from_raw`](crate::Object::from_raw), and a tensor those of [`TensorView::from_raw`].
    #[inline]
    pub unsafe fn from_raw(raw: &'a RawValue) -> Result<Self> {
        match raw.type_index {
            raw::NONE => Ok(Self::None),
            raw::INT => Ok(Self::Int(raw.payload as i64)),
            raw::BOOL => Ok(Self::Bool(raw.payload != 0)),
            raw::FLOAT => Ok(Self::Float(f64::from_bits(raw.payload))),
            // SAFETY: the caller's promise.
            _ => unsafe { Self::from_other_raw(raw) },
        }
    }

    /// # Safety
    /// As for [`Self::from_raw`].
    unsafe fn from_other_raw(raw: &'a RawValue) -> Result<Self> {
        // SAFETY: the payload is eight initialised bytes.
        let inline = unsafe { &*ptr::from_ref(&raw.payload).cast::<[u8; 8]>() };
        let small = &inline[..raw::SMALL_LENGTH.min(raw.small_length as usize)];
        // SAFETY: the caller vouches that the payload is what the type index says. Null is handled before any read.
        unsafe {
            Ok(match raw.type_index {
                raw::HANDLE => Self::Handle(raw.pointer()),
                raw::DATA_TYPE => Self::DataType(transmute::<[u8; 8], [DLDataType; 2]>(*inline)[0]),
                raw::DEVICE => Self::Device(transmute::<[u8; 8], DLDevice>(*inline)),
                raw::SMALL_STR => Self::text(small),
                raw::SMALL_BYTES => Self::Bytes(small),
                raw::TENSOR_POINTER..=raw::MOVABLE_OBJECT if raw.payload == 0 => Self::None,
                raw::TENSOR_POINTER => {
                    let tensor = &*raw.pointer();
                    Self::Tensor(TensorView::from_raw(tensor, loan::is_read_only(tensor)))
                }
                raw::C_STRING => Self::text(CStr::from_ptr(raw.pointer()).to_bytes()),
                raw::BYTES_POINTER => Self::Bytes((*raw.pointer::<Span<u8>>()).items()),
                raw::MOVABLE_OBJECT => Self::from_header(*raw.pointer()),
                raw::OBJECT.. => Self::from_header(raw.pointer()),
                unknown => return Err(Error::type_error(format!("the type index {unknown} is unknown"))),
            })
        }
    }

    /// # Safety
    /// `header` must be null, or an object that lives for `'a`.
    unsafe fn from_header(header: *mut ObjectHeader) -> Self {
        let Some(header) = NonNull::new(header) else { return Self::None };
        // SAFETY: the caller's promise. Each body is read as the type that its index or its `TypeInfo` names.
        unsafe {
            let object = ObjectRef::from_raw(header);
            let bytes = || object.body::<Span<u8>>().items();
            match object.type_index() {
                raw::STR if object.type_info().is_some() => Self::Str(str::from_utf8_unchecked(bytes())),
                raw::STR => Self::text(bytes()),
                raw::BYTES => Self::Bytes(bytes()),
                _ if object.is(&value::LARGE_INT) => Self::UInt(*object.body()),
                _ => Self::Object(object),
            }
        }
    }

    fn text(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::Bytes(bytes), Self::Str)
    }

    /// The C layout, if it needs no memory of its own. It borrows whatever `self` does.
    #[inline]
    pub(crate) fn to_raw(self) -> Option<RawValue> {
        let plain = |type_index, payload| RawValue { type_index, small_length: 0, payload };
        let small = |type_index, bytes: &[u8]| {
            let mut inline = [0; 8];
            inline[..raw::SMALL_LENGTH].get_mut(..bytes.len())?.copy_from_slice(bytes);
            Some(RawValue { type_index, small_length: bytes.len() as u32, payload: u64::from_ne_bytes(inline) })
        };
        Some(match self {
            Self::None => plain(raw::NONE, 0),
            Self::Bool(flag) => plain(raw::BOOL, flag.into()),
            Self::Int(number) => plain(raw::INT, number as u64),
            Self::UInt(number) => plain(raw::INT, i64::try_from(number).ok()? as u64),
            Self::Float(number) => plain(raw::FLOAT, number.to_bits()),
            Self::DataType(DLDataType { code, bits, lanes }) => {
                let [first, second] = lanes.to_ne_bytes();
                plain(raw::DATA_TYPE, u64::from_ne_bytes([code, bits, first, second, 0, 0, 0, 0]))
            }
            // SAFETY: a device is two `i32` with no padding.
            Self::Device(device) => plain(raw::DEVICE, unsafe { transmute::<DLDevice, u64>(device) }),
            Self::Handle(address) => RawValue::from_pointer(raw::HANDLE, address),
            Self::Str(text) => small(raw::SMALL_STR, text.as_bytes())?,
            Self::Bytes(bytes) => small(raw::SMALL_BYTES, bytes)?,
            Self::Tensor(view) => RawValue::from_pointer(raw::TENSOR_POINTER, view.as_raw()),
            Self::Object(object) => RawValue::from_pointer(object.type_index(), object.as_raw().as_ptr()),
        })
    }
}

/// Converts `args[index]`, naming the argument if it is missing or does not convert.
#[inline]
pub fn argument<'a, T: Parameter<Bound<'a> = T>>(args: &[Arg<'a>], index: usize) -> Result<T> {
    match args.get(index) {
        Some(arg) => convert::bind::<T>(arg, Some(index)),
        None => Err(Error::type_error(format!("argument {index}: expected {}, but it is missing", T::describe()))),
    }
}
