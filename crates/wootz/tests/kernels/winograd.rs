//! Convolutions that use Winograd's transforms.

use wootz_graph::{Builder, DType, Dim, Expr, optimize};
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, check};
use crate::products::{SAME, Slide, convolve};

fn count(kernels: &[String], kind: &str) -> usize {
    kernels.iter().filter(|&name| name == kind).count()
}

#[test]
fn filters_along_one_axis_at_any_length() {
    let random = &mut Random(1);
    for (taps, stride, dilation, pads, channels) in [
        (2, 1, 1, [1, 1], 150),
        (3, 1, 1, [0, 0], 50),
        (5, 1, 6, [12, 12], 32),
        (7, 1, 2, [9, 0], 19),
        (11, 1, 3, [15, 15], 32),
        (7, 2, 1, [2, 2], 48),
        (9, 2, 3, [0, 5], 32),
    ] {
        let mut b = Builder::default();
        let [batch, length] = ["batch", "length"].map(|name| b.symbol(name));
        let x = b.input("x", DType::F32, &[batch, channels.into(), length]).unwrap();
        let w = random.weight(&mut b, &[70, channels, taps]);
        let y = convolve(&mut b, x, w, 1, &[Slide { stride, dilation, pads }]);
        let kernels = check(b, &[y], &[&[0, 30], &[1, 0], &[2, 2], &[1, 21], &[2, 38], &[1, 233]], random);
        assert_eq!(count(&kernels, "winograd"), 1, "{taps} taps: {kernels:?}");
    }
}

#[test]
fn filters_of_any_shape_over_images_and_volumes() {
    let random = &mut Random(2);
    let [flat, wide] = [0, 2].map(|pad| Slide { pads: [pad; 2], ..SAME });
    type Layer<'a> = (&'a [i64], &'a [i64], i64, &'a [Slide]);
    let layers: [Layer; 6] = [
        (&[9, 17], &[1, 7], 1, &[flat, wide]),
        (&[17, 9], &[7, 1], 1, &[wide, flat]),
        (&[13, 11], &[5, 5], 2, &[wide; 2]),
        (&[15, 14], &[3, 3], 1, &[Slide { dilation: 2, ..wide }; 2]),
        (&[27, 29], &[3, 4], 1, &[Slide { stride: 2, ..SAME }; 2]),
        (&[4, 7, 6], &[3, 3, 3], 1, &[SAME; 3]),
    ];
    for (sides, taps, groups, slides) in layers {
        let mut b = Builder::default();
        let shape: Vec<Dim> = [2, 40 * groups].iter().chain(sides).map(|&size| size.into()).collect();
        let x = b.input("x", DType::F32, &shape).unwrap();
        let w = random.weight(&mut b, &[&[48 * groups, 40], taps].concat());
        let y = convolve(&mut b, x, w, groups, slides);
        let kernels = check(b, &[y], &[&[]], random);
        assert_eq!(count(&kernels, "winograd"), 1, "{taps:?}: {kernels:?}");
    }
}

#[test]
fn an_activation_moves_into_the_input_transform_unless_it_would_change_the_padding() {
    let random = &mut Random(3);
    let leaky: fn(Expr) -> Expr = |x| x.less(0.0).select(&x * 0.1, &x);
    for (activation, maps) in [(leaky, 1), (|x| x.max(0.25), 2)] {
        let mut b = Builder::default();
        let length = b.symbol("length");
        let x = b.input("x", DType::F32, &[1.into(), 32.into(), length]).unwrap();
        let [first, second] = [(); 2].map(|()| random.weight(&mut b, &[32, 32, 3]));
        let x = convolve(&mut b, x, first, 1, &[SAME]);
        let active = b.map([x], |[x]| activation(x)).unwrap();
        let y = convolve(&mut b, active, second, 1, &[SAME]);
        let y = b.map([y, x], |[y, x]| y + x).unwrap();
        let kernels = check(b, &[y], &[&[1], &[45]], random);
        // One map brings the input's channels together.
        assert_eq!([count(&kernels, "winograd"), count(&kernels, "map")], [2, maps], "{kernels:?}");
    }
}

#[test]
fn many_channels_are_summed_in_slices() {
    let (random, mut b) = (&mut Random(5), Builder::default());
    let x = b.input("x", DType::F32, &[1, 1027, 40].map(Dim::fixed)).unwrap();
    let w = random.weight(&mut b, &[90, 1027, 3]);
    let y = convolve(&mut b, x, w, 1, &[SAME]);
    let kernels = check(b, &[y], &[&[]], random);
    assert_eq!(count(&kernels, "winograd"), 1, "{kernels:?}");
}

#[test]
fn weights_grow_by_a_bounded_factor() {
    let (random, mut b) = (&mut Random(4), Builder::default());
    let mut x = b.input("x", DType::F32, &[1, 256, 56, 56].map(Dim::fixed)).unwrap();
    for _ in 0..4 {
        let w = random.weight(&mut b, &[256, 256, 3, 3]);
        x = convolve(&mut b, x, w, 1, &[SAME; 2]);
    }
    b.output("y", x);
    let program = lower(&optimize(b.finish()).unwrap(), &Target::native(), &Options::default()).unwrap();
    let stored: u64 = program.weights.iter().map(|weight| weight.stored_bytes()).sum();
    let growth = stored as f64 / f64::from(4 * 256 * 256 * 9 * 4);
    assert!((1.7..2.5).contains(&growth), "{growth}");
}
