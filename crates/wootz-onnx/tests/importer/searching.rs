//! Searches, running totals, scatters, losses and determinants.

use wootz_graph::DType::{Bool, F32, I8, I32};
use wootz_graph::interpret;
use wootz_onnx::testing::{f32s, i64s, int, string, tensor};

use crate::{bools, counting, floats, list, op};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

#[test]
fn extremes_break_ties_as_asked_and_find_nan() {
    let x = f32s(&[3, 3], &[2.0, 1.0, 2.0, 5.0, NAN, NAN, -INFINITY, -INFINITY, -INFINITY]);
    op("ArgMax", 11, [int("axis", -1)]).on(x.clone()).gives("i64[3, 1] 0 1 0");
    op("ArgMax", 13, [int("axis", 1), int("select_last_index", 1)]).on(x.clone()).gives("i64[3, 1] 2 2 2");
    op("ArgMin", 13, [int("keepdims", 0)]).on(x).gives("i64[3] 2 1 1");
    assert!(op("ArgMax", 13, []).on(counting(&[0, 2])).dynamic().contains("cannot search axis 0"));
    op("Hardmax", 11, []).on(counting(&[1, 2, 2])).gives("f32[1, 2, 2] 0 0 0 1");
    op("Hardmax", 13, [int("axis", 1)]).on(counting(&[1, 2, 2])).gives("f32[1, 2, 2] 0 0 1 1");
}

#[test]
fn top_k_is_stable() {
    let x = floats(&[1.0, 3.0, 1.0, 3.0]);
    op("TopK", 9, [int("k", 1)]).on(x.clone()).outputs(2).gives("f32[1] 3; i64[1] 1");
    op("TopK", 11, []).on(x.clone()).on(list(&[3])).outputs(2).gives("f32[3] 3 3 1; i64[3] 1 3 0");
    op("TopK", 11, [int("largest", 0)]).on(x.clone()).with(list(&[2])).outputs(2).gives("f32[2] 1 1; i64[2] 0 2");
    assert!(op("TopK", 11, []).on(x).on(list(&[5])).dynamic().contains("found 4, but at least 5 is needed"));
}

#[test]
fn masks() {
    op("NonZero", 13, []).on(f32s(&[2, 3], &[0.0, NAN, -0.0, 4.0, 0.0, 1.0])).gives("i64[2, 3] 0 1 1 1 0 2");
    op("NonZero", 13, []).on(counting(&[2, 0])).gives("i64[2, 0]");
    op("NonZero", 13, []).on(f32s(&[], &[1.0])).gives("i64[0, 1]");
    op("Compress", 11, [int("axis", -1)]).on(counting(&[2, 3])).on(bools(&[0, 1])).gives("f32[2, 1] 1 4");
    op("Compress", 11, []).on(counting(&[1, 2])).on(bools(&[1, 1, 0])).gives("f32[2] 0 1");
    assert!(op("Compress", 11, []).on(counting(&[1])).on(bools(&[0, 1])).fixed().contains("out of range"));
}

#[test]
fn unique_values_and_slices() {
    let unique = |attributes: &[_], x| op("Unique", 11, attributes.to_vec()).on(x).outputs(4);
    let x = floats(&[NAN, 2.0, 1.0, NAN, 2.0]);
    unique(&[], x.clone()).gives("f32[3] 1 2 NaN; i64[3] 2 1 0; i64[5] 2 1 0 2 1; i64[3] 1 2 2");
    unique(&[int("sorted", 0)], x).gives("f32[3] NaN 2 1; i64[3] 0 1 2; i64[5] 0 1 2 0 1; i64[3] 2 2 1");
    let columns = unique(&[int("axis", 1)], i64s(&[2, 4], &[2, 1, 2, 1, 0, 9, 0, 3]));
    columns.gives("i64[2, 3] 1 1 2 3 9 0; i64[3] 3 1 0; i64[4] 2 1 2 0; i64[3] 1 1 2");
    unique(&[], floats(&[])).gives("f32[0]; i64[0]; i64[0]; i64[0]");
}

#[test]
fn a_suppressed_box_suppresses_no_other() {
    // Each box overlaps its neighbours by a third.
    let boxes = f32s(&[1, 3, 4], &[0.0, 0.0, 1.0, 2.0, 1.0, 3.0, 0.0, 1.0, 0.0, 2.0, 1.0, 4.0]);
    let case = op("NonMaxSuppression", 11, []).on(boxes).on(f32s(&[1, 2, 3], &[0.9, 0.8, 0.7, 0.1, 0.5, 0.2]));
    let with = |most, overlap| case.clone().on(list(&[most])).on(floats(&[overlap]));
    case.gives("i64[0, 3]");
    with(i64::MAX, 0.3).gives("i64[3, 3] 0 0 0 0 0 2 0 1 1");
    with(2, 0.4).gives("i64[4, 3] 0 0 0 0 0 1 0 1 1 0 1 2");
    with(9, 0.4).on(floats(&[0.7])).gives("i64[2, 3] 0 0 0 0 0 1");
}

#[test]
fn running_totals() {
    let (x, last) = (f32s(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), i64s(&[], &[-1]));
    op("CumSum", 14, []).on(x.clone()).with(i64s(&[], &[0])).gives("f32[2, 3] 1 2 3 5 7 9");
    let backward = [int("reverse", 1), int("exclusive", 1)];
    op("CumSum", 14, backward.clone()).on(x.clone()).with(last.clone()).gives("f32[2, 3] 5 3 0 11 6 0");
    op("CumProd", 26, backward).on(x).with(last).gives("f32[2, 3] 6 3 1 30 6 1");
    let x = floats(&[-INFINITY, -INFINITY, -1000.0, 0.0, 0.0, 0.0, 1000.0, INFINITY, INFINITY, NAN]);
    op("LogCumSumExp", 29, []).on(x).gives("f32[10] -inf -inf -1000 0 0.6931 1.0986 1000 inf inf NaN");
}

