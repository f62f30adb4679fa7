//! `wootz profile`.
//!
//! The model is compiled with a probe on each side of every launch. Its kernels are those that `compile` makes.

mod limits;
mod probe;
mod report;
mod trace;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use wootz::{Library, OpenModel, output::Destination};
use wootz_graph::Tensor;
use wootz_kernel::{Scheduled, Target};

use crate::{
    arguments::{Call, Sizes},
    compile,
    feed::Feed,
    inputs::{self, Source},
    run, subject,
    terminal::with_progress,
    timing::{MEASURE, WARM_UP, percentile, time_runs},
};
use limits::Limits;
use probe::{Recording, Total};
use report::Report;

const FEWEST_RUNS: usize = 5;
const MOST_RUNS: usize = 20_000;
/// With less than this share of a run spent between kernels, the probes cost too little to compile again without them.
const NEGLIGIBLE: f64 = 0.01;

#[derive(Args)]
#[command(after_help = "Without inputs, profile makes some up. --dim and --shape choose their sizes, and pin them.")]
#[command(mut_arg("subject", |model| model.index(1).value_name("MODEL").help("An ONNX file")))]
#[command(mut_arg("inputs", |inputs| inputs.index(2)))]
pub struct Profile {
    /// What a row is, and the rows' order
    #[arg(long, value_name = "VIEW", default_value = "time")]
    by: View,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write the fastest run as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    pub call: Call,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum View {
    /// Each launch, slowest first
    Time,
    /// Each launch, in running order
    Order,
    /// The launches that share a function, summed, slowest first
    Symbol,
}

pub fn profile(Profile { by, json, trace, call }: &Profile) -> Result<String> {
    let path = &call.subject;
    ensure!(!subject::is_library(path)?, "{} is native code, and profiling needs the ONNX model", path.display());
    let (model, sources) = (OpenModel::open(path)?, Source::parse_all(&call.inputs)?);
    let mut read = compile::files_read(model.sources(), &call.build)?;
    read.extend(sources.iter().map(|source| source.path.clone()));
    let destination = trace.as_deref().map(|path| Destination::new(path, &read)).transpose()?;

    let options = compile::options(&model, &call.build)?;
    let (subject::Loaded { library, threads, .. }, schedule) = compile_with_probes(&model, &options, call.threads)?;
    let descriptor = library.descriptor();
    let run_once = |tensors: &[_]| run::outputs(&library, tensors).map(drop);
    let (feed, first_run) = Feed::run(&library, (&sources, &call.images), &Sizes::default(), run_once)?;
    first_run?;
    let tensors = &feed.tensors;
    let Measured { totals, runs, run, between_kernels, fastest } = measure(&library, tensors, schedule.len())?;
    let unprobed = (between_kernels > run.mul_f64(NEGLIGIBLE)).then(|| -> Result<_> {
        let plain = subject::compile_and_load(&model, &options, call.threads)?.library;
        let mut runner = plain.runner();
        time_runs(&mut runner, tensors, 1, WARM_UP)?;
        Ok(median(time_runs(&mut runner, tensors, FEWEST_RUNS, MEASURE / 4)?))
    });
    let unprobed = unprobed.transpose()?;
    if let Some(destination) = destination {
        destination.replace(|file| trace::write(file, &fastest, &schedule))?;
    }

    let report = Report {
        feed: &feed,
        target: &descriptor.target,
        threads,
        limits: Limits::measure(&Target::named(&descriptor.target)?, threads)?,
        runs,
        run,
        unprobed,
        rows: report::rows(&schedule, &totals, *by),
    };
    Ok(if *json { format!("{:#}\n", report.json()) } else { report.table() })
}

fn compile_with_probes(
    model: &OpenModel,
    options: &wootz::Options,
    threads: usize,
) -> Result<(subject::Loaded, Vec<Scheduled>)> {
    options.require_own_architecture()?;
    let (library, schedule) = with_progress(|progress| model.compile_with_probes(options, progress))?;
    probe::register();
    Ok((subject::open(library.path(), threads, None)?, schedule))
}

/// Each time is a median over the runs.
struct Measured {
    /// For each position in the schedule.
    totals: Vec<Total>,
    runs: usize,
    run: Duration,
    between_kernels: Duration,
    fastest: Recording,
}

fn measure(library: &Library, tensors: &[Tensor], positions: usize) -> Result<Measured> {
    let (mut runner, inputs) = (library.runner(), inputs::borrow(tensors));
    let mut record = |spare| Recording::of(spare, positions, || runner.run(&inputs).map(drop));
    let (begun, mut latest) = (Instant::now(), record(Recording::default())?);
    while begun.elapsed() < WARM_UP {
        latest = record(latest)?;
    }

    let (begun, mut fastest) = (Instant::now(), Recording { time: Duration::MAX, ..Recording::default() });
    let (mut runs, mut gaps, mut times) = (Vec::new(), Vec::new(), vec![Vec::new(); positions]);
    while runs.len() < FEWEST_RUNS || begun.elapsed() < MEASURE && runs.len() < MOST_RUNS {
        latest = record(latest)?;
        runs.push(latest.time);
        gaps.push(latest.time.saturating_sub(latest.totals.iter().map(|total| total.time).sum()));
        times.iter_mut().zip(&latest.totals).for_each(|(times, total)| times.push(total.time));
        if latest.time < fastest.time {
            std::mem::swap(&mut latest, &mut fastest);
        }
    }
    let totals = fastest.totals.iter().zip(times).map(|(&total, times)| Total { time: median(times), ..total });
    Ok(Measured {
        totals: totals.collect(),
        runs: runs.len(),
        run: median(runs),
        between_kernels: median(gaps),
        fastest,
    })
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    percentile(&times, 50)
}
