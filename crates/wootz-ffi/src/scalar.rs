//! Conversions of numbers and other plain values. A number converts only to a type that holds it exactly.

use crate::{Arg, DLDataType, DLDevice, DType, FromArg, Mismatch, ToArg, convert::standard_conversions};
use alloc::string::String;
use core::ffi::c_void;

macro_rules! scalar {
    ($type:ty, $name:expr, |$this:pat_param| $lend:expr, |$arg:ident| { $($pattern:pat => $result:expr),+ $(,)? } $(, $plain:pat => $quick:expr)?) => {
        impl ToArg for $type {
            #[inline]
            fn to_arg(&self) -> Arg<'_> {
                let $this = *self;
                $lend
            }
        }

        impl FromArg for $type {
            fn expected() -> String {
                $name.into()
            }

            $(#[inline]
            fn from_plain(arg: &Arg<'_>) -> Option<Self> {
                if let $plain = *arg { $quick } else { None }
            })?

            #[inline]
            fn from_arg($arg: Arg<'_>) -> Result<Self, Mismatch> {
                match $arg {
                    $($pattern => $result,)+
                    _ => Err(Mismatch::new($arg)),
                }
            }
        }

        standard_conversions!([] $type);
    };
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        scalar!($type, stringify!($type), |this| integer(this as i128), |arg| {
            Arg::Int(number) => Self::try_from(i128::from(number)).map_err(|_| Mismatch::out_of_range(arg)),
            Arg::UInt(number) => Self::try_from(i128::from(number)).map_err(|_| Mismatch::out_of_range(arg)),
        }, Arg::Int(number) => Self::try_from(i128::from(number)).ok());
    )*};
}

integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

scalar!((), "None", |()| Arg::None, |arg| { Arg::None => Ok(()) });

// The classic ABI has no bool, and sends 0 or 1.
scalar!(bool, "bool", |this| Arg::Bool(this), |arg| {
    Arg::Bool(flag) => Ok(flag),
    Arg::Int(number @ (0 | 1)) => Ok(number == 1),
});

scalar!(f64, "f64", |this| Arg::Float(this), |arg| {
    Arg::Float(number) => Ok(number),
    Arg::Int(number) => exact(number.into()).ok_or_else(|| inexact(arg)),
    Arg::UInt(number) => exact(number.into()).ok_or_else(|| inexact(arg)),
}, Arg::Float(number) => Some(number));

scalar!(f32, "f32", |this| Arg::Float(widen(this)), |arg| {
    Arg::Float(_) | Arg::Int(_) | Arg::UInt(_) => narrow(f64::from_arg(arg)?).ok_or_else(|| inexact(arg)),
});

scalar!(DLDevice, "device", |this| Arg::Device(this), |arg| { Arg::Device(device) => Ok(device) });

scalar!(DLDataType, "dtype", |this| Arg::DataType(this), |arg| {
    Arg::DataType(dtype) => Ok(dtype),
    Arg::Str(_) => DType::from_arg(arg).map(Self::from),
});

scalar!(DType, "dtype", |this| Arg::DataType(this.into()), |arg| {
    Arg::DataType(dtype) => dtype.to_dtype().ok_or_else(|| Mismatch::invalid(arg, "is not supported")),
    Arg::Str(name) => dtype_named(name).ok_or_else(|| Mismatch::invalid(arg, "names no supported element type")),
});

scalar!(*mut c_void, "handle", |this| Arg::Handle(this), |arg| {
    Arg::Handle(address) => Ok(address),
    Arg::None => Ok(core::ptr::null_mut()),
});

scalar!(*const c_void, "handle", |this| Arg::Handle(this.cast_mut()), |arg| {
    Arg::Handle(address) => Ok(address.cast_const()),
    Arg::None => Ok(core::ptr::null()),
});

/// `number` must fit an `i64` or a `u64`.
#[inline]
fn integer(number: i128) -> Arg<'static> {
    i64::try_from(number).map_or(Arg::UInt(number as u64), Arg::Int)
}

fn exact(number: i128) -> Option<f64> {
    Some(number as f64).filter(|&float| float as i128 == number)
}

#[cold]
fn inexact(arg: Arg<'_>) -> Mismatch {
    Mismatch::invalid(arg, "would be rounded")
}

const F32_FRACTION: u32 = (1 << 23) - 1;
/// How many more bits of fraction an `f64` has.
const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;

/// A cast may change a NaN's bits, so those are moved by hand.
#[inline]
fn widen(number: f32) -> f64 {
    if !number.is_nan() {
        return number.into();
    }
    let (sign, fraction) = (u64::from(number.to_bits() >> 31), u64::from(number.to_bits() & F32_FRACTION));
    f64::from_bits(sign << 63 | f64::INFINITY.to_bits() | fraction << EXTRA_BITS)
}

#[inline]
fn narrow(number: f64) -> Option<f32> {
    let bits = number.to_bits();
    let narrowed = if number.is_nan() {
        let (sign, fraction) = ((bits >> 63) as u32, (bits >> EXTRA_BITS) as u32 & F32_FRACTION);
        f32::from_bits(sign << 31 | f32::INFINITY.to_bits() | fraction)
    } else {
        number as f32
    };
    (widen(narrowed).to_bits() == bits).then_some(narrowed)
}

/// Accepts wootz's spelling, `f32`, and numpy's, `float32`.
fn dtype_named(name: &str) -> Option<DType> {
    let (family, bits) = match name.strip_prefix("float8_") {
        Some("e8m0fnu") => ("f8", "e8m0"),
        Some(layout @ ("e4m3fn" | "e4m3fnuz" | "e5m2" | "e5m2fnuz")) => ("f8", layout),
        _ => name.split_at(name.find(|letter: char| letter.is_ascii_digit()).unwrap_or(name.len())),
    };
    let family = match family {
        "int" => "i",
        "uint" => "u",
        "float" => "f",
        "bfloat" => "bf",
        short => short,
    };
    DType::PASSABLE.iter().copied().find(|dtype| dtype.name().strip_prefix(family) == Some(bits))
}
