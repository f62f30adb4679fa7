//! Metadata, tensors and refusals.

use std::thread;

use crate::{client::head, *};

#[test]
fn health_and_metadata() {
    let server = serve("lookup.so größe=slow.so");
    assert_eq!(server.get("/v2/health/live").json(), json!({ "live": true }));
    assert_eq!(server.get("/v2/health/ready").json(), json!({ "ready": true }));
    assert_eq!(server.get("/v2").json()["extensions"], json!(["binary_tensor_data"]));
    assert_eq!(server.get("/v2/models/gr%C3%B6%C3%9Fe/ready").json(), json!({ "name": "größe", "ready": true }));
    let described = |name, datatype, shape: &[i64]| json!({ "name": name, "datatype": datatype, "shape": shape });
    let expected = json!({
        "name": "lookup", "versions": ["1"], "platform": "wootz",
        "inputs": [described("ids", "INT64", &[-1, -1]), described("gain", "FP32", &[-1])],
        "outputs": [described("y", "FP32", &[-1, -1]), described("picked", "FP32", &[-1, -1])],
    });
    assert_eq!(server.get("/v2/models/lookup").json(), expected);
    assert_eq!(server.get("/v2/models/lookup/versions/1").json(), expected);

    server.get("/v2/models/slow/ready").assert_refused(404, r#"no model "slow"; the server has ["größe", "lookup"]"#);
    server.get("/v2/models/lookup/versions/2").assert_refused(404, "only version 1");
    server.get("/v2/models/%FF").assert_refused(400, "UTF-8");
    server.get("/v1").assert_refused(404, "nothing at /v1");
    server.get("/v2/models/lookup/infer").assert_refused(405, "does not take GET");
}

#[test]
fn outputs_come_as_asked() {
    let (server, mut request) = (serve("lookup.so"), lookup_request());
    request["id"] = json!("a \"name\"");
    let outputs =
        [tensor("y", "FP32", &[1, 2], json!([1.5, 4.0])), tensor("picked", "FP32", &[1, 2], json!([3.0, 1.0]))];
    let expected = json!({ "model_name": "lookup", "model_version": "1", "id": "a \"name\"", "outputs": outputs });
    assert_eq!(server.ask(&infer("lookup", &request, &[])).json(), expected);

    request["outputs"] = json!([{ "name": "picked" }]);
    assert_eq!(server.ask(&infer("lookup/versions/1", &request, &[])).json()["outputs"], json!([outputs[1]]));

    request["parameters"] = json!({ "binary_data_output": true });
    request["outputs"] = json!([{ "name": "picked", "parameters": { "binary_data": false } }, { "name": "y" }]);
    let answer = server.ask(&infer("lookup", &request, &[]));
    assert_eq!(answer.json()["outputs"][0], outputs[1]);
    assert_eq!(answer.json()["outputs"][1]["parameters"], json!({ "binary_data_size": 8 }));
    assert_eq!(answer.binary(), bytes_of(&[1.5, 4.0]));

    let mut empty = lookup_request();
    empty["inputs"][0] = tensor("ids", "INT64", &[0, 2], json!([]));
    assert_eq!(server.ask(&infer("lookup", empty, &[])).json()["outputs"][0], tensor("y", "FP32", &[0, 2], json!([])));
}

#[test]
fn every_type_is_exact_as_json_and_as_binary() {
    use DType::*;
    // Three elements each, so that the binary tensors after the first are not aligned.
    let cases: [(DType, &str, Value, [u64; 3]); 13] = [
        (Bool, "BOOL", json!([true, false, true]), [1, 0, 1]),
        (I64, "INT64", json!([i64::MIN, i64::MAX, -1]), [1 << 63, u64::MAX >> 1, u64::MAX]),
        (U64, "UINT64", json!([u64::MAX, (1u64 << 53) + 1, 0]), [u64::MAX, (1 << 53) + 1, 0]),
        (I32, "INT32", json!([i32::MIN, i32::MAX, -1]), [0x8000_0000, 0x7fff_ffff, 0xffff_ffff]),
        (U32, "UINT32", json!([u32::MAX, 1, 0]), [0xffff_ffff, 1, 0]),
        (I16, "INT16", json!([-32768, 32767, -1]), [0x8000, 0x7fff, 0xffff]),
        (U16, "UINT16", json!([65535, 1, 0]), [0xffff, 1, 0]),
        (F16, "FP16", json!([65504.0, -0.5, "Infinity"]), [0x7bff, 0xb800, 0x7c00]),
        (BF16, "BF16", json!([256.0, -0.5, "-Infinity"]), [0x4380, 0xbf00, 0xff80]),
        (F32, "FP32", json!([0.1, -0.0, "NaN"]), [0x3dcc_cccd, 0x8000_0000, 0x7fc0_0000]),
        (F64, "FP64", json!([0.1, 1e300, -2.0]), [0.1, 1e300, -2.0].map(f64::to_bits)),
        (I8, "INT8", json!([-128, 127, -1]), [0x80, 0x7f, 0xff]),
        (U8, "UINT8", json!([255, 1, 0]), [0xff, 1, 0]),
    ];
    let (mut model, mut binary) = (Model::new(17), Vec::new());
    let (mut as_json, mut as_binary, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for (dtype, datatype, data, bits) in cases {
        let (x, y) = (format!("x_{dtype}"), format!("y_{dtype}"));
        model = model.input(&x, dtype, "3").node("Identity", &x, &y, []).output(&y);
        binary.extend(bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size())));
        let parameters = json!({ "binary_data_size": 3 * dtype.size() });
        as_binary.push(json!({ "name": x, "datatype": datatype, "shape": [3], "parameters": parameters }));
        as_json.push(tensor(&x, datatype, &[3], data.clone()));
        expected.push(tensor(&y, datatype, &[3], data));
    }
    let server = serve_onnx(model, &[]);
    assert_eq!(server.ask(&infer("model", json!({ "inputs": as_binary }), &binary)).json()["outputs"], json!(expected));
    let request = json!({ "inputs": as_json, "parameters": { "binary_data_output": true } });
    assert_eq!(server.ask(&infer("model", &request, &[])).binary(), binary);
    let as_python_writes = request.to_string().replace("\"NaN\"", "NaN").replace("\"-Infinity\"", "-Infinity");
    assert_eq!(server.ask(&infer("model", as_python_writes, &[])).binary(), binary);
}

