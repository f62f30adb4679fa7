//! Images as inputs, and labels for outputs.

use std::fs;

use image::{
    DynamicImage, ExtendedColorType, GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, Rgb, RgbImage, RgbaImage,
    codecs::{jpeg::JpegEncoder, png::PngEncoder},
};
use wootz_graph::DType::{self, F16, F32, I8, U8};
use wootz_onnx::testing::{Model, f32s, save_tensor};

use super::Desk;

impl Desk {
    /// Saves a `model.onnx` that returns its input.
    fn echo(&self, dtype: DType, shape: &str) -> &Desk {
        Model::new(17)
            .input("x", dtype, shape)
            .node("Identity", "x", "y", [])
            .output("y")
            .save(&self.path("model.onnx"));
        self
    }

    fn png(&self, name: &str, image: impl Into<DynamicImage>) {
        image.into().save_with_format(self.path(name), ImageFormat::Png).unwrap();
    }

    /// The type and the values that the model gets.
    fn sees(&self, arguments: &str) -> String {
        let printed = self.done(&format!("run model.onnx {arguments}"));
        let lines: Vec<_> = printed.lines().collect();
        format!("{} {}", lines[0].strip_prefix("y: ").unwrap(), lines[1].strip_prefix("  values   ").unwrap())
    }
}

/// Its `two.png` has one row of two pixels.
fn desk() -> Desk {
    let desk = Desk::new();
    desk.png("two.png", RgbImage::from_raw(2, 1, vec![255, 51, 0, 102, 153, 204]).unwrap());
    desk
}

#[test]
fn the_layout_follows_the_input() {
    let desk = desk();
    for (dtype, shape, options, expected) in [
        (F32, "batch, 3, 1, 2", "", "f32[1, 3, 1, 2] 1 0.4 0.2 0.6 0 0.8"),
        (F32, "1, 1, 2, 3", "", "f32[1, 1, 2, 3] 1 0.2 0 0.4 0.6 0.8"),
        (F32, "n, c, h, w", "", "f32[1, 3, 1, 2] 1 0.4 0.2 0.6 0 0.8"),
        (F32, "n, h, w, c", "--layout NHWC", "f32[1, 1, 2, 3] 1 0.2 0 0.4 0.6 0.8"),
        (U8, "h, w, 3", "--bgr", "u8[1, 2, 3] 0 51 255 204 153 102"),
        (U8, "1, 4, h, w", "", "u8[1, 4, 1, 2] 255 102 51 153 0 204 255 255"),
        (U8, "1, 1, h, w", "", "u8[1, 1, 1, 2] 106 144"),
        (F16, "3, h, w", "--normalize bytes", "f16[3, 1, 2] 255 102 51 153 0 204"),
    ] {
        assert_eq!(desk.echo(dtype, shape).sees(&format!("two.png {options}")), expected, "{shape}");
    }
}

#[test]
fn values_are_normalised_as_asked() {
    let desk = desk();
    desk.echo(F32, "1, 3, 1, 2");
    for (options, expected) in [
        ("--normalize signed", "1 -0.2 -0.6 0.2 -1 0.6"),
        ("--mean 0.5 --std 0.5", "1 -0.2 -0.6 0.2 -1 0.6"),
        ("--normalize imagenet", "2.249 -0.3712 -1.143 0.6429 -1.804 1.751"),
        ("--normalize imagenet --bgr", "-1.804 1.751 -1.143 0.6429 2.249 -0.3712"),
        ("--normalize bytes --bgr --mean -1,51,2 --std 1,2,1", "1 205 0 51 253 100"),
    ] {
        assert_eq!(desk.sees(&format!("x=two.png {options}")), format!("f32[1, 3, 1, 2] {expected}"));
    }
    desk.done("check model.onnx two.png --normalize signed");
}

#[test]
fn grey_alpha_and_sixteen_bits_are_read_whatever_the_name_says() {
    let desk = Desk::new();
    desk.png("grey.PNG", GrayImage::from_pixel(1, 1, Luma([51])));
    desk.png("alpha.JPeG", RgbaImage::from_raw(1, 1, vec![255, 51, 0, 102]).unwrap());
    desk.png("deep.png", ImageBuffer::from_pixel(1, 1, Rgb([65535u16, 100, 32768])));
    desk.echo(F32, "1, 3, 1, 1");
    for (file, expected) in [("grey.PNG", "0.2 0.2 0.2"), ("alpha.JPeG", "1 0.2 0"), ("deep.png", "1 0.001526 0.5")] {
        assert_eq!(desk.sees(file), format!("f32[1, 3, 1, 1] {expected}"));
    }
    assert_eq!(desk.echo(F32, "1, h, w, 4").sees("alpha.JPeG"), "f32[1, 1, 1, 4] 1 0.2 0 0.4");

    // Bytes come back as whole numbers.
    desk.png("all.png", GrayImage::from_fn(256, 1, |x, _| Luma([x as u8])));
    let model = Model::new(17).input("x", F32, "1, 1, h, w").node("Round", "x", "whole", []);
    model.node("Sub", "x, whole", "y", []).output("y").save(&desk.path("model.onnx"));
    assert!(desk.done("run model.onnx all.png --normalize bytes").contains("min 0, max 0,"));
}

