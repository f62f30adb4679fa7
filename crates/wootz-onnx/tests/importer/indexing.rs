//! Operators that move elements, and those that make them from sizes.

use wootz_graph::DType::{F32, I32, I64};
use wootz_graph::Tensor;
use wootz_onnx::testing::{self, Model, f32s, float, i64s, int, ints, string, tensor, to, value};

use crate::{Case, counting, floats, list, op, run, show};

#[test]
fn shapes_and_sizes() {
    op("Shape", 13, []).on(counting(&[2, 0, 3])).gives("i64[3] 2 0 3");
    op("Shape", 15, [int("start", -2), int("end", 9)]).on(counting(&[2, 1, 3])).gives("i64[2] 1 3");
    op("Shape", 15, [int("start", 2), int("end", 1)]).on(counting(&[2, 1, 3])).gives("i64[0]");
    op("Size", 13, []).on(counting(&[2, 3])).gives("i64[] 6");
}

#[test]
fn reshapes() {
    op("Reshape", 13, []).on(counting(&[2, 1, 2])).with(list(&[0, -1])).gives("f32[2, 2] 0 1 2 3");
    op("Reshape", 13, []).on(counting(&[0, 2, 3])).with(list(&[0, -1])).gives("f32[0, 6]");
    op("Reshape", 14, [int("allowzero", 1)]).on(counting(&[2, 0])).with(list(&[0, 5])).gives("f32[0, 5]");
    op("Reshape", 13, []).on(counting(&[1, 1])).with(list(&[])).gives("f32[] 0");
    op("Flatten", 13, [int("axis", 2)]).on(counting(&[2, 2])).gives("f32[4, 1] 0 1 2 3");
    op("Flatten", 13, [int("axis", -2)]).on(counting(&[2, 2])).gives("f32[1, 4] 0 1 2 3");
    op("Squeeze", 11, [ints("axes", &[-1])]).on(counting(&[1, 2, 1])).gives("f32[1, 2] 0 1");
    assert_eq!(op("Squeeze", 13, []).on(counting(&[1, 2, 1])).fixed(), "f32[2] 0 1");
    op("Unsqueeze", 11, [ints("axes", &[-1, 0])]).on(counting(&[2])).gives("f32[1, 2, 1] 0 1");
    op("Unsqueeze", 13, []).on(counting(&[2])).with(list(&[1])).gives("f32[2, 1] 0 1");
}

#[test]
fn rearrangements() {
    op("Transpose", 13, []).on(counting(&[2, 3])).gives("f32[3, 2] 0 3 1 4 2 5");
    op("Transpose", 13, [ints("perm", &[1, 2, 0])]).on(counting(&[2, 1, 3])).gives("f32[1, 3, 2] 0 3 1 4 2 5");
    let concat = op("Concat", 13, [int("axis", -1)]).on(counting(&[2, 1])).on(counting(&[2, 0]));
    concat.on(counting(&[2, 2])).gives("f32[2, 3] 0 0 1 1 2 3");
    op("Expand", 13, []).on(counting(&[2, 1])).with(list(&[1, 1, 2])).gives("f32[1, 2, 2] 0 0 1 1");
    op("Tile", 13, []).on(counting(&[1, 2])).with(list(&[2, 2])).gives("f32[2, 4] 0 1 0 1 0 1 0 1");
    op("Tile", 13, []).on(counting(&[0, 2])).with(list(&[2, 0])).gives("f32[0, 0]");
    op("Trilu", 14, []).on(counting(&[2, 3])).on(i64s(&[], &[1])).gives("f32[2, 3] 0 1 2 0 0 5");
    op("Trilu", 14, [int("upper", 0)]).on(counting(&[2, 3])).gives("f32[2, 3] 0 0 0 3 4 0");
}

#[test]
fn splits() {
    op("Split", 11, [ints("split", &[1, 0, 2])]).on(counting(&[3])).outputs(3).gives("f32[1] 0; f32[0]; f32[2] 1 2");
    op("Split", 13, [int("axis", 1)]).on(counting(&[2, 2])).outputs(2).gives("f32[2, 1] 0 2; f32[2, 1] 1 3");
    op("Split", 18, [int("num_outputs", 2)]).on(counting(&[3])).outputs(2).gives("f32[2] 0 1; f32[1] 2");
}

