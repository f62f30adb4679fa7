//! Symbolic integers against plain i128 arithmetic.

use fastrand::Rng;
use wootz_graph::{Atom, Dim};

const LIMITS: [i64; 8] = [i64::MAX, i64::MAX - 1, i64::MIN, i64::MIN + 1, 1 << 62, -(1 << 62), 1 << 48, 1 << 32];

struct Point {
    symbols: [i64; 3],
    vars: [i64; 3],
}

/// A dimension, and at each point the value of the expression that made it. There is none where a
/// part overflows i64, divides by zero or breaks its operation's precondition.
#[derive(Clone)]
struct Sample {
    dim: Dim,
    values: Vec<Option<i128>>,
}

fn floor_div(a: i128, b: i128) -> Option<i128> {
    (a * b.signum()).checked_div_euclid(b.abs())
}

/// The value of `dim` without wrapping, unless it passes even i128.
fn exact(dim: Dim, point: &Point) -> Option<i128> {
    let atom = |atom: Atom| match atom {
        Atom::Symbol(id) => Some(point.symbols[id as usize].into()),
        Atom::Var(id, _) => Some(point.vars[id as usize].into()),
        Atom::FloorDiv(a, b) => Some(floor_div(exact(a, point)?, exact(b, point)?).unwrap_or(0)),
        Atom::Min(a, b) => Some(exact(a, point)?.min(exact(b, point)?)),
        Atom::Max(a, b) => Some(exact(a, point)?.max(exact(b, point)?)),
        Atom::Broadcast(a, b) => exact(if exact(a, point)? == 1 { b } else { a }, point),
    };
    dim.terms().iter().try_fold(i128::from(dim.constant_term()), |sum, term| {
        let product = term.factors.iter().try_fold(i128::from(term.coefficient), |p, &a| p.checked_mul(atom(a)?));
        sum.checked_add(product?)
    })
}

struct Trial {
    rng: Rng,
    points: Vec<Point>,
    samples: Vec<Sample>,
}

impl Trial {
    fn new(seed: u64, huge_constants: bool, huge_symbols: bool) -> Trial {
        let mut rng = Rng::with_seed(seed);
        let [n, m, _] = [0, 1, 2].map(Dim::symbol);
        let mut extents = vec![Dim::fixed(2), Dim::fixed(4), Dim::fixed(6), n, m, n * m, n + 1, n * 2, m.min(3)];
        extents.extend(huge_constants.then_some(Dim::fixed(1 << 62)));
        let extents = [(); 3].map(|()| *rng.choice(&extents).unwrap());
        let mut points = Vec::new();
        while points.len() < 24 {
            let symbols = [(); 3].map(|()| match rng.u8(..4) {
                0 if huge_symbols => rng.choice(LIMITS).unwrap().saturating_abs(),
                1 => rng.i64(0..40),
                _ => rng.i64(0..4),
            });
            let mut point = Point { symbols, vars: [0; 3] };
            let sizes = extents.map(|extent| i64::try_from(exact(extent, &point).unwrap()).unwrap_or(0));
            if !sizes.contains(&0) {
                point.vars = sizes.map(|size| [0, size - 1, rng.i64(0..size)][rng.usize(..3)]);
                points.push(point);
            }
        }
        let mut leaves: Vec<Dim> =
            (0..3).flat_map(|id| [Dim::symbol(id), Dim::var(id as usize, extents[id as usize])]).collect();
        leaves.extend((0..5).map(|_| Dim::fixed(rng.i64(-3..9))));
        leaves.extend((0..4 * usize::from(huge_constants)).map(|_| Dim::fixed(rng.choice(LIMITS).unwrap())));
        let sample = |dim| Sample { dim, values: points.iter().map(|point| exact(dim, point)).collect() };
        Trial { samples: leaves.into_iter().chain(extents).map(sample).collect(), rng, points }
    }

