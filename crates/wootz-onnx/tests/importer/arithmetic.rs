//! Elementwise operators, reductions, normalisations and products, against values worked out from their formulas.

use wootz_graph::DType::{BF16, Bool, F16, F32, F64, I8, I32, U8};
use wootz_onnx::testing::{f32s, float, i64s, int, ints, string, tensor, to};

use crate::{bools, counting, floats, list, op};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

#[test]
fn functions_of_one_element() {
    for (name, expected) in [
        ("Abs", "1.5 0 2.5"),
        ("Neg", "1.5 0 -2.5"),
        ("Floor", "-2 0 2"),
        ("Ceil", "-1 0 3"),
        ("Round", "-2 0 2"),
        ("Sign", "-1 0 1"),
        ("Reciprocal", "-0.6667 inf 0.4"),
        ("Sqrt", "NaN 0 1.5811"),
        ("Exp", "0.2231 1 12.1825"),
        ("Log", "NaN -inf 0.9163"),
        ("Sin", "-0.9975 0 0.5985"),
        ("Cos", "0.0707 1 -0.8011"),
        ("Tanh", "-0.9051 0 0.9866"),
        ("Erf", "-0.9661 0 0.9996"),
        ("Relu", "0 0 2.5"),
        ("LeakyRelu", "-0.015 0 2.5"),
        ("Sigmoid", "0.1824 0.5 0.9241"),
        ("HardSigmoid", "0.2 0.5 1"),
        ("HardSwish", "-0.375 0 2.2917"),
        ("Gelu", "-0.1002 0 2.4845"),
        ("Identity", "-1.5 0 2.5"),
        ("Dropout", "-1.5 0 2.5"),
    ] {
        op(name, 22, []).on(floats(&[-1.5, 0.0, 2.5])).gives(&format!("f32[3] {expected}"));
        op(name, 22, []).on(floats(&[NAN])).gives("f32[1] NaN");
        op(name, 22, []).on(counting(&[2, 0])).gives("f32[2, 0]");
    }
    op("Gelu", 20, [string("approximate", "tanh")]).on(floats(&[-1.5, 2.5])).gives("f32[2] -0.1004 2.4849");
    op("Sigmoid", 13, []).on(floats(&[-INF, INF])).gives("f32[2] 0 1");
    op("Dropout", 13, []).on(floats(&[3.0])).outputs(2).gives("f32[1] 3; bool[1] 1");
    op("Dropout", 7, [float("ratio", 0.5)]).on(floats(&[3.0])).outputs(2).gives("f32[1] 3; f32[1] 1");
}

#[test]
fn functions_of_two_elements_broadcast() {
    for (name, expected) in [
        ("Add", "f32[2, 2] 3 5 6 8"),
        ("Sum", "f32[2, 2] 3 5 6 8"),
        ("Mean", "f32[2, 2] 1.5 2.5 3 4"),
        ("Sub", "f32[2, 2] -1 -3 2 0"),
        ("Mul", "f32[2, 2] 2 4 8 16"),
        ("Div", "f32[2, 2] 0.5 0.25 2 1"),
        ("Pow", "f32[2, 2] 1 1 16 256"),
        ("Min", "f32[2, 2] 1 1 2 4"),
        ("Max", "f32[2, 2] 2 4 4 4"),
        ("Equal", "bool[2, 2] 0 0 0 1"),
        ("Less", "bool[2, 2] 1 1 0 0"),
        ("LessOrEqual", "bool[2, 2] 1 1 0 1"),
        ("Greater", "bool[2, 2] 0 0 1 0"),
        ("GreaterOrEqual", "bool[2, 2] 0 0 1 1"),
    ] {
        op(name, 16, []).on(f32s(&[2, 1], &[1.0, 4.0])).on(floats(&[2.0, 4.0])).gives(expected);
    }
}

#[test]
fn logic_and_choices() {
    for (name, expected) in [("And", "0 0 0 1"), ("Or", "0 1 1 1"), ("Xor", "0 1 1 0")] {
        op(name, 7, []).on(bools(&[0, 0, 1, 1])).on(bools(&[0, 1, 0, 1])).gives(&format!("bool[4] {expected}"));
    }
    op("Not", 7, []).on(bools(&[0, 1])).gives("bool[2] 1 0");
    op("Where", 16, []).on(bools(&[1, 0])).on(list(&[5, 6])).on(list(&[9])).gives("i64[2] 5 9");
    let odd = floats(&[-INF, NAN, 1.0, INF]);
    op("IsNaN", 13, []).on(odd.clone()).gives("bool[4] 0 1 0 0");
    op("IsInf", 10, []).on(odd.clone()).gives("bool[4] 1 0 0 1");
    op("IsInf", 10, [int("detect_negative", 0)]).on(odd).gives("bool[4] 0 0 0 1");
    op("PRelu", 16, []).on(floats(&[-2.0, 3.0])).on(floats(&[0.5])).gives("f32[2] -1 3");
}

