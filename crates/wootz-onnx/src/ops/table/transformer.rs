//! Matrix products, attention and the layers around them.

use super::row;
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Floats, Numbers};
use crate::ops::{Operator, matmul, normalize};

pub const OPERATORS: &[Operator] = &[
    row("Gemm", 7, Numbers, One(matmul::gemm)),
    row("LayerNormalization", 17, Floats, Many(normalize::layer_normalization))
        .note("Computes in f32 or wider, whatever `stash_type` says."),
    row("LogSoftmax", 1, Floats, One(normalize::log_softmax)),
    row("MatMul", 1, Numbers, One(matmul::matmul)),
    row("Softmax", 1, Floats, One(normalize::softmax)),
];
