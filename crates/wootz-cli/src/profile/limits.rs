//! Measures the two rates that bound a kernel: f32 arithmetic, and reading from main memory.
//!
//! The loops are assembly, so a debug build measures the same. Each rate is that of the best of many short
//! rounds, since a disturbance can only slow a round down.

use std::{
    fs,
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};
use wootz_kernel::Target;

/// Independent sums, which are enough to hide the latency of two multiply-add units.
const CHAINS: usize = 12;
const STEPS: usize = 500_000;
const ARITHMETIC_ROUNDS: usize = 80;

const LINE: usize = 64;
/// Parts of a buffer that are read side by side. One alone leaves some CPUs' prefetchers idle.
const STREAMS: usize = 4;
/// Rounds read the parts of the buffer in rotation, so each has left the caches before its next turn.
const PARTS: usize = 8;
const MEMORY_ROUNDS: usize = 8 * PARTS;

pub struct Limits {
    pub gflops: f64,
    pub gb_per_s: f64,
}

impl Limits {
    pub fn measure(target: &Target, threads: NonZeroUsize) -> Result<Limits> {
        ensure!(cfg!(target_arch = "x86_64"), "profiling can measure a machine's limits on x86-64 only");
        let (lanes, threads) = (target.lanes.min(Target::native().lanes), threads.get());
        // SAFETY: this machine has vectors of `lanes`.
        let nanoseconds = best_round(threads, ARITHMETIC_ROUNDS, |_, _| unsafe { multiply_add(lanes) });
        let gflops = (threads * STEPS * CHAINS * lanes * 2) as f64 / nanoseconds;

        let bytes = (8 * largest_cache()).clamp(256 << 20, 2 << 30);
        let share = (bytes / PARTS / threads).next_multiple_of(STREAMS * LINE);
        let mut buffer =
            MmapMut::map_anon(PARTS * threads * share).context("no memory to measure the bandwidth with")?;
        let _ = buffer.advise(Advice::HugePage); // It only saves time.
        // Pages that were never written would all be one page of zeros.
        (0..buffer.len()).step_by(4096).for_each(|at| buffer[at] = 1);
        let read_share = |thread, round| read(&buffer[(round % PARTS * threads + thread) * share..][..share]);
        let nanoseconds = best_round(threads, MEMORY_ROUNDS, read_share);
        Ok(Limits { gflops, gb_per_s: (threads * share) as f64 / nanoseconds })
    }
}

/// The fewest nanoseconds in which every thread did its `work`, which is told the thread and the round.
fn best_round(threads: usize, rounds: usize, work: impl Fn(usize, usize) + Sync) -> f64 {
    let arrivals = AtomicUsize::new(0);
    let round = |thread, round| {
        // Waking a sleeping thread would take a noticeable part of a round.
        arrivals.fetch_add(1, Relaxed);
        while arrivals.load(Relaxed) < threads * (round + 1) {
            thread::yield_now();
        }
        let start = Instant::now();
        work(thread, round);
        (start, Instant::now())
    };
    let spans: Vec<Vec<_>> = thread::scope(|scope| {
        let spawn = |thread| scope.spawn(move || (0..rounds).map(|number| round(thread, number)).collect());
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers.into_iter().map(|worker| worker.join().expect("the work cannot panic")).collect()
    });
    let whole = |round: usize| spans.iter().map(|spans| spans[round]).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    (0..rounds).filter_map(whole).map(|(start, end)| (end - start).as_nanos() as f64).fold(f64::INFINITY, f64::min)
}

/// In bytes, or 0 if Linux does not say.
fn largest_cache() -> usize {
    let size = |level| {
        let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size")).ok()?;
        text.trim().strip_suffix('K')?.parse::<usize>().ok()
    };
    (0..5).filter_map(size).max().unwrap_or(0) << 10
}

/// Does `STEPS` multiplications and additions on each of `CHAINS` vectors.
///
/// # Safety
/// The CPU has AVX-512 if `lanes` is 16, and AVX2 and FMA if it is 8.
unsafe fn multiply_add(lanes: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! repeat {
            ($clear:literal, [$($step:literal),+], $finish:literal) => {
                std::arch::asm!(
                    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13", $clear, ".endr",
                    "2:",
                    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11", $($step,)+ ".endr",
                    "dec rcx",
                    "jnz 2b",
                    $finish,
                    inout("rcx") STEPS => _,
                    clobber_abi("C"),
                    options(nomem, nostack),
                )
            };
        }
        // SAFETY: the caller vouches for the instructions, and they change only registers that are declared clobbered.
        unsafe {
            match lanes {
                16 => repeat!(r"vpxor xmm\n, xmm\n, xmm\n", [r"vfmadd231ps zmm\n, zmm12, zmm13"], "vzeroupper"),
                8 => repeat!(r"vpxor xmm\n, xmm\n, xmm\n", [r"vfmadd231ps ymm\n, ymm12, ymm13"], "vzeroupper"),
                _ => repeat!(r"xorps xmm\n, xmm\n", [r"mulps xmm\n, xmm12", r"addps xmm\n, xmm13"], ""),
            }
        }
    }
}

/// Fetches every cache line of `bytes`.
fn read(bytes: &[u8]) {
    let stream = bytes.len() / STREAMS;
    assert!(stream > 0 && stream.is_multiple_of(LINE));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: each of the four loads stays in its own quarter of `bytes`.
    unsafe {
        std::arch::asm!(
            "2:",
            "mov {word}, [{low}]",
            "mov {word}, [{low} + {stream}]",
            "mov {word}, [{low} + 2 * {stream}]",
            "mov {word}, [{low} + {three_streams}]",
            "add {low}, {line}",
            "dec {count}",
            "jnz 2b",
            low = inout(reg) bytes.as_ptr() => _,
            count = inout(reg) stream / LINE => _,
            stream = in(reg) stream,
            three_streams = in(reg) 3 * stream,
            word = out(reg) _,
            line = const LINE,
            options(readonly, nostack),
        );
    }
}
