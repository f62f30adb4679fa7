//! What tensor expressions compute, and which kernels they become.

use crate::*;

fn ramp(count: usize, period: usize) -> Vec<f32> {
    (0..count).map(|position| (position % period) as f32 - 3.0).collect()
}

#[test]
fn both_call_forms_serve_every_size() {
    let (n, k) = (te::var("n"), te::reduce_axis("k", 2));
    let a = f32s("a", [&n, &2.into()]);
    let sums = te::compute("sums", [&n], |[i]| te::sum(a.at([i, &k]) * 2.0, [&k])).unwrap();
    let peaks = te::compute("peaks", [&n], |[i]| te::max(a.at([i, &k]), [&k]) - te::min(a.at([i, &k]), [&k])).unwrap();
    let function = try_build(&[&a], &[&sums, &peaks]).unwrap();
    let rows = data(&[1.0f32, 2.0, 7.0, 4.0], &[2, 2]);

    let results: Vec<ffi::Tensor> = call_packed!(function, rows).unwrap().get().unwrap();
    assert_eq!(results.iter().map(|it| it.to_vec::<f32>().unwrap()).collect::<Vec<_>>(), [[6.0, 22.0], [1.0, 3.0]]);
    let (first, second) = (vector(&[0f32; 2]), vector(&[0f32; 2]));
    assert!(call_packed!(function, rows, first, second).unwrap().is_none());
    assert_eq!([first, second].map(|it| it.to_vec::<f32>().unwrap()), [[6.0, 22.0], [1.0, 3.0]]);
    let empty: Vec<ffi::Tensor> = call_packed!(function, data::<f32>(&[], &[0, 2])).unwrap().get().unwrap();
    assert_eq!(empty[0].shape(), [0]);
}

#[test]
fn a_matmul_gets_the_register_tile_with_its_epilogue() {
    let (rows, inner, columns) = (7, 20, 33);
    let (a_data, w_data) = (ramp(rows * inner, 7), ramp(inner * columns, 5));
    let dot = |i: usize, j: usize| (0..inner).map(|k| a_data[i * inner + k] * w_data[k * columns + j]).sum::<f32>();
    let expected: Vec<f32> = (0..rows * columns).map(|at| (dot(at / columns, at % columns) + 1.0).max(0.0)).collect();
    let (a_data, w_data) = (data(&a_data, &[7, 20]), data(&w_data, &[20, 33]));

    let (n, m, depth) = (te::var("n"), te::var("m"), te::var("depth"));
    let layer = |a: &Tensor, w: &Tensor| {
        let (k, shape) = (te::reduce_axis("k", &a.shape()[1]), [&a.shape()[0], &w.shape()[1]]);
        // The weight is written first, and has to be moved.
        te::compute("y", shape, |[i, j]| (te::sum(w.at([&k, j]) * a.at([i, &k]), [&k]) + 1).max(0)).unwrap()
    };
    let a = f32s("a", [&n, &20.into()]);
    let y = layer(&a, &te::constant("w", w_data.view()).unwrap());
    let text = emit(&[&a], &y, "kernels");
    assert_eq!(kernels(&text), ["product"]);
    assert_contains(&text, "wootz_tile");
    assert_eq!(elements::<f32>(call_packed!(build(&[&a], &y), a_data)), expected);

    let (a, w) = (f32s("a", [&n, &depth]), f32s("w", [&te::var("w_rows"), &m]));
    let y = layer(&a, &w);
    assert_contains(&emit(&[&a, &w], &y, "kernels"), "wootz_tile");
    let function = build(&[&a, &w], &y);
    assert_eq!(elements::<f32>(call_packed!(function, a_data, w_data)), expected);
    // The right operand is packed even when there are no rows, so it has to be long enough then too.
    let refusal = failure(call_packed!(function, data::<f32>(&[], &[0, 21]), w_data));
    assert_contains(&refusal, "axis 0 of \"w\" is too short: found 20, but at least 21 is needed");
}

