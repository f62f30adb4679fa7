//! Reshapes of tensors that are not stored in row-major order.

use wootz_graph::{Builder, DType, Dim, Reduce};
use wootz_kernel::loops::{BinaryOp, Inst, Stmt};
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, check};
use crate::products::{Slide, convolve};

#[test]
fn groups_of_a_channels_last_image_are_normalised_without_dividing_vectors() {
    let build = || {
        let (mut b, random) = (Builder::default(), &mut Random(1));
        let [batch, height, width] = ["batch", "height", "width"].map(|name| b.symbol(name));
        let (x, w) = (
            b.input("x", DType::F32, &[batch, 4.into(), height, width]).unwrap(),
            random.weight(&mut b, &[24, 4, 1, 1]),
        );
        let image = convolve(&mut b, x, w, 1, &[Slide { stride: 1, dilation: 1, pads: [0, 0] }; 2]);
        let groups = b.reshape(image, &[batch, Dim::fixed(4), height * width * 6]).unwrap();
        let peak = b.reduce(Reduce::Max, groups, &[2]).unwrap();
        let shifted = b.map([groups, peak], |[x, peak]| x - peak).unwrap();
        let shifted = b.reshape(shifted, &b.shape(image)).unwrap();
        let y = b.map([shifted], |[x]| x.exp()).unwrap();
        (b, y)
    };
    let (b, y) = build();
    check(b, &[y], &[&[2, 5, 7], &[1, 1, 1], &[1, 0, 3], &[1, 9, 40]], &mut Random(2));

    let (mut b, y) = build();
    b.output("y", y);
    let graph = wootz_graph::optimize(b.finish()).unwrap();
    for function in &lower(&graph, &Target::native(), &Options::default()).unwrap().versions[0].functions {
        let (mut pending, mut constants): (Vec<&Stmt>, Vec<_>) = (function.body.iter().rev().collect(), vec![]);
        while let Some(stmt) = pending.pop() {
            match stmt {
                Stmt::For { body, .. } => pending.extend(body.iter().rev()),
                Stmt::If { then, otherwise, .. } => pending.extend(then.iter().chain(otherwise).rev()),
                Stmt::Let(reg, Inst::Const(_)) => constants.push(*reg),
                Stmt::Let(reg, Inst::Binary(BinaryOp::Div(_), _, by)) => {
                    assert!(function[*reg].lanes == 1 || constants.contains(by), "{function}");
                }
                _ => {}
            }
        }
    }
}
