//! Lets the layers around a depthwise convolution share a loop over *bands* of an image's lines.
//!
//! The layer before it computes the lines that a band of outputs reads, and so computes those at the band's edges
//! twice. That costs less than sending its result, the largest in such networks, through memory.

use wootz_graph::Dim;
use wootz_graph::index::volume;

use super::{Core, Element, Plan, Stage, Window, typical};
use crate::Target;

/// A product with more terms is too dear to compute in part again.
const MAX_REPEATED_TERMS: i64 = 128;

/// The lines of an image that lines of a window's result read: `span` of them, from `step * line + before` on.
#[derive(Clone, Copy)]
pub struct Halo {
    step: i64,
    before: i64,
    span: i64,
}

impl Halo {
    /// The halo of `window` along `axis` of its input, which `producer` writes, if `var` alone moves it.
    pub(super) fn of(producer: &Stage, stage: &Stage, input: &Element, axis: usize, var: usize) -> Option<Halo> {
        let (position, extents) = (input.index[axis], stage.var_extents());
        let step_of = |var: usize| position.stride(var)?.as_fixed().filter(|step| (1..1 << 16).contains(step));
        let taps = position.vars().iter().map(|&tap| tap as usize).filter(|&tap| tap != var);
        let reach =
            |tap: usize| (tap >= stage.shape.len()).then_some(step_of(tap)?.checked_mul(extents[tap].as_fixed()? - 1)?);
        let span = taps.map(reach).try_fold(1i64, |span, reach| span.checked_add(reach?))?;
        let before = position.substitute(&vec![Dim::ZERO; extents.len()]).as_fixed()?;
        let is_cheap = volume(&producer.extents).provably_le(MAX_REPEATED_TERMS.into());
        (is_cheap && (1..=7).contains(&span)).then_some(Halo { step: step_of(var)?, before, span })
    }

    /// The first line that a band reads, which may lie in the padding.
    pub(super) fn start(self, band_start: Dim) -> Dim {
        band_start * self.step + self.before
    }

    /// How many lines a band of `lines` reads.
    pub(super) fn lines(self, lines: Dim) -> Dim {
        (lines - 1) * self.step + self.span
    }

    pub(super) fn step(self) -> i64 {
        self.step
    }
}

/// The variables that bands could bind, if `stage` is a window or a direct product on images well beyond the cache.
pub(super) fn vars(plan: &Plan, stage: &Stage, target: &Target) -> Option<Vec<usize>> {
    let (input, column) = match &stage.core {
        Core::Product(product) if product.is_direct && product.batch.is_empty() => (&product.lhs, product.column),
        _ => Window::of(plan, stage).map(|window| (window.input, window.column))?,
    };
    let image_bytes =
        |element: &Element| typical(volume(plan[element.buffer].shape.get(1..).unwrap_or_default())).saturating_mul(4);
    let is_large = image_bytes(input).max(image_bytes(&stage.store)) > 2 * target.l2_bytes as i64;
    let mut vars: Vec<usize> =
        (0..stage.shape.len()).filter(|&var| var != column && stage.shape[var] != Dim::ONE).collect();
    // A line stays whole, since its outputs share their loads.
    vars.pop();
    Some(if is_large && vars.iter().any(|&var| var != 0) { vars } else { vec![] })
}
