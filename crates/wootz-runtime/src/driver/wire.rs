//! The messages between a caller and its worker, as 64-bit words. `docs/driver.md` gives the layout.
//!
//! Decoding accepts any words without panicking, and keeps no more than it was given. It checks form alone: what
//! the numbers mean is for the receiver to check.

use crate::{Access, Descriptor, Error, Status, execution::Goal};
use std::num::NonZeroUsize;

/// Changes with any change to the messages or the mailbox. Both sides must have the same.
pub const VERSION: u32 = 1;

/// A reply's text is cut to this length.
const TEXT_BYTES: usize = 2048;

const ATTACH: u64 = 1;
const DETACH: u64 = 2;
const RUN: u64 = 3;
const SHAPES: u64 = 4;

const NO_VALUE: u64 = 0;
const EMPTY: u64 = 1;
const REGION: u64 = 2;

/// The most words that a message about this model takes.
pub fn capacity(descriptor: &Descriptor) -> usize {
    let operands = descriptor.inputs.iter().chain(&descriptor.outputs);
    8 + TEXT_BYTES / 8 + operands.map(|info| 6 + 2 * info.shape.len()).sum::<usize>()
}

/// The start of what a caller sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Map part of the file that is waiting on the socket, and know it by the number `pool`.
    Attach {
        pool: u64,
        offset: u64,
        length: u64,
        access: Access,
    },
    Detach {
        pool: u64,
    },
    /// Each input follows, and then each output: a [`Place`], a list of dimensions and a list of strides.
    Execute {
        goal: Goal,
        threads: Option<NonZeroUsize>,
        inputs: u64,
        outputs: u64,
    },
}

/// Where an argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    NoValue,
    Empty,
    Region { pool: u64, offset: u64, length: u64 },
}

/// Appends to a message.
pub struct Writer<'a>(&'a mut Vec<u64>);

impl<'a> Writer<'a> {
    /// Starts a request.
    pub fn order(words: &'a mut Vec<u64>, order: Order) -> Self {
        words.clear();
        match order {
            Order::Attach { pool, offset, length, access } => {
                words.extend([ATTACH, pool, offset, length, u64::from(access == Access::Writable)]);
            }
            Order::Detach { pool } => words.extend([DETACH, pool]),
            Order::Execute { goal, threads, inputs, outputs } => {
                let kind = if goal == Goal::Run { RUN } else { SHAPES };
                words.extend([kind, threads.map_or(0, NonZeroUsize::get) as u64, inputs, outputs]);
            }
        }
        Self(words)
    }

    /// Starts a reply. If the request was executed, a list of dimensions for each output follows.
    pub fn outcome(words: &'a mut Vec<u64>, outcome: &Result<(), Error>) -> Self {
        let (status, text) = match outcome {
            Ok(()) => (Status::OK, ""),
            Err(Error::Run { status, message }) => (*status, message.as_str()),
            Err(Error::Load { reason, .. }) => (Status::WORKER_ERROR, reason.as_str()),
        };
        let text = &text.as_bytes()[..text.floor_char_boundary(TEXT_BYTES)];
        words.clear();
        words.extend([status.0 as u64, text.len() as u64]);
        words.extend(text.chunks(8).map(|bytes| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))));
        Self(words)
    }

    pub fn place(&mut self, place: Place) {
        match place {
            Place::NoValue => self.0.push(NO_VALUE),
            Place::Empty => self.0.push(EMPTY),
            Place::Region { pool, offset, length } => self.0.extend([REGION, pool, offset, length]),
        }
    }

    pub fn list<T: Copy>(&mut self, list: Option<&[T]>, to_word: impl Fn(T) -> u64) {
        self.0.push(list.map_or(0, |list| list.len() as u64 + 1));
        self.0.extend(list.unwrap_or_default().iter().map(|&item| to_word(item)));
    }
}

/// Takes a message apart. `None` means that it is malformed.
pub struct Reader<'a>(pub &'a [u64]);

impl<'a> Reader<'a> {
    pub fn is_finished(&self) -> bool {
        self.0.is_empty()
    }

    fn words(&mut self, count: u64) -> Option<&'a [u64]> {
        self.0.split_off(..count as usize)
    }

    fn word(&mut self) -> Option<u64> {
        self.0.split_off_first().copied()
    }

    pub fn order(&mut self) -> Option<Order> {
        Some(match self.word()? {
            ATTACH => Order::Attach {
                pool: self.word()?,
                offset: self.word()?,
                length: self.word()?,
                access: *[Access::ReadOnly, Access::Writable].get(self.word()? as usize)?,
            },
            DETACH => Order::Detach { pool: self.word()? },
            kind @ (RUN | SHAPES) => Order::Execute {
                goal: if kind == RUN { Goal::Run } else { Goal::Shapes },
                threads: NonZeroUsize::new(self.word()? as usize),
                inputs: self.word()?,
                outputs: self.word()?,
            },
            _ => return None,
        })
    }

    pub fn outcome(&mut self) -> Option<Result<(), Error>> {
        let (status, length) = (Status(self.word()?.try_into().ok()?), self.word()?);
        let words = self.words(length.div_ceil(8))?;
        if status == Status::OK {
            return Some(Ok(()));
        }
        let text: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take(length as usize).collect();
        Some(Err(Error::Run { status, message: String::from_utf8_lossy(&text).into() }))
    }

    pub fn place(&mut self) -> Option<Place> {
        match self.word()? {
            NO_VALUE => Some(Place::NoValue),
            EMPTY => Some(Place::Empty),
            REGION => Some(Place::Region { pool: self.word()?, offset: self.word()?, length: self.word()? }),
            _ => None,
        }
    }

    /// The inner `None` is a list that was left out.
    pub fn list(&mut self) -> Option<Option<&'a [u64]>> {
        match self.word()? {
            0 => Some(None),
            count => self.words(count - 1).map(Some),
        }
    }
}
