//! Tells a model from a library by its content, and makes either ready to run.

use std::{
    fs::{self, File},
    io::{self, Read},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use wootz::{Library, OpenModel, Options};

use crate::{
    arguments::{Build, Call, Sizes},
    compile,
    terminal::with_progress,
};

/// The path of `subject`, after downloading it if it is on Hugging Face.
pub fn local(subject: &Path) -> Result<PathBuf> {
    Ok(wootz_hub::resolve(subject, &mut || false)?)
}

pub fn is_library(path: &Path) -> Result<bool> {
    let start = || {
        // Checked first, since opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut start = Vec::new();
        File::open(path)?.take(4).read_to_end(&mut start)?;
        Ok(start)
    };
    let start = start().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(start == b"\x7fELF" || start == b"!<ar")
}

pub struct Loaded {
    pub library: Library,
    pub threads: NonZeroUsize,
    /// `None` when a library was given.
    pub compile_time: Option<Duration>,
    pub load_time: Duration,
}

/// Loads a library, or compiles a model into a temporary one.
pub fn load(call: &Call) -> Result<Loaded> {
    let Call { subject, build, .. } = call;
    if is_library(subject)? {
        refuse_options(subject, build)?;
        return open(subject, call.threads, None);
    }
    let model = OpenModel::open(subject)?;
    compile_and_load(&model, &compile::options(&model, build)?, call.threads)
}

/// Refuses the options of `build`, other than sizes, since `library` is compiled already.
pub fn refuse_options(library: &Path, build: &Build) -> Result<()> {
    let Some(option) = build.needs_a_model() else { return Ok(()) };
    bail!("{} is already compiled, so {option} cannot apply", library.display())
}

/// Refuses `--dim` and `--shape` if `subject` is a library.
pub fn refuse_sizes(subject: &Path, sizes: &Sizes) -> Result<()> {
    ensure!(
        sizes.is_empty() || !is_library(subject)?,
        "{} is already compiled, so --dim and --shape cannot apply",
        subject.display()
    );
    Ok(())
}

pub fn compile_and_load(model: &OpenModel, options: &Options, threads: usize) -> Result<Loaded> {
    options.require_own_architecture()?;
    let start = Instant::now();
    let library = with_progress(|progress| model.compile_to_load(options, progress))?;
    open(library.path(), threads, Some(start.elapsed()))
}

pub fn open(path: &Path, threads: usize, compile_time: Option<Duration>) -> Result<Loaded> {
    let threads =
        NonZeroUsize::new(threads).map_or_else(thread::available_parallelism, Ok).context("cannot count the cores")?;
    let start = Instant::now();
    let mut library = Library::load(path)?;
    library.set_threads(Some(threads));
    Ok(Loaded { library, threads, compile_time, load_time: start.elapsed() })
}