#[test]
fn elementwise_tensors_fuse() {
    let n = te::var("n");
    let (x, scale) = (f32s("x", [&n]), f32s("scale", []));
    let doubled = te::compute("doubled", [&n], |[i]| x.at([i]) * &scale).unwrap();
    let y =
        te::compute("y", [&n], |[i]| te::select(doubled.at([i]).gt(3), i.cast(DType::F32), -doubled.at([i]))).unwrap();
    assert_eq!(kernels(&emit(&[&x, &scale], &y, "kernels")), ["map"]);
    let result = call_packed!(build(&[&x, &scale], &y), vector(&[1.0f32, 2.0, 3.0]), data(&[2.0f32], &[]));
    assert_eq!(elements::<f32>(result), [-2.0, 1.0, 2.0]);
}

#[test]
fn reductions_nest_and_share_an_axis() {
    let (n, k) = (te::var("n"), te::reduce_axis("k", 3));
    let x = f32s("x", [&n, &3.into()]);
    let softmax = te::compute("softmax", [n, 3.into()], |[i, j]| {
        let peak = te::max(x.at([i, &k]), [&k]);
        (x.at([i, j]) - &peak).exp() / te::sum((x.at([i, &k]) - &peak).exp(), [&k])
    });
    let rows = data(&[1000.0f32, 1000.0, -1000.0, 0.0, 0.0, 2f32.ln()], &[2, 3]);
    let result = elements::<f32>(call_packed!(build(&[&x], &softmax.unwrap()), rows));
    let errors = result.iter().zip([0.5, 0.5, 0.0, 0.25, 0.25, 0.5]).map(|(got, expected)| (got - expected).abs());
    assert!(result.len() == 6 && errors.clone().all(|error| error < 1e-6), "{result:?}");
}

#[test]
fn integer_division_rounds_down_for_data_and_indices_alike() {
    let x = te::placeholder("x", DType::I64, [7]).unwrap();
    let cases = [
        (3, [-1, -1, -1, 0, 0, 0, 1], [0, 1, 2, 0, 1, 2, 0]),
        (-2, [1, 1, 0, 0, -1, -1, -2], [-1, 0, -1, 0, -1, 0, -1]),
    ];
    for (by, quotients, remainders) in cases {
        let both = |value: Expr| value.floor_div(by) * 10 + value.modulo(by);
        let y = te::compute("y", [2, 7], |[row, i]| te::select(row.eq(0), both(x.at([i])), both(i - 3))).unwrap();
        let expected: Vec<i64> =
            quotients.iter().zip(remainders).map(|(quotient, rest)| quotient * 10 + rest).collect();
        let result = call_packed!(build(&[&x], &y), vector(&[-3i64, -2, -1, 0, 1, 2, 3]));
        assert_eq!(elements::<i64>(result), expected.repeat(2));
    }
}

#[test]
fn an_input_may_have_a_computed_size() {
    let n = te::var("n");
    let (pairs, x) = (f32s("pairs", [&(&n * 2)]), f32s("x", [&n]));
    let y = te::compute("y", [&n], |[i]| pairs.at([i * 2 + 1]) + x.at([i])).unwrap();
    let function = build(&[&pairs, &x], &y);
    assert_eq!(elements::<f32>(call_packed!(function, vector(&[1f32, 2.0]), vector(&[10f32]))), [12.0]);
    let refusal = failure(call_packed!(function, vector(&[1f32; 3]), vector(&[10f32])));
    assert_contains(&refusal, "ValueError: tensor \"pairs\": dimension 0 does not fit the other sizes");
}

