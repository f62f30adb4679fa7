//! The two test models, and raw access to them.

use std::{
    ffi::{CStr, c_char},
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
    ptr,
};
use tempfile::TempDir;
use wootz_abi::{
    Arguments, Binding, Context, DLTensor, DType, Output, PackedFunction, RunFunction, Status, Value,
    descriptor::{Descriptor, Dimension, FORMAT_VERSION, FailureKind, Message, TensorInfo, WeightInfo},
};
use wootz_llvm::{Cpu, Error, LibraryParts, Version, link_library};

pub const BASELINE: Cpu<'_> = Cpu::baseline(wootz_llvm::Architecture::X86_64);

/// The parts of a library, owned.
pub struct Model {
    pub modules: Vec<String>,
    pub descriptor: Descriptor,
    pub weights: Vec<Vec<u8>>,
}

fn info(name: &str, dtype: DType, shape: &[Dimension]) -> TensorInfo {
    TensorInfo::new(name, dtype, shape.into())
}

impl Model {
    /// `scale.ll`, with the two given factors.
    pub fn scale(factors: [f32; 2]) -> Self {
        let rows = [Dimension::Symbol(0), Dimension::Fixed(3)];
        let pieces = ["input \"ids\": index ", " is not below ", ""].map(String::from).into();
        let mut descriptor = Descriptor::default();
        descriptor.format_version = FORMAT_VERSION;
        descriptor.target = "x86-64".into();
        descriptor.symbols = vec!["n".into()];
        descriptor.inputs = vec![info("x", DType::F32, &rows), info("ids", DType::I64, &rows[..1])];
        descriptor.outputs =
            vec![info("y", DType::F32, &rows), info("twice", DType::I64, &[Dimension::Computed("2*n".into())])];
        descriptor.messages = vec![Message { kind: FailureKind::IndexError, pieces }];
        let mut model = Self { modules: vec![include_str!("scale.ll").into()], descriptor, weights: Vec::new() };
        model.add_weight(DType::F32, 0, factors.map(f32::to_ne_bytes).concat());
        model
    }

    /// `probe.ll`.
    pub fn probe() -> Self {
        let mut descriptor = Descriptor::default();
        descriptor.inputs = vec![info("plan", DType::I64, &[Dimension::Fixed(6)])];
        descriptor.outputs = vec![info("report", DType::I64, &[Dimension::Fixed(4)])];
        Self { modules: vec![include_str!("probe.ll").into()], descriptor, weights: Vec::new() }
    }

    pub fn add_weight(&mut self, dtype: DType, offset: u64, bytes: Vec<u8>) {
        let (name, length) = (format!("w{}", self.weights.len()), bytes.len() as u64);
        let shape = vec![length / dtype.size() as u64];
        self.descriptor.weights.push(WeightInfo::new(name, dtype, shape, offset, length));
        self.weights.push(bytes);
    }

    pub fn link_with(
        &self,
        path: &Path,
        write_weight: &dyn Fn(usize, &mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        let versions = &[Version { cpu: BASELINE, modules: self.modules.clone(), entry: "wootz_graph".into() }];
        let descriptor = self.descriptor.clone();
        link_library(LibraryParts { versions, passes: "sroa", descriptor, write_weight }, path, &|_| {})
    }

    pub fn link_to(&self, path: &Path) -> Result<(), Error> {
        self.link_with(path, &|index, sink| sink.write_all(&self.weights[index]))
    }

    pub fn link(&self) -> (TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.so");
        self.link_to(&path).unwrap();
        (folder, path)
    }

    pub fn load(&self) -> Loaded {
        let (_folder, path) = self.link();
        // SAFETY: the library was just linked, and exports these functions with these types.
        unsafe {
            let library = libloading::Library::new(&path).unwrap();
            Loaded {
                main: *library.get("__tvm_ffi_main").unwrap(),
                run: *library.get("wootz_run").unwrap(),
                last_error: *library.get("wootz_last_error").unwrap(),
                _library: library,
            }
        }
    }
}

/// A library's exports. Tests keep the memory behind the tensors that they pass alive.
pub struct Loaded {
    pub main: PackedFunction,
    pub run: RunFunction,
    last_error: extern "C" fn() -> *const c_char,
    _library: libloading::Library,
}

/// What to make the probe do.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub items: i64,
    pub cycles: i64,
    pub workspace_bytes: i64,
    pub scratch_bytes: i64,
}

