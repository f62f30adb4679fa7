//! Transposed convolution, and the operators that rearrange or normalise images.

use wootz_graph::index::volume;
use wootz_graph::{DType, Dim, Op, optimize};
use wootz_onnx::testing::{self, Model, f32s, float, i64s, int, ints, string, tensor};

use crate::{counting, floats, list, op, show};

#[test]
fn conv_transpose_adds_each_window_into_the_output() {
    let x = [1.0, 10.0, 100.0];
    for (kernel, stride, dilation) in [(4, 2, 1), (3, 2, 1), (2, 3, 1), (3, 1, 2), (4, 3, 2), (3, 4, 6), (1, 2, 1)] {
        let mut full = vec![0.0; 2 * stride + (kernel - 1) * dilation + 1];
        for (window, tap) in (0..x.len()).flat_map(|window| (0..kernel).map(move |tap| (window, tap))) {
            full[window * stride + tap * dilation] += x[window] * (tap + 1) as f32;
        }
        let steps = [ints("strides", &[stride as i64]), ints("dilations", &[dilation as i64]), ints("pads", &[1, 0])];
        let (case, w) = (
            op("ConvTranspose", 11, steps).on(f32s(&[1, 1, 3], &x)),
            tensor(DType::F32, &[1, 1, kernel], 1..=kernel as u32),
        );
        case.on(w).gives(&show(&f32s(&[1, 1, full.len() - 1], &full[1..])));
    }
}

#[test]
fn conv_transpose_chooses_pads_for_the_wanted_size() {
    for (attribute, expected) in [
        (string("auto_pad", "SAME_UPPER"), "4] 1 2 13 20"),
        (string("auto_pad", "SAME_LOWER"), "4] 2 13 20 30"),
        (ints("output_shape", &[2]), "2] 13 20"),
        (ints("output_shape", &[7]), "7] 1 2 13 20 30 0 0"),
        (ints("output_padding", &[1]), "6] 1 2 13 20 30 0"),
    ] {
        let case = op("ConvTranspose", 11, [ints("strides", &[2]), attribute]).on(f32s(&[1, 1, 2], &[1.0, 10.0]));
        case.with(f32s(&[1, 1, 3], &[1.0, 2.0, 3.0])).gives(&format!("f32[1, 1, {expected}"));
    }
}

#[test]
fn conv_transpose_with_groups_bias_and_no_images() {
    let case = op("ConvTranspose", 11, [int("group", 2), ints("strides", &[1, 2])]);
    let [w, bias] = [counting(&[2, 2, 1, 2]), floats(&[100.0, 200.0, 300.0, 400.0])];
    let run = |x| case.clone().on(x).with(w.clone()).with(bias.clone());
    run(f32s(&[1, 2, 1, 1], &[1.0, 2.0])).gives("f32[1, 4, 1, 2] 100 101 202 203 308 310 412 414");
    run(counting(&[0, 2, 1, 1])).gives("f32[0, 4, 1, 2]");
}

#[test]
fn conv_transpose_multiplies_each_weight_once_for_each_window() {
    for (kernel, expected) in [(4, 1), (3, 4)] {
        let model = Model::new(17).input("x", DType::F32, "n, 5, h, w").weight("k", &counting(&[5, 7, kernel, kernel]));
        let model = model.node("ConvTranspose", "x, k", "y", [ints("strides", &[2, 2])]).output("y");
        let graph = optimize(model.import().unwrap()).unwrap();
        let products = graph.nodes.iter().filter(|node| matches!(node.op, Op::Contraction { .. }));
        let weights: Vec<Dim> = products.map(|node| volume(&graph[node.operands[1]].ty.shape)).collect();
        assert_eq!(weights.len(), expected);
        assert_eq!(weights.into_iter().sum::<Dim>(), Dim::fixed((5 * 7 * kernel * kernel) as i64));
    }
}

#[test]
fn fused_conv_adds_its_residual_before_the_activation() {
    let mut case =
        op("FusedConv", 17, [string("activation", "Clip"), testing::floats("activation_params", &[0.0, 5.0])]);
    case.model = case.model.in_domain("com.microsoft");
    let case = case.on(counting(&[1, 1, 3])).with(f32s(&[1, 1, 1], &[2.0])).omit();
    case.on(f32s(&[1, 1, 3], &[-1.0, 1.0, 3.0])).gives("f32[1, 1, 3] 0 3 5");
}

