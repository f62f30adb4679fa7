//! The public API, from an ONNX file to a library's results.

use std::{fs, path::PathBuf, sync::Mutex};

use tempfile::TempDir;
use wootz::{DType, Dimension, Library, Options, RuntimeError, Stage, Status, TensorRef};
use wootz_graph::Tensor;
use wootz_onnx::testing::{Model, f32s, i64s, tensor};

/// A model's file, and where its library goes.
struct Job {
    model: PathBuf,
    library: PathBuf,
    folder: TempDir,
}

impl Job {
    fn new(model: &Model) -> Job {
        let folder = tempfile::tempdir().unwrap();
        let job = Job { model: folder.path().join("model.onnx"), library: folder.path().join("model.so"), folder };
        model.save(&job.model);
        job
    }

    fn compile(&self, options: &Options) -> Result<(), String> {
        wootz::compile(&self.model, &self.library, options).map_err(|error| error.to_string())
    }

    fn load(&self, options: &Options) -> Library {
        self.compile(options).unwrap();
        Library::load(&self.library).unwrap()
    }
}

fn view(tensor: &Tensor) -> TensorRef<'_> {
    TensorRef { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
}

/// `y = table[ids] * gain`
fn lookup() -> Model {
    Model::new(17)
        .input("ids", DType::I64, "count")
        .input("gain", DType::F32, "count, 2")
        .weight("table", &f32s(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))
        .node("Gather", "table, ids", "rows", [])
        .node("Mul", "rows, gain", "y", [])
        .output("y")
}

fn twos(shape: &[usize]) -> Tensor {
    tensor(DType::F32, shape, vec![2.0; shape.iter().product()])
}

#[test]
fn one_library_serves_every_size() {
    let library = Job::new(&lookup()).load(&Options::new());
    for count in [3, 0, 1, 100] {
        let ids: Vec<i64> = (0..count as i64).map(|at| at % 3).collect();
        let expected = tensor(DType::F32, &[count, 2], ids.iter().flat_map(|&id| [2, 4].map(|x| (4 * id + x) as f64)));
        let outputs = library.run(&[view(&i64s(&[count], &ids)), view(&twos(&[count, 2]))]).unwrap();
        assert_eq!(outputs[0].view(), view(&expected));
    }
}

#[test]
fn options_change_the_signature() {
    let job = Job::new(&lookup());
    for options in [Options::new().dim("count", 4), Options::new().shape("ids", &[4])] {
        assert_eq!(job.load(&options).descriptor().inputs[1].shape, [Dimension::Fixed(4), Dimension::Fixed(2)]);
    }
    let library =
        job.load(&Options::new().constant("ids", view(&i64s(&[1], &[-1]))).target("x86-64-v1").strict_math(true));
    assert_eq!((library.descriptor().target.as_str(), library.descriptor().strict_math), ("x86-64-v1", true));
    assert_eq!(library.run(&[view(&twos(&[1, 2]))]).unwrap()[0].view(), view(&f32s(&[1, 2], &[10.0, 12.0])));
}

#[test]
fn bad_options_are_refused_by_name() {
    let job = Job::new(&lookup());
    let short = TensorRef { dtype: DType::I64, shape: &[2], bytes: &[0; 8] };
    for (options, named) in [
        (Options::new().dim("batch", 1), "batch"),
        (Options::new().shape("gain", &[2, 3]), "gain"),
        (Options::new().constant("ids", short), "ids"),
        (Options::new().constant("ids", view(&tensor(DType::I32, &[1], [0]))), "ids"),
        (Options::new().target("z80"), "z80"),
    ] {
        let message = job.compile(&options).unwrap_err();
        assert!(message.contains(named), "{message}");
        assert!(!job.library.exists());
    }
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let library = Job::new(&lookup()).load(&Options::new());
    let ids = i64s(&[1], &[0]);
    for (inputs, expected, named) in [
        (vec![ids.clone()], Status::TYPE_ERROR, "gain"),
        (vec![ids.clone(), twos(&[1, 2]), twos(&[1, 2])], Status::TYPE_ERROR, "gain"),
        (vec![tensor(DType::I32, &[1], [0]), twos(&[1, 2])], Status::TYPE_ERROR, "ids"),
        (vec![ids.clone(), twos(&[2])], Status::VALUE_ERROR, "gain"),
        (vec![ids.clone(), twos(&[1, 3])], Status::VALUE_ERROR, "gain"),
        (vec![ids.clone(), twos(&[2, 2])], Status::VALUE_ERROR, "gain"),
        (vec![i64s(&[1], &[1_000_000]), twos(&[1, 2])], Status::INDEX_ERROR, "ids"),
        (vec![i64s(&[1], &[3]), twos(&[1, 2])], Status::INDEX_ERROR, "ids"),
        (vec![i64s(&[1], &[-4]), twos(&[1, 2])], Status::INDEX_ERROR, "ids"),
    ] {
        let outcome = library.run(&inputs.iter().map(view).collect::<Vec<_>>());
        let Err(RuntimeError::Run { status, message }) = outcome else { panic!("{inputs:?} gave {outcome:?}") };
        assert!(status == expected && message.contains(named), "{status:?}: {message}");
    }
}

