//! Learns from a library's file what it is and what it needs, without running any of it.

use super::backend;
use crate::{Error, Result, dynamic::open_file};
use object::{
    Endianness, Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache, elf,
    read::elf::{ElfFile64, FileHeader},
};
use std::{collections::BTreeSet, io, os::unix::fs::MetadataExt, path::Path};
use wootz_abi::descriptor::{DESCRIPTOR_SECTION, Descriptor};

pub struct Survey {
    pub origin: Origin,
    pub inode: u64,
    /// ELF's number for the architecture.
    pub machine: u16,
    /// What the library expects its host to define.
    pub imports: BTreeSet<String>,
    /// The pointers that it expects its host to fill in.
    pub slots: Vec<String>,
}

/// What made a library.
pub enum Origin {
    Wootz(Box<Descriptor>),
    Tvm,
    Other,
}

pub fn unreadable(error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => "FileNotFoundError",
        io::ErrorKind::InvalidInput => "ValueError",
        _ => "OSError",
    };
    Error::new(kind, error)
}

/// Reads the library at `path`.
pub fn survey(path: &Path) -> Result<Survey> {
    let file = open_file(path).map_err(unreadable)?;
    let (inode, cache) = (file.metadata().map_err(unreadable)?.ino(), ReadCache::new(&file));
    let not_a_library = || Error::value_error("it is not a 64-bit shared library");
    if object::FileKind::parse(&cache).ok() != Some(object::FileKind::Elf64) {
        return Err(not_a_library());
    }
    // The section table is last in the file, so this also notices a partial copy, which would crash the loader.
    let damaged = |error| Error::value_error(format_args!("it is cut short or damaged ({error})"));
    let file = ElfFile64::<Endianness, _>::parse(&cache).map_err(damaged)?;
    if file.kind() != ObjectKind::Dynamic {
        return Err(not_a_library());
    }

    let (mut imports, mut exports) = (BTreeSet::new(), BTreeSet::new());
    for symbol in file.dynamic_symbols() {
        let names = if symbol.is_undefined() { &mut imports } else { &mut exports };
        names.insert(String::from_utf8_lossy(symbol.name_bytes().map_err(damaged)?).into_owned());
    }
    if exports.contains("__tvm_ffi__library_bin") {
        return Err(Error::value_error(
            "it needs TVM's virtual machine or another of its runtimes; only plain CPU kernels can be loaded",
        ));
    }
    let slots: Vec<String> = exports.iter().filter(|name| name.starts_with("__TVM")).cloned().collect();
    if let Some(slot) = slots.iter().find(|slot| backend::service(slot).is_none()) {
        return Err(Error::value_error(format_args!("it needs {} of TVM's runtime, which wootz lacks", &slot[2..])));
    }

    // TVM leaves no mark as such. It reports wrong arguments in parts, and brings its own f16 conversions.
    let by_tvm =
        !slots.is_empty() || imports.contains("TVMFFIErrorSetRaisedFromCStrParts") || exports.contains("__truncsfhf2");
    // Another maker's library has a descriptor too if a model was linked into it, but not the model's plain symbols.
    let origin = match file.section_by_name(DESCRIPTOR_SECTION).filter(|_| exports.contains("wootz_weight_at")) {
        Some(section) => {
            // Our libraries ask for these while they run, so that they also load where there are none.
            imports.extend(["TVMFFIErrorSetRaisedFromCStr", "TVMFFIErrorSetRaisedFromCStrParts"].map(String::from));
            Origin::Wootz(Descriptor::decode(section.data().map_err(damaged)?).map_err(Error::value_error)?.into())
        }
        None if by_tvm => Origin::Tvm,
        None => Origin::Other,
    };

    let dynamic = file.elf_section_table().dynamic_table(file.endian(), &cache).map_err(damaged)?;
    let mut needed = dynamic.iter().filter(|entry| entry.tag == elf::DT_NEEDED).map(|entry| dynamic.string(entry));
    if needed.any(|name| name == Ok(super::channel::LIBRARY.to_bytes())) {
        imports.clear(); // It brings the real functions with it.
    }
    Ok(Survey { origin, inode, machine: file.elf_header().e_machine(file.endian()).0, imports, slots })
}
