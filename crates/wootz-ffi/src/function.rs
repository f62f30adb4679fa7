//! Packed functions, and the crossing between [`Arg`]s and the C layout.
//!
//! Invariant: every `Function` is an object whose body starts with a C entry. Those made here have a Rust entry too,
//! so a call from Rust to Rust converts nothing and allocates nothing.

use crate::{
    Arg, EnvFunc, Error, FromArg, IntoFunction, Mismatch, Object, ObjectRef, PackedFunction, RawValue, Result,
    TensorView, ToArg, TypeInfo, TypedFunction, Value, raised,
    raw::{self, Span},
    tensor::loan::Loan,
};
use alloc::{string::String, vec, vec::Vec};
use core::{ffi::c_void, ptr::NonNull};

static INFO: TypeInfo = TypeInfo::builtin("Function");

/// Up to this many arguments cross to or from C on the stack.
const STACK_ARGUMENTS: usize = 8;

/// A function of any signature, written in Rust, C or Python. Cloning shares it.
#[derive(Clone, Debug)]
pub struct Function(Object, RustEntry);

/// Calls the function that is its first argument. Each handle keeps it, so that a call need not ask who made the object.
type RustEntry = unsafe fn(ObjectRef<'_>, &[Arg<'_>]) -> Result<Value>;

#[repr(C)]
struct Entries {
    c: PackedFunction,
    /// tvm-ffi's optional C++ entry: always null.
    cpp: usize,
    /// Only in functions made by [`Function::from_packed`].
    rust: RustEntry,
}

#[repr(C)]
struct Body<F> {
    entries: Entries,
    closure: F,
}

/// Calls a [`Function`], borrowing each argument through [`ToArg`]. The result is a `Result<Value>`.
#[macro_export]
macro_rules! call_packed {
    ($function:expr $(, $argument:expr)* $(,)?) => {
        $function.call(&[$($crate::ToArg::to_arg(&$argument)),*])
    };
}

impl Function {
    /// Wraps a closure with up to twelve typed [`Parameter`](crate::Parameter)s.
    ///
    /// What it borrows is lent for one call only:
    /// ```compile_fail,E0521
    /// let seen = std::sync::Mutex::new(Vec::new());
    /// wootz_ffi::Function::new(move |text: &str| seen.lock().unwrap().push(text));
    /// ```
    /// ```compile_fail
    /// wootz_ffi::Function::new(|text: &'static str| text.len());
    /// ```
    pub fn new<Signature>(closure: impl IntoFunction<Signature>) -> Self {
        closure.into_function()
    }

