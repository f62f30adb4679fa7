//! Runs stages under shared outer loops, so that what passes between them stays in cache.
//!
//! This is what makes one kernel of a layer normalisation, a softmax or attention, however the model
//! spells it. Invariant: within a kernel, an iteration of the shared loops reads only what the same
//! iteration wrote, so iterations may run on any thread, in any order, and any number at a time.

use std::collections::HashMap;
use std::ops::Range;

use wootz_graph::Dim;
use wootz_graph::index::volume;

use super::band::{self, Halo};
use super::{BufferId, Core, Element, Place, Plan, SharedLoops, Stage, Window, decoding, typical, typical_stride};
use crate::Target;

/// An iteration this small is not worth sharing between threads, so the shared loops may be short.
const SMALL_ITERATION: i64 = 1 << 14;
/// Bounds the code, and the scratch memory, of one kernel.
const MAX_STAGES: usize = 16;
/// How many other kernels one may wait for, in order to be joined by a stage that follows them.
const MAX_DELAY: usize = 16;

/// Stages that one launch runs.
pub struct Kernel {
    pub stages: Range<usize>,
    /// Without any, there is one stage, which divides its own work.
    pub shared: Option<SharedLoops>,
    /// 1 for the sizes at which the kernel runs, and 0 for those at which others do its work.
    pub is_used: Dim,
}

/// A stage of a kernel that is being gathered.
struct Member {
    stage: Stage,
    /// The variable that each shared loop binds, outermost first.
    vars: Vec<usize>,
    /// Only the first may have one. It then computes what a block of the second reads.
    halo: Option<Halo>,
}

/// Divides the stages into kernels, and moves buffers that only one kernel sees into scratch memory.
pub(super) fn group(plan: &mut Plan, target: &Target) -> Vec<Kernel> {
    let stages = std::mem::take(&mut plan.stages);
    let (touches, mut kernels) = (count_touches(stages.iter()), Vec::new());
    for mut members in gather(plan, stages, target) {
        let stages = || members.iter().map(|member| &member.stage);
        let Some(is_decoding) = decoding::condition(plan, stages()) else {
            kernels.push(add_kernel(plan, members, Dim::ONE, target));
            continue;
        };
        let own = count_touches(stages());
        let others = decoding::stages(plan, stages(), is_decoding, |buffer| own[&buffer] == touches[&buffer]);
        for others in gather(plan, others, target) {
            kernels.push(add_kernel(plan, others, is_decoding, target));
        }
        for member in &mut members {
            if let Core::Product(product) = &mut member.stage.core {
                product.unpacked = None;
            }
        }
        if is_decoding != Dim::ONE {
            kernels.push(add_kernel(plan, members, Dim::ONE - is_decoding, target));
        }
    }
    move_to_scratch(plan, &kernels);
    kernels
}

fn count_touches<'s>(stages: impl Iterator<Item = &'s Stage>) -> HashMap<BufferId, usize> {
    let mut touches = HashMap::new();
    stages.flat_map(touched).for_each(|element| *touches.entry(element.buffer).or_default() += 1);
    touches
}

/// The members of each kernel, in running order.
fn gather(plan: &Plan, stages: Vec<Stage>, target: &Target) -> Vec<Vec<Member>> {
    let mut groups: Vec<Vec<Member>> = Vec::new();
    let (touches, mut halos) = (count_touches(stages.iter()), HashMap::new());
    for (number, pair) in stages.windows(2).enumerate().filter(|(_, pair)| touches[&pair[0].store.buffer] == 2) {
        halos.extend(halo(plan, &pair[0], &pair[1], target).map(|halo| (number, halo)));
    }
    for (number, stage) in stages.into_iter().enumerate() {
        let halo = halos.get(&number).copied();
        let (mut members, vars) = match find_group(plan, &groups, &stage, target).filter(|_| halo.is_none()) {
            _ if let Some(members) = groups.pop_if(|group| group.len() == 1 && group[0].halo.is_some()) => {
                (members, shareable_vars(plan, &stage, target))
            }
            Some((number, vars)) => (groups.remove(number), vars),
            None => (vec![], shareable_vars(plan, &stage, target)),
        };
        members.iter_mut().for_each(|member| member.vars.truncate(vars.len()));
        members.push(Member { stage, vars, halo });
        groups.push(members);
    }
    groups
}

fn add_kernel(plan: &mut Plan, members: Vec<Member>, is_used: Dim, target: &Target) -> Kernel {
    let (halo, start) = (members[0].halo, plan.stages.len());
    let (stages, vars): (Vec<_>, Vec<_>) = members.into_iter().map(|member| (member.stage, member.vars)).unzip();
    let shared = (stages.len() > 1).then(|| SharedLoops::new(plan, &stages, vars, halo, target));
    plan.stages.extend(stages);
    Kernel { stages: start..plan.stages.len(), shared, is_used }
}

