//! Writes the tiny library through which another is opened.
//!
//! The preface has no code. It depends on the real library, and defines functions of this process as absolute symbols.
//! The dynamic loader resolves a library's imports against whatever was opened with it, so the real library finds
//! them. The host has to export nothing, and no other library sees them.

use std::ffi::c_void;

const HEADER_BYTES: u16 = 64;
const SEGMENT_BYTES: u16 = 56;
const SYMBOL_BYTES: u64 = 24;
const SEGMENTS: u16 = 3;

// Values from the ELF specification.
const ET_DYN: u16 = 3;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_STACK: u32 = 0x6474_e551;
const READ_WRITE: u32 = 6;
const GLOBAL_FUNCTION: u8 = 0x12;
const SHN_ABS: u16 = 0xfff1;
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SYMENT: u64 = 11;

macro_rules! put {
    ($file:expr; $($number:expr),*) => {{ $($file.extend($number.to_le_bytes());)* }};
}

/// A little-endian 64-bit shared object for `machine`, which needs the library at `path` and defines `functions`.
pub fn preface(machine: u16, path: &[u8], functions: &[(&str, *const c_void)]) -> Vec<u8> {
    let headers = usize::from(HEADER_BYTES + SEGMENTS * SEGMENT_BYTES);
    let mut file = vec![0; headers];
    let mut strings = [b"\0", path, b"\0"].concat();

    let symbols = file.len() as u64;
    file.extend([0; SYMBOL_BYTES as usize]);
    for (name, address) in functions {
        put!(file; strings.len() as u32, GLOBAL_FUNCTION, 0u8, SHN_ABS, address.expose_provenance() as u64, 0u64);
        strings.extend(name.bytes().chain([0]));
    }

    // One bucket, whose chain runs from the last symbol down to the null one.
    let (hash, last) = (file.len() as u64, functions.len() as u32);
    put!(file; 1u32, last + 1, last);
    (0..=last).for_each(|symbol| put!(file; symbol.saturating_sub(1)));

    let string_table = file.len() as u64;
    file.extend(&strings);
    file.resize(file.len().next_multiple_of(8), 0);

    let dynamic = file.len() as u64;
    put!(file; DT_NEEDED, 1u64, DT_HASH, hash, DT_SYMTAB, symbols, DT_SYMENT, SYMBOL_BYTES);
    put!(file; DT_STRTAB, string_table, DT_STRSZ, strings.len() as u64, DT_NULL, 0u64);
    let end = file.len() as u64;

    let mut start = Vec::from(*b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0");
    put!(start; ET_DYN, machine, 1u32, 0u64, u64::from(HEADER_BYTES), 0u64, 0u32);
    put!(start; HEADER_BYTES, SEGMENT_BYTES, SEGMENTS, 0u16, 0u16, 0u16);
    // Without the last segment, the loader would make every thread's stack executable.
    for (kind, place, size, alignment) in
        [(PT_LOAD, 0, end, 1u64 << 16), (PT_DYNAMIC, dynamic, end - dynamic, 8), (PT_GNU_STACK, 0, 0, 16)]
    {
        put!(start; kind, READ_WRITE, place, place, place, size, size, alignment);
    }
    file[..headers].copy_from_slice(&start);
    file
}
