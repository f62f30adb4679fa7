//! Moves factors from the operands of a product to its result, where that saves a pass over memory.
//!
//! Exporters scale attention's queries and keys, which also repeats the keys of grouped heads, and they divide each
//! score by its row's total. Both are applied after the sum here. That changes rounding, and a row of weights that a
//! model replaces by zeros gives zero even beside values that are not finite, so `--strict-math` leaves them alone.

use std::collections::HashMap;

use wootz_graph::index::{axes, compose};
use wootz_graph::{Binary, DType, Dim, Formula, Read, Reduce, Scalar, Step, StepId, Unary};

use super::{BufferId, Core, Element, Place, Plan, Stage, View};

/// Moving a scale that is further from 1 would change which sums overflow.
const MAX_SCALE: f64 = 256.0;

enum Factor {
    Scale(f64),
    /// The inverse of the sum of a row of the operand. Where `drops_nan`, quotients that are NaN become zero.
    Softmax {
        total: Element,
        drops_nan: bool,
    },
}

pub(super) fn move_factors(plan: &mut Plan) {
    let (mut writers, mut reads) = (HashMap::<_, Vec<usize>>::new(), HashMap::<_, usize>::new());
    for (number, stage) in plan.stages.iter().enumerate() {
        writers.entry(stage.store.buffer).or_default().push(number);
        let operands = stage.contracted();
        for buffer in stage.loads.iter().map(|load| load.buffer).chain(operands.iter().map(|(view, _)| view.buffer)) {
            *reads.entry(buffer).or_default() += 1;
        }
    }
    let mut is_dropped = vec![false; plan.stages.len()];
    for number in 0..plan.stages.len() {
        let writer = |buffer: BufferId| {
            let &[only] = &writers.get(&buffer)?[..] else { return None };
            Some(&plan.stages[only])
                .filter(|stage| stage.store.index == axes(&plan[buffer].shape) && stage.shape == plan[buffer].shape)
        };
        let stage = &plan.stages[number];
        let Core::Contraction(operands) = &stage.core else { continue };
        let is_weight = |buffer: BufferId| matches!(plan[buffer].place, Place::Weight(_));
        if operands
            .iter()
            .any(|(view, access)| access.padded || is_weight(view.buffer) || plan[view.buffer].dtype != DType::F32)
        {
            continue;
        }
        let (mut operands, mut factors) = (operands.clone(), Vec::new());
        for (view, access) in &mut operands {
            let is_private = reads[&view.buffer] == 1 && matches!(plan[view.buffer].place, Place::Workspace);
            let found = writer(view.buffer).filter(|_| is_private).and_then(split);
            let Some((source, mut factor)) = found.filter(|(source, _)| !is_weight(source.buffer)) else { continue };
            if let Factor::Softmax { total, .. } = &mut factor {
                let at = compose(&view.index, &access.index);
                total.index = compose(&total.index, &at);
                let term = Element { index: compose(&source.index, &at), ..source.clone() };
                if !is_row_total(stage, &term, total, &writer) {
                    continue;
                }
            }
            is_dropped[writers[&view.buffer][0]] = true;
            factors.push((factor, writers[&view.buffer][0]));
            *view =
                View { buffer: source.buffer, shape: view.shape.clone(), index: compose(&source.index, &view.index) };
        }
        if !factors.is_empty() {
            let origins = factors.iter().flat_map(|&(_, writer)| plan.stages[writer].fused.clone()).collect::<Vec<_>>();
            let stage = &mut plan.stages[number];
            stage.core = Core::Contraction(operands);
            stage.fused.extend(origins);
            apply(stage, factors.into_iter().map(|(factor, _)| factor));
        }
    }
    let mut is_dropped = is_dropped.into_iter();
    plan.stages.retain(|_| is_dropped.next() == Some(false));
}

/// Multiplies by the inverse of each literal that a product's epilogue divides by. A formula that
/// rounds to integers is left alone, since a quotient that was whole might no longer be.
pub(super) fn invert_divisors(stage: &mut Stage) {
    let rounds = |(step, _): &(Step, DType)| match *step {
        Step::Cast(from) => stage.value.dtype(from).is_float(),
        _ => matches!(step, Step::Unary(Unary::Floor | Unary::Ceil | Unary::Round, _) | Step::Binary(Binary::Rem, ..)),
    };
    if !matches!(stage.core, Core::Contraction(_)) || stage.value.steps().iter().any(rounds) {
        return;
    }
    stage.value = super::rewritten(&stage.value, Formula::default(), |formula, step| {
        let Step::Binary(Binary::Div, a, b) = step else { return step };
        let Step::Const(divisor) = *formula.step(b) else { return step };
        if divisor.dtype() != DType::F32 || !is_modest(divisor.to_f64()) {
            return step;
        }
        Step::Binary(Binary::Mul, a, number(formula, 1.0 / divisor.to_f64()))
    });
}

fn is_modest(scale: f64) -> bool {
    (1.0 / MAX_SCALE..=MAX_SCALE).contains(&scale.abs())
}

fn number(formula: &mut Formula, value: f64) -> StepId {
    formula.push(Step::Const(Scalar::from_f64(DType::F32, value)), DType::F32)
}

