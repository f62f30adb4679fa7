//! Activations, powers, bit operations and conversions, against literal values and their defining formulas.

use wootz_graph::DType::{self, *};
use wootz_graph::{Scalar, Tensor, interpret};
use wootz_onnx::testing::{f32s, float, int, string, tensor, to};

use crate::{Case, counting, floats, list, op};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

fn values(case: &Case) -> Vec<f64> {
    interpret(&case.model.import().unwrap(), &case.feeds).unwrap()[0].iter().map(Scalar::to_f64).collect()
}

fn microsoft(op_type: &str) -> Case {
    let case = op(op_type, 17, []);
    Case { model: case.model.in_domain("com.microsoft"), ..case }
}

#[test]
fn functions_keep_their_relative_accuracy() {
    type Formula = fn(f64) -> f64;
    let functions: [(&str, Formula); 18] = [
        ("Expm1", f64::exp_m1),
        ("Log1p", f64::ln_1p),
        ("Tan", f64::tan),
        ("Asin", f64::asin),
        ("Acos", f64::acos),
        ("Atan", f64::atan),
        ("Sinh", f64::sinh),
        ("Cosh", f64::cosh),
        ("Asinh", f64::asinh),
        ("Acosh", f64::acosh),
        ("Atanh", f64::atanh),
        ("Elu", |x| x.max(0.0) + x.exp_m1().min(0.0)),
        ("Celu", |x| x.max(0.0) + x.exp_m1().min(0.0)),
        ("Selu", |x| 1.050_700_987 * (x.max(0.0) + 1.673_263_242 * x.exp_m1().min(0.0))),
        ("Softplus", |x| x.exp().ln_1p()),
        ("Softsign", |x| x / (1.0 + x.abs())),
        ("Mish", |x| x * x.exp().ln_1p().tanh()),
        ("Swish", |x| x / (1.0 + (-x).exp())),
    ];
    let inputs = [-60.0, -2.0, -0.5, -1e-9, 0.0, 1e-20, 0.75, 3.0, 80.0];
    for (name, formula) in functions {
        for (x, y) in inputs.into_iter().zip(values(&op(name, 29, []).on(floats(&inputs)))) {
            let wanted = formula(x.into());
            assert!((y - wanted).abs() <= 4e-7 * wanted.abs() || y.is_nan() && wanted.is_nan(), "{name}({x}) is {y}");
        }
        op(name, 29, []).on(floats(&[NAN])).gives("f32[1] NaN");
        op(name, 29, []).on(counting(&[2, 0])).gives("f32[2, 0]");
    }
    op("Softplus", 22, []).on(floats(&[-INF, 500.0, INF])).gives("f32[3] 0 500 inf");
    op("Mish", 22, []).on(floats(&[-500.0, 500.0, INF])).gives("f32[3] 0 500 inf");
}

#[test]
fn activations_follow_their_attributes() {
    let x = floats(&[-2.0, 0.5, 3.0]);
    for (case, expected) in [
        (op("Elu", 6, [float("alpha", 2.0)]), "-1.7293 0.5 3"),
        (op("Celu", 12, [float("alpha", 2.0)]), "-1.2642 0.5 3"),
        (op("Selu", 6, [float("alpha", 2.0), float("gamma", 3.0)]), "-5.188 1.5 9"),
        (op("Swish", 24, [float("alpha", 2.0)]), "-0.036 0.3655 2.9926"),
        (op("ThresholdedRelu", 10, [float("alpha", 0.5)]), "0 0 3"),
        (op("Shrink", 9, [float("bias", 0.25)]), "-1.75 0 2.75"),
        (microsoft("Gelu"), "-0.0455 0.3457 2.996"),
        (microsoft("FastGelu"), "-0.0454 0.3457 2.9964"),
        (microsoft("QuickGelu"), "-0.0643 0.3504 2.9819"),
    ] {
        case.on(x.clone()).gives(&format!("f32[3] {expected}"));
    }
    op("Shrink", 9, [float("bias", 1.5), float("lambd", 1.5)]).on(list(&[-4, 1, 2, 5])).gives("i64[4] -2 0 0 3");
    let (rows, bias) = (f32s(&[2, 1], &[-3.0, 2.0]), floats(&[1.0]));
    microsoft("BiasGelu").on(rows.clone()).on(bias.clone()).gives("f32[2, 1] -0.0455 2.996");
    microsoft("FastGelu").on(rows).on(bias).gives("f32[2, 1] -0.0454 2.9964");
}

#[test]
fn gated_units_do_not_broadcast() {
    let (gate, value) = (floats(&[-2.0, 3.0]), floats(&[10.0, -1.0]));
    op("SwiGLU", 28, []).on(gate.clone()).on(value.clone()).gives("f32[2] -2.3841 -2.8577");
    op("GeGLU", 29, [string("approximate", "tanh")]).on(gate.clone()).on(value).gives("f32[2] -0.454 -2.9964");
    let uneven = op("SwiGLU", 28, []).on(gate).on(floats(&[1.0]));
    assert!([uneven.fixed(), uneven.dynamic()].iter().all(|outcome| outcome.contains("must have one shape")));
}

