//! The interface between generated code and support code. None of it is exported from the library.
//!
//! Generated code defines a `cpu::Graph`, and calls the functions here, in `growth.rs` and in `external.rs` with the
//! `call` that it was given. A function that fails has recorded why. Only `wootz_fail`, `wootz_fence`,
//! `wootz_threads` and `wootz_sort` may be called from inside a kernel.

use crate::{
    HOSTED,
    call::Call,
    failure::{Result, fail},
    pool::{self, Job, MAX_UNITS},
    sys,
};
use core::{
    ffi::c_void,
    fmt,
    mem::MaybeUninit,
    ops::Range,
    ptr,
    sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed},
};
use wootz_abi::{
    Status,
    descriptor::{DescriptorView, FailureKind},
};

/// A launch that costs less is not worth sharing.
const PARALLEL_CYCLES: i64 = 10_000;
/// A piece of a launch that costs less is not worth claiming.
const CLAIM_CYCLES: u64 = 4_000;
/// Further threads are never told their previous item, which keeps a launch's stack frame within a page.
const REMEMBERED_THREADS: usize = 256;
/// Keeps threads' scratch memory out of each other's pairs of cache lines.
const SCRATCH_SPACING: usize = 128;

/// `(arguments, begin, end, scratch, previous)`. `previous` is the last item of this launch that was computed with this
/// scratch memory, or -1, which lets a kernel reuse what it left there.
type Kernel = unsafe extern "C" fn(*const c_void, i64, i64, *mut u8, i64);

unsafe extern "C" {
    static wootz_descriptor: u8;
}

pub fn descriptor() -> DescriptorView<'static> {
    // SAFETY: wootz-llvm puts this symbol at the start of the encoded descriptor, in read-only memory.
    unsafe { DescriptorView::from_raw(&raw const wootz_descriptor) }
}

/// Sets the floating-point mode that generated code runs in, and returns the previous one.
pub fn enter_float_mode() -> u64 {
    sys::wootz_enter_float_mode(u32::from(!descriptor().strict_math()))
}

/// Memory for output `index`, or null. It is called once for each output. The memory is contiguous and overlaps nothing
/// else, except that a cache has its gap, and has its input's address if their elements coincide.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_output(call: &Call<'_>, index: i64, shape: *const i64) -> *mut u8 {
    // SAFETY: generated code passes the output's dimensions.
    unsafe { call.output(index as usize, shape) }.unwrap_or(ptr::null_mut())
}

/// Returns `bytes` of memory, or null, and reserves `scratch_bytes` for each thread. All are aligned to 64 bytes.
/// It is called once, before any data is touched, and after `wootz_output` for each output whose shape follows from
/// the inputs' shapes.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
extern "C" fn wootz_workspace(call: &Call<'_>, bytes: i64, scratch_bytes: i64) -> *mut u8 {
    let (bytes, stride) = (spaced(bytes as usize), spaced(scratch_bytes as usize));
    let total = stride.saturating_mul(call.threads).saturating_add(bytes);
    if call.only_measures {
        call.memory.count(total);
        cancelled(call);
        return ptr::null_mut();
    }
    let Ok(start) = call.memory.take_workspace(total) else { return ptr::null_mut() };
    call.has_begun.set(true);
    call.scratch.set((start.wrapping_add(bytes), stride));
    start
}

/// For the compiler's checking mode alone. The allocator gets `address` in place of an output's index, and returns
/// where those `bytes` are to be instead. The first `keep` of them move there.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_fence(call: &Call<'_>, address: *mut u8, bytes: i64, keep: i64) -> *mut u8 {
    let Some(allocate) = call.context.allocate else { return address };
    // SAFETY: the host of a checking library expects this from any thread, and returns room for `bytes`.
    unsafe {
        let moved = allocate(call.context.user, address.expose_provenance() as u64, bytes as u64).cast::<u8>();
        moved.copy_from(address, keep as usize);
        moved
    }
}

pub fn spaced(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(SCRATCH_SPACING).unwrap_or(usize::MAX)
}

/// Returns nonzero if the call was cancelled. Each iteration of a loop asks, since it may launch nothing.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
extern "C" fn wootz_poll(call: &Call<'_>) -> i32 {
    if poll_cancel(call).is_ok() { 0 } else { -1 }
}

/// How many threads this call may use.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
extern "C" fn wootz_threads(call: &Call<'_>) -> i64 {
    call.threads as i64
}

