//! Shares the cores among runs, first come, first served.
//!
//! Invariant: the threads of the runs in progress never outnumber the cores. A run takes every free core, for
//! latency, unless there are requests enough to give each core its own. That is better for throughput: no core waits
//! for another between kernels, or for one that is busy with the network.

use std::{
    collections::BTreeMap,
    io,
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

/// Takes the number of threads that it may use.
type Job = Box<dyn FnOnce(NonZeroUsize) + Send>;

/// A job's place in the queue.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Default)]
struct State {
    waiting: BTreeMap<Ticket, Job>,
    next: Ticket,
    free_cores: usize,
    running: usize,
    /// A library's thread pool serves one run at a time, so a second wide run would leave its cores idle.
    has_wide_run: bool,
    closed: bool,
}

impl State {
    fn start(&mut self) -> Option<(Job, NonZeroUsize)> {
        let free = NonZeroUsize::new(self.free_cores)?;
        let threads = if self.has_wide_run || self.waiting.len() >= free.get() { NonZeroUsize::MIN } else { free };
        let (_, job) = self.waiting.pop_first()?;
        self.free_cores -= threads.get();
        self.running += 1;
        self.has_wide_run |= threads.get() > 1;
        Some((job, threads))
    }

    fn finish(&mut self, threads: NonZeroUsize) {
        self.free_cores += threads.get();
        self.running -= 1;
        self.has_wide_run &= threads.get() == 1;
    }
}

pub struct Scheduler {
    state: Mutex<State>,
    changed: Condvar,
}

impl Scheduler {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no job runs under the lock")
    }

    pub fn submit(&self, job: impl FnOnce(NonZeroUsize) + Send + 'static) -> Ticket {
        let mut state = self.lock();
        let ticket = state.next;
        state.next.0 += 1;
        state.waiting.insert(ticket, Box::new(job));
        if state.free_cores > 0 {
            self.changed.notify_one();
        }
        ticket
    }

    /// Drops a job, unless it has started.
    pub fn withdraw(&self, ticket: Ticket) {
        let job = self.lock().waiting.remove(&ticket);
        drop(job);
    }

    pub fn running(&self) -> usize {
        self.lock().running
    }

    fn work(&self) {
        let mut state = self.lock();
        while !state.closed {
            let Some((job, threads)) = state.start() else {
                state = self.changed.wait(state).expect("no job runs under the lock");
                continue;
            };
            if state.free_cores > 0 && !state.waiting.is_empty() {
                self.changed.notify_one();
            }
            drop(state);
            // A job that panics drops its reply, which fails that request alone.
            let _ = catch_unwind(AssertUnwindSafe(|| job(threads)));
            state = self.lock();
            state.finish(threads);
        }
    }
}

/// The threads that run the jobs. Dropping them waits for the jobs that have started.
pub struct Workers {
    pub scheduler: Arc<Scheduler>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(cores: NonZeroUsize) -> io::Result<Self> {
        let state = Mutex::new(State { free_cores: cores.get(), ..State::default() });
        let mut workers = Self { scheduler: Arc::new(Scheduler { state, changed: Condvar::new() }), threads: vec![] };
        for _ in 0..cores.get() {
            let scheduler = workers.scheduler.clone();
            workers.threads.push(thread::Builder::new().name("wootz-run".into()).spawn(move || scheduler.work())?);
        }
        Ok(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.scheduler.lock().closed = true;
        self.scheduler.changed.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_waiting(cores: usize, jobs: u64) -> State {
        let waiting = (0..jobs).map(|job| (Ticket(job), Box::new(|_| {}) as Job)).collect();
        State { waiting, free_cores: cores, ..State::default() }
    }

    fn start_all(state: &mut State) -> Vec<usize> {
        std::iter::from_fn(|| state.start()).map(|(_, threads)| threads.get()).collect()
    }

    #[test]
    fn runs_are_wide_until_each_core_can_have_its_own() {
        assert_eq!(start_all(&mut with_waiting(4, 1)), [4]);
        assert_eq!(start_all(&mut with_waiting(4, 3)), [4]);
        assert_eq!(start_all(&mut with_waiting(4, 4)), [1, 1, 1, 1]);
        assert_eq!(start_all(&mut with_waiting(2, 8)), [1, 1]);
    }

    #[test]
    fn only_one_run_is_wide_at_a_time() {
        let mut state = with_waiting(6, 8);
        assert_eq!(start_all(&mut state), [1; 6]);
        (0..3).for_each(|_| state.finish(NonZeroUsize::MIN));
        assert_eq!(start_all(&mut state), [3]);
        (0..3).for_each(|_| state.finish(NonZeroUsize::MIN));
        assert_eq!(start_all(&mut state), [1]);
    }
}
