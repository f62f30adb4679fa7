//! Which program a driver starts, how many, and how long it waits for them.

use crate::{Error, Status};
use std::{
    env,
    ffi::OsString,
    fmt::Display,
    io,
    num::NonZeroUsize,
    path::{self, PathBuf},
    process::Command,
    time::Duration,
};

const WORKER: &str = "wootz-worker";

/// The settings of a [`Driver`](super::Driver).
#[derive(Clone, Debug)]
#[must_use]
pub struct DriverOptions {
    program: Option<PathBuf>,
    arguments: Vec<OsString>,
    pub(super) workers: NonZeroUsize,
    pub(super) grace: Duration,
    pub(super) start_timeout: Duration,
}

impl Default for DriverOptions {
    fn default() -> Self {
        let (grace, start_timeout) = (Duration::from_millis(250), Duration::from_secs(30));
        Self { program: None, arguments: Vec::new(), workers: NonZeroUsize::MIN, grace, start_timeout }
    }
}

impl DriverOptions {
    /// One worker: the `wootz-worker` beside the running program, or else the one on the `PATH`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the worker: a program that calls [`worker_main`](super::worker_main). A bare name is sought on the `PATH`.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Sets the worker's command-line arguments.
    pub fn arguments(self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { arguments: arguments.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets how many runs proceed at once, each in a worker of its own. Others wait their turn. The default is 1.
    pub fn workers(self, workers: NonZeroUsize) -> Self {
        Self { workers, ..self }
    }

    /// Sets how long a worker has to obey a deadline or a cancellation before it is killed. The default is 250 ms.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sets how long a worker has to start and load the library. The default is 30 s.
    ///
    /// It also limits a question about shapes that follows a missed deadline or a cancellation.
    pub fn start_timeout(self, start_timeout: Duration) -> Self {
        Self { start_timeout, ..self }
    }

    /// Fixes the program, so that a later change of directory does not change it.
    pub(super) fn resolve(&self) -> Self {
        let program = match &self.program {
            Some(path) if path.components().count() > 1 => path::absolute(path).ok().or(Some(path.clone())),
            Some(name) => Some(name.clone()),
            None => env::current_exe().ok().map(|path| path.with_file_name(WORKER)).filter(|path| path.is_file()),
        };
        Self { program, ..self.clone() }
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(self.program.as_deref().unwrap_or(WORKER.as_ref()));
        command.args(&self.arguments);
        command
    }

    pub(super) fn cannot_start(&self, why: impl Display) -> Error {
        let message = format!("cannot start the worker {}: {why}", self.command().get_program().display());
        Error::Run { status: Status::WORKER_ERROR, message }
    }

    pub(super) fn cannot_spawn(&self, error: &io::Error) -> Error {
        if self.program.is_none() && error.kind() == io::ErrorKind::NotFound {
            return self.cannot_start(
                "it is neither beside this program nor on the PATH. It is installed with the wootz command; \
                 to use another program, name it in the driver's options",
            );
        }
        self.cannot_start(error)
    }
}
