//! Sizes and loops that depend on data.

use crate::{sifting::sifting, *};

fn request(x: &[f32], trips: i64) -> Value {
    json!({ "inputs": [tensor("x", "FP32", &[x.len()], json!(x)), tensor("trips", "INT64", &[], json!([trips]))] })
}

#[test]
fn outputs_take_the_size_that_the_data_gives() {
    let server = serve_onnx(sifting(), &[]);
    assert_eq!(server.get("/v2/models/model").json()["outputs"][0]["shape"], json!([1, -1]));
    // The third count is more than the server makes room for at first.
    for count in [2, 0, 20_000, 1] {
        let x: Vec<f32> = (1..=count).flat_map(|value| [0.0, value as f32]).chain([0.0]).collect();
        let outputs = server.ask(&infer("model", request(&x, 1), &[])).json()["outputs"].take();
        let (places, kept) = ((0..count).map(|at| 2 * at + 1).collect(), (1..=count).map(|it| it as f32).collect());
        assert!(outputs[0] == tensor("places", "INT64", &[1, count], places), "{count}: {:.300}", outputs[0]);
        assert!(outputs[1] == tensor("kept", "FP32", &[count], kept), "{count}: {:.300}", outputs[1]);
    }
}

#[test]
fn a_timeout_ends_an_endless_loop_and_frees_its_core() {
    let (server, mut endless) = (serve_onnx(sifting(), &["--threads", "1"]), request(&[1.0], i64::MAX));
    endless["parameters"] = json!({ "timeout": 200_000 });
    server.ask(&infer("model", endless, &[])).assert_refused(504, "timeout");
    assert_eq!(server.ask(&infer("model", request(&[1.0], 3), &[])).json()["outputs"][2]["data"], json!([4.0]));
}
