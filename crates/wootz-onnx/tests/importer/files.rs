//! Files as exporters write them and as users keep them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use expect_test::expect;
use tempfile::tempdir;
use wootz_graph::{DType, Graph, Op};
use wootz_onnx::testing::{DataLocation, Model, StringStringEntryProto, TensorProto};
use wootz_onnx::testing::{graph, save_tensor, tensor, tensor_proto, value_info};
use wootz_onnx::{Declared, ImportOptions, import, read_tensor, survey};

use crate::control::{body, branches, flag, number};
use crate::{counting, floats, list, refusal, run};

/// The outputs of the model `folder/model.onnx`, which has no inputs, or its refusal.
fn outcome(folder: &Path) -> String {
    match import(&folder.join("model.onnx"), &ImportOptions::default()) {
        Ok(graph) => run(&graph, &[]),
        Err(error) => error.to_string().replace(folder.to_str().unwrap(), "DIR"),
    }
}

/// A model whose outputs are `weights`.
fn holding(weights: impl IntoIterator<Item = TensorProto>) -> Model {
    let mut model = Model::new(17);
    for weight in weights {
        model = model.output(&weight.name);
        model.graph.initializer.push(weight);
    }
    model
}

/// Two bytes of external data.
fn external(name: &str, entries: &[(&str, &str)]) -> TensorProto {
    let entry = |&(key, value): &(&str, &str)| StringStringEntryProto { key: key.into(), value: value.into() };
    TensorProto {
        raw_data: Default::default(),
        data_location: DataLocation::External.into(),
        external_data: entries.iter().map(entry).collect(),
        ..tensor_proto(name, &tensor(DType::U8, &[2], [0, 0]))
    }
}

#[test]
fn typed_fields_and_raw_data_agree_for_every_element_type() {
    for &dtype in DType::PASSABLE {
        let expected = tensor(dtype, &[3], [0.0, -100.0, 4e9]);
        let (raw, elements) = (tensor_proto("raw", &expected), expected.iter());
        let mut typed = TensorProto { name: "typed".into(), raw_data: Default::default(), ..raw.clone() };
        match dtype {
            DType::F32 => typed.float_data = elements.map(|x| x.to_f64() as f32).collect(),
            DType::F64 => typed.double_data = elements.map(|x| x.to_f64()).collect(),
            DType::I64 => typed.int64_data = elements.map(|x| x.to_i128() as i64).collect(),
            DType::U32 | DType::U64 => typed.uint64_data = elements.map(|x| x.bits()).collect(),
            _ if dtype.is_float() => typed.int32_data = elements.map(|x| x.bits() as i32).collect(),
            _ => typed.int32_data = elements.map(|x| x.to_i128() as i32).collect(),
        }
        let graph = holding([raw, typed]).import().unwrap();
        for output in &graph.outputs {
            assert_eq!(graph[output.value].op, Op::Constant(expected.clone()), "{dtype} {}", output.name);
        }
    }
}

/// Bytes written out from onnx.proto's field numbers, so that our writer cannot hide a mistake in our reader.
#[test]
fn the_wire_format_is_onnxs() {
    let field = |key: u8, parts: &[&[u8]]| [&[key, parts.concat().len() as u8], &parts.concat()[..]].concat();
    let alpha = field(0x2a, &[b"\x0a\x05alpha", b"\x15\0\0\0\x3f", b"\xa0\x01\x01"]);
    let node = field(0x0a, &[b"\x0a\x01w", b"\x12\x01y", b"\x22\x09LeakyRelu", &alpha]);
    let weight = field(0x2a, &[b"\x08\x01", b"\x10\x01", b"\x42\x01w", b"\x4a\x04\0\0\x80\xc0"]);
    let graph = field(0x3a, &[&node, &weight, b"\x62\x03\x0a\x01y"]);
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("model.onnx"), [&graph[..], b"\x42\x02\x10\x10"].concat()).unwrap();
    assert_eq!(outcome(folder.path()), "f32[1] -2");
}

