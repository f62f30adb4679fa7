//! The result of lowering: everything that goes into a library except its support code.

use std::fmt;

use crate::loops::Function;
use crate::{Options, Signature, Target, Weight};

/// A compiled model, before it becomes machine code.
pub struct Program {
    /// Our name for the CPUs that it is for.
    pub target: &'static str,
    /// The options that it was generated under.
    pub options: Options,
    /// The user's choices, as command-line flags, for the library to record.
    pub flags: Vec<String>,
    /// The inputs and outputs.
    pub signature: Signature,
    /// The code, for the slowest CPU first. There is at least one version.
    pub versions: Vec<Version>,
    /// The constant data, in order of offset.
    pub weights: Vec<Weight>,
    /// The ways in which a run can fail. Generated code refers to them by position.
    pub failures: Vec<Failure>,
    /// The names of the functions that the host must supply. Generated code refers to them by position.
    pub externals: Vec<String>,
    /// Each place where the first version launches a kernel.
    pub schedule: Vec<Scheduled>,
}

/// The code for one CPU.
pub struct Version {
    /// The CPU that the loops were shaped for.
    pub target: Target,
    /// Callees precede their callers, so the entry function comes last.
    pub functions: Vec<Function>,
}

/// A kernel launch, for people to read.
#[derive(Clone, Debug)]
pub struct Scheduled {
    /// The kernel's symbol, which equal kernels share.
    pub symbol: String,
    /// For each of its stages, the main node's name and the type of its result.
    pub stages: Vec<(String, String)>,
    /// The model's names for all the nodes that it computes.
    pub nodes: Vec<String>,
}

impl fmt::Display for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages: Vec<String> = self.stages.iter().map(|(origin, ty)| format!("{origin:?} {ty}")).collect();
        write!(f, "{}: {}", self.symbol, stages.join(", "))
    }
}

/// The text of an error. A number goes between each two pieces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    /// What the caller got wrong.
    pub kind: FailureKind,
    /// The pieces.
    pub text: Vec<String>,
}

/// What a caller can get wrong that only generated code can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FailureKind {
    /// The inputs' sizes do not fit the model.
    Size,
    /// An index is out of range.
    Index,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.schedule {
            writeln!(f, "# {line}")?;
        }
        self.versions[0].functions.iter().try_for_each(|function| write!(f, "\n{function}"))
    }
}
