//! `wootz compile`, and the options that other commands share with it.

use std::fs;

use wootz_graph::DType;
use wootz_onnx::testing::{DataLocation, Model, StringStringEntryProto, tensor};

use super::{Desk, RESULT, lookup};

#[test]
fn code_for_another_architecture_is_compiled_but_not_run() {
    let (desk, other) = (Desk::new(), if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86-64" });
    desk.done(&format!("compile model.onnx -o model.so --target {other}"));
    assert!(desk.done("inspect model.so").contains(&format!("for {other},")));
    desk.refuses("run model.so", &["model.so", &format!("compiled for {other}"), "machine cannot run"]);
    for command in ["run", "profile"] {
        desk.refuses(&format!("{command} model.onnx --target {other}"), &[other, "but not run the result"]);
    }
}

#[test]
fn every_listed_target_can_be_named() {
    let desk = Desk::new();
    let listed = desk.done("targets");
    assert!(["native", "x86-64 ", "x86-64-v3 ", "znver3"].iter().all(|name| listed.contains(name)), "{listed}");
    for label in listed.lines().filter_map(|line| line.split(' ').next()).filter(|label| !label.is_empty()) {
        desk.done(&format!("compile model.onnx --emit kernels --target {label}"));
    }
}

#[test]
fn every_unsupported_operator_is_listed_at_once() {
    let desk = Desk::compiled();
    let mut model = lookup().node("Frobnicate", "y", "a", []).node("Twiddle", "a", "b", []).output("b");
    (model.graph.node[2].name, model.graph.node[3].name) = ("first/node".into(), "second/node".into());
    model.save(&desk.path("odd.onnx"));
    let earlier = fs::read(desk.path("model.so")).unwrap();
    let words = ["Frobnicate", "first/node", "Twiddle", "second/node", "opset 17"];
    desk.refuses("compile odd.onnx -o model.so", &words);
    assert!(fs::read(desk.path("model.so")).unwrap() == earlier);
    let report = desk.done("inspect odd.onnx");
    assert!(words.iter().all(|word| report.contains(word)), "{report}");
}

#[test]
fn an_output_never_replaces_what_is_read() {
    let desk = Desk::new();
    let mut split = lookup();
    let table = &mut split.graph.initializer[0];
    fs::write(desk.path("table.bin"), std::mem::take(&mut table.raw_data)).unwrap();
    table.data_location = DataLocation::External.into();
    table.external_data.push(StringStringEntryProto { key: "location".into(), value: "table.bin".into() });
    split.save(&desk.path("split.onnx"));
    desk.done("run model.onnx ids.pb gain.pb -o data.npz");
    for line in [
        "compile model.onnx -o ./model.onnx",
        "compile split.onnx -o table.bin",
        "compile model.onnx --emit graph -o model.onnx",
        "compile model.onnx --const gain=gain.pb -o gain.pb",
        "run model.onnx ids.pb gain.pb -o model.onnx",
        "run model.onnx data.npz -o data.npz",
    ] {
        desk.refuses(line, &["would overwrite"]);
    }
    assert_eq!(fs::read(desk.path("model.onnx")).unwrap(), lookup().to_bytes());
    desk.refuses("compile model.onnx -o .", &["not a regular file"]);
    desk.refuses("compile model.onnx -o absent/model.so", &["no folder absent"]);
    desk.refuses("run model.onnx ids.pb gain.pb -o out.npy", &[".npz"]);
}

#[test]
fn each_stage_goes_to_standard_output_or_a_file() {
    let desk = Desk::new();
    for (stage, word) in [("graph", "f32[batch, length]"), ("kernels", "for"), ("llvm", "define"), ("asm", ".text")] {
        let text = desk.done(&format!("compile model.onnx --emit {stage}"));
        assert!(text.contains(word), "{text}");
        assert_eq!(desk.done(&format!("compile model.onnx --emit {stage} -o out.txt")), "");
        assert_eq!(fs::read_to_string(desk.path("out.txt")).unwrap(), text);
    }
}

#[test]
fn an_inner_tensor_becomes_an_output() {
    let desk = Desk::new();
    let report = desk.done("run model.onnx ids.pb gain.pb --output picked");
    assert!(report.starts_with(&format!("{RESULT}picked: f32[1, 2]\n  values   3 1\n")), "{report}");
    desk.done("compile model.onnx -o model.so --output picked");
    assert_eq!(desk.json("inspect model.so --json")["options"][0], "--output picked");
    desk.refuses("compile model.onnx -o model.so --output plucked", &["--output plucked"]);
}

#[test]
fn optimizing_for_size_keeps_a_convolutions_weights_small() {
    let (desk, count) = (Desk::new(), 128 * 128 * 9);
    let weights = tensor(DType::F32, &[128, 128, 3, 3], (0..count).map(|at| at % 13));
    let model = Model::new(17).input("x", DType::F32, "n, 128, 30, 30").weight("w", &weights);
    model.node("Conv", "x, w", "y", []).output("y").save(&desk.path("conv.onnx"));
    let growth = |options: &str| {
        desk.done(&format!("compile conv.onnx -o conv.so {options}"));
        fs::metadata(desk.path("conv.so")).unwrap().len() as f64 / f64::from(4 * count)
    };
    let (by_default, small) = (growth(""), growth("--optimize size"));
    assert!(by_default > 1.7 && small < 1.2, "{by_default} and {small} times the weights");
    desk.refuses("run conv.so --optimize size", &["already compiled, so --optimize"]);
    assert!(desk.ends(2, "compile conv.onnx -o conv.so --optimize time")[1].contains("choose speed or size"));
}

#[test]
fn optimizing_for_size_keeps_narrow_and_shared_weights_small() {
    let desk = Desk::new();
    let values = || (0..512 * 512).map(|at| 1025 + at % 1013);
    let narrow =
        Model::new(17).input("x", DType::F16, "n, 512").weight("w", &tensor(DType::F16, &[512, 512], values()));
    narrow.node("MatMul", "x, w", "y", []).output("y").save(&desk.path("narrow.onnx"));
    let shared = Model::new(17).input("ids", DType::I64, "n").weight("w", &tensor(DType::F32, &[512, 512], values()));
    shared
        .node("Gather", "w, ids", "x", [])
        .node("MatMul", "x, w", "y", [])
        .output("y")
        .save(&desk.path("shared.onnx"));
    for name in ["narrow", "shared"] {
        desk.done(&format!("compile {name}.onnx -o {name}.so --optimize size"));
        let [model, library] =
            ["onnx", "so"].map(|kind| fs::metadata(desk.path(&format!("{name}.{kind}"))).unwrap().len());
        assert!(library < model * 3 / 2, "{name}: {library} bytes for {model}");
        desk.done(&format!("check {name}.onnx --optimize size"));
    }
}

#[test]
fn precision_is_chosen_by_name_and_only_for_a_model() {
    let desk = Desk::compiled();
    assert!(desk.ends(2, "compile model.onnx -o x.so --weights int3")[1].contains("f16, bf16, int8 or int4"));
    assert!(desk.ends(2, "compile model.onnx -o x.so --compute f16")[1].contains("bf16 or int8"));
    desk.refuses("bench model.so --weights int8", &["already compiled", "--weights"]);
    desk.refuses("bench model.so --compute int8", &["already compiled", "--compute"]);
}