/// What the specification's text selects, in integers that cannot wrap.
fn sliced(size: usize, bounds: [i64; 3]) -> String {
    let (size, [start, end, step]) = (size as i128, bounds.map(i128::from));
    let [start, end] = [start, end].map(|bound| if bound < 0 { bound + size } else { bound });
    let (start, end) = match step > 0 {
        true => (start.clamp(0, size), end.clamp(0, size)),
        false => (start.max(0).min(size - 1), end.clamp(-1, size - 1)),
    };
    let picks = (0..).map(|k| start + k * step).take_while(|&at| if step > 0 { at < end } else { at > end });
    show(&floats(&picks.map(|at| at as f32).collect::<Vec<_>>()))
}

#[test]
fn slice_clamps_constant_bounds_as_specified() {
    let bounds = [i64::MIN, -i64::MAX, i32::MIN.into(), -5, -1, 0, 2, i32::MAX.into(), i64::MAX];
    for (start, end) in bounds.into_iter().flat_map(|start| bounds.map(|end| (start, end))) {
        for step in [i64::MIN, -2, -1, 1, 3, i64::MAX] {
            for size in [0, 1, 4] {
                let case = op("Slice", 13, []).on(counting(&[size])).with(list(&[start])).with(list(&[end]));
                case.omit().with(list(&[step])).gives(&sliced(size, [start, end, step]));
            }
        }
    }
    let attributes = [ints("starts", &[1]), ints("ends", &[99]), ints("axes", &[1])];
    op("Slice", 9, attributes).on(counting(&[2, 3])).gives("f32[2, 2] 1 2 4 5");
}

#[test]
fn slice_clamps_symbolic_bounds_of_either_sign() {
    for step in [-2, 1] {
        let mut model = Model::new(17).input("x", F32, "n").weight("four", &list(&[4])).weight("step", &list(&[step]));
        for bound in ["start", "end"] {
            let [input, size] = ["input", "size"].map(|role| format!("{bound}_{role}"));
            model = model.input(&input, F32, bound).node("Shape", &input, &size, []);
            model = model.node("Sub", &format!("{size}, four"), bound, []);
        }
        let graph = model.node("Slice", "x, start, end, , step", "y", []).output("y").import().unwrap();
        for sizes in (0..4 * 81).map(|k| [k / 81, k / 9 % 9, k % 9]) {
            let expected = sliced(sizes[0], [sizes[1] as i64 - 4, sizes[2] as i64 - 4, step]);
            assert_eq!(run(&graph, &sizes.map(|size| counting(&[size]))), expected, "{sizes:?}");
        }
    }
}

#[test]
fn slices_have_the_simplest_sizes() {
    let model = Model::new(17).input("x", F32, "sequence").weight("table", &counting(&[512]));
    let model = model.weight("zero", &list(&[0])).weight("far", &list(&[i32::MAX.into()])).node("Shape", "x", "n", []);
    let model = model.node("Slice", "table, zero, n", "capped", []).node("Slice", "x, zero, far", "whole", []);
    let graph = model.output("capped, whole").import().unwrap();
    let types: Vec<String> = graph.outputs.iter().map(|output| graph.type_text(&graph[output.value].ty)).collect();
    assert_eq!(types, ["f32[min(512, sequence)]", "f32[sequence]"]);
}

#[test]
fn gathers() {
    let x = counting(&[2, 3]);
    op("Gather", 13, [int("axis", 1)]).on(x.clone()).on(tensor(I32, &[1, 2], [-1, 0])).gives("f32[2, 1, 2] 2 0 5 3");
    op("Gather", 13, []).on(x.clone()).with(i64s(&[], &[-1])).gives("f32[3] 3 4 5");
    op("Gather", 13, []).on(x.clone()).on(list(&[])).gives("f32[0, 3]");
    op("GatherElements", 13, []).on(x.clone()).on(i64s(&[1, 2], &[-1, 0])).gives("f32[1, 2] 3 1");
    op("GatherND", 13, []).on(x.clone()).with(i64s(&[2, 2], &[1, -1, 0, 1])).gives("f32[2] 5 1");
    op("GatherND", 13, []).on(x.clone()).with(i64s(&[1, 1], &[1])).gives("f32[1, 3] 3 4 5");
    op("GatherND", 13, [int("batch_dims", 1)]).on(x).with(i64s(&[2, 1], &[2, 0])).gives("f32[2] 2 3");
}

