//! Matrix products and convolutions: the register tile and the loops around it.

use wootz_graph::{Access, Builder, DType, Dim, Reduce, ValueId};
use wootz_kernel::{Options, Target};

use crate::harness::{Random, Tolerance, check, check_on, fixed, targets};

const AWKWARD: [i64; 14] = [1, 2, 3, 5, 6, 7, 13, 16, 17, 31, 48, 64, 65, 83];

/// Multiplies the last two axes. `y` has the batch axes of `x`, or none.
pub fn matmul(b: &mut Builder, x: ValueId, y: ValueId) -> ValueId {
    let (mut shape, rank, shared) = (b.shape(x), b.rank(x), b.rank(y) - 2);
    let depth = std::mem::replace(&mut shape[rank - 1], b.shape(y)[shared + 1]);
    let access = |index: Vec<Dim>| Access { index, padded: false };
    let indices = |at: &[Dim], k: &[Dim]| {
        [[&at[..rank - 1], k].concat(), [&at[..shared], k, &at[rank - 1..]].concat()].map(access)
    };
    b.contract([x, y], &shape, &[depth], indices).unwrap()
}

#[derive(Clone, Copy)]
pub struct Slide {
    pub stride: i64,
    pub dilation: i64,
    pub pads: [i64; 2],
}

pub const SAME: Slide = Slide { stride: 1, dilation: 1, pads: [1, 1] };

pub fn convolve(b: &mut Builder, x: ValueId, w: ValueId, groups: i64, slides: &[Slide]) -> ValueId {
    let (input, filter) = (b.shape(x), b.shape(w));
    let (outputs, channels) = (filter[0].floor_div(groups), filter[1]);
    let size = |(axis, s): (usize, &Slide)| {
        ((input[2 + axis] + s.pads[0] + s.pads[1] - (filter[2 + axis] - 1) * s.dilation - 1).floor_div(s.stride) + 1)
            .max(0)
    };
    let sizes: Vec<Dim> = slides.iter().enumerate().map(size).collect();
    let shape = [&[input[0], groups.into(), outputs], &sizes[..]].concat();
    let y = b.contract([x, w], &shape, &[&filter[2..], &[channels]].concat(), |at, terms| {
        let (&channel, taps) = terms.split_last().unwrap();
        let places =
            slides.iter().zip(&at[3..]).zip(taps).map(|((s, &at), &tap)| at * s.stride + tap * s.dilation - s.pads[0]);
        let index = [at[0], at[1] * channels + channel].into_iter().chain(places).collect();
        let padded = slides.iter().any(|s| s.pads != [0, 0]);
        [
            Access { index, padded },
            Access { index: [&[at[1] * outputs + at[2], channel], taps].concat(), padded: false },
        ]
    });
    b.reshape(y.unwrap(), &[&[input[0], filter[0]], &sizes[..]].concat()).unwrap()
}

fn bias_and_relu(b: &mut Builder, x: ValueId, bias_shape: &[i64], random: &mut Random) -> ValueId {
    let bias = random.weight(b, bias_shape);
    b.map([x, bias], |[x, bias]| (x + bias).max(0.0)).unwrap()
}

#[test]
fn products_with_weights() {
    let random = &mut Random(1);
    for _ in 0..10 {
        let (depth, columns, mut b) =
            (random.pick(&AWKWARD), random.pick(&AWKWARD) + random.pick(&[0, 64]), Builder::default());
        let rows = b.symbol("rows");
        let x = b.input("x", DType::F32, &[rows, depth.into()]).unwrap();
        let (plain, turned) = (random.weight(&mut b, &[depth, columns]), random.weight(&mut b, &[columns, depth]));
        let turned = b.transpose(turned, &[1, 0]).unwrap();
        let (y, z) = (matmul(&mut b, x, plain), matmul(&mut b, x, turned));
        let y = bias_and_relu(&mut b, y, &[columns], random);
        let z = b.transpose(z, &[1, 0]).unwrap();
        check(b, &[y, z], &[&[0], &[1], &[2], &[3], &[4], &[5], &[7], &[16], &[49], &[263]], random);
    }
}

