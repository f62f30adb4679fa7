//! Products whose terms are taken a 32-bit *word* at a time: four bytes, or two bf16 values.
//!
//! A panel then holds words where it would hold f32 values, so the register tile serves them too. The terms are
//! numbered through all the summed variables, and zeros fill the last word.

use wootz_graph::index::{axes, unflatten, volume};
use wootz_graph::{Binary, DType, Dim, Formula, Scalar, Step};

use super::product::{panel_shape, panel_source, shared_panel_shape};
use super::winograd::slides_along;
use super::{BufferId, Core, Place, Plan, Product, Slide, Stage, Transform, Winograd, read_or_zero, typical};
use crate::loops::Dot;
use crate::weight::Walk;
use crate::{Options, Target};

/// With fewer channels or filters, Winograd's transforms cost more than they save.
const MIN_CHANNELS: i64 = 32;
/// Transforming the filters takes as long as multiplying them by this many rows.
const FILTER_ROWS: i64 = 3;

/// What a product's words hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Words {
    Bytes(Bytes),
    /// The leading halves of f32 operands, rounded.
    Bf16,
}

/// What is known of a product of bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes {
    pub is_signed: [bool; 2],
    /// Whether no two neighbouring products can add up to more than an i16 holds.
    pub is_tame: bool,
    /// No sum's magnitude is greater.
    pub reach: i64,
}

impl Words {
    /// The words of `product`, if it has any. `walk` is present if its right operand is a weight.
    pub(super) fn of(
        plan: &Plan,
        stage: &Stage,
        product: &Product,
        walk: Option<&Walk>,
        options: &Options,
    ) -> Option<Words> {
        let [lhs, rhs] = [&product.lhs, &product.rhs].map(|operand| &plan[operand.buffer]);
        let weight = if let Place::Weight(weight) = &rhs.place { walk.map(|walk| (weight, walk)) } else { None };
        if !matches!(lhs.dtype, DType::I8 | DType::U8) {
            // Larger filters gain more from Winograd's transforms in f32.
            let is_pointwise = stage.extents.iter().filter(|&&extent| extent != Dim::ONE).count() == 1;
            let is_lowered = options.bf16 && is_pointwise && lhs.dtype == DType::F32;
            return weight.filter(|_| is_lowered).map(|_| Words::Bf16);
        }
        let (is_tame, reach) = weight.map_or((false, i64::MAX), |(weight, walk)| weight.survey_bytes(walk));
        Some(Words::Bytes(Bytes { is_signed: [lhs, rhs].map(|buffer| buffer.dtype.is_signed()), is_tame, reach }))
    }

    /// The terms in one word.
    pub fn terms(self) -> i64 {
        if self == Words::Bf16 { 2 } else { 4 }
    }

    /// The words in each sum of `stage`.
    pub fn count(self, stage: &Stage) -> Dim {
        volume(&stage.extents).ceil_div(self.terms())
    }

    /// The fastest of the target's instructions that can give exact sums. For `Dot::Halves`, bytes are widened first,
    /// and for `Dot::SignedBytes`, 128 is taken from the left ones.
    pub fn dot(self, target: &Target) -> Dot {
        let Words::Bytes(Bytes { is_signed, .. }) = self else { return Dot::Bf16 };
        match is_signed {
            [false, true] if target.dots.contains(&Dot::Bytes) => Dot::Bytes,
            [false, true] if target.dots.contains(&Dot::TameBytes) => Dot::TameBytes,
            [false, true] if target.dots.contains(&Dot::SignedBytes) => Dot::SignedBytes,
            _ => Dot::Halves,
        }
    }

    /// Makes the panels of `product`, with a stage that packs them unless they are a weight's.
    pub(super) fn pack(self, plan: &mut Plan, stage: &Stage, product: &Product, walk: Option<Walk>) -> BufferId {
        let shape = if walk.is_some() { panel_shape } else { shared_panel_shape }(stage, product, &[self.count(stage)]);
        let buffer = super::product::add_panels(plan, product.batch.len(), &shape);
        plan[buffer].dtype = DType::U32;
        match (walk, &plan[product.rhs.buffer].place) {
            (Some(walk), Place::Weight(weight)) => plan[buffer].place = Place::Weight(weight.in_words(walk)),
            _ => {
                let packing = packing(plan, stage, product, buffer);
                plan.stages.push(packing);
            }
        }
        buffer
    }
}

