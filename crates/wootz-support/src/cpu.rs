//! Picks the version of the generated code that suits this CPU, so that none runs an instruction that it lacks.

use crate::{
    failure::{Failure, Result, fail},
    generated::descriptor,
};
use core::{
    ffi::{CStr, c_char, c_void},
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Runs the model, given the call, the inputs, and each symbol's value, and after those the gaps of each cache's input
/// and output. Other inputs are contiguous. Returns 0, or -1 after a failure.
pub type Graph = unsafe extern "C" fn(*const c_void, *const *mut u8, *const i64) -> i32;

// wootz-llvm writes these, for the baseline CPU. A feature is a bit, and there are fewer than 64.
unsafe extern "C" {
    /// The features of this CPU.
    safe fn wootz_cpu_features() -> u64;
    /// The fastest version that needs no more than `features`.
    safe fn wootz_best_version(features: u64) -> Option<Graph>;
    /// What the slowest version needs.
    safe static wootz_least_features: u64;
    /// A C string with the name of each feature, and spaces between them.
    static wootz_feature_names: c_char;
}

/// The code to run, or a failure that names what this CPU lacks.
pub fn choose(failure: &Failure) -> Result<Graph> {
    const UNKNOWN: u64 = u64::MAX;
    // In a virtual machine, asking takes many microseconds.
    static FEATURES: AtomicU64 = AtomicU64::new(UNKNOWN);
    if FEATURES.load(Relaxed) == UNKNOWN {
        FEATURES.store(wootz_cpu_features(), Relaxed);
    }
    let features = FEATURES.load(Relaxed);
    wootz_best_version(features).ok_or_else(|| {
        let (target, missing) = (descriptor().target(), Names(wootz_least_features & !features));
        fail!(
            failure,
            UNSUPPORTED_CPU,
            "this CPU lacks {missing}, which a model compiled for {target} needs; compile it for another target"
        )
    })
}

struct Names(u64);

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: it is a C string in read-only memory.
        let all = unsafe { CStr::from_ptr(&raw const wootz_feature_names) }.to_bytes().split(|&byte| byte == b' ');
        let mut separator = "";
        for (_, name) in (0..u64::BITS).zip(all).filter(|(bit, _)| self.0 >> bit & 1 == 1) {
            write!(f, "{separator}{}", str::from_utf8(name).unwrap_or_default())?;
            separator = ", ";
        }
        Ok(())
    }
}
