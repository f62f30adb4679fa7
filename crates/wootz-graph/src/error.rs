//! Why a graph was refused.

/// A refusal, in the model's own names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The result of building, checking or interpreting a graph.
pub type Result<T> = std::result::Result<T, Error>;
