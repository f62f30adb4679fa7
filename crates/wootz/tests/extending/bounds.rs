//! No index reaches outside its tensor, and none that stays inside is refused.

use crate::*;

#[test]
fn an_index_that_is_always_outside_is_refused_when_building() {
    let n = te::var("n");
    let x = f32s("x", [&n]);
    for (offset, expected) in [(1, "index n is outside axis 0 of \"x\", whose size is n"), (-1, "index -1 is outside")]
    {
        let y = te::compute("y", [&n], |[i]| x.at([i + offset])).unwrap();
        assert_contains(&failure(try_build(&[&x], &[&y])), expected);
    }
}

#[test]
fn sizes_are_checked_before_the_run_unless_nothing_is_read() {
    let (n, m) = (te::var("n"), te::var("m"));
    let (x, like) = (f32s("x", [&n]), f32s("like", [&m]));
    let y = te::compute("y", [&m], |[i]| x.at([i * 2]) - x.at([1])).unwrap();
    assert_eq!(kernels(&emit(&[&x, &like], &y, "kernels")), ["map"]);
    let function = build(&[&x, &like], &y);
    let run = |x: &[f32], m| call_packed!(function, vector(x), vector(&vec![0f32; m]));
    assert_eq!(elements::<f32>(run(&[1.0, 2.0, 5.0], 2)), [-1.0, 3.0]);
    assert_eq!(elements::<f32>(run(&[], 0)), [0f32; 0]);
    assert_contains(
        &failure(run(&[1.0, 2.0], 2)),
        "tensor \"y\": axis 0 of \"x\" is too short: found 2, but at least 3",
    );
    assert_contains(&failure(run(&[1.0], 1)), "is too short: found 1, but at least 2");

    let shorter = te::compute("shorter", [&n - 2], |[i]| x.at([i + 2])).unwrap();
    assert_contains(&failure(call_packed!(build(&[&x], &shorter), vector(&[1f32]))), "a size cannot be negative");
}

#[test]
fn padding_needs_no_check() {
    let n = te::var("n");
    let x = f32s("x", [&n]);
    let padded = te::compute("padded", [&n + 2], |[i]| te::select(i.ge(1) & i.le(&n), x.at([i - 1]), 9.0)).unwrap();
    assert_eq!(kernels(&emit(&[&x], &padded, "kernels")), ["map"]);
    let function = build(&[&x], &padded);
    assert_eq!(elements::<f32>(call_packed!(function, vector(&[1f32, 2.0]))), [9.0, 1.0, 2.0, 9.0]);
    assert_eq!(elements::<f32>(call_packed!(function, vector::<f32>(&[]))), [9.0, 9.0]);
}

#[test]
fn an_index_from_data_fails_only_where_it_is_used() {
    let (n, m) = (te::var("n"), te::var("m"));
    let (table, ids) = (f32s("table", [&n]), te::placeholder("ids", DType::I64, [&m]).unwrap());
    let y = te::compute("y", [&m], |[i]| te::select(ids.at([i]).eq(99), -1.0, table.at([ids.at([i])]))).unwrap();
    let function = build(&[&table, &ids], &y);
    let run = |table: &[f32], ids: &[i64]| call_packed!(function, vector(table), vector(ids));
    assert_eq!(elements::<f32>(run(&[5.0, 6.0], &[1, 99, 0])), [6.0, -1.0, 5.0]);
    assert_eq!(elements::<f32>(run(&[], &[99])), [-1.0]);
    assert_eq!(elements::<f32>(run(&[], &[])), [0f32; 0]);
    assert_eq!(
        failure(run(&[5.0, 6.0], &[0, 2])),
        "IndexError: tensor \"y\": a read past the end of axis 0 of \"table\": index 2, from input \"ids\", is out of \
         range for an axis of size 2"
    );
    for id in [-1, -2, -3, i64::MIN, i64::MIN + 1] {
        assert_contains(&failure(run(&[5.0, 6.0], &[id])), "IndexError: tensor \"y\": a negative index on axis 0");
    }
    assert_contains(&failure(run(&[5.0], &[i64::MAX])), "a read past the end");
    assert_contains(&failure(run(&[], &[0])), "a read past the end");
}

#[test]
fn a_condition_reaches_into_a_reduction() {
    let n = te::var("n");
    let (x, k) = (f32s("x", [&n]), te::reduce_axis("k", 2));
    let flags = te::placeholder("flags", DType::I32, [&n]).unwrap();
    let y = te::compute("y", [&n], |[i]| te::select(flags.at([i]).ne(0), te::sum(x.at([i + &k]), [&k]), 0.0)).unwrap();
    let function = build(&[&x, &flags], &y);
    let run = |flags: &[i32]| call_packed!(function, vector(&[1f32, 2.0, 4.0]), vector(flags));
    assert_eq!(elements::<f32>(run(&[1, 1, 0])), [3.0, 6.0, 0.0]);
    assert_contains(&failure(run(&[0, 0, 1])), "a read past the end of axis 0 of \"x\": index 3");

    // The inner `k` is not the one that the condition tests.
    let inner = te::max(x.at([&k]), [&k]);
    let y = te::compute::<i64, 0>("y", [], |[]| te::sum(te::select(k.lt(1), inner, 0.0), [&k])).unwrap();
    let function = build(&[&x], &y);
    assert_eq!(elements::<f32>(call_packed!(function, vector(&[1f32, 2.0]))), [2.0]);
    assert_contains(&failure(call_packed!(function, vector(&[1f32]))), "a read past the end");
}

