//! Plain values, in Rust and across the C layout.

use crate::{c_boundary::through_c, failure};
use std::ffi::c_void;
use wootz_ffi::*;

/// Sends a value to C's layout and back, as an argument and as a result.
fn echo<T: FromArg + ToArg + 'static>(value: T) -> T {
    call_packed!(through_c(&Function::new(|value: T| value)), value).unwrap().get().unwrap()
}

#[test]
fn every_integer_width_keeps_its_extremes_and_refuses_their_neighbours() {
    macro_rules! check {
        ($($type:ty)*) => {$(
            assert_eq!((echo(<$type>::MIN), echo(<$type>::MAX)), (<$type>::MIN, <$type>::MAX));
            if let Ok(below) = i64::try_from(<$type>::MIN as i128 - 1) {
                assert_eq!(<$type>::try_from(Arg::from(&below)).unwrap_err().kind(), "OverflowError");
            }
            if let Ok(above) = u64::try_from(<$type>::MAX as i128 + 1) {
                assert_eq!(<$type>::try_from(Value::from(above)).unwrap_err().kind(), "OverflowError");
            }
        )*};
    }
    check!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
}

#[test]
fn floats_come_back_bit_for_bit() {
    let signalling = f64::from_bits(0xfff0_0000_0000_0001);
    for number in [2.5, -0.0, f64::NAN, signalling, f64::NEG_INFINITY, 5e-324] {
        assert_eq!(echo(number).to_bits(), number.to_bits());
    }
    for number in [2.5, 0.1, -0.0, f32::NAN, f32::from_bits(0xff80_0001), f32::INFINITY, 1e-45] {
        assert_eq!(echo(number).to_bits(), number.to_bits());
    }
    for number in [0.1, 1e300, signalling] {
        assert!(Value::from(number).get::<f32>().is_err(), "{number}");
    }
    assert_eq!(Value::from(1u64 << 63).get::<f64>().unwrap(), 2f64.powi(63));
    for number in [(1 << 53) + 1, i64::MAX as u64, u64::MAX] {
        assert!(Value::from(number).get::<f64>().is_err(), "{number}");
    }
}

#[test]
fn strings_and_bytes_of_every_length_survive() {
    for text in ["", "a\0b", "seven77", "eight888", "nul\0inside a long one", "größer als sieben"] {
        assert_eq!(echo(text.to_string()), text);
        assert_eq!(&*echo(Box::<[u8]>::from(text.as_bytes())), text.as_bytes());
    }
}

#[test]
fn other_plain_values_survive() {
    let (vector, gpu) = (DLDataType { code: 2, bits: 16, lanes: 260 }, DLDevice { device_type: 2, device_id: -3 });
    let handle = std::ptr::without_provenance::<c_void>(0x1234);
    assert_eq!((echo(vector), echo(gpu), echo(handle), echo(DType::BF16)), (vector, gpu, handle, DType::BF16));
    assert_eq!((echo(true), echo(false), echo(None::<i32>), echo(Some(4))), (true, false, None, Some(4)));
    for (name, dtype) in [("float32", DType::F32), ("f32", DType::F32), ("uint8", DType::U8), ("bool", DType::Bool)] {
        assert_eq!(Value::from(name).get::<DType>().unwrap(), dtype);
    }
    for name in ["float", "", "b", "int128", "é8"] {
        assert!(Value::from(name).get::<DType>().is_err(), "{name}");
    }
}

#[test]
fn errors_name_the_argument_the_expected_type_and_what_was_found() {
    let function = Function::new(|_: Option<&str>, _: u8, _: i64, _: Option<TensorView>| ());
    let handle = std::ptr::without_provenance::<c_void>(8);
    let results = [
        call_packed!(function, 1, 2, 3, ()),
        call_packed!(function, "a", 300, 3, ()),
        call_packed!(function, (), 2.0, 3, ()),
        call_packed!(function, (), 2, u64::MAX, ()),
        call_packed!(function, (), 2, 3, handle),
        call_packed!(function),
    ];
    let expected = [
        "TypeError: argument 0: expected optional<string>, but it is an int",
        "OverflowError: argument 1: expected u8, but it is the int 300, which is out of range",
        "TypeError: argument 1: expected u8, but it is a float",
        "OverflowError: argument 2: expected i64, but it is the int 18446744073709551615, which is out of range",
        "TypeError: argument 3: expected optional<Tensor>, but it is a handle",
        "TypeError: expected 4 arguments (optional<string>, u8, i64, optional<Tensor>), but got 0",
    ];
    assert_eq!(results.map(failure), expected);

    assert_eq!(failure(argument::<&str>(&[], 0)), "TypeError: argument 0: expected string, but it is missing");
    let typed = Function::new(|| "text").typed::<fn() -> bool>();
    assert_eq!(failure(typed.call()), "TypeError: result: expected bool, but it is a string");
}

#[test]
fn functions_and_modules_are_values() {
    struct Scaler;
    impl FunctionLookup for Scaler {
        fn lookup(&self, name: &str) -> Result<Option<Function>> {
            Ok(name.parse().ok().map(|factor: i64| Function::new(move |x: i64| x * factor)))
        }
    }
    let module = echo(Module::new(Scaler));
    assert!(module.downcast_ref::<Scaler>().is_some());
    assert_eq!(failure(module.function("x")), "AttributeError: the module has no function named \"x\"");

    let twice = Function::new(|step: TypedFunction<fn(i64) -> i64>, x: i64| step.call(step.call(x)?));
    let triple = echo(module.function("3").unwrap());
    let result = std::thread::spawn(move || call_packed!(twice, triple, 2)).join().unwrap();
    assert_eq!(i64::try_from(result.unwrap()).unwrap(), 18);
}