#[test]
fn deep_and_shared_expressions_are_linear() {
    let x = te::placeholder("x", DType::I64, [2]).unwrap();
    let chain = |depth, step: &dyn Fn(Expr) -> Expr| {
        te::compute("y", [2], |[i]| (0..depth).fold(x.at([i]), |value, _| step(value))).unwrap()
    };
    assert_eq!(chain(50_000, &|value| value + 1).dtype(), DType::I64);
    assert_contains(&emit(&[&x], &chain(5_000, &|value| value + 1), "graph"), "output \"y\"");

    let shared = chain(150, &|value| &value * &value + &value + 1);
    let step = |value: i64, _| value.wrapping_mul(value).wrapping_add(value).wrapping_add(1);
    let expected = [2, 5].map(|start| (0..150).fold(start, step));
    assert_eq!(elements::<i64>(call_packed!(build(&[&x], &shared), vector(&[2i64, 5]))), expected);

    let index = |i: Expr| (0..60).fold(i, |at, _| (&at * &at + 1).modulo(7).max(&at)).modulo(2);
    let y = te::compute("y", [2], |[i]| x.at([index(i.into())])).unwrap();
    let expected = [0, 1].map(|i| [10, 11][(0..60).fold(i, |at, _| ((at * at + 1) % 7).max(at)) % 2]);
    assert_eq!(elements::<i64>(call_packed!(build(&[&x], &y), vector(&[10i64, 11]))), expected);

    let long = (0..3_000).fold(x.clone(), |last, _| te::compute("step", [2], |[i]| last.at([i]) + 1).unwrap());
    assert_contains(&emit(&[&x], &long, "graph"), "output \"step\"");
}

#[test]
fn mistakes_are_refused_by_name() {
    let (n, k) = (te::var("n"), te::reduce_axis("k", 4));
    let (x, bytes) = (f32s("x", [&n]), te::placeholder("bytes", DType::U8, [&n]).unwrap());
    let refusal = |element: &dyn Fn(&te::IterVar) -> Expr| failure(te::compute("y", [&n], |[i]| element(i)));
    for (got, expected) in [
        (refusal(&|i| bytes.at([i]) + 300), "TypeError: tensor \"y\": 300 does not fit u8"),
        (refusal(&|i| x.at([i]) + bytes.at([i])), "add needs operands of one type, but got f32 and u8"),
        (refusal(&|i| i * 0.5), "cannot use 0.5 as i64"),
        (refusal(&|i| i / 2), "div is not defined for i64: use floor_div"),
        (refusal(&|i| x.at([i, i])), "\"x\" needs an index for each of its 1 axes, but got 2"),
        (refusal(&|i| x.at([x.at([i])])), "an index of \"x\" must be an integer, but it is f32"),
        (refusal(&|_| x.at([&k])), "\"k\" is used outside any sum, max or min over it"),
        (refusal(&|_| te::sum(x.at([&k]), [&k, &k])), "sum runs over \"k\" twice"),
        (refusal(&|i| te::sum(1.0, [&te::reduce_axis("j", i)])), "a size cannot depend on"),
        (failure(te::placeholder("p", DType::F32, [-1])), "a size cannot be negative"),
    ] {
        assert_contains(&got, expected);
    }
    let y = te::compute("y", [&n], |[i]| x.at([i])).unwrap();
    let other = te::compute("other", [te::var("m")], |[_]| 1.into()).unwrap();
    assert_contains(
        &failure(try_build(&[&bytes], &[&y])),
        "tensor \"x\": it is a placeholder, but not one of the inputs",
    );
    assert_contains(&failure(try_build(&[&x, &x], &[&y])), "it is an input twice");
    assert_contains(&failure(try_build(&[&y], &[&y])), "only a placeholder can be an input");
    assert_contains(&failure(try_build(&[&x], &[&other])), "no input has the size \"m\"");
}

