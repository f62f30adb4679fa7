//! Turns an execution's request into messages for one worker, and its reply into outputs.
//!
//! Invariants: the caller never touches a pool of the application's, so a truncated one cannot harm it. A reply is
//! checked before any of it is used. A pool is mapped once, and stays mapped from run to run.

use super::{
    link::Link,
    staging::{self, Layout},
    wire::{Order, Place, Reader, Writer},
};
use crate::{
    Error, Memory, Status,
    execution::{Bound, Goal, Location, Request, Shapes, Stop},
    memory::weak::WeakMemory,
};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The most pools that a worker keeps mapped, unless one request needs more.
const MAPPED_POOLS: usize = 256;

pub struct Client {
    pub link: Link,
    /// The pools that the worker has mapped, by [`Memory::key`].
    pools: HashMap<usize, Mapped>,
    staging: Option<Memory>,
    requests: u64,
    attachments: u64,
}

struct Mapped {
    /// What the worker knows it by.
    number: u64,
    pool: WeakMemory,
    last_request: u64,
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self { link, pools: HashMap::new(), staging: None, requests: 0, attachments: 0 }
    }

    /// `duration` is how long the worker took last time, and is updated.
    pub fn execute(
        &mut self,
        request: &Request,
        goal: Goal,
        stop: Stop<'_>,
        shapes: &mut Shapes,
        duration: &mut Duration,
    ) -> Result<(), Error> {
        self.map_pools(request, goal, stop)?;
        self.write_request(request, goal);
        if goal == Goal::Run {
            self.stage_inputs(request);
        }
        let sent = Instant::now();
        self.link.exchange(stop, *duration)?;
        *duration = sent.elapsed();

        let outcome = read_reply(&self.link.words, request, goal, shapes);
        outcome.unwrap_or_else(|| Err(self.link.abandon(MALFORMED)))?;
        if goal == Goal::Run {
            self.unstage_outputs(request, shapes);
        }
        Ok(())
    }

    fn map_pools(&mut self, request: &Request, goal: Goal, stop: Stop<'_>) -> Result<(), Error> {
        let arguments = request.inputs.iter().chain(if goal == Goal::Run { &request.outputs[..] } else { &[] });
        staging::reserve(&mut self.staging, arguments.clone())?;
        while let Some((&key, _)) = self.pools.iter().find(|(_, mapped)| mapped.pool.is_dropped()) {
            self.detach(key, stop)?;
        }
        self.requests += 1;
        let staging = self.staging.clone();
        let pools = arguments.filter_map(|bound| match &bound.location {
            Location::Region(pool, _) => Some(pool),
            _ => None,
        });
        for pool in pools.chain(&staging) {
            match self.pools.get_mut(&pool.key()) {
                Some(mapped) => mapped.last_request = self.requests,
                None => self.attach(pool, stop)?,
            }
        }
        while self.pools.len() > MAPPED_POOLS
            && let Some((&key, oldest)) = self.pools.iter().min_by_key(|(_, mapped)| mapped.last_request)
            && oldest.last_request < self.requests
        {
            self.detach(key, stop)?;
        }
        Ok(())
    }

    fn attach(&mut self, pool: &Memory, stop: Stop<'_>) -> Result<(), Error> {
        self.attachments += 1;
        let (number, offset, length, access) = (self.attachments, pool.file_offset(), pool.len(), pool.access());
        self.link.send(pool)?;
        self.order(Order::Attach { pool: number, offset, length, access }, stop)?;
        self.pools.insert(pool.key(), Mapped { number, pool: pool.downgrade(), last_request: self.requests });
        Ok(())
    }

    fn detach(&mut self, key: usize, stop: Stop<'_>) -> Result<(), Error> {
        self.pools.remove(&key).map_or(Ok(()), |mapped| self.order(Order::Detach { pool: mapped.number }, stop))
    }

    fn order(&mut self, order: Order, stop: Stop<'_>) -> Result<(), Error> {
        Writer::order(&mut self.link.words, order);
        self.link.exchange(stop, Duration::ZERO)?;
        Reader(&self.link.words).outcome().unwrap_or_else(|| Err(self.link.abandon(MALFORMED)))
    }

    fn write_request(&mut self, request: &Request, goal: Goal) {
        let Request { inputs, outputs, threads, .. } = request;
        let order =
            Order::Execute { goal, threads: *threads, inputs: inputs.len() as u64, outputs: outputs.len() as u64 };
        let (mut writer, mut layout) = (Writer::order(&mut self.link.words, order), Layout::default());
        for (position, bound) in inputs.iter().chain(outputs).enumerate() {
            let region = |pool: &Memory, offset| Place::Region {
                pool: self.pools[&pool.key()].number,
                offset,
                length: bound.length,
            };
            writer.place(match (&bound.location, self.staging.as_ref().zip(layout.place(bound))) {
                _ if goal == Goal::Shapes && position >= inputs.len() => Place::NoValue,
                (_, Some((staging, offset))) => region(staging, offset),
                (Location::Region(pool, offset), _) => region(pool, *offset),
                (Location::Empty, _) => Place::Empty,
                _ => Place::NoValue,
            });
            writer.list(bound.shape(), |size| size as u64);
            writer.list(bound.strides(), |stride| stride as u64);
        }
    }

    /// Each argument's address in the staging pool, if it has one: the inputs, and then the outputs.
    fn staged<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = (&'a Bound, Option<*mut u8>)> {
        let mut layout = Layout::default();
        request.inputs.iter().chain(&request.outputs).map(move |bound| {
            let place = self.staging.as_ref().zip(layout.place(bound));
            (bound, place.map(|(pool, offset)| pool.as_ptr().wrapping_add(offset as usize)))
        })
    }

    fn stage_inputs(&self, request: &Request) {
        let infos = request.descriptor().inputs.iter().filter(|info| !info.presence);
        for ((bound, staged), info) in self.staged(request).zip(infos) {
            if let Some(staged) = staged {
                // SAFETY: the binding vouches for its bytes, and as many were reserved in a pool that is ours alone.
                unsafe { staging::copy(bound, info.dtype.size(), bound.start(), staged) };
            }
        }
    }

    fn unstage_outputs(&self, request: &Request, shapes: &Shapes) {
        let outputs = self.staged(request).skip(request.inputs.len()).zip(&request.descriptor().outputs);
        for (index, ((bound, staged), info)) in outputs.enumerate() {
            let (Some(staged), Some(shape), element) = (staged, shapes.get(index), info.dtype.size()) else { continue };
            // SAFETY: as for inputs, and `read_reply` saw that the shape fits in the binding.
            unsafe {
                match bound.shape() {
                    Some(_) => staging::copy(bound, element, staged, bound.start()),
                    None => staged.copy_to_nonoverlapping(bound.start(), shape.iter().product::<usize>() * element),
                }
            }
        }
    }
}

