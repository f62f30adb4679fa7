//! Resizing, and sampling along grids and in regions.

use wootz_graph::{DType, Op, optimize};
use wootz_onnx::testing::{self, Model, f32s, int, ints, string, tensor};

use crate::{counting, floats, list, op};

#[test]
fn resize_maps_coordinates_by_the_scale_and_not_by_the_rounded_size() {
    for (transform, expected) in [
        ("half_pixel", "0 0.5 1.1667 1.8333"),
        ("half_pixel_symmetric", "0 0.6667 1.3333 2"),
        ("asymmetric", "0 0.6667 1.3333 2"),
        ("align_corners", "0 0.6667 1.3333 2"),
    ] {
        let case = op("Resize", 19, [string("mode", "linear"), string("coordinate_transformation_mode", transform)]);
        let (case, expected) = (case.on(counting(&[3])).omit(), format!("f32[4] {expected}"));
        case.clone().with(floats(&[1.5])).gives(&expected);
        case.on(floats(&[1.5])).gives(&expected);
    }
}

#[test]
fn a_symmetric_resize_keeps_the_middle_pixel_in_the_middle() {
    for (size, scale) in (3..40).step_by(2).flat_map(|size| [0.6, 0.7, 1.1, 1.3, 1.7].map(|scale| (size, scale))) {
        for rounding in ["floor", "ceil"] {
            let how =
                [string("coordinate_transformation_mode", "half_pixel_symmetric"), string("nearest_mode", rounding)];
            let text = op("Resize", 19, how).on(counting(&[size])).omit().with(floats(&[scale])).fixed();
            let pixels: Vec<&str> = text.split(' ').skip(1).collect();
            assert!(pixels.len().is_multiple_of(2) || pixels[pixels.len() / 2] == (size / 2).to_string(), "{text}");
        }
    }
}

#[test]
fn resize_rounds_sizes_and_positions_as_its_opset_says() {
    op("Resize", 13, []).on(counting(&[10])).omit().with(floats(&[0.7])).gives("f32[7] 0 2 3 4 6 7 9");
    op("Resize", 10, []).on(counting(&[5])).with(floats(&[0.75])).gives("f32[3] 0 2 3");
    op("Upsample", 7, [testing::floats("scales", &[1.5])]).on(counting(&[3])).gives("f32[4] 0 0 1 2");
    // The coordinate is 6.5, which f32 just misses.
    op("Resize", 13, [string("nearest_mode", "round_prefer_ceil")])
        .on(counting(&[14]))
        .omit()
        .omit()
        .with(list(&[1]))
        .gives("f32[1] 7");
    for (rounding, expected) in [("floor", "0 0 0 1"), ("ceil", "0 1 1 1"), ("round_prefer_ceil", "0 0 1 1")] {
        let case = op("Resize", 13, [string("nearest_mode", rounding)]).on(counting(&[2]));
        case.omit().omit().with(list(&[4])).gives(&format!("f32[4] {expected}"));
    }
}

#[test]
fn resize_with_antialiasing_crops_and_kept_proportions() {
    let linear = |attribute| op("Resize", 18, [string("mode", "linear"), attribute]);
    linear(int("antialias", 1)).on(floats(&[8.0, 0.0, 0.0, 16.0])).omit().omit().on(list(&[2])).gives("f32[2] 4 8");
    let crop = linear(string("coordinate_transformation_mode", "tf_crop_and_resize")).on(floats(&[2.0, 4.0, 8.0]));
    crop.on(floats(&[0.25, 1.25])).omit().with(list(&[3])).gives("f32[3] 3 6 0");
    let fitted = op("Resize", 18, [string("keep_aspect_ratio_policy", "not_larger")]).on(counting(&[2, 4]));
    fitted.omit().omit().on(list(&[9, 2])).gives("f32[1, 2] 0 2");
}