#[test]
fn products_of_inputs_with_every_size_symbolic() {
    let random = &mut Random(2);
    for transposed in [[false, false], [false, true], [true, false]] {
        let mut b = Builder::default();
        let [batch, rows, depth, columns] = ["batch", "rows", "depth", "columns"].map(|name| b.symbol(name));
        let mut operand = |name, [first, second]: [Dim; 2], is_transposed: bool| {
            let x =
                b.input(name, DType::F32, &if is_transposed { [batch, second, first] } else { [batch, first, second] });
            b.transpose(x.unwrap(), if is_transposed { &[0, 2, 1] } else { &[0, 1, 2] }).unwrap()
        };
        let (x, y) = (operand("x", [rows, depth], transposed[0]), operand("y", [depth, columns], transposed[1]));
        let z = matmul(&mut b, x, y);
        let mut sizes = vec![[0, 3, 3, 3], [2, 0, 3, 3], [2, 3, 0, 3], [2, 3, 3, 0], [1, 1, 1, 1], [1, 7, 1100, 18]];
        sizes.extend(
            (0..12)
                .map(|_| [random.pick(&[1, 3]), random.pick(&AWKWARD), random.pick(&AWKWARD), random.pick(&AWKWARD)]),
        );
        check(b, &[z], &sizes.iter().map(|sizes| &sizes[..]).collect::<Vec<_>>(), random);
    }
}

#[test]
fn convolutions_of_any_geometry() {
    let random = &mut Random(3);
    for _ in 0..24 {
        let (rank, groups, mut b) = (random.pick(&[1, 2, 2, 3]), random.pick(&[1, 1, 2, 5]), Builder::default());
        let (channels, outputs) = (random.pick(&[1, 3, 16, 19]), random.pick(&[1, 3, 4, 17, 32]));
        let mut slide = |_| Slide {
            stride: random.pick(&[1, 2, 3]),
            dilation: random.pick(&[1, 1, 2]),
            pads: [(); 2].map(|()| random.pick(&[0, 0, 1, 3])),
        };
        let slides: Vec<Slide> = (0..rank).map(&mut slide).collect();
        let mut shape = vec![b.symbol("batch"), (groups * channels).into(), b.symbol("length")];
        shape.extend((1..rank).map(|_| Dim::fixed(random.pick(&[5, 6]))));
        let filter: Vec<i64> =
            [groups * outputs, channels].into_iter().chain((0..rank).map(|_| random.pick(&[1, 2, 3]))).collect();
        let x = b.input("x", DType::F32, &shape).unwrap();
        let w = match random.below(4) {
            0 => b.input("w", DType::F32, &filter.iter().map(|&size| size.into()).collect::<Vec<_>>()).unwrap(),
            _ => random.weight(&mut b, &filter),
        };
        let y = convolve(&mut b, x, w, groups, &slides);
        let y = bias_and_relu(&mut b, y, &[&filter[..1], &vec![1; rank][..]].concat(), random);
        check(b, &[y], &[&[0, 7], &[1, 0], &[1, 1], &[1, 5], &[2, 11]], random);
    }
}

#[test]
fn winograd_layers_with_ragged_edges_and_a_residual() {
    let random = &mut Random(4);
    for (side, pads, outputs) in
        [(Some(11), [1, 1], 80), (Some(15), [0, 0], 50), (None, [2, 0], 32), (None, [1, 1], 64)]
    {
        let mut b = Builder::default();
        let batch = b.symbol("batch");
        let [height, width] = ["height", "width"].map(|name| side.map_or_else(|| b.symbol(name), Dim::fixed));
        let x = b.input("x", DType::F32, &[batch, 48.into(), height, width]).unwrap();
        let [first, second] = [48, outputs].map(|outputs| random.weight(&mut b, &[outputs, 48, 3, 3]));
        let y = convolve(&mut b, x, first, 1, &[SAME; 2]);
        let y = b.map([y, x], |[y, x]| (y + x).max(0.0)).unwrap();
        let y = convolve(&mut b, y, second, 1, &[Slide { pads, ..SAME }; 2]);
        let sizes: &[&[i64]] =
            if side.is_some() { &[&[0], &[1], &[3]] } else { &[&[1, 0, 4], &[1, 1, 1], &[2, 5, 14], &[1, 21, 33]] };
        let kernels = check(b, &[y], sizes, random);
        assert_eq!(kernels.iter().filter(|&name| name == "winograd").count(), 2, "{kernels:?}");
    }
}

