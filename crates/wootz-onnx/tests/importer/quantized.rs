//! Quantisation and packing.

use wootz_graph::{DType, Op, Tensor, optimize};
use wootz_onnx::testing::{AttributeProto, f32s, i64s, int, ints, string, tensor};

use crate::{Case, floats, op, show};

fn u8s(shape: &[usize], values: &[u8]) -> Tensor {
    tensor(DType::U8, shape, values.iter().copied())
}

fn i8s(shape: &[usize], values: &[i8]) -> Tensor {
    tensor(DType::I8, shape, values.iter().copied())
}

fn scale(value: f32) -> Tensor {
    f32s(&[], &[value])
}

fn microsoft(op_type: &str, attributes: impl IntoIterator<Item = AttributeProto>) -> Case {
    let case = op(op_type, 21, attributes);
    Case { model: case.model.in_domain("com.microsoft"), ..case }
}

/// Numbers that cover the type's range in no simple order.
fn scattered(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let bytes = (0..shape.iter().product()).map(|k: usize| ((k + seed) * (k + 7) * 37 + seed) as u8);
    Tensor::new(dtype, shape.into(), Vec::from_iter(bytes)).unwrap()
}

#[test]
fn ties_round_to_even_before_the_zero_point_is_added() {
    let x = floats(&[1.0, 3.0, 5.0, -1e30, f32::INFINITY]);
    op("QuantizeLinear", 13, []).on(x).with(scale(2.0)).with(u8s(&[], &[1])).gives("u8[5] 1 3 3 0 255");
}

#[test]
fn scales_apply_along_an_axis_or_to_blocks() {
    let codes = i8s(&[2, 3], &[1, 2, 3, 4, 5, -6]);
    let by_row = op("DequantizeLinear", 13, [int("axis", 0)]).on(codes.clone());
    by_row.on(floats(&[2.0, 10.0])).on(i8s(&[2], &[1, -1])).gives("f32[2, 3] 0 2 4 50 60 -50");
    let blocked = op("DequantizeLinear", 21, [int("block_size", 2)]).on(codes);
    blocked.clone().on(f32s(&[2, 2], &[1.0, 10.0, 2.0, 0.5])).gives("f32[2, 3] 1 2 30 8 10 -3");
    let misfit = blocked.on(f32s(&[2, 3], &[1.0; 6]));
    assert!([misfit.fixed(), misfit.dynamic()].iter().all(|text| text.contains("does not fit blocks of 2")));
}

#[test]
fn dynamic_quantisation_spans_the_range_and_zero() {
    let case = |x: &[f32]| op("DynamicQuantizeLinear", 11, []).on(floats(x)).outputs(3);
    case(&[-10.0, 3.0, 500.0]).gives("u8[3] 0 7 255; f32[] 2; u8[] 5");
    case(&[0.0]).gives("u8[1] 0; f32[] 1; u8[] 0");
    case(&[]).gives("u8[0]; f32[] 1; u8[] 0");
}

#[test]
fn integer_products_subtract_zero_points_by_row_and_column() {
    let case = op("MatMulInteger", 10, []).on(u8s(&[2, 2], &[255, 200, 0, 7])).with(i8s(&[2, 2], &[-128, 1, 127, 2]));
    case.gives("i32[2, 2] -7240 655 889 14");
    case.on(u8s(&[2], &[200, 1])).with(i8s(&[2], &[127, -1])).gives("i32[2, 2] -14025 110 255 16");
    let vectors = op("MatMulInteger", 10, []).on(u8s(&[2], &[3, 4])).on(u8s(&[2], &[250, 10]));
    vectors.on(u8s(&[], &[1])).on(u8s(&[], &[20])).gives("i32[] 430");
}

#[test]
fn integer_convolution_pads_with_the_zero_point() {
    let attributes = [int("group", 2), ints("pads", &[2, 1]), ints("strides", &[2])];
    let (x, w) = (scattered(DType::U8, &[2, 4, 5], 1), scattered(DType::I8, &[4, 2, 3], 2));
    let (x_zero, w_zeros) = (131, [3, -100, 0, 17]);
    let centred = |codes: &Tensor, zero: &dyn Fn(usize) -> f64| {
        tensor(DType::F64, codes.shape(), codes.iter().enumerate().map(|(at, code)| code.to_f64() - zero(at)))
    };
    let plain = op("Conv", 11, attributes.clone()).on(centred(&x, &|_| x_zero.into()));
    let expected = plain.with(centred(&w, &|at| w_zeros[at / 6].into())).fixed().replace("f64", "i32");
    assert!(expected.starts_with("i32[2, 4, 3]"));
    op("ConvInteger", 10, attributes).on(x).with(w).on(u8s(&[], &[x_zero])).with(i8s(&[4], &w_zeros)).gives(&expected);
}

