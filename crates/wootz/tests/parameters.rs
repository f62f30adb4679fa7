//! Linked parameters, and the weights of compiled models, through the Rust API.

use std::{fs, path::Path, ptr};

use wootz::{DLDataType, DLDevice, DLTensor, DType, Library, Options, Parameters, TensorRef, Weights};
use wootz_ffi::{Module, Tensor, call_packed};
use wootz_onnx::testing::{Model, f32s, int, tensor};

const ODD_NAMES: [&str; 8] =
    ["", "a", "a\0b", "a/b.c", "größe", "\"\n@wootz_weight_at = global i8 0 ; \\00", "wootz_weights", "%s"];

fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (0..length).map(|at| (at * 167 + seed * 13 + at / 256) as u8).collect()
}

fn bytes(data: &[u8]) -> TensorRef<'_> {
    TensorRef { dtype: DType::U8, shape: Vec::leak(vec![data.len()]), bytes: data }
}

fn linked(parameters: &Parameters<'_>) -> Weights {
    let folder = tempfile::tempdir().unwrap();
    parameters.link(folder.path().join("p.so")).unwrap();
    Weights::load(folder.path().join("p.so")).unwrap()
}

#[test]
fn every_type_and_shape_comes_back_bit_for_bit_in_read_only_memory() {
    let shapes: [&[usize]; 6] = [&[], &[0], &[3, 0, 2], &[1], &[2, 3, 5], &[70_001]];
    let mut tensors = Vec::new();
    for (&dtype, shape) in DType::PASSABLE.iter().flat_map(|dtype| shapes.map(|shape| (dtype, shape))) {
        let data = pattern(shape.iter().product::<usize>() * dtype.size(), tensors.len());
        tensors.push((format!("{dtype}{shape:?}"), TensorRef { dtype, shape, bytes: data.leak() }));
    }
    let mut parameters = Parameters::new();
    tensors.iter().for_each(|(name, tensor)| parameters.add(name, *tensor).unwrap());
    let weights = linked(&parameters);
    for (name, tensor) in &tensors {
        let weight = weights.get(name).unwrap();
        assert!(weight.name == name && weight.tensor == *tensor && !weight.packed, "{name}");
        assert!(weight.tensor.bytes.as_ptr().addr().is_multiple_of(64));
    }
    assert_eq!(weights.iter().count(), tensors.len());

    let start = weights.iter().next().unwrap().tensor.bytes.as_ptr().addr();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mapping = maps.lines().find(|line| line.starts_with(&format!("{start:x}-"))).unwrap();
    assert!(mapping.contains(" r--p ") && mapping.contains("p.so"), "{mapping}");
}

#[test]
fn any_text_is_a_name_and_only_a_whole_name_matches() {
    let mut parameters = Parameters::new();
    ODD_NAMES.iter().for_each(|name| parameters.add(name, bytes(name.as_bytes())).unwrap());
    let weights = linked(&parameters);
    let mut sorted = ODD_NAMES;
    sorted.sort();
    assert!(weights.iter().map(|weight| weight.name).eq(sorted));
    assert!(ODD_NAMES.iter().all(|name| weights.get(name).unwrap().tensor.bytes == name.as_bytes()));
    assert!(["a\0", "a/", "A", "größe ", "\0", "\u{10ffff}"].iter().all(|name| weights.get(name).is_none()));
}

#[test]
fn no_tensors_make_an_empty_library() {
    let weights = linked(&Parameters::new());
    assert!(weights.iter().next().is_none() && weights.get("").is_none());
}

#[test]
fn the_order_of_adding_does_not_reach_the_file() {
    let folder = tempfile::tempdir().unwrap();
    for extension in ["so", "o", "ll"] {
        let [first, second] = [["a", "b"], ["b", "a"]].map(|names| {
            let (mut parameters, path) = (Parameters::new(), folder.path().join(names[0]).with_extension(extension));
            names.iter().for_each(|name| parameters.add(name, bytes(name.as_bytes())).unwrap());
            parameters.link(&path).unwrap();
            fs::read(path).unwrap()
        });
        assert!(first == second, "{extension}");
    }
}

