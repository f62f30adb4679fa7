//! The text form of a graph, for people and for tests. It is not a stored format.
//!
//! ```text
//! %0: f32[n, 3] = input "x"
//! %1: f32[3, 2] = constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0] from "weight"
//! %2: f32[n, 2] = contraction over [3] %0[i0, i2], %1[i2, i1] from "fc"
//! %3: f32[n, 2] = map %2 { t0 = max(%2, 0.0:f32); mul(t0, t0) }
//! %4: f32[n, 4] = indexed %3 { %3[i0, i1 - 1] else 0.0 }
//! check n - 1 == 0 or n - 8 == 0 else "the batch is " {n} ""
//! output "y" = %4
//! ```
//!
//! `i0`, `i1` and so on are the node's index variables. In an index, `@` marks a position computed
//! from data. Names from the model are quoted and escaped, so one node is always one line.
//! A branch or loop is followed by its blocks, each between `block` with its inputs, and `end`.
//! Large constants and very deep sizes are printed in summary, and only those cannot be read back.

mod parse;
mod print;
mod tokens;

/// The name of an operation in the text form: its variant's, in lower case.
fn keyword(operation: impl std::fmt::Debug) -> String {
    format!("{operation:?}").to_lowercase()
}

/// The number in a name such as `i2`.
fn numbered(name: &str, prefix: char) -> Option<usize> {
    name.strip_prefix(prefix)?.parse().ok()
}
