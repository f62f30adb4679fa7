//! Convolution, pooling, resampling and normalisation of images.

use super::row;
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Floats, Numbers};
use crate::ops::{Operator, conv, normalize_image, pool};

pub const OPERATORS: &[Operator] = &[
    row("AveragePool", 7, Floats, One(pool::average_pool))
        .note("What a `ceil_mode` window covers past the pads never counts in the divisor."),
    row("BatchNormalization", 7, Floats, One(normalize_image::batch_normalization)).note("Inference only."),
    row("Conv", 1, Floats, One(conv::conv)),
    row("GlobalAveragePool", 1, Floats, One(pool::global_average_pool)),
    row("GlobalMaxPool", 1, Floats, One(pool::global_max_pool)),
    row("MaxPool", 1, Numbers, Many(pool::max_pool)).note("`Indices` gives the first of equal maxima."),
];
