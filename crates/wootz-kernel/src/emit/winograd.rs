//! The loops around the register tile, for Winograd convolutions.
//!
//! A row of the product is one square of outputs. A block's patches are transformed once, to
//! `[point][square][channel]`. Each strip of filters then takes one product for each point, and its
//! sums go back through the output transform and the epilogue while they are still in cache.
//!
//! A convolution of bytes has i16 points, two to a word, and its sums wrap. Its filters are stored as they are, and
//! each block transforms them anew, a cache's worth at a time.

use wootz_graph::Dim;
use wootz_graph::index::{flatten, unflatten};

use super::arithmetic::stored_kind;
use super::division::{Block, Division};
use super::dot::{sign, widen_half};
use super::linear::{Matrix, apply_all, divide_exactly};
use super::product::{finish_row, panels_of, prefetch_row, zeros};
use super::scope::{LINE, Scope};
use super::tile::{Panels, Prefetch, Runs, Tile, strip_width};
use super::words::{for_strip_panels, in_halves};
use super::{Share, Site};
use crate::loops::{Cache, Dot, Kind, Value};
use crate::plan::{PANEL, Product, Slide, Transform, Winograd, Words, typical};

/// The least and the most squares in a block, if the weights stay in cache from one block to the next.
const BLOCK_SQUARES: [i64; 2] = [24, 36];
/// The squares in a block that has to fetch the weights anew. That costs more than patches that overflow the cache.
const FETCHING_SQUARES: i64 = 48;
/// The addresses of this many inputs fit in registers.
const FEW_INPUTS: usize = 12;

struct Convolution<'s, 'f> {
    scope: &'s Scope<'f>,
    product: &'s Product,
    winograd: &'s Winograd,
    /// The number of squares along each row variable.
    grid: Vec<Dim>,
    channels: i64,
    /// Which operands are signed, if they are bytes.
    bytes: Option<[bool; 2]>,
    /// For each square of the block and of the next, the value of each row variable at its first output.
    corners: Value<'f>,
    /// The address of each square's first point.
    table: Value<'f>,
    /// Elements from one point of a patch to the next.
    patch_stride: i64,
}

/// Writes the convolution, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product, winograd: &Winograd) -> Dim {
    let (f, stage) = (scope.f, site.stage);
    let channels = stage.extents[stage.extents.len() - 1].as_fixed().expect("the filters are constant");
    let (columns, width) = (stage.shape[product.column], strip_width(scope.target));
    let points = winograd.volume(Transform::points) as i64;
    let along =
        |&var: &usize| slide_of(winograd, var).map_or(stage.shape[var], |slide| slide.squares(stage.shape[var]));
    let grid: Vec<Dim> = product.rows.iter().map(along).collect();

    let cached = scope.target.l2_bytes as i64 / 4 / points;
    let bytes = if let Some(Words::Bytes(bytes)) = product.words { Some(bytes.is_signed) } else { None };
    let terms = if bytes.is_some() { channels / 2 } else { channels };
    let block_squares = match channels * typical(columns) <= cached && bytes.is_none() {
        true => (cached / 2 / (channels + width)).clamp(BLOCK_SQUARES[0], BLOCK_SQUARES[1]),
        false => FETCHING_SQUARES,
    };
    let division = Division::even(scope, share, grid.iter().copied().product(), columns, block_squares);
    let division = division.by_strips(scope, share);
    // One line more for each point keeps the points out of one another's cache sets.
    let [patch_stride, sum_stride] = [row_length(terms), width].map(|row| division.block_rows * row + PANEL as i64);
    let [patches, sums] = [patch_stride, sum_stride].map(|stride| scope.scratch((points * stride * 4).into()));
    let (table, zeros) = (scope.scratch((division.block_rows * 8).into()), zeros(scope, channels.into()));
    let corners = scope.scratch((2 * division.block_rows * grid.len() as i64 * 8).into());
    let convolution = Convolution { scope, product, winograd, grid, channels, bytes, corners, table, patch_stride };

    division.for_blocks(scope, site, share, product, |site, block| {
        f.if_then(block.is_new, || convolution.find_corners(block));
        f.for_range(0, block.is_new.select(block.rows, 0), |row| {
            let patch = patches.offset(row * row_length(terms), Kind::F32);
            table.set_element(row, patch);
            convolution.transform_input(&convolution.corner(site, row), zeros, patch);
        });
        let [start, end] = if columns.provably_le(width.into()) { [0, 1].map(|at| f.int(at)) } else { block.strips };
        f.for_range(start, end, |strip| {
            let sums_of = |point: Value<'f>| sums.offset(point * sum_stride, Kind::F32);
            match bytes {
                Some([_, is_signed]) => convolution.multiply_bytes(site, block, strip, is_signed, &sums_of),
                None => f.for_range(0, points, |point| {
                    let is_last = point.equal(points - 1);
                    let next = [is_last.select(block.strip_after(strip), strip), is_last.select(f.int(0), point + 1)];
                    convolution.multiply(site, block, [strip, point], next, sums_of(point));
                }),
            }
            f.for_range(0, block.rows, |row| {
                let sums = sums.offset(row * width, Kind::F32);
                convolution.transform_output(&convolution.corner(site, row), strip * width, sums, sum_stride);
            });
        });
    })
}

