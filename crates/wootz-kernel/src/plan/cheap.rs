//! Finds the values that are better computed again by each reader than stored.
//!
//! They are short formulas of positions and of smaller tensors. The one that matters is attention's mask, whose
//! size is the square of the length.

use wootz_graph::{Binary, Dim, Graph, Index, Op, Step, Unary};

/// The most operations and reads in such a value, with those of the others that it is made from.
const MAX_STEPS: usize = 16;

/// Whether each value of `graph` is one.
pub(super) fn values(graph: &Graph) -> Vec<bool> {
    // What reading one element takes, for each value that is cheap or that repeats a smaller tensor.
    let mut costs: Vec<Option<usize>> = Vec::new();
    for node in &graph.nodes {
        let operand = |number: usize| costs[node.operands[number].number()];
        let repeats = |index: &[Dim]| {
            let is_ignored = |var: usize| !index.iter().any(|position| position.has_var(var));
            (0..node.ty.shape.len()).any(|var| node.ty.shape[var] != Dim::ONE && is_ignored(var))
        };
        let read = |number: usize, index: &[Dim]| {
            let cost = operand(number).or(repeats(index).then_some(1));
            cost.filter(|_| index.iter().copied().all(is_affine))
        };
        let step = |step: &Step| match step {
            Step::Const(_) => Some(0),
            Step::Operand(number) => operand(*number),
            Step::Read(at) if at.outside.is_none() => {
                let position = |index: &Index| if let Index::Dim(dim) = index { Some(*dim) } else { None };
                read(at.operand, &at.index.iter().map(position).collect::<Option<Vec<_>>>()?)
            }
            Step::Dim(dim) => is_affine(*dim).then_some(1),
            Step::Binary(Binary::Div | Binary::Rem | Binary::Pow, ..) => None,
            Step::Unary(Unary::Neg | Unary::Not | Unary::Abs, _) | Step::Binary(..) => Some(1),
            Step::Select(..) | Step::Cast(_) => Some(1),
            Step::Unary(..) | Step::Read(_) => None,
        };
        let cost = match &node.op {
            Op::View(index) => read(0, index),
            Op::Dims(dims) => (dims.len() == 1).then_some(1),
            Op::Map(formula) | Op::Indexed { formula, reduction: None } => {
                formula.steps().iter().map(|(each, _)| step(each)).sum()
            }
            _ => None,
        };
        costs.push(cost.filter(|&cost| cost <= MAX_STEPS));
    }
    costs.iter().map(Option::is_some).collect()
}

fn is_affine(dim: Dim) -> bool {
    dim.vars().iter().all(|&var| dim.stride(var as usize).is_some())
}
