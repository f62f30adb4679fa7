//! Constants, control flow, sequences and optionals.

use super::row;
use crate::ops::Function::{Many, One, Values};
use crate::ops::Types::Any;
use crate::ops::{Operator, constant, control, optional, scan_loop, sequence};

pub const OPERATORS: &[Operator] = &[
    row("ConcatFromSequence", 11, Any, Values(sequence::concat)),
    row("Constant", 1, Any, One(constant::constant)),
    row("Identity", 1, Any, Values(|_, node| Ok(vec![node.value(0)?.clone()]))),
    row("If", 1, Any, Values(control::branch)),
    row("Loop", 1, Any, Values(control::repeat))
        .note("The body's condition ends the loop even if `cond` is omitted, as in onnxruntime."),
    row("Optional", 15, Any, Values(optional::optional)),
    row("OptionalGetElement", 15, Any, Values(optional::get_element)),
    row("OptionalHasElement", 15, Any, Values(optional::has_element)),
    row("Scan", 8, Any, Many(scan_loop::scan)).note("In opset 8, outputs past a sequence's length are zero."),
    row("SequenceAt", 11, Any, Values(sequence::at)),
    row("SequenceConstruct", 11, Any, Values(sequence::construct)),
    row("SequenceEmpty", 11, Any, Values(sequence::empty)),
    row("SequenceErase", 11, Any, Values(sequence::erase)),
    row("SequenceInsert", 11, Any, Values(sequence::insert)),
    row("SequenceLength", 11, Any, Values(sequence::length)),
    row("SequenceMap", 17, Any, Values(sequence::map)),
    row("SplitToSequence", 11, Any, Values(sequence::split))
        .note("`keepdims` also applies if `split` is the constant scalar 1, as in onnxruntime."),
];
