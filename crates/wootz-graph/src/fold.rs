//! What the builder and the optimizer share when they turn a node into a constant.

use crate::{Dim, Index, Node, Op, Step};

/// Up to this many elements, a constant costs too little to be worth computing in every run.
pub(crate) const SMALL: usize = 4096;

/// Up to this many elements, a constant takes no more room than its node. It is folded whatever the allowance.
const TINY: usize = 64;

/// How many more elements folding may keep, so that no number of small nodes makes a model huge.
#[derive(Clone, Copy)]
pub(crate) struct Allowance(usize);

impl Allowance {
    /// What any model starts with.
    const SPARE_ELEMENTS: usize = 1 << 21;
    /// What each element of its own constants adds.
    const PER_ELEMENT: usize = 4;

    pub(crate) fn earn(&mut self, constant_len: usize) {
        self.0 = self.0.saturating_add(constant_len.saturating_mul(Allowance::PER_ELEMENT));
    }

    pub(crate) fn covers(self, len: usize) -> bool {
        len <= self.0.max(TINY)
    }

    /// Returns what was taken, which [`Allowance::refund`] gives back.
    pub(crate) fn spend(&mut self, len: usize) -> usize {
        let taken = len.min(self.0);
        self.0 -= taken;
        taken
    }

    pub(crate) fn refund(&mut self, taken: usize) {
        self.0 = self.0.saturating_add(taken);
    }
}

impl Default for Allowance {
    fn default() -> Allowance {
        Allowance(Allowance::SPARE_ELEMENTS)
    }
}

impl Node {
    /// About how many steps it takes to compute the node, if its sizes are fixed.
    /// `operand_len` is the number of elements in its first operand.
    pub(crate) fn work(&self, operand_len: usize) -> Option<usize> {
        let times = |count: usize, extent: &Dim| count.checked_mul(extent.as_fixed()?.try_into().ok()?);
        let positions = self.var_extents().iter().try_fold(1, times)?;
        match &self.op {
            Op::Map(formula) | Op::Indexed { formula, .. } => positions.checked_mul(formula.steps().len()),
            Op::Reduce(..) | Op::Sort { .. } => Some(operand_len),
            _ => Some(positions),
        }
    }

    /// The node's own sizes, indices and symbolic elements, but none from inside a block.
    pub(crate) fn dims(&self) -> Vec<Dim> {
        let mut dims = self.var_extents();
        match &self.op {
            Op::Dims(own) | Op::View(own) => dims.extend(own),
            Op::Map(formula) | Op::Indexed { formula, .. } => {
                for (step, _) in formula.steps() {
                    let position = |index: &Index| if let Index::Dim(dim) = index { Some(*dim) } else { None };
                    match step {
                        Step::Dim(dim) => dims.push(*dim),
                        Step::Read(read) => dims.extend(read.index.iter().filter_map(position)),
                        _ => {}
                    }
                }
            }
            Op::Contraction { operands, .. } => dims.extend(operands.iter().flat_map(|access| &access.index)),
            Op::CheckedIndex { extent, .. } => dims.push(*extent),
            Op::External { results, .. } => dims.extend(results.iter().flat_map(|ty| &ty.shape)),
            Op::Loop(repeat) => dims.push(repeat.limit),
            _ => {}
        }
        dims
    }

    /// Whether any of [`Node::dims`] depends on a symbol.
    pub(crate) fn has_symbols(&self) -> bool {
        self.dims().iter().any(|dim| !dim.symbols().is_empty())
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
