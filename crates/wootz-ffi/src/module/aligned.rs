//! Gives TVM's kernels the 64-byte alignment that they assume and do not check.
//!
//! A tensor that lacks it is replaced by a copy. Nothing says which arguments are outputs, so a copy is written back
//! only if the kernel changed it: an input may be in read-only memory.

use crate::{Arg, DLDevice, DLTensor, Error, Function, Result, TensorView};
use std::slice;
use wootz_abi::ALIGNMENT;

#[repr(C, align(64))]
#[derive(Clone, Copy)]
struct CacheLine([u8; ALIGNMENT]);

struct StandIn<'a> {
    index: usize,
    original: TensorView<'a>,
    tensor: DLTensor,
    bytes: usize,
    _memory: Vec<CacheLine>,
}

pub fn with_aligned_tensors(kernel: Function) -> Function {
    Function::from_packed(move |args| {
        let mut stand_ins = Vec::new();
        for (index, &arg) in args.iter().enumerate() {
            if let Some(view) = TensorView::of(arg).filter(|&view| needs_stand_in(view)) {
                stand_ins
                    .push(StandIn::new(index, view).map_err(|error| error.context(format_args!("argument {index}")))?);
            }
        }
        if stand_ins.is_empty() {
            return kernel.call(args);
        }
        let mut args = args.to_vec();
        for stand_in in &stand_ins {
            // SAFETY: the stand-in outlives the call, and its memory covers its shape.
            args[stand_in.index] = Arg::Tensor(unsafe { TensorView::from_raw(&stand_in.tensor, false) });
        }
        let result = kernel.call(&args)?;
        // All are compared before any is written, since an output may share its memory with an input.
        stand_ins.retain(StandIn::has_changed);
        stand_ins.iter().try_for_each(StandIn::write_back)?;
        Ok(result)
    })
}

/// Kernels also refuse an offset.
fn needs_stand_in(view: TensorView<'_>) -> bool {
    let DLTensor { data, byte_offset, device, .. } = *view.as_raw();
    let is_unfit = !data.addr().is_multiple_of(ALIGNMENT) || byte_offset != 0;
    is_unfit && !data.is_null() && device.device_type == DLDevice::CPU.device_type
}

impl<'a> StandIn<'a> {
    fn new(index: usize, original: TensorView<'a>) -> Result<Self> {
        let (count, dtype) = (original.element_count()?, original.dtype());
        let bits = usize::from(dtype.bits) * usize::from(dtype.lanes);
        let Some(bytes) = count.checked_mul(bits / 8).filter(|_| bits.is_multiple_of(8) && original.is_contiguous())
        else {
            let why = "must be aligned to 64 bytes, or else be contiguous and of whole bytes, so that it can be copied";
            return Err(Error::value_error(format_args!("a tensor for a TVM kernel {why}")));
        };
        let (mut memory, lines) = (Vec::new(), bytes.div_ceil(ALIGNMENT));
        memory.try_reserve_exact(lines).map_err(|error| Error::new("MemoryError", error))?;
        memory.resize(lines, CacheLine([0; _]));
        let tensor = DLTensor { data: memory.as_mut_ptr().cast(), byte_offset: 0, ..*original.as_raw() };
        // SAFETY: both hold `bytes`, since the original is contiguous.
        unsafe { tensor.data.copy_from_nonoverlapping(original.data(), bytes) };
        Ok(Self { index, original, tensor, bytes, _memory: memory })
    }

    fn has_changed(&self) -> bool {
        // SAFETY: both hold `bytes`.
        let [copy, original] = [self.tensor.data, self.original.data()]
            .map(|data| unsafe { slice::from_raw_parts(data.cast::<u8>(), self.bytes) });
        copy != original
    }

    fn write_back(&self) -> Result<()> {
        if self.original.is_read_only() {
            return Err(Error::value_error(format_args!("argument {}: it is an output, but read-only", self.index)));
        }
        // SAFETY: both hold `bytes`, and the original is writable.
        unsafe { self.original.data().copy_from_nonoverlapping(self.tensor.data, self.bytes) };
        Ok(())
    }
}
