//! `wootz bench`. Only calls are timed: inputs are ready beforehand, and outputs reuse their memory.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use wootz::Runner;
use wootz_graph::Tensor;

use crate::{
    arguments::{Bench, Sizes},
    inputs::{self, Source},
    made_up, subject,
    summary::short,
    terminal::Table,
};

pub const WARM_UP: Duration = Duration::from_millis(100);
pub const MEASURE: Duration = Duration::from_secs(1);
const FEWEST_RUNS: usize = 10;
const MOST_RUNS: usize = 1_000_000;

pub fn bench(Bench { call, json }: &Bench) -> Result<String> {
    let sources = Source::parse_all(&call.inputs)?;
    let loaded = subject::load(call)?;
    let (descriptor, mut runner) = (loaded.library.descriptor(), loaded.library.runner());
    // Compiling a model has pinned its sizes already.
    let sizes = if loaded.compile_time.is_some() { &Sizes::default() } else { &call.build.sizes };
    let (tensors, symbols, first_run) = if sources.is_empty() {
        made_up::find(descriptor, sizes, |tensors| Ok(time_runs(&mut runner, tensors, 1, Duration::ZERO)?[0]))?
    } else {
        ensure!(sizes.is_empty(), "with a library, --dim and --shape size made-up inputs, but files were given");
        let tensors = inputs::bind(&descriptor.inputs, &sources, &call.images)?;
        let first_run = time_runs(&mut runner, &tensors, 1, Duration::ZERO)?[0];
        (tensors, Vec::new(), first_run)
    };
    time_runs(&mut runner, &tensors, 1, WARM_UP)?;
    let mut times = time_runs(&mut runner, &tensors, FEWEST_RUNS, MEASURE)?;
    times.sort_unstable();
    let (first_result, median, p99) = (loaded.load_time + first_run, percentile(&times, 50), percentile(&times, 99));

    let named = descriptor.inputs.iter().map(|input| &input.name).zip(&tensors);
    if *json {
        let milliseconds = |time: Duration| time.as_nanos() as f64 / 1e6;
        let inputs = named.map(|(name, x)| json!({"name": name, "dtype": x.dtype().name(), "shape": x.shape()}));
        let report = json!({
            "inputs": inputs.collect::<Vec<_>>(),
            "made_up": sources.is_empty(),
            "threads": loaded.threads.get(),
            "compile_ms": loaded.compile_time.map(milliseconds),
            "first_result_ms": milliseconds(first_result),
            "median_ms": milliseconds(median),
            "p99_ms": milliseconds(p99),
            "runs": times.len(),
        });
        return Ok(format!("{report:#}\n"));
    }
    let mut table = Table::default();
    for (name, tensor) in named {
        let origin = if sources.is_empty() { ", made up" } else { "" };
        table.row("input", format!("{name}: {}{:?}{origin}", tensor.dtype(), tensor.shape()));
    }
    if !symbols.is_empty() {
        table.row("sizes", format!("{} (choose with --dim or --shape)", made_up::spell(descriptor, &symbols)));
    }
    table.row("threads", loaded.threads.to_string());
    if let Some(time) = loaded.compile_time {
        table.row("compile", duration(time));
    }
    table.row("first result", format!("{} (loading and one run)", duration(first_result)));
    table.row("median", format!("{} ({} runs)", duration(median), times.len()));
    table.row("p99", duration(p99));
    Ok(table.into())
}

pub fn time_runs(runner: &mut Runner<'_>, tensors: &[Tensor], fewest: usize, span: Duration) -> Result<Vec<Duration>> {
    let (inputs, begun, mut times) = (inputs::borrow(tensors), Instant::now(), Vec::new());
    while times.len() < fewest || begun.elapsed() < span && times.len() < MOST_RUNS {
        let start = Instant::now();
        runner.run(&inputs)?;
        times.push(start.elapsed());
    }
    Ok(times)
}

/// The least time that `percent` of the runs do not exceed.
pub fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{} s", short(seconds)),
        seconds @ 1e-3.. => format!("{} ms", short(seconds * 1e3)),
        seconds => format!("{} µs", short(seconds * 1e6)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_take_the_nearest_rank() {
        for (count, median, p99) in [(1, 1, 1), (10, 5, 10), (11, 6, 11), (200, 100, 198)] {
            let times: Vec<_> = (1..=count).map(Duration::from_secs).collect();
            assert_eq!([50, 99].map(|percent| percentile(&times, percent).as_secs()), [median, p99]);
        }
    }
}
