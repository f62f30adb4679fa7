//! Attention, Einsum and the layers around them. Most scores are equal, so that a result is a mean of values.

use wootz_graph::{DType, Op, Tensor, interpret};
use wootz_onnx::testing::{AttributeProto, Model, f32s, float, graph, i64s, int, string, tensor};

use crate::{Case, counting, floats, list, op};

const HIDDEN: f32 = f32::NEG_INFINITY;

/// One head of size 1.
fn head(values: &[f32]) -> Tensor {
    f32s(&[1, 1, values.len(), 1], values)
}

/// Attention of two queries that score the values 1, 2, 4 and 9 equally.
fn means(opset: i64, attributes: impl IntoIterator<Item = AttributeProto>) -> Case {
    op("Attention", opset, attributes).on(head(&[0.0; 2])).on(head(&[1.0; 4])).on(head(&[1.0, 2.0, 4.0, 9.0]))
}

fn within(domain: &str, mut case: Case) -> Case {
    case.model = case.model.in_domain(domain);
    case
}

fn einsum(equation: &str) -> Case {
    op("Einsum", 12, [string("equation", equation)])
}

#[test]
fn masks_hide_keys_and_a_hidden_row_is_zero() {
    means(23, []).gives("f32[1, 1, 2, 1] 4 4");
    means(23, []).on(tensor(DType::Bool, &[2, 4], [0, 0, 0, 0, 1, 0, 0, 1])).gives("f32[1, 1, 2, 1] 0 5");
    means(23, []).on(floats(&[2f32.ln(), HIDDEN, 0.0, HIDDEN])).gives("f32[1, 1, 2, 1] 2 2");
    // A single column broadcasts in opset 23, and is padded from opset 24.
    means(23, []).on(f32s(&[2, 1], &[0.0, HIDDEN])).gives("f32[1, 1, 2, 1] 4 0");
    means(24, []).on(f32s(&[2, 1], &[0.0, HIDDEN])).gives("f32[1, 1, 2, 1] 1 0");
    let infinite = op("Attention", 23, []).on(head(&[1.0])).on(head(&[f32::INFINITY, 1.0])).on(head(&[3.0, 5.0]));
    infinite.on(floats(&[HIDDEN, 0.0])).gives("f32[1, 1, 1, 1] 5");
}

#[test]
fn causality_and_windows_count_from_the_cache() {
    let causal = || [int("is_causal", 1)];
    means(23, causal()).gives("f32[1, 1, 2, 1] 1 1.5");
    let cached = means(23, causal()).omit().on(head(&[1.0])).on(head(&[3.0])).outputs(3);
    cached.gives("f32[1, 1, 2, 1] 2 2; f32[1, 1, 5, 1] 1 1 1 1 1; f32[1, 1, 5, 1] 3 1 2 4 9");
    let padded = |case: Case, length| case.omit().omit().omit().on(list(&[length]));
    padded(means(24, causal()), 1).gives("f32[1, 1, 2, 1] 0 1");
    padded(means(24, []), 2).gives("f32[1, 1, 2, 1] 1.5 1.5");
    let window = [int("left_window_size", 0), int("right_window_size", 1)];
    padded(means(25, window), 4).gives("f32[1, 1, 2, 1] 6.5 9");
    assert!(means(24, [int("left_window_size", 0)]).dynamic().contains("\"left_window_size\" is not supported"));
}

#[test]
fn each_stage_of_the_scores_can_be_an_output() {
    for (mode, scores) in [(0, "0 1"), (1, "0 0.9242"), (2, "1 0.9242"), (3, "0.5189 0.4811")] {
        let attributes = [int("qk_matmul_output_mode", mode), float("scale", 0.5), float("softcap", 2.0)];
        let case = op("Attention", 23, attributes).on(head(&[1.0])).on(head(&[0.0, 2.0])).on(head(&[1.0, 0.0]));
        let text = case.on(floats(&[1.0, 0.0])).outputs(4).dynamic();
        assert!(text.starts_with("f32[1, 1, 1, 1] 0.5189;") && text.ends_with(&format!("2] {scores}")), "{text}");
    }
}

#[test]
fn neighbouring_query_heads_share_a_key_head() {
    let heads = |count| op("Attention", 23, [int("q_num_heads", count), int("kv_num_heads", 2)]);
    let case = |count| heads(count).on(f32s(&[1, 1, 4], &[0.0; 4])).on(counting(&[1, 2, 2])).on(counting(&[1, 2, 2]));
    case(4).gives("f32[1, 1, 4] 1 1 2 2");
    assert!(case(3).fixed().contains("cannot divide Q, f32[1, 1, 4], into 3 heads"));
    let odd = op("Attention", 23, []).on(counting(&[1, 3, 1, 1])).on(counting(&[1, 2, 1, 1]));
    assert!(odd.on(counting(&[1, 2, 1, 1])).dynamic().contains("the heads make no equal groups"));
}

