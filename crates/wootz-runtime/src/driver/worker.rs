//! The worker's side: it loads one library and serves requests until its caller is gone.
//!
//! Invariant: nothing in a request is trusted. Every argument is bound to an [`Execution`] of the worker's own, so it
//! passes the same checks as in the caller, against the worker's own descriptor and mappings.

use super::{
    mailbox::Mailbox,
    socket,
    wire::{Order, Place, Reader, VERSION, Writer},
};
use crate::{Argument, Error, Execution, Library, Memory, Status};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    process::{Signal, getpid, kill_process},
    stdio::stdin,
};
use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    os::fd::AsRawFd,
    process,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// How long a worker stays awake after a reply, in case another request follows.
const SPIN: Duration = Duration::from_micros(500);

/// Makes this process the worker of the [`Driver`](super::Driver) that started it. The driver ends it.
///
/// Register the model's external functions first. Standard input is the driver's socket, and nothing else may read it.
/// If no driver started the process, this says so on standard error and exits with status 2.
pub fn worker_main() -> ! {
    let Err(error) = serve();
    eprintln!("error: this program runs models for a wootz driver, and has to be started by one ({error})");
    process::exit(2)
}

fn serve() -> io::Result<Infallible> {
    let (version, file) = socket::receive(stdin())?;
    let mailbox = Mailbox::open(file)?;
    let header = mailbox.header();
    if version != VERSION {
        header.other_version.store(VERSION, Relaxed);
        process::exit(1);
    }
    thread::Builder::new().name("wootz-watchdog".into()).spawn(die_with_the_caller)?;

    // The very file that the caller read the descriptor from, whatever has happened to its name.
    let (_, file) = socket::receive(stdin())?;
    let (mut request, mut reply, mut heard) = (Vec::new(), Vec::new(), header.request.count());
    let execution = match Library::load(format!("/proc/self/fd/{}", file.as_raw_fd())) {
        Ok(library) => Execution::new(Arc::new(library)),
        Err(error) => {
            Writer::outcome(&mut reply, &Err(error));
            mailbox.write(&reply);
            header.reply.ring();
            loop {
                thread::park(); // Exiting would race with the reply.
            }
        }
    };
    let mut server = Server::new(execution, HashMap::new());
    Writer::outcome(&mut reply, &Ok(()));
    loop {
        mailbox.write(&reply);
        header.reply.ring();
        if !header.request.spin(heard, SPIN) {
            while !header.request.sleep(heard, None) {}
        }
        heard = header.request.count();
        mailbox.read(&mut request);
        server.answer(&request, &header.cancel, &mut reply);
    }
}

/// For the fuzzer; not a stable interface. Answers as a worker that knows `pools` by the numbers from 1.
pub fn answer_in_process(
    library: Arc<Library>,
    pools: impl IntoIterator<Item = Memory>,
    requests: impl Iterator<Item = Vec<u64>>,
) -> impl Iterator<Item = Status> {
    let (mut server, mut reply) = (Server::new(Execution::new(library), (1..).zip(pools).collect()), Vec::new());
    requests.map(move |request| {
        // A caller has to withstand the same words as a reply.
        Reader(&request).outcome();
        server.answer(&request, &AtomicU32::new(0), &mut reply);
        match Reader(&reply).outcome().expect("a reply is well formed") {
            Err(Error::Run { status, .. }) => status,
            _ => Status::OK,
        }
    })
}

/// The parent-death signal reaches only the driver's own child. This covers a worker that a script has started.
fn die_with_the_caller() {
    let socket = stdin();
    // With no events asked for, only a hang-up ends the wait.
    if retry_on_intr(|| poll(&mut [PollFd::new(&socket, PollFlags::empty())], None)).is_ok() {
        // Not `exit`, whose handlers could wait for a run that never ends.
        let _ = kill_process(getpid(), Signal::KILL);
    }
}

