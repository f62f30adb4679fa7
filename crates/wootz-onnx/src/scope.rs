//! Gives each needed name of one graph a value: the main graph, a nested one, or a function's body.
//!
//! Invariant: what a nested graph captures is made before its node is built. A weight is therefore
//! never first loaded inside a branch or a loop, outside which it would be invalid.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use wootz_graph::{Builder, Error, Result, ValueId};

use crate::file::ModelFile;
use crate::function::{self, Callee};
use crate::limits::{self, Allowance, MAX_NESTING};
use crate::node::{self, Node};
use crate::ops::Codebook;
use crate::order::{self, Step};
use crate::proto::{FunctionProto, GraphProto, SparseTensorProto, TensorProto};
use crate::value::Value;
use crate::{ImportOptions, fork, sparse, tensor};

/// A name's value, `None` for an input that a function's caller omits, or why it has no value.
/// The failure is kept, so that it stops only what reads the name.
pub type Binding = Result<Option<Value>>;

/// What all graphs of one import share.
pub struct Context<'a> {
    pub model: &'a ModelFile,
    pub options: &'a ImportOptions,
    /// Whether a failed node is recorded in `failures`, and those that do not read it are still built.
    pub goes_on: bool,
    pub failures: RefCell<Vec<Error>>,
    /// The failures that say no more than that an operator is unsupported.
    pub unsupported: RefCell<HashSet<String>>,
    pub sparse_allowance: sparse::Allowance,
    pub allowance: Allowance,
}

impl<'a> Context<'a> {
    /// For a model that expands to `nodes`.
    pub fn new(model: &'a ModelFile, options: &'a ImportOptions, nodes: usize, goes_on: bool) -> Context<'a> {
        let (failures, unsupported, sparse_allowance) = Default::default();
        let allowance = Allowance::new(model.file_bytes, nodes);
        Context { model, options, goes_on, failures, unsupported, sparse_allowance, allowance }
    }

    /// Records `failure` if the import goes on, and otherwise returns it.
    pub fn tolerate(&self, failure: &Error) -> Result<()> {
        self.allowance.check()?;
        if !self.goes_on {
            return Err(failure.clone());
        }
        self.failures.borrow_mut().push(failure.clone());
        Ok(())
    }
}

/// Where in the model a graph or a node stands.
#[derive(Clone)]
pub struct Site<'a> {
    pub context: &'a Context<'a>,
    /// The function whose opsets apply.
    pub function: Option<&'a FunctionProto>,
    /// How many graphs and functions enclose it.
    depth: usize,
    /// The names of the enclosing nodes and its own, joined by `/`.
    pub origin: String,
    pub description: String,
}

impl<'a> Site<'a> {
    pub fn main(context: &'a Context<'a>) -> Site<'a> {
        Site { context, function: None, depth: 0, origin: String::new(), description: String::new() }
    }

    /// The site of the graph `what`, which belongs to this node.
    pub fn enter(&self, what: &str) -> Result<Site<'a>> {
        if self.depth == MAX_NESTING {
            return Err(limits::too_deep());
        }
        let description = format!(" in {what} of {}", self.description);
        Ok(Site { depth: self.depth + 1, origin: format!("{}/", self.origin), description, ..*self })
    }

    /// The site of a node or weight of this graph.
    fn part(&self, name: &str, description: String) -> Site<'a> {
        Site { origin: format!("{}{name}", self.origin), description: description + &self.description, ..*self }
    }

    /// Labels what is built next, and its errors, with this site.
    pub fn announce(&self, b: &mut Builder) {
        b.set_origin(&self.origin, &self.description);
    }
}

#[derive(Clone, PartialEq)]
enum Weight<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
}

/// The names that are defined so far.
#[derive(Clone)]
pub struct Scope<'a> {
    site: Site<'a>,
    values: HashMap<&'a str, Binding>,
    /// Each is loaded when it is first read, so that an unused one cannot fail the import.
    weights: HashMap<&'a str, Weight<'a>>,
    captured: Option<&'a HashMap<&'a str, Binding>>,
    codebook: Codebook,
}

