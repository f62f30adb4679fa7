//! Runs neighbouring stages under shared outer loops, so that what passes between them stays in cache.
//!
//! This is what makes one kernel of a layer normalisation, a softmax or a head of attention, however
//! the model spells it. Invariant: within a kernel, an iteration of the shared loops reads only what
//! the same iteration wrote, so iterations may run on any thread and in any order.

use std::collections::HashMap;
use std::ops::Range;

use wootz_graph::Dim;
use wootz_graph::index::volume;

use super::{BufferId, Core, Place, Plan, Stage, typical, typical_stride};
use crate::Target;

/// An iteration this small is not worth sharing between threads, so the shared loops may be short.
const SMALL_ITERATION: i64 = 1 << 14;
/// Bounds the code, and the scratch memory, of one kernel.
const MAX_STAGES: usize = 16;

/// Stages that one launch runs.
pub struct Kernel {
    pub stages: Range<usize>,
    /// How many outer loops the stages share. With none, there is one stage, which divides its own work.
    pub depth: usize,
}

impl Stage {
    /// The variables that loops shared with other stages could bind, outermost first.
    pub fn shareable_vars(&self, plan: &Plan) -> Vec<usize> {
        let moving = (0..self.shape.len()).filter(|&var| self.shape[var] != Dim::ONE);
        match &self.core {
            Core::Product(product) => moving.take_while(|var| product.batch.contains(var)).collect(),
            Core::CheckIndex { .. } | Core::Sweep(..) | Core::Call(..) => vec![],
            // A variable that moves along the memory of the main operand has to stay inside, for vectors.
            core => {
                let is_reduction = matches!(core, Core::Reduce(..));
                let leader = self.loads.iter().filter(|_| is_reduction).chain([&self.store]).next();
                let address = leader.map_or(Dim::ZERO, |leader| plan.address(leader));
                moving.take_while(|&var| typical_stride(address, var) != 1).collect()
            }
        }
    }
}

/// Divides the stages into kernels, and moves buffers that only one kernel sees into scratch memory.
pub(super) fn group(plan: &mut Plan, target: &Target) -> Vec<Kernel> {
    let mut kernels: Vec<Kernel> = Vec::new();
    for next in 0..plan.stages.len() {
        match kernels.last_mut().and_then(|kernel| Some((depth_with(plan, kernel, next, target)?, kernel))) {
            Some((depth, kernel)) => *kernel = Kernel { stages: kernel.stages.start..next + 1, depth },
            None => kernels.push(Kernel { stages: next..next + 1, depth: 0 }),
        }
    }
    let mut sole_user: HashMap<BufferId, Option<usize>> = HashMap::new();
    for (number, kernel) in kernels.iter().enumerate() {
        for buffer in kernel.buffers(plan) {
            sole_user.entry(buffer).and_modify(|user| *user = None).or_insert(Some(number));
        }
    }
    for (number, kernel) in kernels.iter().enumerate().filter(|(_, kernel)| kernel.depth > 0) {
        let stages = &plan.stages[kernel.stages.clone()];
        let is_private = |id| sole_user[&id] == Some(number) && matches!(plan[id].place, Place::Workspace);
        let private = stages.iter().filter(|stage| is_private(stage.store.buffer));
        let private: Vec<_> = private.map(|stage| (stage.store.buffer, shared_axes(plan, stage))).collect();
        for (id, shared) in private {
            let buffer = &mut plan[id];
            if matches!(buffer.place, Place::Workspace) && shared.len() >= kernel.depth {
                // The other axes keep their order, which products have relied on.
                let mut order = buffer.order.clone();
                order.retain(|axis| !shared[..kernel.depth].contains(axis));
                buffer.set_order(&order);
                buffer.place = Place::Scratch;
            }
        }
    }
    kernels
}

impl Kernel {
    /// The buffers that the kernel reads or writes, each once, in order of first use.
    pub fn buffers(&self, plan: &Plan) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        for stage in &plan.stages[self.stages.clone()] {
            for element in stage.reads().chain([&stage.store]) {
                if !buffers.contains(&element.buffer) {
                    buffers.push(element.buffer);
                }
            }
        }
        buffers
    }
}

/// For the leading shareable variables of `stage`, the axis of its buffer that each runs along in full.
fn shared_axes(plan: &Plan, stage: &Stage) -> Vec<usize> {
    let (store, shape) = (&stage.store, &plan[stage.store.buffer].shape);
    let axis = |var: usize| {
        let is_it = |&axis: &usize| store.index[axis] == Dim::var(var, shape[axis]) && shape[axis] == stage.shape[var];
        (0..shape.len()).find(is_it)
    };
    stage.shareable_vars(plan).into_iter().map_while(axis).collect()
}

/// The depth that `kernel` would have with stage `next` in it, if that is possible and worthwhile.
fn depth_with(plan: &Plan, kernel: &Kernel, next: usize, target: &Target) -> Option<usize> {
    let (members, stage) = (&plan.stages[kernel.stages.clone()], &plan.stages[next]);
    let extents_of = |stage: &Stage| stage.shareable_vars(plan).into_iter().map(|var| stage.shape[var]).collect();
    let (vars, extents, shared): (_, Vec<Dim>, Vec<Dim>) =
        (stage.shareable_vars(plan), extents_of(stage), extents_of(&members[0]));
    let limit = if members.len() > 1 { kernel.depth } else { shared.len() };
    let mut depth = shared.iter().zip(&extents).take(limit).take_while(|(a, b)| a == b).count();

    let mut reads_members = false;
    for member in members {
        let axes = shared_axes(plan, member);
        let reads = stage.reads().filter(|read| read.buffer == member.store.buffer);
        reads_members |= stage.reads().any(|read| read.buffer == member.store.buffer);
        // Parts of a concatenation write one buffer, and must agree on its shared axes too.
        for element in reads.chain(Some(&stage.store).filter(|store| store.buffer == member.store.buffer)) {
            let agrees = |&(&axis, &var): &(&usize, &usize)| element.index[axis] == Dim::var(var, stage.shape[var]);
            depth = depth.min(axes.iter().zip(&vars).take_while(agrees).count());
        }
    }
    // An unrelated stage may come along, as the packing of attention's values does, if it costs no depth.
    let is_related = reads_members || (members.len() > 1 && depth == kernel.depth);
    if depth == 0 || !is_related || members.len() >= MAX_STAGES {
        return None;
    }
    // The first shared loop is often a batch of one, so it cannot be counted on to occupy the threads.
    let spare = if extents[0].as_fixed().is_some() { &extents[..depth] } else { &extents[1..depth] };
    let cycles: Dim = members.iter().chain([stage]).map(|stage| stage.cycles(target.lanes)).sum();
    let iteration = typical(cycles) / typical(volume(&extents[..depth])).max(1);
    (iteration <= SMALL_ITERATION || typical(volume(spare)) >= 4).then_some(depth)
}
