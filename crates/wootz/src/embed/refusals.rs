//! Names the node that keeps a model from being freestanding.

use wootz_graph::{Binary, Graph, Node, Op, Step, Unary};
use wootz_kernel::Program;

use crate::Error;

/// Refuses a graph that calls the host.
pub fn of_externals(graph: &Graph) -> Result<(), Error> {
    nodes(graph).into_iter().try_for_each(|node| match &node.op {
        Op::External { name, .. } => Err(lacking(&[&node.origin], &format!("the host's function {name:?}"))),
        _ => Ok(()),
    })
}

/// Retells `error` in the model's own names, if it is about a kernel that calls libm.
pub fn in_nodes(error: &wootz_llvm::Error, graph: &Graph, program: &Program) -> Option<Error> {
    let wootz_llvm::Error::NeedsLibrary { kernel, function } = error else { return None };
    // Where there are several versions of the code, a symbol ends in its version.
    let is_kernel = |symbol: &str| symbol == kernel || kernel.starts_with(&format!("{symbol}_"));
    let fused = &program.schedule.iter().find(|launch| is_kernel(&launch.symbol))?.nodes;
    let caller = nodes(graph).into_iter().find(|node| fused.contains(&node.origin) && computes(node, function));
    let suspects = caller.map_or(Vec::from_iter(fused), |node| vec![&node.origin]);
    Some(lacking(&suspects, &format!("{function} from libm")))
}

/// Whether a step of `node` is one that libm's `function` serves.
fn computes(node: &Node, function: &str) -> bool {
    let Op::Map(formula) = &node.op else { return false };
    formula.steps().iter().any(|(step, dtype)| {
        let name = match step {
            Step::Unary(Unary::Round, _) => "rint".into(),
            Step::Unary(op, _) => format!("{op:?}").to_lowercase(),
            Step::Binary(Binary::Rem, ..) => "fmod".into(),
            Step::Binary(Binary::Pow, ..) => "pow".into(),
            _ => return false,
        };
        dtype.is_float() && function.strip_prefix(&name) == Some(if dtype.size() < 8 { "f" } else { "" })
    })
}

/// Those of `graph`, and of the blocks inside it.
fn nodes(graph: &Graph) -> Vec<&Node> {
    let inner = graph.nodes.iter().flat_map(|node| node.op.blocks()).flat_map(nodes);
    graph.nodes.iter().chain(inner).collect()
}

fn lacking(nodes: &[&String], need: &str) -> Error {
    let names = Vec::from_iter(nodes.iter().map(|node| format!("{node:?}"))).join(", ");
    let subject = if nodes.len() == 1 { format!("node {names}") } else { format!("one of the fused nodes {names}") };
    Error::new(format_args!("{subject} needs {need}, which a freestanding object cannot call"))
}
