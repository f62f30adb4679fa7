//! All that the command writes to standard output and standard error. A closed pipe is never a panic.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const PROGRESS_DELAY: Duration = Duration::from_secs(1);

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()), // The reader has all it wants.
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, from where a failure could not be reported.
pub fn tell(label: &str, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "{label}: {}", lines.join("\n"));
}

/// Escapes control characters, so that a name from a model cannot steer the terminal.
pub fn printable(name: &str) -> String {
    name.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Lines that each have a label.
#[derive(Default)]
pub struct Table(String);

impl Table {
    pub fn row(&mut self, label: &str, body: String) {
        self.0 += &format!("{label:13} {}\n", printable(&body));
    }
}

impl From<Table> for String {
    fn from(table: Table) -> String {
        table.0
    }
}

/// Shows the steps that `work` reports, once it has taken a second, and only on a terminal.
pub fn with_progress<T>(work: impl FnOnce(&(dyn Fn(&str) + Sync)) -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").expect("a valid template");
    let bar = &ProgressBar::hidden().with_style(style);
    let (working, finished) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        // Without the thread, no progress is shown.
        let _refused = thread::Builder::new().spawn_scoped(scope, move || {
            if finished.recv_timeout(PROGRESS_DELAY) == Err(RecvTimeoutError::Timeout) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(Duration::from_millis(100));
            }
        });
        let _working = working;
        work(&|step| bar.set_message(printable(step)))
    });
    bar.finish_and_clear();
    outcome
}
