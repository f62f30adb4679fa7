//! What a library says of inputs that need no value, and of outputs that may share an input's memory.

use wootz::{DType, Library, Options, TensorRef};
use wootz_onnx::testing::{Model, OptionalTypeProto, TypeProto, f32s, int};

fn compile(model: &Model, options: &Options) -> Result<Library, String> {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["model.onnx", "model.so"].map(|name| folder.path().join(name));
    model.save(&source);
    wootz::compile(source, &library, options).map_err(|error| error.to_string())?;
    Ok(Library::load(library).unwrap())
}

fn floats(bytes: &[[u8; 4]]) -> TensorRef<'_> {
    TensorRef { dtype: DType::F32, shape: &[2], bytes: bytes.as_flattened() }
}

#[test]
fn an_initializer_stays_an_input_only_when_asked() {
    let gain = f32s(&[2], &[2.0, 3.0]);
    let model = Model::new(17).input("x", DType::F32, "2").input("gain", DType::F32, "2").weight("gain", &gain);
    let model = model.node("Mul", "x, gain", "y", []).output("y");
    assert_eq!(compile(&model, &Options::new()).unwrap().descriptor().inputs.len(), 1);

    let library = compile(&model, &Options::new().overridable("gain")).unwrap();
    let descriptor = library.descriptor();
    assert_eq!(descriptor.inputs[0].default, None);
    let default = &descriptor.weights[descriptor.inputs[1].default.unwrap()];
    assert_eq!((&default.name[..], &default.shape[..], default.packed), ("gain", &[2][..], false));
    let x = [5f32, 7.0].map(f32::to_ne_bytes);
    assert_eq!(library.run(&[floats(&x); 2]).unwrap()[0].bytes(), [25f32, 49.0].map(f32::to_ne_bytes).as_flattened());

    let refusal = compile(&model, &Options::new().overridable("x")).unwrap_err();
    assert_eq!(refusal, r#"--overridable x: the model has no input with a default named "x"; it has "gain""#);
}

fn with_optional_x(model: Model) -> Model {
    let mut model = model.input("x", DType::F32, "2");
    let elem_type = model.graph.input[0].r#type.take();
    let optional_type = Some(Box::new(OptionalTypeProto { elem_type }));
    model.graph.input[0].r#type = Some(TypeProto { optional_type, ..TypeProto::default() });
    model
}

#[test]
fn an_optional_input_is_followed_by_its_presence_and_is_read_only_if_present() {
    let x = [5f32, 7.0].map(f32::to_ne_bytes);
    let flag = |bytes| TensorRef { dtype: DType::Bool, shape: &[], bytes };
    let asks = with_optional_x(Model::new(18)).node("OptionalHasElement", "x", "y", []).output("y");
    let library = compile(&asks, &Options::new()).unwrap();
    let roles: Vec<_> = library.descriptor().inputs.iter().map(|input| (input.optional, input.presence)).collect();
    assert_eq!(roles, [(true, false), (false, true)]);
    for present in [&[0], &[1]] {
        assert_eq!(library.run(&[floats(&x), flag(present)]).unwrap()[0].bytes(), present);
    }

    let reads = with_optional_x(Model::new(18)).node("OptionalGetElement", "x", "y", []).output("y");
    let library = compile(&reads, &Options::new()).unwrap();
    assert_eq!(library.run(&[floats(&x), flag(&[1])]).unwrap()[0].bytes(), x.as_flattened());
    let error = library.run(&[floats(&x), flag(&[0])]).unwrap_err().to_string();
    assert!(error.contains(r#"input "x" has no value"#), "{error}");

    let misreads = with_optional_x(Model::new(18)).node("Relu", "x", "y", []).output("y");
    assert!(compile(&misreads, &Options::new()).unwrap_err().contains("must be read with OptionalGetElement"));
}

#[test]
fn an_output_may_alias_the_input_that_it_extends() {
    let model = Model::new(17).input("step", DType::F32, "1, 4").input("past", DType::F32, "length, 4");
    let model = model.node("Concat", "past, step", "present", [int("axis", 0)]).node("Relu", "past", "other", []);
    let library = compile(&model.output("present").output("other"), &Options::new()).unwrap();
    let aliases: Vec<_> = library.descriptor().outputs.iter().map(|output| &output.aliases[..]).collect();
    assert_eq!(aliases, [&[1][..], &[]]);
}