/// A stage that gathers the bytes of the right operand into the words of `panels`.
fn packing(plan: &mut Plan, stage: &Stage, product: &Product, panels: BufferId) -> Stage {
    let (shape, terms) = (plan[panels].shape.clone(), volume(&stage.extents));
    let (mut value, mut loads, stored) = (Formula::default(), vec![], plan[product.rhs.buffer].dtype);
    let mut word = value.push(Step::Const(Scalar::from_i128(DType::U32, 0)), DType::U32);
    for part in 0..4 {
        let term = axes(&shape)[shape.len() - 2] * 4 + part;
        let mut source = panel_source(plan, stage, product, &shape, &unflatten(term, &stage.extents));
        source.guards.extend((!term.provably_within(terms)).then_some((term, terms)));
        loads.push(source);
        let code = value.push(read_or_zero(loads.len() - 1, stored), stored);
        let byte = value.push(Step::Cast(code), DType::U8);
        let byte = value.push(Step::Cast(byte), DType::U32);
        let place = value.push(Step::Const(Scalar::from_i128(DType::U32, 1 << (8 * part))), DType::U32);
        let placed = value.push(Step::Binary(Binary::Mul, byte, place), DType::U32);
        word = value.push(Step::Binary(Binary::Or, word, placed), DType::U32);
    }
    let copy = Stage::copy(plan, &stage.origin, loads[0].clone(), panels);
    Stage { value, loads, ..copy }
}

/// Gives convolutions of bytes Winograd's transforms in integers, on a target that would multiply 16 bits at a time.
/// The sums stay exact, and the filters are transformed as they are read, so no result or weight depends on it.
pub(super) fn choose_transforms(plan: &mut Plan, target: &Target) {
    for number in 0..plan.stages.len() {
        let winograd = transforms(plan, &plan.stages[number], target);
        if let (Some(winograd), Core::Product(product)) = (winograd, &mut plan.stages[number].core) {
            product.winograd = Some(winograd);
        }
    }
}

fn transforms(plan: &Plan, stage: &Stage, target: &Target) -> Option<Winograd> {
    let product = stage.product()?;
    let words @ Words::Bytes(bytes) = product.words? else { return None };
    let (extents, lhs) = (stage.var_extents(), &product.lhs);
    let channel = extents.len() - 1;
    let channels = extents[channel].as_fixed().filter(|&channels| channels >= MIN_CHANNELS && channels % 4 == 0)?;
    let is_run = plan.address(lhs).stride(channel) == Some(Dim::ONE)
        && !lhs.guards.iter().any(|(position, _)| position.has_var(channel));
    let takes_bytes = matches!(words.dot(target), Dot::Bytes | Dot::SignedBytes);
    if !is_run || takes_bytes || typical(stage.shape[product.column]) < MIN_CHANNELS {
        return None;
    }
    let mut all: Vec<Vec<Slide>> = vec![vec![]];
    for tap in (stage.shape.len()..channel).filter(|&tap| extents[tap] != Dim::ONE) {
        let taps = extents[tap].as_fixed()? as usize;
        let (var, [1, spacing]) = slides_along(plan, product, tap)? else { return None };
        let slides = Transform::all_whole(taps).map(|transform| Slide { tap, var, spacing, transform });
        let free = || all.iter().filter(|others| others.iter().all(|other| other.var != var));
        all = slides
            .flat_map(|slide| free().map(move |others| [&others[..], std::slice::from_ref(&slide)].concat()))
            .collect();
    }
    let all = all.into_iter().map(|slides| Winograd { slides, slice: channels, prologue: None });
    let cost = |slides: &[Slide], products: i64| {
        let along = |&var: &usize| match slides.iter().find(|slide| slide.var == var) {
            Some(slide) => typical(slide.squares(stage.shape[var])) as f64,
            None if var == 0 => stage.shape[0].as_fixed().unwrap_or(1) as f64,
            None => typical(stage.shape[var]) as f64,
        };
        (product.rows.iter().map(along).product::<f64>() + FILTER_ROWS as f64) * products as f64
    };
    let costs =
        all.filter(|winograd| fits(winograd, bytes)).map(|w| (cost(&w.slides, w.volume(Transform::points) as i64), w));
    let (least, best) = costs.min_by(|a, b| a.0.total_cmp(&b.0))?;
    (least < 0.75 * cost(&[], best.volume(Transform::taps) as i64)).then_some(best)
}

/// Whether the points of inputs and filters fit an i16, and the outputs an i32 before they are divided.
fn fits(winograd: &Winograd, bytes: Bytes) -> bool {
    let gain = |matrix: fn(&Transform) -> &Vec<Vec<f64>>| -> f64 {
        let greatest =
            |rows: &Vec<Vec<f64>>| rows.iter().map(|row| row.iter().map(|x| x.abs()).sum()).fold(0.0, f64::max);
        winograd.slides.iter().map(|slide| greatest(matrix(&slide.transform))).product()
    };
    gain(|t| &t.input).max(gain(|t| &t.filter)) * 255.0 <= i16::MAX.into()
        && bytes.reach <= i64::from(i32::MAX) >> winograd.volume(Transform::divisor).trailing_zeros()
}
