//! Follows the samples of a batch through transpositions and reshapes, so that no algorithm lets one round another.
//!
//! The first input's axis whose name has `batch` in it numbers the samples, or else its first axis. Where the trail is
//! lost, as in a loop's body, a tensor's first axis is taken to.

use wootz_graph::index::axes;
use wootz_graph::{Dim, Graph};

use super::{Element, Place, Plan};

/// Sets [`Buffer::sample`](super::Buffer::sample) where it can be told. The stages are not laid out yet.
pub(super) fn trace(plan: &mut Plan, graph: &Graph) {
    let Some(first) = graph.inputs.first().map(|input| &graph[input.value].ty.shape) else { return };
    let is_batch = |size: &&Dim| graph.dim_text(**size).to_lowercase().contains("batch");
    let Some(&count) = first.iter().find(is_batch).or(first.first()).filter(|&&count| count != Dim::ONE) else {
        return;
    };
    for buffer in plan.buffers.iter_mut().filter(|buffer| matches!(buffer.place, Place::Input(_))) {
        // A fixed size on a later axis is equal by chance.
        let searched = buffer.shape.iter().take(if count.as_fixed().is_some() { 1 } else { usize::MAX });
        buffer.sample = searched.zip(axes(&buffer.shape)).find(|&(&size, _)| size == count).map(|(_, axis)| axis);
    }
    for number in 0..plan.stages.len() {
        let stage = &plan.stages[number];
        let operands = Vec::from_iter(stage.contracted().iter().map(|(view, access)| view.at(&access.index, false)));
        let is_of_result = |sample: &Dim| sample.vars().iter().all(|&var| (var as usize) < stage.shape.len());
        let sample = operands.iter().chain(&stage.loads).filter_map(|element| of(plan, element)).find(is_of_result);
        let (buffer, position) = (stage.store.buffer, axes(&stage.shape));
        // A part of a concatenation is shifted along one axis.
        let is_in_place = |&var: &u32| stage.store.index.get(var as usize) == Some(&position[var as usize]);
        if let Some(sample) = sample.filter(|it| !it.vars().is_empty() && it.vars().iter().all(is_in_place)) {
            plan[buffer].sample = Some(sample);
        }
    }
}

/// Whether `element` passes from one sample to another as `var` moves.
pub(super) fn changes_with(plan: &Plan, element: &Element, var: usize) -> bool {
    of(plan, element).is_some_and(|sample| sample.has_var(var))
}

fn of(plan: &Plan, element: &Element) -> Option<Dim> {
    Some(plan[element.buffer].sample?.substitute(&element.index))
}
