//! Unique: a stable sort brings equal slices together, with the first occurrence of each in front.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Iteration, Position, Reduce, Result, Scalar, ValueId};

use super::gather::take;
use super::search::axis_or_flattened;
use crate::node::Node;

pub fn unique(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let (x, axis) = axis_or_flattened(b, node, node.input(0)?)?;
    let rows = as_rows(b, x, axis)?;
    let (size, order) = (b.shape(rows)[0], sort_rows(b, rows)?);
    let is_new = starts_of_runs(b, rows, order)?;
    let starts = b.compact(is_new)?;
    let mut firsts = take(b, order, 0, starts)?;
    let mut counts = b.indexed(&b.shape(starts), |at| {
        let next = Expr::read_or(starts, [at[0] + 1], Scalar::highest(DType::I64));
        next.min(size) - Expr::read(starts, [at[0]])
    })?;
    let ones = b.cast(is_new, DType::I64)?;
    let runs = b.scan(Reduce::Sum, ones, 0)?;
    let runs = b.map([runs], |[count]| count - 1.0)?;
    let mut inverse = b.scatter(runs, 0, order, runs, None)?;
    if !node.flag_or("sorted", true)? {
        let by_arrival = b.sort(firsts, 0, false, b.shape(firsts)[0])?;
        let numbers = b.indexed(&b.shape(firsts), |at| at[0].into())?;
        let places = b.scatter(numbers, 0, by_arrival, numbers, None)?;
        (firsts, counts) = (take(b, firsts, 0, by_arrival)?, take(b, counts, 0, by_arrival)?);
        inverse = take(b, places, 0, inverse)?;
    }
    Ok(vec![take(b, x, axis, firsts)?, firsts, inverse, counts])
}

/// The matrix with a row for each slice of `x` along `axis`.
fn as_rows(b: &mut Builder, x: ValueId, axis: usize) -> Result<ValueId> {
    let axes: Vec<usize> = [axis].into_iter().chain((0..b.rank(x)).filter(|&other| other != axis)).collect();
    let x = b.transpose(x, &axes)?;
    let shape = b.shape(x);
    b.reshape(x, &[shape[0], volume(&shape[1..])])
}

/// The numbers of the rows in lexicographic order, from sorting by each column, last first.
fn sort_rows(b: &mut Builder, rows: ValueId) -> Result<ValueId> {
    let (size, width) = (b.shape(rows)[0], b.shape(rows)[1]);
    let sort_by = |b: &mut Builder, order: ValueId, column: Dim| {
        let keys = b.indexed(&[size], |at| element(rows, Expr::read(order, [at[0]]), column))?;
        let moves = b.sort(keys, 0, false, size)?;
        take(b, order, 0, moves)
    };
    let unsorted = b.indexed(&[size], |at| at[0].into())?;
    if width == Dim::ONE {
        return sort_by(b, unsorted, Dim::ZERO);
    }
    let sorted = b.repeat(Some(width), None, &[unsorted], |b, done, order| {
        Ok(Iteration { proceed: None, next: vec![sort_by(b, order[0], width - 1 - done)?], collected: vec![] })
    })?;
    Ok(sorted[0])
}

/// Whether each row, taken in `order`, is the first or differs from the one before. All NaNs count as one value.
fn starts_of_runs(b: &mut Builder, rows: ValueId, order: ValueId) -> Result<ValueId> {
    let (size, width) = (b.shape(rows)[0], b.shape(rows)[1]);
    let differs = b.indexed_reduce(&[size], Reduce::Max, &[width], |at, column| {
        let [own, before] = [at[0], (at[0] - 1).max(0)].map(|k| element(rows, Expr::read(order, [k]), column[0]));
        !own.equal(&before) & (own.equal(&own) | before.equal(&before))
    })?;
    b.indexed(&[size], |at| Expr::from(at[0]).equal(0.0) | Expr::read(differs, [at[0]]))
}

fn element(rows: ValueId, row: Expr, column: Dim) -> Expr {
    Expr::read(rows, [Position::Computed(row), column.into()])
}
