//! What only large weights get: Strassen's algorithm, and storage in 16 bits.

use wootz_graph::{Builder, DType, Dim, Graph, Scalar, Tensor};
use wootz_kernel::{Options, Program, Target, lower};

use crate::harness::{Random, Tolerance, check_on, every_target, load, run, targets};
use crate::products::matmul;

/// `x[batch, rows, terms]` times `weight`, plus a bias.
fn layer(weight: Tensor) -> Graph {
    let mut b = Builder::default();
    let (terms, columns) = (weight.shape()[0] as i64, weight.shape()[1] as i64);
    let shape = [b.symbol("batch"), b.symbol("rows"), Dim::fixed(terms)];
    let (x, weight) = (b.input("x", DType::F32, &shape).unwrap(), b.constant(weight));
    let (product, bias) = (matmul(&mut b, x, weight), Random(7).weight(&mut b, &[columns]));
    let y = b.map([product, bias], |[product, bias]| product + bias * 1e-30).unwrap();
    b.output("y", y);
    b.finish()
}

fn changed(tensor: &Tensor, change: impl Fn(usize, f64) -> f64) -> Tensor {
    let elements = tensor.iter().enumerate().map(|(at, x)| Scalar::from_f64(DType::F32, change(at, x.to_f64())));
    Tensor::from_scalars(DType::F32, tensor.shape().into(), elements).unwrap()
}

fn narrowed(tensor: &Tensor) -> Tensor {
    changed(tensor, |_, x| Scalar::from_f64(DType::BF16, x).to_f64())
}

fn native(graph: &Graph, strict_math: bool) -> Program {
    lower(graph, &Target::native(), &Options { strict_math, ..Options::default() }).unwrap()
}

fn halves(program: &Program) -> bool {
    program.versions[0].functions.iter().any(|function| function.name.ends_with("add_keep"))
}

#[test]
fn halved_and_narrow_products_agree_with_the_interpreter() {
    let random = &mut Random(1);
    let odd_tile = every_target().into_iter().find(|target| target.tile_rows % 2 == 1).unwrap();
    let targets = [targets(), vec![odd_tile]].concat();
    for (terms, columns, narrows) in [(256, 288, false), (544, 256, true), (301, 70, true)] {
        let weight = random.tensor(DType::F32, &[terms, columns]);
        let graph = layer(if narrows { narrowed(&weight) } else { weight });
        let program = native(&graph, false);
        assert_eq!(halves(&program), columns >= 256);
        assert_eq!(program.weights[0].stored_bytes() < (terms * columns * 3) as u64, narrows);
        let runs = [[1, 1], [1, 6], [1, 7], [3, 5], [2, 83], [1, 150], [0, 70]];
        let runs = runs.map(|[batch, rows]| vec![random.tensor(DType::F32, &[batch, rows, terms])]);
        check_on(&targets, &graph, &Options::default(), &runs, Tolerance::Overall(3e-6));
    }
}

#[test]
fn a_row_is_accurate_whatever_its_partner_holds() {
    let random = &mut Random(2);
    let graph = layer(random.tensor(DType::F32, &[256, 256]));
    let scales = [1e30, 1e-20, 0.0, 1e6, f64::NAN, 1.0, 1.0, f64::INFINITY, 1.0];
    let x = changed(&random.tensor(DType::F32, &[1, 90, 256]), |at, x| x * scales[at / 256 % scales.len()]);
    let [fast, strict] = [false, true].map(|strict_math| {
        let program = native(&graph, strict_math);
        assert_eq!(halves(&program), !strict_math);
        run(&load(&program), std::slice::from_ref(&x)).unwrap().remove(0)
    });
    for (at, (fast, strict)) in fast.iter().zip(strict.iter()).enumerate() {
        let (fast, strict, scale) = (fast.to_f64(), strict.to_f64(), scales[at / 256 % scales.len()]);
        let agrees = if scale.is_finite() { (fast - strict).abs() <= 1e-4 * scale } else { fast.is_nan() };
        assert!(agrees, "element {at} is {fast:e}, not {strict:e}");
    }
}

