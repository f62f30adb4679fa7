//! Functions that are saved as their name in the registry, and found again when loaded.

use crate::{
    Arg, Field, FromArg, Function, Mismatch, Object, Result, ToArg, TypeInfo, TypedFunction,
    convert::standard_conversions, object::read_field, raw, registry,
};
use alloc::string::String;
use core::{fmt, ops::Deref};

static INFO: TypeInfo = TypeInfo::declared(
    "EnvFunc",
    &[],
    // SAFETY: an object of this type was made by `EnvFunc::get`.
    &[Field::declared::<String>("name", |it| it.is(&INFO).then(|| unsafe { it.body::<Body>() }.name.to_arg()))],
    |fields| Ok(EnvFunc::get(&read_field::<String>(fields, "name")?)?.0),
);
crate::__at_start_up!(TYPES: &TypeInfo = &INFO);

/// A registered function together with its name. It dereferences to the [`Function`], and passes where one is expected.
///
/// The name is looked up when the `EnvFunc` is made or loaded. Later changes to the registry do not affect it.
#[derive(Clone)]
pub struct EnvFunc(Object);

struct Body {
    name: String,
    function: Function,
}

impl EnvFunc {
    /// Looks `name` up. The error for a missing one lists near matches.
    pub fn get(name: &str) -> Result<Self> {
        Ok(Self(Object::allocate(raw::OBJECT, &INFO, Body { name: name.into(), function: registry::get(name)? })))
    }

    /// The name in the registry.
    pub fn name(&self) -> &str {
        &self.body().name
    }

    fn body(&self) -> &Body {
        // SAFETY: an `EnvFunc` only ever holds an object made by `get`.
        unsafe { self.0.body() }
    }
}

impl Deref for EnvFunc {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.body().function
    }
}

impl fmt::Debug for EnvFunc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EnvFunc({:?})", self.name())
    }
}

impl FromArg for EnvFunc {
    fn expected() -> String {
        INFO.key().into()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Object::matching(arg, |object| object.is(&INFO)).map(Self)
    }
}

impl ToArg for EnvFunc {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

standard_conversions!([] EnvFunc);

/// An [`EnvFunc`] with a signature. It dereferences to the [`TypedFunction`].
pub struct TypedEnvFunc<Signature>(EnvFunc, TypedFunction<Signature>);

impl<Signature> TypedEnvFunc<Signature> {
    /// Looks `name` up. The error for a missing one lists near matches.
    pub fn get(name: &str) -> Result<Self> {
        EnvFunc::get(name).map(Self::from)
    }

    /// The name in the registry.
    pub fn name(&self) -> &str {
        self.0.name()
    }
}

impl<Signature> From<EnvFunc> for TypedEnvFunc<Signature> {
    fn from(named: EnvFunc) -> Self {
        let typed = Function::clone(&named).typed();
        Self(named, typed)
    }
}

impl<Signature> Deref for TypedEnvFunc<Signature> {
    type Target = TypedFunction<Signature>;

    fn deref(&self) -> &Self::Target {
        &self.1
    }
}

impl<Signature> Clone for TypedEnvFunc<Signature> {
    fn clone(&self) -> Self {
        self.0.clone().into()
    }
}

impl<Signature> fmt::Debug for TypedEnvFunc<Signature> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<Signature> FromArg for TypedEnvFunc<Signature> {
    fn expected() -> String {
        EnvFunc::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        EnvFunc::from_arg(arg).map(Self::from)
    }
}

impl<Signature> ToArg for TypedEnvFunc<Signature> {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

standard_conversions!([Signature] TypedEnvFunc<Signature>);