#[test]
fn pads() {
    let x = floats(&[1.0, 2.0, 3.0]);
    for (mode, pads, expected) in [
        ("constant", [2, -1], "f32[4] 0 0 1 2"),
        ("constant", [-1, -1], "f32[1] 2"),
        ("edge", [2, 1], "f32[6] 1 1 1 2 3 3"),
        ("reflect", [5, 1], "f32[9] 2 1 2 3 2 1 2 3 2"),
        ("reflect", [-2, 2], "f32[3] 3 3 3"),
        ("wrap", [4, 1], "f32[8] 3 1 2 3 1 2 3 1"),
        ("wrap", [1, -1], "f32[3] 2 1 2"),
    ] {
        op("Pad", 19, [string("mode", mode)]).on(x.clone()).with(list(&pads)).gives(expected);
        op("Pad", 19, [string("mode", mode)]).on(x.clone()).on(list(&pads)).gives(expected);
    }
    op("Pad", 10, [ints("pads", &[0, 1]), float("value", 7.0)]).on(x).gives("f32[4] 1 2 3 7");
    let case = op("Pad", 18, []).on(counting(&[2, 1])).with(list(&[1, 0])).on(f32s(&[], &[9.0]));
    case.with(list(&[-1])).gives("f32[2, 2] 9 0 9 1");
}

#[test]
fn constants() {
    op("Constant", 13, [value(&counting(&[1, 2]))]).gives("f32[1, 2] 0 1");
    op("Constant", 13, [int("value_int", -3)]).gives("i64[] -3");
    op("Constant", 13, [ints("value_ints", &[4, 5])]).gives("i64[2] 4 5");
    op("Constant", 13, [float("value_float", 0.5)]).gives("f32[] 0.5");
    op("Constant", 13, [testing::floats("value_floats", &[])]).gives("f32[0]");
    op("ConstantOfShape", 9, []).with(list(&[])).gives("f32[] 0");
    op("ConstantOfShape", 9, [value(&list(&[7]))]).with(list(&[1, 2])).gives("i64[1, 2] 7 7");
    let [start, limit, step] = [1.0, 0.1, -0.25].map(|value| f32s(&[], &[value]));
    op("Range", 11, []).with(start).with(limit).with(step).gives("f32[4] 1 0.75 0.5 0.25");
}

#[test]
fn range_follows_a_dynamic_size() {
    for dtype in [I64, I32, F32] {
        let model = Model::new(17).input("x", F32, "n").node("Size", "x", "size", []);
        let model = model.weight("one", &tensor(dtype, &[], [1])).weight("back", &tensor(dtype, &[], [-2]));
        let model = model.node("Cast", "size", "n", [to(dtype)]).node("Range", "one, n, one", "up", []);
        let graph = model.node("Range", "n, one, back", "down", []).output("up, down").import().unwrap();
        assert_eq!(run(&graph, &[counting(&[4])]), format!("{dtype}[3] 1 2 3; {dtype}[2] 4 2"));
        assert_eq!(run(&graph, &[counting(&[0])]), format!("{dtype}[0]; {dtype}[0]"));
    }
}

#[test]
fn shape_arithmetic_vanishes() {
    let model = Model::new(11).input("x", F32, "batch, sequence, 2").node("Shape", "x", "shape", []);
    let model = model.weight("one", &i64s(&[], &[1])).weight("free", &list(&[-1])).weight("two", &list(&[2]));
    let model = model.node("Gather", "shape, one", "size", []).node("Unsqueeze", "size", "sizes", [ints("axes", &[0])]);
    let model = model.node("Concat", "free, two, sizes", "target", [int("axis", 0)]);
    let graph = model.node("Reshape", "x, target", "y", []).output("y").import().unwrap();
    assert_eq!(graph.type_text(&graph[graph.outputs[0].value].ty), "f32[batch, 2, sequence]");
    assert_eq!(run(&graph, &[counting(&[2, 1, 2])]), "f32[2, 2, 1] 0 1 2 3");
    // The specification's answer is f32[0, 2, 2].
    assert!(run(&graph, &[counting(&[3, 0, 2])]).contains("a size of 0 is ambiguous"));
    assert_eq!(run(&graph, &[counting(&[0, 3, 2])]), "f32[0, 2, 3]");
}

