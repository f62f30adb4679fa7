//! Executions.
//!
//! Invariants: an object lives for as long as its memory is bound. No thread waits for a run while it holds the GIL,
//! which the run's external operators may need. A call that would disturb a run is refused, and never waits for it.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError},
    time::{Duration, Instant},
};

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyString, PyTuple},
};
use wootz_runtime::{self as runtime, Argument, Canceller, Key, Running};

use crate::{
    argument::{Layout, Offered, Operand},
    driver::Driver,
    errors,
    model::{self, Model},
    status,
};

type Idle = runtime::Execution<'static>;

/// A `Model` or a `Driver`, with a place for each of its inputs and outputs. It does one run at a time.
#[pyclass(frozen, module = "wootz")]
pub struct Execution {
    state: Mutex<State>,
    canceller: Canceller,
}

#[derive(Default)]
struct State {
    /// Absent from `start` to `wait`.
    idle: Option<Idle>,
    started: Option<Running>,
    /// Of the inputs, then the outputs, and then the workspace.
    owners: Vec<Option<Py<PyAny>>>,
}

impl State {
    fn idle(&mut self) -> PyResult<&mut Idle> {
        self.idle.as_mut().ok_or_else(not_waited_for)
    }
}

fn not_waited_for() -> PyErr {
    errors::new("the execution has been started: call wait() first")
}

fn key<'a>(key: &'a Bound<'_, PyAny>) -> PyResult<Key<'a>> {
    if let Ok(name) = key.cast::<PyString>() {
        return name.to_str().map(Key::Name);
    }
    let index: i64 = key.extract()?;
    let negative = |_| status::refuse(runtime::Status::UNKNOWN_ARGUMENT, format_args!("the index {index} is negative"));
    usize::try_from(index).map(Key::Index).map_err(negative)
}

impl Execution {
    fn state(&self) -> PyResult<MutexGuard<'_, State>> {
        match self.state.try_lock() {
            Ok(state) => Ok(state),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(errors::new("the execution is in use: give each thread its own")),
        }
    }

    fn bind(&self, is_output: bool, key: Key<'_>, value: &Bound<'_, PyAny>, layout: Layout) -> PyResult<()> {
        let mut state = self.state()?;
        let idle = state.idle()?;
        let bind = |idle: &mut Idle, key: Key<'_>, argument: Argument<'static, '_>| {
            let outcome = if is_output { idle.bind_output(key, argument) } else { idle.bind_input(key, argument) };
            outcome.map_err(status::exception)
        };
        let is_it = |&(position, info): &(usize, &runtime::TensorInfo)| match key {
            Key::Name(name) => info.name == name,
            Key::Index(index) => index == position,
        };
        let (noun, first, found) = match is_output {
            false => ("input", 0, idle.inputs().enumerate().find(is_it)),
            true => ("output", idle.inputs().len(), idle.outputs().enumerate().find(is_it)),
        };
        let Some((position, info)) = found else {
            return bind(idle, key, Argument::no_value()); // The runtime refuses it, and lists the names that there are.
        };
        let (dtype, is_written) = (Some(info.dtype), is_output);
        let offered =
            Offered::new(value, layout, &Operand { name: format_args!("{noun} {:?}", info.name), dtype, is_written })?;
        // SAFETY: the owner is kept until the binding is replaced.
        bind(idle, Key::Index(position), unsafe { offered.argument() })?;
        state.owners[first + position] = offered.owner;
        Ok(())
    }
}

#[pymethods]
impl Execution {
    #[new]
    fn new(model: &Bound<'_, PyAny>) -> PyResult<Self> {
        let idle = if let Ok(model) = model.cast::<Model>() {
            Idle::new(Arc::clone(&model.get().library))
        } else if let Ok(driver) = model.cast::<Driver>() {
            driver.get().0.execution()
        } else {
            let class = model.get_type().name()?;
            return Err(PyTypeError::new_err(format!("expected a wootz.Model or a wootz.Driver, but got {class}")));
        };
        let owners = (0..=idle.inputs().len() + idle.outputs().len()).map(|_| None).collect();
        Ok(Self { canceller: idle.canceller(), state: Mutex::new(State { idle: Some(idle), started: None, owners }) })
    }

    /// Binds an input, by name or index, to an array, a buffer, a region of a `Memory`, or None.
    ///
    /// `offset` and `length` are bytes of a `Memory`, and both 0 mean all of it. `strides` are in elements.
    /// A refusal leaves the execution as it was.
    #[pyo3(signature = (input, value, *, offset=0, length=0, shape=None, strides=None))]
    fn bind_input(
        &self,
        input: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
        offset: u64,
        length: u64,
        shape: Option<Vec<usize>>,
        strides: Option<Vec<isize>>,
    ) -> PyResult<()> {
        self.bind(false, key(input)?, value, Layout { offset, length, shape, strides })
    }

