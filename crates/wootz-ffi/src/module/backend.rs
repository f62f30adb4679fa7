//! The services that TVM's kernels call through pointers which their host fills in: memory and threads.

use super::imports;
use crate::{DLDevice, Error, dynamic::Handle};
use std::{
    env,
    ffi::{c_int, c_void},
    num::NonZeroUsize,
    ptr,
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicI32, AtomicPtr, Ordering},
    },
    thread,
};
use wootz_abi::{ALIGNMENT, MAX_THREADS};

unsafe extern "C" {
    safe fn aligned_alloc(alignment: usize, bytes: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
}

/// What belongs in the slot of that name.
pub fn service(slot: &str) -> Option<*const c_void> {
    match slot.strip_prefix("__")? {
        "TVMBackendAllocWorkspace" => Some(allocate as _),
        "TVMBackendFreeWorkspace" => Some(release as _),
        "TVMBackendParallelLaunch" => Some(launch as _),
        other => imports::function(other),
    }
}

/// A slot that TVM's own runtime has filled is left alone, since a kernel may be running.
pub fn fill_slots(library: &Handle, slots: &[String]) {
    for (slot, service) in slots.iter().filter_map(|name| library.symbol(name).zip(service(name))) {
        // SAFETY: a slot is a writable, aligned pointer in a library that stays loaded.
        let slot = unsafe { AtomicPtr::<c_void>::from_ptr(slot.as_ptr().cast()) };
        let _was_empty =
            slot.compare_exchange(ptr::null_mut(), service.cast_mut(), Ordering::AcqRel, Ordering::Acquire);
    }
}

extern "C" fn allocate(device_type: c_int, _device_id: c_int, bytes: u64, _code: c_int, _bits: c_int) -> *mut c_void {
    let rounded = (bytes as usize).max(1).checked_next_multiple_of(ALIGNMENT);
    let on_cpu = rounded.filter(|_| device_type == DLDevice::CPU.device_type);
    let memory = on_cpu.map_or(ptr::null_mut(), |bytes| aligned_alloc(ALIGNMENT, bytes));
    if memory.is_null() {
        Error::new("MemoryError", format_args!("cannot allocate {bytes} bytes on device type {device_type}")).raise();
    }
    memory
}

unsafe extern "C" fn release(_device_type: c_int, _device_id: c_int, memory: *mut c_void) -> c_int {
    // SAFETY: the kernel gives back what `allocate` gave it.
    unsafe { free(memory) };
    0
}

/// `TVMParallelGroupEnv`. There is no barrier, so the tasks need not run at the same time.
#[repr(C)]
struct Group {
    barrier: usize,
    tasks: i32,
}

type Task = unsafe extern "C" fn(c_int, &Group, usize) -> c_int;

fn thread_count() -> i32 {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let setting = env::var("WOOTZ_NUM_THREADS").ok().and_then(|text| text.trim().parse::<NonZeroUsize>().ok());
        setting.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    });
    (*COUNT).min(MAX_THREADS) as i32
}

/// Runs `tasks` tasks, or one for each thread if that is 0. An error on any thread is raised on the caller's.
unsafe extern "C" fn launch(task: Task, data: usize, tasks: c_int) -> c_int {
    let group = Group { barrier: 0, tasks: if tasks > 0 { tasks } else { thread_count() } };
    let (next, failure) = (AtomicI32::new(0), OnceLock::new());
    let work = || {
        while let Ok(index) =
            next.try_update(Ordering::Relaxed, Ordering::Relaxed, |at| (at < group.tasks).then(|| at + 1))
        {
            // SAFETY: the kernel vouches for its task, and waits for us.
            let status = unsafe { task(index, &group, data) };
            if status != 0 {
                let _first = failure.set(crate::raised::failure(status));
            }
        }
    };
    Error::guard(|| {
        thread::scope(|scope| {
            // If the system refuses a thread, the others do its share.
            (1..group.tasks.min(thread_count())).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        failure.get().cloned().map_or(Ok(()), Err)
    })
}
