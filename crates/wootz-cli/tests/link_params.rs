//! `wootz link-params`, and the same look-up from C in each of its three forms.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use wootz::{DLDataType, DType};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const WOOTZ: &str = env!("CARGO_BIN_EXE_wootz");

struct Entry {
    name: String,
    device: i32,
    dtype: DLDataType,
    shape: Vec<i64>,
    data: Vec<u8>,
}

fn entry(name: &str, dtype: DType, shape: &[i64]) -> Entry {
    let length = shape.iter().product::<i64>() as usize * dtype.size();
    let data = (0..length).map(|at| (at * 167 + name.len()) as u8).collect();
    Entry { name: name.into(), device: 1, dtype: dtype.into(), shape: shape.into(), data }
}

/// The entries as a TVM `.params` file.
fn params(entries: &[Entry]) -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let counted = |bytes: &[u8]| [&words(&[bytes.len() as u64]), bytes].concat();
    let mut file = words(&[0xF7E58D4F05049CB7, 0, entries.len() as u64]);
    file.extend(entries.iter().flat_map(|entry| counted(entry.name.as_bytes())));
    file.extend(words(&[entries.len() as u64]));
    for Entry { device, dtype, shape, data, .. } in entries {
        file.extend(words(&[0xDD5E40F096B4A13F, 0]));
        file.extend([*device, 0, shape.len() as i32].iter().flat_map(|field| field.to_le_bytes()));
        file.extend([dtype.code, dtype.bits].into_iter().chain(dtype.lanes.to_le_bytes()));
        file.extend(shape.iter().flat_map(|size| size.to_le_bytes()).chain(counted(data)));
    }
    file
}

/// Returns standard output, or standard error if the status is to be a failure.
fn run(folder: &Path, status: i32, program: &str, line: &str) -> String {
    let arguments = line.split(' ').map(|word| word.replace("ROOT", ROOT));
    let output = Command::new(program).args(arguments).current_dir(folder).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{program} {line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(if status == 0 { output.stdout } else { output.stderr }).unwrap()
}

fn folder_with(entries: &[Entry]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.params"), params(entries)).unwrap();
    folder
}

#[test]
fn c_finds_the_same_tensors_in_all_three_forms() {
    let mut entries = Vec::from_iter(DType::PASSABLE.iter().map(|&dtype| entry(dtype.name(), dtype, &[2, 130])));
    entries.extend([entry("", DType::F64, &[]), entry("empty", DType::I16, &[2, 0, 3])]);
    entries.extend(["a\0b", "größe", "\"\n@main = global i8 0 ; \\00"].map(|name| entry(name, DType::U8, &[3])));
    let folder = folder_with(&entries);
    let folder = folder.path();
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let line = |Entry { name, dtype, shape, data, .. }: &Entry| {
        let shape = String::from_iter(shape.iter().map(|size| format!("{size},")));
        format!("{} {}:{} [{shape}] plain {}\n", hex(name.as_bytes()), dtype.code, dtype.bits, hex(data))
    };
    let expected = String::from_iter(entries.iter().map(line));

    for form in ["so", "o", "ll"] {
        run(folder, 0, WOOTZ, &format!("link-params p.params -o p.{form}"));
    }
    let ir = fs::read_to_string(folder.join("p.ll")).unwrap();
    assert!(!ir.contains("@main"));
    let assembly = wootz_llvm::assembly(&ir, wootz_llvm::Cpu::baseline(wootz_llvm::Architecture::X86_64), "").unwrap();
    fs::write(folder.join("p.s"), assembly).unwrap();
    run(folder, 0, "cc", "-shared p.o -o relinked.so");
    run(folder, 0, "strip", "p.so -o stripped.so");
    for input in ["./p.so", "p.o", "p.s", "./relinked.so", "./stripped.so"] {
        run(
            folder,
            0,
            "cc",
            &format!("-Wall -Werror -Wl,--fatal-warnings -IROOT/include ROOT/tests/c/weights.c {input}"),
        );
        assert!(run(folder, 0, "env", "./a.out") == expected, "{input}");
    }
}

#[test]
fn inspect_lists_the_tensors() {
    let folder = folder_with(&[entry("w", DType::BF16, &[2, 3]), entry("b", DType::Bool, &[])]);
    run(folder.path(), 0, WOOTZ, "link-params p.params -o p.so");
    let report: Value = serde_json::from_str(&run(folder.path(), 0, WOOTZ, "inspect p.so --json")).unwrap();
    assert_eq!([&report["kind"], &report["weights"][0]["name"]], ["parameters", "b"]);
    assert_eq!(
        report["weights"][1],
        json!({"name": "w", "dtype": "bf16", "shape": [2, 3], "bytes": 12, "packed": false})
    );
    assert!(run(folder.path(), 0, WOOTZ, "inspect p.so").contains("w: bf16[2, 3]\n"));
    assert!(run(folder.path(), 1, WOOTZ, "run p.so").contains("no model to run"));

    run(folder.path(), 0, WOOTZ, "compile ROOT/examples/digits/model.onnx -o digits.so");
    assert!(run(folder.path(), 0, WOOTZ, "inspect digits.so --weights").contains(", packed into "));
    assert!(!run(folder.path(), 0, WOOTZ, "inspect digits.so").contains("packed"));
}

#[test]
fn a_tensor_that_cannot_be_linked_is_named_and_the_earlier_output_stays() {
    let plain = || entry("fc.w", DType::F32, &[2]);
    for (bad, cause) in [
        (Entry { device: 2, ..plain() }, "not the CPU"),
        (Entry { dtype: DLDataType { code: 2, bits: 32, lanes: 2 }, ..plain() }, "2 lanes"),
        (Entry { dtype: DLDataType { code: 0, bits: 4, lanes: 1 }, ..plain() }, "not supported"),
        (Entry { shape: vec![-2], ..plain() }, "negative size"),
        (Entry { shape: vec![3], ..plain() }, "needs 12 bytes"),
        (plain(), "same name"),
    ] {
        let folder = folder_with(&[bad, plain()]);
        fs::write(folder.path().join("p.so"), "earlier").unwrap();
        let message = run(folder.path(), 1, WOOTZ, "link-params p.params -o p.so");
        assert!(message.contains("\"fc.w\"") && message.contains(cause), "{message}");
        assert_eq!(fs::read(folder.path().join("p.so")).unwrap(), b"earlier");
    }
}

#[test]
fn a_file_cut_anywhere_or_with_an_absurd_count_is_refused() {
    let (folder, whole) = (folder_with(&[]), params(&[entry("w", DType::U8, &[2])]));
    let absurd = [&whole[..16], &[0xff; 8], &whole[24..]].concat();
    for bytes in (0..whole.len()).map(|length| &whole[..length]).chain([&absurd[..], &[&whole[..], b"x"].concat()]) {
        fs::write(folder.path().join("p.params"), bytes).unwrap();
        assert!(run(folder.path(), 1, WOOTZ, "link-params p.params -o p.ll").contains("cannot read p.params"));
    }
}
