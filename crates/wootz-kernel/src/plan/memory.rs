//! Gives every intermediate tensor a slot of memory.
//!
//! Invariant: tensors that are live during the same kernel are in different slots. Tensors take turns in a
//! slot, which is made as large as its largest tenant, whatever values the symbols take.

use std::collections::HashMap;

use wootz_graph::Dim;

use super::{BufferId, Place, Plan, typical};

/// The slot of each buffer that is in the workspace.
pub fn assign_slots(plan: &Plan) -> HashMap<BufferId, usize> {
    let in_workspace = |&buffer: &BufferId| matches!(plan[buffer].place, Place::Workspace);
    let uses: Vec<Vec<_>> =
        plan.kernels.iter().map(|kernel| kernel.buffers(plan).into_iter().filter(in_workspace).collect()).collect();
    let numbered = uses.iter().enumerate();
    let last_use: HashMap<_, _> =
        numbered.flat_map(|(kernel, used)| used.iter().map(move |&id| (id, kernel))).collect();

    let (mut slot_of, mut sizes, mut free) = (HashMap::new(), Vec::new(), Vec::new());
    for (kernel, used) in uses.iter().enumerate() {
        for &buffer in used {
            slot_of.entry(buffer).or_insert_with(|| take_slot(&mut sizes, &mut free, typical(plan[buffer].bytes())));
        }
        free.extend(used.iter().filter(|&buffer| last_use[buffer] == kernel).map(|buffer| slot_of[buffer]));
    }
    slot_of
}

/// Prefers the slot that would grow least, and among those the last freed, which is still in cache.
fn take_slot(sizes: &mut Vec<i64>, free: &mut Vec<usize>, bytes: i64) -> usize {
    const CANDIDATES: usize = 16;
    let growth = |&at: &usize| bytes.saturating_sub(sizes[free[at]]).max(0);
    let Some(best) = (0..free.len()).rev().take(CANDIDATES).min_by_key(growth) else {
        sizes.push(bytes);
        return sizes.len() - 1;
    };
    let slot = free.remove(best);
    sizes[slot] = sizes[slot].max(bytes);
    slot
}

/// Adds `new` to `sizes`, and keeps only those that may be the greatest.
pub fn keep_greatest(sizes: &mut Vec<Dim>, new: Dim) {
    if !sizes.iter().any(|&size| new.provably_le(size)) {
        sizes.retain(|size| !size.provably_le(new));
        sizes.push(new);
    }
}
