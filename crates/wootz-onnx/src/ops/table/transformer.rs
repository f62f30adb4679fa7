//! Matrix products, attention and the layers around them.

use super::{MICROSOFT, row};
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Floats, Numbers};
use crate::ops::{Operator, attention, causal_conv, einsum, matmul, normalize, normalize_sum};

const STASH: &str = "Computes in f32 or wider, whatever `stash_type` says.";

pub const OPERATORS: &[Operator] = &[
    row("Attention", 23, Floats, Many(attention::attention))
        .note("Computes in f32 or wider, whatever `softmax_precision` says."),
    row("Attention", 1, Floats, Many(attention::projected_attention))
        .within(MICROSOFT)
        .note("No `do_rotary`, shared buffer for the past, or mask of rank 4."),
    row("CausalConvWithState", 27, Floats, Many(causal_conv::causal_conv_with_state)),
    row("Einsum", 12, Numbers, One(einsum::einsum)).note("A summed axis broadcasts only if its size is a fixed 1."),
    row("EmbedLayerNormalization", 1, Numbers, Many(normalize_sum::embed_layer_normalization)).within(MICROSOFT),
    row("FlexAttention", 1, Floats, One(attention::flex_attention))
        .within("ai.onnx.preview")
        .note("A query whose scores are all minus infinity gives zeros."),
    row("FusedGemm", 1, Floats, One(matmul::fused_gemm)).within(MICROSOFT),
    row("FusedMatMul", 1, Floats, One(matmul::fused_matmul)).within(MICROSOFT),
    row("Gemm", 7, Numbers, One(matmul::gemm)),
    row("GroupQueryAttention", 1, Floats, Many(attention::group_query_attention))
        .within(MICROSOFT)
        .note("No quantised or windowed cache, `qk_output`, or normalisation of queries and keys."),
    row("GroupedMatMul", 29, Floats, One(matmul::grouped_matmul)).note("Does not use the register tile."),
    row("LayerNormalization", 1, Floats, Many(normalize::layer_normalization)).note(
        "Standard from opset 17, but onnxruntime's optimiser writes it in any. \
         Computes in f32 or wider, whatever `stash_type` says.",
    ),
    row("LinearAttention", 27, Floats, Many(attention::linear_attention)).note("Takes one token at a time."),
    row("LogSoftmax", 1, Floats, One(normalize::log_softmax)),
    row("MatMul", 1, Numbers, One(matmul::matmul)),
    row("MultiHeadAttention", 1, Floats, Many(attention::multi_head_attention))
        .within(MICROSOFT)
        .note("No `past_sequence_length`, `cache_indirection` or `qk`. Packed operands take no bias."),
    row("QAttention", 1, Numbers, Many(attention::quantized_attention)).within(MICROSOFT).note("As Attention."),
    row("QEmbedLayerNormalization", 1, Numbers, Many(normalize_sum::quantized_embed_layer_normalization))
        .within(MICROSOFT),
    row("RMSNormalization", 23, Floats, One(normalize::rms_normalization)).note(STASH),
    row("RotaryEmbedding", 23, Floats, One(attention::rotary_embedding)),
    row("RotaryEmbedding", 1, Floats, One(attention::microsoft_rotary_embedding))
        .within(MICROSOFT)
        .note("No `scale` or `is_packed_batching`."),
    row("SimplifiedLayerNormalization", 1, Floats, Many(normalize::simplified_layer_normalization))
        .note("Not in the standard, but onnxruntime's optimiser writes it in this domain."),
    row("SimplifiedLayerNormalization", 1, Floats, Many(normalize::simplified_layer_normalization)).within(MICROSOFT),
    row("SkipLayerNormalization", 1, Floats, Many(normalize_sum::skip_layer_normalization)).within(MICROSOFT),
    row("SkipSimplifiedLayerNormalization", 1, Floats, Many(normalize_sum::skip_simplified_layer_normalization))
        .within(MICROSOFT),
    row("Softmax", 1, Floats, One(normalize::softmax)),
    row("TransposeMatMul", 1, Floats, One(matmul::fused_matmul)).within(MICROSOFT),
];
