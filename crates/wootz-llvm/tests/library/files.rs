//! What is in a linked file, and what a failed link leaves behind.

use crate::models::{BASELINE, FACTORS, Model, Plan};
use object::{
    Endianness, Object, ObjectSegment, ObjectSymbol, elf,
    read::elf::{ElfFile64, FileHeader},
};
use std::{collections::BTreeSet, fs, io, slice};
use wootz_abi::{Context, DType};
use wootz_llvm::{Cpu, assembly};

#[test]
fn a_library_exports_its_interface_and_needs_libc_and_libm_only() {
    let mut model = Model::scale(FACTORS);
    // `llvm.used` keeps the linker from dropping the function.
    model.modules.push(
        "@llvm.used = appending global [1 x ptr] [ptr @visible], section \"llvm.metadata\"
         declare float @powf(float, float)
         declare float @erff(float)
         define float @visible(float %x) {
           %y = call float @powf(float %x, float %x)
           %z = call float @erff(float %y)
           ret float %z
         }"
        .into(),
    );
    let (_folder, path) = model.link();
    wootz_runtime::Library::load(&path).unwrap();
    let bytes = fs::read(path).unwrap();
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let (endian, sections) = (file.endian(), file.elf_header().sections(file.endian(), &*bytes).unwrap());
    let exports = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()).map(|symbol| symbol.name().unwrap());
    let expected = "__tvm_ffi_main wootz_last_error wootz_run wootz_set_externals wootz_weight_at wootz_weight_named \
                    __tvm_ffi_weight __tvm_ffi_weight_count __tvm_ffi_weight_is_packed __tvm_ffi_weight_name";
    assert_eq!(BTreeSet::from_iter(exports), expected.split(' ').collect());

    let dynamic = sections.dynamic_table(endian, &*bytes).unwrap();
    let needed = dynamic.iter().filter(|entry| entry.tag == elf::DT_NEEDED).map(|entry| dynamic.string(entry).unwrap());
    assert_eq!(Vec::from_iter(needed), [b"libc.so.6", b"libm.so.6"]);

    let versions = sections.versions(endian, &*bytes).unwrap().unwrap();
    let version = |name| {
        let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).unwrap();
        let version = versions.version(versions.version_index(endian, symbol.index()).index()).unwrap();
        version.map(|version| str::from_utf8(version.name()).unwrap())
    };
    assert_eq!(["memcpy", "powf", "erff"].map(version), [Some("GLIBC_2.14"), Some("GLIBC_2.27"), None]);
    assert!(file.symbol_by_name("scale_rows").is_some_and(|kernel| kernel.size() > 0));
}

/// Links the probe with `model`'s weights, and checks them where the library has them.
fn check_weights(model: &Model) {
    let library = model.load();
    let start = library.probe(&Context::default(), Plan::default(), &|_, _| {}).unwrap().weights;
    assert!(start.is_multiple_of(4096));
    for (info, expected) in model.descriptor.weights.iter().zip(&model.weights) {
        // SAFETY: the library is loaded, and its weights section covers each weight.
        let found = unsafe { slice::from_raw_parts((start + info.offset as usize) as *const u8, expected.len()) };
        assert!(found == expected, "{} differs", info.name);
    }
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mapping = maps.lines().find(|line| line.starts_with(&format!("{start:x}-"))).unwrap();
    assert!(mapping.contains(" r--p ") && mapping.contains("model.so"), "{mapping}");
}

#[test]
fn weights_are_bit_exact_and_mapped_read_only_from_the_file() {
    let mut model = Model::probe();
    for (index, &dtype) in DType::PASSABLE.iter().enumerate().rev() {
        let bytes = (0..index * 257 * dtype.size()).map(|at| (at * 7 + index) as u8).collect();
        model.add_weight(dtype, (index as u64) << 15, bytes);
    }
    check_weights(&model);
}

#[test]
#[ignore = "writes 9 GB"]
fn weights_beyond_4_gb_are_reachable() {
    let mut model = Model::probe();
    model.add_weight(DType::U8, (4 << 30) + 64, b"far away".into());
    check_weights(&model);
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let [first, second] = [(); 2].map(|()| Model::scale(FACTORS).link());
    let bytes = fs::read(first.1).unwrap();
    assert!(bytes == fs::read(second.1).unwrap());
    assert!(!String::from_utf8_lossy(&bytes).contains(env!("CARGO_MANIFEST_DIR").trim_end_matches("wootz-llvm")));
}

