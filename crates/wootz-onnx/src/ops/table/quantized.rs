//! Quantisation.

use crate::ops::Operator;

pub const OPERATORS: &[Operator] = &[];
