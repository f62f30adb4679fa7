//! Runs a request in this process, through `wootz_run`. Everything that a run needs is allocated beforehand.

use super::{
    bound::{Bound, Location},
    engine::{Goal, Shapes, Stop},
    request::Request,
    threads::Alarm,
};
use crate::{DType, Dimension, Error, Library, Status, TensorInfo};
use std::{
    cell::Cell,
    ffi::{CStr, c_void},
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};
use wootz_abi::{ALIGNMENT, Arguments, Binding, Context, DLTensor, External, MAX_THREADS, MESSAGE_BYTES, Output, Task};
use wootz_ffi::externals::Supply;

/// Every element of an absent input, by strides of 0.
static ZERO: u64 = 0;
/// The two values of a presence input.
static TRUTH: [u8; 2] = [0, 1];

pub(super) type ParallelFor = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Send;

pub(crate) struct Local {
    library: Arc<Library>,
    pub parallel_for: Option<Box<ParallelFor>>,
    supply: Supply,
    /// The entries of `supply`, which `Library::run_raw` would allocate for each run.
    externals: Vec<External>,
    alarm: Alarm,
    inputs: Vec<DLTensor>,
    outputs: Vec<Output>,
    /// For each of the descriptor's inputs, the shape that it has when absent.
    absent_shapes: Vec<Vec<i64>>,
    zero_strides: Vec<i64>,
    /// For each output, where the library reports its shape.
    reported: Vec<Vec<i64>>,
    message: Vec<u8>,
}

// SAFETY: each run writes the tensors' pointers afresh, and the externals point into `supply`, which is `Send`.
unsafe impl Send for Local {}

impl Local {
    pub fn new(library: Arc<Library>) -> Self {
        let descriptor = library.descriptor();
        let shapes = |list: &[TensorInfo]| list.iter().map(|info| vec![0; info.shape.len()]).collect();
        let supply = library.externals.supply();
        Self {
            parallel_for: None,
            externals: supply.entries().collect(),
            supply,
            alarm: Alarm::default(),
            inputs: Vec::with_capacity(descriptor.inputs.len()),
            outputs: Vec::with_capacity(descriptor.outputs.len()),
            absent_shapes: shapes(&descriptor.inputs),
            zero_strides: vec![0; descriptor.inputs.iter().map(|info| info.shape.len()).max().unwrap_or(0)],
            reported: shapes(&descriptor.outputs),
            message: vec![0; MESSAGE_BYTES],
            library,
        }
    }

    pub fn run(
        &mut self,
        request: &Request,
        stop: Stop<'_>,
        flag: &Arc<AtomicU32>,
        shapes: &mut Shapes,
    ) -> Result<(), Error> {
        self.describe(request, Goal::Run)?;
        let mut context = Context { cancel: stop.flag, ..Context::default() };
        context.workspace = match request.workspace.location {
            // Null would ask for the library's own.
            Location::Empty => ptr::without_provenance_mut(ALIGNMENT),
            _ => request.workspace.start().cast(),
        };
        context.workspace_bytes = request.workspace.length;
        if let Some(deadline) = stop.deadline {
            self.alarm.set(deadline, flag)?;
        }
        let status;
        (status, shapes.workspace) = self.call(request, context, shapes);
        let outcome = match status {
            Status::OK => Ok(()),
            Status::CANCELLED => stop.check().and(Err(self.failure(status))),
            Status::VALUE_ERROR => {
                let failure = self.failure(status);
                self.check_output_shapes(request, stop, shapes).and(Err(failure))
            }
            _ => Err(self.failure(status)),
        };
        if stop.deadline.is_some() {
            self.alarm.unset();
        }
        outcome
    }

    /// The library alone computes some dimensions. When a given one is wrong, it has no status of its own for that,
    /// and no place to report the right one.
    fn check_output_shapes(&mut self, request: &Request, stop: Stop<'_>, shapes: &mut Shapes) -> Result<(), Error> {
        self.measure(request, Goal::Shapes, shapes)?;
        request.check_output_shapes(shapes)?;
        if request.outputs.iter().any(|bound| bound.shape().is_some() && shapes.get(bound.index).is_none()) {
            // That shape depends on data, so it takes a run to find. Measuring has left every output omitted.
            let (status, _) = self.call(request, Context { cancel: stop.flag, ..Context::default() }, shapes);
            self.failure(status); // A function's failure must not be left for the next run.
        }
        request.check_output_shapes(shapes)
    }

    /// Finds the outputs' shapes, and returns the bytes of workspace that `goal` takes. No data is touched.
    pub fn measure(&mut self, request: &Request, goal: Goal, shapes: &mut Shapes) -> Result<u64, Error> {
        self.describe(request, goal)?;
        // A run that starts cancelled does just this.
        let cancel = AtomicU32::new(Stop::CANCELLED);
        match self.call(request, Context { cancel: &cancel, ..Context::default() }, shapes) {
            (Status::OK | Status::CANCELLED, workspace) => Ok(workspace),
            (status, _) => Err(self.failure(status)),
        }
    }

    fn failure(&self, status: Status) -> Error {
        let error = self.supply.failure(status, CStr::from_bytes_until_nul(&self.message).unwrap_or_default());
        Error::Run { status, message: error.message().into() }
    }

