//! Constants, control flow, sequences and optionals.

use super::row;
use crate::ops::Function::{One, Values};
use crate::ops::Types::Any;
use crate::ops::{Operator, constant, optional};

pub const OPERATORS: &[Operator] = &[
    row("Constant", 1, Any, One(constant::constant)),
    row("Identity", 1, Any, Values(|_, node| Ok(vec![node.value(0)?.clone()]))),
    row("OptionalGetElement", 15, Any, Values(optional::get_element)),
    row("OptionalHasElement", 15, Any, Values(optional::has_element)),
];
