//! Rounds the elements of an f32 weight to fewer bits. The result does not depend on the number of threads.

use half::{bf16, f16};
use rayon::prelude::*;

use crate::{DType, Tensor};

/// The number of 4-bit codes that share a scale.
pub(super) const BLOCK: usize = 32;
/// A magnitude from here on stands for infinity in a mask, and would leave no codes for the values beside it.
const MASK: f32 = 1e30;
/// Where a block's extreme element may lie among the codes, which run from -8 to 7. The first is exact for it.
const EXTREME_CODES: [f32; 7] = [-8.0, -8.8, -8.4, -7.6, -7.2, -6.8, 7.0];
/// From here down, an f16 has fewer than 5 significant bits.
const LEAST_F16_SCALE: f32 = 1e-6;

/// How one weight is rounded.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Scheme {
    /// To f16 or bf16.
    Float(DType),
    /// To -127..=127, with one scale for all positions along the axes `terms`.
    Int8 { terms: Vec<usize> },
    /// To -8..=7, with a scale for each [`BLOCK`] positions along `axis`. If they are `paired`, two neighbours along it
    /// share a u8, lowest first, each plus 8.
    Int4 { axis: usize, paired: bool },
}

/// Each element is its code, times its scale if there are any. Both have the weight's rank.
#[derive(Clone)]
pub(super) struct Rounded {
    pub codes: Tensor,
    pub scales: Option<Tensor>,
}

impl Scheme {
    /// `None` if the values do not fit.
    pub(super) fn round(&self, weight: &Tensor) -> Option<Rounded> {
        let (elements, shape) = (weight.bytes().as_chunks().0, weight.shape());
        // The bits of magnitudes are in the order of their values, with NaN last.
        let peak = f32::from_bits(elements.par_iter().map(|&x| u32::from_le_bytes(x) & !(1 << 31)).max()?);
        match *self {
            Scheme::Float(DType::F16) => (f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32())
                .contains(&peak)
                .then(|| floats(elements, shape, DType::F16, |x| f16::from_f32(x).to_le_bytes())),
            Scheme::Float(dtype) => (peak <= bf16::MAX.to_f32())
                .then(|| floats(elements, shape, dtype, |x| bf16::from_f32(x).to_le_bytes())),
            Scheme::Int8 { ref terms } => (peak < MASK).then(|| by_column(elements, shape, terms)),
            Scheme::Int4 { axis, paired } => (peak < MASK).then(|| {
                let Rounded { codes, scales } = by_block(elements, shape, axis);
                Rounded { codes: if paired { in_pairs(&codes, axis) } else { codes }, scales }
            }),
        }
    }
}

