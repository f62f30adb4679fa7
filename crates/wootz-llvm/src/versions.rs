//! Chooses among a library's versions of the code, by the features of the CPU that it finds itself on.
//!
//! Invariant: a version is chosen only if the CPU has every feature that LLVM was allowed to use in it.
//! wootz-support's `cpu.rs` describes what is defined here.

use std::fmt::Write;

use crate::{Architecture, Cpu, Error};

/// The code for one CPU.
pub struct Version<'a> {
    /// The CPU that the modules are compiled for.
    pub cpu: Cpu<'a>,
    /// LLVM IR with no triple or data layout.
    pub modules: Vec<String>,
    /// The function that runs the model, which one of the modules defines.
    pub entry: String,
}

/// The places in which CPUID reports features: a leaf, a subleaf, and a register from 0 for EAX to 3 for EDX.
const WORDS: [[u32; 3]; 5] = [[1, 0, 2], [0x8000_0001, 0, 2], [7, 0, 1], [7, 0, 2], [7, 1, 0]];
/// The bits of XCR0 by which the system says that it saves the registers.
const YMM: u32 = 0x06;
const ZMM: u32 = 0xe6;
/// A level that no CPU's name implies.
const OPTIONAL: u8 = u8::MAX;

/// Each feature's name in LLVM, the level of the psABI that brings it, its word and bit, and the registers it needs.
const X86_FEATURES: [(&str, u8, [u32; 3], u32, u32); 24] = [
    ("sse3", 2, WORDS[0], 0, 0),
    ("ssse3", 2, WORDS[0], 9, 0),
    ("sse4.1", 2, WORDS[0], 19, 0),
    ("sse4.2", 2, WORDS[0], 20, 0),
    ("popcnt", 2, WORDS[0], 23, 0),
    ("cx16", 2, WORDS[0], 13, 0),
    ("sahf", 2, WORDS[1], 0, 0),
    ("avx", 3, WORDS[0], 28, YMM),
    ("avx2", 3, WORDS[2], 5, YMM),
    ("fma", 3, WORDS[0], 12, YMM),
    ("f16c", 3, WORDS[0], 29, YMM),
    ("bmi", 3, WORDS[2], 3, 0),
    ("bmi2", 3, WORDS[2], 8, 0),
    ("lzcnt", 3, WORDS[1], 5, 0),
    ("movbe", 3, WORDS[0], 22, 0),
    ("xsave", 3, WORDS[0], 26, 0),
    ("avx512f", 4, WORDS[2], 16, ZMM),
    ("avx512bw", 4, WORDS[2], 30, ZMM),
    ("avx512cd", 4, WORDS[2], 28, ZMM),
    ("avx512dq", 4, WORDS[2], 17, ZMM),
    ("avx512vl", 4, WORDS[2], 31, ZMM),
    ("avxvnni", OPTIONAL, WORDS[4], 4, YMM),
    ("avx512vnni", OPTIONAL, WORDS[3], 11, ZMM),
    ("avx512bf16", OPTIONAL, WORDS[4], 5, ZMM),
];
/// In the order of the bits that AArch64's `wootz_cpu_features` gives.
const AARCH64_FEATURES: [&str; 1] = ["dotprod"];

/// A module that picks one of `versions`, of which the slowest is first.
pub(crate) fn module(versions: &[Version]) -> Result<String, Error> {
    let least = versions.first().ok_or_else(|| Error::Link("there is no code".into()))?.cpu;
    let (mut text, mut body, mut chosen) = (String::new(), String::new(), "null".to_string());
    for (number, Version { cpu, entry, .. }) in versions.iter().enumerate() {
        let needs = needs(*cpu)?;
        let _ = writeln!(text, "declare hidden i32 @{entry}(ptr, ptr, ptr)");
        let _ = writeln!(body, "  %has{number} = and i64 %features, {needs}");
        let _ = writeln!(body, "  %runs{number} = icmp eq i64 %has{number}, {needs}");
        let _ = writeln!(body, "  %best{number} = select i1 %runs{number}, ptr @{entry}, ptr {chosen}");
        chosen = format!("%best{number}");
    }
    let _ = writeln!(
        text,
        "define hidden ptr @wootz_best_version(i64 %features) nounwind {{\n{body}  ret ptr {chosen}\n}}"
    );
    let names = Vec::from_iter(features(least).map(|(name, _)| name)).join(" ");
    let _ = writeln!(text, "@wootz_feature_names = hidden constant [{} x i8] c\"{names}\\00\"", names.len() + 1);
    let _ = writeln!(text, "@wootz_least_features = hidden constant i64 {}", needs(least)?);
    Ok(if is_x86(least) { text + &x86_features() } else { text })
}

fn is_x86(cpu: Cpu) -> bool {
    cpu.architecture == Architecture::X86_64
}

/// The features of the architecture, in the order of their bits, each with whether the name of `cpu` implies it.
fn features(cpu: Cpu) -> impl Iterator<Item = (&'static str, bool)> {
    let level = cpu.name.strip_prefix("x86-64-v").and_then(|level| level.parse().ok()).unwrap_or(1);
    let x86 = X86_FEATURES.iter().map(move |&(name, since, ..)| (name, since <= level));
    let (is_x86, aarch64) = (is_x86(cpu), AARCH64_FEATURES.map(|name| (name, false)));
    x86.filter(move |_| is_x86).chain(aarch64.into_iter().filter(move |_| !is_x86))
}

/// The bits of the features that code for `cpu` may use.
fn needs(cpu: Cpu) -> Result<u64, Error> {
    let implied = features(cpu).enumerate().map(|(bit, (_, is_implied))| u64::from(is_implied) << bit).sum();
    cpu.features.split_terminator(',').try_fold(implied, |needs: u64, added| {
        let bit = features(cpu).position(|(name, _)| added.strip_prefix('+') == Some(name));
        Ok(needs | 1 << bit.ok_or_else(|| Error::Link(format!("a library cannot test for the feature {added}")))?)
    })
}

/// Defines `wootz_cpu_features` for x86-64.
fn x86_features() -> String {
    let mut text = String::from(include_str!("cpuid.ll"));
    text += "define hidden i64 @wootz_cpu_features() nounwind {\n  %saved = call i32 @saved_registers()\n";
    for [leaf, subleaf, register] in WORDS {
        let arguments = format!("i32 u0x{leaf:08x}, i32 {subleaf}, i32 {register}");
        let _ = writeln!(text, "  %word{leaf}.{subleaf}.{register} = call i32 @cpuid({arguments})");
    }
    let mut so_far = "0".to_string();
    for (number, (_, _, [leaf, subleaf, register], bit, saved)) in X86_FEATURES.into_iter().enumerate() {
        let arguments = format!("i32 %word{leaf}.{subleaf}.{register}, i32 {bit}, i32 %saved, i32 {saved}");
        let _ = writeln!(text, "  %up_to{number} = call i64 @with_feature(i64 {so_far}, i64 {number}, {arguments})");
        so_far = format!("%up_to{number}");
    }
    text + &format!("  ret i64 {so_far}\n}}\n")
}
