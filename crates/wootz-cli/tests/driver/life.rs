//! How workers are found, started and ended.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::*;

fn load_error(library: &Path, options: &DriverOptions) -> String {
    Driver::load(library, options).unwrap_err().to_string()
}

/// A shell script as the worker, with the real one as its `$0`.
fn script(text: &str) -> DriverOptions {
    options().program("sh").arguments(["-c", text, WORKER])
}

#[test]
fn the_worker_is_sought_beside_the_program_and_then_on_the_path() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (program, elsewhere) = (folder.path().join("application"), folder.path().join("elsewhere"));
    fs::hard_link(this_program(), &program).unwrap();
    fs::create_dir(&elsewhere).unwrap();
    let find = || play(part(&program, "life::use_the_default_worker").env("PATH", &elsewhere));

    assert!(find().contains("wootz-worker: it is neither beside this program nor on the PATH"));
    for place in [&elsewhere, folder.path()] {
        fs::hard_link(WORKER, place.join("wootz-worker")).unwrap();
        let expected = format!("found {}\n", place.canonicalize().unwrap().join("wootz-worker").display());
        assert!(find().contains(&expected));
    }
}

#[test]
#[ignore = "a part"]
fn use_the_default_worker() {
    match Driver::load(&*REPEAT, &DriverOptions::new()) {
        Ok(driver) => {
            assert_works(&driver);
            println!("found {}", fs::read_link(format!("/proc/{}/exe", the_worker(&driver))).unwrap().display());
        }
        Err(error) => println!("{error}"),
    }
}

#[test]
fn an_application_can_be_its_own_worker() {
    let options = options().program(this_program()).arguments(part_arguments("life::be_a_worker"));
    assert_works(&Driver::load(&*REPEAT, &options).unwrap());
}

#[test]
#[ignore = "a part"]
fn be_a_worker() {
    wootz_runtime::worker_main()
}

#[test]
fn a_program_that_is_no_worker_is_named_with_what_it_did() {
    let message = load_error(&REPEAT, &options().program("/no/such/worker"));
    assert!(message.contains("cannot start the worker /no/such/worker: No such file"), "{message}");
    let message = load_error(&REPEAT, &script("exit 3"));
    assert!(message.contains("worker sh: it ended (exit status: 3) before it answered"), "{message}");
    let message = load_error(&REPEAT, &script("exec sleep 60").start_timeout(Duration::from_millis(50)));
    assert!(message.contains("it did not answer in 50ms"), "{message}");
    assert!(load_error(WORKER.as_ref(), &options()).contains("not a library compiled by wootz"));
}

#[test]
fn the_worker_started_by_hand_explains_itself_and_holds_no_compiler() {
    let output = Command::new(WORKER).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("has to be started by one"));

    let program = fs::read(WORKER).unwrap();
    let program = String::from_utf8_lossy(&program);
    assert!(program.contains("wootz_runtime"));
    assert!(["wootz_graph", "wootz_onnx", "wootz_kernel", "wootz_llvm"].iter().all(|name| !program.contains(name)));
}

#[test]
fn a_new_worker_runs_the_library_that_was_loaded_whatever_its_path_holds_now() {
    let folder = tempfile::tempdir().unwrap();
    let [path, kept] = ["model.so", "kept.so"].map(|name| folder.path().join(name));
    fs::copy(&*REPEAT, &path).unwrap();
    fs::hard_link(&path, &kept).unwrap();
    let driver = load(&path);
    let restart = || {
        signal(the_worker(&driver), Signal::KILL);
        eventually("the end is noticed", || driver.worker_ids().is_empty());
    };
    fs::remove_file(&path).unwrap();
    fs::copy(&*ADD, &path).unwrap();
    restart();
    assert_works(&driver);

    restart();
    fs::copy(&*ADD, &kept).unwrap();
    fs::File::open(&kept).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(failure(repeating(&driver, 1).0.run(), Status::WORKER_ERROR).contains("has been written to"));
}