impl Plan {
    pub fn parallel(items: i64) -> Self {
        Self { items, cycles: 1 << 40, workspace_bytes: 1000, scratch_bytes: 100 }
    }
}

#[derive(Debug, Default, PartialEq)]
#[repr(C)]
pub struct Report {
    pub threads: usize,
    pub workspace: usize,
    pub weights: usize,
    pub input: usize,
}

/// Gets a range and the scratch memory's address.
type Kernel<'a> = &'a (dyn Fn(Range<i64>, usize) + Sync);

impl Loaded {
    pub fn last_error(&self) -> String {
        // SAFETY: the function returns a C string.
        unsafe { CStr::from_ptr((self.last_error)()) }.to_str().unwrap().into()
    }

    pub fn call_values(&self, values: &[Value]) -> Result<Value, String> {
        let mut result = Value::default();
        // SAFETY: see the type's comment.
        match unsafe { (self.main)(ptr::null_mut(), values.as_ptr(), values.len() as i32, &mut result) } {
            0 => Ok(result),
            -1 if result.type_index == Value::NONE => Err(self.last_error()),
            status => panic!("status {status}, with {result:?}"),
        }
    }

    pub fn call(&self, tensors: &[DLTensor]) -> Result<Value, String> {
        self.call_values(
            &tensors.iter().map(|tensor| Value::from_pointer(Value::DLTENSOR_POINTER, tensor)).collect::<Vec<_>>(),
        )
    }

    pub fn run(&self, context: &Context, arguments: &mut Arguments) -> Status {
        // SAFETY: see the type's comment.
        unsafe { (self.run)(context, arguments) }
    }

    pub fn probe(&self, context: &Context, plan: Plan, kernel: Kernel<'_>) -> Result<Report, Status> {
        extern "C" fn forward(kernel: &Kernel<'_>, begin: i64, end: i64, scratch: usize) {
            kernel(begin..end, scratch);
        }
        let Plan { items, cycles, workspace_bytes, scratch_bytes } = plan;
        let mut plan =
            [forward as *const () as i64, &raw const kernel as i64, items, cycles, workspace_bytes, scratch_bytes];
        let mut report = Report::default();
        let mut outputs = [Output::new(Binding::EXACT, tensor(DType::I64, &raw mut report, &[4]))];
        match self.run(context, &mut Arguments::new(&[tensor(DType::I64, &raw mut plan, &[6])], &mut outputs)) {
            Status::OK => {
                assert_eq!(report.input, (&raw const plan).addr(), "a contiguous input is not copied");
                Ok(report)
            }
            status => Err(status),
        }
    }
}

pub fn tensor<T>(dtype: DType, data: *mut T, shape: &[i64]) -> DLTensor {
    DLTensor::contiguous(data.cast(), dtype, shape.len() as i32, shape.as_ptr().cast_mut())
}

pub fn strided(tensor: DLTensor, strides: &[i64], byte_offset: u64) -> DLTensor {
    DLTensor { strides: strides.as_ptr().cast_mut(), byte_offset, ..tensor }
}

/// The factors that most tests give to [`Model::scale`].
pub const FACTORS: [f32; 2] = [2.0, 10.0];

/// Arguments for [`Model::scale`], with two rows.
pub struct Rows {
    pub x: [f32; 6],
    pub ids: [i64; 2],
    pub y: [f32; 6],
    pub twice: [i64; 4],
}

impl Rows {
    pub const Y: [f32; 6] = [10.0, 20.0, 30.0, 8.0, 10.0, 12.0];
    pub const TWICE: [i64; 4] = [1, 0, 1, 0];

    pub fn new() -> Self {
        Self { x: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], ids: [1, 0], y: [-1.0; 6], twice: [-1; 4] }
    }

    pub fn tensors(&mut self) -> [DLTensor; 4] {
        [
            tensor(DType::F32, &raw mut self.x, &[2, 3]),
            tensor(DType::I64, &raw mut self.ids, &[2]),
            tensor(DType::F32, &raw mut self.y, &[2, 3]),
            tensor(DType::I64, &raw mut self.twice, &[4]),
        ]
    }
}
