//! Folds the scale that follows a product of bytes into the constants ahead of it.
//!
//! `round((sum * unit + bias) / scale)` becomes `round(sum * gain + offset)`, as ONNX's own quantised products are
//! defined. A number that is all but halfway between two codes may then take the other, so `--strict-math` leaves it.

use wootz_graph::{Binary, DType, Formula, Read, Scalar, Step, StepId, Tensor, Unary};

use super::codes::is_byte;
use super::{Core, Element, Place, Plan, Stage, needed_steps};
use crate::Weight;

/// The scales whose inverse can neither overflow a sensible constant nor flush it to zero.
const SCALES: std::ops::Range<f64> = 1e-12..1e12;
/// How many sums and activations a scale moves across.
const MAX_DEPTH: usize = 4;
/// A larger constant is not copied.
const MAX_ELEMENTS: usize = 1 << 16;

pub(super) fn fold(plan: &mut Plan) {
    let mut stages = std::mem::take(&mut plan.stages);
    for stage in &mut stages {
        if stage.multiplies_bytes(plan) {
            fold_stage(plan, stage);
        }
    }
    plan.stages = stages;
}

impl Stage {
    /// Whether the core sums products whose left factors are bytes.
    pub fn multiplies_bytes(&self, plan: &Plan) -> bool {
        match &self.core {
            Core::Contraction([(view, _), _]) => is_byte(plan[view.buffer].dtype),
            Core::Product(product) => is_byte(plan[product.lhs.buffer].dtype),
            Core::Reduce(_, term) if let Step::Binary(Binary::Mul, factor, _) = *term.step(term.result()) => {
                matches!(*term.step(factor), Step::Cast(code) if is_byte(term.dtype(code)))
            }
            _ => false,
        }
    }
}

fn fold_stage(plan: &mut Plan, stage: &mut Stage) {
    let mut folder = Folder { plan, origin: &stage.origin, loads: &mut stage.loads, new: Formula::default() };
    let mut ids = Vec::<StepId>::new();
    for (step, dtype) in stage.value.steps() {
        let mut step = step.renamed(|id| ids[id.number()]);
        if let Step::Unary(Unary::Round, x) = &mut step {
            *x = folder.without_division(*x).unwrap_or(*x);
        }
        ids.push(folder.new.push(step, *dtype));
    }
    stage.value = needed_steps(&folder.new, ids[stage.value.result().number()]);
    drop_unread(stage);
}

/// Removes the loads that no formula reads, so that the constants they name stay out of the library.
fn drop_unread(stage: &mut Stage) {
    let (old, kept) = (std::mem::take(&mut stage.loads), std::cell::RefCell::new(Vec::new()));
    let term = if let Core::Reduce(_, term) = &mut stage.core { Some(term) } else { None };
    for formula in term.into_iter().chain([&mut stage.value]) {
        *formula = super::rewritten(formula, Formula::default(), |_, step| {
            let (Step::Read(read), mut kept) = (&step, kept.borrow_mut()) else { return step };
            let operand = kept.iter().position(|&load| load == read.operand).unwrap_or_else(|| {
                kept.push(read.operand);
                kept.len() - 1
            });
            Step::Read(Read { operand, ..read.clone() })
        });
    }
    stage.loads = kept.take().into_iter().map(|load| old[load].clone()).collect();
}

struct Folder<'a> {
    plan: &'a mut Plan,
    /// The name for the new constants. An initializer's own would promise its values to those who look it up.
    origin: &'a str,
    loads: &'a mut Vec<Element>,
    new: Formula,
}

impl Folder<'_> {
    /// `quotient` by other means, if its divisor is an f32 literal.
    fn without_division(&mut self, quotient: StepId) -> Option<StepId> {
        let Step::Binary(Binary::Div, x, scale) = *self.new.step(quotient) else { return None };
        let Step::Const(scale) = *self.new.step(scale) else { return None };
        (scale.dtype() == DType::F32 && SCALES.contains(&scale.to_f64())).then_some(())?;
        self.divided(x, scale.to_f64(), MAX_DEPTH).or_else(|| {
            let inverse = self.number(1.0 / scale.to_f64());
            Some(self.new.push(Step::Binary(Binary::Mul, x, inverse), DType::F32))
        })
    }

    /// `x` over the positive `scale`, if that takes no more steps than `x` does.
    fn divided(&mut self, x: StepId, scale: f64, depth: usize) -> Option<StepId> {
        let step = match self.new.step(x).clone() {
            Step::Const(value) => return Some(self.number(value.to_f64() / scale)),
            Step::Read(read) => Step::Read(self.divided_weight(read, scale)?),
            Step::Binary(Binary::Mul, a, b) => match self.divided(b, scale, depth.checked_sub(1)?) {
                Some(b) => Step::Binary(Binary::Mul, a, b),
                None => Step::Binary(Binary::Mul, self.divided(a, scale, depth - 1)?, b),
            },
            Step::Binary(op @ (Binary::Add | Binary::Sub | Binary::Min | Binary::Max), a, b) if depth > 0 => {
                Step::Binary(op, self.divided(a, scale, depth - 1)?, self.divided(b, scale, depth - 1)?)
            }
            _ => return None,
        };
        Some(self.new.push(step, DType::F32))
    }

    fn divided_weight(&mut self, read: Read, scale: f64) -> Option<Read> {
        let element = self.loads[read.operand].clone();
        let Place::Weight(weight) = &self.plan[element.buffer].place else { return None };
        (element.guards.is_empty() && weight.tensor.len() <= MAX_ELEMENTS).then_some(())?;
        let values = weight.tensor.iter().map(|value| Scalar::from_f64(DType::F32, value.to_f64() / scale));
        let tensor = Tensor::from_scalars(DType::F32, weight.tensor.shape().into(), values).ok()?;
        let (place, shape) = (Place::Weight(Weight::new(self.origin, tensor)), self.plan[element.buffer].shape.clone());
        self.loads.push(Element { buffer: self.plan.add_buffer(DType::F32, &shape, place), ..element });
        Some(Read { operand: self.loads.len() - 1, ..read })
    }

    fn number(&mut self, value: f64) -> StepId {
        self.new.push(Step::Const(Scalar::from_f64(DType::F32, value)), DType::F32)
    }
}
