//! A custom ONNX operator that is called at run time. The library holds only the function's name, so a host in another
//! language can supply its own, as `examples/operators/host.c` does.
//!
//! `cargo run -p wootz --example external_operator -- OUT.so`

use std::{error::Error, path::Path};

use wootz::ffi::{self, Map, Module, TensorView, Value, call_packed, register_function};
use wootz::{DType, Options, te};

/// `y = demo.Largest(Abs(x), k = 2)`
pub const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/operators/largest.onnx");

register_function!("wootz.onnx.shape.demo.Largest", shape_rule);
register_function!("wootz.onnx.run.demo.Largest", largest);

/// Runs while compiling. It passes the attribute on as an operand, and declares the output.
fn shape_rule(inputs: Vec<te::Tensor>, attributes: Map<String, Value>) -> ffi::Result<Vec<te::Tensor>> {
    let [x] = &inputs[..] else { return Err(ffi::Error::type_error("expected one input")) };
    if (x.dtype(), x.rank()) != (DType::F32, 2) {
        return Err(ffi::Error::type_error("expected a matrix of f32"));
    }
    let k: i64 = attributes.get("k").map_or(Ok(1), |k| k.get())?;
    let operand = te::compute::<i64, 0>("k", [], |[]| k.into())?;
    Ok(vec![operand, te::placeholder("largest", DType::F32, [x.shape()[0].clone(), k.into()])?])
}

/// Runs with the model. It writes the `k` largest elements of each row, in descending order.
fn largest(x: TensorView<'_>, k: TensorView<'_>, y: TensorView<'_>) -> ffi::Result<()> {
    let (columns, k) = (x.shape()[1] as usize, k.get::<i64>(&[])? as usize);
    if k > columns {
        return Err(ffi::Error::value_error(format!("k is {k}, but a row has {columns}")));
    }
    let mut kept = Vec::new();
    for row in x.to_vec::<f32>()?.chunks_mut(columns.max(1)) {
        row.sort_by(|a, b| b.total_cmp(a));
        kept.extend(&row[..k]);
    }
    y.copy_from::<f32>(&kept)
}

/// Compiles the model into `library`, and runs it on two rows.
pub fn run(library: &Path) -> Result<Vec<f32>, Box<dyn Error>> {
    wootz::compile(MODEL, library, &Options::new())?;
    let model = Module::load(library)?.function("main")?;
    let x = ffi::Tensor::from_vec(vec![1.0f32, -5.0, 3.0, -2.0, 0.5, 4.0], &[2, 3])?;
    Ok(call_packed!(model, x)?.get::<ffi::Tensor>()?.to_vec()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let library = std::env::args_os().nth(1).ok_or("usage: external_operator OUT.so")?;
    println!("{:?}", run(library.as_ref())?);
    Ok(())
}
