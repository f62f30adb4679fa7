//! `sinf` and `cosf` for a freestanding object. Generated code calls them only for arguments that it cannot reduce.

use core::f64::consts::{FRAC_PI_2, TAU};

/// The first 256 bits after the point of 1 / (2 pi).
const TURNS_PER_RADIAN: [u128; 2] =
    [0x28be_60db_9391_054a_7f09_d5f4_7d4d_3770, 0x36d8_a566_4f10_e410_7f94_58ea_f7ae_f158];
const QUARTER_TURN: u128 = 1 << 126;

#[cfg_attr(wootz_freestanding, unsafe(no_mangle))]
extern "C" fn sinf(x: f32) -> f32 {
    match turns(x) {
        Some(turns) => sine_of_turns(if x < 0.0 { turns.wrapping_neg() } else { turns }),
        None => taylor(x.into()),
    }
}

#[cfg_attr(wootz_freestanding, unsafe(no_mangle))]
extern "C" fn cosf(x: f32) -> f32 {
    match turns(x) {
        Some(turns) => sine_of_turns(turns.wrapping_add(QUARTER_TURN)),
        None => taylor(FRAC_PI_2 - f64::from(x.abs())),
    }
}

/// The fraction of a turn in `|x|` radians, in 128 bits, unless that is below 1 or not finite.
fn turns(x: f32) -> Option<u128> {
    if !(1.0..f32::INFINITY).contains(&x.abs()) {
        return None;
    }
    // `|x|` is `significand * 2^exponent`. Bits of the constant that would give whole turns are shifted out.
    let (significand, exponent) = (x.to_bits() & 0x7f_ffff | 0x80_0000, (x.abs().to_bits() >> 23) as i32 - 150);
    let [high, low] = TURNS_PER_RADIAN;
    let scaled = if exponent > 0 { high << exponent | low >> (128 - exponent) } else { high >> -exponent };
    Some(scaled.wrapping_mul(significand.into()))
}

fn sine_of_turns(turns: u128) -> f32 {
    // Doubling drops the nearest whole number of half turns, each of which changes the sign.
    let rest = ((turns << 1) >> 64) as i64 as f64 * (TAU / (1u128 << 65) as f64);
    taylor(if turns.wrapping_add(QUARTER_TURN) >> 127 == 0 { rest } else { -rest })
}

/// The sine of at most a quarter turn, or NaN if `x` is not finite.
fn taylor(x: f64) -> f32 {
    let series = (1..8).rev().fold(1.0, |rest, term| 1.0 - rest * x * x / f64::from(2 * term * (2 * term + 1)));
    if x.is_finite() { (x * series) as f32 } else { f32::NAN }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_are_within_one_unit_in_the_last_place_over_the_whole_range() {
        // This is the f32 that comes closest to a multiple of a quarter turn.
        let edges = [16367173.0 * 2f32.powi(72), f32::MAX, f32::INFINITY, f32::NEG_INFINITY, -0.0, 1.0];
        for x in (0..=u32::MAX).step_by(20_011).map(f32::from_bits).chain(edges) {
            for (got, expected) in [(sinf(x), f64::from(x).sin() as f32), (cosf(x), f64::from(x).cos() as f32)] {
                let is_close = got.to_bits().abs_diff(expected.to_bits()) <= 1;
                assert!(is_close || (got.is_nan() && expected.is_nan()), "{x}: {got} is not {expected}");
            }
        }
    }
}
