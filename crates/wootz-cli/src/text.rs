//! How the reports spell numbers, times, sizes and types.

use std::time::Duration;

use wootz::{Dimension, TensorInfo};
use wootz_graph::{DType, Scalar, Tensor};

/// Enough digits to tell any two values apart.
pub fn exact(value: Scalar) -> String {
    match value.dtype() {
        DType::Bool => (value.bits() != 0).to_string(),
        DType::F64 => format!("{:?}", value.to_f64()),
        dtype if dtype.is_float() => format!("{:?}", value.to_f64() as f32),
        _ => value.to_i128().to_string(),
    }
}

/// Four significant digits, or a whole number's up to six.
pub fn short(value: f64) -> String {
    let near: f64 = format!("{value:.3e}").parse().expect("Rust reads the floats that it prints");
    match value.abs() {
        0.0 | 1e-3..1e3 => near.to_string(),
        1e3..1e6 => format!("{value:.0}"),
        _ => format!("{value:.3e}"),
    }
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{} s", short(seconds)),
        seconds @ 1e-3.. => format!("{} ms", short(seconds * 1e3)),
        seconds => format!("{} µs", short(seconds * 1e6)),
    }
}

/// For JSON.
pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

pub fn bytes_text(bytes: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let (scale, unit) = units.into_iter().find(|&(scale, _)| bytes as f64 >= scale).unwrap_or((1.0, "bytes"));
    format!("{} {unit}", short(bytes as f64 / scale))
}

pub fn size_text(dimension: &Dimension, symbols: &[String]) -> String {
    match dimension {
        Dimension::Fixed(size) => size.to_string(),
        Dimension::Symbol(symbol) => symbols[*symbol].clone(),
        Dimension::Computed(text) => text.clone(),
    }
}

/// Such as `f32[batch, 3]`.
pub fn type_of(port: &TensorInfo, symbols: &[String]) -> String {
    let sizes: Vec<_> = port.shape.iter().map(|dimension| size_text(dimension, symbols)).collect();
    format!("{}[{}]", port.dtype, sizes.join(", "))
}

/// Such as `image: f32[1, 3]`.
pub fn named_type(name: &str, tensor: &Tensor) -> String {
    format!("{name}: {}{:?}", tensor.dtype(), tensor.shape())
}
