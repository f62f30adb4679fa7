//! Convolution and pooling.

use wootz_graph::{DType, Dim, Op, Step};
use wootz_onnx::testing::{Model, f32s, int, ints, string, tensor};

use crate::{counting, floats, op};

#[test]
fn conv_along_one_axis() {
    // Each digit of a result is the element under one tap.
    let (x, w) = (f32s(&[1, 1, 5], &[1.0, 2.0, 3.0, 4.0, 5.0]), f32s(&[1, 1, 2], &[10.0, 1.0]));
    for (attributes, expected) in [
        (vec![], "4] 12 23 34 45"),
        (vec![ints("strides", &[2])], "2] 12 34"),
        (vec![ints("dilations", &[3])], "2] 14 25"),
        (vec![ints("dilations", &[5])], "0]"),
        (vec![ints("pads", &[2, 1]), ints("strides", &[2])], "4] 0 12 34 50"),
        (vec![string("auto_pad", "SAME_UPPER")], "5] 12 23 34 45 50"),
        (vec![string("auto_pad", "SAME_LOWER"), ints("strides", &[2])], "3] 1 23 45"),
        (vec![string("auto_pad", "SAME_UPPER"), ints("strides", &[5])], "1] 12"),
        (vec![string("auto_pad", "VALID"), ints("kernel_shape", &[2])], "4] 12 23 34 45"),
    ] {
        op("Conv", 11, attributes).on(x.clone()).on(w.clone()).gives(&format!("f32[1, 1, {expected}"));
    }
}

#[test]
fn conv_with_groups_bias_and_more_axes() {
    let grouped = op("Conv", 11, [int("group", 2)]).on(counting(&[1, 4, 1, 1])).on(counting(&[4, 2, 1, 1]));
    grouped.on(floats(&[100.0, 200.0, 300.0, 400.0])).gives("f32[1, 4, 1, 1] 101 203 323 433");
    op("Conv", 11, []).on(counting(&[1, 1, 2, 3])).on(counting(&[1, 1, 2, 2])).gives("f32[1, 1, 1, 2] 19 25");
    op("Conv", 11, []).on(counting(&[1, 1, 2, 2, 2])).on(counting(&[1, 1, 2, 2, 2])).gives("f32[1, 1, 1, 1, 1] 140");
    op("Conv", 11, []).on(counting(&[0, 1, 3])).on(counting(&[2, 1, 2])).gives("f32[0, 2, 2]");
}

#[test]
fn conv_is_one_contraction_with_channels_summed_last() {
    let model = Model::new(17).input("x", DType::F32, "n, 10, 8, 8").weight("w", &counting(&[4, 5, 3, 2]));
    let graph = model.node("Conv", "x, w", "y", [int("group", 2)]).output("y").import().unwrap();
    let Op::Contraction { operands, extents } = &graph.nodes[2].op else { panic!("{:?}", graph.nodes[2]) };
    assert_eq!(graph.type_text(&graph.nodes[2].ty), "f32[n, 2, 2, 6, 7]");
    assert_eq!(extents, &[3, 2, 5].map(Dim::fixed));
    assert!(!operands[0].padded && !operands[1].padded);
}

#[test]
fn max_pool_ignores_pads_and_drops_windows_that_start_in_them() {
    let x = f32s(&[1, 1, 5], &[-3.0, -1.0, -4.0, -2.0, -5.0]);
    for (mut attributes, expected) in [
        (vec![ints("strides", &[2])], "2] -1 -2"),
        (vec![ints("strides", &[2]), int("ceil_mode", 1)], "3] -1 -2 -5"),
        (vec![ints("strides", &[2]), ints("pads", &[1, 1]), int("ceil_mode", 1)], "3] -3 -1 -2"),
        (vec![ints("dilations", &[2])], "3] -3 -1 -4"),
        (vec![string("auto_pad", "SAME_LOWER")], "5] -3 -1 -1 -2 -2"),
    ] {
        attributes.push(ints("kernel_shape", &[2]));
        op("MaxPool", 12, attributes).on(x.clone()).gives(&format!("f32[1, 1, {expected}"));
    }
}

#[test]
fn max_pool_indices_give_the_first_maximum_and_never_a_pad() {
    let x = f32s(&[1, 2, 2, 3], &[0.0, 7.0, 0.0, 7.0, 0.0, 0.0, 0.0, 0.0, 9.0, 0.0, 0.0, 0.0]);
    let pool = |order| op("MaxPool", 12, [ints("kernel_shape", &[2, 3]), int("storage_order", order)]).outputs(2);
    pool(0).on(x.clone()).gives("f32[1, 2, 1, 1] 7 9; i64[1, 2, 1, 1] 1 8");
    pool(1).on(x).gives("f32[1, 2, 1, 1] 7 9; i64[1, 2, 1, 1] 2 10");
    let padded = op("MaxPool", 12, [ints("kernel_shape", &[2]), ints("pads", &[1, 0])]).outputs(2);
    padded.on(tensor(DType::U8, &[2, 1, 1], [0, 0])).gives("u8[2, 1, 1] 0 0; i64[2, 1, 1] 0 1");
}

#[test]
fn average_pool_counts_pads_on_request_but_never_an_overhang() {
    let pool = |counts_pads| {
        let window = [ints("kernel_shape", &[3]), ints("strides", &[2]), ints("pads", &[1, 1]), int("ceil_mode", 1)];
        op("AveragePool", 19, window.into_iter().chain([int("count_include_pad", counts_pads)]))
            .on(f32s(&[1, 1, 4], &[3.0, 6.0, 9.0, 12.0]))
    };
    pool(0).gives("f32[1, 1, 3] 4.5 9 12");
    pool(1).gives("f32[1, 1, 3] 3 9 6");
    let dilated = op("AveragePool", 19, [ints("kernel_shape", &[2]), ints("dilations", &[2]), ints("pads", &[1, 1])]);
    dilated.on(f32s(&[1, 1, 3], &[2.0, 3.0, 6.0])).gives("f32[1, 1, 3] 3 4 3");
}

#[test]
fn global_pools() {
    op("GlobalAveragePool", 7, []).on(counting(&[1, 2, 2, 2])).gives("f32[1, 2, 1, 1] 1.5 5.5");
    op("GlobalMaxPool", 7, []).on(counting(&[1, 2, 3])).gives("f32[1, 2, 1] 2 5");
}

#[test]
fn pooling_guards_its_reads_only_where_a_window_can_leave_the_input() {
    let is_guarded = |size: &str| {
        let attributes = [ints("kernel_shape", &[2]), ints("strides", &[2]), int("ceil_mode", 1)];
        let model = Model::new(17).input("x", DType::F32, &format!("n, 1, {size}"));
        let graph = model.node("MaxPool", "x", "y", attributes).output("y").import().unwrap();
        let Op::Indexed { formula, .. } = &graph.nodes[1].op else { panic!("{:?}", graph.nodes[1]) };
        formula.steps().iter().any(|(step, _)| matches!(step, Step::Read(read) if read.outside.is_some()))
    };
    assert_eq!(["4", "5", "length"].map(is_guarded), [false, true, true]);
}
