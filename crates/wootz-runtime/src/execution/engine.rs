//! What stands between a checked request and whatever runs it, here or in another process.

use super::{local::Local, request::Request};
use crate::{Descriptor, Error, Library, Status};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

/// What executions are made from.
pub(crate) trait Model: Send + Sync {
    fn descriptor(&self) -> &Descriptor;

    /// What runs one execution's requests.
    fn engine(self: Arc<Self>) -> Engine;
}

impl Model for Library {
    fn descriptor(&self) -> &Descriptor {
        self.descriptor()
    }

    fn engine(self: Arc<Self>) -> Engine {
        Engine::Local(Box::new(Local::new(self)))
    }
}

pub(crate) enum Engine {
    Local(Box<Local>),
    Remote(Box<dyn Remote>),
}

impl Engine {
    pub(super) fn local(&mut self, what: &str) -> Result<&mut Local, Error> {
        match self {
            Self::Local(local) => Ok(local),
            Self::Remote(_) => {
                let message = format!("a run in a worker process cannot use {what} of the caller's");
                Err(Error::Run { status: Status::VALUE_ERROR, message })
            }
        }
    }
}

/// What is wanted of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The outputs.
    Run,
    /// The outputs' shapes. No data is touched, and the outputs' bindings do not count.
    Shapes,
}

/// Runs requests in another process, which binds them to an execution of its own and so checks them again.
pub(crate) trait Remote: Send {
    /// Records in `shapes` those that it learns, even if it fails. It watches `stop` itself, and once it has returned
    /// nothing touches the request's memory.
    fn run(&mut self, request: &Request, goal: Goal, stop: Stop<'_>, shapes: &mut Shapes) -> Result<(), Error>;
}

/// The reasons to end a run early.
#[derive(Clone, Copy)]
pub(crate) struct Stop<'a> {
    pub deadline: Option<Instant>,
    /// 0, [`Self::CANCELLED`] or [`Self::EXPIRED`].
    pub flag: &'a AtomicU32,
}

impl Stop<'_> {
    pub const CANCELLED: u32 = 1;
    pub const EXPIRED: u32 = 2;

    /// Fails, with the error to report, if the run should end.
    pub fn check(&self) -> Result<(), Error> {
        let (status, message) = match self.flag.load(Relaxed) {
            Self::CANCELLED => (Status::CANCELLED, "the run was cancelled"),
            0 if self.deadline.is_none_or(|deadline| Instant::now() < deadline) => return Ok(()),
            _ => (Status::DEADLINE_EXCEEDED, "the deadline passed before the run ended"),
        };
        Err(Error::Run { status, message: message.into() })
    }
}

/// What is known of the outputs' shapes, and of the workspace's size.
pub(crate) struct Shapes {
    outputs: Vec<(bool, Vec<usize>)>,
    /// The bytes that the last run asked for, or 0. Measuring misses those that depend on data.
    pub(super) workspace: u64,
}

impl Shapes {
    pub(super) fn new(descriptor: &Descriptor) -> Self {
        let outputs = descriptor.outputs.iter().map(|info| (false, vec![0; info.shape.len()])).collect();
        Self { outputs, workspace: 0 }
    }

    pub fn get(&self, output: usize) -> Option<&[usize]> {
        let (is_known, shape) = &self.outputs[output];
        is_known.then_some(shape)
    }

    /// Records an output's shape, which has the output's rank.
    pub fn set(&mut self, output: usize, shape: impl IntoIterator<Item = usize>) {
        let (is_known, sizes) = &mut self.outputs[output];
        sizes.iter_mut().zip(shape).for_each(|(slot, size)| *slot = size);
        *is_known = true;
    }

    pub(super) fn forget(&mut self) {
        self.outputs.iter_mut().for_each(|(is_known, _)| *is_known = false);
        self.workspace = 0;
    }
}
