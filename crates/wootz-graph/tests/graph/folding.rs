//! Shape arithmetic vanishes as it is built, and keeps its value.

use fastrand::Rng;
use wootz_graph::{Binary, Builder, DType, Dim, Expr, Op, Reduce, Result, ValueId, interpret, optimize};

use crate::{counting, fixed, integers, numbers, tensor};

/// A builder with the input `x: f32[n, m]`.
fn start() -> (Builder, ValueId, [Dim; 2]) {
    let mut b = Builder::default();
    let sizes = ["n", "m"].map(|name| b.symbol(name));
    let x = b.input("x", DType::F32, &sizes).unwrap();
    (b, x, sizes)
}

fn gather(b: &mut Builder, vector: ValueId, index: i64) -> Result<ValueId> {
    let index = b.constant(integers(&[], &[index]));
    let index = b.checked_index(index, b.shape(vector)[0])?;
    b.indexed(&[], |_| Expr::read(vector, [Expr::read(index, [Dim::ZERO; 0])]))
}

#[test]
fn a_shape_survives_gather_unsqueeze_and_concat() -> Result<()> {
    let (mut b, _, [n, m]) = start();
    let shape = b.dims(&[n, m, 12.into()])?;
    let mut parts = Vec::new();
    for index in [1, -3, 2] {
        let size = gather(&mut b, shape, index)?;
        parts.push(b.reshape(size, &[Dim::ONE])?);
    }
    parts.push(b.reduce(Reduce::Product, shape, &[0])?);
    let target = b.concat(&parts, 0)?;
    assert_eq!(b.as_dims(target), Some(vec![m, n, 12.into(), n * m * 12]));
    assert_eq!(b.as_constant(parts[2]), Some(&integers(&[1], &[12])));
    assert_eq!(b.graph().checks, []);
    Ok(())
}

#[test]
fn the_expand_idiom_folds_even_for_a_size_that_only_a_check_keeps_positive() -> Result<()> {
    let (mut b, x, [n, m]) = start();
    b.require_at_least(m, 2.into(), "the window must fit")?;
    b.view(x, &[n, m - 2], <[Dim]>::to_vec)?;
    let shape = b.dims(&[n, (-1).into(), m - 2])?;
    let [one, minus_one] = [1, -1].map(|value| b.constant(integers(&[], &[value])));
    let ones = b.broadcast(one, &fixed(&[3]))?;
    let marks = b.map([ones, minus_one], |[a, b]| a * b)?;
    let is_mark = b.map([shape, marks], |[a, b]| a.equal(b))?;
    let target = b.map([is_mark, ones, shape], |[test, a, b]| test.select(a, b))?;
    assert_eq!(b.as_dims(target), Some(vec![n, Dim::ONE, m - 2]));
    Ok(())
}

#[test]
fn what_is_unknown_or_large_stays_a_node() -> Result<()> {
    let (mut b, _, [n, m]) = start();
    let (shape, difference, one) = (b.dims(&[n, m])?, b.dims(&[n - m])?, b.constant(integers(&[], &[1])));
    let kept = [
        b.map([shape], |[size]| size.equal(1.0))?,
        b.map([difference], |[value]| value / 2.0)?,
        b.cast(shape, DType::F32)?,
        b.cast(shape, DType::U8)?,
        b.checked_index(one, n)?,
        b.broadcast(one, &fixed(&[1 << 40]))?,
        b.indexed_reduce(&[], Reduce::Sum, &fixed(&[1 << 50]), |_, over| over[0].into())?,
    ];
    for value in kept {
        assert!(!matches!(b.graph()[value].op, Op::Constant(_) | Op::Dims(_)), "{}", b.graph());
    }
    Ok(())
}

