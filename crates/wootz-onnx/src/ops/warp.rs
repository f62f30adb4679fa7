//! Operators that sample an image along a grid of coordinates, and the one that makes such a grid.

use wootz_graph::index::{unflatten, volume};
use wootz_graph::{Access, Builder, DType, Dim, Expr, Position, Reduce, Result, Scalar, ValueId};

use super::conv::{Filters, add_bias};
use super::interpolate::{Filter, Site, Taps, blended_as, blending_type, neighbour, sample};
use super::lists;
use super::operands::{shape_of_rank, with_shape};
use super::widening::{same_type, widen, working_type};
use crate::node::Node;

/// What lies outside an image.
#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

const OUTSIDES: [(&str, Outside); 3] =
    [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)];

impl Outside {
    /// The pixel that stands for the i64 `position` along an axis of `size`.
    fn pixel(self, position: Expr, size: Dim, align_corners: bool) -> Expr {
        match self {
            Outside::Zeros => position.min(size).max(-1.0),
            Outside::Border => position.min(size - 1).max(0.0),
            // The mirror stands on the outer pixel's centre, or else on its edge.
            Outside::Reflection if align_corners => {
                let phase = position.abs() % (size * 2 - 2);
                phase.min(Expr::from(size * 2 - 2) - &phase)
            }
            Outside::Reflection => {
                let phase = position.max(!position.clone()) % (size * 2);
                phase.min(Expr::from(size * 2 - 1) - &phase)
            }
        }
    }
}

pub fn grid_sample(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [x, grid] = node.inputs()?;
    let (image, points, rank) = (shape_of_rank(b, x, 3)?, b.shape(grid), b.rank(x) - 2);
    let what = format!("cannot sample {} along the grid {}", b.type_text(x), b.type_text(grid));
    if points.len() != image.len() || !b.dtype(grid).is_float() {
        return Err(node.error(what));
    }
    b.require_equal(points[0], image[0], &what)?;
    b.require_equal(points[rank + 1], Dim::fixed(rank as i64), &what)?;
    let [linear, cubic] = if node.opset < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
    let filters = [(linear, Some(Filter::Linear)), ("nearest", None), (cubic, Some(Filter::Cubic(-0.75)))];
    let (filter, outside) = (node.choice("mode", &filters)?, node.choice("padding_mode", &OUTSIDES)?);
    let (align_corners, real) = (node.flag_or("align_corners", false)?, working_type(b.dtype(grid)));

    // The grid lists the last axis first, and has the image's edges at -1 and 1.
    let coordinate = |axis: usize, point: &[Dim]| {
        let from_edge = Expr::read(grid, [point, &[Dim::fixed((rank - 1 - axis) as i64)]].concat()).cast(real) + 1.0;
        let size = Expr::from(image[2 + axis]).cast(real);
        if align_corners { from_edge * 0.5 * (size - 1.0) } else { (from_edge * size - 1.0) * 0.5 }
    };
    let pixel = |axis: usize, position: Expr| outside.pixel(position, image[2 + axis], align_corners);
    let (shape, rows) = ([&image[..2], &points[1..=rank]].concat(), &points[..=rank]);
    let row = |at: &[Dim]| [&at[..1], &at[2..]].concat();
    let Some(filter) = filter else {
        let nearest = |axis| b.indexed(rows, |at| pixel(axis, coordinate(axis, at).round().cast(DType::I64)));
        let (tables, zero) = ((0..rank).map(nearest).collect::<Result<Vec<_>>>()?, Scalar::from_i128(b.dtype(x), 0));
        return b.indexed(&shape, |at| {
            let positions = tables.iter().map(|&table| Position::from(Expr::read(table, row(at))));
            Expr::read_or(x, [at[0].into(), at[1].into()].into_iter().chain(positions), zero)
        });
    };
    let reach = Dim::fixed(filter.reach());
    let taps = |axis| {
        Taps::new(b, rows, reach * 2, |at, tap| {
            let (position, offset) = neighbour(&coordinate(axis, at), tap, reach, real);
            (pixel(axis, position), filter.weight(offset))
        })
    };
    let axes = (0..rank).map(taps).collect::<Result<Vec<_>>>()?;
    let wide = b.cast(x, blending_type(b.dtype(x)))?;
    let site = |at: &[Dim]| Site { image: at[0].into(), channel: at[1], rows: vec![row(at); rank] };
    let y = sample(b, wide, &shape, Reduce::Sum, &axes, site)?;
    blended_as(b, y, b.dtype(x))
}

