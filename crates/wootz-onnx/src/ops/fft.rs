//! The discrete Fourier transform, as products with small matrices.
//!
//! A signal has the axes `[.., parts, length]`, and a spectrum `[.., bins, parts]`, where the parts are the real
//! and, if there are two, the imaginary one. Each Cooley-Tukey step but the last has the signal as the columns
//! of its product, and the last has it as the rows, so that no step transposes anything.
//!
//! Invariant: time and memory are never quadratic in the length. A length with a large prime factor becomes a
//! convolution of a convenient length, by Bluestein's method.

use wootz_graph::index::volume;
use wootz_graph::{Access, Builder, DType, Dim, Expr, Reduce, Result, Scalar, ValueId};

use super::phase::{Phase, table};

const TWO: Dim = Dim::fixed(2);
/// Keeps the squares of positions within an i64.
const MAX_LENGTH: i64 = 1 << 31;
/// A single product is quicker than several steps up to this many multiplications for each sample.
const DIRECT_COST: i64 = 256;
/// Steps aim at no more than this radix, and accept no more than the next.
const GOOD_RADIX: f64 = 64.0;
const MAX_RADIX: i64 = 256;
/// Radices that we are free to choose fill the register tile's panels.
const RADIX_UNIT: f64 = 16.0;

/// The part of a transform that is wanted.
#[derive(Clone, Copy)]
pub struct Spectrum {
    /// The number of frequencies, from the first: no more than the length.
    pub bins: Dim,
    /// 1 for the real part alone, otherwise 2.
    pub parts: i64,
    /// Whether the exponent is positive. The result is not scaled.
    pub inverse: bool,
}

/// The transform of `signal`, whose length is at least 1.
pub fn transform(b: &mut Builder, signal: ValueId, wanted: Spectrum) -> Result<ValueId> {
    let (_, parts, length) = signal_shape(b, signal);
    b.require_at_least(Dim::fixed(MAX_LENGTH), length, "the transform is too long")?;
    let Some(fixed) = length.as_fixed() else { return of_any_length(b, signal, wanted) };
    if fixed == 1 || (parts * wanted.bins * wanted.parts).provably_le(Dim::fixed(DIRECT_COST)) {
        return in_steps(b, signal, &[length], wanted);
    }
    if let Some(radices) = factors(fixed) {
        return in_steps(b, signal, &radices, wanted);
    }
    let least = 2.0 * fixed as f64;
    let steps = least.log(GOOD_RADIX).ceil();
    let radix = (least.powf(1.0 / steps) / RADIX_UNIT).ceil() * RADIX_UNIT;
    as_convolution(b, signal, Dim::fixed(radix as i64), steps as usize, wanted)
}

/// Ascending radices of similar size whose product is `length`, unless it has a large prime factor.
fn factors(mut length: i64) -> Option<Vec<Dim>> {
    let mut radices = Vec::new();
    while length > 1 {
        let target = (length as f64).ln() / (length as f64).log(GOOD_RADIX).ceil();
        let distance = |radix: &i64| ((*radix as f64).ln() - target).abs();
        let divisors = (2..=MAX_RADIX).filter(|radix| length % radix == 0);
        let radix = divisors.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        length /= radix;
        radices.push(radix);
    }
    radices.sort_unstable();
    Some(radices.into_iter().map(Dim::fixed).collect())
}

