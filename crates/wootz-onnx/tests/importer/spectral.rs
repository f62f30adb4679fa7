//! Fourier transforms, windows and the mel scale.

use std::f64::consts::TAU;

use wootz_graph::{DType, Op, Tensor, interpret};
use wootz_onnx::testing::{Model, f32s, float, i64s, int, tensor};

use crate::{counting, floats, op};

fn number(value: i64) -> Tensor {
    i64s(&[], &[value])
}

/// The definition, for interleaved complex numbers.
fn by_definition(x: &[f64], sign: f64) -> Vec<f64> {
    let length = x.len() / 2;
    let part = |position: usize| {
        let term = |(j, sample): (usize, &[f64])| {
            let (sin, cos) = (sign * TAU * (j * (position / 2) % length) as f64 / length as f64).sin_cos();
            [sample[0] * cos - sample[1] * sin, sample[0] * sin + sample[1] * cos][position % 2]
        };
        x.chunks(2).enumerate().map(term).sum()
    };
    (0..x.len()).map(part).collect()
}

#[test]
fn every_method_agrees_with_the_definition() {
    // One product, two steps, a prime radix, and a prime that needs a convolution.
    for length in [1, 7, 96, 134, 263] {
        let x: Vec<f64> = (0..2 * length).map(|k| (k * k % 23) as f64 - 11.0).collect();
        for (shape, inverse) in [(format!("{length}, 2"), 0), (format!("{length}, 2"), 1), ("n, 2".into(), 0)] {
            let model = Model::new(20).input("x", DType::F64, &shape).node("DFT", "x", "y", [int("inverse", inverse)]);
            let y = interpret(&model.output("y").import().unwrap(), &[tensor(DType::F64, &[length, 2], x.clone())]);
            let (sign, scale) = if inverse == 1 { (1.0, length as f64) } else { (-1.0, 1.0) };
            let y = y.unwrap().remove(0);
            assert_eq!(y.shape(), [length, 2]);
            for (found, wanted) in y.iter().zip(by_definition(&x, sign)) {
                assert!((found.to_f64() * scale - wanted).abs() < 1e-9, "length {length} as {shape}");
            }
        }
    }
}

#[test]
fn long_transforms_are_neither_quadratic_nor_stored() {
    for length in [1 << 24, 3 * 5 * 7 * 11 * 13 * 17 * 19, 16_777_259] {
        let model = Model::new(20).input("x", DType::F32, &format!("{length}, 2")).node("DFT", "x", "y", []);
        for node in model.output("y").import().unwrap().nodes {
            match &node.op {
                Op::Constant(tensor) => assert!(tensor.len() <= 1 << 19),
                Op::Contraction { extents, .. } => assert!(extents[1].as_fixed().unwrap() <= 256),
                _ => assert!(wootz_graph::index::volume(&node.ty.shape).as_fixed().unwrap() <= 8 * length),
            }
        }
    }
}

#[test]
fn dft_pads_cuts_and_chooses_its_axis() {
    let x = f32s(&[1, 4, 1], &[1.0, 2.0, 3.0, 4.0]);
    op("DFT", 17, []).on(x.clone()).gives("f32[1, 4, 2] 10 0 -2 2 -2 0 -2 -2");
    op("DFT", 20, [int("onesided", 1)]).on(x.clone()).gives("f32[1, 3, 2] 10 0 -2 2 -2 0");
    op("DFT", 20, []).on(x).on(number(2)).gives("f32[1, 2, 2] 3 0 -1 0");
    op("DFT", 20, []).on(f32s(&[2, 1], &[1.0, 2.0])).on(number(4)).gives("f32[4, 2] 3 0 1 -2 -1 0 1 2");
    let square = counting(&[1, 2, 2, 1]);
    op("DFT", 17, []).on(square.clone()).gives("f32[1, 2, 2, 2] 2 0 4 0 -2 0 -2 0");
    op("DFT", 20, []).on(square.clone()).gives("f32[1, 2, 2, 2] 1 0 -1 0 5 0 -1 0");
    op("DFT", 20, []).on(square).omit().with(number(-3)).gives("f32[1, 2, 2, 2] 2 0 4 0 -2 0 -2 0");
    op("DFT", 20, []).on(counting(&[0, 3, 2])).gives("f32[0, 3, 2]");
    op("DFT", 20, []).on(counting(&[3, 0, 2])).gives("f32[3, 0, 2]");
    op("DFT", 20, []).on(tensor(DType::F16, &[2, 1], [3, 1])).gives("f16[2, 2] 4 0 2 0");
}