#[test]
fn a_slow_start_goes_on_past_the_deadline_of_the_run_that_began_it() {
    let driver = Driver::load(&*REPEAT, &script("sleep 0.3; exec \"$0\"")).unwrap();
    signal(the_worker(&driver), Signal::KILL);
    eventually("the end is noticed", || driver.worker_ids().is_empty());
    let (mut execution, y) = repeating(&driver, 1);
    eventually("a run succeeds", || {
        execution.set_deadline(Some(Instant::now() + Duration::from_millis(100)));
        execution.run().map_err(|error| failure(Err::<(), _>(error), Status::DEADLINE_EXCEEDED)).is_ok()
    });
    assert_eq!(floats(&y), [2.0, 4.0]);
}

#[test]
fn a_worker_outlives_the_thread_that_started_it_and_ends_with_its_last_user() {
    let driver = thread::spawn(|| load(&REPEAT)).join().unwrap();
    let ((mut execution, _), worker) = (repeating(&driver, 1), the_worker(&driver));
    execution.run().unwrap();
    eventually("the idle worker sleeps", || state(worker) == Some('S'));
    drop(driver);
    execution.run().unwrap();
    assert!(state(worker).is_some());
    drop(execution);
    assert_eq!(state(worker), None);
}

#[test]
fn no_worker_outlives_a_parent_that_is_killed() {
    let mut parent = part(&this_program(), "life::have_workers_in_every_state").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find_map(|line| Some(line.split_once("workers: ")?.1.to_owned())).unwrap();
    let workers: Vec<u32> = line.split(' ').map(|id| id.parse().unwrap()).collect();
    assert!(workers.len() == 5 && workers.iter().all(|&worker| state(worker).is_some()));
    parent.kill().unwrap();
    parent.wait().unwrap();
    for worker in workers {
        // Whoever adopts an orphan may take its time to reap it.
        eventually(&format!("worker {worker} of {line} ends"), || matches!(state(worker), None | Some('Z')));
    }
}

#[test]
#[ignore = "a part"]
fn have_workers_in_every_state() {
    let folder = tempfile::tempdir().unwrap();
    let [wrapped, starting] = ["wrapped", "starting"].map(|name| folder.path().join(name));
    let id_in = |path: &Path| {
        let read = || fs::read_to_string(path).ok()?.strip_suffix('\n')?.parse::<u32>().ok();
        eventually("the script runs", || read().is_some());
        read().unwrap()
    };
    let [idle, busy, frozen] = [(); 3].map(|()| load(&REPEAT));
    // The worker is the script's child here, and not this program's.
    let under_script = script(&format!("sh -c 'echo $$ >{}; exec \"$0\"' \"$0\"; exit", wrapped.display()));
    let under_script = Driver::load(&*REPEAT, &under_script).unwrap();
    let never_ready = script(&format!("echo $$ >{}; exec sleep 100", starting.display()));
    thread::spawn(move || Driver::load(&*REPEAT, &never_ready));

    let _runs = [&busy, &under_script].map(|driver| endless(driver).start());
    let workers = [the_worker(&idle), the_worker(&busy), the_worker(&frozen), id_in(&wrapped), id_in(&starting)];
    assert_ne!(workers[3], the_worker(&under_script));
    wait_until_busy(workers[1]);
    wait_until_busy(workers[3]);
    freeze(workers[2]);
    drop(folder);
    println!("workers: {}", workers.map(|id| id.to_string()).join(" "));
    thread::sleep(PATIENCE);
}

#[test]
fn a_forked_caller_starts_a_worker_of_its_own() {
    play(&mut part(&this_program(), "life::use_a_driver_on_both_sides_of_a_fork"));
}

#[test]
#[ignore = "a part: other tests' threads may hold locks"]
fn use_a_driver_on_both_sides_of_a_fork() {
    unsafe extern "C" {
        fn fork() -> i32;
        safe fn _exit(status: i32) -> !;
    }
    let driver = load(&REPEAT);
    assert_works(&driver);
    let worker = the_worker(&driver);
    // SAFETY: the other threads are asleep, and hold no lock.
    let Some(child) = Pid::from_raw(unsafe { fork() }) else {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
            assert_works(&driver);
            assert_ne!(the_worker(&driver), worker);
        }));
        _exit(i32::from(outcome.is_err()))
    };
    let (_, status) = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    assert_works(&driver);
    assert_eq!(the_worker(&driver), worker);
}
