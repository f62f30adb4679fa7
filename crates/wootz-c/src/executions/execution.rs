//! `WootzExecution`: an [`Execution`], or its run in the background.
//!
//! Invariant: C cannot get at an execution twice. A call that finds it in use, by another thread, from a callback or
//! by a started run, is refused. Cancelling alone needs no turn.

use super::{
    Place, Result,
    argument::{RawArgument, convert},
    create, free,
    model::Model,
    os_string, produce, refuse, report, required,
};
use std::{
    ffi::{c_char, c_void},
    fmt,
    num::NonZeroUsize,
    ptr::{self, NonNull},
    sync::{Mutex, MutexGuard, TryLockError},
    time::{Duration, Instant},
};
use wootz_abi::Task;
use wootz_runtime::{Canceller, Execution, Key, Running, Status};

const NO_DEADLINE: u64 = u64::MAX;

type Handle<'a> = Option<&'a Shared>;
type ParallelFor = unsafe extern "C" fn(*mut c_void, Task, *mut c_void, u64);

struct Shared {
    canceller: Canceller,
    phase: Mutex<Phase>,
}

/// One of the two is present, unless a panic lost it.
struct Phase {
    idle: Option<Execution<'static>>,
    started: Option<Running>,
}

impl Phase {
    fn of(handle: Handle<'_>) -> Result<MutexGuard<'_, Self>> {
        required(handle, "the execution")?.phase.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse(Status::VALUE_ERROR, "another call is using the execution"),
            TryLockError::Poisoned(_) => refuse(Status::INTERNAL_ERROR, "an internal error has ruined the execution"),
        })
    }
}

fn still_running() -> wootz_runtime::Error {
    refuse(Status::VALUE_ERROR, "the execution's started run has not been waited for")
}

fn not_started() -> wootz_runtime::Error {
    refuse(Status::VALUE_ERROR, "the execution has no started run")
}

fn with_idle<T>(handle: Handle<'_>, body: impl FnOnce(&mut Execution<'static>) -> Result<T>) -> Result<T> {
    body(Phase::of(handle)?.idle.as_mut().ok_or_else(still_running)?)
}

/// An entry that changes a setting, which cannot be refused.
fn set(handle: Handle<'_>, change: impl FnOnce(&mut Execution<'static>)) -> Status {
    report(|| Phase::of(handle)?.idle.as_mut().ok_or_else(still_running).map(change))
}

/// # Safety
/// `name` is null, or a C string that lasts for `'a`.
unsafe fn named<'a>(name: *const c_char) -> Result<Key<'a>> {
    // SAFETY: the caller's promise.
    let name = unsafe { os_string(name, "the name") }?.to_str();
    name.map(Key::Name).ok_or_else(|| refuse(Status::UNKNOWN_ARGUMENT, "the name is not UTF-8"))
}

/// # Safety
/// As for [`convert`].
unsafe fn bind(handle: Handle<'_>, is_input: bool, key: Key<'_>, argument: *const RawArgument) -> Result<()> {
    let noun = if is_input { "input" } else { "output" };
    let operand = fmt::from_fn(|f| match key {
        Key::Name(name) => write!(f, "{noun} {name:?}"),
        Key::Index(index) => write!(f, "{noun} {index}"),
    });
    with_idle(handle, |execution| {
        // SAFETY: the caller's promise.
        let argument = unsafe { convert(argument, operand) }?;
        if is_input { execution.bind_input(key, argument) } else { execution.bind_output(key, argument) }
    })
}

