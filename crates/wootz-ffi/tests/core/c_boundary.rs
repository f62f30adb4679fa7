//! Calls in the C layout, and objects laid out by hand as another runtime would.

use crate::{Drops, failure};
use std::{
    ffi::c_void,
    ptr,
    sync::{Mutex, atomic::Ordering},
};
use wootz_ffi::*;

/// The same function, reached through its C entry.
pub fn through_c(function: &Function) -> Function {
    let (entry, handle) = function.as_raw();
    // SAFETY: the clone keeps the handle valid.
    unsafe { Function::from_raw(entry, handle, function.clone()) }
}

fn call_as_c(function: &Function, args: &[RawValue]) -> Result<Value> {
    let ((entry, handle), mut result) = (function.as_raw(), RawValue::default());
    // SAFETY: every test passes values that are valid for their index.
    unsafe {
        match entry(handle, args.as_ptr(), args.len() as i32, &mut result) {
            0 => Value::from_raw(result),
            status => Err(Error::take_raised().filter(|_| status == -1).unwrap()),
        }
    }
}

/// An object of another runtime, which records the flags that its deleter gets.
#[repr(C)]
pub struct Foreign<Body> {
    header: ObjectHeader,
    pub body: Body,
    deletions: Mutex<Vec<i32>>,
}

impl<Body> Foreign<Body> {
    pub fn new(type_index: i32, body: Body) -> Self {
        unsafe extern "C" fn record<Body>(header: *mut ObjectHeader, flags: i32) {
            // SAFETY: this is only the deleter of a `Foreign<Body>`.
            unsafe { &*header.cast::<Foreign<Body>>() }.deletions.lock().unwrap().push(flags);
        }
        Self { header: ObjectHeader::new(type_index, record::<Body>), body, deletions: Mutex::default() }
    }

    /// Takes the one reference. `self` must outlive the result.
    pub fn value(&self) -> Value {
        // SAFETY: each test gives the body that its index needs.
        unsafe { Value::from_raw(RawValue::from_pointer(self.header.type_index, self)) }.unwrap()
    }
}

fn span<T>(items: &[T]) -> [usize; 2] {
    [items.as_ptr().expose_provenance(), items.len()]
}

#[test]
fn errors_and_panics_cross_c_with_kind_and_message() {
    let failing = Function::new(|| Err::<(), _>(Error::new("KeyError", "no\0such ключ")));
    assert_eq!(failure(call_packed!(through_c(&through_c(&failing)))), "KeyError: no\0such ключ");
    assert!(Error::take_raised().is_none());

    let panicking = Function::new(|x: i64| assert!(x > 0, "{x} is not positive"));
    assert_eq!(failure(call_packed!(through_c(&panicking), -1)), "InternalError: panic: -1 is not positive");
}

#[test]
fn a_silent_failure_is_not_blamed_on_an_earlier_error() {
    unsafe extern "C" fn status(handle: *mut c_void, _: *const RawValue, _: i32, _: *mut RawValue) -> i32 {
        handle.addr() as i32
    }
    let drops = Drops::default();
    // SAFETY: the function reads nothing.
    let function = unsafe { Function::from_raw(status, ptr::without_provenance_mut(7), drops.clone()) };
    Error::value_error("ignored").raise();
    assert!(std::thread::spawn(Error::take_raised).join().unwrap().is_none());
    assert_eq!(failure(call_packed!(function)), "RuntimeError: the function returned status 7 and raised no error");
    assert_eq!(drops.count(), 0);
    drop(function);
    assert_eq!(drops.count(), 1);
}

#[test]
fn every_spelling_of_a_string_is_understood() {
    let show = Function::from_packed(|args| Ok(format!("{args:?}").into()));
    let (object, invalid) = (Foreign::new(65, span(b"object")), Foreign::new(65, span(b"\xff")));
    let (bytes, movable) = (span(b"ab"), ptr::from_ref(&object));
    let args = [
        RawValue::from_pointer(8, c"C string".as_ptr()),
        RawValue { type_index: 11, small_length: 5, payload: u64::from_ne_bytes(*b"small\0\0\0") },
        RawValue::from_pointer(65, &object),
        RawValue::from_pointer(10, &movable),
        RawValue::from_pointer(65, &invalid),
        RawValue::from_pointer(9, &bytes),
        RawValue::from_pointer(8, ptr::null::<u8>()),
        RawValue::from_pointer(70, ptr::null::<u8>()),
        RawValue { type_index: 1, small_length: 0, payload: u64::MAX },
    ];
    assert_eq!(
        call_as_c(&show, &args).unwrap().get::<&str>().unwrap(),
        r#"[Str("C string"), Str("small"), Str("object"), Str("object"), Bytes([255]), Bytes([97, 98]), None, None, Int(-1)]"#
    );
    let unknown = RawValue { type_index: 40, ..RawValue::default() };
    assert_eq!(failure(call_as_c(&show, &[args[0], unknown])), "TypeError: argument 1: the type index 40 is unknown");
}

