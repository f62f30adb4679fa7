//! Tests of the graph crate through its public interface. Random cases are seeded.

mod builder;
mod control;
mod dims;
mod folding;
mod indices;
mod interpreter;
mod precision;
mod rewrites;
mod text;

use wootz_graph::{DType, Dim, Graph, Scalar, Tensor};

fn tensor(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Tensor {
    let elements = values.into_iter().map(|value| Scalar::from_f64(dtype, value.into()));
    Tensor::from_scalars(dtype, shape.into(), elements).unwrap()
}

fn integers(shape: &[usize], values: &[i64]) -> Tensor {
    let elements = values.iter().map(|&value| Scalar::from_i128(DType::I64, value.into()));
    Tensor::from_scalars(DType::I64, shape.into(), elements).unwrap()
}

/// An f32 tensor whose elements are their own row-major positions.
fn counting(shape: &[usize]) -> Tensor {
    tensor(DType::F32, shape, 0..shape.iter().product::<usize>() as u32)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.iter().map(Scalar::to_f64).collect()
}

fn fixed(shape: &[i64]) -> Vec<Dim> {
    shape.iter().copied().map(Dim::fixed).collect()
}

fn parse(text: &str) -> Graph {
    text.parse().unwrap_or_else(|error| panic!("{error} in\n{text}"))
}