const MALFORMED: &str = "sent a malformed reply, and was killed";

/// Records the shapes and returns the outcome, or `None` unless a sound worker could have sent the reply.
fn read_reply(words: &[u64], request: &Request, goal: Goal, shapes: &mut Shapes) -> Option<Result<(), Error>> {
    let mut reader = Reader(words);
    let outcome = reader.outcome()?;
    let (is_written, lists) = (outcome.is_ok() && goal == Goal::Run, reader.0);
    for (bound, info) in request.outputs.iter().zip(&request.descriptor().outputs) {
        let has_data = is_written && !matches!(bound.location, Location::NoValue);
        let Some(shape) = reader.list()? else {
            if has_data {
                return None;
            }
            continue;
        };
        let bytes = shape.iter().try_fold(info.dtype.size() as u64, |bytes, &size| bytes.checked_mul(size));
        let fits = match bound.shape() {
            Some(given) => given.iter().map(|&size| size as u64).eq(shape.iter().copied()),
            None => bytes.is_some_and(|bytes| bytes <= bound.length),
        };
        if shape.len() != info.shape.len() || (has_data && !fits) {
            return None;
        }
    }
    let mut reader = reader.is_finished().then_some(Reader(lists))?;
    for index in 0..request.outputs.len() {
        if let Some(shape) = reader.list()? {
            shapes.set(index, shape.iter().map(|&size| size as usize));
        }
    }
    Some(outcome)
}

/// Says why a request failed, where the caller knows more than the worker did.
pub fn explain(error: Error, client: &mut Client, request: &Request, stop: Stop<'_>) -> Error {
    match error {
        // The worker is told to stop, and not why.
        Error::Run { status: Status::CANCELLED, .. } if !client.link.life().has_ended() => {
            stop.check().err().unwrap_or(error)
        }
        // It may have found a pool cut short as it mapped it, before or after the run, or by a fault.
        Error::Run { status: Status::WORKER_ERROR | Status::POOL_ERROR | Status::OUTSIDE_POOL, .. } => {
            client.link.kill();
            request.check_pools().err().unwrap_or(error)
        }
        _ => error,
    }
}
