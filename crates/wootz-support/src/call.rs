//! One run of the model, from checked arguments to written outputs.
//!
//! Invariant: generated code sees only contiguous tensors, and each output overlaps nothing else. A cache is the
//! exception: it may have gaps, and its output may coincide with its input. Where the caller's memory is not like that,
//! generated code sees a copy. Nothing is written before the arguments have been checked, except for the size of an
//! output that depends on data.

use crate::{
    HOSTED,
    cache::Runs,
    check::{self, Operand, UNBOUND, items, refuse, shape_text},
    cores, external,
    failure::{Failed, Failure, Result, fail},
    generated::{self, descriptor},
    growth::Reservation,
    memory::{EMPTY, Memory},
    strided::Strided,
    sys,
};
use core::{cell::Cell, ptr};
use wootz_abi::{ALIGNMENT, Binding, Context, DLDevice, DLTensor, MAX_THREADS, Output};

/// What generated code's `call` points to. Kernels on other threads use `failure` alone.
pub struct Call<'a> {
    pub context: &'a Context,
    pub failure: &'a Failure,
    pub memory: &'a Memory<'a>,
    pub threads: usize,
    /// Thread 0's scratch memory, and the distance to the next thread's.
    pub scratch: Cell<(*mut u8, usize)>,
    /// Holds the arguments of each external call in turn, so that a loop of them takes no more than one.
    pub external_arguments: Cell<Reservation>,
    /// The process id, or 0 before the first parallel launch.
    pub process: Cell<i32>,
    pub callers_float_mode: u64,
    /// The run was cancelled before it began, so it finds shapes and sizes, and touches no data.
    pub only_measures: bool,
    /// Generated code has its workspace, so any output that it asks for now has a shape that depends on data.
    pub has_begun: Cell<bool>,
    /// The first output whose buffer was too small, and its shape.
    too_small: Cell<Option<(usize, &'a [i64])>>,
    outputs: *mut Output,
    destinations: &'a [Cell<Destination<'a>>],
}

#[derive(Clone, Copy)]
struct Destination<'a> {
    /// The caller's memory. For a buffer it is the whole capacity, until the output's size is known.
    place: Strided<'a>,
    /// Whether generated code has to write somewhere else first.
    is_staged: bool,
    /// Where generated code writes, or null before it has asked.
    written: *mut u8,
}

/// A workspace that is enough for a run that only measures, of a model with this many symbols, inputs and outputs.
pub fn measuring_bytes(symbols: usize, inputs: usize, outputs: usize) -> usize {
    let numbers = (symbols + 2 * outputs) * size_of::<i64>();
    let [sources, pointers] = [size_of::<Strided>(), size_of::<*mut u8>()].map(|bytes| inputs * bytes);
    let arrays = [numbers, sources, pointers, outputs * size_of::<Destination>()];
    arrays.iter().map(|bytes| bytes.max(&1).next_multiple_of(ALIGNMENT)).sum()
}

