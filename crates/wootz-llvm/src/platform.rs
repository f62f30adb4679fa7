//! What differs between the architectures' libraries, as data, and the support code for each.

use std::{borrow::Cow, ffi::CStr};

use object::elf;

use crate::{Architecture, Cpu, Error, codegen};

/// Linux on one architecture.
pub struct Platform {
    pub triple: &'static CStr,
    pub machine: elf::Machine,
    /// The largest page that a kernel may be built with.
    pub page_bytes: u64,
    /// The functions that support code cannot write in portable Rust, as LLVM IR.
    pub helpers: &'static str,
    pub linker_options: &'static [&'static str],
}

impl Platform {
    pub const fn of(architecture: Architecture) -> Self {
        match architecture {
            Architecture::X86_64 => Self {
                triple: c"x86_64-unknown-linux-gnu",
                machine: elf::EM_X86_64,
                page_bytes: 4 << 10,
                helpers: include_str!("x86_64.ll"),
                linker_options: &[],
            },
            Architecture::Aarch64 => Self {
                triple: c"aarch64-unknown-linux-gnu",
                machine: elf::EM_AARCH64,
                page_bytes: 64 << 10,
                helpers: include_str!("aarch64.ll"),
                linker_options: &["--fix-cortex-a53-843419"],
            },
        }
    }
}

/// Support code for `architecture`, given the `object` that rustc made for this machine and the `ir` of that.
pub fn support_object<'a>(architecture: Architecture, object: &'a [u8], ir: &str) -> Result<Cow<'a, [u8]>, Error> {
    // On AArch64, rustc's own object calls a compiler's runtime for atomic operations.
    if architecture == Architecture::X86_64 && cfg!(target_arch = "x86_64") {
        return Ok(object.into());
    }
    codegen::object(&portable(ir), Cpu::baseline(architecture), "").map(Cow::Owned)
}

/// rustc's module without what names its machine. All else in it is the same on little-endian, 64-bit Linux.
fn portable(ir: &str) -> String {
    let is_kept = |word: &&str| !word.starts_with("\"target-cpu\"=") && !word.starts_with("\"target-features\"=");
    let mut text = String::with_capacity(ir.len());
    for line in ir.lines().filter(|line| !line.starts_with("target ")) {
        match line.starts_with("attributes #") {
            true => text += &Vec::from_iter(line.split(' ').filter(is_kept)).join(" "),
            false => text += line,
        }
        text.push('\n');
    }
    text
}
