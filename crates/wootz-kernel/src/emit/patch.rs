//! Covers a stage with *patches*: a few neighbouring outputs of one line, times a few vectors of columns.
//!
//! A patch is summed in registers by code written in place, for sizes that are known. Where a line's length is
//! known too, the patches at its ends leave out the taps that fall in the padding, and test nothing as they run.

use wootz_graph::index::unflatten;
use wootz_graph::{Dim, Step};

use super::schedule::{Axis, join, step_cost};
use super::scope::{LINE, Lanes, Scope};
use super::{Share, Site};
use crate::loops::{Cache, Cell, Kind, Value};
use crate::plan::{Element, MAX_TAPS, typical, typical_stride};

/// An epilogue with more work than this is a loop, as a copy for each sum would outgrow the instruction cache.
const MAX_UNROLLED_WORK: f64 = 16.0;
/// With fewer outputs in an image, threads divide its columns, as they do for the products on either side.
const SMALL_IMAGE: i64 = 64;

/// The loops of a stage that sums over `input`.
pub struct Lines<'s, 'f> {
    scope: &'s Scope<'f>,
    input: &'s Element,
    outer: Vec<Axis>,
    pub line: Axis,
    column: usize,
    pub columns: i64,
    /// The summed variable that slides along the line. Patches unroll it.
    pub tap: Option<Axis>,
}

/// See the module.
pub struct Patch<'s, 'f> {
    lines: &'s Lines<'s, 'f>,
    /// The position of each output on the line.
    pub outputs: Vec<Dim>,
    pub vectors: Vec<Lanes<'f>>,
    /// Whether every tap of every output is known to lie within the input's line.
    is_interior: bool,
    /// How many of the outputs are real, unless all are. The others repeat the line's last.
    count: Option<Value<'f>>,
}

impl<'s, 'f> Lines<'s, 'f> {
    /// Finds a line among the variables that `filter` lacks. The `column` variable must have a fixed extent.
    pub fn new(
        scope: &'s Scope<'f>,
        site: &Site,
        input: &'s Element,
        filter: Option<&Element>,
        column: usize,
    ) -> Option<Self> {
        let (plan, stage) = (scope.plan, site.stage);
        let address = plan.address(input);
        let is_filters = |var: usize| filter.is_some_and(|filter| plan.address(filter).has_var(var));
        let mut vars: Vec<usize> = (0..stage.shape.len()).filter(|&var| var != column).collect();
        vars.sort_by_key(|&var| {
            (!is_filters(var), stage.shape[var] != Dim::ONE, std::cmp::Reverse(typical_stride(address, var)))
        });
        let mut outer: Vec<Axis> = vars.into_iter().map(|var| Axis { var, extent: stage.shape[var] }).collect();
        let mut line = outer.pop().filter(|line| !is_filters(line.var))?;

        let slides = |tap: &Axis| {
            tap.extent.as_fixed().is_some_and(|taps| (2..=MAX_TAPS).contains(&taps))
                && input.index.iter().any(|position| position.has_var(tap.var) && position.has_var(line.var))
        };
        let tap = summed(site).find(slides);
        let elements = || stage.reads().chain([&stage.store]);
        let guards = elements().flat_map(|element| &element.guards).map(|&(position, _)| position);
        let steps = stage.value.steps().iter();
        let values = steps.filter_map(|(step, _)| if let Step::Dim(dim) = step { Some(*dim) } else { None });
        let uses: Vec<Dim> = elements().map(|element| plan.address(element)).chain(guards).chain(values).collect();
        // A length that is known is worth more than a longer one that is not.
        while let Some(&next) = outer.last()
            && (next.extent.as_fixed().is_some() || line.extent.as_fixed().is_none())
            && let [joined] = join([next, line].into_iter(), &uses)[..]
        {
            (line, _) = (joined, outer.pop());
        }
        Some(Lines { scope, input, outer, line, column, columns: stage.shape[column].as_fixed()?, tap })
    }