    fn pick(&mut self) -> Sample {
        self.rng.choice(&self.samples).unwrap().clone()
    }

    /// Applies a random operation, and describes it.
    fn grow(&mut self) -> (Sample, String) {
        type Operation = (&'static str, fn(Dim, Dim) -> Dim, fn(i128, i128) -> Option<i128>);
        let operations: [Operation; 11] = [
            ("+", |a, b| a + b, |a, b| Some(a + b)),
            ("+", |a, b| a + b, |a, b| Some(a + b)),
            ("-", |a, b| a - b, |a, b| Some(a - b)),
            ("*", |a, b| a * b, |a, b| Some(a * b)),
            ("neg", |a, _| -a, |a, _| Some(-a)),
            ("floor_div", Dim::floor_div, floor_div),
            ("ceil_div", Dim::ceil_div, |a, b| (b > 0).then(|| (a + b - 1).div_euclid(b))),
            ("modulo", Dim::modulo, |a, b| Some(a - floor_div(a, b)? * b)),
            ("min", Dim::min, |a, b| Some(a.min(b))),
            ("max", Dim::max, |a, b| Some(a.max(b))),
            ("broadcast", Dim::broadcast, |a, b| if a == 1 { Some(b) } else { (a == b || b == 1).then_some(a) }),
        ];
        let ((name, symbolic, plain), a, b) = (self.rng.choice(operations).unwrap(), self.pick(), self.pick());
        let value = |(a, b): (&Option<i128>, &Option<i128>)| plain((*a)?, (*b)?).filter(|&v| i64::try_from(v).is_ok());
        let sample =
            Sample { dim: symbolic(a.dim, b.dim), values: a.values.iter().zip(&b.values).map(value).collect() };
        self.samples.push(sample.clone());
        let story = format!("({:?}) {name} ({:?}) gave {:?}", a.dim, b.dim, sample.dim);
        (sample, story)
    }
}

fn check_operations_and_proofs(huge_constants: bool, huge_symbols: bool) {
    let (mut compared, mut proven) = (0, [0; 3]);
    for seed in 0..SEEDS {
        let mut trial = Trial::new(seed, huge_constants, huge_symbols);
        for _ in 0..40 {
            let (a, story) = trial.grow();
            for (point, value) in trial.points.iter().zip(&a.values) {
                let Some(value) = *value else { continue };
                let (symbols, vars) = (&point.symbols, &point.vars);
                assert!(exact(a.dim, point).is_none_or(|found| found == value), "{story} at {symbols:?} {vars:?}");
                // Simplified dividends move by a little, so wrapping is only safe away from the limits.
                if !huge_symbols && value.abs() < 1 << 62 {
                    assert_eq!(i128::from(a.dim.evaluate(symbols, vars)), value, "{story} at {symbols:?} {vars:?}");
                }
                compared += 1;
            }
            for _ in 0..3 {
                let b = trial.pick();
                for (a, b) in [(&a, &b), (&b, &a)] {
                    let claims =
                        [a.dim.provably_le(b.dim), a.dim.provably_differs(b.dim), a.dim.provably_within(b.dim)];
                    for (x, y) in a.values.iter().zip(&b.values).filter_map(|(x, y)| x.zip(*y)) {
                        for (kind, truth) in [x <= y, x != y, (0..y).contains(&x)].into_iter().enumerate() {
                            assert!(truth || !claims[kind], "proof {kind} of {:?} = {x} and {:?} = {y}", a.dim, b.dim);
                            proven[kind] += u64::from(claims[kind]);
                        }
                    }
                }
            }
        }
    }
    assert!(compared > SEEDS * 400 && proven.iter().all(|&count| count > SEEDS * 100), "{compared} {proven:?}");
}

const SEEDS: u64 = 150;

#[test]
fn operations_and_proofs_hold_for_small_values() {
    check_operations_and_proofs(false, false);
}

#[test]
fn operations_and_proofs_hold_for_constants_near_the_limits() {
    check_operations_and_proofs(true, false);
}

#[test]
fn operations_and_proofs_hold_for_symbols_near_the_limits() {
    check_operations_and_proofs(true, true);
}

#[test]
fn substitution_and_strides_agree_with_evaluation() {
    for seed in 0..SEEDS / 3 {
        let mut trial = Trial::new(seed, false, false);
        for _ in 0..25 {
            let (Sample { dim, values }, story) = trial.grow();
            for (point, value) in trial.points.iter().zip(values).take(4) {
                let Some(value) = value else { continue };
                let at = point.vars.map(Dim::fixed);
                let pin = |dim: Dim| dim.substitute_symbols(&|id| point.symbols[id as usize].into());
                let expected = Dim::fixed(value as i64);
                assert_eq!([pin(dim.substitute(&at)), pin(dim).substitute(&at)], [expected; 2], "{story}");
                for (id, stride) in (0..3).filter_map(|id| Some((id, dim.stride(id)?))) {
                    let mut next = Point { ..*point };
                    next.vars[id] += 1;
                    assert_eq!(exact(dim, &next).unwrap() - value, exact(stride, point).unwrap(), "{story}");
                }
            }
        }
    }
}

#[test]
fn division_recovers_the_outer_and_inner_index() {
    let [n, m] = [0, 1].map(Dim::symbol);
    for size in [Dim::fixed(32), n, n * 4, n * m, n + 1, n + m, n.min(512), n.ceil_div(2), n.broadcast(m)] {
        let (outer, inner) = (Dim::var(0, m), Dim::var(1, size));
        assert_eq!((outer * size + inner).floor_div(size), outer, "{size:?}");
        assert_eq!((outer * size + inner).modulo(size), inner, "{size:?}");
    }
}

#[test]
fn strided_layers_agree_on_their_size() {
    let n = Dim::symbol(0);
    assert_eq!(n.ceil_div(2).ceil_div(2), n.ceil_div(4));
    assert_eq!((n + 2 - 3).floor_div(2) + 1, n.ceil_div(2));
}

#[test]
fn the_limits_of_i64_mean_no_limit_but_prove_nothing_more() {
    let (n, most) = (Dim::symbol(0), Dim::fixed(i64::MAX));
    assert_eq!((n.min(most), n.max(i64::MIN)), (n, n));
    assert!(!most.provably_within(Dim::fixed(4)) && !n.provably_differs(most));
    assert_eq!(n.ceil_div(most).evaluate(&[7], &[]), 1);
    assert_eq!((n + i64::MIN).ceil_div(n + 4).evaluate(&[0], &[]), -(1 << 61));
    assert_eq!(most.ceil_div(2), Dim::fixed(1 << 62));
    assert_eq!((most + 1).as_fixed(), None);
    assert_ne!(n * (1 << 32) * (1 << 32), Dim::ZERO);
}

#[test]
fn deep_sizes_stay_cheap() {
    let [n, m] = [0, 1].map(Dim::symbol);
    let squared = (0..200).fold(n + m, |size, _| size * size);
    assert_eq!(squared.evaluate(&[0, 1], &[]), 1);
    let shared = (0..200).fold(n, |size, step| (size + m).floor_div(size.min(step + 2) + 1) + size.floor_div(3));
    let pinned = shared.substitute_symbols(&|id| Dim::fixed(50 + i64::from(id)));
    assert_eq!(pinned.as_fixed(), Some(shared.evaluate(&[50, 51], &[])));
}

#[test]
fn a_proof_about_a_wide_sum_ends() {
    let excess = |id: u32| (Dim::symbol(2 * id) - Dim::symbol(2 * id + 1)).max(0).min(1);
    let count: Dim = (0..300).map(excess).sum();
    assert!(!count.provably_le(Dim::ONE) && count.provably_le(Dim::fixed(300)));
}
