//! Receives what generated code reports on each side of a launch.
//!
//! A library calls its external functions on the caller's thread, so the recording needs no lock. The clock is read
//! last before a kernel and first after it, which keeps most of a probe's own cost out of the kernel's time.

use std::{
    cell::RefCell,
    iter::Sum,
    time::{Duration, Instant},
};

use wootz::ffi::{self, Function, TensorView};
use wootz_kernel::PROFILE_HOOK;

/// A long loop's later launches are counted, but not kept one by one.
const MOST_LAUNCHES_KEPT: usize = 200_000;

/// What some launches add up to.
#[derive(Clone, Copy, Default)]
pub struct Total {
    pub launches: u64,
    pub time: Duration,
    pub operations: f64,
    pub bytes: f64,
}

impl Total {
    pub fn gflops(&self) -> f64 {
        self.operations / self.time.as_nanos().max(1) as f64
    }

    pub fn gb_per_s(&self) -> f64 {
        self.bytes / self.time.as_nanos().max(1) as f64
    }

    pub fn add(&mut self, other: Total) {
        self.launches += other.launches;
        self.time += other.time;
        self.operations += other.operations;
        self.bytes += other.bytes;
    }
}

impl Sum for Total {
    fn sum<I: Iterator<Item = Total>>(parts: I) -> Total {
        let mut sum = Total::default();
        parts.for_each(|part| sum.add(part));
        sum
    }
}

pub struct Launch {
    /// In the schedule.
    pub position: usize,
    /// From the start of the run.
    pub start: Duration,
    pub total: Total,
}

/// One run.
#[derive(Default)]
pub struct Recording {
    pub time: Duration,
    /// For each position in the schedule.
    pub totals: Vec<Total>,
    pub launches: Vec<Launch>,
}

struct Recorder {
    recording: Recording,
    run_start: Instant,
    launch_start: Instant,
}

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

impl Recording {
    /// Records `run`, whose schedule has this many `positions`, in the memory of `spare`.
    pub fn of<E>(mut spare: Recording, positions: usize, run: impl FnOnce() -> Result<(), E>) -> Result<Recording, E> {
        spare.totals.clear();
        spare.totals.resize(positions, Total::default());
        spare.launches.clear();
        let start = Instant::now();
        RECORDER.set(Some(Recorder { recording: spare, run_start: start, launch_start: start }));
        let (outcome, time) = (run(), start.elapsed());
        let recorder = RECORDER.take().expect("recordings do not nest");
        outcome.map(|()| Recording { time, ..recorder.recording })
    }
}

/// Supplies the probe to the libraries that are loaded from now on.
pub fn register() {
    ffi::registry::replace(PROFILE_HOOK, Function::new(mark));
}

fn mark(facts: TensorView<'_>) {
    let now = Instant::now();
    // SAFETY: only generated code calls the hook, and it passes four contiguous i64.
    let [position, is_end, operations, bytes] = unsafe { facts.data().cast::<[i64; 4]>().read() };
    RECORDER.with_borrow_mut(|recorder| {
        let Some(Recorder { recording, run_start, launch_start }) = recorder else { return };
        if is_end == 0 {
            *launch_start = Instant::now();
            return;
        }
        let total =
            Total { launches: 1, time: now - *launch_start, operations: operations as f64, bytes: bytes as f64 };
        recording.totals[position as usize].add(total);
        if recording.launches.len() < MOST_LAUNCHES_KEPT {
            recording.launches.push(Launch { position: position as usize, start: *launch_start - *run_start, total });
        }
    });
}
