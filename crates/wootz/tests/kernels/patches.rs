//! Depthwise convolution, pooling and direct products, which are summed a patch at a time.

use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Scalar, Tensor, ValueId};

use crate::harness::{Random, check};
use crate::products::{SAME, Slide, convolve};

/// An input that is stored channels-last, seen as channels-first. Sizes that are not given are symbols.
fn image(b: &mut Builder, channels: i64, sizes: &[Option<i64>]) -> ValueId {
    let mut shape = vec![b.symbol("batch")];
    shape.extend(
        sizes.iter().enumerate().map(|(axis, size)| size.map_or_else(|| b.symbol(&format!("s{axis}")), Dim::fixed)),
    );
    shape.push(channels.into());
    let x = b.input("x", DType::F32, &shape).unwrap();
    b.transpose(x, &[0, sizes.len() + 1].into_iter().chain(1..=sizes.len()).collect::<Vec<_>>()).unwrap()
}

fn channels_last(b: &mut Builder, y: ValueId) -> ValueId {
    let order: Vec<usize> = [0].into_iter().chain(2..b.rank(y)).chain([1]).collect();
    b.transpose(y, &order).unwrap()
}

/// Values for the batch and for each size that is not fixed.
fn runs(sizes: &[Option<i64>]) -> Vec<Vec<i64>> {
    let symbols = sizes.iter().filter(|size| size.is_none()).count();
    let run = |[batch, height, width]: [i64; 3]| [&[batch], &[height, width][2 - symbols..]].concat();
    let all = [[0, 3, 3], [2, 5, 47], [1, 2, 0], [1, 1, 1], [1, 8, 14], [1, 3, 29]];
    all.into_iter().take(if symbols == 0 { 2 } else { all.len() }).map(run).collect()
}

fn kernels(mut b: Builder, y: ValueId, sizes: &[Option<i64>], random: &mut Random) -> Vec<String> {
    let (y, runs) = (channels_last(&mut b, y), runs(sizes));
    check(b, &[y], &runs.iter().map(Vec::as_slice).collect::<Vec<_>>(), random)
}

/// A bias, and then an activation that is unrolled or one that is too long for that.
fn activate(b: &mut Builder, y: ValueId, is_long: bool, random: &mut Random) -> ValueId {
    let shape = [vec![b.shape(y)[1].constant_term()], vec![1; b.rank(y) - 2]].concat();
    let bias = random.weight(b, &shape);
    b.map([y, bias], |[y, bias]| if is_long { (y + bias).tanh() } else { (y + bias).max(0.0) }).unwrap()
}

const fn slide(stride: i64, dilation: i64, pads: [i64; 2]) -> Slide {
    Slide { stride, dilation, pads }
}

#[test]
fn depthwise_filters_of_any_geometry() {
    let random = &mut Random(40);
    let cases: [(i64, &[Option<i64>], i64, Slide); 7] = [
        (24, &[Some(5), Some(61)], 3, SAME),
        (19, &[Some(7), Some(7)], 5, slide(1, 1, [2, 2])),
        (16, &[Some(6), Some(33)], 5, slide(2, 1, [1, 2])),
        (5, &[None, None], 3, slide(2, 2, [2, 1])),
        (20, &[None], 7, slide(1, 1, [6, 0])),
        (8, &[Some(90)], 3, slide(1, 32, [32, 32])),
        (4, &[Some(9), Some(30)], 2, slide(3, 1, [0, 0])),
    ];
    for (number, (channels, sizes, taps, slide)) in cases.into_iter().enumerate() {
        let mut b = Builder::default();
        let x = image(&mut b, channels, sizes);
        let w = random.weight(&mut b, &[vec![channels, 1], vec![taps; sizes.len()]].concat());
        let y = convolve(&mut b, x, w, channels, &vec![slide; sizes.len()]);
        let y = activate(&mut b, y, number % 3 == 1, random);
        assert_eq!(kernels(b, y, sizes, random), ["window"]);
    }
}

#[test]
fn pooling_leaves_out_only_padding_that_changes_nothing() {
    let random = &mut Random(41);
    for (op, padding, sizes, kind) in [
        (Reduce::Max, f64::NEG_INFINITY, [Some(6), Some(40)], "window"),
        (Reduce::Sum, 0.0, [None, None], "window"),
        (Reduce::Max, 0.5, [Some(6), Some(9)], "reduce"),
    ] {
        let mut b = Builder::default();
        let x = image(&mut b, 22, &sizes);
        let mut shape = b.shape(x);
        shape[2..].iter_mut().for_each(|size| *size = size.ceil_div(2));
        let y = b.indexed_reduce(&shape, op, &[Dim::fixed(3); 2], |at, tap| {
            let index = vec![at[0], at[1], at[2] * 2 + tap[0] - 1, at[3] * 2 + tap[1] - 1];
            Expr::read_or(x, index, Scalar::from_f64(DType::F32, padding))
        });
        assert_eq!(kernels(b, y.unwrap(), &sizes, random), [kind]);
    }
}

#[test]
fn an_infinite_weight_makes_nan_of_the_padding() {
    let random = &mut Random(42);
    for groups in [1, 4] {
        let (mut b, sizes) = (Builder::default(), [Some(12), Some(12)]);
        let x = image(&mut b, 4, &sizes);
        let weight = |number| Scalar::from_f64(DType::F32, if number == 0 { f64::INFINITY } else { 1.0 });
        let w = Tensor::from_scalars(DType::F32, vec![4, 4 / groups, 3, 3], (0..144 / groups).map(weight));
        let w = b.constant(w.unwrap());
        let y = convolve(&mut b, x, w, groups as i64, &[SAME; 2]);
        kernels(b, y, &sizes, random);
    }
}

#[test]
fn first_layers_read_their_input_in_place() {
    let random = &mut Random(43);
    for (sizes, outputs, groups, taps, slide) in [
        ([Some(12), Some(90)], 16, 1, 3, slide(2, 1, [1, 1])),
        ([Some(23), Some(21)], 70, 1, 7, slide(2, 1, [3, 3])),
        ([None, None], 24, 1, 3, SAME),
        ([None, None], 10, 2, 4, slide(4, 1, [0, 0])),
    ] {
        let mut b = Builder::default();
        let batch = b.symbol("batch");
        let [height, width] = [0, 1].map(|axis| sizes[axis].map_or_else(|| b.symbol(["h", "w"][axis]), Dim::fixed));
        let x = b.input("x", DType::F32, &[batch, (3 * groups).into(), height, width]).unwrap();
        let w = random.weight(&mut b, &[outputs, 3, taps, taps]);
        let y = convolve(&mut b, x, w, groups, &[slide; 2]);
        let y = activate(&mut b, y, taps == 7, random);
        assert_eq!(kernels(b, y, &sizes, random)[0], "direct");
    }
}

#[test]
fn pointwise_layers_with_a_residual() {
    let random = &mut Random(44);
    for (channels, wide, sizes) in [(24, 72, [Some(11), Some(13)]), (5, 83, [None, None]), (16, 40, [None, Some(14)])] {
        let mut b = Builder::default();
        let x = image(&mut b, channels, &sizes);
        let mut y = x;
        for shape in [[wide, channels, 1, 1], [channels, wide, 1, 1]] {
            let w = random.weight(&mut b, &shape);
            y = convolve(&mut b, y, w, 1, &[slide(1, 1, [0, 0]); 2]);
            y = activate(&mut b, y, false, random);
        }
        let y = b.map([y, x], |[y, x]| y + x).unwrap();
        assert_eq!(kernels(b, y, &sizes, random), ["direct"; 2]);
    }
}
