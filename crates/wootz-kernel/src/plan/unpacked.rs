//! Spares a product of few rows, such as attention's in a decoding step, the packing of its right operand.
//!
//! Packing reads and writes the whole operand, which for so few rows takes longer than the sums do. The product then
//! runs as a plain reduction. The choice depends on one matrix's rows, so not on the batch or the threads.

use wootz_graph::{Binary, DType, Dim, Reduce, Step};

use super::{Core, Element, Plan, Product, Stage, read_or_zero};

/// With more rows for one right operand, the register tile makes up for the packing.
const MAX_ROWS: i64 = 6;
/// The largest group of heads whose one query each is spared the packing of a cache.
const MAX_GROUP: i64 = 32;

/// A product's right operand as it is before packing.
#[derive(Clone)]
pub struct Unpacked {
    pub rhs: Element,
    /// 1 when the rows are few, and otherwise 0.
    pub is_used: Dim,
}

impl Unpacked {
    /// `product` still has its own right operand, which this many `sharers` in its batch read.
    pub(super) fn new(plan: &Plan, stage: &Stage, product: &Product, sharers: i64) -> Option<Unpacked> {
        let [lhs, rhs] = [&product.lhs, &product.rhs].map(|operand| plan.address(operand));
        let is_along = |address: Dim, var: usize| address.stride(var) == Some(Dim::ONE);
        let term = stage.shape.len();
        let has_vectors = is_along(rhs, product.column) || (is_along(lhs, term) && is_along(rhs, term));
        let rows: Dim = product.rows.iter().map(|&var| stage.shape[var]).product();
        let group: Dim =
            product.rows.iter().map(|&var| stage.shape[var]).filter(|rows| rows.as_fixed().is_some()).product();
        let is_cache = plan[product.rhs.buffer].cached.is_some();
        let group = group.as_fixed().filter(|&group| group <= MAX_GROUP && is_cache);
        let is_used = (Dim::fixed((MAX_ROWS / sharers).max(group.unwrap_or(1)) + 1) - rows).max(0).min(1);
        let is_readable = is_cache || plan[product.rhs.buffer].dtype == DType::F32;
        (has_vectors && is_readable && stage.extents.len() == 1 && is_used != Dim::ZERO)
            .then(|| Unpacked { rhs: product.rhs.clone(), is_used })
    }

    /// `stage`, whose core is `product`, as a plain reduction.
    pub fn reduction(&self, plan: &Plan, stage: &Stage, product: &Product) -> Stage {
        let (mut plain, mut term) = (stage.clone(), wootz_graph::Formula::default());
        let [a, b] = [&product.lhs, &self.rhs].map(|operand| {
            plain.loads.push(operand.clone());
            let stored = plan[operand.buffer].dtype;
            let factor = term.push(read_or_zero(plain.loads.len() - 1, stored), stored);
            if stored == DType::F32 { factor } else { term.push(Step::Cast(factor), DType::F32) }
        });
        term.push(Step::Binary(Binary::Mul, a, b), DType::F32);
        Stage { core: Core::Reduce(Reduce::Sum, term), ..plain }
    }
}
