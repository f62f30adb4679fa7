//! Shortens the formulas that quantise: `(round(x) + zero)` cast to a byte, with saturation.
//!
//! Vector units have no such cast, but adding a large number to a clamped `x` leaves the nearest integer in the low
//! bits. That gives the same code for every `x`, infinities and NaN included.

use wootz_graph::{Binary, DType, Formula, Scalar, Step, StepId, Unary};

use super::codes::is_byte;
use super::{Core, Plan, Stage, magnitudes, needed_steps};

/// Floats near this are one apart, and its low bits are zeros.
const SHIFTER: f64 = 12_582_912.0;

/// Rewrites the formulas of every stage.
pub(super) fn shorten(plan: &mut Plan) {
    for number in 0..plan.stages.len() {
        let stage = &plan.stages[number];
        let term = if let Core::Reduce(op, term) = &stage.core { Some((*op, term)) } else { None };
        let core = term.and_then(|(op, term)| Some(Core::Reduce(op, shortened(plan, stage, term)?)));
        if let Some(value) = shortened(plan, stage, &stage.value) {
            plan.stages[number].value = value;
        }
        if let Some(core) = core {
            plan.stages[number].core = core;
        }
    }
}

/// One of the stage's formulas, rewritten, if it has bytes.
fn shortened(plan: &Plan, stage: &Stage, formula: &Formula) -> Option<Formula> {
    formula.steps().iter().find(|&&(_, dtype)| is_byte(dtype))?;
    let magnitudes = magnitudes::of(plan, stage, formula);
    let (mut writer, mut ids) = (Writer { new: Formula::default(), codes: vec![] }, Vec::<StepId>::new());
    for (step, dtype) in formula.steps() {
        let may_meet_nan = step.uses().iter().any(|id| magnitudes[id.number()].is_infinite());
        let step = step.renamed(|id| ids[id.number()]);
        ids.push(writer.shorter(&step, *dtype, may_meet_nan).unwrap_or_else(|| writer.new.push(step, *dtype)));
    }
    Some(needed_steps(&writer.new, ids[formula.result().number()]))
}

/// A byte that the formula computes.
#[derive(Clone, Copy)]
struct Code {
    id: StepId,
    /// The f32 zero point.
    zero: StepId,
    /// The code less the zero point, plus [`SHIFTER`], in f32.
    shifted: StepId,
    /// The same, but with no upper limit.
    uncapped: StepId,
}

struct Writer {
    new: Formula,
    codes: Vec<Code>,
}

impl Writer {
    /// A quicker way to compute `step`, if there is one.
    fn shorter(&mut self, step: &Step, dtype: DType, may_meet_nan: bool) -> Option<StepId> {
        match *step {
            Step::Cast(x) if is_byte(dtype) && self.new.dtype(x) == DType::F32 => self.encode(x, dtype, may_meet_nan),
            // A signed code that is shifted to u8 is the code of a zero point 128 higher.
            Step::Binary(Binary::Xor, x, sign) if dtype == DType::U8 && self.literal(sign) == Some(128.0) => {
                let Step::Cast(signed) = *self.new.step(x) else { return None };
                let code = *self.codes.iter().find(|code| code.id == signed)?;
                let zero = self.number(self.literal(code.zero)? + 128.0);
                Some(self.pack(zero, [code.shifted, code.uncapped], dtype))
            }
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
    fn encode(&mut self, sum: StepId, dtype: DType, may_be_nan: bool) -> Option<StepId> {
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
        if dtype.is_signed() && may_be_nan {
            x = self.choose(Binary::Equal, [x, x], [x, none]);
        }
        let x = self.choose(Binary::Less, [low, x], [x, low]);
        let (capped, shifter) = (self.choose(Binary::Less, [x, high], [x, high]), self.number(SHIFTER));
        let shifted = [capped, x].map(|x| self.binary(Binary::Add, x, shifter));
        Some(self.pack(zero, shifted, dtype))
    }

    /// The byte of a [`Code`]. It is capped as an integer, which the instructions that pack it do for nothing.
    fn pack(&mut self, zero: StepId, [shifted, uncapped]: [StepId; 2], dtype: DType) -> StepId {
        let shifter = self.number(SHIFTER);
        let [bits, origin] = [uncapped, self.binary(Binary::Sub, shifter, zero)]
            .map(|float| self.new.push(Step::Unary(Unary::Reinterpret(DType::I32), float), DType::I32));
        let mut code = self.new.push(Step::Binary(Binary::Sub, bits, origin), DType::I32);
        for (op, limit) in [(Binary::Max, Scalar::lowest(dtype)), (Binary::Min, Scalar::highest(dtype))] {
            let limit = self.new.push(Step::Const(limit.cast(DType::I32)), DType::I32);
            code = self.new.push(Step::Binary(op, code, limit), DType::I32);
        }
        let id = self.new.push(Step::Cast(code), dtype);
        self.codes.push(Code { id, zero, shifted, uncapped });
        id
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