#[test]
fn quantised_convolution_scales_each_filter() {
    let case = op("QLinearConv", 10, []).on(u8s(&[1, 1, 2], &[12, 250])).with(scale(0.5)).with(u8s(&[], &[10]));
    let case = case.with(i8s(&[2, 1, 1], &[3, -1])).with(floats(&[2.0, 1.0])).with(i8s(&[2], &[0, 0]));
    let case = case.with(scale(2.0)).with(u8s(&[], &[101])).with(tensor(DType::I32, &[2], [-1, 6]));
    case.gives("u8[1, 2, 2] 103 255 102 43");
}

#[test]
fn a_quantised_lstm_agrees_with_a_plain_one_where_codes_are_exact() {
    // Whole numbers up to 255 are their own codes, and a single state is the end of its own range.
    let x = f32s(&[3, 1, 2], &[255.0, 3.0, 0.0, 100.0, 17.0, 60.0]);
    let attributes = [int("hidden_size", 1), string("direction", "bidirectional")];
    let (w, r) = (scattered(DType::I8, &[2, 2, 4], 1), scattered(DType::U8, &[2, 1, 4], 2));
    let (w_scales, r_zeros) = ([1e-4, 2e-4, 3e-5, 5e-5, 7e-5, 1e-5, 2e-5, 9e-5], [100, 140]);
    let plain_w = (0..16).map(|at| w.get(at / 8 * 8 + at % 2 * 4 + at / 2 % 4).to_f64() * f64::from(w_scales[at / 2]));
    let plain_r = (0..8).map(|at| (r.get(at).to_f64() - f64::from(r_zeros[at / 4])) / 64.0);
    let plain = op("LSTM", 14, attributes.clone()).on(x.clone()).with(tensor(DType::F32, &[2, 4, 2], plain_w));
    let expected = plain.with(tensor(DType::F32, &[2, 4, 1], plain_r)).fixed();
    assert!(expected.starts_with("f32[3, 2, 1, 1]"));
    let case = microsoft("DynamicQuantizeLSTM", attributes).on(x).with(w).with(r).omit().omit().omit().omit().omit();
    let case = case.with(f32s(&[2, 4], &w_scales)).with(i8s(&[2, 4], &[0; 8]));
    case.with(floats(&[1.0 / 64.0; 2])).with(u8s(&[2], &r_zeros)).gives(&expected);
}

#[test]
fn a_chain_of_8_bit_products_wraps_in_its_own_type() {
    let case = op("Einsum", 12, [string("equation", "i,ij,j")]).on(u8s(&[2], &[200, 3]));
    case.on(u8s(&[2, 2], &[2, 0, 1, 1])).on(u8s(&[2], &[1, 5])).gives("u8[] 162");
}

#[test]
fn quantised_weights_are_not_widened_by_folding() {
    let constant_bytes = |case: Case| {
        let graph = optimize(case.model.import().unwrap()).unwrap();
        graph.nodes.iter().map(|node| if let Op::Constant(data) = &node.op { data.bytes().len() } else { 0 }).sum()
    };
    let integer = op("MatMulInteger", 10, []).on(u8s(&[0, 0], &[])).with(scattered(DType::I8, &[128, 64], 0));
    assert!((8192..9000usize).contains(&constant_bytes(integer.on(u8s(&[], &[1])).with(i8s(&[], &[3])))));
    let nibbles = microsoft("MatMulNBits", [int("K", 256), int("N", 64), int("block_size", 128)]).on(floats(&[]));
    let nibbles = nibbles.with(scattered(DType::U8, &[64, 2, 64], 0)).with(floats(&[0.5; 128]));
    assert!((8192..9000usize).contains(&constant_bytes(nibbles)));
}

#[test]
fn four_bit_weights_have_a_scale_and_zero_point_for_each_block() {
    let mut x = [0.0; 18];
    (x[0], x[1], x[17]) = (1.0, 10.0, 100.0);
    let mut codes = [0xff; 16];
    (codes[0], codes[8]) = (0x92, 0x5f);
    let case = microsoft("MatMulNBits", [int("K", 18), int("N", 1), int("block_size", 16)]).on(f32s(&[1, 18], &x));
    let case = case.with(u8s(&[1, 2, 8], &codes)).with(floats(&[1.0, 2.0]));
    case.gives("f32[1, 1] -596");
    case.with(u8s(&[1], &[0x41])).omit().with(floats(&[0.5])).gives("f32[1, 1] 281.5");
}

