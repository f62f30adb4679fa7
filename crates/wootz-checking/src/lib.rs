//! The checking mode's host: runs a program so that a stray access ends the process, and a read of memory that was never
//! written gives garbage.
//!
//! Each input is read-only, and each input and output lies between guard pages. If the program was lowered with
//! [`fenced`](wootz_kernel::Options::fenced), so can every intermediate tensor and each piece of each thread's scratch
//! memory. Weights are not guarded.

mod pages;

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use wootz_abi::{Arguments, Binding, Context, DLTensor, DType, Output, RunFunction, Status};
use wootz_graph::Tensor;
use wootz_kernel::Program;

pub use pages::Fence;
use pages::Piece;

/// A compiled program, loaded.
pub struct Checked {
    entry: RunFunction,
    /// The type and the rank of each.
    outputs: Vec<(DType, usize)>,
    _library: libloading::Library,
}

impl Checked {
    /// Compiles, links and loads `program`.
    pub fn new(program: &Program) -> Result<Checked, Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model.so");
        wootz_llvm::build_library(program, &path, &|_| {})?;
        // SAFETY: the library has just been made, and `wootz_run` has this type.
        let (entry, library) = unsafe {
            let library = libloading::Library::new(&path)?;
            (*library.get::<RunFunction>(b"wootz_run")?, library)
        };
        let outputs = program.signature.outputs.iter().map(|output| (output.ty.dtype, output.ty.shape.len())).collect();
        Ok(Checked { entry, outputs, _library: library })
    }

    /// Runs the program. Without a `fence`, intermediates stay where the memory plan puts them, as in any other host.
    pub fn run(&self, inputs: &[Tensor], threads: usize, fence: Option<Fence>) -> Result<Vec<Tensor>, String> {
        let memory = Allocator { fence, outputs: self.outputs.len() as u64, pieces: Mutex::default() };
        let copies = Vec::from_iter(inputs.iter().map(|input| Piece::read_only(input.bytes(), memory.side())));
        let sizes = |input: &Tensor| input.shape().iter().map(|&size| size as i64).collect();
        let mut input_shapes: Vec<Vec<i64>> = inputs.iter().map(sizes).collect();
        let mut output_shapes: Vec<Vec<i64>> = self.outputs.iter().map(|&(_, rank)| vec![0; rank]).collect();
        let describe = |data: *mut u8, dtype, shape: &mut Vec<i64>| {
            DLTensor::contiguous(data.cast(), dtype, shape.len() as i32, shape.as_mut_ptr())
        };
        let given = inputs.iter().zip(&copies).zip(&mut input_shapes);
        let given = Vec::from_iter(given.map(|((input, copy), shape)| describe(copy.start(), input.dtype(), shape)));
        let wanted = self.outputs.iter().zip(&mut output_shapes);
        let wanted = wanted.map(|(&(dtype, _), shape)| describe(std::ptr::null_mut(), dtype, shape));
        let mut outputs = Vec::from_iter(wanted.map(|tensor| Output::new(Binding::ALLOCATE, tensor)));

        let mut message = [0u8; 1024];
        let context = Context {
            user: (&raw const memory).cast_mut().cast(),
            allocate: Some(allocate),
            threads: threads as u64,
            error: message.as_mut_ptr().cast(),
            error_capacity: message.len() as u64,
            ..Context::default()
        };
        // SAFETY: all that the context and the tensors point to outlives the call.
        if unsafe { (self.entry)(&context, &mut Arguments::new(&given, &mut outputs)) } != Status::OK {
            return Err(CStr::from_bytes_until_nul(&message).expect("a message ends").to_string_lossy().into());
        }
        let collect = |((output, shape), &(dtype, _)): ((&Output, &Vec<i64>), &(DType, usize))| {
            let bytes = match output.bytes as usize {
                0 => vec![],
                // SAFETY: the output is a piece of `memory`, and the run has ended.
                bytes => unsafe { std::slice::from_raw_parts(output.tensor.data.cast::<u8>(), bytes) }.to_vec(),
            };
            Tensor::new(dtype, shape.iter().map(|&size| size as usize).collect(), bytes).map_err(|why| why.to_string())
        };
        outputs.iter().zip(&output_shapes).zip(&self.outputs).map(collect).collect()
    }
}

/// The memory of one run.
struct Allocator {
    fence: Option<Fence>,
    outputs: u64,
    /// By an output's index or a planned address, and a size. A kernel asks for its scratch memory at each call, and
    /// expects to find there what it left.
    pieces: Mutex<HashMap<(u64, usize), Piece>>,
}

impl Allocator {
    fn side(&self) -> Fence {
        self.fence.unwrap_or(Fence::After)
    }

    fn place(&self, index_or_address: u64, bytes: usize) -> *mut u8 {
        let mut pieces = self.pieces.lock().expect("no thread has panicked");
        let planned = std::ptr::with_exposed_provenance_mut(index_or_address as usize);
        // A value that a loop carries comes back with the address that it was moved to.
        let is_moved = || pieces.values().any(|piece| (piece.start(), piece.bytes) == (planned, bytes));
        if index_or_address >= self.outputs && (self.fence.is_none() || is_moved()) {
            return planned;
        }
        pieces.entry((index_or_address, bytes)).or_insert_with(|| Piece::new(bytes, self.side())).start()
    }
}

unsafe extern "C" fn allocate(user: *mut c_void, index_or_address: u64, bytes: u64) -> *mut c_void {
    // SAFETY: `Checked::run` gave this pointer to the context, and waits for the run.
    unsafe { &*user.cast::<Allocator>() }.place(index_or_address, bytes as usize).cast()
}
