//! Sequences and optionals inside a graph.

use expect_test::expect;
use wootz_graph::DType::{Bool, F32, I64};
use wootz_graph::{Carry, Op, Tensor};
use wootz_onnx::ImportOptions;
use wootz_onnx::testing::{AttributeProto, Model, graph, int, value};

use crate::control::{body, branches, flag, giving, number, outcome};
use crate::{counting, floats, list, refusal, run};

/// The outcome, which must be the same with every input dynamic, every shape fixed, and every integer known too.
#[track_caller]
fn however_known(model: &Model, inputs: &[Tensor]) -> String {
    let named = || model.graph.input.iter().map(|input| input.name.clone()).zip(inputs.iter().cloned());
    let shapes = named().map(|(name, x)| (name, x.shape().to_vec())).collect();
    let mut options = ImportOptions { shapes, ..ImportOptions::default() };
    let dynamic = outcome(model, inputs);
    assert_eq!(run(&model.import_with(&options).unwrap(), inputs), dynamic, "with fixed shapes");
    options.constants = named().filter(|(_, x)| x.dtype() != F32).collect();
    let rest: Vec<Tensor> = inputs.iter().filter(|x| x.dtype() == F32).cloned().collect();
    assert_eq!(run(&model.import_with(&options).unwrap(), &rest), dynamic, "with known integers");
    dynamic
}

fn joined(model: Model, sequence: &str, axis: i64) -> Model {
    model.node("ConcatFromSequence", sequence, "joined", [int("axis", axis)]).output("joined")
}

/// The sequence `s` of `a` and `b`, and a position `p`.
fn pair() -> Model {
    let model = Model::new(17).input("a", F32, "n").input("b", F32, "m").input("p", I64, "");
    model.node("SequenceConstruct", "a, b", "s", [])
}

#[test]
fn positions_count_from_either_end_and_are_checked() {
    let inputs = |position| [floats(&[1.0]), floats(&[2.0, 3.0]), number(position)];
    let at = pair().node("SequenceAt", "s, p", "y", []).output("y");
    let insert = joined(pair().weight("w", &floats(&[9.0])).node("SequenceInsert", "s, w, p", "t", []), "t", 0);
    let erase = joined(pair().node("SequenceErase", "s, p", "t", []), "t", 0);
    for (model, positions, expected) in [
        (&at, &[0, -2][..], "f32[1] 1"),
        (&at, &[1, -1], "f32[2] 2 3"),
        (&insert, &[0, -2], "f32[4] 9 1 2 3"),
        (&insert, &[1, -1], "f32[4] 1 9 2 3"),
        (&insert, &[2], "f32[4] 1 2 3 9"),
        (&erase, &[0, -2], "f32[2] 2 3"),
        (&erase, &[1, -1], "f32[1] 1"),
    ] {
        positions.iter().for_each(|&position| assert_eq!(however_known(model, &inputs(position)), expected));
    }
    for (model, past) in [(&at, 2), (&insert, 3), (&erase, 2)] {
        for position in [past, -3, i64::MAX, i64::MIN] {
            assert!(outcome(model, &inputs(position)).contains("too few items for the position"), "{position}");
        }
    }
}

fn split(given: Option<&str>, attributes: impl IntoIterator<Item = AttributeProto>) -> Model {
    let model = Model::new(17).input("x", F32, "n, m");
    let model = given.into_iter().fold(model, |model, shape| model.input("split", I64, shape));
    let model = model.node("SplitToSequence", if given.is_some() { "x, split" } else { "x" }, "s", attributes);
    let model = model.node("SequenceLength", "s", "count", []).weight("last", &number(-1));
    model.node("SequenceAt", "s, last", "y", []).output("count, y")
}

