//! Tensor expressions, custom operators and the compiler's registered functions.

mod bounds;
mod examples;
mod expressions;
mod operators;
mod registered;

use wootz::ffi::{self, Element, Function, ToArg, Value, call_packed, registry};
use wootz::te::{self, Expr, Tensor};
use wootz::{DType, Options};

fn f32s<const N: usize>(name: &str, shape: [&Expr; N]) -> Tensor {
    te::placeholder(name, DType::F32, shape).unwrap()
}

fn data<T: Element>(elements: &[T], shape: &[i64]) -> ffi::Tensor {
    ffi::Tensor::from_vec(elements.to_vec(), shape).unwrap()
}

fn vector<T: Element>(elements: &[T]) -> ffi::Tensor {
    data(elements, &[elements.len() as i64])
}

fn try_build(inputs: &[&Tensor], outputs: &[&Tensor]) -> ffi::Result<Function> {
    let [inputs, outputs] = [inputs, outputs].map(|list| list.iter().copied().cloned().collect::<Vec<_>>());
    te::build(&inputs, &outputs, &Options::new())
}

fn build(inputs: &[&Tensor], output: &Tensor) -> Function {
    try_build(inputs, &[output]).unwrap()
}

fn elements<T: Element>(result: ffi::Result<Value>) -> Vec<T> {
    result.unwrap().get::<ffi::Tensor>().unwrap().to_vec().unwrap()
}

/// The kind and the message.
fn failure<T: std::fmt::Debug>(result: ffi::Result<T>) -> String {
    format!("{:?}", result.unwrap_err())
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

fn registered(name: &str) -> Function {
    registry::get(name).unwrap()
}

fn emit(inputs: &[&Tensor], output: &Tensor, stage: &str) -> String {
    let inputs: ffi::Array<Tensor> = inputs.iter().copied().cloned().collect();
    let graph = call_packed!(registered("wootz.te.lower"), inputs, ffi::Array::from([output.clone()])).unwrap();
    call_packed!(registered("wootz.emit"), graph, stage, ()).unwrap().get().unwrap()
}

/// The kinds of the kernels that a run launches, in order.
fn kernels(text: &str) -> Vec<&str> {
    let launches = text.lines().filter_map(|line| line.strip_prefix("# wootz_"));
    launches.filter_map(|line| line.split('_').next()).collect()
}

fn value(item: &impl ToArg) -> Value {
    item.to_arg().get().unwrap()
}

fn random_cases() -> usize {
    std::env::var("WOOTZ_TEST_GRAPHS").map_or(24, |count| count.parse().unwrap())
}

fn below(seed: &mut u64, limit: usize) -> usize {
    *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*seed >> 33) as usize % limit
}
