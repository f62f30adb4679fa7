//! Recurrent layers and signal processing.

use super::row;
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Floats, Numbers};
use crate::ops::{Operator, recurrent, spectral};

pub const OPERATORS: &[Operator] = &[
    row("BlackmanWindow", 17, Numbers, One(spectral::blackman_window)),
    row("DFT", 17, Floats, One(spectral::dft)).note("The axis must be known. Lengths up to 2^31."),
    row("GRU", 7, Floats, Many(recurrent::gru)).note("As RNN."),
    row("HammingWindow", 17, Numbers, One(spectral::hamming_window)),
    row("HannWindow", 17, Numbers, One(spectral::hann_window)),
    row("LSTM", 7, Floats, Many(recurrent::lstm)).note("As RNN. `clip` bounds the gates' sums, and not the cell."),
    row("MelWeightMatrix", 17, Numbers, One(spectral::mel_weight_matrix))
        .note("What lies outside the spectrum is left out."),
    row("RNN", 7, Floats, Many(recurrent::rnn)).note(
        "Only activations that have an alpha or a beta take one from its list. \
        `Y` is zero past a sequence's end, and so is the last state of an empty sequence.",
    ),
    row("STFT", 17, Floats, One(spectral::stft)).note("A real signal may lack its last axis."),
];
