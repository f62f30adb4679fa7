//! The limits on a model's size, which docs/limits.md states.
//!
//! Invariant: a model past one is refused before the work that it asks for is done. What a file holds is counted
//! before it is decoded, and what its functions expand to before any is built. The rest is counted as it is built.

use std::cell::Cell;

use wootz_graph::{Error, Result};

/// How many nested graphs and function calls may enclose a node. Protobuf's own limit allows 31 graphs.
pub const MAX_NESTING: usize = 30;

/// How many nodes a model may have. Those of a function count once for each call.
pub const MAX_NODES: usize = 1_000_000;

/// How many other records a file may have: attributes, tensors, inputs, outputs, functions and the like.
pub const MAX_RECORDS: usize = 1_000_000;

/// A loop's body is built again when its sizes change, and what follows an If when its ranks differ. Nesting multiplies
/// that, so an import may build this many nodes for each of the model's, and `SPARE_BUILDS` more.
pub const BUILDS_PER_NODE: usize = 256;
const SPARE_BUILDS: usize = 10_000;

/// Each call of a function copies its names and attributes. That may come to this many bytes for each byte of the
/// file, and `SPARE_COPIED_BYTES` more.
pub const COPIES_PER_BYTE: usize = 16;
pub const SPARE_COPIED_BYTES: usize = 256 << 20;

pub fn too_deep() -> Error {
    Error(format!("graphs and function calls may be nested {MAX_NESTING} deep at most"))
}

pub fn too_large() -> Error {
    Error(format!("a model may have {MAX_NODES} nodes at most, counting those of a function for each call"))
}

pub fn too_many_records() -> Error {
    Error(format!("a model may have {MAX_RECORDS} records at most, such as attributes, tensors, inputs and outputs"))
}

/// What one import may still do.
pub struct Allowance {
    builds: Cell<usize>,
    copied_bytes: Cell<usize>,
    /// The first refusal. It stands, although a trial that meets it is given up and something else is tried.
    refusal: Cell<Option<fn() -> Error>>,
}

impl Allowance {
    /// For a model of `file_bytes` that expands to `nodes`.
    pub fn new(file_bytes: usize, nodes: usize) -> Allowance {
        Allowance {
            builds: Cell::new(nodes.min(MAX_NODES) * BUILDS_PER_NODE + SPARE_BUILDS),
            copied_bytes: Cell::new(file_bytes * COPIES_PER_BYTE + SPARE_COPIED_BYTES),
            refusal: Cell::new(None),
        }
    }

    pub fn build(&self, nodes: usize) -> Result<()> {
        self.spend(&self.builds, nodes, || {
            Error(format!(
                "a model's nodes may be built {BUILDS_PER_NODE} times each at most; this one nests too many loops \
                 whose sizes change, branches whose ranks differ, or graphs that are passed to functions"
            ))
        })
    }

    pub fn copy(&self, bytes: usize) -> Result<()> {
        self.spend(&self.copied_bytes, bytes, || {
            Error(format!(
                "a model's functions may expand to {} MiB at most, plus {COPIES_PER_BYTE} times the size of its file",
                SPARE_COPIED_BYTES >> 20
            ))
        })
    }

    /// Fails once anything has been refused.
    pub fn check(&self) -> Result<()> {
        self.refusal.get().map_or(Ok(()), |refusal| Err(refusal()))
    }

    fn spend(&self, left: &Cell<usize>, amount: usize, refusal: fn() -> Error) -> Result<()> {
        self.check()?;
        match left.get().checked_sub(amount) {
            Some(rest) => left.set(rest),
            None => self.refusal.set(Some(refusal)),
        }
        self.check()
    }
}

#[test]
fn the_manual_states_these_limits() {
    use crate::sparse::{ELEMENTS_PER_VALUE, SPARE_BYTES};
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/limits.md")).unwrap();
    for row in [
        format!("for each call | {MAX_NODES} |"),
        format!("and the like | {MAX_RECORDS} |"),
        format!("around a node | {MAX_NESTING} |"),
        format!("Axes of a tensor | {} |", crate::tensor::MAX_RANK),
        format!("| {} MiB, plus {COPIES_PER_BYTE} times", SPARE_COPIED_BYTES >> 20),
        format!("| {BUILDS_PER_NODE} on average |"),
        format!("| {ELEMENTS_PER_VALUE} elements for each stored value, and {} MiB", SPARE_BYTES >> 20),
    ] {
        assert!(page.contains(&row), "{row}");
    }
}
