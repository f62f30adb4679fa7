//! What is known about a type while running: its key, its parent, its fields, and how to make one from them.

use crate::{Arg, Error, FromArg, Object, Result, registry::near_matches, start_up::List};
use alloc::{string::String, vec::Vec};
use core::{fmt, iter, ptr};

type Constructor = fn(&[(&str, Arg<'_>)]) -> Result<Object>;

/// The description of an object type. Each type has exactly one.
pub struct TypeInfo {
    key: &'static str,
    parent: Option<fn() -> &'static TypeInfo>,
    own_fields: &'static [Field],
    constructor: Option<Constructor>,
}

/// A reflected field.
#[derive(Debug)]
pub struct Field {
    name: &'static str,
    type_name: fn() -> String,
    get: fn(&Object) -> Option<Arg<'_>>,
}

/// The declared types.
pub static TYPES: List<&TypeInfo> = List::new();

impl TypeInfo {
    /// A type with no fields, which only Rust can make.
    pub(crate) const fn builtin(key: &'static str) -> Self {
        Self { key, parent: None, own_fields: &[], constructor: None }
    }

    #[doc(hidden)]
    pub const fn declared(
        key: &'static str,
        parent: &'static [fn() -> &'static TypeInfo],
        own_fields: &'static [Field],
        constructor: Constructor,
    ) -> Self {
        Self { key, parent: parent.first().copied(), own_fields, constructor: Some(constructor) }
    }

    /// Every type that [`object!`](crate::object) declares in this program, in no fixed order.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        TYPES.iter().copied()
    }

    /// The declared type with this key. A key that is unknown, or that two types share, is an error.
    pub fn find(key: &str) -> Result<&'static Self> {
        let mut matches = Self::all().filter(|info| info.key == key);
        match (matches.next(), matches.next()) {
            (Some(info), None) => Ok(info),
            (Some(_), Some(_)) => Err(Error::value_error(format_args!("two object types have the key {key:?}"))),
            (None, _) => {
                let hint = near_matches(key, Self::all().map(Self::key));
                Err(Error::value_error(format_args!("no object type has the key {key:?}{hint}")))
            }
        }
    }

    /// The name under which the type is found and saved.
    pub fn key(&self) -> &'static str {
        self.key
    }

    /// The type that this one extends.
    #[inline]
    pub fn parent(&self) -> Option<&'static Self> {
        self.parent.map(|parent| parent())
    }

    /// Whether this is `other` or descends from it.
    #[inline]
    pub fn is_subtype_of(&self, other: &Self) -> bool {
        ptr::eq(self, other) || self.lineage().any(|ancestor| ptr::eq(ancestor, other))
    }

    /// Every field in the order of declaration, inherited ones first.
    pub fn fields(&self) -> Vec<&'static Field> {
        let mut fields = self.parent().map(Self::fields).unwrap_or_default();
        fields.extend(self.own_fields);
        fields
    }

    /// Makes an object from all its fields, given by name in any order. Each is converted as an argument would be.
    pub fn construct(&self, fields: &[(&str, Arg<'_>)]) -> Result<Object> {
        let refuse = |why: fmt::Arguments<'_>| Err(Error::type_error(why).context(self.key));
        let Some(constructor) = self.constructor else { return refuse(format_args!("cannot be made from fields")) };
        for (index, (name, _)) in fields.iter().enumerate() {
            if self.field(name).is_none() {
                let hint = near_matches(name, self.fields().iter().map(|field| field.name));
                return refuse(format_args!("there is no field {name:?}{hint}"));
            }
            if fields[..index].iter().any(|(earlier, _)| earlier == name) {
                return refuse(format_args!("field {name:?} is given twice"));
            }
        }
        constructor(fields).map_err(|error| error.context(self.key))
    }

    pub(crate) fn field(&self, name: &str) -> Option<&'static Field> {
        self.lineage().flat_map(|info| info.own_fields).find(|field| field.name == name)
    }

    #[cfg(feature = "std")]
    pub(crate) fn is_declared(&self) -> bool {
        self.constructor.is_some()
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |info| info.parent())
    }
}

impl fmt::Debug for TypeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key)
    }
}

impl Field {
    #[doc(hidden)]
    pub const fn declared<T: FromArg>(name: &'static str, get: fn(&Object) -> Option<Arg<'_>>) -> Self {
        Self { name, type_name: T::expected, get }
    }

    /// The field's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The field's type, as errors spell it.
    pub fn type_name(&self) -> String {
        (self.type_name)()
    }

    /// The field's value in `object`, if the object's type has this field.
    pub fn get<'a>(&self, object: &'a Object) -> Option<Arg<'a>> {
        (self.get)(object)
    }
}

/// Converts the field called `name`.
pub fn read_field<T: FromArg>(fields: &[(&str, Arg<'_>)], name: &str) -> Result<T> {
    let Some((_, arg)) = fields.iter().find(|(given, _)| *given == name) else {
        return Err(Error::type_error(format_args!("field {name:?} is missing")));
    };
    arg.get().map_err(|error| error.context(format_args!("field {name:?}")))
}
