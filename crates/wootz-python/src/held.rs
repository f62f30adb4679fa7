//! A Python object that Rust or C owns.

use pyo3::prelude::*;

/// Releases its object as soon as it is dropped, on any thread. A bare `Py` would wait for the next call into wootz,
/// and keep a large array alive until then.
pub struct Held(Option<Py<PyAny>>);

impl Held {
    pub fn new(object: Bound<'_, PyAny>) -> Self {
        Self(Some(object.unbind()))
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.0.as_ref().expect("only `drop` takes the object").bind(py)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        Python::try_attach(|_| drop(self.0.take()));
    }
}
