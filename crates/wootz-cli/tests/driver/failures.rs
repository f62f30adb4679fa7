//! Whatever becomes of a worker, the caller gets an error, and the next run works.

use std::{
    fs::{self, File},
    num::NonZeroUsize,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use wootz_runtime::Access;

use crate::*;

fn soon() -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(30))
}

#[test]
fn a_worker_killed_during_a_run_fails_that_run_alone() {
    let driver = Driver::load(&*REPEAT, &options().workers(NonZeroUsize::new(2).unwrap())).unwrap();
    let (first, doomed) = (the_worker(&driver), endless(&driver).start());
    wait_until_busy(first);
    let bystander = endless(&driver).start();
    eventually("a second worker starts", || driver.worker_ids().len() == 2);
    signal(first, Signal::KILL);
    let message = failure(doomed.wait().1, Status::WORKER_ERROR);
    assert_eq!(message, "the worker process ended (signal: 9 (SIGKILL))");
    assert_works(&driver);
    assert!(state(first).is_none() && !bystander.is_done());
}

#[test]
fn a_worker_killed_between_runs_is_replaced_without_an_error() {
    let driver = load(&REPEAT);
    let ((mut execution, y), first) = (repeating(&driver, 3), the_worker(&driver));
    execution.run().unwrap();
    signal(first, Signal::KILL);
    eventually("the end is noticed", || driver.worker_ids().is_empty());
    y.write(0, &[0; 8]).unwrap();
    execution.run().unwrap();
    assert!(floats(&y) == [4.0, 8.0] && the_worker(&driver) != first);
}

#[test]
fn a_deadline_or_a_cancellation_stops_a_run_and_keeps_its_worker() {
    let driver = load(&REPEAT);
    let (mut execution, worker) = (endless(&driver), the_worker(&driver));
    execution.set_deadline(soon());
    failure(execution.run(), Status::DEADLINE_EXCEEDED);
    execution.set_deadline(None);
    let running = execution.start();
    wait_until_busy(worker);
    running.cancel();
    failure(running.wait().1, Status::CANCELLED);
    assert_works(&driver);
    assert_eq!(the_worker(&driver), worker);
}

#[test]
fn a_run_that_waits_its_turn_keeps_its_deadline() {
    let driver = load(&REPEAT);
    let (worker, first) = (the_worker(&driver), endless(&driver).start());
    wait_until_busy(worker);
    let (mut waiting, _) = repeating(&driver, 1);
    waiting.set_deadline(soon());
    failure(waiting.run(), Status::DEADLINE_EXCEEDED);
    assert!(!first.is_done());
    drop(first);
    assert_works(&driver);
    assert_eq!(the_worker(&driver), worker);
}

#[test]
fn a_worker_that_hangs_past_a_deadline_or_a_cancellation_is_killed() {
    let driver = Driver::load(&*REPEAT, &options().grace(Duration::from_millis(20))).unwrap();
    let (mut execution, worker) = (endless(&driver), the_worker(&driver));
    freeze(worker);
    // A deadline that passes before the run has reached the worker kills nothing.
    assert!((0..10).any(|attempt| {
        execution.set_deadline(Some(Instant::now() + Duration::from_millis(50 << attempt)));
        failure(execution.run(), Status::DEADLINE_EXCEEDED).contains("the worker was killed")
    }));
    assert_eq!(state(worker), None);
    assert_works(&driver);

    let (worker, running) = (the_worker(&driver), endless(&driver).start());
    wait_until_busy(worker);
    freeze(worker);
    running.cancel();
    assert!(failure(running.wait().1, Status::CANCELLED).contains("the worker was killed"));
    assert_eq!(state(worker), None);
    assert_works(&driver);
}

#[test]
fn asking_a_hung_worker_for_shapes_ends_after_a_deadline_or_a_cancellation() {
    for is_cancelled in [false, true] {
        // The shortest limit within which this machine starts a worker.
        let options =
            |attempt: u32| options().grace(Duration::ZERO).start_timeout(Duration::from_millis(100 << attempt));
        let driver = (0..9).find_map(|attempt| Driver::load(&*REPEAT, &options(attempt)).ok()).unwrap();
        let (mut execution, _) = repeating(&driver, 1);
        if is_cancelled {
            execution.canceller().cancel();
        } else {
            execution.set_deadline(Some(Instant::now()));
        }
        freeze(the_worker(&driver));
        let asking = thread::spawn(move || execution.output_shape("y").map(drop));
        eventually("the question is given up", || asking.is_finished());
        let message = failure(asking.join().unwrap(), Status::DEADLINE_EXCEEDED);
        assert!(message.starts_with("no worker gave the outputs' shapes within"), "{message}");
    }
}

/// A pool of zeros, with its file.
fn file_pool(length: u64) -> (File, Memory) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(length).unwrap();
    // SAFETY: the file is truncated only while no run in this process, and no read or write, uses it.
    let pool = unsafe { Memory::from_fd(file.try_clone().unwrap().into(), 0, 0, Access::Writable) };
    (file, pool.unwrap())
}

