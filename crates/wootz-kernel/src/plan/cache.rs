//! Lays out the buffers of [caches](crate::cache), and recognises the work that is spared when they are one.

use wootz_graph::{Dim, Graph, Index, Step, StepId};

use super::{BufferId, Core, Element, Place, Plan, Stage};
use crate::cache::Cache;

/// What is special about the input or the output of a cache.
#[derive(Clone, Copy)]
pub struct Cached {
    pub axis: usize,
    /// The symbol for the elements that lie unused after each run of that axis.
    pub gap: u32,
    pub past: BufferId,
}

pub(super) fn leave_gaps(plan: &mut Plan, graph: &Graph) {
    for (number, Cache { input, output, axis }) in Cache::all(graph).into_iter().enumerate() {
        let find = |is_it: &dyn Fn(&Place) -> bool| {
            BufferId(plan.buffers.iter().position(|buffer| is_it(&buffer.place)).expect("each port has a buffer"))
        };
        let past = find(&|place| matches!(*place, Place::Input(number) if number == input));
        let present = find(&|place| matches!(*place, Place::Output(number) if number == output));
        for (id, gap) in [past, present].into_iter().zip(Cache::gaps(graph, number)) {
            let buffer = &mut plan[id];
            let mut strides = buffer.strides().to_vec();
            for outer in (0..axis).rev() {
                let spare = if outer + 1 == axis { Dim::symbol(gap) } else { Dim::ZERO };
                strides[outer] = strides[outer + 1] * buffer.shape[outer + 1] + spare;
            }
            (buffer.strides, buffer.cached) = (Some(strides), Some(Cached { axis, gap, past }));
        }
    }
}

impl Stage {
    /// The element of a cache's input that step `id` reads, if that is at the place of the one that is stored.
    fn kept(&self, plan: &Plan, id: StepId) -> Option<&Element> {
        let (Core::None, Step::Read(read)) = (&self.core, self.value.step(id)) else { return None };
        let (load, cached) = (&self.loads[read.operand], plan[self.store.buffer].cached?);
        (load.buffer == cached.past && load.index == self.store.index).then_some(load)
    }

    /// The input and the output of the cache whose past the stage copies, if it does no more.
    pub fn copied_cache(&self, plan: &Plan) -> Option<[BufferId; 2]> {
        let past = self.kept(plan, self.value.result()).filter(|past| past.guards.is_empty())?;
        Some([past.buffer, self.store.buffer])
    }
}

/// A stage that writes a cache, and keeps some rows of its past.
pub struct Update<'s> {
    pub past: &'s Element,
    /// The variables that number the rows, and are all that `test` and the guards of `past` depend on.
    pub rows: Vec<usize>,
    /// The step that says whether a row is kept.
    pub test: StepId,
}

impl<'s> Update<'s> {
    pub fn of(plan: &Plan, stage: &'s Stage) -> Option<Update<'s>> {
        let Step::Select(test, kept, _) = *stage.value.step(stage.value.result()) else { return None };
        let (past, axis) = (stage.kept(plan, kept)?, plan[stage.store.buffer].cached?.axis);
        let is_inner = |&var: &usize| past.index[axis + 1..].iter().any(|position| position.has_var(var));
        let (inner, rows): (Vec<_>, Vec<_>) = (0..stage.shape.len()).partition(is_inner);
        let is_outer = |dim: &Dim| inner.iter().all(|&var| !dim.has_var(var));
        let mut is_by_row: Vec<bool> = Vec::new();
        for (step, _) in &stage.value.steps()[..=test.number()] {
            let of = |id: StepId| is_by_row[id.number()];
            is_by_row.push(match *step {
                Step::Operand(_) | Step::Const(_) => true,
                Step::Dim(dim) => is_outer(&dim),
                Step::Read(ref read) => {
                    let load = &stage.loads[read.operand];
                    load.index.iter().chain(load.guards.iter().map(|(position, _)| position)).all(is_outer)
                        && read.index.iter().all(|&index| matches!(index, Index::Computed(id) if of(id)))
                }
                Step::Unary(_, a) | Step::Cast(a) => of(a),
                Step::Binary(_, a, b) => of(a) && of(b),
                Step::Select(a, b, c) => of(a) && of(b) && of(c),
            });
        }
        (is_by_row[test.number()] && past.guards.iter().all(|(position, _)| is_outer(position))).then_some(Update {
            past,
            rows,
            test,
        })
    }
}
