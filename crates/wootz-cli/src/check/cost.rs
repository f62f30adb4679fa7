//! Describes how far `--weights` and `--compute` have moved an output.

use wootz_graph::{Scalar, Tensor};

use super::difference::MASK;
use crate::text::short;

/// How `lowered` differs from `exact`, which is the same output at full precision.
pub fn describe(lowered: &Tensor, exact: &Tensor) -> String {
    if lowered.shape() != exact.shape() {
        return format!("the shape is {:?} in place of {:?}", lowered.shape(), exact.shape());
    }
    if lowered == exact {
        return "unchanged".into();
    }
    let (count, pairs) = (exact.len(), || lowered.iter().zip(exact.iter()));
    if !exact.dtype().is_float() {
        return format!("{} of {count} elements change", pairs().filter(|(found, wanted)| found != wanted).count());
    }
    let (mut noise, mut signal, mut worst, mut unbounded) = (0.0, 0.0, 0f64, 0);
    for (found, wanted) in pairs().map(|(found, wanted)| (found.to_f64(), wanted.to_f64())) {
        if found.is_finite() && wanted.is_finite() {
            noise += (found - wanted).powi(2);
            signal += if wanted.abs() < MASK { wanted.powi(2) } else { 0.0 };
            worst = worst.max((found - wanted).abs());
        } else {
            unbounded += usize::from(found != wanted && !(found.is_nan() && wanted.is_nan()));
        }
    }
    let share = if noise == 0.0 { 0.0 } else { (noise / signal).sqrt() };
    let mut text = format!("RMS error {}%, largest error {}", short(100.0 * share), short(worst));
    if let Some(&width @ 2..) = exact.shape().last() {
        let rows = count / width;
        let kept = (0..rows).filter(|row| top(lowered, row * width, width) == top(exact, row * width, width)).count();
        text += &format!(", same top entry in {kept} of {rows} rows");
    }
    if unbounded > 0 {
        text += &format!(", {unbounded} of {count} elements change to or from infinity or NaN");
    }
    text
}

/// The position of the first largest number among `width` elements from `start`.
fn top(tensor: &Tensor, start: usize, width: usize) -> Option<usize> {
    let scores = (start..start + width).map(|position| tensor.get(position)).map(Scalar::to_f64).enumerate();
    scores.filter(|(_, score)| !score.is_nan()).min_by(|(_, a), (_, b)| b.total_cmp(a)).map(|(position, _)| position)
}

#[cfg(test)]
mod tests {
    use super::*;
    use wootz_onnx::testing::{f32s, i64s};

    #[test]
    fn floats_are_described_by_their_error_and_their_ranking() {
        let exact = f32s(&[2, 2], &[0.0, 8.0, 6.0, 0.0]);
        assert_eq!(describe(&exact, &exact), "unchanged");
        let said = "RMS error 50%, largest error 4, same top entry in 1 of 2 rows";
        assert_eq!(describe(&f32s(&[2, 2], &[0.0, 8.0, 2.0, 3.0]), &exact), said);
        let said = "RMS error 0%, largest error 0, 1 of 2 elements change to or from infinity or NaN";
        assert_eq!(describe(&f32s(&[2, 1], &[f32::NAN; 2]), &f32s(&[2, 1], &[f32::NAN, 1.0])), said);
    }

    #[test]
    fn integers_are_counted_and_shapes_are_named() {
        assert_eq!(describe(&i64s(&[3], &[1, 2, 3]), &i64s(&[3], &[1, 2, 4])), "1 of 3 elements change");
        assert_eq!(describe(&i64s(&[0], &[]), &i64s(&[1], &[1])), "the shape is [0] in place of [1]");
    }
}
