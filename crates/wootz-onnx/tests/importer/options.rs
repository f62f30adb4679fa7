//! Symbols, and the options that fix them.

use expect_test::expect;
use wootz_graph::DType::{F32, I64};
use wootz_graph::Tensor;
use wootz_onnx::ImportOptions;
use wootz_onnx::testing::Model;

use crate::{counting, floats, list, run};

fn model() -> Model {
    Model::new(17).input("x", F32, "batch, 3, ?").input("mask", I64, "batch").output("x")
}

fn options(dims: &[(&str, usize)], shapes: &[(&str, &[usize])], constants: &[(&str, Tensor)]) -> ImportOptions {
    ImportOptions {
        dims: dims.iter().map(|&(name, size)| (name.into(), size)).collect(),
        shapes: shapes.iter().map(|&(name, shape)| (name.into(), shape.into())).collect(),
        constants: constants.iter().map(|(name, tensor)| (name.to_string(), tensor.clone())).collect(),
        ..ImportOptions::default()
    }
}

/// The inputs that are left, or the refusal.
fn signature(model: &Model, options: ImportOptions) -> String {
    let graph = match model.import_with(&options) {
        Ok(graph) => graph,
        Err(error) => return error.to_string(),
    };
    graph.verify().unwrap();
    let inputs =
        graph.inputs.iter().map(|input| format!("{}: {}", input.name, graph.type_text(&graph[input.value].ty)));
    inputs.collect::<Vec<_>>().join(", ")
}

#[test]
fn a_name_is_one_symbol_and_each_unnamed_dimension_another() {
    let model = Model::new(17).input("x", F32, "n, -1, ?, , 0").input("y", F32, "n, None, x_dim1").output("x");
    let expected = "x: f32[n, x_dim1_5, x_dim2, x_dim3, 0], y: f32[n, y_dim1, x_dim1]";
    assert_eq!(signature(&model, ImportOptions::default()), expected);
    assert_eq!(model.import().unwrap().symbols.len(), 6);
}

#[test]
fn every_option_fixes_a_dimension_in_all_inputs() {
    for (options, expected) in [
        (options(&[("batch", 0)], &[], &[]), "x: f32[0, 3, x_dim2], mask: i64[0]"),
        (options(&[("x_dim2", 5)], &[], &[]), "x: f32[batch, 3, 5], mask: i64[batch]"),
        (options(&[("batch", 2)], &[("x", &[2, 3, 4])], &[]), "x: f32[2, 3, 4], mask: i64[2]"),
        (options(&[], &[], &[("mask", list(&[1, 1]))]), "x: f32[2, 3, x_dim2]"),
    ] {
        assert_eq!(signature(&model(), options), expected);
    }
}

#[test]
fn unknown_names_and_contradictions_are_refused() {
    let refusals = [
        options(&[("bach", 1)], &[], &[]),
        options(&[], &[("y", &[1])], &[]),
        options(&[], &[], &[("y", list(&[1]))]),
        options(&[("batch", 1), ("batch", 2)], &[], &[]),
        options(&[("batch", 1)], &[("mask", &[2])], &[]),
        options(&[], &[("x", &[1, 3, 1])], &[("mask", list(&[1, 1]))]),
        options(&[], &[("x", &[1, 4, 1])], &[]),
        options(&[], &[("x", &[1, 3])], &[]),
        options(&[], &[], &[("mask", floats(&[1.0]))]),
        options(&[], &[], &[("mask", list(&[1])), ("mask", list(&[2]))]),
        options(&[("batch", usize::MAX)], &[], &[]),
        options(&[("batch", 1 << 62)], &[], &[]),
    ];
    expect![[r#"
        --dim bach=1: the model has no dimension named "bach"; it has "batch", "x_dim2"
        --shape y=1: the model has no input named "y"; it has "x", "mask"
        --const y: the model has no input named "y"; it has "x", "mask"
        --dim batch=2 makes dimension "batch" 2, but --dim batch=1 makes it 1
        --shape mask=2 makes dimension "batch" 2, but --dim batch=1 makes it 1
        --const mask makes dimension "batch" 2, but --shape x=1x3x1 makes it 1
        --shape x=1x4x1: input "x" is f32[batch, 3, x_dim2], so it cannot have shape [1, 4, 1]
        --shape x=1x3: input "x" is f32[batch, 3, x_dim2], so it cannot have shape [1, 3]
        --const mask: input "mask" is i64[batch], but the given elements are f32
        --const mask is given twice, with different values
        input "x": the size 18446744073709551615 is too large
        input "x": a tensor of type f32[4611686018427387904, 3, x_dim2] is too large"#]]
    .assert_eq(&refusals.map(|options| signature(&model(), options)).join("\n"));
}

#[test]
fn an_input_of_unknown_rank_needs_a_shape() {
    let mut model = Model::new(17).input("x", F32, "").output("x");
    model.graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
    expect![[r#"input "x": the model gives it no shape; give one with --shape x=SHAPE"#]]
        .assert_eq(&signature(&model, ImportOptions::default()));
    assert_eq!(signature(&model, options(&[], &[("x", &[2, 3])], &[])), "x: f32[2, 3]");
}

#[test]
fn a_constant_resolves_the_refusal_that_names_it() {
    let model = Model::new(17).input("x", F32, "n").input("half", I64, "1").node("Add", "half, half", "axes", []);
    let model = model.node("Unsqueeze", "x, axes", "y", []).output("y");
    expect![[r#"node "y" (Unsqueeze, opset 17): "axes" must be known at compile time; fix it with --const half=FILE"#]]
        .assert_eq(&signature(&model, ImportOptions::default()));
    let graph = model.import_with(&options(&[], &[], &[("half", list(&[-1]))])).unwrap();
    assert_eq!(run(&graph, &[counting(&[4])]), "f32[1, 4] 0 1 2 3");
}

#[test]
fn an_input_with_an_initializer_is_a_weight_that_a_constant_may_replace() {
    let model = Model::new(17).input("gain", F32, "1").weight("gain", &floats(&[2.0])).output("gain");
    assert_eq!(run(&model.import().unwrap(), &[]), "f32[1] 2");
    assert_eq!(run(&model.import_with(&options(&[], &[], &[("gain", floats(&[3.0]))])).unwrap(), &[]), "f32[1] 3");
}
