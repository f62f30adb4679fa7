//! Runs: in the background, stopped early, on the caller's memory and threads, and without allocating.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use wootz::{Argument, Execution, Memory, Status};

use crate::models::{A, B, SUM, contents, pair, pool, ready, refused};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(allocations() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// How many times this thread has allocated.
pub fn allocations() -> usize {
    ALLOCATIONS.get()
}

const CANCELLED: &str = "the run was cancelled";
const EXPIRED: &str = "the deadline passed before the run ended";
/// Enough for the library to share the work.
const ROWS: usize = 40_000;

/// An execution that fills the pool with twos, through `parallel_for`.
fn shared(parallel_for: impl Fn(usize, &(dyn Fn(usize) + Sync)) + Send + 'static) -> (Execution<'static>, Memory) {
    let (ones, sum, mut execution) =
        (pool(&vec![1.0; 3 * ROWS]), Memory::anonymous(12 * ROWS as u64).unwrap(), ready());
    execution.run().unwrap();
    (0..2).for_each(|input| execution.bind_input(input, Argument::region(&ones, 0, 0).shape(&[ROWS, 3])).unwrap());
    execution.bind_output("sum", Argument::region(&sum, 0, 0)).unwrap();
    execution.set_threads(NonZeroUsize::new(3));
    execution.set_parallel_for(parallel_for).unwrap();
    (execution, sum)
}

/// Starts a run that has stopped before its first shared kernel, and goes on once the sender is dropped.
fn held() -> (wootz::Running, mpsc::Sender<()>, Memory) {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
    let (execution, sum) = shared(move |_, _| {
        let _unheard_after_the_first = arrive.send(());
        released.recv().unwrap_err();
    });
    let running = execution.start();
    arrived.recv_timeout(Duration::from_secs(60)).unwrap();
    (running, release, sum)
}

#[track_caller]
fn assert_twos(sum: &Memory) {
    assert!(contents(sum).iter().all(|&value| value == 2.0));
}

#[test]
fn the_callers_parallel_for_gets_the_tasks() {
    let tasks = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&tasks);
    let (mut execution, sum) = shared(move |count, task| {
        counter.fetch_max(count, SeqCst);
        thread::scope(|scope| (0..count).for_each(|index| drop(scope.spawn(move || task(index)))));
    });
    execution.run().unwrap();
    assert_eq!(tasks.load(SeqCst), 3);
    assert_twos(&sum);
}

#[test]
fn a_faulty_parallel_for_does_no_harm() {
    let (mut execution, sum) = shared(|count, task| [0, 0, count, usize::MAX].into_iter().for_each(task));
    execution.run().unwrap();
    assert_twos(&sum);
    execution.set_parallel_for(|_, _| panic!("on purpose")).unwrap();
    refused(execution.run(), Status::EXTERNAL_ERROR, "the caller's parallel-for panicked");
}

#[test]
fn a_background_run_hands_the_execution_back() {
    let (running, release, sum) = held();
    assert!(!running.is_done());
    drop(release);
    // Reading waits for the run that writes the same bytes.
    assert_twos(&sum);
    let (mut execution, outcome) = running.wait();
    outcome.unwrap();
    assert_eq!(execution.output_shape("sum").unwrap(), [ROWS, 3]);

    let running = execution.recycle().start();
    assert!(running.is_done());
    refused(running.wait().1, Status::UNBOUND, r#"input "a": it is not bound"#);
}

#[test]
fn a_forked_child_does_not_wait_for_its_parents_run() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
        safe fn alarm(seconds: u32) -> u32;
        safe fn _exit(status: i32) -> !;
    }
    let ((running, release, sum), (dropped, release_too, _), mut status) = (held(), held(), -1);
    // SAFETY: the child uses only the runtime and the allocator, which allow for a fork, and then exits.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(100);
        drop(dropped);
        let (is_done, (execution, outcome)) = (running.is_done(), running.wait());
        let is_cancelled = matches!(outcome, Err(wootz::RuntimeError::Run { status: Status::CANCELLED, .. }));
        _exit((!(is_done && is_cancelled && execution.inputs().len() == 2 && ready().run().is_ok())).into());
    }
    // SAFETY: the status is writable.
    let outcome = (unsafe { waitpid(child, &mut status, 0) }, status);
    drop((release, release_too));
    assert_eq!(outcome, (child, 0));
    running.wait().1.unwrap();
    assert_twos(&sum);
}

