//! Scan: a loop over the slices of some tensors.

use wootz_graph::{Builder, Dim, Expr, Iteration, Result, Scalar, ValueId};

use super::operands::shape_of_rank;
use crate::node::Node;
use crate::scope::Subgraph;

/// A tensor that is read or written a slice at a time.
#[derive(Clone, Copy)]
struct Track {
    tensor: ValueId,
    axis: usize,
    is_reversed: bool,
}

pub fn scan(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let (body, first) = (node.body("body")?, usize::from(node.opset < 9));
    let inputs = (first..node.input_count()).map(|at| node.input(at)).collect::<Result<Vec<_>>>()?;
    let count = node.int("num_scan_inputs")?.ok_or_else(|| node.missing("num_scan_inputs"))?;
    if !(1..=inputs.len() as i64).contains(&count) {
        return Err(node.error(format!("\"num_scan_inputs\" must be from 1 to {}, but it is {count}", inputs.len())));
    }
    let (states, scanned) = inputs.split_at(inputs.len() - count as usize);
    if body.proto.output.len() < states.len() {
        return Err(node.error(format!("\"body\" must give {} states", states.len())));
    }
    if node.opset < 9 {
        return batched(b, node, &body, states, scanned);
    }
    let inputs = tracks(b, node, scanned, Some("scan_input_axes"), "scan_input_directions")?;
    let steps = common_size(b, inputs.iter().map(|input| (input.tensor, input.axis)))?;
    let mut results = sweep(b, &body, states, &inputs, steps)?;
    let stacks = results.split_off(states.len());
    for output in tracks(b, node, &stacks, Some("scan_output_axes"), "scan_output_directions")? {
        let (Track { tensor, axis, .. }, mut shape) = (output, b.shape(output.tensor));
        shape[..=axis].rotate_left(1);
        let source = |at: &[Dim]| [&[output.position(at[axis], steps)], &at[..axis], &at[axis + 1..]].concat();
        results.push(b.view(tensor, &shape, source)?);
    }
    Ok(results)
}

/// Opset 8, in which every tensor has a batch axis first, and each sample may have a length of its own.
fn batched(
    b: &mut Builder,
    node: &Node,
    body: &Subgraph,
    states: &[ValueId],
    scanned: &[ValueId],
) -> Result<Vec<ValueId>> {
    let (inputs, lengths) = (tracks(b, node, scanned, None, "directions")?, node.optional(0));
    let batch = common_size(b, scanned.iter().chain(states).chain(&lengths).map(|&x| (x, 0)))?;
    let longest = common_size(b, scanned.iter().map(|&x| (x, 1)))?;
    b.repeat(Some(batch), None, &[], |b, sample, _| {
        let mut steps = longest;
        if let Some(lengths) = lengths {
            let length = slice(b, lengths, 0, sample)?;
            let length = b.reshape(length, &[])?;
            steps = b.sizes(length, "a sequence's length")?[0];
            b.require_at_least(longest, steps, "the inputs are shorter than a sequence's length")?;
        }
        let states = states.iter().map(|&x| slice(b, x, 0, sample)).collect::<Result<Vec<_>>>()?;
        let own = |input: &Track| Ok(Track { tensor: slice(b, input.tensor, 0, sample)?, ..*input });
        let inputs = inputs.iter().map(own).collect::<Result<Vec<_>>>()?;
        let mut collected = sweep(b, body, &states, &inputs, steps)?;
        for stack in collected[states.len()..].iter_mut().filter(|_| steps != longest) {
            let (shape, zero) = ([&[longest], &b.shape(*stack)[1..]].concat(), Scalar::from_bits(b.dtype(*stack), 0));
            *stack = b.indexed(&shape, |at| Expr::read_or(*stack, at.to_vec(), zero))?;
        }
        Ok(Iteration { proceed: None, next: Vec::new(), collected })
    })
}

/// The last states, and then the body's other outputs, stacked.
fn sweep(b: &mut Builder, body: &Subgraph, states: &[ValueId], inputs: &[Track], steps: Dim) -> Result<Vec<ValueId>> {
    b.repeat(Some(steps), None, states, |b, step, states| {
        let slices = inputs.iter().map(|input| slice(b, input.tensor, input.axis, input.position(step, steps)));
        let arguments = states.iter().copied().map(Ok).chain(slices).collect::<Result<Vec<_>>>()?;
        let mut next = body.apply(b, &arguments)?;
        Ok(Iteration { proceed: None, collected: next.split_off(states.len()), next })
    })
}

impl Track {
    fn position(&self, step: Dim, steps: Dim) -> Dim {
        if self.is_reversed { steps - 1 - step } else { step }
    }
}

/// `tensors` with what the attributes `axes` and `directions` say of each.
fn tracks(b: &Builder, node: &Node, tensors: &[ValueId], axes: Option<&str>, directions: &str) -> Result<Vec<Track>> {
    let list = |name: &str| match node.ints(name)? {
        Some(given) if given.len() == tensors.len() => Ok(given.to_vec()),
        Some(given) => Err(node.error(format!("{name:?} must have length {}, but it is {given:?}", tensors.len()))),
        None => Ok(vec![0; tensors.len()]),
    };
    let (axes, flags) = (axes.map_or(Ok(vec![0; tensors.len()]), list)?, list(directions)?);
    if flags.iter().any(|flag| !(0..=1).contains(flag)) {
        return Err(node.error(format!("{directions:?} must hold 0 and 1, but it is {flags:?}")));
    }
    let track = |((&tensor, axis), flag)| {
        Ok(Track { tensor, axis: node.resolve_axis(axis, b.rank(tensor))?, is_reversed: flag == 1 })
    };
    tensors.iter().zip(axes).zip(flags).map(track).collect()
}

/// The size that each of some tensors, of which there is at least one, must have along its axis.
fn common_size(b: &mut Builder, axes: impl Iterator<Item = (ValueId, usize)>) -> Result<Dim> {
    let sizes = axes.map(|(x, axis)| Ok(shape_of_rank(b, x, axis + 1)?[axis])).collect::<Result<Vec<_>>>()?;
    sizes.iter().try_fold(sizes[0], |all, &size| b.require_equal(all, size, "cannot scan the inputs together"))
}

/// `x` at `position` along `axis`, without that axis.
fn slice(b: &mut Builder, x: ValueId, axis: usize, position: Dim) -> Result<ValueId> {
    let mut shape = b.shape(x);
    shape.remove(axis);
    b.view(x, &shape, |at| [&at[..axis], &[position], &at[axis..]].concat())
}
