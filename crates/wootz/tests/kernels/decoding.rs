//! Attention over a cache, in decoding steps and in prompts.

use wootz_graph::{Builder, DType, Dim, Reduce, ValueId};
use wootz_onnx::testing::{Model, int};

use crate::harness::{Random, Tolerance, check, check_on, targets};
use crate::products::matmul;

/// The sizes of the batch, the past and the new tokens.
const STEPS: [&[i64]; 8] =
    [&[1, 0, 1], &[2, 6, 1], &[1, 300, 1], &[2, 130, 2], &[1, 2100, 1], &[1, 9, 11], &[0, 3, 1], &[1, 0, 0]];

/// Attention as exporters spell it, with the keys and values repeated for `sharers` heads, and the two caches.
fn attention(b: &mut Builder, sharers: i64, size: Dim, is_transposed: bool) -> [ValueId; 3] {
    let [batch, past, new] = ["batch", "past", "new"].map(|name| b.symbol(name));
    let q = b.input("q", DType::F32, &[batch, (2 * sharers).into(), new, size]).unwrap();
    let order = if is_transposed { [0, 1, 3, 2] } else { [0, 1, 2, 3] };
    let [(keys, k), (values, v)] = ["k", "v"].map(|name| {
        let parts = [("past", past), ("new", new)].map(|(part, length)| {
            b.input(&format!("{part}_{name}"), DType::F32, &order.map(|axis| [batch, 2.into(), length, size][axis]))
                .unwrap()
        });
        let present = b.concat(&parts, order[2]).unwrap();
        let place = |at: &[Dim]| vec![at[0], at[1].floor_div(sharers), at[order[2]], at[order[3]]];
        (present, b.view(present, &[batch, (2 * sharers).into(), past + new, size], place).unwrap())
    });
    let k = b.transpose(k, &[0, 1, 3, 2]).unwrap();
    let k = b.map([k], |[k]| k * 0.5).unwrap();
    let scores = matmul(b, q, k);
    let peak = b.reduce(Reduce::Max, scores, &[3]).unwrap();
    let terms = b.map([scores, peak], |[score, peak]| (score - peak).exp()).unwrap();
    let total = b.reduce(Reduce::Sum, terms, &[3]).unwrap();
    let weights = b.map([terms, total], |[term, total]| term / total).unwrap();
    [matmul(b, weights, v), keys, values]
}

#[test]
fn a_step_streams_each_cache_for_all_the_heads_that_share_it() {
    for (sharers, size, is_transposed) in [(3, 32, false), (1, 20, false), (5, 7, false), (2, 12, true)] {
        let mut b = Builder::default();
        let outputs = attention(&mut b, sharers, size.into(), is_transposed);
        let kernels = check(b, &outputs, &STEPS, &mut Random(1));
        assert_eq!(kernels.iter().filter(|&kind| kind == "stream").count(), 2, "{kernels:?}");
    }
}

#[test]
fn a_heads_size_may_be_dynamic_and_longer_than_an_item() {
    let mut b = Builder::default();
    let size = b.symbol("size");
    let outputs = attention(&mut b, 2, size, false);
    check(b, &outputs, &[&[3, 1, 40, 1], &[270, 2, 5, 2], &[0, 1, 4, 1]], &mut Random(2));
}

#[test]
fn the_attention_operator_streams_its_caches_for_a_large_group_without_widening_them() {
    let [wide, narrow] = [DType::F32, DType::F16].map(attention_operator);
    for kernels in [&wide, &narrow] {
        assert_eq!(kernels.iter().filter(|&kind| kind == "stream").count(), 2, "{kernels:?}");
    }
    // Only the queries are converted.
    assert!(narrow.len() <= wide.len() + 1, "{wide:?}\n{narrow:?}");
}

fn attention_operator(dtype: DType) -> Vec<String> {
    let mut model = Model::new(23).input("q", dtype, "batch, 14, new, 8");
    for (name, length) in [("k", "new"), ("v", "new"), ("past_k", "past"), ("past_v", "past")] {
        model = model.input(name, dtype, &format!("batch, 2, {length}, 8"));
    }
    let model = model.node("Attention", "q, k, v, , past_k, past_v", "y, keys, values", [int("is_causal", 1)]);
    let (graph, random) = (model.output("y, keys, values").import().unwrap(), &mut Random(3));
    let runs = [[1, 1, 0], [2, 1, 150], [1, 4, 9]].map(|sizes| random.inputs(&graph, &sizes));
    check_on(&targets(), &graph, &Default::default(), &runs, Tolerance::Overall(1e-5))
}
