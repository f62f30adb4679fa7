//! Rewrites within the formula of one node. Each is exact for every value, infinities and NaN too.

use super::{Context, Edit};
use crate::fold::SMALL;
use crate::interpret::arithmetic::{binary, unary};
use crate::{Binary, DType, Formula, Graph, Node, Op, Read, Result, Scalar, Step, StepId, ValueId};

/// An operand of a map whose elements are all the same becomes a literal.
pub(super) fn inline_splats(context: &Context, node: &Node) -> Result<Option<Edit>> {
    let Op::Map(formula) = &node.op else { return Ok(None) };
    let inlined = rebuilt(formula, |_, step, _| match step {
        Step::Operand(number) => splat(&context.graph, node.operands[number]).map_or(step, Step::Const),
        _ => step,
    });
    Ok(replaced(node, inlined, node.operands.clone()))
}

fn splat(graph: &Graph, value: ValueId) -> Option<Scalar> {
    let node = &graph[value];
    match &graph[if matches!(node.op, Op::View(_)) { node.operands[0] } else { value }].op {
        // A literal that was broadcast to a small shape has been folded into many equal elements.
        Op::Constant(tensor) if tensor.len() <= SMALL => {
            tensor.iter().next().filter(|&first| tensor.iter().all(|element| element == first))
        }
        Op::Map(formula) => literal(formula, formula.result()),
        _ => None,
    }
}

/// Computes steps over literals, and simplifies `x * 1`, `x / 1`, `pow(x, 1)` and `pow(x, 2)`.
pub(super) fn simplify_algebra(_: &Context, node: &Node) -> Result<Option<Edit>> {
    let Some(formula) = formula_of(node) else { return Ok(None) };
    Ok(replaced(node, rebuilt(formula, simplified), node.operands.clone()))
}

fn simplified(formula: &Formula, step: Step, dtype: DType) -> Step {
    let known = |id| literal(formula, id);
    let is = |id, value| known(id) == Some(Scalar::from_i128(dtype, value));
    let same_as = |id| formula.step(id).clone();
    let simpler = match step {
        Step::Dim(dim) => dim.as_fixed().map(|value| Step::Const(Scalar::from_i128(dtype, value.into()))),
        Step::Unary(op, a) => known(a).map(|a| Step::Const(unary(op, a))),
        Step::Binary(op, a, b) => match (op, known(a).zip(known(b))) {
            (_, Some((a, b))) => Some(Step::Const(binary(op, a, b))),
            (Binary::Mul | Binary::Div | Binary::Pow, _) if is(b, 1) => Some(same_as(a)),
            (Binary::Mul, _) if is(a, 1) => Some(same_as(b)),
            (Binary::Pow, _) if is(b, 2) => Some(Step::Binary(Binary::Mul, a, a)),
            _ => None,
        },
        Step::Select(test, a, b) => known(test).map(|test| same_as(if test.bits() != 0 { a } else { b })),
        Step::Cast(a) if formula.dtype(a) == dtype => Some(same_as(a)),
        Step::Cast(a) => known(a).map(|a| Step::Const(a.cast(dtype))),
        Step::Operand(_) | Step::Read(_) | Step::Const(_) => None,
    };
    simpler.unwrap_or(step)
}

/// Removes the steps and operands that the result does not need. A map that only copies is its operand.
pub(super) fn drop_unused(_: &Context, node: &Node) -> Result<Option<Edit>> {
    let Some(formula) = formula_of(node) else { return Ok(None) };
    if let Step::Operand(number) = *formula.step(formula.result()) {
        return Ok(Some(Edit::Use(node.operands[number])));
    }
    let mut is_needed = vec![false; formula.steps().len()];
    is_needed[formula.result().number()] = true;
    for (number, (step, _)) in formula.steps().iter().enumerate().rev() {
        if is_needed[number] {
            step.uses().into_iter().for_each(|id| is_needed[id.number()] = true);
        }
    }
    let (mut pruned, mut operands, mut ids) = (Formula::default(), Vec::new(), Vec::<Option<StepId>>::new());
    let mut keep = |number: usize| {
        operands.iter().position(|&kept| kept == node.operands[number]).unwrap_or_else(|| {
            operands.push(node.operands[number]);
            operands.len() - 1
        })
    };
    for ((step, dtype), is_needed) in formula.steps().iter().zip(is_needed) {
        let step = is_needed.then(|| match step.renamed(|id| ids[id.number()].expect("needed by a needed step")) {
            Step::Operand(number) => Step::Operand(keep(number)),
            Step::Read(read) => Step::Read(Read { operand: keep(read.operand), ..read }),
            other => other,
        });
        ids.push(step.map(|step| pruned.push(step, *dtype)));
    }
    Ok(replaced(node, pruned, operands))
}

fn formula_of(node: &Node) -> Option<&Formula> {
    match &node.op {
        Op::Map(formula) | Op::Indexed { formula, .. } => Some(formula),
        _ => None,
    }
}

fn literal(formula: &Formula, id: StepId) -> Option<Scalar> {
    if let Step::Const(value) = *formula.step(id) { Some(value) } else { None }
}

/// The formula with each step passed through `change`, which also sees the new steps so far.
fn rebuilt(formula: &Formula, change: impl Fn(&Formula, Step, DType) -> Step) -> Formula {
    let (mut new, mut ids) = (Formula::default(), Vec::<StepId>::new());
    for (step, dtype) in formula.steps() {
        let step = change(&new, step.renamed(|id| ids[id.number()]), *dtype);
        ids.push(new.push(step, *dtype));
    }
    let result = ids[formula.result().number()];
    new.push(new.step(result).clone(), new.dtype(result));
    new
}

/// The edit that gives `node` this formula and these operands, unless it has them already.
fn replaced(node: &Node, formula: Formula, operands: Vec<ValueId>) -> Option<Edit> {
    let op = match &node.op {
        Op::Indexed { reduction, .. } => Op::Indexed { formula, reduction: reduction.clone() },
        _ => Op::Map(formula),
    };
    let differs = op != node.op || operands != node.operands;
    differs.then(|| Edit::Replace(Node { op, operands, ty: node.ty.clone(), origin: node.origin.clone() }))
}
