//! What the caller may choose about a compilation. Choices are checked against the model when it is compiled.

use std::str::FromStr;

use wootz_graph::{DType, Precision, Storage, Tensor};
use wootz_kernel::Targets;
use wootz_onnx::ImportOptions;

use crate::{Error, TensorRef};

/// What the compiler favours where a faster algorithm needs larger weights. It parses from `speed` or `size`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimize {
    /// Weights may be stored transformed, at up to four times their size.
    #[default]
    Speed,
    /// Weights keep their original size.
    Size,
}

impl FromStr for Optimize {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "speed" => Ok(Optimize::Speed),
            "size" => Ok(Optimize::Size),
            _ => Err(Error::new(format_args!("cannot optimize for {name:?}; choose speed or size"))),
        }
    }
}

/// A smaller type for the f32 weights of products and embedding tables. It parses from `f16`, `bf16`, `int8` or `int4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightType {
    /// 16-bit floats with 11 significant bits.
    F16,
    /// 16-bit floats with 8 significant bits, and the range of f32.
    BF16,
    /// Bytes, with a scale for each column of a product or row of a table.
    Int8,
    /// 4 bits, with a scale for each 32 weights.
    Int4,
}

impl FromStr for WeightType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "f16" => Ok(WeightType::F16),
            "bf16" => Ok(WeightType::BF16),
            "int8" => Ok(WeightType::Int8),
            "int4" => Ok(WeightType::Int4),
            _ => Err(Error::new(format_args!("cannot store weights as {name:?}; choose f16, bf16, int8 or int4"))),
        }
    }
}

/// Coarser arithmetic for products with f32 weights. It parses from `bf16` or `int8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compute {
    /// Operands are rounded to bf16, if the target multiplies those faster. Sums stay f32.
    BF16,
    /// Weights are rounded to bytes, and so are activations in each run. Sums are exact.
    Int8,
}

impl FromStr for Compute {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "bf16" => Ok(Compute::BF16),
            "int8" => Ok(Compute::Int8),
            _ => Err(Error::new(format_args!("cannot compute in {name:?}; choose bf16 or int8"))),
        }
    }
}

