//! Products with so little work for each output that the register tile's table, call and separate epilogue would show.
//!
//! The left operand is read where it is, in any layout, and the epilogue runs on the sums in their registers.

use wootz_graph::index::{flatten, volume};
use wootz_graph::{DType, Dim, Scalar};

use super::patch::{Lines, Patch};
use super::scope::{Lanes, Scope};
use super::{Share, Site};
use crate::loops::{Cache, Cell, Kind, Value};
use crate::plan::{Element, PANEL, Product};

/// Products that must be in flight to keep the arithmetic units busy.
const IN_FLIGHT: i64 = 9;
/// More outputs in a patch would add code, but save few loads.
const MAX_LENGTH: i64 = 14;
/// Wider patches leave too few registers for the epilogue.
const MAX_VECTORS: i64 = 4;

/// Writes the product, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, product: &Product) -> Dim {
    let lines = Lines::new(scope, site, &product.lhs, Some(&product.rhs), product.column);
    let lines = lines.expect("a direct product has rows, and a fixed number of columns");
    lines.emit(site, share, patch_shape(scope, &lines), &|site, patch| sum(scope, &lines, site, patch, product))
}

/// The outputs and the vectors in a patch that cover a line soonest.
fn patch_shape(scope: &Scope, lines: &Lines) -> [i64; 2] {
    let lanes = scope.target.lanes as i64;
    let (total, extent) = ((lines.columns + lanes - 1) / lanes, lines.line.extent.as_fixed());
    // The weights and one broadcast element need registers too.
    let shape =
        |vectors: i64| [lines.even_length(((scope.target.registers - 1) / vectors - 1).min(MAX_LENGTH)), vectors];
    let cost = |&[length, vectors]: &[i64; 2]| {
        let patch = |length: i64, vectors: i64| match length * vectors {
            0 => 0.0,
            products => products.max(IN_FLIGHT).max(length + vectors) as f64 + 0.25 * (length + vectors) as f64,
        };
        let piece = |length| (total / vectors) as f64 * patch(length, vectors) + patch(length, total % vectors);
        let extent = extent.unwrap_or(length).max(1);
        ((extent / length) as f64 * piece(length) + piece(extent % length)) / extent as f64
    };
    (1..=total.min(MAX_VECTORS)).map(shape).min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there is a column")
}

fn sum<'f>(
    scope: &Scope<'f>,
    lines: &Lines<'_, 'f>,
    site: &Site,
    patch: &Patch<'_, 'f>,
    product: &Product,
) -> Vec<Cell<'f>> {
    let (stage, panel) = (site.stage, PANEL as i64);
    let sums = patch.sums(scope.f.bits(Kind::F32.times(1), 0));
    let (panels, stride) = (scope.pointer(&product.rhs, &site.at), scope.value(product.panel_stride(scope.plan)));
    let start =
        |first: Value<'f>| panels.offset(first.over(panel) * stride + (first & (panel - 1)), Kind::F32).opaque();
    let starts: Vec<Value> = patch.vectors.iter().map(|lanes| start(lanes.first())).collect();
    // Where rows follow one another, each term fetches its share of the next patch's.
    let (line, length) = (lines.line.var, patch.outputs.len() as i64);
    let address = |site: &Site| scope.plan.address(&product.lhs).substitute(&site.at);
    let is_packed = scope.plan.address(&product.lhs).stride(line) == Some(volume(&stage.extents));
    let ahead = is_packed.then(|| scope.pointer(&product.lhs, &site.with(line, patch.outputs[0] + length).at));
    patch.prefetch_epilogue(site);

    let add_term = |site: &Site, inputs: &[Option<Element>]| {
        let term = flatten(&site.at[stage.shape.len()..], &stage.extents);
        let (moving, fixed) = (scope.value(term - term.constant_term()), term.constant_term());
        let weight = |(start, lanes): (&Value<'f>, &Lanes)| {
            start.offset(moving * panel, Kind::F32).offset(fixed * panel, Kind::F32).load(Kind::F32.times(lanes.count))
        };
        let weights: Vec<Value> = starts.iter().zip(&patch.vectors).map(weight).collect();
        ahead.inspect(|ahead| ahead.offset(moving * length, Kind::F32).prefetch(Cache::L1));
        // LLVM would otherwise keep what neighbouring taps share, for which there are no registers.
        let first = site.with(line, patch.outputs[0]);
        let origin = scope.pointer(&product.lhs, &first.at);
        let origin = if lines.taps() > 1 { origin.opaque() } else { origin };
        for ((&output, input), sums) in patch.outputs.iter().zip(inputs).zip(sums.chunks(weights.len())) {
            let (site, Some(input)) = (site.with(line, output), input) else { continue };
            let load = |origin: Value<'f>| match input.guards[..] {
                [] => origin.element(scope.value(address(&site) - address(&first)), Kind::F32),
                _ => scope.load(input, &site.at, None, Some(Scalar::from_i128(DType::F32, 0))),
            };
            let x = load(origin);
            for (sum, weight) in sums.iter().zip(&weights) {
                // A narrower vector gets a load of its own, as LLVM would make it from the other with a shuffle.
                let x = if weight.lanes() < weights[0].lanes() { load(origin.opaque()) } else { x };
                sum.set(weight.mul_add(x, sum.get()));
            }
        }
    };
    lines.for_terms(site, &|site| for_taps(scope, lines, site, patch, &add_term));
    sums
}

/// Runs `body` at each tap along the line, with what each output reads there unless that is padding.
fn for_taps<'f>(
    scope: &Scope<'f>,
    lines: &Lines<'_, 'f>,
    site: &Site,
    patch: &Patch<'_, 'f>,
    body: &dyn Fn(&Site, &[Option<Element>]),
) {
    let inputs = |tap: Dim| -> Vec<Option<Element>> {
        let site = patch.at_tap(site, tap);
        patch.outputs.iter().map(|&output| patch.input(&site.with(lines.line.var, output))).collect()
    };
    let known: Vec<_> = (0..lines.taps()).map(|tap| inputs(tap.into())).collect();
    let unrolled = |tap: i64| body(&patch.at_tap(site, tap.into()), &known[tap as usize]);
    if known.iter().flatten().flatten().any(|input| !input.guards.is_empty()) {
        return scope.repeat(lines.taps().into(), |tap| body(&patch.at_tap(site, tap), &inputs(tap)));
    }
    // With several vectors the taps are a loop: given them all at once, LLVM runs out of registers.
    let (edges, whole): (Vec<i64>, Vec<i64>) =
        (0..lines.taps()).partition(|&tap| known[tap as usize].iter().any(Option::is_none));
    if patch.vectors.len() == 1 {
        return (0..lines.taps()).for_each(unrolled);
    }
    scope.repeat(lines.taps().into(), |tap| {
        let inside = || body(&patch.at_tap(site, tap), &known[whole[0] as usize]);
        scope.value(tap).cases_or(&edges, &unrolled, (!whole.is_empty()).then_some(&inside));
    });
}
