//! Weights in fewer bits, and products of bytes.

use wootz_graph::{
    Access, Builder, DType, Dim, Expr, Graph, Op, Position, Precision, Storage, Tensor, ValueId, interpret,
    lower_precision, optimize, optimize_for_size,
};

use crate::{fixed, integers, numbers, tensor};

const STORAGES: [Storage; 4] = [Storage::Float(DType::F16), Storage::Float(DType::BF16), Storage::Int8, Storage::Int4];
const BYTES: Precision = Precision { weights: None, multiplies_bytes: true };

fn stored_as(storage: Storage) -> Precision {
    Precision { weights: Some(storage), multiplies_bytes: false }
}

/// Numbers with a bell-shaped spread, as trained weights have.
fn bell(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    tensor(DType::F32, shape, (0..shape.iter().product()).map(|_| (0..6).map(|_| random.f64() - 0.5).sum::<f64>()))
}

fn changed(original: &Tensor, change: impl Fn(usize, f64) -> f64) -> Tensor {
    tensor(DType::F32, original.shape(), numbers(original).into_iter().enumerate().map(|(at, x)| change(at, x)))
}

fn multiply(b: &mut Builder, x: ValueId, w: ValueId) -> ValueId {
    let (rows, matrix) = (b.shape(x)[0], b.shape(w));
    let access = |index: [Dim; 2]| Access { index: index.into(), padded: false };
    b.contract([x, w], &[rows, matrix[1]], &[matrix[0]], |at, k| [access([at[0], k[0]]), access([k[0], at[1]])])
        .unwrap()
}

fn look_up(b: &mut Builder, table: ValueId) -> ValueId {
    let (count, shape) = (b.symbol("count"), b.shape(table));
    let ids = b.input("ids", DType::I64, &[count]).unwrap();
    let ids = b.checked_index(ids, shape[0]).unwrap();
    let element = |at: &[Dim]| Expr::read(table, [Position::from(Expr::read(ids, [at[0]])), at[1].into()]);
    b.indexed(&[count, shape[1]], element).unwrap()
}

/// `x @ weight`
fn dense(weight: &Tensor) -> Graph {
    let mut b = Builder::default();
    let rows = b.symbol("rows");
    let x = b.input("x", DType::F32, &[rows, Dim::fixed(weight.shape()[0] as i64)]).unwrap();
    let w = b.constant(weight.clone());
    let y = multiply(&mut b, x, w);
    b.output("y", y);
    b.finish()
}

fn lowered(graph: &Graph, precision: Precision) -> Graph {
    optimize_for_size(lower_precision(optimize(graph.clone()).unwrap(), precision).unwrap()).unwrap()
}

/// The type of each constant, in the graph and its blocks.
fn constants(graph: &Graph) -> Vec<String> {
    let own = graph.nodes.iter().filter(|node| matches!(node.op, Op::Constant(_)));
    let inner = graph.nodes.iter().flat_map(|node| node.op.blocks()).flat_map(constants);
    own.map(|node| graph.type_text(&node.ty)).chain(inner).collect()
}

fn identity(size: usize) -> Tensor {
    tensor(DType::F32, &[size, size], (0..size * size).map(|at| u8::from(at / size == at % size)))
}

fn result(graph: &Graph, input: &Tensor) -> Vec<f64> {
    numbers(&interpret(graph, std::slice::from_ref(input)).unwrap()[0])
}

fn rms_error(found: &[f64], wanted: &[f64]) -> f64 {
    let noise: f64 = found.iter().zip(wanted).map(|(x, y)| (x - y).powi(2)).sum();
    (noise / wanted.iter().map(|y| y * y).sum::<f64>()).sqrt()
}