    /// Wraps a closure that takes any arguments. [`argument`](crate::argument) converts one of them.
    pub fn from_packed<F>(closure: F) -> Self
    where
        F: Fn(&[Arg<'_>]) -> Result<Value> + Send + Sync + 'static,
    {
        let entries = Entries { c: c_entry, cpp: 0, rust: rust_entry::<F> };
        Self(Object::allocate(raw::FUNCTION, &INFO, Body { entries, closure }), rust_entry::<F>)
    }

    /// Wraps a C function, which gets `handle` as its first argument. `owner` is dropped with the last clone.
    ///
    /// A nonzero status becomes the error that [`Error::take_raised`] then gives.
    ///
    /// # Safety
    /// While `owner` lives, `entry` must be callable with `handle` from any thread, check its arguments, and write
    /// to no read-only tensor. Its result must meet the terms of [`Value::from_raw`], even after `owner` is gone.
    pub unsafe fn from_raw(entry: PackedFunction, handle: *mut c_void, owner: impl Send + Sync + 'static) -> Self {
        let handle = handle.expose_provenance();
        Self::from_packed(move |args| {
            let _alive = &owner;
            // SAFETY: the promise made to `from_raw`.
            unsafe { call_c(entry, core::ptr::with_exposed_provenance_mut(handle), args) }
        })
    }

    /// Calls the function. [`call_packed!`] and [`TypedFunction`] build the slice.
    #[inline]
    pub fn call(&self, args: &[Arg<'_>]) -> Result<Value> {
        // SAFETY: the entry is the one that belongs to this object.
        unsafe { self.1(self.0.as_borrowed(), args) }
    }

    /// The C entry and the handle to call it with, which is the object. Both are valid while a clone lives.
    pub fn as_raw(&self) -> (PackedFunction, *mut c_void) {
        // SAFETY: the invariant.
        (unsafe { *self.0.body() }, self.0.as_raw().as_ptr().cast())
    }

    /// Gives the function a signature, such as `fn(i64, i64) -> i64`. Each call checks it.
    pub fn typed<Signature>(self) -> TypedFunction<Signature> {
        self.into()
    }
}

/// # Safety
/// The body of `function` must be a `Body<F>`.
unsafe fn rust_entry<F: Fn(&[Arg<'_>]) -> Result<Value>>(function: ObjectRef<'_>, args: &[Arg<'_>]) -> Result<Value> {
    // SAFETY: the caller's promise.
    (unsafe { function.body::<Body<F>>() }.closure)(args)
}

/// # Safety
/// `function` must be a function object.
unsafe fn foreign_entry(function: ObjectRef<'_>, args: &[Arg<'_>]) -> Result<Value> {
    // SAFETY: the invariant. The C entry takes the object as its handle.
    unsafe { call_c(*function.body(), function.as_raw().as_ptr().cast(), args) }
}

/// # Safety
/// `handle` must be a function made by [`Function::from_packed`], and the rest as the ABI requires.
unsafe extern "C" fn c_entry(handle: *mut c_void, args: *const RawValue, count: i32, result: *mut RawValue) -> i32 {
    Error::guard(|| {
        let (Some(header), Ok(len)) = (NonNull::new(handle), usize::try_from(count)) else {
            return Err(Error::value_error("a packed call needs its handle and a count that is not negative"));
        };
        if result.is_null() || (args.is_null() && len > 0) {
            return Err(Error::value_error("a packed call needs its arguments and a place for its result"));
        }
        with_scratch(len, |borrowed: &mut [Arg<'_>]| {
            // SAFETY: the caller's promise, and the checks above.
            unsafe {
                for (index, (arg, raw)) in borrowed.iter_mut().zip(Span { data: args, len }.items()).enumerate() {
                    *arg = Arg::from_raw(raw).map_err(|error| error.context(format_args!("argument {index}")))?;
                }
                let function = ObjectRef::from_raw(header.cast());
                result.write((function.body::<Entries>().rust)(function, borrowed)?.into_raw());
            }
            Ok(())
        })
    })
}

/// # Safety
/// As for [`Function::from_raw`].
#[inline]
unsafe fn call_c(entry: PackedFunction, handle: *mut c_void, args: &[Arg<'_>]) -> Result<Value> {
    let count = i32::try_from(args.len()).map_err(|_| Error::value_error("too many arguments for a packed call"))?;
    with_scratch(args.len(), |raws: &mut [RawValue]| {
        let (mut copies, mut lends_read_only) = (Vec::new(), false);
        for (raw, &arg) in raws.iter_mut().zip(args) {
            *raw = arg.to_raw().unwrap_or_else(|| *copies.push_mut(Value::keep(&arg)).as_raw());
            lends_read_only |= matches!(arg, Arg::Tensor(view) if view.is_read_only());
        }
        let _loan = lends_read_only.then(|| Loan::new(args.iter().copied().filter_map(TensorView::of)));
        // An error that C once ignored must not be taken for this call's.
        raised::swap(None);
        let mut result = RawValue::default();
        // SAFETY: the caller's promise. `args` and `copies` keep alive what `raws` points to.
        unsafe { raised::outcome(entry(handle, raws.as_ptr(), count, &mut result), result) }
    })
}

#[inline]
fn with_scratch<T: Copy + Default, R>(len: usize, body: impl FnOnce(&mut [T]) -> R) -> R {
    let (mut stack, mut heap);
    body(if len <= STACK_ARGUMENTS {
        stack = [T::default(); STACK_ARGUMENTS];
        &mut stack[..len]
    } else {
        heap = vec![T::default(); len];
        &mut heap
    })
}

impl FromArg for Function {
    fn expected() -> String {
        INFO.key().into()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Self, Mismatch> {
        match arg {
            Arg::Object(object) if object.type_index() == raw::FUNCTION => {
                // SAFETY: the invariant.
                let ours = object.type_info().map(|_| unsafe { object.body::<Entries>() }.rust);
                Ok(Self(Object::clone(&object), ours.unwrap_or(foreign_entry)))
            }
            _ => EnvFunc::from_arg(arg).map(|named| Self::clone(&named)),
        }
    }
}

impl ToArg for Function {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

crate::convert::standard_conversions!([] Function);
