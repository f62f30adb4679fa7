//! Follows the samples of a batch through transpositions and reshapes, so that no algorithm lets one round another.
//!
//! An input's axis whose name has `batch` in it numbers the samples, or else the first axis of the first input that has
//! several elements. Where the trail is lost, as across a branch or a loop, it is picked up again by that axis's size.
//! Failing that, a tensor's first axis is taken to number them.

use wootz_graph::index::{axes, volume};
use wootz_graph::{Dim, Graph};

use super::{Element, Place, Plan};

/// A longer formula is cut down to the axes that it depends on, or else a chain of shuffles would take quadratic time.
const MAX_ATOMS: usize = 16;

/// How many samples a run of `model` has, unless that is one.
pub(super) fn count(model: &Graph) -> Option<Dim> {
    let mut shapes = model.input_types().map(|ty| &ty.shape);
    let is_batch = |size: &Dim| model.dim_text(*size).to_lowercase().contains("batch");
    let named = model.input_types().flat_map(|ty| ty.shape.iter().copied()).find(is_batch);
    named.or_else(|| Some(shapes.find(|shape| volume(shape) != Dim::ONE)?[0])).filter(|&count| count != Dim::ONE)
}

/// Sets [`Buffer::sample`](super::Buffer::sample) where it can be told. The stages are not laid out yet.
pub(super) fn trace(plan: &mut Plan, count: Dim, is_nested: bool) {
    let is_fixed = count.as_fixed().is_some();
    for buffer in &mut plan.buffers {
        let searched = match buffer.place {
            // A fixed size on a later axis of the model's input is equal by chance.
            Place::Input(_) if is_fixed && !is_nested => 1,
            Place::Input(_) | Place::Returned => usize::MAX,
            _ if is_fixed => 0,
            _ => usize::MAX,
        };
        buffer.sample = by_size(&buffer.shape, count, searched);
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
            let any_of_its_axes = || sample.vars().iter().map(|&var| position[var as usize]).sum();
            plan[buffer].sample =
                Some(if sample.moving_atoms().len() > MAX_ATOMS { any_of_its_axes() } else { sample });
        }
    }
}

/// The position along the axis, among the first `searched`, whose size is `count` or else is computed from it.
fn by_size(shape: &[Dim], count: Dim, searched: usize) -> Option<Dim> {
    let sizes = || shape.iter().take(searched);
    let follows = |size: &Dim| count.symbols().iter().any(|symbol| size.symbols().contains(symbol));
    let axis = sizes().position(|&size| size == count).or_else(|| sizes().position(follows))?;
    Some(Dim::var(axis, shape[axis]))
}

/// Whether `element` passes from one sample to another as `var` moves.
pub(super) fn changes_with(plan: &Plan, element: &Element, var: usize) -> bool {
    of(plan, element).is_some_and(|sample| sample.has_var(var))
}

fn of(plan: &Plan, element: &Element) -> Option<Dim> {
    Some(plan[element.buffer].sample?.substitute(&element.index))
}
