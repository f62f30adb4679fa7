//! Runs a request as an execution. Inputs are read where they arrived, and outputs are written where they leave from.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use axum::{body::Bytes, http::StatusCode};
use wootz_runtime::{Argument, Canceller, Descriptor, Error, Execution, Library, Status};

use crate::{
    answer::Produced,
    body,
    failure::{Failure, Result, refuse},
    metrics::Metrics,
    regions::Window,
    request::{Delivery, Request, Source, may_be_left_out, size_in_bytes},
};

const CACHE_LINE: usize = 64;
/// The least room for an output whose size depends on data.
const SMALLEST_GUESS: usize = 64 << 10;

pub struct Model {
    pub name: String,
    pub metrics: Metrics,
    library: Arc<Library>,
    /// The bytes that each output took in the last run that asked for it.
    last_lengths: Vec<AtomicUsize>,
}

/// Stops a request's run, whether or not it has started.
#[derive(Default)]
pub struct Cancellation {
    is_set: AtomicBool,
    canceller: Mutex<Option<Canceller>>,
}

impl Cancellation {
    pub fn cancel(&self) {
        self.is_set.store(true, SeqCst);
        self.canceller.lock().expect("nothing panics under the lock").iter().for_each(Canceller::cancel);
    }

    fn cover(&self, execution: &Execution<'_>) {
        *self.canceller.lock().expect("nothing panics under the lock") = Some(execution.canceller());
        if self.is_set.load(SeqCst) {
            self.cancel();
        }
    }
}

impl Model {
    pub fn new(name: &str, library: Library) -> Self {
        let last_lengths = library.descriptor().outputs.iter().map(|_| AtomicUsize::new(0)).collect();
        Self { name: name.into(), metrics: Metrics::default(), library: Arc::new(library), last_lengths }
    }

    pub fn descriptor(&self) -> &Descriptor {
        self.library.descriptor()
    }

    /// Returns the outputs in the request's order.
    pub fn run(&self, request: &Request, threads: NonZeroUsize, cancellation: &Cancellation) -> Result<Vec<Produced>> {
        let check_regions = || request.windows().try_for_each(|window| window.region.check_whole());
        check_regions()?;
        let outcome = self.execute(request, threads, cancellation);
        check_regions().and(outcome)
    }

    /// An output whose shape depends on data gets a guessed capacity. If that is too small, the run is repeated.
    fn execute(&self, request: &Request, threads: NonZeroUsize, cancellation: &Cancellation) -> Result<Vec<Produced>> {
        let infos = &self.descriptor().outputs;
        let mut last_lengths: Vec<_> = self.last_lengths.iter().map(|length| length.load(Relaxed)).collect();
        loop {
            let (mut rooms, mut execution) = (Vec::new(), self.bind_inputs(request)?);
            for output in &request.outputs {
                let (info, shape) = (&infos[output.index], known_shape(&mut execution, output.index)?);
                let room = match &shape {
                    Some(shape) => Room::new(&output.delivery, size_in_bytes(info, shape)),
                    None => Room::guessed(&output.delivery, last_lengths[output.index]),
                };
                rooms.push((room.map_err(|why| why.about("output", &info.name))?, shape));
            }
            for index in 0..infos.len() {
                execution.bind_output(index, Argument::no_value())?;
            }
            for (output, (room, shape)) in request.outputs.iter().zip(&mut rooms) {
                let argument = shape.as_ref().into_iter().fold(room.argument(), |argument, it| argument.shape(it));
                execution.bind_output(output.index, argument)?;
            }
            execution.set_threads(Some(threads));
            cancellation.cover(&execution);
            let fitted = match execution.run() {
                Err(Error::Run { status: Status::INSUFFICIENT_OUTPUT, .. }) => false,
                outcome => outcome.map(|()| true)?,
            };
            let mut shapes = Vec::new();
            for output in &request.outputs {
                let Some(shape) = known_shape(&mut execution, output.index)? else { continue };
                let (info, length) = (&infos[output.index], &mut last_lengths[output.index]);
                *length = size_in_bytes(info, &shape);
                check_window(&output.delivery, *length).map_err(|why| why.about("output", &info.name))?;
                self.last_lengths[output.index].store(*length, Relaxed);
                shapes.push((shape, *length));
            }
            drop(execution);
            if fitted {
                let produce = |((room, _), (shape, length))| Produced { shape, bytes: Room::into_bytes(room, length) };
                return Ok(rooms.into_iter().zip(shapes).map(produce).collect());
            }
        }
    }