#[test]
fn a_tensor_splits_into_slices_chunks_or_given_lengths() {
    let (x, across) = (counting(&[2, 3]), || int("axis", -1));
    let stacked = split(None, [across(), int("keepdims", 0)]);
    let stacked = stacked.node("ConcatFromSequence", "s", "z", [int("axis", -2), int("new_axis", 1)]).output("z");
    assert_eq!(however_known(&stacked, std::slice::from_ref(&x)), "i64[] 3; f32[2] 2 5; f32[3, 2] 0 3 1 4 2 5");
    let kept = joined(split(None, []), "s", 1);
    assert_eq!(however_known(&kept, std::slice::from_ref(&x)), "i64[] 2; f32[1, 3] 3 4 5; f32[1, 6] 0 1 2 3 4 5");
    let (chunks, given) = (joined(split(Some(""), [across()]), "s", 1), joined(split(Some("k"), [across()]), "s", 1));
    assert_eq!(however_known(&chunks, &[x.clone(), number(2)]), "i64[] 2; f32[2, 1] 2 5; f32[2, 3] 0 1 2 3 4 5");
    let expected = "i64[] 4; f32[2, 2] 1 2 4 5; f32[2, 3] 0 1 2 3 4 5";
    assert_eq!(however_known(&given, &[x.clone(), list(&[0, 1, 0, 2])]), expected);
    let failures = [
        outcome(&chunks, &[x.clone(), number(0)]),
        outcome(&given, &[x.clone(), list(&[1, 1])]),
        outcome(&given, &[x.clone(), list(&[4, -1])]),
        outcome(&joined(split(Some(""), [across()]), "s", 0), &[x, number(2)]),
    ];
    expect![[r#"
        node "s" (SplitToSequence, opset 17): cannot split axis 1 of f32[n, m] into pieces of that length: found 0, but at least 1 is needed
        node "s" (SplitToSequence, opset 17): cannot split axis 1 of f32[n, m]: the lengths must not be negative, and must add up to its size
        node "s" (SplitToSequence, opset 17): cannot split axis 1 of f32[n, m]: the lengths must not be negative, and must add up to its size
        node "joined" (ConcatFromSequence, opset 17): cannot join items that differ along axis 1: the sizes must be equal, but they are 2 and 1"#]].assert_eq(&failures.join("\n"));
}

#[test]
fn pieces_of_one_repeated_length_keep_it_as_torch_needs_for_repeat_interleave() {
    let model = Model::new(17).input("sizes", I64, "n").input("p", I64, "").node("Shape", "sizes", "count", []);
    let model = model.node("ConstantOfShape", "count", "ones", [value(&list(&[1]))]);
    let model = model.node("SplitToSequence", "sizes, ones", "s", []).node("SequenceAt", "s, p", "shape", []);
    let model = model.node("ConstantOfShape", "shape", "y", []).output("y");
    assert_eq!(outcome(&model, &[list(&[5, 2]), number(1)]), "f32[2] 0 0");
}

/// A loop that runs `step` on a sequence that starts empty, and leaves it in `s`.
fn growing(step: Model) -> Model {
    let model = Model::new(17).input("limit", I64, "").input("x", F32, "n").node("SequenceEmpty", "", "none", []);
    model.node("Loop", "limit, , none", "s", [graph("body", step)])
}

#[test]
fn a_sequence_grows_in_place_in_a_loop() {
    let step = body("i, c, items").node("CastLike", "i, x", "factor", []).node("Mul", "x, factor", "item", []);
    let step = step.node("SequenceInsert", "items, item", "more", []).node("SequenceInsert", "more, x", "next", []);
    let model = growing(step.output("c, next"));
    let model = model.node("ConcatFromSequence", "s", "y", [int("axis", 1), int("new_axis", 1)]).output("y");
    assert_eq!(however_known(&model, &[number(2), floats(&[2.0, 3.0])]), "f32[2, 4] 0 2 2 2 0 3 3 3");
    assert!(outcome(&model, &[number(0), floats(&[2.0])]).contains("the sequence has too few items"));
    let graph = model.import().unwrap();
    assert!(graph.type_text(&graph[graph.outputs[0].value].ty).starts_with("f32[n, "));
    let loops =
        graph.nodes.iter().filter_map(|node| if let Op::Loop(it) = &node.op { Some(&it.carries) } else { None });
    assert_eq!(Vec::from_iter(loops), [&[Carry::Append; 2]]);
}

#[test]
fn a_loop_may_read_the_items_that_it_has_added() {
    let longer = body("").node("SequenceAt", "items, last", "old", []).node("Neg", "old", "minus", []);
    let longer = longer.node("Concat", "minus, x", "new", [int("axis", 0)]).output("new");
    let step = body("i, c, items").weight("last", &number(-1)).node("CastLike", "i, c", "is_later", []);
    let step = step.node("If", "is_later", "item", branches(longer, body("").output("x")));
    let model = joined(growing(step.node("SequenceInsert", "items, item", "next", []).output("c, next")), "s", 0);
    assert_eq!(however_known(&model, &[number(3), floats(&[2.0])]), "f32[6] 2 -2 2 2 -2 2");
}

#[test]
fn branches_may_give_sequences_of_different_lengths() {
    let choice = branches(giving("SequenceErase", "s"), giving("SequenceInsert", "s, a"));
    let model = joined(pair().input("c", Bool, "").node("If", "c", "t", choice), "t", 0);
    let with = |c| however_known(&model, &[floats(&[1.0]), floats(&[2.0, 3.0]), number(0), flag(c)]);
    assert_eq!([with(true), with(false)], ["f32[1] 1", "f32[4] 1 2 3 1"]);
}

#[test]
fn a_map_takes_sequences_item_by_item_and_tensors_whole() {
    let each = body("a, b, whole").node("Mul", "a, b", "product", []).node("Add", "product, whole", "sum", []);
    let model = Model::new(17).input("x", F32, "n").input("lengths", I64, "k").weight("w", &floats(&[10.0]));
    let model = model.node("SplitToSequence", "x, lengths", "s", []);
    let model = joined(model.node("SequenceMap", "s, s, w", "t", [graph("body", each.output("sum"))]), "t", 0);
    assert_eq!(however_known(&model, &[counting(&[4]), list(&[3, 0, 1])]), "f32[4] 10 11 14 19");
}

#[test]
fn an_optional_may_be_present_in_one_branch_alone() {
    let model = pair().input("c", Bool, "");
    let with = |model: &Model, c| outcome(model, &[floats(&[1.0]), floats(&[2.0]), number(0), flag(c)]);
    let maybe =
        |content| model.clone().node("If", "c", "o", branches(giving("Optional", ""), giving("Optional", content)));
    let has = maybe("a").node("OptionalHasElement", "o", "y", []).output("y");
    assert_eq!([with(&has, true), with(&has, false)], ["bool[] 0", "bool[] 1"]);
    let tensor = maybe("b").node("OptionalGetElement", "o", "y", []).output("y");
    let sequence = joined(maybe("s").node("OptionalGetElement", "o", "t", []), "t", 0);
    assert_eq!([with(&tensor, false), with(&sequence, false)], ["f32[1] 2", "f32[2] 1 2"]);
    assert!([tensor, sequence].iter().all(|model| with(model, true).contains("the optional has no value")));
}

#[test]
fn a_loop_may_fill_an_optional_that_starts_absent() {
    let step = body("i, c, o").node("OptionalHasElement", "o", "has", []);
    let step = step.node("If", "has", "v", branches(giving("OptionalGetElement", "o"), body("").output("x")));
    let step = step.node("Add", "v, v", "next", []).output("c, next");
    let model = Model::new(17).input("limit", I64, "").input("x", F32, "n").node("Optional", "", "none", []);
    let model = model.node("Loop", "limit, , none", "y", [graph("body", step)]).output("y");
    assert_eq!(however_known(&model, &[number(3), floats(&[1.0, 2.0])]), "f32[2] 8 16");
    assert!(outcome(&model, &[number(0), floats(&[1.0])]).contains("the optional has no value"));
}

#[test]
fn wrong_uses_of_sequences_are_named() {
    let with = |op_type, inputs| pair().weight("w", &counting(&[])).node(op_type, inputs, "y", []).output("y");
    let models = [
        pair().output("s"),
        with("Relu", "s"),
        with("SequenceLength", "a"),
        with("SequenceAt", "s, w"),
        with("SequenceInsert", "s, p"),
        with("SequenceAt", "t, p").node("SequenceInsert", "s, w", "t", []),
        with("SequenceAt", "t, p").node("SequenceEmpty", "", "t", []),
        with("OptionalGetElement", "t").node("Optional", "", "t", []),
    ];
    expect![[r#"
        output "s": it must be a tensor, but it is a sequence
        node "y" (Relu, opset 17): input "s" must be a tensor, but it is a sequence
        node "y" (SequenceLength, opset 17): input 0 must be a sequence, but it is f32[n]
        node "y" (SequenceAt, opset 17): a position must be an integer, but it is f32[]
        node "y" (SequenceInsert, opset 17): a sequence of f32 cannot hold i64[]
        node "y" (SequenceAt, opset 17): a sequence holds f32 of rank 1 and f32 of rank 0, but where a length or a position is not known at compile time, its items must be alike
        node "y" (SequenceAt, opset 17): the sequence has too few items for the position: found 0, but at least 1 is needed
        node "y" (OptionalGetElement, opset 17): the optional has no value"#]].assert_eq(&models.each_ref().map(refusal).join("\n"));
}
