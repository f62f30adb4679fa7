//! `WootzModel`: a library in this process or in workers, with its signature in a form that C can point into.

use super::{Extensible, Place, Result, create, free, os_string, produce, refuse, required};
use std::{ffi::c_char, num::NonZeroUsize, ptr, sync::Arc, time::Duration};
use wootz_abi::DLDataType;
use wootz_runtime::{Descriptor, Dimension, Driver, DriverOptions, Execution, Library, Status, TensorInfo};

type NewModel<'a> = Place<'a, Option<Box<Model>>>;

pub struct Model {
    source: Source,
    target: Text,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
}

enum Source {
    Library(Arc<Library>),
    Driver(Driver),
}

impl Source {
    fn descriptor(&self) -> &Descriptor {
        match self {
            Self::Library(library) => library.descriptor(),
            Self::Driver(driver) => driver.descriptor(),
        }
    }

    fn execution(&self) -> Execution<'static> {
        match self {
            Self::Library(library) => Execution::new(Arc::clone(library)),
            Self::Driver(driver) => driver.execution(),
        }
    }
}

impl Model {
    fn new(source: Source) -> Self {
        // The execution decides which inputs are listed, and so their indices.
        let (descriptor, execution) = (source.descriptor(), source.execution());
        let listed: Vec<_> = execution.inputs().collect();
        let operand = |info| Operand::new(info, descriptor, &listed);
        let (inputs, outputs) = (execution.inputs().map(operand).collect(), execution.outputs().map(operand).collect());
        Self { target: Text::new(&descriptor.target), inputs, outputs, source }
    }

    pub fn execution(&self) -> Execution<'static> {
        self.source.execution()
    }
}

/// UTF-8 with a NUL after it. A model's names may hold one too, which a `CString` cannot.
struct Text(String);

impl Text {
    fn new(text: &str) -> Self {
        Self(format!("{text}\0"))
    }
}

/// What a `WootzOperand` points to.
struct Operand {
    name: Text,
    dtype: DLDataType,
    flags: u32,
    shape: Vec<i64>,
    _dimension_texts: Vec<Option<Text>>,
    dimension_names: Vec<*const u8>,
    aliases: Vec<u64>,
}

/// `WootzOperand`.
#[repr(C)]
struct RawOperand {
    name: *const u8,
    name_length: usize,
    dtype: DLDataType,
    flags: u32,
    rank: usize,
    shape: *const i64,
    dimension_names: *const *const u8,
    alias_count: usize,
    aliases: *const u64,
}

impl Operand {
    fn new(info: &TensorInfo, descriptor: &Descriptor, inputs: &[&TensorInfo]) -> Self {
        let split = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => (*size as i64, None),
            Dimension::Symbol(symbol) => (-1, Some(Text::new(&descriptor.symbols[*symbol]))),
            Dimension::Computed(text) => (-1, Some(Text::new(text))),
        };
        let (shape, texts): (_, Vec<_>) = info.shape.iter().map(split).unzip();
        let position = |&index: &usize| inputs.iter().position(|input| input.name == descriptor.inputs[index].name);
        Self {
            name: Text::new(&info.name),
            dtype: info.dtype.into(),
            flags: u32::from(info.optional) | u32::from(info.default.is_some()) << 1 | u32::from(info.opaque) << 2,
            shape,
            dimension_names: texts.iter().map(|text| text.as_ref().map_or(ptr::null(), |it| it.0.as_ptr())).collect(),
            _dimension_texts: texts,
            aliases: info.aliases.iter().filter_map(position).map(|index| index as u64).collect(),
        }
    }

    fn at(list: &[Self], index: usize, noun: &str) -> Result<RawOperand> {
        let operand = list.get(index).ok_or_else(|| {
            refuse(Status::UNKNOWN_ARGUMENT, format_args!("there is no {noun} {index}: the model has {}", list.len()))
        })?;
        Ok(RawOperand {
            name: operand.name.0.as_ptr(),
            name_length: operand.name.0.len() - 1,
            dtype: operand.dtype,
            flags: operand.flags,
            rank: operand.shape.len(),
            shape: operand.shape.as_ptr(),
            dimension_names: operand.dimension_names.as_ptr(),
            alias_count: operand.aliases.len(),
            aliases: operand.aliases.as_ptr(),
        })
    }
}