    fn bind_inputs<'a>(&self, request: &'a Request) -> Result<Execution<'a>> {
        let mut execution = Execution::new(self.library.clone());
        for input in &request.inputs {
            let argument = match &input.source {
                Source::Body(bytes) => Argument::slice(bytes),
                Source::Shared(window) => Argument::region(&window.region.pool, window.offset, window.length),
            };
            execution.bind_input(&self.descriptor().inputs[input.index].name, argument.shape(&input.shape))?;
        }
        for (index, info) in self.descriptor().inputs.iter().enumerate() {
            if may_be_left_out(info) && request.inputs.iter().all(|input| input.index != index) {
                execution.bind_input(&info.name, Argument::no_value())?;
            }
        }
        Ok(execution)
    }
}

/// `None` if the shape depends on data, and no run has found it.
fn known_shape(execution: &mut Execution<'_>, output: usize) -> Result<Option<Vec<usize>>> {
    match execution.output_shape(output) {
        Err(Error::Run { status: Status::NOT_YET_KNOWN, .. }) => Ok(None),
        shape => Ok(Some(shape?.to_vec())),
    }
}

fn check_window(delivery: &Delivery, length: usize) -> Result<()> {
    if let Delivery::Shared(window) = delivery
        && length as u64 > window.length
    {
        refuse!("it needs {length} bytes, but shared_memory_byte_size is {}", window.length);
    }
    Ok(())
}

/// Where an output is written.
enum Room<'a> {
    /// From `start` to the end.
    Own { bytes: Vec<u8>, start: usize },
    /// At the window's start.
    Shared { window: &'a Window, length: u64 },
}

impl<'a> Room<'a> {
    fn new(delivery: &'a Delivery, length: usize) -> Result<Self> {
        check_window(delivery, length)?;
        if let Delivery::Shared(window) = delivery {
            return Ok(Self::Shared { window, length: length as u64 });
        }
        let mut bytes = Vec::<u8>::new();
        body::reserve(&mut bytes, length.saturating_add(CACHE_LINE))?;
        let start = bytes.as_ptr().align_offset(CACHE_LINE);
        bytes.resize(start + length, 0);
        Ok(Self::Own { bytes, start })
    }

    fn guessed(delivery: &'a Delivery, last_length: usize) -> Result<Self> {
        match delivery {
            Delivery::Shared(window) => Ok(Self::Shared { window, length: window.length }),
            _ => Self::new(delivery, last_length.saturating_mul(2).max(SMALLEST_GUESS)),
        }
    }

    fn argument(&mut self) -> Argument<'_, '_> {
        match self {
            Self::Own { bytes, start } => Argument::slice_mut(&mut bytes[*start..]),
            // As a region, this could mean the whole pool.
            Self::Shared { length: 0, .. } => Argument::slice_mut::<u8>(&mut []),
            Self::Shared { window, length } => Argument::region(&window.region.pool, window.offset, *length),
        }
    }

    fn into_bytes(self, length: usize) -> Bytes {
        match self {
            Self::Own { bytes, start } => Bytes::from(bytes).slice(start..start + length),
            Self::Shared { .. } => Bytes::new(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Run {
                status:
                    Status::TYPE_ERROR
                    | Status::VALUE_ERROR
                    | Status::INDEX_ERROR
                    | Status::WRONG_SHAPE
                    | Status::MISALIGNED
                    | Status::OVERLAP
                    | Status::POOL_ERROR,
                ..
            } => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
