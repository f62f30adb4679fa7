//! The functions that a model defines for itself.

use expect_test::expect;
use wootz_graph::DType::{Bool, F32};
use wootz_onnx::testing::{AttributeProto, FunctionProto, Model, ValueInfoProto, float};

use crate::control::{body, branches, flag, giving, outcome};
use crate::{counting, floats, refusal};

pub fn function(name: &str, body: Model) -> FunctionProto {
    let names = |ports: Vec<ValueInfoProto>| ports.into_iter().map(|port| port.name).collect();
    let (input, output, node) = (names(body.graph.input), names(body.graph.output), body.graph.node);
    let (name, domain) = (name.into(), "local".into());
    FunctionProto { name, domain, input, output, node, opset_import: body.opsets, ..FunctionProto::default() }
}

pub fn defining(functions: impl IntoIterator<Item = FunctionProto>) -> Model {
    Model { functions: functions.into_iter().collect(), ..Model::new(17) }.input("x", F32, "n")
}

pub fn call(model: Model, name: &str, inputs: &str, outputs: &str) -> Model {
    model.node(name, inputs, outputs, []).in_domain("local")
}

/// The float attribute `name`, with the value of the function's attribute `argument`.
fn reference(name: &str, argument: &str) -> AttributeProto {
    AttributeProto { ref_attr_name: argument.into(), ..float(name, 0.0) }
}

#[test]
fn attributes_come_from_the_caller_the_function_or_the_operator() {
    let leaky = body("x").node("LeakyRelu", "x", "y", [reference("alpha", "slope")]).output("y");
    let inner = FunctionProto { attribute: vec!["slope".into()], ..function("Inner", leaky) };
    let outer = body("x").node("Inner", "x", "y", [reference("slope", "rate")]).in_domain("local").output("y");
    let outer = FunctionProto { attribute_proto: vec![float("rate", 0.5)], ..function("Outer", outer) };
    let model = defining([inner, outer]).node("Outer", "x", "given", [float("rate", 0.25)]).in_domain("local");
    let model = call(call(model, "Outer", "x", "default"), "Inner", "x", "unset").output("given, default, unset");
    assert_eq!(outcome(&model, &[floats(&[-100.0])]), "f32[1] -25; f32[1] -50; f32[1] -1");
}

#[test]
fn inputs_and_outputs_may_be_omitted() {
    let clip = body("x, low, high").node("Frobnicate", "x", "unused", []).node("Clip", "x, low, high", "y", []);
    let model = defining([function("F", clip.output("unused, y"))]).weight("one", &crate::f32s(&[], &[1.0]));
    let model = call(call(model, "F", "x, one", ", above"), "F", "x, , one", ", below").output("above, below");
    assert_eq!(outcome(&model, &[counting(&[3])]), "f32[3] 1 1 2; f32[3] 0 1 1");
}

#[test]
fn overloads_and_opsets_belong_to_the_function() {
    let softmax = |opset| function("F", Model::new(opset).takes("x").node("Softmax", "x", "y", []).output("y"));
    let model = defining([softmax(13), FunctionProto { overload: "old".into(), ..softmax(11) }]);
    let model = model.weight("w", &crate::f32s(&[1, 2, 2], &[0.0; 4]));
    let mut model = call(call(model, "F", "w", "new"), "F", "w", "old").output("new, old");
    model.graph.node[1].overload = "old".into();
    assert_eq!(outcome(&model, &[counting(&[0])]), "f32[1, 2, 2] 0.5 0.5 0.5 0.5; f32[1, 2, 2] 0.25 0.25 0.25 0.25");
}

#[test]
fn attributes_reach_the_branches_in_a_function() {
    let leaky = body("").node("LeakyRelu", "v", "z", [reference("alpha", "slope")]).output("z");
    let choice = body("v, c").node("If", "c", "y", branches(leaky, giving("Neg", "v"))).output("y");
    let choice = FunctionProto { attribute_proto: vec![float("slope", 0.5)], ..function("F", choice) };
    let model = call(defining([choice]).input("c", Bool, ""), "F", "x, c", "y").output("y");
    assert_eq!([true, false].map(|c| outcome(&model, &[floats(&[-4.0]), flag(c)])), ["f32[1] -2", "f32[1] 4"]);
}

#[test]
fn wrong_functions_are_named() {
    let calling = |functions: Vec<FunctionProto>| call(defining(functions), "F0", "x", "y").output("y");
    let link = |k: usize, next: &str| function(&format!("F{k}"), call(body("v"), next, "v", "w").output("w"));
    let double = |k: usize| {
        let next = format!("F{}", k + 1);
        function(&format!("F{k}"), call(call(body("v"), &next, "v", "u"), &next, "u", "w").output("w"))
    };
    let last = |k: usize| function(&format!("F{k}"), body("v").node("Neg", "v", "w", []).output("w"));
    let models = [
        calling(vec![link(0, "F1"), link(1, "F0")]),
        calling((0..40).map(|k| link(k, &format!("F{}", k + 1))).chain([last(40)]).collect()),
        calling((0..28).map(double).chain([last(28)]).collect()),
        calling(vec![last(0), link(0, "F1")]),
        calling(vec![function("F0", body("v").node("Add", "v, x", "w", []).output("w"))]),
        calling(vec![function("F0", body("v, omitted").output("omitted"))]),
        defining([last(0)]).node("F0", "x", "y", [float("slope", 1.0)]).in_domain("local").output("y"),
        call(defining([last(0)]), "F0", "x, x", "y").output("y"),
    ];
    expect![[r#"
        function "F0" calls itself, which ONNX forbids
        graphs and function calls may be nested 30 deep at most
        a model may have 1000000 nodes at most, counting those of a function for each call
        it defines function "F0" twice, differently
        node "w" (Add, opset 17) in function "F0" of node "y" (F0, opset 1): no input, initializer or node gives "x"
        an output in function "F0" of node "y" (F0, opset 1): "omitted" is an input that the caller omits
        node "y" (F0, opset 1): attribute "slope" is not supported
        node "y" (F0, opset 1): input 1 ("x") is not supported"#]]
    .assert_eq(&models.each_ref().map(refusal).join("\n"));
}
