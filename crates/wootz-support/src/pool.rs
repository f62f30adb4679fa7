//! The library's own worker threads.
//!
//! A job is a range of units, cut into one share for each thread. A share is a single atomic word, and work is
//! claimed by shrinking it: its owner takes from the front, and others from the back. Invariants:
//!
//! - A thread reads the job only after a claim has succeeded, and a job ends only when every claim is done. So a
//!   worker that is late, even by many jobs, does no harm, and nobody waits for one that has claimed nothing.
//! - One caller at a time holds the pool. Any other runs its job alone.
//! - Everything here is static, so it stays valid for threads that are still running while the process exits.

use crate::sys;
use core::{
    ffi::c_void,
    ops::Range,
    ptr,
    sync::atomic::{
        AtomicBool, AtomicI32, AtomicI64, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering::*, fence,
    },
};
use wootz_abi::MAX_THREADS;

const UNIT_BITS: u32 = 26;
/// The most units in a job: a share's word holds two unit numbers and a thread count.
pub const MAX_UNITS: u64 = (1 << UNIT_BITS) - 1;
const SPIN_NANOSECONDS: i64 = 1_000_000;
/// A spinning thread offers its core this often, in case the thread that it waits for needs it.
const YIELD_NANOSECONDS: i64 = 4_000;
/// After the system has refused a thread, it is not asked again for this long.
const RETRY_NANOSECONDS: i64 = 1_000_000_000;

/// Does a range of units on the thread with the given number.
pub type Job<'a> = &'a dyn Fn(Range<u64>, usize);

/// A word that one thread waits on, spinning at first and then asleep.
struct Signal {
    value: AtomicU32,
    asleep: AtomicBool,
}

impl Signal {
    const fn new() -> Self {
        Self { value: AtomicU32::new(0), asleep: AtomicBool::new(false) }
    }

    fn wait_until(&self, is_ready: impl Fn(u32) -> bool) -> u32 {
        let mut started_and_yielded = None;
        loop {
            for _ in 0..32 {
                let value = self.value.load(Acquire);
                if is_ready(value) {
                    return value;
                }
                sys::wootz_pause();
            }
            let now = sys::now();
            let (started, yielded) = started_and_yielded.get_or_insert((now, now));
            if now - *started > SPIN_NANOSECONDS {
                self.asleep.store(true, SeqCst);
                let value = self.value.load(SeqCst);
                if !is_ready(value) {
                    sys::wootz_futex(&self.value, sys::FUTEX_WAIT_PRIVATE, value);
                }
                self.asleep.store(false, Relaxed);
            } else if now - *yielded > YIELD_NANOSECONDS {
                sys::sched_yield();
                *yielded = sys::now();
            }
        }
    }

    /// Follows a change of the value that was sequentially consistent, or fenced.
    fn wake(&self) {
        if self.asleep.load(SeqCst) {
            sys::wootz_futex(&self.value, sys::FUTEX_WAKE_PRIVATE, 1);
        }
    }
}

/// What is left of a share. The job's thread count is part of the word, so that a late worker cannot join a job
/// that has no scratch memory for it.
#[derive(Clone, Copy)]
struct Share {
    threads: usize,
    begin: u64,
    end: u64,
}

impl Share {
    fn pack(self) -> u64 {
        (self.threads as u64) << (2 * UNIT_BITS) | self.end << UNIT_BITS | self.begin
    }

    fn unpack(word: u64) -> Self {
        Self {
            threads: (word >> (2 * UNIT_BITS)) as usize,
            begin: word & MAX_UNITS,
            end: word >> UNIT_BITS & MAX_UNITS,
        }
    }
}

/// One thread's state. It has a pair of cache lines to itself, since CPUs fetch them in pairs.
#[repr(align(128))]
struct Seat {
    share: AtomicU64,
    /// Changes when there is a job for this thread.
    bell: Signal,
    /// The job, and its smallest worthwhile claim. They are repeated in each seat to save a cache miss.
    job: AtomicPtr<Job<'static>>,
    smallest_claim: AtomicU64,
    thread: AtomicUsize,
}

impl Seat {
    fn ring(&self) {
        self.bell.value.store(self.bell.value.load(Relaxed).wrapping_add(1), Release);
    }

    /// Claims half of what is left for thread `me`.
    fn claim(&self, me: usize, from_front: bool) -> Option<Range<u64>> {
        let mut word = self.share.load(Relaxed);
        loop {
            let share @ Share { threads, begin, end } = Share::unpack(word);
            if begin == end || me >= threads {
                return None;
            }
            let count = ((end - begin) / 2).max(self.smallest_claim.load(Relaxed)).max(1).min(end - begin);
            let (claim, rest) = match from_front {
                true => (begin..begin + count, Share { begin: begin + count, ..share }),
                false => (end - count..end, Share { end: end - count, ..share }),
            };
            match self.share.compare_exchange_weak(word, rest.pack(), Acquire, Relaxed) {
                Ok(_) => return Some(claim),
                Err(current) => word = current,
            }
        }
    }
}

#[repr(align(128))]
struct Padded<T>(T);

