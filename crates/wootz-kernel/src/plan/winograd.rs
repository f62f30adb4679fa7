//! Decides which convolutions use Winograd's minimal filtering, and with which transform along each axis.
//!
//! Larger transforms need fewer products but larger weights, so all layers draw on one budget of bytes.
//! The choice does not depend on the CPU, so that every target has the same weights.

use std::collections::{BinaryHeap, HashSet};

use wootz_graph::{Dim, Formula};

use super::product::add_panels;
use super::{Core, PANEL, Place, Plan, Product, Stage, Transform, typical, typical_stride};

/// How many times as large as its model a library may become.
const MAX_GROWTH: f64 = 2.5;
/// Bytes of that to leave for code.
const CODE_BYTES: f64 = 1.5e6;
/// Bytes that even the smallest model may grow by.
const FREE_BYTES: f64 = 4e6;
/// Multiply-adds that a byte must save, as it also takes time to compile and to load.
const MIN_SAVING: f64 = 0.1;
/// See [`Transform::error`]. This keeps a layer's error below 1e-5.
const MAX_ERROR: f64 = 26.0;
/// A layer is *early* if this many times its own work follows. Later layers can magnify its errors a hundredfold,
/// and care costs little there.
const EARLY: f64 = 32.0;
/// The share of all later work at which the square of a layer's error is charged, and the same for an early layer.
const ERROR_PRICES: [f64; 2] = [4e-6, 2e-5];
/// The most channels that a layer sums at a time, and the same for an early layer. Short sums round less.
const SLICES: [i64; 2] = [1024, 128];
/// Bounds the code of a transform, which is unrolled.
const MAX_POINTS: usize = 81;
/// Rows that a weight must serve for its products to hide the time of fetching it.
const ROWS_PER_FETCH: f64 = 12.0;
/// The multiply-adds that take as long as storing a point and loading it again.
const TRIP_COST: f64 = 6.0;

/// How a convolution is transformed. Its outputs are taken in *squares*, with a few along each axis.
#[derive(Clone)]
pub struct Winograd {
    pub slides: Vec<Slide>,
    /// The most channels that are summed at a time.
    pub slice: i64,
    /// What the input transform applies to each element that it reads, as `Step::Operand`.
    pub prologue: Option<Formula>,
}

/// One axis of a filter.
#[derive(Clone)]
pub struct Slide {
    /// The summed variable that numbers the taps.
    pub tap: usize,
    /// The result variable that moves along the input as the tap does.
    pub var: usize,
    /// The distance between a square's outputs. The squares of a dilated filter are interleaved.
    pub spacing: i64,
    pub transform: Transform,
}

impl Slide {
    /// The number of squares that cover `extent` outputs.
    pub fn squares(&self, extent: Dim) -> Dim {
        let period = self.transform.outputs() as i64 * self.spacing;
        match self.spacing {
            1 => extent.ceil_div(period),
            _ => extent.floor_div(period) * self.spacing + extent.modulo(period).min(self.spacing),
        }
    }
}

impl Winograd {
    /// The product over the axes of a transform's `size`.
    pub fn volume(&self, size: fn(&Transform) -> usize) -> usize {
        self.slides.iter().map(|slide| size(&slide.transform)).product()
    }

    fn error(&self) -> f64 {
        self.slides.iter().map(|slide| slide.transform.error()).product()
    }
}

/// One way to compute a layer.
struct Candidate {
    winograd: Option<Winograd>,
    /// In multiply-adds, with the charge for its error.
    cost: f64,
    /// The bytes that it adds to the weights.
    growth: f64,
}

/// Transforms the convolutions that gain most, until the budget is spent.
pub(super) fn choose(plan: &mut Plan) {
    let (mut layers, mut later_work) = (Vec::new(), 0.0);
    for (number, stage) in plan.stages.iter().enumerate().rev() {
        let Some(product) = stage.product() else { continue };
        let Some(layer) = Layer::new(stage, product) else { continue };
        layers.extend(candidates(plan, stage, &layer, later_work).map(|all| (number, all)));
        later_work += layer.cost(&[], layer.taps, 0.0);
    }
    if layers.is_empty() {
        return;
    }
    let all: Vec<&[Candidate]> = layers.iter().map(|(_, all)| &all[..]).collect();
    for ((number, all), best) in layers.iter().zip(best_within(budget(plan), &all)) {
        if let Some(winograd) = &all[best].winograd {
            transform(plan, *number, winograd.clone());
        }
    }
}

