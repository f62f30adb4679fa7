//! Fourier transforms, their windows, and the mel scale. Any of their sizes may come from data.

use wootz_graph::{Builder, DType, Dim, Expr, Result, Scalar, ValueId};

use super::fft::{Spectrum, transform};
use super::operands::shape_of_rank;
use super::phase::{Phase, table};
use super::positions::moderate;
use super::widening::{same_type, widen};
use crate::node::Node;
use crate::tensor;

pub fn dft(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (shape, parts) = (shape_of_rank(b, x, 2)?, complex_parts(b, x)?);
    let (axis, last) = (signal_axis(b, node, shape.len())?, shape.len() - 1);
    let (inverse, onesided) = (node.flag_or("inverse", false)?, node.flag_or("onesided", false)?);
    let gives_real = inverse && onesided;
    if onesided {
        let what = if inverse { "a onesided inverse needs complex input" } else { "a onesided DFT needs real input" };
        b.require_equal(parts, Dim::fixed(1 + i64::from(inverse)), what)?;
    }
    let (length, period) = match node.optional(1) {
        Some(length) => positive(b, length, "dft_length").map(|length| (length, length))?,
        None => {
            let length = if gives_real { (shape[axis] - 1).max(0) * 2 } else { shape[axis] };
            (length, length.max(1))
        }
    };

    let mut order: Vec<usize> = (0..=last).filter(|&other| other != axis).collect();
    order.push(axis);
    let wide = widen(b, x)?;
    let (mut signal, dtype) = (b.transpose(wide, &order)?, b.dtype(wide));
    if gives_real || period != shape[axis] {
        let (shape, source) = ([&b.shape(signal)[..last], &[period]].concat(), signal);
        signal = b.indexed(&shape, |at| {
            let sample = Expr::read_or(source, at.iter().copied(), Scalar::from_f64(dtype, 0.0));
            if gives_real { with_mirror_image(sample, at[last - 1], at[last], period) } else { sample }
        })?;
    }
    let bins = if onesided && !inverse { length.floor_div(2) + 1 } else { length };
    let mut y = transform(b, signal, Spectrum { bins, parts: 2 - i64::from(gives_real), inverse })?;
    if inverse {
        y = b.map([y], |[y]| y / Expr::from(period).cast(dtype))?;
    }
    let mut order: Vec<usize> = (0..=last).collect();
    order[axis..last].rotate_right(1);
    let y = b.transpose(y, &order)?;
    b.cast(y, b.dtype(x))
}

/// One part of a bin of a real signal's spectrum, standing for the conjugate bin too, where that is another one.
fn with_mirror_image(value: Expr, part: Dim, bin: Dim, length: Dim) -> Expr {
    let twice = Expr::from(bin * 2);
    let alone = Expr::from(part).equal(0.0).select(&value, 0.0);
    (twice.equal(0.0) | twice.equal(length)).select(alone, twice.less(length).select(value * 2.0, 0.0))
}

fn signal_axis(b: &Builder, node: &Node, rank: usize) -> Result<usize> {
    let axis = match node.opset {
        ..20 => node.axis_or(1, rank)?,
        _ => match node.known(b, 2, "the axis")?.as_deref() {
            None => rank - 2,
            Some(&[axis]) => node.resolve_axes(b, &[axis], rank)?[0],
            Some(axes) => return Err(node.error(format!("there must be one axis, but there are {}", axes.len()))),
        },
    };
    if axis == rank - 1 {
        return Err(node.error("the last axis holds the real and imaginary parts, and cannot be transformed"));
    }
    Ok(axis)
}

/// The size of the last axis of `x`: 1 for real numbers, 2 for complex ones.
fn complex_parts(b: &mut Builder, x: ValueId) -> Result<Dim> {
    let (parts, what) = (b.shape(x)[b.rank(x) - 1], format!("the last size of {} must be 1 or 2", b.type_text(x)));
    b.require_equal(parts.max(1).min(2), parts, &what)?;
    Ok(parts)
}

/// The only element of `x`, which must not be negative.
fn size(b: &mut Builder, x: ValueId, what: &str) -> Result<Dim> {
    let x = only(b, x, what)?;
    let size = b.sizes(x, what)?[0];
    moderate(b, size, what)
}

fn positive(b: &mut Builder, x: ValueId, what: &str) -> Result<Dim> {
    let size = size(b, x, what)?;
    b.require_at_least(size, Dim::ONE, &format!("{what} must be positive"))?;
    Ok(size)
}

/// `x`, which must have one element, at rank 0.
fn only(b: &mut Builder, x: ValueId, what: &str) -> Result<ValueId> {
    let (shape, what) = (b.shape(x), format!("{what} must be a single number, not {}", b.type_text(x)));
    for &size in &shape {
        b.require_equal(size, Dim::ONE, &what)?;
    }
    b.view(x, &[], |_| vec![Dim::ZERO; shape.len()])
}

