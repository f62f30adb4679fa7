//! `wootz profile`.

use std::fs;

use serde_json::{Value, json};
use wootz_graph::DType;
use wootz_onnx::testing::{Model, i64s, save_tensor, tensor};

use super::Desk;

/// A product of `rows` by 32 by 32, and then `count` more of them in a loop.
fn repeated_product() -> Model {
    let body = Model::new(17).takes("i, go, old").node("MatMul", "old, w", "new", []).output("go, new");
    Model::new(17)
        .input("x", DType::F32, "rows, 32")
        .input("count", DType::I64, "")
        .weight("w", &tensor(DType::F32, &[32, 32], [0.03; 32 * 32]))
        .node("MatMul", "x, w", "first", [])
        .node("Relu", "first", "positive", [])
        .node("Loop", "count, , positive", "y", [wootz_onnx::testing::graph("body", body)])
        .output("y")
}

#[test]
fn profile_counts_each_launch_and_its_work() {
    let desk = Desk::new();
    repeated_product().save(&desk.path("loop.onnx"));
    save_tensor(&desk.path("x.pb"), "", &tensor(DType::F32, &[7, 32], [1.0; 7 * 32]));
    save_tensor(&desk.path("count.pb"), "", &i64s(&[], &[5]));
    let report = desk.json("profile loop.onnx x.pb count.pb --threads 1 --by order --json --trace trace.json");
    let kernels = report["kernels"].as_array().unwrap();
    let products = kernels.iter().filter(|kernel| kernel["symbol"].as_str().unwrap().contains("product"));
    let facts = products.map(|kernel| json!(["nodes", "launches", "operations"].map(|key| &kernel[key])));
    let operations = 2 * 7 * 32 * 32;
    let expected = [json!([["first", "positive"], 1, operations]), json!([["y/new"], 5, 5 * operations])];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    let number = |value: &Value| value.as_f64().unwrap();
    // Packed weights are padded a little.
    let padding = number(&kernels[0]["bytes"]) - f64::from(4 * (7 + 32 + 7) * 32);
    assert!((0.0..=256.0).contains(&padding), "{padding}");
    let sum = |key: &str| kernels.iter().map(|kernel| number(&kernel[key])).sum::<f64>();
    assert!((sum("share") - 1.0).abs() < 1e-9 && (sum("ms") - number(&report["kernels_ms"])).abs() < 1e-9);
    assert!(report["limits"].as_object().unwrap().values().all(|rate| (0.01..2000.0).contains(&number(rate))));

    // The launches follow one another inside the run.
    let trace: Value = serde_json::from_slice(&fs::read(desk.path("trace.json")).unwrap()).unwrap();
    let (run, launches) = trace["traceEvents"].as_array().unwrap().split_first().unwrap();
    let edges = launches.iter().flat_map(|event| [0.0, number(&event["dur"])].map(|at| number(&event["ts"]) + at));
    assert!([0.0].into_iter().chain(edges).chain([number(&run["dur"])]).is_sorted());
    assert_eq!(launches.len() as f64, sum("launches"));
}

#[test]
fn profile_sums_equal_kernels_and_spares_its_sources() {
    let desk = Desk::compiled();
    let layer = |model: Model, [from, to]: [&str; 2]| model.node("MatMul", &format!("{from}, w"), to, []);
    let model = Model::new(17).input("x", DType::F32, "rows, 64");
    let model = model.weight("w", &tensor(DType::F32, &[64, 64], [0.01; 64 * 64]));
    [["x", "a"], ["a", "b"], ["b", "c"]].into_iter().fold(model, layer).output("a, b, c").save(&desk.path("deep.onnx"));
    let table = desk.done("profile deep.onnx --dim rows=3 --by symbol --target x86-64");
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert!(table.contains("x: f32[3, 64], made up") && table.ends_with("f32[3, 64]  a, b, c\n"), "{table}");
    assert_eq!([row[0], row[2], row[3]], ["0", "100.0%", "3"], "{table}");
    desk.refuses("profile model.so", &["needs the ONNX model"]);
    desk.refuses("profile model.onnx ids.pb gain.pb --trace ids.pb", &["cannot write ids.pb"]);
}