#[test]
fn a_pool_truncated_before_a_run_is_an_error_that_names_it() {
    let driver = load(&REPEAT);
    // The second cut is within a page, where reading raises no signal.
    for (is_mapped, length) in [(false, 0), (true, 0), (true, 16_380)] {
        let ((file, pool), (mut execution, _)) = (file_pool(16_384), repeating(&driver, 1));
        execution.bind_input("x", Argument::region(&pool, 16_376, 8).shape(&[2])).unwrap();
        if is_mapped {
            execution.run().unwrap();
        }
        let worker = the_worker(&driver);
        file.set_len(length).unwrap();
        let message = failure(execution.run(), Status::POOL_ERROR);
        assert!(message.starts_with("input \"x\"") && message.contains(&format!("to {length} bytes")), "{message}");
        assert_works(&driver);
        assert_ne!(the_worker(&driver), worker);
    }
}

#[test]
fn a_pool_truncated_during_a_run_costs_only_the_worker() {
    let driver = load(&REPEAT);
    let whole = (4 * LONG * LONG) as u64;
    for length in [0, whole - 4] {
        let ((file, pool), mut execution) = (file_pool(whole), endless(&driver));
        execution.bind_input("work", Argument::region(&pool, 0, 0).shape(&[LONG, LONG])).unwrap();
        let (worker, running) = (the_worker(&driver), execution.start());
        wait_until_busy(worker);
        file.set_len(length).unwrap();
        if length > 0 {
            running.cancel(); // No signal ends this one, and it must still be reported.
        }
        assert!(failure(running.wait().1, Status::POOL_ERROR).contains("truncated"));
        assert_works(&driver);
        assert_eq!(state(worker), None);
    }
}

#[test]
fn two_hundred_kills_give_no_wrong_result_hang_or_leak() {
    play(&mut part(&this_program(), "failures::suffer_two_hundred_kills"));
}

/// The descriptors, threads, shared mappings and children, dead or alive, that this process has.
fn resources() -> [usize; 4] {
    let list = |name| fs::read_dir(Path::new("/proc").join(name)).unwrap().map(|entry| entry.unwrap().path());
    let own_id = std::process::id().to_string();
    let is_child = |process: &PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.split(' ').nth(1) == Some(&own_id))
    };
    let children = list("").filter(is_child).count();
    [list("self/fd").count(), list("self/task").count(), mappings(std::process::id(), "memfd:"), children]
}

#[test]
#[ignore = "a part: it counts descriptors, so it needs a process to itself"]
fn suffer_two_hundred_kills() {
    let before = resources();
    let driver = load(&REPEAT);
    let (is_over, successes) = (AtomicBool::new(false), AtomicU32::new(0));
    let mut failures = 0;
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut random, mut victim) = (fastrand::Rng::with_seed(1), 0);
            for _ in 0..200 {
                let is_new = |id: &&u32| **id != victim;
                let mut next = None;
                eventually("a new worker starts", || {
                    next = driver.worker_ids().iter().find(is_new).copied();
                    next.is_some()
                });
                victim = next.unwrap();
                // One in three is struck while it starts, and the rest once they have finished a run.
                let (seen, waits) = (successes.load(Relaxed), random.u32(0..3) > 0);
                eventually("a run succeeds", || !waits || successes.load(Relaxed) > seen);
                thread::sleep(Duration::from_micros(random.u64(0..2000)));
                signal(victim, Signal::KILL);
            }
            eventually("the last one is gone", || !driver.worker_ids().contains(&victim));
            is_over.store(true, Relaxed);
        });
        let (mut random, started) = (fastrand::Rng::with_seed(2), Instant::now());
        while !is_over.load(Relaxed) {
            assert!(started.elapsed() < 4 * PATIENCE, "the kills never ended");
            let (steps, count) = ([random.i64(0..200)], random.usize(1..500));
            let x: Vec<f32> = (0..count).map(|_| f32::from(random.u8(1..))).collect();
            let (x_pool, y_pool, mut y) = (pool_of(&bytes(&x)), pool_of(&vec![0; 4 * count]), vec![0.0f32; count]);
            let [x_is_pooled, y_is_pooled] = [random.bool(), random.bool()];
            let (mut execution, size) = (driver.execution(), random.usize(1..=16));
            execution.bind_input("work", Argument::slice(&[0f32; 256][..size * size]).shape(&[size, size])).unwrap();
            execution.set_deadline(Some(Instant::now() + PATIENCE));
            execution.bind_input("steps", Argument::slice(&steps)).unwrap();
            let input = if x_is_pooled { Argument::region(&x_pool, 0, 0) } else { Argument::slice(&x) };
            execution.bind_input("x", input.shape(&[count])).unwrap();
            let output = if y_is_pooled { Argument::region(&y_pool, 0, 0) } else { Argument::slice_mut(&mut y) };
            execution.bind_output("y", output).unwrap();
            let outcome = execution.run();
            drop(execution);
            if outcome.is_ok() {
                let expected: Vec<f32> = x.iter().map(|x| x * (steps[0] + 1) as f32).collect();
                assert_eq!(if y_is_pooled { floats(&y_pool) } else { y }, expected);
                successes.fetch_add(1, Relaxed);
            } else {
                failure(outcome, Status::WORKER_ERROR);
                failures += 1;
            }
        }
    });
    assert!((1..=200).contains(&failures), "{failures} runs failed");
    assert_works(&driver);
    drop(driver);
    // A thread that has been joined can stay listed for a moment.
    eventually(&format!("the resources are {before:?} again"), || resources() == before);
}
