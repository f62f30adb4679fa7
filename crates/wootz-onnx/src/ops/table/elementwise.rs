//! Arithmetic, activations, casts and random numbers.

use wootz_graph::{Binary, Unary};

use super::row;
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Any, Bools, Floats, Numbers};
use crate::ops::elementwise::{binary, swapped, unary, variadic};
use crate::ops::{Operator, activation, convert, elementwise};

pub const OPERATORS: &[Operator] = &[
    row("Abs", 6, Numbers, One(|b, node| unary(b, node, Unary::Abs))),
    row("Add", 7, Numbers, One(|b, node| binary(b, node, Binary::Add))),
    row("And", 7, Bools, One(|b, node| binary(b, node, Binary::And))),
    row("BitCast", 26, Any, One(convert::bit_cast)).note("A bool is read as 0 or 1, and any other byte becomes true."),
    row("Cast", 6, Any, One(convert::cast)).note("A float out of an integer's range saturates; NaN gives 0."),
    row("CastLike", 15, Any, One(convert::cast_like)).note("As Cast."),
    row("Ceil", 6, Floats, One(|b, node| unary(b, node, Unary::Ceil))),
    row("Clip", 6, Numbers, One(activation::clip)).note("From opset 11, an omitted bound lets an infinity through."),
    row("Cos", 7, Floats, One(|b, node| unary(b, node, Unary::Cos))),
    row("Div", 7, Numbers, One(|b, node| binary(b, node, Binary::Div))).note("An integer divided by 0 gives 0."),
    row("Dropout", 7, Floats, Many(activation::dropout)).note("Inference only. Known: `training_mode`."),
    row("Equal", 7, Any, One(|b, node| binary(b, node, Binary::Equal))),
    row("Erf", 9, Numbers, One(elementwise::erf)),
    row("Exp", 6, Floats, One(|b, node| unary(b, node, Unary::Exp))),
    row("Floor", 6, Floats, One(|b, node| unary(b, node, Unary::Floor))),
    row("Gelu", 20, Floats, One(activation::gelu)),
    row("Greater", 7, Numbers, One(|b, node| swapped(b, node, Binary::Less))),
    row("GreaterOrEqual", 12, Numbers, One(|b, node| swapped(b, node, Binary::LessOrEqual))),
    row("HardSigmoid", 6, Floats, One(activation::hard_sigmoid)),
    row("HardSwish", 14, Floats, One(activation::hard_swish)),
    row("IsInf", 10, Floats, One(elementwise::is_inf)),
    row("IsNaN", 9, Floats, One(elementwise::is_nan)),
    row("LeakyRelu", 6, Floats, One(activation::leaky_relu)),
    row("Less", 7, Numbers, One(|b, node| binary(b, node, Binary::Less))),
    row("LessOrEqual", 12, Numbers, One(|b, node| binary(b, node, Binary::LessOrEqual))),
    row("Log", 6, Floats, One(|b, node| unary(b, node, Unary::Log))),
    row("Max", 6, Numbers, One(|b, node| variadic(b, node, Binary::Max))),
    row("Mean", 6, Floats, One(elementwise::mean)),
    row("Min", 6, Numbers, One(|b, node| variadic(b, node, Binary::Min))),
    row("Mod", 10, Numbers, One(elementwise::modulo)).note("An integer modulo 0 gives 0."),
    row("Mul", 7, Numbers, One(|b, node| binary(b, node, Binary::Mul))),
    row("Neg", 6, Numbers, One(|b, node| unary(b, node, Unary::Neg))),
    row("Not", 1, Bools, One(|b, node| unary(b, node, Unary::Not))),
    row("Or", 7, Bools, One(|b, node| binary(b, node, Binary::Or))),
    row("PRelu", 7, Numbers, One(activation::prelu)),
    row("Pow", 7, Numbers, One(elementwise::pow)),
    row("Reciprocal", 6, Floats, One(elementwise::reciprocal)),
    row("Relu", 6, Numbers, One(activation::relu)),
    row("Round", 11, Floats, One(|b, node| unary(b, node, Unary::Round))),
    row("Sigmoid", 6, Floats, One(activation::sigmoid)),
    row("Sign", 9, Numbers, One(elementwise::sign)),
    row("Sin", 7, Floats, One(|b, node| unary(b, node, Unary::Sin))),
    row("Sqrt", 6, Floats, One(|b, node| unary(b, node, Unary::Sqrt))),
    row("Sub", 7, Numbers, One(|b, node| binary(b, node, Binary::Sub))),
    row("Sum", 6, Floats, One(|b, node| variadic(b, node, Binary::Add))),
    row("Tanh", 6, Floats, One(|b, node| unary(b, node, Unary::Tanh))),
    row("Where", 9, Any, One(elementwise::select)),
    row("Xor", 7, Bools, One(|b, node| binary(b, node, Binary::Xor))),
];
