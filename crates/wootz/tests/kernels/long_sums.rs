//! Sums of many like terms, whose rounding errors would pile up in one running total.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Scalar, Tensor};
use wootz_kernel::Options;

use crate::harness::{Random, Tolerance, check, check_on, targets};

/// Shapes, with the axes to sum: along vectors, across them, and over several loops.
const SUMS: [(&[usize], &[usize]); 5] = [
    (&[400_003], &[0]),
    (&[2, 200_003], &[1]),
    (&[20_011, 19], &[0]),
    (&[4099, 3, 37], &[0, 2]),
    (&[300, 2, 41, 17], &[0, 2]),
];

#[test]
fn a_sum_of_equal_terms_stays_accurate() {
    for ((shape, axes), is_dynamic) in SUMS.into_iter().flat_map(|sum| [(sum, false), (sum, true)]) {
        let mut b = Builder::default();
        let size = |(axis, &size)| if is_dynamic { b.symbol(&format!("n{axis}")) } else { Dim::fixed(size as i64) };
        let sizes: Vec<Dim> = shape.iter().enumerate().map(size).collect();
        let x = b.input("x", DType::F32, &sizes).unwrap();
        let total = b.reduce(Reduce::Sum, x, axes).unwrap();
        b.output("total", total);
        let tenths = std::iter::repeat_n(Scalar::from_f64(DType::F32, 0.1), shape.iter().product());
        let runs = [vec![Tensor::from_scalars(DType::F32, shape.into(), tenths).unwrap()]];
        check_on(&targets(), &b.finish(), &Options::default(), &runs, Tolerance::Each(6e-6));
    }
}

#[test]
fn slices_take_each_term_once() {
    let mut b = Builder::default();
    let shape = [b.symbol("rows"), b.symbol("columns")];
    let x = b.input("x", DType::F32, &shape).unwrap();
    // Terms that are stored as well are computed in the sum's own loop.
    let terms = b.indexed(&shape, |at| Expr::read(x, [at[0], at[1]]) * 2.0).unwrap();
    let totals = [0, 1].map(|axis| b.reduce(Reduce::Sum, terms, &[axis]).unwrap());
    let sizes: [&[i64]; 7] = [&[0, 3], &[3, 0], &[255, 3], &[256, 17], &[257, 1], &[2, 16_384], &[2, 16_387]];
    check(b, &[terms, totals[0], totals[1]], &sizes, &mut Random(1));
}