/// Records one of the descriptor's messages, with `values` between its pieces.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_fail(call: &Call<'_>, message: i64, values: *const i64) {
    let Some(message) = descriptor().message(message as usize) else {
        fail!(call.failure, INTERNAL_ERROR, "internal error: there is no message {message}");
        return;
    };
    let text = fmt::from_fn(|f| {
        message.pieces().enumerate().try_for_each(|(index, piece)| match index {
            0 => f.write_str(piece),
            // SAFETY: generated code passes one value for each piece after the first.
            _ => write!(f, "{}{piece}", unsafe { values.add(index - 1).read() }),
        })
    });
    let status = match message.kind() {
        FailureKind::ValueError => Status::VALUE_ERROR,
        FailureKind::IndexError => Status::INDEX_ERROR,
    };
    call.failure.record(status, format_args!("{text}"));
}

/// Runs `kernel` over disjoint, non-empty ranges that cover `0..items`. `cycles` estimates their cost on one thread.
/// Returns nonzero if the call was cancelled, or a kernel called `wootz_fail`.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_launch(
    call: &Call<'_>,
    kernel: Kernel,
    arguments: *const c_void,
    items: i64,
    cycles: i64,
) -> i32 {
    // SAFETY: the context's owner vouches for the flag.
    let cancel = unsafe { call.context.cancel.as_ref() };
    if poll(call, cancel).is_err() {
        return -1;
    }
    let (scratch, stride) = call.scratch.get();
    if items > 1 && call.threads > 1 && cycles >= PARALLEL_CYCLES {
        let items = items as u64;
        let items_per_unit = items.div_ceil(MAX_UNITS);
        let units = items.div_ceil(items_per_unit);
        let mut room = [const { MaybeUninit::uninit() }; REMEMBERED_THREADS];
        let previous = &mut room[..call.threads.min(REMEMBERED_THREADS)];
        previous.iter_mut().for_each(|slot| _ = slot.write(AtomicI64::new(-1)));
        // SAFETY: each has just been written.
        let previous: &[AtomicI64] = unsafe { previous.assume_init_ref() };
        share(call, units, units * CLAIM_CYCLES / cycles as u64, &move |units, thread| {
            let [begin, end] = [units.start, units.end].map(|unit| (unit * items_per_unit).min(items) as i64);
            if !is_set(cancel) {
                let last = previous.get(thread).map_or(-1, |last| last.swap(end - 1, Relaxed));
                // SAFETY: generated code vouches for the kernel, and no other thread has this range or this scratch.
                unsafe { kernel(arguments, begin, end, scratch.wrapping_add(thread * stride), last) };
            } else {
                cancelled(call);
            }
        });
    } else if items > 0 {
        // SAFETY: generated code vouches for the kernel.
        unsafe { kernel(arguments, 0, items, scratch, -1) };
    }
    if call.failure.check().is_ok() { 0 } else { -1 }
}

pub fn is_set(flag: Option<&AtomicU32>) -> bool {
    flag.is_some_and(|flag| flag.load(Relaxed) != 0)
}

fn cancelled(call: &Call<'_>) {
    fail!(call.failure, CANCELLED, "the run was cancelled");
}

fn poll(call: &Call<'_>, cancel: Option<&AtomicU32>) -> Result<()> {
    if is_set(cancel) {
        cancelled(call);
    }
    call.failure.check()
}

/// Fails if the call was cancelled, or has failed already.
pub fn poll_cancel(call: &Call<'_>) -> Result<()> {
    // SAFETY: the context's owner vouches for the flag.
    poll(call, unsafe { call.context.cancel.as_ref() })
}

/// Spreads a job over the host's threads, if it lent some, or else over the library's.
fn share(call: &Call<'_>, units: u64, smallest_claim: u64, job: Job<'_>) {
    let Some(parallel_for) = call.context.parallel_for else {
        if !HOSTED {
            return job(0..units, 0);
        }
        if call.process.get() == 0 {
            call.process.set(sys::getpid());
        }
        return pool::run(call.process.get(), call.threads, units, smallest_claim, job);
    };

    struct Region<'a> {
        job: Job<'a>,
        units: u64,
        count: u64,
    }
    unsafe extern "C" fn task(region: *mut c_void, index: u64) {
        // SAFETY: the host passes back our pointer, and returns only when every task has.
        let &Region { job, units, count } = unsafe { &*region.cast() };
        let share: Range<u64> = units * index / count..units * (index + 1) / count;
        let mode = enter_float_mode();
        job(share, index as usize);
        sys::wootz_restore_float_mode(mode);
    }
    let mut region = Region { job, units, count: units.min(call.threads as u64) };
    // A thread that the host starts now would inherit our mode for good.
    sys::wootz_restore_float_mode(call.callers_float_mode);
    // SAFETY: the context's owner vouches for its callback.
    unsafe { parallel_for(call.context.user, task, (&raw mut region).cast(), region.count) };
    enter_float_mode();
}