#[cfg(target_os = "linux")]
#[test]
fn weights_stay_in_the_mapped_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("mapped.onnx");
    holding([tensor_proto("w", &counting(&[4096]))]).save(&path);
    let graph = import(&path, &ImportOptions::default()).unwrap();
    let Op::Constant(weight) = &graph.nodes[0].op else { panic!("{:?}", graph.nodes[0]) };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mapping = maps.lines().find(|line| line.ends_with("mapped.onnx")).unwrap();
    let bounds: Vec<_> = mapping.split([' ', '-']).take(2).map(|hex| usize::from_str_radix(hex, 16).unwrap()).collect();
    assert!((bounds[0]..bounds[1]).contains(&weight.bytes().as_ptr().addr()));
}

#[test]
fn external_data_may_be_packed_split_and_linked() {
    let cache = tempdir().unwrap();
    let snapshot = cache.path().join("snapshot");
    fs::create_dir_all(snapshot.join("more")).unwrap();
    let model = holding([
        external("a", &[("location", "packed"), ("offset", "3"), ("length", "2"), ("checksum", "unread")]),
        external("b", &[("location", "./packed"), ("offset", "1")]),
        external("c", &[("location", "more/alone")]),
    ]);
    model.save(&cache.path().join("blob1"));
    fs::write(cache.path().join("blob2"), [0, 1, 2, 3, 4]).unwrap();
    fs::write(snapshot.join("more/alone"), [8, 9]).unwrap();
    symlink("../blob1", snapshot.join("model.onnx")).unwrap();
    symlink("../blob2", snapshot.join("packed")).unwrap();
    assert_eq!(outcome(&snapshot), "u8[2] 3 4; u8[2] 1 2; u8[2] 8 9");
}