/// A candidate for each layer, starting from its first. Each step makes the change that saves most for each byte that it adds.
fn best_within(mut budget: f64, layers: &[&[Candidate]]) -> Vec<usize> {
    let change = |at: usize, old: usize, new: usize| {
        let [old, new] = [old, new].map(|number| &layers[at][number]);
        (old.cost - new.cost, new.growth - old.growth)
    };
    // Positive floats are ordered as their bits are.
    let changes = |at: usize, old: usize| {
        (0..layers[at].len()).filter_map(move |new| {
            let (saved, added) = change(at, old, new);
            (saved > MIN_SAVING * added.max(0.0)).then(|| ((saved / added.max(1.0)).to_bits(), at, new, old))
        })
    };
    let (mut chosen, mut too_large) = (vec![0; layers.len()], Vec::new());
    let mut open: BinaryHeap<_> = (0..layers.len()).flat_map(|at| changes(at, 0)).collect();
    while let Some(best @ (_, at, new, old)) = open.pop() {
        let (_, added) = change(at, old, new);
        if chosen[at] == old && added > budget {
            too_large.push(best);
        } else if chosen[at] == old {
            (chosen[at], budget) = (new, budget - added);
            open.extend(changes(at, new));
            if added < 0.0 {
                open.extend(too_large.drain(..));
            }
        }
    }
    chosen
}

/// The bytes that transforms may add to the weights.
fn budget(plan: &Plan) -> f64 {
    let buffers: HashSet<_> = plan.stages.iter().flat_map(Stage::reads).map(|element| element.buffer).collect();
    let (mut sources, mut model, mut stored) = (HashSet::new(), 0, 0);
    for buffer in buffers {
        if let Place::Weight(weight) = &plan[buffer].place {
            stored += weight.stored_bytes();
            model += if sources.insert(weight.source()) { weight.least_bytes() } else { 0 };
        }
    }
    (model as f64 * MAX_GROWTH - CODE_BYTES - stored as f64).max(FREE_BYTES)
}

fn transform(plan: &mut Plan, number: usize, winograd: Winograd) {
    let stage = &plan.stages[number];
    let product = stage.product().expect("only products have candidates");
    let (panels, batch) = (&plan[product.rhs.buffer], product.batch.len());
    let Place::Weight(weight) = &panels.place else { unreachable!("the filters are constant") };
    let weight = weight.transformed(winograd.slides.iter().map(|slide| slide.transform.clone()).collect());
    let terms = stage.extents[stage.extents.len() - 1] * winograd.volume(Transform::points) as i64;
    let shape = [&panels.shape[..=batch], &[terms, Dim::fixed(PANEL as i64)]].concat();
    let buffer = add_panels(plan, batch, &shape);
    plan[buffer].place = Place::Weight(weight);
    if let Core::Product(product) = &mut plan.stages[number].core {
        product.rhs.index.resize(shape.len(), Dim::ZERO);
        (product.rhs.buffer, product.winograd, product.column_squares) = (buffer, Some(winograd), None);
        product.is_direct = false;
    }
}

/// The ways to compute `stage`, the direct sum first, if it is a convolution with constant filters.
fn candidates(plan: &Plan, stage: &Stage, layer: &Layer, later_work: f64) -> Option<Vec<Candidate>> {
    let product = stage.product()?;
    let Place::Weight(weight) = &plan[product.rhs.buffer].place else { return None };
    let (extents, lhs) = (stage.var_extents(), &product.lhs);
    let channel = extents.len().checked_sub(1).filter(|&var| var > stage.shape.len())?;
    let is_run = plan.address(lhs).stride(channel) == Some(Dim::ONE)
        && !lhs.guards.iter().any(|(position, _)| position.has_var(channel));
    if !is_run || weight.walk().is_none() || extents[channel].as_fixed()? < PANEL as i64 {
        return None;
    }
    plan.is_finite(&product.rhs).then_some(())?;
    let direct = Candidate { winograd: None, cost: layer.cost(&[], layer.taps, 0.0), growth: 0.0 };
    let care = usize::from(later_work >= EARLY * direct.cost);
    let (slice, error_price) = (SLICES[care], later_work * ERROR_PRICES[care]);
    let mut all = vec![Winograd { slides: vec![], slice, prologue: None }];
    for tap in (stage.shape.len()..channel).filter(|&tap| extents[tap] != Dim::ONE) {
        let taps = extents[tap].as_fixed().filter(|&taps| taps <= MAX_POINTS as i64)? as usize;
        let (var, [stride, dilation]) = slides_along(plan, product, tap)?;
        let mut longer = Vec::new();
        for transform in Transform::all(taps, stride as usize) {
            let slide = Slide { tap, var, spacing: if transform.outputs() > 1 { dilation } else { 1 }, transform };
            let slides = all.iter().map(|winograd| [&winograd.slides[..], std::slice::from_ref(&slide)].concat());
            longer.extend(slides.map(|slides| Winograd { slides, slice, prologue: None }).filter(is_allowed));
        }
        all = longer;
    }
    let candidate = |winograd: Winograd| {
        let points = winograd.volume(Transform::points) as f64;
        let cost = layer.cost(&winograd.slides, points, layer.transform_cost(&winograd))
            + error_price * (winograd.error().powi(2) - 1.0);
        let growth = 4.0 * layer.weights * points - weight.stored_bytes() as f64;
        Candidate { winograd: Some(winograd), cost, growth }
    };
    all.retain(|winograd| winograd.volume(Transform::outputs) > 1);
    Some([direct].into_iter().chain(all.into_iter().map(candidate)).collect()).filter(|all: &Vec<_>| all.len() > 1)
}

