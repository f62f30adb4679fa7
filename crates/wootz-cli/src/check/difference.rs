//! Compares a compiled model's tensor with the interpreter's.
//!
//! Integers, infinities and NaN must be the same. Other floats may differ by a share of their own size plus the
//! tensor's typical size, because a sum that cancels keeps the rounding errors of its terms.

use wootz_graph::{Scalar, Tensor};

use crate::text::exact;

/// A magnitude from here on stands for infinity in a mask, and says nothing of the other elements' size.
pub const MASK: f64 = 1e30;

/// The largest relative error if all are within `tolerance`, and otherwise a description of the difference.
pub fn compare(compiled: &Tensor, expected: &Tensor, tolerance: f64) -> Result<f64, String> {
    let (dtype, shape) = (compiled.dtype(), compiled.shape());
    if (dtype, shape) != (expected.dtype(), expected.shape()) {
        return Err(format!(
            "it is {dtype}{shape:?}, but the interpreter gives {}{:?}",
            expected.dtype(),
            expected.shape()
        ));
    }
    let typical = typical_size(expected);
    let (mut differing, mut worst) = (0, (0.0, 0));
    for (position, (found, wanted)) in compiled.iter().zip(expected.iter()).enumerate() {
        let error = relative_error(found, wanted, typical);
        differing += usize::from(error > tolerance);
        if error > worst.0 {
            worst = (error, position);
        }
    }
    let (error, position) = worst;
    if differing == 0 {
        return Ok(error);
    }
    let [found, wanted] = [compiled, expected].map(|tensor| exact(tensor.get(position)));
    let (count, index) = (compiled.len(), index(position, shape));
    Err(format!(
        "{dtype}{shape:?} differs in {differing} of {count} elements; at {index:?} it is {found}, but the interpreter gives {wanted}"
    ))
}

fn typical_size(tensor: &Tensor) -> f64 {
    let sizes = tensor.iter().map(|element| element.to_f64().abs()).filter(|&size| size < MASK);
    let (total, count) = sizes.fold((0.0, 0usize), |(total, count), size| (total + size, count + 1));
    total / count.max(1) as f64
}

fn relative_error(found: Scalar, wanted: Scalar, typical: f64) -> f64 {
    let [x, y] = [found, wanted].map(Scalar::to_f64);
    match found.dtype().is_float() {
        _ if found == wanted => 0.0,
        true if x == y || x.is_nan() && y.is_nan() => 0.0,
        true if x.is_finite() && y.is_finite() => (x - y).abs() / (y.abs() + typical),
        _ => f64::INFINITY,
    }
}

fn index(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use wootz_onnx::testing::{f32s, i64s};

    #[test]
    fn floats_are_held_to_the_tensors_typical_size() {
        let (infinity, nan) = (f32::INFINITY, f32::NAN);
        for (found, wanted, agrees) in [
            ([100.0, 0.01], [100.0, 0.0], true),
            ([100.0, 0.1], [100.0, 0.0], false),
            ([1e-20, 0.0], [1e-20, 1e-20], false),
            ([f32::MIN, 2.0], [f32::MIN, 1.0], false),
            ([-0.0, 0.0], [0.0, 0.0], true),
            ([-nan, infinity], [nan, infinity], true),
            ([nan, 1.0], [1.0, 1.0], false),
            ([1.0, 1.0], [nan, 1.0], false),
            ([f32::MAX, 1.0], [infinity, 1.0], false),
        ] {
            assert_eq!(
                compare(&f32s(&[2], &found), &f32s(&[2], &wanted), 1e-3).is_ok(),
                agrees,
                "{found:?} {wanted:?}"
            );
        }
    }

    #[test]
    fn integers_and_shapes_are_exact() {
        let integers = |last| i64s(&[2, 3], &[0, 1, 2, last, 4, 5]);
        let said = "i64[2, 3] differs in 1 of 6 elements; at [1, 0] it is 9007199254740993, but the interpreter gives 9007199254740992";
        assert_eq!(compare(&integers((1 << 53) + 1), &integers(1 << 53), 0.5), Err(said.into()));
        let said = "it is i64[0], but the interpreter gives i64[1]";
        assert_eq!(compare(&i64s(&[0], &[]), &i64s(&[1], &[0]), 0.5), Err(said.into()));
    }
}
