//! A loaded model.
//!
//! A run of a small model takes about a microsecond, so [`Model::execute`] keeps its lists on the stack and runs no
//! Python code. A model is immutable, so any number of threads may run it at once.

use std::{
    fs::File,
    io::Write,
    mem::MaybeUninit,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    ptr,
    sync::Arc,
};

use memmap2::Mmap;
use pyo3::{
    exceptions::{PyOSError, PyTypeError, PyValueError},
    prelude::*,
    types::{PyDict, PyList, PyMapping, PyString},
};
use smallvec::SmallVec;
use wootz::{Library, output::Destination};
use wootz_abi::{Arguments, Binding, Context, DLTensor, MAX_THREADS, Output};

use crate::{arrays, borrowed::Borrowed, errors, library::Weights, omitted, outputs::Allocator, signature::TensorInfo};

/// A compiled model. Any number of threads may run it at once.
#[pyclass(frozen, module = "wootz")]
pub struct Model {
    pub library: Arc<Library>,
    /// The library's file, which may since have been deleted or replaced.
    file: Mmap,
    /// The files that it was compiled from, which `save` never replaces.
    sources: Vec<PathBuf>,
    input_names: Vec<Py<PyString>>,
    output_names: Vec<Py<PyString>>,
    /// The position of each output, by name.
    output_positions: Py<PyDict>,
    output_rank_sum: usize,
    requires_every_input: bool,
}

/// Loads the library at `path`.
#[pyfunction]
pub fn load(py: Python<'_>, path: PathBuf, threads: Option<i64>, sources: Vec<PathBuf>) -> PyResult<Model> {
    let threads = threads.map(check_threads).transpose()?;
    errors::require_file(py, &path)?;
    let (mut library, file) = py.detach(|| open(&path))?;
    library.set_threads(threads);
    let descriptor = library.descriptor();
    let names = |tensors: &[wootz::TensorInfo]| -> Vec<_> {
        tensors.iter().map(|info| PyString::intern(py, &info.name).unbind()).collect()
    };
    let (input_names, output_names) = (names(&descriptor.inputs), names(&descriptor.outputs));
    let positions = PyDict::new(py);
    output_names.iter().enumerate().try_for_each(|(position, name)| positions.set_item(name, position))?;
    let output_rank_sum = descriptor.outputs.iter().map(|info| info.shape.len()).sum();
    let requires_every_input = descriptor.inputs.iter().all(omitted::is_required);
    let output_positions = positions.unbind();
    Ok(Model {
        library: Arc::new(library),
        file,
        sources,
        input_names,
        output_names,
        output_positions,
        output_rank_sum,
        requires_every_input,
    })
}

fn open(path: &Path) -> PyResult<(Library, Mmap)> {
    let library = Library::load(path).map_err(errors::from_runtime)?;
    // SAFETY: the loader has mapped the same file, so it must not be changed in any case.
    Ok((library, unsafe { Mmap::map(&File::open(path)?) }?))
}

pub fn check_threads(threads: i64) -> PyResult<NonZeroUsize> {
    let count = usize::try_from(threads).ok().filter(|&count| count <= MAX_THREADS).and_then(NonZeroUsize::new);
    count.ok_or_else(|| {
        PyValueError::new_err(format!("threads: expected 1 to {MAX_THREADS} or None, but got {threads}"))
    })
}

#[pymethods]
impl Model {
    /// Runs the model on its inputs, by name. Returns new numpy arrays, by output name.
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let arrays = PyDict::new(inputs.py());
        self.execute(inputs, |_| true, |position, array| arrays.set_item(&self.output_names[position], array))?;
        Ok(arrays)
    }

    /// Runs the model, and returns the outputs in `names`, or all of them if there are none.
    fn _run_for<'py>(
        &self,
        names: Option<Vec<Bound<'py, PyAny>>>,
        inputs: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, names) = (inputs.py(), names.unwrap_or_default());
        if names.is_empty() {
            let arrays = PyList::empty(py);
            self.execute(inputs, |_| true, |_, array| arrays.append(array))?;
            return Ok(arrays);
        }
        let positions = names.iter().map(|name| self.output_position(name)).collect::<PyResult<Vec<_>>>()?;
        let mut is_wanted = vec![false; self.output_names.len()];
        positions.iter().for_each(|&position| is_wanted[position] = true);
        let mut arrays = vec![None; is_wanted.len()];
        let keep = |position: usize, array| {
            arrays[position] = Some(array);
            Ok(())
        };
        self.execute(inputs, |position| is_wanted[position], keep)?;
        PyList::new(py, positions.iter().map(|&position| arrays[position].as_ref()))
    }

    /// Writes the library to `path`, in one step.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        if path.extension().is_some_and(|extension| extension == "a" || extension == "o") {
            return Err(errors::new(
                "a loaded model is a shared library: write an object or an archive with wootz.export",
            ));
        }
        py.detach(|| Destination::new(&path, &self.sources)?.replace(|file| file.write_all(&self.file)))
            .map_err(|error| PyOSError::new_err(error.to_string()))
    }

    /// Writes the library into the file that `path` leads to, which may have no name.
    fn _write_to(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| std::fs::write(path, &self.file))?)
    }

    /// The inputs, in the model's order.
    #[getter]
    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<TensorInfo>> {
        TensorInfo::list(py, self.library.descriptor(), &self.library.descriptor().inputs)
    }

    /// The outputs, in the model's order.
    #[getter]
    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<TensorInfo>> {
        TensorInfo::list(py, self.library.descriptor(), &self.library.descriptor().outputs)
    }

    /// The linked weights.
    #[getter]
    fn weights(&self) -> Weights {
        Weights(self.library.weights().clone())
    }

    /// The CPU that the model was compiled for.
    #[getter]
    fn target(&self) -> &str {
        &self.library.descriptor().target
    }

    fn __repr__(&self) -> String {
        let descriptor = self.library.descriptor();
        format!("<wootz.Model {} -> {}>", listed(&descriptor.inputs), listed(&descriptor.outputs))
    }
}

