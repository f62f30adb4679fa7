//! What AArch64 code looks like. `cargo xtask test emulated` runs it.

use wootz_graph::{Builder, DType, Graph, Tensor};
use wootz_kernel::{Target, Targets, lower, lower_for_all};

use crate::harness::fixed;
use crate::products::matmul;

fn product(left: DType, right: DType) -> Graph {
    let mut b = Builder::default();
    let x = b.input("x", left, &fixed([60, 256])).unwrap();
    let bytes = (0..256 * 512 * right.size()).map(|at| (at % 61) as u8).collect::<Vec<u8>>();
    let w = b.constant(Tensor::new(right, vec![256, 512], bytes).unwrap());
    let y = matmul(&mut b, x, w);
    b.output("y", y);
    b.finish()
}

#[test]
fn tiles_multiply_by_lane_and_spill_nothing() {
    let [floats, bytes] = [product(DType::F32, DType::F32), product(DType::U8, DType::I8)];
    let cases =
        [("cortex-a53", &floats, "fmla", 1), ("cortex-a53", &bytes, "smlal", 2), ("neoverse-n1", &bytes, "sdot", 1)];
    for (cpu, graph, multiply, per_term) in cases {
        let target = Target::named(cpu).unwrap();
        let text = wootz_llvm::assembly_text(&lower(graph, &target, &Default::default()).unwrap()).unwrap();
        let count = |block: &str, test: &dyn Fn(&str) -> bool| block.lines().filter(|line| test(line.trim())).count();
        let by_lane = |block: &&str| count(block, &|line| line.starts_with(multiply) && line.ends_with(']'));
        let inner_loop = text.split("\n.LBB").max_by_key(by_lane).unwrap();
        assert_eq!(by_lane(&inner_loop), target.tile_rows * 16 * per_term, "{inner_loop}");
        assert_eq!(count(inner_loop, &|line| line.starts_with("st") || line.contains("[sp")), 0, "{inner_loop}");
    }
}

#[test]
fn only_products_of_bytes_get_a_second_version() {
    let versions = |graph: Graph| -> Vec<&str> {
        let program = lower_for_all(&graph, &Targets::named("aarch64").unwrap(), &Default::default()).unwrap();
        program.versions.iter().map(|version| version.target.name).collect()
    };
    assert_eq!(versions(product(DType::F32, DType::F32)), ["aarch64-v8"]);
    assert_eq!(versions(product(DType::U8, DType::I8)), ["aarch64-v8", "aarch64+dotprod"]);
}
