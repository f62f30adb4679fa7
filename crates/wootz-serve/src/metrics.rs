//! Counts and times, in Prometheus's text format. Labels come from the served models, never from a request.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use axum::http::StatusCode;

/// Upper bounds in seconds.
const BUCKETS: [f64; 17] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

#[derive(Clone, Copy)]
pub enum Span {
    Request,
    Queue,
    Run,
}

const SPANS: [(Span, &str, &str); 3] = [
    (Span::Request, "wootz_request_seconds", "From the headers of a successful request to its answer."),
    (Span::Queue, "wootz_queue_seconds", "Waiting for a core."),
    (Span::Run, "wootz_run_seconds", "Running the model."),
];

#[derive(Clone, Copy, Default)]
struct Histogram {
    at_most: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

#[derive(Clone, Default)]
struct Tallies {
    answers: BTreeMap<u16, u64>,
    spans: [Histogram; SPANS.len()],
}

/// One model's figures.
#[derive(Default)]
pub struct Metrics(Mutex<Tallies>);

impl Metrics {
    fn lock(&self) -> MutexGuard<'_, Tallies> {
        self.0.lock().expect("counting does not panic")
    }

    pub fn count(&self, status: StatusCode) {
        *self.lock().answers.entry(status.as_u16()).or_default() += 1;
    }

    pub fn time(&self, span: Span, taken: Duration) {
        let (histogram, seconds) = (&mut self.lock().spans[span as usize], taken.as_secs_f64());
        histogram.at_most.iter_mut().zip(BUCKETS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        histogram.count += 1;
        histogram.sum += seconds;
    }
}

/// The page at `/metrics`.
pub struct Report<'a> {
    pub models: Vec<(&'a str, &'a Metrics)>,
    pub queued: usize,
    pub running: usize,
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let label = |name: &str| format!("model=\"{}\"", name.replace('\\', r"\\").replace('"', "\\\""));
        let models: Vec<_> = self.models.iter().map(|(name, metrics)| (label(name), metrics.lock().clone())).collect();
        introduce(f, "wootz_requests_total", "counter", "Inference requests answered, by HTTP status.")?;
        for (model, tallies) in &models {
            // A series that starts at zero lets a rate see the first request.
            let mut answers = tallies.answers.clone();
            answers.entry(StatusCode::OK.as_u16()).or_default();
            for (status, count) in answers {
                writeln!(f, "wootz_requests_total{{{model},status=\"{status}\"}} {count}")?;
            }
        }
        for (span, name, help) in SPANS {
            introduce(f, name, "histogram", help)?;
            for (model, tallies) in &models {
                let Histogram { at_most, count, sum } = tallies.spans[span as usize];
                for (bound, count) in BUCKETS.iter().zip(at_most) {
                    writeln!(f, "{name}_bucket{{{model},le=\"{bound}\"}} {count}")?;
                }
                writeln!(f, "{name}_bucket{{{model},le=\"+Inf\"}} {count}")?;
                writeln!(f, "{name}_sum{{{model}}} {sum}\n{name}_count{{{model}}} {count}")?;
            }
        }
        introduce(f, "wootz_requests_queued", "gauge", "Inference requests being received or waiting for a core.")?;
        writeln!(f, "wootz_requests_queued {}", self.queued)?;
        introduce(f, "wootz_requests_running", "gauge", "Inference requests being run.")?;
        writeln!(f, "wootz_requests_running {}", self.running)
    }
}

fn introduce(f: &mut Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")
}
