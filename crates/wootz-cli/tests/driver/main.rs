//! The driver, against the real `wootz-worker`.
//!
//! An ignored test here is a part that another test has this program play in a process of its own.

mod failures;
mod from_data;
#[path = "../../../wootz/tests/executions/guarded.rs"]
mod guarded;
mod life;
mod protocol;
mod running;
mod sifting;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use wootz_onnx::testing::{Model, int, to};
use wootz_runtime::{Argument, DType, Driver, DriverOptions, Error, Execution, Memory, Status};

const WORKER: &str = env!("CARGO_BIN_EXE_wootz-worker");
/// Longer than anything here should take on the busiest machine.
const PATIENCE: Duration = Duration::from_secs(30);
/// A size of `work` at which a run takes 10^12 operations, so that it ends only by being stopped.
const LONG: usize = 1280;

/// `sum = x + y` and `joined = Concat(x, y)`, where `x` and `y` are matrices.
fn add() -> Model {
    Model::new(17)
        .input("x", DType::F32, "rows, columns")
        .input("y", DType::F32, "rows, columns")
        .node("Add", "x, y", "sum", [])
        .node("Concat", "x, y", "joined", [int("axis", 0)])
        .output("sum, joined")
}

/// `y = x * (1 + steps)`, after 250 products of `work`, a matrix of zeros whose size sets how long a run takes.
fn repeat() -> Model {
    let mut model = Model::new(17)
        .input("steps", DType::I64, "")
        .input("x", DType::F32, "n")
        .input("work", DType::F32, "m, m")
        .node("Identity", "work", "power0", []);
    for power in 0..250 {
        model = model.node("MatMul", &format!("power{power}, work"), &format!("power{}", power + 1), []);
    }
    model
        .node("ReduceSum", "power250", "zero", [int("keepdims", 0)])
        .node("Cast", "steps", "count", [to(DType::F32)])
        .node("Add", "count, zero", "factor", [])
        .node("Mul", "x, factor", "added", [])
        .node("Add", "x, added", "y", [])
        .output("y")
}

static ADD: LazyLock<PathBuf> = LazyLock::new(|| compile("add", &add()));
static REPEAT: LazyLock<PathBuf> = LazyLock::new(|| compile("repeat", &repeat()));

fn compile(name: &str, model: &Model) -> PathBuf {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("driver-{name}.so"));
    if env::var_os("WOOTZ_TEST_PART").is_none() {
        let folder = tempfile::tempdir().unwrap();
        model.save(&folder.path().join("model.onnx"));
        wootz::compile(folder.path().join("model.onnx"), &library, &wootz::Options::new()).unwrap();
    }
    library
}

/// The arguments that make this program play one part.
fn part_arguments(name: &str) -> [&str; 4] {
    ["--exact", name, "--ignored", "--nocapture"]
}

/// This program, playing one part with the `REPEAT` that is compiled already.
fn part(program: &Path, name: &str) -> Command {
    LazyLock::force(&REPEAT);
    let mut command = Command::new(program);
    command.args(part_arguments(name)).env("WOOTZ_TEST_PART", name);
    command
}

fn this_program() -> PathBuf {
    env::current_exe().unwrap()
}

/// Plays a part to its end, and returns what it printed.
fn play(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
    text
}

/// With so long a grace, only a test that asks for it sees a worker killed for being slow.
fn options() -> DriverOptions {
    DriverOptions::new().program(WORKER).grace(PATIENCE)
}

fn load(library: &Path) -> Driver {
    Driver::load(library, &options()).unwrap()
}

fn the_worker(driver: &Driver) -> u32 {
    let ids = driver.worker_ids();
    assert_eq!(ids.len(), 1, "{ids:?}");
    ids[0]
}

fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

/// The letter that `ps` shows, unless the process is gone.
fn state(process: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{process}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// Stops a worker in its tracks, which is the worst that a hang can be.
fn freeze(process: u32) {
    signal(process, Signal::STOP);
    eventually("the worker stops", || state(process) == Some('T'));
}

/// How many of a process's mappings have `name` in theirs.
fn mappings(process: u32, name: &str) -> usize {
    fs::read_to_string(format!("/proc/{process}/maps")).unwrap().lines().filter(|line| line.contains(name)).count()
}

#[track_caller]
fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
fn failure<T: std::fmt::Debug>(outcome: Result<T, Error>, expected: Status) -> String {
    match outcome {
        Err(Error::Run { status, message }) if status == expected => message,
        other => panic!("expected {expected:?}, but got {other:?}"),
    }
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn pool_of(bytes: &[u8]) -> Memory {
    let pool = Memory::anonymous(bytes.len() as u64).unwrap();
    pool.write(0, bytes).unwrap();
    pool
}

fn floats(pool: &Memory) -> Vec<f32> {
    let mut bytes = vec![0; pool.len() as usize];
    pool.read(0, &mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect()
}

/// An execution of `REPEAT` on `[1, 2]`, and the pool that receives its result.
fn repeating(driver: &Driver, steps: i64) -> (Execution<'static>, Memory) {
    let (mut execution, y) = (driver.execution(), Memory::anonymous(8).unwrap());
    execution.bind_input("steps", Argument::region(&pool_of(&steps.to_ne_bytes()), 0, 0)).unwrap();
    execution.bind_input("x", Argument::region(&pool_of(&bytes(&[1.0, 2.0])), 0, 0).shape(&[2])).unwrap();
    execution.bind_input("work", Argument::slice(&[0f32]).shape(&[1, 1])).unwrap();
    execution.bind_output("y", Argument::region(&y, 0, 0)).unwrap();
    (execution, y)
}

/// An execution of `REPEAT` that keeps one core busy for many seconds.
fn endless(driver: &Driver) -> Execution<'static> {
    let ((mut execution, _), work) = (repeating(driver, 1), Memory::anonymous((4 * LONG * LONG) as u64).unwrap());
    execution.bind_input("work", Argument::region(&work, 0, 0).shape(&[LONG, LONG])).unwrap();
    execution.set_threads(1.try_into().ok());
    execution
}

#[track_caller]
fn assert_works(driver: &Driver) {
    let (mut execution, y) = repeating(driver, 2);
    execution.run().unwrap();
    assert_eq!(floats(&y), [3.0, 6.0]);
}

/// Waits until a worker has spent 30 ms more of the processor's time, which only a run makes it do.
fn wait_until_busy(process: u32) {
    let before = ticks(process);
    eventually("the run is under way", || ticks(process) >= before + 3);
}

/// The hundredths of a second that a process has spent in its own code.
fn ticks(process: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap().parse().unwrap()
}
