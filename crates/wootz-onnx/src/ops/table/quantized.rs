//! Quantisation and packing.

use super::{MICROSOFT, row};
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Bools, Floats, Numbers};
use crate::ops::{
    Operator, block_weights, gguf, pack, quantize, quantized_conv, quantized_layers, quantized_matmul, recurrent,
};

pub const OPERATORS: &[Operator] = &[
    row("ConvInteger", 10, Numbers, One(quantized_conv::conv_integer)),
    row("DequantizeLinear", 10, Numbers, One(quantize::dequantize_linear)),
    row("DequantizeLinear", 1, Numbers, One(quantize::dequantize_linear)).within(MICROSOFT),
    row("DequantizePacked", 29, Numbers, One(gguf::dequantize_packed)).note("Not the IQ1, IQ2 and IQ3 formats."),
    row("DynamicQuantizeLSTM", 1, Floats, Many(recurrent::dynamic_quantize_lstm)).within(MICROSOFT),
    row("DynamicQuantizeLinear", 11, Floats, Many(quantize::dynamic_quantize_linear)),
    row("DynamicQuantizeMatMul", 1, Floats, One(quantized_matmul::dynamic_quantize_matmul)).within(MICROSOFT),
    row("GatherBlockQuantized", 1, Numbers, One(block_weights::gather_block_quantized)).within(MICROSOFT),
    row("MatMulBnb4", 1, Floats, One(block_weights::matmul_bnb4)).within(MICROSOFT).note("Only with `transB`."),
    row("MatMulInteger", 10, Numbers, One(quantized_matmul::matmul_integer)),
    row("MatMulIntegerToFloat", 1, Numbers, One(quantized_matmul::matmul_integer_to_float)).within(MICROSOFT),
    row("MatMulNBits", 1, Floats, One(block_weights::matmul_n_bits))
        .within(MICROSOFT)
        .note("2, 4 or 8 bits, without `g_idx`. Computes in f32 at every `accuracy_level`."),
    row("Pack", 29, Numbers, One(pack::pack)),
    row("QGemm", 1, Numbers, One(quantized_matmul::qgemm)).within(MICROSOFT),
    row("QLinearAdd", 1, Numbers, One(quantized_layers::add)).within(MICROSOFT),
    row("QLinearAveragePool", 1, Numbers, One(quantized_layers::average_pool)).within(MICROSOFT),
    row("QLinearConcat", 1, Floats, One(quantized_layers::concat)).within(MICROSOFT),
    row("QLinearConv", 10, Numbers, One(quantized_conv::qlinear_conv)),
    row("QLinearGlobalAveragePool", 1, Numbers, One(quantized_layers::global_average_pool)).within(MICROSOFT),
    row("QLinearLeakyRelu", 1, Numbers, One(quantized_layers::leaky_relu)).within(MICROSOFT),
    row("QLinearMatMul", 10, Numbers, One(quantized_matmul::qlinear_matmul)),
    row("QLinearMul", 1, Numbers, One(quantized_layers::mul)).within(MICROSOFT),
    row("QLinearSigmoid", 1, Numbers, One(quantized_layers::sigmoid)).within(MICROSOFT),
    row("QLinearSoftmax", 1, Numbers, One(quantized_layers::softmax)).within(MICROSOFT),
    row("QLinearWhere", 1, Bools, One(quantized_layers::select)).within(MICROSOFT),
    row("QuantizeLinear", 10, Numbers, One(quantize::quantize_linear))
        .note("With an i32 scale the division is in f64, and with an `f8e8m0` scale in f32."),
    row("QuantizeLinear", 1, Numbers, One(quantize::quantize_linear)).within(MICROSOFT),
    row("Unpack", 29, Numbers, One(pack::unpack)),
];
