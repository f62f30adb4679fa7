//! The loops around the register tile, for Winograd convolutions.
//!
//! A row of the product is one square of outputs. A block's patches are transformed once, to
//! `[point][square][channel]`. Each strip of filters then takes one product for each point, and its
//! sums go back through the output transform and the epilogue while they are still in cache.

use wootz_graph::Dim;
use wootz_graph::index::unflatten;

use super::division::{Block, Division, wanted_items};
use super::product::{finish_row, panels_of, zeros};
use super::scope::Scope;
use super::tile::{Prefetch, Runs, Tile, strip_width};
use super::{Share, Site};
use crate::loops::{Kind, Value};
use crate::plan::{PANEL, Product, Winograd};

/// Fewer squares in a block would fetch the weights too often; more would gain nothing.
const BLOCK_SQUARES: [i64; 2] = [24, 36];

struct Convolution<'s, 'f> {
    scope: &'s Scope<'f>,
    product: &'s Product,
    winograd: &'s Winograd,
    /// The number of squares along each row variable.
    grid: Vec<Dim>,
    channels: i64,
}

/// Writes the convolution, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product, winograd: &Winograd) -> Dim {
    let (f, stage, transform) = (scope.f, site.stage, winograd.transform);
    let channels = stage.extents[2].as_fixed().expect("the filters are constant");
    let (columns, width, points) = (stage.shape[product.column], strip_width(scope.target), transform.points() as i64);
    let step = |var: &usize| if winograd.sliding.contains(var) { transform.side() as i64 } else { 1 };
    let grid: Vec<Dim> = product.rows.iter().map(|var| stage.shape[*var].ceil_div(step(var))).collect();

    let fitting = scope.target.l2_bytes as i64 / 2 / (4 * points * (channels + width));
    let (squares, wanted) = (grid.iter().copied().product(), wanted_items(scope, site, share, product, 1));
    let division = Division::new(scope, squares, columns, fitting.clamp(BLOCK_SQUARES[0], BLOCK_SQUARES[1]), wanted);
    // One line more for each point keeps the points out of one another's cache sets.
    let [patch_stride, sum_stride] = [channels, width].map(|row| division.block_rows * row + PANEL as i64);
    let [patches, sums] = [patch_stride, sum_stride].map(|stride| scope.scratch((points * stride * 4).into()));
    let (table, zeros) = (scope.scratch((division.block_rows * 8).into()), zeros(scope, channels.into()));
    let convolution = Convolution { scope, product, winograd, grid, channels };

    division.for_blocks(scope, site, share, product, |site, block| {
        f.for_range(0, block.rows, |row| {
            let patch = patches.offset(row * channels, Kind::F32);
            table.set_element(row, patch);
            convolution.transform_input(&convolution.corner(site, block, row), zeros, patch, patch_stride);
        });
        let panels = panels_of(scope, site, product);
        f.for_range(block.strips[0], block.strips[1], |strip| {
            let [panels, next_strip] = [strip, block.strip_after(strip)]
                .map(|strip| panels.skip_panels(strip * scope.target.tile_panels as i64));
            f.for_range(0, points, |point| {
                let panels = panels.skip_terms(point * channels);
                let next = next_strip.or_else(point.equal(points - 1), panels.skip_terms(f.int(channels)));
                block.for_tiles(|number, first_row, rows| {
                    let (one, terms) = (f.int(1), f.int(channels));
                    let prefetch = Prefetch::share(next, terms, number, block.tiles);
                    let (table, skip) = (table.offset(first_row, Kind::Ptr), point * patch_stride);
                    let sums = sums.offset(point * sum_stride + first_row * width, Kind::F32);
                    let left = Runs { rows, taps: one, table, table_stride: one, skip };
                    Tile { left, terms, panels, sums, resume: f.int(0), prefetch }.call(scope, columns, strip * width);
                });
            });
            f.for_range(0, block.rows, |row| {
                let sums = sums.offset(row * width, Kind::F32);
                convolution.transform_output(&convolution.corner(site, block, row), strip * width, sums, sum_stride);
            });
        });
    })
}

