//! CPUs, as data. Nothing else in the compiler asks which CPU it is generating for.

use crate::loops::Dot;

/// An instruction set. One library holds code for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// AMD's and Intel's.
    X86_64,
    /// 64-bit Arm, little-endian.
    Aarch64,
}

impl Architecture {
    /// This machine's. On any other machine, where wootz only cross-compiles, it is x86-64.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };
}

/// What code generation needs to know of a CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Our name for it.
    pub name: &'static str,
    /// Its instruction set.
    pub architecture: Architecture,
    /// LLVM's name for the CPU.
    pub cpu: &'static str,
    /// What it has beyond `cpu`, in LLVM's notation.
    pub features: &'static str,
    /// The dot products that it has instructions for.
    pub dots: &'static [Dot],
    /// f32 elements in one vector: 4, 8 or 16. LLVM splits vectors that are too wide for `cpu`.
    pub lanes: usize,
    /// How many vector registers there are.
    pub registers: i64,
    /// Whether one instruction widens a vector of f16.
    pub widens_f16: bool,
    /// Whether a factor can be one lane of a register, so that one load serves several terms.
    pub multiplies_by_lane: bool,
    /// Rows of the register tile.
    pub tile_rows: usize,
    /// 16-column weight panels that the register tile reads at once.
    pub tile_panels: usize,
    /// Terms that a tile sums before moving on, which bounds the weights held in cache.
    pub tile_depth: usize,
    /// Bytes in one core's second-level cache.
    pub l2_bytes: usize,
}

const V1: Target = Target {
    name: "x86-64-v1",
    architecture: Architecture::X86_64,
    cpu: "x86-64",
    features: "",
    dots: &[Dot::Halves],
    lanes: 4,
    registers: 16,
    widens_f16: false,
    multiplies_by_lane: false,
    tile_rows: 2,
    tile_panels: 1,
    tile_depth: 384,
    l2_bytes: 256 << 10,
};
const V2: Target = Target { name: "x86-64-v2", cpu: "x86-64-v2", dots: &[Dot::Halves, Dot::TameBytes], ..V1 };
const V3: Target =
    Target { name: "x86-64-v3", cpu: "x86-64-v3", lanes: 8, widens_f16: true, tile_rows: 6, l2_bytes: 512 << 10, ..V2 };
const V4: Target = Target {
    name: "x86-64-v4",
    cpu: "x86-64-v4",
    lanes: 16,
    registers: 32,
    tile_panels: 4,
    tile_depth: 256,
    l2_bytes: 1 << 20,
    ..V3
};
const VNNI: &[Dot] = &[Dot::Halves, Dot::Bytes];
/// The tile has 20 sums, a line of weights in 4 registers, and four terms of each row in 5 more.
const NEON: Target = Target {
    name: "aarch64-v8",
    architecture: Architecture::Aarch64,
    cpu: "generic",
    features: "",
    dots: &[Dot::Halves],
    lanes: 4,
    registers: 32,
    widens_f16: true,
    multiplies_by_lane: true,
    tile_rows: 5,
    tile_panels: 1,
    tile_depth: 384,
    l2_bytes: 512 << 10,
};

impl Target {
    /// Every known CPU, with the slowest of each architecture first.
    pub const ALL: [Target; 9] = [
        V1,
        V2,
        V3,
        Target { name: "x86-64-v3+vnni", features: "+avxvnni", dots: VNNI, ..V3 },
        V4,
        Target { name: "x86-64-v4+vnni", features: "+avx512vnni", dots: VNNI, ..V4 },
        Target {
            name: "x86-64-v4+vnni+bf16",
            features: "+avx512vnni,+avx512bf16",
            dots: &[Dot::Halves, Dot::Bytes, Dot::Bf16],
            ..V4
        },
        NEON,
        Target { name: "aarch64+dotprod", features: "+dotprod", dots: &[Dot::Halves, Dot::SignedBytes], ..NEON },
    ];

    /// The best description that this machine can run.
    pub fn native() -> Target {
        Target::ALL.into_iter().rfind(Target::runs_here).unwrap_or(V1)
    }

    /// Whether this machine can run its code.
    pub fn runs_here(&self) -> bool {
        self.features.split_terminator(',').chain([self.cpu]).all(machine_has)
    }

    /// The description of the CPU that runs the code. Tests try one CPU's shapes on another, and then the two differ.
    pub(crate) fn hardware(&self) -> Target {
        let is_it = |known: &Target| (known.cpu, known.features) == (self.cpu, self.features);
        Target::ALL.into_iter().find(is_it).unwrap_or_else(|| self.clone())
    }
}

/// Whether this machine has a feature, or a microarchitecture level of the x86-64 psABI.
#[cfg(target_arch = "x86_64")]
fn machine_has(name: &str) -> bool {
    macro_rules! has {
        ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    match name {
        "x86-64" => true,
        "x86-64-v2" => has!("cmpxchg16b" "popcnt" "sse3" "ssse3" "sse4.1" "sse4.2"),
        "x86-64-v3" => machine_has("x86-64-v2") && has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe"),
        "x86-64-v4" => machine_has("x86-64-v3") && has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
        "+avxvnni" => has!("avxvnni"),
        "+avx512vnni" => has!("avx512vnni"),
        "+avx512bf16" => has!("avx512bf16"),
        _ => false,
    }
}

#[cfg(target_arch = "aarch64")]
fn machine_has(name: &str) -> bool {
    name == "generic" || name == "+dotprod" && std::arch::is_aarch64_feature_detected!("dotprod")
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn machine_has(_: &str) -> bool {
    false
}
