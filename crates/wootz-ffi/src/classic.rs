//! C functions in the packed convention of TVM up to 0.20: values, their type codes, and a count.
//!
//! That convention's objects have another layout than ours, so only plain values, text and tensors cross.

use crate::{
    Arg, DLDataType, DLDevice, Error, Function, Result, TensorView, Value, raised, raw::Span, tensor::loan::Loan,
};
use alloc::{boxed::Box, ffi::CString, vec::Vec};
use core::{
    ffi::{CStr, c_void},
    ptr,
};

const INT: i32 = 0;
const UINT: i32 = 1;
const FLOAT: i32 = 2;
const HANDLE: i32 = 3;
const NULL: i32 = 4;
const DATA_TYPE: i32 = 5;
const DEVICE: i32 = 6;
const TENSOR_POINTER: i32 = 7;
const STRING: i32 = 11;
const BYTES: i32 = 12;
/// Only the last versions return it, and all accept an integer in its place.
const BOOL: i32 = 15;

/// `TVMValue`. Its type code says which field it holds.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub union ClassicValue {
    pub int: i64,
    pub float: f64,
    pub pointer: *const c_void,
    pub dtype: DLDataType,
    pub device: DLDevice,
}

/// `(values, type codes, count)`. It returns 0 on success.
pub type ClassicFunction = unsafe extern "C" fn(*const ClassicValue, *const i32, i32) -> i32;

/// `(values, type codes, count, result, result's type code, resource)`, as from TVM 0.7. It returns 0 on success.
pub type ClassicFunctionWithResult =
    unsafe extern "C" fn(*const ClassicValue, *const i32, i32, *mut ClassicValue, *mut i32, *mut c_void) -> i32;

impl Function {
    /// Wraps a classic C function that has no result. `owner` is dropped with the last clone.
    ///
    /// A nonzero status is an error. So is an argument that is an object other than a tensor, or a string with a NUL.
    ///
    /// # Safety
    /// While `owner` lives, `entry` must be callable from any thread, check its arguments, and write to no read-only
    /// tensor.
    pub unsafe fn from_classic(entry: ClassicFunction, owner: impl Send + Sync + 'static) -> Self {
        Self::from_packed(move |args| {
            let (_alive, call) = (&owner, Call::new(args)?);
            let _loan = Loan::new(args.iter().copied().filter_map(TensorView::of));
            // SAFETY: the promise made to `from_classic`.
            call.run(|values, codes, count| unsafe { entry(values, codes, count) }).map(|()| Value::default())
        })
    }

    /// As [`from_classic`](Self::from_classic), for a function with result slots. Text and bytes in them are copied.
    ///
    /// # Safety
    /// As for `from_classic`. The result must be what its type code says, and outlast the return.
    pub unsafe fn from_classic_with_result(
        entry: ClassicFunctionWithResult,
        resource: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let resource = resource.expose_provenance();
        Self::from_packed(move |args| {
            let (_alive, call) = (&owner, Call::new(args)?);
            let _loan = Loan::new(args.iter().copied().filter_map(TensorView::of));
            let (mut result, mut code) = (ClassicValue { int: 0 }, NULL);
            let resource = ptr::with_exposed_provenance_mut(resource);
            // SAFETY: the promise made to `from_classic_with_result`. The result may point into `call`, which lives.
            unsafe {
                call.run(|values, codes, count| entry(values, codes, count, &mut result, &mut code, resource))?;
                keep(result, code)
            }
        })
    }
}

/// Arguments in the classic layout, and the memory that they needed.
#[derive(Default)]
struct Call {
    values: Vec<ClassicValue>,
    codes: Vec<i32>,
    strings: Vec<CString>,
    #[expect(clippy::vec_box, reason = "the values point to them while the vector grows")]
    spans: Vec<Box<Span<u8>>>,
}

impl Call {
    fn new(args: &[Arg<'_>]) -> Result<Self> {
        let mut call = Self::default();
        for (index, &arg) in args.iter().enumerate() {
            call.push(arg).map_err(|error| error.context(format_args!("argument {index}")))?;
        }
        Ok(call)
    }

    fn push(&mut self, arg: Arg<'_>) -> Result<()> {
        let mut value = ClassicValue { int: 0 };
        let code;
        match arg {
            Arg::None => code = NULL,
            Arg::Bool(flag) => (code, value.int) = (INT, flag.into()),
            Arg::Int(number) => (code, value.int) = (INT, number),
            Arg::UInt(number) => (code, value.int) = (UINT, number as i64),
            Arg::Float(number) => (code, value.float) = (FLOAT, number),
            Arg::DataType(dtype) => (code, value.dtype) = (DATA_TYPE, dtype),
            Arg::Device(device) => (code, value.device) = (DEVICE, device),
            Arg::Handle(address) => (code, value.pointer) = (HANDLE, address),
            Arg::Str(text) => {
                let text = CString::new(text).map_err(|_| Error::value_error("a classic string cannot hold a NUL"))?;
                (code, value.pointer) = (STRING, self.strings.push_mut(text).as_ptr().cast());
            }
            Arg::Bytes(bytes) => {
                let span = self.spans.push_mut(Box::new(Span { data: bytes.as_ptr(), len: bytes.len() }));
                (code, value.pointer) = (BYTES, ptr::from_ref(&**span).cast());
            }
            Arg::Tensor(_) | Arg::Object(_) => {
                let refusal = || {
                    Error::type_error(format_args!("a classic function cannot take {}", crate::convert::kind_of(arg)))
                };
                (code, value.pointer) =
                    (TENSOR_POINTER, ptr::from_ref(TensorView::of(arg).ok_or_else(refusal)?.as_raw()).cast());
            }
        }
        self.values.push(value);
        self.codes.push(code);
        Ok(())
    }

    fn run(&self, entry: impl FnOnce(*const ClassicValue, *const i32, i32) -> i32) -> Result<()> {
        let count = i32::try_from(self.codes.len()).map_err(|_| Error::value_error("too many arguments"))?;
        // An error that C once ignored must not be taken for this call's.
        raised::swap(None);
        match entry(self.values.as_ptr(), self.codes.as_ptr(), count) {
            0 => Ok(()),
            status => Err(raised::failure(status)),
        }
    }
}

/// # Safety
/// `value` is what `code` says.
unsafe fn keep(value: ClassicValue, code: i32) -> Result<Value> {
    // SAFETY: the caller's promise. Null is handled before any read.
    let arg = unsafe {
        match code {
            NULL => Arg::None,
            INT => Arg::Int(value.int),
            UINT => Arg::UInt(value.int as u64),
            BOOL => Arg::Bool(value.int != 0),
            FLOAT => Arg::Float(value.float),
            HANDLE => Arg::Handle(value.pointer.cast_mut()),
            DATA_TYPE => Arg::DataType(value.dtype),
            DEVICE => Arg::Device(value.device),
            STRING | BYTES if value.pointer.is_null() => Arg::None,
            STRING => {
                let text = CStr::from_ptr(value.pointer.cast());
                text.to_str().map_or(Arg::Bytes(text.to_bytes()), Arg::Str)
            }
            BYTES => Arg::Bytes((*value.pointer.cast::<Span<u8>>()).items()),
            _ => {
                return Err(Error::type_error(format_args!("a result of the classic type code {code} cannot be kept")));
            }
        }
    };
    arg.get()
}