/// How `stage` reads the result of `producer`, which nothing else does, if it is a window and they can share bands.
fn halo(plan: &Plan, producer: &Stage, stage: &Stage, target: &Target) -> Option<Halo> {
    let input =
        Window::of(plan, stage).map(|window| window.input).filter(|input| input.buffer == producer.store.buffer)?;
    let (own, vars) =
        (band::vars(plan, producer.product().and(Some(producer))?, target)?, band::vars(plan, stage, target)?);
    let axes = stored_axes(plan, producer, &own);
    let ((&axis, outer_axes), (&var, outer_vars)) = (axes.split_last()?, vars.split_last()?);
    let is_same = |(&axis, &var): (&usize, &usize)| input.index[axis] == Dim::var(var, plan[input.buffer].shape[axis]);
    let is_private = matches!(plan[input.buffer].place, Place::Workspace);
    (is_private && [axes.len(), vars.len()] == [own.len(); 2] && outer_axes.iter().zip(outer_vars).all(is_same))
        .then_some(())?;
    Halo::of(producer, stage, input, axis, var)
}

fn move_to_scratch(plan: &mut Plan, kernels: &[Kernel]) {
    let mut users: HashMap<BufferId, usize> = HashMap::new();
    for buffer in kernels.iter().flat_map(|kernel| kernel.buffers(plan)) {
        *users.entry(buffer).or_default() += 1;
    }
    for (kernel, shared) in kernels.iter().filter_map(|kernel| Some((kernel, kernel.shared.as_ref()?))) {
        for (number, vars) in kernel.stages.clone().zip(&shared.vars) {
            let stage = &plan.stages[number];
            let (id, axes) = (stage.store.buffer, stored_axes(plan, stage, vars));
            if users[&id] == 1 && matches!(plan[id].place, Place::Workspace) && axes.len() == vars.len() {
                shared.shrink(&mut plan[id], &axes, number - kernel.stages.start);
            }
        }
        kernel.stages.clone().for_each(|number| work_in_place(plan, kernel, number));
    }
}

/// Lets an elementwise stage overwrite scratch memory that it is the last to read, which leaves more of the cache free.
fn work_in_place(plan: &mut Plan, kernel: &Kernel, number: usize) {
    let (stage, later) = (&plan.stages[number], &plan.stages[number + 1..kernel.stages.end]);
    let (store, new) = (&stage.store, &plan[stage.store.buffer]);
    let is_spent = |&id: &BufferId| {
        let old = &plan[id];
        matches!(old.place, Place::Scratch)
            && (old.dtype, &old.shape, &old.strides, old.blocked_axis)
                == (new.dtype, &new.shape, &new.strides, new.blocked_axis)
            && stage.reads().all(|read| read.buffer != id || read.index == store.index)
            && later.iter().flat_map(touched).all(|element| element.buffer != id)
    };
    let writers = plan.stages[kernel.stages.clone()].iter().filter(|other| other.store.buffer == store.buffer);
    let is_plain = matches!((&stage.core, &new.place), (Core::None, Place::Scratch)) && writers.count() == 1;
    let Some(old) = stage.reads().map(|read| read.buffer).find(is_spent).filter(|_| is_plain) else { return };
    let new = store.buffer;
    let elements = plan.stages[number..kernel.stages.end].iter_mut().flat_map(Stage::elements_mut);
    elements.filter(|element| element.buffer == new).for_each(|element| element.buffer = old);
}

impl Kernel {
    /// The buffers that the kernel reads or writes, each once, in order of first use.
    pub fn buffers(&self, plan: &Plan) -> Vec<BufferId> {
        let mut buffers = Vec::new();
        for element in plan.stages[self.stages.clone()].iter().flat_map(touched) {
            if !buffers.contains(&element.buffer) {
                buffers.push(element.buffer);
            }
        }
        buffers
    }
}

fn touched(stage: &Stage) -> impl Iterator<Item = &Element> {
    stage.reads().chain([&stage.store])
}

/// The variables that loops shared with other stages could bind, outermost first.
fn shareable_vars(plan: &Plan, stage: &Stage, target: &Target) -> Vec<usize> {
    match &stage.core {
        _ if let Some(vars) = band::vars(plan, stage, target) => vars,
        // Each block reads the whole right operand, which for large weights would cost too much.
        Core::Product(product) if !matches!(plan[product.rhs.buffer].place, Place::Weight(_)) => {
            [&product.batch[..], &product.rows].concat()
        }
        // A variable that moves along the memory of the main operand has to stay inside, for vectors.
        Core::None | Core::Reduce(..) => {
            let is_reduction = matches!(stage.core, Core::Reduce(..));
            let address = plan.address(stage.loads.first().filter(|_| is_reduction).unwrap_or(&stage.store));
            moving_vars(stage).filter(|&var| typical_stride(address, var) != 1).collect()
        }
        _ => vec![],
    }
}

