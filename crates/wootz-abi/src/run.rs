//! The arguments of `wootz_run`, as `include/wootz_model.h` declares them.
//!
//! [`Context`] and [`Arguments`] start with their size and only ever grow at the end, and zero always means
//! "the default". A host and a library of different ages therefore understand each other.

use crate::{DLTensor, PackedFunction};
use core::{
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::atomic::AtomicU32,
};

/// The alignment of workspaces, weights and allocated outputs.
pub const ALIGNMENT: usize = 64;

/// The most threads that one call can use.
pub const MAX_THREADS: usize = 1024;

/// The longest message of a failure, with its NUL.
pub const MESSAGE_BYTES: usize = 1024;

/// The type of `wootz_run`. The context may be null.
pub type RunFunction = unsafe extern "C" fn(*const Context, *mut Arguments) -> Status;

/// One share of a parallel region: `(data, index)`.
pub type Task = unsafe extern "C" fn(*mut c_void, u64);

/// How a run ended.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i32);

impl Status {
    /// The outputs are written.
    pub const OK: Self = Self(0);
    /// The wrong number of arguments, or one of the wrong kind or element type.
    pub const TYPE_ERROR: Self = Self(1);
    /// A wrong device, rank, dimension, address or setting.
    pub const VALUE_ERROR: Self = Self(2);
    /// An index in the data is out of range.
    pub const INDEX_ERROR: Self = Self(3);
    /// Memory could not be had.
    pub const OUT_OF_MEMORY: Self = Self(4);
    /// An output buffer is too small: see [`Output::bytes`].
    pub const INSUFFICIENT_OUTPUT: Self = Self(5);
    /// The caller's workspace is too small: see [`Arguments::workspace_needed`].
    pub const INSUFFICIENT_WORKSPACE: Self = Self(6);
    /// The cancel flag was set.
    pub const CANCELLED: Self = Self(7);
    /// A bug in wootz.
    pub const INTERNAL_ERROR: Self = Self(8);
    /// An external function failed with a kind of error that has no status of its own.
    pub const EXTERNAL_ERROR: Self = Self(9);
    /// The CPU lacks instructions that the library was compiled to use.
    pub const UNSUPPORTED_CPU: Self = Self(10);

    /// The statuses that stand for a kind of error in the packed convention.
    pub const KINDS: [(Self, &CStr); 4] = [
        (Self::TYPE_ERROR, c"TypeError"),
        (Self::VALUE_ERROR, c"ValueError"),
        (Self::INDEX_ERROR, c"IndexError"),
        (Self::OUT_OF_MEMORY, c"MemoryError"),
    ];

    /// The kind of error that a packed call raises for this status.
    pub fn kind(self) -> &'static CStr {
        Self::KINDS.iter().find(|(status, _)| *status == self).map_or(c"RuntimeError", |(_, kind)| kind)
    }
}

/// What a run may use. The library supplies whatever is left zero.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The size of this struct, as the caller knows it.
    pub size: u64,
    /// Passed to the callbacks.
    pub user: *mut c_void,
    /// Memory for everything but the outputs, aligned to [`ALIGNMENT`].
    pub workspace: *mut c_void,
    /// The size of `workspace`.
    pub workspace_bytes: u64,
    /// `(user, output index, bytes)`: memory for an [`Binding::ALLOCATE`] output, aligned to its element, or null.
    /// It is not called for an empty output, and what it returns stays the caller's even if the run fails.
    pub allocate: Option<unsafe extern "C" fn(*mut c_void, u64, u64) -> *mut c_void>,
    /// `(user, task, data, count)`: calls `task(data, index)` once for each index below `count`, on any threads,
    /// and returns when all have returned.
    pub parallel_for: Option<unsafe extern "C" fn(*mut c_void, Task, *mut c_void, u64)>,
    /// How many threads to use, at most [`MAX_THREADS`].
    pub threads: u64,
    /// The run stops soon after this becomes nonzero.
    pub cancel: *const AtomicU32,
    /// Where the functions that the descriptor lists are looked for first, by name.
    pub externals: *const External,
    /// The length of `externals`.
    pub external_count: u64,
    /// Receives the NUL-terminated message of a failure, in place of `wootz_last_error`.
    pub error: *mut c_char,
    /// The size of `error`.
    pub error_capacity: u64,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            size: size_of::<Self>() as u64,
            user: ptr::null_mut(),
            workspace: ptr::null_mut(),
            workspace_bytes: 0,
            allocate: None,
            parallel_for: None,
            threads: 0,
            cancel: ptr::null(),
            externals: ptr::null(),
            external_count: 0,
            error: ptr::null_mut(),
            error_capacity: 0,
        }
    }
}

/// A function that the host supplies to the model.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct External {
    /// Its name, as a C string. Null ends the table.
    pub name: *const c_char,
    /// The function.
    pub function: Option<PackedFunction>,
    /// Its first argument.
    pub handle: *mut c_void,
}

/// The tensors of one run.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Arguments {
    /// The size of this struct, as the caller knows it.
    pub size: u64,
    /// The inputs, in the descriptor's order.
    pub inputs: *const DLTensor,
    /// The length of `inputs`.
    pub input_count: u64,
    /// The outputs, in the descriptor's order.
    pub outputs: *mut Output,
    /// The length of `outputs`.
    pub output_count: u64,
    /// Set by the library: the bytes of workspace that the run had asked for when it ended.
    pub workspace_needed: u64,
}

impl Arguments {
    /// Points to `inputs` and `outputs`, which must outlive the run.
    pub fn new(inputs: &[DLTensor], outputs: &mut [Output]) -> Self {
        Self {
            size: size_of::<Self>() as u64,
            inputs: inputs.as_ptr(),
            input_count: inputs.len() as u64,
            output_count: outputs.len() as u64,
            outputs: outputs.as_mut_ptr(),
            workspace_needed: 0,
        }
    }
}

/// Where an output goes.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding(pub u64);

impl Binding {
    /// Into the tensor, which has exactly the right type and shape, and any strides.
    pub const EXACT: Self = Self(0);
    /// Contiguously into the `capacity` bytes at the tensor's `data` plus `byte_offset`.
    pub const BUFFER: Self = Self(1);
    /// Into memory from the context's allocator, or else from `posix_memalign`. The library sets the tensor's `data`.
    pub const ALLOCATE: Self = Self(2);
    /// Nowhere.
    pub const OMIT: Self = Self(3);
}

/// One output of a run.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Output {
    /// Unless the binding is exact, the library fills in the type and the shape. `shape` is then null, or has room
    /// for `ndim` dimensions, which is the output's rank.
    pub tensor: DLTensor,
    /// Where the output goes.
    pub binding: Binding,
    /// For [`Binding::BUFFER`], the buffer's size in bytes.
    pub capacity: u64,
    /// Set by the library: the output's size in bytes, or 0 if the run ended before it was known.
    pub bytes: u64,
}

impl Output {
    /// An output with no capacity.
    pub fn new(binding: Binding, tensor: DLTensor) -> Self {
        Self { tensor, binding, capacity: 0, bytes: 0 }
    }
}