#[test]
fn a_dynamic_size_of_zero_is_literal_where_no_other_reading_fits() {
    let model = Model::new(13).input("x", F32, "a, b").input("like", F32, "c, d").node("Shape", "like", "shape", []);
    let graph = model.node("Reshape", "x, shape", "y", []).output("y").import().unwrap();
    let reshape = |from: [usize; 2], to: [usize; 2]| run(&graph, &[counting(&from), counting(&to)]);
    assert_eq!(reshape([0, 3], [0, 5]), "f32[0, 5]");
    assert_eq!(reshape([3, 0], [0, 5]), "f32[0, 5]");
    assert!(reshape([3, 0], [0, 0]).contains("a size of 0 is ambiguous"));
}

#[test]
fn an_empty_attribute_squeezes_every_axis_and_an_empty_input_none() {
    assert_eq!(op("Squeeze", 11, [ints("axes", &[])]).on(counting(&[1, 2])).fixed(), "f32[2] 0 1");
    assert_eq!(op("Squeeze", 13, []).on(counting(&[1, 2])).with(list(&[])).fixed(), "f32[1, 2] 0 1");
}

#[test]
fn a_slice_knows_that_sizes_are_not_negative() {
    let model = Model::new(17).input("x", F32, "n").weight("crop", &list(&[0, -1])).weight("one", &list(&[1]));
    let model = model.node("Concat", "x, x", "twice", [int("axis", 0)]).node("Pad", "twice, crop", "odd", []);
    let model = model.node("Shape", "x", "n", []).node("Sub", "n, one", "start", []).node("Shape", "odd", "end", []);
    let graph = model.node("Slice", "odd, start, end", "y", []).output("y").import().unwrap();
    assert_eq!(graph.type_text(&graph[graph.outputs[0].value].ty), "f32[n]");
    assert_eq!(run(&graph, &[counting(&[3])]), "f32[3] 2 0 1");
    assert!(run(&graph, &[counting(&[0])]).contains("cannot pad"));
}

#[test]
fn sizes_stay_short_through_layers_that_each_double_their_formulas() {
    let model = Model::new(17).input("x0", F32, "n").weight("zero", &list(&[0])).weight("end", &list(&[i64::MAX]));
    let mut model = model.weight("three", &list(&[-3])).weight("two", &list(&[-2]));
    let mut expected = vec![0, 1, 2, 3];
    for layer in 0..30 {
        let [x, tail, head] = ["x", "tail", "head"].map(|name| format!("{name}{layer}"));
        model = model.node("Slice", &format!("{x}, three, end"), &tail, []);
        model = model.node("Slice", &format!("{x}, zero, two"), &head, []);
        model = model.node("Concat", &format!("{tail}, {head}"), &format!("x{}", layer + 1), [int("axis", 0)]);
        expected = [&expected[expected.len() - 3..], &expected[..expected.len() - 2]].concat();
    }
    let graph = model.output("x30").import().unwrap();
    assert!(graph.to_string().len() < 1 << 20);
    assert_eq!(run(&graph, &[counting(&[4])]), show(&tensor(F32, &[expected.len()], expected)));
}