#[test]
fn onesided_inverse_ignores_what_a_real_signal_cannot_have() {
    let inverse = || op("DFT", 20, [int("onesided", 1), int("inverse", 1)]);
    inverse().on(f32s(&[3, 2], &[10.0, 7.0, -2.0, 2.0, -2.0, 9.0])).gives("f32[4, 1] 1 2 3 4");
    let odd = f32s(&[3, 2], &[6.0, 0.0, -1.5, 0.75f32.sqrt(), 99.0, 99.0]);
    inverse().on(odd).on(number(3)).gives("f32[3, 1] 1 2 3");
}

#[test]
fn stft_takes_its_sizes_from_data_or_from_the_window() {
    let stft = || op("STFT", 17, []).on(counting(&[1, 6, 1]));
    stft().on(number(3)).omit().on(number(2)).gives("f32[1, 2, 2, 2] 1 0 -1 0 7 0 -1 0");
    stft().with(number(2)).on(floats(&[0.0, 1.0, 0.0, 2.0])).gives("f32[1, 2, 3, 2] 7 0 0 5 -7 0 13 0 0 7 -13 0");
    stft().with(number(2)).omit().on(number(7)).gives("f32[1, 0, 4, 2]");
    op("STFT", 17, []).on(counting(&[1, 2])).with(number(1)).gives("f32[1, 1, 2, 2] 1 0 -1 0");
    let complex = op("STFT", 17, [int("onesided", 0)]).on(counting(&[1, 2, 2])).with(number(1));
    complex.gives("f32[1, 1, 2, 2] 2 4 -2 -2");
}

#[test]
fn impossible_transforms_are_named() {
    let stft = || op("STFT", 17, []).on(counting(&[1, 6, 1]));
    for (case, why) in [
        (op("DFT", 20, []).on(counting(&[2, 3])), "must be 1 or 2"),
        (op("DFT", 17, [int("axis", -1)]).on(counting(&[2, 2])), "the last axis holds"),
        (op("DFT", 20, []).on(counting(&[2, 2])).on(number(0)), "dft_length must be positive"),
        (op("DFT", 20, []).on(counting(&[2, 2])).with(number(1 << 40)), "too long"),
        (op("DFT", 20, [int("onesided", 1)]).on(counting(&[2, 2])), "needs real input"),
        (stft().on(number(0)), "frame_step must be positive"),
        (stft().on(number(1)).omit().on(number(9)), "too short"),
        (stft().on(number(1)).on(counting(&[3])).on(number(4)), "must have frame_length elements"),
    ] {
        for outcome in [case.dynamic(), case.fixed()] {
            assert!(outcome.contains(why), "{outcome}");
        }
    }
}

#[test]
fn windows() {
    op("HannWindow", 17, []).on(number(4)).gives("f32[4] 0 0.5 1 0.5");
    op("HannWindow", 17, [int("periodic", 0)]).with(number(4)).gives("f32[4] 0 0.75 0.75 0");
    op("HannWindow", 17, [int("periodic", 0)]).on(number(0)).gives("f32[0]");
    op("BlackmanWindow", 17, [int("output_datatype", 11)]).on(number(4)).gives("f64[4] 0 0.34 1 0.34");
    op("HammingWindow", 17, []).on(number(4)).gives("f32[4] 0.087 0.5435 1 0.5435");
    op("HammingWindow", 29, []).on(number(4)).gives("f32[4] 0.08 0.54 1 0.54");
    let whole = [float("alpha", 5.0), float("beta", 3.0), int("output_datatype", 6)];
    op("HammingWindow", 29, whole).with(number(4)).gives("i32[4] 2 5 8 5");
}

#[test]
fn mel_bands_are_triangles_between_edges() {
    // 700 + hertz doubles from edge to edge: 0, 700, 2100 and 4900 Hz, in bins of 650 Hz.
    let sizes = op("MelWeightMatrix", 17, []).on(number(2)).on(number(15)).on(number(10400));
    let matrix = sizes.on(f32s(&[], &[0.0])).on(f32s(&[], &[10500.0]));
    matrix.gives("f32[8, 2] 0 0 1 0 0.5 0.5 0 1 0 0.75 0 0.5 0 0.25 0 0");
}
