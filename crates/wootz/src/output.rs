//! Decides where a result is written, before any work is done for it.
//!
//! Only a regular file is ever replaced, never one that the job reads, and never by a partial result.

use std::{
    fmt::Display,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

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

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Puts what `write` writes in place, in one step.
    pub fn replace(&self, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
        let attempt = || -> io::Result<()> {
            let mut builder = tempfile::Builder::new();
            let mut file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(folder_of(&self.path))?;
            write(file.as_file_mut())?;
            file.persist(&self.path)?;
            Ok(())
        };
        attempt().map_err(|error| refusal(&self.path, error))
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn refusal(path: &Path, why: impl Display) -> Error {
    Error::new(format_args!("cannot write {}: {why}", path.display()))
}