#[test]
fn integers_follow_their_own_rules() {
    let (x, y) = (list(&[-7, 7, -7, 6]), list(&[2, -2, -2, -3]));
    op("Div", 14, []).on(x.clone()).on(y.clone()).gives("i64[4] -3 -3 3 -2");
    op("Mod", 13, []).on(x.clone()).on(y.clone()).gives("i64[4] 1 -1 -1 0");
    op("Mod", 13, [int("fmod", 1)]).on(x).on(y).gives("i64[4] -1 1 -1 0");
    op("ReduceMean", 13, []).on(tensor(I32, &[2], [i32::MAX, i32::MAX - 2])).gives("i32[1] 2147483646");
    op("ReduceL2", 13, []).on(list(&[3, 4])).gives("i64[1] 5");
    op("Sign", 13, []).on(tensor(U8, &[2], [0, 200])).gives("u8[2] 0 1");
}

#[test]
fn powers_keep_the_type_of_the_base() {
    op("Pow", 15, []).on(list(&[3, -2])).on(tensor(U8, &[2], [39, 3])).gives("i64[2] 4052555153018976267 -8");
    op("Pow", 15, []).on(tensor(I32, &[1], [10])).on(floats(&[0.5])).gives("i32[1] 3");
    // As an f32, this odd exponent would be even.
    op("Pow", 15, []).on(floats(&[-1.0])).on(list(&[(1 << 24) + 1])).gives("f32[1] -1");
    op("Pow", 15, []).on(floats(&[-3.0])).with(f32s(&[], &[2.0])).gives("f32[1] 9");
    op("Pow", 15, []).on(floats(&[-3.0])).with(list(&[3])).gives("f32[1] -27");
    op("Pow", 15, []).on(floats(&[-3.0])).with(f32s(&[1, 1], &[2.0])).gives("f32[1, 1] 9");
}

#[test]
fn casts() {
    op("Cast", 13, [to(I8)]).on(list(&[200, -1])).gives("i8[2] -56 -1");
    op("Cast", 19, [to(Bool), int("saturate", 1)]).on(floats(&[0.0, 0.5])).gives("bool[2] 0 1");
    op("CastLike", 15, []).on(floats(&[-2.7])).on(list(&[])).gives("i64[1] -2");
}

#[test]
fn clip_takes_its_bounds_from_attributes_then_from_inputs() {
    let (x, bound) = (floats(&[-3.0, 1.0, 9.0]), |value| f32s(&[], &[value]));
    op("Clip", 10, [float("min", 0.0), float("max", 6.0)]).on(x.clone()).gives("f32[3] 0 1 6");
    op("Clip", 11, []).on(x.clone()).omit().on(bound(6.0)).gives("f32[3] -3 1 6");
    op("Clip", 13, []).on(x).with(bound(5.0)).with(bound(2.0)).gives("f32[3] 2 2 2");
}

#[test]
fn reductions_take_their_axes_from_an_attribute_then_from_an_input() {
    let x = f32s(&[2, 2], &[3.0, -4.0, 1.0, 2.0]);
    for (name, since, expected) in [
        ("ReduceSum", 13, "-1 3"),
        ("ReduceMean", 18, "-0.5 1.5"),
        ("ReduceProd", 18, "-12 2"),
        ("ReduceMin", 18, "-4 1"),
        ("ReduceMax", 18, "3 2"),
        ("ReduceL1", 18, "7 3"),
        ("ReduceL2", 18, "5 2.2361"),
        ("ReduceSumSquare", 18, "25 5"),
        ("ReduceLogSum", 18, "NaN 1.0986"),
        ("ReduceLogSumExp", 18, "3.0009 2.3133"),
    ] {
        op(name, since - 1, [ints("axes", &[-1])]).on(x.clone()).gives(&format!("f32[2, 1] {expected}"));
        op(name, since, [int("keepdims", 0)]).on(x.clone()).with(list(&[1])).gives(&format!("f32[2] {expected}"));
    }
    op("ReduceSum", 13, [int("keepdims", 0)]).on(x.clone()).with(list(&[])).gives("f32[] 2");
    op("ReduceSumSquare", 18, [int("noop_with_empty_axes", 1)]).on(x).gives("f32[2, 2] 9 16 1 4");
}