#[test]
fn resize_of_integers_infinities_and_empty_images() {
    let linear = || op("Resize", 13, [string("mode", "linear")]);
    linear().on(tensor(DType::U8, &[2], [0, 255])).omit().with(floats(&[2.0])).gives("u8[4] 0 64 191 255");
    linear().on(floats(&[1.0, f32::INFINITY])).omit().on(floats(&[1.0])).gives("f32[2] 1 inf");
    linear().on(counting(&[0, 2])).omit().with(floats(&[1.0, 2.0])).gives("f32[0, 4]");
    assert!(linear().on(counting(&[0])).omit().omit().on(list(&[2])).dynamic().contains("cannot enlarge the empty"));
}

#[test]
fn repeating_pixels_is_a_view() {
    let model = Model::new(13).input("x", DType::F32, "n, 3, h, w").weight("s", &floats(&[1.0, 1.0, 2.0, 3.0]));
    let graph = optimize(model.node("Resize", "x, , s", "y", []).output("y").import().unwrap()).unwrap();
    assert!(matches!(&graph.nodes[..], [_, view] if matches!(view.op, Op::View(_))), "{:?}", graph.nodes);
    assert_eq!(graph.type_text(&graph.nodes[1].ty), "f32[n, 3, 2*h, 3*w]");
}

#[test]
fn grid_sample_outside_the_image() {
    let grid = f32s(&[1, 3, 1], &[-0.5, 1.5, -3.0]);
    for (outside, expected) in [("zeros", "3 4 0"), ("border", "3 8 2"), ("reflection", "3 6 8")] {
        let case = op("GridSample", 20, [string("padding_mode", outside), int("align_corners", 1)]);
        case.on(f32s(&[1, 1, 3], &[2.0, 4.0, 8.0])).on(grid.clone()).gives(&format!("f32[1, 1, 3] {expected}"));
    }
    let far = f32s(&[1, 2, 1], &[f32::INFINITY, -1e30]);
    op("GridSample", 20, []).on(f32s(&[1, 1, 2], &[2.0, 4.0])).on(far).gives("f32[1, 1, 2] 0 0");
}

#[test]
fn affine_grid_lists_the_last_axis_first() {
    let case = op("AffineGrid", 20, []).on(f32s(&[1, 2, 3], &[2.0, 0.0, 10.0, 0.0, 1.0, 20.0]));
    case.with(list(&[1, 1, 1, 2])).gives("f32[1, 1, 2, 2] 9 20 11 20");
}

#[test]
fn deform_conv_moves_and_masks_each_tap() {
    let case = op("DeformConv", 19, []).on(f32s(&[1, 1, 2], &[2.0, 4.0])).with(f32s(&[1, 1, 2], &[100.0, 1.0]));
    case.on(f32s(&[1, 2, 1], &[0.5, 0.75])).omit().on(f32s(&[1, 2, 1], &[1.0, 5.0])).gives("f32[1, 1, 1] 305");
}

#[test]
fn roi_align_takes_more_samples_in_larger_regions() {
    let image = f32s(&[1, 1, 1, 4], &[1.0, 2.0, 4.0, 9.0]);
    let case = |mode| op("RoiAlign", 16, [string("mode", mode)]).on(image.clone());
    let regions = f32s(&[3, 4], &[0.0, 0.0, 4.0, 1.0, 0.0, 0.0, 2.0, 1.0, 1.0, 0.0, 1.0, 1.0]);
    case("avg").on(regions.clone()).on(list(&[0; 3])).gives("f32[3, 1, 1, 1] 4 1.5 0");
    case("max").on(regions.clone()).on(list(&[0; 3])).gives("f32[3, 1, 1, 1] 9 2 0");
    case("avg").on(counting(&[0, 4])).on(list(&[])).gives("f32[0, 1, 1, 1]");
    assert!(case("avg").on(regions).on(list(&[0, 1, 0])).dynamic().contains("out of range for an axis of size 1"));
}

#[test]
fn max_roi_pool_gives_zero_for_a_bin_outside_the_image() {
    let case = op("MaxRoiPool", 7, [ints("pooled_shape", &[1, 2])]).on(f32s(&[1, 1, 1, 3], &[-1.0, -3.0, -2.0]));
    let regions = f32s(&[2, 5], &[0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.5, 0.0, 4.0, 0.0]);
    case.on(regions).gives("f32[2, 1, 1, 2] -1 -2 -2 0");
}
