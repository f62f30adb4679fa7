//! Every scalar operation on every type, at the values where implementations go wrong.

use wootz_graph::{Binary, Builder, DType, Dim, Expr, Scalar, Tensor, Unary};
use wootz_kernel::Options;

use crate::harness::{Random, Tolerance, check_on, targets};

const STRICT: Options = Options { strict_math: true, small: false, bf16: false, profile: false, fenced: false };

fn edge_values(dtype: DType) -> Vec<Scalar> {
    let floats = [0.0, -0.0, 0.5, -1.5, 2.5, 1e-40, 6e-8, 3e-5, 65519.0, 65520.0, 3e9, -1e19, 3.4e38, 1e300, f64::NAN];
    let halfway = [1.0 + 2f64.powi(-11), 1.0 + 2f64.powi(-11) + 2f64.powi(-40), 1.0 + 2f64.powi(-8) + 2f64.powi(-40)];
    let integers = [0, 1, -1, 2, -2, 3, 7, -7, 127, 128, 255, 257, 2049, (1 << 24) + 1, (1 << 53) + 1];
    let floats = floats.into_iter().chain(halfway).map(|x| Scalar::from_f64(dtype, x));
    floats
        .chain(integers.map(|x| Scalar::from_i128(dtype, x)))
        .chain([Scalar::lowest(dtype), Scalar::highest(dtype)])
        .collect()
}

/// Checks each of `functions` of two inputs of `dtype`, on the elements `pairs`.
fn check_all(dtype: DType, pairs: [Vec<Scalar>; 2], functions: &[(String, Function)], tolerance: Tolerance) {
    let mut b = Builder::default();
    let length: Dim = b.symbol("length");
    let operands = ["x", "y"].map(|name| b.input(name, dtype, &[length]).unwrap());
    for (name, function) in functions {
        let result = b.map(operands, |[x, y]| function(x, y)).unwrap();
        b.output(name, result);
    }
    let inputs = pairs.map(|values| Tensor::from_scalars(dtype, vec![values.len()], values).unwrap());
    check_on(&targets(), &b.finish(), &STRICT, &[inputs.into()], tolerance);
}

type Function = Box<dyn Fn(Expr, Expr) -> Expr>;

fn unary(op: Unary) -> (String, Function) {
    (format!("{op:?}"), Box::new(move |x, _| x.unary(op)))
}

fn binary(op: Binary) -> (String, Function) {
    (format!("{op:?}"), Box::new(move |x, y| x.binary(op, y)))
}

fn all_pairs(values: &[Scalar]) -> [Vec<Scalar>; 2] {
    let pairs = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y)));
    <(Vec<_>, Vec<_>)>::from_iter(pairs).into()
}

#[test]
fn arithmetic_and_casts_are_exact() {
    use {Binary::*, Unary::*};
    for &dtype in DType::ALL {
        let unaries = [Neg, Abs, Not, Sqrt, Floor, Ceil, Round].into_iter().filter(|op| op.result(dtype).is_some());
        let binaries = [Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Equal, Less, LessOrEqual]
            .into_iter()
            .chain([ShiftLeft, ShiftRight]);
        let binaries = binaries.filter(|&op| op.result(dtype).is_some() && !(op == Pow && dtype.is_float()));
        let cast = |&to: &DType| (to.to_string(), Box::new(move |x: Expr, _| x.cast(to)) as Function);
        let mut functions: Vec<_> =
            unaries.map(unary).chain(binaries.map(binary)).chain(DType::ALL.iter().map(cast)).collect();
        functions.push(("select".into(), Box::new(|x, y| x.less(&y).select(&y, x.max(1.0)))));
        check_all(dtype, all_pairs(&edge_values(dtype)), &functions, Tolerance::Each(0.0));
    }
}

#[test]
fn every_16_bit_float_widens_exactly() {
    for dtype in [DType::F16, DType::BF16] {
        let values: Vec<Scalar> = (0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits)).collect();
        let shifted = values.iter().cycle().step_by(7).take(values.len()).copied().collect();
        let functions = [("wide".into(), Box::new(|x: Expr, _| x.cast(DType::F32)) as Function), binary(Binary::Mul)];
        check_all(dtype, [values, shifted], &functions, Tolerance::Each(0.0));
    }
}

