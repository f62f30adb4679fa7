//! `wootz inspect`.

use serde_json::json;
use wootz_graph::DType;
use wootz_onnx::testing::Model;

use super::{Desk, lookup};

#[test]
fn inspect_gives_both_signatures() {
    let desk = Desk::new();
    desk.done("compile model.onnx -o model.so --dim batch=3 --target x86-64-v4");
    let (model, library) = (desk.json("inspect model.onnx --json"), desk.json("inspect model.so --json"));
    assert_eq!(model["inputs"][0], json!({"name": "ids", "dtype": "i64", "shape": ["batch", "length"]}));
    assert_eq!((&model["operators"], &model["weight_bytes"]), (&json!({"Gather": 1, "Mul": 1}), &json!(12)));
    assert_eq!(library["outputs"], json!([{"name": "y", "dtype": "f32", "shape": [3, "length"]}]));
    assert_eq!(library["target"], "x86-64-v4");
    assert_eq!((&library["format_version"], &library["options"]), (&json!(1), &json!(["--dim batch=3"])));
    assert!(desk.done("inspect model.so").contains("ids: i64[3, length]"));
}

#[test]
fn inspect_shows_which_input_a_cache_extends() {
    let desk = Desk::new();
    let model = Model::new(17).input("new", DType::F32, "2, 1").input("past", DType::F32, "2, n");
    let model = model.node("Concat", "past, new", "present", [wootz_onnx::testing::int("axis", 1)]);
    model.output("present").save(&desk.path("cache.onnx"));
    desk.done("compile cache.onnx -o cache.so");
    assert!(desk.done("inspect cache.so").contains("present: f32[2, n + 1], may extend past in place along axis 1\n"));
    let output = &desk.json("inspect cache.so --json")["outputs"][0];
    assert_eq!((&output["aliases"], &output["cache_axis"]), (&json!(["past"]), &json!(1)));
}

#[test]
fn inspect_lists_every_obstacle() {
    let desk = Desk::compiled();
    assert!(desk.done("inspect model.onnx").ends_with("compiles      yes\n"));
    let report = desk.json("inspect model.onnx --json");
    assert_eq!((&report["compiles"], &report["obstacles"]), (&json!(true), &json!([])));
    desk.refuses("inspect model.so --dim batch=1", &["already compiled"]);

    let shapeless = lookup().input("loose", DType::F32, "").output("loose");
    let mut model = shapeless.clone().node("Frobnicate", "y", "a", []).node("Add", "ids, gain", "b", []).output("a, b");
    let mut shapeless = shapeless;
    for (model, name) in [(&mut model, "odd.onnx"), (&mut shapeless, "shapeless.onnx")] {
        model.graph.input[2].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
        model.save(&desk.path(name));
    }
    let (report, text) = (desk.json("inspect odd.onnx --json"), desk.done("inspect odd.onnx"));
    let obstacles = report["obstacles"].as_array().unwrap();
    assert!(report["compiles"] == false && obstacles.len() == 3 && text.contains("compiles      no\n"), "{text}");
    for (obstacle, words) in obstacles.iter().zip(["Frobnicate", "--shape loose=", "node \"b\" (Add"]) {
        assert!(obstacle.as_str().unwrap().contains(words) && text.contains(words), "{text}");
    }
    assert_eq!(desk.json("inspect shapeless.onnx --json")["compiles"], false);
    assert_eq!(desk.json("inspect shapeless.onnx --shape loose=3 --json")["compiles"], true);
}
