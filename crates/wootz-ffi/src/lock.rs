//! A lock for short sections that run no user code and take no other lock.
//!
//! With an operating system all share one mutex, which a fork waits for. Without, each is a spin lock.

use core::cell::UnsafeCell;

pub struct Lock<T>(Gate, UnsafeCell<T>);

// SAFETY: the gate admits one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Gate::new(), UnsafeCell::new(value))
    }

    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: this thread has passed the gate.
        self.0.pass(|| section(unsafe { &mut *self.1.get() }))
    }
}

#[cfg(all(feature = "std", unix))]
struct Gate;

#[cfg(all(feature = "std", unix))]
impl crate::fork::ProcessWide for Gate {
    fn home() -> &'static crate::fork::ForkSafe<Self> {
        static HOME: crate::fork::ForkSafe<Gate> = crate::fork::ForkSafe::new(Gate);
        &HOME
    }
}

#[cfg(all(feature = "std", unix))]
impl Gate {
    const fn new() -> Self {
        Self
    }

    fn pass<R>(&self, section: impl FnOnce() -> R) -> R {
        let _held = <Self as crate::fork::ProcessWide>::lock();
        section()
    }
}

#[cfg(not(all(feature = "std", unix)))]
struct Gate(core::sync::atomic::AtomicBool);

#[cfg(not(all(feature = "std", unix)))]
impl Gate {
    const fn new() -> Self {
        Self(core::sync::atomic::AtomicBool::new(false))
    }

    fn pass<R>(&self, section: impl FnOnce() -> R) -> R {
        use core::sync::atomic::Ordering;
        while self.0.swap(true, Ordering::Acquire) {
            core::hint::spin_loop();
        }
        let result = section();
        self.0.store(false, Ordering::Release);
        result
    }
}
