//! Executions: a model's arguments, bound once and run any number of times.
//!
//! Invariants: a run touches no memory of the caller's outside what is bound, whatever was bound and refused before.
//! Binding and running allocate nothing once an execution has run with the same shapes.

mod argument;
mod bound;
mod engine;
mod hosted;
mod local;
mod request;
mod running;
mod threads;

pub use argument::{Argument, Element, Key};
pub use running::Running;
pub(crate) use {
    bound::{Bound, Location},
    engine::{Engine, Goal, Model, Remote, Shapes, Stop},
    request::Request,
};

use crate::{Error, Library, Status, TensorInfo, memory::claims::Claim};
use bound::Role;
use std::{
    fmt,
    marker::PhantomData,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};
use threads::Background;

/// A model with a place for each of its inputs and outputs. It borrows the slices bound to it for `'data`.
///
/// An execution does one run at a time. Any number of them, on any threads, may share a library.
///
/// ```no_run
/// use std::sync::Arc;
/// use wootz_runtime::{Argument, Execution, Library, Memory};
///
/// let (pixels, scores) = ([0.5f32; 64], Memory::anonymous(40)?);
/// let mut execution = Execution::new(Arc::new(Library::load("model.so")?));
/// execution.bind_input("image", Argument::slice(&pixels).shape(&[1, 1, 8, 8]))?;
/// execution.bind_output(0, Argument::region(&scores, 0, 0))?;
/// execution.run()?;
/// assert_eq!(execution.output_shape(0)?, [1, 10]);
/// # Ok::<(), wootz_runtime::Error>(())
/// ```
pub struct Execution<'data> {
    state: Box<State>,
    background: Background,
    data: PhantomData<&'data mut [u8]>,
}

/// The part of an execution that travels to the background thread.
struct State {
    request: Request,
    engine: Engine,
    shapes: Shapes,
    /// Whether the bindings are known to be complete and to agree.
    is_checked: bool,
    deadline: Option<Instant>,
    stop: Arc<AtomicU32>,
}

impl<'data> Execution<'data> {
    /// An execution in this process, with nothing bound.
    pub fn new(library: Arc<Library>) -> Self {
        Self::of(library, Arc::default())
    }

    /// An execution with nothing bound, whose cancel flag is `stop`.
    pub(crate) fn of(model: Arc<dyn Model>, stop: Arc<AtomicU32>) -> Self {
        let (shapes, engine) = (Shapes::new(model.descriptor()), model.clone().engine());
        let state = State { request: Request::new(model), engine, shapes, is_checked: false, deadline: None, stop };
        Self { state: Box::new(state), background: Background::default(), data: PhantomData }
    }

