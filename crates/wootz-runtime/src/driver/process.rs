//! Starts and ends a worker's process.
//!
//! Invariants: the process never outlives this one, nor its [`Process`]. Its end rings the reply bell, so nobody
//! waits for a dead worker, and it leaves no zombie.
//!
//! The kernel sends a parent-death signal when the *thread* that started a child ends. So each worker is started by
//! a keeper thread of its own, which does nothing but wait for it.

use super::mailbox::Mailbox;
use crate::pthread::{self, Joinable};
use rustix::{
    io::retry_on_intr,
    process::{
        Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, kill_process, kill_process_group,
        set_parent_process_death_signal, waitid,
    },
};
use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, ExitStatus},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

pub struct Process {
    /// The process that started it. A forked copy of that process has no say over it.
    parent: Pid,
    pub life: Life,
    keeper: Option<Joinable>,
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
    start: OnceLock<io::Result<Pid>>,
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
        let fate = Arc::<Fate>::default();
        let kept = Arc::clone(&fate);
        let keeper = pthread::spawn(c"wootz-keeper", move || {
            let child = command.spawn();
            drop(command);
            let mut child = match child {
                Ok(child) => child,
                Err(error) => return drop(kept.start.set(Err(error))),
            };
            let id = Pid::from_child(&child);
            kept.start.get_or_init(|| Ok(id));
            let exited = retry_on_intr(|| waitid(WaitId::Pid(id), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            let _reaping = kept.reaping.lock().unwrap_or_else(PoisonError::into_inner);
            if exited.is_ok() {
                let _ = kill_process_group(id, Signal::KILL);
            }
            kept.end.get_or_init(|| child.wait().ok());
            mailbox.header().reply.ring();
        })?;
        match fate.start.wait() {
            &Ok(id) => Ok(Self { parent, life: Life { id, fate }, keeper: Some(keeper) }),
            Err(error) => {
                // SAFETY: this process has just started it.
                unsafe { keeper.join() };
                Err(io::Error::new(error.kind(), error.to_string()))
            }
        }
    }

    /// Returns once the process is gone, and so writes to no pool any more.
    pub fn kill(&mut self) {
        let Some(keeper) = self.keeper.take().filter(|_| getpid() == self.parent) else { return };
        let reaping = self.life.fate.reaping.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.life.has_ended() {
            // The second call is for a worker that has left its group. Either fails only if there is nothing to kill.
            let _ = kill_process_group(self.life.id, Signal::KILL);
            let _ = kill_process(self.life.id, Signal::KILL);
        }
        drop(reaping);
        // SAFETY: this is the process that started it.
        unsafe { keeper.join() };
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
