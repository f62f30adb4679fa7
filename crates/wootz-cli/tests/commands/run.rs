//! `wootz run`, and how files become inputs.

use std::fs;

use wootz_graph::DType;
use wootz_onnx::testing::{Model, f32s, i64s, save_tensor, tensor};

use super::{Desk, RESULT};

#[test]
fn inputs_go_by_position_or_by_name() {
    let desk = Desk::compiled();
    save_tensor(&desk.path("a=b.PB"), "gain", &f32s(&[2], &[0.5, 4.0]));
    for inputs in
        ["ids.pb gain.pb", "gain=gain.pb ids=ids.pb", "gain.pb ids=ids.pb", "a=b.PB ids.pb", "ids.pb gain=a=b.PB"]
    {
        assert_eq!(desk.done(&format!("run model.so {inputs}")), RESULT);
    }
    assert_eq!(desk.done("run model.onnx ids.pb --const gain=gain.pb --threads 3"), RESULT);
}

#[test]
fn saved_outputs_serve_as_inputs() {
    let desk = Desk::new();
    let copy = Model::new(17).input("y", DType::F32, "1, 2").output("y, y");
    copy.save(&desk.path("copy.onnx"));
    desk.done("run model.onnx ids.pb gain.pb -o first.npz");
    assert_eq!(desk.done("run copy.onnx first.npz -o second.npz"), RESULT.repeat(2));
    assert_eq!(fs::read(desk.path("first.npz")).unwrap(), fs::read(desk.path("second.npz")).unwrap());
}

#[test]
fn other_types_are_converted_with_a_note() {
    let desk = Desk::compiled();
    save_tensor(&desk.path("ids.pb"), "", &tensor(DType::I32, &[1, 2], [2, 0]));
    save_tensor(&desk.path("gain.pb"), "", &tensor(DType::F64, &[2], [0.5, 4.0]));
    for line in ["run model.so ids.pb gain.pb", "run model.onnx --const ids=ids.pb gain.pb"] {
        let notes = "note: input \"ids\": converted from i32 to i64\nnote: input \"gain\": converted from f64 to f32\n";
        assert_eq!(desk.ends(0, line), [RESULT, notes]);
    }
}

#[test]
fn bad_inputs_are_refused_by_name() {
    let desk = Desk::compiled();
    save_tensor(&desk.path("far.pb"), "", &i64s(&[1, 2], &[0, 1_000_000]));
    save_tensor(&desk.path("flat.pb"), "", &i64s(&[2], &[0, 0]));
    save_tensor(&desk.path("long.pb"), "", &f32s(&[3], &[0.0; 3]));
    save_tensor(&desk.path("half.pb"), "", &f32s(&[1, 2], &[0.0, 2.5]));
    for name in ["text.npy", "text.npz", "text.safetensors", "text.pb", "text.csv"] {
        fs::write(desk.path(name), "not a tensor").unwrap();
        desk.refuses(&format!("run model.so {name} gain.pb"), &[name]);
    }
    for (inputs, words) in [
        ("", &["\"ids\"", "\"gain\""][..]),
        ("ids.pb", &["\"gain\""]),
        ("ids.pb gain.pb long.pb", &["long.pb", "\"gain\""]),
        ("ids=ids.pb ids=ids.pb", &["\"ids\"", "twice"]),
        ("tokens=ids.pb gain.pb", &["\"tokens\"", "\"ids\""]),
        ("absent.npy gain.pb", &["absent.npy"]),
        ("half.pb gain.pb", &["\"ids\"", "2.5"]),
        ("flat.pb gain.pb", &["ids"]),
        ("ids.pb long.pb", &["gain", "3"]),
        ("far.pb gain.pb", &["ids", "1000000"]),
        ("ids.pb gain.pb --dim batch=1", &["already compiled"]),
        ("ids.pb gain.pb --strict-math", &["already compiled"]),
        ("ids.pb gain.pb --output picked", &["already compiled", "--output"]),
    ] {
        desk.refuses(&format!("run model.so {inputs} -o out.npz"), words);
    }
    assert!(!desk.path("out.npz").exists());
}
