//! Custom ONNX operators. The registry is shared by all tests, so each has a domain of its own.

use wootz::ffi::{Map, Module, TensorView};
use wootz::{Library, RuntimeError, Status, TensorRef};
use wootz_onnx::testing::{self as onnx, Model};

use crate::*;

type Attributes = Map<String, Value>;

fn register(name: &str, function: Function) {
    registry::replace(&format!("wootz.onnx.{name}"), function);
}

/// Returns the folder that holds the library `model.so`.
fn compile(model: &Model) -> Result<tempfile::TempDir, String> {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["model.onnx", "model.so"].map(|name| folder.path().join(name));
    model.save(&source);
    wootz::compile(source, library, &Options::new()).map(|()| folder).map_err(|error| error.to_string())
}

fn one_node(domain: &str) -> Model {
    Model::new(17).input("x", DType::F32, "n").node("Op", "x", "y", []).in_domain(domain).output("y")
}

#[test]
fn an_operator_sees_every_input_and_attribute() {
    let rule = |inputs: Vec<Option<Tensor>>, attributes: Attributes| -> ffi::Result<Vec<Tensor>> {
        let [Some(x), None, Some(w)] = &inputs[..] else { panic!("{inputs:?}") };
        assert_eq!((x.name(), x.shape()[0].as_int(), w.shape()[0].as_int()), ("joined", None, Some(1)));
        let get = |name: &str| attributes.get(name).unwrap();
        assert_eq!((get("count").get()?, get("mode").get()?), (3, String::from("fast")));
        assert_eq!((get("sizes").get()?, get("gains").get()?), (vec![1, 2], vec![0.5f32]));
        let table: Tensor = get("value").get()?;
        let y = te::compute("y", [&x.shape()[0]], |[i]| x.at([i]) * w.at([0]) + table.at([i.modulo(2)]))?;
        Ok(vec![y, x.clone()])
    };
    register("compute.seen.Op", Function::new(rule));
    let attributes = [
        onnx::int("count", 3),
        onnx::string("mode", "fast"),
        onnx::ints("sizes", &[1, 2]),
        onnx::floats("gains", &[0.5]),
        onnx::value(&onnx::f32s(&[2], &[100.0, 200.0])),
    ];
    let model = Model::new(17).input("x", DType::F32, "n").weight("w", &onnx::f32s(&[1], &[2.0]));
    let model = model.node("Concat", "x, w", "joined", [onnx::int("axis", 0)]);
    let model = model.node("Op", "joined, , w", "y", attributes).in_domain("seen").output("y");
    let main = Module::load(compile(&model).unwrap().path().join("model.so")).unwrap().function("main").unwrap();
    assert_eq!(elements::<f32>(call_packed!(main, vector(&[1f32, 5.0]))), [102.0, 210.0, 104.0]);
}

#[test]
fn a_wrong_operator_is_refused_with_its_node() {
    let (model, node) = (one_node("wrong"), "node \"y\" (Op, opset 1): ");
    assert_contains(&compile(&model).unwrap_err(), "wrong.Op (opset 1), not implemented");
    let refusal = |role: &str, rule: fn(&Tensor) -> ffi::Result<Value>| {
        register(
            &format!("{role}.wrong.Op"),
            Function::new(move |inputs: Vec<Tensor>, _: Attributes| rule(&inputs[0])),
        );
        let refusal = compile(&model).unwrap_err();
        registry::remove(&format!("wootz.onnx.{role}.wrong.Op")).unwrap();
        refusal.strip_prefix(node).unwrap_or_else(|| panic!("{refusal}")).to_owned()
    };
    for (got, expected) in [
        (refusal("compute", |_| Err(ffi::Error::value_error("no"))), "\"wootz.onnx.compute.wrong.Op\": no"),
        (refusal("compute", |_| Ok(3.into())), "result: expected array<wootz.te.Tensor>, but it is an int"),
        (refusal("compute", |_| Ok(ffi::Array::<Tensor>::default().into())), "output 0 (\"y\") is not supported"),
        (refusal("compute", |_| Ok(value(&f32s("stray", [])))), "tensor \"stray\": it is a placeholder"),
        (refusal("compute", |x| Ok(value(&te::compute("z", [1], |[_]| x.at([-1]))?))), "index -1 is outside"),
        (refusal("shape", |x| Ok(value(x))), "the shape rule must return"),
        (refusal("shape", |_| Ok(value(&f32s("y", [&te::var("m")])))), "no input has the size \"m\""),
    ] {
        assert_contains(&got, expected);
    }
}