/// The element that step `id` reads, if it is sure to exist.
fn plain_read<'s>(stage: &'s Stage, formula: &Formula, id: StepId) -> Option<&'s Element> {
    let Step::Read(read) = formula.step(id) else { return None };
    Some(&stage.loads[read.operand]).filter(|load| read.index.is_empty() && load.guards.is_empty())
}

/// The element and the factor whose product `stage` stores.
fn split(stage: &Stage) -> Option<(Element, Factor)> {
    let (Core::None, formula) = (&stage.core, &stage.value) else { return None };
    let read = |id| plain_read(stage, formula, id).cloned();
    let literal = |id| if let Step::Const(value) = formula.step(id) { Some(value.to_f64()) } else { None };
    let scale = |scale: f64| is_modest(scale).then_some(Factor::Scale(scale));
    let (result, drops_nan) = match *formula.step(formula.result()) {
        Step::Select(test, zero, x) if literal(zero) == Some(0.0) => {
            let Step::Unary(Unary::Not, test) = *formula.step(test) else { return None };
            (Some(x).filter(|_| *formula.step(test) == Step::Binary(Binary::Equal, x, x))?, true)
        }
        _ => (formula.result(), false),
    };
    match *formula.step(result) {
        Step::Binary(Binary::Div, a, b) if literal(b).is_none() => {
            read(a).zip(read(b).map(|total| Factor::Softmax { total, drops_nan }))
        }
        _ if drops_nan => None,
        Step::Binary(Binary::Div, a, b) => read(a).zip(scale(1.0 / literal(b)?)),
        Step::Binary(Binary::Mul, a, b) => read(a).or(read(b)).zip(scale(literal(a).or(literal(b))?)),
        _ => None,
    }
}

/// Whether `total` is the sum of `term` over just what `stage` sums, and the terms are a softmax's exponentials.
fn is_row_total<'p>(
    stage: &Stage,
    term: &Element,
    total: &Element,
    writer: &dyn Fn(BufferId) -> Option<&'p Stage>,
) -> bool {
    let (Some(sum), Some(terms), &[extent]) = (writer(total.buffer), writer(term.buffer), &stage.extents[..]) else {
        return false;
    };
    let (Core::Reduce(Reduce::Sum, summed), Step::Unary(Unary::Exp, power)) =
        (&sum.core, terms.value.step(terms.value.result()))
    else {
        return false;
    };
    let at = [&total.index[..], &[Dim::var(stage.shape.len(), extent)]].concat();
    let is_term = |read: &Element| read.buffer == term.buffer && compose(&read.index, &at) == term.index;
    // Only less the row's maximum are the terms near 1, so that their sum can wait for the division.
    let is_peak = |read: &Element| {
        writer(read.buffer)
            .is_some_and(|peak| matches!(peak.core, Core::Reduce(Reduce::Max, _)) && peak.extents == sum.extents)
    };
    matches!(*terms.value.step(*power), Step::Binary(Binary::Sub, _, shift) if plain_read(terms, &terms.value, shift).is_some_and(is_peak))
        && matches!(sum.value.step(sum.value.result()), Step::Operand(_))
        && sum.extents == stage.extents
        && !total.index.iter().any(|position| position.has_var(stage.shape.len()))
        && plain_read(sum, summed, summed.result()).is_some_and(is_term)
}

/// Multiplies the core's result by `factors`, ahead of the stage's epilogue.
fn apply(stage: &mut Stage, factors: impl Iterator<Item = Factor>) {
    let (mut new, mut scale) = (Formula::default(), 1.0);
    let mut sum = new.push(Step::Operand(0), DType::F32);
    for factor in factors {
        let (total, drops_nan) = match factor {
            Factor::Scale(factor) => {
                scale *= factor;
                continue;
            }
            Factor::Softmax { total, drops_nan } => (total, drops_nan),
        };
        let total_read = Read { operand: stage.loads.len(), index: vec![], outside: None };
        stage.loads.push(total);
        let total = new.push(Step::Read(total_read), DType::F32);
        let [zero, one, infinity] = [0.0, 1.0, f64::INFINITY].map(|value| number(&mut new, value));
        let gain = new.push(Step::Binary(Binary::Div, one, total), DType::F32);
        let product = new.push(Step::Binary(Binary::Mul, sum, gain), DType::F32);
        // With any other total, each quotient is zero or NaN. An empty row's total is zero too.
        let has_weights = if drops_nan {
            let [a, b] = [(zero, total), (total, infinity)]
                .map(|(a, b)| new.push(Step::Binary(Binary::Less, a, b), DType::Bool));
            new.push(Step::Binary(Binary::And, a, b), DType::Bool)
        } else {
            let [a, b] = [Dim::ZERO, stage.extents[0]].map(|dim| new.push(Step::Dim(dim), DType::I64));
            new.push(Step::Binary(Binary::Less, a, b), DType::Bool)
        };
        sum = new.push(Step::Select(has_weights, product, zero), DType::F32);
    }
    if scale != 1.0 {
        let scale = number(&mut new, scale);
        sum = new.push(Step::Binary(Binary::Mul, sum, scale), DType::F32);
    }
    stage.value = super::rewritten(&stage.value, new, |formula, step| match step {
        Step::Operand(_) => formula.step(sum).clone(),
        step => step,
    });
}