fn is_allowed(winograd: &Winograd) -> bool {
    let vars: HashSet<usize> = winograd.slides.iter().map(|slide| slide.var).collect();
    vars.len() == winograd.slides.len()
        && winograd.volume(Transform::points).max(winograd.volume(Transform::inputs)) <= MAX_POINTS
        && winograd.error() <= MAX_ERROR
}

/// The row variable that moves the left operand as `tap` does, with the stride and the dilation in lowest terms.
pub(super) fn slides_along(plan: &Plan, product: &Product, tap: usize) -> Option<(usize, [i64; 2])> {
    const MAX_STRIDE: i64 = 4;
    const MAX_DILATION: u64 = 1 << 20;
    let address = plan.address(&product.lhs);
    let positions: Vec<Dim> = product.lhs.guards.iter().map(|&(position, _)| position).chain([address]).collect();
    let steps = |var: usize, stride: i64| {
        let ratio =
            typical_stride(address, tap).saturating_mul(stride as u64).checked_div(typical_stride(address, var));
        let dilation = ratio.filter(|ratio| (1..=MAX_DILATION).contains(ratio))? as i64;
        let agrees = |at: &Dim| at.stride(var).zip(at.stride(tap)).is_some_and(|(a, b)| a * dilation == b * stride);
        positions.iter().all(agrees).then_some((var, [stride, dilation]))
    };
    let all = product.rows.iter().flat_map(|&var| (1..=MAX_STRIDE).filter_map(move |stride| steps(var, stride)));
    all.min_by_key(|&(_, [stride, dilation])| stride * dilation)
}

/// The sizes that a convolution's cost depends on.
struct Layer {
    /// Each row variable and its extent.
    rows: Vec<(usize, Dim)>,
    taps: f64,
    /// The input and output channels of all groups.
    channels: [f64; 2],
    /// The weights of one tap.
    weights: f64,
}

impl Layer {
    fn new(stage: &Stage, product: &Product) -> Option<Layer> {
        let channels = *stage.extents.last()?;
        let size = |dim: Dim| typical(dim).max(1) as f64;
        let groups: f64 = product.batch.iter().map(|&var| size(stage.shape[var])).product();
        let padded = |dim: Dim| size(dim.ceil_div(PANEL as i64) * PANEL as i64) * groups;
        let columns = padded(stage.shape[product.column]);
        Some(Layer {
            rows: product.rows.iter().map(|&var| (var, stage.shape[var])).collect(),
            taps: size(stage.extents.iter().copied().product()) / size(channels),
            channels: [padded(channels), columns],
            weights: size(channels) * columns,
        })
    }

    /// The cost of taking one square to its points and back.
    fn transform_cost(&self, winograd: &Winograd) -> f64 {
        // The points of a pair share their products.
        let work = |matrix: &[Vec<f64>]| {
            matrix.iter().flatten().filter(|&&x| x != 0.0).count() as f64 / 2.0 / matrix.len() as f64
        };
        let transforms = || winograd.slides.iter().map(|slide| &slide.transform);
        let works = [transforms().map(|t| work(&t.input)).sum::<f64>(), transforms().map(|t| work(&t.output)).sum()];
        let per_point: f64 = works.iter().zip(self.channels).map(|(work, size)| (work + TRIP_COST) * size).sum();
        per_point * winograd.volume(Transform::points) as f64
    }

    /// The cost of one sample, with this many products and this much other work for each square.
    fn cost(&self, slides: &[Slide], products: f64, other: f64) -> f64 {
        let along = |&(var, extent): &(usize, Dim)| match slides.iter().find(|slide| slide.var == var) {
            _ if var == 0 && extent.as_fixed().is_none() => 1.0,
            Some(slide) if extent.as_fixed().is_some() => typical(slide.squares(extent)) as f64,
            Some(slide) => typical(extent) as f64 / slide.transform.outputs() as f64 + (slide.spacing - 1) as f64 / 2.0,
            None => typical(extent).max(0) as f64,
        };
        let squares: f64 = self.rows.iter().map(along).product();
        // A dynamic size may well be larger, and then each weight serves more rows.
        let scale = if self.rows.iter().all(|(_, extent)| extent.as_fixed().is_some()) { 1.0 } else { 4.0 };
        let rows = (squares.hypot(ROWS_PER_FETCH) + squares.hypot(ROWS_PER_FETCH / scale)) / 2.0;
        rows * products * self.weights + squares * other
    }
}
