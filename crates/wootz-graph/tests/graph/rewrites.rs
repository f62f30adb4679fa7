//! The optimizer, as text in and text out. Every case is also interpreted before and after.

use expect_test::{Expect, expect};
use fastrand::Rng;
use wootz_graph::{Builder, DType, Dim, Expr, Graph, Op, Reduce, Result, Scalar, ValueId, interpret, optimize};

use crate::{counting, fixed, integers, parse, tensor};

/// Optimizes `before`, and compares the results for several sizes and awkward values.
fn optimized(before: &Graph) -> Graph {
    let after = optimize(before.clone()).unwrap();
    let values = [1.5, -0.0, f64::INFINITY, -2.0, 3.0, f64::NAN, 0.25, 7.0, -1.0, 5.0, 0.0];
    for size in [0, 1, 3] {
        let input = |port: &wootz_graph::Port| {
            let ty = &before[port.value].ty;
            let shape: Vec<usize> = ty.shape.iter().map(|dim| dim.evaluate(&[size; 4], &[]) as usize).collect();
            tensor(ty.dtype, &shape, values.into_iter().cycle().take(shape.iter().product()))
        };
        let inputs: Vec<_> = before.inputs.iter().map(input).collect();
        let [expected, found] = [before, &after].map(|graph| {
            let bits = |element: Scalar| (!element.to_f64().is_nan()).then_some(element);
            let summary = |output: &wootz_graph::Tensor| (output.shape().to_vec(), output.iter().map(bits).collect());
            interpret(graph, &inputs).unwrap().iter().map(summary).collect::<Vec<(_, Vec<_>)>>()
        });
        assert!(expected == found, "size {size}:\n{before}\nbecame\n{after}");
    }
    after
}

fn check(before: &str, after: Expect) {
    after.assert_eq(&optimized(&parse(before)).to_string());
}