    /// Fills in the tensors that `wootz_run` takes. They point into `request`.
    fn describe(&mut self, request: &Request, goal: Goal) -> Result<(), Error> {
        let descriptor = self.library.descriptor();
        self.inputs.clear();
        for bound in &request.inputs {
            let info = &descriptor.inputs[bound.index];
            let mut tensor = tensor(bound, info.dtype);
            let mut is_present = true;
            match (&bound.location, info.default) {
                (Location::NoValue, Some(index)) => {
                    let weight = self.library.weights().get(&descriptor.weights[index].name);
                    let missing = || bound.operand(descriptor).refuse(Status::INTERNAL_ERROR, "its default is missing");
                    tensor.data = weight.ok_or_else(missing)?.tensor.bytes.as_ptr().cast_mut().cast();
                }
                (Location::NoValue, None) => {
                    let shape = &mut self.absent_shapes[bound.index];
                    for (size, dimension) in shape.iter_mut().zip(&info.shape) {
                        *size = match *dimension {
                            Dimension::Fixed(size) => size as i64,
                            Dimension::Symbol(symbol) => request.symbol(symbol).unwrap_or(0) as i64,
                            Dimension::Computed(_) => 0,
                        };
                    }
                    (tensor.data, tensor.ndim) = ((&raw const ZERO).cast_mut().cast(), shape.len() as i32);
                    (tensor.shape, tensor.strides) = (shape.as_mut_ptr(), self.zero_strides.as_mut_ptr());
                    is_present = false;
                }
                _ => {}
            }
            self.inputs.push(tensor);
            if descriptor.inputs.get(bound.index + 1).is_some_and(|next| next.presence) {
                let truth = ptr::from_ref(&TRUTH[usize::from(is_present)]).cast_mut().cast();
                self.inputs.push(DLTensor::contiguous(truth, DType::Bool, 0, ptr::null_mut()));
            }
        }

        self.outputs.clear();
        for ((bound, info), reported) in request.outputs.iter().zip(&descriptor.outputs).zip(&mut self.reported) {
            reported.fill(-1);
            let (data, rank) = (bound.start().cast(), reported.len() as i32);
            let open = DLTensor::contiguous(data, info.dtype, rank, reported.as_mut_ptr());
            self.outputs.push(if goal == Goal::Shapes || matches!(bound.location, Location::NoValue) {
                Output::new(Binding::OMIT, open)
            } else if bound.shape().is_some() {
                Output::new(Binding::EXACT, tensor(bound, info.dtype))
            } else {
                Output { capacity: bound.length, ..Output::new(Binding::BUFFER, open) }
            });
        }
        Ok(())
    }

    /// Returns the status, and the bytes of workspace that were asked for.
    fn call(&mut self, request: &Request, mut context: Context, shapes: &mut Shapes) -> (Status, u64) {
        let lender = self.parallel_for.as_deref().map(|parallel_for| Lender { parallel_for, panicked: false.into() });
        if let Some(lender) = &lender {
            context.user = ptr::from_ref(lender).cast_mut().cast();
            context.parallel_for = Some(share);
        }
        context.threads = request.threads.or(self.library.threads).map_or(0, |threads| threads.get() as u64);
        (context.externals, context.external_count) = (self.externals.as_ptr(), self.externals.len() as u64);
        (context.error, context.error_capacity) = (self.message.as_mut_ptr().cast(), self.message.len() as u64);
        let mut arguments = Arguments::new(&self.inputs, &mut self.outputs);
        // SAFETY: `describe` has just taken the tensors from `request`, whose bindings cover their shapes and stay
        // valid. Everything else in the context outlives the call.
        let mut status = unsafe { (self.library.entry)(&context, &mut arguments) };
        if lender.is_some_and(|lender| lender.panicked.get()) {
            let message = c"the caller's parallel-for panicked".to_bytes_with_nul();
            self.message[..message.len()].copy_from_slice(message);
            status = Status::EXTERNAL_ERROR;
        }

        for (index, (output, reported)) in self.outputs.iter().zip(&self.reported).enumerate() {
            match request.outputs[index].shape() {
                Some(shape) if output.binding == Binding::EXACT && status == Status::OK => {
                    shapes.set(index, shape.iter().copied());
                }
                _ if reported.contains(&-1) => {}
                _ => shapes.set(index, reported.iter().map(|&size| size as usize)),
            }
        }
        (status, arguments.workspace_needed)
    }
}

/// Dimensions and strides are handed over in place: they were checked to fit an `i64`, and are only read.
fn tensor(bound: &Bound, dtype: DType) -> DLTensor {
    let shape = bound.shape().unwrap_or_default();
    DLTensor {
        strides: bound.strides().map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut().cast()),
        byte_offset: bound.first,
        ..DLTensor::contiguous(bound.start().cast(), dtype, shape.len() as i32, shape.as_ptr().cast_mut().cast())
    }
}

struct Lender<'a> {
    parallel_for: &'a ParallelFor,
    panicked: Cell<bool>,
}

/// Runs each task exactly once, whatever the caller's parallel-for does, since that is safe code.
///
/// # Safety
/// `lender` points to a [`Lender`] of this thread, and the rest is as the library gives it.
unsafe extern "C" fn share(lender: *mut c_void, task: Task, data: *mut c_void, count: u64) {
    struct Data(*mut c_void);
    // SAFETY: the library's tasks may run on any threads.
    unsafe impl Sync for Data {}

    // SAFETY: the caller vouches for the pointer.
    let (lender, data, count) = (unsafe { &*lender.cast::<Lender<'_>>() }, &Data(data), count as usize);
    let taken = [const { AtomicU64::new(0) }; MAX_THREADS / 64];
    let once = |index: usize| {
        let bit = 1 << (index % 64);
        if index < count && taken[index / 64].fetch_or(bit, Relaxed) & bit == 0 {
            // SAFETY: the index is in range and new, and no borrow of this closure outlives the function.
            unsafe { task(data.0, index as u64) };
        }
    };
    if !lender.panicked.get() {
        lender.panicked.set(panic::catch_unwind(AssertUnwindSafe(|| (lender.parallel_for)(count, &once))).is_err());
    }
    (0..count).for_each(once);
}