#[test]
fn each_type_has_its_size_and_its_error() {
    let weight = bell(&[80, 70], 1);
    let expected: [(&[&str], f64); 4] = [
        (&["f16[80, 70]"], 3e-4),
        (&["bf16[80, 70]"], 2e-3),
        (&["i8[80, 70]", "f32[1, 70]"], 7e-3),
        (&["i4[80, 70]", "f16[3, 70]"], 8e-2),
    ];
    for (storage, (types, limit)) in STORAGES.into_iter().zip(expected) {
        let graph = lowered(&dense(&weight), stored_as(storage));
        assert_eq!(constants(&graph), types);
        let error = rms_error(&result(&graph, &identity(80)), &numbers(&weight));
        assert!((limit / 2.0..limit).contains(&error), "{storage:?}: {error}");
    }
}

#[test]
fn a_block_of_four_bits_beats_the_scale_of_its_extreme() {
    let weight = bell(&[32, 200], 2);
    let (wanted, found) =
        (numbers(&weight), result(&lowered(&dense(&weight), stored_as(Storage::Int4)), &identity(32)));
    let scale =
        |column: usize| wanted[column..].iter().step_by(200).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / -8.0;
    let plain = wanted.iter().enumerate().map(|(at, x)| (x / scale(at % 200)).round().min(7.0) * scale(at % 200));
    assert!(rms_error(&found, &wanted) < 0.96 * rms_error(&Vec::from_iter(plain), &wanted));
}

#[test]
fn columns_of_any_size_keep_their_accuracy() {
    let sizes = [0.0, 1e-25, 1e-7, 1.0, 1e6, 1e25];
    let weight = changed(&bell(&[800, 6], 3), |at, x| x * sizes[at % 6]);
    for (storage, limit) in [(Storage::Int8, 0.01), (Storage::Int4, 0.1)] {
        let graph = lowered(&dense(&weight), stored_as(storage));
        let both = [result(&graph, &identity(800)), numbers(&weight)];
        let column = |at: usize| both.each_ref().map(|all| Vec::from_iter(all[at..].iter().step_by(6).copied()));
        assert_eq!(column(0)[0], [0.0; 800]);
        for [found, wanted] in (1..6).map(column) {
            assert!((limit / 10.0..limit).contains(&rms_error(&found, &wanted)), "{storage:?}");
        }
    }
}

#[test]
fn weights_that_do_not_fit_are_left_alone() {
    let with = |odd: f64| changed(&bell(&[80, 70], 4), |at, x| if at == 99 { odd } else { x });
    let is_kept = |weight: &Tensor| {
        STORAGES.map(|storage| constants(&lowered(&dense(weight), stored_as(storage))) == constants(&dense(weight)))
    };
    for odd in [f64::NAN, f64::NEG_INFINITY, f32::MIN.into()] {
        assert_eq!(is_kept(&with(odd)), [true; 4], "{odd}");
    }
    assert_eq!(is_kept(&with(-7e4)), [true, false, false, false]);
    assert_eq!(is_kept(&changed(&with(0.0), |_, x| x * 1e-6)), [true, false, false, false]);
    assert_eq!(is_kept(&bell(&[64, 64], 5)), [true; 4], "a small weight");
}

#[test]
fn tied_weights_are_rounded_once() {
    let mut b = Builder::default();
    let table = b.constant(bell(&[150, 64], 6));
    let (rows, transposed) = (look_up(&mut b, table), b.transpose(table, &[1, 0]).unwrap());
    let x = b.input("x", DType::F32, &fixed(&[64, 64])).unwrap();
    let columns = multiply(&mut b, x, transposed);
    let columns = b.transpose(columns, &[1, 0]).unwrap();
    b.output("rows", rows);
    b.output("columns", columns);
    let (graph, inputs) = (b.finish(), [integers(&[150], &Vec::from_iter(0..150)), identity(64)]);
    for (storage, name) in STORAGES.into_iter().zip(["f16", "bf16", "i8", "i4"]) {
        let graph = lowered(&graph, stored_as(storage));
        let large = Vec::from_iter(constants(&graph).into_iter().filter(|ty| ty.contains("64")));
        assert_eq!(large, [format!("{name}[150, 64]")]);
        let outputs = interpret(&graph, &inputs).unwrap();
        assert_eq!(numbers(&outputs[0]), numbers(&outputs[1]));
    }
}

