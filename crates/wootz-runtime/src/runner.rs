//! Calls `wootz_run` safely.
//!
//! The library checks types and shapes itself. This module checks what it cannot see: that each input's bytes
//! are as many as its shape says.

use crate::{Error, Library, Status, Tensor, TensorRef, tensor::Buffer};
use std::{ffi::c_void, ptr};
use wootz_abi::{Arguments, Binding, Context, DLTensor, Output};

// Shapes are handed over in place. A size above `i64::MAX` reads as negative, and is refused.
const _: () = assert!(size_of::<usize>() == size_of::<i64>());

/// Runs one library again and again. It allocates only when a tensor is larger than in every earlier run.
pub struct Runner<'a> {
    library: &'a Library,
    pub(crate) outputs: Vec<Tensor>,
    /// Copies of the inputs that are not aligned.
    realigned: Vec<Buffer>,
    raw_inputs: Vec<DLTensor>,
    raw_outputs: Vec<Output>,
}

// SAFETY: the raw pointers are written afresh by each run, and are not used after it.
unsafe impl Send for Runner<'_> {}

impl<'a> Runner<'a> {
    pub(crate) fn new(library: &'a Library) -> Self {
        let descriptor = library.descriptor();
        let outputs = descriptor.outputs.iter();
        Self {
            library,
            outputs: outputs
                .map(|info| Tensor { dtype: info.dtype, shape: vec![0; info.shape.len()], buffer: Buffer::default() })
                .collect(),
            realigned: vec![Buffer::default(); descriptor.inputs.len()],
            raw_inputs: Vec::new(),
            raw_outputs: Vec::new(),
        }
    }

    /// Runs the model, writing over the last run's outputs. The inputs and outputs are in the descriptor's order.
    pub fn run(&mut self, inputs: &[TensorRef<'_>]) -> Result<&[Tensor], Error> {
        self.bind_inputs(inputs)?;
        self.raw_outputs.clear();
        for output in &mut self.outputs {
            output.buffer.clear();
            let (rank, shape) = (output.shape.len() as i32, output.shape.as_mut_ptr().cast());
            let tensor = DLTensor::contiguous(ptr::null_mut(), output.dtype, rank, shape);
            self.raw_outputs.push(Output::new(Binding::ALLOCATE, tensor));
        }
        let context =
            Context { user: (&raw mut self.outputs).cast(), allocate: Some(allocate_output), ..Context::default() };
        // SAFETY: every pointer was just taken from memory that outlives the call, and each input covers its shape.
        unsafe { self.library.run_raw(context, &mut Arguments::new(&self.raw_inputs, &mut self.raw_outputs)) }?;
        Ok(&self.outputs)
    }

    fn bind_inputs(&mut self, inputs: &[TensorRef<'_>]) -> Result<(), Error> {
        let expected = &self.library.descriptor().inputs;
        if inputs.len() != expected.len() {
            let names: Vec<_> = expected.iter().map(|info| &info.name).collect();
            let message = format!("expected the inputs {names:?}, but got {}", inputs.len());
            return Err(Error::Run { status: Status::TYPE_ERROR, message });
        }
        self.raw_inputs.clear();
        for ((&TensorRef { dtype, shape, mut bytes }, info), copy) in
            inputs.iter().zip(expected).zip(&mut self.realigned)
        {
            let refuse = |status, why: &str| Error::Run { status, message: format!("input {:?}: {why}", info.name) };
            let needed = shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
            if needed != bytes.len() {
                let why = format!("{dtype}{shape:?} takes {needed} bytes, but got {}", bytes.len());
                return Err(refuse(Status::VALUE_ERROR, &why));
            }
            if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
                let aligned = copy.resize(needed).ok_or_else(|| refuse(Status::OUT_OF_MEMORY, "out of memory"))?;
                aligned.copy_from_slice(bytes);
                bytes = aligned;
            }
            let rank = shape.len().try_into().unwrap_or(i32::MAX);
            let (data, shape) = (bytes.as_ptr().cast_mut().cast(), shape.as_ptr().cast_mut().cast());
            self.raw_inputs.push(DLTensor::contiguous(data, dtype, rank, shape));
        }
        Ok(())
    }
}

/// # Safety
/// `outputs` points to the `Vec<Tensor>` of a runner that is waiting for its library.
unsafe extern "C" fn allocate_output(outputs: *mut c_void, index: u64, bytes: u64) -> *mut c_void {
    // SAFETY: the library calls this on the runner's own thread, so nothing else is using the vector.
    let outputs = unsafe { &mut *outputs.cast::<Vec<Tensor>>() };
    let memory = outputs.get_mut(index as usize).and_then(|output| output.buffer.resize(bytes as usize));
    memory.map_or(ptr::null_mut(), |memory| memory.as_mut_ptr().cast())
}
