//! Edits of formulas that several steps of planning make.

use wootz_graph::{DType, Dim, Formula, Read, Scalar, Step, StepId};

/// `formula`, appended to `new` with each step passed through `change`, which also sees the new steps so far.
pub(super) fn rewritten(formula: &Formula, mut new: Formula, change: impl Fn(&mut Formula, Step) -> Step) -> Formula {
    let mut ids = Vec::<StepId>::new();
    for (step, dtype) in formula.steps() {
        let step = change(&mut new, step.renamed(|id| ids[id.number()]));
        ids.push(new.push(step, *dtype));
    }
    let result = ids[formula.result().number()];
    new.push(new.step(result).clone(), new.dtype(result));
    new
}

/// The formula of `result` alone, since each step counts towards a stage's cost.
pub(super) fn needed_steps(formula: &Formula, result: StepId) -> Formula {
    let steps = &formula.steps()[..=result.number()];
    let mut is_needed = vec![false; steps.len()];
    is_needed[result.number()] = true;
    for (number, (step, _)) in steps.iter().enumerate().rev() {
        if is_needed[number] {
            step.uses().into_iter().for_each(|id| is_needed[id.number()] = true);
        }
    }
    let (mut pruned, mut ids) = (Formula::default(), Vec::<Option<StepId>>::new());
    for ((step, dtype), is_needed) in steps.iter().zip(is_needed) {
        let step = is_needed.then(|| step.renamed(|id| ids[id.number()].expect("a needed step needs it")));
        ids.push(step.map(|step| pruned.push(step, *dtype)));
    }
    pruned
}

pub(super) fn read_or_zero(load: usize, dtype: DType) -> Step {
    Step::Read(Read { operand: load, index: vec![], outside: Some(Scalar::from_i128(dtype, 0)) })
}

pub(super) fn with_dims(formula: &Formula, change: impl Fn(Dim) -> Dim) -> Formula {
    rewritten(
        formula,
        Formula::default(),
        |_, step| if let Step::Dim(dim) = step { Step::Dim(change(dim)) } else { step },
    )
}
