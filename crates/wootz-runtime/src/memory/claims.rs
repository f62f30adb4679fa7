//! A readers-writer lock over the bytes of every pool in the process.
//!
//! Invariants: no two claims in use share a byte that either writes. A claim waits for the earlier ones that conflict
//! with it and for no others, so none starves, and runs never wait for each other in a circle. The child of a fork
//! starts with no claims.

use crate::Error;
use std::{
    sync::{Condvar, PoisonError},
    time::Duration,
};
use wootz_ffi::fork::{ForkSafe, ProcessWide};

/// How often a waiter asks whether to give up.
const POLL: Duration = Duration::from_millis(1);
/// The extents that the table has room for from the start, so that runs need not allocate when they happen to meet.
const ROOM: usize = 4096;

/// Some bytes of a file.
#[derive(Clone, Copy, Debug)]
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
    /// Each extent that is in use or waited for, with the number of its claim, earliest first.
    extents: Vec<(u64, Extent)>,
    last_number: u64,
    waiters: usize,
}

impl Table {
    fn is_blocked(&self, number: u64) -> bool {
        let (earlier, rest) = self.extents.split_at(self.extents.partition_point(|&(holder, _)| holder < number));
        let mut wanted = rest.iter().take_while(|&&(holder, _)| holder == number);
        wanted.any(|(_, wanted)| earlier.iter().any(|(_, extent)| extent.conflicts_with(wanted)))
    }
}

impl ProcessWide for Table {
    fn home() -> &'static ForkSafe<Self> {
        static TABLE: ForkSafe<Table> = ForkSafe::new(Table { extents: Vec::new(), last_number: 0, waiters: 0 });
        &TABLE
    }

    /// The threads that would release these claims are not there.
    fn reset_in_child(&mut self) {
        self.extents.clear();
        self.waiters = 0;
    }
}

static RELEASED: Condvar = Condvar::new();

/// The right to use some extents, until it is dropped. A claim on nothing has no number.
pub(crate) struct Claim(Option<u64>);

impl Claim {
    /// Waits until no earlier claim conflicts with `extents`, or `keep_waiting` fails.
    pub fn wait_for(
        extents: impl Iterator<Item = Extent> + Clone,
        keep_waiting: impl Fn() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        if extents.clone().next().is_none() {
            return Ok(Self(None));
        }
        let mut table = Table::lock();
        if table.extents.capacity() == 0 {
            let _short_of_memory = table.extents.try_reserve(ROOM);
        }
        table.last_number += 1;
        let number = table.last_number;
        table.extents.extend(extents.map(|extent| (number, extent)));
        let claim = Self(Some(number));
        while table.is_blocked(number) {
            if let Err(error) = keep_waiting() {
                drop(table); // Dropping the claim locks it again.
                return Err(error);
            }
            table.waiters += 1;
            table = RELEASED.wait_timeout(table, POLL).unwrap_or_else(PoisonError::into_inner).0;
            table.waiters -= 1;
        }
        Ok(claim)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(number) = self.0 else { return };
        let mut table = Table::lock();
        table.extents.retain(|&(holder, _)| holder != number);
        // Waking nobody would still cost a system call.
        if table.waiters > 0 {
            RELEASED.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Memory, Status};
    use rustix::process::{Pid, WaitOptions, waitpid};
    use std::{ffi::c_int, sync::mpsc, thread, time::Instant};

    /// Claims one byte, and goes on waiting for as long as `waits` says.
    fn claim(pool: &Memory, offset: u64, writes: bool, waits: impl Fn() -> bool) -> Option<Claim> {
        let give_up = || Error::Run { status: Status::CANCELLED, message: String::new() };
        Claim::wait_for([pool.extent(offset, 1, writes)].into_iter(), || waits().then_some(()).ok_or_else(give_up)).ok()
    }

    #[test]
    fn a_reader_does_not_overtake_a_waiting_writer() {
        let (pool, (wait, waiting), started) = (&Memory::anonymous(2).unwrap(), mpsc::channel(), Instant::now());
        let patience = Duration::from_secs(60);
        let first = claim(pool, 0, false, || false).unwrap();
        // A writer that has given up is in nobody's way.
        assert!(claim(pool, 0, true, || false).is_none() && claim(pool, 0, false, || false).is_some());
        thread::scope(|scope| {
            let writer = scope.spawn(|| claim(pool, 0, true, || wait.send(()).is_ok() && started.elapsed() < patience));
            waiting.recv_timeout(patience).unwrap();
            let (overtakes, is_apart) =
                (claim(pool, 0, false, || false).is_some(), claim(pool, 1, true, || false).is_some());
            drop(first);
            assert!(writer.join().unwrap().is_some() && !overtakes && is_apart);
        });
        assert!(claim(pool, 0, true, || false).is_some());
    }

    #[test]
    fn a_forked_child_has_none_of_its_parents_claims() {
        unsafe extern "C" {
            fn fork() -> c_int;
            safe fn alarm(seconds: u32) -> u32;
            safe fn _exit(status: c_int) -> !;
        }
        let pool = Memory::anonymous(1).unwrap();
        let _held = claim(&pool, 0, true, || false).unwrap();
        // SAFETY: the child uses only the table, which has room already, and then exits.
        let Some(child) = Pid::from_raw(unsafe { fork() }) else {
            alarm(60);
            let own = claim(&pool, 0, true, || false);
            _exit((own.is_none() || claim(&pool, 0, false, || false).is_some()).into());
        };
        assert_eq!(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0));
        assert!(claim(&pool, 0, false, || false).is_none());
    }
}
