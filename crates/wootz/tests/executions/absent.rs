//! Inputs that need no value, and those with no expected length.

use wootz::{Argument, DType, Execution, Status};
use wootz_ffi::{Function, TensorView, registry};
use wootz_graph::{Absence, Dim, Reduce, Tensor, Type};

use crate::{
    models::{bytes, compile, contents, pool, refused},
    running::allocations,
};

#[test]
fn no_value_means_the_default_or_absence() {
    let library = compile(|builder| {
        let [n, k] = ["n", "k"].map(|name| builder.symbol(name));
        let extra = builder.input("extra", DType::F32, &[k]).unwrap();
        builder.allow_absence(Absence::Flagged).unwrap();
        let mask = builder.input("mask", DType::F32, &[n]).unwrap();
        builder.allow_absence(Absence::Flagged).unwrap();
        let scale = builder.input("scale", DType::F32, &[n]).unwrap();
        builder.allow_absence(Absence::Default(Tensor::new(DType::F32, vec![2], bytes(&[2.0, 3.0])).unwrap())).unwrap();
        let x = builder.input("x", DType::F32, &[n]).unwrap();
        let (has_extra, total) =
            (builder.presence(extra).unwrap().1, builder.reduce(Reduce::Sum, extra, &[0]).unwrap());
        let shift = builder.map([has_extra, total], |[has, total]| has.select(total, 100.0)).unwrap();
        let y = builder.map([x, scale, mask, shift], |[x, scale, mask, shift]| x * scale + mask + shift).unwrap();
        builder.output("y", y);
    });
    let (y, mut execution) = (pool(&[0.0; 2]), Execution::new(library));
    assert!(execution.inputs().map(|info| &info.name).eq(["extra", "mask", "scale", "x"]));
    execution.bind_output("y", Argument::region(&y, 0, 0)).unwrap();
    execution.bind_input("x", Argument::slice(&[1f32]).shape(&[1])).unwrap();
    let text = r#"input "scale": its shape makes n 2, but input "x" makes it 1"#;
    refused(execution.bind_input("scale", Argument::no_value()), Status::WRONG_SHAPE, text);
    execution.bind_input(3, Argument::slice(&[1f32, 10.0]).shape(&[2])).unwrap();
    refused(execution.run(), Status::UNBOUND, r#"input "extra": it is not bound"#);

    let mut run = |input, argument| {
        execution.bind_input(input, argument).unwrap();
        execution.run().map(|()| contents(&y)).ok()
    };
    run("extra", Argument::no_value());
    run("mask", Argument::no_value());
    assert_eq!(run("scale", Argument::no_value()).unwrap(), [102.0, 130.0]);
    assert_eq!(run("scale", Argument::slice(&[5f32, 6.0]).shape(&[2])).unwrap(), [105.0, 160.0]);
    assert_eq!(run("extra", Argument::slice(&[1f32, 2.0, 4.0]).shape(&[3])).unwrap(), [12.0, 67.0]);
    assert_eq!(run("extra", Argument::slice::<f32>(&[]).shape(&[0])).unwrap(), [5.0, 60.0]);
    assert_eq!(run("mask", Argument::slice(&[1f32, 2.0]).shape(&[2])).unwrap(), [6.0, 62.0]);
}

#[test]
fn an_opaque_byte_string_has_any_length() {
    let measure = |blob: TensorView<'_>, length: TensorView<'_>| length.set(&[0], blob.shape()[0] as f32);
    registry::register("executions.measure", Function::new(measure)).unwrap();
    let library = compile(|builder| {
        let size = builder.symbol("size");
        let blob = builder.input("blob", DType::U8, &[size]).unwrap();
        let result = Type { dtype: DType::F32, shape: vec![Dim::ONE] };
        let length = builder.call_external("executions.measure", &[blob], &[result]).unwrap()[0];
        builder.output("length", length);
    });
    let (length, mut execution) = (pool(&[0.0]), Execution::new(library));
    execution.bind_output(0, Argument::region(&length, 0, 0)).unwrap();
    for text in ["anything", "", "odd"] {
        execution.bind_input("blob", Argument::slice(text.as_bytes())).unwrap();
        execution.run().unwrap();
        assert_eq!(contents(&length), [text.len() as f32]);
    }
    let before = allocations();
    execution.run().unwrap();
    assert_eq!(allocations(), before);
}
