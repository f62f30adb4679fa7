//! Runs in the background.
//!
//! Invariant: no run outlives its [`Running`], and a forked child never waits for one of its parent's.

use super::{Background, Canceller, Execution, Model};
use crate::{Error, Status};
use std::{
    fmt,
    marker::PhantomData,
    sync::{Arc, atomic::Ordering::Relaxed},
};

impl Execution<'static> {
    /// Starts a run on another thread. Borrowed data would not be safe there, so it takes pools and pointers.
    pub fn start(mut self) -> Running {
        let (canceller, model) = (self.canceller(), self.state.request.model.clone());
        self.background.start(self.state);
        Running { background: Some(self.background), canceller, model }
    }
}

/// A run on another thread. Dropping it cancels the run and waits for it.
#[must_use]
pub struct Running {
    /// `None` once the run has been waited for.
    background: Option<Background>,
    canceller: Canceller,
    model: Arc<dyn Model>,
}

impl Running {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.background.as_ref().is_none_or(Background::is_done)
    }

    /// Makes the run end soon with [`Status::CANCELLED`], unless it finishes first. Later runs are not affected.
    pub fn cancel(&self) {
        self.canceller.cancel();
    }

    /// Waits for the run to end, and returns the execution with the outcome.
    ///
    /// A child that was forked during the run gets [`Status::CANCELLED`], and an execution with nothing bound or set.
    pub fn wait(mut self) -> (Execution<'static>, Result<(), Error>) {
        let mut background = self.background.take().expect("only `wait` and `drop` take it");
        let finished = background.finish();
        self.canceller.0.store(0, Relaxed);
        let Some((state, outcome)) = finished else {
            let message = "the run was started before a fork, and goes on only in the parent".into();
            let execution = Execution::of(self.model.clone(), self.canceller.0.clone());
            return (execution, Err(Error::Run { status: Status::CANCELLED, message }));
        };
        (Execution { state, background, data: PhantomData }, outcome)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut background) = self.background.take() {
            self.cancel();
            drop(background.finish());
        }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}
