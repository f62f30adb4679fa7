//! Modules: objects that look functions up by name.

use crate::{Arg, Error, FromArg, Function, Mismatch, Object, Result, ToArg, TypeInfo, raw};
use alloc::{boxed::Box, string::String};
use core::any::Any;

static INFO: TypeInfo = TypeInfo::builtin("Module");

/// What is behind a [`Module`].
pub trait FunctionLookup: Any + Send + Sync {
    /// The function of that name, if there is one. It must keep alive whatever it needs.
    fn lookup(&self, name: &str) -> Result<Option<Function>>;
}

/// A set of named functions, such as a loaded library. Cloning shares it.
#[derive(Clone, Debug)]
pub struct Module(Object);

impl Module {
    /// A module whose functions `source` finds.
    pub fn new(source: impl FunctionLookup) -> Self {
        Self(Object::allocate::<Box<dyn FunctionLookup>>(raw::MODULE, &INFO, Box::new(source)))
    }

    /// The function of that name. A missing one is an `AttributeError`.
    pub fn function(&self, name: &str) -> Result<Function> {
        let missing = || Error::new("AttributeError", format_args!("the module has no function named {name:?}"));
        self.lookup(name)?.ok_or_else(missing)
    }

    /// The function of that name, if there is one.
    pub fn lookup(&self, name: &str) -> Result<Option<Function>> {
        self.source().lookup(name)
    }

    /// What the module was made from, if that was a `T`.
    pub fn downcast_ref<T: FunctionLookup>(&self) -> Option<&T> {
        (self.source() as &dyn Any).downcast_ref()
    }

    fn source(&self) -> &dyn FunctionLookup {
        // SAFETY: a `Module` only ever holds an object made by `new`.
        unsafe { &**self.0.body::<Box<dyn FunctionLookup>>() }
    }
}

impl FromArg for Module {
    fn expected() -> String {
        INFO.key().into()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Object::matching(arg, |object| object.is(&INFO)).map(Self)
    }
}

impl ToArg for Module {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([] Module);
