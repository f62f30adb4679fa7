//! Models whose code has to be arranged differently for its size to stay linear.

use wootz_graph::{Builder, DType, Iteration, Reduce, Scalar, Tensor, ValueId};
use wootz_kernel::loops::{Inst, Stmt};
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, Tolerance, check_on, fixed, load, run};

/// Each layer is a kernel, with a weight of its own.
fn layers(b: &mut Builder, mut x: ValueId, random: &mut Random) -> ValueId {
    for _ in 0..250 {
        let (weight, greatest) = (random.weight(b, &[5]), b.scan(Reduce::Max, x, 0).unwrap());
        x = b.map([x, greatest, weight], |[x, greatest, weight]| x - greatest * 0.001 + weight).unwrap();
    }
    x
}

#[test]
fn a_long_entry_function_runs_and_fails_in_parts() {
    let (mut b, mut random) = (Builder::default(), Random(1));
    let n = b.symbol("n");
    let (x, k) = (b.input("x", DType::F32, &[n, 5.into()]).unwrap(), b.input("k", DType::I64, &[]).unwrap());
    let (early, limit) = (layers(&mut b, x, &mut random), b.elements(k, "the limit").unwrap()[0]);
    let is_small = b.map([k], |[k]| k.less(2.0)).unwrap();
    let looped = b.repeat(Some(limit), None, &[early], |b, _, state| {
        let next =
            b.branch(is_small, |b, taken| Ok(vec![if taken { early } else { layers(b, state[0], &mut Random(2)) }]))?;
        Ok(Iteration { proceed: None, collected: next.clone(), next })
    });
    let looped = looped.unwrap();
    let index = b.checked_index(k, 4.into()).unwrap();
    let late = layers(&mut b, looped[0], &mut random);
    for (name, value) in [("early", early), ("steps", looped[1]), ("index", index), ("late", late)] {
        b.output(name, value);
    }
    let (graph, target) = (b.finish(), Target::native());
    let mut inputs = |rows, k| {
        vec![
            random.tensor(DType::F32, &[rows, 5]),
            Tensor::from_scalars(DType::I64, vec![], [Scalar::from_i128(DType::I64, k)]).unwrap(),
        ]
    };
    let runs = [inputs(3, 0), inputs(2, 1), inputs(4, 3)];
    check_on(std::slice::from_ref(&target), &graph, &Options::default(), &runs, Tolerance::Overall(3e-5));

    let program = lower(&graph, &target, &Options::default()).unwrap();
    let functions = &program.versions[0].functions;
    assert!(functions.iter().filter(|function| function.name.starts_with("wootz_graph")).count() > 8);
    assert!(run(&load(&program), &inputs(2, 4)).unwrap_err().contains("out of range for an axis of size 4"));
}

#[test]
fn parts_of_many_lengths_are_joined_by_linear_code() {
    let joined = |count: usize| {
        let mut b = Builder::default();
        let lengths: Vec<_> = (0..count).map(|number| b.symbol(&format!("n{number}"))).collect();
        let parts: Vec<_> = lengths.iter().map(|&length| b.input("x", DType::I32, &[length]).unwrap()).collect();
        let y = b.concat(&parts, 0).unwrap();
        b.output("y", y);
        b.finish()
    };
    let (target, options, mut random) = (Target::native(), Options::default(), Random(3));
    let size = |count| lower(&joined(count), &target, &options).unwrap().to_string().lines().count();
    assert!(size(600) < 2 * size(300) + size(300) / 8);
    for count in [40, 260] {
        let inputs = (0..count).map(|number| random.tensor(DType::I32, &[number % 7])).collect();
        check_on(std::slice::from_ref(&target), &joined(count), &options, &[inputs], Tolerance::Overall(0.0));
    }
}

#[test]
fn a_long_chain_of_shuffles_is_stored_now_and_then() {
    let mut b = Builder::default();
    let shape = fixed([6, 35]);
    let mut x = b.input("x", DType::F32, &shape).unwrap();
    for layer in 0..80 {
        let turned = b.view(x, &[shape[1], shape[0]], |at| vec![at[1], at[0]]).unwrap();
        x = b.reshape(turned, &shape).unwrap();
        x = if layer == 70 { b.map([x], |[x]| -x).unwrap() } else { x };
    }
    let totals = b.reduce(Reduce::Sum, x, &[0]).unwrap();
    [("y", x), ("totals", totals)].into_iter().for_each(|(name, value)| b.output(name, value));
    let inputs = vec![Random(4).tensor(DType::F32, &[6, 35])];
    let kernels = check_on(&[Target::native()], &b.finish(), &Options::default(), &[inputs], Tolerance::Overall(1e-6));
    assert!(kernels.len() > 3, "{kernels:?}");
}

#[test]
fn checking_indices_takes_no_more_stack_in_a_longer_model() {
    let stack_words = |count: usize| {
        let mut b = Builder::default();
        let mut k = b.input("k", DType::I64, &fixed([3])).unwrap();
        for _ in 0..count {
            let index = b.checked_index(k, 4.into()).unwrap();
            k = b.map([index], |[index]| index - 1.0).unwrap();
        }
        b.output("k", k);
        let program = lower(&b.finish(), &Target::native(), &Options::default()).unwrap();
        let words = |stmt: &Stmt| if let Stmt::Let(_, Inst::Stack(_, words)) = *stmt { words } else { 0 };
        program.versions[0].functions.last().unwrap().body.iter().map(words).sum::<usize>()
    };
    let short = stack_words(1000);
    assert!(short > 0 && stack_words(2000) < short + 20);
}