#[test]
fn scatters() {
    let scatter = |reduction| op("ScatterElements", 29, [int("axis", 1), string("reduction", reduction)]);
    for (reduction, expected) in [("none", 7.0), ("add", 14.0), ("mul", 70.0), ("min", 2.0), ("mean", 4.6667)] {
        let case = scatter(reduction).on(counting(&[2, 3])).on(i64s(&[1, 2], &[2, -1]));
        case.on(f32s(&[1, 2], &[5.0, 7.0])).gives(&format!("f32[2, 3] 0 1 {expected} 3 4 5"));
    }
    let case = scatter("mean").on(tensor(I8, &[1, 2], [-128, 127])).on(i64s(&[1, 2], &[0, 1]));
    case.on(tensor(I8, &[1, 2], [-127, 126])).gives("i8[1, 2] -128 126");
    let case = scatter("add").on(tensor(Bool, &[1, 2], [1, 0])).on(i64s(&[1, 2], &[0, 1]));
    case.on(tensor(Bool, &[1, 2], [1, 1])).gives("bool[1, 2] 1 1");

    let nd = || op("ScatterND", 18, [string("reduction", "add")]).on(counting(&[2, 2]));
    nd().on(tensor(I32, &[2, 1], [-1, 1])).on(counting(&[2, 2])).gives("f32[2, 2] 0 1 4 7");
    nd().on(list(&[1, -2])).on(f32s(&[], &[7.0])).gives("f32[2, 2] 0 1 9 3");
    nd().on(i64s(&[1, 0], &[])).on(counting(&[1, 2, 2])).gives("f32[2, 2] 0 2 4 6");
    assert!(nd().on(list(&[0, 2])).on(f32s(&[], &[7.0])).dynamic().contains("out of range for an axis of size 2"));
}

#[test]
fn caches() {
    let write = |mode, starts: &[i64]| {
        let case = op("TensorScatter", 24, [int("axis", 1), string("mode", mode)]).on(counting(&[2, 3]));
        case.on(f32s(&[2, 2], &[6.0, 7.0, 8.0, 9.0])).on(list(starts))
    };
    write("linear", &[1, 0]).gives("f32[2, 3] 0 6 7 8 9 5");
    write("circular", &[5, -2]).gives("f32[2, 3] 7 1 6 3 8 9");
    for start in [-1, 2] {
        assert!(write("linear", &[0, start]).dynamic().ends_with("must keep the update inside the cache"));
    }
}

#[test]
fn reversed_sequences() {
    let reverse = |lengths: &[i64]| op("ReverseSequence", 10, []).on(counting(&[3, 2])).on(list(lengths));
    reverse(&[2, 3]).gives("f32[3, 2] 2 5 0 3 4 1");
    assert!(reverse(&[0, 4]).dynamic().ends_with("must be from 0 to the size of the time axis"));
}

#[test]
fn ones_among_zeros() {
    op("EyeLike", 9, [int("k", -1), int("dtype", 6)]).on(counting(&[3, 2])).gives("i32[3, 2] 0 0 1 0 0 1");
    let one_hot = |opset| op("OneHot", opset, []).on(floats(&[1.5, -2.0, 2.0])).on(floats(&[2.0])).on(list(&[5, 7]));
    one_hot(9).gives("i64[3, 2] 5 7 5 5 5 5");
    one_hot(11).gives("i64[3, 2] 5 7 7 5 5 5");
}

#[test]
fn determinants_pivot() {
    let matrices = [[0, 2, 1, 3, 0, 4, 5, 6, 0], [0, 1, 2, 0, 3, 4, 0, 5, 6], [0, 1, 0, 1, 0, 0, 0, 0, 2]];
    op("Det", 11, []).on(tensor(F32, &[3, 3, 3], matrices.concat())).gives("f32[3] 58 0 -2");
    op("Det", 11, []).on(counting(&[0, 0])).gives("f32[] 1");
}

#[test]
fn losses_leave_out_ignored_labels() {
    let loss = |reduction| {
        let case = op("NegativeLogLikelihoodLoss", 13, [int("ignore_index", 9), string("reduction", reduction)]);
        case.on(f32s(&[3, 2], &[-1.0, -2.0, NAN, NAN, -5.0, -6.0])).on(list(&[1, 9, 0])).on(floats(&[1.0, 3.0]))
    };
    loss("none").gives("f32[3] 6 0 5");
    loss("sum").gives("f32[] 11");
    loss("mean").gives("f32[] 2.75");
    let case = op("SoftmaxCrossEntropyLoss", 13, []).on(f32s(&[1, 2], &[500.0, 501.0])).on(list(&[0]));
    case.outputs(2).gives("f32[] 1.3133; f32[1, 2] -1.3133 -0.3133");
}

#[test]
fn a_confident_prediction_keeps_its_tiny_loss() {
    let case = op("SoftmaxCrossEntropyLoss", 13, []).on(f32s(&[1, 2], &[20.0, 0.0])).on(list(&[0]));
    let loss = interpret(&case.model.import().unwrap(), &case.feeds).unwrap()[0].get(0).to_f64();
    assert!((loss / (-20f64).exp() - 1.0).abs() < 1e-6, "{loss}");
}
