//! What a name in a model stands for. Only tensors reach the graph: the other kinds are made of them.

use wootz_graph::{Builder, DType, Scalar, ValueId};

use crate::sequence::Sequence;

#[derive(Clone)]
pub enum Value {
    Tensor(ValueId),
    Sequence(Sequence),
    Optional(Box<Optional>),
}

/// A value that may be absent.
#[derive(Clone)]
pub struct Optional {
    /// A bool of rank 0.
    pub present: ValueId,
    /// Meaningless in a run in which `present` is false, and `None` if that is every run.
    pub content: Option<Value>,
}

/// A constant bool of rank 0.
pub fn truth(b: &mut Builder, value: bool) -> ValueId {
    b.scalar(Scalar::from_i128(DType::Bool, value.into()))
}

impl Value {
    pub fn optional(present: ValueId, content: Option<Value>) -> Value {
        Value::Optional(Box::new(Optional { present, content }))
    }

    pub fn as_tensor(&self) -> Option<ValueId> {
        if let Value::Tensor(value) = self { Some(*value) } else { None }
    }

    /// What this is, for messages.
    pub fn text(&self, b: &Builder) -> String {
        match self {
            Value::Tensor(value) => b.type_text(*value),
            Value::Sequence(_) => "a sequence".into(),
            Value::Optional(_) => "an optional".into(),
        }
    }
}
