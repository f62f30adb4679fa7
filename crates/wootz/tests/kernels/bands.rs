//! Pointwise and depthwise convolutions that share bands of an image's lines.

use wootz_graph::{Builder, DType, Dim};
use wootz_kernel::{Options, Target};

use crate::harness::{Random, Tolerance, check_on, targets};
use crate::products::{Slide, convolve};

#[test]
fn an_inverted_bottleneck_on_a_large_image_is_one_kernel() {
    let random = &mut Random(1);
    // A tiny cache makes these images large.
    let targets: Vec<Target> = targets().into_iter().map(|target| Target { l2_bytes: 4 << 10, ..target }).collect();
    let cases = [(3, 1, 1, [1, 1], true), (5, 2, 1, [1, 2], false), (3, 1, 2, [0, 0], true), (2, 3, 1, [4, 5], false)];
    for (number, (taps, stride, dilation, pads, is_dynamic)) in cases.into_iter().enumerate() {
        let mut b = Builder::default();
        let shape = match is_dynamic {
            true => [b.symbol("batch"), Dim::fixed(8), b.symbol("height"), b.symbol("width")],
            false => [1, 8, 37, 30].map(Dim::fixed),
        };
        let x = b.input("x", DType::F32, &shape).unwrap();
        let [expand, filter, project] =
            [[20, 8, 1, 1], [20, 1, taps, taps], [8, 20, 1, 1]].map(|w| random.weight(&mut b, &w));
        let pointwise = [Slide { stride: 1, dilation: 1, pads: [0, 0] }; 2];
        let wide = convolve(&mut b, x, expand, 1, &pointwise);
        // What the first layer would give in the padding is not zero.
        let wide = b.map([wide], |[wide]| wide.max(0.0) + 1.0).unwrap();
        let mixed = convolve(&mut b, wide, filter, 20, &[Slide { stride, dilation, pads }; 2]);
        let y = convolve(&mut b, mixed, project, 1, &pointwise);
        b.output("y", y);
        let graph = b.finish();
        let sizes: &[&[i64]] = if is_dynamic { &[&[2, 33, 19], &[1, 5, 40], &[1, 1, 1], &[0, 9, 9]] } else { &[&[]] };
        let runs: Vec<_> = sizes.iter().map(|symbols| random.inputs(&graph, symbols)).collect();
        let kernels =
            check_on(&targets[number % 3..][..1], &graph, &Options::default(), &runs, Tolerance::Overall(3e-6));
        assert_eq!(kernels, ["direct"], "case {number}");
    }
}