/// How to compile a model. By default, dynamic dimensions stay dynamic and the code is for this machine's CPU.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    dims: Vec<(String, usize)>,
    shapes: Vec<(String, Vec<usize>)>,
    constants: Vec<(String, wootz_graph::Result<Tensor>)>,
    overridable: Vec<String>,
    outputs: Vec<String>,
    target: Option<String>,
    optimize: Optimize,
    strict_math: bool,
    weights: Option<WeightType>,
    compute: Option<Compute>,
    pub(crate) name: Option<String>,
    pub(crate) freestanding: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Pins the dynamic dimension `name`.
    pub fn dim(mut self, name: impl Into<String>, size: usize) -> Self {
        self.dims.push((name.into(), size));
        self
    }

    /// Pins the whole shape of `input`.
    pub fn shape(mut self, input: impl Into<String>, shape: &[usize]) -> Self {
        self.shapes.push((input.into(), shape.into()));
        self
    }

    /// Fixes the value of `input`, and removes it from the signature. The value must have the input's own type.
    pub fn constant(mut self, input: impl Into<String>, value: TensorRef<'_>) -> Self {
        self.constants.push((input.into(), Tensor::new(value.dtype, value.shape.into(), value.bytes.to_vec())));
        self
    }

    /// Keeps `input`, which has an initializer, in the signature. An execution that gives it no value uses that.
    pub fn overridable(mut self, input: impl Into<String>) -> Self {
        self.overridable.push(input.into());
        self
    }

    /// Makes the tensor `name` of the main graph an output, after the model's own and any given earlier.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// Chooses the CPU: `native`, `x86-64-v3` or any other name that `wootz targets` lists. With `x86-64` or
    /// `aarch64`, the library has code for several, and picks when it first runs.
    pub fn target(mut self, cpu: impl Into<String>) -> Self {
        self.target = Some(cpu.into());
        self
    }

    /// Chooses between the fastest code and the smallest library.
    pub fn optimize(mut self, goal: Optimize) -> Self {
        self.optimize = goal;
        self
    }

    /// Whether to keep subnormal numbers, and avoid algorithms that can spread an infinity to its neighbours.
    pub fn strict_math(mut self, strict: bool) -> Self {
        self.strict_math = strict;
        self
    }

    /// Rounds the f32 weights of products and embedding tables, at some cost in accuracy. The default is `None`.
    pub fn weights(mut self, stored: impl Into<Option<WeightType>>) -> Self {
        self.weights = stored.into();
        self
    }

    /// Lowers the arithmetic of products with f32 weights, at some cost in accuracy. The default is `None`.
    pub fn compute(mut self, arithmetic: impl Into<Option<Compute>>) -> Self {
        self.compute = arithmetic.into();
        self
    }

    /// Starts the model's symbols, and the functions of its C header. For an object or a static library, the default is
    /// the file's own name.
    pub fn name(mut self, identifier: impl Into<String>) -> Self {
        self.name = Some(identifier.into());
        self
    }

    /// Whether an object or a static library does without libc, threads and allocation.
    pub fn freestanding(mut self, freestanding: bool) -> Self {
        self.freestanding = freestanding;
        self
    }

    #[doc(hidden)] // Shared with wootz-build; not a stable interface.
    pub fn or_target(mut self, cpu: &str) -> Self {
        self.target.get_or_insert_with(|| cpu.into());
        self
    }

    /// What the graph gives up, if anything.
    pub(crate) fn precision(&self) -> Option<Precision> {
        let weights = self.weights.map(|stored| match stored {
            WeightType::F16 => Storage::Float(DType::F16),
            WeightType::BF16 => Storage::Float(DType::BF16),
            WeightType::Int8 => Storage::Int8,
            WeightType::Int4 => Storage::Int4,
        });
        let precision = Precision { weights, multiplies_bytes: self.compute == Some(Compute::Int8) };
        (precision != Precision::default()).then_some(precision)
    }

    /// Refuses a target of another architecture, for a job that would compile a model only to run it.
    #[doc(hidden)] // Shared with the command line; not a stable interface.
    pub fn require_own_architecture(&self) -> Result<(), Error> {
        let (targets, here) = (self.resolve_target()?, std::env::consts::ARCH);
        match targets.best().architecture == wootz_kernel::Architecture::HOST {
            true => Ok(()),
            false => Err(Error::new(format_args!(
                "this {here} machine can compile for {}, but not run the result",
                targets.name
            ))),
        }
    }

    pub(crate) fn resolve_target(&self) -> Result<Targets, Error> {
        Targets::named(self.target.as_deref().unwrap_or("native")).map_err(Error::new)
    }

    #[doc(hidden)] // Shared with the command line; not a stable interface.
    pub fn for_import(&self) -> Result<ImportOptions, Error> {
        let constants = self.constants.iter().map(|(name, value)| match value {
            Ok(value) => Ok((name.clone(), value.clone())),
            Err(why) => Err(Error::new(format_args!("the value of input {name:?}: {why}"))),
        });
        Ok(ImportOptions {
            dims: self.dims.clone(),
            shapes: self.shapes.clone(),
            overridable: self.overridable.clone(),
            constants: constants.collect::<Result<_, _>>()?,
            outputs: self.outputs.clone(),
            custom: Some(&crate::custom::Registered),
        })
    }

    /// The choices other than the target, as the command line spells them. Constants' values are left out.
    pub(crate) fn flags(&self) -> Vec<String> {
        let lowercase = |flag: &str, choice: &dyn std::fmt::Debug| format!("--{flag} {choice:?}").to_lowercase();
        let sizes = |shape: &[usize]| Vec::from_iter(shape.iter().map(usize::to_string)).join("x");
        let mut flags: Vec<String> = self.dims.iter().map(|(name, size)| format!("--dim {name}={size}")).collect();
        flags.extend(self.shapes.iter().map(|(name, shape)| format!("--shape {name}={}", sizes(shape))));
        flags.extend(self.constants.iter().map(|(name, _)| format!("--const {name}")));
        flags.extend(self.overridable.iter().map(|name| format!("--overridable {name}")));
        flags.extend(self.outputs.iter().map(|name| format!("--output {name}")));
        flags.extend((self.optimize != Optimize::default()).then(|| lowercase("optimize", &self.optimize)));
        flags.extend(self.strict_math.then(|| "--strict-math".into()));
        flags.extend(self.weights.map(|stored| lowercase("weights", &stored)));
        flags.extend(self.compute.map(|arithmetic| lowercase("compute", &arithmetic)));
        flags.extend(self.name.iter().map(|name| format!("--name {name}")));
        flags.extend(self.freestanding.then(|| "--freestanding".into()));
        flags
    }

    pub(crate) fn fixes_inputs(&self) -> bool {
        !(self.dims.is_empty() && self.shapes.is_empty() && self.constants.is_empty())
    }

    pub(crate) fn adds_outputs(&self) -> bool {
        !self.outputs.is_empty()
    }

    pub(crate) fn for_kernels(&self) -> wootz_kernel::Options {
        wootz_kernel::Options {
            strict_math: self.strict_math,
            small: self.optimize == Optimize::Size,
            bf16: self.compute == Some(Compute::BF16),
            ..Default::default()
        }
    }
}
