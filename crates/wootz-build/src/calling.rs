//! Calls a model's `wootz_run` with slices and vectors. The layouts are those of `wootz_model.h`.

use std::{
    ffi::{CStr, c_void},
    fmt,
    marker::PhantomData,
    ptr,
};

const CPU: [i32; 2] = [1, 0];
const BIND_ALLOCATE: u64 = 2;
const MESSAGE_BYTES: usize = 1024;

/// An output of the model.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor<T, const RANK: usize> {
    /// The dimensions, outermost first.
    pub shape: [usize; RANK],
    /// The elements, in row-major order.
    pub data: Vec<T>,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Elements that are as many as their shape says.
pub struct Input<'a> {
    data: *const c_void,
    code: u8,
    bits: u8,
    shape: Vec<usize>,
    borrowed: PhantomData<&'a ()>,
}

impl<'a> Input<'a> {
    /// `code` is DLPack's for the kind of element.
    pub fn new<T>(name: &str, data: &'a [T], code: u8, shape: &[usize]) -> Result<Self, Error> {
        let count = shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size));
        if count != Some(data.len()) {
            return Err(Error(format!("{name} has {} elements, but its shape is {shape:?}", data.len())));
        }
        let bits = 8 * size_of::<T>() as u8;
        Ok(Self { data: data.as_ptr().cast(), code, bits, shape: shape.into(), borrowed: PhantomData })
    }
}

/// Where an output goes, whatever its type.
pub trait Place {
    fn shape(&mut self) -> &mut [usize];
    /// Room for the elements, or null.
    fn allocate(&mut self, bytes: usize) -> *mut c_void;
}

impl<T: Copy + Default, const RANK: usize> Place for Tensor<T, RANK> {
    fn shape(&mut self) -> &mut [usize] {
        &mut self.shape
    }

    fn allocate(&mut self, bytes: usize) -> *mut c_void {
        let count = bytes / size_of::<T>();
        if self.data.try_reserve_exact(count).is_err() {
            return ptr::null_mut();
        }
        self.data.resize(count, T::default());
        self.data.as_mut_ptr().cast()
    }
}

#[repr(C)]
struct RawTensor {
    data: *const c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut usize,
    strides: *const i64,
    byte_offset: u64,
}

impl RawTensor {
    fn new(data: *const c_void, code: u8, bits: u8, shape: *mut [usize]) -> Self {
        let (rank, shape) = (shape.len() as i32, shape.cast());
        Self { data, device: CPU, rank, code, bits, lanes: 1, shape, strides: ptr::null(), byte_offset: 0 }
    }
}

#[repr(C)]
struct RawOutput {
    tensor: RawTensor,
    binding: u64,
    capacity: u64,
    bytes: u64,
}

#[repr(C)]
pub struct Arguments {
    size: usize,
    inputs: *const RawTensor,
    input_count: usize,
    outputs: *mut RawOutput,
    output_count: usize,
    workspace_needed: u64,
}

#[repr(C)]
pub struct Context {
    size: usize,
    user: *mut c_void,
    workspace: [u64; 2],
    allocate: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    threads_cancel_and_externals: [u64; 5],
    error: *mut u8,
    error_capacity: usize,
}

/// # Safety
/// `entry` is a model's `wootz_run`, and each of `places` has the element type of that model's output.
pub unsafe fn call(
    entry: unsafe extern "C" fn(&Context, &mut Arguments) -> i32,
    inputs: &[Input<'_>],
    places: &mut [&mut dyn Place],
) -> Result<(), Error> {
    unsafe extern "C" fn allocate(places: *mut c_void, output: usize, bytes: usize) -> *mut c_void {
        // SAFETY: the model passes back our pointer, with the number of one of its outputs, on the calling thread.
        unsafe { (*places.cast::<&mut dyn Place>().add(output)).allocate(bytes) }
    }
    let input = |input: &Input<'_>| {
        RawTensor::new(input.data, input.code, input.bits, ptr::from_ref(&input.shape[..]).cast_mut())
    };
    let inputs: Vec<_> = inputs.iter().map(input).collect();
    // The shapes are written apart from the places, which `allocate` borrows meanwhile.
    let mut shapes: Vec<_> = places.iter_mut().map(|place| place.shape().to_vec()).collect();
    let output = |shape: &mut Vec<usize>| {
        let tensor = RawTensor::new(ptr::null(), 0, 0, &mut shape[..]);
        RawOutput { tensor, binding: BIND_ALLOCATE, capacity: 0, bytes: 0 }
    };
    let mut outputs: Vec<_> = shapes.iter_mut().map(output).collect();
    let mut message = [0; MESSAGE_BYTES];
    let context = Context {
        size: size_of::<Context>(),
        user: places.as_mut_ptr().cast(),
        workspace: [0; 2],
        allocate,
        threads_cancel_and_externals: [0; 5],
        error: message.as_mut_ptr(),
        error_capacity: MESSAGE_BYTES,
    };
    let mut arguments = Arguments {
        size: size_of::<Arguments>(),
        inputs: inputs.as_ptr(),
        input_count: inputs.len(),
        outputs: outputs.as_mut_ptr(),
        output_count: outputs.len(),
        workspace_needed: 0,
    };
    // SAFETY: each input is as long as its shape says, and the model checks all else before it touches memory.
    if unsafe { entry(&context, &mut arguments) } != 0 {
        return Err(Error(CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy().into()));
    }
    places.iter_mut().zip(shapes).for_each(|(place, shape)| place.shape().copy_from_slice(&shape));
    Ok(())
}