/// Factors the length while the model runs: two steps if it has two small factors, a convolution otherwise.
fn of_any_length(b: &mut Builder, signal: ValueId, wanted: Spectrum) -> Result<ValueId> {
    let length = Expr::from(signal_shape(b, signal).2);
    let lesser = b.indexed_reduce(&[], Reduce::Max, &[Dim::fixed(MAX_RADIX)], |_, candidate| {
        let divisor = Expr::from(candidate[0] + 1);
        ((&length % &divisor).equal(0.0) & (&divisor * &divisor).less_or_equal(&length)).select(divisor, 1.0)
    })?;
    let radices = b.indexed(&[Dim::fixed(3)], |at| {
        let (lesser, number) = (Expr::read(lesser, [Dim::ZERO; 0]), Expr::from(at[0]));
        let cube_root = (length.cast(DType::F64) * 2.0).pow(1.0 / 3.0);
        let convenient = ((cube_root / RADIX_UNIT).ceil() * RADIX_UNIT).cast(DType::I64);
        number.equal(0.0).select(&lesser, number.equal(1.0).select(&length / &lesser, convenient))
    })?;
    let radices = b.sizes(radices, "the radices")?;
    let is_small = b.indexed(&[], |_| Expr::from(radices[1]).less_or_equal(Dim::fixed(MAX_RADIX)))?;
    let results = b.branch(is_small, |b, is_small| {
        Ok(vec![match is_small {
            true => in_steps(b, signal, &radices[..2], wanted)?,
            false => as_convolution(b, signal, radices[2], 3, wanted)?,
        }])
    })?;
    let shape = [&signal_shape(b, signal).0[..], &[wanted.bins, Dim::fixed(wanted.parts)]].concat();
    b.view(results[0], &shape, <[Dim]>::to_vec)
}

/// The leading sizes, the number of parts and the length.
fn signal_shape(b: &Builder, signal: ValueId) -> (Vec<Dim>, Dim, Dim) {
    let shape = b.shape(signal);
    let [leading @ .., parts, length] = &shape[..] else { unreachable!("a signal has parts and a length") };
    (leading.into(), *parts, *length)
}

/// What part `from` of a number gives to part `to` of its product with a root of unity.
fn root(count: Expr, parts: Dim, [from, to]: [Dim; 2], inverse: bool, dtype: DType) -> Expr {
    let quarters = if inverse { from + to * 3 } else { from * 3 + to };
    Phase { count, parts, quarters: quarters.modulo(4) }.cos(dtype)
}

/// Part `part` of the product of two complex numbers, each given as a function of the part.
fn multiply(part: Dim, x: impl Fn(Dim) -> Expr, y: impl Fn(Dim) -> Expr) -> Expr {
    let crossed = x(Dim::ONE - part) * y(Dim::ONE);
    x(part) * y(Dim::ZERO) + Expr::from(part).equal(0.0).select(-crossed.clone(), crossed)
}

/// The index whose leading positions are `leading`.
fn within<const N: usize>(leading: &[Dim], last: [Dim; N]) -> Vec<Dim> {
    [leading, &last].concat()
}

/// Transforms `signal`, whose length is the product of `radices`. Each step adds a leading axis for one digit of
/// the frequency, the lowest first.
fn in_steps(b: &mut Builder, mut signal: ValueId, radices: &[Dim], wanted: Spectrum) -> Result<ValueId> {
    let (outer, (&last, earlier)) = (signal_shape(b, signal).0, radices.split_last().expect("there is a step"));
    for (step, &radix) in earlier.iter().enumerate() {
        signal = divide(b, signal, radix, volume(&radices[step + 1..]), wanted.inverse)?;
    }
    let ((leading, parts, _), dtype) = (signal_shape(b, signal), b.dtype(signal));
    let highest = if wanted.bins == volume(radices) { last } else { wanted.bins.ceil_div(volume(earlier)) };
    let matrix = table(b, dtype, &[parts, last, highest * wanted.parts], last, |at, dtype| {
        let (digit, part) = (at[2].floor_div(wanted.parts), at[2].modulo(wanted.parts));
        root(Expr::from(at[1] * digit) % last, last, [at[0], part], wanted.inverse, dtype)
    })?;
    let rank = leading.len();
    let y =
        b.contract([signal, matrix], &within(&leading, [highest * wanted.parts]), &[parts, last], |at, summed| {
            [[&at[..rank], summed].concat(), within(summed, [at[rank]])].map(|index| Access { index, padded: false })
        })?;
    b.view(y, &within(&outer, [wanted.bins, Dim::fixed(wanted.parts)]), |at| {
        let (mut index, mut rest) = (at[..outer.len()].to_vec(), at[outer.len()]);
        for &radix in earlier {
            index.push(rest.modulo(radix));
            rest = rest.floor_div(radix);
        }
        within(&index, [rest * wanted.parts + at[outer.len() + 1]])
    })
}

