//! Finds where a graph turns numbers into bytes and back, so that fusion stores the bytes and not the numbers.

use wootz_graph::{Binary, DType, Graph, Node, Op, Step};

pub(super) fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

/// Whether each value of `graph` is bytes that the epilogue of a product or a window could compute from wider sums.
pub(super) fn requantised(graph: &Graph) -> Vec<bool> {
    let (mut follows_sum, mut found) = (Vec::<bool>::new(), Vec::<bool>::new());
    for node in &graph.nodes {
        let follows = match node.op {
            Op::Contraction { .. } | Op::Indexed { reduction: Some(_), .. } => true,
            Op::Map(_) | Op::View(_) => node.operands.iter().any(|operand| follows_sum[operand.number()]),
            _ => false,
        };
        let makes_bytes = is_byte(node.ty.dtype) && matches!(node.op, Op::Map(_));
        // Of bytes that are only recoded, the last form is the one to store.
        let recodes = makes_bytes && node.operands.len() == 1 && std::mem::take(&mut found[node.operands[0].number()]);
        found.push(recodes || (follows && makes_bytes));
        follows_sum.push(follows && !is_byte(node.ty.dtype));
    }
    found
}

/// Whether `node` only shifts and scales one tensor of bytes that is computed when the model runs.
pub(super) fn decodes(graph: &Graph, node: &Node) -> bool {
    let (Op::Map(formula), &[mut codes]) = (&node.op, &node.operands[..]) else { return false };
    while let Op::View(_) = graph[codes].op {
        codes = graph[codes].operands[0];
    }
    let is_plain = |(step, _): &(Step, DType)| {
        matches!(step, Step::Operand(_) | Step::Const(_) | Step::Cast(_) | Step::Binary(Binary::Sub | Binary::Mul, ..))
    };
    node.ty.dtype == DType::F32
        && is_byte(graph[codes].ty.dtype)
        && !matches!(graph[codes].op, Op::Constant(_))
        && formula.steps().len() <= 6
        && formula.steps().iter().all(is_plain)
}
