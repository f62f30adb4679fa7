//! The two threads that an execution may own: one rings at its deadline, and one runs it in the background.
//!
//! Each starts when it is first needed, serves every later run without allocating, and is joined when it is dropped.

use super::{State, engine::Stop};
use crate::{
    Error, Status,
    pthread::{self, Joinable},
};
use std::{
    ffi::CStr,
    mem,
    panic::{self, AssertUnwindSafe},
    process,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

/// What a thread and its owner share. The value is `None` once the thread should end.
struct Mailbox<T> {
    value: Mutex<Option<T>>,
    changed: Condvar,
}

impl<T> Mailbox<T> {
    fn lock(&self) -> MutexGuard<'_, Option<T>> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, condition: impl Fn(&T) -> bool) -> MutexGuard<'_, Option<T>> {
        let guard = self.changed.wait_while(self.lock(), |value| value.as_ref().is_some_and(&condition));
        guard.unwrap_or_else(PoisonError::into_inner)
    }

    fn put(&self, value: Option<T>) {
        *self.lock() = value;
        self.changed.notify_all();
    }
}

struct Thread<T> {
    mailbox: Arc<Mailbox<T>>,
    handle: Option<Joinable>,
    process: u32,
}

impl<T: Default + Send + 'static> Thread<T> {
    fn ensure<'a>(
        slot: &'a mut Option<Self>,
        name: &'static CStr,
        body: fn(&Mailbox<T>),
    ) -> Result<&'a Mailbox<T>, Error> {
        let thread = match slot.take().filter(|thread| !thread.is_parents()) {
            Some(thread) => thread,
            None => {
                let mailbox = Arc::new(Mailbox { value: Mutex::new(Some(T::default())), changed: Condvar::new() });
                let theirs = Arc::clone(&mailbox);
                let handle = pthread::spawn(name, move || body(&theirs)).map_err(|why| Error::Run {
                    status: Status::OUT_OF_MEMORY,
                    message: format!("cannot start a thread: {why}"),
                })?;
                Self { mailbox, handle: Some(handle), process: process::id() }
            }
        };
        Ok(&slot.insert(thread).mailbox)
    }
}

impl<T> Thread<T> {
    /// Whether this is a forked child, which has the thread's memory but not the thread. Its lock may be held for good.
    fn is_parents(&self) -> bool {
        self.process != process::id()
    }
}

impl<T> Drop for Thread<T> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take().filter(|_| !self.is_parents()) {
            self.mailbox.put(None);
            // SAFETY: this process started it.
            unsafe { handle.join() };
        }
    }
}

#[derive(Default)]
struct Setting {
    armed: Option<(Instant, Arc<AtomicU32>)>,
    /// When the thread will next look by itself. Until then a later deadline need not wake it.
    wakes_at: Option<Instant>,
}

/// Sets a flag to [`Stop::EXPIRED`] at a deadline.
#[derive(Default)]
pub(super) struct Alarm(Option<Thread<Setting>>);

impl Alarm {
    pub fn set(&mut self, deadline: Instant, flag: &Arc<AtomicU32>) -> Result<(), Error> {
        let mailbox = Thread::ensure(&mut self.0, c"wootz-deadline", Self::watch)?;
        if let Some(setting) = &mut *mailbox.lock() {
            setting.armed = Some((deadline, Arc::clone(flag)));
            if setting.wakes_at.is_none_or(|time| deadline < time) {
                mailbox.changed.notify_all();
            }
        }
        Ok(())
    }

    /// After this the flag is left alone.
    pub fn unset(&self) {
        if let Some(thread) = &self.0
            && let Some(setting) = &mut *thread.mailbox.lock()
        {
            setting.armed = None;
        }
    }

    fn watch(mailbox: &Mailbox<Setting>) {
        let mut guard = mailbox.lock();
        while let Some(setting) = &mut *guard {
            let now = Instant::now();
            if let Some((_, flag)) = setting.armed.take_if(|(deadline, _)| *deadline <= now) {
                let _cancelled_first = flag.compare_exchange(0, Stop::EXPIRED, Relaxed, Relaxed);
            }
            let armed = setting.armed.as_ref().map(|&(deadline, _)| deadline);
            setting.wakes_at = armed.or(setting.wakes_at.filter(|&time| time > now));
            guard = match setting.wakes_at {
                Some(time) => mailbox.changed.wait_timeout(guard, time - now).unwrap_or_else(PoisonError::into_inner).0,
                None => mailbox.changed.wait(guard).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}

#[derive(Default)]
enum Job {
    #[default]
    None,
    Waiting(Box<State>),
    Done(Box<State>, Result<(), Error>),
}

/// Runs an execution's state on another thread, and hands it back.
#[derive(Default)]
pub(super) struct Background {
    thread: Option<Thread<Job>>,
    /// A run that ended before it reached the thread.
    refused: Option<(Box<State>, Error)>,
}

impl Background {
    pub fn start(&mut self, mut state: Box<State>) {
        match state.check().and_then(|()| Thread::ensure(&mut self.thread, c"wootz-execution", Self::serve)) {
            Ok(mailbox) => mailbox.put(Some(Job::Waiting(state))),
            Err(error) => self.refused = Some((state, error)),
        }
    }

    pub fn is_done(&self) -> bool {
        let is_done =
            |thread: &Thread<Job>| thread.is_parents() || matches!(*thread.mailbox.lock(), Some(Job::Done(..)));
        self.refused.is_some() || self.thread.as_ref().is_some_and(is_done)
    }

    /// Waits for the run that [`Self::start`] began. `None` means that a fork left it unfinished, in the parent.
    pub fn finish(&mut self) -> Option<(Box<State>, Result<(), Error>)> {
        if let Some((state, error)) = self.refused.take() {
            return Some((state, Err(error)));
        }
        let thread = self.thread.as_ref().expect("a run was started");
        if thread.is_parents() && !matches!(*thread.mailbox.value.try_lock().ok()?, Some(Job::Done(..))) {
            return None;
        }
        match thread.mailbox.wait_while(|job| !matches!(job, Job::Done(..))).replace(Job::None) {
            Some(Job::Done(state, outcome)) => Some((state, outcome)),
            _ => unreachable!("only dropping closes the mailbox"),
        }
    }

    fn serve(mailbox: &Mailbox<Job>) {
        let next = || mailbox.wait_while(|job| !matches!(job, Job::Waiting(_))).as_mut().map(mem::take);
        while let Some(Job::Waiting(mut state)) = next() {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| state.run())).unwrap_or_else(|_| {
                Err(Error::Run { status: Status::INTERNAL_ERROR, message: "internal error: the run panicked".into() })
            });
            mailbox.put(Some(Job::Done(state, outcome)));
        }
    }
}
