//! The text form and the verifier.

use expect_test::expect;
use fastrand::Rng;
use wootz_graph::{Builder, DType, Dim, Graph, Op};

use crate::parse;

const EVERYTHING: &str = r#"%0: f32[n, "batch size"] = input "x\n\"quoted\"\u{7f}"
%1: i32[2] = input "ids"
%2: f32[3] = constant [1e-7, -inf, NaN] from "weight"
%3: i64[3] = dims [broadcast(n, "batch size"), -9223372036854775808, min(4, n) - max(2, 3*n)]
%4: f32[n] = contraction over [3] %0[i0, i1 - 1] padded, %2[i1]
%5: bool[n] = map %4 { t0 = exp(%4); select(less(t0, 0.5:f32), true:bool, cast(t0, bool)) }
%6: f32[floordiv(n, 2)] = view %4[2*i0]
%7: f32[1, 1] = reduce max %0 along [0, 1]
%8: f32[n + 3] = concat %4, %2 along 0
%9: i64[2] = checked_index %1 within n else ["index ", " of ", ""]
%10: f32[2] = indexed sum over [n] %9, %4 { %4[@add(%9[i0], dim(i1))] else -1.0 }
check n - 1 == 0 or "batch size" == 0 else "found " {n} "."
output "y" = %10
"#;

#[test]
fn every_primitive_reads_back_as_it_prints() {
    assert_eq!(parse(EVERYTHING).to_string(), EVERYTHING);
}

#[test]
fn symbols_with_awkward_names_stay_apart() {
    let mut b = Builder::default();
    let shape = ["n", "n", "i0", "", "min", "2"].map(|name| b.symbol(name));
    b.input("x", DType::F32, &shape).unwrap();
    let text = b.finish().to_string();
    assert_eq!(text, "%0: f32[n, \"n#1\", \"i0\", \"\", min, \"2\"] = input \"x\"\n");
    assert_eq!(parse(&text).nodes[0].ty.shape, shape);
}

#[test]
fn damaged_text_is_refused_or_reads_back() {
    let (mut rng, mut refused) = (Rng::with_seed(5), 0);
    for _ in 0..2000 {
        let mut letters: Vec<char> = EVERYTHING.chars().collect();
        let at = rng.usize(..letters.len() - 3);
        letters.splice(at..at + rng.usize(..3), rng.choice("01239%[]{}(),\"\\é -".chars().collect::<Vec<_>>()));
        match letters.into_iter().collect::<String>().parse::<Graph>() {
            Ok(graph) => assert_eq!(parse(&graph.to_string()).nodes.len(), graph.nodes.len()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000);
    let deep = format!("%x: f32[] = map {{ {} }}", "neg(".repeat(100_000));
    assert_eq!(deep.parse::<Graph>().unwrap_err().0, "line 1: the nesting is too deep");
}

#[test]
fn the_verifier_refuses_ill_typed_nodes() {
    let nodes = [
        "f32[n] = map %x { %x }",
        "f64[n, 3] = map %x { %x }",
        "f32[n, 3] = map %x { add(1:i32, %x) }",
        "f32[n, 3] = map %x { %x[i0, i1] }",
        "i64[n, 3] = map { dim(i0) }",
        "f32[n, 3] = indexed %x { %x }",
        "f32[n] = indexed %x { %x[i0, @1:i32] }",
        "f32[n] = view %x[i0]",
        "f32[n, 3] = view %x, %x[i0, i1]",
        "f32[1, 1] = reduce sum %x along [1, 0]",
        "f32[n] = reduce sum %x along [1]",
        "f32[n, 3] = concat %x, %x along 1",
        "f32[n, 3] = concat %x, %x along 2",
        "i64[n, 3] = checked_index %x within 3 else [\"\", \"\", \"\"]",
        "i64[2] = dims [n]",
        "i64[1] = dims [m]",
    ];
    let error = |node| format!("%x: f32[n, 3] = input \"x\"\n%y: {node}").parse::<Graph>().unwrap_err().0;
    expect![[r#"
        invalid graph: %1 (from ""): a map's operands must have its shape
        invalid graph: %1 (from ""): it gives f32[n, 3], not f64[n, 3]
        invalid graph: %1 (from ""): step $2 cannot give f32 from the types that it uses
        invalid graph: %1 (from ""): step $0 does not belong in this kind of node
        invalid graph: %1 (from ""): there is no variable i0 of extent s0
        invalid graph: %1 (from ""): step $0 does not belong in this kind of node
        invalid graph: %1 (from ""): step $1 has an index that is not i64
        invalid graph: %1 (from ""): 1 indices for f32[n, 3]
        invalid graph: %1 (from ""): the primitive does not take 2 operands
        invalid graph: %1 (from ""): [1, 0] are not ascending axes of f32[n, 3]
        invalid graph: %1 (from ""): it gives f32[n, 1], not f32[n]
        invalid graph: %1 (from ""): it gives f32[n, 6], not f32[n, 3]
        invalid graph: %1 (from ""): there is no axis 2
        invalid graph: %1 (from ""): indices cannot be f32
        invalid graph: %1 (from ""): 1 elements do not fill i64[2]
        invalid graph: no input has the dimension "m""#]]
    .assert_eq(&nodes.map(error).join("\n"));
}

#[test]
fn the_verifier_refuses_broken_links_which_still_print() {
    let damages: [fn(&mut Graph); 6] = [
        |graph| graph.nodes.swap(4, 6),
        |graph| drop(graph.nodes.pop()),
        |graph| drop(graph.inputs.pop()),
        |graph| drop(graph.symbols.pop()),
        |graph| graph.checks[0].message.values.clear(),
        |graph| graph.nodes[6].op = Op::View(vec![Dim::var(0, 2.into())]),
    ];
    let error = |damage: fn(&mut Graph)| {
        let mut graph = parse(EVERYTHING);
        damage(&mut graph);
        assert_ne!(graph.to_string(), "");
        graph.verify().unwrap_err().0
    };
    expect![[r#"
        invalid graph: %4 (from ""): its operand %4 does not precede it
        invalid graph: "y" has no value
        invalid graph: an input node is not among the inputs
        invalid graph: an input has an unknown symbol
        invalid graph: a message needs a gap per value
        invalid graph: %6 (from ""): there is no variable i0 of extent 2"#]]
    .assert_eq(&damages.map(error).join("\n"));
}