/// The size of the fewest equal slices of `total` that have no more than `most`.
fn even_slice(total: i64, most: i64) -> i64 {
    (total - 1) / ((total - 1) / most + 1) + 1
}

/// Runs `body` with the start and the size of each slice of `total`.
fn for_slices<'f>(scope: &Scope<'f>, total: i64, slice: i64, body: impl FnOnce([Value<'f>; 2])) {
    let f = scope.f;
    f.for_step(0, total, slice, |first| {
        body([first, if total % slice == 0 { f.int(slice) } else { (f.int(total) - first).at_most(slice) }]);
    });
}

/// The room for one point of one square, in whole cache lines.
fn row_length(channels: i64) -> i64 {
    (channels as usize).next_multiple_of(PANEL) as i64
}

fn slide_of(winograd: &Winograd, var: usize) -> Option<&Slide> {
    winograd.slides.iter().find(|slide| slide.var == var)
}

impl<'f> Convolution<'_, 'f> {
    /// Computes the block's `sums` for one strip and one point. `next` has the strip and the point that follow.
    fn multiply(&self, site: &Site, block: &Block<'f>, this: [Value<'f>; 2], next: [Value<'f>; 2], sums: Value<'f>) {
        let (scope, channels) = (self.scope, self.channels);
        let [panels, next] = [this, next].map(|[strip, point]| {
            panels_of(scope, site, self.product)
                .skip_panels(strip * scope.target.tile_panels as i64)
                .skip_terms(point * channels)
        });
        for_slices(scope, channels, even_slice(channels, self.winograd.slice), |slice @ [channel, terms]| {
            let panels = panels.skip_terms(channel);
            let next = next.or_else((channel + terms).equal(channels), panels.skip_terms(terms));
            let prefetch = |number| Prefetch::share(next, terms, number, block.tiles);
            self.tiles(site, block, [this, slice], panels, sums, &prefetch);
        });
    }

    /// Computes the block's sums for one strip, and every point.
    fn multiply_bytes(
        &self,
        site: &Site,
        block: &Block<'f>,
        strip: Value<'f>,
        is_signed: bool,
        sums_of: &dyn Fn(Value<'f>) -> Value<'f>,
    ) {
        let (scope, f, words) = (self.scope, self.scope.f, self.channels / 4);
        let [taps, points] = [Transform::taps, Transform::points].map(|size| self.winograd.volume(size) as i64);
        let [filters, next] = [strip, block.strip_after(strip)]
            .map(|strip| panels_of(scope, site, self.product).skip_panels(strip * scope.target.tile_panels as i64));
        // A *line* has the points that differ along all axes but the first.
        let lines: Vec<i64> = (0..self.winograd.slides[0].transform.points() as i64).collect();
        let line_points = points / lines.len() as i64;
        let (kept, slice) = (Panels::kept(scope), even_slice(words, scope.target.tile_depth as i64 / line_points / 2));
        f.for_range(0, lines.len() as i64, |line| {
            for_slices(scope, words, slice, |[first, count]| {
                for_strip_panels(scope, site.stage.shape[self.product.column], strip, |panel| {
                    let (from, to) = (filters.skip_panels(panel).skip_terms(first), kept.skip_panels(panel));
                    line.cases(&lines, &|line| {
                        self.transform_filters(line as usize, [from, to], count, slice * 2, is_signed);
                    });
                });
                f.for_range(0, line_points, |number| {
                    let (point, panels) = (line * line_points + number, kept.skip_terms(number * (slice * 2)));
                    // The points take turns in fetching each tap of the next strip.
                    let (turn, turns) = (point.over(taps), (points - 1) / taps + 1);
                    let next = in_halves(next.skip_terms((point - turn * taps) * words + first));
                    let prefetch =
                        |tile| Prefetch::share(next, count * 2, turn * block.tiles + tile, block.tiles * turns);
                    self.tiles(
                        site,
                        block,
                        [[strip, point], [first * 2, count * 2]],
                        panels,
                        sums_of(point),
                        &prefetch,
                    );
                });
            });
        });
    }

    /// Takes `count` words of each tap in a panel to the points of one line, which are `stride` terms apart.
    fn transform_filters(
        &self,
        line: usize,
        [from, to]: [Panels<'f>; 2],
        count: Value<'f>,
        stride: i64,
        is_signed: bool,
    ) {
        let (lanes, width) = (self.scope.target.lanes, PANEL as i64);
        let mut matrices = self.matrices(|transform| transform.filter.clone());
        matrices[0] = vec![matrices[0][line].clone()];
        self.scope.f.for_range(0, count, |word| {
            self.scope.f.for_step(0, width, lanes as i64, |column| {
                let [from, to] =
                    [from.skip_terms(word), to.skip_terms(word * 2)].map(|panel| panel.start.offset(column, Kind::I32));
                let load = |tap: usize| from.offset(tap as i64 * self.channels / 4 * width, Kind::I32);
                let taps: Vec<Value> = (0..self.winograd.volume(Transform::taps))
                    .map(|tap| load(tap).load(Kind::I32.times(lanes)))
                    .collect();
                for half in 0..2 {
                    let store = |point: usize, value| {
                        to.offset((point as i64 * stride + half as i64) * width, Kind::I32).store(value)
                    };
                    apply_all(&matrices, &|tap| widen_half(taps[tap], half, is_signed), &store);
                }
            });
        });
    }

    /// Multiplies the block's patches at one point, in the `terms` from `first` on, by `panels` of one strip.
    fn tiles(
        &self,
        site: &Site,
        block: &Block<'f>,
        [[strip, point], [first, terms]]: [[Value<'f>; 2]; 2],
        panels: Panels<'f>,
        sums: Value<'f>,
        prefetch: &dyn Fn(Value<'f>) -> Prefetch<'f>,
    ) {
        let (scope, one) = (self.scope, self.scope.f.int(1));
        let (columns, width) = (site.stage.shape[self.product.column], strip_width(scope.target));
        block.for_tiles(|number, first_row, rows| {
            let fetch = || self.prefetch(site, block, [first_row, first_row + rows], point, strip * width);
            scope.f.if_then(first.equal(0), fetch);
            let (table, skip) = (self.table.offset(first_row, Kind::Ptr), point * self.patch_stride + first);
            let left = Runs { rows, taps: one, table, table_stride: one, skip };
            let sums = sums.offset(first_row * width, Kind::F32);
            let tile = Tile { left, terms, panels, sums, resume: first, prefetch: prefetch(number) };
            match self.bytes {
                Some(_) => tile.call_on_words(scope, columns, strip * width, Dot::Halves),
                None => tile.call(scope, columns, strip * width),
            }
        });
    }

    fn find_corners(&self, block: &Block<'f>) {
        let scope = self.scope;
        scope.f.for_range(0, block.rows * 2, |row| {
            let square = scope.bind(block.first_row + row, self.grid.iter().copied().product());
            for (number, (&var, position)) in (0..).zip(self.product.rows.iter().zip(unflatten(square, &self.grid))) {
                let position = scope.value(position);
                let first = slide_of(self.winograd, var).map_or(position, |slide| {
                    position + position.over(slide.spacing) * (slide.spacing * (slide.transform.outputs() as i64 - 1))
                });
                self.corners.set_element(row * self.grid.len() as i64 + number, first);
            }
        });
    }

    /// The site of the first output of the block's square number `row`.
    fn corner<'a>(&self, site: &Site<'a>, row: Value<'f>) -> Site<'a> {
        let corner = self.corners.offset(row * self.grid.len() as i64, Kind::I64);
        (0i64..).zip(&self.product.rows).fold(site.clone(), |site, (number, &var)| {
            site.with(var, self.scope.bind(corner.element(number, Kind::I64), site.stage.shape[var]))
        })
    }

    /// The size of a transform along each axis.
    fn sides(&self, size: fn(&Transform) -> usize) -> Vec<Dim> {
        self.winograd.slides.iter().map(|slide| Dim::fixed(size(&slide.transform) as i64)).collect()
    }

    /// Starts fetching, for each of these squares, what output number `point` needs, and a piece of the next block.
    fn prefetch(&self, site: &Site, block: &Block<'f>, rows: [Value<'f>; 2], point: Value<'f>, first: Value<'f>) {
        let (scope, outputs) = (self.scope, self.winograd.volume(Transform::outputs) as i64);
        let steps = unflatten(scope.bind(point, outputs.into()), &self.sides(Transform::outputs));
        let output = |row: Value<'f>| {
            let pairs = self.winograd.slides.iter().zip(&steps);
            pairs.fold(self.corner(site, row), |site, (slide, &step)| {
                site.with(slide.var, site.at[slide.var] + step * slide.spacing)
            })
        };
        scope.f.if_then(point.less(outputs), || {
            scope.f.for_range(rows[0], rows[1], |row| {
                prefetch_row(scope, &output(row), self.product, first);
                scope.f.if_then(first.less(self.channels), || {
                    let (lhs, kind) = (&self.product.lhs, self.input_kind());
                    let input = scope.pointer(lhs, &output(row + block.rows).at).offset(first, kind);
                    let per_line = LINE as usize * 8 / kind.bits() as usize;
                    for line in (0..self.channels.min(strip_width(scope.target))).step_by(per_line) {
                        input.offset(line, kind).prefetch(Cache::L2);
                    }
                });
            });
        });
    }

    fn input_kind(&self) -> Kind {
        stored_kind(self.scope.plan[self.product.lhs.buffer].dtype)
    }

    /// The channels of the patch's input at `position`, or `zeros` where there is none.
    fn run(&self, corner: &Site, position: &[Dim], zeros: Value<'f>) -> Value<'f> {
        let (scope, lhs, mut site) = (self.scope, &self.product.lhs, corner.clone());
        let mut exists = scope.f.bits(Kind::Bool.times(1), 1);
        for (slide, &input) in self.winograd.slides.iter().zip(position) {
            let [output, tap] = slide.transform.first_reader(input);
            let (at, extent) = (scope.value(site.at[slide.var] + output * slide.spacing), site.stage.shape[slide.var]);
            // The last squares overhang the result, and inputs that only they would read need not exist.
            exists = if output == Dim::ZERO { exists } else { exists & at.less(scope.value(extent)) };
            (site.at[slide.var], site.at[slide.tap]) = (site.at[slide.var] + output * slide.spacing, tap);
        }
        scope.guard(lhs, &site.at).map_or(exists, |inside| inside & exists).select(scope.pointer(lhs, &site.at), zeros)
    }

    /// Transforms the patch at `corner`, writing its first point at `out`.
    fn transform_input(&self, corner: &Site, zeros: Value<'f>, out: Value<'f>) {
        let (scope, f, kind) = (self.scope, self.scope.f, if self.bytes.is_some() { Kind::I16 } else { Kind::F32 });
        let vector = self.input_kind().times(scope.target.lanes * 32 / kind.bits() as usize);
        let (sides, inputs) = (self.sides(Transform::inputs), self.winograd.volume(Transform::inputs));
        let runs = f.stack(Kind::Ptr.times(1), inputs);
        let find = |position: &[Dim]| {
            runs.set_element(scope.value(flatten(position, &sides)), self.run(corner, position, zeros));
        };
        match inputs {
            ..=FEW_INPUTS => (0..inputs as i64).for_each(|at| find(&unflatten(at.into(), &sides))),
            _ => for_positions(scope, &sides, &[], &find),
        }
        let lanes = vector.lanes as i64;
        f.for_step(0, self.channels, lanes, |channel| {
            // A last, partial vector overlaps the one before.
            let channel = if self.channels % lanes == 0 { channel } else { channel.at_most(self.channels - lanes) };
            let input = |at: usize| {
                let value = runs.element(at as i64, Kind::Ptr).offset(channel, vector.kind).load(vector);
                let value = self.bytes.map_or(value, |[is_signed, _]| value.convert(sign(is_signed), kind));
                let prologue = self.winograd.prologue.as_ref();
                prologue.map_or(value, |formula| scope.evaluate(corner, formula, None, Some(value)))
            };
            let out = out.offset(channel, kind);
            let store = |at: usize, value| out.offset(at as i64 * self.patch_stride, Kind::F32).store(value);
            apply_all(&self.matrices(|transform| transform.input.clone()), &input, &store);
        });
    }

    fn matrices(&self, matrix: impl Fn(&Transform) -> Matrix) -> Vec<Matrix> {
        self.winograd.slides.iter().map(|slide| matrix(&slide.transform)).collect()
    }

    /// Brings a square's sums back to outputs, and finishes those that exist.
    fn transform_output(&self, corner: &Site, first_column: Value<'f>, sums: Value<'f>, stride: i64) {
        let (scope, f) = (self.scope, self.scope.f);
        let width = strip_width(scope.target);
        let vector = if self.bytes.is_some() { Kind::I32 } else { Kind::F32 }.times(scope.target.lanes);
        let outputs = f.stack(vector, self.winograd.volume(Transform::outputs) * width as usize / vector.lanes);
        let columns = (scope.value(corner.stage.shape[self.product.column]) - first_column).at_most(width);
        f.for_step(0, columns, vector.lanes as i64, |column| {
            let [sums, outputs] = [sums, outputs].map(|start| start.offset(column, Kind::F32));
            let sum = |at: usize| sums.offset(at as i64 * stride, Kind::F32).load(vector);
            let divisor = self.winograd.volume(Transform::divisor) as u32;
            let store =
                |at: usize, value| outputs.offset(at as i64 * width, Kind::F32).store(divide_exactly(value, divisor));
            let transposed =
                |t: &Transform| (0..t.outputs()).map(|at| t.output.iter().map(|row| row[at]).collect()).collect();
            apply_all(&self.matrices(transposed), &sum, &store);
        });
        self.for_outputs(corner, &self.winograd.slides, f.int(0), &|site, number| {
            finish_row(scope, site, self.product, first_column, outputs.offset(number * width, Kind::F32));
        });
    }

    /// Runs `body` for each output of a square that exists, with its number.
    fn for_outputs(&self, site: &Site, slides: &[Slide], number: Value<'f>, body: &dyn Fn(&Site, Value<'f>)) {
        let Some((slide, inner)) = slides.split_first() else { return body(site, number) };
        let (scope, outputs, extent) = (self.scope, slide.transform.outputs() as i64, site.stage.shape[slide.var]);
        let first = scope.value(site.at[slide.var]);
        let count = match extent.modulo(outputs * slide.spacing) {
            Dim::ZERO => scope.f.int(outputs),
            _ => (scope.value(extent) - first + (slide.spacing - 1)).over(slide.spacing).at_most(outputs),
        };
        scope.f.for_range(0, count, |step| {
            let site = site.with(slide.var, scope.bind(first + step * slide.spacing, extent));
            self.for_outputs(&site, inner, number * outputs + step, body);
        });
    }
}

/// Runs `body` inside loops over `extents`, with `outer` and their variables.
fn for_positions(scope: &Scope, extents: &[Dim], outer: &[Dim], body: &dyn Fn(&[Dim])) {
    let Some((&extent, inner)) = extents.split_first() else { return body(outer) };
    scope.repeat(extent, |at| for_positions(scope, inner, &[outer, &[at]].concat(), body));
}