#[test]
fn a_size_that_is_folded_through_i32_must_fit() -> Result<()> {
    let (mut b, _, [n, _]) = start();
    let size = b.dims(&[n])?;
    let narrow = b.cast(size, DType::I32)?;
    let wide = b.cast(narrow, DType::I64)?;
    assert_eq!(b.as_dims(wide), Some(vec![n]));
    b.output("size", wide);
    let run = |n| interpret(b.graph(), &[tensor(DType::F32, &[n, 0], [0; 0])]);
    assert_eq!(numbers(&run(7)?[0]), [7.0]);
    assert!(run(1 << 31).unwrap_err().0.contains("too large for the 32-bit integers"));
    Ok(())
}

/// One random integer operation on earlier values, which are all i64 vectors of length 2.
fn random_step(rng: &mut Rng, b: &mut Builder, values: &[ValueId]) -> Result<ValueId> {
    use Binary::*;
    let [x, y, z] = [(); 3].map(|()| *rng.choice(values).unwrap());
    let arithmetic = rng.choice([Add, Sub, Mul, Div, Div, Rem, Min, Max]).unwrap();
    let comparison = rng.choice([Equal, Less, LessOrEqual]).unwrap();
    match rng.u8(..12) {
        0 => b.map([x, y, z], |[x, y, z]| x.binary(comparison, &y).select(z, y)),
        1 => b.map([x, y, z], |[x, y, z]| (x.binary(comparison, y) & !z.cast(DType::Bool)).cast(DType::I64)),
        2 => b.map([x, y], |[x, y]| (x.cast(DType::I32).min(9.0).max(-9.0) * 3.0).cast(DType::I64) - y.abs()),
        3 => b.map([x], |[x]| -x),
        4 => {
            let joined = b.concat(&[x, y], 0)?;
            b.view(joined, &fixed(&[2]), |at| vec![at[0] * -2 + 3])
        }
        5 => {
            let total = b.reduce(rng.choice([Reduce::Sum, Reduce::Product, Reduce::Min]).unwrap(), x, &[0])?;
            b.broadcast(total, &fixed(&[2]))
        }
        6 => b.indexed_reduce(&fixed(&[2]), Reduce::Max, &fixed(&[2]), |at, over| {
            Expr::read_or(x, [at[0] + over[0]], Reduce::Sum.identity(DType::I64)) + Expr::from(at[0])
        }),
        _ => b.map([x, y], |[x, y]| x.binary(arithmetic, y)),
    }
}

#[test]
fn folded_shape_arithmetic_equals_the_same_arithmetic_on_data() -> Result<()> {
    let mut symbolic = 0;
    for seed in 0..400 {
        // The same steps start once from the shape of `x`, and once from an input that holds it.
        let [folded, plain] = [true, false].map(|is_folded| -> Result<_> {
            let ((mut b, _, sizes), mut rng) = (start(), Rng::with_seed(seed));
            let data = b.input("shape", DType::I64, &fixed(&[2]))?;
            let mut values = vec![if is_folded { b.dims(&sizes)? } else { data }; 2];
            values.extend([(); 2].map(|()| b.constant(integers(&[2], &[rng.i64(-2..5), rng.i64(0..4)]))));
            for _ in 0..8 {
                let value = random_step(&mut rng, &mut b, &values)?;
                symbolic += usize::from(matches!(b.graph()[value].op, Op::Dims(_)));
                values.push(value);
                b.output("value", value);
            }
            Ok(b.finish())
        });
        let (folded, plain) = (folded?, plain?);
        let optimized = optimize(plain.clone())?;
        for (n, m) in [(0, 0), (0, 3), (1, 1), (2, 0), (5, 2), (3, 7)] {
            let inputs = [counting(&[n, m]), integers(&[2], &[n as i64, m as i64])];
            let expected = interpret(&plain, &inputs)?;
            assert_eq!(interpret(&folded, &inputs)?, expected, "n = {n}, m = {m} in\n{folded}\nfrom\n{plain}");
            assert_eq!(interpret(&optimized, &inputs)?, expected, "n = {n}, m = {m} in\n{optimized}\nfrom\n{plain}");
        }
    }
    assert!(symbolic > 800, "{symbolic}");
    Ok(())
}