/// `WootzModelInfo`.
#[repr(C)]
struct Info {
    input_count: usize,
    output_count: usize,
    target: *const u8,
    strict_math: u64,
}

/// `WootzDriverOptions`.
#[repr(C)]
struct Options {
    program: *const c_char,
    arguments: *const *const c_char,
    argument_count: usize,
    workers: Option<NonZeroUsize>,
    grace_ns: u64,
    start_timeout_ns: u64,
}

impl Options {
    /// # Safety
    /// The pointers keep the header's promises.
    unsafe fn convert(&self) -> Result<DriverOptions> {
        let argument = |index| {
            let list = required((!self.arguments.is_null()).then_some(self.arguments), "the list of arguments")?;
            // SAFETY: the caller's promise.
            unsafe { os_string(*list.add(index), "an argument of the worker") }
        };
        let arguments = (0..self.argument_count).map(argument).collect::<Result<Vec<_>>>()?;
        let mut options = DriverOptions::new().arguments(arguments);
        if !self.program.is_null() {
            // SAFETY: the caller's promise.
            options = options.program(unsafe { os_string(self.program, "the program") }?);
        }
        if let Some(workers) = self.workers {
            options = options.workers(workers);
        }
        if self.grace_ns != 0 {
            options = options.grace(Duration::from_nanos(self.grace_ns));
        }
        if self.start_timeout_ns != 0 {
            options = options.start_timeout(Duration::from_nanos(self.start_timeout_ns));
        }
        Ok(options)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_model_load(path: *const c_char, model: NewModel<'_>) -> Status {
    create(model, || {
        // SAFETY: the header's promise.
        let library = Library::load(unsafe { os_string(path, "the path") }?)?;
        Ok(Model::new(Source::Library(Arc::new(library))))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_model_load_in_worker(
    path: *const c_char,
    options: *const Extensible<Options>,
    model: NewModel<'_>,
) -> Status {
    // SAFETY: the header's promise.
    create(model, || unsafe {
        let options = match options.is_null() {
            true => DriverOptions::new(),
            false => Extensible::read(options, "the WootzDriverOptions")?.convert()?,
        };
        Ok(Model::new(Source::Driver(Driver::load(os_string(path, "the path")?, &options)?)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_model_free(model: Option<Box<Model>>) {
    free(model);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_model_info(model: Option<&Model>, info: *mut Extensible<Info>) -> Status {
    let describe = |model: &Model| Info {
        input_count: model.inputs.len(),
        output_count: model.outputs.len(),
        target: model.target.0.as_ptr(),
        strict_math: model.source.descriptor().strict_math.into(),
    };
    // SAFETY: the header's promise.
    unsafe { Extensible::fill(info, "the WootzModelInfo", || required(model, "the model").map(describe)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_model_input(
    model: Option<&Model>,
    index: usize,
    out: *mut Extensible<RawOperand>,
) -> Status {
    let find = || Operand::at(&required(model, "the model")?.inputs, index, "input");
    // SAFETY: the header's promise.
    unsafe { Extensible::fill(out, "the WootzOperand", find) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_model_output(
    model: Option<&Model>,
    index: usize,
    out: *mut Extensible<RawOperand>,
) -> Status {
    let find = || Operand::at(&required(model, "the model")?.outputs, index, "output");
    // SAFETY: the header's promise.
    unsafe { Extensible::fill(out, "the WootzOperand", find) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wootz_model_worker_ids(
    model: Option<&Model>,
    ids: *mut u32,
    capacity: usize,
    count: Place<'_, usize>,
) -> Status {
    produce(count, || {
        let Source::Driver(driver) = &required(model, "the model")?.source else { return Ok(0) };
        let alive = driver.worker_ids();
        if capacity != 0 {
            let ids = required(ptr::NonNull::new(ids), "the place for the ids")?;
            // SAFETY: the header's promise.
            unsafe { ids.as_ptr().copy_from(alive.as_ptr(), alive.len().min(capacity)) };
        }
        Ok(alive.len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn wootz_worker_main() -> ! {
    super::report(|| wootz_runtime::worker_main());
    // Only a panic comes here. Its message has been printed, and the driver reports the exit.
    std::process::exit(1)
}
