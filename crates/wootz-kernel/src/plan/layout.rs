//! Chooses the order in which each buffer stores its axes. Any choice is right; some are fast.
//!
//! A product writes its columns innermost, and wants its left operand's summed axis innermost. Every
//! other stage keeps the order of its largest operand. Convolutions therefore leave activations
//! channels-last from layer to layer, and the transposes around attention cost nothing.

use std::cmp::Reverse;
use std::collections::HashMap;

use wootz_graph::Dim;
use wootz_graph::index::volume;

use super::{BufferId, Core, Element, PANEL, Place, Plan, Stage, product, split, typical, typical_stride};
use crate::Options;

/// Gives every buffer its strides, and turns each contraction into something that can be emitted.
pub(super) fn lay_out(plan: &mut Plan, options: &Options) {
    let stages = std::mem::take(&mut plan.stages);
    let mut wanted: HashMap<BufferId, Vec<usize>> = HashMap::new();
    for stage in stages.iter().filter(|stage| product::column_var(plan, stage).is_some()) {
        if let Core::Contraction([(view, access), _]) = &stage.core {
            wanted.entry(view.buffer).or_insert_with(|| natural_order(&view.at(&access.index, false).index));
        }
    }
    for mut stage in stages {
        product::choose(plan, &mut stage, options);
        let mut vars = var_order(plan, &stage);
        let buffer = stage.store.buffer;
        if plan[buffer].strides.is_none() {
            let own = axis_order(&stage.store.index, &vars);
            let keeps_columns =
                |order: &&Vec<usize>| !matches!(stage.core, Core::Product(_)) || order.last() == own.last();
            plan[buffer].set_order(wanted.get(&buffer).filter(keeps_columns).unwrap_or(&own));
        }
        // Summed variables go outermost, so that a depthwise filter is stored channels-last too.
        // One that moves along the memory of an operand will be the vector's, and goes innermost.
        let is_dense = |&var: &usize| {
            let mut laid_out = stage.loads.iter().filter(|load| plan[load.buffer].strides.is_some());
            typical(stage.var_extents()[var]) >= PANEL as i64
                && laid_out.any(|load| plan.address(load).stride(var) == Some(Dim::ONE))
        };
        let (inner, outer): (Vec<_>, Vec<_>) = (stage.shape.len()..stage.var_extents().len()).partition(is_dense);
        vars = [outer, vars, inner].concat();
        for load in &stage.loads {
            lay_out_weight(plan, load, &vars);
        }
        split::linearise(plan, &mut stage);
        plan.stages.push(stage);
    }
}

/// Lays out the buffer of `element` for loops over `vars`, if it is a weight that nothing has read yet.
pub(super) fn lay_out_weight(plan: &mut Plan, element: &Element, vars: &[usize]) {
    if plan[element.buffer].strides.is_none() {
        plan[element.buffer].set_order(&axis_order(&element.index, vars));
    }
}

/// The stage's result variables, outermost first, in the order that suits what it reads.
fn var_order(plan: &Plan, stage: &Stage) -> Vec<usize> {
    let mut vars: Vec<usize> = (0..stage.shape.len()).collect();
    let moving_volume = |element: &&Element| {
        let extents = stage.var_extents();
        let moving = (0..extents.len()).filter(|&var| element.index.iter().any(|position| position.has_var(var)));
        Reverse(typical(volume(&moving.map(|var| extents[var]).collect::<Vec<_>>())))
    };
    let activations = stage.loads.iter().filter(|load| !matches!(plan[load.buffer].place, Place::Weight(_)));
    let (leader, column) = match &stage.core {
        Core::Product(product) => (Some(&product.lhs), Some(product.column)),
        _ => (activations.min_by_key(moving_volume), None),
    };
    if let Some(address) = leader.map(|leader| plan.address(leader)) {
        // Variables that the leader lacks keep their places.
        let places: Vec<usize> = vars.iter().copied().filter(|&var| address.has_var(var)).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&var| Reverse(typical_stride(address, var)));
        for (place, var) in places.into_iter().zip(sorted) {
            vars[place] = var;
        }
    }
    vars.sort_by_key(|&var| Some(var) == column);
    vars
}

/// The order of a buffer's axes that makes `index` sequential for loops in order of variable number.
pub(super) fn natural_order(index: &[Dim]) -> Vec<usize> {
    let last = index.iter().flat_map(|position| position.vars()).max();
    axis_order(index, &(0..last.map_or(0, |&last| last as usize + 1)).collect::<Vec<_>>())
}

/// The order of a buffer's axes that makes `index` sequential for loops over `vars`, outermost first.
fn axis_order(index: &[Dim], vars: &[usize]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..index.len()).collect();
    // Axes that share a variable split it between them, and keep their own order.
    order.sort_by_key(|&axis| vars.iter().rposition(|&var| index[axis].has_var(var)));
    order
}
