//! The driver: executions whose runs happen in a worker process.
//!
//! Invariants: this process reads the library's descriptor, and never maps or runs its code. Whatever becomes of a
//! worker, its run returns an error, and the next run gets a new one. No worker outlives its driver or this process.

mod client;
mod link;
mod lobby;
mod mailbox;
mod options;
mod process;
mod socket;
mod staging;
mod wire;
mod worker;

pub use options::DriverOptions;
pub use worker::{answer_in_process, worker_main};

use crate::{
    Descriptor, Error, Execution, Status,
    execution::{self, Goal, Model, Remote, Request, Shapes, Stop},
    library,
};
use client::Client;
use link::Link;
use lobby::{Lease, Lobby};
use std::{
    fmt,
    fs::File,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

/// A flag that nobody sets.
static NEVER: AtomicU32 = AtomicU32::new(0);

/// A model that runs in a worker process, so that its crash or hang costs the caller one run and no more.
///
/// Clones share the workers, which end when the last clone and the last execution are dropped.
///
/// ```no_run
/// use wootz_runtime::{Argument, Driver, DriverOptions, Memory};
///
/// let driver = Driver::load("model.so", &DriverOptions::new())?;
/// let (pixels, mut scores) = (Memory::anonymous(256)?, [0f32; 10]);
/// let mut execution = driver.execution();
/// execution.bind_input("image", Argument::region(&pixels, 0, 0).shape(&[1, 1, 8, 8]))?;
/// execution.bind_output(0, Argument::slice_mut(&mut scores))?;
/// execution.run()?;
/// # Ok::<(), wootz_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Driver(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Every worker loads this, so replacing or deleting the path does not change the model.
    library: File,
    modified: Option<SystemTime>,
    descriptor: Descriptor,
    options: DriverOptions,
    lobby: Lobby,
}

impl Driver {
    /// Starts a worker, and waits until it has loaded the library at `path`.
    pub fn load(path: impl AsRef<Path>, options: &DriverOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let refuse = |reason| Error::Load { path: path.into(), reason };
        let library = library::open_file(path).map_err(refuse)?;
        let modified = modified(&library);
        let (descriptor, _) = library::describe(&library).map_err(refuse)?;
        let (options, lobby) = (options.resolve(), Lobby::new(options.workers));
        let shared = Shared { path: path.into(), library, modified, descriptor, options, lobby };
        let stop = Stop { deadline: None, flag: &NEVER };
        shared.ready_client(&mut shared.lobby.own().lease(stop)?, stop).map_err(|error| refuse(error.to_string()))?;
        Ok(Self(Arc::new(shared)))
    }

    /// The signature, weights and options.
    pub fn descriptor(&self) -> &Descriptor {
        &self.0.descriptor
    }

    /// An execution with nothing bound. It cannot be given a workspace or a parallel-for.
    pub fn execution<'data>(&self) -> Execution<'data> {
        Execution::of(self.0.clone(), Arc::default())
    }

    /// The process ids of the workers that are alive, oldest first.
    pub fn worker_ids(&self) -> Vec<u32> {
        self.0.lobby.own().process_ids()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("path", &self.0.path).field("workers", &self.worker_ids()).finish()
    }
}

impl Shared {
    /// The worker that `lease` holds, or else a new one.
    fn ready_client<'a>(&self, lease: &'a mut Lease<'_>, stop: Stop<'_>) -> Result<&'a mut Client, Error> {
        let client = match &mut lease.client {
            Some(client) => client,
            absent => absent.insert(self.start()?),
        };
        client.link.wait_until_ready(&self.options, stop)?;
        Ok(client)
    }

    fn start(&self) -> Result<Client, Error> {
        if modified(&self.library) != self.modified {
            let message = format!("{} has been written to since it was loaded", self.path.display());
            return Err(Error::Run { status: Status::WORKER_ERROR, message });
        }
        let link = Link::start(&self.options, &self.library, wire::capacity(&self.descriptor))?;
        self.lobby.own().register(link.life().clone());
        Ok(Client::new(link))
    }
}

impl Model for Shared {
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn engine(self: Arc<Self>) -> execution::Engine {
        execution::Engine::Remote(Box::new(Engine { shared: self, duration: Duration::ZERO }))
    }
}

fn modified(file: &File) -> Option<SystemTime> {
    file.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// One execution's way to the workers.
struct Engine {
    shared: Arc<Shared>,
    /// How long its last run took.
    duration: Duration,
}

impl Remote for Engine {
    fn run(&mut self, request: &Request, goal: Goal, stop: Stop<'_>, shapes: &mut Shapes) -> Result<(), Error> {
        if goal == Goal::Run || stop.check().is_ok() {
            return self.ask(request, goal, stop, shapes);
        }
        // A deadline that has passed was the last run's, and a cancellation that is waiting is the next one's. Neither
        // stops a question about shapes, which so needs a limit of its own.
        let (now, patience) = (Instant::now(), self.shared.options.start_timeout);
        let deadline =
            stop.deadline.filter(|&deadline| now < deadline).into_iter().chain(now.checked_add(patience)).min();
        let flag = if stop.flag.load(Relaxed) == 0 { stop.flag } else { &NEVER };
        self.ask(request, goal, Stop { deadline, flag }, shapes).map_err(|error| match error {
            Error::Run { status: status @ Status::DEADLINE_EXCEEDED, .. } if now.elapsed() >= patience => {
                Error::Run { status, message: format!("no worker gave the outputs' shapes within {patience:?}") }
            }
            _ => error,
        })
    }
}

impl Engine {
    fn ask(&mut self, request: &Request, goal: Goal, stop: Stop<'_>, shapes: &mut Shapes) -> Result<(), Error> {
        let mut lease = self.shared.lobby.own().lease(stop)?;
        let client = self.shared.ready_client(&mut lease, stop)?;
        let mut no_time = Duration::ZERO;
        let duration = if goal == Goal::Run { &mut self.duration } else { &mut no_time };
        let outcome = client.execute(request, goal, stop, shapes, duration);
        outcome.map_err(|error| client::explain(error, client, request, stop))
    }
}