#[test]
fn a_run_time_function_is_found_at_load_and_keeps_its_errors() {
    let rule = |inputs: Vec<Tensor>, _: Attributes| te::placeholder("y", DType::F32, inputs[0].shape());
    register("shape.late.Op", Function::new(rule));
    let folder = compile(&one_node("late")).unwrap();
    let path = folder.path().join("model.so");

    let run = Function::new(|x: TensorView<'_>, y: TensorView<'_>| match x.shape()[0] {
        1 => Err(ffi::Error::new("IndexError", "one is too few")),
        2 => Err(ffi::Error::new("KeyError", "two")),
        3 => panic!("three"),
        _ => y.copy_from(&x.to_vec::<f32>()?.into_iter().rev().collect::<Vec<_>>()),
    });
    register("run.late.Opp", run.clone());
    let missing = Library::load(&path).unwrap_err().to_string();
    assert_contains(&missing, "\"wootz.onnx.run.late.Op\"; did you mean \"wootz.onnx.run.late.Opp\"");

    register("run.late.Op", run);
    let (library, main) = (Library::load(&path).unwrap(), Module::load(&path).unwrap().function("main").unwrap());
    registry::remove("wootz.onnx.run.late.Op").unwrap();
    let bytes = |values: [f32; 4]| values.map(f32::to_ne_bytes).concat();
    let input = bytes([1.0, 2.0, 3.0, 4.0]);
    let run =
        |count: usize| library.run(&[TensorRef { dtype: DType::F32, shape: &[count], bytes: &input[..4 * count] }]);
    assert_eq!(run(4).unwrap()[0].bytes(), bytes([4.0, 3.0, 2.0, 1.0]));
    for (count, expected_status, ending) in [
        (1, Status::INDEX_ERROR, "one is too few"),
        (2, Status::EXTERNAL_ERROR, "KeyError: two"),
        (3, Status::EXTERNAL_ERROR, "InternalError: panic: three"),
    ] {
        let Err(RuntimeError::Run { status, message }) = run(count) else { panic!("{count} did not fail") };
        assert_eq!(
            (status, message),
            (expected_status, format!("external function \"wootz.onnx.run.late.Op\": {ending}"))
        );
    }
    assert_eq!(call_packed!(main, vector(&[0f32; 2])).unwrap_err().kind(), "KeyError");
}

#[test]
fn a_run_time_function_that_writes_its_operands_harms_no_input_or_weight() {
    let rule = |inputs: Vec<Tensor>, _: Attributes| te::placeholder("y", DType::F32, inputs[0].shape());
    register("shape.rude.Op", Function::new(rule));
    let run = |x: TensorView<'_>, w: TensorView<'_>, y: TensorView<'_>| {
        y.copy_from(&[x.to_vec::<f32>()?[0] + w.to_vec::<f32>()?[0]])?;
        x.copy_from(&[0f32]).and(w.copy_from(&[0f32]))
    };
    register("run.rude.Op", Function::new(run));
    let model = Model::new(17).input("x", DType::F32, "1").weight("w", &onnx::f32s(&[1], &[2.0]));
    let folder = compile(&model.node("Op", "x, w", "y", []).in_domain("rude").output("y")).unwrap();
    let (library, x) = (Library::load(folder.path().join("model.so")).unwrap(), 5f32.to_ne_bytes().to_vec());
    for _ in 0..2 {
        let y = library.run(&[TensorRef { dtype: DType::F32, shape: &[1], bytes: &x }]).unwrap();
        assert_eq!(y[0].bytes(), 7f32.to_ne_bytes());
    }
}

#[test]
fn a_survey_honours_the_hook() {
    #[derive(Debug)]
    struct Only;
    impl wootz_onnx::CustomOperators for Only {
        fn defines(&self, domain: &str, op_type: &str) -> bool {
            (domain, op_type) == ("known", "Op")
        }
        fn apply(
            &self,
            _: &mut wootz_graph::Builder,
            _: &wootz_onnx::CustomNode<'_>,
        ) -> wootz_graph::Result<Vec<wootz_graph::ValueId>> {
            unreachable!("a survey builds nothing")
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    one_node("known").node("Op", "y", "z", []).in_domain("unknown").output("z").save(file.path());
    let options = wootz_onnx::ImportOptions { custom: Some(&Only), ..Default::default() };
    let unsupported = wootz_onnx::survey_with(file.path(), &options).unwrap().unsupported;
    assert_eq!(unsupported.iter().map(|node| &node.op_type).collect::<Vec<_>>(), ["unknown.Op"]);
}

#[test]
fn modules_libraries_and_executions_keep_all_of_a_run_time_functions_message() {
    let long = "long ".repeat(1000) + "end";
    for (domain, kind, label) in [("wordy", "ValueError", ""), ("wordier", "KeyError", "KeyError: ")] {
        let shape = |inputs: Vec<Tensor>, _: Value| te::placeholder("y", DType::F32, inputs[0].shape());
        let error = ffi::Error::new(kind, &long);
        register(&format!("shape.{domain}.Op"), Function::new(shape));
        register(&format!("run.{domain}.Op"), Function::from_packed(move |_| Err(error.clone())));
        let folder = compile(&one_node(domain)).unwrap();
        let main = Module::load(folder.path().join("model.so")).unwrap().function("main").unwrap();
        let expected = format!("{kind}: external function \"wootz.onnx.run.{domain}.Op\": {label}{long}");
        assert_eq!(failure(call_packed!(main, vector(&[1.0f32, 2.0]))), expected);

        let library = Library::load(folder.path().join("model.so")).unwrap();
        let from_library = library.run(&[TensorRef { dtype: DType::F32, shape: &[2], bytes: &[0; 8] }]).unwrap_err();
        let mut execution = wootz::Execution::new(library.into());
        execution.bind_input(0, wootz::Argument::slice(&[1.0f32, 2.0]).shape(&[2])).unwrap();
        execution.bind_output(0, wootz::Argument::no_value()).unwrap();
        for error in [from_library, execution.run().unwrap_err()] {
            assert_eq!(format!("{kind}: {error}"), expected);
        }
    }
}
