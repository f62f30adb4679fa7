//! A file that gets its name only when it is whole.
//!
//! Invariant: however the process ends, the path holds the earlier file or the whole new one, and a process that has
//! the earlier one open or loaded is not disturbed. Nothing else is left, except that a killed process leaves a hidden
//! file on a file system without `O_TMPFILE`, such as NFS, or if it dies between the two system calls of a replacement.

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};
use tempfile::TempPath;

const HIDDEN_PREFIX: &str = ".wootz-";

/// A file being written. Dropping it discards it.
pub struct Draft {
    file: File,
    path: PathBuf,
    /// Where the file system cannot do without a name.
    hidden_name: Option<TempPath>,
}

impl Draft {
    /// An empty file that will replace `path`. The umask applies to `mode`.
    pub fn new(path: &Path, mode: u32) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it exists, and is not a regular file"));
        }
        let (folder, flags) = (folder_of(path), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
        match rustix::fs::open(folder, flags, Mode::from(mode)) {
            Ok(file) => Ok(Self { file: file.into(), path: path.into(), hidden_name: None }),
            Err(rustix::io::Errno::OPNOTSUPP) => Self::hidden(path, mode),
            Err(error) => Err(error.into()),
        }
    }

    fn hidden(path: &Path, mode: u32) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let named =
            builder.prefix(HIDDEN_PREFIX).permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(path));
        named.map(|named| named.into_parts()).map(|(file, name)| Self {
            file,
            path: path.into(),
            hidden_name: Some(name),
        })
    }

    /// A file in the folder for temporary ones, to be loaded from its [`location`](Self::location) and not published.
    pub fn temporary() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, path: env::temp_dir().join("model.so"), hidden_name: None })
    }

    /// The contents.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// What it will be called.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path by which this process can open it meanwhile.
    pub fn location(&self) -> io::Result<PathBuf> {
        // Debuggers open the names of loaded libraries too, so it must not say "self".
        Ok(fs::canonicalize("/proc/self/fd")?.join(self.file.as_raw_fd().to_string()))
    }

    /// Gives it its name.
    pub fn publish(self) -> io::Result<()> {
        if let Some(name) = self.hidden_name {
            // A network file system may not report a full disk any sooner.
            self.file.sync_data()?;
            return Ok(name.persist(&self.path)?);
        }
        let link = |name: &Path| io::Result::Ok(linkat(CWD, self.location()?, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        match link(&self.path) {
            // A link replaces nothing, but a rename does.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let linked = tempfile::Builder::new().prefix(HIDDEN_PREFIX).make_in(folder_of(&self.path), link)?;
                Ok(linked.into_temp_path().persist(&self.path)?)
            }
            outcome => outcome,
        }
    }
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn with_or_without_a_name_only_publishing_changes_the_folder() {
        for start in [Draft::new, Draft::hidden] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("out");
            let state = || (fs::read_dir(folder.path()).unwrap().count(), fs::read_to_string(&path).ok());
            for text in ["first", "second"] {
                let (before, [dropped, kept]) = (state().1, [(); 2].map(|()| start(&path, 0o600).unwrap()));
                [&dropped, &kept]
                    .map(|draft| draft.file().write_all(text.as_bytes()))
                    .into_iter()
                    .for_each(Result::unwrap);
                drop(dropped);
                assert_eq!(state().1, before);
                kept.publish().unwrap();
                assert_eq!(state(), (1, Some(text.into())));
            }
        }
    }
}
