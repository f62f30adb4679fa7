//! Products of bytes, which must be exact, and of f32 values rounded to bf16.

use wootz_graph::{Builder, DType, Dim, Graph, Scalar, Tensor, ValueId, optimize};
use wootz_kernel::loops::Dot;
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, Tolerance, check_on, every_target, fixed, load, run};
use crate::products::{SAME, Slide, convolve, matmul};

const TYPES: [[DType; 2]; 4] =
    [[DType::U8, DType::I8], [DType::I8, DType::I8], [DType::U8, DType::U8], [DType::I8, DType::U8]];

/// Codes over the whole range, with its ends often side by side.
fn codes(random: &mut Random, dtype: DType, shape: &[usize]) -> Tensor {
    let code = |_| [random.next() as u8, 0x7f, 0x80, 0xff][random.below(4)];
    Tensor::new(dtype, shape.into(), (0..shape.iter().product()).map(code).collect::<Vec<u8>>()).unwrap()
}

fn filled(dtype: DType, shape: &[usize], value: impl Fn(usize) -> i128) -> Tensor {
    let values = (0..shape.iter().product()).map(|at| Scalar::from_i128(dtype, value(at)));
    Tensor::from_scalars(dtype, shape.into(), values).unwrap()
}

fn finish(mut b: Builder, y: ValueId) -> Graph {
    b.output("y", y);
    b.finish()
}

/// The narrowest and the widest CPU, and those with and without dot products between them.
fn some_targets() -> Vec<Target> {
    let names =
        ["x86-64-v1", "x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni", "aarch64-v8", "aarch64+dotprod"];
    every_target().into_iter().filter(|target| names.contains(&target.name)).collect()
}

fn check_exact(targets: &[Target], graph: &Graph, sizes: &[&[i64]], random: &mut Random) -> Vec<String> {
    let mut inputs = |symbols: &&[i64]| -> Vec<Tensor> {
        random.inputs(graph, symbols).iter().map(|like| codes(random, like.dtype(), like.shape())).collect()
    };
    let runs: Vec<_> = sizes.iter().map(&mut inputs).collect();
    check_on(targets, graph, &Options::default(), &runs, Tolerance::Each(0.0))
}

fn tiles(graph: &Graph, target: &Target, options: &Options) -> Vec<String> {
    let program = lower(&optimize(graph.clone()).unwrap(), target, options).unwrap();
    program.versions[0]
        .functions
        .iter()
        .filter_map(|function| Some(function.name.strip_prefix("wootz_tile_")?.into()))
        .collect()
}

#[test]
fn products_of_bytes_with_weights() {
    let random = &mut Random(1);
    let sizes = [[64, 64], [147, 83], [3, 5], [1701, 17], [30, 130], [1, 16]];
    for ([depth, columns], [left, right]) in sizes.into_iter().zip([TYPES[0]; 2].into_iter().chain(TYPES)) {
        let mut b = Builder::default();
        let rows = b.symbol("rows");
        let x = b.input("x", left, &[rows, (depth as i64).into()]).unwrap();
        let w = b.constant(codes(random, right, &[depth, columns]));
        let y = matmul(&mut b, x, w);
        let kernels = check_exact(&some_targets(), &finish(b, y), &[&[0], &[1], &[5], &[16], &[139]], random);
        assert_eq!(kernels, ["product"]);
    }
}

#[test]
fn products_of_bytes_with_every_size_symbolic() {
    let random = &mut Random(2);
    for [left, right] in [TYPES[0], TYPES[3]] {
        let mut b = Builder::default();
        let [batch, rows, depth, columns] = ["batch", "rows", "depth", "columns"].map(|name| b.symbol(name));
        let x = b.input("x", left, &[batch, rows, depth]).unwrap();
        let w = b.input("w", right, &[batch, depth, columns]).unwrap();
        let y = matmul(&mut b, x, w);
        let sizes: [&[i64]; 6] =
            [&[2, 3, 0, 3], &[2, 3, 3, 0], &[1, 1, 1, 1], &[1, 7, 1601, 18], &[3, 13, 70, 65], &[2, 50, 16, 32]];
        check_exact(&some_targets(), &finish(b, y), &sizes, random);
    }
}

