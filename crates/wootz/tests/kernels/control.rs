//! Branches, loops, sizes from data, and sweeps.

use wootz_graph::{Access, Builder, DType, Dim, Expr, Iteration, Reduce, Scalar, Tensor, ValueId};
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, Tolerance, check, check_on, fixed, load, run, targets};

fn ints(values: &[i64], shape: &[usize]) -> Tensor {
    let elements = values.iter().map(|&value| Scalar::from_i128(DType::I64, value.into()));
    Tensor::from_scalars(DType::I64, shape.into(), elements).unwrap()
}

fn check_runs(mut b: Builder, outputs: &[ValueId], runs: &[Vec<Tensor>]) {
    outputs.iter().enumerate().for_each(|(number, &output)| b.output(&format!("y{number}"), output));
    check_on(&targets()[2..], &b.finish(), &Options::default(), runs, Tolerance::Overall(3e-5));
}

#[test]
fn scans_scatters_and_sorts_agree_along_every_axis() {
    for (axis, dtype) in [(0, DType::F32), (1, DType::I32), (2, DType::F16), (2, DType::U8)] {
        let mut b = Builder::default();
        let shape = [Dim::fixed(3), b.symbol("m"), b.symbol("n")];
        let [x, updates] = ["x", "updates"].map(|name| b.input(name, dtype, &shape).unwrap());
        let positions = b.input("positions", DType::I64, &shape).unwrap();
        let doubled = b.map([x], |[x]| x * 2.0).unwrap();
        let by_line = b.view(positions, &shape, |at| (0..3).map(|k| at[k] * i64::from(k == axis)).collect()).unwrap();
        let outputs = [
            b.scan(Reduce::Sum, doubled, axis),
            b.scan(Reduce::Max, x, axis),
            b.scatter(x, axis, positions, updates, None),
            b.scatter(doubled, axis, by_line, updates, Some(Reduce::Max)),
            b.sort(x, axis, false, shape[axis]),
            b.sort(updates, axis, true, shape[axis].min(2)),
        ];
        check(b, &outputs.map(Result::unwrap), &[&[5, 83], &[1, 1], &[0, 4], &[40, 3]], &mut Random(1));
    }
}

#[test]
fn a_sort_puts_nan_last_and_keeps_the_order_of_zeros() {
    let mut b = Builder::default();
    let x = b.input("x", DType::F32, &fixed([6])).unwrap();
    let order = b.sort(x, 0, false, 6.into()).unwrap();
    b.output("order", order);
    let library = load(&lower(&b.finish(), &Target::native(), &Options::default()).unwrap());
    let values = [-f64::NAN, 0.0, f64::INFINITY, -0.0, -2.0, f64::NEG_INFINITY];
    let x = Tensor::from_scalars(DType::F32, vec![6], values.map(|x| Scalar::from_f64(DType::F32, x))).unwrap();
    assert_eq!(run(&library, &[x]).unwrap(), [ints(&[5, 4, 1, 3, 2, 0], &[6])]);
}

#[test]
fn sizes_from_data_follow_one_another() {
    let mut b = Builder::default();
    let n = b.symbol("n");
    let (mut x, mut outputs) = (b.input("x", DType::F32, &[n]).unwrap(), vec![]);
    let early = b.map([x], |[x]| x.exp()).unwrap();
    for threshold in [-0.5, 0.0, 0.7] {
        let mask = b.map([x], |[x]| Expr::from(threshold).less(x)).unwrap();
        let chosen = b.compact(mask).unwrap();
        let zero = Scalar::from_f64(DType::F32, 0.0);
        x = b.indexed(&b.shape(chosen), |at| Expr::read_or(x, [Expr::read(chosen, [at[0]])], zero)).unwrap();
        let total = b.reduce(Reduce::Sum, x, &[0]).unwrap();
        outputs.extend([chosen, b.map([early, total], |[early, total]| early * total).unwrap()]);
    }
    check(b, &outputs, &[&[300], &[0], &[1], &[20_000]], &mut Random(2));
}

