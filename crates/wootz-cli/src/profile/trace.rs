//! Writes one run in Chrome's trace event format.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use serde_json::json;
use wootz_kernel::Scheduled;

use super::probe::{Launch, Recording};

pub fn write(file: impl Write, recording: &Recording, schedule: &[Scheduled]) -> io::Result<()> {
    let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
    let mut file = BufWriter::new(file);
    let run = json!({"name": "run", "ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": microseconds(recording.time)});
    write!(file, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{run}")?;
    for Launch { position, start, total } in &recording.launches {
        let Scheduled { symbol, nodes, .. } = &schedule[*position];
        let event = json!({
            "name": nodes.first().unwrap_or(symbol),
            "cat": symbol,
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "ts": microseconds(*start),
            "dur": microseconds(total.time),
            "args": {"position": position, "nodes": nodes, "gflops": total.gflops(), "gb_per_s": total.gb_per_s()},
        });
        write!(file, ",\n{event}")?;
    }
    writeln!(file, "\n]}}")?;
    file.flush()
}