    /// Binds an output, as `bind_input` does an input. For a dynamic one, bytes with no `shape` are a capacity.
    #[pyo3(signature = (output, value, *, offset=0, length=0, shape=None, strides=None))]
    fn bind_output(
        &self,
        output: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
        offset: u64,
        length: u64,
        shape: Option<Vec<usize>>,
        strides: Option<Vec<isize>>,
    ) -> PyResult<()> {
        self.bind(true, key(output)?, value, Layout { offset, length, shape, strides })
    }

    /// Sets whether later bindings may be longer than their operands. The excess is never touched.
    fn allow_padding(&self, allowed: bool) -> PyResult<()> {
        self.state()?.idle()?.allow_padding(allowed);
        Ok(())
    }

    /// Unbinds every argument and the workspace, and forgets the deadline and any cancellation.
    fn clear(&self) -> PyResult<()> {
        let mut state = self.state()?;
        state.idle()?.clear();
        state.owners.fill_with(|| None);
        Ok(())
    }

    /// An output's shape for the inputs that are bound: as the last run found it, or else worked out from their shapes.
    fn output_shape<'py>(&self, output: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, key, mut state) = (output.py(), key(output)?, self.state()?);
        let idle = state.idle()?;
        PyTuple::new(py, py.detach(|| idle.output_shape(key).map(<[usize]>::to_vec)).map_err(status::exception)?)
    }

    /// Sets the `time.monotonic()` after which runs stop with `Status.DEADLINE_EXCEEDED`. None removes it.
    fn set_deadline(&self, py: Python<'_>, deadline: Option<f64>) -> PyResult<()> {
        if deadline.is_some_and(f64::is_nan) {
            return Err(PyValueError::new_err("the deadline is not a number"));
        }
        let now: f64 = py.import("time")?.call_method0("monotonic")?.extract()?;
        // A time too late for the clock never comes.
        let left = deadline.and_then(|deadline| Duration::try_from_secs_f64((deadline - now).max(0.0)).ok());
        self.state()?.idle()?.set_deadline(left.and_then(|left| Instant::now().checked_add(left)));
        Ok(())
    }

    /// Sets how many threads a run uses. None leaves that to the model.
    fn set_threads(&self, threads: Option<i64>) -> PyResult<()> {
        self.state()?.idle()?.set_threads(threads.map(model::check_threads).transpose()?);
        Ok(())
    }

    /// The bytes of workspace that a run needs, with the present bindings and number of threads.
    fn workspace_size(&self) -> PyResult<u64> {
        self.state()?.idle()?.workspace_size().map_err(status::exception)
    }

    /// Supplies the memory for intermediates, aligned to 64 bytes. None restores the library's own.
    #[pyo3(signature = (value, *, offset=0, length=0))]
    fn set_workspace(&self, value: &Bound<'_, PyAny>, offset: u64, length: u64) -> PyResult<()> {
        let operand = Operand { name: format_args!("the workspace"), dtype: None, is_written: true };
        let offered = Offered::new(value, Layout { offset, length, ..Layout::default() }, &operand)?;
        let mut state = self.state()?;
        // SAFETY: the owner is kept until the binding is replaced.
        state.idle()?.set_workspace(unsafe { offered.argument() }).map_err(status::exception)?;
        *state.owners.last_mut().expect("the workspace has a place") = offered.owner;
        Ok(())
    }

    /// Runs the model on this thread, with the GIL released.
    fn run(&self, py: Python<'_>) -> PyResult<()> {
        let mut state = self.state()?;
        let idle = state.idle()?;
        errors::forget_handled();
        let outcome = py.detach(|| idle.run());
        outcome.map_err(|error| errors::original(&error.to_string()).unwrap_or_else(|| status::exception(error)))
    }

    /// Starts a run on another thread. Until `wait`, only `is_done` and `cancel` may be used.
    fn start(&self) -> PyResult<()> {
        let mut state = self.state()?;
        state.started = Some(state.idle.take().ok_or_else(not_waited_for)?.start());
        Ok(())
    }

    /// Whether no run is in progress.
    fn is_done(&self) -> bool {
        self.state().is_ok_and(|state| state.started.as_ref().is_none_or(Running::is_done))
    }

    /// Waits for the run that `start` began, and raises its error if it failed.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        let mut state = self.state()?;
        let started = state.started.take().ok_or_else(|| errors::new("the execution has not been started"))?;
        let (idle, outcome) = py.detach(|| started.wait());
        state.idle = Some(idle);
        outcome.map_err(status::exception)
    }

    /// From any thread, makes the run in progress, or else the next, end soon with `Status.CANCELLED`.
    fn cancel(&self) {
        self.canceller.cancel();
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        let mut state = mem::take(self.state.get_mut().unwrap_or_else(PoisonError::into_inner));
        self.canceller.cancel();
        // SAFETY: it may be called at any time.
        if state.started.is_some() && unsafe { pyo3::ffi::Py_IsInitialized() } == 0 {
            // The interpreter is exiting. A run that needs the GIL would never get it, and so never end.
            return mem::forget(state);
        }
        let (idle, started) = (state.idle.take(), state.started.take());
        Python::try_attach(|py| py.detach(|| drop((idle, started))));
    }
}
