//! Matrices of weights that are stored as small integers, with a scale and a zero point for each block of terms.
//!
//! A panel of [`PANEL`] columns is a list of blocks. A block has a line of scales, perhaps a line of zero points, and
//! then its codes. Bytes are signed, and lie term after term. Narrower codes are unsigned, and each column has a 32-bit
//! word of them for several terms, so that one mask takes out a vector of them. A word's highest bit is inverted, which
//! makes its last code signed. No part depends on the vector width.

mod lookup;

pub use lookup::Lookup;

use std::io::{self, Write};

use wootz_graph::{DType, Tensor};

use crate::floats::{narrowest, push_as};
use crate::plan::PANEL;

/// Blocks are multiples of this many terms, which fill whole words and whole vectors.
pub const GROUP: usize = 16;
/// Longer sums of raw codes would lose more to rounding when the zero point's share is taken off.
const MAX_BLOCK: usize = 128;

/// How a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coding {
    /// In a code: 2, 4 or 8.
    pub bits: usize,
    /// Terms in a block. The last is filled with codes that are never used.
    pub block: usize,
    pub scales: DType,
    pub zeros: Zeros,
}

/// The stored codes that stand for zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zeros {
    Shared(f32),
    /// Each block has a line of them, of this type.
    Own(DType),
}

impl Coding {
    /// Where a block's line of zero points starts, in bytes.
    pub fn zeros_offset(self) -> usize {
        PANEL * self.scales.size()
    }

    /// Where a block's codes start.
    pub fn codes_offset(self) -> usize {
        self.zeros_offset() + if let Zeros::Own(dtype) = self.zeros { PANEL * dtype.size() } else { 0 }
    }

    /// The bytes that the codes of `terms` take in a panel.
    pub fn code_bytes(self, terms: usize) -> usize {
        terms * PANEL * self.bits / 8
    }

    pub fn block_bytes(self) -> usize {
        self.codes_offset() + self.code_bytes(self.block)
    }

    /// Terms in one word.
    pub fn word_terms(self) -> usize {
        32 / self.bits
    }
}

/// The weights `(code - zero) * scale`, as the model has them.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub terms: usize,
    pub columns: usize,
    pub codes: Lookup,
    pub zeros: Lookup,
    pub scales: Lookup,
}

impl Source {
    /// The weights as f32, a line of columns for each term.
    pub fn decoded(&self) -> Tensor {
        let mut bytes = Vec::with_capacity(self.terms * self.columns * 4);
        for (term, column) in (0..self.terms).flat_map(|term| (0..self.columns).map(move |column| (term, column))) {
            let [code, zero, scale] = [&self.codes, &self.zeros, &self.scales].map(|part| part.number(term, column));
            bytes.extend(((code - zero) * scale).to_le_bytes());
        }
        Tensor::new(DType::F32, vec![self.terms, self.columns], bytes).expect("each weight is there")
    }

    /// What is added to a code to make it unsigned, or signed if it is a byte.
    fn bias(&self) -> i32 {
        match (self.codes.bits(), self.codes.is_signed()) {
            (8, false) => -128,
            (bits @ ..8, true) => 1 << (bits - 1),
            _ => 0,
        }
    }
}

/// One block of one column.
struct Block<'a> {
    /// As stored, but for being unpacked.
    codes: &'a [i8],
    zero: f32,
    scale: f32,
}

/// Sources side by side, and the way that they are stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    sources: Vec<Source>,
    pub coding: Coding,
}

impl Matrix {
    /// `sources` have equal numbers of terms. Gives nothing unless their scales are finite and serve blocks of terms.
    pub fn new(sources: Vec<Source>) -> Option<Matrix> {
        let (terms, bits) = (sources[0].terms, sources[0].codes.bits());
        let serves = |&block: &usize| {
            sources.iter().all(|source| source.zeros.is_level_over(block) && source.scales.is_level_over(block))
        };
        let blocks = (GROUP..=MAX_BLOCK).step_by(GROUP).filter(serves);
        let block = blocks.min_by_key(|&block| terms.div_ceil(block) * (block * bits + 32))?;

        let (mut zeros, mut scales) = (Vec::new(), Vec::new());
        for source in &sources {
            for (column, term) in (0..source.columns).flat_map(|at| (0..terms).step_by(block).map(move |t| (at, t))) {
                zeros.push(source.zeros.number(term, column) + source.bias() as f32);
                scales.push(source.scales.number(term, column));
            }
        }
        let is_finite = zeros.iter().chain(&scales).all(|number| number.is_finite());
        let zeros = match zeros.iter().all(|&zero| zero == zeros[0]) {
            true => Zeros::Shared(*zeros.first()?),
            false => Zeros::Own(narrowest(zeros.iter().copied())),
        };
        let coding = Coding { bits, block, scales: narrowest(scales.iter().copied()), zeros };
        (is_finite && sources.iter().all(|source| source.codes.bits() == bits)).then_some(Matrix { sources, coding })
    }

