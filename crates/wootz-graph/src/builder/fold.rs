//! Computes small nodes as they are built, so that front ends see the values of shape arithmetic.
//!
//! Invariant: a folded node has the value that it would have had in any run that passes the checks.
//! The work for one node is bounded; whatever is too large or cannot be proven stays as it is.

use super::Builder;
use super::symbolic::{Element, Evaluator};
use crate::fold::SMALL;
use crate::interpret::evaluate;
use crate::{Dim, Node, Op, Result, Tensor};

const MAX_NUMERIC_WORK: usize = 64 * SMALL;
/// A symbolic step costs about as much as a thousand numeric ones.
const MAX_SYMBOLIC_WORK: usize = SMALL;

impl Builder {
    /// The node as a constant or as symbolic elements, or else unchanged.
    pub(super) fn fold(&mut self, node: Node) -> Result<Node> {
        let sources: Vec<&Node> = node.operands.iter().map(|&operand| &self.graph[operand]).collect();
        let is_known = sources.iter().all(|source| matches!(source.op, Op::Constant(_) | Op::Dims(_)));
        let len = node.ty.fixed_len().unwrap_or(usize::MAX);
        if node.op == Op::Input || node.op.is_call() || !is_known || len > SMALL || !self.may_fold(len) {
            return Ok(node);
        }
        let work = node.work(sources.first().and_then(|first| first.ty.fixed_len()).unwrap_or(0)).unwrap_or(usize::MAX);
        let tensors: Option<Vec<&Tensor>> = node.operands.iter().map(|&operand| self.as_constant(operand)).collect();
        if let Some(tensors) = tensors.filter(|_| !node.has_symbols() && work <= MAX_NUMERIC_WORK) {
            let folded = node.folded(Op::Constant(evaluate(&node, &tensors, &[])?), &sources);
            self.allowance.spend(len);
            return Ok(folded);
        }
        if work > MAX_SYMBOLIC_WORK {
            return Ok(node);
        }
        let mut evaluator = Evaluator::new(&sources, &self.facts.sizes);
        let Some(elements) = evaluator.elements(&node)? else { return Ok(node) };
        let Some(op) = stored(&node, &elements) else { return Ok(node) };
        let (folded, narrowed) = (node.folded(op, &sources), evaluator.narrowed);
        self.allowance.spend(len);
        for value in narrowed {
            let what = "a size is too large for the 32-bit integers that the model computes it in";
            self.require_at_least(Dim::fixed(i32::MAX.into()), value, what)?;
            self.require_at_least(value, Dim::fixed(i32::MIN.into()), what)?;
        }
        Ok(folded)
    }
}

fn stored(node: &Node, elements: &[Element]) -> Option<Op> {
    match elements.iter().map(|element| element.known()).collect::<Option<Vec<_>>>() {
        Some(scalars) => Tensor::from_scalars(node.ty.dtype, node.ty.fixed_shape()?, scalars).ok().map(Op::Constant),
        None => elements.iter().map(|element| element.dim()).collect::<Option<_>>().map(Op::Dims),
    }
}
