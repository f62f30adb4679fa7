//! Finishes an object file that lld has merged: names its few global symbols, and puts it in an archive.
//!
//! Invariant: every other symbol that the object defines is local, so that any number of models link into one program.

use object::{
    LittleEndian as LE,
    elf::{self, FileHeader64, Rela64, SectionHeader64, Sym64},
    pod::{self, Pod},
};
use std::{collections::BTreeSet, ffi::CStr, io};

/// Gives the first symbol of each of `exports` the second name, and makes all other definitions local. Returns the
/// symbols that the object still needs.
pub fn seal(file: &mut Vec<u8>, exports: &[(&str, String)]) -> io::Result<BTreeSet<String>> {
    let mut header = read::<FileHeader64<LE>>(file, 0, size_of::<FileHeader64<LE>>() as u64)?[0];
    let table_bytes = u64::from(header.e_shnum.get(LE)) * size_of::<SectionHeader64<LE>>() as u64;
    let mut sections = read::<SectionHeader64<LE>>(file, header.e_shoff.get(LE), table_bytes)?;
    let symbols_at = sections.iter().position(|section| section.sh_type.get(LE) == elf::SHT_SYMTAB);
    let symbols_at = symbols_at.ok_or_else(damaged)?;
    let names_at = sections[symbols_at].sh_link.get(LE) as usize;
    let mut symbols = contents::<Sym64<LE>>(file, &sections[symbols_at])?;
    let mut names = contents::<u8>(file, sections.get(names_at).ok_or_else(damaged)?)?;
    let relocations = sections.iter().filter(|section| section.sh_type.get(LE) == elf::SHT_RELA);
    let relocations = relocations.map(|section| Ok((section.sh_offset.get(LE), contents(file, section)?)));
    let relocations: Vec<(u64, Vec<Rela64<LE>>)> = relocations.collect::<io::Result<_>>()?;
    let used: BTreeSet<_> = relocations.iter().flat_map(|(_, all)| all).map(|one| one.r_sym(LE, false)).collect();

    let (mut locals, mut globals, mut needed) = (vec![0], Vec::new(), BTreeSet::new());
    for (number, symbol) in (0..).zip(&mut symbols).skip(1) {
        let name = names.get(symbol.st_name.get(LE) as usize..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
        let name = name.ok_or_else(damaged)?.to_string_lossy().into_owned();
        if symbol.st_shndx.get(LE) == elf::SHN_UNDEF {
            // What only discarded code called is dropped.
            if used.contains(&number) {
                globals.push(number);
                needed.insert(name);
            }
        } else if let Some((_, public)) = exports.iter().find(|(private, _)| *private == name) {
            symbol.st_name.set(LE, names.len() as u32);
            names.extend(public.bytes().chain([0]));
            globals.push(number);
        } else {
            symbol.st_info = elf::SymbolInfo::new(elf::STB_LOCAL, symbol.st_type());
            symbol.st_other = elf::STV_DEFAULT.into();
            locals.push(number);
        }
    }

    // ELF wants the local symbols first.
    let (mut ordered, mut renumbered) = (Vec::new(), vec![0; symbols.len()]);
    for &old in locals.iter().chain(&globals) {
        renumbered[old as usize] = ordered.len() as u32;
        ordered.push(symbols[old as usize]);
    }
    for (offset, mut entries) in relocations {
        for entry in &mut entries {
            let symbol = *renumbered.get(entry.r_sym(LE, false) as usize).ok_or_else(damaged)?;
            entry.set_r_info(LE, false, symbol, entry.r_type(LE, false));
        }
        overwrite(file, offset, pod::bytes_of_slice(&entries));
    }
    let (ordered, table) = (pod::bytes_of_slice(&ordered), &mut sections[symbols_at]);
    table.sh_info.set(LE, locals.len() as u32);
    table.sh_size.set(LE, ordered.len() as u64);
    overwrite(file, table.sh_offset.get(LE), ordered);

    // The longer names take the place of the section table, which stays last so that a partial copy is noticed.
    let start = header.e_shoff.get(LE);
    sections[names_at].sh_offset.set(LE, start);
    sections[names_at].sh_size.set(LE, names.len() as u64);
    names.resize(names.len().next_multiple_of(align_of::<u64>()), 0);
    header.e_shoff.set(LE, start + names.len() as u64);
    file.splice(start as usize.., [&names, pod::bytes_of_slice(&sections)].concat());
    overwrite(file, 0, pod::bytes_of(&header));
    Ok(needed)
}

const MAGIC: &str = "!<arch>\n";

/// The heading of an archive's member: a name, a time, an owner, a group, a mode and a size.
fn member(name: &str, size: u64) -> String {
    format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{size:<10}`\n", 0, 0, 0, 644)
}

/// An archive of `objects` with no index, for a linker that takes it whole.
pub fn bundle(objects: &[&[u8]]) -> Vec<u8> {
    let mut archive = Vec::from(MAGIC);
    for (number, object) in objects.iter().enumerate() {
        archive.extend(member(&format!("{number}.o/"), object.len() as u64).bytes());
        archive.extend_from_slice(object);
        archive.resize(archive.len().next_multiple_of(2), b'\n');
    }
    archive
}

/// What a System V archive with an index of `symbols` has before its one member, whose size is even.
pub fn archive_start(member_bytes: u64, symbols: &[&str]) -> Vec<u8> {
    let mut names: Vec<u8> = symbols.iter().flat_map(|name| name.bytes().chain([0])).collect();
    names.resize(names.len().next_multiple_of(2), 0);
    let index_bytes = size_of::<u32>() * (1 + symbols.len()) + names.len();
    let start = [MAGIC, &member("/", index_bytes as u64)].concat();
    let offsets = ((start.len() + index_bytes) as u32).to_be_bytes().repeat(symbols.len());
    let (count, heading) = ((symbols.len() as u32).to_be_bytes(), member("model.o/", member_bytes));
    [start.as_bytes(), &count, &offsets, &names, heading.as_bytes()].concat()
}

fn contents<T: Pod>(file: &[u8], section: &SectionHeader64<LE>) -> io::Result<Vec<T>> {
    read(file, section.sh_offset.get(LE), section.sh_size.get(LE))
}

fn read<T: Pod>(file: &[u8], offset: u64, size: u64) -> io::Result<Vec<T>> {
    let bytes = file.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).ok_or_else(damaged)?;
    Ok(pod::slice_from_all_bytes(bytes).map_err(|()| damaged())?.to_vec())
}

/// `bytes` replace some that were [`read`].
fn overwrite(file: &mut [u8], offset: u64, bytes: &[u8]) {
    file[offset as usize..][..bytes.len()].copy_from_slice(bytes);
}

fn damaged() -> io::Error {
    io::Error::other("the linker wrote an object file that is unreadable")
}
