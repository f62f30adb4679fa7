//! Keeps weights small where matrix products and gathers are all that read them. See [`Decoding`].

use super::constants::source_of;
use super::{Context, Edit};
use crate::fold::SMALL;
use crate::{Access, Decoding, Formula, Graph, Index, Node, Op, Read, Result, Step, StepId};

/// Whether each value is used, through any views, only as the right operand of matrix products or as a table.
pub(super) fn values_read_as_weights(graph: &Graph, uses: &[usize]) -> Vec<bool> {
    let mut is_weight = vec![true; graph.nodes.len()];
    graph.outputs.iter().for_each(|port| is_weight[port.value.number()] = false);
    for (number, node) in graph.nodes.iter().enumerate().rev().filter(|&(number, _)| uses[number] > 0) {
        for (position, operand) in node.operands.iter().enumerate() {
            is_weight[operand.number()] &= match &node.op {
                Op::View(_) => is_weight[number],
                Op::Contraction { operands, extents } => position == 1 && extents.len() == 1 && is_matrix(&operands[1]),
                Op::Indexed { formula, .. } => {
                    matches!(graph[*operand].op, Op::Map(_)) && reads_of(formula, position).all(is_pick)
                }
                _ => false,
            };
        }
    }
    is_weight
}

fn is_matrix(access: &Access) -> bool {
    let mut vars: Vec<u32> = access.index.iter().flat_map(|position| position.vars()).copied().collect();
    vars.dedup();
    vars.len() == 2 && !access.padded
}

fn reads_of(formula: &Formula, operand: usize) -> impl Iterator<Item = &Read> {
    formula.steps().iter().filter_map(move |(step, _)| match step {
        Step::Read(read) if read.operand == operand => Some(read),
        _ => None,
    })
}

/// Whether `read` is at a position that data chooses, and that is sure to exist.
fn is_pick(read: &Read) -> bool {
    read.outside.is_none() && read.index.iter().any(|index| matches!(index, Index::Computed(_)))
}

/// Whether `node` widens a large constant.
pub(super) fn is_decoding(graph: &Graph, node: &Node) -> bool {
    let (Op::Map(formula) | Op::Indexed { formula, reduction: None }) = &node.op else { return false };
    node.ty.fixed_len().is_some_and(|len| len > SMALL)
        && node.operands.iter().all(|&operand| source_of(graph, operand).is_some())
        && Decoding::of(formula).is_some()
}

/// A gather from a table that is widened picks from the small table, and widens only what it has picked.
pub(super) fn pick_before_decoding(context: &Context, node: &Node) -> Result<Option<Edit>> {
    let Op::Indexed { formula, reduction } = &node.op else { return Ok(None) };
    let (mut new, mut operands, mut ids) = (Formula::default(), node.operands.clone(), Vec::<StepId>::new());
    for (step, dtype) in formula.steps() {
        ids.push(match step.renamed(|id| ids[id.number()]) {
            Step::Read(read)
                if let table @ Node { op: Op::Map(decoding), .. } = &context.graph[operands[read.operand]]
                    && is_pick(&read)
                    && is_decoding(&context.graph, table) =>
            {
                let mut own = Vec::<StepId>::new();
                for (step, dtype) in decoding.steps() {
                    let step = match step.renamed(|id| own[id.number()]) {
                        Step::Operand(number) => Step::Read(Read { operand: operands.len() + number, ..read.clone() }),
                        other => other,
                    };
                    own.push(new.push(step, *dtype));
                }
                operands.extend(&table.operands);
                own[decoding.result().number()]
            }
            step => new.push(step, *dtype),
        });
    }
    let result = ids[formula.result().number()];
    new.push(new.step(result).clone(), new.dtype(result));
    let op = Op::Indexed { formula: new, reduction: reduction.clone() };
    Ok((operands != node.operands).then(|| Edit::Replace(Node { op, operands, ..node.clone() })))
}
