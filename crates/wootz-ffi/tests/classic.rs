//! Functions in the classic convention, with and without result slots.

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, Weak},
};
use wootz_ffi::{Arg, BorrowedTensor, ClassicValue, DLDevice, DLTensor, DType, Error, Function, Tensor, call_packed};

/// Returns its only argument, and writes its type code to the resource.
unsafe extern "C" fn echo(
    values: *const ClassicValue,
    codes: *const i32,
    _count: i32,
    result: *mut ClassicValue,
    result_code: *mut i32,
    resource: *mut c_void,
) -> i32 {
    // SAFETY: the tests pass one argument, and an `i32` as the resource.
    unsafe { (*result, *result_code, *resource.cast()) = (*values, *codes, *codes) };
    0
}

/// Sets the first element of an f32 tensor to a float. Other arguments give the status 3.
unsafe extern "C" fn store(values: *const ClassicValue, codes: *const i32, count: i32) -> i32 {
    // SAFETY: the count and the codes are checked before the values are read.
    unsafe {
        if count != 2 || *codes.cast::<[i32; 2]>() != [7, 2] {
            return 3;
        }
        *(*(*values).pointer.cast::<DLTensor>()).data.cast() = (*values.add(1)).float as f32;
    }
    0
}

#[test]
fn each_kind_of_value_has_its_code_and_comes_back() {
    let mut seen = -1;
    // SAFETY: `seen` outlives the function, and each call has one argument.
    let echo = unsafe { Function::from_classic_with_result(echo, (&raw mut seen).cast(), ()) };
    for (arg, code) in [
        (Arg::Int(i64::MIN), 0),
        (Arg::UInt(u64::MAX), 1),
        (Arg::Float(-0.0), 2),
        (Arg::Handle(ptr::dangling_mut()), 3),
        (Arg::None, 4),
        (Arg::DataType(DType::BF16.into()), 5),
        (Arg::Device(DLDevice { device_type: 2, device_id: 5 }), 6),
        (Arg::Str("größer than a small string"), 11),
        (Arg::Bytes(b"a\0b"), 12),
    ] {
        assert_eq!((format!("{:?}", echo.call(&[arg]).unwrap()), seen), (format!("{arg:?}"), code));
    }
    assert!(call_packed!(echo, true).unwrap().get::<bool>().unwrap());

    let tensor = Tensor::zeros(DType::F32, &[]).unwrap();
    for (outcome, message) in [
        (call_packed!(echo, "a\0b"), "argument 0: a classic string cannot hold a NUL"),
        (call_packed!(echo, echo), "argument 0: a classic function cannot take a Function"),
        (call_packed!(echo, tensor), "a result of the classic type code 7 cannot be kept"),
    ] {
        assert_eq!(outcome.unwrap_err().message(), message);
    }
}

#[test]
fn tensors_are_lent_and_a_nonzero_status_is_an_error() {
    let owner = Arc::new(());
    let watch: Weak<()> = Arc::downgrade(&owner);
    // SAFETY: `store` checks its arguments, and gets only writable f32 tensors.
    let store = unsafe { Function::from_classic(store, owner) };
    let (owned, mut element) = (Tensor::zeros(DType::F32, &[1]).unwrap(), [0f32]);
    assert!(call_packed!(store, owned, 1.5).unwrap().is_none());
    call_packed!(store, BorrowedTensor::new_mut(&mut element, &[1]).unwrap(), 2.5).unwrap();
    assert_eq!((owned.to_vec::<f32>().unwrap(), element), (vec![1.5], [2.5]));

    Error::value_error("stale").raise();
    assert!(call_packed!(store).unwrap_err().message().contains("status 3"));
    assert!(watch.upgrade().is_some());
    drop(store);
    assert!(watch.upgrade().is_none());
}