#[test]
fn a_quantised_table_gives_zeros_for_rows_that_it_lacks() {
    let case = microsoft("GatherBlockQuantized", [int("block_size", 16)]).with(u8s(&[2, 1], &[0x9a, 0x07]));
    case.on(i64s(&[3], &[-1, 2, 0])).with(f32s(&[2, 1], &[2.0, 3.0])).gives("f32[3, 2] -3 -24 0 0 4 2");
}

#[test]
fn quantised_layers_decode_and_encode() {
    let operand = |case: Case, codes, step, zero| case.on(codes).with(scale(step)).with(u8s(&[], &[zero]));
    let sum = operand(microsoft("QLinearAdd", []), u8s(&[2], &[0, 200]), 1.0, 10);
    operand(sum, u8s(&[1], &[8]), 0.5, 0).with(scale(0.5)).with(u8s(&[], &[20])).gives("u8[2] 8 255");
    let pool = microsoft("QLinearGlobalAveragePool", [int("channels_last", 1)]);
    let pool = operand(pool, u8s(&[1, 2, 2], &[1, 10, 3, 30]), 2.0, 1);
    pool.with(scale(1.0)).with(u8s(&[], &[0])).gives("u8[1, 1, 2] 2 38");
}

#[test]
fn codes_cross_the_boundaries_of_words() {
    let (codes, words) = (u8s(&[2, 3], &[1, 2, 3, 31, 0, 16]), u8s(&[2, 2], &[65, 12, 31, 64]));
    op("Pack", 29, [int("bits", 5)]).on(codes.clone()).gives(&show(&words));
    let unpack = op("Unpack", 29, [int("bits", 5)]).on(words);
    unpack.clone().on(i64s(&[], &[3])).gives(&show(&codes));
    assert!(unpack.on(i64s(&[], &[4])).dynamic().contains("does not hold that count"));

    // 3^30 - 1 takes 48 bits, so the second group starts in the middle of a word.
    let ternary = [int("radix", 3), int("group_size", 30)];
    let codes = u8s(&[31], &[&[2; 30][..], &[1]].concat());
    let stream = 3u64.pow(30) - 1 + (1 << 48);
    let words = tensor(DType::U32, &[3], [stream as u32, (stream >> 32) as u32, 0]);
    op("Pack", 29, [&ternary[..], &[int("output_type", 12)]].concat()).on(codes.clone()).gives(&show(&words));
    op("Unpack", 29, ternary).on(words).with(i64s(&[], &[31])).gives(&show(&codes));
}

#[test]
fn a_gguf_block_has_its_low_nibbles_first() {
    let case = |format, length| {
        let attributes = [string("format", format), ints("shape", &[32]), int("output_dtype", 1)];
        op("DequantizePacked", 29, attributes)
            .on(u8s(&[length], &[&[0x00, 0x40, 0xf1][..], &[0x88; 15]].concat()[..length]))
    };
    let zeros = " 0".repeat(15);
    case("gguf:q4_0", 18).gives(&format!("f32[32] -14{zeros} 14{zeros}"));
    assert!(case("gguf:q4_0", 17).dynamic().contains("the number of bytes"));
    assert!(case("gguf:iq2_s", 18).dynamic().contains("must be one of"));
}

#[test]
fn weights_that_are_decoded_to_f16_reach_a_product_as_codes() {
    let model = wootz_onnx::testing::Model::new(21)
        .input("x", DType::F16, "1, 128")
        .weight("codes", &tensor(DType::I4, &[40, 128], (0..40 * 128).map(|at| at / 128 % 8 - 3)))
        .weight("scales", &tensor(DType::F16, &[40, 4], [0.25; 160]))
        .node("DequantizeLinear", "codes, scales", "rows", [int("axis", 1), int("block_size", 32)])
        .node("Transpose", "rows", "columns", [])
        .node("MatMul", "x, columns", "y", [])
        .output("y");
    let graph = optimize(model.import().unwrap()).unwrap();
    let large = graph.nodes.iter().filter(|node| matches!(&node.op, Op::Constant(data) if data.len() > 160));
    assert_eq!(Vec::from_iter(large.map(|node| node.ty.dtype)), [DType::I4]);
    let y = wootz_graph::interpret(&graph, &[tensor(DType::F16, &[1, 128], [1.0; 128])]).unwrap();
    assert_eq!(y, [tensor(DType::F16, &[1, 40], (0..40).map(|column| (column % 8 - 3) * 32))]);
}
