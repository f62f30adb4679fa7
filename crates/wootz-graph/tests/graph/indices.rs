//! Index maps against brute force, with symbolic, empty and unit axes.

use fastrand::Rng;
use wootz_graph::Dim;
use wootz_graph::index::{self, axes, compose, flatten, unflatten, volume};

fn random_shape(rng: &mut Rng) -> Vec<Dim> {
    let [n, m] = [0, 1].map(Dim::symbol);
    let sizes = [&crate::fixed(&[1, 1, 2, 2, 3, 4])[..], &[n, n, m, n + 1, n * 2, m.min(2), n.floor_div(2)]].concat();
    (0..rng.usize(..5)).map(|_| if rng.u8(..40) == 0 { Dim::ZERO } else { *rng.choice(&sizes).unwrap() }).collect()
}

/// Another shape with the same factors.
fn regrouped(rng: &mut Rng, shape: &[Dim]) -> Vec<Dim> {
    let (mut factors, mut result) = ([shape, &[Dim::ONE]].concat(), Vec::new());
    if rng.bool() {
        rng.shuffle(&mut factors);
    }
    for factor in factors {
        match result.last_mut() {
            Some(last) if rng.bool() => *last = *last * factor,
            _ => result.push(factor),
        }
    }
    result
}

fn values(dims: &[Dim], symbols: &[i64], vars: &[i64]) -> Vec<i64> {
    dims.iter().map(|dim| dim.evaluate(symbols, vars)).collect()
}

fn positions(shape: &[i64]) -> Vec<Vec<i64>> {
    shape.iter().fold(vec![vec![]], |outer, &size| {
        outer.iter().flat_map(|at| (0..size).map(move |last| [&at[..], &[last]].concat())).collect()
    })
}

fn bindings() -> impl Iterator<Item = [i64; 2]> {
    [[0, 1], [1, 0], [1, 1], [1, 2], [2, 1], [2, 2], [3, 2], [2, 3]].into_iter()
}

#[test]
fn a_reshape_visits_the_source_in_order() {
    let (mut rng, mut compared) = (Rng::with_seed(1), 0);
    for round in 0..600 {
        let source = random_shape(&mut rng);
        // Unrelated shapes stand for those whose volumes only a check makes equal.
        let result = if round % 2 == 0 { regrouped(&mut rng, &source) } else { random_shape(&mut rng) };
        let maps = [index::reshape(&source, &result), unflatten(flatten(&axes(&result), &result), &source)];
        for symbols in bindings() {
            let [from, to] = [&source, &result].map(|shape| positions(&values(shape, &symbols, &[])));
            for (expected, at) in from.iter().zip(&to).filter(|_| from.len() == to.len()) {
                for map in &maps {
                    assert_eq!(&values(map, &symbols, at), expected, "{source:?} as {result:?} with {symbols:?}");
                }
                compared += 1;
            }
        }
    }
    assert!(compared > 10_000, "{compared}");
}

#[test]
fn flattening_cancels_unflattening() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1000 {
        let source = random_shape(&mut rng);
        let result = regrouped(&mut rng, &source);
        if volume(&source) != Dim::ZERO {
            let flat = Dim::var(0, volume(&source));
            assert_eq!(flatten(&unflatten(flat, &source), &source), flat, "{source:?}");
            let address = flatten(&index::reshape(&source, &result), &source);
            assert_eq!(address, flatten(&axes(&result), &result), "{source:?} as {result:?}");
        }
    }
}

#[test]
fn two_reshapes_compose_to_one() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..300 {
        let source = random_shape(&mut rng);
        let [middle, result] = [(); 2].map(|()| regrouped(&mut rng, &source));
        let map = compose(&index::reshape(&source, &middle), &index::reshape(&middle, &result));
        for symbols in bindings() {
            let [from, to] = [&source, &result].map(|shape| positions(&values(shape, &symbols, &[])));
            let found: Vec<_> = to.iter().map(|at| values(&map, &symbols, at)).collect();
            assert_eq!(found, from, "{source:?} as {middle:?} as {result:?} with {symbols:?}");
        }
    }
}

#[test]
fn a_broadcast_repeats_exactly_the_unit_axes() {
    let (mut rng, mut compared) = (Rng::with_seed(4), 0);
    for _ in 0..1500 {
        let [source, other] = [(); 2].map(|()| random_shape(&mut rng));
        let rank = source.len().max(other.len());
        let [a, b] = [&source, &other].map(|shape| [&vec![Dim::ONE; rank - shape.len()][..], shape].concat());
        let result: Vec<Dim> = a.iter().zip(&b).map(|(a, b)| a.broadcast(*b)).collect();
        let map = index::broadcast(&source, &result);
        for symbols in bindings() {
            let [a, b] = [&a, &b].map(|shape| values(shape, &symbols, &[]));
            let full = |(&a, &b): (&i64, &i64)| if a == 1 { Some(b) } else { (a == b || b == 1).then_some(a) };
            let Some(sizes) = a.iter().zip(&b).map(full).collect::<Option<Vec<i64>>>() else { continue };
            assert_eq!(values(&result, &symbols, &[]), sizes);
            for at in positions(&sizes) {
                let expected: Vec<i64> =
                    (rank - source.len()..rank).map(|k| if a[k] == 1 { 0 } else { at[k] }).collect();
                assert_eq!(values(&map, &symbols, &at), expected, "{source:?} to {result:?} with {symbols:?}");
                compared += 1;
            }
        }
    }
    assert!(compared > 10_000, "{compared}");
}
