//! RNN, GRU and LSTM. Most cases use linear activations, so that their results can be followed by hand.

use wootz_graph::{DType, Tensor};
use wootz_onnx::testing::{AttributeProto, AttributeType, f32s, float, floats, int, string, tensor};

use crate::{Case, counting, op};

fn activations(names: &[&str]) -> AttributeProto {
    let strings = names.iter().map(|&name| name.to_owned().into()).collect();
    AttributeProto { name: "activations".into(), r#type: AttributeType::Strings.into(), strings, ..Default::default() }
}

/// The weights of one direction, with one input and one hidden unit.
fn column(values: &[f32]) -> Tensor {
    f32s(&[1, values.len(), 1], values)
}

fn lengths(values: &[i32]) -> Tensor {
    tensor(DType::I32, &[values.len()], values.iter().copied())
}

/// An RNN that appends each input to its state, as a decimal digit.
fn digits(direction: &str, layout: i64, x: Tensor) -> Case {
    let count = if direction == "bidirectional" { 2 } else { 1 };
    let attributes = [string("direction", direction), int("layout", layout), activations(&["Relu"; 2][..count])];
    let weights = |value: f32| f32s(&[count, 1, 1], &[value; 2][..count]);
    op("RNN", 14, attributes).outputs(2).on(x).with(weights(1.0)).with(weights(10.0))
}

#[test]
fn directions_and_layouts() {
    let x = || f32s(&[3, 2, 1], &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    digits("forward", 0, x()).gives("f32[3, 1, 2, 1] 1 4 12 45 123 456; f32[1, 2, 1] 123 456");
    digits("reverse", 0, x()).gives("f32[3, 1, 2, 1] 321 654 32 65 3 6; f32[1, 2, 1] 321 654");
    let both = digits("bidirectional", 1, x()).omit().omit().on(counting(&[3, 2, 1]));
    both.gives("f32[3, 2, 2, 1] 1 141 14 14 22 352 225 35 43 563 436 56; f32[3, 2, 1] 14 141 225 352 436 563");
}

#[test]
fn each_sequence_stops_at_its_own_length() {
    let x = || f32s(&[2, 3, 1], &[1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
    let reverse = |lengths| digits("reverse", 0, x()).omit().on(lengths).on(f32s(&[1, 3, 1], &[7.0, 8.0, 9.0]));
    reverse(lengths(&[2, 1, 0])).gives("f32[2, 1, 3, 1] 721 83 0 72 0 0; f32[1, 3, 1] 721 83 0");
    let forward = digits("forward", 0, x()).omit().on(lengths(&[1, 2, 1]));
    forward.gives("f32[2, 1, 3, 1] 1 3 5 0 34 0; f32[1, 3, 1] 1 34 5");
    assert!(reverse(lengths(&[2, 3, 0])).dynamic().contains("X has fewer steps than sequence_lens says"));
    assert!(reverse(lengths(&[2, -1, 0])).dynamic().contains("sequence_lens must not be negative"));
}

#[test]
fn empty_sequences_and_batches() {
    digits("bidirectional", 0, counting(&[0, 1, 1])).gives("f32[0, 2, 1, 1]; f32[2, 1, 1] 0 0");
    digits("forward", 0, counting(&[2, 0, 1])).omit().on(lengths(&[])).gives("f32[2, 1, 0, 1]; f32[1, 0, 1]");
}

#[test]
fn gru_resets_before_or_after_its_product() {
    // z = 0.25 and r = 3. The candidate is 5 + 100 + 3 * 2 * 7 + 1000, or 5 + 100 + 3 * (2 * 7 + 1000).
    for (linear_first, expected) in [(0, "f32[1, 1, 1, 1] 860.75"), (1, "f32[1, 1, 1, 1] 2360.75")] {
        let gru = op("GRU", 14, [activations(&["Relu", "Relu"]), int("linear_before_reset", linear_first)]);
        let weighted = gru.on(column(&[1.0])).on(column(&[0.25, 0.5, 5.0])).on(column(&[0.0, 1.0, 7.0]));
        let biased = weighted.on(f32s(&[1, 6], &[0.0, 0.0, 100.0, 0.0, 0.5, 1000.0]));
        biased.omit().on(column(&[2.0])).gives(expected);
    }
}

#[test]
fn lstm_gates_peepholes_coupling_and_clip() {
    let lstm = |attribute: AttributeProto| {
        let lstm = op("LSTM", 14, [activations(&["Affine"; 3]), attribute]).outputs(3).on(column(&[1.0]));
        let weighted = lstm.with(column(&[2.0, 3.0, 5.0, 6.0])).with(column(&[0.0, 0.0, 0.0, 1.0]));
        weighted.omit().omit().on(column(&[1.0])).on(column(&[10.0]))
    };
    let results = |hidden, cell| format!("f32[1, 1, 1, 1] {hidden}; f32[1, 1, 1] {hidden}; f32[1, 1, 1] {cell}");
    // i = 2, o = 3, f = 5, and the candidate is 7.
    lstm(int("hidden_size", 1)).gives(&results(192, 64));
    lstm(int("input_forget", 1)).gives(&results(12, 4));
    lstm(float("clip", 4.0)).gives(&results(144, 48));
    // i = 12 and f = 35 see the old cell, and o = 3 + 2 * 434 the new one.
    lstm(int("hidden_size", 1)).on(f32s(&[1, 3], &[1.0, 2.0, 3.0])).gives(&results(378014, 434));
}

#[test]
fn default_activations_in_half_precision() {
    // With every sum 1, the cell is sigmoid(1) * tanh(1) = 0.55677, and the output sigmoid(1) * tanh(cell) = 0.36961.
    let ones = |count: usize| tensor(DType::F16, &[1, count, 1], vec![1; count]);
    let lstm = op("LSTM", 7, []).outputs(3).on(ones(1)).with(ones(4)).with(ones(4));
    lstm.gives("f16[1, 1, 1, 1] 0.3696; f16[1, 1, 1] 0.3696; f16[1, 1, 1] 0.5566");
}

#[test]
fn activations_take_only_the_parameters_that_they_have() {
    let rnn = |names: [&str; 2], alphas: &[f32], betas: &[f32]| {
        let parameters = [floats("activation_alpha", alphas), floats("activation_beta", betas)];
        let attributes = parameters.into_iter().chain([activations(&names), string("direction", "bidirectional")]);
        op("RNN", 7, attributes)
            .on(f32s(&[1, 2, 1], &[-1.0, 2.0]))
            .with(f32s(&[2, 1, 1], &[1.0; 2]))
            .with(counting(&[2, 1, 1]))
    };
    rnn(["Softsign", "LeakyRelu"], &[0.5], &[]).gives("f32[1, 2, 2, 1] -0.5 0.6667 -0.5 2");
    rnn(["Elu", "Affine"], &[2.0, 3.0], &[4.0]).gives("f32[1, 2, 2, 1] -1.2642 2 1 10");
    rnn(["ScaledTanh", "HardSigmoid"], &[3.0], &[0.5]).gives("f32[1, 2, 2, 1] -1.3864 2.2848 0.3 0.9");
    rnn(["ThresholdedRelu", "softplus"], &[], &[]).gives("f32[1, 2, 2, 1] 0 2 0.3133 2.1269");
    assert!(rnn(["Tanh", "Swish"], &[], &[]).dynamic().contains("but it is \"Swish\""));
}

#[test]
fn operands_of_the_wrong_shape_are_named() {
    let gru = op("GRU", 14, []).on(column(&[1.0])).with(column(&[1.0; 3]));
    assert!(
        gru.clone().with(column(&[1.0; 4])).fixed().contains("R must have the shape [1, 3, 1], but it is f32[1, 4, 1]")
    );
    assert!(gru.with(column(&[1.0; 3])).on(counting(&[1, 3])).dynamic().contains("must have the shape [1, 6]"));
}