#[test]
fn attention_takes_empty_sequences() {
    op("Attention", 23, []).on(head(&[1.0])).on(head(&[])).on(head(&[])).gives("f32[1, 1, 1, 1] 0");
    op("Attention", 23, []).on(head(&[])).on(head(&[1.0])).on(head(&[1.0])).gives("f32[1, 1, 0, 1]");
}

#[test]
fn flex_attention_runs_its_graphs_on_outer_values() {
    let body = |op_type, operand: &str| Model::new(26).takes("in").node(op_type, operand, "out", []).output("out");
    let flex = |attribute| {
        let case = op("FlexAttention", 26, [attribute]).on(f32s(&[1, 2, 1, 1], &[0.0; 2]));
        let mut case = within("ai.onnx.preview", case.on(head(&[1.0; 2])).on(head(&[2.0, 8.0])));
        case.model = case.model.weight("outer", &f32s(&[2, 1, 2], &[0.0, HIDDEN, 0.0, 2f32.ln()]));
        case
    };
    flex(graph("score_mod", body("Add", "in, outer"))).gives("f32[1, 2, 1, 1] 2 6");
    flex(graph("prob_mod", body("Mul", "in, in"))).gives("f32[1, 2, 1, 1] 2.5 2.5");
    assert!(flex(graph("prob_mod", body("Shape", "in"))).fixed().contains("\"prob_mod\" must give one tensor of f32"));
}

#[test]
fn multi_head_attention_takes_packed_operands() {
    let case = || within("com.microsoft", op("MultiHeadAttention", 17, [int("num_heads", 1)]));
    let key = 3f32.ln();
    case().on(f32s(&[1, 2, 1, 3, 1], &[0.0, 0.0, 4.0, 1.0, key, 8.0])).gives("f32[1, 2, 1] 6 7");
    case().on(counting(&[1, 2, 1])).on(f32s(&[1, 2, 1, 2, 1], &[0.0, 4.0, key, 8.0])).gives("f32[1, 2, 1] 6 7");
}

#[test]
fn group_query_attention_appends_to_each_sequence_and_checks_its_length() {
    let integers = |shape: &[usize], values: &[i32]| tensor(DType::I32, shape, values.iter().copied());
    let case = |last: &[i32], total| {
        let attributes = [int("num_heads", 1), int("kv_num_heads", 1)];
        let case = within("com.microsoft", op("GroupQueryAttention", 17, attributes));
        let case = case.on(f32s(&[2, 1, 3], &[0.0, 0.0, 8.0, 0.0, 0.0, 6.0])).omit().omit();
        let past = || counting(&[2, 1, 2, 1]);
        case.on(past()).on(past()).on(integers(&[2], last)).on(integers(&[], &[total])).outputs(3)
    };
    case(&[2, 1], 3).gives("f32[2, 1, 1] 3 4; f32[2, 1, 3, 1] 0 1 0 2 0 0; f32[2, 1, 3, 1] 0 1 8 2 6 0");
    let idle = (0..9).fold(case(&[2, 1], 3).outputs(1), |case, _| case.omit());
    idle.on(integers(&[2], &[1, 0])).gives("f32[2, 1, 1] 3 2.5");
    assert!(case(&[3, 1], 3).dynamic().contains("index 3, from input \"x5\", is out of range"));
    assert!(case(&[3, 1], 4).dynamic().contains("is out of range"), "the past is too short");
}

#[test]
fn rotary_embeddings_pair_halves_or_neighbours() {
    // Position 1 is a quarter turn.
    let case = |interleaved, position| {
        let attributes = [int("interleaved", interleaved), int("rotary_embedding_dim", 4), int("num_heads", 1)];
        let case = op("RotaryEmbedding", 23, attributes).on(f32s(&[1, 1, 5], &[1.0, 2.0, 3.0, 4.0, 5.0]));
        let case = case.on(f32s(&[2, 2], &[1.0, 1.0, 0.0, 0.0])).on(f32s(&[2, 2], &[0.0, 0.0, 1.0, 1.0]));
        case.on(i64s(&[1, 1], &[position]))
    };
    case(0, 1).gives("f32[1, 1, 5] -3 -4 1 2 5");
    case(1, 1).gives("f32[1, 1, 5] -2 1 -4 3 5");
    assert!(case(0, 2).dynamic().contains("index 2, from input \"x3\", is out of range"));
}

#[test]
fn linear_attention_fades_and_corrects_its_state() {
    let tokens = |values: &[f32]| f32s(&[1, values.len(), 1], values);
    let case = |rule| {
        let attributes = [int("q_num_heads", 1), int("kv_num_heads", 1), string("update_rule", rule)];
        let case = op("LinearAttention", 29, attributes).outputs(2);
        case.on(tokens(&[1.0, 10.0])).on(tokens(&[1.0, 2.0])).on(tokens(&[4.0, 7.0])).on(head(&[2.0]))
    };
    case("linear").gives("f32[1, 2, 1] 6 200; f32[1, 1, 1, 1] 20");
    let halving = tokens(&[0.5f32.ln(); 2]);
    case("gated_delta").on(halving).on(tokens(&[1.0, 0.5])).gives("f32[1, 2, 1] 4 50; f32[1, 1, 1, 1] 5");
    assert!(case("delta").dynamic().contains("beta for the delta rules"));
}

