//! What onnxruntime's optimiser and quantiser write, and operators that left the standard.

use wootz_graph::DType::{I8, I32, U8};
use wootz_onnx::testing::{self, AttributeProto, f32s, float, int, ints, string, tensor};

use crate::{Case, counting, floats, op};

fn microsoft(op_type: &str, attributes: impl IntoIterator<Item = AttributeProto>) -> Case {
    let mut case = op(op_type, 13, attributes);
    case.model = case.model.in_domain("com.microsoft");
    case
}

#[test]
fn layer_normalization_is_taken_before_its_opset() {
    let case = op("LayerNormalization", 11, [float("epsilon", 0.0)]).on(f32s(&[1, 2], &[3.0, 7.0]));
    case.with(floats(&[2.0, 3.0])).gives("f32[1, 2] -2 3");
}

#[test]
fn fused_gemm_applies_its_activation_last() {
    let case = |name| {
        let case = microsoft("FusedGemm", [string("activation", name), float("activation_alpha", 0.25)]);
        case.on(f32s(&[1, 1], &[2.0])).with(f32s(&[1, 2], &[-3.0, 1.0])).with(floats(&[2.0, 1.0]))
    };
    case("LeakyRelu").gives("f32[1, 2] -1 3");
    assert!(case("Swish").fixed().contains("\"activation\" must be one of"));
}

#[test]
fn quantised_attention_projects_the_numbers_that_its_codes_stand_for() {
    // The tokens are 1 and 3, every score is 0, and the values are 2.5 and 6.5.
    let case = microsoft("QAttention", [int("num_heads", 1)]).on(tensor(U8, &[1, 2, 1], [12, 16]));
    let case = case.with(tensor(I8, &[1, 3], [1, 1, 9])).with(floats(&[0.0, 0.0, 0.5]));
    let case = |mask: [i32; 2]| {
        let case = case.clone().with(f32s(&[], &[0.5])).with(f32s(&[], &[0.25])).on(tensor(I32, &[1, 2], mask));
        case.with(tensor(U8, &[], [10])).with(tensor(I8, &[], [1]))
    };
    case([1, 1]).gives("f32[1, 2, 1] 4.5 4.5");
    case([1, 0]).gives("f32[1, 2, 1] 2.5 2.5");
}

#[test]
fn quantised_embeddings_each_have_their_own_scale() {
    let codes = |shape: &[usize], values: &[u8]| tensor(U8, shape, values.iter().copied());
    let case = microsoft("QEmbedLayerNormalization", []).on(tensor(I32, &[1, 2], [1, 0])).omit();
    // The words are [0, 1] and [3, 0], and the positions [0, 2] and [4, 0].
    let case = case.with(codes(&[2, 2], &[1, 2, 4, 1])).with(codes(&[2, 2], &[0, 1, 2, 0])).omit();
    let mut case = case.with(codes(&[2], &[4, 6])).with(codes(&[2], &[3, 4])).omit();
    let scales = [1.0, 2.0, 0.0, 0.5, 10.0].map(|scale| f32s(&[], &[scale]));
    for parameters in [scales, [1, 0, 0, 0, 3].map(|zero| codes(&[], &[zero]))] {
        let [word, position, _, gamma, beta] = parameters;
        case = case.with(word).with(position).omit().with(gamma).with(beta);
    }
    case.gives("f32[1, 2, 2] 2 7 2 7");
}

#[test]
fn bitsandbytes_blocks_run_on_across_rows() {
    let case = |kind| {
        let attributes = [int("K", 12), int("N", 2), int("block_size", 16), int("quant_type", kind)];
        let x = f32s(&[1, 12], &[1.0, 0.0, 0.0, 0.0, 0.0, 10.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        let codes = tensor(U8, &[12], [0xf7, 0x77, 0x70, 0x77, 0x77, 0x77, 0x37, 0x77, 0x7f, 0x77, 0x77, 0x77]);
        microsoft("MatMulBnb4", attributes).on(x).with(codes).with(floats(&[2.0, 4.0]))
    };
    case(0).gives("f32[1, 2] -0.5 -8");
    case(1).gives("f32[1, 2] -18 39.2102");
}

#[test]
fn withdrawn_image_operators() {
    op("Affine", 7, [float("alpha", 2.0), float("beta", -1.0)]).on(counting(&[2])).gives("f32[2] -1 1");
    let scaler = op("ImageScaler", 8, [float("scale", 0.5), testing::floats("bias", &[1.0, -1.0])]);
    scaler.on(counting(&[1, 2, 1, 2])).gives("f32[1, 2, 1, 2] 1 1.5 0 0.5");
    op("Crop", 7, [ints("border", &[2, 1, 0, 1])]).on(counting(&[1, 1, 3, 4])).gives("f32[1, 1, 1, 2] 6 7");
    let sized = op("Crop", 7, [ints("border", &[1, 0, 0, 0]), ints("scale", &[2, 1])]);
    sized.clone().on(counting(&[1, 1, 3, 4])).gives("f32[1, 1, 2, 1] 1 5");
    assert!(sized.on(counting(&[1, 1, 1, 4])).dynamic().contains("cannot crop"));
}
