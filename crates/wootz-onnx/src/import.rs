//! Walks a model from its inputs to its outputs, giving each name a value in the graph.

use std::collections::HashMap;
use std::path::Path;

use wootz_graph::{Builder, Error, Graph, Result, ValueId};

use crate::file::ModelFile;
use crate::node::{self, Node};
use crate::proto::{NodeProto, TensorProto};
use crate::survey::{refusal, unsupported};
use crate::{ImportOptions, inputs, ops, order, tensor};

/// Reads the ONNX model at `path` as a graph of primitives.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Graph> {
    import_model(&ModelFile::open(path)?, options)
}

pub(crate) fn import_model(model: &ModelFile, options: &ImportOptions) -> Result<Graph> {
    let unsupported = unsupported(model, options);
    if !unsupported.is_empty() {
        return Err(refusal(&unsupported));
    }
    if let Some(values) = model.graph.sparse_initializer.iter().find_map(|sparse| sparse.values.as_ref()) {
        return Err(Error(format!("initializer {:?}: sparse tensors are not supported", values.name)));
    }
    if model.graph.output.is_empty() {
        return Err(Error("the model has no outputs".into()));
    }
    let mut b = Builder::default();
    let mut scope = Scope { model, values: inputs::declare(&mut b, model, options)?, weights: HashMap::new() };
    for weight in &model.graph.initializer {
        if scope.weights.insert(&weight.name, weight).is_some_and(|earlier| earlier != weight) {
            return Err(Error(format!("initializer {:?} is given twice, with different values", weight.name)));
        }
    }
    for node in order::sorted(&model.graph.node)? {
        scope.add(&mut b, node, options)?;
    }
    for output in &model.graph.output {
        let value = scope.value(&mut b, &output.name, "the model's outputs")?;
        if b.presence(value).is_some() {
            return Err(Error(format!("output {:?}: outputs of optional type are not supported", output.name)));
        }
        tensor::check_passable(b.dtype(value)).map_err(|why| Error(format!("output {:?}: {why}", output.name)))?;
        b.output(&output.name, value);
    }
    Ok(b.finish())
}

/// The names that are defined so far.
struct Scope<'a> {
    model: &'a ModelFile,
    values: HashMap<String, ValueId>,
    /// Each is loaded when it is first read, so that an unused one cannot fail the import.
    weights: HashMap<&'a str, &'a TensorProto>,
}

impl Scope<'_> {
    fn value(&mut self, b: &mut Builder, name: &str, reader: &str) -> Result<ValueId> {
        if let Some(&value) = self.values.get(name) {
            return Ok(value);
        }
        let Some(weight) = self.weights.get(name) else {
            return Err(Error(format!("{reader}: no input, initializer or node gives {name:?}")));
        };
        b.set_origin(name, &format!("initializer {name:?}"));
        let tensor = tensor::load(weight, &self.model.folder).map_err(|why| b.error(why))?;
        let value = b.constant(tensor);
        self.values.insert(name.into(), value);
        Ok(value)
    }

    fn add(&mut self, b: &mut Builder, proto: &NodeProto, options: &ImportOptions) -> Result<()> {
        let (name, opset) = (node::name(proto), self.model.opset(proto));
        let description = format!("node {name:?} ({}, opset {opset})", proto.op_type);
        let input = |name: &String| (!name.is_empty()).then(|| self.value(b, name, &description)).transpose();
        let inputs: Vec<_> = proto.input.iter().map(input).collect::<Result<_>>()?;
        b.set_origin(name, &description);
        let optional = inputs.iter().flatten().find_map(|&input| b.presence(input));
        if let Some((input, _)) = optional.filter(|_| !ops::TAKE_OPTIONALS.contains(&&proto.op_type[..])) {
            return Err(b.error(format!("input {input:?} is optional, so it must be read with OptionalGetElement")));
        }
        let node = Node::new(proto, opset, description, inputs, &self.model.folder);
        let results = match options.custom_for(proto) {
            Some(custom) => custom.apply(b, &node.as_custom()?)?,
            None => ops::find(proto, opset).map_err(|why| node.error(why))?.apply(b, &node)?,
        };
        node.refuse_leftovers(results.len())?;
        for (name, value) in proto.output.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            tensor::check_rank(b.rank(value)).map_err(|why| node.error(why))?;
            if self.weights.contains_key(&name[..]) || self.values.insert(name.clone(), value).is_some() {
                return Err(node.error(format!("its output {name:?} is already defined")));
            }
        }
        Ok(())
    }
}