#[test]
fn small_constant_powers_are_products_that_agree_with_pow() {
    let bases = [-INF, -3.0, -1e-30, -0.0, 0.0, 1e-20, 0.3, 1.0, 7.0, 1e20, INF, NAN];
    for exponent in (-64..=64).map(|halves| halves as f32 / 2.0) {
        let case = op("Pow", 15, []).on(floats(&bases)).with(f32s(&[], &[exponent]));
        assert!(!case.model.import().unwrap().to_string().to_lowercase().contains("pow"));
        for (x, y) in bases.into_iter().zip(values(&case)) {
            let wanted = f64::from(f64::from(x).powf(exponent.into()) as f32);
            let is_close = wanted.is_finite() && (y - wanted).abs() < 2e-7 * wanted.abs();
            assert!(
                is_close || y.to_bits() == wanted.to_bits() || y.is_nan() && wanted.is_nan(),
                "{x}^{exponent} is {y}"
            );
        }
    }
    op("Pow", 15, []).on(list(&[-3, 0])).with(list(&[31])).gives("i64[2] -617673396283947 0");
    op("Pow", 15, []).on(list(&[-3, 0])).with(list(&[0])).gives("i64[2] 1 1");
    op("Pow", 15, []).on(list(&[2, -1])).with(list(&[-1])).gives("i64[2] 0 -1");
    op("Pow", 15, []).on(floats(&[-1.0])).with(list(&[(1 << 24) + 1])).gives("f32[1] -1");
}

#[test]
fn bits_are_combined_and_shifted() {
    let (x, y) = (tensor(I8, &[4], [-100, -100, 100, 12]), tensor(I8, &[4], [2, 8, -1, 4]));
    for (case, expected) in [
        (op("BitwiseAnd", 18, []), "0 8 100 4"),
        (op("BitwiseOr", 18, []), "-98 -100 -1 12"),
        (op("BitwiseXor", 18, []), "-98 -108 -101 8"),
        (op("BitShift", 28, [string("direction", "LEFT")]), "112 0 0 -64"),
        (op("BitShift", 28, [string("direction", "RIGHT")]), "-25 -1 0 0"),
    ] {
        case.on(x.clone()).on(y.clone()).gives(&format!("i8[4] {expected}"));
    }
    op("BitwiseNot", 18, []).on(tensor(U8, &[2], [0, 5])).gives("u8[2] 255 250");
    op("BitShift", 28, []).on(x).on(y).gives(r#"node "y0" (BitShift, opset 28): attribute "direction" is missing"#);
    op("BitCast", 26, [to(I32)]).on(floats(&[1.0, -0.0])).gives("i32[2] 1065353216 -2147483648");
}

#[test]
fn casts_to_8_bit_floats_saturate_unless_told_not_to() {
    let x = floats(&[-INF, 17.0, 19.0, 1e6, NAN]);
    for (dtype, opset, saturate, expected) in [
        (F8E4M3FN, 19, 1, "-448 16 20 448 NaN"),
        (F8E4M3FN, 19, 0, "NaN 16 20 NaN NaN"),
        (F8E5M2, 19, 1, "-57344 16 20 57344 NaN"),
        (F8E5M2, 19, 0, "-inf 16 20 inf NaN"),
        (F8E4M3FNUZ, 23, 1, "NaN 16 20 240 NaN"),
        (F8E4M3FNUZ, 24, 1, "-240 16 20 240 NaN"),
        (F8E5M2FNUZ, 24, 0, "NaN 16 20 NaN NaN"),
    ] {
        op("Cast", opset, [to(dtype), int("saturate", saturate)])
            .on(x.clone())
            .gives(&format!("{dtype}[5] {expected}"));
    }
    for (mode, expected) in [("up", "2 4 4 4"), ("down", "2 2 2 2"), ("nearest", "2 2 4 4")] {
        let case = op("Cast", 24, [to(F8E8M0), string("round_mode", mode)]);
        case.on(floats(&[2.0, 2.9, 3.0, 3.9])).gives(&format!("f8e8m0[4] {expected}"));
    }
}

#[test]
fn weights_narrower_than_a_byte_are_unpacked() {
    let widened = |dtype: DType, weight: Tensor| op("Cast", 28, [to(dtype)]).with(weight);
    widened(I8, tensor(I4, &[3], [-8, 7, -1])).gives("i8[3] -8 7 -1");
    widened(F32, tensor(U4, &[3], [15, 0, 9])).gives("f32[3] 15 0 9");
    widened(I32, tensor(I2, &[5], [-2, 1, 0, -1, 1])).gives("i32[5] -2 1 0 -1 1");
    widened(F16, tensor(F4E2M1, &[3], [0.5, -6.0, 1.5])).gives("f16[3] 0.5 -6 1.5");
    widened(F32, tensor(F6E2M3, &[3], [0.125, -7.5, 1.0])).gives("f32[3] 0.125 -7.5 1");
}
