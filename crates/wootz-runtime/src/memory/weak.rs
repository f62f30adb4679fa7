//! Recognises a pool again without keeping it alive.

use super::{Memory, Pool};
use std::sync::{Arc, Weak};

/// While this exists, no other pool has the same [`Memory::key`].
pub(crate) struct WeakMemory(Weak<Pool>);

impl WeakMemory {
    pub fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl Memory {
    /// The same for all clones.
    pub(crate) fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn downgrade(&self) -> WeakMemory {
        WeakMemory(Arc::downgrade(&self.0))
    }
}
