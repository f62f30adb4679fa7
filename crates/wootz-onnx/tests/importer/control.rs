//! If, Loop and Scan.

use expect_test::expect;
use wootz_graph::DType::{Bool, F32, I64};
use wootz_graph::{Op, Tensor};
use wootz_onnx::testing::{AttributeProto, Model, f32s, graph, i64s, int, ints, tensor};

use crate::{counting, floats, list, op, refusal, run};

/// A nested graph with these inputs.
pub fn body(inputs: &str) -> Model {
    Model::new(17).takes(inputs)
}

pub fn branches(then: Model, otherwise: Model) -> [AttributeProto; 2] {
    [graph("then_branch", then), graph("else_branch", otherwise)]
}

/// A branch of one node.
pub fn giving(op_type: &str, inputs: &str) -> Model {
    body("").node(op_type, inputs, "given", []).output("given")
}

pub fn flag(value: bool) -> Tensor {
    tensor(Bool, &[], [u8::from(value)])
}

pub fn number(value: i64) -> Tensor {
    i64s(&[], &[value])
}

/// The outputs or the failure of a run, or the refusal.
pub fn outcome(model: &Model, inputs: &[Tensor]) -> String {
    model.import().map_or_else(|error| error.to_string(), |graph| run(&graph, inputs))
}

#[test]
fn nested_branches_capture_values_and_weights_and_may_differ_in_size() {
    let twice = body("").node("Concat", "x, w", "both", [int("axis", 0)]).output("both");
    let inner = body("").node("Neg", "x", "minus", []).node("If", "b", "z", branches(twice, giving("Add", "minus, w")));
    let model = Model::new(17).input("x", F32, "n").input("a", Bool, "").input("b", Bool, "1");
    let model =
        model.weight("w", &floats(&[10.0])).node("If", "a", "y", branches(inner.output("z"), body("").output("x")));
    let model = model.node("Mul", "y, w", "scaled", []).output("scaled");
    let with = |a, b: u8| outcome(&model, &[floats(&[1.0, 2.0]), flag(a), crate::bools(&[b])]);
    assert_eq!([with(true, 1), with(true, 0), with(false, 1)], ["f32[3] 10 20 100", "f32[2] 90 80", "f32[2] 10 20"]);
}

#[test]
fn a_branch_that_is_never_taken_is_never_built() {
    let choice = branches(giving("Neg", "x"), giving("Frobnicate", "x"));
    let model = Model::new(17).input("x", F32, "n").weight("c", &flag(true)).node("If", "c", "y", choice).output("y");
    assert_eq!(outcome(&model, &[floats(&[1.0])]), "f32[1] -1");
    assert!(model.import().unwrap().nodes.iter().all(|node| !matches!(node.op, Op::Branch(_))));
}

