//! Bounds the steps of a formula, which shows that they are neither infinite nor NaN.

use wootz_graph::index::volume;
use wootz_graph::{Binary, Formula, Reduce, Step, StepId, Unary};

use super::{Core, Place, Plan, Stage};

/// Far enough below the greatest f32 that no rounding can carry a bounded step beyond it.
const LIMIT: f64 = 1e30;
/// A larger constant is not searched.
const MAX_ELEMENTS: usize = 1 << 16;

/// For each step of one of the stage's formulas, about the most that its magnitude can be.
/// It is infinity where the step may not be finite.
pub(super) fn of(plan: &Plan, stage: &Stage, formula: &Formula) -> Vec<f64> {
    let mut bounds = Vec::<f64>::new();
    for (step, dtype) in formula.steps() {
        let bound = |id: &StepId| bounds[id.number()];
        let found = match step {
            Step::Const(value) => value.to_f64().abs(),
            _ if !dtype.is_float() => 2f64.powi(dtype.bits() as i32),
            _ if dtype.size() < 4 => f64::INFINITY,
            Step::Read(read)
                if let (Place::Weight(weight), None) =
                    (&plan[stage.loads[read.operand].buffer].place, read.outside)
                    && weight.tensor.len() <= MAX_ELEMENTS
                    && weight.tensor.dtype() == *dtype =>
            {
                weight.tensor.iter().map(|value| value.to_f64().abs()).max_by(f64::total_cmp).unwrap_or(0.0)
            }
            Step::Operand(_)
                if let (Core::Reduce(Reduce::Sum, term), Some(count)) =
                    (&stage.core, volume(&stage.extents).as_fixed()) =>
            {
                of(plan, stage, term)[term.result().number()] * count as f64
            }
            Step::Cast(a) | Step::Unary(Unary::Neg | Unary::Abs, a) => bound(a),
            Step::Unary(Unary::Round, a) => bound(a) + 1.0,
            Step::Binary(Binary::Add | Binary::Sub, a, b) => bound(a) + bound(b),
            Step::Binary(Binary::Mul, a, b) => bound(a) * bound(b),
            Step::Binary(Binary::Div, a, b)
                if matches!(formula.step(*b), Step::Const(_)) && (1.0 / LIMIT..LIMIT).contains(&bound(b)) =>
            {
                bound(a) / bound(b)
            }
            Step::Binary(Binary::Min | Binary::Max, a, b) | Step::Select(_, a, b) => bound(a).max(bound(b)),
            _ => f64::INFINITY,
        };
        bounds.push(if found < LIMIT { found } else { f64::INFINITY });
    }
    bounds
}
