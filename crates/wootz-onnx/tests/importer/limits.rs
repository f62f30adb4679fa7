//! The edges of the limits. tests/python/test_limits.py has the models that lie far beyond them.

use tempfile::tempdir;
use wootz_graph::DType::{Bool, F32};
use wootz_graph::{Graph, Op, optimize};
use wootz_onnx::testing::{Model, int};
use wootz_onnx::{ImportOptions, import};

use crate::control::{body, branches, flag, giving, number};
use crate::{counting, floats, run};

#[test]
fn the_deepest_nesting_is_read_from_a_file_and_one_more_is_refused() {
    let nested = |depth: usize| {
        let wrap = |inner| body("").node("If", "c", "y", branches(inner, body("").output("x"))).output("y");
        let model = (0..depth).fold(giving("Neg", "x"), |inner, _| wrap(inner));
        let folder = tempdir().unwrap();
        model.input("x", F32, "n").input("c", Bool, "").save(&folder.path().join("model.onnx"));
        import(&folder.path().join("model.onnx"), &ImportOptions::default())
    };
    assert_eq!(run(&nested(30).unwrap(), &[floats(&[2.0]), flag(true)]), "f32[1] -2");
    assert!(nested(31).unwrap_err().0.ends_with("may be nested 30 deep at most"));
}

fn constant_len(graph: &Graph) -> usize {
    graph.nodes.iter().map(|node| if let Op::Constant(tensor) = &node.op { tensor.len() } else { 0 }).sum()
}

/// Each output is another slice of one weight, of `len` elements. Folding them all would make `count` copies.
fn slices(len: usize, count: usize) -> Model {
    let model = Model::new(17).weight("w", &counting(&[len + count])).weight("none", &counting(&[1]));
    (0..count).fold(model, |model, k| {
        let model = model.weight(&format!("from{k}"), &crate::list(&[k as i64]));
        let model = model.weight(&format!("to{k}"), &crate::list(&[(k + len) as i64]));
        let model = model.node("Slice", &format!("w, from{k}, to{k}"), &format!("part{k}"), []);
        model.node("Concat", &format!("part{k}, none"), &format!("y{k}"), [int("axis", 0)]).output(&format!("y{k}"))
    })
}

#[test]
fn many_small_folds_keep_within_one_allowance() {
    let graph = slices(4000, 600).import().unwrap();
    assert!((2_000_000..2_200_000).contains(&constant_len(&graph)), "{}", constant_len(&graph));
}

#[test]
fn many_large_folds_keep_within_one_allowance() {
    let graph = optimize(slices(50_000, 80).import().unwrap()).unwrap();
    assert!((2_000_000..2_400_000).contains(&constant_len(&graph)), "{}", constant_len(&graph));
}

#[test]
fn many_tables_keep_within_one_allowance() {
    let window = |model: Model, k| model.node("HannWindow", "size", &format!("y{k}"), []).output(&format!("y{k}"));
    let graph = (0..8).fold(Model::new(17).weight("size", &number(500_000)), window).import().unwrap();
    assert_eq!(constant_len(&graph) / 500_000, 4);
}
