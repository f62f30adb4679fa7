//! The examples of both kinds of custom operator, and external functions as a C host supplies them.

#[allow(dead_code)]
#[path = "../../examples/compiled_operator.rs"]
mod compiled_operator;
#[allow(dead_code)]
#[path = "../../examples/external_operator.rs"]
mod external_operator;

use std::{path::Path, process::Command};

use crate::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn run_c(source: &str, library: &Path) -> String {
    let host = library.with_file_name("host");
    let mut cc = Command::new("cc");
    cc.current_dir(ROOT).args(["-Wall", "-Wextra", "-Werror", "-Iinclude", source]).arg(library);
    assert!(cc.args(["-lm", "-o"]).arg(&host).status().unwrap().success());
    let output = Command::new(host).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_compiled_operator_is_fused_and_self_contained() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("model.so");
    assert_eq!(compiled_operator::run(&library).unwrap(), [8.0, 8.0, 0.0, 12.0]);
    assert!(wootz::read_descriptor(&library).unwrap().externals.is_empty());
    let text = wootz::emit(compiled_operator::MODEL, wootz::Stage::Kernels, &Options::new()).unwrap();
    assert_eq!(kernels(&text), ["map"]);
}

#[test]
fn the_external_operator_is_supplied_by_rust_or_by_c() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("model.so");
    assert_eq!(external_operator::run(&library).unwrap(), [5.0, 3.0, 4.0, 2.0]);
    assert_eq!(run_c("examples/operators/host.c", &library), "5 3 4 2\n");

    let freestanding = Options::new().freestanding(true);
    let refusal = wootz::compile(external_operator::MODEL, library.with_extension("o"), &freestanding).unwrap_err();
    let expected = r#"node "y" needs the host's function "wootz.onnx.run.demo.Largest""#;
    assert!(refusal.to_string().starts_with(expected), "{refusal}");

    let name = "external function \"wootz.onnx.run.demo.Largest\"";
    let expected = [
        format!(
            "2 the model calls the {name}, which was not supplied: pass it to wootz_set_externals, or in the context \
             of wootz_run"
        ),
        format!("3 {name}: too far"),
        format!("9 {name}: KeyError: no such row"),
        format!("9 {name}: RuntimeError: note: bad \u{fffd}"),
        format!("9 {name}: RuntimeError: it returned -3"),
        "3 tensors, strides 3 1, subnormal 1, rounds up 1; 0".into(),
        format!("1 {name}: the context comes first"),
        "-1 the model calls the external function \"w".into(),
    ];
    assert_eq!(run_c("crates/wootz/tests/extending/externals.c", &library).lines().collect::<Vec<_>>(), expected);
}
