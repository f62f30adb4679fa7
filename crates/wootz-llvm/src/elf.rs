//! Writes the linker's inputs that do not come from LLVM: the data object, and stand-ins for libc and libm.

use crate::{Architecture, imports::Imports, platform::Platform};
use object::{
    Endianness, elf,
    write::elf::{FileHeader, SectionHeader, Sym, Verdef, Writer},
};
use std::collections::BTreeSet;
use wootz_abi::{
    ALIGNMENT,
    descriptor::{DESCRIPTOR_SECTION, WEIGHTS_SECTION},
};

fn file_header(e_type: elf::FileType, architecture: Architecture) -> FileHeader {
    FileHeader { e_type, e_machine: Platform::of(architecture).machine, ..FileHeader::default() }
}

/// A global symbol at the start of a section.
fn definition(section: u32, st_name: u32, kind: elf::SymbolType) -> Sym {
    let (st_info, st_other) = (elf::SymbolInfo::new(elf::STB_GLOBAL, kind), elf::STV_DEFAULT.into());
    Sym { section: Some(section), st_name, st_info, st_other, st_shndx: elf::SHN_UNDEF, st_value: 0, st_size: 0 }
}

/// An object file with the descriptor and a placeholder for the weights, each in a read-only section.
pub fn data_object(architecture: Architecture, descriptor: &[u8], weight_bytes: u64) -> object::write::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
    writer.reserve_file_header();
    writer.reserve_null_section_index();
    writer.reserve_null_symbol_index();
    let sections = [
        (DESCRIPTOR_SECTION, "wootz_descriptor", descriptor, descriptor.len() as u64, 8),
        (WEIGHTS_SECTION, "wootz_weights", &[0; ALIGNMENT], weight_bytes, Platform::of(architecture).page_bytes),
    ]
    .map(|(name, symbol, contents, symbol_bytes, sh_addralign)| {
        let sh_size = contents.len() as u64;
        let index = writer.reserve_section_index();
        writer.reserve_symbol_index(Some(index));
        let sh_offset = writer.reserve(sh_size, sh_addralign);
        let (sh_type, sh_flags) = (elf::SHT_PROGBITS, elf::SHF_ALLOC);
        let header = SectionHeader { sh_type, sh_flags, sh_offset, sh_size, sh_addralign, ..SectionHeader::default() };
        (
            index,
            header,
            contents,
            writer.add_section_name(name.as_bytes()),
            writer.add_string(symbol.as_bytes()),
            symbol_bytes,
        )
    });
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&file_header(elf::ET_REL, architecture))?;
    for (_, header, contents, ..) in &sections {
        writer.pad_until(header.sh_offset);
        writer.write(contents);
    }
    writer.write_null_symbol();
    for &(index, .., symbol, st_size) in &sections {
        let symbol = definition(index.0, writer.string_offset(Some(symbol)), elf::STT_OBJECT);
        writer.write_symbol(&Sym { st_other: elf::STV_HIDDEN.into(), st_size, ..symbol });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (_, header, _, name, ..) in sections {
        writer.write_section_header(&SectionHeader { sh_name: writer.section_name_offset(Some(name)), ..header });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    drop(writer);
    Ok(bytes)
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
