//! Gives a placeholder section of an ELF file its real size.
//!
//! Invariant: LLVM and lld see only the placeholder, so neither one's time or memory grows with the weights.

use crate::Error;
use object::{
    LittleEndian as LE, elf,
    pod::{from_bytes_mut, slice_from_bytes_mut},
    read::elf::FileHeader,
};
use wootz_abi::ALIGNMENT;

/// Splits `file` into what comes before and after the section `name`, once that has grown to `size` bytes.
///
/// The section table stays last, so that a partial copy of the file is noticed.
pub fn make_room(mut file: Vec<u8>, name: &str, size: u64) -> Result<(Vec<u8>, Vec<u8>), Error> {
    let after = grow(&mut file, name, size);
    after.map(|after| (file, after)).ok_or_else(|| Error::Link(format!("the section {name} is not where it should be")))
}

fn grow(file: &mut Vec<u8>, name: &str, size: u64) -> Option<Vec<u8>> {
    let header = *elf::FileHeader64::<LE>::parse(&**file).ok()?;
    let (index, &placeholder) = header.sections(LE, &**file).ok()?.section_by_name(LE, name.as_bytes())?;
    let (start, old_size) = (placeholder.sh_offset.get(LE), placeholder.sh_size.get(LE));
    // What follows keeps its alignment.
    let shift = size.checked_sub(old_size)?.next_multiple_of(ALIGNMENT as u64);
    let moved = |offset: u64| if offset > start { offset + shift } else { offset };

    if header.e_type(LE) == elf::ET_DYN {
        let (place, count) = (header.e_phoff(LE) as usize, header.phnum(LE, &**file).ok()?);
        let segments = slice_from_bytes_mut::<elf::ProgramHeader64<LE>>(&mut file[place..], count as usize).ok()?.0;
        let last = segments.iter_mut().rfind(|segment| segment.p_type.get(LE) == elf::PT_LOAD)?;
        // Only the last segment can grow, and only if it holds nothing else.
        if (last.p_offset.get(LE), last.p_memsz.get(LE)) != (start, old_size) {
            return None;
        }
        last.p_filesz.set(LE, size);
        last.p_memsz.set(LE, size);
    }
    let (place, count) = (header.e_shoff(LE), header.shnum(LE, &**file).ok()?);
    let sections =
        slice_from_bytes_mut::<elf::SectionHeader64<LE>>(&mut file[place as usize..], count as usize).ok()?.0;
    sections[index.0].sh_size.set(LE, size);
    for section in sections {
        section.sh_offset.set(LE, moved(section.sh_offset.get(LE)));
    }
    from_bytes_mut::<elf::FileHeader64<LE>>(file).ok()?.0.e_shoff.set(LE, moved(place));

    let padding = vec![0; (old_size + shift - size) as usize];
    let after = [&padding, file.get((start + old_size) as usize..)?].concat();
    file.truncate(start as usize);
    Some(after)
}
