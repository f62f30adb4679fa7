//! Times a packed call with three integers, and counts its allocations. `cargo xtask bench call` runs it.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};
use wootz_ffi::{Function, call_packed};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let calls: i64 = std::env::args().nth(1).ok_or("give the number of calls")?.parse()?;
    let add = Function::new(|a: i64, b: i64, c: i64| a + b + c);
    let (before, start, mut total) = (ALLOCATIONS.load(Ordering::Relaxed), Instant::now(), 0);
    for call in 0..calls {
        total += call_packed!(black_box(&add), black_box(call), black_box(1i64), black_box(2i64))?.get::<i64>()?;
    }
    let nanoseconds = start.elapsed().as_secs_f64() * 1e9 / calls as f64;
    let allocations = ALLOCATIONS.load(Ordering::Relaxed) - before;
    println!(r#"{{"nanoseconds": {nanoseconds}, "total": {total}, "allocations": {allocations}}}"#);
    Ok(())
}
