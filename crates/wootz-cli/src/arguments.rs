//! The command line's grammar. What is rejected here ends with exit status 2.

use std::{
    num::{NonZeroUsize, ParseIntError},
    path::PathBuf,
};

use clap::{
    Args, Parser,
    builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser},
};

/// Compiles an ONNX model into one self-contained native library.
#[derive(Parser)]
#[command(name = "wootz", bin_name = "wootz", version)]
#[command(after_help = "A model is an ONNX file, or hf:OWNER/REPO/FILE to download one from Hugging Face.")]
pub enum Command {
    /// Compile a model into a shared library, a static one or an object
    Compile(Compile),
    /// Run a model or a library once, and summarise its outputs
    Run(Run),
    /// Time a model or a library
    Bench(Bench),
    /// Time each kernel of a model, beside this machine's limits
    Profile(crate::profile::Profile),
    /// Compare a compiled model with the interpreter, and report what --weights and --compute cost
    Check(Check),
    /// Describe a model or a library, and say what keeps a model from compiling
    Inspect(Inspect),
    /// List the CPUs that --target can name
    Targets,
    /// Turn a file of tensors into linked constants that can be looked up by name
    LinkParams(LinkParams),
    /// Serve models or libraries over HTTP, in the Open Inference Protocol
    Serve(crate::serve::Serve),
    /// Print a script that makes a shell complete these commands
    Completions(crate::completions::Completions),
}