#[test]
fn a_branch_fails_only_the_runs_that_take_it() {
    let choice = branches(giving("Add", "x, w"), giving("Neg", "x"));
    for size in ["n", "2"] {
        let model = Model::new(17).input("x", F32, size).input("c", Bool, "").weight("w", &counting(&[3]));
        let model = model.node("If", "c", "y", choice.clone()).output("y");
        assert_eq!(outcome(&model, &[counting(&[2]), flag(false)]), "f32[2] 0 -1");
        let failure = outcome(&model, &[counting(&[2]), flag(true)]);
        assert!(failure.starts_with(r#"node "given" (Add, opset 17) in "then_branch" of node "y""#), "{failure}");
    }
}

/// Adds torch's spelling of `to = from.squeeze(axis)`.
fn squeeze(model: Model, from: &str, axis: i64, to: &str) -> Model {
    let [axes, shape, size, one, is_one] =
        ["axes", "shape", "size", "one", "is_one"].map(|name| format!("{to}_{name}"));
    let choice = branches(giving("Squeeze", &format!("{from}, {axes}")), giving("Identity", from));
    let model = model.weight(&axes, &list(&[axis])).weight(&one, &list(&[1])).node("Shape", from, &shape, []);
    let model = model.node("Gather", &format!("{shape}, {axes}"), &size, []);
    model.node("Equal", &format!("{size}, {one}"), &is_one, []).node("If", &is_one, to, choice)
}

fn squeezed(shape: &str) -> Model {
    squeeze(Model::new(17).input("x", F32, shape), "x", 1, "s")
}

#[test]
fn a_rank_that_depends_on_a_size_needs_the_size_if_it_reaches_an_output() {
    assert_eq!(outcome(&squeezed("n, 1").output("s"), &[counting(&[2, 1])]), "f32[2] 0 1");
    assert_eq!(outcome(&squeezed("n, 2").output("s"), &[counting(&[1, 2])]), "f32[1, 2] 0 1");
    expect![[r#"node "s" (If, opset 17): the branches give f32[2] and f32[2, m], but a rank and type are fixed; fix it with --dim m=N"#]].assert_eq(&refusal(&squeezed("2, m").output("s")));
}

#[test]
fn a_rank_that_only_an_empty_tensor_would_give_fails_that_run() {
    let model = Model::new(17).input("x", F32, "n, m").weight("from", &list(&[-1])).weight("to", &list(&[i64::MAX]));
    let model = model.weight("along", &list(&[1])).node("Slice", "x, from, to, along", "last", []);
    let model = squeeze(model, "last", 1, "s").output("s");
    assert_eq!(outcome(&model, &[counting(&[2, 3])]), "f32[2] 2 5");
    assert!(outcome(&model, &[counting(&[2, 0])]).contains("cannot squeeze axis 1"));
}

#[test]
fn ranks_may_differ_until_later_nodes_make_them_agree() {
    let model = squeezed("n, m").node("Shape", "s", "shape", []).node("Size", "shape", "rank", []);
    let model = model.weight("last", &list(&[-1])).node("ReduceSum", "s, last", "sums", []);
    let model = model.node("Reshape", "sums, last", "flat", []).node("Neg", "flat", "y", []).output("y, rank");
    assert_eq!(outcome(&model, &[counting(&[3, 1])]), "f32[1] -3; i64[] 1");
    assert_eq!(outcome(&model, &[counting(&[3, 2])]), "f32[3] -1 -5 -9; i64[] 2");
}

#[test]
fn a_rank_that_later_nodes_cannot_take_fails_the_run() {
    let transposed =
        |model: Model, x, order: &[i64]| model.node("Transpose", x, "y", [ints("perm", order)]).output("y");
    let kept = transposed(squeezed("n, m"), "s", &[1, 0]);
    assert_eq!(outcome(&kept, &[counting(&[2, 2])]), "f32[2, 2] 0 2 1 3");
    expect![[r#"node "y" (Transpose, opset 17): there is no axis 1 at rank 1"#]]
        .assert_eq(&outcome(&kept, &[counting(&[2, 1])]));
    let twice = transposed(squeeze(squeezed("n, a, b"), "s", 1, "t"), "t", &[0]);
    assert_eq!(outcome(&twice, &[counting(&[2, 1, 1])]), "f32[2] 0 1");
    assert!(outcome(&twice, &[counting(&[2, 1, 2])]).starts_with("node "));
}

/// Doubles `x` while its sum is below 20, and stacks the counter and each earlier value.
fn doubling(limit: &str, condition: &str) -> Model {
    let step = body("i, c, v").node("Add", "v, v", "next", []).node("ReduceSum", "next", "sum", []);
    let step = step.node("Less", "sum, most", "again", []).output("again, next, i, v");
    let model = Model::new(17).input("limit", I64, "").input("go", Bool, "").input("x", F32, "n");
    let inputs = format!("{limit}, {condition}, x");
    model.weight("most", &floats(&[20.0])).node("Loop", &inputs, "y, is, vs", [graph("body", step)]).output("y, is, vs")
}

#[test]
fn a_loop_ends_by_its_count_or_by_its_condition() {
    let with = |model: &Model, limit, go| outcome(model, &[number(limit), flag(go), floats(&[1.0, 2.0])]);
    let (none, all) = ("f32[2] 1 2; i64[0]; f32[0, 2]", "f32[2] 8 16; i64[3] 0 1 2; f32[3, 2] 1 2 2 4 4 8");
    let both = doubling("limit", "go");
    assert_eq!(with(&both, 1, true), "f32[2] 2 4; i64[1] 0; f32[1, 2] 1 2");
    assert_eq!(with(&both, i64::MAX, true), all);
    assert_eq!([with(&both, 0, true), with(&both, -3, true), with(&both, 5, false)], [none; 3]);
    assert_eq!([with(&doubling("", "go"), 0, true), with(&doubling("limit", ""), 9, false)], [all; 2]);
}

fn looping(step: Model, initial: &str, results: &str) -> Model {
    let model = Model::new(17).input("limit", I64, "").input("x", F32, "n");
    model.node("Loop", &format!("limit, {initial}"), results, [graph("body", step)]).output(results)
}

#[test]
fn carried_values_may_change_size_but_stacked_ones_may_not() {
    let step = body("i, c, v").node("Neg", "v", "minus", []).node("Concat", "minus, v", "next", [int("axis", 0)]);
    let with = |model: Model, limit| outcome(&model, &[number(limit), floats(&[1.0])]);
    assert_eq!(with(looping(step.clone().output("c, next"), ", x", "y"), 2), "f32[4] 1 -1 -1 1");
    let stacking = looping(step.output("c, next, next"), ", x", "y, all");
    assert_eq!(with(stacking.clone(), 1), "f32[2] -1 1; f32[1, 2] -1 1");
    expect![[r#"node "y" (Loop, opset 17): cannot stack the results of two iterations: the sizes must be equal, but they are 2 and 4"#]].assert_eq(&with(stacking, 2));
}

#[test]
fn an_inner_loop_may_count_to_the_outer_counter() {
    let inner = body("j, d, u").node("Add", "u, x", "more", []).output("d, more");
    let outer = body("i, c, v").node("Loop", "i, , v", "next", [graph("body", inner)]).output("c, next, next");
    let model = looping(outer, ", x", "y, all");
    assert_eq!(outcome(&model, &[number(4), floats(&[1.0])]), "f32[1] 7; f32[4, 1] 1 2 4 7");
}

fn running_sum(mut attributes: Vec<AttributeProto>) -> Vec<AttributeProto> {
    let step = body("total, item").node("Add", "total, item", "next", []).output("next, next");
    attributes.extend([graph("body", step), int("num_scan_inputs", 1)]);
    attributes
}

#[test]
fn scan_walks_any_axis_in_either_direction() {
    let scan =
        |attributes, x: Tensor| op("Scan", 16, running_sum(attributes)).on(floats(&[10.0, 20.0])).on(x).outputs(2);
    scan(vec![], counting(&[3, 2])).gives("f32[2] 16 29; f32[3, 2] 10 21 12 24 16 29");
    assert_eq!(scan(vec![], counting(&[0, 2])).fixed(), "f32[2] 10 20; f32[0, 2]");
    let across = vec![ints("scan_input_axes", &[-1]), ints("scan_input_directions", &[1])];
    scan(across, counting(&[2, 3])).gives("f32[2] 13 32; f32[3, 2] 12 25 13 29 13 32");
    let back = vec![ints("scan_output_axes", &[1]), ints("scan_output_directions", &[1])];
    scan(back, counting(&[3, 2])).gives("f32[2] 16 29; f32[2, 3] 16 12 10 29 24 21");
}

#[test]
fn scan_in_opset_8_has_a_batch_and_lengths() {
    let scan = |direction| op("Scan", 8, running_sum(vec![ints("directions", &[direction])])).outputs(2);
    let data = |case: crate::Case| case.on(floats(&[10.0, 20.0])).on(f32s(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    data(scan(0).omit()).gives("f32[2] 16 35; f32[2, 3] 11 13 16 24 29 35");
    data(scan(1).on(list(&[2, 0]))).gives("f32[2] 13 20; f32[2, 3] 12 13 0 0 0 0");
    expect![[r#"node "y0" (Scan, opset 8): the inputs are shorter than a sequence's length: found 3, but at least 4 is needed"#]].assert_eq(&data(scan(0).on(list(&[4, 0]))).fixed());
}

#[test]
fn wrong_control_flow_is_named() {
    let choice = |condition: &str, then: Model| {
        let model = Model::new(17).input("x", F32, "2").input("c", Bool, "");
        model.node("If", condition, "y", branches(then, giving("Neg", "x"))).output("y")
    };
    let scan = |attributes| op("Scan", 16, running_sum(attributes)).on(floats(&[0.0])).on(floats(&[0.0])).model;
    let models = [
        choice("x", giving("Neg", "x")),
        choice("c", body("").output("x, x")),
        choice("c", giving("Size", "x")),
        choice("c", giving("SequenceConstruct", "x")),
        choice("c", giving("Neg", "nothing")),
        choice("c", giving("Frobnicate", "x")),
        looping(body("i, c, v").output("c"), ", x", "y"),
        looping(body("i, c").output("c, x"), ", x", "y"),
        looping(body("i, c, v").output("c, i"), ", x", "y"),
        looping(body("i, c, v").output("v, v"), ", x", "y"),
        scan(vec![ints("scan_input_axes", &[1])]),
        scan(vec![ints("scan_input_directions", &[2])]),
        scan(vec![ints("scan_output_axes", &[0, 0])]),
    ];
    expect![[r#"
        node "y" (If, opset 17): a condition must be a bool, but it is f32[2]
        node "y" (If, opset 17): one branch gives 2 values, and the other 1
        node "y" (If, opset 17): the branches give i64[] and f32[2], but a rank and type are fixed; fix it with --const c=FILE
        node "y" (If, opset 17): a value is both a tensor and a sequence
        node "y" (If, opset 17): no input, initializer or node gives "nothing"
        the model uses unsupported operators:
          Frobnicate (opset 17), not implemented: node "given"
        node "y" (Loop, opset 17): "body" must give a condition and 1 carried values
        node "y" (Loop, opset 17): "body" must have 3 inputs, but it has 2
        node "y" (Loop, opset 17): the body turns f32[n] into i64[], but a rank and type are fixed
        node "y" (Loop, opset 17): a condition must be a bool, but it is f32[n]
        node "y0" (Scan, opset 16): there is no axis 1 at rank 1
        node "y0" (Scan, opset 16): "scan_input_directions" must hold 0 and 1, but it is [2]
        node "y0" (Scan, opset 16): "scan_output_axes" must have length 1, but it is [0, 0]"#]].assert_eq(&models.each_ref().map(refusal).join("\n"));
}
