//! CPUs, as data. Nothing else in the compiler asks which CPU it is generating for.

use crate::Error;

/// What code generation needs to know of a CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// LLVM's name for the CPU, which is also ours.
    pub cpu: &'static str,
    /// f32 elements in one vector: 4, 8 or 16. LLVM splits vectors that are too wide for `cpu`.
    pub lanes: usize,
    /// Rows of the register tile.
    pub tile_rows: usize,
    /// 16-column weight panels that the register tile reads at once.
    pub tile_panels: usize,
    /// Terms that a tile sums before moving on, which bounds the weights held in cache.
    pub tile_depth: usize,
    /// Bytes in one core's second-level cache.
    pub l2_bytes: usize,
}

const BASELINE: Target =
    Target { cpu: "x86-64", lanes: 4, tile_rows: 2, tile_panels: 1, tile_depth: 384, l2_bytes: 256 << 10 };

impl Target {
    /// Every known CPU, each a superset of the one before.
    pub const ALL: [Target; 4] = [
        BASELINE,
        Target { cpu: "x86-64-v2", ..BASELINE },
        Target { cpu: "x86-64-v3", lanes: 8, tile_rows: 6, tile_panels: 1, tile_depth: 384, l2_bytes: 512 << 10 },
        Target { cpu: "x86-64-v4", lanes: 16, tile_rows: 6, tile_panels: 4, tile_depth: 256, l2_bytes: 1 << 20 },
    ];

    /// The best description that this machine can run.
    pub fn native() -> Target {
        Target::ALL[native_level()].clone()
    }

    /// How many vector registers there are.
    pub(crate) fn registers(&self) -> i64 {
        if self.lanes == 16 { 32 } else { 16 }
    }

    /// The CPU called `name`, or this machine's for `native`.
    pub fn named(name: &str) -> Result<Target, Error> {
        let known = Target::ALL.into_iter().find(|target| target.cpu == name);
        known.or_else(|| (name == "native").then(Target::native)).ok_or_else(|| {
            let names = Target::ALL.map(|target| target.cpu).join(", ");
            Error(format!("unknown target \"{name}\"; choose from native, {names}"))
        })
    }
}

/// The highest microarchitecture level of the x86-64 psABI that this machine has, counted from 0.
#[cfg(target_arch = "x86_64")]
fn native_level() -> usize {
    macro_rules! has {
        ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let levels = [
        has!("cmpxchg16b" "popcnt" "sse3" "ssse3" "sse4.1" "sse4.2"),
        has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe"),
        has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
    ];
    levels.iter().take_while(|&&present| present).count()
}

#[cfg(not(target_arch = "x86_64"))]
fn native_level() -> usize {
    0
}
