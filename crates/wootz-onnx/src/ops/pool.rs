//! Pooling. A read is guarded only where a window can leave the input.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId, index};

use super::coded::Coded;
use super::mean::{divide, mean_along};
use super::operands::shape_of_rank;
use super::positions::is_inside;
use super::widening::widen;
use super::window::{Axis, Window, setting};
use crate::node::Node;

fn read_window(b: &mut Builder, node: &Node, x: ValueId) -> Result<Window> {
    let sizes = shape_of_rank(b, x, 3)?.split_off(2);
    let kernel = setting(node, "kernel_shape", sizes.len(), 1)?.ok_or_else(|| node.missing("kernel_shape"))?;
    let kernel: Vec<Dim> = kernel.into_iter().map(Dim::fixed).collect();
    Window::new(b, node, &sizes, &kernel, node.flag_or("ceil_mode", false)?)
}

/// Combines the elements under each window.
fn pool(b: &mut Builder, x: ValueId, window: &Window, op: Reduce) -> Result<ValueId> {
    let (shape, outside) = (window.output_shape(&b.shape(x)[..2]), op.identity(b.dtype(x)));
    b.indexed_reduce(&shape, op, &window.kernel(), |at, tap| window.read(x, at, tap, outside))
}

pub fn max_pool(b: &mut Builder, node: &Node) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let window = read_window(b, node, x)?;
    let column_major = node.flag_or("storage_order", false)?;
    let peaks = match node.codebook().find(b, x)? {
        // The greatest code stands for the greatest number.
        Some(coded) if coded.fixed_steps(b).is_some() && window.always_meets_input() => {
            let codes = pool(b, coded.codes, &window, Reduce::Max)?;
            node.codebook().decode(b, Coded { codes, ..coded })?
        }
        _ => pool(b, x, &window, Reduce::Max)?,
    };
    if !node.wants_output(1) {
        return Ok(vec![peaks]);
    }
    Ok(vec![peaks, peak_indices(b, x, peaks, &window, column_major)?])
}

/// Where in the flattened `x` each of `peaks` first occurs, or -1 for a window of padding alone.
fn peak_indices(b: &mut Builder, x: ValueId, peaks: ValueId, window: &Window, column_major: bool) -> Result<ValueId> {
    let (source, shape, nowhere) = (b.shape(x), b.shape(peaks), Dim::fixed(i64::MAX));
    let outside = Reduce::Max.identity(b.dtype(x));
    let first = b.indexed_reduce(&shape, Reduce::Min, &window.kernel(), |at, tap| {
        let index = window.index(&at[..2], &at[2..], tap);
        let element = Expr::read_or(x, index.clone(), outside);
        let is_peak = element.equal(Expr::read(peaks, at.to_vec())) | !element.equal(&element);
        (is_inside(&index[2..], &source[2..]) & is_peak).select(index::flatten(&index, &source), nowhere)
    })?;
    b.map([first], |[first]| {
        let mut stored = first.clone();
        if column_major {
            // Only the spatial axes change their order.
            stored = &first - &first % index::volume(&source[2..]);
            for axis in 2..source.len() {
                let position = &first / index::volume(&source[axis + 1..]) % source[axis];
                stored = stored + position * index::volume(&source[2..axis]);
            }
        }
        first.equal(nowhere).select(-1.0, stored)
    })
}

pub fn average_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    average_windows(b, node, node.input(0)?)
}

/// The mean of `x` under each of the windows that the attributes of `node` describe.
pub fn average_windows(b: &mut Builder, node: &Node, x: ValueId) -> Result<ValueId> {
    let window = read_window(b, node, x)?;
    let counts_pads = node.flag_or("count_include_pad", false)?;
    let total = match node.codebook().find(b, x)? {
        Some(coded) if let Some([scale, zero]) = coded.fixed_steps(b) => {
            let (shape, padding) =
                (window.output_shape(&b.shape(x)[..2]), Scalar::from_f64(b.dtype(coded.codes), zero));
            let term = |at: &[Dim], tap: &[Dim]| window.read(coded.codes, at, tap, padding).cast(DType::F32) - zero;
            let steps = b.indexed_reduce(&shape, Reduce::Sum, &window.kernel(), term)?;
            b.map([steps], |[steps]| steps * scale)?
        }
        _ => widen(b, x).and_then(|wide| pool(b, wide, &window, Reduce::Sum))?,
    };
    let is_uneven = if counts_pads { window.0.iter().any(|axis| axis.overhangs) } else { window.leaves_input() };
    let mean = if is_uneven {
        let dtype = b.dtype(total);
        let counts = b.indexed(&window.output_shape(&[]), |at| {
            let taps = window.0.iter().zip(at).map(|(axis, &at)| Expr::from(counted_taps(axis, at, counts_pads)));
            taps.reduce(|product, taps| product * taps).expect("there is a spatial axis").cast(dtype)
        })?;
        b.map([total, counts], |[total, count]| total / count)?
    } else {
        divide(b, total, index::volume(&window.kernel()))?
    };
    b.cast(mean, b.dtype(x))
}

/// How many taps of a window lie in the input, or in the input and its pads.
fn counted_taps(axis: &Axis, window: Dim, counts_pads: bool) -> Dim {
    let (low, high) = if counts_pads { (-axis.pad_before, axis.size + axis.pad_after) } else { (Dim::ZERO, axis.size) };
    let taps_before =
        |limit: Dim| (limit - axis.position(window, Dim::ZERO)).ceil_div(axis.dilation).max(0).min(axis.kernel);
    taps_before(high) - taps_before(low)
}

fn spatial_axes(b: &Builder, x: ValueId) -> Result<Vec<usize>> {
    Ok((2..shape_of_rank(b, x, 2)?.len()).collect())
}

pub fn global_average_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    let (dtype, axes) = (b.dtype(x), spatial_axes(b, x)?);
    let wide = widen(b, x)?;
    let mean = mean_along(b, wide, &axes)?;
    b.cast(mean, dtype)
}

pub fn global_max_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let x = node.input(0)?;
    b.reduce(Reduce::Max, x, &spatial_axes(b, x)?)
}

pub fn lp_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let window = read_window(b, node, node.input(0)?)?;
    lp_norm(b, node, |b, powers| pool(b, powers, &window, Reduce::Sum))
}

pub fn global_lp_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    lp_norm(b, node, |b, powers| b.reduce(Reduce::Sum, powers, &spatial_axes(b, powers)?))
}

/// The norms of the parts of the input that `sum` adds up.
fn lp_norm(
    b: &mut Builder,
    node: &Node,
    sum: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let (dtype, order) = (b.dtype(node.input(0)?), node.int("p")?.unwrap_or(2));
    if order < 1 {
        return Err(node.error(format!("attribute \"p\" must be positive, but it is {order}")));
    }
    // In f32 a power may overflow or vanish where the norm would not.
    let x = if order == 1 { widen(b, node.input(0)?)? } else { b.cast(node.input(0)?, DType::F64)? };
    let powers = b.map([x], |[x]| match order {
        1 => x.abs(),
        2 => &x * &x,
        _ => x.abs().pow(order as f64),
    })?;
    let total = sum(b, powers)?;
    b.map([total], |[total]| match order {
        1 => total.cast(dtype),
        2 => total.sqrt().cast(dtype),
        _ => total.pow(1.0 / order as f64).cast(dtype),
    })
}