fn moving_vars(stage: &Stage) -> impl Iterator<Item = usize> {
    (0..stage.shape.len()).filter(|&var| stage.shape[var] != Dim::ONE)
}

/// For as many of `vars` as have one, the axis of the stage's buffer that each runs along in full.
fn stored_axes(plan: &Plan, stage: &Stage, vars: &[usize]) -> Vec<usize> {
    let (store, shape) = (&stage.store, &plan[stage.store.buffer].shape);
    let axis = |&var: &usize| {
        let is_it = |&axis: &usize| store.index[axis] == Dim::var(var, shape[axis]) && shape[axis] == stage.shape[var];
        (0..shape.len()).find(is_it)
    };
    vars.iter().map_while(axis).collect()
}

/// A group that `stage` should join, and which can run after all the others, with the variables to share.
fn find_group(plan: &Plan, groups: &[Vec<Member>], stage: &Stage, target: &Target) -> Option<(usize, Vec<usize>)> {
    let is_call = |group: &Vec<Member>| matches!(group[0].stage.core, Core::Call(..));
    let recent = groups.iter().enumerate().rev().take(MAX_DELAY).take_while(|(_, group)| !is_call(group));
    let mut candidates = recent.filter(|(number, group)| {
        let is_written = |element: &Element| group.iter().any(|member| member.stage.store.buffer == element.buffer);
        let mut later = groups[number + 1..].iter().flatten().flat_map(|member| touched(&member.stage));
        stage.reads().any(is_written) && !later.any(is_written)
    });
    candidates.find_map(|(number, group)| Some((number, vars_within(plan, group, stage, target)?)))
}

/// The variables of `stage` that the loops of `members` would bind, if joining them is possible and worthwhile.
fn vars_within(plan: &Plan, members: &[Member], stage: &Stage, target: &Target) -> Option<Vec<usize>> {
    let mut vars: Option<Vec<usize>> = None;
    for member in members {
        let (axes, shape) = (stored_axes(plan, &member.stage, &member.vars), &plan[member.stage.store.buffer].shape);
        // Parts of a concatenation write one buffer, and must agree on its shared axes too.
        for element in touched(stage).filter(|element| element.buffer == member.stage.store.buffer) {
            let var = |&axis: &usize| {
                let is_it = |&var: &usize| element.index[axis] == Dim::var(var, shape[axis]);
                moving_vars(stage).filter(|&var| stage.shape[var] == shape[axis]).find(is_it)
            };
            let own: Vec<usize> = axes.iter().map_while(var).collect();
            let so_far = vars.as_ref().unwrap_or(&own);
            vars = Some(so_far.iter().zip(&own).take_while(|(a, b)| a == b).map(|(&var, _)| var).collect());
        }
    }
    let (mut vars, shareable) = (vars?, shareable_vars(plan, stage, target));
    // One number for each row, such as a softmax's divisor, has no use for vectors.
    let is_by_row = matches!(stage.core, Core::None) && moving_vars(stage).all(|var| vars.contains(&var));
    let is_usable = |&at: &usize| !vars[..at].contains(&vars[at]) && (is_by_row || shareable.contains(&vars[at]));
    vars.truncate((0..vars.len()).take_while(is_usable).count());

    // A product shares all its rows or none, so that what it reads or writes never has to exist whole.
    let stages = || members.iter().map(|member| &member.stage).chain([stage]);
    let is_whole = stage.product().is_none_or(|_| vars == shareable)
        && members.iter().all(|member| member.stage.product().is_none() || member.vars.len() == vars.len());
    if vars.is_empty() || !is_whole || members.len() >= MAX_STAGES {
        return None;
    }
    // The first shared loop is often a batch of one, so it cannot be counted on to occupy the threads.
    let extents: Vec<Dim> = vars.iter().map(|&var| stage.shape[var]).collect();
    let spare = if extents[0].as_fixed().is_some() { &extents[..] } else { &extents[1..] };
    let cycles: Dim = stages().map(|stage| stage.cycles(target.lanes)).sum();
    let iteration = typical(cycles) / typical(volume(&extents)).max(1);
    (iteration <= SMALL_ITERATION || typical(volume(spare)) >= 4).then_some(vars)
}
