//! Runs the linker.
//!
//! Invariant: it reads files that have no name, writes to a pipe, and dies with this process. So an interrupted
//! compilation leaves nothing behind, with no help from signal handlers, which belong to the host.

use crate::{Error, toolchain};
use rustix::io::{FdFlags, fcntl_setfd};
use std::{
    ffi::c_int,
    io::{self, Read, Seek, Write},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
    process::{Child, Command, Output, Stdio},
};

/// Linux's, on every architecture that wootz runs on.
const F_SETSIG: c_int = 10;

/// A command line for lld, and the files that it names.
pub struct Lld<'a> {
    command: Command,
    inputs: Vec<OwnedFd>,
    /// Where those files take their room.
    folder: &'a Path,
}

impl<'a> Lld<'a> {
    pub fn new(folder: &'a Path) -> Result<Self, Error> {
        let mut command = Command::new(toolchain::lld()?);
        command.args(["-flavor", "gnu", "-o", "-", "--strip-debug"]).stdin(Stdio::null());
        Ok(Self { command, inputs: Vec::new(), folder })
    }

    pub fn options(&mut self, options: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> &mut Self {
        self.command.args(options);
        self
    }

    /// Adds the path of a file with these contents.
    pub fn input(&mut self, contents: &[u8]) -> io::Result<&mut Self> {
        let mut file = tempfile::tempfile_in(self.folder)?;
        file.write_all(contents)?;
        // A copy is never one of the three standard descriptors, which the child replaces.
        let copy = self.inputs.push_mut(file.try_clone()?.into());
        self.command.arg(format!("/proc/self/fd/{}", copy.as_raw_fd()));
        Ok(self)
    }

    /// Returns the linked file. The outer error is the system's, and the inner one the linker's.
    pub fn run(mut self) -> io::Result<Result<Vec<u8>, Error>> {
        let (mut complaints, (far_end, lifeline)) = (tempfile::tempfile_in(self.folder)?, io::pipe()?);
        self.command.stdout(Stdio::piped()).stderr(complaints.try_clone()?);
        // Doing this in the child would take a fork, which copies the host's page tables and runs its handlers.
        for file in self.inputs.iter().map(AsFd::as_fd).chain([far_end.as_fd()]) {
            fcntl_setfd(file, FdFlags::empty())?;
        }
        let program = self.command.get_program().display().to_string();
        let child = match self.command.spawn() {
            Ok(child) => child,
            Err(error) => return Ok(Err(Error::Toolchain(format!("cannot run {program}: {error}")))),
        };
        kill_on_hang_up(&child, far_end);
        drop(self);

        let Output { status, stdout, .. } = child.wait_with_output()?;
        drop(lifeline);
        if status.success() {
            return Ok(Ok(stdout));
        }
        let mut said = Vec::new();
        complaints.rewind().and_then(|()| complaints.read_to_end(&mut said))?;
        let said = String::from_utf8_lossy(&said);
        Ok(Err(Error::Link(format!("{program} ended with {status}\n{said}").trim_end().into())))
    }
}

/// Has the kernel kill `child` when the writing end closes, of a pipe whose reading end the child has inherited.
///
/// A parent-death signal would need a fork. If the system refuses this, an orphaned linker ends when it first writes.
fn kill_on_hang_up(child: &Child, reading_end: io::PipeReader) {
    let settings = [(libc::F_SETOWN, child.id() as c_int), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (setting, value) in settings {
        // SAFETY: the descriptor is open, and each of these takes an `int`.
        unsafe { libc::fcntl(reading_end.as_raw_fd(), setting, value) };
    }
}
