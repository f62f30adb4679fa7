//! Stores the tables of gathers in as few bits as hold them, and widens the rows that are picked.

use std::collections::{BTreeSet, HashMap, HashSet};

use wootz_graph::{Binary, DType, Dim, Formula, Read, Scalar, Step};

use super::{Buffer, BufferId, Core, Place, Plan, Stage, rewritten};

pub(super) fn narrow(plan: &mut Plan) {
    let (mut tables, mut read_otherwise) = (BTreeSet::new(), HashSet::new());
    for stage in &plan.stages {
        // A product packs a copy of its right operand, whatever else reads that.
        read_otherwise.extend(stage.contracted().first().map(|(view, _)| view.buffer));
        for (number, load) in stage.loads.iter().enumerate() {
            match picks_rows(stage, number) {
                true => tables.insert(load.buffer),
                false => read_otherwise.insert(load.buffer),
            };
        }
    }
    let tables = tables.into_iter().filter(|table| !read_otherwise.contains(table));
    let copies: HashMap<_, _> = tables.filter_map(|table| Some((table, narrow_copy(plan, table)?))).collect();
    for stage in &mut plan.stages {
        for number in 0..stage.loads.len() {
            let load = &mut stage.loads[number];
            let Some(&copy) = copies.get(&load.buffer) else { continue };
            let [dtype, stored] = [std::mem::replace(&mut load.buffer, copy), copy].map(|id| plan.buffers[id.0].dtype);
            let count = per_byte(dtype);
            let column = load.index.last_mut().expect("a table has rows");
            let shift = column.modulo(count) * dtype.bits() as i64;
            *column = column.floor_div(count);
            stage.value = rewritten(&stage.value, Formula::default(), |formula, step| match step {
                Step::Read(read) if read.operand == number => widened(formula, read, stored, shift),
                step => step,
            });
        }
    }
}

/// Whether load `number` of `stage` takes rows that data chooses, with zero for any that does not exist.
fn picks_rows(stage: &Stage, number: usize) -> bool {
    let is_picked = |position: &Dim| position.vars().iter().any(|&var| var as usize >= stage.shape.len());
    let fills_with_zero = |(step, _): &(Step, DType)| match step {
        Step::Read(read) if read.operand == number => read.outside.is_none_or(|outside| outside.bits() == 0),
        _ => true,
    };
    let is_by_row = |(column, row): (&Dim, &[Dim])| !is_picked(column) && row.iter().any(is_picked);
    matches!(stage.core, Core::None)
        && stage.loads[number].index.split_last().is_some_and(is_by_row)
        && stage.value.steps().iter().all(fills_with_zero)
}

/// How many elements of `dtype` share a byte.
fn per_byte(dtype: DType) -> i64 {
    if dtype.is_integer() { (8 / dtype.bits() as i64).max(1) } else { 1 }
}

/// A smaller copy of `table`, if it is a weight that has one.
fn narrow_copy(plan: &mut Plan, table: BufferId) -> Option<BufferId> {
    let Buffer { dtype, shape, place: Place::Weight(weight), .. } = &plan[table] else { return None };
    let ((&width, rows), count) = (shape.split_last()?, per_byte(*dtype));
    let stored = if count > 1 { DType::U8 } else { weight.narrow_type() };
    if stored == *dtype || width.modulo(count) != Dim::ZERO {
        return None;
    }
    let (weight, shape) = (weight.narrowed(stored), [rows, &[width.floor_div(count)]].concat());
    let copy = plan.add_buffer(stored, &shape, Place::Workspace);
    plan[copy].set_row_major();
    plan[copy].place = Place::Weight(weight);
    Some(copy)
}

/// The step that gives what `read` did, from a table of `stored` elements.
fn widened(formula: &mut Formula, read: Read, stored: DType, shift: Dim) -> Step {
    let outside = read.outside.map(|_| Scalar::from_bits(stored, 0));
    let element = formula.push(Step::Read(Read { outside, ..read }), stored);
    if stored.is_float() {
        return Step::Cast(element);
    }
    let shift = formula.push(Step::Dim(shift), DType::I64);
    let shift = formula.push(Step::Cast(shift), stored);
    Step::Cast(formula.push(Step::Binary(Binary::ShiftRight, element, shift), stored))
}
