//! Every stage of the compiler, in order. The same model and options give the same bytes.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use wootz_ffi::{Function, Module};
use wootz_graph::Graph;
use wootz_kernel::Scheduled;
use wootz_llvm::{Packaging, folder_of};
use wootz_onnx::ModelFile;

use crate::{Error, Options, embed::Product, output::Temporary};

/// That of a program's main thread.
const STACK_BYTES: usize = 8 << 20;

/// A form that a model takes on its way to a library. The texts are for people, and may change.
///
/// It parses from `graph`, `kernels`, `llvm` or `asm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The graph of primitives, after rewriting.
    Graph,
    /// The fused loops.
    Kernels,
    /// LLVM IR, before LLVM optimises it.
    Llvm,
    /// The target's assembly.
    Assembly,
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "graph" => Ok(Stage::Graph),
            "kernels" => Ok(Stage::Kernels),
            "llvm" => Ok(Stage::Llvm),
            "asm" => Ok(Stage::Assembly),
            _ => Err(Error::new(format_args!("unknown stage {name:?}; choose graph, kernels, llvm or asm"))),
        }
    }
}

/// Compiles the ONNX file `model` into `output`: a static library if that ends in `.a`, an object if it ends in `.o`,
/// and otherwise a shared library.
///
/// The first two get a C header beside them, with the extension `.h`, and so does the third if it has a
/// [name](Options::name).
///
/// `output` is replaced in one step, so a failure leaves an earlier file as it was.
pub fn compile(model: impl AsRef<Path>, output: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    compile_with_progress(model, output, options, |_| {})
}

/// As [`compile`], and describes each step to `progress` as it starts, from any thread.
pub fn compile_with_progress(
    model: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
    progress: impl Fn(&str) + Sync,
) -> Result<(), Error> {
    OpenModel::open(model.as_ref())?.compile(output.as_ref(), options, &progress)
}

/// Compiles the ONNX file `model` as far as `stage`, and returns that as text.
pub fn emit(model: impl AsRef<Path>, stage: Stage, options: &Options) -> Result<String, Error> {
    OpenModel::open(model.as_ref())?.emit(stage, options)
}

/// A model's file, decoded once for all that a job asks of it.
#[doc(hidden)] // Shared with the command line; not a stable interface.
pub struct OpenModel {
    path: PathBuf,
    pub file: ModelFile,
}

impl OpenModel {
    pub fn open(path: &Path) -> Result<OpenModel, Error> {
        #[cfg(feature = "hub")]
        let path = &wootz_hub::resolve(path, &mut || false).map_err(Error::new)?;
        #[cfg(not(feature = "hub"))]
        if path.as_os_str().as_encoded_bytes().starts_with(b"hf:") {
            return Err(Error::new(format_args!("{} needs the Cargo feature \"hub\"", path.display())));
        }
        Ok(OpenModel { path: path.into(), file: ModelFile::open(path).map_err(Error::new)? })
    }

    /// The model's file, and those that hold its external data.
    pub fn sources(&self) -> Vec<PathBuf> {
        let external = self.file.external_files().into_iter().map(|file| folder_of(&self.path).join(file));
        external.chain([self.path.clone()]).collect()
    }

    /// See [`compile_with_progress`].
    pub fn compile(&self, output: &Path, options: &Options, progress: &(dyn Fn(&str) + Sync)) -> Result<(), Error> {
        let product = Product::new(output, &self.sources(), options)?;
        progress("reading the model");
        pipeline(self.import(options)?, options, Goal::Library(product), progress).map(drop)
    }

    /// As `compile`, into a shared library with no name.
    pub fn compile_to_load(&self, options: &Options, progress: &(dyn Fn(&str) + Sync)) -> Result<Temporary, Error> {
        let library = Temporary::new()?;
        progress("reading the model");
        pipeline(self.import(options)?, options, Goal::Temporary(&library), progress)?;
        Ok(library)
    }