#[test]
fn weights_that_could_saturate_the_byte_multiply_keep_a_wider_one_at_hand() {
    let avx2 = every_target().into_iter().find(|target| target.name == "x86-64-v3").unwrap();
    for (pair, is_tame) in [([64, 64], true), ([-128, 127], true), ([65, 64], false), ([-1, -128], false)] {
        let mut b = Builder::default();
        let x = b.input("x", DType::U8, &fixed([7, 40])).unwrap();
        let w = b.constant(filled(
            DType::I8,
            &[40, 16],
            |at| if at < 38 * 16 { at as i128 % 5 } else { pair[at / 16 % 2] },
        ));
        let y = matmul(&mut b, x, w);
        let (graph, inputs) = (finish(b, y), vec![filled(DType::U8, &[7, 40], |_| 255)]);
        assert_eq!(tiles(&graph, &avx2, &Options::default()), ["1_halves", "1_tamebytes"][is_tame.into()..]);
        check_on(&every_target()[1..=4], &graph, &Options::default(), &[inputs], Tolerance::Each(0.0));
    }
}

#[test]
fn rare_large_activations_do_not_saturate() {
    let random = &mut Random(7);
    for [depth, columns] in [[64, 83], [801, 5]] {
        let mut b = Builder::default();
        let x = b.input("x", DType::U8, &fixed([150, depth as i64])).unwrap();
        let w = b
            .constant(filled(DType::I8, &[depth, columns], |at| [-128, 127, at as i128 % 256 - 128][at % columns % 3]));
        let y = matmul(&mut b, x, w);
        // From none, through a few and a run of rows in the middle, to so many that the rows are widened.
        let mut image = |rarity: &dyn Fn(usize) -> usize| {
            let code =
                |at| if random.below(rarity(at)) == 0 { random.pick(&[129, 255]) } else { random.pick(&[0, 1, 128]) };
            vec![Tensor::new(DType::U8, vec![150, depth], (0..150 * depth).map(code).collect::<Vec<u8>>()).unwrap()]
        };
        let runs = [
            vec![filled(DType::U8, &[150, depth], |_| 128)],
            image(&|_| 500),
            image(&|_| 12),
            image(&|at| if (40..44).contains(&(at / depth)) { 1 } else { 100 }),
            image(&|at| if at / depth > 100 { 1 } else { 100 }),
        ];
        check_on(&every_target()[1..=4], &finish(b, y), &Options::default(), &runs, Tolerance::Each(0.0));
    }
}

fn convolution(left: DType, filters: Tensor, groups: i64, slides: &[Slide]) -> Graph {
    let mut b = Builder::default();
    let mut shape = vec![b.symbol("batch"), Dim::fixed(filters.shape()[1] as i64 * groups), b.symbol("length")];
    shape.resize(2 + slides.len(), Dim::fixed(11));
    let (x, w) = (b.input("x", left, &shape).unwrap(), b.constant(filters));
    let y = convolve(&mut b, x, w, groups, slides);
    finish(b, y)
}

#[test]
fn convolutions_of_bytes() {
    let random = &mut Random(3);
    let strided = Slide { stride: 2, dilation: 1, pads: [3, 2] };
    let cases: [(&[usize], _, _); 3] =
        [(&[20, 3, 7, 7], 1, strided), (&[34, 19, 3, 2], 2, SAME), (&[64, 32, 1, 1], 1, strided)];
    for ((filters, groups, slide), [left, right]) in cases.into_iter().zip(TYPES) {
        let graph = convolution(left, codes(random, right, filters), groups, &[slide; 2]);
        check_exact(&some_targets(), &graph, &[&[1, 9], &[2, 4]], random);
    }
}