fn tensor(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Tensor {
    Tensor::new(dtype, shape.into(), bytes).expect("there is an element for each position")
}

fn floats(elements: &[[u8; 4]], shape: &[usize], dtype: DType, narrow: impl Fn(f32) -> [u8; 2] + Sync) -> Rounded {
    let codes: Vec<[u8; 2]> = elements.par_iter().map(|&x| narrow(f32::from_le_bytes(x))).collect();
    Rounded { codes: tensor(dtype, shape, codes.into_flattened()), scales: None }
}

/// The code nearest to `steps`, with ties to even. `round_ties_even` would be a call on the baseline x86-64.
#[inline(always)]
fn nearest(steps: f32, lowest: f32, highest: f32) -> f32 {
    const NO_FRACTION: f32 = (3 << 22) as f32;
    let steps = if steps < lowest { lowest } else { steps };
    (if steps > highest { highest } else { steps } + NO_FRACTION) - NO_FRACTION
}

/// A scale that is too small to have an inverse gives code 0.
#[inline(always)]
fn inverse(scale: f32) -> f32 {
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

fn by_column(elements: &[[u8; 4]], shape: &[usize], terms: &[usize]) -> Rounded {
    let (last, mut scale_shape) = (shape.len() - 1, shape.to_vec());
    terms.iter().for_each(|&axis| scale_shape[axis] = 1);
    let step = usize::from(!terms.contains(&last));
    let first_scale = |mut line: usize| {
        let (mut offset, mut stride) = (0, scale_shape[last]);
        for axis in (0..last).rev() {
            offset += line % shape[axis] % scale_shape[axis] * stride;
            (line, stride) = (line / shape[axis], stride * scale_shape[axis]);
        }
        offset
    };

    let mut peaks = vec![0f32; scale_shape.iter().product()];
    for (number, line) in elements.chunks(shape[last]).enumerate() {
        let peaks = &mut peaks[first_scale(number)..];
        for (at, &x) in line.iter().enumerate() {
            peaks[at * step] = peaks[at * step].max(f32::from_le_bytes(x).abs());
        }
    }
    let scales: Vec<f32> = peaks.iter().map(|peak| peak / 127.0).collect();
    let (inverses, mut codes) = (Vec::from_iter(scales.iter().copied().map(inverse)), vec![0; elements.len()]);
    let lines = codes.par_chunks_mut(shape[last]).zip(elements.par_chunks(shape[last]));
    lines.enumerate().for_each(|(number, (codes, line))| {
        let inverses = &inverses[first_scale(number)..];
        for (at, (code, &x)) in codes.iter_mut().zip(line).enumerate() {
            *code = nearest(f32::from_le_bytes(x) * inverses[at * step], -127.0, 127.0) as i8 as u8;
        }
    });
    let scales = tensor(DType::F32, &scale_shape, scales.iter().flat_map(|scale| scale.to_le_bytes()).collect());
    Rounded { codes: tensor(DType::I8, shape, codes), scales: Some(scales) }
}

fn by_block(elements: &[[u8; 4]], shape: &[usize], axis: usize) -> Rounded {
    let (inner, mut scale_shape) = (shape[axis + 1..].iter().product::<usize>(), shape.to_vec());
    scale_shape[axis] = shape[axis].div_ceil(BLOCK);
    // A slab is `inner` interleaved blocks.
    let (whole, slab) = (shape[axis] * inner, BLOCK * inner);
    let slabs: Vec<&[[u8; 4]]> = elements.chunks(whole).flat_map(|line| line.chunks(slab)).collect();

    let mut scales = vec![0f32; slabs.len() * inner];
    scales.par_chunks_mut(inner).zip(&slabs).for_each(|(scales, slab)| {
        for (first, scale) in scales.iter_mut().enumerate() {
            let mut block = [0.0; BLOCK];
            block.iter_mut().zip(slab[first..].iter().step_by(inner)).for_each(|(x, &y)| *x = f32::from_le_bytes(y));
            *scale = best_scale(&block);
        }
    });
    let suits_f16 = |&scale: &f32| scale == 0.0 || (LEAST_F16_SCALE..=f16::MAX.to_f32()).contains(&scale.abs());
    let stored = if scales.iter().all(suits_f16) {
        scales.iter_mut().for_each(|scale| *scale = f16::from_f32(*scale).to_f32());
        tensor(DType::F16, &scale_shape, scales.iter().flat_map(|&scale| f16::from_f32(scale).to_le_bytes()).collect())
    } else {
        tensor(DType::F32, &scale_shape, scales.iter().flat_map(|scale| scale.to_le_bytes()).collect())
    };

    let mut codes = vec![0; elements.len()];
    let code_slabs: Vec<&mut [u8]> = codes.chunks_mut(whole).flat_map(|line| line.chunks_mut(slab)).collect();
    scales.iter_mut().for_each(|scale| *scale = inverse(*scale));
    code_slabs.into_par_iter().zip(&slabs).zip(scales.par_chunks(inner)).for_each(|((codes, slab), inverses)| {
        for ((code, &x), inverse) in codes.iter_mut().zip(*slab).zip(inverses.iter().cycle()) {
            *code = nearest(f32::from_le_bytes(x) * inverse, -8.0, 7.0) as i8 as u8;
        }
    });
    Rounded { codes: tensor(DType::I4, shape, codes), scales: Some(stored) }
}

fn in_pairs(codes: &Tensor, axis: usize) -> Tensor {
    let mut shape = codes.shape().to_vec();
    let inner: usize = shape[axis + 1..].iter().product();
    let pairs = codes.bytes().chunks(shape[axis] * inner).flat_map(|line| line.chunks(2 * inner));
    let field = |code: Option<&u8>| code.map_or(0, |code| code.wrapping_add(8));
    let bytes = pairs.flat_map(|pair| (0..inner).map(move |at| field(pair.get(at)) | field(pair.get(inner + at)) << 4));
    shape[axis] = shape[axis].div_ceil(2);
    tensor(DType::U8, &shape, bytes.collect())
}

/// Tries several sets of codes, each with its least-squares scale, and keeps the scale that leaves the least error.
fn best_scale(block: &[f32; BLOCK]) -> f32 {
    let extreme = block.iter().fold(0f32, |extreme, &x| if x.abs() > extreme.abs() { x } else { extreme });
    let to_share = inverse(extreme);
    let (mut agreements, mut energies) = ([0f32; EXTREME_CODES.len()], [0f32; EXTREME_CODES.len()]);
    for share in block.map(|x| x * to_share) {
        for trial in 0..EXTREME_CODES.len() {
            let code = nearest(share * EXTREME_CODES[trial], -8.0, 7.0);
            agreements[trial] += code * share;
            energies[trial] += code * code;
        }
    }
    let (mut best, mut explained) = (0.0, 0.0);
    for (agreement, energy) in agreements.into_iter().zip(energies) {
        if agreement * agreement > explained * energy {
            (best, explained) = (agreement / energy, agreement * agreement / energy);
        }
    }
    best * extreme
}
