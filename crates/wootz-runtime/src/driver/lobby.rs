//! Lends a driver's workers to runs, first come first served.
//!
//! Invariants: a worker serves one run at a time, so killing it fails no other. A dead one is never lent. A forked
//! process starts workers of its own, and leaves its parent's alone.

use super::{client::Client, link::next_look, process::Life};
use crate::{Error, execution::Stop};
use std::{
    collections::VecDeque,
    num::NonZeroUsize,
    process,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

pub struct Lobby {
    state: Mutex<State>,
    changed: Condvar,
    limit: NonZeroUsize,
}

#[derive(Default)]
struct State {
    /// The process that all this belongs to.
    process: u32,
    /// The last to come back is the next to go, since it may still be awake.
    idle: Vec<Client>,
    lent: usize,
    /// The tickets of the runs that are waiting.
    queue: VecDeque<u64>,
    last_ticket: u64,
    lives: Vec<Life>,
}

/// The right to use one worker. If `client` is absent, the holder may start one.
pub struct Lease<'a> {
    lobby: &'a Lobby,
    pub client: Option<Client>,
}

impl Lobby {
    pub fn new(limit: NonZeroUsize) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), limit }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_as_owner(&self) -> MutexGuard<'_, State> {
        let (process, mut state) = (process::id(), self.lock());
        if state.process != process {
            *state = State { process, ..State::default() };
        }
        state
    }

    /// Waits for a turn, unless `stop` comes first.
    pub fn lease(&self, stop: Stop<'_>) -> Result<Lease<'_>, Error> {
        let mut state = self.lock_as_owner();
        state.last_ticket += 1;
        let (ticket, mut waited) = (state.last_ticket, Ok(()));
        state.queue.push_back(ticket);
        while waited.is_ok() && (state.lent == self.limit.get() || state.queue[0] != ticket) {
            state = self.changed.wait_timeout(state, next_look(stop)).unwrap_or_else(PoisonError::into_inner).0;
            waited = stop.check();
        }
        state.queue.retain(|&other| other != ticket);
        self.wake(&state);
        waited?;
        state.lent += 1;
        state.idle.retain(|client| !client.link.life().has_ended());
        Ok(Lease { lobby: self, client: state.idle.pop() })
    }

    fn wake(&self, state: &State) {
        // Waking nobody would still cost a system call.
        if !state.queue.is_empty() {
            self.changed.notify_all();
        }
    }

    pub fn register(&self, life: Life) {
        let mut state = self.lock();
        state.lives.retain(|life| !life.has_ended());
        state.lives.push(life);
    }

    pub fn process_ids(&self) -> Vec<u32> {
        self.lock_as_owner().lives.iter().filter(|life| !life.has_ended()).map(Life::id).collect()
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // A panic may have left the worker in the middle of a request.
        let client = self.client.take().filter(|client| !client.link.life().has_ended() && !thread::panicking());
        let mut state = self.lobby.lock();
        state.idle.extend(client);
        state.lent -= 1;
        self.lobby.wake(&state);
    }
}
