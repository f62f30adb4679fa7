//! Weights that stay small in the library: codes with scales, and 16-bit floats.

use wootz_graph::{Builder, DType, Dim, Expr, Graph, Position, Scalar, Tensor, ValueId, optimize};
use wootz_kernel::{Options, Program, Target, lower};

use crate::harness::{Random, Tolerance, check_on, fixed, load, run, targets};
use crate::products::matmul;

/// How a matrix is quantised.
#[derive(Clone, Copy, Debug)]
struct Form {
    codes: DType,
    /// The terms and the columns that share a scale.
    block: [i64; 2],
    scales: DType,
    has_zeros: bool,
    /// Whether the model stores a column's terms side by side.
    is_by_column: bool,
}

const Q4: Form = Form { codes: DType::U4, block: [32, 1], scales: DType::F32, has_zeros: true, is_by_column: true };
const WHOLE: i64 = 1 << 20;

fn constant(b: &mut Builder, dtype: DType, shape: [i64; 2], mut element: impl FnMut() -> Scalar) -> ValueId {
    let elements = (0..shape[0] * shape[1]).map(|_| element());
    b.constant(Tensor::from_scalars(dtype, shape.map(|size| size as usize).into(), elements).unwrap())
}

/// Random weights of `shape`, which is terms by columns.
fn quantised(b: &mut Builder, form: Form, mut shape: [i64; 2], random: &mut Random) -> ValueId {
    let Form { codes: dtype, mut block, .. } = form;
    if form.is_by_column {
        (shape, block) = ([shape[1], shape[0]], [block[1], block[0]]);
    }
    let counts = [0, 1].map(|axis| (shape[axis] + block[axis] - 1) / block[axis]);
    let codes = constant(b, dtype, shape, || Scalar::from_bits(dtype, random.next()));
    let zeros = constant(b, dtype, counts, || Scalar::from_bits(dtype, random.next() * u64::from(form.has_zeros)));
    let scales = constant(b, form.scales, counts, || {
        let size = (1.0 + random.below(1 << 20) as f64 / f64::from(1 << 20)) / f64::from(1 << dtype.bits());
        Scalar::from_f64(form.scales, size * random.pick(&[1.0, -1.0]))
    });
    let in_blocks = |at: &[Dim]| vec![at[0].floor_div(block[0]), at[1].floor_div(block[1])];
    let [zeros, scales] = [zeros, scales].map(|part| b.view(part, &fixed(shape), in_blocks).unwrap());
    let weights = b.map([codes, zeros, scales], |[code, zero, scale]| {
        (code.cast(DType::F32) - zero.cast(DType::F32)) * scale.cast(DType::F32)
    });
    if form.is_by_column { b.transpose(weights.unwrap(), &[1, 0]).unwrap() } else { weights.unwrap() }
}

/// `x[batch, rows, terms]` times each of `weights`, with an epilogue.
fn layers(terms: i64, weights: impl FnOnce(&mut Builder) -> Vec<ValueId>) -> Graph {
    let mut b = Builder::default();
    let shape = [b.symbol("batch"), b.symbol("rows"), Dim::fixed(terms)];
    let x = b.input("x", DType::F32, &shape).unwrap();
    for (number, weight) in weights(&mut b).into_iter().enumerate() {
        let product = matmul(&mut b, x, weight);
        let y = b.map([product], |[product]| product * 0.5).unwrap();
        b.output(&format!("y{number}"), y);
    }
    b.finish()
}

fn native(graph: &Graph) -> Program {
    lower(&optimize(graph.clone()).unwrap(), &Target::native(), &Options::default()).unwrap()
}

fn stored_bits(graph: &Graph, count: i64) -> f64 {
    native(graph).weights.iter().map(|weight| weight.stored_bytes()).sum::<u64>() as f64 * 8.0 / count as f64
}

fn check(graph: &Graph, rows: &[[i64; 2]], random: &mut Random) -> Vec<String> {
    let runs: Vec<_> = rows.iter().map(|symbols| random.inputs(graph, symbols)).collect();
    check_on(&targets(), graph, &Options::default(), &runs, Tolerance::Overall(3e-6))
}

const ROWS: [[i64; 2]; 6] = [[1, 1], [1, 4], [2, 2], [1, 5], [3, 7], [0, 3]];

