//! A readers-writer lock over the bytes of every pool in the process.
//!
//! Invariant: no two claims share a byte that either writes. A claim takes all of its extents at once or none, so
//! runs never wait for each other in a circle.

use crate::Error;
use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// How often a waiter asks whether to give up.
const POLL: Duration = Duration::from_millis(1);
/// The extents that the table has room for from the start, so that runs need not allocate when they happen to meet.
const ROOM: usize = 4096;

/// Some bytes of a file.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub file: (u64, u64),
    pub start: u64,
    pub end: u64,
    pub writes: bool,
}

impl Extent {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.file == other.file
            && self.start.max(other.start) < self.end.min(other.end)
    }
}

struct Table {
    /// Each extent, with the number of its claim.
    held: Vec<(u64, Extent)>,
    last_number: u64,
    waiters: usize,
}

static TABLE: Mutex<Table> = Mutex::new(Table { held: Vec::new(), last_number: 0, waiters: 0 });
static RELEASED: Condvar = Condvar::new();

fn table() -> MutexGuard<'static, Table> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to use some extents, until it is dropped. A claim on nothing has no number.
pub(crate) struct Claim(Option<u64>);

impl Claim {
    /// Waits until `extents` are free, or `keep_waiting` fails.
    pub fn wait_for(
        extents: impl Iterator<Item = Extent> + Clone,
        keep_waiting: impl Fn() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        if extents.clone().next().is_none() {
            return Ok(Self(None));
        }
        let mut table = table();
        while extents.clone().any(|wanted| table.held.iter().any(|(_, held)| held.conflicts_with(&wanted))) {
            keep_waiting()?;
            table.waiters += 1;
            table = RELEASED.wait_timeout(table, POLL).unwrap_or_else(PoisonError::into_inner).0;
            table.waiters -= 1;
        }
        if table.held.capacity() == 0 {
            table.held.reserve(ROOM);
        }
        table.last_number += 1;
        let number = table.last_number;
        table.held.extend(extents.map(|extent| (number, extent)));
        Ok(Self(Some(number)))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(number) = self.0 else { return };
        let mut table = table();
        table.held.retain(|&(holder, _)| holder != number);
        // Waking nobody would still cost a system call.
        if table.waiters > 0 {
            RELEASED.notify_all();
        }
    }
}
