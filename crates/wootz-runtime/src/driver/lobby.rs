//! Lends a driver's workers to runs, first come first served.
//!
//! Invariants: a worker serves one run at a time, so killing it fails no other. A dead one is never lent. A forked
//! process starts workers of its own, and leaves its parent's alone.

use super::{client::Client, link::next_look, process::Life};
use crate::{Error, execution::Stop};
use std::{
    collections::VecDeque,
    mem,
    num::NonZeroUsize,
    process,
    sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError},
    thread,
};

pub struct Lobby {
    state: Mutex<State>,
    changed: Condvar,
    limit: NonZeroUsize,
    /// The process that all this belongs to, and what replaces it in a forked child.
    process: u32,
    successor: OnceLock<Box<Lobby>>,
}

#[derive(Default)]
struct State {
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
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            limit,
            process: process::id(),
            successor: OnceLock::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lobby of this process. Another thread may have held the lock at a fork, so a child never takes it.
    pub fn own(&self) -> &Self {
        if self.process == process::id() {
            self
        } else {
            self.successor.get_or_init(|| Self::new(self.limit).into()).own()
        }
    }

    /// Waits for a turn, unless `stop` comes first.
    pub fn lease(&self, stop: Stop<'_>) -> Result<Lease<'_>, Error> {
        let mut state = self.lock();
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
        self.lock().lives.iter().filter(|life| !life.has_ended()).map(Life::id).collect()
    }
}

impl Drop for Lobby {
    fn drop(&mut self) {
        // Only a fork can leave the lock held, and then the state may be half changed.
        if matches!(self.state.try_lock(), Err(TryLockError::WouldBlock)) {
            mem::forget(mem::take(&mut self.state));
        }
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
