//! Shortens the formulas that quantise: `(round(x) + zero)` cast to a byte, with saturation.
//!
//! Vector units have no such cast, but adding a large number to a clamped `x` leaves the nearest integer in the low
//! bits. That gives the same code for every `x`, infinities and NaN included.

use wootz_graph::{Binary, DType, Formula, Scalar, Step, StepId, Unary};

use super::codes::is_byte;
use super::{Core, Stage, needed_steps};

/// Floats near this are one apart, and its low bits are zeros.
const SHIFTER: f64 = 12_582_912.0;

/// Rewrites the formulas of `stage`.
pub(super) fn shorten(stage: &mut Stage) {
    shorten_formula(&mut stage.value);
    if let Core::Reduce(_, term) = &mut stage.core {
        shorten_formula(term);
    }
}

fn shorten_formula(formula: &mut Formula) {
    if !formula.steps().iter().any(|&(_, dtype)| is_byte(dtype)) {
        return;
    }
    let (mut writer, mut ids) = (Writer { new: Formula::default(), codes: vec![] }, Vec::<StepId>::new());
    for (step, dtype) in formula.steps() {
        let step = step.renamed(|id| ids[id.number()]);
        ids.push(writer.shorter(&step, *dtype).unwrap_or_else(|| writer.new.push(step, *dtype)));
    }
    *formula = needed_steps(&writer.new, ids[formula.result().number()]);
}

/// A byte that the formula computes.
#[derive(Clone, Copy)]
struct Code {
    id: StepId,
    /// The f32 zero point.
    zero: StepId,
    /// The code less the zero point, plus [`SHIFTER`], in f32.
    shifted: StepId,
}

struct Writer {
    new: Formula,
    codes: Vec<Code>,
}

impl Writer {
    /// A quicker way to compute `step`, if there is one.
    fn shorter(&mut self, step: &Step, dtype: DType) -> Option<StepId> {
        match *step {
            Step::Cast(x) if is_byte(dtype) && self.new.dtype(x) == DType::F32 => self.encode(x, dtype),
            Step::Cast(x) if dtype == DType::F32 => {
                let Code { zero, shifted, .. } = *self.codes.iter().find(|code| code.id == x)?;
                let shifter = self.number(SHIFTER);
                let steps = self.binary(Binary::Sub, shifted, shifter);
                Some(if self.literal(zero) == Some(0.0) { steps } else { self.binary(Binary::Add, steps, zero) })
            }
            // Decoding takes away the zero point, which may have just been added.
            Step::Binary(Binary::Sub, x, zero) if dtype == DType::F32 => match *self.new.step(x) {
                _ if matches!(self.new.step(zero), Step::Const(value) if value.bits() == 0) => Some(x),
                Step::Binary(Binary::Add, steps, added) if added == zero => {
                    let Step::Binary(Binary::Sub, shifted, shifter) = *self.new.step(steps) else { return None };
                    let is_code = self.codes.iter().any(|code| (code.shifted, code.zero) == (shifted, zero));
                    (is_code && self.literal(shifter) == Some(SHIFTER)).then_some(steps)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// The cast of `sum` to the byte `dtype`, if it is a rounded number plus a zero point of that type.
    fn encode(&mut self, sum: StepId, dtype: DType) -> Option<StepId> {
        let (rounded, zero) = match *self.new.step(sum) {
            Step::Binary(Binary::Add, rounded, zero) => (rounded, zero),
            _ => (sum, self.number(0.0)),
        };
        let Step::Unary(Unary::Round, mut x) = *self.new.step(rounded) else { return None };
        let is_code = match *self.new.step(zero) {
            Step::Const(value) => value.cast(dtype).to_f64() == value.to_f64(),
            Step::Cast(code) => self.new.dtype(code) == dtype,
            _ => false,
        };
        is_code.then_some(())?;
        let [least, greatest] = [Scalar::lowest(dtype), Scalar::highest(dtype)];
        // The quarter is rounded away. Without it LLVM takes two steps for a maximum with zero.
        let [low, high, none] = [least.to_f64() - 0.25, greatest.to_f64(), 0.0].map(|code| {
            let code = self.number(code);
            self.binary(Binary::Sub, code, zero)
        });
        // NaN has the code 0. Where that is the least, the comparison with `low` sees to it.
        if dtype.is_signed() {
            x = self.choose(Binary::Equal, [x, x], [x, none]);
        }
        let x = self.choose(Binary::Less, [low, x], [x, low]);
        let (capped, shifter) = (self.choose(Binary::Less, [x, high], [x, high]), self.number(SHIFTER));
        let shifted = self.binary(Binary::Add, capped, shifter);

        // The byte itself is capped as an integer, which the instructions that pack it do for nothing.
        let [bits, origin] = [(Binary::Add, x, shifter), (Binary::Sub, shifter, zero)].map(|(op, a, b)| {
            let float = self.binary(op, a, b);
            self.new.push(Step::Unary(Unary::Reinterpret(DType::I32), float), DType::I32)
        });
        let mut code = self.new.push(Step::Binary(Binary::Sub, bits, origin), DType::I32);
        for (op, limit) in [(Binary::Max, least), (Binary::Min, greatest)] {
            let limit = self.new.push(Step::Const(limit.cast(DType::I32)), DType::I32);
            code = self.new.push(Step::Binary(op, code, limit), DType::I32);
        }
        let id = self.new.push(Step::Cast(code), dtype);
        self.codes.push(Code { id, zero, shifted });
        Some(id)
    }

    /// `chosen` where `test` holds of `a` and `b`, and otherwise `other`.
    fn choose(&mut self, test: Binary, [a, b]: [StepId; 2], [chosen, other]: [StepId; 2]) -> StepId {
        let holds = self.new.push(Step::Binary(test, a, b), DType::Bool);
        self.new.push(Step::Select(holds, chosen, other), DType::F32)
    }

    fn literal(&self, id: StepId) -> Option<f64> {
        if let Step::Const(value) = self.new.step(id) { Some(value.to_f64()) } else { None }
    }

    fn number(&mut self, value: f64) -> StepId {
        self.new.push(Step::Const(Scalar::from_f64(DType::F32, value)), DType::F32)
    }

    fn binary(&mut self, op: Binary, a: StepId, b: StepId) -> StepId {
        match (op, self.literal(a).zip(self.literal(b))) {
            (Binary::Sub, Some((a, b))) => self.number(a - b),
            _ => self.new.push(Step::Binary(op, a, b), DType::F32),
        }
    }
}
