//! Pooling over regions of interest.
//!
//! Every bin runs as many taps as the largest needs. The spare ones repeat a tap, or have no weight.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::interpolate::{Filter, Site, Taps, neighbour, sample};
use super::operands::sizes_of;
use super::widening::{same_type, widen, working_type};
use super::window::setting;
use crate::node::Node;

/// The number of rows of `rois`, which must have `columns` columns.
fn count_regions(b: &mut Builder, rois: ValueId, columns: i64) -> Result<Dim> {
    let what = format!("the regions must be rows of {columns} numbers, but they are {}", b.type_text(rois));
    let [count, found] = b.shape(rois)[..] else { return Err(b.error(what)) };
    b.require_equal(found, columns.into(), &what)?;
    Ok(count)
}

/// The greatest of the i64 `counts`, and at least 1.
fn most(b: &mut Builder, counts: ValueId) -> Result<Dim> {
    let greatest = b.reduce(Reduce::Max, counts, &(0..b.rank(counts)).collect::<Vec<_>>())?;
    let greatest = b.map([greatest], |[greatest]| greatest.max(1.0))?;
    Ok(b.sizes(greatest, "the size of a bin")?[0])
}

/// An integer attribute from `least` up, which is also its default.
fn count_attribute(node: &Node, name: &str, least: i64) -> Result<Dim> {
    match node.int(name)?.unwrap_or(least) {
        count if (least..=i32::MAX.into()).contains(&count) => Ok(count.into()),
        count => Err(node.error(format!("attribute {name:?} must be from {least} to {}, but it is {count}", i32::MAX))),
    }
}

pub fn roi_align(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, rois, images] = node.inputs()?;
    let (dtype, [batch, channels, height, width]) = (same_type(b, x, [rois])?, sizes_of(b, x, "the image")?);
    let (count, real) = (count_regions(b, rois, 4)?, working_type(dtype));
    let images = b.reshape(images, &[count])?;
    let images = b.checked_index(images, batch)?;
    let op = node.choice("mode", &[("avg", Reduce::Sum), ("max", Reduce::Max)])?;
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let half_pixel = node.opset >= 16 && node.choice("coordinate_transformation_mode", &modes)?;
    let (scale, ratio) = (node.float_or("spatial_scale", 1.0)?, count_attribute(node, "sampling_ratio", 0)?);
    let bins = [count_attribute(node, "output_height", 1)?, count_attribute(node, "output_width", 1)?];

    let mut axes = Vec::new();
    for (size, bins, column) in [(height, bins[0], 1), (width, bins[1], 0)] {
        let as_real = |value: Dim| Expr::from(value).cast(real);
        // Where a region starts, the size of its bins, and the number of samples in each.
        let measure = |roi: Dim| {
            let edge = |column: i64| Expr::read(rois, [roi, column.into()]).cast(real) * scale;
            let [start, end] =
                [column, column + 2].map(|column| if half_pixel { edge(column) - 0.5 } else { edge(column) });
            let bin = if half_pixel { end - &start } else { (end - &start).max(1.0) } / as_real(bins);
            let samples = if ratio == Dim::ZERO { bin.ceil() } else { as_real(ratio) };
            (start, bin, samples)
        };
        let counts = b.indexed(&[count], |at| measure(at[0]).2.cast(DType::I64))?;
        let most_samples = if ratio == Dim::ZERO { most(b, counts)? } else { ratio };
        axes.push(Taps::new(b, &[count, bins], most_samples * 2, |at, tap| {
            let ((start, bin, samples), number) = (measure(at[0]), as_real(tap.floor_div(2)));
            let taken = number.min(&samples - 1.0);
            let coordinate = start + as_real(at[1]) * &bin + (taken + 0.5) * bin / &samples;
            let exists = if op == Reduce::Sum { number.less(&samples) } else { Expr::from(0.0).less(&samples) };
            let counts = exists & Expr::from(-1.0).less_or_equal(&coordinate) & coordinate.less_or_equal(as_real(size));
            let (position, offset) =
                neighbour(&coordinate.min(as_real(size - 1)).max(0.0), tap.modulo(2), Dim::ONE, real);
            let weight = Filter::Linear.weight(offset);
            let weight = if op == Reduce::Sum { weight / samples } else { weight };
            (counts.select(position, -1.0), counts.select(weight, 0.0))
        })?);
    }
    let wide = widen(b, x)?;
    let y = sample(b, wide, &[count, channels, bins[0], bins[1]], op, &axes, |at| Site {
        image: Expr::read(images, [at[0]]).into(),
        channel: at[1],
        rows: vec![vec![at[0], at[2]], vec![at[0], at[3]]],
    })?;
    b.cast(y, dtype)
}

pub fn max_roi_pool(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, rois] = node.inputs()?;
    let (dtype, [batch, channels, height, width]) = (same_type(b, x, [rois])?, sizes_of(b, x, "the image")?);
    let (count, real) = (count_regions(b, rois, 5)?, working_type(dtype));
    let bins = setting(node, "pooled_shape", 2, 1)?.ok_or_else(|| node.missing("pooled_shape"))?;
    let scale = node.float_or("spatial_scale", 1.0)?;
    let images = b.indexed(&[count], |at| Expr::read(rois, [at[0], Dim::ZERO]).cast(DType::I64))?;
    let images = b.checked_index(images, batch)?;

    let (mut tables, mut extents) = (Vec::new(), Vec::new());
    for (size, bins, column) in [(height, Dim::fixed(bins[0]), 2), (width, Dim::fixed(bins[1]), 1)] {
        // The first pixel of a bin, and the number that it has.
        let pixels = |at: &[Dim]| {
            let edge = |column: i64| round_away(Expr::read(rois, [at[0], column.into()]).cast(real) * scale);
            let bin = (edge(column + 2) - edge(column) + 1.0).max(1.0) / Expr::from(bins).cast(real);
            let [start, end] = [at[1], at[1] + 1].map(|number| Expr::from(number).cast(real) * &bin);
            let [start, end] =
                [start.floor(), end.ceil()].map(|at| (at + edge(column)).cast(DType::I64).min(size).max(0.0));
            (start.clone(), end - start)
        };
        let lengths = b.indexed(&[count, bins], |at| pixels(at).1)?;
        let taps = most(b, lengths)?;
        extents.push(taps);
        tables.push(b.indexed(&[count, bins, taps], |at| {
            let (start, length) = pixels(at);
            length.less(1.0).select(-1.0, start + (&length - 1.0).min(at[2]))
        })?);
    }
    b.indexed_reduce(&[count, channels, bins[0].into(), bins[1].into()], Reduce::Max, &extents, |at, taps| {
        let pixel = |k: usize| Position::from(Expr::read(tables[k], [at[0], at[2 + k], taps[k]]));
        let index = [Expr::read(images, [at[0]]).into(), at[1].into(), pixel(0), pixel(1)];
        Expr::read_or(x, index, Scalar::from_i128(dtype, 0))
    })
}

/// `x` rounded to the nearest integer, with halves going away from zero.
fn round_away(x: Expr) -> Expr {
    let is_half = (&x - x.floor()).equal(0.5);
    is_half.select(x.less(0.0).select(x.floor(), x.ceil()), x.round())
}