/// Checks the elements that are `marked`, and then the rest, each beside their own root mean square.
fn assert_each_kind_is_accurate(weight: Tensor, x: Tensor, is_marked: impl Fn(usize) -> bool) {
    let graph = layer(weight);
    let [fast, strict] = [false, true].map(|strict_math| {
        let program = native(&graph, strict_math);
        assert_eq!(halves(&program), !strict_math);
        run(&load(&program), std::slice::from_ref(&x)).unwrap().remove(0)
    });
    let (mut errors, mut sizes) = ([0.0; 2], [0.0; 2]);
    for (at, (fast, strict)) in fast.iter().zip(strict.iter()).enumerate() {
        errors[usize::from(is_marked(at))] += (fast.to_f64() - strict.to_f64()).powi(2);
        sizes[usize::from(is_marked(at))] += strict.to_f64().powi(2);
    }
    let [rest, marked] = [0, 1].map(|kind| (errors[kind] / sizes[kind]).sqrt());
    assert!(rest < 1e-6 && marked < 1e-6, "{rest:e} and {marked:e}");
}

#[test]
fn a_row_with_one_large_element_is_as_accurate_as_its_dense_partner() {
    let random = &mut Random(5);
    let (weight, x) = (random.tensor(DType::F32, &[256, 256]), random.tensor(DType::F32, &[1, 88, 256]));
    // Such rows come first in some pairs, and last in others.
    let is_peaked = |at: usize| matches!(at / 256 % 4, 1 | 2);
    let x = changed(&x, |at, x| if is_peaked(at) { f64::from(at % 256 == at / 256) + x * 1e-3 } else { x });
    assert_each_kind_is_accurate(weight, x, is_peaked);
}

#[test]
fn a_small_column_is_as_accurate_as_its_large_partner() {
    let random = &mut Random(6);
    let (weight, x) = (random.tensor(DType::F32, &[256, 288]), random.tensor(DType::F32, &[1, 88, 256]));
    let is_small = |at: usize| (at % 288).is_multiple_of(3);
    assert_each_kind_is_accurate(changed(&weight, |at, x| if is_small(at) { x / 40.0 } else { x }), x, is_small);
}

#[test]
fn a_sample_has_the_same_bits_in_any_batch() {
    let random = &mut Random(3);
    let library = load(&native(&layer(random.tensor(DType::F32, &[256, 256])), false));
    for rows in [1, 20, 97] {
        let batch = random.tensor(DType::F32, &[5, rows, 256]);
        let last = |tensor: &Tensor| tensor.bytes()[tensor.bytes().len() - rows * 1024..].to_vec();
        let alone = Tensor::new(DType::F32, vec![1, rows, 256], last(&batch)).unwrap();
        let [together, alone] = [batch, alone].map(|x| last(&run(&library, &[x]).unwrap()[0]));
        assert!(together == alone);
    }
}

#[test]
fn sparse_weights_and_those_of_unlike_sizes_are_never_added() {
    let weight = Random(4).tensor(DType::F32, &[256, 256]);
    let tiny_term = changed(&weight, |at, x| if at / 256 == 9 { x * 1e-4 } else { x });
    let tiny_column = changed(&weight, |at, x| if at % 256 == 9 { x * 1e-4 } else { x });
    let infinite = changed(&weight, |at, x| if at == 9 { f64::INFINITY } else { x });
    let permutation = changed(&weight, |at, x| f64::from(at / 256 * 7 % 256 == at % 256) + x * 1e-9);
    let triangle = changed(&weight, |at, _| f64::from(at / 256 <= at % 256));
    assert!(halves(&native(&layer(weight), false)));
    assert!(
        [tiny_term, tiny_column, infinite, permutation, triangle]
            .into_iter()
            .all(|weight| !halves(&native(&layer(weight), false)))
    );
}