impl Command {
    /// The argument that names a model, if the command takes exactly one.
    pub fn model(&mut self) -> Option<&mut PathBuf> {
        match self {
            Command::Compile(Compile { model, .. }) | Command::Inspect(Inspect { subject: model, .. }) => Some(model),
            Command::Run(Run { call, .. })
            | Command::Bench(Bench { call, .. })
            | Command::Profile(crate::profile::Profile { call, .. })
            | Command::Check(Check { call, .. }) => Some(&mut call.subject),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct Compile {
    /// An ONNX file
    pub model: PathBuf,
    /// Where to write the library, or the text of --emit
    #[arg(short, value_name = "OUT.{so,a,o}", required_unless_present = "emit")]
    pub output: Option<PathBuf>,
    /// Write one stage as text, in place of a library (to standard output, without -o)
    #[arg(long, value_name = "STAGE", value_parser = stages())]
    pub emit: Option<wootz::Stage>,
    /// Start the model's symbols with this, and write a C header beside the output [default for .a and .o: the file's name]
    #[arg(long, conflicts_with = "emit")]
    pub name: Option<String>,
    /// Make an object that needs no libc, threads or allocation
    #[arg(long, conflicts_with = "emit")]
    pub freestanding: bool,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
pub struct Run {
    /// Save the outputs, under their names
    #[arg(short, value_name = "OUTPUTS.npz")]
    pub output: Option<PathBuf>,
    /// Name the top classes, from a file with one name on each line
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// How many classes to name
    #[arg(long, value_name = "N", default_value = "5", requires = "labels")]
    pub top: NonZeroUsize,
    #[command(flatten)]
    pub call: Call,
}

#[derive(Args)]
#[command(after_help = "Without inputs, bench makes some up. --dim and --shape choose their sizes, for a library too.")]
pub struct Bench {
    #[command(flatten)]
    pub call: Call,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(after_help = "Without inputs, check makes some up. --dim and --shape choose their sizes.")]
#[command(mut_arg("subject", |model| model.index(1).value_name("MODEL").help("An ONNX file")))]
#[command(mut_arg("inputs", |inputs| inputs.index(2)))]
pub struct Check {
    #[command(flatten)]
    pub call: Call,
    /// How far floats may differ, relative to their size [default: 0.001; 0.02 with f16; 0.1 with bf16]
    #[arg(long, value_name = "T", value_parser = parse_tolerance)]
    pub tolerance: Option<f64>,
}

#[derive(Args)]
// Here `--weights` lists them, so the option of that name for compiling takes another.
#[command(mut_arg("weight_type", |option| option.long("weight-type")))]
pub struct Inspect {
    /// An ONNX file, or a library compiled from one
    #[arg(value_name = "MODEL|LIBRARY")]
    pub subject: PathBuf,
    /// List a library's weights
    #[arg(long)]
    pub weights: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
pub struct LinkParams {
    /// A .safetensors, .npz or TVM .params file
    pub file: PathBuf,
    /// Where to write a shared library, an object file or LLVM IR
    #[arg(short, value_name = "OUT.{so,o,ll}")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Call {
    /// An ONNX file, or a library compiled from one
    #[arg(value_name = "MODEL|LIBRARY")]
    pub subject: PathBuf,
    /// Inputs: .npz, .safetensors or .params by name, .npy, .pb, .jpg or .png by position, or any of them as NAME=FILE
    #[arg(value_name = "FILE|NAME=FILE")]
    pub inputs: Vec<PathBuf>,
    /// How many threads to run on; 0 means the usable cores
    #[arg(long, value_name = "N", env = "WOOTZ_NUM_THREADS", hide_env_values = true)]
    #[arg(default_value_t = 0, value_parser = parse_threads)]
    pub threads: usize,
    #[command(flatten)]
    pub images: crate::images::Images,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
#[command(next_help_heading = "Compiling a model")]
pub struct Build {
    #[command(flatten)]
    pub sizes: Sizes,
    /// Fix an input's value, and remove it from the signature
    #[arg(long = "const", value_name = "INPUT=FILE", value_parser = PathBufValueParser::new().try_map(require_name))]
    pub constants: Vec<PathBuf>,
    /// Keep an input that has an initializer in the signature, with that as its default
    #[arg(long, value_name = "INPUT")]
    pub overridable: Vec<String>,
    /// Make an inner tensor an output, after the model's own
    #[arg(long = "output", value_name = "NAME")]
    pub outputs: Vec<String>,
    /// native, x86-64 (code for all levels), x86-64-v3, aarch64, or another that `wootz targets` lists [default: native]
    #[arg(long, value_name = "CPU")]
    pub target: Option<String>,
    /// speed, or size to keep the weights at their original size [default: speed]
    #[arg(long, value_name = "GOAL")]
    pub optimize: Option<wootz::Optimize>,
    /// Keep subnormal numbers, and avoid algorithms that can spread an infinity
    #[arg(long)]
    pub strict_math: bool,
    /// f16, bf16, int8 or int4: round the f32 weights of products and embedding tables
    #[arg(long = "weights", value_name = "TYPE")]
    pub weight_type: Option<wootz::WeightType>,
    /// bf16 or int8: round the operands of products, where the CPU gains from it
    #[arg(long, value_name = "TYPE")]
    pub compute: Option<wootz::Compute>,
}

impl Build {
    /// An option that is given and that only a compilation can obey. Sizes do not count, since `bench` has a use for them.
    pub fn needs_a_model(&self) -> Option<&'static str> {
        let options = [
            ("--const", !self.constants.is_empty()),
            ("--overridable", !self.overridable.is_empty()),
            ("--output", !self.outputs.is_empty()),
            ("--target", self.target.is_some()),
            ("--optimize", self.optimize.is_some()),
            ("--strict-math", self.strict_math),
            ("--weights", self.weight_type.is_some()),
            ("--compute", self.compute.is_some()),
        ];
        options.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }
}

#[derive(Args, Default)]
pub struct Sizes {
    /// Pin a dynamic dimension
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
    /// Pin an input's whole shape
    #[arg(long = "shape", value_name = "INPUT=1x3x224x224", value_parser = parse_shape)]
    pub shapes: Vec<(String, Vec<usize>)>,
}

impl Sizes {
    pub fn is_empty(&self) -> bool {
        self.dims.is_empty() && self.shapes.is_empty()
    }
}

/// Lists the names, for help and for completion.
fn stages() -> impl TypedValueParser<Value = wootz::Stage> {
    PossibleValuesParser::new(["graph", "kernels", "llvm", "asm"]).try_map(|name| name.parse::<wootz::Stage>())
}

fn require_name(argument: PathBuf) -> Result<PathBuf, &'static str> {
    let is_named = argument.as_os_str().as_encoded_bytes().contains(&b'=');
    is_named.then_some(argument).ok_or("expected a name and a file, such as axes=axes.npy")
}

/// Reads an empty variable as a library does.
pub fn parse_threads(text: &str) -> Result<usize, ParseIntError> {
    if text.trim().is_empty() { Ok(0) } else { text.trim().parse().map(|count| wootz_runtime::MAX_THREADS.min(count)) }
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|tolerance| (0.0..f64::INFINITY).contains(tolerance)).ok_or("expected a number from 0 up")
}

fn parse_size(text: &str) -> Result<usize, String> {
    let size = text.parse::<i64>().ok().and_then(|size| size.try_into().ok());
    size.ok_or_else(|| format!("{text:?} is not a size"))
}

fn parse_dim(text: &str) -> Result<(String, usize), String> {
    let (name, size) = text.rsplit_once('=').ok_or("expected a name and a size, such as batch=1")?;
    Ok((name.into(), parse_size(size)?))
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (name, shape) = text.rsplit_once('=').ok_or("expected a name and a shape, such as image=1x3x224x224")?;
    let shape = if shape.is_empty() { Ok(Vec::new()) } else { shape.split('x').map(parse_size).collect() };
    Ok((name.into(), shape?))
}