#[test]
fn cancelling_stops_one_run() {
    let (running, release, sum) = held();
    running.cancel();
    drop(release);
    let (mut execution, outcome) = running.wait();
    refused(outcome, Status::CANCELLED, CANCELLED);
    execution.canceller().cancel();
    refused(execution.run(), Status::CANCELLED, CANCELLED);
    execution.run().unwrap();
    assert_twos(&sum);
}

#[test]
fn dropping_a_background_run_waits_for_it() {
    let ((arrive, arrived), finished) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&finished);
    let (execution, _sum) = shared(move |_, _| {
        arrive.send(()).unwrap();
        thread::sleep(Duration::from_millis(100));
        counter.fetch_add(1, SeqCst);
    });
    let running = execution.start();
    arrived.recv_timeout(Duration::from_secs(60)).unwrap();
    drop(running);
    assert_eq!(finished.load(SeqCst), arrived.try_iter().count() + 1);
}

#[test]
fn a_deadline_stops_a_run_that_has_begun_and_one_that_has_not() {
    let (mut execution, sum) = shared(|_, _| {});
    execution.set_deadline(Some(Instant::now() + Duration::from_secs(3600)));
    execution.run().unwrap();
    assert_twos(&sum);

    // On a busy machine the run may begin after its deadline, or end before the alarm's thread has woken.
    let stopped = (0..10).find_map(|attempt| {
        let (margin, (begin, begun)) = (Duration::from_millis(50 << attempt), mpsc::channel());
        let deadline = Instant::now() + margin;
        let outlast = move |_, _: &(dyn Fn(usize) + Sync)| {
            begin.send(()).unwrap();
            thread::sleep((deadline + margin).saturating_duration_since(Instant::now()));
        };
        execution.set_parallel_for(outlast).unwrap();
        execution.set_deadline(Some(deadline));
        Some(execution.run()).filter(|outcome| outcome.is_err() && begun.try_recv().is_ok())
    });
    refused(stopped.expect("no deadline stopped a run that had begun"), Status::DEADLINE_EXCEEDED, EXPIRED);
    execution.set_parallel_for(|_, _| unreachable!()).unwrap();
    refused(execution.run(), Status::DEADLINE_EXCEEDED, EXPIRED);
    assert_eq!(execution.output_shape("sum").unwrap(), [ROWS, 3]);

    execution.set_parallel_for(|_, _| {}).unwrap();
    execution.set_deadline(None);
    execution.run().unwrap();
}

#[test]
fn a_run_waits_for_another_that_writes_its_input() {
    let (running, release, sum) = held();
    let (doubled, mut reader) = (pool(&[0.0; 6]), ready());
    reader.bind_input("b", Argument::region(&sum, 0, 24).shape(&[2, 3])).unwrap();
    reader.bind_output("sum", Argument::region(&doubled, 0, 0)).unwrap();
    reader.set_deadline(Some(Instant::now() + Duration::from_millis(50)));
    refused(reader.run(), Status::DEADLINE_EXCEEDED, EXPIRED);
    reader.set_deadline(None);
    drop(release);
    reader.run().unwrap();
    assert_eq!(contents(&doubled), A.map(|value| value + 2.0));
    running.wait().1.unwrap();
}