#[test]
fn a_failed_link_leaves_the_earlier_file_and_nothing_else() {
    let (folder, path) = Model::probe().link();
    let before = fs::read(&path).unwrap();
    let changed = |change: &dyn Fn(&mut Model)| {
        let mut model = Model::scale(FACTORS);
        change(&mut model);
        model.link_to(&path)
    };
    let imports_puts = "declare void @puts() define void @f() { call void @puts() ret void }";
    for (result, part) in [
        (changed(&|model| model.modules.push("\nnot IR".into())), "model:2:1: error: expected top-level entity"),
        (changed(&|model| model.modules.push(imports_puts.into())), "may not import: puts"),
        (changed(&|model| model.modules.clear()), "may not import: wootz_graph"),
        (changed(&|model| model.modules.push(model.modules[0].clone())), "duplicate symbol: wootz_graph"),
        (changed(&|model| model.weights[0].push(0)), "longer than its stated length"),
        (changed(&|model| model.weights[0].clear()), "shorter than its stated length"),
        (
            changed(&|model| model.add_weight(DType::U8, 0, vec![0; 9])),
            "weight \"w1\" is misaligned, too large, or overlaps",
        ),
        (changed(&|model| model.descriptor.symbols.push("free".into())), "no input determines"),
        (Model::scale(FACTORS).link_with(&path, &|_, _| Err(io::Error::other("no such tensor"))), "no such tensor"),
        (Model::probe().link_to(folder.path()), "is not a regular file"),
        (Model::probe().link_to(&folder.path().join("absent/model.so")), "absent/model.so: No such file"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(part), "{message}");
    }
    assert!(fs::read(&path).unwrap() == before);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_wrong_toolchain_setting_is_named_and_not_passed_over() {
    // The toolchain is found once for a process, so another test is run in a new one.
    for (variable, value, part) in [
        ("WOOTZ_LLVM", "libm.so.6", "WOOTZ_LLVM is libm.so.6, which is unusable"),
        ("WOOTZ_LLD", "absent", "WOOTZ_LLD is absent, which is not a file"),
    ] {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let output = command.args(["the_same_input_gives", "--nocapture"]).env(variable, value).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(part), "{output:?}");
    }
}

#[test]
fn assembly_follows_the_cpu_and_the_passes() {
    let ir = "define <16 x float> @f(<16 x float> %x) { %y = fadd <16 x float> %x, %x ret <16 x float> %y }
              define internal void @unused() { ret void }";
    let wide = assembly(ir, Cpu { name: "x86-64-v4", ..BASELINE }, "globaldce").unwrap();
    assert!(wide.contains("%zmm0") && !wide.contains("unused"), "{wide}");
    let narrow = assembly(ir, Cpu { features: "+avx", ..BASELINE }, "").unwrap();
    assert!(narrow.contains("%ymm1") && narrow.contains("unused"), "{narrow}");
}

#[test]
fn whatever_llvm_objects_to_is_an_error() {
    let unverifiable = "define i32 @f() { %a = add i32 %a, 1 ret i32 %a }";
    let unselectable = "define i32 @f(i32 %x) { %y = call i32 @llvm.x86.bmi.pdep.32(i32 %x, i32 %x) ret i32 %y }";
    let bad_assembly = "define void @f() { call void asm \"\", \"{nowhere}\"(i32 0) ret void }";
    for (ir, passes, part) in [
        (unverifiable, "", "Only PHI nodes"),
        (unselectable, "", "Cannot select"),
        (bad_assembly, "", "nowhere"),
        ("", "no-such-pass", "no-such-pass"),
    ] {
        let message = assembly(ir, BASELINE, passes).unwrap_err().to_string();
        assert!(message.contains(part), "{message}");
    }
    assert!(assembly("define void @f() { ret void }", BASELINE, "default<O2>").unwrap().contains("retq"));
}

#[test]
fn support_code_has_nothing_specific_to_x86() {
    let ir = wootz_support::LLVM_IR;
    assert!(ir.contains("@__tvm_ffi_main(") && ir.contains("@wootz_launch("));
    for forbidden in ["@llvm.x86.", " asm ", "module asm", "x86_fp80", " byval("] {
        assert_eq!(ir.lines().find(|line| line.contains(forbidden) && !line.starts_with(';')), None);
    }
}

#[test]
fn large_weights_lie_where_huge_pages_can_map_them() {
    let mut model = Model::probe();
    model.add_weight(DType::U8, 0, (0..9 << 20).map(|at| (at % 251) as u8).collect());
    check_weights(&model);
    let (_folder, path) = model.link();
    let bytes = fs::read(path).unwrap();
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let weights = file.segments().last().unwrap();
    assert!(weights.size() > 9 << 20 && weights.align() == 2 << 20);
    assert!((weights.address() - weights.file_range().0).is_multiple_of(2 << 20));
}
