//! Small constant matrices applied to vectors of floats or of integers, in few instructions.

use crate::loops::{BinaryOp, Sign, Value};

pub type Matrix = Vec<Vec<f64>>;

/// Applies each matrix along its axis of a row-major array. Loads come late and stores early, to spare registers.
pub fn apply_all<'f>(matrices: &[Matrix], input: &dyn Fn(usize) -> Value<'f>, output: &dyn Fn(usize, Value<'f>)) {
    let Some((matrix, inner)) = matrices.split_first() else { return output(0, input(0)) };
    let inputs: usize = inner.iter().map(|matrix| matrix[0].len()).product();
    let outputs: usize = inner.iter().map(Vec::len).product();
    let line = |first| apply(matrix, &(0..matrix[0].len()).map(|at| input(first + at * inputs)).collect::<Vec<_>>());
    let lines: Vec<Vec<Value>> = (0..inputs).map(line).collect();
    (0..matrix.len()).for_each(|row| {
        apply_all(inner, &|at| lines[at][row], &|at, value| output(row * outputs + at, value));
    });
}

/// The product of `matrix` and `x`.
///
/// The points come in pairs, `p` and `-p`, which shows in the matrix as neighbouring rows, or columns, that differ
/// only in signs. Summing so that such pairs give equal instructions lets the builder share them.
fn apply<'f>(matrix: &Matrix, x: &[Value<'f>]) -> Vec<Value<'f>> {
    let is_paired =
        |column: usize| column + 1 < x.len() && matrix.iter().all(|row| row[column].abs() == row[column + 1].abs());
    let row = |row: &Vec<f64>| {
        let twin = matrix.iter().find(|&other| other != row && other.iter().zip(row).all(|(a, b)| a.abs() == b.abs()));
        let (mut halves, mut column) = ([vec![], vec![]], 0);
        while column < x.len() {
            if row[column] != 0.0 {
                let term = match is_paired(column) {
                    true if row[column] == row[column + 1] => x[column] + x[column + 1],
                    true => x[column] - x[column + 1],
                    false => x[column],
                };
                halves[usize::from(twin.is_some_and(|twin| twin[column] != row[column]))].push((row[column], term));
            }
            column += 1 + usize::from(is_paired(column));
        }
        let (scale, sum) = weighted_sum(halves.into_iter().filter_map(weighted_sum).collect()).expect("no row is zero");
        scaled(sum, scale)
    };
    matrix.iter().map(row).collect()
}

/// The sum of scaled terms, as a scale and a value. One term needs no product: the last whose scale is simplest.
fn weighted_sum<'f>(mut terms: Vec<(f64, Value<'f>)>) -> Option<(f64, Value<'f>)> {
    let plain = terms.iter().rposition(|&(scale, _)| scale == 1.0).or(terms.len().checked_sub(1))?;
    let (mut scale, mut first) = terms.remove(plain);
    if !first.kind().is_float() {
        // Integers can only leave out a factor that all the scales have.
        let divides_all = |&factor: &i64| terms.iter().chain([&(scale, first)]).all(|term| term.0 as i64 % factor == 0);
        let common = (1..=scale.abs() as i64).rfind(divides_all).map_or(1.0, |factor| factor as f64).copysign(scale);
        (scale, first) = (common, scaled(first, scale / common));
    }
    let add = |sum: Value<'f>, (other, term): (f64, Value<'f>)| match other / scale {
        1.0 => sum + term,
        -1.0 => sum - term,
        ratio if term.kind().is_float() => term.mul_add(ratio, sum),
        ratio => sum + scaled(term, ratio),
    };
    Some((scale, terms.into_iter().fold(first, add)))
}

fn scaled(x: Value<'_>, scale: f64) -> Value<'_> {
    match scale {
        1.0 => x,
        _ if x.kind().is_float() => x * scale,
        _ => x * scale as i64,
    }
}

/// The quotient of an i32 multiple of `divisor`, which may have wrapped. It has one bit less for each factor of 2.
pub fn divide_exactly(x: Value<'_>, divisor: u32) -> Value<'_> {
    if divisor == 1 {
        return x;
    }
    let (twos, odd) = (divisor.trailing_zeros(), divisor >> divisor.trailing_zeros());
    // Each step of Newton's method doubles the bits in which the inverse is right, from three.
    let inverse = (0..4).fold(odd, |inverse, _| inverse.wrapping_mul(2u32.wrapping_sub(odd.wrapping_mul(inverse))));
    (x * i64::from(inverse)).binary(BinaryOp::ShiftRight(Sign::Signed), i64::from(twos))
}
