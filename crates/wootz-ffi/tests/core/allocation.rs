//! What allocates, and whether it is all given back.

use crate::objects::{Sum, number};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};
use wootz_ffi::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn calls_allocate_nothing() {
    let function = Function::new(|text: &str, tensor: TensorView, scale: f64| {
        text.len() as f64 + f64::from(tensor.get::<f32>(&[1]).unwrap()) * scale
    });
    let typed = function.clone().typed::<fn(&'static str, TensorView<'static>, f64) -> f64>();
    let through_c = crate::c_boundary::through_c(&function);
    let long = String::from("longer than an inline string");
    let tensor = BorrowedTensor::new(&[1.0f32, 2.0], &[2]).unwrap();
    let call =
        |function: &Function, text: &str| call_packed!(function, text, tensor, 0.5).unwrap().get::<f64>().unwrap();

    assert_eq!(allocations(|| assert_eq!(typed.call(&long, tensor.view(), 0.5).unwrap(), 29.0)), 0);
    assert_eq!(allocations(|| assert_eq!(call(&function, &long), 29.0)), 0);
    assert_eq!(allocations(|| assert_eq!(call(&through_c, "short"), 6.0)), 0);
    assert_ne!(allocations(|| assert_eq!(call(&through_c, &long), 29.0)), 0, "C needs a copy with a NUL");
}

#[test]
fn every_kind_of_object_is_freed() {
    let before = LIVE_BYTES.get();
    {
        let mut chain = number(0);
        for _ in 0..100 {
            chain = Sum::of(&chain, &number(1));
        }
        let tensor = Tensor::zeros(DType::F16, &[3, 5]).unwrap();
        let map = Map::new([(String::from("a key that is an object"), tensor)]).unwrap();
        let graph = Array::<Value>::from([chain.into(), map.into(), u64::MAX.into(), Value::from(&[7; 20][..])]);
        let echo = crate::c_boundary::through_c(&Function::new(|value: Value| value));
        let loaded = from_json(&to_json(&graph).unwrap()).unwrap();
        assert_eq!(call_packed!(echo, loaded).unwrap().get::<Array<Value>>().unwrap().len(), 4);
        assert!(call_packed!(echo, "too many arguments", "of which two are copied").is_err());
        assert!(LIVE_BYTES.get() > before);
    }
    assert_eq!(LIVE_BYTES.get(), before);
}