/// Runs the model. The slices are as long as the descriptor's lists.
///
/// # Safety
/// The arguments keep the promises that `wootz_model.h` asks for.
pub unsafe fn run(
    context: &Context,
    inputs: &[DLTensor],
    outputs: &mut [Output],
    memory: &Memory<'_>,
    failure: &Failure,
) -> Result<()> {
    let graph = crate::cpu::choose(failure)?;
    let threads = match context.threads as usize {
        threads if !HOSTED && (threads == 0 || context.parallel_for.is_none()) => 1,
        0 => cores::default_threads(failure)?,
        threads @ ..=MAX_THREADS => threads,
        threads => {
            return Err(fail!(failure, VALUE_ERROR, "expected at most {MAX_THREADS} threads, but got {threads}"));
        }
    };
    if HOSTED {
        // SAFETY: the caller vouches for the context.
        unsafe { external::check_supplied(context, failure) }?;
    }

    let caches = descriptor().outputs().filter(|output| output.cache().is_some()).count();
    let numbers = memory.array(descriptor().symbol_count() + 2 * caches, UNBOUND)?;
    let Some((symbols, gaps)) = numbers.split_at_mut_checked(descriptor().symbol_count()) else {
        return Err(fail!(failure, INTERNAL_ERROR, "internal error: there is no room for the symbols"));
    };
    let sources = memory.array(inputs.len(), Strided::EMPTY)?;
    for ((operand, tensor), source) in check::inputs(failure).zip(inputs).zip(&mut *sources) {
        // SAFETY: the caller vouches for the tensor.
        *source = unsafe { operand.check(tensor, symbols) }?;
    }
    // SAFETY: the caller vouches for the outputs.
    let destinations = unsafe { check_outputs(outputs, sources, symbols, memory, failure) }?;
    // SAFETY: the caller vouches for the flag.
    let only_measures = generated::is_set(unsafe { context.cancel.as_ref() });
    let pointers = memory.array(inputs.len(), ptr::null_mut())?;
    // SAFETY: the tensors have been checked.
    unsafe { place_caches(inputs, outputs, sources, destinations, pointers, gaps) };
    for (source, pointer) in sources.iter().zip(&mut *pointers).filter(|(_, pointer)| pointer.is_null()) {
        if source.is_contiguous() {
            *pointer = source.first;
        } else if only_measures {
            memory.count(source.bytes);
        } else {
            *pointer = memory.take(source.bytes)?;
            // SAFETY: the caller vouches for the elements, and the copy is new.
            unsafe { source.gather(*pointer) };
        }
    }

    let call = Call {
        context,
        failure,
        memory,
        threads,
        scratch: Cell::new((EMPTY, 0)),
        external_arguments: Cell::new(Reservation::NONE),
        process: Cell::new(0),
        has_begun: Cell::new(false),
        too_small: Cell::new(None),
        outputs: outputs.as_mut_ptr(),
        destinations,
        only_measures,
        callers_float_mode: generated::enter_float_mode(),
    };
    // SAFETY: the inputs have the shapes and the gaps that the numbers give them.
    let status = unsafe { graph((&raw const call).cast(), pointers.as_ptr(), numbers.as_ptr()) };
    sys::wootz_restore_float_mode(call.callers_float_mode);
    if status != 0 || call.destinations.iter().any(|destination| destination.get().written.is_null()) {
        fail!(failure, INTERNAL_ERROR, "internal error: the model stopped without giving a reason");
    }
    if let Some((index, shape)) = call.too_small.get() {
        call.refuse_capacity(index, shape);
    }
    let outcome = failure.check();
    for (destination, output) in call.destinations.iter().map(Cell::get).zip(outputs) {
        if outcome.is_ok() && destination.is_staged {
            // SAFETY: generated code filled the staging memory, which is the size of `place`.
            unsafe { destination.place.scatter(destination.written) };
        } else if HOSTED && outcome.is_err() && output.binding == Binding::ALLOCATE && context.allocate.is_none() {
            // SAFETY: the pointer is null, or `Call::allocate` got it from libc.
            unsafe { sys::free(core::mem::take(&mut output.tensor.data)) };
        }
    }
    outcome
}

