//! Serves compiled libraries over HTTP, in the Open Inference Protocol (KServe v2). It holds no compiler code.
//!
//! ```no_run
//! use wootz_runtime::Library;
//! use wootz_serve::{Server, Settings};
//!
//! let mut server = Server::bind(Settings::default())?;
//! server.add("digits", Library::load("digits.so")?)?;
//! server.run(|event| eprintln!("{event:?}"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answer;
mod body;
mod connection;
mod elements;
mod failure;
mod inference;
mod metrics;
mod model;
mod regions;
mod request;
mod routes;
mod scheduler;
mod truncation;

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    sync::Arc,
    thread,
};

use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::{self, Runtime},
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
};
use wootz_runtime::{Library, MAX_THREADS};

use crate::{connection::unless, model::Model, regions::Regions, routes::Service, scheduler::Workers};

// Binary tensors are little-endian, and are handed to the model as they come.
const _: () = assert!(cfg!(target_endian = "little"));

const LISTEN_BACKLOG: u32 = 1024;

/// Where a server listens, and its limits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// `127.0.0.1:8000` by default. Port 0 takes any free one.
    pub address: SocketAddr,
    /// The threads that all runs share, at most 1024. By default, the cores that the process may use.
    pub threads: NonZeroUsize,
    /// A longer request gets status 413. 64 MiB by default.
    pub max_body_bytes: usize,
    /// How many requests may be arriving or waiting for a core. Any more get status 503. 64 by default.
    pub max_queue: NonZeroUsize,
    /// Lets clients have the server read and write any POSIX shared memory that it can open. Off by default.
    ///
    /// The first region that is registered installs a handler for SIGBUS.
    pub allow_shared_memory: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 8000).into(),
            threads: thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            max_body_bytes: 64 << 20,
            max_queue: const { NonZeroUsize::new(64).unwrap() },
            allow_shared_memory: false,
        }
    }
}

/// Why a server did not start, or did not finish its work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A step in a server's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Requests are being answered at this address.
    Listening(SocketAddr),
    /// A signal has come. Only the requests in flight will be answered.
    Stopping,
}

/// A bound port, and the models to serve on it.
pub struct Server {
    settings: Settings,
    models: BTreeMap<String, Arc<Model>>,
    listener: TcpListener,
    network: Runtime,
}

impl Server {
    /// Takes the port. Clients that connect wait until [`Self::run`].
    pub fn bind(mut settings: Settings) -> Result<Self, Error> {
        let Settings { address, threads, .. } = settings;
        if threads.get() > MAX_THREADS {
            return Err(Error(format!("{threads} threads were asked for, but the limit is {MAX_THREADS}")));
        }
        settings.max_queue = settings.max_queue.min(const { NonZeroUsize::new(Semaphore::MAX_PERMITS).unwrap() });
        let listen = || {
            let network =
                runtime::Builder::new_current_thread().max_blocking_threads(threads.get()).enable_all().build()?;
            let _entered = network.enter();
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            io::Result::Ok((socket.listen(LISTEN_BACKLOG)?, network))
        };
        let (listener, network) = listen().map_err(|error| Error(format!("cannot listen on {address}: {error}")))?;
        Ok(Self { settings, models: BTreeMap::new(), listener, network })
    }

    /// Checks that [`Self::add`] would accept this name, which has to be one segment of a URL's path.
    pub fn check_name(&self, name: &str) -> Result<(), Error> {
        if matches!(name, "" | "." | "..") || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(Error(format!("{name:?} cannot be a model's name in a URL")));
        }
        if self.models.contains_key(name) {
            return Err(Error(format!("two models are named {name:?}")));
        }
        Ok(())
    }

    /// Serves `library` at `/v2/models/NAME`. Refuses one that passes 8-bit floats.
    pub fn add(&mut self, name: &str, library: Library) -> Result<(), Error> {
        self.check_name(name)?;
        let descriptor = library.descriptor();
        for (role, infos) in [("input", &descriptor.inputs), ("output", &descriptor.outputs)] {
            if let Some(info) = infos.iter().find(|info| !elements::is_served(info.dtype)) {
                let what = format!("{role} {:?} is {}, for which the protocol has no datatype", info.name, info.dtype);
                return Err(Error(format!("cannot serve {name:?}: {what}")));
            }
        }
        self.models.insert(name.into(), Arc::new(Model::new(name, library)));
        Ok(())
    }

    /// Serves until the process gets SIGTERM or SIGINT, and then finishes the requests in flight.
    ///
    /// A second signal abandons them, which is an error. The process keeps its handlers for both signals.
    pub fn run(self, tell: impl Fn(Event)) -> Result<(), Error> {
        let Self { settings, models, listener, network } = self;
        let cannot_start = |error: io::Error| Error(format!("cannot start the server: {error}"));
        let workers = Workers::start(settings.threads).map_err(cannot_start)?;
        let routes = routes::routes(Service {
            models,
            regions: Regions::new(settings.allow_shared_memory),
            scheduler: workers.scheduler.clone(),
            places: Arc::new(Semaphore::new(settings.max_queue.get())),
            settings,
        });
        let finished = network.block_on(async {
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let (stop, stopped) = tokio::sync::oneshot::channel();
            let two_signals = async {
                unless(terminate.recv(), interrupt.recv()).await;
                tell(Event::Stopping);
                let _ = stop.send(());
                unless(terminate.recv(), interrupt.recv()).await;
            };
            tell(Event::Listening(listener.local_addr()?));
            Ok(unless(two_signals, connection::serve(listener, routes, async { drop(stopped.await) })).await)
        });
        // This cancels the runs that are left, for which the workers would otherwise wait.
        drop(network);
        finished.map_err(cannot_start)?.ok_or_else(|| Error("a second signal abandoned the requests in flight".into()))
    }
}
