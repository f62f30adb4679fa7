//! The compiler, reached only through the registry.

use wootz::ffi::{Array, Map};

use crate::*;

macro_rules! call {
    ($name:literal $(, $argument:expr)*) => { call_packed!(registered(concat!("wootz.", $name)) $(, $argument)*) };
}

fn list<const N: usize>(items: [&Value; N]) -> Array<Value> {
    items.into_iter().cloned().collect()
}

#[test]
fn the_module_documents_exactly_what_is_registered() {
    let rows =
        include_str!("../../src/api.rs").lines().filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
    let is_ours = |name: &&str| name.starts_with("wootz.") && !name.starts_with("wootz.onnx.");
    let mut documented: Vec<&str> = rows.filter(is_ours).collect();
    documented.sort_unstable();
    assert_eq!(registry::names().iter().map(String::as_str).filter(is_ours).collect::<Vec<_>>(), documented);
}

#[test]
fn row_sums_are_written_with_packed_calls() -> ffi::Result<()> {
    let (n, width) = (call!("te.var", "n")?, Value::from(2));
    let a = call!("te.placeholder", list([&n, &width]), "float32", "a")?;
    let scale = call!("te.constant", data(&[3f32], &[]), "scale")?;
    let (k, source) = (call!("te.reduce_axis", 2, "k")?, a.clone());
    let element = Function::new(move |i: Value| {
        let term = call!("te.apply", "mul", list([&call!("te.read", source, list([&i, &k]))?, &scale]))?;
        call!("te.reduce", "sum", term, list([&k]))
    });
    let sums = call!("te.compute", list([&n]), element, "sums")?;
    assert_eq!(call!("te.dtype", sums)?.get::<DType>()?, DType::F32);
    assert_eq!(call!("te.shape", a)?.get::<Vec<Value>>()?[1].get::<i64>()?, 2);
    let function: Function = call!("te.build", list([&a]), list([&sums]), ())?.get()?;
    assert_eq!(elements::<f32>(call_packed!(function, data(&[1f32, 2.0, 3.0, 4.0], &[2, 2]))), [9.0, 21.0]);

    for (got, expected) in [
        (
            call!("te.cast", u64::MAX, "f32"),
            "OverflowError: argument 0: expected wootz.te.Expr, but it is the int 1844",
        ),
        (call!("te.cast", a, "f32"), "which has rank 2, not 0"),
        (call!("te.cast", "one", "f32"), "TypeError: argument 0: expected wootz.te.Expr, but it is a string"),
        (call!("te.const", 300, "uint8"), "300 does not fit u8"),
        (call!("te.apply", "plus", list([])), "there is no operation \"plus\""),
        (call!("te.reduce", "sum", 1, list([&n])), "expected array<wootz.te.IterVar>, but [0] is a wootz.te.Expr"),
    ] {
        assert_contains(&failure(got), expected);
    }
    Ok(())
}

#[test]
fn the_stages_chain() -> ffi::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [model, library] = ["model.onnx", "model.so"].map(|name| folder.path().join(name).display().to_string());
    let relu = wootz_onnx::testing::Model::new(17).input("x", DType::F32, "n").node("Relu", "x", "y", []).output("y");
    relu.save(model.as_ref());
    let option = |name: &str, value: Value| Map::new([(String::from(name), value)]);
    let graph = call!("optimize", call!("import", model, option("dims", option("n", 2.into())?.into())?)?)?;
    assert_contains(call!("emit", graph, "graph", ())?.get()?, "f32[2] = input \"x\"");

    call!("compile", graph, library, option("strict_math", true.into())?)?;
    assert!(wootz::read_descriptor(&library).unwrap().strict_math);
    let function: Function = call!("build", graph, ())?.get()?;
    assert_eq!(elements::<f32>(call_packed!(function, vector(&[-1f32, 2.0]))), [0.0, 2.0]);

    let weight = wootz_onnx::testing::tensor(DType::F32, &[100, 50], 0..5000);
    let dense = wootz_onnx::testing::Model::new(17).input("x", DType::F32, "n, 100").weight("w", &weight);
    let path = folder.path().join("dense.onnx");
    dense.node("MatMul", "x, w", "y", []).output("y").save(&path);
    for (name, value) in [("weights", "int4"), ("compute", "int8")] {
        call!("compile", call!("import", path.display().to_string(), ())?, library, option(name, value.into())?)?;
        assert!(wootz::read_descriptor(&library).unwrap().weights.iter().any(|weight| weight.name == "w.codes"));
        assert_contains(&failure(call!("build", graph, option(name, "int3".into())?)), "\"int3\"; choose");
    }

    let wider = call!("import", model, option("outputs", list([&"x".into()]).into())?)?;
    call!("compile", wider, library, ())?;
    let outputs = wootz::read_descriptor(&library).unwrap().outputs;
    assert_eq!(Vec::from_iter(outputs.iter().map(|output| &output.name)), ["y", "x"]);

    call!("build", graph, option("optimize", "size".into())?)?;
    assert_contains(&failure(call!("build", graph, option("optimize", "time".into())?)), "choose speed or size");
    assert_contains(&failure(call!("compile", graph, model, ())), "would overwrite the source");
    assert_contains(&failure(call!("build", graph, option("fast", true.into())?)), "option \"fast\": the options are");
    Ok(())
}