/// # Safety
/// As for [`run`].
unsafe fn check_outputs<'a>(
    outputs: &[Output],
    sources: &[Strided<'_>],
    symbols: &mut [i64],
    memory: &'a Memory<'_>,
    failure: &Failure,
) -> Result<&'a [Cell<Destination<'a>>]> {
    let unplaced = Destination { place: Strided::EMPTY, is_staged: false, written: ptr::null_mut() };
    let destinations = memory.array(outputs.len(), unplaced)?;
    for (index, (operand, output)) in check::outputs(failure).zip(outputs).enumerate() {
        if !output.tensor.shape.is_null() {
            operand.check_rank(&output.tensor)?;
        }
        let place = match output.binding {
            // SAFETY: the caller vouches for the tensor.
            Binding::EXACT => unsafe { operand.check(&output.tensor, symbols) }?,
            Binding::BUFFER => operand.locate(&output.tensor, output.capacity as usize, &[], &[])?,
            Binding::ALLOCATE | Binding::OMIT => continue,
            Binding(unknown) => return Err(refuse!(operand, VALUE_ERROR, "unknown binding {unknown}")),
        };
        if place.may_overlap_itself() {
            return Err(refuse!(operand, VALUE_ERROR, "the strides let elements overlap each other"));
        }
        for (other, earlier) in destinations.iter().take(index).enumerate() {
            if place.overlaps(&earlier.place, memory)?
                && let Some(other) = check::output(failure, other)
            {
                return Err(refuse!(operand, VALUE_ERROR, "its memory overlaps that of {other}"));
            }
        }
        let past = operand.info.cache().map(|(input, _)| input);
        let meets = |(input, source)| Some(input) != past && !place.shared_span(source).is_empty();
        let is_staged = sources.iter().enumerate().any(meets) || (past.is_none() && !place.is_contiguous());
        destinations[index] = Destination { place, is_staged, ..unplaced };
    }
    Ok(Cell::from_mut(destinations).as_slice_of_cells())
}

