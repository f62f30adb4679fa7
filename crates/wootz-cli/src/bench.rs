//! `wootz bench`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::{
    arguments::{Bench, Sizes},
    feed::Feed,
    inputs::Source,
    made_up, subject,
    text::{duration, milliseconds},
    timing::{MEASURE, WARM_UP, percentile, time_runs},
};

const FEWEST_RUNS: usize = 10;

pub fn bench(Bench { call, json }: &Bench) -> Result<String> {
    let sources = Source::parse_all(&call.inputs)?;
    let loaded = subject::load(call)?;
    let (descriptor, mut runner) = (loaded.library.descriptor(), loaded.library.runner());
    // Compiling a model has pinned its sizes already.
    let sizes = if loaded.compile_time.is_some() { &Sizes::default() } else { &call.build.sizes };
    let run_once = |tensors: &[_]| Ok(time_runs(&mut runner, tensors, 1, Duration::ZERO)?[0]);
    let (feed, first_run) = Feed::run(&loaded.library, (&sources, &call.images), sizes, run_once)?;
    let first_result = loaded.load_time + first_run?;
    time_runs(&mut runner, &feed.tensors, 1, WARM_UP)?;
    let mut times = time_runs(&mut runner, &feed.tensors, FEWEST_RUNS, MEASURE)?;
    times.sort_unstable();
    let (median, p99) = (percentile(&times, 50), percentile(&times, 99));

    if *json {
        let report = json!({
            "inputs": feed.json(),
            "made_up": feed.made_up.is_some(),
            "threads": loaded.threads.get(),
            "compile_ms": loaded.compile_time.map(milliseconds),
            "first_result_ms": milliseconds(first_result),
            "median_ms": milliseconds(median),
            "p99_ms": milliseconds(p99),
            "runs": times.len(),
        });
        return Ok(format!("{report:#}\n"));
    }
    let mut table = feed.table();
    if let Some(symbols) = feed.made_up.as_ref().filter(|symbols| !symbols.is_empty()) {
        table.row("sizes", format!("{} (choose with --dim or --shape)", made_up::spell(descriptor, symbols)));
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
