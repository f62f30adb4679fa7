//! Recognises the formulas that widen a small weight to f32: `(code - zero) * scale`, or the cast of a 16-bit float.
//!
//! The rewrites leave such a formula unfolded where products and gathers can read the small form.

use crate::{Binary, DType, Dim, Formula, Step, StepId};

/// The parts of such a formula. Each is cast to f32 before it is used.
#[derive(Clone, Copy, Debug)]
pub struct Decoding {
    /// An integer of up to 8 bits, or a 16-bit float that is the whole formula.
    pub code: Field,
    /// What is taken from the code.
    pub zero: Option<Field>,
    /// What the difference is multiplied by.
    pub scale: Option<Field>,
}

/// An element of an operand, some bits of one, or a literal.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The step that gives the element.
    pub source: StepId,
    /// If the element is a u8 that holds several numbers: how far it is shifted down, and how many bits are kept.
    pub bits: Option<(Dim, u32)>,
}

impl Decoding {
    /// The parts of `formula`, if it is one.
    pub fn of(formula: &Formula) -> Option<Decoding> {
        let peel = |id: StepId, wanted: Binary| match *formula.step(id) {
            Step::Binary(op, rest, operand) if op == wanted => Some((rest, Some(Field::of(formula, operand)?))),
            _ => Some((id, None)),
        };
        let (difference, scale) = peel(formula.result(), Binary::Mul)?;
        let (code, zero) = peel(difference, Binary::Sub)?;
        let code = Field::of(formula, code).filter(|code| !matches!(formula.step(code.source), Step::Const(_)))?;
        let is_small = match formula.dtype(code.source) {
            DType::F16 | DType::BF16 => zero.is_none() && scale.is_none(),
            dtype => dtype.is_integer() && dtype.size() == 1,
        };
        is_small.then_some(Decoding { code, zero, scale })
    }
}

impl Field {
    /// The field whose value as an f32 is step `id`.
    fn of(formula: &Formula, id: StepId) -> Option<Field> {
        let uncast = |id: StepId, dtype: DType| match *formula.step(id) {
            _ if formula.dtype(id) != dtype => None,
            Step::Cast(inner) => Some(inner),
            _ => Some(id),
        };
        let is_source = |id: StepId| match formula.step(id) {
            Step::Read(read) => read.outside.is_none() && formula.step(id).uses().is_empty(),
            step => matches!(step, Step::Operand(_) | Step::Const(_)),
        };
        let number = uncast(id, DType::F32)?;
        if is_source(number) {
            return Some(Field { source: number, bits: None });
        }
        let Step::Binary(Binary::And, shifted, mask) = *formula.step(uncast(number, DType::I32)?) else { return None };
        let (Step::Binary(Binary::ShiftRight, word, count), Step::Const(mask)) =
            (formula.step(shifted), formula.step(mask))
        else {
            return None;
        };
        let source = uncast(*word, DType::U32).filter(|&byte| is_source(byte) && formula.dtype(byte) == DType::U8)?;
        let shift = match *formula.step(uncast(*count, DType::U32)?) {
            Step::Dim(dim) => dim,
            Step::Const(count) if count.dtype() == DType::U32 => Dim::fixed(count.bits() as i64),
            _ => return None,
        };
        let width = [2, 4, 8].into_iter().find(|width| mask.bits() == (1 << width) - 1)?;
        (shift.floor_div(8) == Dim::ZERO).then_some(Field { source, bits: Some((shift, width)) })
    }
}
