//! Gives every intermediate tensor an offset in one workspace.
//!
//! Invariant: tensors that are live during the same kernel share no byte, whatever values the
//! symbols take. Tensors take turns in slots, and each slot is as large as its largest tenant.

use std::collections::HashMap;

use wootz_graph::Dim;

use super::{BufferId, Kernel, Place, Plan, typical};

/// The slots of the workspace, which lie one after another.
#[derive(Default)]
pub struct Workspace {
    /// For each slot, sizes in bytes of which the greatest is the slot's.
    pub slots: Vec<Vec<Dim>>,
    pub slot_of: HashMap<BufferId, usize>,
}

impl Workspace {
    pub fn new(plan: &Plan, kernels: &[Kernel]) -> Workspace {
        let in_workspace = |&buffer: &BufferId| matches!(plan[buffer].place, Place::Workspace);
        let uses: Vec<Vec<_>> =
            kernels.iter().map(|k| k.buffers(plan).into_iter().filter(in_workspace).collect()).collect();
        let numbered = uses.iter().enumerate();
        let last_use: HashMap<_, _> =
            numbered.flat_map(|(kernel, used)| used.iter().map(move |&id| (id, kernel))).collect();

        let (mut workspace, mut free) = (Workspace::default(), Vec::new());
        for (kernel, used) in uses.iter().enumerate() {
            for &buffer in used {
                if !workspace.slot_of.contains_key(&buffer) {
                    let slot = workspace.take_slot(&mut free, plan[buffer].bytes());
                    workspace.slot_of.insert(buffer, slot);
                }
            }
            free.extend(
                used.iter().filter(|&buffer| last_use[buffer] == kernel).map(|buffer| workspace.slot_of[buffer]),
            );
        }
        workspace
    }

    /// Prefers the slot that would grow least, and among those the last freed, which is still in cache.
    fn take_slot(&mut self, free: &mut Vec<usize>, bytes: Dim) -> usize {
        const CANDIDATES: usize = 16;
        let growth = |&at: &usize| {
            let size = self.slots[free[at]].iter().map(|&size| typical(size)).max().unwrap_or(0);
            typical(bytes).saturating_sub(size).max(0)
        };
        let Some(best) = (0..free.len()).rev().take(CANDIDATES).min_by_key(growth) else {
            self.slots.push(vec![bytes]);
            return self.slots.len() - 1;
        };
        let slot = free.remove(best);
        let sizes = &mut self.slots[slot];
        if !sizes.iter().any(|&size| bytes.provably_le(size)) {
            sizes.retain(|size| !size.provably_le(bytes));
            sizes.push(bytes);
        }
        slot
    }
}
