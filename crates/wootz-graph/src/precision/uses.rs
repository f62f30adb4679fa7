//! Finds the products and gathers whose f32 weights are worth rounding.

use std::collections::{BTreeMap, BTreeSet};

use crate::fold::SMALL;
use crate::index::compose;
use crate::{Binary, DType, Dim, Formula, Graph, Index, Node, Op, Step, ValueId};

/// With fewer elements than this to each scale, the scales take much of the room that is saved.
const MIN_TERMS: usize = 16;

/// How one node reads a weight.
pub(super) struct Use {
    /// The constant.
    pub weight: ValueId,
    pub shape: Vec<usize>,
    /// Which of the node's operands is the constant, or a view of it.
    pub operand: usize,
    /// The element of the constant, in terms of the node's variables.
    pub index: Vec<Dim>,
    /// The constant's axes that a product sums over, or that make up one row of a table.
    pub terms: Vec<usize>,
    pub is_product: bool,
}

impl Use {
    /// Whether the node is a gather or a product with one matrix. The kernels store their 4-bit codes in 4 bits.
    pub fn is_plain(&self, node: &Node) -> bool {
        let Op::Contraction { extents, .. } = &node.op else { return true };
        extents.len() == 1 && BTreeSet::from_iter(self.index.iter().flat_map(|position| position.vars())).len() == 2
    }
}

/// The uses, by the node that makes each.
pub(super) fn find(graph: &Graph) -> BTreeMap<ValueId, Use> {
    let is_factor = factors(graph);
    let using = |value: ValueId| match &graph[value].op {
        Op::Contraction { .. } => product(graph, value),
        // The cosines and sines of rotary positions are gathered too. They are exact numbers, not embeddings.
        Op::Indexed { formula, reduction: None } if !is_factor[value.number()] => gather(graph, value, formula),
        _ => None,
    };
    let has_terms = |using: &Use| using.terms.iter().map(|&axis| using.shape[axis]).product::<usize>() >= MIN_TERMS;
    graph.values().filter_map(|value| Some((value, using(value).filter(has_terms)?))).collect()
}

fn product(graph: &Graph, value: ValueId) -> Option<Use> {
    let node = &graph[value];
    let Op::Contraction { operands: [lhs, rhs], .. } = &node.op else { return None };
    let (rank, (weight, shape, index)) = (node.ty.shape.len(), weight(graph, node.operands[1], &rhs.index)?);
    let is_summed = |position: &Dim| position.vars().iter().any(|&var| var as usize >= rank);
    let is_column = |&var: &u32| !lhs.index.iter().any(|position| position.has_var(var as usize));
    // A depthwise filter has none, and no matrix product runs it.
    let has_columns = index.iter().any(|position| !is_summed(position) && position.vars().iter().any(is_column));
    let terms = (0..index.len()).filter(|&axis| is_summed(&index[axis])).collect();
    (has_columns && !rhs.padded).then_some(Use { weight, shape, operand: 1, index, terms, is_product: true })
}

fn gather(graph: &Graph, value: ValueId, formula: &Formula) -> Option<Use> {
    let (node, Step::Read(read)) = (&graph[value], formula.step(formula.result())) else { return None };
    let (table, rank) = (node.operands[read.operand], node.ty.shape.len());
    let position = |(axis, index): (usize, &Index)| match *index {
        Index::Dim(position) => position,
        Index::Computed(_) => Dim::var(rank + axis, graph[table].ty.shape[axis]),
    };
    let (weight, shape, index) = weight(graph, table, &Vec::from_iter(read.index.iter().enumerate().map(position)))?;
    let is_picked = |axis: usize| index[axis].vars().iter().any(|&var| var as usize >= rank);
    let terms: Vec<usize> = (0..index.len()).filter(|&axis| !is_picked(axis)).collect();
    (terms.len() < index.len()).then_some(Use { weight, shape, operand: read.operand, index, terms, is_product: false })
}

/// The large f32 constant that `value` is or is a view of, its shape, and its element that `value` has at `index`.
fn weight(graph: &Graph, value: ValueId, index: &[Dim]) -> Option<(ValueId, Vec<usize>, Vec<Dim>)> {
    let (source, index) = match &graph[value].op {
        Op::View(inner) => (graph[value].operands[0], compose(inner, index)),
        _ => (value, index.into()),
    };
    let Op::Constant(tensor) = &graph[source].op else { return None };
    (tensor.dtype() == DType::F32 && tensor.len() > SMALL).then(|| (source, tensor.shape().into(), index))
}

/// For each value, whether all that is done with its elements is to multiply those of other tensors.
fn factors(graph: &Graph) -> Vec<bool> {
    let mut is_factor = vec![true; graph.nodes.len()];
    graph.outputs.iter().for_each(|port| is_factor[port.value.number()] = false);
    for (number, node) in graph.nodes.iter().enumerate().rev() {
        for (position, operand) in node.operands.iter().enumerate() {
            is_factor[operand.number()] &= match &node.op {
                Op::View(_) | Op::Concat(_) => is_factor[number],
                Op::Map(formula) => only_multiplies(formula, position),
                _ => false,
            };
        }
    }
    is_factor
}

fn only_multiplies(formula: &Formula, operand: usize) -> bool {
    let is_it = |id| *formula.step(id) == Step::Operand(operand);
    let is_other = |id| !is_it(id) && !matches!(formula.step(id), Step::Const(_));
    formula.steps().iter().all(|(step, _)| match *step {
        Step::Binary(Binary::Mul, a, b) if is_other(a) || is_other(b) => true,
        _ => !step.uses().into_iter().any(is_it),
    })
}