#[test]
fn bad_external_data_is_named() {
    let parent = tempdir().unwrap();
    let (folder, outside) = (parent.path().join("model"), parent.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, [1, 2]).unwrap();
    fs::write(folder.join("data"), [1, 2, 3]).unwrap();
    let cases: [&[(&str, &str)]; 9] = [
        &[],
        &[("location", "../outside")],
        &[("location", outside.to_str().unwrap())],
        &[("location", "missing")],
        &[("location", ".")],
        &[("location", "data"), ("offset", "2")],
        &[("location", "data"), ("offset", "18446744073709551615")],
        &[("location", "data"), ("offset", "-1")],
        &[("location", "data"), ("length", "3")],
    ];
    let refusals = cases.map(|entries| {
        holding([external("w", entries)]).save(&folder.join("model.onnx"));
        outcome(&folder).replace(parent.path().to_str().unwrap(), "/PARENT")
    });
    expect![[r#"
        initializer "w": external data: no location is given
        initializer "w": external data: the location "../outside" must be a relative path without ".."
        initializer "w": external data: the location "/PARENT/outside" must be a relative path without ".."
        initializer "w": external data: cannot read DIR/missing: No such file or directory (os error 2)
        initializer "w": external data: cannot read DIR/.: it is not a regular file
        initializer "w": external data: DIR/data is too short: it has 3 bytes, but 2 are needed from offset 2
        initializer "w": external data: DIR/data is too short: it has 3 bytes, but 2 are needed from offset 18446744073709551615
        initializer "w": external data: the offset "-1" is not a number of bytes
        initializer "w": u8[2] needs 2 bytes of data, but there are 3"#]].assert_eq(&refusals.join("\n"));
}

#[test]
fn bad_tensors_are_named_unless_nothing_reads_them() {
    let good = tensor_proto("w", &floats(&[1.0]));
    let weights = [
        TensorProto { dims: vec![2], ..good.clone() },
        TensorProto { dims: vec![-1], ..good.clone() },
        TensorProto { dims: vec![1 << 62, 4], ..good.clone() },
        TensorProto { data_type: 8, ..good },
    ];
    expect![[r#"
        initializer "w": f32[2] needs 8 bytes of data, but there are 4
        initializer "w": the shape [-1] has a negative size
        initializer "w": a tensor of type f32[4611686018427387904, 4] is too large
        initializer "w": the element type string is not supported"#]]
    .assert_eq(&weights.clone().map(|weight| refusal(&holding([weight]))).join("\n"));
    let mut model = holding([tensor_proto("used", &list(&[1]))]);
    model.graph.initializer.push(weights[3].clone());
    assert_eq!(run(&model.import().unwrap(), &[]), "i64[1] 1");
}

#[test]
fn files_that_are_no_models_are_named() {
    let folder = tempdir().unwrap();
    let whole = holding([tensor_proto("w", &counting(&[64]))]).to_bytes();
    let mut refusals = vec![outcome(folder.path())];
    let contents = [
        &b""[..],
        &whole[..whole.len() / 2],
        &whole[..2],
        b"Entry not found",
        b"version https://git-lfs.github.com/spec/v1\n",
        b"\n\n\n<!DOCTYPE html>\n<html lang=\"en\">",
        b"PK\x03\x04\0\0\x08\x08\0\0model/data.pkl",
        b"PK\x03\x04\x14\0\0\0\x08\0model.onnx",
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
        // The length of this header starts as a pickle does.
        b"\x80\x02\0\0\0\0\0\0{\"__metadata__\":",
        b"GGUF\x03\0\0\0",
        b"\x1c\0\0\0TFL3\x14\0\x20\0",
        b"\x14\0\0\0ORTM\0\0",
        b"\x89HDF\r\n\x1a\n",
        b"\x1f\x8b\x08\0",
    ];
    for content in contents {
        fs::write(folder.path().join("model.onnx"), content).unwrap();
        refusals.push(outcome(folder.path()));
    }
    expect![[r#"
        cannot read DIR/model.onnx: No such file or directory (os error 2)
        DIR/model.onnx is not an ONNX model: it is empty
        DIR/model.onnx is cut short: it has 151 bytes of at least 299; copy or download it again
        DIR/model.onnx is not an ONNX model, or is cut short: it holds no graph
        DIR/model.onnx is not an ONNX model, or is cut short: failed to decode Protobuf message: ModelProto.opset_import: invalid wire type: ThirtyTwoBit (expected LengthDelimited)
        cannot read DIR/model.onnx: it is a Git LFS pointer; fetch its content with `git lfs pull`
        DIR/model.onnx is not an ONNX model: it is an HTML page; download the file itself, by the page's "raw" or "download" link
        DIR/model.onnx is not an ONNX model: it is a PyTorch file; export its model with torch.onnx.export
        DIR/model.onnx is not an ONNX model: it is a zip archive; if a model is inside, unpack it
        DIR/model.onnx is not an ONNX model: it is a pickle, as older PyTorch files are; export its model with torch.onnx.export
        DIR/model.onnx is not an ONNX model: it is a safetensors file, which holds weights and no graph; export their model with torch.onnx.export
        DIR/model.onnx is not an ONNX model: it is a GGUF file, for llama.cpp; export the original model to ONNX, or download such an export
        DIR/model.onnx is not an ONNX model: it is a TFLite model; convert it to ONNX, with tf2onnx for example
        DIR/model.onnx is not an ONNX model: it is in onnxruntime's ORT format; use the .onnx file that it came from
        DIR/model.onnx is not an ONNX model: it is an HDF5 file, as Keras saves; convert it to ONNX, with tf2onnx for example
        DIR/model.onnx is not an ONNX model: it is compressed with gzip; unpack it"#]].assert_eq(&refusals.join("\n"));
}

#[test]
fn a_model_that_starts_as_another_format_does_is_still_a_model() {
    let folder = tempdir().unwrap();
    let producer = b"\x08\x09\x12\x04TFL3";
    let model = holding([tensor_proto("w", &list(&[7]))]).to_bytes();
    fs::write(folder.path().join("model.onnx"), [producer, &model[..]].concat()).unwrap();
    assert_eq!(outcome(folder.path()), "i64[1] 7");
}

#[test]
fn unsorted_nodes_stale_shapes_and_repeated_outputs_are_accepted() {
    let model = Model::new(17).input("x", DType::F32, "n").node("Add", "a, b", "y, ", []);
    let mut model = model.node("Neg", "a", "b", []).node("Relu", "x, ", "a", []).output("a, x, a");
    model.graph.output.push(value_info("y", DType::F32, "7, 7"));
    model.graph.node[0].domain = "ai.onnx".into();
    assert_eq!(run(&model.import().unwrap(), &[floats(&[3.0])]), "f32[1] 3; f32[1] 3; f32[1] 3; f32[1] 0");
}

#[test]
fn value_info_is_not_believed() {
    let model = Model::new(17).input("x", DType::F32, "n").node("Neg", "x", "a", []).node("Shape", "a", "y", []);
    // A second `graph` field merges into the first. It holds field 13, `value_info`, which says that "a" is i64[7].
    let stale = b"\x3a\x11\x6a\x0f\x0a\x01a\x12\x0a\x0a\x08\x08\x07\x12\x04\x0a\x02\x08\x07";
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, [&model.output("y, a").to_bytes()[..], stale].concat()).unwrap();
    let graph = import(&path, &ImportOptions::default()).unwrap();
    assert_eq!(run(&graph, &[floats(&[1.0, 2.0])]), "i64[1] 2; f32[2] -1 -2");
}

#[test]
fn initializers_listed_as_inputs_leave_the_signature_at_any_depth() {
    let step = body("i, c, v, inner").weight("inner", &floats(&[10.0])).node("Add", "v, inner", "next", []);
    let model = Model::new(9).input("count", DType::I64, "").input("x", DType::F32, "1").weight("count", &number(2));
    let model = model.node("Loop", "count, , x", "y", [graph("body", step.output("c, next"))]).output("y");
    assert_eq!(run(&model.import().unwrap(), &[floats(&[1.0])]), "f32[1] 21");
}

#[test]
fn a_node_runs_after_what_its_graphs_capture() {
    let inner = body("").node("Neg", "late", "y", []).node("Abs", "a", "late", []).output("y");
    let model = Model::new(17).input("x", DType::F32, "1").input("c", DType::Bool, "");
    let model = model.node("If", "c", "z", branches(inner, body("").output("x"))).node("Add", "x, x", "a", []);
    assert_eq!(run(&model.output("z").import().unwrap(), &[floats(&[3.0]), flag(true)]), "f32[1] -6");
}

#[test]
fn unnamed_and_negative_dimensions_take_any_sizes() {
    let model = Model::new(17).input("x", DType::F32, "-1, -1, ?, ?, , ").node("Shape", "x", "y", []).output("y");
    assert_eq!(run(&model.import().unwrap(), &[counting(&[0, 1, 2, 3, 4, 5])]), "i64[6] 0 1 2 3 4 5");
}

#[test]
fn names_may_hold_any_characters() {
    let [x, size, y] = ["a \"b\"\n/../%0", "2*n + \\", "\u{0}\u{1f980}:0"];
    let model = Model::new(17).input(x, DType::F32, size).node("Neg", x, y, []).output(y);
    let graph = model.import().unwrap();
    assert_eq!([&graph.inputs[0].name, &graph.symbols[0].name, &graph.outputs[0].name], [x, size, y]);
    assert_eq!(graph.to_string().parse::<Graph>().unwrap(), graph);
    assert_eq!(run(&graph, &[floats(&[1.0])]), "f32[1] -1");
}

#[test]
fn a_hugging_face_cache_is_read_through_its_links() {
    let cache = tempdir().unwrap();
    let (blobs, folder) = (cache.path().join("blobs"), cache.path().join("snapshots/0a1b/onnx"));
    [&blobs, &folder].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let mut inner = body("").output("w");
    inner.graph.initializer.push(external("w", &[("location", "model.onnx_data")]));
    let model = Model::new(17).weight("c", &flag(true)).node("If", "c", "y", branches(inner.clone(), inner));
    model.output("y").save(&blobs.join("11"));
    fs::write(blobs.join("22"), [5, 6]).unwrap();
    symlink("../../../blobs/11", folder.join("model.onnx")).unwrap();
    symlink("../../../blobs/22", folder.join("model.onnx_data")).unwrap();
    assert_eq!(outcome(&folder), "u8[2] 5 6");
    assert_eq!(survey(&folder.join("model.onnx")).unwrap().external_files, ["model.onnx_data"]);
}

#[test]
fn a_long_chain_in_reverse_order_does_not_exhaust_the_stack() {
    let model = Model::new(17).input("0", DType::F32, "1").output("50000");
    let link = |model: Model, k: u32| model.node("Identity", &k.to_string(), &(k + 1).to_string(), []);
    assert_eq!(run(&(0..50_000).rev().fold(model, link).import().unwrap(), &[floats(&[3.0])]), "f32[1] 3");
}

#[test]
fn nodes_keep_the_models_names() {
    let model = Model::new(17).input("x", DType::F32, "1").weight("w", &floats(&[1.0]));
    let mut model = model.node("Add", "x, w", "sum", []).node("Relu", "sum", "y", []).output("y");
    model.graph.node[0].name = "layer/add".into();
    let origins: Vec<String> = model.import().unwrap().nodes.into_iter().map(|node| node.origin).collect();
    assert_eq!(origins, ["x", "w", "layer/add", "y"]);
}

#[test]
fn tensor_files_keep_their_name_and_data() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("input.pb");
    save_tensor(&path, "ids", &list(&[i64::MIN, 7]));
    assert_eq!(read_tensor(&path).unwrap(), ("ids".into(), list(&[i64::MIN, 7])));
    fs::write(&path, "").unwrap();
    assert!(read_tensor(&path).unwrap_err().0.ends_with("input.pb is not an ONNX tensor: it is empty"));
}

#[test]
fn a_model_that_cannot_be_imported_is_still_surveyed() {
    let mut model = Model::new(17).input("x", DType::F32, "batch, ?").input("w", DType::F32, "2, 3");
    model = model.weight("w", &counting(&[2, 3])).node("Relu", "x", "a", []).node("Frobnicate", "a", "b", []);
    model = model.node("Relu", "b", "y", []);
    model.graph.output.push(value_info("y", DType::F16, "-1, 3"));
    model.graph.initializer.push(TensorProto { data_type: 22, dims: vec![5], ..external("int4", &[]) });
    let folder = tempdir().unwrap();
    model.save(&folder.path().join("model.onnx"));
    let survey = survey(&folder.path().join("model.onnx")).unwrap();
    let types = |ports: &[Declared]| ports.iter().map(Declared::type_text).collect::<String>();
    assert_eq!([types(&survey.inputs), types(&survey.outputs)], ["f32[batch, x_dim1]", "f16[?, 3]"]);
    assert_eq!((&survey.producer[..], &survey.opsets[..]), ("wootz tests", &[("ai.onnx".into(), 17)][..]));
    assert_eq!(survey.operators, [("Frobnicate".into(), 1), ("Relu".into(), 2)]);
    assert_eq!((survey.weight_count, survey.weight_elements, survey.weight_bytes), (2, 11, 27));
    let [node] = &survey.unsupported[..] else { panic!("{:?}", survey.unsupported) };
    assert_eq!((&node.node[..], &node.op_type[..], node.opset), ("b", "Frobnicate", 17));
}
