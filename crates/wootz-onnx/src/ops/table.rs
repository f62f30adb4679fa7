//! The table of operators, from which docs/operators.md is written.

use wootz_graph::{Binary, Reduce, Unary};

use super::Function::{Many, One};
use super::Types::{Any, Bools, Floats, Numbers};
use super::elementwise::{binary, swapped, unary, variadic};
use super::{Function, Operator, Types};
use super::{activation, create, elementwise, gather, matmul, normalize, optional, pad, pool, reduce, shape, slice};

const fn row(name: &'static str, since: i64, types: Types, function: Function) -> Operator {
    Operator { name, since, types, function, note: "" }
}

impl Operator {
    const fn note(self, note: &'static str) -> Operator {
        Operator { note, ..self }
    }
}

const AXES: &str = "Known: `axes`.";
const INDICES: &str = "An index out of range fails the run.";

/// In alphabetical order.
pub const OPERATORS: &[Operator] = &[
    row("Abs", 6, Numbers, One(|b, node| unary(b, node, Unary::Abs))),
    row("Add", 7, Numbers, One(|b, node| binary(b, node, Binary::Add))),
    row("And", 7, Bools, One(|b, node| binary(b, node, Binary::And))),
    row("AveragePool", 7, Floats, One(pool::average_pool))
        .note("What a `ceil_mode` window covers past the pads never counts in the divisor."),
    row("BatchNormalization", 7, Floats, One(normalize::batch_normalization)).note("Inference only."),
    row("Cast", 6, Any, One(elementwise::cast)).note("A float out of an integer's range saturates; NaN gives 0."),
    row("CastLike", 15, Any, One(elementwise::cast_like)).note("As Cast."),
    row("Ceil", 6, Floats, One(|b, node| unary(b, node, Unary::Ceil))),
    row("Clip", 6, Numbers, One(activation::clip)).note("From opset 11, an omitted bound lets an infinity through."),
    row("Concat", 4, Any, One(shape::concat)),
    row("Constant", 1, Any, One(create::constant)).note("No sparse values."),
    row("ConstantOfShape", 9, Any, One(create::constant_of_shape)).note("Known: the shape."),
    row("Conv", 1, Floats, One(matmul::conv)),
    row("Cos", 7, Floats, One(|b, node| unary(b, node, Unary::Cos))),
    row("Div", 7, Numbers, One(|b, node| binary(b, node, Binary::Div))).note("An integer divided by 0 gives 0."),
    row("Dropout", 7, Floats, Many(activation::dropout)).note("Inference only. Known: `training_mode`."),
    row("Equal", 7, Any, One(|b, node| binary(b, node, Binary::Equal))),
    row("Erf", 9, Numbers, One(elementwise::erf)),
    row("Exp", 6, Floats, One(|b, node| unary(b, node, Unary::Exp))),
    row("Expand", 8, Any, One(shape::expand)).note("Known: the shape."),
    row("Flatten", 1, Any, One(shape::flatten)),
    row("Floor", 6, Floats, One(|b, node| unary(b, node, Unary::Floor))),
    row("Gather", 1, Any, One(gather::gather)).note(INDICES),
    row("GatherElements", 11, Any, One(gather::gather_elements)).note(INDICES),
    row("GatherND", 11, Any, One(gather::gather_nd)).note(INDICES),
    row("Gelu", 20, Floats, One(activation::gelu)),
    row("Gemm", 7, Numbers, One(matmul::gemm)),
    row("GlobalAveragePool", 1, Floats, One(pool::global_average_pool)),
    row("GlobalMaxPool", 1, Floats, One(pool::global_max_pool)),
    row("Greater", 7, Numbers, One(|b, node| swapped(b, node, Binary::Less))),
    row("GreaterOrEqual", 12, Numbers, One(|b, node| swapped(b, node, Binary::LessOrEqual))),
    row("HardSigmoid", 6, Floats, One(activation::hard_sigmoid)),
    row("HardSwish", 14, Floats, One(activation::hard_swish)),
    row("Identity", 1, Any, One(|_, node| node.input(0))),
    row("IsInf", 10, Floats, One(elementwise::is_inf)),
    row("IsNaN", 9, Floats, One(elementwise::is_nan)),
    row("LayerNormalization", 17, Floats, Many(normalize::layer_normalization))
        .note("Computes in f32 or wider, whatever `stash_type` says."),
    row("LeakyRelu", 6, Floats, One(activation::leaky_relu)),
    row("Less", 7, Numbers, One(|b, node| binary(b, node, Binary::Less))),
    row("LessOrEqual", 12, Numbers, One(|b, node| binary(b, node, Binary::LessOrEqual))),
    row("Log", 6, Floats, One(|b, node| unary(b, node, Unary::Log))),
    row("LogSoftmax", 1, Floats, One(normalize::log_softmax)),
    row("MatMul", 1, Numbers, One(matmul::matmul)),
    row("Max", 6, Numbers, One(|b, node| variadic(b, node, Binary::Max))),
    row("MaxPool", 1, Numbers, Many(pool::max_pool)).note("`Indices` gives the first of equal maxima."),
    row("Mean", 6, Floats, One(elementwise::mean)),
    row("Min", 6, Numbers, One(|b, node| variadic(b, node, Binary::Min))),
    row("Mod", 10, Numbers, One(elementwise::modulo)).note("An integer modulo 0 gives 0."),
    row("Mul", 7, Numbers, One(|b, node| binary(b, node, Binary::Mul))),
    row("Neg", 6, Numbers, One(|b, node| unary(b, node, Unary::Neg))),
    row("Not", 1, Bools, One(|b, node| unary(b, node, Unary::Not))),
    row("OptionalGetElement", 15, Any, One(optional::get_element)),
    row("OptionalHasElement", 15, Any, One(optional::has_element)),
    row("Or", 7, Bools, One(|b, node| binary(b, node, Binary::Or))),
    row("PRelu", 7, Numbers, One(activation::prelu)),
    row("Pad", 2, Any, One(pad::pad)).note("Known: `pads`, `axes`. Negative pads crop before others pad."),
    row("Pow", 7, Numbers, One(elementwise::pow)),
    row("Range", 11, Numbers, One(create::range)).note("Known: all three inputs."),
    row("Reciprocal", 6, Floats, One(elementwise::reciprocal)),
    row("ReduceL1", 1, Numbers, One(reduce::l1)).note(AXES),
    row("ReduceL2", 1, Numbers, One(reduce::l2)).note(AXES),
    row("ReduceLogSum", 1, Numbers, One(reduce::log_sum)).note(AXES),
    row("ReduceLogSumExp", 1, Numbers, One(reduce::log_sum_exp)).note(AXES),
    row("ReduceMax", 1, Any, One(|b, node| reduce::plain(b, node, Reduce::Max))).note(AXES),
    row("ReduceMean", 1, Numbers, One(reduce::mean)).note("Known: `axes`. The mean of no floats is NaN."),
    row("ReduceMin", 1, Any, One(|b, node| reduce::plain(b, node, Reduce::Min))).note(AXES),
    row("ReduceProd", 1, Numbers, One(|b, node| reduce::plain(b, node, Reduce::Product))).note(AXES),
    row("ReduceSum", 1, Numbers, One(reduce::sum)).note(AXES),
    row("ReduceSumSquare", 1, Numbers, One(reduce::sum_square)).note(AXES),
    row("Relu", 6, Numbers, One(activation::relu)),
    row("Reshape", 5, Any, One(shape::reshape))
        .note("Known: the shape. Only a constant 0 or -1 is special: a dynamic size that turns out to be 0 means 0."),
    row("Round", 11, Floats, One(|b, node| unary(b, node, Unary::Round))),
    row("Shape", 1, Any, One(shape::shape)),
    row("Sigmoid", 6, Floats, One(activation::sigmoid)),
    row("Sign", 9, Numbers, One(elementwise::sign)),
    row("Sin", 7, Floats, One(|b, node| unary(b, node, Unary::Sin))),
    row("Size", 1, Any, One(shape::size)),
    row("Slice", 1, Any, One(slice::slice)).note(
        "Known: `starts`, `ends`, `axes`, `steps`. On a dynamic axis a bound of 2^31 - 1 or more means its end, \
         and a longer axis fails the run.",
    ),
    row("Softmax", 1, Floats, One(normalize::softmax)),
    row("Split", 2, Any, Many(slice::split)).note("Known: `split`."),
    row("Sqrt", 6, Floats, One(|b, node| unary(b, node, Unary::Sqrt))),
    row("Squeeze", 1, Any, One(shape::squeeze)).note("Known: `axes`, or without them which sizes are 1."),
    row("Sub", 7, Numbers, One(|b, node| binary(b, node, Binary::Sub))),
    row("Sum", 6, Floats, One(|b, node| variadic(b, node, Binary::Add))),
    row("Tanh", 6, Floats, One(|b, node| unary(b, node, Unary::Tanh))),
    row("Tile", 6, Any, One(shape::tile)).note("Known: `repeats`."),
    row("Transpose", 1, Any, One(shape::transpose)),
    row("Trilu", 14, Any, One(pad::trilu)),
    row("Unsqueeze", 1, Any, One(shape::unsqueeze)).note(AXES),
    row("Where", 9, Any, One(elementwise::select)),
    row("Xor", 7, Bools, One(|b, node| binary(b, node, Binary::Xor))),
];
