//! Attention, as exporters spell it: shared loops, moved factors, recomputed masks and transposing copies.

use std::num::NonZeroUsize;
use std::sync::Arc;

use wootz::{Argument, Execution};
use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Scalar, Tensor, ValueId, optimize};
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, Tolerance, check, check_on, load, targets};
use crate::products::matmul;

const HEADS: i64 = 4;
const SIZE: i64 = 20;

/// Causal attention whose heads share keys and values in pairs. The first `queries - keys` rows see no key.
fn attention(b: &mut Builder, drops_nan: bool) -> ValueId {
    let [batch, queries, keys] = ["batch", "queries", "keys"].map(|name| b.symbol(name));
    let mut heads = |name, length, sharers: i64| {
        let x = b.input(name, DType::F32, &[batch, length, (HEADS / sharers * SIZE).into()]).unwrap();
        let shape = [batch, HEADS.into(), length, SIZE.into()];
        b.view(x, &shape, |at| vec![at[0], at[2], at[1].floor_div(sharers) * SIZE + at[3]]).unwrap()
    };
    let (q, k, v) = (heads("q", queries, 1), heads("k", keys, 2), heads("v", keys, 2));
    let k = b.transpose(k, &[0, 1, 3, 2]).unwrap();
    let [q, k] = [q, k].map(|x| b.map([x], |[x]| x * 0.75).unwrap());
    let rows = b.indexed(&[queries, Dim::ONE], |at| (at[0] + keys - queries).into()).unwrap();
    let columns = b.indexed(&[keys], |at| at[0].into()).unwrap();
    let hidden = Scalar::from_f64(DType::F32, f64::NEG_INFINITY);
    let mask = b.map([rows, columns], |[row, column]| row.less(column).select(hidden, 0.0)).unwrap();
    let scores = matmul(b, q, k);
    let scores = b.map([scores, mask], |[score, mask]| score + mask).unwrap();
    let peak = b.reduce(Reduce::Max, scores, &[3]).unwrap();
    let terms = b.map([scores, peak], |[score, peak]| (score - peak).exp()).unwrap();
    let total = b.reduce(Reduce::Sum, terms, &[3]).unwrap();
    let mut weights = b.map([terms, total], |[term, total]| term / total).unwrap();
    if drops_nan {
        weights = b.map([weights], |[x]| (!x.equal(&x)).select(0.0, &x)).unwrap();
    }
    // The values are computed in the middle of the softmax's kernel.
    let v = b.map([v], |[v]| v.tanh()).unwrap();
    matmul(b, weights, v)
}

#[test]
fn attention_is_one_kernel_after_its_operands_are_packed() {
    for (drops_nan, strict_math) in [(false, false), (true, false), (true, true)] {
        let (mut b, random) = (Builder::default(), &mut Random(1));
        let y = attention(&mut b, drops_nan);
        b.output("y", y);
        let graph = b.finish();
        let sizes = [[0, 3, 3], [1, 0, 3], [1, 3, 0], [2, 1, 37], [1, 3, 70], [1, 7, 4], [2, 17, 17], [1, 139, 70]];
        let (runs, options) =
            (sizes.map(|sizes| random.inputs(&graph, &sizes)), Options { strict_math, ..Options::default() });
        let kernels = check_on(&targets(), &graph, &options, &runs, Tolerance::Overall(1e-5));
        assert_eq!(kernels.iter().filter(|&kind| kind != "map").collect::<Vec<_>>(), ["product"]);
    }
}

#[test]
fn attention_needs_memory_in_proportion_to_its_length() {
    let mut b = Builder::default();
    let y = attention(&mut b, true);
    b.output("y", y);
    let program = lower(&optimize(b.finish()).unwrap(), &Target::native(), &Options::default()).unwrap();
    let library = Arc::new(load(&program));
    let [short, long] = [4096, 16384].map(|length| {
        let data = vec![0f32; length * (HEADS * SIZE) as usize];
        let mut execution = Execution::new(library.clone());
        execution.set_threads(NonZeroUsize::new(2));
        for (name, heads) in [("q", HEADS), ("k", HEADS / 2), ("v", HEADS / 2)] {
            let shape = [1, length, (heads * SIZE) as usize];
            execution.bind_input(name, Argument::slice(&data[..length * shape[2]]).shape(&shape)).unwrap();
        }
        execution.bind_output("y", Argument::no_value()).unwrap();
        execution.workspace_size().unwrap()
    });
    // One byte for each pair of tokens would be 16 MiB.
    assert!(short < 12 << 20 && long <= 4 * short, "{short} bytes, then {long}");
}

#[test]
fn a_divisor_that_is_not_the_rows_total_stays_with_its_operand() {
    let mut b = Builder::default();
    let n = b.symbol("n");
    let [x, v] = ["x", "v"].map(|name| b.input(name, DType::F32, &[n, n]).unwrap());
    let terms = b.map([x, v], |[x, v]| (x - v).exp()).unwrap();
    let total = b.reduce(Reduce::Sum, terms, &[0]).unwrap();
    let weights = b.map([terms, total], |[term, total]| term / total).unwrap();
    let y = matmul(&mut b, weights, v);
    check(b, &[y], &[&[0], &[5], &[70]], &mut Random(2));
}