#[test]
fn codes_of_each_width_stay_packed_and_agree_with_the_interpreter() {
    let random = &mut Random(1);
    let cases = [
        (Q4, [128, 64], 5.5),
        (Form { codes: DType::I4, has_zeros: false, scales: DType::F16, is_by_column: false, ..Q4 }, [800, 16], 4.5),
        (Form { block: [16, 1], scales: DType::BF16, ..Q4 }, [61, 83], 7.3),
        (Form { codes: DType::I4, block: [256, 1], ..Q4 }, [500, 21], 6.9),
        (Form { codes: DType::U2, block: [48, 1], ..Q4 }, [96, 48], 3.0),
        (Form { codes: DType::I8, block: [WHOLE, 1], has_zeros: false, is_by_column: false, ..Q4 }, [96, 80], 8.4),
        (Form { codes: DType::U8, block: [WHOLE, WHOLE], ..Q4 }, [403, 31], 9.6),
        (Form { codes: DType::U8, block: [64, 1], ..Q4 }, [100, 65], 13.8),
    ];
    for (form, [terms, columns], most_bits) in cases {
        let graph = layers(terms, |b| vec![quantised(b, form, [terms, columns], random)]);
        let bits = stored_bits(&graph, terms * columns);
        assert!(bits <= most_bits, "{form:?} takes {bits} bits for each weight");
        assert_eq!(check(&graph, &ROWS, random), ["product"]);
    }
}

#[test]
fn codes_that_the_tile_cannot_read_are_widened_at_compile_time() {
    let random = &mut Random(2);
    for (block, shape) in [([1, WHOLE], [70, 64]), ([1, 32], [70, 64]), ([24, 1], [96, 48]), ([32, 1], [2048, 3])] {
        let graph = layers(shape[0], |b| vec![quantised(b, Form { block, ..Q4 }, shape, random)]);
        assert!(stored_bits(&graph, shape[0] * shape[1]) >= 32.0);
        assert_eq!(check(&graph, &[[1, 1], [2, 5]], random).len(), 1);
    }
}

#[test]
fn products_of_codes_are_joined_and_halved() {
    let random = &mut Random(3);
    let mut b = Builder::default();
    let shape = [b.symbol("batch"), b.symbol("rows"), Dim::fixed(800)];
    let x = b.input("x", DType::F32, &shape).unwrap();
    let products = [(32, 200), (64, 88)].map(|(block, columns)| {
        let weight = quantised(&mut b, Form { block: [block, 1], ..Q4 }, [800, columns], random);
        matmul(&mut b, x, weight)
    });
    for product in products {
        let sums = b.reduce(wootz_graph::Reduce::Max, product, &[0]).unwrap();
        b.output("y", sums);
    }
    let graph = b.finish();
    let program = native(&graph);
    assert_eq!(program.weights.iter().filter(|weight| !weight.name.ends_with("/column_squares")).count(), 1);
    assert_eq!(program.weights.len(), 2);
    assert!(program.versions[0].functions.iter().any(|function| function.name.ends_with("add_keep")));
    check(&graph, &[[1, 2], [1, 9], [1, 83]], random);
}

#[test]
fn strict_math_keeps_an_infinity_through_codes() {
    let random = &mut Random(4);
    let graph = layers(128, |b| vec![quantised(b, Q4, [128, 64], random)]);
    let x = (0..128).map(|at| Scalar::from_f64(DType::F32, if at == 9 { f64::INFINITY } else { 1.0 }));
    let runs = [vec![Tensor::from_scalars(DType::F32, vec![1, 1, 128], x).unwrap()]];
    check_on(&targets(), &graph, &Options { strict_math: true, ..Options::default() }, &runs, Tolerance::Each(0.0));
}

#[test]
fn sixteen_bit_floats_stay_so_and_f32_that_fits_becomes_so() {
    let random = &mut Random(5);
    for (dtype, is_widened) in [(DType::F16, false), (DType::BF16, false), (DType::F16, true)] {
        let narrow = random.tensor(dtype, &[301, 64]);
        let graph = layers(301, |b| {
            let wide = Tensor::from_scalars(DType::F32, vec![301, 64], narrow.iter()).unwrap();
            let weight = b.constant(if is_widened { wide } else { narrow });
            vec![b.cast(weight, DType::F32).unwrap()]
        });
        assert_eq!(stored_bits(&graph, 301 * 64), 16.0);
        assert_eq!(check(&graph, &[[1, 1], [1, 6], [3, 7]], random), ["product"]);
    }
}

