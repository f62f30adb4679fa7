//! Moves a cheap activation into the input transforms that read its result, which saves a pass over memory.

use std::collections::HashMap;

use wootz_graph::index::{axes, compose};
use wootz_graph::{Binary, DType, Dim, Formula, Step, StepId};

use super::{BufferId, Core, Element, Place, Plan, Stage};

/// Neighbouring squares overlap, so an element is computed more than once.
const MAX_STEPS: usize = 8;

/// Removes each stage whose readers can all compute it themselves.
pub(super) fn absorb(plan: &mut Plan) {
    let mut users: HashMap<BufferId, Vec<usize>> = HashMap::new();
    for (number, stage) in plan.stages.iter().enumerate() {
        stage.reads().chain([&stage.store]).for_each(|element| users.entry(element.buffer).or_default().push(number));
    }
    let mut is_kept = vec![true; plan.stages.len()];
    for (number, is_kept) in is_kept.iter_mut().enumerate() {
        let producer = &plan.stages[number];
        let Some(prologue) = as_prologue(plan, producer) else { continue };
        let readers = users[&producer.store.buffer].iter().filter(|&&user| user != number);
        let sources = readers.map(|&reader| Some((reader, source(plan, producer, &plan.stages[reader])?)));
        let Some(sources) = sources.collect::<Option<Vec<_>>>() else { continue };
        let names = producer.fused.clone();
        for (reader, source) in sources {
            let stage = &mut plan.stages[reader];
            if let Core::Product(product) = &mut stage.core
                && let Some(winograd) = &mut product.winograd
            {
                (product.lhs, winograd.prologue) = (source, Some(prologue.clone()));
                stage.fused.splice(0..0, names.clone());
            }
        }
        *is_kept = false;
    }
    let mut is_kept = is_kept.into_iter();
    plan.stages.retain(|_| is_kept.next() == Some(true));
}

/// The formula of `stage`, if it is a short function of one f32 element that leaves the zeros of padding as they are.
fn as_prologue(plan: &Plan, stage: &Stage) -> Option<Formula> {
    let ([load], Core::None, buffer) = (&stage.loads[..], &stage.core, &plan[stage.store.buffer]) else { return None };
    let is_whole = matches!(buffer.place, Place::Workspace) && stage.store.index == axes(&buffer.shape);
    let is_plain = load.guards.is_empty() && plan[load.buffer].dtype == DType::F32;
    if !is_whole || !is_plain || stage.value.steps().len() > MAX_STEPS {
        return None;
    }
    // For each step, its place in the new formula, and its value at zero if that is known.
    let (mut formula, mut steps) = (Formula::default(), Vec::<(StepId, Option<f64>)>::new());
    for (step, dtype) in stage.value.steps() {
        let at_zero = |id: StepId| steps[id.number()].1;
        let value = match *step {
            Step::Read(ref read) if read.index.is_empty() => Some(0.0),
            Step::Const(value) => Some(value.to_f64()).filter(|value| value.is_finite()),
            Step::Select(_, a, b) => at_zero(a).filter(|_| at_zero(a) == at_zero(b)),
            Step::Binary(op, a, b) => match (op, at_zero(a).zip(at_zero(b))) {
                (Binary::Less, _) => None,
                (Binary::Mul, pair) => pair.filter(|&(a, b)| a == 0.0 || b == 0.0).map(|_| 0.0),
                (Binary::Max, pair) => pair.map(|(a, b)| a.max(b)),
                (Binary::Min, pair) => pair.map(|(a, b)| a.min(b)),
                _ => return None,
            },
            _ => return None,
        };
        let step = if let Step::Read(_) = step { Step::Operand(0) } else { step.renamed(|id| steps[id.number()].0) };
        steps.push((formula.push(step, *dtype), value));
    }
    let (result, at_zero) = steps[stage.value.result().number()];
    formula.push(formula.step(result).clone(), formula.dtype(result));
    (at_zero == Some(0.0)).then_some(formula)
}

/// What `reader` would read in place of the result of `producer`, if only its input transform reads that.
fn source(plan: &Plan, producer: &Stage, reader: &Stage) -> Option<Element> {
    let product = reader.product()?;
    let (lhs, load, result) = (&product.lhs, &producer.loads[0], producer.store.buffer);
    let is_free = product.winograd.as_ref()?.prologue.is_none();
    if !is_free || lhs.buffer != result || reader.loads.iter().any(|load| load.buffer == result) {
        return None;
    }
    let source = Element { buffer: load.buffer, index: compose(&load.index, &lhs.index), guards: lhs.guards.clone() };
    (plan.address(&source).stride(reader.var_extents().len() - 1) == Some(Dim::ONE)).then_some(source)
}
