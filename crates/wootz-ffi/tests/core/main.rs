//! Values, functions, objects, tensors, the registry and JSON, used as another crate would use them.

mod allocation;
mod c_boundary;
mod containers;
mod freestanding;
mod json;
mod objects;
mod registry;
mod tensors;
mod values;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

/// The kind and message of a failure.
#[track_caller]
fn failure<T>(result: wootz_ffi::Result<T>) -> String {
    format!("{:?}", result.err().expect("this should have failed"))
}

/// Counts how often its clones are dropped.
#[derive(Clone, Default)]
struct Drops(Arc<AtomicUsize>);

impl Drops {
    fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Drop for Drops {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}