/// Returns the rank.
///
/// # Safety
/// `shape` is null, or has room for `capacity` dimensions.
unsafe fn copy_shape(handle: Handle<'_>, key: Key<'_>, shape: *mut usize, capacity: usize) -> Result<usize> {
    with_idle(handle, |execution| {
        let sizes = execution.output_shape(key)?;
        let rank = sizes.len();
        if rank > capacity {
            let why = format_args!("the output has {rank} dimensions, but there is room for {capacity}");
            return Err(refuse(Status::VALUE_ERROR, why));
        }
        if rank != 0 {
            let shape = required(NonNull::new(shape), "the place for the shape")?;
            // SAFETY: the caller's promise. Every dimension fits an `int64_t`.
            unsafe { shape.as_ptr().copy_from(sizes.as_ptr(), rank) };
        }
        Ok(rank)
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_new(model: Option<&Model>, execution: Place<'_, Option<Box<Shared>>>) -> Status {
    create(execution, || {
        let execution = required(model, "the model")?.execution();
        let canceller = execution.canceller();
        Ok(Shared { canceller, phase: Mutex::new(Phase { idle: Some(execution), started: None }) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_free(execution: Option<Box<Shared>>) {
    free(execution);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_bind_input(handle: Handle<'_>, index: usize, raw: *const RawArgument) -> Status {
    // SAFETY: the header's promise.
    report(|| unsafe { bind(handle, true, Key::Index(index), raw) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_bind_output(handle: Handle<'_>, index: usize, raw: *const RawArgument) -> Status {
    // SAFETY: the header's promise.
    report(|| unsafe { bind(handle, false, Key::Index(index), raw) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_bind_input_named(
    handle: Handle<'_>,
    name: *const c_char,
    raw: *const RawArgument,
) -> Status {
    // SAFETY: the header's promise.
    report(|| unsafe { bind(handle, true, named(name)?, raw) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_bind_output_named(
    handle: Handle<'_>,
    name: *const c_char,
    raw: *const RawArgument,
) -> Status {
    // SAFETY: the header's promise.
    report(|| unsafe { bind(handle, false, named(name)?, raw) })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_allow_padding(handle: Handle<'_>, allowed: i32) -> Status {
    set(handle, |execution| execution.allow_padding(allowed != 0))
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_clear(handle: Handle<'_>) -> Status {
    set(handle, Execution::clear)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_output_shape(
    handle: Handle<'_>,
    index: usize,
    shape: *mut usize,
    capacity: usize,
    rank: Place<'_, usize>,
) -> Status {
    // SAFETY: the header's promise.
    produce(rank, || unsafe { copy_shape(handle, Key::Index(index), shape, capacity) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_output_shape_named(
    handle: Handle<'_>,
    name: *const c_char,
    shape: *mut usize,
    capacity: usize,
    rank: Place<'_, usize>,
) -> Status {
    // SAFETY: the header's promise.
    produce(rank, || unsafe { copy_shape(handle, named(name)?, shape, capacity) })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_set_deadline(handle: Handle<'_>, nanoseconds: u64) -> Status {
    let deadline = || Instant::now().checked_add(Duration::from_nanos(nanoseconds));
    set(handle, |execution| execution.set_deadline(if nanoseconds == NO_DEADLINE { None } else { deadline() }))
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_set_threads(handle: Handle<'_>, threads: Option<NonZeroUsize>) -> Status {
    set(handle, |execution| execution.set_threads(threads))
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_workspace_size(handle: Handle<'_>, bytes: Place<'_, u64>) -> Status {
    produce(bytes, || with_idle(handle, Execution::workspace_size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_set_workspace(handle: Handle<'_>, raw: *const RawArgument) -> Status {
    // SAFETY: the header's promise.
    report(|| with_idle(handle, |execution| execution.set_workspace(unsafe { convert(raw, "the workspace") }?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_execution_set_parallel_for(
    handle: Handle<'_>,
    parallel_for: Option<ParallelFor>,
    user: *mut c_void,
) -> Status {
    /// # Safety
    /// `data` points to a reference to the task.
    unsafe extern "C" fn call(data: *mut c_void, index: u64) {
        // SAFETY: the caller's promise.
        unsafe { (*data.cast::<&(dyn Fn(usize) + Sync)>())(index as usize) }
    }

    report(|| {
        // As an address it can go to the thread of a started run, which the header allows for.
        let (parallel_for, user) = (required(parallel_for, "the parallel-for")?, user.expose_provenance());
        with_idle(handle, |execution| {
            execution.set_parallel_for(move |count, task| {
                let (user, data) = (ptr::with_exposed_provenance_mut(user), (&raw const task).cast_mut().cast());
                // SAFETY: the header's promise: it returns only when its calls have.
                unsafe { parallel_for(user, call, data, count as u64) }
            })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_run(handle: Handle<'_>) -> Status {
    report(|| with_idle(handle, Execution::run))
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_start(handle: Handle<'_>) -> Status {
    report(|| {
        let mut phase = Phase::of(handle)?;
        phase.started = Some(phase.idle.take().ok_or_else(still_running)?.start());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_is_done(handle: Handle<'_>, is_done: Place<'_, i32>) -> Status {
    produce(is_done, || Ok(Phase::of(handle)?.started.as_ref().ok_or_else(not_started)?.is_done().into()))
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_wait(handle: Handle<'_>) -> Status {
    report(|| {
        let mut phase = Phase::of(handle)?;
        let (execution, outcome) = phase.started.take().ok_or_else(not_started)?.wait();
        phase.idle = Some(execution);
        outcome
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_execution_cancel(handle: Handle<'_>) -> Status {
    report(|| required(handle, "the execution").map(|shared| shared.canceller.cancel()))
}
