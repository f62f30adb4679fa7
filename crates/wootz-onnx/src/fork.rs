//! Gets past an If whose branches differ in rank, as torch writes around the Squeeze of a dynamic axis.
//!
//! The nodes that follow are tried with each outcome. If the ranks come to agree, the nodes up to there move into
//! the branches. If instead one outcome leads to a node that cannot be built, a run with that outcome fails.
//! So does a run with an outcome that only an empty tensor has, if nothing else will do.

use std::collections::HashMap;

use wootz_graph::Step::{Binary as Apply, Operand};
use wootz_graph::{Binary, Builder, DType, Dim, Error, Op, Result, ValueId};

use crate::carry;
use crate::order::Step;
use crate::scope::Scope;
use crate::value::{Value, truth};

/// How many more such Ifs a trial may have to get past, one within the trial of another.
pub const MAX_DEPTH: usize = 3;

/// Builds the first of `steps`, which has met `failure`, and perhaps more. Returns how many, unless the failure stands.
/// `outputs` are needed after the last step.
pub fn build<'a>(
    scope: &mut Scope<'a>,
    b: &mut Builder,
    steps: &[&Step<'a>],
    outputs: &[&'a str],
    max_depth: usize,
    failure: Error,
) -> Result<usize> {
    let Some(name) = steps[0].node.input.first().filter(|_| is_if(steps[0])) else { return Err(failure) };
    let condition = scope.binding(b, name, "").ok().flatten().and_then(|value| value.as_tensor());
    let Some(condition) = condition.filter(|&x| b.as_constant(x).is_none()) else { return Err(failure) };
    let fork = Fork { name, condition, steps, outputs };
    let usual =
        |scope: &mut _, b: &mut _| holds_unless_empty(b, condition) && fork.only(scope, b, true, failure.clone());
    fork.explore(scope, b, max_depth).or_else(|| usual(scope, b).then_some(1)).ok_or(failure)
}

/// Whether `condition` equates sizes that differ only if some size is 0, as `min(n, 1)` and 1 do.
fn holds_unless_empty(b: &Builder, condition: ValueId) -> bool {
    let node = &b.graph()[condition];
    let Op::Map(formula) = &node.op else { return false };
    let [(Operand(first), _), (Operand(second), _), (Apply(Binary::Equal, ..), _)] = *formula.steps() else {
        return false;
    };
    let [first, second] = [first, second].map(|operand| b.as_dims(node.operands[operand]));
    let (Some(&[first]), Some(&[second])) = (first.as_deref(), second.as_deref()) else { return false };
    (first - second).substitute_symbols(&|id| Dim::symbol(id) + 1) == Dim::ZERO
}

fn is_if(step: &Step) -> bool {
    step.node.op_type == "If"
}

fn results<'a>(step: &Step<'a>) -> impl Iterator<Item = &'a str> {
    step.node.output.iter().map(String::as_str).filter(|name| !name.is_empty())
}

struct Fork<'a, 's> {
    /// The name of the condition.
    name: &'a str,
    condition: ValueId,
    steps: &'s [&'s Step<'a>],
    outputs: &'s [&'a str],
}

/// What came of one outcome.
struct Trial<'a> {
    built: usize,
    failure: Option<Error>,
    outlines: HashMap<&'a str, Outline>,
}

/// What later nodes may need to know of a value at compile time.
#[derive(PartialEq)]
struct Outline {
    /// The element type and rank of a tensor.
    kind: Option<(DType, usize)>,
    elements: Option<Vec<Dim>>,
}

