//! Floats of 8 bits or fewer: what each code means, and which code a number rounds to.
//!
//! Invariant: every value of these types is exactly an f32, and rounding follows [`Step::Cast`](crate::Step::Cast).

use crate::DType;

/// The layout of a small float that has a sign, which is its top bit. A *magnitude* is a code without that bit.
#[derive(Clone, Copy, Debug)]
pub struct Minifloat {
    /// The sign bit.
    pub sign: i64,
    /// The number of bits after the exponent.
    pub fraction: i64,
    /// The stored exponent of 1.
    pub bias: i64,
    /// The magnitude of the largest finite value.
    pub largest: i64,
    /// The magnitude that larger numbers get: infinity's, or else NaN's, or else `largest`.
    pub overflow: i64,
    /// The magnitude that NaN gets. If it is `sign`, NaN takes the place of minus zero. If it is 0, there is no NaN.
    pub nan: i64,
}

impl Minifloat {
    /// The layout of `dtype`, if it is such a float. `f8e8m0` is not.
    pub fn of(dtype: DType) -> Option<Minifloat> {
        let (fraction, bias, largest, overflow, nan) = match dtype {
            DType::F8E4M3FN => (3, 7, 0x7e, 0x7f, 0x7f),
            DType::F8E4M3FNUZ => (3, 8, 0x7f, 0x80, 0x80),
            DType::F8E5M2 => (2, 15, 0x7b, 0x7c, 0x7e),
            DType::F8E5M2FNUZ => (2, 16, 0x7f, 0x80, 0x80),
            DType::F6E2M3 => (3, 1, 0x1f, 0x1f, 0),
            DType::F6E3M2 => (2, 3, 0x1f, 0x1f, 0),
            DType::F4E2M1 => (1, 1, 0x7, 0x7, 0),
            _ => return None,
        };
        Some(Minifloat { sign: 1 << (dtype.bits() - 1), fraction, bias, largest, overflow, nan })
    }

    /// Whether `overflow` stands for infinity.
    pub fn has_infinity(self) -> bool {
        self.overflow < self.nan
    }

    /// The distance between neighbouring values whose stored exponent is `exponent`.
    pub fn spacing(self, exponent: i64) -> f64 {
        power_of_two(exponent.max(1) - self.bias - self.fraction)
    }

    fn value(self, code: i64) -> f64 {
        let magnitude = code & !self.sign;
        let exponent = (magnitude >> self.fraction).max(1);
        let size = match magnitude {
            _ if code == self.sign && self.nan == self.sign => return f64::NAN,
            _ if magnitude <= self.largest => {
                (magnitude - ((exponent - 1) << self.fraction)) as f64 * self.spacing(exponent)
            }
            _ if magnitude == self.overflow && self.has_infinity() => f64::INFINITY,
            _ => f64::NAN,
        };
        if code == magnitude { size } else { -size }
    }

    fn code(self, value: f64) -> i64 {
        let size = value.abs().min(f32::MAX.into());
        let exponent = (exponent_of(size) + self.bias).max(1);
        let rounded = ((exponent - 1) << self.fraction) + (size / self.spacing(exponent)).round_ties_even() as i64;
        let magnitude = if value.is_nan() { self.nan } else { rounded.min(self.overflow) };
        let has_sign = value.is_sign_negative() && (magnitude != 0 || self.nan != self.sign);
        if has_sign { magnitude | self.sign } else { magnitude }
    }
}

const E8M0_BIAS: i64 = 127;
const E8M0_NAN: u64 = 0xff;

/// The number that `code` stands for in the small float `dtype`.
pub(crate) fn value(dtype: DType, code: u64) -> f64 {
    match Minifloat::of(dtype) {
        Some(layout) => layout.value(code as i64),
        None if code == E8M0_NAN => f64::NAN,
        None => power_of_two(code as i64 - E8M0_BIAS),
    }
}

/// The code of `value` in the small float `dtype`.
pub(crate) fn code(dtype: DType, value: f64) -> u64 {
    match Minifloat::of(dtype) {
        Some(layout) => layout.code(value) as u64,
        None if (power_of_two(-E8M0_BIAS)..=power_of_two(E8M0_BIAS)).contains(&value.abs()) => {
            let half_step = 1 << (f64::MANTISSA_DIGITS - 2);
            (exponent_of(f64::from_bits(value.abs().to_bits() + half_step)) + E8M0_BIAS) as u64
        }
        None => E8M0_NAN,
    }
}

/// The codes of the least and the greatest value of the small float `dtype`.
pub(crate) fn extremes(dtype: DType) -> [u64; 2] {
    let Some(layout) = Minifloat::of(dtype) else { return [0, E8M0_NAN - 1] };
    let magnitude = if layout.has_infinity() { layout.overflow } else { layout.largest };
    [magnitude | layout.sign, magnitude].map(|code| code as u64)
}

fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn exponent_of(size: f64) -> i64 {
    (size.to_bits() >> 52) as i64 - 1023
}