/// Turns a signal of length `radix * rest` into `radix` signals of length `rest`, of which number `k` has every
/// `radix`th frequency from `k` on.
fn divide(b: &mut Builder, signal: ValueId, radix: Dim, rest: Dim, inverse: bool) -> Result<ValueId> {
    let ((leading, parts, _), dtype) = (signal_shape(b, signal), b.dtype(signal));
    let matrix = table(b, dtype, &[radix, TWO, parts, radix], radix, |at, dtype| {
        root(Expr::from(at[0] * at[3]) % radix, radix, [at[2], at[1]], inverse, dtype)
    })?;
    let (shape, rank) = (within(&leading, [radix, TWO, rest]), leading.len());
    let sums = b.contract([matrix, signal], &shape, &[parts, radix], |at, summed| {
        let sample = within(&at[..rank], [summed[0], summed[1] * rest + at[rank + 2]]);
        [[&at[rank..rank + 2], summed].concat(), sample].map(|index| Access { index, padded: false })
    })?;
    let twiddles = table(b, dtype, &[radix, TWO, rest], radix * rest, |at, dtype| {
        root((at[0] * at[2]).into(), radix * rest, [Dim::ZERO, at[1]], inverse, dtype)
    })?;
    b.indexed(&shape, |at| {
        let sum = |part| Expr::read(sums, within(&at[..=rank], [part, at[rank + 2]]));
        multiply(at[rank + 1], sum, |part| Expr::read(twiddles, [at[rank], part, at[rank + 2]]))
    })
}

/// Bluestein's method: as `2jk = j² + k² - (k - j)²`, the transform is a convolution with a chirp, between two
/// products with one. The convolution takes `steps` steps, all but the first of `radix`.
fn as_convolution(b: &mut Builder, signal: ValueId, radix: Dim, steps: usize, wanted: Spectrum) -> Result<ValueId> {
    let ((leading, _, length), dtype) = (signal_shape(b, signal), b.dtype(signal));
    let mut radices = vec![radix; steps];
    radices[0] = (length + wanted.bins - 1).ceil_div(volume(&radices[1..]));
    let (size, rank, zero) = (volume(&radices), leading.len(), Scalar::from_f64(dtype, 0.0));
    let chirp = table(b, dtype, &[TWO, length], length, |at, dtype| {
        root(Expr::from(at[1]) * at[1] % (length * 2), length * 2, [Dim::ZERO, at[0]], wanted.inverse, dtype)
    })?;
    let chirp_at = |part: Dim, position: Dim| Expr::read_or(chirp, [part, position], zero);

    let weighted = b.indexed(&within(&leading, [TWO, size]), |at| {
        let sample = |part| Expr::read_or(signal, within(&at[..rank], [part, at[rank + 1]]), zero);
        multiply(at[rank], sample, |part| chirp_at(part, at[rank + 1]))
    })?;
    // The conjugate chirp around position 0 of a ring, with the scale of the inverse transform.
    let filter = b.indexed(&[TWO, size], |at| {
        let value = Expr::from(at[1]).less(wanted.bins).select(chirp_at(at[0], at[1]), chirp_at(at[0], size - at[1]));
        value * Expr::from(Dim::ONE - at[0] * 2).cast(dtype) / Expr::from(size).cast(dtype)
    })?;
    let whole = Spectrum { bins: size, parts: 2, inverse: false };
    let (weighted, filter) = (in_steps(b, weighted, &radices, whole)?, in_steps(b, filter, &radices, whole)?);
    let product = b.indexed(&within(&leading, [TWO, size]), |at| {
        let bin = |part| Expr::read(weighted, within(&at[..rank], [at[rank + 1], part]));
        multiply(at[rank], bin, |part| Expr::read(filter, [at[rank + 1], part]))
    })?;
    let convolved = in_steps(b, product, &radices, Spectrum { bins: wanted.bins, parts: 2, inverse: true })?;
    b.indexed(&within(&leading, [wanted.bins, Dim::fixed(wanted.parts)]), |at| {
        let bin = |part| Expr::read(convolved, within(&at[..=rank], [part]));
        multiply(at[rank + 1], bin, |part| Expr::read(chirp, [part, at[rank]]))
    })
}