#[test]
fn branches_give_different_sizes_and_nest() {
    let (mut b, mut random) = (Builder::default(), Random(3));
    let n = b.symbol("n");
    let x = b.input("x", DType::F32, &[n, 20.into()]).unwrap();
    let choice = b.input("choice", DType::I64, &[]).unwrap();
    let [outer, inner] = [1.0, 2.0].map(|limit| b.map([choice], |[choice]| choice.less(limit)).unwrap());
    let (weight, squared) = (random.weight(&mut b, &[20, 33]), b.map([x], |[x]| x.clone() * x).unwrap());
    let results = b.branch(outer, |b, taken| match taken {
        true => Ok(vec![product(b, squared, weight), x]),
        false => b.branch(inner, |b, taken| Ok(vec![if taken { x } else { b.concat(&[x, squared], 0)? }, squared])),
    });
    let mut outputs = results.unwrap();
    outputs.push(b.map([outputs[0]], |[y]| y + 1.0).unwrap());
    let runs =
        [(0, 7), (1, 7), (2, 7), (2, 0)].map(|(k, n)| vec![random.tensor(DType::F32, &[n, 20]), ints(&[k], &[])]);
    check_runs(b, &outputs, &runs);
}

fn product(b: &mut Builder, x: ValueId, weight: ValueId) -> ValueId {
    let (shape, terms) = ([b.shape(x)[0], b.shape(weight)[1]], [b.shape(weight)[0]]);
    let access =
        |at: &[Dim], k: &[Dim]| [[at[0], k[0]], [k[0], at[1]]].map(|at| Access { index: at.into(), padded: false });
    b.contract([x, weight], &shape, &terms, access).unwrap()
}

#[test]
fn loops_swap_grow_collect_and_stop() {
    let (mut b, mut random) = (Builder::default(), Random(4));
    let [x, y] = ["x", "y"].map(|name| b.input(name, DType::F32, &fixed([2, 24])).unwrap());
    let [limit, stop] = ["limit", "stop"].map(|name| b.input(name, DType::I64, &[]).unwrap());
    let (limit, weight) = (b.elements(limit, "the limit").unwrap()[0], random.weight(&mut b, &[24, 24]));
    let outputs = b.repeat(Some(limit), None, &[x, y, x, y], |b, count, state| {
        let mixed = product(b, state[0], weight);
        let mixed = b.map([mixed], |[mixed]| (mixed * 0.1).tanh())?;
        let inner = b.repeat(Some(count.min(3)), None, &[state[1]], |b, _, inner| {
            let next = b.map([inner[0], mixed], |[a, b]| a * 0.5 + b)?;
            Ok(Iteration { proceed: None, next: vec![next], collected: vec![] })
        })?;
        let next = vec![inner[0], state[0], b.concat(&[state[2], mixed], 0)?, b.concat(&[mixed, state[3]], 1)?];
        let proceed = Some(b.map([stop], |[stop]| Expr::from(count).less(stop))?);
        Ok(Iteration { proceed, next, collected: vec![mixed] })
    });
    let mut inputs = |limit, stop| {
        let [x, y] = [(); 2].map(|()| random.tensor(DType::F32, &[2, 24]));
        vec![x, y, ints(&[limit], &[]), ints(&[stop], &[])]
    };
    check_runs(b, &outputs.unwrap(), &[inputs(0, 5), inputs(-3, 5), inputs(1, 5), inputs(40, 99), inputs(i64::MAX, 6)]);
}

#[test]
fn a_size_from_data_that_is_negative_or_huge_fails_the_run() {
    let mut b = Builder::default();
    let shape = b.input("shape", DType::I64, &fixed([2])).unwrap();
    let sizes = b.sizes(shape, "a size").unwrap();
    let y = b.indexed(&sizes, |at| at[1].into()).unwrap();
    b.output("y", y);
    let library = load(&lower(&b.finish(), &Target::native(), &Options::default()).unwrap());
    let result = |sizes: [i64; 2]| run(&library, &[ints(&sizes, &[2])]);
    assert_eq!(result([2, 2]).unwrap(), [ints(&[0, 1, 0, 1], &[2, 2])]);
    assert!(result([2, -1]).unwrap_err().contains("a size cannot be negative"));
    assert!(result([1 << 40, 1 << 40]).unwrap_err().contains("overflows"));
}