    /// As `compile_to_load`, but the library reports each launch to [`wootz_kernel::PROFILE_HOOK`]. Also returns the
    /// launches.
    pub fn compile_with_probes(
        &self,
        options: &Options,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<(Temporary, Vec<Scheduled>), Error> {
        let (library, mut schedule) = (Temporary::new()?, Vec::new());
        progress("reading the model");
        pipeline(self.import(options)?, options, Goal::Probed(&library, &mut schedule), progress)?;
        Ok((library, schedule))
    }

    /// See [`emit`].
    pub fn emit(&self, stage: Stage, options: &Options) -> Result<String, Error> {
        pipeline(self.import(options)?, options, Goal::Text(stage), &|_| {})
    }

    /// The graph that a library must agree with: as imported, or else as it is once its precision is lowered.
    pub fn reference(&self, options: &Options) -> Result<Graph, Error> {
        let graph = self.import(options)?;
        if options.precision().is_some() { rewrite(graph, options, &|_| {}).map_err(Error::new) } else { Ok(graph) }
    }

    pub(crate) fn import(&self, options: &Options) -> Result<Graph, Error> {
        // A misspelt target is refused before the weights are read.
        options.resolve_target()?;
        self.file.import(&options.for_import()?).map_err(Error::new)
    }
}

/// Compiles `graph` and loads it.
pub(crate) fn function(graph: Graph, options: &Options) -> wootz_ffi::Result<Function> {
    let library = Temporary::new().map_err(|why| wootz_ffi::Error::new("OSError", why))?;
    pipeline(graph, options, Goal::Temporary(&library), &|_| {})?;
    Module::load(library.path())?.function("main")
}

pub(crate) enum Goal<'a> {
    Text(Stage),
    Library(Product),
    /// A shared library to load at once.
    Temporary(&'a Temporary),
    /// A library for profiling, and a place for the list of its launches.
    Probed(&'a Temporary, &'a mut Vec<Scheduled>),
}

fn rewrite(graph: Graph, options: &Options, progress: &dyn Fn(&str)) -> wootz_graph::Result<Graph> {
    progress("rewriting the graph");
    let optimize = if options.for_kernels().small { wootz_graph::optimize_for_size } else { wootz_graph::optimize };
    let graph = optimize(graph)?;
    let Some(precision) = options.precision() else { return Ok(graph) };
    progress("rounding the weights");
    // Folding must not widen again what has just been made small.
    wootz_graph::optimize_for_size(wootz_graph::lower_precision(graph, precision)?)
}

/// Returns the text that `goal` asks for, which for a library is none.
pub(crate) fn pipeline(
    graph: Graph,
    options: &Options,
    goal: Goal,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<String, Error> {
    // Rayon's global pool would stay in the host for good, and a forked child would wait for its threads for ever.
    let threads = rayon::ThreadPoolBuilder::new().thread_name(|_| "wootz-compile".into()).stack_size(STACK_BYTES);
    let run = |pool: &rayon::ThreadPool| pool.install(|| stages(graph, options, goal, progress));
    let outcome = threads.build_scoped(rayon::ThreadBuilder::run, run);
    outcome.map_err(|why| Error::new(format_args!("cannot start the compiler's threads: {why}")))?
}

fn stages(graph: Graph, options: &Options, goal: Goal, progress: &(dyn Fn(&str) + Sync)) -> Result<String, Error> {
    let targets = options.resolve_target()?;
    // Text and profiles are of one version of the code.
    let targets = if matches!(goal, Goal::Library(_) | Goal::Temporary(_)) { targets } else { targets.best().into() };

    let graph = rewrite(graph, options, progress).map_err(Error::new)?;
    if matches!(goal, Goal::Text(Stage::Graph)) {
        return Ok(graph.to_string());
    }

    progress("generating kernels");
    let choices = wootz_kernel::Options { profile: matches!(goal, Goal::Probed(..)), ..options.for_kernels() };
    let program = wootz_kernel::lower_for_all(&graph, &targets, &choices).map_err(Error::new)?;
    let program = wootz_kernel::Program { flags: options.flags(), ..program };

    let link = |library: &Temporary| {
        wootz_llvm::build(&program, Packaging::default(), &library.draft, progress).map_err(Error::new)
    };
    match goal {
        Goal::Text(Stage::Llvm) => Ok(wootz_llvm::llvm_text(&program)),
        Goal::Text(Stage::Assembly) => wootz_llvm::assembly_text(&program).map_err(Error::new),
        Goal::Text(_) => Ok(program.to_string()),
        Goal::Library(product) => product.write(&graph, &program, progress).map(|()| String::new()),
        Goal::Temporary(library) => link(library).map(|()| String::new()),
        Goal::Probed(library, schedule) => {
            link(library)?;
            *schedule = program.schedule;
            Ok(String::new())
        }
    }
}
