//! `wootz serve`, as its clients meet it. Each test has its own server, on a port of loopback.

mod client;
mod from_data;
mod lifetime;
mod protocol;
mod shared_memory;
#[path = "../driver/sifting.rs"]
mod sifting;

use std::{fs, path::PathBuf, sync::LazyLock};

use client::{Server, post};
use serde_json::{Value, json};
use wootz_graph::DType;
use wootz_onnx::testing::{Model, f32s, int};

/// An effort that keeps `slow` busy for far longer than any test waits: two trillion operations.
const FOREVER: usize = 1536;

/// `y = table[ids] * gain`, and `picked = table[ids]`.
fn lookup() -> Model {
    Model::new(17)
        .input("ids", DType::I64, "batch, length")
        .input("gain", DType::F32, "length")
        .weight("table", &f32s(&[3], &[1.0, 2.0, 3.0]))
        .node("Gather", "table, ids", "picked", [])
        .node("Mul", "picked, gain", "y", [])
        .output("y, picked")
}

/// Adds `power`, a high power of the matrix `base`. It takes many kernels, between which a run can be stopped.
fn with_power(model: Model, base: &str) -> Model {
    let name = |exponent| if exponent == 1 { base.to_owned() } else { format!("power{exponent}") };
    let multiply = |model: Model, n| model.node("MatMul", &format!("{}, {base}", name(n)), &name(n + 1), []);
    (1..300).fold(model, multiply).node("Identity", &name(300), "power", [])
}

/// Makes a large matrix of zeros from a small request: `effort` has no columns, and `zeros` is square.
fn zeros() -> Model {
    Model::new(17).input("effort", DType::F32, "rows, columns").node("Transpose", "effort", "turned", []).node(
        "MatMul",
        "effort, turned",
        "zeros",
        [],
    )
}

fn effort(rows: usize) -> Value {
    tensor("effort", "FP32", &[rows, 0], json!([]))
}

/// `y = 3 * x`, after work that grows with the cube of the effort.
fn slow() -> Model {
    with_power(zeros(), "zeros")
        .input("x", DType::F32, "n")
        .weight("three", &f32s(&[], &[3.0]))
        .node("ReduceSum", "power", "zero", [int("keepdims", 0)])
        .node("Add", "three, zero", "factor", [])
        .node("Mul", "x, factor", "y", [])
        .output("y")
}

/// Holds `lookup` and `slow`, each as `.onnx` and `.so`.
static MODELS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("serve");
    fs::create_dir_all(&folder).unwrap();
    for (name, model) in [("lookup", lookup()), ("slow", slow())] {
        let path = folder.join(name).with_extension("onnx");
        model.save(&path);
        wootz::compile(&path, path.with_extension("so"), &wootz::Options::new()).unwrap();
    }
    folder
});

fn serve(line: &str) -> Server {
    Server::start(client::command().current_dir(&*MODELS).args(line.split_whitespace()))
}

/// Serves a model that the command has to compile, as `model`.
fn serve_onnx(model: Model, options: &[&str]) -> Server {
    let folder = tempfile::tempdir().unwrap();
    model.save(&folder.path().join("model.onnx"));
    Server::start(client::command().current_dir(&folder).arg("model.onnx").args(options))
}

fn infer(model: &str, json: impl ToString, binary: &[u8]) -> Vec<u8> {
    post(&format!("/v2/models/{model}/infer"), json, binary)
}

fn tensor(name: &str, datatype: &str, shape: &[usize], data: Value) -> Value {
    json!({ "name": name, "datatype": datatype, "shape": shape, "data": data })
}

/// A request to `lookup` whose `y` is `[1.5, 4.0]`.
fn lookup_request() -> Value {
    json!({ "inputs": [tensor("ids", "INT64", &[1, 2], json!([2, 0])), tensor("gain", "FP32", &[2], json!([0.5, 4]))] })
}

fn slow_request(rows: usize, timeout: u64) -> Value {
    let inputs = [effort(rows), tensor("x", "FP32", &[1], json!([0.5]))];
    json!({ "inputs": inputs, "parameters": { "timeout": timeout } })
}

fn first_output(answer: &client::Answer) -> Value {
    answer.json()["outputs"][0]["data"].take()
}

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