#[test]
fn a_malformed_call_is_an_error() {
    let function = Function::new(|| ());
    let ((entry, handle), result) = (function.as_raw(), &mut RawValue::default() as *mut RawValue);
    let calls = [(ptr::null_mut(), 0, result), (handle, -1, result), (handle, 1, result), (handle, 0, ptr::null_mut())];
    for (handle, count, result) in calls {
        // SAFETY: the entry checks each of these before it reads anything.
        assert_eq!(unsafe { entry(handle, ptr::null(), count, result) }, -1);
        assert_eq!(Error::take_raised().unwrap().kind(), "ValueError");
    }
    // SAFETY: no arguments are needed.
    assert_eq!(unsafe { entry(handle, ptr::null(), 0, result) }, 0);
}

#[test]
fn foreign_functions_errors_shapes_and_arrays_are_accepted() {
    unsafe extern "C" fn add(handle: *mut c_void, args: *const RawValue, _: i32, result: *mut RawValue) -> i32 {
        // SAFETY: the handle is the object below, and the test passes one integer.
        unsafe {
            *result = RawValue { payload: (*args).payload + (*handle.cast::<Foreign<[u64; 3]>>()).body[2], ..*args }
        };
        0
    }
    let function = Foreign::new(68, [add as PackedFunction as usize as u64, 0, 40]);
    assert_eq!(function.value().get::<TypedFunction<fn(i64) -> i64>>().unwrap().call(2).unwrap(), 42);
    assert_eq!(*function.deletions.lock().unwrap(), [3]);

    let error = Foreign::new(67, [span(b"OSError"), span(b"no disk")]);
    assert_eq!(format!("{:?}", error.value().get::<Error>().unwrap()), "OSError: no disk");

    let shape = Foreign::new(69, span(&[2i64, 3]));
    let items = [shape.value()];
    for index in [71, 75] {
        let sequence = Foreign::new(index, [span(&items), [1, 0]]);
        let rows: Array<Array<u8>> = sequence.value().get().unwrap();
        assert_eq!(rows.get(0).unwrap().iter().collect::<Vec<_>>(), [2, 3]);
    }
}

#[test]
fn foreign_objects_with_no_c_layout_pass_through_unread() {
    for (index, found) in [(64, "object"), (72, "map"), (73, "module"), (128, "object")] {
        let foreign = Foreign::new(index, ());
        let value = call_packed!(through_c(&Function::new(|object: Object| object)), foreign.value()).unwrap();
        assert!(ptr::eq(value.as_raw().pointer(), &foreign));
        assert!(value.get::<Ref<crate::objects::Node>>().is_err() && value.get::<Map<Value, Value>>().is_err());
        assert_eq!(failure(value.get::<Module>()), format!("TypeError: expected Module, but it is a foreign {found}"));
    }
}

#[test]
fn a_weak_reference_delays_freeing_but_not_destruction() {
    let foreign = Foreign::new(64, ());
    foreign.header.counts.fetch_add(ObjectHeader::WEAK, Ordering::Relaxed);
    drop(foreign.value());
    assert_eq!(*foreign.deletions.lock().unwrap(), [ObjectHeader::DESTROY]);

    let drops = Drops::default();
    let captured = drops.clone();
    let value = Value::from(Function::new(move || captured.count()));
    let header = value.as_raw().pointer::<ObjectHeader>();
    // SAFETY: the weak reference keeps the memory until the last line frees it.
    unsafe {
        assert_eq!(((*header).type_index, *header.cast::<[u64; 2]>().sub(1)), (68, [0, 0]));
        (*header).counts.fetch_add(ObjectHeader::WEAK, Ordering::Relaxed);
        drop(value);
        assert_eq!((drops.count(), (*header).counts.load(Ordering::Relaxed)), (1, ObjectHeader::WEAK));
        (*header).deleter.unwrap()(header, ObjectHeader::FREE);
    }
    assert_eq!(drops.count(), 1);
}
