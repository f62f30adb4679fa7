//! Locks that a forked child can always take.
//!
//! Invariant: a fork waits until each such lock is free, so the child finds its value whole. No thread may fork, or
//! take a second such lock, while it holds one.

use std::{
    cell::UnsafeCell,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// The home of a [`ProcessWide`] value.
pub struct ForkSafe<T: 'static> {
    mutex: Mutex<T>,
    /// A `Once` that a fork interrupted would block the child for ever.
    is_watched: AtomicBool,
    during_fork: UnsafeCell<Option<MutexGuard<'static, T>>>,
}

// SAFETY: only the thread that holds the mutex touches `during_fork`.
unsafe impl<T: Send> Sync for ForkSafe<T> {}

impl<T> ForkSafe<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), is_watched: AtomicBool::new(false), during_fork: UnsafeCell::new(None) }
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A type of which a process has one value. A fork's handlers take no argument, so the type has to lead to it.
pub trait ProcessWide: Send + Sized + 'static {
    /// Always the same.
    fn home() -> &'static ForkSafe<Self>;

    /// Forgets what belonged to the parent's other threads.
    fn reset_in_child(&mut self) {}

    #[inline]
    fn lock() -> MutexGuard<'static, Self> {
        if !Self::home().is_watched.load(Relaxed) {
            watch::<Self>();
        }
        Self::home().lock()
    }
}

#[cold]
fn watch<T: ProcessWide>() {
    unsafe extern "C" {
        fn pthread_atfork(before: Handler, in_parent: Handler, in_child: Handler) -> core::ffi::c_int;
    }
    type Handler = unsafe extern "C" fn();
    unsafe extern "C" fn before<T: ProcessWide>() {
        let guard = T::home().lock();
        // SAFETY: this thread holds the mutex.
        unsafe { *T::home().during_fork.get() = Some(guard) };
    }
    unsafe extern "C" fn after<T: ProcessWide, const IS_CHILD: bool>() {
        // SAFETY: `before` left this thread holding the mutex.
        if let Some(mut value) = unsafe { (*T::home().during_fork.get()).take() }
            && IS_CHILD
        {
            value.reset_in_child();
        }
    }
    if !T::home().is_watched.swap(true, Relaxed) {
        // SAFETY: the handlers are registered once, and are called in pairs.
        let status = unsafe { pthread_atfork(before::<T>, after::<T, false>, after::<T, true>) };
        T::home().is_watched.store(status == 0, Relaxed);
    }
}
