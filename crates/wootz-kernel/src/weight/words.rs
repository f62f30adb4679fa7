//! Weights as panels of words: four bytes, or two floats rounded to bf16.

use std::io::{self, Write};

use wootz_graph::{DType, Scalar};

use super::{Layout, Walk, Weight, count, offsets, spaced};
use crate::floats::float_at;
use crate::plan::PANEL;

impl Weight {
    pub(crate) fn in_words(&self, walk: Walk) -> Weight {
        Weight { layout: Layout::Words(walk), ..self.clone() }
    }

    /// For the products of these bytes with any others: whether each pair's sum fits an i16, and the greatest whole sum.
    pub(crate) fn survey_bytes(&self, walk: &Walk) -> (bool, i64) {
        let (bytes, is_signed) = (self.tensor.bytes(), self.tensor.dtype().is_signed());
        let (terms, mut is_tame, mut reach) = (offsets(&walk.terms).collect::<Vec<_>>(), true, 0);
        for start in offsets(&[&walk.batch[..], &[walk.columns]].concat()) {
            let (mut positive, mut negative) = (0, 0);
            for pair in terms.chunks(2) {
                let before = (positive, negative);
                for term in pair {
                    let byte = bytes[(walk.start + start + term) as usize];
                    let value = if is_signed { i64::from(byte as i8) } else { byte.into() };
                    (positive, negative) = (positive + value.max(0), negative - value.min(0));
                }
                is_tame &= (positive - before.0).max(negative - before.1) * 255 <= i16::MAX.into();
            }
            reach = reach.max(positive.max(negative) * 256);
        }
        (is_tame, reach)
    }

    /// The terms in one word.
    fn word_terms(&self) -> usize {
        if self.tensor.dtype().is_float() { 2 } else { 4 }
    }

    /// The lines of one panel.
    pub(super) fn word_lines(&self, walk: &Walk) -> usize {
        spaced(count(&walk.terms).div_ceil(self.word_terms()))
    }

    pub(super) fn write_words(&self, walk: &Walk, out: &mut dyn Write) -> io::Result<()> {
        let (bytes, terms, per_word) =
            (self.tensor.bytes(), offsets(&walk.terms).collect::<Vec<_>>(), self.word_terms());
        let code = |at: usize| match per_word {
            2 => Scalar::from_f64(DType::BF16, float_at(self.tensor.dtype(), bytes, at).into()).bits() as u32,
            _ => bytes[at].into(),
        };
        let (columns, stride) = walk.columns;
        for batch in offsets(&walk.batch) {
            for first in (0..columns).step_by(PANEL) {
                let mut panel = vec![[[0; 4]; PANEL]; self.word_lines(walk)];
                for (line, terms) in panel.iter_mut().zip(terms.chunks(per_word)) {
                    for (word, column) in line.iter_mut().zip(first..columns) {
                        let start = walk.start + batch + column as isize * stride;
                        let codes = terms.iter().rev().map(|term| code((start + term) as usize));
                        *word = codes.fold(0, |word, code| word << (32 / per_word) | code).to_le_bytes();
                    }
                }
                out.write_all(panel.as_flattened().as_flattened())?;
            }
        }
        Ok(())
    }
}