#[test]
fn every_f16_is_widened_exactly() {
    let halves = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let graph = layers(1, |b| {
        let weight = b.constant(Tensor::new(DType::F16, vec![1, 1 << 16], halves).unwrap());
        vec![b.cast(weight, DType::F32).unwrap()]
    });
    let runs = [vec![Tensor::from_scalars(DType::F32, vec![1, 1, 1], [Scalar::from_f64(DType::F32, 1.0)]).unwrap()]];
    check_on(&targets(), &graph, &Options::default(), &runs, Tolerance::Each(0.0));
}

#[test]
fn a_table_stays_small_and_only_the_picked_rows_are_widened() {
    let random = &mut Random(6);
    let cases = [(DType::I8, 96, 9.3), (DType::U4, 96, 5.3), (DType::I4, 62, 5.3), (DType::I2, 92, 3.4)];
    let others = [(DType::I4, 63, 9.3), (DType::F16, 170, 16.0), (DType::BF16, 171, 16.0)];
    for (codes, width, most_bits) in cases.into_iter().chain(others) {
        let mut b = Builder::default();
        let picks = b.input("picks", DType::I64, &fixed([5])).unwrap();
        let picks = b.checked_index(picks, Dim::fixed(100)).unwrap();
        let table = if codes.is_float() {
            let narrow = random.tensor(codes, &[100, width as usize]);
            b.constant(Tensor::from_scalars(DType::F32, narrow.shape().into(), narrow.iter()).unwrap())
        } else {
            quantised(&mut b, Form { codes, block: [1, 32], is_by_column: false, ..Q4 }, [100, width], random)
        };
        let read = |at: &[Dim]| Expr::read(table, [Position::from(Expr::read(picks, [at[0]])), at[1].into()]);
        let rows = b.indexed(&fixed([5, width]), read).unwrap();
        b.output("rows", rows);
        let graph = b.finish();
        let bits = stored_bits(&graph, 100 * width);
        assert!(bits <= most_bits, "{codes} takes {bits} bits for each weight");
        assert_eq!(check(&graph, &[[0, 0]], random), ["check", "map"]);
    }
}

#[test]
fn codes_that_share_bytes_in_the_model_are_read_from_there() {
    let random = &mut Random(7);
    for bits in [2, 4, 8] {
        let (terms, columns, block) = (150, 37, 32);
        let graph = layers(terms, |b| {
            let [codes, zeros] = [160 * bits / 8, (5 * bits + 7) / 8]
                .map(|bytes| constant(b, DType::U8, [columns, bytes], || Scalar::from_bits(DType::U8, random.next())));
            let scales = b.constant(random.tensor(DType::F16, &[columns as usize, 5]));
            let weights = b.indexed(&fixed([terms, columns]), |at| {
                let field = |bytes, number: Dim| {
                    let byte = Expr::read(bytes, [at[1], (number * bits).floor_div(8)]).cast(DType::U32);
                    let shifted = byte >> Expr::from((number * bits).modulo(8)).cast(DType::U32);
                    (shifted & Scalar::from_bits(DType::U32, (1 << bits) - 1)).cast(DType::I32).cast(DType::F32)
                };
                let number = at[0].floor_div(block);
                (field(codes, at[0]) - field(zeros, number)) * Expr::read(scales, [at[1], number]).cast(DType::F32)
            });
            vec![weights.unwrap()]
        });
        assert_eq!(check(&graph, &ROWS, random), ["product"]);
    }
}

#[test]
fn one_row_of_floats_has_the_bits_that_it_has_among_many() {
    let random = &mut Random(8);
    let large = [(DType::F32, 801, 50), (DType::F16, 400, 179), (DType::BF16, 120, 576)];
    let cached = [(DType::F32, 64, 64), (DType::F32, 701, 3), (DType::F32, 2, 1031), (DType::F16, 67, 83)];
    for (dtype, terms, columns) in large.into_iter().chain(cached) {
        let graph = layers(terms as i64, |b| {
            let weight = b.constant(random.tensor(dtype, &[terms, columns]));
            vec![b.cast(weight, DType::F32).unwrap()]
        });
        check(&graph, &[[1, 1], [0, 1]], random);
        let (library, many) = (load(&native(&graph)), random.tensor(DType::F32, &[3, 1, terms]));
        let one = Tensor::new(DType::F32, vec![1, 1, terms], many.bytes().slice(..terms * 4)).unwrap();
        let [many, one] = [many, one].map(|x| run(&library, &[x]).unwrap()[0].bytes().slice(..columns * 4));
        assert!(many == one);
    }
}