impl<'a> Scope<'a> {
    /// The scope of `graph`, in which `inputs` hide its weights, and both hide what is `captured`.
    pub fn new(
        site: Site<'a>,
        graph: &'a GraphProto,
        inputs: impl IntoIterator<Item = (&'a str, Binding)>,
        captured: Option<&'a HashMap<&'a str, Binding>>,
    ) -> Result<Scope<'a>> {
        let (mut values, mut weights) = (HashMap::new(), HashMap::new());
        for (name, value) in inputs {
            if values.insert(name, value).is_some() && !name.is_empty() {
                return Err(Error(format!("input {name:?}{}: the model declares it twice", site.description)));
            }
        }
        let dense = graph.initializer.iter().map(|weight| (&weight.name[..], Weight::Dense(weight)));
        let sparse = graph.sparse_initializer.iter().map(|weight| (sparse::name(weight), Weight::Sparse(weight)));
        for (name, weight) in dense.chain(sparse) {
            if weights.insert(name, weight).is_some_and(|earlier| earlier != weights[name]) {
                let place = &site.description;
                return Err(Error(format!("initializer {name:?}{place} is given twice, with different values")));
            }
        }
        Ok(Scope { site, values, weights, captured, codebook: Codebook::default() })
    }

    /// What `name` stands for. `reader` opens the error if nothing defines it.
    pub fn binding(&mut self, b: &mut Builder, name: &'a str, reader: &str) -> Binding {
        if let Some(binding) = self.values.get(name) {
            return binding.clone();
        }
        let Some(weight) = self.weights.get(name) else {
            let missing = || Err(Error(format!("{reader}: no input, initializer or node gives {name:?}")));
            return self.captured.and_then(|captured| captured.get(name).cloned()).unwrap_or_else(missing);
        };
        self.site.part(name, format!("initializer {name:?}")).announce(b);
        let tensor = match weight {
            Weight::Dense(proto) => tensor::load(proto, &self.site.context.model.folder),
            Weight::Sparse(proto) => sparse::load(proto, self.site.context),
        };
        let binding = tensor.map_err(|why| b.error(why)).map(|tensor| Some(Value::Tensor(b.constant(tensor))));
        self.values.insert(name, binding.clone());
        binding
    }

    /// Gives `name` a value, in place of any that it has.
    pub fn define(&mut self, name: &'a str, value: Value) {
        self.values.insert(name, Ok(Some(value)));
    }

    /// Builds `steps`, which are in running order, for the sake of `outputs`.
    pub fn run(&mut self, b: &mut Builder, mut steps: &[&Step<'a>], outputs: &[&'a str]) -> Result<()> {
        while let Some(step) = steps.first() {
            let built = self.advance(b, steps, outputs, fork::MAX_DEPTH).or_else(|failure| {
                self.site.context.tolerate(&failure)?;
                self.values.extend(step.node.output.iter().map(|name| (&name[..], Err(failure.clone()))));
                Ok::<_, Error>(1)
            })?;
            steps = &steps[built..];
        }
        Ok(())
    }

