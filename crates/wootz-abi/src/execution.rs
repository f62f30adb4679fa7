//! The statuses that the runtime's executions and memory pools add. A library never returns them.

use crate::Status;

impl Status {
    /// The model has no input or output with this name or index.
    pub const UNKNOWN_ARGUMENT: Self = Self(16);
    /// A null pointer came with a length, or another pointer with none.
    pub const NULL_MISMATCH: Self = Self(17);
    /// A length is not the operand's size.
    pub const WRONG_LENGTH: Self = Self(18);
    /// A region does not lie inside its pool.
    pub const OUTSIDE_POOL: Self = Self(19);
    /// An address is not a multiple of the element's size, or a workspace's of [`ALIGNMENT`](crate::ALIGNMENT).
    pub const MISALIGNED: Self = Self(20);
    /// Memory that would be written is read-only.
    pub const READ_ONLY: Self = Self(21);
    /// Memory that would be written overlaps another argument, or itself.
    pub const OVERLAP: Self = Self(22);
    /// An input or output has not been bound.
    pub const UNBOUND: Self = Self(23);
    /// Dimensions or strides are missing, or contradict the model's or another argument's.
    pub const WRONG_SHAPE: Self = Self(24);
    /// No value was bound to an input that needs one.
    pub const VALUE_REQUIRED: Self = Self(25);
    /// The deadline passed before the run ended.
    pub const DEADLINE_EXCEEDED: Self = Self(26);
    /// The answer is known only after a run.
    pub const NOT_YET_KNOWN: Self = Self(27);
    /// A pool could not be made, or its file has become shorter than the pool.
    pub const POOL_ERROR: Self = Self(28);
    /// A driver's worker process could not be started, or ended during the run.
    pub const WORKER_ERROR: Self = Self(29);
}
