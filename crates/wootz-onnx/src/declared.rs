//! Inputs and outputs as a model declares them.
//!
//! Invariant: each unnamed dimension of an input gets a name that no other has, and the survey and
//! the importer agree on it, so any name that `wootz inspect` shows can be given to `--dim`.

use std::collections::HashSet;
use std::fmt;

use crate::proto::{Dimension, GraphProto, TypeProto, ValueInfoProto};
use crate::sparse;
use crate::tensor::describe;

/// What exporters write in place of a name. Two such dimensions need not be equal.
const PLACEHOLDERS: [&str; 4] = ["", "?", "-1", "None"];

/// An input or output as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// The model's name for it.
    pub name: String,
    /// The element type, such as `f32` or `string`; `sequence`, `map`, `optional` or `unknown` if it is no tensor.
    pub element: String,
    /// Whether it is of optional type, and so may hold no tensor.
    pub optional: bool,
    /// The dimensions, unless even their number is unknown.
    pub shape: Option<Vec<DeclaredDim>>,
}

/// One dimension of a [`Declared`] shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeclaredDim {
    /// Always this size.
    Fixed(usize),
    /// Any size. Where the model gives no name, it is `INPUT_dimAXIS` in an input and `?` in an output.
    Named(String),
}

impl fmt::Display for DeclaredDim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeclaredDim::Fixed(size) => size.fmt(f),
            DeclaredDim::Named(name) => name.fmt(f),
        }
    }
}

impl Declared {
    /// The type, such as `f32[batch, 3]`.
    pub fn type_text(&self) -> String {
        let Some(shape) = &self.shape else { return self.element.clone() };
        format!("{}[{}]", self.element, shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }

    fn new(info: &ValueInfoProto, mut name_axis: impl FnMut(usize) -> String) -> Declared {
        let (content, optional) = content(info);
        let element = match content {
            Some(TypeProto { tensor_type: Some(tensor), .. }) => describe(tensor.elem_type.into()).0,
            Some(TypeProto { sequence_type: Some(_), .. }) => "sequence".into(),
            Some(TypeProto { map_type: Some(_), .. }) => "map".into(),
            Some(TypeProto { optional_type: Some(_), .. }) => "optional".into(),
            _ => "unknown".into(),
        };
        let dim = |(axis, dim): (usize, &Dimension)| match dim.dim_value.map(usize::try_from) {
            Some(Ok(size)) => DeclaredDim::Fixed(size),
            _ if PLACEHOLDERS.contains(&&dim.dim_param[..]) => DeclaredDim::Named(name_axis(axis)),
            _ => DeclaredDim::Named(dim.dim_param.clone()),
        };
        let shape = dimensions(info).map(|dims| dims.iter().enumerate().map(dim).collect());
        Declared { name: info.name.clone(), element, optional, shape }
    }
}

/// The type of what `info` holds, and whether holding it is optional.
fn content(info: &ValueInfoProto) -> (Option<&TypeProto>, bool) {
    match &info.r#type {
        Some(TypeProto { optional_type: Some(optional), .. }) => (optional.elem_type.as_ref(), true),
        plain => (plain.as_ref(), false),
    }
}

fn dimensions(info: &ValueInfoProto) -> Option<&[Dimension]> {
    Some(&content(info).0?.tensor_type.as_ref()?.shape.as_ref()?.dim)
}

/// Every input of `graph`, those with an initializer included.
pub(crate) fn inputs(graph: &GraphProto) -> Vec<Declared> {
    let mut taken: HashSet<String> =
        graph.input.iter().filter_map(dimensions).flatten().map(|dim| dim.dim_param.clone()).collect();
    let mut fresh = |input: &str, axis: usize| {
        let (mut name, mut attempt) = (format!("{input}_dim{axis}"), taken.len());
        while !taken.insert(name.clone()) {
            (name, attempt) = (format!("{input}_dim{axis}_{attempt}"), attempt + 1);
        }
        name
    };
    graph.input.iter().map(|info| Declared::new(info, |axis| fresh(&info.name, axis))).collect()
}

/// Every output of `graph`.
pub(crate) fn outputs(graph: &GraphProto) -> Vec<Declared> {
    graph.output.iter().map(|info| Declared::new(info, |_| "?".into())).collect()
}

/// The names of the initializers. Older models list these among the inputs too.
pub(crate) fn weight_names(graph: &GraphProto) -> HashSet<&str> {
    graph
        .initializer
        .iter()
        .map(|tensor| &tensor.name[..])
        .chain(graph.sparse_initializer.iter().map(sparse::name))
        .collect()
}

/// Why a model cannot have the input or output `info`, if its declared type is the reason.
pub(crate) fn refusal(info: &ValueInfoProto) -> Option<String> {
    match content(info).0? {
        TypeProto { sequence_type: Some(_), .. } => Some("sequences as inputs and outputs are out of scope".into()),
        TypeProto { map_type: Some(_), .. } => Some("maps are out of scope".into()),
        TypeProto { tensor_type: Some(tensor), .. } if describe(tensor.elem_type.into()).0 == "string" => {
            Some("text is out of scope".into())
        }
        _ => None,
    }
}