/// Elements that arithmetic would alter: signalling NaNs, NaN payloads, -0, subnormals and each extreme.
fn awkward_bits(dtype: DType, count: usize) -> Tensor {
    let sign = 1u64 << (8 * dtype.size() - 1);
    let infinity = wootz_graph::Scalar::highest(dtype).bits();
    let special = [0, 1, sign, sign - 1, sign + 1, u64::MAX, infinity, infinity | 1];
    let bits = special.into_iter().chain((1..).map(|at: u64| at.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 1)).take(count);
    let bits = bits.map(|bits| if dtype == DType::Bool { u64::from(bits % 3 == 1) } else { bits });
    let bytes: Vec<u8> = bits.flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size())).collect();
    Tensor::new(dtype, vec![count], bytes).unwrap()
}

#[test]
fn weights_of_every_type_are_linked_bit_for_bit() {
    const COUNT: usize = 1003;
    let weights: Vec<_> = DType::PASSABLE.iter().map(|&dtype| awkward_bits(dtype, COUNT)).collect();
    // Each weight is both an output itself, and read at positions that only the caller knows.
    let model = weights.iter().fold(Model::new(17).input("at", DType::I64, "count"), |model, weight| {
        let name = weight.dtype().name();
        let model = model.weight(name, weight).node("Gather", &format!("{name}, at"), &format!("{name} read"), []);
        model.output(&format!("{name}, {name} read"))
    });
    let (job, positions) = (Job::new(&model), i64s(&[COUNT], &Vec::from_iter(0..COUNT as i64)));
    for options in [Options::new(), Options::new().target("x86-64-v1")] {
        let outputs = job.load(&options).run(&[view(&positions)]).unwrap();
        assert_eq!(outputs.len(), 2 * 18);
        let file = fs::read(&job.library).unwrap();
        for (weight, pair) in weights.iter().zip(outputs.chunks(2)) {
            assert!(pair.iter().all(|output| output.view() == view(weight)), "{} changed", weight.dtype());
            let mut aligned = (0..file.len()).step_by(64);
            assert!(aligned.any(|at| file[at..].starts_with(weight.bytes())), "{} is not stored", weight.dtype());
        }
    }
}

#[test]
fn the_same_model_gives_the_same_bytes() {
    let [first, second] = [(); 2].map(|()| {
        let job = Job::new(&lookup());
        job.compile(&Options::new()).unwrap();
        fs::read(&job.library).unwrap()
    });
    assert!(first == second);
}

#[test]
fn a_failed_compile_leaves_the_folder_as_it_was() {
    let job = Job::new(&lookup().node("Frobnicate", "y", "z", []).output("z"));
    fs::write(&job.library, "earlier").unwrap();
    assert!(job.compile(&Options::new()).unwrap_err().contains("Frobnicate"));
    assert_eq!(fs::read(&job.library).unwrap(), b"earlier");
    assert_eq!(fs::read_dir(job.folder.path()).unwrap().count(), 2);
}

#[test]
fn the_model_is_never_overwritten() {
    let job = Job::new(&lookup());
    std::os::unix::fs::symlink(&job.model, &job.library).unwrap();
    assert!(job.compile(&Options::new()).unwrap_err().contains("would overwrite"));
    assert_eq!(fs::read(&job.model).unwrap(), lookup().to_bytes());
}

#[test]
fn steps_are_reported_and_stages_are_printed() {
    let (job, steps) = (Job::new(&lookup()), Mutex::new(Vec::new()));
    let record = |step: &str| steps.lock().unwrap().push(step.to_owned());
    wootz::compile_with_progress(&job.model, &job.library, &Options::new(), record).unwrap();
    assert_eq!(steps.into_inner().unwrap()[..3], ["reading the model", "rewriting the graph", "generating kernels"]);
    assert!(wootz::emit(&job.model, Stage::Graph, &Options::new()).unwrap().contains("f32[count, 2]"));
}