    /// `matrices` side by side, if they can be stored in one way.
    pub fn joined(matrices: &[&Matrix]) -> Option<Matrix> {
        Matrix::new(matrices.iter().flat_map(|matrix| matrix.sources.iter().cloned()).collect())
    }

    pub fn terms(&self) -> usize {
        self.sources[0].terms
    }

    pub fn columns(&self) -> usize {
        self.sources.iter().map(|source| source.columns).sum()
    }

    /// The tensor that holds the first columns' codes.
    pub fn tensor(&self) -> &Tensor {
        self.sources[0].codes.tensor()
    }

    pub fn panel_bytes(&self) -> usize {
        self.terms().div_ceil(self.coding.block) * self.coding.block_bytes()
    }

    /// Visits the blocks in stored order: a panel's worth at a time, with its first term and first column.
    fn for_blocks<E>(&self, mut visit: impl FnMut(usize, usize, &[Block]) -> Result<(), E>) -> Result<(), E> {
        let own = self.sources.iter().flat_map(|source| (0..source.columns).map(move |column| (source, column)));
        let (columns, size) = (own.collect::<Vec<_>>(), self.coding.block);
        let mut codes = vec![0; PANEL * size];
        for (number, panel) in columns.chunks(PANEL).enumerate() {
            for first in (0..self.terms()).step_by(size) {
                let count = size.min(self.terms() - first);
                let blocks = panel.iter().zip(codes.chunks_mut(size)).map(|(&(source, column), codes)| {
                    source.codes.read_codes(first, column, source.bias(), &mut codes[..count]);
                    let zero = source.zeros.number(first, column) + source.bias() as f32;
                    Block { codes: &codes[..count], zero, scale: source.scales.number(first, column) }
                });
                visit(first, number * PANEL, &blocks.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    /// The sum of the squares of each term's weights and of each column's, and the share of the weights that are zero.
    pub fn statistics(&self) -> ([Vec<f32>; 2], f64) {
        let (mut terms, mut columns, mut zeros) = (vec![0.0; self.terms()], vec![0.0; self.columns()], 0);
        let Ok(()) = self.for_blocks::<std::convert::Infallible>(|term, column, blocks| {
            for (block, column) in blocks.iter().zip(&mut columns[column..]) {
                let mut total = 0.0;
                for (&code, term) in block.codes.iter().zip(&mut terms[term..]) {
                    let weight = (f32::from(code) - block.zero) * block.scale;
                    (*term, total) = (*term + weight * weight, total + weight * weight);
                    zeros += usize::from(weight == 0.0);
                }
                *column += total;
            }
            Ok(())
        });
        ([terms, columns], zeros as f64 / (self.terms() * self.columns()) as f64)
    }

    /// Writes all the panels.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (coding, mut bytes) = (self.coding, Vec::new());
        self.for_blocks(|term, _, blocks| {
            let start = bytes.len();
            let line = |part: fn(&Block) -> f32| (0..PANEL).map(move |lane| blocks.get(lane).map_or(0.0, part));
            push_as(coding.scales, line(|block| block.scale), &mut bytes);
            if let Zeros::Own(dtype) = coding.zeros {
                push_as(dtype, line(|block| block.zero), &mut bytes);
            }
            bytes.resize(start + coding.block_bytes(), 0);
            let codes = &mut bytes[start + coding.codes_offset()..];
            for (lane, block) in blocks.iter().enumerate() {
                if coding.bits == 8 {
                    codes.chunks_mut(PANEL).zip(block.codes).for_each(|(line, &code)| line[lane] = code as u8);
                    continue;
                }
                for (line, own) in codes.chunks_mut(4 * PANEL).zip(block.codes.chunks(coding.word_terms())) {
                    let word = own.iter().rev().fold(0, |word, &code| word << coding.bits | code as u32);
                    line.as_chunks_mut().0[lane] = (word ^ 1 << 31).to_le_bytes();
                }
            }
            if term + coding.block >= self.terms() {
                out.write_all(&bytes)?;
                bytes.clear();
            }
            Ok(())
        })
    }
}