#[test]
fn an_output_too_large_for_memory_fails_only_its_request() {
    let server = serve_onnx(zeros().output("zeros"), &[]);
    let ask = |rows| server.ask(&infer("model", json!({ "inputs": [effort(rows)] }), &[]));
    ask(1 << 28).assert_refused(500, r#"output "zeros": out of memory"#);
    assert_eq!(first_output(&ask(2)), json!([0.0, 0.0, 0.0, 0.0]));
}

#[test]
fn an_input_with_a_default_may_be_left_out() {
    let model = Model::new(17)
        .input("x", DType::F32, "2")
        .input("gain", DType::F32, "2")
        .weight("gain", &f32s(&[2], &[2.0, 3.0]))
        .node("Mul", "x, gain", "y", [])
        .output("y");
    let server = serve_onnx(model, &["--overridable", "gain"]);
    let inputs = server.get("/v2/models/model").json()["inputs"].take();
    assert_eq!([&inputs[0]["optional"], &inputs[1]["optional"]], [&json!(null), &json!(true)]);
    let [x, gain] = ["x", "gain"].map(|name| tensor(name, "FP32", &[2], json!([5, 7])));
    assert_eq!(first_output(&server.ask(&infer("model", json!({ "inputs": [x] }), &[]))), json!([10.0, 21.0]));
    assert_eq!(first_output(&server.ask(&infer("model", json!({ "inputs": [gain, x] }), &[]))), json!([25.0, 49.0]));
}

#[test]
fn a_bad_request_is_refused_in_the_models_names() {
    let server = serve("lookup.so");
    let gain = |parameters| json!({ "name": "gain", "datatype": "FP32", "shape": [2], "parameters": parameters });
    let changes: &[(&str, Value, usize, &str)] = &[
        ("/inputs/0/name", json!("id"), 0, r#"no input "id"; it has ["ids", "gain"]"#),
        ("/inputs/1/name", json!("ids"), 0, r#"input "ids" is listed twice"#),
        ("/inputs", json!([lookup_request()["inputs"][0]]), 0, r#"input "gain" is missing"#),
        ("/inputs/0/datatype", json!("INT32"), 0, r#"input "ids": expected the datatype INT64, but got "INT32""#),
        ("/inputs/0/shape", json!([2]), 0, r#"input "ids": expected 2 dimensions, but got 1"#),
        ("/inputs/0/shape", json!([2, 1]), 0, "length"),
        ("/inputs/0/shape", json!([-1, 2]), 0, "malformed request"),
        ("/inputs/0/shape", json!([1u64 << 40, 1u64 << 40]), 0, "too large"),
        ("/inputs/0/shape", json!([1u64 << 40, 2]), 0, "has 2199023255552 elements, but got 2"),
        ("/inputs/0/data", json!([2, 0.5]), 0, r#"input "ids": element 1 is 0.5, which INT64 cannot hold"#),
        ("/inputs/0/data", json!([2, 3]), 0, "index"),
        ("/inputs/0/data", json!(null), 0, "exactly one of"),
        ("/inputs/1", gain(json!({ "binary_data_size": 4 })), 4, "takes 8 bytes, but binary_data_size is 4"),
        ("/inputs/1", gain(json!({ "binary_data_size": 8 })), 7, "only 7 bytes left"),
        ("/inputs/1", gain(json!({ "binary_data_size": 8 })), 9, "1 bytes after the last"),
        ("/inputs/1", gain(json!({ "shared_memory_offset": 8 })), 0, "needs both"),
        ("/outputs", json!([{ "name": "z" }]), 0, r#"no output "z"; it has ["y", "picked"]"#),
        ("/outputs", json!([{ "name": "y", "parameters": { "classification": 3 } }]), 0, "not supported"),
    ];
    let mut connection = server.connect();
    for (path, value, binary, words) in changes {
        let mut request = lookup_request();
        request["outputs"] = json!([]);
        *request.pointer_mut(path).unwrap() = value.clone();
        connection.send(&infer("lookup", request, &vec![0; *binary])).answer().assert_refused(400, words);
    }
    for text in ["", "{\"inputs\": [", &"[".repeat(100_000)] {
        connection.send(&infer("lookup", text, &[])).answer().assert_refused(400, "malformed request");
    }
    assert_eq!(first_output(&connection.send(&infer("lookup", lookup_request(), &[])).answer()), json!([1.5, 4.0]));

    let with_header = |header| server.ask(&head("POST", "/v2/models/lookup/infer", &format!("{header}\r\n")));
    with_header("Inference-Header-Content-Length: 5").assert_refused(400, "is 5, but the body has 0 bytes");
    with_header("Inference-Header-Content-Length: -5").assert_refused(400, "not a size");
    with_header("Content-Encoding: gzip").assert_refused(415, "gzip");
}

#[test]
fn clients_at_once_each_get_their_own_result_and_are_counted() {
    let server = serve("lookup.so q\"=slow.so --threads 3");
    thread::scope(|scope| {
        for client in 0..8 {
            let mut connection = server.connect();
            scope.spawn(move || {
                for turn in 0..25 {
                    let x = vec![(100 * client + turn) as f32; 1 + 200 * turn];
                    let mut request = slow_request(turn % 3, 0);
                    request["inputs"][1] = tensor("x", "FP32", &[x.len()], json!(x));
                    request["parameters"]["binary_data_output"] = true.into();
                    let answer = connection.send(&infer("q%22", request, &[])).answer();
                    assert!(answer.binary() == bytes_of(&vec![3.0 * x[0]; x.len()]));
                }
            });
        }
    });
    server.ask(&infer("lookup", "{}", &[])).assert_refused(400, "inputs");
    let metrics = server.get("/metrics");
    assert!(metrics.head.contains("text/plain; version=0.0.4"));
    for line in [
        r#"wootz_requests_total{model="q\"",status="200"} 200"#,
        r#"wootz_requests_total{model="lookup",status="200"} 0"#,
        r#"wootz_requests_total{model="lookup",status="400"} 1"#,
        r#"wootz_request_seconds_bucket{model="q\"",le="60"} 200"#,
        r#"wootz_queue_seconds_bucket{model="q\"",le="+Inf"} 200"#,
        r#"wootz_run_seconds_count{model="q\""} 200"#,
        "wootz_requests_queued 0",
    ] {
        assert!(metrics.text().lines().any(|held| held == line), "{line} is not in\n{}", metrics.text());
    }
}