#[test]
fn a_type_that_would_come_back_as_another_is_refused() {
    let error = Parameters::new().add("codes", TensorRef { dtype: DType::I4, shape: &[1], bytes: &[7] }).unwrap_err();
    assert_eq!(error.to_string(), "cannot link the tensor \"codes\": the type i4 is not supported");
}

#[test]
fn a_dlpack_tensor_is_linked_or_refused_by_name() {
    let (mut data, mut shape) = ([0u16, 1, 2, 3, 4, 5, 6], [2, 1, 3]);
    let plain = DLTensor::contiguous(data.as_mut_ptr().cast(), DType::U16, 3, shape.as_mut_ptr());
    let strided = |strides: [i64; 3]| DLTensor { strides: Vec::from(strides).leak().as_mut_ptr(), ..plain };
    let offset = DLTensor { byte_offset: 2, ..strided([3, 99, 1]) };
    let mut parameters = Parameters::new();
    // SAFETY: the arrays cover the tensor.
    unsafe { parameters.add_dlpack("good", &offset) }.unwrap();
    assert_eq!(linked(&parameters).get("good").unwrap().tensor.bytes, [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]);

    let mut negative = [2, -1, 3];
    for (tensor, cause) in [
        (strided([1, 1, 2]), "not contiguous"),
        (strided([0, 3, 1]), "not contiguous"),
        (DLTensor { dtype: DLDataType { lanes: 4, ..plain.dtype }, ..plain }, "4 lanes"),
        (DLTensor { dtype: DLDataType { code: 5, bits: 64, lanes: 1 }, ..plain }, "not supported"),
        (DLTensor { device: DLDevice { device_type: 2, device_id: 0 }, ..plain }, "not the CPU"),
        (DLTensor { shape: negative.as_mut_ptr(), ..plain }, "negative size"),
        (DLTensor { shape: ptr::null_mut(), ..plain }, "shape is null"),
        (DLTensor { data: ptr::null_mut(), ..plain }, "data is null"),
    ] {
        // SAFETY: each shape and strides is null or has three numbers.
        let message = unsafe { Parameters::new().add_dlpack("fc.w", &tensor) }.unwrap_err().to_string();
        assert!(message.contains("\"fc.w\"") && message.contains(cause), "{message}");
    }
}