#[test]
fn many_threads_run_one_model() {
    let run = |rows: usize| {
        let (input, mut execution) = (vec![rows as f32; 3 * rows], pair());
        for _ in 0..200 {
            let (mut this_run, mut dot) = (execution.recycle(), [0f32; 3]);
            (0..2).for_each(|index| this_run.bind_input(index, Argument::slice(&input).shape(&[rows, 3])).unwrap());
            (0..2).for_each(|index| this_run.bind_output(index, Argument::no_value()).unwrap());
            this_run.bind_output("dot", Argument::slice_mut(&mut dot)).unwrap();
            this_run.run().unwrap();
            execution = this_run.recycle();
            assert_eq!(dot, [rows.pow(3) as f32; 3]);
        }
    };
    thread::scope(|scope| (1..=8).for_each(|number| drop(scope.spawn(move || run(25 * number)))));
}

#[test]
fn the_callers_workspace_is_measured_checked_and_used() {
    let (sum, workspace, mut execution) = (pool(&[0.0; 6]), Memory::anonymous(1 << 20).unwrap(), ready());
    execution.bind_input("b", Argument::slice(&B).shape(&[2, 3]).strides(&[-3, -1])).unwrap();
    execution.bind_output("sum", Argument::region(&sum, 0, 0).shape(&[2, 3]).strides(&[1, 2])).unwrap();
    let size = execution.workspace_size().unwrap();
    assert_eq!(contents(&sum), [0.0; 6]);

    let text = "the workspace: its address must be a multiple of 64, but is 8 past one";
    refused(execution.set_workspace(Argument::region(&workspace, 8, size)), Status::MISALIGNED, text);
    let text = r#"the workspace: its 24 bytes overlap the 24 bytes of output "sum", which start 0 bytes after them"#;
    refused(execution.set_workspace(Argument::region(&sum, 0, 0)), Status::OVERLAP, text);
    execution.set_workspace(Argument::region(&workspace, 0, size - 1)).unwrap();
    let text = format!("insufficient workspace: at least {size} bytes are needed");
    refused(execution.run(), Status::INSUFFICIENT_WORKSPACE, &text);

    execution.set_workspace(Argument::region(&workspace, 0, size)).unwrap();
    execution.run().unwrap();
    assert_eq!(contents(&sum), [61.0, 34.0, 52.0, 25.0, 43.0, 16.0]);
    assert!(contents(&workspace).contains(&60.0));

    execution.set_workspace(Argument::slice_mut::<u8>(&mut [])).unwrap();
    execution.run().unwrap_err();
    execution.set_workspace(Argument::no_value()).unwrap();
    execution.run().unwrap();
}

#[test]
fn binding_and_running_again_allocate_nothing() {
    let (sum, mut execution) = (pool(&[0.0; 6]), pair());
    let mut counts = [0; 5];
    for count in &mut counts {
        execution.clear();
        execution.bind_input("a", Argument::slice(&A).shape(&[2, 3])).unwrap();
        execution.bind_input("b", Argument::slice(&B).shape(&[2, 3]).strides(&[3, 1])).unwrap();
        assert_eq!(execution.output_shape("joined").unwrap(), [4, 3]);
        execution.bind_output("sum", Argument::region(&sum, 0, 0)).unwrap();
        (1..3).for_each(|output| execution.bind_output(output, Argument::no_value()).unwrap());
        execution.set_deadline(Some(Instant::now() + Duration::from_secs(3600)));
        execution.run().unwrap();
        *count = allocations();
    }
    assert_eq!(counts, [counts[0]; 5]);
    assert_eq!(contents(&sum), SUM);
}

#[test]
fn a_repeated_background_run_allocates_on_neither_thread() {
    let theirs = Arc::new(AtomicUsize::new(0));
    let report = Arc::clone(&theirs);
    let (mut execution, _sum) = shared(move |_, _| report.store(allocations(), SeqCst));
    let mut counts = [(0, 0); 4];
    for count in &mut counts {
        let (returned, outcome) = execution.start().wait();
        outcome.unwrap();
        (execution, *count) = (returned, (allocations(), theirs.load(SeqCst)));
    }
    assert_eq!(counts, [counts[0]; 4]);
}
