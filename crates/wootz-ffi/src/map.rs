//! Immutable maps.
//!
//! Invariant: every key of a `Map<K, V>` converts to `K` and every value to `V`. Entries keep the order in which they
//! were given, so nothing that is printed or saved depends on addresses.

use crate::{Arg, Error, FromArg, Mismatch, Object, Result, ToArg, TypeInfo, Value, convert::kind_of, raw};
use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use core::{fmt, marker::PhantomData};

static INFO: TypeInfo = TypeInfo::builtin("map");

/// An immutable map whose keys are strings, compared by content, or objects, compared by identity.
/// Cloning shares it. `Map<Value, Value>` holds anything.
pub struct Map<K, V>(Object, PhantomData<fn() -> (K, V)>);

struct Body {
    entries: Vec<(Value, Value)>,
    /// Positions in `entries`, sorted by key.
    sorted: Vec<usize>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Text(&'a str),
    Address(usize),
}

impl<'a> Key<'a> {
    fn of(arg: Arg<'a>) -> Option<Self> {
        match arg {
            Arg::Str(text) => Some(Self::Text(text)),
            Arg::Object(object) => Some(Self::Address(object.as_raw().addr().get())),
            _ => None,
        }
    }
}

impl<K: FromArg, V: FromArg> Map<K, V> {
    /// A map of these entries. A repeated key keeps its first place and its last value.
    /// A key that is neither a string nor an object is an error.
    pub fn new(entries: impl IntoIterator<Item = (K, V)>) -> Result<Self>
    where
        K: ToArg,
        V: ToArg,
    {
        let given: Vec<(K, V)> = entries.into_iter().collect();
        let mut positions = BTreeMap::new();
        let mut entries: Vec<(Value, Value)> = Vec::with_capacity(given.len());
        for (key, value) in &given {
            let Some(identity) = Key::of(key.to_arg()) else {
                let found = kind_of(key.to_arg());
                return Err(Error::type_error(format_args!("a map's key must be a string or an object, not {found}")));
            };
            let position = *positions.entry(identity).or_insert(entries.len());
            match entries.get_mut(position) {
                Some(entry) => entry.1 = Value::keep(value),
                None => entries.push((Value::keep(key), Value::keep(value))),
            }
        }
        let body = Body { entries, sorted: positions.into_values().collect() };
        // The ABI's Map index would make tvm-ffi read this as its own C++ class.
        Ok(Self(Object::allocate(raw::OBJECT, &INFO, body), PhantomData))
    }

    /// The value for `key`, if there is one.
    pub fn get(&self, key: &(impl ToArg + ?Sized)) -> Option<V> {
        let Body { entries, sorted } = self.body();
        let key_at = |&position: &usize| Key::of(entries[position].0.as_arg());
        let found = sorted.binary_search_by_key(&Key::of(key.to_arg()), key_at).ok()?;
        Some(V::from_checked(entries[sorted[found]].1.as_arg()))
    }

    /// The entries, in the order in which they were given.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (K, V)> + ExactSizeIterator + Clone {
        self.body().entries.iter().map(|(key, value)| (K::from_checked(key.as_arg()), V::from_checked(value.as_arg())))
    }
}

impl<K, V> Map<K, V> {
    /// The number of entries.
    pub fn len(&self) -> usize {
        self.body().entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn unchecked(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Object::matching(arg, |object| object.is(&INFO)).map(|object| Self(object, PhantomData))
    }

    fn body(&self) -> &Body {
        // SAFETY: a `Map` only ever holds an object made by `new`.
        unsafe { self.0.body() }
    }
}

impl<K, V> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K, V> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.body().entries.iter().map(|(key, value)| (key, value))).finish()
    }
}

impl<K: FromArg, V: FromArg> FromArg for Map<K, V> {
    fn expected() -> String {
        format!("map<{},{}>", K::expected(), V::expected())
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        let map = Self::unchecked(arg)?;
        for (index, (key, value)) in map.body().entries.iter().enumerate() {
            K::from_arg(key.as_arg()).map_err(|mismatch| mismatch.inside(format_args!(".keys[{index}]")))?;
            V::from_arg(value.as_arg()).map_err(|mismatch| match key.as_arg() {
                Arg::Str(text) => mismatch.inside(format_args!("[{text:?}]")),
                _ => mismatch.inside(format_args!(".values[{index}]")),
            })?;
        }
        Ok(map)
    }

    fn from_checked(arg: Arg<'_>) -> Self {
        Self::unchecked(arg).expect("`from_arg` accepted this before")
    }
}

impl<K, V> ToArg for Map<K, V> {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([K: FromArg, V: FromArg] Map<K, V>);
