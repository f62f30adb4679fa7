//! What users are told about models that are unsupported or wrong, and about runs that cannot work.

use expect_test::expect;
use wootz_graph::DType::{F32, I64};
use wootz_onnx::testing::{AttributeProto, Model, OperatorSetIdProto, TypeProto};
use wootz_onnx::testing::{f32s, float, i64s, int, ints, string};

use crate::{counting, floats, list, op, refusal};

#[test]
fn unsupported_operators_are_listed_at_once() {
    let mut model = Model::new(17).input("x", F32, "2").node("Gelu", "x", "early", []).node("Relu", "x", "own", []);
    model.graph.node[1].domain = "com.example".into();
    model.graph.node[1].name = "custom".into();
    model.opsets.push(OperatorSetIdProto { domain: "com.example".into(), version: 1 });
    for k in 0..5 {
        model = model.node("Frobnicate", "x", &format!("f{k}"), []);
    }
    expect![[r#"
        the model uses unsupported operators:
          Frobnicate (opset 17), not implemented: nodes "f0", "f1", "f2" and 2 more
          Gelu (opset 17), implemented for opsets 20 to 29: node "early"
          com.example.Relu (opset 1), not implemented: node "custom""#]]
    .assert_eq(&refusal(&model.output("early, own, f0, f1, f2, f3, f4")));
}

#[test]
fn opsets_with_another_or_an_unknown_meaning_are_refused() {
    let add = |opset| op("Add", opset, []).on(floats(&[1.0])).on(floats(&[2.0])).fixed();
    expect![[r#"
        the model uses unsupported operators:
          Add (opset 6), implemented for opsets 7 to 29: node "y0"
        f32[1] 3
        f32[1] 3
        the model uses unsupported operators:
          Add (opset 30), implemented for opsets 7 to 29: node "y0""#]]
    .assert_eq(&[6, 7, 29, 30].map(add).join("\n"));
}

#[test]
fn nothing_on_a_node_is_ignored() {
    let x = floats(&[1.0]);
    let statistics = (0..5).fold(op("BatchNormalization", 9, []), |case, _| case.on(x.clone()));
    let cases = [
        op("Relu", 14, [float("alpha", 0.1)]).on(x.clone()),
        op("Relu", 14, []).on(x.clone()).on(x.clone()),
        op("Relu", 14, []).on(x.clone()).outputs(2),
        op("Softmax", 13, [int("axis", 0), int("axis", -1)]).on(x.clone()),
        op("Softmax", 13, [float("axis", 0.0)]).on(x.clone()),
        op("ReduceSum", 13, [ints("axes", &[0])]).on(x.clone()),
        op("Clip", 10, []).on(x.clone()).on(x.clone()),
        op("Gelu", 20, [string("approximate", "fast")]).on(x.clone()),
        op("Constant", 13, [AttributeProto { name: "sparse_value".into(), ..Default::default() }]),
        statistics.outputs(5),
    ];
    expect![[r#"
        node "y0" (Relu, opset 14): attribute "alpha" is not supported
        node "y0" (Relu, opset 14): input 1 ("x1") is not supported
        node "y0" (Relu, opset 14): output 1 ("y1") is not supported
        node "y0" (Softmax, opset 13): attribute "axis" is given twice
        node "y0" (Softmax, opset 13): attribute "axis" must have type INT
        node "y0" (ReduceSum, opset 13): attribute "axes" is not supported
        node "y0" (Clip, opset 10): input 1 ("x1") is not supported
        node "y0" (Gelu, opset 20): attribute "approximate" must be one of none, tanh, but it is "fast"
        node "y0" (Constant, opset 13): attribute "sparse_value" must have type SPARSE_TENSOR
        node "y0" (BatchNormalization, opset 9): output 1 ("y1") is not supported"#]]
    .assert_eq(&cases.map(|case| case.fixed()).join("\n"));
}

#[test]
fn wrong_nodes_say_what_was_found_and_what_was_needed() {
    let (x, image) = (counting(&[2, 3]), counting(&[1, 2, 3]));
    let cases = [
        op("Add", 14, []).on(x.clone()),
        op("Add", 14, []).on(x.clone()).on(list(&[1])),
        op("Add", 14, []).on(x.clone()).on(counting(&[2])),
        op("HardSigmoid", 14, []).on(list(&[1])),
        op("Cast", 19, [int("to", 14)]).on(x.clone()),
        op("Concat", 13, []).on(x.clone()),
        op("Softmax", 13, [int("axis", -3)]).on(x.clone()),
        op("ReduceSum", 13, []).on(x.clone()).with(list(&[1, -1])),
        op("MatMul", 13, []).on(x.clone()).on(x.clone()),
        op("Gemm", 13, [int("transB", 1)]).on(counting(&[1, 3])).on(x.clone()).on(counting(&[2, 2])),
        op("Conv", 11, []).on(image.clone()).on(counting(&[1, 3, 1])),
        op("Conv", 11, []).on(image.clone()).on(counting(&[1, 2, 5])),
        op("Conv", 11, [ints("strides", &[0])]).on(image.clone()).on(image.clone()),
        op("Conv", 11, [ints("pads", &[1, 1]), string("auto_pad", "VALID")]).on(image.clone()).on(image),
        op("Reshape", 13, []).on(x.clone()).with(list(&[4, -1])),
        op("Reshape", 13, []).on(x.clone()).with(list(&[-1, -1])),
        op("Reshape", 13, []).on(x.clone()).with(floats(&[6.0])),
        op("Slice", 13, []).on(x.clone()).with(list(&[0])).with(list(&[1])).omit().with(list(&[0])),
        op("Split", 13, []).on(counting(&[3])).outputs(2),
        op("Gather", 13, []).on(x.clone()).with(i64s(&[], &[2])),
        op("Pad", 13, [string("mode", "edge")]).on(counting(&[0])).with(list(&[1, 0])),
        op("Expand", 13, []).on(f32s(&[], &[0.0])).with(list(&[1 << 40, 1 << 40])),
        op("Expand", 13, []).on(x).with(list(&[1; 33])),
    ];
    expect![[r#"
        node "y0" (Add, opset 14): input 1 is missing
        node "y0" (Add, opset 14): the inputs must have one element type, but they are f32[2, 3] and i64[1]
        node "y0" (Add, opset 14): cannot broadcast [2, 3] with [2]: sizes must be equal or 1, but they are 3 and 2
        node "y0" (HardSigmoid, opset 14): input 0 must hold floats, but it is i64[1]
        node "y0" (Cast, opset 19): the element type complex64 is not supported
        node "y0" (Concat, opset 13): attribute "axis" is missing
        node "y0" (Softmax, opset 13): there is no axis -3 at rank 2
        node "y0" (ReduceSum, opset 13): axis 1 is given twice
        node "y0" (MatMul, opset 13): cannot multiply f32[2, 3] by f32[2, 3] along their inner dimensions: the sizes must be equal, but they are 3 and 2
        node "y0" (Gemm, opset 13): cannot broadcast f32[2, 2] to [1, 2]: the sizes must be equal, but they are 2 and 1
        node "y0" (Conv, opset 11): cannot convolve f32[1, 2, 3] with f32[1, 3, 1] and group=1, because of the input channels: the sizes must be equal, but they are 2 and 3
        node "y0" (Conv, opset 11): a kernel of [5] does not fit an image of [3], so the output's size is negative: found -1, but at least 0 is needed
        node "y0" (Conv, opset 11): attribute "strides" must have length 1 and values from 1 to 2147483647, but it is [0]
        node "y0" (Conv, opset 11): attributes "pads" and "auto_pad" cannot both be given
        node "y0" (Reshape, opset 13): cannot reshape f32[2, 3] to [4, 1]: the sizes must be equal, but they are 6 and 4
        node "y0" (Reshape, opset 13): cannot reshape f32[2, 3] to [-1, -1]: the size that -1 stands for is ambiguous
        node "y0" (Reshape, opset 13): the shape must be a list of integers, not f32[1]
        node "y0" (Slice, opset 13): cannot move by a step of that length: found 0, but at least 1 is needed
        node "y0" (Split, opset 13): cannot split axis 0 of f32[3] into 2 parts: the sizes must be equal, but they are 4 and 3
        node "y0" (Gather, opset 13): axis 0 of f32[2, 3] is too short for index 2: found 2, but at least 3 is needed
        node "y0" (Pad, opset 13): cannot pad f32[0] to [1] by copying elements: found 0, but at least 1 is needed
        node "y0" (Expand, opset 13): a tensor of type f32[1099511627776, 1099511627776] is too large
        node "y0" (Expand, opset 13): a tensor may have 32 axes at most, but this has 33"#]].assert_eq(&cases.map(|case| case.fixed()).join("\n"));
}

#[test]
fn what_must_be_known_names_the_options_that_fix_it() {
    let x = counting(&[1, 2]);
    let cases = [
        op("Slice", 13, []).on(x.clone()).on(list(&[0])).on(list(&[1])).on(list(&[0])),
        op("Reshape", 13, []).on(x.clone()).on(list(&[2])),
        op("Squeeze", 13, []).on(x.clone()),
        op("GatherND", 13, []).on(x.clone()).on(list(&[0])),
    ];
    expect![[r#"
        node "y0" (Slice, opset 13): "axes" must be known at compile time; fix it with --const x3=FILE
        node "y0" (Reshape, opset 13): the length of the shape must be known at compile time, but is x1_dim0; fix it with --dim x1_dim0=N
        node "y0" (Squeeze, opset 13): without "axes", each size must be known at compile time, but is x0_dim0; fix it with --dim x0_dim0=N
        node "y0" (GatherND, opset 13): the length of an index must be known at compile time, but is x1_dim0; fix it with --dim x1_dim0=N"#]].assert_eq(&cases.map(|case| case.dynamic()).join("\n"));
}

#[test]
fn what_cannot_be_proven_fails_the_run() {
    let x = counting(&[2, 3]);
    let cases = [
        op("Gather", 13, []).with(x.clone()).on(list(&[1_000_000])),
        op("Gather", 13, []).on(x.clone()).with(i64s(&[], &[-3])),
        op("GatherElements", 13, []).on(x.clone()).on(i64s(&[1, 4], &[0; 4])),
        op("MatMul", 13, []).on(x.clone()).with(x.clone()),
        op("Conv", 11, []).on(counting(&[1, 1, 1])).with(counting(&[1, 1, 3])),
        op("Squeeze", 13, []).on(x).with(list(&[0])),
    ];
    for case in &cases {
        case.model.import().unwrap();
    }
    expect![[r#"
        node "y0" (Gather, opset 13): index 1000000, from input "x1", is out of range for an axis of size 2
        node "y0" (Gather, opset 13): axis 0 of f32[x0_dim0, x0_dim1] is too short for index -3: found 2, but at least 3 is needed; x0_dim0 is dimension 0 of input "x0"
        node "y0" (GatherElements, opset 13): cannot index f32[x0_dim0, x0_dim1] with i64[x1_dim0, x1_dim1] along axis 1: found 3, but at least 4 is needed; x0_dim1 is dimension 1 of input "x0"; x1_dim1 is dimension 1 of input "x1"
        node "y0" (MatMul, opset 13): cannot multiply f32[x0_dim0, x0_dim1] by f32[2, 3] along their inner dimensions: the sizes must be equal, but they are 3 and 2; x0_dim1 is dimension 1 of input "x0"
        node "y0" (Conv, opset 11): a kernel of [3] does not fit an image of [x0_dim2], so the output's size is negative: found -1, but at least 0 is needed; x0_dim2 is dimension 2 of input "x0"
        node "y0" (Squeeze, opset 13): cannot squeeze axis 0 of f32[x0_dim0, x0_dim1]: the sizes must be equal, but they are 2 and 1; x0_dim0 is dimension 0 of input "x0""#]].assert_eq(&cases.map(|case| case.dynamic()).join("\n"));
}

#[test]
fn broken_graphs() {
    let base = || Model::new(17).input("x", F32, "2");
    let mut sequence = base().output("x");
    sequence.graph.input[0].r#type = Some(TypeProto { sequence_type: Some(Default::default()), ..Default::default() });
    let models = [
        base(),
        base().output("y"),
        base().node("Relu", "z", "y", []).output("y"),
        base().node("Add", "x, b", "a", []).node("Relu", "a", "b", []).output("b"),
        base().node("Relu", "x", "y", []).node("Neg", "x", "y", []).output("y"),
        base().input("x", I64, "2").output("x"),
        base().weight("w", &list(&[1])).weight("w", &list(&[2])).output("w"),
        sequence,
    ];
    expect![[r#"
        the model has no outputs
        the model's outputs: no input, initializer or node gives "y"
        node "y" (Relu, opset 17): no input, initializer or node gives "z"
        the graph has a cycle: "a" is computed from itself
        node "y" (Neg, opset 17): its output "y" is already defined
        input "x": the model declares it twice
        initializer "w" is given twice, with different values
        input "x": sequences as inputs and outputs are out of scope"#]]
    .assert_eq(&models.each_ref().map(refusal).join("\n"));
}

#[test]
fn what_is_out_of_scope_is_refused_by_name() {
    let base = || Model::new(20).input("x", F32, "2");
    let mut text = base().graph.input[0].r#type.clone().unwrap();
    text.tensor_type.as_mut().unwrap().elem_type = 8;
    let sequence = TypeProto { sequence_type: Some(Default::default()), ..Default::default() };
    let map = TypeProto { map_type: Some(Default::default()), ..Default::default() };
    let mut models = Vec::new();
    for declared in [text, sequence, map] {
        let (mut taking, mut giving) = (base().output("x"), base().node("Neg", "x", "y", []).output("y"));
        (taking.graph.input[0].r#type, giving.graph.output[0].r#type) = (Some(declared.clone()), Some(declared));
        models.extend([taking, giving]);
    }
    models.push(base().node("Constant", "", "y", [string("value_string", "a")]).output("y"));
    let model = base().node("StringSplit", "x", "a", []).node("ImageDecoder", "a", "b", []);
    let model = model.node("Adam", "b", "c", []).in_domain("ai.onnx.preview.training");
    models.push(model.node("ZipMap", "c", "y", []).in_domain("ai.onnx.ml").output("y"));
    expect![[r#"
        input "x": text is out of scope
        output "y": text is out of scope
        input "x": sequences as inputs and outputs are out of scope
        output "y": sequences as inputs and outputs are out of scope
        input "x": maps are out of scope
        output "y": maps are out of scope
        node "y" (Constant, opset 20): text is out of scope
        the model uses unsupported operators:
          ImageDecoder (opset 20), image decoding is out of scope: node "b"
          StringSplit (opset 20), text is out of scope: node "a"
          ai.onnx.ml.ZipMap (opset 1), classical machine learning is out of scope: node "y"
          ai.onnx.preview.training.Adam (opset 1), training is out of scope: node "c""#]]
    .assert_eq(&Vec::from_iter(models.iter().map(refusal)).join("\n"));
}

#[test]
fn a_size_from_data_is_not_fixed_by_a_dimension() {
    let model = Model::new(17).input("x", F32, "n").node("NonZero", "x", "at", []).node("Squeeze", "at", "y", []);
    expect![[r#"node "y" (Squeeze, opset 17): without "axes", each size must be known at compile time, but depends on data; fix it with --const x=FILE"#]].assert_eq(&refusal(&model.output("y")));
}