#[test]
fn merged_views_apply_the_inner_map_first() {
    let before = r#"
        %x: f32[n, 3, 8] = input "x"
        %t: f32[3, n, 8] = view %x[i1, i0, i2]
        %y: f32[3, 8, n] = view %t[i0, i2, i1]
        output "y" = %y"#;
    check(
        before,
        expect![[r#"
        %0: f32[n, 3, 8] = input "x"
        %1: f32[3, 8, n] = view %0[i2, i0, i1]
        output "y" = %1
    "#]],
    );
}

#[test]
fn splitting_and_joining_heads_cancel_but_a_slice_stays() {
    let before = r#"
        %x: f32[n, 8] = input "x"
        %heads: f32[n, 2, 4] = view %x[i0, 4*i1 + i2]
        %y: f32[n, 8] = view %heads[i0, floordiv(i1, 4), i1 - 4*floordiv(i1, 4)]
        %front: f32[n, 5] = view %y[i0, i1]
        output "y" = %y
        output "front" = %front"#;
    check(
        before,
        expect![[r#"
        %0: f32[n, 8] = input "x"
        %1: f32[n, 5] = view %0[i0, i1]
        output "y" = %0
        output "front" = %1
    "#]],
    );
}

#[test]
fn splats_become_literals_and_only_exact_algebra_is_used() {
    let before = r#"
        %x: f32[n] = input "x"
        %two: i64[] = constant [2]
        %twos: i64[n] = view %two[]
        %exponent: f32[n] = map %twos { cast(%twos, f32) }
        %square: f32[n] = map %x, %exponent { pow(%x, %exponent) }
        %same: f32[n] = map %square { pow(div(mul(1:f32, %square), 1:f32), 1:f32) }
        %kept: f32[n] = map %x, %same, %square { add(add(mul(%x, 0:f32), sub(%same, %square)), 0:f32) }
        %z: f32[2] = input "z"
        %halves: f32[2] = constant [0.5, 0.5]
        %zeros: f32[2] = constant [0.0, -0.0]
        %scaled: f32[2] = map %z, %halves, %zeros { mul(mul(%z, %halves), %zeros) }
        output "same" = %same
        output "kept" = %kept
        output "scaled" = %scaled"#;
    check(
        before,
        expect![[r#"
        %0: f32[n] = input "x"
        %1: f32[n] = map %0 { mul(%0, %0) }
        %2: f32[n] = map %0, %1 { add(add(mul(%0, 0.0:f32), sub(%1, %1)), 0.0:f32) }
        %3: f32[2] = input "z"
        %4: f32[2] = constant [0.0, -0.0]
        %5: f32[2] = map %3, %4 { mul(mul(%3, 0.5:f32), %4) }
        output "same" = %1
        output "kept" = %2
        output "scaled" = %5
    "#]],
    );
}

#[test]
fn equal_nodes_merge_and_dead_ones_go_but_inputs_stay() {
    let before = r#"
        %x: f32[n] = input "x"
        %y: f32[n] = input "y"
        %unused: f32[n] = input "unused"
        %bad: i64[] = constant [9]
        %dead: i64[] = checked_index %bad within 2 else ["", "", ""]
        %a: f32[n] = map %x { exp(%x) } from "first"
        %b: f32[n] = map %x { exp(%x) } from "second"
        %c: f32[n] = map %y { exp(%y) }
        %d: f32[n] = indexed %a, %b, %c { t = %c[i0]; add(%a[i0], %b[i0]) }
        output "b" = %b
        output "d" = %d"#;
    check(
        before,
        expect![[r#"
        %0: f32[n] = input "x"
        %1: f32[n] = input "y"
        %2: f32[n] = input "unused"
        %3: f32[n] = map %0 { exp(%0) } from "first"
        %4: f32[n] = indexed %3 { t0 = %3[i0]; add(t0, t0) }
        output "b" = %3
        output "d" = %4
    "#]],
    );
}

fn named(b: &mut Builder, name: &str, tensor: wootz_graph::Tensor) -> ValueId {
    b.set_origin(name, "");
    let value = b.constant(tensor);
    b.set_origin("node", "");
    value
}

#[test]
fn weights_fold_under_their_own_name_except_through_affine_views() -> Result<()> {
    let mut b = Builder::default();
    let weight = named(&mut b, "weight", tensor(DType::F16, &[100, 80], (0..8000).map(|at| at % 1000)));
    let scale = named(&mut b, "scale", counting(&[100]));
    let transposed = b.transpose(weight, &[1, 0])?;
    let wide = b.cast(transposed, DType::F32)?;
    let scaled = b.map([scale, wide], |[scale, weight]| scale * weight)?;
    let flat = b.reshape(transposed, &fixed(&[8000]))?;
    [transposed, scaled, flat].into_iter().for_each(|value| b.output("y", value));
    expect![[r#"
        %0: f16[100, 80] = constant [0.0, 1.0, 2.0, 3.0, ... 7996 more] from "weight"
        %1: f16[80, 100] = view %0[i1, i0] from "node"
        %2: f32[80, 100] = constant [0.0, 80.0, 320.0, 720.0, ... 7996 more] from "weight"
        %3: f16[8000] = constant [0.0, 80.0, 160.0, 240.0, ... 7996 more] from "weight"
        output "y" = %1
        output "y" = %2
        output "y" = %3
    "#]]
    .assert_eq(&optimized(&b.finish()).to_string());
    Ok(())
}

#[test]
fn a_tiny_model_stays_tiny() -> Result<()> {
    let mut b = Builder::default();
    let [column, row] = [[3000, 1], [1, 3000]].map(|shape| b.constant(counting(&shape)));
    let table = b.map([column, row], |[a, b]| a * b)?;
    let total = b.reduce(Reduce::Sum, table, &[0, 1])?;
    let range = b.indexed(&fixed(&[1 << 40]), |at| at[0].into())?;
    let mut doubled = row;
    for _ in 0..40 {
        let negated = b.map([doubled], |[x]| -x)?;
        doubled = b.concat(&[doubled, negated], 1)?;
    }
    [total, range, doubled].into_iter().for_each(|value| b.output("y", value));
    let graph = optimize(b.finish())?;
    let len = |node: &wootz_graph::Node| if let Op::Constant(tensor) = &node.op { tensor.len() } else { 0 };
    assert!(graph.nodes.iter().map(len).sum::<usize>() < 30_000, "{graph}");
    Ok(())
}

#[test]
fn a_large_constant_index_out_of_range_is_refused() -> Result<()> {
    let mut b = Builder::default();
    let indices = b.constant(integers(&[5000], &Vec::from_iter(0..5000)));
    let checked = b.checked_index(indices, 4999.into())?;
    b.output("y", checked);
    assert_eq!(optimize(b.finish()).unwrap_err().0, "index 4999 is out of range for an axis of size 4999");
    Ok(())
}

#[test]
fn a_long_chain_of_views_that_never_simplify_is_merged_in_pieces() -> Result<()> {
    let mut b = Builder::default();
    let mut x = b.input("x", DType::F32, &fixed(&[5, 7]))?;
    for _ in 0..150 {
        let transposed = b.transpose(x, &[1, 0])?;
        x = b.reshape(transposed, &fixed(&[5, 7]))?;
    }
    b.output("y", x);
    assert!(optimized(&b.finish()).nodes.len() < 30);
    Ok(())
}

fn random_node(rng: &mut Rng, b: &mut Builder, values: &[ValueId]) -> Result<ValueId> {
    let x = *rng.choice(values).unwrap();
    let (shape, axis) = (b.shape(x), rng.usize(..b.rank(x)));
    let alike = values.iter().copied().filter(|&value| b.shape(value) == shape || b.shape(value) == [Dim::ONE]);
    let y = rng.choice(alike.collect::<Vec<_>>()).unwrap();
    match rng.u8(..10) {
        0 | 1 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            rng.shuffle(&mut order);
            b.transpose(x, &order)
        }
        2 => b.reshape(x, &[shape[axis..].iter().copied().product(), shape[..axis].iter().copied().product()]),
        3 => {
            let mut halved = shape.clone();
            halved[axis] = shape[axis].ceil_div(2);
            b.view(x, &halved, |at| {
                (0..at.len()).map(|k| if k == axis { shape[k] - 1 - at[k] * 2 } else { at[k] }).collect()
            })
        }
        4 => b.concat(&[x, x], axis),
        5 => b.reduce(Reduce::Sum, x, &[axis]),
        6 => b.indexed(&shape, |at| Expr::read_or(x, at.iter().map(|&k| k - 1), Scalar::from_f64(DType::F32, 9.0))),
        7 => b.map([x, y], |[x, y]| x.pow(y)),
        8 => b.map([x, y], |[x, y]| x.less(&y).select(&x / &y, y)),
        _ => b.map([x, y], |[x, y]| y * x),
    }
}

#[test]
fn random_graphs_keep_their_results_and_reach_a_fixed_point() -> Result<()> {
    for seed in 0..300 {
        let (mut rng, mut b) = (Rng::with_seed(seed), Builder::default());
        let [n, m] = ["n", "m"].map(|name| b.symbol(name));
        let mut values = vec![b.input("x", DType::F32, &[n, 4.into(), m])?, b.input("y", DType::F32, &fixed(&[3, 4]))?];
        values.extend([1, 2].map(|value| b.constant(tensor(DType::F32, &[1], [value]))));
        values.push(b.constant(counting(&[3, 4])));
        for _ in 0..20 {
            values.push(random_node(&mut rng, &mut b, &values)?);
        }
        values.iter().rev().take(6).for_each(|&value| b.output("y", value));
        let once = optimized(&b.finish());
        assert_eq!(optimize(once.clone())?, once);
    }
    Ok(())
}

#[test]
fn a_small_weight_is_widened_by_folding_unless_only_products_and_gathers_read_it() -> Result<()> {
    for is_also_summed in [false, true] {
        let mut b = Builder::default();
        let x = b.input("x", DType::F32, &fixed(&[50]))?;
        let codes = b.constant(tensor(DType::I8, &[100, 50], (0..5000).map(|at| at % 101 - 50)));
        let scales = b.constant(counting(&[100, 1]));
        let table = b.map([codes, scales], |[code, scale]| code.cast(DType::F32) * scale.cast(DType::F32))?;
        let access = |index: &[Dim]| wootz_graph::Access { index: index.into(), padded: false };
        let y = b.contract([x, table], &fixed(&[100]), &fixed(&[50]), |at, k| [access(k), access(&[at[0], k[0]])])?;
        let row = b.indexed(&fixed(&[50]), |at| {
            let pick = Expr::read(x, [Dim::ZERO]).less(2.0).cast(DType::I64);
            Expr::read(table, [wootz_graph::Position::from(pick), at[0].into()])
        })?;
        let sums = b.reduce(Reduce::Sum, table, &[0])?;
        [y, row].into_iter().chain(is_also_summed.then_some(sums)).for_each(|value| b.output("y", value));
        let after = optimized(&b.finish());
        let readers = |wanted: DType| {
            let is_table =
                |&value: &ValueId| after[value].ty.dtype == wanted && after[value].ty.shape == fixed(&[100, 50]);
            let is_stored = |value: &&ValueId| is_table(value) && matches!(after[**value].op, Op::Constant(_));
            after.nodes.iter().flat_map(|node| &node.operands).filter(is_stored).count()
        };
        assert_eq!([readers(DType::I8), readers(DType::F32)], if is_also_summed { [0, 2] } else { [2, 0] });
    }
    Ok(())
}
