//! The C header, and what needs a process of its own: `host.c` has the scenarios.

use crate::models::Model;
use std::{fmt::Write, fs, mem::offset_of, path::Path, process::Command};
use wootz_abi::*;

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../include");

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn cc(source: &Path) -> Command {
    let mut command = Command::new("cc");
    command.args(["-Wall", "-Wextra", "-Werror", "-I", INCLUDE]).arg(source);
    command
}

#[test]
fn a_c_host_can_fork_unload_and_do_without_threads() {
    let (folder, library) = Model::probe().link();
    let host = folder.path().join("host");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/library/host.c");
    succeed(cc(&source).args(["-rdynamic", "-o"]).arg(&host));
    let run =
        |scenario, threads| succeed(Command::new(&host).arg(scenario).arg(&library).env("WOOTZ_NUM_THREADS", threads));
    for scenario in
        ["fork", "unload", "exit-while-running", "few-threads", "no-threads", "repeat", "float-mode", "late-release"]
    {
        run(scenario, "3");
    }
    let refusal = |got| format!("ValueError: WOOTZ_NUM_THREADS: expected a whole number, but got \"{got}\"");
    for (setting, expected) in [
        ("", "1"),
        ("0", "1"),
        (" 5 ", "5"),
        ("two", &refusal("two")),
        ("-1", &refusal("-1")),
        (&"9".repeat(30), "1024"),
    ] {
        assert_eq!(run("print-threads-on-one-core", setting), expected);
    }
}

#[test]
fn the_header_agrees_with_the_rust_layouts() {
    fn size_of_field<T, Field>(_: fn(&T) -> &Field) -> usize {
        size_of::<Field>()
    }
    let mut source = String::from("#include \"wootz_model.h\"\n#include <stddef.h>\n");
    let mut equal = |c: &str, rust: usize| writeln!(source, "_Static_assert({c} == {rust}, \"{c}\");").unwrap();
    macro_rules! layouts {
        ($($c:ident = $rust:ident { $($field:ident),* })*) => {$(
            equal(concat!("sizeof(", stringify!($c), ")"), size_of::<$rust>());
            // The pattern stops compiling when a field is missing from the list.
            let _ = |$rust { $($field: _),* }: $rust| ();
            $(
                let (name, field) = (stringify!($c), stringify!($field).replace("payload", "pointer"));
                equal(&format!("offsetof({name}, {field})"), offset_of!($rust, $field));
                equal(&format!("sizeof((({name}*)0)->{field})"), size_of_field(|value: &$rust| &value.$field));
            )*
        )*};
    }
    layouts! {
        WootzDevice = DLDevice { device_type, device_id }
        WootzDataType = DLDataType { code, bits, lanes }
        WootzTensor = DLTensor { data, device, ndim, dtype, shape, strides, byte_offset }
        WootzValue = Value { type_index, small_length, payload }
        WootzObject = ObjectHeader { counts, type_index, padding, deleter }
        WootzTensorObject = TensorObject { header, tensor }
        WootzArrayObject = ArrayObject { header, items, size, capacity, items_deleter }
        WootzOutput = Output { tensor, binding, capacity, bytes }
        WootzArguments = Arguments { size, inputs, input_count, outputs, output_count, workspace_needed }
        WootzWeight = LinkedWeight { name, name_length, bytes, packed, tensor }
        WootzExternal = External { name, function, handle }
        WootzContext = Context {
            size, user, workspace, workspace_bytes, allocate, parallel_for, threads, cancel, externals, external_count,
            error, error_capacity
        }
    }
    macro_rules! constants {
        ($prefix:literal, $rust:ident: $($name:ident)*) => {
            $(equal(concat!($prefix, stringify!($name)), $rust::$name.0 as usize);)*
        };
    }
    constants!("WOOTZ_BIND_", Binding: EXACT BUFFER ALLOCATE OMIT);
    constants!("WOOTZ_", Status: OK TYPE_ERROR VALUE_ERROR INDEX_ERROR OUT_OF_MEMORY INSUFFICIENT_OUTPUT);
    constants!("WOOTZ_", Status: INSUFFICIENT_WORKSPACE CANCELLED INTERNAL_ERROR EXTERNAL_ERROR UNSUPPORTED_CPU);
    let code = |dtype| usize::from(DLDataType::from(dtype).code);
    for (name, value) in [
        ("ALIGNMENT", ALIGNMENT),
        ("MAX_THREADS", MAX_THREADS),
        ("CPU", DLDevice::CPU.device_type as usize),
        ("NONE", Value::NONE as usize),
        ("TENSOR_POINTER", Value::DLTENSOR_POINTER as usize),
        ("FIRST_OBJECT", Value::FIRST_OBJECT as usize),
        ("TENSOR_OBJECT", Value::TENSOR as usize),
        ("ARRAY_OBJECT", Value::ARRAY as usize),
        ("INT", code(DType::I8)),
        ("UINT", code(DType::U8)),
        ("FLOAT", code(DType::F16)),
        ("BFLOAT", code(DType::BF16)),
        ("BOOL", code(DType::Bool)),
        ("FLOAT8_E4M3FN", code(DType::F8E4M3FN)),
        ("FLOAT8_E4M3FNUZ", code(DType::F8E4M3FNUZ)),
        ("FLOAT8_E5M2", code(DType::F8E5M2)),
        ("FLOAT8_E5M2FNUZ", code(DType::F8E5M2FNUZ)),
        ("FLOAT8_E8M0", code(DType::F8E8M0)),
    ] {
        equal(&format!("WOOTZ_{name}"), value);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("layouts.c");
    fs::write(&path, source).unwrap();
    succeed(cc(&path).args(["-std=c11", "-pedantic", "-fsyntax-only"]));
}
