//! Times the same executions in this process and through the driver: `cargo xtask bench driver`.
//!
//! The two take turns in short blocks, so that a change in the machine's speed reaches both.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use wootz_onnx::testing::{Model, i64s};
use wootz_runtime::{Argument, DType, Driver, DriverOptions, Execution, Library, Memory};

const BLOCKS: usize = 15;
const BLOCK: Duration = Duration::from_millis(30);

struct Case<'a> {
    name: &'a str,
    library: &'a Path,
    /// The floats in the input, and in the output.
    sizes: (usize, usize),
    threads: Option<NonZeroUsize>,
    /// How long the caller sleeps before each run.
    pause: Duration,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let input = Model::new(17).input("x", DType::F32, "n");
    let relu = compile(folder.path(), "relu", input.clone().node("Relu", "x", "y", []))?;
    // Its own time does not grow with its input, so whatever does is the driver's.
    let ends = input.weight("ends", &i64s(&[2], &[0, -1])).node("Gather", "x, ends", "y", []);
    let ends = compile(folder.path(), "ends", ends)?;

    println!("Median microseconds for one run, with both tensors in pools.\n");
    println!("| Model | Input | Threads | In process | Driver | Added |\n| --- | --: | --: | --: | --: | --: |");
    let (one, pause) = (NonZeroUsize::new(1), Duration::ZERO);
    for floats in [16, 1 << 18, 1 << 28] {
        compare(&Case { name: "Read both ends", library: &ends, sizes: (floats, 2), threads: one, pause })?;
    }
    for floats in [16, 1 << 16, 1 << 20, 1 << 23] {
        for threads in [one, None] {
            compare(&Case { name: "Relu", library: &relu, sizes: (floats, floats), threads, pause })?;
        }
    }
    let pause = Duration::from_millis(2);
    compare(&Case { name: "Relu, after 2 ms idle", library: &relu, sizes: (16, 16), threads: one, pause })
}

fn compile(folder: &Path, name: &str, model: Model) -> Result<PathBuf> {
    let (source, library) = (folder.join(format!("{name}.onnx")), folder.join(format!("{name}.so")));
    model.output("y").save(&source);
    wootz::compile(source, &library, &wootz::Options::new())?;
    Ok(library)
}

fn compare(case: &Case<'_>) -> Result<()> {
    let driver = Driver::load(case.library, &DriverOptions::new().program(env!("CARGO_BIN_EXE_wootz-worker")))?;
    let (x, y) = (Memory::anonymous(4 * case.sizes.0 as u64)?, Memory::anonymous(4 * case.sizes.1 as u64)?);
    let mut sides = [Execution::new(Arc::new(Library::load(case.library)?)), driver.execution()];
    for (mark, execution) in [1f32, 2.0].map(f32::to_ne_bytes).iter().zip(&mut sides) {
        execution.bind_input("x", Argument::region(&x, 0, 0).shape(&[case.sizes.0]))?;
        execution.bind_output("y", Argument::region(&y, 0, 0))?;
        execution.set_threads(case.threads);
        let mut last = [0; 4];
        x.write(x.len() - 4, mark)?;
        execution.run()?;
        y.read(y.len() - 4, &mut last)?;
        ensure!(last == *mark, "{} gave a wrong result", case.name);
    }

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..BLOCKS {
        for (execution, times) in sides.iter_mut().zip(&mut times) {
            // The other side's threads go to sleep, and this side's wake up.
            thread::sleep(Duration::from_millis(3));
            execution.run()?;
            let block = Instant::now();
            while block.elapsed() < BLOCK {
                thread::sleep(case.pause);
                let started = Instant::now();
                execution.run()?;
                times.push(started.elapsed());
            }
        }
    }
    let [local, remote] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e6
    });
    let (size, threads) =
        (indicatif::HumanBytes(x.len()), case.threads.map_or("all".into(), |count| count.to_string()));
    println!("| {} | {size} | {threads} | {local:.1} | {remote:.1} | {:.1} |", case.name, remote - local);
    Ok(())
}
