//! `wootz_launch`: ranges, scratch memory, stealing, cancelling and the floating-point mode.

use crate::models::{Loaded, Model, Plan};
use std::{
    collections::HashMap,
    ffi::c_void,
    hint::black_box,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicI64, AtomicU32, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, ThreadId},
    time::{Duration, Instant},
};
use wootz_abi::{Context, Status, Task};

fn with_threads(threads: u64) -> Context {
    Context { threads, ..Context::default() }
}

/// A host's parallel-for, which starts a thread for each task.
unsafe extern "C" fn spawn_each(_: *mut c_void, task: Task, data: *mut c_void, count: u64) {
    let data = data as usize;
    // SAFETY: each index is run once, and all end before this returns.
    thread::scope(|scope| (0..count).for_each(|index| drop(scope.spawn(move || unsafe { task(data as _, index) }))));
}

fn wait_for(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "the other threads never came");
        thread::yield_now();
    }
}

/// Runs a launch, checks what every launch promises, and returns the ranges in order.
fn ranges(library: &Loaded, context: &Context, plan: Plan) -> Vec<Range<i64>> {
    let seen = Mutex::new(Vec::new());
    let record = |range, scratch| seen.lock().unwrap().push((range, scratch, thread::current().id()));
    let report = library.probe(context, plan, &record).unwrap();
    assert_eq!(report.threads as u64, context.threads);
    let mut seen = seen.into_inner().unwrap();
    seen.sort_by_key(|(range, ..)| range.start);
    let (mut end, mut owners) = (0, HashMap::<usize, ThreadId>::new());
    for (range, scratch, thread) in &seen {
        assert!(range.start == end && range.end > end, "{seen:?}");
        end = range.end;
        assert!(scratch.is_multiple_of(64) && *scratch >= report.workspace + plan.workspace_bytes as usize);
        assert_eq!(owners.entry(*scratch).or_insert(*thread), thread);
    }
    assert_eq!(end, plan.items);
    assert!(owners.len() <= report.threads);
    assert!(owners.keys().all(|a| owners.keys().all(|b| a == b || a.abs_diff(*b) >= plan.scratch_bytes as usize)));
    seen.into_iter().map(|(range, ..)| range).collect()
}

#[test]
fn ranges_cover_the_items_once_for_any_thread_count() {
    let library = Model::probe().load();
    for threads in [5, 2, 1, 3, 8, 2] {
        for items in [0, 1, 2, 3, 7, 1000, (1 << 26) - 1, 1 << 26, (1 << 40) + 1, i64::MAX] {
            for parallel_for in [None, Some(spawn_each as _)] {
                ranges(&library, &Context { parallel_for, ..with_threads(threads) }, Plan::parallel(items));
            }
        }
    }
}

#[test]
fn small_work_and_one_thread_get_one_range() {
    let library = Model::probe().load();
    assert_eq!(ranges(&library, &with_threads(4), Plan { cycles: 9_999, ..Plan::parallel(100) }).len(), 1);
    assert_eq!(ranges(&library, &with_threads(1), Plan::parallel(100)).len(), 1);
    assert!(ranges(&library, &with_threads(4), Plan { cycles: 10_000, ..Plan::parallel(100) }).len() >= 4);
}

#[test]
fn each_thread_starts_on_its_own_share_even_after_sleeping() {
    let library = Model::probe().load();
    for _ in 0..3 {
        let starts = Mutex::new(HashMap::new());
        let kernel = |range: Range<i64>, scratch| {
            starts.lock().unwrap().entry(scratch).or_insert(range.start);
            wait_for(|| starts.lock().unwrap().len() == 3);
        };
        library.probe(&with_threads(3), Plan::parallel(100), &kernel).unwrap();
        let mut starts = Vec::from_iter(starts.into_inner().unwrap());
        starts.sort();
        assert_eq!(Vec::from_iter(starts.iter().map(|start| start.1)), [0, 33, 66]);
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_rest_of_a_stalled_threads_share_is_stolen() {
    let (library, done) = (Model::probe().load(), AtomicI64::new(0));
    let kernel = |range: Range<i64>, _| {
        done.fetch_add(range.end - range.start, SeqCst);
        if range.start == 0 {
            assert!(range.end < 500);
            wait_for(|| done.load(SeqCst) == 1000);
        }
    };
    library.probe(&with_threads(2), Plan::parallel(1000), &kernel).unwrap();
}

#[test]
fn concurrent_callers_with_changing_thread_counts_all_finish_rightly() {
    let library = Model::probe().load();
    thread::scope(|scope| {
        for caller in 0..3 {
            let library = &library;
            scope.spawn(move || {
                for round in 0..2000 {
                    ranges(library, &with_threads(2 + (round + caller) % 3), Plan::parallel(2 + round as i64 % 40));
                }
            });
        }
    });
}

#[test]
fn a_call_inside_a_running_one_has_its_own_workspace() {
    let (library, inner) = (Model::probe().load(), AtomicUsize::new(0));
    let kernel =
        |_, _| inner.store(library.probe(&with_threads(2), Plan::parallel(9), &|_, _| {}).unwrap().workspace, SeqCst);
    let outer = library.probe(&with_threads(2), Plan::parallel(2), &kernel).unwrap().workspace;
    assert!(inner.load(SeqCst) != 0 && outer.abs_diff(inner.load(SeqCst)) >= 1000);
}

#[test]
fn cancelling_stops_a_launch_and_the_next_run_works() {
    let (library, flag, done) = (Model::probe().load(), AtomicU32::new(0), AtomicI64::new(0));
    let context = Context { cancel: &flag, ..with_threads(2) };
    let kernel = |range: Range<i64>, _| {
        flag.store(1, SeqCst);
        done.fetch_add(range.end - range.start, SeqCst);
    };
    assert_eq!(library.probe(&context, Plan::parallel(1000), &kernel), Err(Status::CANCELLED));
    assert!(done.load(SeqCst) <= 500);
    assert_eq!(library.probe(&context, Plan::parallel(1), &|_, _| unreachable!()), Err(Status::CANCELLED));
    assert_eq!(library.last_error(), "the run was cancelled");
    flag.store(0, SeqCst);
    ranges(&library, &context, Plan::parallel(1000));
}

#[test]
fn every_task_flushes_subnormals_unless_math_is_strict() {
    let flushes = || (black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits() == 0;
    for strict_math in [false, true] {
        let mut model = Model::probe();
        model.descriptor.strict_math = strict_math;
        let library = model.load();
        for (threads, parallel_for) in [(1, None), (3, None), (3, Some(spawn_each as _))] {
            let modes = Mutex::new(HashMap::new());
            let kernel = |_, scratch| {
                modes.lock().unwrap().insert(scratch, flushes());
                wait_for(|| modes.lock().unwrap().len() == threads as usize);
            };
            library.probe(&Context { parallel_for, ..with_threads(threads) }, Plan::parallel(30), &kernel).unwrap();
            assert!(modes.into_inner().unwrap().values().all(|&flushed| flushed != strict_math));
            assert!(!flushes());
        }
    }
}
