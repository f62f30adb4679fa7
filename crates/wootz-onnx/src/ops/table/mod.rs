//! The table of operators, a file for each family, from which docs/operators.md is written.

mod elementwise;
mod indexing;
mod quantized;
mod signal;
mod structure;
mod transformer;
mod vision;

use super::{Function, Operator, Types};
use crate::file::STANDARD_DOMAIN;

const MICROSOFT: &str = "com.microsoft";

/// Every row.
pub fn operators() -> impl Iterator<Item = &'static Operator> {
    [
        elementwise::OPERATORS,
        indexing::OPERATORS,
        quantized::OPERATORS,
        signal::OPERATORS,
        structure::OPERATORS,
        transformer::OPERATORS,
        vision::OPERATORS,
    ]
    .into_iter()
    .flatten()
}

const fn row(name: &'static str, since: i64, types: Types, function: Function) -> Operator {
    Operator { domain: STANDARD_DOMAIN, name, since, types, function, note: "" }
}

impl Operator {
    const fn note(self, note: &'static str) -> Operator {
        Operator { note, ..self }
    }

    /// Moves the row to another domain, of which only version 1 exists.
    const fn within(self, domain: &'static str) -> Operator {
        Operator { domain, ..self }
    }
}
