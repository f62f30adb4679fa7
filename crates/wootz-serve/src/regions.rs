//! The regions of POSIX shared memory that clients have registered. Each is a memory pool.
//!
//! A region stays mapped while a request uses it, even if it is unregistered meanwhile.

use std::{
    collections::BTreeMap,
    ffi::CString,
    fs::File,
    io,
    os::fd::{AsFd, FromRawFd},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wootz_runtime::{Access, Memory};

use crate::{
    failure::{Failure, Result, refuse},
    truncation::{MAX_WATCHES, Watch},
};

#[derive(Deserialize)]
pub struct Registration {
    key: String,
    #[serde(default)]
    offset: u64,
    byte_size: u64,
}

pub struct Region {
    pub name: String,
    key: String,
    /// Before `pool`, so that it ends before the mapping does.
    watch: Watch,
    pub pool: Memory,
}

/// The part of a region that holds one tensor.
pub struct Window {
    pub region: Arc<Region>,
    pub offset: u64,
    pub length: u64,
}

impl Region {
    fn map(name: String, Registration { key, offset, byte_size }: Registration) -> Result<Self> {
        let unusable = |error| Failure::bad_request(format!("cannot open the shared memory {key:?}: {error}"));
        let file = open(&key).map_err(unusable)?;
        let size = file.metadata().map_err(unusable)?.len();
        if byte_size == 0 {
            refuse!("byte_size must be at least 1");
        }
        if offset.checked_add(byte_size).is_none_or(|end| end > size) {
            refuse!("{byte_size} bytes at offset {offset} lie outside {key:?}, which has {size} bytes");
        }
        // SAFETY: allowing shared memory trusts clients to leave a tensor alone while its request is in flight.
        // Truncation is caught by the watch.
        let pool = unsafe { Memory::from_fd(file.into(), offset, byte_size, Access::Writable) };
        let pool = pool.map_err(|error| Failure::bad_request(error.to_string()))?;
        // SAFETY: the region keeps the pool for longer than the watch, and nothing here refers into it.
        let watch = unsafe { Watch::new(pool.as_ptr(), byte_size as usize) }.ok_or_else(|| {
            let message = format!("there are {MAX_WATCHES} shared-memory regions already, which is the limit");
            Failure::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        Ok(Self { name, key, watch, pool })
    }

    /// Fails unless the pool still shows the client's memory.
    pub fn check_whole(&self) -> Result<()> {
        let size = self.pool.as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
        let size = size.map_err(|error| Failure::internal(format!("cannot measure shared memory: {error}")))?.len();
        if self.watch.was_replaced() || size < self.pool.file_offset() + self.pool.len() {
            refuse!(
                "the shared-memory region {:?} has been truncated, or /dev/shm is full: register it anew",
                self.name
            );
        }
        Ok(())
    }
}

fn open(key: &str) -> io::Result<File> {
    let key = CString::new(key)?;
    // SAFETY: the key is a C string. The C library refuses a slash within it, and follows no link.
    match unsafe { libc::shm_open(key.as_ptr(), libc::O_RDWR, 0) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}

type ByName = BTreeMap<String, Arc<Region>>;

/// `None` unless shared memory is allowed.
pub struct Regions(Option<Mutex<ByName>>);

impl Regions {
    pub fn new(allowed: bool) -> Self {
        Self(allowed.then(Mutex::default))
    }

    fn lock(&self) -> Result<MutexGuard<'_, ByName>> {
        let off =
            || Failure::new(StatusCode::FORBIDDEN, "shared memory is off: start the server with --allow-shared-memory");
        Ok(self.0.as_ref().ok_or_else(off)?.lock().expect("nothing panics under the lock"))
    }

    pub fn check_allowed(&self) -> Result<()> {
        self.lock().map(drop)
    }

    pub fn register(&self, name: String, registration: Registration) -> Result<()> {
        let mut regions = self.lock()?;
        if regions.contains_key(&name) {
            return Err(Failure::new(StatusCode::CONFLICT, format!("the region {name:?} is already registered")));
        }
        regions.insert(name.clone(), Arc::new(Region::map(name, registration)?));
        Ok(())
    }

    /// Forgets one region, or all. An unknown name is no error, so that clients can clean up blindly.
    pub fn unregister(&self, name: Option<&str>) -> Result<()> {
        self.lock()?.retain(|held, _| name.is_some_and(|name| name != held));
        Ok(())
    }

    /// Describes one region, or all.
    pub fn status(&self, name: Option<&str>) -> Result<Value> {
        let describe = |Region { name, key, pool, .. }: &Region| json!({ "name": name, "key": key, "offset": pool.file_offset(), "byte_size": pool.len() });
        let regions = self.lock()?;
        Ok(match name {
            Some(name) => json!([describe(regions.get(name).ok_or_else(|| Failure::not_found(unknown(name)))?)]),
            None => regions.values().map(|region| describe(region)).collect(),
        })
    }

    pub fn window(&self, name: &str, offset: u64, length: u64) -> Result<Window> {
        let region = self.lock()?.get(name).cloned().ok_or_else(|| Failure::bad_request(unknown(name)))?;
        let size = region.pool.len();
        if offset.checked_add(length).is_none_or(|end| end > size) {
            refuse!("{length} bytes at offset {offset} lie outside the region {name:?}, which has {size} bytes");
        }
        Ok(Window { region, offset, length })
    }
}

fn unknown(name: &str) -> String {
    format!("there is no shared-memory region {name:?}")
}