    /// Writes the stage in patches of at most `length` outputs and `vectors` vectors, and returns its number of items.
    /// `sum` gives a patch's sums, output after output.
    pub fn emit(
        &self,
        site: &Site,
        share: Share<'f>,
        [length, vectors]: [i64; 2],
        sum: &dyn Fn(&Site, &Patch<'_, 'f>) -> Vec<Cell<'f>>,
    ) -> Dim {
        let (scope, f, width) = (self.scope, self.scope.f, vectors * self.scope.target.lanes as i64);
        let (pieces, groups) = (self.line.extent.ceil_div(length), (self.columns + width - 1) / width);
        let mut extents: Vec<Dim> = self.outer.iter().map(|axis| axis.extent).chain([pieces]).collect();
        let sample = self.outer.iter().take_while(|axis| axis.var == 0 || axis.extent == Dim::ONE).count();
        let image: Dim = self.outer[sample..].iter().map(|axis| axis.extent).chain([self.line.extent]).product();
        let parts = if typical(image) < SMALL_IMAGE { groups } else { 1 };
        extents.insert(sample, parts.into());
        let items = extents.iter().copied().product();
        let (begin, end) =
            if let Share::Items(begin, end) = share { (begin, end) } else { (f.int(0), scope.value(items)) };
        f.for_range(begin, end, |item| {
            let mut positions = unflatten(scope.bind(item, items), &extents);
            let part = scope.value(positions.remove(sample));
            let site =
                self.outer.iter().zip(&positions).fold(site.clone(), |site, (axis, &at)| site.with(axis.var, at));
            let [first, end] = if parts == 1 { [f.int(0), f.int(groups)] } else { [part, part + 1] };
            self.for_piece(&site, scope.value(positions[self.outer.len()]), length, &|outputs, is_interior, count| {
                let write = |start: Value<'f>, columns: i64| {
                    let vectors = scope.cover(start, columns, self.columns.into());
                    let patch = Patch { lines: self, outputs: outputs.clone(), vectors, is_interior, count };
                    patch.finish(&site, &sum(&site, &patch));
                };
                let full = self.columns / width;
                f.for_range(first, end.at_most(full), |group| write(group * width, width));
                if full < groups {
                    f.if_then(end.equal(groups), || write(f.int(full * width), self.columns % width));
                }
            });
        });
        items
    }

    /// Runs the form of `body` that suits piece number `piece` of the line.
    fn for_piece(&self, site: &Site, piece: Value<'f>, length: i64, body: &dyn Fn(Vec<Dim>, bool, Option<Value<'f>>)) {
        let (scope, f, extent) = (self.scope, self.scope.f, self.line.extent);
        let outputs = |first: Dim, count: i64| (0..count).map(|number| first + number).collect::<Vec<_>>();
        let first = scope.bind(piece, extent.ceil_div(length)) * length;
        let interior = || body(outputs(first, length), true, None);
        if let Some(edges) = self.known_edges(site, length) {
            let edge = |number: i64| {
                let count = length.min(extent.constant_term() - number * length);
                body(outputs((number * length).into(), count), false, None);
            };
            let has_interior = Dim::fixed(edges.len() as i64) != extent.ceil_div(length);
            return piece.cases_or(&edges, &edge, has_interior.then_some(&interior));
        }
        let is_whole = match extent.modulo(length) {
            Dim::ZERO => f.bits(Kind::Bool.times(1), 1),
            _ => scope.value(first + (length - 1)).less(scope.value(extent)),
        };
        let within = |(position, size): (Dim, Dim)| scope.value(position).within(scope.value(size));
        let is_interior = match self.extremes(site, first, length) {
            Some(extremes) => extremes.into_iter().map(within).fold(is_whole, |a, b| a & b),
            None => is_whole.constant(0),
        };
        f.if_else(is_interior, interior, || {
            let clamped = |at: Dim| scope.bind(scope.value(at).at_most(scope.value(extent - 1)), extent);
            let count = scope.value(extent - first).at_most(length);
            body(outputs(first, length).into_iter().map(clamped).collect(), false, Some(count));
        });
    }

    /// The pieces that are short or touch the padding, if those are known and few.
    fn known_edges(&self, site: &Site, length: i64) -> Option<Vec<i64>> {
        let extent = self.line.extent.as_fixed()?;
        let pieces = (extent + length - 1) / length;
        let is_interior = |piece: i64| {
            let extremes = self.extremes(site, (piece * length).into(), length);
            (piece + 1) * length <= extent
                && extremes.is_some_and(|extremes| extremes.iter().all(|&(at, size)| at.provably_within(size)))
        };
        // Guards hold over a range, so what lies between two interior pieces is interior too.
        let (ends, middle): (Vec<i64>, Vec<i64>) = match pieces {
            ..=4 => ((0..pieces).collect(), vec![]),
            _ => (vec![0, 1, pieces - 2, pieces - 1], vec![2, pieces - 3]),
        };
        middle.into_iter().all(is_interior).then(|| ends.into_iter().filter(|&piece| !is_interior(piece)).collect())
    }

    /// The first and last positions that a piece tests against each guard along the line, if no others lie beyond them.
    fn extremes(&self, site: &Site, first: Dim, length: i64) -> Option<Vec<(Dim, Dim)>> {
        let start = site.with(self.line.var, first);
        let end = site.with(self.line.var, first + (length - 1));
        let end = self.tap.map_or(end.clone(), |tap| end.with(tap.var, tap.extent - 1));
        let mut extremes = Vec::new();
        for &(position, size) in self.input.guards.iter().filter(|guard| self.is_along(guard.0)) {
            let rises = |var: usize| position.stride(var).and_then(Dim::as_fixed).is_some_and(|step| step >= 0);
            let is_plain = |&var: &u32| match var as usize {
                var if self.slides(var) => rises(var),
                var => var < site.stage.shape.len(),
            };
            position.vars().iter().all(is_plain).then_some(())?;
            extremes.extend([&start, &end].map(|site| (position.substitute(&site.at), size)));
        }
        Some(extremes)
    }

    fn slides(&self, var: usize) -> bool {
        var == self.line.var || self.tap.is_some_and(|tap| tap.var == var)
    }

    fn is_along(&self, position: Dim) -> bool {
        position.vars().iter().any(|&var| self.slides(var as usize))
    }

    /// Runs `body` in loops over the summed variables but the tap, skipping what lies in the padding.
    pub fn for_terms(&self, site: &Site, body: &dyn Fn(&Site)) {
        let axes: Vec<Axis> = summed(site).filter(|axis| axis.extent != Dim::ONE && !self.slides(axis.var)).collect();
        self.term_loops(site, &axes, 0, body);
    }

    fn term_loops(&self, site: &Site, axes: &[Axis], depth: usize, body: &dyn Fn(&Site)) {
        let (scope, f) = (self.scope, self.scope.f);
        let level = |position: Dim| axes.iter().rposition(|axis| position.has_var(axis.var)).map_or(0, |at| at + 1);
        let mut due = self.input.clone();
        due.guards.retain(|&(position, _)| !self.is_along(position) && level(position) == depth);
        let inner = |axis: Axis, at: Dim| self.term_loops(&site.with(axis.var, at), axes, depth + 1, body);
        f.if_then(scope.guard(&due, &site.at).unwrap_or(f.int(1)), || match axes[depth..] {
            [] => body(site),
            [axis, ..] => scope.repeat(axis.extent, |at| inner(axis, at)),
        });
    }

    pub fn taps(&self) -> i64 {
        self.tap.map_or(1, |tap| tap.extent.constant_term())
    }

    /// The most outputs, up to `limit`, that divide the line into as few and as equal pieces as `limit` does.
    pub fn even_length(&self, limit: i64) -> i64 {
        let Some(extent) = self.line.extent.as_fixed().filter(|&extent| extent > 0) else { return limit };
        let pieces = (extent + limit - 1) / limit;
        (extent + pieces - 1) / pieces
    }
}