    /// The inputs, in the order of their indices: the descriptor's, less those that say whether another is present.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        let request = &self.state.request;
        request.inputs.iter().map(|bound| &request.descriptor().inputs[bound.index])
    }

    /// The outputs, in the order of their indices.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.state.request.descriptor().outputs.iter()
    }

    /// Binds an input. A refusal leaves the execution as it was.
    ///
    /// Its dimensions must agree with those bound since the last run. The next run checks them against the rest.
    pub fn bind_input<'k>(&mut self, input: impl Into<Key<'k>>, argument: Argument<'data, '_>) -> Result<(), Error> {
        self.bind(Role::Input, input.into(), &argument)?;
        self.state.shapes.forget();
        Ok(())
    }

    /// Binds an output. A refusal leaves the execution as it was.
    ///
    /// If its shape is dynamic and is not given, the length is a capacity, and the elements go at its start.
    pub fn bind_output<'k>(&mut self, output: impl Into<Key<'k>>, argument: Argument<'data, '_>) -> Result<(), Error> {
        self.bind(Role::Output, output.into(), &argument)
    }

    fn bind(&mut self, role: Role, key: Key<'_>, argument: &Argument<'data, '_>) -> Result<(), Error> {
        let request = &mut self.state.request;
        request.bind(role, request.find(role, key)?, argument)?;
        (self.state.is_checked, self.state.shapes.workspace) = (false, 0);
        Ok(())
    }

    /// Sets whether later bindings may be longer than their operands. The excess is never touched.
    pub fn allow_padding(&mut self, allowed: bool) {
        self.state.request.allows_padding = allowed;
    }

    /// Unbinds every argument and the workspace, and forgets the deadline and any cancellation.
    pub fn clear(&mut self) {
        let state = &mut *self.state;
        state.request.all_mut().for_each(Bound::unbind);
        state.shapes.forget();
        state.stop.store(0, Relaxed);
        (state.is_checked, state.deadline) = (false, None);
    }

    /// As [`clear`](Self::clear), and ends the borrows, so that the execution can serve data of another lifetime.
    pub fn recycle<'other>(mut self) -> Execution<'other> {
        self.clear();
        Execution { state: self.state, background: self.background, data: PhantomData }
    }

    /// An output's shape for the inputs that are bound: as the last run found it, or else worked out from their shapes.
    ///
    /// A shape that depends on data is [`Status::NOT_YET_KNOWN`] until a run has found it.
    pub fn output_shape<'k>(&mut self, output: impl Into<Key<'k>>) -> Result<&[usize], Error> {
        let State { request, engine, shapes, deadline, stop, .. } = &mut *self.state;
        let index = request.find(Role::Output, output.into())?;
        if shapes.get(index).is_none() {
            request.check_complete(false)?;
            match engine {
                Engine::Local(local) => drop(local.measure(request, Goal::Shapes, shapes)?),
                Engine::Remote(remote) => {
                    remote.run(request, Goal::Shapes, Stop { deadline: *deadline, flag: stop }, shapes)?;
                }
            }
        }
        let operand = request.outputs[index].operand(request.descriptor());
        shapes.get(index).ok_or_else(|| operand.refuse(Status::NOT_YET_KNOWN, "its shape depends on the data"))
    }

    /// Sets the time after which runs stop with [`Status::DEADLINE_EXCEEDED`].
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.state.deadline = deadline;
    }

    /// A handle with which any thread can stop this execution's runs.
    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::clone(&self.state.stop))
    }

    /// Sets how many threads a run uses. `None` leaves that to the library.
    pub fn set_threads(&mut self, threads: Option<NonZeroUsize>) {
        if std::mem::replace(&mut self.state.request.threads, threads) != threads {
            self.state.shapes.workspace = 0;
        }
    }

    /// Supplies the memory for all that is not an input or output, aligned to 64 bytes. No value restores the library's.
    pub fn set_workspace(&mut self, workspace: Argument<'data, '_>) -> Result<(), Error> {
        self.state.engine.local("a workspace")?;
        self.state.request.bind(Role::Workspace, 0, &workspace)
    }

    /// The bytes of workspace that a run needs, with the present bindings and number of threads.
    ///
    /// What depends on data is counted only as far as the last run with these bindings has found it.
    pub fn workspace_size(&mut self) -> Result<u64, Error> {
        let State { request, engine, shapes, .. } = &mut *self.state;
        request.check_complete(true)?;
        Ok(engine.local("a workspace")?.measure(request, Goal::Run, shapes)?.max(shapes.workspace))
    }

    /// Lends the caller's threads in place of the library's.
    ///
    /// `parallel_for(count, task)` should call `task` once for each index below `count`, on any threads. What it leaves
    /// out is done afterwards on the thread of the run.
    pub fn set_parallel_for(
        &mut self,
        parallel_for: impl Fn(usize, &(dyn Fn(usize) + Sync)) + Send + 'static,
    ) -> Result<(), Error> {
        self.state.engine.local("a parallel-for")?.parallel_for = Some(Box::new(parallel_for));
        Ok(())
    }

    /// Runs the model. After a failure the outputs' contents are unspecified, and the execution can be used again.
    pub fn run(&mut self) -> Result<(), Error> {
        self.state.run()
    }
}

impl fmt::Debug for Execution<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { inputs, outputs, .. } = &self.state.request;
        f.debug_struct("Execution").field("inputs", inputs).field("outputs", outputs).finish_non_exhaustive()
    }
}

impl State {
    fn check(&mut self) -> Result<(), Error> {
        if !self.is_checked {
            self.request.check_complete(true)?;
            self.request.all_mut().for_each(|bound| bound.is_fresh = false);
            self.is_checked = true;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<(), Error> {
        let outcome = self.check().and_then(|()| {
            let (request, stop) = (&self.request, Stop { deadline: self.deadline, flag: &self.stop });
            self.shapes.forget();
            stop.check()?;
            let _claim = Claim::wait_for(request.all().filter_map(Bound::extent), || stop.check())?;
            match &mut self.engine {
                Engine::Local(local) => {
                    request.check_pools()?;
                    local.run(request, stop, &self.stop, &mut self.shapes)
                }
                Engine::Remote(remote) => remote.run(request, Goal::Run, stop, &mut self.shapes),
            }
        });
        self.stop.store(0, Relaxed);
        outcome
    }
}

/// Stops an execution's runs, from any thread.
#[derive(Clone, Debug)]
pub struct Canceller(Arc<AtomicU32>);

impl Canceller {
    /// Makes the run in progress, or else the next one, end soon with [`Status::CANCELLED`], unless it finishes first.
    pub fn cancel(&self) {
        self.0.store(Stop::CANCELLED, Relaxed);
    }
}
