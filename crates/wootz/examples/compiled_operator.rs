//! A custom ONNX operator written as a tensor expression. It is fused with the Relu after it, and the library needs
//! nothing at run time.
//!
//! `cargo run -p wootz --example compiled_operator -- OUT.so`

use std::{error::Error, path::Path};

use wootz::ffi::{self, Map, Module, Value, call_packed, register_function};
use wootz::{Options, te};

/// `y = Relu(demo.SecondDifference(x, step = 0.5))`
pub const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/operators/second_difference.onnx");

register_function!("wootz.onnx.compute.demo.SecondDifference", second_difference);

/// Estimates the second derivative along each row, from samples that are `step` apart.
fn second_difference(inputs: Vec<te::Tensor>, attributes: Map<String, Value>) -> ffi::Result<te::Tensor> {
    let [x] = &inputs[..] else { return Err(ffi::Error::type_error("expected one input")) };
    let [rows, samples] = &x.shape()[..] else { return Err(ffi::Error::type_error("expected a matrix")) };
    let step: f64 = attributes.get("step").map_or(Ok(1.0), |step| step.get())?;
    te::compute("curvature", [rows.clone(), samples - 2], |[row, i]| {
        let sample = |offset: i64| x.at([row.into(), i + offset]);
        (sample(0) - sample(1) * 2.0 + sample(2)) / (step * step)
    })
}

/// Compiles the model into `library`, and runs it on two rows.
pub fn run(library: &Path) -> Result<Vec<f32>, Box<dyn Error>> {
    wootz::compile(MODEL, library, &Options::new())?;
    let model = Module::load(library)?.function("main")?;
    let x = ffi::Tensor::from_vec(vec![0.0f32, 1.0, 4.0, 9.0, 0.0, 3.0, 4.0, 8.0], &[2, 4])?;
    Ok(call_packed!(model, x)?.get::<ffi::Tensor>()?.to_vec()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let library = std::env::args_os().nth(1).ok_or("usage: compiled_operator OUT.so")?;
    println!("{:?}", run(library.as_ref())?);
    Ok(())
}
