//! Memory pools: shared mappings of a file descriptor, which another process can map too.
//!
//! Invariant: safe code never gets a reference into a pool. It copies in and out under a [claim](claims), as a run
//! holds claims on its regions, so within this process no byte is written while anything else uses it.
//!
//! The one exception is the file itself. Safe code can reach it through [`AsFd`], and then write to it, or truncate one
//! that is not sealed, with no claim. Like a write to `/proc/self/mem`, that goes through the kernel, where no type can
//! prevent it. Every promise about a pool's bytes assumes that nobody does so while they are in use.

pub(crate) mod claims;
pub(crate) mod weak;

use crate::{Error, Status};
use claims::{Claim, Extent};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use std::{
    fmt::Display,
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    sync::Arc,
};

/// What may be done with a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It can hold inputs only.
    ReadOnly,
    /// It can hold outputs too. What is written reaches the file.
    Writable,
}

/// A pool of memory whose regions can be bound to an [`Execution`](crate::Execution).
///
/// Clones are the same pool, and are equal. It stays mapped while a clone or a binding refers to it.
#[derive(Clone, Debug)]
pub struct Memory(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    file: File,
    /// The device and inode.
    identity: (u64, u64),
    file_offset: u64,
    mapping: MmapRaw,
    access: Access,
    can_shrink: bool,
}

impl Memory {
    /// Makes a writable pool of zeros in anonymous shared memory. Nobody can change its size.
    pub fn anonymous(length: u64) -> Result<Self, Error> {
        let create = || {
            let fd = rustix::fs::memfd_create(c"wootz", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            rustix::fs::ftruncate(&fd, length)?;
            rustix::fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            io::Result::Ok(fd)
        };
        let name = format_args!("a pool of {length} bytes");
        Self::map(create().map_err(|error| unusable(name, error))?, 0, length, Access::Writable, name)
    }

    /// Maps `length` bytes of a file from `offset`, which need not be aligned. A length of 0 means the rest of it.
    ///
    /// # Safety
    /// While a run in this process, [`read`](Self::read) or [`write`](Self::write) uses some bytes, nothing changes
    /// them except through a `Memory` of this process, and nothing truncates the file.
    pub unsafe fn from_fd(fd: OwnedFd, offset: u64, length: u64, access: Access) -> Result<Self, Error> {
        Self::map(fd, offset, length, access, "the file descriptor")
    }

    /// Maps the whole file at `path`.
    ///
    /// # Safety
    /// As for [`from_fd`](Self::from_fd).
    pub unsafe fn open(path: impl AsRef<Path>, access: Access) -> Result<Self, Error> {
        let path = path.as_ref();
        let mode = if access == Access::Writable { OFlags::RDWR } else { OFlags::RDONLY };
        // Opening a pipe would otherwise wait for a writer.
        let fd = rustix::fs::open(path, mode | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
        Self::map(fd.map_err(|error| unusable(path.display(), error))?, 0, 0, access, path.display())
    }

    fn map(fd: OwnedFd, offset: u64, length: u64, access: Access, name: impl Display) -> Result<Self, Error> {
        let file = File::from(fd);
        // Read before the size, which cannot then be out of date.
        let can_shrink = !rustix::fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let metadata = file.metadata().map_err(|error| unusable(&name, error))?;
        if !metadata.is_file() {
            return Err(unusable(name, "it is neither a regular file nor shared memory"));
        }
        let size = metadata.len();
        let Some(rest) = size.checked_sub(offset).filter(|&rest| length <= rest) else {
            let message = format!("cannot map {name}: {length} bytes at offset {offset} lie outside its {size} bytes");
            return Err(Error::Run { status: Status::OUTSIDE_POOL, message });
        };
        let mut options = MmapOptions::new();
        options.offset(offset).len(if length == 0 { rest } else { length } as usize);
        let mapping = match access {
            Access::ReadOnly => options.map_raw_read_only(&file),
            Access::Writable => options.map_raw(&file),
        };
        let (mapping, identity) = (mapping.map_err(|error| unusable(name, error))?, (metadata.dev(), metadata.ino()));
        Ok(Self(Arc::new(Pool { file, identity, file_offset: offset, mapping, access, can_shrink })))
    }

    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.0.mapping.len() as u64
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the pool can be written.
    pub fn access(&self) -> Access {
        self.0.access
    }

    /// Where the pool starts in its file.
    pub fn file_offset(&self) -> u64 {
        self.0.file_offset
    }

    /// The first byte. Whoever uses it has to keep clear of the runs that use the same bytes.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.mapping.as_mut_ptr()
    }

    /// Copies bytes out of the pool, after waiting for any run that writes them.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let _claim = self.claim(offset, bytes.len(), false)?;
        // SAFETY: the bytes are in the pool, and no `Memory` or run writes them during the claim. A write through the
        // descriptor can tear the copy, which is still valid bytes.
        unsafe { self.as_ptr().add(offset as usize).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    /// Copies bytes into the pool, after waiting for any run that uses them.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        if self.access() == Access::ReadOnly {
            return Err(Error::Run { status: Status::READ_ONLY, message: "the pool is read-only".into() });
        }
        let _claim = self.claim(offset, bytes.len(), true)?;
        // SAFETY: the bytes are in a writable pool, and no other `Memory` or run uses them during the claim. A write
        // through the descriptor can mix with this one.
        unsafe { self.as_ptr().add(offset as usize).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn claim(&self, offset: u64, length: usize, writes: bool) -> Result<Claim, Error> {
        let refuse = |status| move |message| Error::Run { status, message };
        self.check_region(offset, length as u64).map_err(refuse(Status::OUTSIDE_POOL))?;
        self.check_intact().map_err(refuse(Status::POOL_ERROR))?;
        Claim::wait_for([self.extent(offset, length as u64, writes)].into_iter(), || Ok(()))
    }

    pub(crate) fn check_region(&self, offset: u64, length: u64) -> Result<(), String> {
        match offset.checked_add(length) {
            Some(end) if end <= self.len() => Ok(()),
            _ => Err(format!("{length} bytes at offset {offset} lie outside the pool of {} bytes", self.len())),
        }
    }

    /// Fails if touching the pool would raise SIGBUS.
    pub(crate) fn check_intact(&self) -> Result<(), String> {
        if !self.0.can_shrink {
            return Ok(());
        }
        let (size, needed) =
            (self.0.file.metadata().map_err(|e| e.to_string())?.len(), self.file_offset() + self.len());
        if size < needed {
            return Err(format!("the pool's file was truncated to {size} bytes, but the pool needs {needed}"));
        }
        Ok(())
    }

    /// Names a region of the pool in a way that every mapping of the same file shares.
    pub(crate) fn extent(&self, offset: u64, length: u64, writes: bool) -> Extent {
        let start = self.file_offset() + offset;
        Extent { file: self.0.identity, start, end: start + length, writes }
    }
}

/// The pool's file, for passing to another process.
///
/// Writing through it waits for no run. Do not change bytes that a run is using: the model may read a value twice, so an
/// index that it has checked can then take it out of bounds. A [`Driver`](crate::Driver) confines that to its worker.
impl AsFd for Memory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

impl PartialEq for Memory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Memory {}

fn unusable(name: impl Display, why: impl Display) -> Error {
    Error::Run { status: Status::POOL_ERROR, message: format!("cannot map {name}: {why}") }
}