#[test]
fn an_index_that_overflows_is_not_trusted() {
    let (n, x) = (te::var("n"), f32s("x", [&6.into()]));
    let y = te::compute("y", [4], |[i]| x.at([(i * (1i64 << 62)).min(5)])).unwrap();
    let outcome = try_build(&[&x], &[&y]).and_then(|function| call_packed!(function, vector(&[0f32; 6])));
    assert_contains(&failure(outcome), "a negative index on axis 0 of \"x\"");

    let empty = f32s("empty", [&0.into(), &n]);
    let y = te::compute("y", [1], |[_]| x.at([(&n * &n * &n).min(5)])).unwrap();
    let outcome = call_packed!(build(&[&x, &empty], &y), vector(&[0f32; 6]), data::<f32>(&[], &[0, 1 << 21]));
    assert_contains(&failure(outcome), "too large");
}

/// An integer formula of the position and the two sizes, as an expression and as a plain function.
type Formula = (Expr, Box<dyn Fn([i64; 3]) -> i64>);

fn random_formula(seed: &mut u64, leaves: &[Expr; 3], depth: usize) -> Formula {
    let (choice, number) = (below(seed, if depth == 0 { 5 } else { 14 }), below(seed, 4) as i64);
    if choice < 4 {
        let leaf = choice.saturating_sub(1);
        return (leaves[leaf].clone(), Box::new(move |values| values[leaf]));
    }
    if choice == 4 {
        return (number.into(), Box::new(move |_| number));
    }
    let ((a, f), (b, g)) = (random_formula(seed, leaves, depth - 1), random_formula(seed, leaves, depth - 1));
    let (expr, op): (Expr, fn(i64, i64, i64) -> i64) = match choice {
        5 | 6 => (a + b, |a, b, _| a + b),
        7 | 8 => (a - b, |a, b, _| a - b),
        9 => (a * b, |a, b, _| a * b),
        10 => (a.min(b), |a, b, _| a.min(b)),
        11 => (a.max(b), |a, b, _| a.max(b)),
        12 => (a.floor_div(number + 1), |a, _, by| a.div_euclid(by)),
        _ => (a.modulo(number + 1), |a, _, by| a.rem_euclid(by)),
    };
    (expr, Box::new(move |values| op(f(values), g(values), number + 1)))
}

#[test]
fn random_indices_give_the_element_or_an_error() {
    let (n, m, mut seed) = (te::var("n"), te::var("m"), 1);
    let (x, like) = (f32s("x", [&n]), f32s("like", [&m]));
    let (mut answers, mut refusals) = (0, 0);
    for case in 0..random_cases() {
        let mut model = None;
        let y = te::compute("y", [&m], |[i]| {
            let leaves = [i.into(), n.clone(), m.clone()];
            let [index, left, right] = [2, 1, 1].map(|depth| random_formula(&mut seed, &leaves, depth));
            let read = x.at([index.0]);
            model = Some(move |at| (case % 2 == 0 || left.1(at) < right.1(at)).then(|| index.1(at)));
            if case % 2 == 0 { read } else { te::select(left.0.lt(right.0), read, -1.0) }
        });
        let (function, model) = (try_build(&[&x, &like], &[&y.unwrap()]), model.unwrap());
        for (n, m) in (0..5).flat_map(|n| (0..5).map(move |m| (n, m))) {
            let table: Vec<f32> = (0..n).map(|at| at as f32 + 10.0).collect();
            let element = |i| model([i, n, m]).map_or(Some(-1.0), |at| table.get(usize::try_from(at).ok()?).copied());
            let expected: Option<Vec<f32>> = (0..m).map(element).collect();
            let like = vector(&vec![0f32; m as usize]);
            let got = function.clone().and_then(|function| call_packed!(function, vector(&table), like));
            // What is refused when building would have been right only for an empty result.
            if function.is_ok() || m > 0 {
                assert_eq!(
                    got.is_ok().then(|| elements::<f32>(got.clone())),
                    expected,
                    "case {case}, {n}, {m}: {got:?}"
                );
            }
            *if expected.is_some() { &mut answers } else { &mut refusals } += i32::from(m > 0);
        }
    }
    assert!(answers > 50 && refusals > 50, "{answers} answers and {refusals} refusals");
}
