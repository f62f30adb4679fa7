//! The shared memory through which a caller and its worker take turns.
//!
//! Invariants: every access is atomic, and a message is copied out before it is read, so nothing that one side
//! writes is unsound for the other. The file is sealed, so neither side can make the other fault.

use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create},
    mm::{MapFlags, ProtFlags, mmap, munmap},
    thread::futex,
};
use std::{
    hint, io,
    os::fd::{AsFd, OwnedFd},
    ptr::{self, NonNull},
    slice,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::*},
    thread,
    time::{Duration, Instant},
};

/// How long a waiting thread keeps its core before it offers it, again and again, to any thread that has work.
const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(4);

/// A counter that one process advances and the other waits on. It has a pair of cache lines to itself.
#[repr(C, align(128))]
pub struct Bell {
    count: AtomicU32,
    asleep: AtomicU32,
}

impl Bell {
    pub fn count(&self) -> u32 {
        self.count.load(Acquire)
    }

    /// Makes a system call only if the other side is asleep.
    pub fn ring(&self) {
        self.count.fetch_add(1, SeqCst);
        if self.asleep.load(SeqCst) != 0 {
            // It fails only for an address that is not mapped.
            let _ = futex::wake(&self.count, futex::Flags::empty(), 1);
        }
    }

    /// Waits for at most `limit` without sleeping, and tells whether the count has moved on from `heard`.
    pub fn spin(&self, heard: u32, limit: Duration) -> bool {
        let started = Instant::now();
        while self.count() == heard {
            match started.elapsed() {
                waited if waited > limit => return false,
                waited if waited > SPIN_WITHOUT_YIELDING => thread::yield_now(),
                _ => hint::spin_loop(),
            }
        }
        true
    }

    /// Sleeps for at most `limit`, and tells whether the count has moved on from `heard`. A signal ends it early.
    pub fn sleep(&self, heard: u32, limit: Option<Duration>) -> bool {
        self.asleep.store(1, SeqCst);
        if self.count.load(SeqCst) == heard {
            let limit = limit.and_then(|limit| limit.try_into().ok());
            // Whatever ended the wait, the count says what happened.
            let _ = futex::wait(&self.count, futex::Flags::empty(), heard, limit.as_ref());
        }
        self.asleep.store(0, Relaxed);
        self.count() != heard
    }
}

/// The start of the mailbox. One message follows it: the request, until the reply replaces it.
#[repr(C)]
pub struct Header {
    /// Set by a worker that speaks another version, before it exits. It is the first word in every version.
    pub other_version: AtomicU32,
    /// The run's cancel flag.
    pub cancel: AtomicU32,
    pub request: Bell,
    pub reply: Bell,
}

pub struct Mailbox {
    header: NonNull<Header>,
    bytes: usize,
}

// SAFETY: the mapping holds nothing but atomics.
unsafe impl Send for Mailbox {}
// SAFETY: likewise.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    /// Makes a mailbox for messages of up to `words` words, and the descriptor with which a worker opens it.
    pub fn create(words: usize) -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create("wootz-mailbox", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, (size_of::<Header>() + (1 + words) * size_of::<u64>()) as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::open(&file)?, file))
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        let bytes = fstat(&file)?.st_size as usize;
        if bytes < size_of::<Header>() + size_of::<u64>() {
            return Err(io::Error::other("the mailbox is too small"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no other memory is touched.
        let address = unsafe { mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { header: NonNull::new(address.cast()).expect("a mapping is never at 0"), bytes })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and large enough, and any bits are valid atomics.
        unsafe { self.header.as_ref() }
    }

    /// The message's length, and the room for its words.
    fn message(&self) -> (&AtomicU64, &[AtomicU64]) {
        let words = (self.bytes - size_of::<Header>()) / size_of::<u64>();
        // SAFETY: as in `header`, and the words end within the mapping.
        let words = unsafe { slice::from_raw_parts(self.header.add(1).cast().as_ptr(), words) };
        words.split_first().expect("`open` saw room for the length")
    }

    /// Leaves a message, which a bell then announces. One that does not fit is cut short, and so fails to decode.
    pub fn write(&self, message: &[u64]) {
        let (length, words) = self.message();
        length.store(message.len() as u64, Relaxed);
        words.iter().zip(message).for_each(|(word, &value)| word.store(value, Relaxed));
    }

    pub fn read(&self, message: &mut Vec<u64>) {
        let (length, words) = self.message();
        message.clear();
        message.extend(words.iter().take(length.load(Relaxed) as usize).map(|word| word.load(Relaxed)));
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`.
        let _ = unsafe { munmap(self.header.as_ptr().cast(), self.bytes) };
    }
}
