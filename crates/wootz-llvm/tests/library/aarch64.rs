//! What emulation cannot show of an AArch64 library: that it suits every page size, old glibc and large weights.

use crate::models::{FACTORS, Model};
use object::{Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, read::elf::ElfFile64};
use std::fs;
use wootz_abi::descriptor::WEIGHTS_SECTION;
use wootz_llvm::{Architecture, Cpu, LibraryParts, Version, link_library};

const PAGE: u64 = 64 << 10;
/// ADRP reaches 4 GiB, so the link fails if this offset becomes part of a relocation.
const FAR_WEIGHT: &str = "@llvm.used = appending global [1 x ptr] [ptr @far], section \"llvm.metadata\"
    @wootz_weights = external hidden constant [0 x i8], align 64
    declare float @powf(float, float)
    define float @far() {
      %x = load float, ptr getelementptr (i8, ptr @wootz_weights, i64 6000000000)
      %y = call float @powf(float %x, float %x)
      ret float %y
    }";

#[test]
fn a_library_suits_any_aarch64_linux() {
    let (Model { mut modules, descriptor, weights }, folder) = (Model::scale(FACTORS), tempfile::tempdir().unwrap());
    modules.push(FAR_WEIGHT.into());
    let versions = &[Version { cpu: Cpu::baseline(Architecture::Aarch64), modules, entry: "wootz_graph".into() }];
    let write_weight = &|index: usize, sink: &mut dyn std::io::Write| sink.write_all(&weights[index]);
    let path = folder.path().join("model.so");
    link_library(LibraryParts { versions, passes: "sroa", descriptor, write_weight }, &path, &|_| {}).unwrap();

    let bytes = fs::read(path).unwrap();
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    assert_eq!(file.architecture(), object::Architecture::Aarch64);
    for segment in file.segments() {
        assert_eq!((segment.align(), segment.address() % PAGE), (PAGE, segment.file_range().0 % PAGE));
    }
    let weights = file.section_by_name(WEIGHTS_SECTION).unwrap().address();
    assert_eq!((weights % PAGE, weights), (0, file.segments().last().unwrap().address()));

    let versions = file.elf_section_table().versions(file.endian(), &*bytes).unwrap().unwrap();
    let versioned = file.dynamic_symbols().filter_map(|symbol| {
        let version = versions.version(versions.version_index(file.endian(), symbol.index()).index()).unwrap()?;
        Some((symbol.name().unwrap(), str::from_utf8(version.name()).unwrap()))
    });
    assert_eq!(Vec::from_iter(versioned), [("powf", "GLIBC_2.27")]);
}