#[test]
fn expressions_save_to_json_and_build_again() {
    let (n, k) = (te::var("n"), te::reduce_axis("k", 2));
    let (x, taps) = (f32s("x", [&n]), te::constant("taps", vector(&[1.0f32, -1.0]).view()).unwrap());
    let y = te::compute("y", [&n - 1], |[i]| te::sum(x.at([i + &k]) * taps.at([&k]), [&k]) * 0.5).unwrap();
    let text = ffi::to_json(&ffi::Array::from([x, y])).unwrap();
    let load = |text: &str| ffi::from_json(text).unwrap().get::<Vec<Tensor>>().unwrap();
    let loaded = load(&text);
    assert_eq!(ffi::to_json(&ffi::Array::from(loaded.clone())).unwrap(), text);
    let result = call_packed!(build(&[&loaded[0]], &loaded[1]), vector(&[1.0f32, 5.0, 2.0]));
    assert_eq!(elements::<f32>(result), [-2.0, 1.5]);

    for (old, new, expected) in [
        ("\"mul\"", "\"exp\"", "exp takes 1 operands, but got 2"),
        ("\"read\"", "\"cast\"", "the detail of a cast expression"),
        ("\"sum\"", "\"mean\"", "there is no reduction \"mean\""),
    ] {
        let damaged = load(&text.replace(old, new));
        assert_contains(&failure(try_build(&[&damaged[0]], &[&damaged[1]])), expected);
    }
}

/// Reversed, repeated, strided and overlapping reads, which no ONNX operator would give the register tile.
#[test]
fn random_affine_products_are_exact() {
    const SIZE: i64 = 64;
    let mut seed = 2;
    let [a_data, b_data] = [7, 5].map(|period| ramp((SIZE * SIZE) as usize, period));
    let [a_tensor, b_tensor] = [&a_data, &b_data].map(|elements| data(elements, &[SIZE, SIZE]));
    for case in 0..random_cases() / 2 {
        let extents = [5, 19, 3, 6].map(|most| 1 + below(&mut seed, most) as i64);
        let steps =
            [[(); 2]; 2].map(|read| read.map(|()| [(); 4].map(|()| [0, 0, 0, 1, 1, -1, 2][below(&mut seed, 7)])));
        let start = |steps: &[i64; 4]| (0..4).map(|var| (-steps[var]).max(0) * (extents[var] - 1)).sum::<i64>();

        let dtype = [DType::F32, DType::F32, DType::I32, DType::F16][case / 2 % 4];
        let (a, b) = (f32s("a", [&te::var("n"), &SIZE.into()]), f32s("b", [&SIZE.into(), &SIZE.into()]));
        let weight = if case % 2 == 0 { b.clone() } else { te::constant("w", b_tensor.view()).unwrap() };
        let cast = |x: &Tensor| match dtype {
            DType::F32 => x.clone(),
            _ => te::compute_any_rank("cast", &x.shape(), |at| Ok(x.at(at).cast(dtype))).unwrap(),
        };
        let (k, l) = (te::reduce_axis("k", extents[2]), te::reduce_axis("l", extents[3]));
        let y = te::compute("y", [extents[0], extents[1]], |[i, j]| {
            let index = |steps: &[i64; 4]| {
                [i, j, &k, &l].into_iter().zip(steps).fold(Expr::from(start(steps)), |at, (var, &step)| at + var * step)
            };
            let product = cast(&weight).at(steps[1].iter().map(index)) * cast(&a).at(steps[0].iter().map(index));
            te::sum(product, [&k, &l]).cast(DType::F32)
        });

        let element = |position: i64| {
            let term = |term: i64| {
                let at = [position / extents[1], position % extents[1], term / extents[3], term % extents[3]];
                let index = |steps: &[i64; 4]| start(steps) + (0..4).map(|var| steps[var] * at[var]).sum::<i64>();
                let address = |read: usize| (index(&steps[read][0]) * SIZE + index(&steps[read][1])) as usize;
                a_data[address(0)] * b_data[address(1)]
            };
            (0..extents[2] * extents[3]).map(term).sum::<f32>()
        };
        let got = elements::<f32>(call_packed!(build(&[&a, &b], &y.unwrap()), a_tensor, b_tensor));
        assert_eq!(got, (0..extents[0] * extents[1]).map(element).collect::<Vec<_>>(), "{extents:?} {steps:?}");
    }
}