#[test]
fn causal_convolution_carries_its_history() {
    let case = || op("CausalConvWithState", 29, [int("dilation", 2)]).outputs(2);
    let (x, taps) = (f32s(&[1, 1, 3], &[1.0, 2.0, 3.0]), f32s(&[1, 1, 2], &[10.0, 1.0]));
    case().on(x).on(taps.clone()).gives("f32[1, 1, 3] 1 2 13; f32[1, 1, 2] 2 3");
    let next = case().on(f32s(&[1, 1, 1], &[4.0])).on(taps).on(floats(&[0.5])).on(f32s(&[1, 1, 2], &[2.0, 3.0]));
    next.gives("f32[1, 1, 1] 24.5; f32[1, 1, 2] 3 4");
}

#[test]
fn grouped_matmul_chooses_a_matrix_for_each_row() {
    let case = |transposed| op("GroupedMatMul", 29, [int("transB", transposed)]).on(f32s(&[1, 2], &[1.0, 10.0]));
    let chosen = |case: Case, group| case.on(counting(&[2, 2, 2])).on(i64s(&[1, 2], &[group, 0]));
    chosen(case(0), 1).gives("f32[1, 2, 2] 64 75 20 31");
    chosen(case(1), 1).on(counting(&[2, 2])).gives("f32[1, 2, 2] 56 79 10 33");
    assert!(chosen(case(0), 2).dynamic().contains("is out of range"));
}

#[test]
fn einsum_follows_numpy() {
    einsum("ba").on(counting(&[2, 3])).gives("f32[3, 2] 0 3 1 4 2 5");
    einsum("ii").on(counting(&[3, 3])).gives("f32[] 12");
    einsum("...ii -> ...i").on(counting(&[2, 2, 2])).gives("f32[2, 2] 0 3 4 7");
    einsum("a,B").on(floats(&[1.0, 2.0])).on(floats(&[1.0, 10.0])).gives("f32[2, 2] 1 2 10 20");
    einsum("...k,...k").on(counting(&[2, 1, 2])).on(counting(&[2, 2])).gives("f32[2, 2] 1 3 3 13");
    einsum("ij,jk->ki").with(counting(&[2, 2])).on(counting(&[2, 3])).gives("f32[3, 2] 3 9 4 14 5 19");
    einsum("ij,j->i").on(counting(&[2, 3])).with(floats(&[2.0])).gives("f32[2] 6 24");
    einsum("i,i,i,->").on(list(&[1, 2])).on(list(&[3, 4])).on(list(&[5, 6])).on(i64s(&[], &[2])).gives("i64[] 126");
    einsum("ij,jk").on(counting(&[1, 0])).on(counting(&[0, 2])).gives("f32[1, 2] 0 0");
    for (equation, why) in [
        ("i", "gives operand 0 1 axes, but it has 2"),
        ("ij,j", "is for 2 operands"),
        ("ij->ii", "different letters"),
        ("ij->k", "different letters"),
        ("i.", "only letters"),
        ("ii", "does not fit the equation"),
    ] {
        assert!(einsum(equation).on(counting(&[2, 3])).dynamic().contains(why), "{equation}");
    }
}

#[test]
fn einsum_multiplies_the_cheapest_pair_first() {
    let model = Model::new(12).input("a", DType::F32, "50, 50").input("v", DType::F32, "50");
    let graph = model.node("Einsum", "a, a, v", "y", [string("equation", "ij,jk,k")]).output("y").import().unwrap();
    let products = graph.nodes.iter().filter(|node| matches!(node.op, Op::Contraction { .. }));
    assert_eq!(products.map(|node| graph.type_text(&node.ty)).collect::<Vec<_>>(), ["f32[50]"; 2]);
}

#[test]
fn rms_normalization_gives_the_type_of_its_scale() {
    let case = op("RMSNormalization", 23, [float("epsilon", 0.0)]).on(tensor(DType::F16, &[1, 2], [1000, -7000]));
    case.on(floats(&[1.0, 10.0])).gives("f32[1, 2] 0.2 -14");
}

#[test]
fn log_softmax_keeps_tiny_results() {
    let case = op("LogSoftmax", 13, []).on(floats(&[5.0, -25.0, -25.0]));
    let found = interpret(&case.model.import().unwrap(), &case.feeds).unwrap()[0].get(0).to_f64();
    assert!((found / (-2.0 * (-30f64).exp()) - 1.0).abs() < 1e-6, "{found}");
    op("LogSoftmax", 13, []).on(floats(&[3.0, 3.0, HIDDEN])).gives("f32[3] -0.6931 -0.6931 -inf");
}
