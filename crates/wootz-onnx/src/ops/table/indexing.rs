//! Shapes, slices, gathers, scatters, reductions and searches.

use wootz_graph::Reduce;

use super::row;
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Any, Numbers};
use crate::ops::{Operator, create, gather, pad, reduce, shape, slice};

const AXES: &str = "Known: `axes`.";
const INDICES: &str = "An index out of range fails the run.";

pub const OPERATORS: &[Operator] = &[
    row("Concat", 4, Any, One(shape::concat)),
    row("ConstantOfShape", 9, Any, One(create::constant_of_shape)).note("Known: the shape."),
    row("Expand", 8, Any, One(shape::expand)).note("Known: the shape."),
    row("Flatten", 1, Any, One(shape::flatten)),
    row("Gather", 1, Any, One(gather::gather)).note(INDICES),
    row("GatherElements", 11, Any, One(gather::gather_elements)).note(INDICES),
    row("GatherND", 11, Any, One(gather::gather_nd)).note(INDICES),
    row("Pad", 2, Any, One(pad::pad)).note("Known: `pads`, `axes`. Negative pads crop before others pad."),
    row("Range", 11, Numbers, One(create::range)).note("Known: all three inputs."),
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
    row("Reshape", 5, Any, One(shape::reshape))
        .note("Known: the shape. Only a constant 0 or -1 is special: a dynamic size that turns out to be 0 means 0."),
    row("Shape", 1, Any, One(shape::shape)),
    row("Size", 1, Any, One(shape::size)),
    row("Slice", 1, Any, One(slice::slice)).note(
        "Known: `starts`, `ends`, `axes`, `steps`. On a dynamic axis a bound of 2^31 - 1 or more means its end, \
         and a longer axis fails the run.",
    ),
    row("Split", 2, Any, Many(slice::split)).note("Known: `split`."),
    row("Squeeze", 1, Any, One(shape::squeeze)).note("Known: `axes`, or without them which sizes are 1."),
    row("Tile", 6, Any, One(shape::tile)).note("Known: `repeats`."),
    row("Transpose", 1, Any, One(shape::transpose)),
    row("Trilu", 14, Any, One(pad::trilu)),
    row("Unsqueeze", 1, Any, One(shape::unsqueeze)).note(AXES),
];
