//! `wootz bench`.

use serde_json::{Value, json};
use wootz_graph::DType;
use wootz_onnx::testing::{Model, i64s};

use super::Desk;

#[test]
fn bench_makes_up_inputs_or_takes_them() {
    let desk = Desk::compiled();
    for (line, shape, made_up) in [
        ("model.so", [1, 128], true),
        ("model.so --dim batch=4 --shape gain=7", [4, 7], true),
        ("model.onnx --shape ids=2x5", [2, 5], true),
        ("model.so ids.pb gain.pb", [1, 2], false),
    ] {
        let report = desk.json(&format!("bench {line} --threads 2 --json"));
        assert_eq!([&report["inputs"][0]["shape"], &report["made_up"]], [&json!(shape), &json!(made_up)]);
        let [first, median, p99] = ["first_result_ms", "median_ms", "p99_ms"].map(|key| report[key].as_f64().unwrap());
        assert!(first > 0.0 && median > 0.0 && p99 >= median && report["threads"] == 2, "{report}");
        assert_eq!(report["compile_ms"].is_null(), line.starts_with("model.so"));
    }
    desk.refuses("bench model.so --dim width=3", &["\"width\"", "\"length\""]);
    desk.refuses("bench model.so --shape ids=3", &["\"ids\"", "i64[batch, length]"]);
    desk.refuses("bench model.so --dim length=3 --shape gain=4", &["\"length\""]);
    desk.refuses("bench model.so --dim length=9223372036854775807", &["\"ids\"", "memory"]);
}

#[test]
fn the_thread_variable_means_what_it_does_to_a_library() {
    let (desk, cores) = (Desk::compiled(), std::thread::available_parallelism().unwrap().get());
    for (setting, threads) in [("3", 3), ("0", cores), ("", cores)] {
        let output = desk.command("bench model.so --json").env("WOOTZ_NUM_THREADS", setting).output().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["threads"], threads);
    }
}

#[test]
fn bench_finds_a_size_that_the_model_accepts() {
    let desk = Desk::new();
    let model = Model::new(17).input("x", DType::F32, "batch, length").weight("shape", &i64s(&[2], &[4, 4]));
    model.node("Reshape", "x, shape", "y", []).output("y").save(&desk.path("square.onnx"));
    let report = desk.done("bench square.onnx");
    assert!(
        ["batch=1 length=16", "first result", "median", "p99"].iter().all(|word| report.contains(word)),
        "{report}"
    );
}