impl<'a> Fork<'a, '_> {
    /// Tries both outcomes, and builds what they allow. Returns how many steps that is.
    fn explore(&self, scope: &mut Scope<'a>, b: &mut Builder, max_depth: usize) -> Option<usize> {
        for depth in 0..max_depth {
            let trials = [true, false].map(|taken| b.probe(|b| self.trial(scope, b, taken, depth)));
            let shorter = usize::from(trials[1].built < trials[0].built);
            let built = trials[shorter].built;
            if built == 0 {
                return None;
            }
            if let Some(count) = self.reunion(&trials, built) {
                return self.both(scope, b, count).then_some(count);
            }
            if depth + 1 == max_depth || !is_if(self.steps.get(built)?) {
                let failure = trials[shorter].failure.clone().filter(|_| trials[1 - shorter].built > built)?;
                return self.only(scope, b, shorter == 1, failure).then_some(1);
            }
        }
        None
    }

    fn assume(&self, scope: &mut Scope<'a>, b: &mut Builder, taken: bool) {
        let known = truth(b, taken);
        let known = b.reshape(known, &vec![Dim::ONE; b.rank(self.condition)]).unwrap_or(known);
        scope.define(self.name, Value::Tensor(known));
    }

    fn trial(&self, scope: &Scope<'a>, b: &mut Builder, taken: bool, depth: usize) -> Trial<'a> {
        let (mut scope, mut trial) = (scope.clone(), Trial { built: 0, failure: None, outlines: HashMap::new() });
        self.assume(&mut scope, b, taken);
        while trial.built < self.steps.len() && trial.failure.is_none() {
            match scope.advance(b, &self.steps[trial.built..], self.outputs, depth) {
                Ok(count) => trial.built += count,
                Err(failure) => trial.failure = Some(failure),
            }
        }
        for name in self.steps[..trial.built].iter().flat_map(|step| results(step)) {
            let Ok(Some(value)) = scope.binding(b, name, "") else { continue };
            let x = value.as_tensor();
            let elements = x.filter(|&x| b.rank(x) <= 1).and_then(|x| b.as_dims(x));
            trial.outlines.insert(name, Outline { kind: x.map(|x| (b.dtype(x), b.rank(x))), elements });
        }
        trial
    }

    /// For each name that a step reads, the last such step.
    fn last_reads(&self) -> HashMap<&'a str, usize> {
        self.steps.iter().enumerate().flat_map(|(at, step)| step.reads().map(move |name| (name, at))).collect()
    }

    /// The fewest steps, of the first `limit`, after which nothing that is still needed differs between the trials.
    fn reunion(&self, trials: &[Trial; 2], limit: usize) -> Option<usize> {
        let (last_reads, mut needed) = (self.last_reads(), 0);
        for (at, step) in self.steps[..limit].iter().enumerate() {
            for name in results(step) {
                let [first, second] = trials.each_ref().map(|trial| trial.outlines.get(name));
                let agree = |test: fn(&Outline, &Outline) -> bool| first.zip(second).is_some_and(|(a, b)| test(a, b));
                if self.outputs.contains(&name) && !agree(|a, b| a.kind == b.kind) {
                    return None;
                }
                if !agree(|a, b| a == b) {
                    needed = needed.max(last_reads.get(name).copied().unwrap_or(0));
                }
            }
            if needed <= at {
                return Some(at + 1);
            }
        }
        None
    }

    /// Builds `count` steps for each outcome.
    fn both(&self, scope: &mut Scope<'a>, b: &mut Builder, count: usize) -> bool {
        let (steps, last_reads) = (&self.steps[..count], self.last_reads());
        let is_needed =
            |name: &&str| self.outputs.contains(name) || last_reads.get(name).is_some_and(|&at| at >= count);
        let names: Vec<&str> = steps.iter().flat_map(|step| results(step)).filter(is_needed).collect();
        let values = carry::branch(b, self.condition, |b, taken| {
            let mut scope = scope.clone();
            self.assume(&mut scope, b, taken);
            scope.run(b, steps, &names)?;
            names.iter().map(|name| Ok(scope.binding(b, name, "")?.expect("a node's output has a value"))).collect()
        });
        values.map(|values| names.iter().zip(values).for_each(|(name, value)| scope.define(name, value))).is_ok()
    }

    /// Builds the If for the outcome `taken`, and fails any other run with `failure`.
    fn only(&self, scope: &mut Scope<'a>, b: &mut Builder, taken: bool, failure: Error) -> bool {
        let holds = b.map([self.condition], |[condition]| if taken { condition } else { !condition });
        holds.and_then(|holds| b.require_true(holds, failure)).is_ok() && {
            self.assume(scope, b, taken);
            scope.advance(b, self.steps, self.outputs, 0).is_ok()
        }
    }
}
