//! Describes a tensor in a few lines, whatever its size.

use wootz_graph::{Scalar, Tensor};

use crate::{
    labels::Labels,
    terminal::printable,
    text::{exact, named_type, short},
};

const VALUES_SHOWN: usize = 16;
const ROWS_SHOWN: usize = 8;
const SCORES_SHOWN: usize = 5;

pub fn summarise(name: &str, tensor: &Tensor, labels: Option<&Labels>) -> String {
    let mut text = printable(&named_type(name, tensor)) + "\n";
    let mut line = |label: &str, body: String| text += &format!("  {label:8} {body}\n");
    if (1..=VALUES_SHOWN).contains(&tensor.len()) {
        line("values", tensor.iter().map(rounded).collect::<Vec<_>>().join(" "));
    }
    if tensor.len() > 1 {
        line("range", statistics(tensor));
    }
    if let Some(labels) = labels.filter(|labels| labels.fit(tensor)) {
        return text + &classes(tensor, labels);
    }
    // Classifiers end in a few rows of floats.
    let width = tensor.shape().last().copied().unwrap_or(0);
    let rows = tensor.len().checked_div(width).unwrap_or(0);
    if tensor.dtype().is_float() && width > 1 && (rows == 1 || tensor.shape().len() == 2 && rows <= ROWS_SHOWN) {
        for row in 0..rows {
            let prefix = if rows > 1 { format!("row {row}: ") } else { String::new() };
            let scores = ranked(tensor, row, width).take(SCORES_SHOWN);
            let shown: Vec<_> = scores.map(|(position, score)| format!("[{position}] {}", short(score))).collect();
            line("largest", prefix + &shown.join("  "));
        }
    }
    text
}

/// One line for each of the top classes of the first rows.
fn classes(tensor: &Tensor, Labels { names, top }: &Labels) -> String {
    let (rows, mut text) = (tensor.len() / names.len(), String::new());
    let position_width = format!("[{}]", names.len() - 1).len();
    for row in 0..rows.min(ROWS_SHOWN) {
        let mut heading = if rows > 1 { format!("row {row}") } else { "largest".into() };
        for (class, score) in ranked(tensor, row, names.len()).take(*top) {
            let (position, score, name) = (format!("[{class}]"), short(score), printable(&names[class]));
            text += &format!("  {:8} {position:position_width$} {score:9} {name}\n", std::mem::take(&mut heading));
        }
    }
    if rows > ROWS_SHOWN {
        text += &format!("  ({ROWS_SHOWN} of {rows} rows)\n");
    }
    text
}

fn statistics(tensor: &Tensor) -> String {
    let numbers = || tensor.iter().filter(|value| !value.to_f64().is_nan());
    // The second key separates 64-bit integers that are the same f64.
    let order = |a: &Scalar, b: &Scalar| a.to_f64().total_cmp(&b.to_f64()).then_with(|| a.to_i128().cmp(&b.to_i128()));
    let (Some(min), Some(max)) = (numbers().min_by(order), numbers().max_by(order)) else { return "all NaN".into() };
    let count = numbers().count();
    let mean = numbers().map(|value| value.to_f64() / count as f64).sum();
    let nans = if count < tensor.len() { format!(", without {} NaN", tensor.len() - count) } else { String::new() };
    format!("min {}, max {}, mean {}{nans}", rounded(min), rounded(max), short(mean))
}

/// The numbers in a row, with their positions, from the largest.
fn ranked(tensor: &Tensor, row: usize, width: usize) -> impl Iterator<Item = (usize, f64)> {
    let scores = (0..width).map(|column| (column, tensor.get(row * width + column).to_f64()));
    let mut scores: Vec<_> = scores.filter(|(_, score)| !score.is_nan()).collect();
    scores.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    scores.into_iter()
}

fn rounded(value: Scalar) -> String {
    if value.dtype().is_float() { short(value.to_f64()) } else { exact(value) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use wootz_graph::DType;

    fn summary(dtype: DType, shape: &[usize], values: &[f64]) -> String {
        let values = values.iter().map(|&value| Scalar::from_f64(dtype, value));
        summarise("y", &Tensor::from_scalars(dtype, shape.into(), values).unwrap(), None)
    }

    #[test]
    fn scores_are_ranked_and_nan_is_counted() {
        let expected = "y: f32[1, 4]
  values   0.1235 NaN 12345 -1.000e-7
  range    min -1.000e-7, max 12345, mean 4115, without 1 NaN
  largest  [2] 12345  [0] 0.1235  [3] -1.000e-7
";
        assert_eq!(summary(DType::F32, &[1, 4], &[0.123456, f64::NAN, 12345.0, -1e-7]), expected);
    }

    #[test]
    fn scalars_and_empty_tensors_have_no_statistics() {
        assert_eq!(summary(DType::F32, &[0, 10], &[]), "y: f32[0, 10]\n");
        assert_eq!(summary(DType::Bool, &[], &[1.0]), "y: bool[]\n  values   true\n");
    }
}
