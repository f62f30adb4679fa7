//! Writes the linker's inputs that do not come from LLVM: the data object, and stand-ins for libc and libm.
//!
//! Weights are streamed, so memory use does not grow with their size.

use crate::{Architecture, imports::Imports, platform::Platform};
use object::{
    Endianness, elf,
    write::{
        StreamingBuffer,
        elf::{FileHeader, SectionHeader, Sym, Verdef, Writer},
    },
};
use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufWriter, Write},
};
use wootz_abi::{
    ALIGNMENT,
    descriptor::{DESCRIPTOR_SECTION, WEIGHTS_SECTION, WeightInfo},
};

/// The hidden symbols at the starts of the descriptor and the weights.
pub const DATA_SYMBOLS: [&str; 2] = ["wootz_descriptor", "wootz_weights"];

/// Writes the bytes of the weight with a given index.
pub type WriteWeight<'a> = &'a dyn Fn(usize, &mut dyn Write) -> io::Result<()>;

/// The weights' indices in order of offset, and the size of their section.
pub struct WeightLayout {
    order: Vec<usize>,
    bytes: u64,
}

impl WeightLayout {
    pub fn new(weights: &[WeightInfo]) -> Result<Self, String> {
        let mut order: Vec<_> = (0..weights.len()).collect();
        order.sort_by_key(|&index| (weights[index].offset, weights[index].length));
        let mut end = 0;
        for WeightInfo { name, offset, length, .. } in order.iter().map(|&index| &weights[index]) {
            let fits = *offset >= end && offset.is_multiple_of(ALIGNMENT as u64);
            let new_end = offset.checked_add(*length).filter(|&end| fits && end < 1 << 47);
            end = new_end.ok_or_else(|| format!("weight {name:?} is misaligned, too large, or overlaps another"))?;
        }
        // The padding lets a vector load start at any weight's last element, and keeps the section from being empty.
        Ok(Self { order, bytes: end + ALIGNMENT as u64 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

fn file_header(e_type: elf::FileType, architecture: Architecture) -> FileHeader {
    FileHeader { e_type, e_machine: Platform::of(architecture).machine, ..FileHeader::default() }
}

/// A global symbol at the start of a section.
fn definition(section: u32, st_name: u32, kind: elf::SymbolType) -> Sym {
    let (st_info, st_other) = (elf::SymbolInfo::new(elf::STB_GLOBAL, kind), elf::STV_DEFAULT.into());
    Sym { section: Some(section), st_name, st_info, st_other, st_shndx: elf::SHN_UNDEF, st_value: 0, st_size: 0 }
}

/// Takes exactly one weight's bytes.
struct WeightSink<'a, 'b> {
    writer: &'a mut Writer<'b>,
    end: u64,
}

impl Write for WeightSink<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.end - self.writer.offset() {
            return Err(io::Error::other("a weight is longer than its stated length"));
        }
        self.writer.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes an object file with the descriptor and the weights, each in a read-only section.
pub fn write_data_object(
    file: &File,
    architecture: Architecture,
    descriptor: &[u8],
    weights: &[WeightInfo],
    layout: &WeightLayout,
    write_weight: WriteWeight<'_>,
) -> io::Result<()> {
    let mut stream = StreamingBuffer::new(BufWriter::with_capacity(1 << 20, file));
    let mut writer = Writer::new(Endianness::Little, true, &mut stream);
    writer.reserve_file_header();
    writer.reserve_null_section_index();
    writer.reserve_null_symbol_index();
    let [descriptor_symbol, weights_symbol] = DATA_SYMBOLS;
    let sections = [
        (DESCRIPTOR_SECTION, descriptor_symbol, descriptor.len() as u64, 8),
        (WEIGHTS_SECTION, weights_symbol, layout.bytes, Platform::of(architecture).page_bytes),
    ]
    .map(|(name, symbol, sh_size, sh_addralign)| {
        let index = writer.reserve_section_index();
        writer.reserve_symbol_index(Some(index));
        let sh_offset = writer.reserve(sh_size, sh_addralign);
        let (sh_type, sh_flags) = (elf::SHT_PROGBITS, elf::SHF_ALLOC);
        let header = SectionHeader { sh_type, sh_flags, sh_offset, sh_size, sh_addralign, ..SectionHeader::default() };
        (index, header, writer.add_section_name(name.as_bytes()), writer.add_string(symbol.as_bytes()))
    });
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab().map_err(io::Error::other)?;
    writer.reserve_shstrtab().map_err(io::Error::other)?;
    writer.reserve_section_headers();

    writer.write_file_header(&file_header(elf::ET_REL, architecture)).map_err(io::Error::other)?;
    let [descriptor_start, weights_start] = sections.each_ref().map(|(_, header, ..)| header.sh_offset);
    writer.pad_until(descriptor_start);
    writer.write(descriptor);
    for &index in &layout.order {
        let start = weights_start + weights[index].offset;
        let end = start + weights[index].length;
        writer.pad_until(start);
        write_weight(index, &mut WeightSink { writer: &mut writer, end })?;
        if writer.offset() != end {
            return Err(io::Error::other("a weight is shorter than its stated length"));
        }
    }
    writer.pad_until(weights_start + layout.bytes);
    writer.write_null_symbol();
    for (index, header, _, symbol) in &sections {
        let symbol = definition(index.0, writer.string_offset(Some(*symbol)), elf::STT_OBJECT);
        writer.write_symbol(&Sym { st_other: elf::STV_HIDDEN.into(), st_size: header.sh_size, ..symbol });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (_, header, name, _) in sections {
        writer.write_section_header(&SectionHeader { sh_name: writer.section_name_offset(Some(name)), ..header });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    drop(writer);
    stream.flush()
}

/// A shared object that only names a system library and its functions, so that linking needs no sysroot.
pub fn stub_library(imports: &Imports) -> object::write::Result<Vec<u8>> {
    // Version 1 is always the library's own name, and stands for "no version".
    let distinct: BTreeSet<_> = imports.functions.iter().filter_map(|(_, version)| *version).collect();
    let versions: Vec<_> = std::iter::once(imports.soname).chain(distinct).collect();
    let version_index = |position: usize| elf::VER_NDX_GLOBAL.offset(position as u16);

    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
    writer.reserve_file_header();
    writer.reserve_null_section_index();
    writer.reserve_dynsym_section_index();
    writer.reserve_dynstr_section_index();
    writer.reserve_gnu_versym_section_index();
    writer.reserve_gnu_verdef_section_index();
    writer.reserve_dynamic_section_index();
    writer.reserve_shstrtab_section_index();
    let version_names: Vec<_> = versions.iter().map(|name| writer.add_dynamic_string(name.as_bytes())).collect();
    writer.reserve_null_dynamic_symbol_index();
    for (name, _) in &imports.functions {
        writer.add_dynamic_string(name.as_bytes());
        writer.reserve_dynamic_symbol_index();
    }
    writer.reserve_dynsym();
    writer.reserve_dynstr()?;
    writer.reserve_gnu_versym();
    writer.reserve_gnu_verdef(versions.len() as u16, versions.len());
    writer.reserve_dynamic(2);
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&file_header(elf::ET_DYN, imports.architecture))?;
    writer.write_null_dynamic_symbol();
    for (name, _) in &imports.functions {
        let name = writer.dynamic_string_offset(Some(writer.get_dynamic_string(name.as_bytes())));
        // Any section will do: the linker only has to see a definition.
        writer.write_dynamic_symbol(&definition(1, name, elf::STT_FUNC));
    }
    writer.write_dynstr();
    writer.write_null_gnu_versym();
    for (_, version) in &imports.functions {
        let position = versions.iter().position(|&name| Some(name) == *version).unwrap_or(0);
        writer.write_gnu_versym(version_index(position).into());
    }
    writer.write_align_gnu_verdef();
    for (position, (name, &id)) in versions.iter().zip(&version_names).enumerate() {
        writer.write_gnu_verdef(&Verdef {
            version: elf::VER_DEF_CURRENT,
            flags: if position == 0 { elf::VER_FLG_BASE } else { elf::VersionFlags::default() },
            index: version_index(position),
            aux_count: 1,
            name: writer.dynamic_string_offset(Some(id)),
            hash: elf::hash(name.as_bytes()),
        });
    }
    writer.write_align_dynamic();
    writer.write_dynamic_string(elf::DT_SONAME, version_names[0])?;
    writer.write_dynamic(elf::DT_NULL, 0)?;
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_dynsym_section_header(0, 1);
    writer.write_dynstr_section_header(0);
    writer.write_gnu_versym_section_header(0);
    writer.write_gnu_verdef_section_header(0);
    writer.write_dynamic_section_header(0);
    writer.write_shstrtab_section_header();
    drop(writer);
    Ok(bytes)
}