/// What a run needs while the GIL is released.
struct Call<'a>(Context, &'a mut Arguments);

// SAFETY: it never leaves its thread. `detach` asks for `Send` to keep Python objects out, and it holds none.
unsafe impl Send for Call<'_> {}

impl Model {
    #[inline]
    fn execute<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        is_wanted: impl Fn(usize) -> bool,
        mut deliver: impl FnMut(usize, Bound<'py, PyAny>) -> PyResult<()>,
    ) -> PyResult<()> {
        let (py, infos) = (inputs.py(), &self.library.descriptor().outputs);
        let mut borrowed = SmallVec::new();
        match inputs.cast_exact::<PyDict>() {
            Ok(inputs) if self.requires_every_input => self.borrow_inputs(inputs, &mut borrowed)?,
            _ => self.borrow_inputs(&self.complete(inputs)?, &mut borrowed)?,
        }
        let mut tensors = SmallVec::<[DLTensor; 4]>::new();
        borrowed.iter().for_each(|input| tensors.push(input.tensor()));

        let mut shapes = SmallVec::<[i64; 16]>::new();
        shapes.reserve(self.output_rank_sum);
        let (mut outputs, mut shape) = (SmallVec::<[Output; 4]>::new(), shapes.as_mut_ptr());
        for (position, info) in infos.iter().enumerate() {
            let tensor = DLTensor::contiguous(ptr::null_mut(), info.dtype, info.shape.len() as i32, shape);
            outputs.push(Output::new(if is_wanted(position) { Binding::ALLOCATE } else { Binding::OMIT }, tensor));
            shape = shape.wrapping_add(info.shape.len());
        }

        let mut stack = MaybeUninit::uninit();
        let mut allocator = Allocator::new(&mut stack);
        let context =
            Context { user: (&raw mut allocator).cast(), allocate: Some(Allocator::allocate), ..Context::default() };
        let mut arguments = Arguments::new(&tensors, &mut outputs);
        let call = &mut Call(context, &mut arguments);
        // SAFETY: `borrowed` keeps the inputs alive, and each output has room for its shape.
        py.detach(move || unsafe { self.library.run_raw(call.0, call.1) }).map_err(errors::from_runtime)?;

        for (position, (output, info)) in outputs.iter().zip(infos).enumerate() {
            if output.binding == Binding::ALLOCATE {
                // SAFETY: the run succeeded.
                deliver(position, unsafe { allocator.take(position, output, arrays::descr(py, info.dtype)?) }?)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn borrow_inputs<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        borrowed: &mut SmallVec<[Borrowed<'py>; 4]>,
    ) -> PyResult<()> {
        if inputs.len() != self.input_names.len() {
            return Err(self.wrong_names(inputs));
        }
        for (name, info) in self.input_names.iter().zip(&self.library.descriptor().inputs) {
            let Some(value) = inputs.get_item(name)? else { return Err(self.wrong_names(inputs)) };
            let place = |error| errors::located(inputs.py(), error, format_args!("input {:?}", info.name));
            borrowed.push(Borrowed::for_reading(value).map_err(place)?);
        }
        Ok(())
    }

    /// A dict with every input, from any mapping of those that the caller has to give.
    fn complete<'py>(&self, inputs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let Ok(mapping) = inputs.cast::<PyMapping>() else {
            let (names, class) = (listed(&self.library.descriptor().inputs), inputs.get_type().name()?);
            return Err(PyTypeError::new_err(format!("expected a dict with the inputs {names}, but got {class}")));
        };
        let dict = PyDict::new(inputs.py());
        dict.update(mapping)?;
        let infos = &self.library.descriptor().inputs;
        let completed = omitted::complete(&self.library, &dict)?;
        let is_sound = |info: &wootz::TensorInfo| match info.presence {
            true => dict.contains(&info.name).is_ok_and(|is_given| !is_given),
            false => completed.contains(&info.name).is_ok_and(|has_value| has_value),
        };
        match completed.len() == infos.len() && infos.iter().all(is_sound) {
            true => Ok(completed),
            false => Err(self.wrong_names(&dict)),
        }
    }

    #[cold]
    fn wrong_names(&self, inputs: &Bound<'_, PyDict>) -> PyErr {
        let given = inputs.keys().iter().map(|name| format!("{:?}", name.to_string())).collect::<Vec<_>>().join(", ");
        PyValueError::new_err(format!(
            "expected the inputs {}, but got [{given}]",
            listed(&self.library.descriptor().inputs)
        ))
    }

    fn output_position(&self, name: &Bound<'_, PyAny>) -> PyResult<usize> {
        let Some(position) = self.output_positions.bind(name.py()).get_item(name)? else {
            let (name, known) = (name.to_string(), listed(&self.library.descriptor().outputs));
            return Err(PyValueError::new_err(format!("the model has no output named {name:?}; it has {known}")));
        };
        position.extract()
    }
}

fn listed(tensors: &[wootz::TensorInfo]) -> String {
    format!("{:?}", tensors.iter().filter(|info| !info.presence).map(|info| &info.name).collect::<Vec<_>>())
}