#[test]
fn reductions_of_nothing_and_of_extremes() {
    for (name, expected) in
        [("ReduceSum", "0"), ("ReduceProd", "1"), ("ReduceMax", "-inf"), ("ReduceLogSumExp", "-inf")]
    {
        op(name, 18, []).on(floats(&[])).gives(&format!("f32[1] {expected}"));
    }
    op("ReduceLogSumExp", 18, []).on(tensor(F64, &[2], [1000, 1000])).gives("f64[1] 1000.6931");
    op("ReduceLogSumExp", 18, []).on(floats(&[INF, 0.0])).gives("f32[1] inf");
    op("ReduceMin", 20, []).on(bools(&[1, 0])).gives("bool[1] 0");
}

#[test]
fn softmax_changes_meaning_at_opset_13() {
    let x = f32s(&[1, 2, 2], &[1000.0; 4]);
    op("Softmax", 12, []).on(x.clone()).gives("f32[1, 2, 2] 0.25 0.25 0.25 0.25");
    op("Softmax", 13, []).on(x.clone()).gives("f32[1, 2, 2] 0.5 0.5 0.5 0.5");
    op("LogSoftmax", 12, []).on(x).gives("f32[1, 2, 2] -1.3863 -1.3863 -1.3863 -1.3863");
    op("Softmax", 13, [int("axis", 0)]).on(counting(&[2, 2])).gives("f32[2, 2] 0.1192 0.1192 0.8808 0.8808");
}

#[test]
fn layer_normalization_centres_before_it_squares() {
    let case = op("LayerNormalization", 17, [float("epsilon", 0.0)]).on(f32s(&[1, 2], &[30000.0, 30004.0]));
    let case = case.on(floats(&[2.0, 3.0])).on(floats(&[10.0, 20.0])).outputs(3);
    case.gives("f32[1, 2] 8 23; f32[1, 1] 30002; f32[1, 1] 0.5");
}

#[test]
fn batch_normalization_works_by_channel() {
    let [scale, bias, mean, variance] = [[2.0, 1.0], [0.0, 10.0], [1.0, 2.0], [15.0, 3.0]].map(|pair| floats(&pair));
    let case = op("BatchNormalization", 15, [float("epsilon", 1.0), float("momentum", 0.9)]).on(counting(&[1, 2, 2]));
    case.on(scale).on(bias).on(mean).on(variance).gives("f32[1, 2, 2] -0.5 0 10 10.5");
}

#[test]
fn sixteen_bit_floats_do_not_overflow_or_round_on_the_way() {
    op("ReduceMean", 13, []).on(tensor(F16, &[2], [60000, 60000])).gives("f16[1] 60000");
    let [x, scale] = [[-300, 300], [1, 1]].map(|pair| tensor(F16, &[2], pair));
    op("LayerNormalization", 17, []).on(x).on(scale).gives("f16[2] -1 1");
    // In bf16, 256 + 1 is 256.
    let [x, y] = [[256, 1, 1], [1, 1, 1]].map(|values| tensor(BF16, &[3], values));
    op("MatMul", 13, []).on(x).on(y).gives("bf16[] 258");
}

#[test]
fn matmul_broadcasts_batches_and_promotes_vectors() {
    let product = |lhs: &[usize], rhs: &[usize]| op("MatMul", 13, []).on(counting(lhs)).on(counting(rhs));
    product(&[2, 3], &[3, 2]).gives("f32[2, 2] 10 13 28 40");
    product(&[3], &[3, 2]).gives("f32[2] 10 13");
    product(&[2, 3], &[3]).gives("f32[2] 5 14");
    product(&[2], &[2, 2, 1]).gives("f32[2, 1] 1 3");
    product(&[2, 1, 1, 2], &[3, 2, 1]).gives("f32[2, 3, 1, 1] 1 3 5 3 13 23");
    product(&[2, 0], &[0, 1]).gives("f32[2, 1] 0 0");
    product(&[0, 1, 2], &[1, 2, 3]).gives("f32[0, 1, 3]");
}

#[test]
fn gemm_transposes_scales_and_adds() {
    let attributes = [int("transA", 1), int("transB", 1), float("alpha", 2.0), float("beta", 0.5)];
    let case = op("Gemm", 13, attributes).on(counting(&[3, 2])).on(counting(&[1, 3]));
    case.on(f32s(&[2, 1], &[2.0, 4.0])).gives("f32[2, 1] 21 28");
    let one = tensor(F32, &[1, 1], [1]);
    op("Gemm", 13, [float("beta", 0.0)]).on(one.clone()).on(one).on(floats(&[NAN])).gives("f32[1, 1] 1");
    op("Gemm", 13, [float("alpha", 0.5)]).on(i64s(&[1, 1], &[3])).on(i64s(&[1, 1], &[4])).gives("i64[1, 1] 6");
    op("Gemm", 29, []).on(counting(&[2, 1, 2])).on(counting(&[2, 1])).gives("f32[2, 1, 1] 1 3");
}
