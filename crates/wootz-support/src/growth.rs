//! Memory whose size generated code learns only while it runs.
//!
//! Invariant: what is replaced stays valid until the call ends. Each replacement is at least half as large again, so
//! a buffer that keeps growing takes at most 4.5 times its final size, and is copied in linear time.

use crate::{call::Call, failure::Result, generated::spaced, memory::Memory};
use core::ptr;

/// A buffer that can grow. Generated code keeps its own on the stack, where they start as zeros or as a part of
/// the workspace.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Reservation {
    start: *mut u8,
    capacity: usize,
}

impl Reservation {
    pub const NONE: Self = Self { start: ptr::null_mut(), capacity: 0 };

    /// # Safety
    /// The reservation is zeros, or describes memory that lasts as long as the call and is aligned to 64 bytes.
    pub unsafe fn fit(&mut self, memory: &Memory<'_>, bytes: usize, keep: usize) -> Result<*mut u8> {
        if self.start.is_null() || bytes > self.capacity {
            let capacity = grown(self.capacity, bytes);
            let start = memory.take(capacity)?;
            if !self.start.is_null() {
                // SAFETY: both hold the old capacity, and the new memory overlaps nothing.
                unsafe { start.copy_from_nonoverlapping(self.start, keep.min(self.capacity)) };
            }
            *self = Self { start, capacity };
        }
        Ok(self.start)
    }
}

fn grown(capacity: usize, bytes: usize) -> usize {
    bytes.max(capacity.saturating_add(capacity.div_ceil(2)))
}

/// Returns room for `bytes`, aligned to 64, that starts with the first `keep` bytes that it held before. Null means
/// failure.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_reserve(call: &Call<'_>, reservation: &mut Reservation, bytes: i64, keep: i64) -> *mut u8 {
    // SAFETY: generated code starts a reservation as zeros, or with a slot of its workspace.
    unsafe { reservation.fit(call.memory, bytes as usize, keep as usize) }.unwrap_or(ptr::null_mut())
}

/// Gives each thread at least `bytes` of scratch memory from now on. Returns nonzero on failure.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
extern "C" fn wootz_scratch(call: &Call<'_>, bytes: i64) -> i32 {
    let (_, stride) = call.scratch.get();
    if bytes as usize > stride {
        let stride = spaced(grown(stride, bytes as usize));
        let Ok(start) = call.memory.take(stride.saturating_mul(call.threads)) else { return -1 };
        call.scratch.set((start, stride));
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Failure;
    use wootz_abi::Status;

    #[test]
    fn a_reservation_keeps_its_contents_and_grows_geometrically_until_the_workspace_is_spent() {
        #[repr(align(64))]
        struct Workspace([u8; 4096]);
        let (mut workspace, mut failure) = (Workspace([0; _]), Failure::new());
        let body = |memory: &Memory<'_>| {
            let mut reservation = Reservation::NONE;
            // SAFETY: the reservation starts as zeros, and only what it holds is touched.
            unsafe {
                assert!(!reservation.fit(memory, 0, 0).ok().unwrap().is_null());
                for length in 1..=600 {
                    reservation.fit(memory, length, length - 1).ok().unwrap().add(length - 1).write(length as u8);
                }
                let held = std::slice::from_raw_parts(reservation.start, 600);
                assert!(held.iter().copied().eq((1..=600).map(|length| length as u8)));
                assert!(reservation.fit(memory, 4096, 600).is_err());
            }
        };
        // SAFETY: the workspace is aligned, and used for nothing else.
        unsafe { Memory::with(Some((workspace.0.as_mut_ptr(), 4096)), &failure, body) };
        assert_eq!(failure.recorded().unwrap().0, Status::INSUFFICIENT_WORKSPACE);
    }
}
