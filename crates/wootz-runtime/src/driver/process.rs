//! Starts and ends a worker's process.
//!
//! Invariants: the process never outlives this one, nor its [`Process`]. Its end rings the reply bell, so nobody
//! waits for a dead worker, and it leaves no zombie.
//!
//! The kernel sends a parent-death signal when the *thread* that started a child ends. So each worker is started by
//! a keeper thread of its own, which does nothing but wait for it.

use super::mailbox::Mailbox;
use rustix::{
    io::retry_on_intr,
    process::{
        Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, kill_process, kill_process_group,
        set_parent_process_death_signal, waitid,
    },
};
use std::{
    io, mem,
    os::unix::process::CommandExt,
    process::{Command, ExitStatus},
    sync::{Arc, Mutex, OnceLock, PoisonError, mpsc},
    thread::{self, JoinHandle},
};

pub struct Process {
    /// The process that started it. A forked copy of that process has no say over it.
    parent: Pid,
    pub life: Life,
    keeper: Option<JoinHandle<()>>,
}

/// What anyone may ask about a process.
#[derive(Clone)]
pub struct Life {
    id: Pid,
    fate: Arc<Fate>,
}

impl Life {
    pub fn id(&self) -> u32 {
        self.id.as_raw_pid() as u32
    }

    pub fn has_ended(&self) -> bool {
        self.fate.end.get().is_some()
    }

    /// How it ended, to follow "the worker".
    pub fn describe_end(&self) -> String {
        match self.fate.end.get() {
            Some(Some(status)) => format!("ended ({status})"),
            _ => "ended".into(),
        }
    }
}

#[derive(Default)]
struct Fate {
    /// Held while the process is reaped, so that nobody signals an id that has become another process's.
    reaping: Mutex<()>,
    /// The status is missing if the application reaps its children itself.
    end: OnceLock<Option<ExitStatus>>,
}

impl Process {
    pub fn start(mut command: Command, mailbox: Arc<Mailbox>) -> io::Result<Self> {
        let parent = getpid();
        // Its own group spares it the terminal's Ctrl-C, which is the caller's to handle, and lets a kill reach a
        // worker that runs under a script.
        command.process_group(0);
        // SAFETY: the closure makes two system calls, and neither allocates nor locks. The signal is asked for here
        // since the program may hang before it reaches any code of ours.
        unsafe {
            command.pre_exec(move || {
                set_parent_process_death_signal(Some(Signal::KILL))?;
                if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
            })
        };
        let (fate, (report, started)) = (Arc::<Fate>::default(), mpsc::channel());
        let kept = Arc::clone(&fate);
        let keeper = thread::Builder::new().name("wootz-keeper".into()).spawn(move || {
            let child = command.spawn();
            drop(command);
            let mut child = match child {
                Ok(child) => child,
                Err(error) => return drop(report.send(Err(error))),
            };
            let id = Pid::from_child(&child);
            let _ = report.send(Ok(id));
            let exited = retry_on_intr(|| waitid(WaitId::Pid(id), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            let _reaping = kept.reaping.lock().unwrap_or_else(PoisonError::into_inner);
            if exited.is_ok() {
                let _ = kill_process_group(id, Signal::KILL);
            }
            kept.end.get_or_init(|| child.wait().ok());
            mailbox.header().reply.ring();
        })?;
        let id = started.recv().map_err(io::Error::other)??;
        Ok(Self { parent, life: Life { id, fate }, keeper: Some(keeper) })
    }

    /// Returns once the process is gone, and so writes to no pool any more.
    pub fn kill(&mut self) {
        let Some(keeper) = self.keeper.take() else { return };
        if getpid() != self.parent {
            return mem::forget(keeper); // The thread does not exist after a fork.
        }
        let reaping = self.life.fate.reaping.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.life.has_ended() {
            // The second call is for a worker that has left its group. Either fails only if there is nothing to kill.
            let _ = kill_process_group(self.life.id, Signal::KILL);
            let _ = kill_process(self.life.id, Signal::KILL);
        }
        drop(reaping);
        let _ = keeper.join();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