/// Finds each cache's two `gaps`. An input that can be read in place gets its pointer, and an output that cannot be
/// written in place is staged.
///
/// # Safety
/// The inputs, and the outputs that are exact, have been checked.
unsafe fn place_caches(
    inputs: &[DLTensor],
    outputs: &[Output],
    sources: &[Strided<'_>],
    destinations: &[Cell<Destination<'_>>],
    pointers: &mut [*mut u8],
    gaps: &mut [i64],
) {
    let all = descriptor().outputs().zip(outputs).zip(destinations);
    let caches = all.filter_map(|((info, output), destination)| Some((info.cache()?, output, destination)));
    for (((input, axis), output, cell), gaps) in caches.zip(gaps.as_chunks_mut().0) {
        let (Some((tensor, source)), Some(pointer)) = (inputs.iter().zip(sources).nth(input), pointers.get_mut(input))
        else {
            continue;
        };
        let (mut destination, is_exact) = (cell.get(), output.binding == Binding::EXACT);
        // SAFETY: the caller vouches for both tensors.
        let (past, present) = unsafe {
            // A mere buffer is contiguous, so it coincides only with a past of one run.
            (Runs::of(tensor, axis), if is_exact { Runs::of(&output.tensor, axis) } else { Some(Runs::SINGLE) })
        };
        let is_apart = destination.place.shared_span(source).is_empty();
        let coincides = |present: Runs| {
            source.first == destination.place.first && past.is_some_and(|past| past.pitch == present.pitch)
        };
        let present = present.filter(|&present| !destination.is_staged && (is_apart || coincides(present)));
        destination.is_staged = present.is_none();
        cell.set(destination);
        *pointer = past.map_or(ptr::null_mut(), |_| source.first);
        *gaps = [past, present].map(|runs| runs.map_or(0, |runs| runs.gap));
    }
}

impl Call<'_> {
    /// Gives generated code the memory for an output whose shape it now knows.
    ///
    /// # Safety
    /// `shape` holds as many dimensions as the output has.
    pub unsafe fn output(&self, index: usize, shape: *const i64) -> Result<*mut u8> {
        let Some((operand, cell)) = check::output(self.failure, index).zip(self.destinations.get(index)) else {
            return Err(fail!(self.failure, INTERNAL_ERROR, "internal error: there is no output {index}"));
        };
        // SAFETY: the index is in range, and `run` does not touch the outputs while generated code runs.
        let (shape, output) = unsafe { (items(shape, operand.rank()), &mut *self.outputs.add(index)) };
        let bytes = operand.bytes(shape)?;
        output.bytes = bytes as u64;
        let tensor = &mut output.tensor;
        if output.binding == Binding::EXACT {
            // SAFETY: the tensor's rank and shape pointer have been checked.
            let given = unsafe { items(tensor.shape, shape.len()) };
            if given != shape {
                let (expected, got) = (shape_text(shape), shape_text(given));
                let why = if self.has_begun.get() { "; the shape depends on the data" } else { "" };
                return Err(refuse!(operand, VALUE_ERROR, "expected shape {expected}, but got {got}{why}"));
            }
        } else {
            (tensor.device, tensor.dtype) = (DLDevice::CPU, operand.info.dtype().into());
            (tensor.ndim, tensor.strides) = (shape.len() as i32, ptr::null_mut());
            if !tensor.shape.is_null() {
                // SAFETY: the caller's `ndim` was checked to be the rank.
                unsafe { tensor.shape.copy_from(shape.as_ptr(), shape.len()) };
            }
        }

        let mut destination = cell.get();
        if self.only_measures {
            self.memory.count(if output.binding == Binding::OMIT || destination.is_staged { bytes } else { 0 });
            return Ok(EMPTY);
        }
        if output.binding == Binding::BUFFER {
            if output.bytes <= output.capacity {
                destination.place = operand.locate(tensor, bytes, &[], &[])?;
            } else if self.can_find_more_shapes() {
                // The run goes on and fails at its end, so that one retry is enough for all the outputs.
                destination.is_staged = true;
                let kept = self.memory.array(shape.len(), 0)?;
                kept.iter_mut().zip(shape).for_each(|(slot, size)| *slot = *size);
                self.too_small.set(self.too_small.get().or(Some((index, kept))));
            } else {
                let (index, shape) = self.too_small.get().unwrap_or((index, shape));
                return Err(self.refuse_capacity(index, shape));
            }
        }
        destination.written = match output.binding {
            _ if bytes == 0 => EMPTY,
            Binding::ALLOCATE => {
                tensor.data = self.allocate(&operand, index, bytes)?.cast();
                tensor.data.cast()
            }
            binding if binding == Binding::OMIT || destination.is_staged => self.memory.take(bytes)?,
            _ => destination.place.first,
        };
        cell.set(destination);
        Ok(destination.written)
    }

    /// Whether other outputs are still to come, and going on would not spend a workspace of the caller's.
    fn can_find_more_shapes(&self) -> bool {
        let unasked = self.destinations.iter().filter(|destination| destination.get().written.is_null());
        HOSTED && self.has_begun.get() && self.context.workspace.is_null() && unasked.count() > 1
    }

    #[cold]
    fn refuse_capacity(&self, index: usize, shape: &[i64]) -> Failed {
        let Some(operand) = check::output(self.failure, index) else {
            return fail!(self.failure, INTERNAL_ERROR, "internal error: there is no output {index}");
        };
        // SAFETY: the descriptor has this output, so the caller's array does too.
        let Output { bytes, capacity, .. } = unsafe { self.outputs.add(index).read() };
        let shape = shape_text(shape);
        refuse!(
            operand,
            INSUFFICIENT_OUTPUT,
            "insufficient size: shape {shape} takes {bytes} bytes, but got {capacity}"
        )
    }

    fn allocate(&self, operand: &Operand<'_>, index: usize, bytes: usize) -> Result<*mut u8> {
        let memory = match self.context.allocate {
            // SAFETY: the context's owner vouches for its callback.
            Some(allocate) => unsafe { allocate(self.context.user, index as u64, bytes as u64).cast() },
            None if HOSTED => sys::allocate_aligned(bytes),
            None => return Err(refuse!(operand, VALUE_ERROR, "a freestanding model needs the context's allocator")),
        };
        if memory.is_null() {
            return Err(refuse!(operand, OUT_OF_MEMORY, "out of memory: cannot allocate {bytes} bytes"));
        }
        if memory.addr() & (operand.info.dtype().size() - 1) != 0 {
            return Err(refuse!(operand, VALUE_ERROR, "the allocator returned memory that is not aligned"));
        }
        Ok(memory)
    }
}
