//! Recurrent layers and signal processing.

use crate::ops::Operator;

pub const OPERATORS: &[Operator] = &[];