/// Seat 0 is the caller's.
static SEATS: [Seat; MAX_THREADS] = [const {
    Seat {
        share: AtomicU64::new(0),
        bell: Signal::new(),
        job: AtomicPtr::new(ptr::null_mut()),
        smallest_claim: AtomicU64::new(0),
        thread: AtomicUsize::new(0),
    }
}; _];
/// The units of the job that are not done yet.
static REMAINING: Padded<Signal> = Padded(Signal::new());
static STOPPING: Padded<AtomicBool> = Padded(AtomicBool::new(false));
/// The id of the process that the workers belong to, negated while a caller holds the pool. After a fork it is
/// neither, which tells the child that it has no workers and no holder.
static OWNER: AtomicI32 = AtomicI32::new(0);
/// How many seats have a thread, and the earliest time to start more. Only the pool's holder uses these.
static STARTED: AtomicUsize = AtomicUsize::new(0);
static RETRY_AT: AtomicI64 = AtomicI64::new(0);

/// Runs `job` over disjoint ranges that cover `0..units`, each with a thread number below `threads`.
/// `process` is the current process id, and `units` is from 1 to [`MAX_UNITS`].
pub fn run(process: i32, threads: usize, units: u64, smallest_claim: u64, job: Job<'_>) {
    let owner = OWNER.load(Relaxed);
    if owner == -process || OWNER.compare_exchange(owner, -process, Acquire, Relaxed).is_err() {
        return job(0..units, 0);
    }
    if owner != process {
        forget_workers();
    }
    if threads > STARTED.load(Relaxed) && sys::now() >= RETRY_AT.load(Relaxed) {
        start_workers(threads);
    }
    let threads = threads.min(STARTED.load(Relaxed));
    let seats = || SEATS.iter().take(threads);
    REMAINING.0.value.store(units as u32, Relaxed);
    for (index, seat) in seats().enumerate() {
        let boundary = |index: usize| units * index as u64 / threads as u64;
        seat.job.store((&raw const job).cast_mut().cast(), Relaxed);
        seat.smallest_claim.store(smallest_claim, Relaxed);
        seat.share.store(Share { threads, begin: boundary(index), end: boundary(index + 1) }.pack(), Release);
        seat.ring();
    }
    fence(SeqCst);
    seats().for_each(|seat| seat.bell.wake());
    work(0);
    REMAINING.0.wait_until(|remaining| remaining == 0);
    OWNER.store(process, Release);
}

/// Does thread `me`'s own share, and then what it can of the others.
fn work(me: usize) {
    let threads = Share::unpack(SEATS[me].share.load(Relaxed)).threads;
    for index in (me..threads).chain(0..me) {
        let (seat, mut done) = (&SEATS[index], 0);
        while let Some(units) = seat.claim(me, index == me) {
            done += (units.end - units.start) as u32;
            // SAFETY: the job was stored before the share, and its caller waits until this claim is counted as done.
            unsafe { (*seat.job.load(Relaxed))(units, me) };
        }
        if done > 0 && REMAINING.0.value.fetch_sub(done, SeqCst) == done {
            return REMAINING.0.wake();
        }
    }
}

#[cold]
fn forget_workers() {
    for seat in SEATS.iter().take(STARTED.load(Relaxed)) {
        seat.share.store(0, Relaxed);
        seat.bell.asleep.store(false, Relaxed);
    }
    REMAINING.0.asleep.store(false, Relaxed);
    STOPPING.0.store(false, Relaxed);
    STARTED.store(1, Relaxed);
    RETRY_AT.store(0, Relaxed);
}

/// Starts workers until there are `threads` seats, or the system refuses one.
#[cold]
fn start_workers(threads: usize) {
    let (mut signals, mut blocked) = ([0; _], [u64::MAX; _]);
    // A fault that is blocked kills the process, and a host may want to survive a truncated mapping.
    blocked[0] &= !(1 << (sys::SIGBUS - 1));
    // SAFETY: the pointers are to locals of the right size. Workers inherit the mask, which leaves the host's
    // signals to the host's threads.
    unsafe {
        sys::pthread_sigmask(sys::SIG_SETMASK, &blocked, &mut signals);
        for (index, seat) in SEATS.iter().enumerate().take(threads).skip(STARTED.load(Relaxed)) {
            seat.bell.value.store(0, Relaxed);
            if sys::pthread_create(seat.thread.as_ptr(), ptr::null(), serve, ptr::without_provenance_mut(index)) != 0 {
                RETRY_AT.store(sys::now() + RETRY_NANOSECONDS, Relaxed);
                break;
            }
            STARTED.store(index + 1, Relaxed);
        }
        sys::pthread_sigmask(sys::SIG_SETMASK, &signals, ptr::null_mut());
    }
}

extern "C" fn serve(index: *mut c_void) -> *mut c_void {
    // Nothing else runs on this thread, so the mode is set once.
    crate::generated::enter_float_mode();
    let (me, mut heard) = (index.addr(), 0);
    loop {
        heard = SEATS[me].bell.wait_until(|bell| bell != heard);
        if STOPPING.0.load(Relaxed) {
            return ptr::null_mut();
        }
        work(me);
    }
}

/// Ends the workers and waits for them, unless a job is running. The pool stays held, so later jobs run alone.
pub fn stop() {
    let process = sys::getpid();
    if OWNER.compare_exchange(process, -process, Acquire, Relaxed).is_err() {
        return;
    }
    let workers = || SEATS.iter().take(STARTED.load(Relaxed)).skip(1);
    STOPPING.0.store(true, Relaxed);
    workers().for_each(Seat::ring);
    fence(SeqCst);
    workers().for_each(|seat| seat.bell.wake());
    for seat in workers() {
        // SAFETY: this process started the thread, and has not joined it.
        unsafe { sys::pthread_join(seat.thread.load(Relaxed), ptr::null_mut()) };
    }
}
