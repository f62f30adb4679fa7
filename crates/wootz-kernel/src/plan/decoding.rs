//! Gives attention over a cache other kernels for a decoding step, which has only a few queries.
//!
//! Such a step waits for memory. So each product is a kernel of its own, which reads its part of the cache once for
//! all the rows that share it, and divides that part between threads however few the heads are.

use std::collections::HashMap;

use wootz_graph::index::{axes, compose};
use wootz_graph::{DType, Dim, Formula, Reduce, Step};

use super::product::{column_var, sharers};
use super::{BufferId, Core, Element, Place, Plan, Product, Stage, read_or_zero};

/// Terms that are worth summing apart from the others, and the most such pieces.
const PIECE_TERMS: i64 = 128;
const MAX_PIECES: i64 = 16;

/// An f32 product of a few rows, whose right operand is read where it lies, and may be of a 16-bit type.
#[derive(Clone)]
pub struct Streamed {
    /// The left and the right operand, as positions among the stage's loads.
    pub operands: [usize; 2],
    /// As in a [`Product`], each with the number of its neighbouring values that select the same right operand.
    pub batch: Vec<(usize, i64)>,
    pub rows: Vec<usize>,
    pub column: usize,
    /// Present if the columns lie side by side, and not the terms. The terms are then dealt into this many pieces,
    /// whose sums are stored apart: the store has one more variable, for the piece.
    pub pieces: Option<Dim>,
}

/// Lets products read caches of 16-bit floats themselves, in place of copies in f32 that nothing else needs.
pub(super) fn read_narrow_caches(plan: &mut Plan) {
    let mut number = 0;
    while number < plan.stages.len() {
        let Some((source, reader)) = widened_for_product(plan, number) else {
            number += 1;
            continue;
        };
        let Core::Contraction([_, (view, _)]) = &mut plan.stages[reader].core else { unreachable!("it was found so") };
        (view.buffer, view.index) = (source.buffer, compose(&source.index, &view.index));
        plan.stages.remove(number);
    }
}

/// If stage `number` only widens a cache to be the right operand of one product: what it reads, and that product.
fn widened_for_product(plan: &Plan, number: usize) -> Option<(Element, usize)> {
    let Stage { core: Core::None, value, loads, store, shape, .. } = &plan.stages[number] else { return None };
    let Step::Cast(read) = *value.step(value.result()) else { return None };
    let Step::Read(read) = value.step(read) else { return None };
    let (source, copy) = (&loads[read.operand], &plan[store.buffer]);
    let is_narrow = matches!(plan[source.buffer].dtype, DType::F16 | DType::BF16) && copy.dtype == DType::F32;
    let is_whole =
        read.index.is_empty() && source.guards.is_empty() && *shape == copy.shape && store.index == axes(shape);
    if !is_narrow || !is_whole || plan[source.buffer].cached.is_none() || !matches!(copy.place, Place::Workspace) {
        return None;
    }
    let uses = |stage: &Stage| {
        let operands = stage.contracted().iter().map(|(view, _)| view.buffer);
        let elements = stage.loads.iter().chain([&stage.store]).map(|element| element.buffer);
        operands.chain(elements).filter(|&buffer| buffer == store.buffer).count()
    };
    let is_reader = |stage: &Stage| {
        stage.contracted().last().is_some_and(|(view, _)| view.buffer == store.buffer)
            && column_var(plan, stage).is_some()
    };
    let reader = plan.stages.iter().position(is_reader)?;
    (plan.stages.iter().map(uses).sum::<usize>() == 2).then(|| (source.clone(), reader))
}

/// If the products of `stages` read caches: 1 when their rows are few, and otherwise 0.
pub(super) fn condition<'s>(plan: &Plan, stages: impl Iterator<Item = &'s Stage>) -> Option<Dim> {
    let mut conditions = stages.filter_map(Stage::product).map(|product| {
        let unpacked = product.unpacked.as_ref().filter(|unpacked| plan[unpacked.rhs.buffer].cached.is_some())?;
        (product.lhs.guards.is_empty() && unpacked.rhs.guards.is_empty()).then_some(unpacked.is_used)
    });
    let first = conditions.next()?;
    first.filter(|_| conditions.all(|other| other == first))
}

/// Stages that do the work of `stages` when `condition` is 1. They have their own copy of each buffer that `is_private`.
pub(super) fn stages<'s>(
    plan: &mut Plan,
    stages: impl Iterator<Item = &'s Stage>,
    condition: Dim,
    is_private: impl Fn(BufferId) -> bool,
) -> Vec<Stage> {
    let (mut copies, mut result) = (HashMap::new(), Vec::new());
    for mut stage in stages.cloned() {
        let stored = stage.store.buffer;
        if matches!(plan[stored].place, Place::Workspace) && is_private(stored) {
            copies.entry(stored).or_insert_with(|| {
                let (dtype, shape, order) =
                    (plan[stored].dtype, plan[stored].shape.clone(), plan[stored].order.clone());
                add_buffer(plan, dtype, &shape, &order, condition)
            });
        }
        stage
            .elements_mut()
            .for_each(|element| element.buffer = *copies.get(&element.buffer).unwrap_or(&element.buffer));
        match stage.product().cloned() {
            Some(product) => result.extend(streamed(plan, stage, product, condition)),
            None => result.push(stage),
        }
    }
    result
}

/// A buffer that takes room only when `condition` is 1.
fn add_buffer(plan: &mut Plan, dtype: DType, shape: &[Dim], order: &[usize], condition: Dim) -> BufferId {
    let id = plan.add_buffer(dtype, shape, Place::Workspace);
    plan[id].set_order(order);
    plan[id].elements = plan[id].elements * condition;
    id
}

fn streamed(plan: &mut Plan, mut stage: Stage, product: Product, condition: Dim) -> Vec<Stage> {
    let Product { batch, rows, column, lhs, unpacked, .. } = product;
    let (rhs, rank) = (unpacked.expect("the condition comes from it").rhs, stage.shape.len());
    let batch = batch.into_iter().map(|var| (var, sharers(&stage, &rhs, var))).collect();
    if plan.address(&rhs).stride(column) != Some(Dim::ONE) {
        let operands = [0, 1].map(|side| stage.loads.len() + side);
        stage.loads.extend([lhs, rhs]);
        stage.core = Core::Streamed(Streamed { operands, batch, rows, column, pieces: None });
        return vec![stage];
    }
    let pieces = stage.extents[0].ceil_div(PIECE_TERMS).min(MAX_PIECES);
    let shape = [&[pieces], &stage.shape[..]].concat();
    let mut order: Vec<usize> = (0..=rank).collect();
    order.sort_by_key(|&axis| axis == column + 1);
    let buffer = add_buffer(plan, DType::F32, &shape, &order, condition);
    let sum = |piece: usize| {
        let index = [vec![Dim::var(piece, pieces)], axes(&stage.shape)].concat();
        Element { buffer, index, guards: vec![] }
    };
    let [mut value, mut term] = [Formula::default(), Formula::default()];
    value.push(Step::Operand(0), DType::F32);
    term.push(read_or_zero(stage.loads.len(), DType::F32), DType::F32);
    let core = Core::Streamed(Streamed { operands: [0, 1], batch, rows, column, pieces: Some(pieces) });
    let parts = Stage { core, value, loads: vec![lhs, rhs], store: sum(rank + 1), fused: vec![], ..stage.clone() };
    let loads = stage.loads.iter().cloned().chain([sum(rank)]).collect();
    vec![parts, Stage { core: Core::Reduce(Reduce::Sum, term), extents: vec![pieces], loads, ..stage }]
}
