//! Signatures: typed closures become packed functions, and packed functions get their types back.

use crate::{Arg, Error, FromArg, Function, IntoValue, Mismatch, Parameter, Result, ToArg, convert};
use alloc::{format, string::String, vec::Vec};
use core::{fmt, marker::PhantomData};

/// A closure that [`Function::new`] accepts. `Signature` is inferred.
#[diagnostic::on_unimplemented(
    note = "the closure must be `Fn + Send + Sync + 'static`, take `Parameter`s whose types are written out, and \
            return an `IntoValue`"
)]
pub trait IntoFunction<Signature> {
    #[doc(hidden)]
    fn into_function(self) -> Function;
}

/// A [`Function`] with a signature, as in `TypedFunction<fn(i64, f64) -> String>`.
///
/// Write a borrowed parameter with `'static`, as in `fn(&'static str)`: `call` accepts any lifetime for it.
pub struct TypedFunction<Signature>(Function, PhantomData<fn() -> Signature>);

impl<Signature> TypedFunction<Signature> {
    /// The function without its signature.
    pub fn untyped(&self) -> &Function {
        &self.0
    }
}

/// Keeps the general conversions from costing a call with plain arguments any registers.
#[inline(never)]
fn out_of_line<Args, Output>(args: Args, call: impl FnOnce(Args) -> Output) -> Output {
    call(args)
}

#[cold]
fn wrong_count(parameters: &[fn() -> String], given: usize) -> Error {
    let types: Vec<String> = parameters.iter().map(|describe| describe()).collect();
    let expected = match types.len() {
        0 => "no arguments".into(),
        1 => format!("1 argument ({})", types[0]),
        count => format!("{count} arguments ({})", types.join(", ")),
    };
    Error::type_error(format_args!("expected {expected}, but got {given}"))
}

macro_rules! signature {
    ($($index:literal $arg:ident $Type:ident)*) => {
        // The first `Fn` bound infers the types. The second makes the closure accept any lifetime.
        impl<Closure, Output: IntoValue, $($Type: Parameter),*> IntoFunction<fn($($Type),*) -> Output> for Closure
        where
            Closure: Fn($($Type),*) -> Output + for<'a> Fn($($Type::Bound<'a>),*) -> Output + Send + Sync + 'static,
        {
            fn into_function(self) -> Function {
                #[inline(always)]
                #[allow(clippy::too_many_arguments)]
                fn apply<Output, $($Type),*>(closure: impl Fn($($Type),*) -> Output, $($arg: $Type),*) -> Output {
                    closure($($arg),*)
                }
                Function::from_packed(move |args| {
                    let [$($arg),*] = args else { return Err(wrong_count(&[$($Type::describe),*], args.len())) };
                    #[allow(irrefutable_let_patterns)]
                    if let ($(Some($arg),)*) = ($($Type::bind_plain($arg),)*) {
                        return apply::<Output, $($Type::Bound<'_>),*>(&self, $($arg),*).into_value();
                    }
                    out_of_line(args, |args| {
                        let [$($arg),*] = args else { unreachable!("they have been counted") };
                        $(let $arg = convert::bind::<$Type>($arg, Some($index))?;)*
                        apply::<Output, $($Type::Bound<'_>),*>(&self, $($arg),*).into_value()
                    })
                })
            }
        }

        impl<Output: FromArg, $($Type: Parameter),*> TypedFunction<fn($($Type),*) -> Output> {
            /// Calls the function and converts its result.
            #[inline]
            #[allow(clippy::too_many_arguments, clippy::extra_unused_lifetimes)]
            pub fn call<'a>(&self, $($arg: $Type::Bound<'a>),*) -> Result<Output>
            where
                $($Type::Bound<'a>: ToArg,)*
            {
                self.0.call(&[$($arg.to_arg()),*])?.get().map_err(|error| error.context("result"))
            }
        }
    };
}

/// Declares the signature of the parameters in brackets, then each longer one.
macro_rules! signatures {
    ([$($done:tt)*] $($index:tt $arg:tt $Type:tt $($rest:tt)*)?) => {
        signature!($($done)*);
        signatures!(@next [$($done)*] $($index $arg $Type $($rest)*)?);
    };
    (@next [$($done:tt)*]) => {};
    (@next [$($done:tt)*] $index:tt $arg:tt $Type:tt $($rest:tt)*) => {
        signatures!([$($done)* $index $arg $Type] $($rest)*);
    };
}

signatures!([] 0 a A 1 b B 2 c C 3 d D 4 e E 5 f F 6 g G 7 h H 8 i I 9 j J 10 k K 11 l L);

impl<Signature> From<Function> for TypedFunction<Signature> {
    fn from(function: Function) -> Self {
        Self(function, PhantomData)
    }
}

impl<Signature> Clone for TypedFunction<Signature> {
    fn clone(&self) -> Self {
        self.0.clone().into()
    }
}

impl<Signature> fmt::Debug for TypedFunction<Signature> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<Signature> FromArg for TypedFunction<Signature> {
    fn expected() -> String {
        Function::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        Function::from_arg(arg).map(Self::from)
    }
}

impl<Signature> ToArg for TypedFunction<Signature> {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

convert::standard_conversions!([Signature] TypedFunction<Signature>);