#[test]
fn the_quicker_exponential_is_accurate_down_to_where_it_gives_zero() {
    let mut b = Builder::default();
    let length = b.symbol("length");
    let x = b.input("x", DType::F32, &[length]).unwrap();
    let y = b.map([x], |[x]| x.exp()).unwrap();
    b.output("y", y);
    let edges = [f64::NEG_INFINITY, -3e38, -110.0, 0.0, 88.72, 88.73, 3e38, f64::INFINITY, f64::NAN];
    let values: Vec<f64> = (-86_900..89_500).step_by(7).map(|x| f64::from(x) / 1e3).chain(edges).collect();
    let x =
        Tensor::from_scalars(DType::F32, vec![values.len()], values.iter().map(|&x| Scalar::from_f64(DType::F32, x)));
    check_on(&targets(), &b.finish(), &Options::default(), &[vec![x.unwrap()]], Tolerance::Each(6e-7));
}

#[test]
fn products_of_one_operand_are_joined_with_their_biases_and_scales() {
    for is_by_column in [false, true] {
        let (mut b, random) = (Builder::default(), &mut Random(4));
        let rows = b.symbol("rows");
        let x = b.input("x", DType::F32, &[rows, 24.into()]).unwrap();
        let [q, k, v] = [(40, true), (7, false), (20, true)].map(|(columns, has_bias)| {
            let w = random.weight(&mut b, &if is_by_column { [columns, 24] } else { [24, columns] });
            let w = if is_by_column { b.transpose(w, &[1, 0]).unwrap() } else { w };
            let (y, bias) = (matmul(&mut b, x, w), random.weight(&mut b, &[columns]));
            if has_bias { b.map([bias, y], |[bias, y]| bias + y).unwrap() } else { y }
        });
        let q = b.map([q], |[q]| q * 0.3).unwrap();
        let fill = Scalar::from_f64(DType::F32, 0.25);
        let padded = |x| move |at: &[Dim]| Expr::read_or(x, [at[0], at[1] - 2], fill);
        let outputs = [q, k, v].map(|x| b.indexed(&[rows, 50.into()], padded(x)).unwrap());
        assert_eq!(check(b, &outputs, &[&[0], &[1], &[31]], random), ["product", "map", "map", "map"]);
    }
}

#[test]
fn heads_of_any_size_are_joined() {
    let mut b = Builder::default();
    let length = b.symbol("length");
    let outputs = [(16, 0), (48, 0), (20, 0), (32, 4), (32, 16)].map(|(size, skip)| {
        let x = b.input(&format!("x{size}_{skip}"), DType::F32, &[3.into(), length, size.into()]).unwrap();
        let place = |at: &[Dim]| vec![(at[1] + skip).floor_div(size), at[0], (at[1] + skip).modulo(size)];
        b.view(x, &[length, (3 * size - skip).into()], place).unwrap()
    });
    check(b, &outputs, &[&[1], &[19]], &mut Random(5));
}

#[test]
fn transposing_stages_handle_edges_padding_and_other_operands() {
    let mut b = Builder::default();
    let [rows, columns] = ["rows", "columns"].map(|name| b.symbol(name));
    let x = b.input("x", DType::F32, &[2.into(), rows, columns]).unwrap();
    let y = b.input("y", DType::F32, &[2.into(), columns, rows]).unwrap();
    let narrow = b.input("narrow", DType::I32, &[3.into(), columns]).unwrap();
    let [turned, wide] = [(x, &[0, 2, 1][..]), (narrow, &[1, 0])].map(|(x, order)| b.transpose(x, order).unwrap());
    let sum = b.map([turned, y], |[x, y]| x - y).unwrap();
    let fill = Scalar::from_f64(DType::F32, 0.25);
    let padded =
        b.indexed(&[columns + 2, rows + 3], |at| Expr::read_or(x, [Dim::ONE, at[1] - 2, at[0] - 1], fill)).unwrap();
    check(b, &[sum, wide, padded], &[&[0, 3], &[1, 1], &[16, 32], &[5, 131], &[150, 19]], &mut Random(3));
}

#[test]
fn exponentials_that_are_not_less_their_maximum_are_divided_before_the_product() {
    let mut b = Builder::default();
    let [scores, values] = ["scores", "values"].map(|name| b.input(name, DType::F32, &[32.into(), 32.into()]).unwrap());
    let terms = b.map([scores], |[score]| (score - -83.0).exp()).unwrap();
    let total = b.reduce(Reduce::Sum, terms, &[1]).unwrap();
    let weights = b.map([terms, total], |[term, total]| term / total).unwrap();
    let values = b.map([values], |[value]| value + 1000.0).unwrap();
    let y = matmul(&mut b, weights, values);
    check(b, &[y], &[&[]], &mut Random(9));
}