pub fn stft(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, step], window) = (node.inputs()?, node.optional(2));
    let (dtype, onesided) = (same_type(b, x, window)?, node.flag_or("onesided", true)?);
    let (batch, samples, parts) = match b.shape(x)[..] {
        // PyTorch's exporter writes a real signal without the last axis.
        [batch, samples] => (batch, samples, Dim::ONE),
        [batch, samples, _] => (batch, samples, complex_parts(b, x)?),
        _ => return Err(node.error(format!("the signal must have rank 3, but it is {}", b.type_text(x)))),
    };
    if let Some(window) = window.filter(|&window| b.rank(window) != 1) {
        return Err(node.error(format!("the window must have rank 1, but it is {}", b.type_text(window))));
    }
    if onesided {
        b.require_equal(parts, Dim::ONE, "a onesided STFT needs real input")?;
    }
    let step = positive(b, step, "frame_step")?;
    let stated = node.optional(3).map(|length| size(b, length, "frame_length")).transpose()?;
    let length = match (stated, window.map(|window| b.shape(window)[0])) {
        (Some(stated), Some(own)) => b.require_equal(own, stated, "the window must have frame_length elements")?,
        (stated, own) => stated.or(own).unwrap_or(samples),
    };
    b.require_at_least(length, Dim::ONE, "a frame must not be empty")?;
    let frames = (samples - length).floor_div(step) + 1;
    b.require_at_least(frames, Dim::ZERO, "the signal is too short to give a number of frames")?;

    let x = b.reshape(x, &[batch, samples, parts])?;
    let x = widen(b, x)?;
    let mut signal = b.view(x, &[batch, frames, parts, length], |at| vec![at[0], at[1] * step + at[3], at[2]])?;
    if let Some(window) = window {
        let window = widen(b, window)?;
        let window = b.view(window, &[length], <[Dim]>::to_vec)?;
        signal = b.map([signal, window], |[sample, weight]| sample * weight)?;
    }
    let bins = if onesided { length.floor_div(2) + 1 } else { length };
    let y = transform(b, signal, Spectrum { bins, parts: 2, inverse: false })?;
    b.cast(y, dtype)
}

pub fn hann_window(b: &mut Builder, node: &Node) -> Result<ValueId> {
    cosine_window(b, node, &[0.5, -0.5])
}

pub fn hamming_window(b: &mut Builder, node: &Node) -> Result<ValueId> {
    if node.opset < 29 {
        return cosine_window(b, node, &[25.0 / 46.0, -21.0 / 46.0]);
    }
    cosine_window(b, node, &[node.float_or("alpha", 0.54)?, -node.float_or("beta", 0.46)?])
}

pub fn blackman_window(b: &mut Builder, node: &Node) -> Result<ValueId> {
    cosine_window(b, node, &[0.42, -0.5, 0.08])
}

/// The sum of `weights[k] * cos(k * angle)`, as the angle makes one turn. The terms cancel at the ends, so
/// they are summed in f64.
fn cosine_window(b: &mut Builder, node: &Node, weights: &[f64]) -> Result<ValueId> {
    let (size, dtype) = (size(b, node.input(0)?, "the size")?, output_type(node)?);
    let period = if node.flag_or("periodic", true)? { size } else { size - 1 };
    table(b, dtype, &[size], period, |at, _| {
        let wave = |k: i64| Phase { count: Expr::from(at[0] * k) % period, parts: period, quarters: Dim::ZERO };
        let terms = (1..).zip(&weights[1..]).map(|(k, &weight)| wave(k).cos(DType::F64) * weight);
        (terms.reduce(|sum, term| sum + term).expect("a window has a wave") + weights[0]).cast(dtype)
    })
}

fn output_type(node: &Node) -> Result<DType> {
    node.int("output_datatype")?.map_or(Ok(DType::F32), tensor::dtype).map_err(|why| node.error(why))
}

pub fn mel_weight_matrix(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([bands, length, rate, lowest, highest], dtype) = (node.inputs()?, output_type(node)?);
    let (bands, length) = (size(b, bands, "num_mel_bins")?, size(b, length, "dft_length")?);
    let rate = positive(b, rate, "sample_rate")?;
    let limits = [only(b, lowest, "lower_edge_hertz")?, only(b, highest, "upper_edge_hertz")?];
    let real = |value: Dim| Expr::from(value).cast(DType::F64);
    // Equal steps in mels are equal factors of `700 + hertz`. A band's corners are three neighbouring edges.
    let edges = b.indexed(&[bands + 2], |at| {
        let [lowest, highest] = limits.map(|limit| Expr::read(limit, [Dim::ZERO; 0]).cast(DType::F64) + 700.0);
        let hertz = (highest / &lowest).pow(real(at[0]) / real(bands + 2)) * lowest - 700.0;
        (hertz * real(length + 1) / real(rate)).floor()
    })?;
    b.indexed(&[length.floor_div(2) + 1, bands], |at| {
        let (bin, [start, peak, end]) = (real(at[0]), [0, 1, 2].map(|corner| Expr::read(edges, [at[1] + corner])));
        let foot = bin.less(&peak).select(&start, &end);
        let slope = (start.less(&bin) & bin.less(&end)).select((&bin - &foot) / (&peak - &foot), 0.0);
        bin.equal(peak).select(1.0, slope).cast(dtype)
    })
}