#[test]
fn long_sums_are_taken_in_slices_and_strict_math_convolves_directly() {
    let random = &mut Random(5);
    let mut b = Builder::default();
    let x = b.input("x", DType::F32, &fixed([2, 48, 9, 9])).unwrap();
    let w = random.weight(&mut b, &[70, 48, 3, 3]);
    let y = convolve(&mut b, x, w, 1, &[SAME; 2]);
    b.output("y", y);
    let graph = b.finish();
    let shallow = |tile_depth| targets().into_iter().map(move |target| Target { tile_depth, ..target });
    let targets: Vec<Target> = [7, 100].into_iter().flat_map(shallow).collect();
    let runs = [random.inputs(&graph, &[])];
    let kernels = check_on(
        &targets,
        &graph,
        &Options { strict_math: true, ..Options::default() },
        &runs,
        Tolerance::Overall(2e-6),
    );
    assert_eq!(kernels, ["map", "product"]);
}

#[test]
fn products_of_other_types_are_exact_sums() {
    let random = &mut Random(6);
    for dtype in [DType::I32, DType::U8, DType::I64, DType::F64, DType::F16] {
        let mut b = Builder::default();
        let rows = b.symbol("rows");
        let (x, w) = (b.input("x", dtype, &[rows, 19.into()]).unwrap(), b.constant(random.tensor(dtype, &[19, 21])));
        let y = matmul(&mut b, x, w);
        check(b, &[y], &[&[1], &[18]], random);
    }
}

#[test]
fn sizes_that_are_small_for_typical_symbols_keep_their_layout_and_the_tile() {
    let random = &mut Random(12);
    let mut b = Builder::default();
    let n = b.symbol("n");
    let x = b.input("x", DType::F32, &[8.into(), 16.into(), n]).unwrap();
    let coarse = [8.into(), n.floor_div(64), 16.into()];
    let [left, right] = [0, 1].map(|first| b.view(x, &coarse, |at| vec![at[0], at[2], at[1] * 64 + first]).unwrap());
    let total = b.reduce(Reduce::Sum, left, &[1]).unwrap();
    let left = b.map([left, total], |[x, total]| x - total * 0.1).unwrap();
    let [left, wide] = [left, right].map(|x| b.transpose(x, &[0, 2, 1]).unwrap());
    let gram = matmul(&mut b, left, right);
    let y = matmul(&mut b, gram, wide);
    let kernels = check(b, &[y], &[&[3], &[64], &[640]], random);
    assert_eq!(kernels.last().unwrap(), "product");
}

#[test]
fn a_head_of_attention_is_one_kernel() {
    let random = &mut Random(7);
    let mut b = Builder::default();
    let [batch, length] = ["batch", "length"].map(|name| b.symbol(name));
    let x = b.input("x", DType::F32, &[batch, length, 40.into()]).unwrap();
    let mask = b.input("mask", DType::F32, &[batch, 1.into(), 1.into(), length]).unwrap();
    let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
        let w = random.weight(&mut b, &[40, 40]);
        let y = matmul(&mut b, x, w);
        let y = b.reshape(y, &[batch, length, 4.into(), 10.into()]).unwrap();
        b.transpose(y, &order).unwrap()
    });
    let scores = matmul(&mut b, q, k);
    let scores = b.map([scores, mask], |[score, mask]| score * 0.1 + mask).unwrap();
    let peak = b.reduce(Reduce::Max, scores, &[3]).unwrap();
    let weights = b.map([scores, peak], |[score, peak]| (score - peak).exp()).unwrap();
    let total = b.reduce(Reduce::Sum, weights, &[3]).unwrap();
    let weights = b.map([weights, total], |[weight, total]| weight / total).unwrap();
    let heads = matmul(&mut b, weights, v);
    let heads = b.transpose(heads, &[0, 2, 1, 3]).unwrap();
    let joined = b.reshape(heads, &[batch, length, 40.into()]).unwrap();
    let w = random.weight(&mut b, &[40, 24]);
    let y = matmul(&mut b, joined, w);
    let kernels = check(b, &[y], &[&[0, 5], &[2, 0], &[1, 1], &[3, 17], &[1, 70]], random);
    assert_eq!(kernels, ["product", "map", "map", "product", "product"]);
}

#[test]
fn bytes_of_either_sign_are_summed_in_i32() {
    let random = &mut Random(8);
    for [image_type, filter_type] in [[DType::U8, DType::I8], [DType::I8, DType::U8]] {
        let mut b = Builder::default();
        let length = b.symbol("length");
        let x = b.input("x", image_type, &[Dim::ONE, 19.into(), length]).unwrap();
        let w = b.constant(random.tensor(filter_type, &[17, 19, 3]));
        let y = convolve(&mut b, x, w, 1, &[SAME]);
        assert_eq!(b.dtype(y), DType::I32);
        check(b, &[y], &[&[0], &[1], &[37]], random);
    }
}