#[test]
fn reshape_gives_data_its_special_meanings() {
    let reshape = |allow_zero, source: &[usize], shape: &[i64]| {
        op("Reshape", 14, [int("allowzero", allow_zero)]).on(counting(source)).on(list(shape)).fixed()
    };
    assert_eq!(reshape(0, &[2, 3], &[3, 2]), "f32[3, 2] 0 1 2 3 4 5");
    assert_eq!(reshape(0, &[2, 3], &[-1, 0, 2]), "f32[1, 3, 2] 0 1 2 3 4 5");
    assert_eq!(reshape(0, &[0, 3], &[-1, 1, 2]), "f32[0, 1, 2]");
    assert_eq!(reshape(1, &[2, 0], &[0, 5]), "f32[0, 5]");
    assert!(reshape(0, &[2, 3], &[-1, -1]).contains("ambiguous"));
    assert!(reshape(1, &[2, 0], &[0, -1]).contains("ambiguous"));
    assert!(reshape(0, &[2, 3], &[-2, 3]).contains("found -2, but at least -1 is needed"));
    assert!(reshape(0, &[0], &[0, 0]).contains("no axis 1 to copy"));
    assert!(reshape(0, &[2, 3], &[4, -1]).contains("they are 6 and 4"));

    let model = Model::new(17).input("x", F32, "n, 3").input("rows", I64, "1").weight("free", &list(&[-1]));
    let model = model.node("Concat", "rows, free", "shape", [int("axis", 0)]).node("Reshape", "x, shape", "y", []);
    let graph = model.output("y").import().unwrap();
    assert_eq!(run(&graph, &[counting(&[2, 3]), list(&[0])]), "f32[2, 3] 0 1 2 3 4 5");
    assert_eq!(run(&graph, &[counting(&[2, 3]), list(&[6])]), "f32[6, 1] 0 1 2 3 4 5");
    assert!(run(&graph, &[counting(&[2, 3]), list(&[-1])]).contains("found -1, but at least 0 is needed"));
}

#[test]
fn slice_clamps_bounds_and_steps_from_data() {
    let model = Model::new(17).input("x", F32, "n").input("start", I64, "1").input("end", I64, "1");
    let model = model.input("step", I64, "1").node("Slice", "x, start, end, , step", "y", []);
    let graph = model.output("y").import().unwrap();
    let slice = |size, [start, end, step]: [i64; 3]| {
        run(&graph, &[counting(&[size]), list(&[start]), list(&[end]), list(&[step])])
    };
    let bounds = [i64::MIN, -5, -1, 0, 2, 4, i64::MAX];
    for (start, end) in bounds.into_iter().flat_map(|start| bounds.map(|end| (start, end))) {
        for step in [i64::MIN, -2, -1, 1, 3, i64::MAX] {
            for size in [0, 4] {
                assert_eq!(slice(size, [start, end, step]), sliced(size, [start, end, step]), "{start} {end} {step}");
            }
        }
    }
    assert!(slice(4, [0, 2, 0]).contains("cannot move by a step of that length"));
}

#[test]
fn sizes_from_data() {
    assert_eq!(op("Expand", 13, []).on(counting(&[2, 1])).on(list(&[1, 2])).fixed(), "f32[2, 2] 0 0 1 1");
    assert_eq!(op("ConstantOfShape", 9, []).on(list(&[2, 1])).fixed(), "f32[2, 1] 0 0");
    assert!(op("ConstantOfShape", 9, []).on(list(&[-1])).fixed().contains("a size cannot be negative"));
    op("Tile", 13, []).on(counting(&[1, 2])).on(list(&[1, 2])).gives("f32[1, 4] 0 1 0 1");
    op("Split", 13, []).on(counting(&[3])).on(list(&[1, 2])).outputs(2).gives("f32[1] 0; f32[2] 1 2");
    assert!(op("Split", 13, []).on(counting(&[3])).on(list(&[2, 2])).outputs(2).fixed().contains("are 4 and 3"));
}

#[test]
fn ranges_from_data() {
    let range = |values: [Tensor; 3]| values.into_iter().fold(op("Range", 11, []), Case::on);
    let whole = |values: [i64; 3]| range(values.map(|value| i64s(&[], &[value])));
    whole([5, 0, -2]).gives("i64[3] 5 3 1");
    whole([5, 0, 2]).gives("i64[0]");
    whole([i64::MIN, i64::MAX, i64::MAX]).gives(&format!("i64[3] {} -1 {}", i64::MIN, i64::MAX - 1));
    assert!(whole([0, 1, 0]).fixed().ends_with("a range needs a step other than 0"));
    range([1.0, 0.1, -0.25].map(|value| f32s(&[], &[value]))).gives("f32[4] 1 0.75 0.5 0.25");
    assert!(range([0.0, f32::NAN, 1.0].map(|value| f32s(&[], &[value]))).fixed().contains("finite ends"));
}