#[test]
fn every_code_of_a_small_type_widens_and_keeps_its_bits() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype >= DType::F8E4M3FN) {
        let values: Vec<Scalar> = (0..1 << dtype.bits()).map(|bits| Scalar::from_bits(dtype, bits)).collect();
        let as_wide = DType::ALL.iter().filter(|other| other.bits() == dtype.bits() && !other.is_float());
        let mut functions: Vec<_> = as_wide.map(|&other| unary(Unary::Reinterpret(other))).collect();
        functions.push(("wide".into(), Box::new(|x, _| x.cast(DType::F32))));
        check_all(dtype, [values.clone(), values], &functions, Tolerance::Each(0.0));
    }
}

#[test]
fn transcendental_functions_keep_their_stated_error() {
    use Unary::*;
    let random = &mut Random(8);
    for (dtype, count, tolerance) in [(DType::F32, 40_000, 6e-7), (DType::F64, 200, 1e-15), (DType::F16, 200, 1e-3)] {
        let mut values = edge_values(dtype);
        values.extend((0..count).map(|_| Scalar::from_bits(dtype, random.next())));
        for reach in [1.0, 10.0, 110.0] {
            values.extend(
                (0..count)
                    .map(|step| Scalar::from_f64(dtype, reach * (2.0 * f64::from(step) / f64::from(count) - 1.0))),
            );
        }
        let near_zeros = (0..count).map(|turns| f64::from(turns * 15) * std::f64::consts::FRAC_PI_2);
        values.extend(near_zeros.map(|x| Scalar::from_f64(dtype, x)));
        let near_one = (1..200).flat_map(|step| [-1.0, 1.0].map(|sign| 1.0 + sign * 0.9f64.powi(step)));
        values.extend(near_one.flat_map(|x| [x, -x]).map(|x| Scalar::from_f64(dtype, x)));
        let functions =
            [Exp, Expm1, Log, Log1p, Erf, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh]
                .map(unary);
        check_all(dtype, [values.clone(), values], &functions, Tolerance::Each(tolerance));
        check_all(dtype, all_pairs(&edge_values(dtype)), &[binary(Binary::Pow)], Tolerance::Each(tolerance));
    }
}

#[test]
fn powers_are_within_a_last_place_and_whole_ones_are_exact() {
    let (random, single) = (&mut Random(9), |x: f64| Scalar::from_f64(DType::F32, x));
    let pair = |_| {
        let base = f64::from(f32::from_bits(random.next() as u32 >> 1));
        let base = random.pick(&[base, 1.0 + base.sin() / 2.0, 1.0 + base.sin() / 1e5]);
        // The results cover the whole range, and a little more.
        (single(base), single((random.below(20_000) as f64 / 100.0 - 107.0) / base.ln()))
    };
    let pairs = <(Vec<_>, Vec<_>)>::from_iter((0..20_000).map(pair));
    check_all(DType::F32, pairs.into(), &[binary(Binary::Pow)], Tolerance::Each(1.2e-7));
    let whole: Vec<Scalar> = (-8..=8).map(|x| single(x.into())).collect();
    check_all(DType::F32, all_pairs(&whole), &[binary(Binary::Pow)], Tolerance::Each(0.0));
}

#[test]
fn functions_are_exact_where_their_value_is_0_or_1() {
    use Unary::*;
    let at_zero = [Exp, Expm1, Log1p, Erf, Sin, Cos, Tan, Asin, Atan, Sinh, Cosh, Tanh, Asinh, Atanh];
    for (x, functions) in [(0.0, &at_zero[..]), (1.0, &[Log, Acos, Acosh])] {
        let (values, functions) = (vec![Scalar::from_f64(DType::F32, x)], functions.iter().copied().map(unary));
        check_all(DType::F32, [values.clone(), values], &Vec::from_iter(functions), Tolerance::Each(0.0));
    }
}

#[test]
fn erf_and_tanh_reach_exactly_one() {
    let values: Vec<Scalar> =
        [9.1, 12.0, 1e6, 3e38].iter().flat_map(|&x| [x, -x]).map(|x| Scalar::from_f64(DType::F32, x)).collect();
    check_all(DType::F32, [values.clone(), values], &[Unary::Erf, Unary::Tanh].map(unary), Tolerance::Each(0.0));
}