    /// Builds the first of `steps`, and any that have to be built with it. Returns how many.
    pub fn advance(
        &mut self,
        b: &mut Builder,
        steps: &[&Step<'a>],
        outputs: &[&'a str],
        forks: usize,
    ) -> Result<usize> {
        let failures = &self.site.context.failures;
        let earlier = failures.borrow().len();
        let added = self.add(b, steps[0]);
        let own = failures.borrow().len();
        let built = added.map(|()| 1).or_else(|failure| fork::build(self, b, steps, outputs, forks, failure));
        // After a success, what failed in a nested graph was not needed.
        failures.borrow_mut().truncate(if built.is_ok() { earlier } else { own });
        built
    }

    /// Builds the nodes of `graph` that `names` need, and returns their values.
    pub fn compute(mut self, b: &mut Builder, graph: &'a GraphProto, names: &[&'a str]) -> Result<Vec<Value>> {
        let steps = order::needed(&graph.node, names.iter().copied());
        // Passing over the nodes that are not needed has taken time too.
        self.site.context.allowance.build(graph.node.len() - steps.len())?;
        let reader = format!("an output{}", self.site.description);
        self.run(b, &order::sorted(&steps).map_err(|why| Error(format!("{reader}: {why}")))?, names)?;
        let omitted = |name| Error(format!("{reader}: {name:?} is an input that the caller omits"));
        names.iter().map(|&name| self.binding(b, name, &reader)?.ok_or_else(|| omitted(name))).collect()
    }

    fn add(&mut self, b: &mut Builder, step: &Step<'a>) -> Result<()> {
        let (context, proto) = (self.site.context, step.node);
        let (name, opset) = (node::name(proto), context.model.opset(self.site.function, proto));
        let site = self.site.part(name, format!("node {name:?} ({}, opset {opset})", proto.op_type));
        context.allowance.build(1)?;
        context.allowance.copy(self.site.origin.len())?;
        let mut read =
            |name: &'a str| if name.is_empty() { Ok(None) } else { self.binding(b, name, &site.description) };
        let inputs: Vec<Binding> = proto.input.iter().map(|name| read(name)).collect();
        let captured = step.captures.iter().map(|&name| (name, read(name))).collect();
        inputs.iter().filter_map(|input| input.as_ref().err()).try_for_each(|failure| context.tolerate(failure))?;
        site.announce(b);
        let node = Node::new(proto, opset, site, inputs.into_iter().collect::<Result<_>>()?, captured, &self.codebook);
        let results = match Callee::find(context.model, context.options, proto, opset) {
            Ok(Callee::Custom(custom)) => {
                node.require_tensors(b)?;
                custom.apply(b, &node.as_custom()?)?.into_iter().map(Value::Tensor).collect()
            }
            Ok(Callee::Own(operator)) => operator.apply(b, &node)?,
            Ok(Callee::Function(function)) => function::call(b, &node, function)?,
            Err(why) => {
                context.unsupported.borrow_mut().insert(node.error(&why).0);
                return Err(node.error(why));
            }
        };
        node.refuse_leftovers(results.len())?;
        for (name, value) in proto.output.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            tensor::check_rank(value.as_tensor().map_or(0, |x| b.rank(x))).map_err(|why| node.error(why))?;
            let value = value.as_tensor().map_or(Ok(value), |x| b.with_short_sizes(x).map(Value::Tensor))?;
            if self.weights.contains_key(&name[..]) || self.values.insert(name, Ok(Some(value))).is_some() {
                return Err(node.error(format!("its output {name:?} is already defined")));
            }
        }
        Ok(())
    }
}

/// A graph in an attribute, with the values that it captures.
pub struct Subgraph<'a> {
    pub proto: &'a GraphProto,
    name: &'a str,
    owner: &'a Site<'a>,
    captured: &'a HashMap<&'a str, Binding>,
}

impl<'a> Subgraph<'a> {
    pub fn new(
        proto: &'a GraphProto,
        name: &'a str,
        owner: &'a Site<'a>,
        captured: &'a HashMap<&'a str, Binding>,
    ) -> Subgraph<'a> {
        Subgraph { proto, name, owner, captured }
    }

    /// Builds the graph on `inputs`, and returns its outputs, which must be tensors.
    pub fn apply(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let outputs = self.apply_values(b, inputs.iter().copied().map(Value::Tensor).collect())?;
        self.tensors(b, &outputs)
    }

    /// Some of the graph's outputs, which must be tensors.
    pub fn tensors(&self, b: &Builder, outputs: &[Value]) -> Result<Vec<ValueId>> {
        let refusal = |value: &Value| b.error(format!("{:?} must give tensors, not {}", self.name, value.text(b)));
        outputs.iter().map(|value| value.as_tensor().ok_or_else(|| refusal(value))).collect()
    }

    /// As [`Subgraph::apply`], for values of any kind.
    pub fn apply_values(&self, b: &mut Builder, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let mut names: Vec<&str> = self.proto.input.iter().map(|input| &input.name[..]).collect();
        if names.len() > inputs.len() {
            // Older models list initializers among the inputs.
            let weights = crate::declared::weight_names(self.proto);
            names.retain(|name| !weights.contains(name));
        }
        if names.len() != inputs.len() {
            let (name, given) = (self.name, inputs.len());
            return Err(b.error(format!("{name:?} must have {given} inputs, but it has {}", names.len())));
        }
        let inputs = names.into_iter().zip(inputs).map(|(name, value)| (name, Ok(Some(value))));
        let scope =
            Scope::new(self.owner.enter(&format!("{:?}", self.name))?, self.proto, inputs, Some(self.captured))?;
        let outputs = scope.compute(b, self.proto, &order::outputs(self.proto).collect::<Vec<_>>());
        self.owner.announce(b);
        outputs
    }
}
