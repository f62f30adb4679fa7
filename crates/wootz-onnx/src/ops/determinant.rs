//! Det, by Gaussian elimination with partial pivoting, in f64.

use wootz_graph::index::volume;
use wootz_graph::{Builder, DType, Dim, Expr, Iteration, Position, Reduce, Result, Scalar, ValueId};

use super::operands::shape_of_rank;
use super::search::locate;
use crate::node::Node;

pub fn det(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, dtype) = (shape_of_rank(b, x, 2)?, b.dtype(x));
    let (batch, sides) = shape.split_at(shape.len() - 2);
    let side = b.require_equal(sides[0], sides[1], &format!("the matrices in {} must be square", b.type_text(x)))?;
    let matrices = b.reshape(x, &[volume(batch), side, side])?;
    let ones = b.indexed(&[volume(batch)], |_| Scalar::from_f64(DType::F64, 1.0).into())?;
    let initial = [b.cast(matrices, DType::F64)?, ones];
    let results = b.repeat(Some(side), None, &initial, |b, column, state| {
        Ok(Iteration { proceed: None, next: eliminate(b, state[0], state[1], column)?, collected: vec![] })
    })?;
    let products = b.cast(results[1], dtype)?;
    b.reshape(products, batch)
}

/// Clears `column` below the diagonal, and multiplies `products` by the pivots. Only the rows below stay meaningful.
fn eliminate(b: &mut Builder, matrices: ValueId, products: ValueId, column: Dim) -> Result<Vec<ValueId>> {
    let shape = b.shape(matrices);
    let element = |matrix: Dim, row: Position, column: Dim| Expr::read(matrices, [matrix.into(), row, column.into()]);
    let magnitudes = b.indexed(&shape[..2], |at| {
        Expr::from(at[1]).less(column).select(-1.0, element(at[0], at[1].into(), column).abs())
    })?;
    let pivot_rows = locate(b, magnitudes, 1, Reduce::Max, false)?;
    let pivot_row = |matrix: Dim| Expr::read(pivot_rows, [matrix, Dim::ZERO]);
    let pivot = |matrix: Dim| element(matrix, pivot_row(matrix).into(), column);
    // The diagonal's row takes the place of the pivot's.
    let source = |at: &[Dim]| Position::from(pivot_row(at[0]).equal(at[1]).select(column, at[1]));
    let factors = b.indexed(&shape[..2], |at| {
        pivot(at[0]).equal(0.0).select(0.0, element(at[0], source(at), column) / pivot(at[0]))
    })?;
    let cleared = b.indexed(&shape, |at| {
        let factor = Expr::read(factors, [at[0], at[1]]);
        element(at[0], source(at), at[2]) - factor * element(at[0], pivot_row(at[0]).into(), at[2])
    })?;
    let products = b.indexed(&shape[..1], |at| {
        Expr::read(products, [at[0]]) * pivot_row(at[0]).equal(column).select(pivot(at[0]), -pivot(at[0]))
    })?;
    Ok(vec![cleared, products])
}
