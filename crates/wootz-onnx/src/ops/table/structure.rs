//! Constants, control flow, sequences and optionals.

use super::row;
use crate::ops::Function::One;
use crate::ops::Types::Any;
use crate::ops::{Operator, create, optional};

pub const OPERATORS: &[Operator] = &[
    row("Constant", 1, Any, One(create::constant)).note("No sparse values."),
    row("Identity", 1, Any, One(|_, node| node.input(0))),
    row("OptionalGetElement", 15, Any, One(optional::get_element)),
    row("OptionalHasElement", 15, Any, One(optional::has_element)),
];