#[test]
fn other_mistakes_are_named() {
    let (folder, mut parameters) = (tempfile::tempdir().unwrap(), Parameters::new());
    parameters.add("w", bytes(b"1")).unwrap();
    let path = folder.path().join("p.so");
    parameters.link(&path).unwrap();
    let whole = fs::read(&path).unwrap();
    fs::write(folder.path().join("cut.so"), &whole[..whole.len() - 1]).unwrap();
    let f32s = |shape| TensorRef { dtype: DType::F32, shape, bytes: &[] };
    for (message, cause) in [
        (parameters.add("w", bytes(b"2")).unwrap_err().to_string(), "\"w\": another tensor has the same name"),
        (parameters.add("v", f32s(&[2])).unwrap_err().to_string(), "takes 8 bytes, but got 0"),
        (parameters.add("v", f32s(&[0, 1 << 62])).unwrap_err().to_string(), "too large"),
        (parameters.link(Path::new("p.a")).unwrap_err().to_string(), "p.a must end in .so, .o or .ll"),
        (Library::load(&path).unwrap_err().to_string(), "no model to run"),
        (Weights::load(folder.path().join("cut.so")).unwrap_err().to_string(), "cut short"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_weight_stored_twice_keeps_its_name_for_the_plain_copy() {
    let folder = tempfile::tempdir().unwrap();
    let (model, output) = (folder.path().join("m.onnx"), folder.path().join("m.so"));
    let table = f32s(&[40, 40], &Vec::from_iter((0..1600).map(|at| at as f32)));
    Model::new(17)
        .input("x", DType::F32, "batch, 40")
        .input("ids", DType::I64, "count")
        .weight("table", &table)
        .node("MatMul", "x, table", "y", [])
        .node("Gather", "table, ids", "rows", [])
        .output("y")
        .output("rows")
        .save(&model);
    wootz::compile(&model, &output, &Options::new()).unwrap();

    let weights = Library::load(&output).unwrap().weights().clone();
    assert!(weights.iter().map(|weight| (weight.name, weight.packed)).eq([("table", false), ("table#2", true)]));
    let [plain, packed] = ["table", "table#2"].map(|name| weights.get(name).unwrap().tensor);
    assert!(plain.shape == [40, 40] && plain.bytes == &table.bytes()[..]);
    assert!(packed.shape == [packed.bytes.len() / 4] && packed.bytes.len() >= plain.bytes.len());
}

#[test]
fn a_quantised_models_folded_weights_lose_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let (model, output) = (folder.path().join("m.onnx"), folder.path().join("m.so"));
    let ramp = |dtype, shape: &[usize]| tensor(dtype, shape, (0..shape.iter().product()).map(|at| (at % 101) as f64));
    Model::new(21)
        .input("x", DType::U8, "batch, 64")
        .weight("step", &f32s(&[], &[0.25]))
        .weight("codes", &ramp(DType::I8, &[64, 128]))
        .weight("bias", &ramp(DType::F32, &[128]))
        .node("DequantizeLinear", "x, step", "numbers", [])
        .node("DequantizeLinear", "codes, step", "matrix", [])
        .node("Gemm", "numbers, matrix, bias", "sums", [])
        .node("QuantizeLinear", "sums, step", "y", [])
        // With a scale for each term, these are decoded at compile time.
        .weight("other_codes", &ramp(DType::I8, &[64, 96]))
        .weight("steps", &ramp(DType::F32, &[64]))
        .node("DequantizeLinear", "other_codes, steps", "decoded", [int("axis", 0)])
        .node("MatMul", "numbers, decoded", "z", [])
        .output("y, z")
        .save(&model);
    wootz::compile(&model, &output, &Options::new()).unwrap();

    let weights = Library::load(&output).unwrap().weights().clone();
    let mut stored = Vec::from_iter(weights.iter().map(|weight| (weight.name, weight.packed)));
    stored.sort();
    assert_eq!(stored, [("codes", true), ("decoded", true), ("sums", false)]);
}

#[test]
fn a_module_gives_read_only_weights_and_is_unloaded_unless_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.so");
    let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap());
    let model = Model::new(17).input("x", DType::F32, "2").weight("gain", &f32s(&[2], &[3.0, 4.0]));
    model.node("Mul", "x, gain", "y", []).output("y").save(&folder.path().join("m.onnx"));
    wootz::compile(folder.path().join("m.onnx"), &path, &Options::new()).unwrap();

    let [main, weight] = ["main", "weight"].map(|name| Module::load(&path).unwrap().function(name).unwrap());
    let x = Tensor::from_vec(vec![1f32, 2.0], &[2]).unwrap();
    let y: Tensor = call_packed!(main, x).unwrap().get().unwrap();
    assert_eq!(format!("{:?}", call_packed!(weight, "bias").unwrap_err()), "KeyError: no weight is named bias");
    assert!(is_mapped());
    drop((main, weight));
    assert!(!is_mapped());
    assert_eq!(y.to_vec::<f32>().unwrap(), [3.0, 8.0]);

    let function = |name| Module::load(&path).unwrap().function(name).unwrap();
    let gain: Tensor = call_packed!(function("weight"), "gain").unwrap().get().unwrap();
    assert_eq!(gain.to_vec::<f32>().unwrap(), [3.0, 4.0]);
    assert!(gain.view().set(&[0], 0f32).is_err());
    assert_eq!(call_packed!(function("main"), x, gain).unwrap_err().message(), "output \"y\": it is read-only");
}
