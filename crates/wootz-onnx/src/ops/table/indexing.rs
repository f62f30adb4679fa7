//! Shapes, slices, gathers, scatters, reductions and searches.

use wootz_graph::Reduce;

use super::{MICROSOFT, row};
use crate::ops::Function::{Many, One};
use crate::ops::Types::{Any, Floats, Numbers};
use crate::ops::{
    Operator, create, cumulative, determinant, gather, loss, pad, reduce, scatter, search, shape, slice, suppress,
    unique,
};

const AXES: &str = "Known: `axes`.";
const INDICES: &str = "An index out of range fails the run.";
const FINDS_NAN: &str = "NaN beats every number.";
const LABELS: &str = "A label out of range fails the run.";
const UPDATES: &str = "An index out of range fails the run. Of two updates to one place, the later wins. \
    The total for a `mean` of integers wraps at 64 bits.";

pub const OPERATORS: &[Operator] = &[
    row("ArgMax", 1, Any, One(|b, node| search::arg_extreme(b, node, Reduce::Max))).note(FINDS_NAN),
    row("ArgMin", 1, Any, One(|b, node| search::arg_extreme(b, node, Reduce::Min))).note(FINDS_NAN),
    row("Compress", 9, Any, One(search::compress)).note("A true condition past the end of the axis fails the run."),
    row("Concat", 4, Any, One(shape::concat)),
    row("ConstantOfShape", 9, Any, One(create::constant_of_shape)),
    row("CumProd", 26, Numbers, One(|b, node| cumulative::running(b, node, Reduce::Product))).note("Known: `axis`."),
    row("CumSum", 11, Numbers, One(|b, node| cumulative::running(b, node, Reduce::Sum))).note("Known: `axis`."),
    row("Det", 11, Floats, One(determinant::det)),
    row("Expand", 8, Any, One(shape::expand)),
    row("EyeLike", 9, Any, One(create::eye_like)),
    row("Flatten", 1, Any, One(shape::flatten)),
    row("Gather", 1, Any, One(gather::gather)).note(INDICES),
    row("GatherElements", 11, Any, One(gather::gather_elements)).note(INDICES),
    row("GatherND", 11, Any, One(gather::gather_nd)).note(INDICES),
    row("Hardmax", 1, Floats, One(search::hardmax)).note(FINDS_NAN),
    row("LogCumSumExp", 29, Floats, One(cumulative::log_cum_sum_exp)),
    row("NegativeLogLikelihoodLoss", 12, Floats, One(loss::negative_log_likelihood)).note(LABELS),
    row("NonMaxSuppression", 10, Floats, One(suppress::non_max_suppression)),
    row("NonZero", 9, Any, One(search::non_zero)),
    row("OneHot", 9, Numbers, One(create::one_hot)),
    row("Pad", 2, Any, One(pad::pad)).note("Known: `axes`. Negative pads crop before others pad."),
    row("Range", 11, Numbers, One(create::range)),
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
    row("Reshape", 5, Any, One(shape::reshape)).note(
        "A 0 or -1 is special if it is a constant or comes from data. One computed from dynamic sizes is not, \
         and the run fails where that would change the result.",
    ),
    row("ReverseSequence", 10, Any, One(gather::reverse_sequence)).note("A length out of range fails the run."),
    row("Scatter", 9, Any, One(scatter::elements)).note(UPDATES),
    row("ScatterElements", 11, Any, One(scatter::elements)).note(UPDATES),
    row("ScatterND", 11, Any, One(scatter::nd)).note(UPDATES),
    row("Shape", 1, Any, One(shape::shape)),
    row("Size", 1, Any, One(shape::size)),
    row("Slice", 1, Any, One(slice::slice)).note(
        "Known: `axes`. On a dynamic axis a constant bound of 2^31 - 1 or more means its end, \
         and a longer axis fails the run.",
    ),
    row("SoftmaxCrossEntropyLoss", 12, Floats, Many(loss::softmax_cross_entropy)).note(LABELS),
    row("Split", 2, Any, Many(slice::split)),
    row("Squeeze", 1, Any, One(shape::squeeze)).note("Known: `axes`, or without them which sizes are 1."),
    row("TensorScatter", 24, Any, One(scatter::into_cache)).note("A linear write past the cache fails the run."),
    row("Tile", 6, Any, One(shape::tile)),
    row("TopK", 1, Numbers, Many(search::top_k)).note("Always sorted. NaN is the greatest."),
    row("Transpose", 1, Any, One(shape::transpose)),
    row("Trilu", 14, Any, One(pad::trilu)),
    row("Trilu", 1, Any, One(pad::trilu)).within(MICROSOFT),
    row("Unique", 11, Any, Many(unique::unique)).note("All NaNs are one value, which is the greatest."),
    row("Unsqueeze", 1, Any, One(shape::unsqueeze)).note(AXES),
];
