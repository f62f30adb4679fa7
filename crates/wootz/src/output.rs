//! Decides where a result is written, before any work is done for it.
//!
//! Only a regular file is ever replaced, never one that the job reads, and never by a partial result.

use std::{
    env,
    fmt::Display,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use wootz_llvm::{Draft, folder_of};

use crate::Error;

/// A path that is fit to be written.
pub struct Destination {
    /// With links followed, so that a link is written through and not replaced.
    path: PathBuf,
}

impl Destination {
    /// Refuses `path` if it is any of `read`, under whatever name, or if a file cannot stand there.
    pub fn new(path: &Path, read: &[PathBuf]) -> Result<Self, Error> {
        let Ok(existing) = fs::metadata(path) else {
            return match folder_of(path).is_dir() {
                true => Ok(Self { path: path.into() }),
                false => Err(refusal(path, format_args!("there is no folder {}", folder_of(path).display()))),
            };
        };
        if !existing.is_file() {
            return Err(refusal(path, "it is not a regular file"));
        }
        let is_same = |other: fs::Metadata| (other.dev(), other.ino()) == (existing.dev(), existing.ino());
        if let Some(source) = read.iter().find(|source| fs::metadata(source).is_ok_and(is_same)) {
            return Err(refusal(path, format_args!("that would overwrite the source {}", source.display())));
        }
        Ok(Self { path: fs::canonicalize(path).map_err(|error| refusal(path, error))? })
    }

    /// Starts the file. The umask applies to `mode`.
    pub(crate) fn draft(&self, mode: u32) -> Result<Draft, Error> {
        Draft::new(&self.path, mode).map_err(|error| refusal(&self.path, error))
    }

    /// Puts what `write` writes in place, in one step.
    pub fn replace(&self, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
        let draft = self.draft(PLAIN_FILE)?;
        fill(&draft, write)?;
        publish(draft)
    }
}

/// The permissions of a file that is not a program.
pub(crate) const PLAIN_FILE: u32 = 0o666;

pub(crate) fn fill(draft: &Draft, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
    draft.file().try_clone().and_then(|mut file| write(&mut file)).map_err(|error| refusal(draft.path(), error))
}

pub(crate) fn publish(draft: Draft) -> Result<(), Error> {
    let path = draft.path().to_owned();
    draft.publish().map_err(|error| refusal(&path, error))
}

/// A library that is loaded and never named, so that nothing is left however the process ends.
pub struct Temporary {
    pub(crate) draft: Draft,
    location: PathBuf,
}

impl Temporary {
    pub(crate) fn new() -> Result<Self, Error> {
        let make = || Draft::temporary().and_then(|draft| Ok(Self { location: draft.location()?, draft }));
        make().map_err(|error| Error::new(format_args!("cannot make a file in {}: {error}", env::temp_dir().display())))
    }

    /// Where to load it from, while this lives.
    pub fn path(&self) -> &Path {
        &self.location
    }
}

fn refusal(path: &Path, why: impl Display) -> Error {
    Error::new(format_args!("cannot write {}: {why}", path.display()))
}
