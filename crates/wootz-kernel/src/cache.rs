//! Finds the caches of a model: outputs that keep elements of an input where they are, and add others.
//!
//! Invariant: a run gives the same results when a cache's input and output are the same memory. A concatenation writes
//! none of its input's elements anew. An update is its input's only reader, and reads just the element that it writes.

use wootz_graph::index::axes;
use wootz_graph::{Formula, Graph, Index, Op, Step, StepId, ValueId};

/// An input and an output, by position, whose shapes differ along one axis at most.
///
/// Each is row-major, except that a *gap* follows each run of that axis, as it does in a buffer with spare capacity.
#[derive(Clone, Copy)]
pub struct Cache {
    pub input: usize,
    pub output: usize,
    pub axis: usize,
}

impl Cache {
    /// The model's caches, in the order of their outputs.
    pub fn all(graph: &Graph) -> Vec<Cache> {
        // For each value, how often it is read, and whether by a call, which takes only row-major tensors.
        let mut readers = vec![(0, false); graph.nodes.len()];
        for node in &graph.nodes {
            for operand in &node.operands {
                let (count, is_passed) = &mut readers[operand.number()];
                (*count, *is_passed) = (*count + 1, *is_passed || node.op.is_call());
            }
        }
        graph.outputs.iter().for_each(|output| readers[output.value.number()].0 += 1);

        let mut caches: Vec<Cache> = Vec::new();
        for (output, present) in graph.outputs.iter().map(|port| port.value).enumerate() {
            let found = match graph[present].op {
                Op::Concat(axis) => Some((graph[present].operands[0], axis)),
                _ => updated(graph, present).filter(|(past, _)| readers[past.number()].0 == 1),
            };
            let Some((past, axis)) = found else { continue };
            let Some(input) = graph.inputs.iter().position(|port| port.value == past) else { continue };
            let is_passed = readers[past.number()].1 || readers[present.number()].1;
            if !is_passed && caches.iter().all(|cache| cache.input != input) {
                caches.push(Cache { input, output, axis });
            }
        }
        caches
    }

    /// The symbols for the gaps, in elements, of the input and the output of cache `number`. They follow the model's
    /// own symbols and the number of threads.
    pub fn gaps(graph: &Graph, number: usize) -> [u32; 2] {
        [1, 2].map(|side| (graph.symbols.len() + 2 * number + side) as u32)
    }
}

/// The tensor whose rows `present` keeps where a test says so, and the axis that numbers those rows.
fn updated(graph: &Graph, present: ValueId) -> Option<(ValueId, usize)> {
    let node = &graph[present];
    let Op::Indexed { formula, reduction: None } = &node.op else { return None };
    let Step::Select(test, kept, _) = *formula.step(formula.result()) else { return None };
    let (id, Step::Read(kept)) = (kept, formula.step(kept)) else { return None };
    let (past, shape) = (node.operands[kept.operand], &node.ty.shape);
    let axis = last_var(formula, test)?;
    // Nothing is computed from the past, so an element comes out the same however often it is written.
    let is_kept = |(step, _): &(Step, _)| match step {
        Step::Read(read) if read.operand == kept.operand => read == kept,
        _ => {
            step == formula.step(formula.result())
                || step.renamed(|other| if other == id { test } else { other }) == *step
        }
    };
    let is_alike = kept.index.iter().copied().eq(axes(shape).into_iter().map(Index::Dim))
        && (0..shape.len()).all(|other| other == axis || graph[past].ty.shape[other] == shape[other]);
    (is_alike && id != test && axis + 1 < shape.len() && formula.steps().iter().all(is_kept)).then_some((past, axis))
}

/// The last variable that step `id` depends on.
fn last_var(formula: &Formula, id: StepId) -> Option<usize> {
    let last = |dim: wootz_graph::Dim| dim.vars().last().map(|&var| var as usize);
    let mut lasts: Vec<Option<usize>> = Vec::new();
    for (step, _) in &formula.steps()[..=id.number()] {
        let of = |id: StepId| lasts[id.number()];
        lasts.push(match *step {
            Step::Operand(_) | Step::Const(_) => None,
            Step::Dim(dim) => last(dim),
            Step::Read(ref read) => {
                let position = |&index: &Index| match index {
                    Index::Dim(dim) => last(dim),
                    Index::Computed(id) => of(id),
                };
                read.index.iter().filter_map(position).max()
            }
            Step::Unary(_, a) | Step::Cast(a) => of(a),
            Step::Binary(_, a, b) => of(a).max(of(b)),
            Step::Select(a, b, c) => of(a).max(of(b)).max(of(c)),
        });
    }
    lasts[id.number()]
}