#[test]
fn winograd_convolutions_of_bytes_are_exact() {
    let random = &mut Random(4);
    let dilated = Slide { stride: 1, dilation: 2, pads: [0, 3] };
    let cases: [(&[usize], _, _); 4] = [
        (&[32, 32, 3, 3], 1, SAME),
        (&[70, 36, 3, 3], 2, dilated),
        (&[33, 836, 3], 1, SAME),
        (&[32, 140, 2, 3], 1, SAME),
    ];
    let widens = |target: &Target| !target.dots.iter().any(|dot| matches!(dot, Dot::Bytes | Dot::SignedBytes));
    let targets: Vec<Target> = some_targets().into_iter().filter(widens).collect();
    for ((filters, groups, slide), [left, right]) in cases.into_iter().zip(TYPES) {
        let graph = convolution(left, codes(random, right, filters), groups, &vec![slide; filters.len() - 2]);
        let kernels = check_exact(&targets, &graph, &[&[1, 5], &[2, 10]], random);
        assert!(kernels.contains(&"winograd".into()), "{kernels:?} for {filters:?}");
    }
}

#[test]
fn the_largest_sums_survive_winograds_transforms() {
    // With 112 channels they just fit the larger transform, and with 116 they do not.
    for (channels, code) in [(112, -128), (112, 127), (116, -128)] {
        let graph = convolution(DType::U8, filled(DType::I8, &[32, channels, 3, 3], |_| code), 1, &[SAME; 2]);
        let images = [1, 2]
            .map(|period| vec![filled(DType::U8, &[1, channels, 4, 11], |at| 255 * i128::from(at % period == 0))]);
        let kernels = check_on(&every_target()[2..3], &graph, &Options::default(), &images, Tolerance::Each(0.0));
        assert!(kernels.contains(&"winograd".into()));
    }
}

#[test]
fn bf16_products_round_both_operands_where_the_cpu_gains() {
    let (random, options) = (&mut Random(5), Options { bf16: true, ..Options::default() });
    for (stored, plain) in [(DType::F32, &["1"][..]), (DType::F16, &["1_from_f16", "1_from_f16_keep", "1"])] {
        let (x, w) = (random.tensor(DType::F32, &[9, 601]), random.tensor(stored, &[601, 70]));
        let mut b = Builder::default();
        let operands = [b.input("x", DType::F32, &fixed([9, 601])).unwrap(), b.constant(w.clone())];
        let wide = b.cast(operands[1], DType::F32).unwrap();
        let y = matmul(&mut b, operands[0], wide);
        let (graph, target) = (finish(b, y), every_target().into_iter().find(|t| t.dots.contains(&Dot::Bf16)).unwrap());
        assert_eq!(tiles(&graph, &Target::named("x86-64-v3").unwrap(), &options), plain);

        let y = run(&load(&lower(&graph, &target, &options).unwrap()), std::slice::from_ref(&x)).unwrap();
        let rounded = |x: Scalar| Scalar::from_f64(DType::BF16, x.to_f64()).to_f64();
        for (at, actual) in y[0].iter().enumerate() {
            let expected: f64 =
                (0..601).map(|k| rounded(x.get(at / 70 * 601 + k)) * rounded(w.get(k * 70 + at % 70))).sum();
            assert!((actual.to_f64() - expected).abs() < 1e-4, "element {at} is {actual:?}, expected {expected}");
        }
    }
}

#[test]
fn each_cpu_gets_its_own_instructions() {
    let cases = [
        ("x86-64-v3", DType::U8, "vpmaddwd"),
        ("x86-64-v3+vnni", DType::U8, "{vex}\tvpdpbusd"),
        ("x86-64-v4+vnni", DType::U8, "vpdpbusd"),
        ("x86-64-v4+vnni+bf16", DType::F32, "vdpbf16ps"),
    ];
    for (name, dtype, instruction) in cases {
        let (mut b, random) = (Builder::default(), &mut Random(6));
        let x = b.input("x", dtype, &fixed([6, 64])).unwrap();
        let w = if dtype == DType::U8 {
            b.constant(codes(random, DType::I8, &[64, 64]))
        } else {
            random.weight(&mut b, &[64, 64])
        };
        let y = matmul(&mut b, x, w);
        let options = Options { bf16: true, ..Options::default() };
        let program = lower(&finish(b, y), &Target::named(name).unwrap(), &options).unwrap();
        assert!(wootz_llvm::assembly_text(&program).unwrap().contains(instruction), "{name} lacks {instruction}");
    }
}
