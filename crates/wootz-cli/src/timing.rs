//! Times runs, for `bench` and `profile`. Only calls count: inputs are ready beforehand, and outputs reuse their memory.

use std::time::{Duration, Instant};

use anyhow::Result;
use wootz::Runner;
use wootz_graph::Tensor;

use crate::inputs;

pub const WARM_UP: Duration = Duration::from_millis(100);
pub const MEASURE: Duration = Duration::from_secs(1);
const MOST_RUNS: usize = 1_000_000;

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