pub fn affine_grid(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let [theta, size] = node.inputs()?;
    let (matrices, dtype) = (b.shape(theta), b.dtype(theta));
    let what = format!("{} must hold a 2x3 or 3x4 matrix for each image", b.type_text(theta));
    let [batch, rows, columns] = matrices[..] else { return Err(node.error(what)) };
    let from_size = volume(&b.shape(size)) - 2;
    let rank = node.fixed(b, if rows.as_fixed().is_some() { rows } else { from_size }, "the number of spatial axes")?;
    if !(2..=3).contains(&rank) {
        return Err(node.error(what));
    }
    let image = lists::sizes(b, node.input(1)?, rank as usize + 2, "size")?;
    for (found, needed) in [(batch, image[0]), (rows, rank.into()), (columns, (rank + 1).into())] {
        b.require_equal(found, needed, &what)?;
    }
    let (align_corners, real) = (node.flag_or("align_corners", false)?, working_type(dtype));
    b.indexed(&[&[batch], &image[2..], &[rank.into()]].concat(), |at| {
        let entry = |column: i64| Expr::read(theta, [at[0], at[at.len() - 1], column.into()]).cast(real);
        let term = |column: i64| {
            let axis = (rank - column) as usize;
            let size = image[axis + 1];
            let span = if align_corners { (size - 1).max(1) } else { size };
            entry(column) * (Expr::from(at[axis] * 2 + 1 - size).cast(real) / Expr::from(span).cast(real))
        };
        ((1..rank).fold(term(0), |sum, column| sum + term(column)) + entry(rank)).cast(dtype)
    })
}

/// Samples the input under each tap of each window, and multiplies the samples by the weights as matrices.
pub fn deform_conv(b: &mut Builder, node: &Node) -> Result<ValueId> {
    let ([x, w, offsets], bias, mask) = (node.inputs()?, node.optional(3), node.optional(4));
    let dtype = same_type(b, x, [w, offsets].into_iter().chain(bias).chain(mask))?;
    let Filters { groups, inputs_per_group, outputs_per_group, window } = Filters::new(b, node, x, w)?;
    let (image, kernel, real) = (b.shape(x), window.kernel(), working_type(dtype));
    let (taps, rank, sets) = (volume(&kernel), kernel.len() as i64, node.int("offset_group")?.unwrap_or(1));
    let what = format!("offset_group={sets} must divide the channels of {}", b.type_text(x));
    if !(1..=i32::MAX.into()).contains(&sets) {
        return Err(node.error(what));
    }
    let channels_per_set = image[1].floor_div(sets);
    b.require_equal(image[1], channels_per_set * sets, &what)?;
    let offsets = with_shape(b, offsets, &window.output_shape(&[image[0], taps * sets * rank]), "offset")?;
    let mask =
        mask.map(|mask| with_shape(b, mask, &window.output_shape(&[image[0], taps * sets]), "mask")).transpose()?;

    let rows = window.output_shape(&[image[0], sets.into(), taps]);
    let tables = |k: usize| {
        Taps::new(b, &rows, Dim::fixed(2), |at, side| {
            let read = |x, layer: Dim| Expr::read(x, [&[at[0], layer], &at[3..]].concat()).cast(real);
            let layer = at[1] * taps + at[2];
            let (shift, offset) = neighbour(&read(offsets, layer * rank + k as i64), side, Dim::ONE, real);
            let position = shift + window.0[k].position(at[3 + k], unflatten(at[2], &kernel)[k]);
            let weight = Filter::Linear.weight(offset);
            (position, mask.filter(|_| k == 0).map_or(weight.clone(), |mask| weight * read(mask, layer)))
        })
    };
    let (axes, wide) = ((0..kernel.len()).map(tables).collect::<Result<Vec<_>>>()?, widen(b, x)?);
    let shape = window.output_shape(&[image[0], sets.into(), channels_per_set, taps]);
    let samples = sample(b, wide, &shape, Reduce::Sum, &axes, |at| Site {
        image: at[0].into(),
        channel: at[1] * channels_per_set + at[2],
        rows: vec![[&at[..2], &at[3..]].concat(); kernel.len()],
    })?;
    let samples = b.reshape(samples, &window.output_shape(&[image[0], image[1], taps]))?;
    let weights = widen(b, w)?;
    let weights = b.reshape(weights, &[groups, outputs_per_group, inputs_per_group, taps])?;
    let shape = window.output_shape(&[image[0], groups, outputs_per_group]);
    let y = b.contract([samples, weights], &shape, &[taps, inputs_per_group], |at, summed| {
        let sample = [&[at[0], at[1] * inputs_per_group + summed[1], summed[0]], &at[3..]].concat();
        [sample, vec![at[1], at[2], summed[1], summed[0]]].map(|index| Access { index, padded: false })
    })?;
    let y = b.reshape(y, &window.output_shape(&[image[0], groups * outputs_per_group]))?;
    let y = add_bias(b, y, bias)?;
    b.cast(y, dtype)
}
