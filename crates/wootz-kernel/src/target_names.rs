//! What users may call a target: one of our descriptions, a whole architecture, or a CPU as LLVM names it.

use crate::{Error, Target};

/// Each stands for all the descriptions whose names start with it.
pub const FAMILIES: [&str; 2] = ["x86-64", "aarch64"];

/// For each description, LLVM's names of the CPUs that can run it, and no faster one.
const CPUS: [(&str, &str); 9] = [
    (
        "x86-64-v1",
        "amdfam10 athlon64 athlon64-sse3 atom barcelona bonnell btver1 core2 k8 k8-sse3 nocona opteron \
        opteron-sse3 penryn",
    ),
    (
        "x86-64-v2",
        "bdver1 bdver2 bdver3 btver2 core-avx-i corei7 corei7-avx goldmont goldmont-plus ivybridge nehalem \
        sandybridge silvermont slm tremont westmere",
    ),
    ("x86-64-v3", "bdver4 broadwell core-avx2 haswell knl knm skylake znver1 znver2 znver3"),
    (
        "x86-64-v3+vnni",
        "alderlake arrowlake arrowlake-s clearwaterforest gracemont grandridge lunarlake meteorlake \
        pantherlake raptorlake sierraforest wildcatlake",
    ),
    ("x86-64-v4", "cannonlake skx skylake-avx512"),
    ("x86-64-v4+vnni", "cascadelake icelake-client icelake-server rocketlake tigerlake"),
    (
        "x86-64-v4+vnni+bf16",
        "cooperlake diamondrapids emeraldrapids graniterapids graniterapids-d novalake \
        sapphirerapids znver4 znver5",
    ),
    (
        "aarch64-v8",
        "a64fx apple-a10 apple-a11 apple-a12 apple-a7 carmel cortex-a34 cortex-a35 cortex-a53 cortex-a57 \
        cortex-a72 cortex-a73 exynos-m3 falkor kryo thunderx thunderx2t99 thunderx3t110",
    ),
    (
        "aarch64+dotprod",
        "ampere1 ampere1a ampere1b ampere1c apple-a13 apple-a14 apple-a15 apple-a16 apple-a17 apple-m1 \
        apple-m2 apple-m3 apple-m4 apple-m5 c1-nano c1-premium c1-pro c1-ultra cortex-a320 cortex-a510 cortex-a520 \
        cortex-a55 cortex-a65 cortex-a710 cortex-a715 cortex-a720 cortex-a725 cortex-a75 cortex-a76 cortex-a76ae \
        cortex-a77 cortex-a78 cortex-a78ae cortex-a78c cortex-x1 cortex-x1c cortex-x2 cortex-x3 cortex-x4 cortex-x925 \
        exynos-m4 exynos-m5 fujitsu-monaka gb10 grace neoverse-512tvb neoverse-e1 neoverse-n1 neoverse-n2 neoverse-n3 \
        neoverse-v1 neoverse-v2 neoverse-v3 neoverse-v3ae olympus oryon-1 saphira tsv110",
    ),
];

/// The CPUs that one library is for.
#[derive(Clone, Debug)]
pub struct Targets {
    /// Our name for them.
    pub name: &'static str,
    /// The slowest first. There is at least one.
    pub all: Vec<Target>,
}

impl Targets {
    /// What `name` stands for, which for `native` is this machine's CPU.
    pub fn named(name: &str) -> Result<Targets, Error> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        let members = |family: &str| Target::ALL.into_iter().filter(|target| target.name.starts_with(family)).collect();
        let family =
            FAMILIES.into_iter().find(|&family| family == name).map(|name| Targets { name, all: members(name) });
        let is_it = |target: &Target| target.name == name || target.llvm_names().any(|cpu| cpu == name);
        let single = Target::ALL.into_iter().find(is_it).or_else(|| (name == "native").then(Target::native));
        family.filter(|family| !family.all.is_empty()).or(single.map(Targets::from)).ok_or_else(|| {
            let names = Target::ALL.map(|target| target.name).join(", ");
            Error(format!(
                "unknown target {name:?}; choose native, x86-64, aarch64, {names}, or one of the CPUs that `wootz targets` lists"
            ))
        })
    }

    /// The one that this machine would pick, or else the fastest.
    pub fn best(&self) -> Target {
        self.all.iter().rfind(|target| target.runs_here()).unwrap_or(&self.all[self.all.len() - 1]).clone()
    }
}

impl From<Target> for Targets {
    fn from(target: Target) -> Targets {
        Targets { name: target.name, all: vec![target] }
    }
}

impl Target {
    /// The best of the CPUs that `name` stands for.
    pub fn named(name: &str) -> Result<Target, Error> {
        Ok(Targets::named(name)?.best())
    }

    /// LLVM's names for the CPUs that this describes.
    pub fn llvm_names(&self) -> impl Iterator<Item = &'static str> {
        CPUS.iter().filter(|(name, _)| *name == self.name).flat_map(|(_, cpus)| cpus.split_whitespace())
    }
}
