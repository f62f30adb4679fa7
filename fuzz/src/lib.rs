//! What the fuzz targets share. A finding is a panic, a signal, a hang, or more memory than [`cap_memory`] allows.

pub mod mutation;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process,
    sync::LazyLock,
};

use rustix::process::{Resource, Rlimit, setrlimit};
use wootz::{DType, Library, Options};
use wootz_onnx::testing::{Model, f32s, int, to};

/// Makes an allocation fail that would take the process past `gigabytes`.
pub fn cap_memory(gigabytes: u64) {
    let limit = Some(gigabytes << 30);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).unwrap();
}

/// A folder of this process's own, so that a model's external data can name nothing else.
fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = env::temp_dir().join(format!("wootz-fuzz-{}", process::id()));
        fs::create_dir(&folder).unwrap();
        folder
    });
    &FOLDER
}

/// Saves `content` for a reader that takes a path.
pub fn file(name: &str, content: &[u8]) -> PathBuf {
    let path = folder().join(name);
    // Some file systems write a file out at once if it replaces another's content.
    let _ = fs::remove_file(&path);
    fs::write(&path, content).unwrap();
    path
}

/// A library with each kind of argument: dynamic and shared dimensions, several types, a default, an output that may
/// alias an input, one whose size depends on data, and indices that can fail the run. tools/fuzz/seeds.py calls it.
pub fn library() -> Library {
    let model = Model::new(17)
        .input("past", DType::F32, "2, length, 2")
        .input("new", DType::F32, "2, count, 2")
        .input("ids", DType::I64, "count")
        .input("flags", DType::Bool, "n")
        .input("gain", DType::F16, "")
        .weight("gain", &wootz_onnx::testing::tensor(DType::F16, &[], [2.0]))
        .weight("table", &f32s(&[3], &[1.0, 2.0, 3.0]))
        .node("Concat", "past, new", "present", [int("axis", 1)])
        .node("Gather", "table, ids", "picked", [])
        .node("Cast", "picked", "narrow", [to(DType::F16)])
        .node("Mul", "narrow, gain", "scaled", [])
        .node("NonZero", "flags", "places", [])
        .output("present, scaled, places");
    let library = folder().join("model.so");
    wootz::compile(file("model.onnx", &model.to_bytes()), &library, &Options::new().overridable("gain")).unwrap();
    Library::load(library).unwrap()
}
