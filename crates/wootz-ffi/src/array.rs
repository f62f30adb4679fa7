//! Immutable arrays, in the layout that C reads.
//!
//! Invariant: every item of an `Array<T>` converts to `T`. It is checked once, when the array gets its type.

use crate::{
    Arg, FromArg, Mismatch, Object, RawValue, Result, ToArg, TypeInfo, Value,
    raw::{self, Span},
};
use alloc::{format, string::String, vec::Vec};
use core::{fmt, marker::PhantomData};

static INFO: TypeInfo = TypeInfo::builtin("array");

/// An immutable sequence, made with `collect` or `from`. Cloning shares it. `Array<Value>` holds anything.
pub struct Array<T>(Object, PhantomData<fn() -> T>);

/// `TVMFFISeqCell`, the body of an Array or a List.
#[repr(C)]
struct Sequence {
    items: *const Value,
    size: i64,
    capacity: i64,
    items_deleter: usize,
}

// SAFETY: it only points to values, which are `Send` and `Sync`.
unsafe impl Send for Sequence {}
// SAFETY: as above.
unsafe impl Sync for Sequence {}

#[repr(C)]
struct Body(Sequence, Vec<Value>);

impl<T> Array<T> {
    /// The number of items.
    pub fn len(&self) -> usize {
        self.values().len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.values().is_empty()
    }

    /// The items, unconverted.
    pub fn values(&self) -> &[Value] {
        // SAFETY: the object is an Array, which owns its values and never changes them.
        unsafe { values_of(&self.0) }
    }

    fn from_values(values: Vec<Value>) -> Self {
        let size = values.len() as i64;
        let sequence = Sequence { items: values.as_ptr(), size, capacity: size, items_deleter: 0 };
        Self(Object::allocate(raw::ARRAY, &INFO, Body(sequence, values)), PhantomData)
    }

    /// Takes any kind of sequence, without looking at its items. A List may change later, so it is copied.
    fn unchecked(arg: Arg<'_>) -> Result<Self, Mismatch> {
        let object =
            Object::matching(arg, |object| matches!(object.type_index(), raw::ARRAY | raw::LIST | raw::SHAPE))?;
        // SAFETY: each body is read as the ABI defines it for its type index.
        Ok(unsafe {
            match object.type_index() {
                raw::LIST => Self::from_values(values_of(&object).to_vec()),
                raw::SHAPE => Self::from_values(object.body::<Span<i64>>().items().iter().map(Value::keep).collect()),
                _ => Self(object, PhantomData),
            }
        })
    }
}

/// # Safety
/// `object` must be an Array, or a List that does not change while the result is used.
unsafe fn values_of(object: &Object) -> &[Value] {
    const { assert!(size_of::<Value>() == size_of::<RawValue>()) };
    // SAFETY: the caller's promise. A `Value` is an owned value in the C layout.
    unsafe {
        let sequence = object.body::<Sequence>();
        Span { data: sequence.items, len: sequence.size as usize }.items()
    }
}

impl<T: FromArg> Array<T> {
    /// The item at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<T> {
        self.values().get(index).map(|value| T::from_checked(value.as_arg()))
    }

    /// The items, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> + ExactSizeIterator + Clone {
        self.values().iter().map(|value| T::from_checked(value.as_arg()))
    }

    fn converted(&self) -> impl Iterator<Item = Result<T, Mismatch>> {
        let items = self.values().iter().map(|value| T::from_arg(value.as_arg()));
        items.enumerate().map(|(index, item)| item.map_err(|mismatch| mismatch.inside(format_args!("[{index}]"))))
    }
}

impl<T: FromArg + ToArg> FromIterator<T> for Array<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::from_values(items.into_iter().map(|item| Value::keep(&item)).collect())
    }
}

impl<T: FromArg + ToArg> From<Vec<T>> for Array<T> {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: FromArg + ToArg, const N: usize> From<[T; N]> for Array<T> {
    fn from(items: [T; N]) -> Self {
        items.into_iter().collect()
    }
}

impl<T> Default for Array<T> {
    fn default() -> Self {
        Self::from_values(Vec::new())
    }
}

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values().fmt(f)
    }
}

impl<T: FromArg> FromArg for Array<T> {
    fn expected() -> String {
        format!("array<{}>", T::expected())
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        let array = Self::unchecked(arg)?;
        array.converted().try_for_each(|item| item.map(drop))?;
        Ok(array)
    }

    fn from_checked(arg: Arg<'_>) -> Self {
        Self::unchecked(arg).expect("`from_arg` accepted this before")
    }
}

impl<T: FromArg> FromArg for Vec<T> {
    fn expected() -> String {
        Array::<T>::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Array::unchecked(arg)?.converted().collect()
    }
}

impl<T> ToArg for Array<T> {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([T: FromArg] Array<T>);