impl<'f> Convolution<'_, 'f> {
    /// The site of the first output of the block's square number `row`.
    fn corner<'a>(&self, site: &Site<'a>, block: &Block<'f>, row: Value<'f>) -> Site<'a> {
        let square = self.scope.bind(block.first_row + row, self.grid.iter().copied().product());
        let mut site = site.clone();
        for (&var, position) in self.product.rows.iter().zip(unflatten(square, &self.grid)) {
            let step = if self.winograd.sliding.contains(&var) { self.winograd.transform.side() as i64 } else { 1 };
            site.at[var] = self.scope.bind(self.scope.value(position) * step, site.stage.shape[var]);
        }
        site
    }

    /// Transforms the patch at `corner`, writing its points `stride` elements apart from `out` on.
    fn transform_input(&self, corner: &Site, zeros: Value<'f>, out: Value<'f>, stride: i64) {
        let (scope, f, lhs, transform) = (self.scope, self.scope.f, &self.product.lhs, self.winograd.transform);
        let (patch, vector) = (Dim::fixed(transform.patch() as i64), Kind::F32.times(scope.target.lanes));
        let (runs, [down, across]) = (f.stack(Kind::Ptr.times(1), transform.points()), self.winograd.sliding);
        scope.repeat(patch, |y| {
            scope.repeat(patch, |x| {
                // Sliding an output by one moves its inputs as a tap does, so the tap variables can stay 0.
                let site = corner.with(down, corner.at[down] + y).with(across, corner.at[across] + x);
                // The last squares overhang the output, and their inputs need not exist.
                let is_needed = |var: usize| scope.value(site.at[var]).less(scope.value(site.stage.shape[var] + 2));
                let is_needed = is_needed(down) & is_needed(across);
                let exists = scope.guard(lhs, &site.at).map_or(is_needed, |exists| exists & is_needed);
                runs.set_element(scope.value(y * patch + x), exists.select(scope.pointer(lhs, &site.at), zeros));
            });
        });
        f.for_step(0, self.channels, vector.lanes as i64, |channel| {
            let input = |at: i64| runs.element(at, Kind::Ptr).offset(channel, Kind::F32).load(vector);
            let store = |at: i64, value| out.offset(channel, Kind::F32).offset(at * stride, Kind::F32).store(value);
            apply_twice(transform.input, &input, &store);
        });
    }

    /// Brings a square's sums back to outputs, and finishes those that exist.
    fn transform_output(&self, corner: &Site, first_column: Value<'f>, sums: Value<'f>, stride: i64) {
        let (scope, f, transform) = (self.scope, self.scope.f, self.winograd.transform);
        let (side, width, vector) =
            (transform.side() as i64, strip_width(scope.target), Kind::F32.times(scope.target.lanes));
        let outputs = f.stack(vector, (side * side * width) as usize / vector.lanes);
        let columns = (scope.value(corner.stage.shape[self.product.column]) - first_column).at_most(width);
        f.for_step(0, columns, vector.lanes as i64, |column| {
            let sum = |at: i64| sums.offset(column, Kind::F32).offset(at * stride, Kind::F32).load(vector);
            let store = |at: i64, value| outputs.offset(column, Kind::F32).offset(at * width, Kind::F32).store(value);
            apply_twice(transform.output, &sum, &store);
        });
        let slide = |site: &Site, var: usize, body: &dyn Fn(&Site, Value<'f>)| {
            let (first, extent) = (scope.value(site.at[var]), site.stage.shape[var]);
            let count = (scope.value(extent) - first).at_most(side);
            f.for_range(0, count, |step| body(&site.with(var, scope.bind(first + step, extent)), step));
        };
        slide(corner, self.winograd.sliding[0], &|site, y| {
            slide(site, self.winograd.sliding[1], &|site, x| {
                finish_row(scope, site, self.product, first_column, outputs.offset((y * side + x) * width, Kind::F32));
            });
        });
    }
}

/// Applies `matrix` down the columns of a row-major square, and then along its rows.
fn apply_twice<'f>(matrix: &[&[f64]], input: &dyn Fn(i64) -> Value<'f>, output: &dyn Fn(i64, Value<'f>)) {
    let (inputs, outputs) = (matrix[0].len() as i64, matrix.len() as i64);
    let column = |x| apply(matrix, &(0..inputs).map(|y| input(y * inputs + x)).collect::<Vec<_>>());
    let columns: Vec<Vec<Value>> = (0..inputs).map(column).collect();
    for y in 0..outputs {
        let row: Vec<Value> = columns.iter().map(|column| column[y as usize]).collect();
        (0..).zip(apply(matrix, &row)).for_each(|(x, value)| output(y * outputs + x, value));
    }
}

/// The product of `matrix` and `x`.
///
/// The points come in pairs, `p` and `-p`, which shows in the matrix either as two rows that differ
/// in the signs of odd columns, or as two neighbouring columns that differ in the signs of odd rows.
/// Summing so that such pairs give equal instructions lets the builder share them.
fn apply<'f>(matrix: &[&[f64]], x: &[Value<'f>]) -> Vec<Value<'f>> {
    let is_paired =
        |column: usize| column + 1 < x.len() && matrix.iter().all(|row| row[column].abs() == row[column + 1].abs());
    let row = |row: &&[f64]| {
        let (mut halves, mut column) = ([vec![], vec![]], 0);
        while column < x.len() {
            let term = match is_paired(column) {
                true if row[column] == row[column + 1] => x[column] + x[column + 1],
                true => x[column] - x[column + 1],
                false => x[column],
            };
            halves[column % 2].extend((row[column] != 0.0).then_some((row[column], term)));
            column += 1 + usize::from(is_paired(column));
        }
        let (scale, sum) = weighted_sum(halves.into_iter().filter_map(weighted_sum).collect()).expect("no row is zero");
        if scale == 1.0 { sum } else { sum * scale }
    };
    matrix.iter().map(row).collect()
}

/// The sum of scaled terms, as a scale and a value. The term with the simplest scale needs no product.
fn weighted_sum<'f>(mut terms: Vec<(f64, Value<'f>)>) -> Option<(f64, Value<'f>)> {
    let plain = terms.iter().position(|&(scale, _)| scale == 1.0);
    let plain = plain.or_else(|| (0..terms.len()).min_by(|&a, &b| terms[a].0.abs().total_cmp(&terms[b].0.abs())))?;
    let (scale, first) = terms.remove(plain);
    let add = |sum: Value<'f>, (other, term): (f64, Value<'f>)| match other / scale {
        1.0 => sum + term,
        -1.0 => sum - term,
        ratio => term.mul_add(ratio, sum),
    };
    Some((scale, terms.into_iter().fold(first, add)))
}