struct Server {
    execution: Execution<'static>,
    pools: HashMap<u64, Memory>,
    /// The request whose arguments the execution has accepted, if any. Its repetition needs no binding.
    bound: Vec<u64>,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

impl Server {
    fn new(execution: Execution<'static>, pools: HashMap<u64, Memory>) -> Self {
        Self { execution, pools, bound: vec![], shape: vec![], strides: vec![] }
    }

    fn answer(&mut self, request: &[u64], cancel: &AtomicU32, reply: &mut Vec<u64>) {
        let mut reader = Reader(request);
        let outcome = match reader.order() {
            Some(Order::Execute { goal, threads, inputs, outputs }) => {
                self.execution.set_threads(threads);
                let bound = if request == self.bound { Ok(()) } else { self.bind(request, reader, inputs, outputs) };
                let outcome = bound.and_then(|()| self.execution.serve(goal, cancel));
                let mut writer = Writer::outcome(reply, &outcome);
                return self.execution.known_shapes().for_each(|shape| writer.list(shape, |size| size as u64));
            }
            Some(Order::Attach { pool, offset, length, access }) if reader.is_finished() => {
                self.forget(pool);
                let file = socket::receive(stdin()).map_err(|error| Error::Run {
                    status: Status::POOL_ERROR,
                    message: format!("the worker did not receive a pool: {error}"),
                });
                // SAFETY: the caller holds a claim on every region while it is run on. A truncation can at worst
                // kill this process, which is what it is for.
                let memory = file.and_then(|(_, file)| unsafe { Memory::from_fd(file, offset, length, access) });
                memory.map(|memory| drop(self.pools.insert(pool, memory)))
            }
            Some(Order::Detach { pool }) if reader.is_finished() => {
                self.forget(pool);
                Ok(())
            }
            _ => Err(malformed()),
        };
        Writer::outcome(reply, &outcome);
    }

    fn forget(&mut self, pool: u64) {
        self.unbind();
        self.pools.remove(&pool);
    }

    fn unbind(&mut self) {
        self.execution.clear();
        self.bound.clear();
    }

    fn bind(&mut self, request: &[u64], mut reader: Reader<'_>, inputs: u64, outputs: u64) -> Result<(), Error> {
        self.unbind();
        for index in 0..inputs {
            self.bind_next(&mut reader, |execution, argument| execution.bind_input(index as usize, argument))?;
        }
        for index in 0..outputs {
            self.bind_next(&mut reader, |execution, argument| execution.bind_output(index as usize, argument))?;
        }
        if !reader.is_finished() {
            return Err(malformed());
        }
        self.bound.extend_from_slice(request);
        Ok(())
    }

    fn bind_next(
        &mut self,
        reader: &mut Reader<'_>,
        bind: impl FnOnce(&mut Execution<'static>, Argument<'static, '_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (Some(place), Some(shape), Some(strides)) = (reader.place(), reader.list(), reader.list()) else {
            return Err(malformed());
        };
        let mut argument = match place {
            Place::NoValue => Argument::no_value(),
            Place::Empty => Argument::slice_mut::<u8>(&mut []),
            Place::Region { pool, offset, length } => {
                let unknown =
                    || Error::Run { status: Status::POOL_ERROR, message: format!("the worker has no pool {pool}") };
                Argument::region(self.pools.get(&pool).ok_or_else(unknown)?, offset, length)
            }
        };
        if let Some(shape) = shape {
            self.shape.clear();
            self.shape.extend(shape.iter().map(|&size| size as usize));
            argument = argument.shape(&self.shape);
        }
        if let Some(strides) = strides {
            self.strides.clear();
            self.strides.extend(strides.iter().map(|&stride| stride as isize));
            argument = argument.strides(&self.strides);
        }
        bind(&mut self.execution, argument)
    }
}

fn malformed() -> Error {
    Error::Run { status: Status::VALUE_ERROR, message: "the request to the worker is malformed".into() }
}