#[test]
fn a_table_of_factors_is_not_an_embedding() {
    for (is_added, stored) in [(false, "f32[150, 64]"), (true, "i4[150, 64]")] {
        let mut b = Builder::default();
        let table = b.constant(bell(&[150, 64], 7));
        let rows = look_up(&mut b, table);
        let x = b.input("x", DType::F32, &b.shape(rows)).unwrap();
        let y = b.map([x, rows], |[x, rows]| if is_added { x * &rows + rows } else { x * rows }).unwrap();
        b.output("y", y);
        assert_eq!(constants(&lowered(&b.finish(), stored_as(Storage::Int4)))[0], stored);
    }
}

#[test]
fn other_readers_keep_the_original() {
    let weight = bell(&[80, 70], 8);
    let mut graph = dense(&weight);
    let value = graph.values().find(|&value| matches!(graph[value].op, Op::Constant(_))).unwrap();
    graph.outputs.insert(0, wootz_graph::Port { name: "w".into(), value });
    assert_eq!(result(&lowered(&graph, stored_as(Storage::Int4)), &identity(80)), numbers(&weight));
}

#[test]
fn a_batch_of_matrices_has_two_codes_in_each_byte() {
    let (weight, mut b) = (bell(&[2, 45, 50], 13), Builder::default());
    let (x, w) = (b.input("x", DType::F32, &fixed(&[45, 45])).unwrap(), b.constant(weight.clone()));
    let y = b.contract([x, w], &fixed(&[2, 45, 50]), &fixed(&[45]), |at, k| {
        [vec![at[1], k[0]], vec![at[0], k[0], at[2]]].map(|index| Access { index, padded: false })
    });
    b.output("y", y.unwrap());
    let graph = lowered(&b.finish(), stored_as(Storage::Int4));
    assert_eq!(constants(&graph), ["u8[2, 23, 50]", "f16[2, 2, 50]"]);
    assert!(rms_error(&result(&graph, &identity(45)), &numbers(&weight)) < 0.08);
}

fn multiplies_bytes(graph: &Graph) -> bool {
    graph.nodes.iter().any(|node| matches!(node.op, Op::Contraction { .. }) && node.ty.dtype == DType::I32)
}

#[test]
fn each_row_of_a_byte_product_has_its_own_scale() {
    let exact = dense(&bell(&[80, 70], 9));
    let (graph, sizes) = (lowered(&exact, BYTES), [1e-20, 1.0, 1e20, 0.0, f64::INFINITY, f64::NAN]);
    assert!(multiplies_bytes(&graph), "{graph}");
    let x = changed(&bell(&[6, 80], 10), |at, x| if at < 4 * 80 || at % 80 == 7 { x * sizes[at / 80] } else { x });
    let (found, wanted) = (result(&graph, &x), result(&exact, &x));
    for (found, wanted) in found.chunks(70).zip(wanted.chunks(70)).take(3) {
        assert!((0.004..0.012).contains(&rms_error(found, wanted)), "{}", rms_error(found, wanted));
    }
    assert_eq!(found[3 * 70..4 * 70], [0.0; 70]);
    assert!(found[4 * 70..].iter().all(|y| !y.is_finite()));
}

#[test]
fn bytes_are_not_multiplied_where_that_would_overflow_or_enlarge_the_weights() {
    assert!(!multiplies_bytes(&lowered(&dense(&bell(&[70_000, 2], 11)), BYTES)));
    let graph = lowered(&dense(&bell(&[80, 70], 12)), Precision { weights: Some(Storage::Int4), ..BYTES });
    assert!(!multiplies_bytes(&graph) && constants(&graph)[0] == "i4[80, 70]");
}
