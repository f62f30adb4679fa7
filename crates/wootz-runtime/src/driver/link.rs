//! The caller's end of one worker: one message at a time, and its reply.
//!
//! Invariant: when a method returns, the worker is idle, still starting, or gone. So it is using none of the pools.

use super::{
    DriverOptions,
    mailbox::Mailbox,
    process::{Life, Process},
    socket,
    wire::{Reader, VERSION},
};
use crate::{Error, Status, execution::Stop};
use std::{
    fmt::Display,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// How often a sleeping caller looks at its cancel flag.
const POLL: Duration = Duration::from_millis(4);
/// The least and the most that a caller spins on each side of the time when it expects a reply.
const MARGINS: (Duration, Duration) = (Duration::from_micros(200), Duration::from_micros(800));

pub struct Link {
    process: Process,
    mailbox: Arc<Mailbox>,
    socket: OwnedFd,
    /// The reply bell's count at the last reply.
    heard: u32,
    /// When the process was started, until it says that it has loaded the library.
    starting_since: Option<Instant>,
    grace: Duration,
    /// The next request, and then its reply.
    pub words: Vec<u64>,
}

impl Link {
    /// Starts a worker for `library`, without waiting for it. Messages take up to `capacity` words.
    pub fn start(options: &DriverOptions, library: &File, capacity: usize) -> Result<Self, Error> {
        let connect = || {
            let ((mailbox, mailbox_file), (ours, theirs)) = (Mailbox::create(capacity)?, socket::pair()?);
            socket::send(&ours, mailbox_file)?;
            socket::send(&ours, library)?;
            io::Result::Ok((Arc::new(mailbox), ours, theirs))
        };
        let (mailbox, socket, theirs) = connect().map_err(|error| options.cannot_start(error))?;
        let mut command = options.command();
        command.stdin(theirs);
        let process = Process::start(command, Arc::clone(&mailbox)).map_err(|error| options.cannot_spawn(&error))?;
        let (starting_since, words) = (Some(Instant::now()), Vec::with_capacity(capacity));
        Ok(Self { process, mailbox, socket, heard: 0, starting_since, grace: options.grace, words })
    }

    pub fn life(&self) -> &Life {
        &self.process.life
    }

    /// Waits until the library is loaded. If `stop` comes first the worker goes on starting, for a later run:
    /// otherwise runs with short deadlines would never get one.
    pub fn wait_until_ready(&mut self, options: &DriverOptions, stop: Stop<'_>) -> Result<(), Error> {
        let Some(since) = self.starting_since else { return Ok(()) };
        while !self.mailbox.header().reply.sleep(self.heard, Some(next_look(stop))) {
            stop.check()?;
            if since.elapsed() > options.start_timeout {
                self.process.kill();
                return Err(options.cannot_start(format_args!("it did not answer in {:?}", options.start_timeout)));
            }
        }
        self.starting_since = None;
        let why = match (self.take_reply(), self.mailbox.header().other_version.load(Relaxed)) {
            (Ok(()), _) => match Reader(&self.words).outcome() {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) => format!("it cannot load the library: {error}"),
                None => "its answer is malformed".into(),
            },
            (Err(_), 0) => format!("it {} before it answered", self.life().describe_end()),
            (Err(_), other) => format!("it speaks version {other} of the protocol, and this program {VERSION}"),
        };
        self.process.kill();
        Err(options.cannot_start(why))
    }

    /// Passes the descriptor that the next request speaks of.
    pub fn send(&mut self, file: impl AsFd) -> Result<(), Error> {
        socket::send(&self.socket, file).map_err(|error| self.abandon(format_args!("cannot be sent a pool: {error}")))
    }

    /// Sends `words` and replaces them with the reply, which is expected after about `expected`.
    ///
    /// Waking a thread can take longer than a small model does, so the caller spins around that time. Before and
    /// after it sleeps, and leaves the cores to the run.
    pub fn exchange(&mut self, stop: Stop<'_>, expected: Duration) -> Result<(), Error> {
        let (header, sent) = (self.mailbox.header(), Instant::now());
        header.cancel.store(0, Relaxed);
        self.mailbox.write(&self.words);
        header.request.ring();

        let margin = (expected / 16).clamp(MARGINS.0, MARGINS.1);
        let (spin_from, spin_until) = (expected.saturating_sub(margin), expected + margin);
        loop {
            let has_replied = match sent.elapsed() {
                waited if waited < spin_from => {
                    header.reply.sleep(self.heard, Some(next_look(stop).min(spin_from - waited)))
                }
                waited if waited < spin_until => header.reply.spin(self.heard, spin_until - waited),
                _ => header.reply.sleep(self.heard, Some(next_look(stop))),
            };
            if has_replied {
                return self.take_reply();
            }
            if let Err(stopped) = stop.check() {
                return self.interrupt(stopped);
            }
        }
    }

    /// Asks the worker to stop, and kills it if it does not.
    fn interrupt(&mut self, mut stopped: Error) -> Result<(), Error> {
        let (header, asked) = (self.mailbox.header(), Instant::now());
        header.cancel.store(Stop::CANCELLED, Relaxed);
        while let Some(left) = self.grace.checked_sub(asked.elapsed()) {
            if header.reply.sleep(self.heard, Some(left)) {
                return self.take_reply();
            }
        }
        self.process.kill();
        if let Error::Run { message, .. } = &mut stopped {
            *message += &format!(", and the worker was killed since it did not stop within {:?}", self.grace);
        }
        Err(stopped)
    }

    /// Follows a ring of the reply bell, which is either a reply or the worker's end.
    fn take_reply(&mut self) -> Result<(), Error> {
        // Read first: the end is recorded before it rings, so a count that includes that ring is never kept.
        self.heard = self.mailbox.header().reply.count();
        if self.life().has_ended() {
            return Err(self.abandon(self.life().describe_end()));
        }
        self.mailbox.read(&mut self.words);
        Ok(())
    }

    /// Ends the worker, and returns an error that says what it did.
    pub fn abandon(&mut self, what: impl Display) -> Error {
        self.kill();
        Error::Run { status: Status::WORKER_ERROR, message: format!("the worker process {what}") }
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }
}

/// How long a caller may sleep before it has to check `stop` again.
pub fn next_look(stop: Stop<'_>) -> Duration {
    stop.deadline.map_or(POLL, |deadline| deadline.saturating_duration_since(Instant::now()).min(POLL))
}
