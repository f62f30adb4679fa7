fn main() -> Result<(), wootz_build::Error> {
    wootz_build::compile("digits", "../digits/model.onnx", wootz_build::Options::new())
}