#[test]
fn blocks_move_between_depth_and_space() {
    for (mode, pixels) in [("DCR", [0, 2, 4, 6, 1, 3, 5, 7]), ("CRD", [0, 1, 2, 3, 4, 5, 6, 7])] {
        let (attributes, image) =
            ([int("blocksize", 2), string("mode", mode)], tensor(DType::F32, &[1, 2, 2, 2], pixels));
        op("DepthToSpace", 28, attributes.clone()).on(counting(&[1, 8, 1, 1])).gives(&show(&image));
        op("SpaceToDepth", 28, attributes).on(image).gives(&show(&counting(&[1, 8, 1, 1])));
    }
}

#[test]
fn center_crop_pad_puts_an_odd_element_at_the_end() {
    op("CenterCropPad", 18, []).on(counting(&[1, 5])).on(list(&[2, 2])).gives("f32[2, 2] 1 2 0 0");
}

#[test]
fn col2im_sums_overlapping_blocks() {
    let case = op("Col2Im", 18, [ints("strides", &[2])]).on(f32s(&[1, 3, 2], &[1.0, 10.0, 2.0, 20.0, 3.0, 30.0]));
    case.with(list(&[6])).on(list(&[3])).gives("f32[1, 1, 6] 1 2 13 20 30 0");
}

#[test]
fn max_unpool_checks_its_indices() {
    let case =
        op("MaxUnpool", 11, [ints("kernel_shape", &[2]), ints("strides", &[2])]).on(f32s(&[1, 1, 2], &[5.0, 7.0]));
    case.clone().on(i64s(&[1, 1, 2], &[1, 2])).gives("f32[1, 1, 4] 0 5 7 0");
    case.clone().on(i64s(&[1, 1, 2], &[1, 4])).on(list(&[1, 1, 5])).gives("f32[1, 1, 5] 0 5 0 0 7");
    assert!(case.on(i64s(&[1, 1, 2], &[1, 4])).dynamic().contains("out of range for an axis of size 4"));
}

#[test]
fn group_normalization_scales_groups_before_opset_21_and_channels_after() {
    let case = |opset| {
        op("GroupNormalization", opset, [int("num_groups", 2), float("epsilon", 0.0)])
            .on(f32s(&[1, 4, 1], &[9999.0, 10001.0, 8.0, 2.0]))
    };
    case(18).with(floats(&[2.0, 3.0])).with(floats(&[0.0, 10.0])).gives("f32[1, 4, 1] -2 2 13 7");
    case(21).with(floats(&[1.0, 2.0, 3.0, 4.0])).with(counting(&[4])).gives("f32[1, 4, 1] -1 3 5 -1");
}

#[test]
fn batch_normalization_in_training_uses_the_batch_and_updates_the_statistics() {
    let case = op("BatchNormalization", 15, [int("training_mode", 1), float("momentum", 0.75), float("epsilon", 0.0)]);
    let case = case.outputs(3).on(f32s(&[2, 1], &[2.0, 6.0]));
    let case = [3.0, 1.0, 8.0, 12.0].into_iter().fold(case, |case, value| case.with(floats(&[value])));
    case.gives("f32[2, 1] -2 4; f32[1] 7; f32[1] 10");
}

#[test]
fn norms_of_rows_windows_and_neighbouring_channels() {
    let rows = f32s(&[3, 2], &[3e30, -4e30, 3e-30, 4e-30, 0.0, 0.0]);
    op("LpNormalization", 22, []).on(rows).gives("f32[3, 2] 0.6 -0.8 0.6 0.8 0 0");
    let pool = op("LpPool", 18, [ints("kernel_shape", &[2]), ints("pads", &[0, 1])]);
    pool.on(f32s(&[1, 1, 2], &[3.0, -4.0])).gives("f32[1, 1, 2] 5 4");
    let huge = f32s(&[1, 1, 2], &[3.0 * 2f32.powi(70), -4.0 * 2f32.powi(70)]);
    op("GlobalLpPool", 22, []).on(huge).gives("f32[1, 1, 1] 5902958103587057000000");
    let lrn = op("LRN", 13, [int("size", 2), float("alpha", 2.0), float("beta", 0.5), float("bias", 0.0)]);
    lrn.on(f32s(&[1, 2], &[3.0, 4.0])).gives("f32[1, 2] 0.6 1");
}