impl<'f> Patch<'_, 'f> {
    /// `site` at one of the filter's taps along the line.
    pub fn at_tap<'a>(&self, site: &Site<'a>, tap: Dim) -> Site<'a> {
        self.lines.tap.map_or_else(|| site.clone(), |axis| site.with(axis.var, tap))
    }

    /// The input at `site`, with only the guards that have yet to be tested, unless it is known to be padding.
    pub fn input(&self, site: &Site) -> Option<Element> {
        let mut input = self.lines.input.clone();
        input.guards.retain(|&(position, size)| {
            !self.is_interior && self.lines.is_along(position) && !position.substitute(&site.at).provably_within(size)
        });
        let fails = |&(position, size): &(Dim, Dim)| position.substitute(&site.at).as_fixed().and(size.as_fixed());
        input.guards.iter().all(|guard| fails(guard).is_none()).then_some(input)
    }

    /// A sum for each vector of each output, which starts as `start`.
    pub fn sums(&self, start: Value<'f>) -> Vec<Cell<'f>> {
        let vectors = self.outputs.iter().flat_map(|_| &self.vectors);
        vectors.map(|lanes| start.builder().cell(start.spread(lanes.count))).collect()
    }

    /// Starts fetching the lines that the epilogue will read and write.
    pub fn prefetch_epilogue(&self, site: &Site) {
        let Lines { scope, line, column, .. } = *self.lines;
        let stage = site.stage;
        let is_streamed = |element: &&Element| {
            let address = scope.plan.address(element);
            let is_epilogues = address.vars().iter().all(|&var| (var as usize) < stage.shape.len());
            is_epilogues && address.has_var(line.var) && address.stride(column) == Some(Dim::ONE)
        };
        for element in stage.loads.iter().chain([&stage.store]).filter(is_streamed) {
            let first = site.with(column, scope.bind(self.vectors[0].first(), self.lines.columns.into()));
            let bytes =
                self.vectors.iter().map(|lanes| lanes.count * scope.plan[element.buffer].dtype.size()).sum::<usize>();
            for &output in &self.outputs {
                let start = scope.pointer(element, &first.with(line.var, output).at);
                (0..bytes as i64).step_by(LINE as usize).for_each(|at| start.offset(at, Kind::I8).prefetch(Cache::L1));
            }
        }
    }

    fn finish(&self, site: &Site, sums: &[Cell<'f>]) {
        let Lines { scope, line, column, .. } = *self.lines;
        let (f, stride) = (scope.f, self.vectors.len());
        let finish_output = |at: Dim, sum: &dyn Fn(usize) -> Value<'f>| {
            let site = site.with(line.var, at);
            let sites: Vec<Site> = self.vectors.iter().map(|lanes| site.with(column, lanes.var)).collect();
            let values = sites.iter().zip(&self.vectors).enumerate();
            let values = values.map(|(number, (site, &lanes))| {
                (site.clone(), lanes, scope.evaluate(site, &site.stage.value, Some(lanes), Some(sum(number))))
            });
            values.collect::<Vec<_>>()
        };
        let store = |values: Vec<(Site, Lanes<'f>, Value<'f>)>| {
            values.into_iter().for_each(|(site, lanes, value)| scope.store(&site, Some(lanes), value));
        };
        let work: f64 = site.stage.value.steps().iter().map(|(step, _)| step_cost(step)).sum();
        if self.count.is_none() && work <= MAX_UNROLLED_WORK {
            // With all loads ahead of the stores, LLVM can share them.
            let outputs = self.outputs.iter().zip(sums.chunks(stride));
            return store(outputs.flat_map(|(&at, sums)| finish_output(at, &|number| sums[number].get())).collect());
        }
        let (lanes, kind) = (scope.target.lanes, sums[0].get().kind());
        let room = f.stack(kind.times(lanes), sums.len());
        let place = |start: Value<'f>, number: usize| start.offset((number * lanes) as i64, kind);
        sums.iter().enumerate().for_each(|(number, sum)| place(room, number).store(sum.get()));
        f.for_range(0, self.count.unwrap_or(f.int(self.outputs.len() as i64)), |output| {
            let sums = room.offset(output * (stride * lanes) as i64, kind);
            let at = scope.bind(scope.value(self.outputs[0]) + output, line.extent);
            store(finish_output(at, &|number| place(sums, number).load(kind.times(self.vectors[number].count))));
        });
    }
}

fn summed<'a>(site: &Site<'a>) -> impl Iterator<Item = Axis> + 'a {
    site.stage.extents.iter().zip(site.stage.shape.len()..).map(|(&extent, var)| Axis { var, extent })
}
