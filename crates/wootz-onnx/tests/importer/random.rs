//! Random operators, by their statistics. Each bound is about five standard deviations wide.

use wootz_graph::DType::{BF16, Bool, F16, F32, F64, I64};
use wootz_graph::{DType, Scalar, Tensor, interpret};
use wootz_onnx::testing::{AttributeProto, Model, f32s, float, graph, i64s, int, ints, tensor, to};

use crate::{Case, bools, counting, list, op};

const COUNT: usize = 10_000;

fn outputs(model: &Model, feeds: &[Tensor]) -> Vec<Vec<f64>> {
    let outputs = interpret(&model.import().unwrap(), feeds).unwrap();
    outputs.iter().map(|output| output.iter().map(Scalar::to_f64).collect()).collect()
}

fn drawn(case: Case) -> Vec<f64> {
    outputs(&case.model, &case.feeds).remove(0)
}

fn dtype(dtype: DType) -> AttributeProto {
    AttributeProto { name: "dtype".into(), ..to(dtype) }
}

#[track_caller]
fn assert_share(values: &[f64], test: impl Fn(f64) -> bool, chance: f64) {
    let (count, hits) = (values.len() as f64, values.iter().filter(|&&x| test(x)).count() as f64);
    assert!((hits - chance * count).abs() <= 5.0 * (count * chance * (1.0 - chance)).sqrt(), "{hits} of {count}");
}

#[test]
fn uniform_numbers_fill_their_range_and_never_reach_its_end() {
    for kind in [F16, BF16, F32, F64] {
        let values = drawn(op("RandomUniform", 22, [ints("shape", &[100, 100]), float("low", -3.0), dtype(kind)]));
        assert_share(&values, |x| (-3.0..1.0).contains(&x), 1.0);
        assert_share(&values, |x| x < -2.0, 0.25);
        assert_share(&values, |x| x > 0.5, 0.125);
        let rises: Vec<f64> = values.chunks(2).map(|pair| pair[1] - pair[0]).collect();
        assert_share(&rises, |rise| rise > 2.0, 0.125);
    }
}

#[test]
fn normal_numbers_have_the_right_tails() {
    for kind in [F32, F64] {
        let case = op("RandomNormalLike", 22, [float("mean", 5.0), float("scale", 2.0), dtype(kind)]);
        let values = drawn(case.on(tensor(Bool, &[COUNT], [0; COUNT])));
        for (bound, chance) in [(1.0, 0.0228), (3.0, 0.1587), (5.0, 0.5), (7.0, 0.8413), (10.0, 0.9938), (20.0, 1.0)] {
            assert_share(&values, |x| x < bound, chance);
        }
    }
}

#[test]
fn only_equal_seeds_give_equal_numbers() {
    let seeds = [None, None, Some(1.0), Some(1.5), Some(1.0)];
    let mut model = Model::new(17);
    for (k, seed) in seeds.into_iter().enumerate() {
        let attributes = seed.map(|seed| float("seed", seed)).into_iter().chain([ints("shape", &[4])]);
        model = model.node("RandomUniform", "", &format!("y{k}"), attributes).output(&format!("y{k}"));
        model.graph.node[k].name = "same".into();
    }
    let values = outputs(&model, &[]);
    assert_eq!(values[2], values[4]);
    let mut distinct = values[..4].concat();
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    assert_eq!(distinct.len(), 16);
}

#[test]
fn each_iteration_of_nested_loops_draws_other_numbers() {
    let repeated = |body| Model::new(17).node("Loop", "count, ", "y", [graph("body", body)]);
    let inner = Model::new(17).node("RandomUniform", "", "y", [ints("shape", &[2]), float("seed", 1.0)]);
    let outer = repeated(inner.takes("j, on").output("on, y")).takes("i, go").output("go, y");
    let mut values = outputs(&repeated(outer).input("count", I64, "").output("y"), &[i64s(&[], &[3])]).remove(0);
    values.sort_by(f64::total_cmp);
    values.dedup();
    assert_eq!(values.len(), 3 * 3 * 2);
}

#[test]
fn numbers_do_not_depend_on_whether_the_shape_is_fixed() {
    let case = op("RandomUniformLike", 22, []).on(counting(&[2, 3]));
    assert!(case.fixed().starts_with("f32[2, 3] 0."));
    assert_eq!(case.fixed(), case.dynamic());
    op("RandomNormalLike", 22, []).on(counting(&[2, 0])).gives("f32[2, 0]");
}

#[test]
fn bernoulli_and_multinomial_follow_their_chances() {
    for chance in [0.0, 0.2, 1.0] {
        let values = drawn(op("Bernoulli", 15, [dtype(I64)]).on(tensor(F64, &[COUNT], [chance; COUNT])));
        assert_share(&values, |x| x == 1.0, chance);
    }
    let chances = [[0.1, 0.0, 0.6, 0.3, 0.0], [0.0, 0.25, 0.0, 0.0, 0.75]];
    let logits = tensor(F32, &[2, 5], chances.as_flattened().iter().map(|chance: &f64| chance.ln() + 200.0));
    let case = op("Multinomial", 7, [int("sample_size", 2000)]);
    for case in [case.clone().on(logits.clone()), case.with(logits)] {
        for (values, chances) in drawn(case).chunks(2000).zip(chances) {
            (0..5).for_each(|class| assert_share(values, |x| x == class as f64, chances[class]));
        }
    }
}

#[test]
fn dropout_in_training_mode_scales_what_it_keeps() {
    let case = op("Dropout", 13, [int("seed", 3)]).on(tensor(F32, &[COUNT], [3; COUNT])).outputs(2);
    for (training, gain, chance) in [(1, 4.0, 0.75), (0, 3.0, 1.0)] {
        let case = case.clone().on(f32s(&[], &[0.25])).on(bools(&[training]));
        let values = outputs(&case.model, &case.feeds);
        assert_share(&values[1], |kept| kept == 1.0, chance);
        assert!(values[0].iter().zip(&values[1]).all(|(&y, kept)| y == gain * kept));
    }
    assert_share(&drawn(case.omit().with(bools(&[1]))), |y| y == 6.0, 0.5);
}

#[test]
fn impossible_distributions_are_refused() {
    for (case, why) in [
        (op("RandomUniform", 22, [ints("shape", &[-1])]), "found -1"),
        (op("RandomNormal", 22, [ints("shape", &[1 << 40, 1 << 40])]), "too large"),
        (op("RandomUniform", 22, [ints("shape", &[1]), float("low", 2.0)]), "cannot draw numbers from 2 up to 1"),
        (op("RandomNormalLike", 22, []).on(list(&[1])), "must be a float of 16 bits or more, but it is i64"),
        (op("Multinomial", 22, []).on(counting(&[1, 0])), "there must be a class to choose"),
        (op("Dropout", 22, []).on(counting(&[1])).with(f32s(&[], &[1.5])).on(bools(&[1])), "between 0 and 1"),
    ] {
        assert!(case.fixed().contains(why), "{}", case.fixed());
    }
}
