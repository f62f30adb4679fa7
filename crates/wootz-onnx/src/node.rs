//! One ONNX node, as an operator's function sees it.
//!
//! Invariant: an attribute or input is reached only through a method that records it. Whatever the
//! function did not ask for is refused afterwards, so no operator can ignore something by accident.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use wootz_graph::{Builder, Dim, Error, Result, Tensor, ValueId, index};

use crate::file::domain;
use crate::ops::Codebook;
use crate::proto::{AttributeProto, AttributeType, NodeProto};
use crate::scope::{Binding, Site, Subgraph};
use crate::value::Value;
use crate::{Attribute, CustomNode, sparse, tensor};

/// The node's name, or its first output's if it has none.
pub fn name(node: &NodeProto) -> &str {
    [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&node.name)
}

/// A node whose inputs have values.
pub struct Node<'a> {
    /// The version of the operator set.
    pub opset: i64,
    proto: &'a NodeProto,
    site: Site<'a>,
    inputs: Vec<Option<Value>>,
    /// What its nested graphs take from around them.
    captured: HashMap<&'a str, Binding>,
    codebook: &'a Codebook,
    input_used: Vec<Cell<bool>>,
    attribute_used: Vec<Cell<bool>>,
}

impl<'a> Node<'a> {
    pub fn new(
        proto: &'a NodeProto,
        opset: i64,
        site: Site<'a>,
        inputs: Vec<Option<Value>>,
        captured: HashMap<&'a str, Binding>,
        codebook: &'a Codebook,
    ) -> Node<'a> {
        let input_used = inputs.iter().map(|input| Cell::new(input.is_none())).collect();
        let attribute_used = vec![Cell::new(false); proto.attribute.len()];
        Node { opset, proto, site, inputs, captured, codebook, input_used, attribute_used }
    }

    /// The dequantised tensors of the node's graph.
    pub fn codebook(&self) -> &Codebook {
        self.codebook
    }

    pub fn site(&self) -> &Site<'a> {
        &self.site
    }

    /// Text that tells this node from the model's others, whatever the options of the import.
    pub fn identity(&self) -> String {
        format!("{} of {}", self.proto.output.join(","), self.site.description)
    }

    /// A refusal of this node.
    pub fn error(&self, what: impl Display) -> Error {
        Error(format!("{}: {what}", self.site.description))
    }

    /// Refuses a sequence or an optional among the inputs.
    pub fn require_tensors(&self, b: &Builder) -> Result<()> {
        for (name, input) in self.proto.input.iter().zip(&self.inputs) {
            let why = match input {
                None | Some(Value::Tensor(_)) => continue,
                Some(Value::Optional(_)) => "is optional, so it must be read with OptionalGetElement".into(),
                Some(other) => format!("must be a tensor, but it is {}", other.text(b)),
            };
            return Err(self.error(format!("input {name:?} {why}")));
        }
        Ok(())
    }

    /// Refuses the attributes and inputs that were never asked for, and any output past `results`.
    pub fn refuse_leftovers(&self, results: usize) -> Result<()> {
        let unused = |used: &[Cell<bool>]| used.iter().position(|used| !used.get());
        if let Some(position) = unused(&self.attribute_used) {
            let (earlier, name) = (&self.proto.attribute[..position], &self.proto.attribute[position].name);
            let why = if earlier.iter().any(|other| other.name == *name) { "given twice" } else { "not supported" };
            return Err(self.error(format!("attribute {name:?} is {why}")));
        }
        if let Some(position) = unused(&self.input_used) {
            return Err(self.error(format!("input {position} ({:?}) is not supported", self.proto.input[position])));
        }
        match (results..self.output_count()).find(|&position| self.wants_output(position)) {
            Some(position) => {
                Err(self.error(format!("output {position} ({:?}) is not supported", self.proto.output[position])))
            }
            None => Ok(()),
        }
    }

    /// The whole node, for an operator that answers for every input and attribute itself.
    pub fn as_custom(&self) -> Result<CustomNode<'_>> {
        let (mut attributes, mut names) = (Vec::new(), HashSet::new());
        for (attribute, used) in self.proto.attribute.iter().zip(&self.attribute_used) {
            let name = &attribute.name[..];
            if !names.insert(name) {
                return Err(self.error(format!("attribute {name:?} is given twice")));
            }
            used.set(true);
            let value = match attribute.r#type() {
                AttributeType::Int => Attribute::Int(attribute.i),
                AttributeType::Float => Attribute::Float(attribute.f),
                AttributeType::String => Attribute::String(&attribute.s),
                AttributeType::Tensor => Attribute::Tensor(self.tensor(name)?.ok_or_else(|| self.missing(name))?),
                AttributeType::Ints => Attribute::Ints(&attribute.ints),
                AttributeType::Floats => Attribute::Floats(&attribute.floats),
                AttributeType::Strings => Attribute::Strings(attribute.strings.iter().map(|text| &text[..]).collect()),
                AttributeType::Undefined | AttributeType::Graph | AttributeType::SparseTensor => {
                    let allowed = "a number, a string, a list of either, or a tensor";
                    return Err(self.error(format!("attribute {name:?} must be {allowed}")));
                }
            };
            attributes.push((name, value));
        }
        let input = |(position, name): (usize, &'a String)| Some((&name[..], self.optional(position)?));
        let inputs = self.proto.input.iter().enumerate().map(input).collect();
        let (domain, op_type) = (domain(&self.proto.domain), &self.proto.op_type);
        Ok(CustomNode { name: &self.site.origin, domain, op_type, inputs, attributes })
    }

    /// The number of inputs, omitted ones included.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The number of outputs, omitted ones included.
    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether the model names this output.
    pub fn wants_output(&self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }

    /// An input of any kind that may be omitted.
    pub fn optional_value(&self, position: usize) -> Option<&Value> {
        self.input_used.get(position)?.set(true);
        self.inputs[position].as_ref()
    }

    /// An input of any kind that must be there.
    pub fn value(&self, position: usize) -> Result<&Value> {
        self.optional_value(position).ok_or_else(|| self.error(format!("input {position} is missing")))
    }

    /// Every input from `first` on, of any kind.
    pub fn values_from(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|position| self.value(position).cloned()).collect()
    }

    /// A tensor that may be omitted. Any other kind of input counts as not asked for.
    pub fn optional(&self, position: usize) -> Option<ValueId> {
        let tensor = self.inputs.get(position)?.as_ref()?.as_tensor()?;
        self.input_used[position].set(true);
        Some(tensor)
    }

    /// An input that must be there.
    pub fn input(&self, position: usize) -> Result<ValueId> {
        self.value(position)?.as_tensor().ok_or_else(|| self.error(format!("input {position} must be a tensor")))
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[ValueId; N]> {
        let values = (0..N).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| values[position]))
    }

    /// Every input of a variadic operator: at least one.
    pub fn all_inputs(&self) -> Result<Vec<ValueId>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// The elements of an optional integer input, which must follow from constants and symbols.
    pub fn known(&self, b: &Builder, position: usize, what: &str) -> Result<Option<Vec<Dim>>> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        if !b.dtype(value).is_integer() || b.rank(value) > 1 {
            return Err(self.error(format!("{what} must be a list of integers, not {}", b.type_text(value))));
        }
        match index::volume(&b.shape(value)).as_fixed() {
            Some(0) => Ok(Some(Vec::new())),
            // Pads have the most elements: two for each axis. Only Split's sizes count something else.
            Some(count) if count as usize > self.output_count().max(2 * tensor::MAX_RANK) => {
                Err(self.error(format!("{what} cannot have as many as {count} elements")))
            }
            _ => b.as_dims(value).map(Some).ok_or_else(|| self.not_known(b, &[value], what)),
        }
    }

    /// As [`Node::known`], for an input that must be there.
    pub fn required(&self, b: &Builder, position: usize, what: &str) -> Result<Vec<Dim>> {
        self.known(b, position, what)?.ok_or_else(|| self.error(format!("input {position} ({what}) is missing")))
    }

    /// A list that is the attribute `name` before opset `since`, and an input from then on.
    pub fn moved_to_input(&self, b: &Builder, name: &str, since: i64, position: usize) -> Result<Option<Vec<Dim>>> {
        if self.opset >= since {
            return self.known(b, position, &format!("{name:?}"));
        }
        Ok(self.ints(name)?.map(|values| values.iter().copied().map(Dim::fixed).collect()))
    }

    /// The refusal of `values` that are needed at compile time, with the options that would fix them.
    pub fn not_known(&self, b: &Builder, values: &[ValueId], what: &str) -> Error {
        self.error(format!("{what} must be known at compile time{}", b.advice(values, &[])))
    }

    /// The value of `dim`, on which a rank or the choice of an axis depends.
    pub fn fixed(&self, b: &Builder, dim: Dim, what: &str) -> Result<i64> {
        dim.as_fixed().ok_or_else(|| {
            let found = if b.depends_on_data(dim) {
                "depends on data".into()
            } else {
                format!("is {}", b.graph().dim_text(dim))
            };
            self.error(format!("{what} must be known at compile time, but {found}{}", b.advice(&[], &[dim])))
        })
    }

    /// `axis` among `rank` axes, counted from the end if it is negative.
    pub fn resolve_axis(&self, axis: i64, rank: usize) -> Result<usize> {
        let resolved = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
        resolved
            .filter(|&axis| axis < rank)
            .ok_or_else(|| self.error(format!("there is no axis {axis} at rank {rank}")))
    }

    /// The attribute `axis`, resolved.
    pub fn axis_or(&self, default: i64, rank: usize) -> Result<usize> {
        self.resolve_axis(self.int("axis")?.unwrap_or(default), rank)
    }

    /// Distinct axes, resolved, in their given order.
    pub fn resolve_axes(&self, b: &Builder, axes: &[Dim], rank: usize) -> Result<Vec<usize>> {
        let mut resolved = Vec::new();
        for &axis in axes {
            let axis = self.resolve_axis(self.fixed(b, axis, "an axis")?, rank)?;
            if resolved.contains(&axis) {
                return Err(self.error(format!("axis {axis} is given twice")));
            }
            resolved.push(axis);
        }
        Ok(resolved)
    }

    /// The attribute `name`, whatever its type.
    pub fn claim(&self, name: &str) -> Option<&'a AttributeProto> {
        let position = self.proto.attribute.iter().position(|attribute| attribute.name == name)?;
        self.attribute_used[position].set(true);
        Some(&self.proto.attribute[position])
    }

    fn attribute(&self, name: &str, kind: AttributeType) -> Result<Option<&'a AttributeProto>> {
        match self.claim(name) {
            Some(attribute) if attribute.r#type() != kind => {
                let kind = format!("{kind:?}").to_uppercase().replace("SPARSE", "SPARSE_");
                Err(self.error(format!("attribute {name:?} must have type {kind}")))
            }
            found => Ok(found),
        }
    }

    /// Accepts an attribute that cannot change the result.
    pub fn ignore(&self, name: &str) {
        self.claim(name);
    }

    /// The refusal of a node without the attribute `name`.
    pub fn missing(&self, name: &str) -> Error {
        self.error(format!("attribute {name:?} is missing"))
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|attribute| attribute.f))
    }

    pub fn float_or(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default).into())
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, AttributeType::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn strings(&self, name: &str) -> Result<Option<Vec<String>>> {
        let texts = self.attribute(name, AttributeType::Strings)?.map(|attribute| &attribute.strings);
        Ok(texts.map(|texts| texts.iter().map(|text| String::from_utf8_lossy(text).into()).collect()))
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let Some(attribute) = self.attribute(name, AttributeType::Tensor)? else { return Ok(None) };
        let proto = attribute.t.as_ref().ok_or_else(|| self.missing(name))?;
        tensor::load(proto, &self.site.context.model.folder).map(Some).map_err(|why| self.error(why))
    }

    pub fn sparse_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let Some(attribute) = self.attribute(name, AttributeType::SparseTensor)? else { return Ok(None) };
        let proto = attribute.sparse_tensor.as_ref().ok_or_else(|| self.missing(name))?;
        sparse::load(proto, self.site.context).map(Some).map_err(|why| self.error(why))
    }

    /// A graph that must be there.
    pub fn body(&self, name: &str) -> Result<Subgraph<'_>> {
        self.graph(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn graph(&self, name: &str) -> Result<Option<Subgraph<'_>>> {
        let Some(attribute) = self.attribute(name, AttributeType::Graph)? else { return Ok(None) };
        let proto = attribute.g.as_ref().ok_or_else(|| self.missing(name))?;
        Ok(Some(Subgraph::new(proto, &attribute.name, &self.site, &self.captured)))
    }

    /// What a string attribute stands for among `choices`, of which the first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.attribute(name, AttributeType::String)?.filter(|attribute| !attribute.s.is_empty());
        let given = given.map_or(choices[0].0.into(), |attribute| String::from_utf8_lossy(&attribute.s));
        choices.iter().find(|(text, _)| *text == given).map(|&(_, meaning)| meaning).ok_or_else(|| {
            let known: Vec<&str> = choices.iter().map(|&(text, _)| text).collect();
            self.error(format!("attribute {name:?} must be one of {}, but it is {given:?}", known.join(", ")))
        })
    }
}
