//! Recognises depthwise convolution and pooling of channels-last images, from a stage's index maps.

use wootz_graph::{Binary, DType, Dim, Reduce, Step, StepId};

use super::{Core, Element, Plan, Stage};

/// A sliding reduction of f32 elements or bytes, perhaps times a filter's. Both run along the `column` variable.
pub struct Window<'a> {
    pub op: Reduce,
    /// The type of the terms, to which the input's elements are cast.
    pub dtype: DType,
    pub input: &'a Element,
    pub filter: Option<&'a Element>,
    pub column: usize,
}

impl<'a> Window<'a> {
    /// `stage` as a window, if it is one whose padding can be left out.
    pub fn of(plan: &Plan, stage: &'a Stage) -> Option<Self> {
        let &Core::Reduce(op, ref term) = &stage.core else { return None };
        let dtype = term.dtype(term.result());
        let is_byte = |id: StepId| matches!(term.dtype(id), DType::I8 | DType::U8);
        (dtype == DType::F32 || is_byte(term.result())).then_some(())?;
        let read = |id: StepId| {
            let Step::Read(read) = term.step(id) else { return None };
            let element = &stage.loads[read.operand];
            let is_neutral = element.guards.is_empty() || read.outside == Some(op.identity(term.dtype(id)));
            (read.index.is_empty() && is_neutral).then_some(element)
        };
        let widened = |id: StepId| match *term.step(id) {
            Step::Cast(code) if is_byte(code) && dtype == DType::F32 && op == Reduce::Sum => read(code),
            _ => read(id),
        };
        let (input, filter) = match *term.step(term.result()) {
            Step::Binary(Binary::Mul, a, b) if op == Reduce::Sum && dtype == DType::F32 => {
                (widened(a)?, Some(read(b)?))
            }
            _ => (widened(term.result())?, None),
        };
        let slides = |position: &Dim| {
            let (results, summed): (Vec<u32>, Vec<u32>) =
                position.vars().iter().partition(|&&var| (var as usize) < stage.shape.len());
            !results.is_empty() && !summed.is_empty()
        };
        input.index.iter().any(slides).then_some(())?;
        let runs_along = |var: usize| {
            [input].into_iter().chain(filter).all(|element| plan.address(element).stride(var) == Some(Dim::ONE))
                && !input.guards.iter().any(|(position, _)| position.has_var(var))
                && stage.shape[var].as_fixed().is_some_and(|columns| columns >= 4)
        };
        let column = (0..stage.shape.len()).find(|&var| runs_along(var))?;
        let is_plain =
            |filter: &Element| filter.guards.is_empty() && (input.guards.is_empty() || plan.is_finite(filter));
        filter.is_none_or(is_plain).then_some(Window { op, dtype, input, filter, column })
    }
}