#[test]
fn an_image_is_stretched_or_cropped() {
    let desk = Desk::new();
    desk.png("ramp.png", GrayImage::from_fn(8, 4, |x, y| Luma([(14 * x + 28 * y) as u8])));
    desk.echo(U8, "1, 1, h, w");
    // Halving weighs four neighbours 1, 3, 3, 1, or three of them at an edge.
    assert_eq!(desk.sees("ramp.png --image-size 2x4"), "u8[1, 1, 2, 4] 30 55 83 108 74 99 127 152");
    assert_eq!(desk.sees("ramp.png --image-size 2 --crop 1"), "u8[1, 1, 2, 2] 58 80 102 124");
    assert_eq!(desk.echo(U8, "1, 1, 2, 2").sees("ramp.png --crop 0.5"), "u8[1, 1, 2, 2] 70 84 98 112");
}

#[test]
fn exif_turns_an_image_upright() {
    fn write(mut encoder: impl ImageEncoder) {
        // One entry, which says that the left edge belongs at the top.
        encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into()).unwrap();
        let image = GrayImage::from_fn(16, 8, |x, _| Luma([if x < 8 { 0 } else { 224 }]));
        encoder.write_image(&image, 16, 8, ExtendedColorType::L8).unwrap();
    }
    let desk = Desk::new();
    write(JpegEncoder::new_with_quality(fs::File::create(desk.path("turned.JPG")).unwrap(), 100));
    write(PngEncoder::new(fs::File::create(desk.path("turned.png")).unwrap()));
    desk.echo(U8, "1, 1, h, w");
    for file in ["turned.JPG", "turned.png"] {
        assert!(desk.done(&format!("run model.onnx {file}")).starts_with("y: u8[1, 1, 16, 8]"));
        assert_eq!(desk.sees(&format!("{file} --image-size 2x1")), "u8[1, 1, 2, 1] 32 192");
    }
}

#[test]
fn what_cannot_be_an_input_is_refused() {
    let desk = desk();
    for (dtype, shape, options, part) in [
        (F32, "1, 784", "", "3 or 4 axes"),
        (F32, "2, 3, 4, 4", "", "batch is fixed at 2"),
        (F32, "batch, 8, 8", "", "--layout"),
        (F32, "1, 5, 8, 8", "--layout nchw", "not 5"),
        (F32, "1, 3, 8, w", "--image-size 4", "height is fixed at 8"),
        (F32, "1, 1, 8, 8", "--normalize imagenet", "needs 3 channels"),
        (F32, "1, 3, 8, 8", "--mean 1,2", "--mean has 2 numbers"),
        (U8, "1, 3, 8, 8", "--normalize unit", "cannot apply"),
        (I8, "1, 3, 8, 8", "", "does not hold"),
    ] {
        desk.echo(dtype, shape).refuses(&format!("run model.onnx two.png {options}"), &["\"x\"", "two.png", part]);
    }
    for options in ["--std 0", "--mean nan", "--crop 0", "--crop 1.5", "--image-size 0", "--image-size 99999x1"] {
        desk.ends(2, &format!("run model.onnx two.png {options}"));
    }

    desk.echo(F32, "1, 3, 8, 8").done("compile model.onnx -o model.so");
    RgbImage::from_fn(64, 64, |x, y| Rgb([(x * y) as u8; 3])).save(desk.path("whole.jpg")).unwrap();
    desk.done("run model.so whole.jpg");
    for whole in ["whole.jpg", "two.png"].map(|name| fs::read(desk.path(name)).unwrap()) {
        for length in [0, 3, 30, whole.len() * 2 / 3] {
            fs::write(desk.path("cut.jpg"), &whole[..length]).unwrap();
            desk.refuses("run model.so cut.jpg", &["cannot read cut.jpg"]);
        }
    }
    fs::write(desk.path("a.gif"), "GIF89a").unwrap();
    desk.refuses("run model.so a.gif", &[".npy", ".png"]);
    desk.refuses("run model.so gain.pb --bgr", &["no input is a .jpg"]);
}

#[test]
fn labels_name_the_top_classes_however_they_were_saved() {
    let desk = Desk::new();
    desk.echo(F32, "rows, 4, 1").done("compile model.onnx -o model.so");
    save_tensor(&desk.path("one.pb"), "", &f32s(&[1, 4, 1], &[0.5, 0.0, -1.0, 0.25]));
    let (text, line) = ("tabby cat\n\nowl\nŝafo\n", "run model.so one.pb --labels labels.txt");
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into(), text.trim().into(), text.replace('\n', "\r").into(), windows.into_bytes(), wide] {
        fs::write::<_, Vec<u8>>(desk.path("labels.txt"), bytes).unwrap();
        let printed = desk.done(&format!("{line} --top 2"));
        assert!(
            printed.ends_with("\n  largest  [0] 0.5       tabby cat\n           [3] 0.25      ŝafo\n"),
            "{printed}"
        );
    }
    save_tensor(&desk.path("two.pb"), "", &f32s(&[2, 4, 1], &[1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0, 0.0]));
    let printed = desk.done("run model.so two.pb --labels labels.txt --top 1");
    assert!(printed.ends_with("\n  row 0    [0] 1         tabby cat\n  row 1    [2] 2         owl\n"), "{printed}");

    desk.refuses(&format!("{line} -o labels.txt"), &["would overwrite"]);
    for (bytes, part) in [(&b"a\nb\n"[..], "has 2 labels"), (b"\xef\xbb\xbf\n", "no labels"), (b"\xe9\n", "not UTF-8")]
    {
        fs::write(desk.path("labels.txt"), bytes).unwrap();
        desk.refuses(line, &["labels.txt", part]);
    }
}
