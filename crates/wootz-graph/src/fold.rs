//! What the builder and the optimizer share when they turn a node into a constant.

use crate::{Dim, Index, Node, Op, Step};

/// Up to this many elements, a constant costs too little to be worth computing in every run.
pub(crate) const SMALL: usize = 4096;

impl Node {
    /// About how many steps it takes to compute the node, if its sizes are fixed.
    /// `operand_len` is the number of elements in its first operand.
    pub(crate) fn work(&self, operand_len: usize) -> Option<usize> {
        let times = |count: usize, extent: &Dim| count.checked_mul(extent.as_fixed()?.try_into().ok()?);
        let positions = self.var_extents().iter().try_fold(1, times)?;
        match &self.op {
            Op::Map(formula) | Op::Indexed { formula, .. } => positions.checked_mul(formula.steps().len()),
            Op::Reduce(..) => Some(operand_len),
            _ => Some(positions),
        }
    }

    /// Whether the node's own sizes, indices or elements depend on a symbol.
    pub(crate) fn has_symbols(&self) -> bool {
        let is_symbolic = |dim: &Dim| !dim.symbols().is_empty();
        let in_step = |step: &Step| match step {
            Step::Dim(dim) => is_symbolic(dim),
            Step::Read(read) => read.index.iter().any(|index| matches!(index, Index::Dim(dim) if is_symbolic(dim))),
            _ => false,
        };
        let in_op = match &self.op {
            Op::Input | Op::Constant(_) | Op::Reduce(..) | Op::Concat(_) | Op::Result(_) => false,
            Op::External { results, .. } => results.iter().flat_map(|ty| &ty.shape).any(is_symbolic),
            Op::Dims(dims) | Op::View(dims) => dims.iter().any(is_symbolic),
            Op::Map(formula) | Op::Indexed { formula, .. } => formula.steps().iter().any(|(step, _)| in_step(step)),
            Op::Contraction { operands, .. } => operands.iter().flat_map(|access| &access.index).any(is_symbolic),
            Op::CheckedIndex { extent, .. } => is_symbolic(extent),
        };
        in_op || self.var_extents().iter().any(is_symbolic)
    }

    /// The node with `op`, which has no operands, in place of its computation from the constants
    /// `sources`. It is named after the largest of them if that stands alone, as a scaled weight does.
    pub(crate) fn folded(&self, op: Op, sources: &[&Node]) -> Node {
        let largest = sources.iter().map(|source| source.ty.fixed_len()).max();
        let mut names = sources.iter().filter(|source| Some(source.ty.fixed_len()) == largest).map(|main| &main.origin);
        let name = names.next().filter(|&first| !first.is_empty() && names.all(|other| other == first));
        Node { op, operands: Vec::new(), ty: self.ty.clone(), origin: name.unwrap_or(&self.origin).clone() }
    }
}
