//! Runs a request as an execution. Inputs are read where they arrived, and outputs are written where they leave from.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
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

pub struct Model {
    pub name: String,
    pub metrics: Metrics,
    library: Arc<Library>,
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
        Self { name: name.into(), metrics: Metrics::default(), library: Arc::new(library) }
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

    fn execute(&self, request: &Request, threads: NonZeroUsize, cancellation: &Cancellation) -> Result<Vec<Produced>> {
        let (infos, mut rooms) = (&self.descriptor().outputs, Vec::new());
        let mut execution = self.bind_inputs(request)?;
        for output in &request.outputs {
            let (info, shape) = (&infos[output.index], execution.output_shape(output.index)?.to_vec());
            let room = Room::new(&output.delivery, size_in_bytes(info, &shape));
            rooms.push((room.map_err(|why| why.about("output", &info.name))?, shape));
        }
        for index in 0..infos.len() {
            execution.bind_output(index, Argument::no_value())?;
        }
        for (output, (room, shape)) in request.outputs.iter().zip(&mut rooms) {
            execution.bind_output(output.index, room.argument().shape(shape))?;
        }
        execution.set_threads(Some(threads));
        cancellation.cover(&execution);
        execution.run()?;
        drop(execution);
        Ok(rooms.into_iter().map(|(room, shape)| Produced { shape, bytes: room.into_bytes() }).collect())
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

/// Where an output is written.
enum Room<'a> {
    /// From `start` to the end.
    Own { bytes: Vec<u8>, start: usize },
    /// At the window's start.
    Shared { window: &'a Window, length: u64 },
}

impl<'a> Room<'a> {
    fn new(delivery: &'a Delivery, length: usize) -> Result<Self> {
        if let Delivery::Shared(window) = delivery {
            if length as u64 > window.length {
                refuse!("it needs {length} bytes, but shared_memory_byte_size is {}", window.length);
            }
            return Ok(Self::Shared { window, length: length as u64 });
        }
        let mut bytes = Vec::<u8>::new();
        body::reserve(&mut bytes, length.saturating_add(CACHE_LINE))?;
        let start = bytes.as_ptr().align_offset(CACHE_LINE);
        bytes.resize(start + length, 0);
        Ok(Self::Own { bytes, start })
    }

    fn argument(&mut self) -> Argument<'_, '_> {
        match self {
            Self::Own { bytes, start } => Argument::slice_mut(&mut bytes[*start..]),
            Self::Shared { window, length } => Argument::region(&window.region.pool, window.offset, *length),
        }
    }

    fn into_bytes(self) -> Bytes {
        match self {
            Self::Own { bytes, start } => Bytes::from(bytes).split_off(start),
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
