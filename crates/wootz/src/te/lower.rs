//! Gives tensors their values in a graph, each once, and after those that it reads.

use std::collections::{HashMap, HashSet};

use wootz_ffi::Object;
use wootz_graph::{Builder, Dim, Error, Graph, Result, Type, ValueId};

use super::flatten::Flat;
use super::indices::Indices;
use super::nest::{Nest, Source, checked_size};
use super::tensor::describe;
use super::{Expr, Tensor, placeholder, var};

/// The graph that computes `outputs` from `inputs`.
pub(crate) fn graph(inputs: &[Tensor], outputs: &[Tensor]) -> Result<Graph> {
    if outputs.is_empty() {
        return Err(Error("there are no outputs".into()));
    }
    let mut b = Builder::default();
    let mut lowering = Lowering::new(&mut b);
    lowering.number_namesakes(inputs);
    for input in inputs {
        lowering.declare(input)?;
    }
    for input in inputs {
        // A dimension such as `2 * n` could only be given a symbol of its own.
        let (expected, declared) = (lowering.type_of(input)?, lowering.values[input.identity()]);
        for (axis, (size, expected)) in lowering.b.shape(declared).into_iter().zip(expected.shape).enumerate() {
            lowering.b.require_equal(size, expected, &format!("dimension {axis} does not fit the other sizes"))?;
        }
    }
    for output in outputs {
        let value = lowering.value(output)?;
        lowering.b.output(output.name(), value);
    }
    Ok(b.finish())
}

pub(crate) struct Lowering<'a> {
    pub b: &'a mut Builder,
    /// What the builder's errors opened with at the start, such as the node that is being imported.
    context: String,
    values: HashMap<Object, ValueId>,
    sizes: HashMap<Object, Dim>,
    size_names: HashMap<Dim, Expr>,
    /// The names of the sizes that the inputs have.
    input_sizes: HashSet<String>,
    /// What to call the inputs that share a name.
    numbered: HashMap<Object, String>,
    indices: Indices,
}

impl<'a> Lowering<'a> {
    pub fn new(b: &'a mut Builder) -> Self {
        let (context, indices) = (b.error("").0, Indices::default());
        Lowering {
            b,
            context,
            values: HashMap::new(),
            sizes: HashMap::new(),
            size_names: HashMap::new(),
            input_sizes: HashSet::new(),
            numbered: HashMap::new(),
            indices,
        }
    }

    /// A placeholder that stands for a value which the graph already has.
    pub fn wrap(&mut self, name: &str, value: ValueId) -> Result<Tensor> {
        let mut size = |size: Dim| match size.as_fixed() {
            Some(size) => size.into(),
            None => {
                let named = self.size_names.entry(size).or_insert_with(|| var(&self.b.graph().dim_text(size)));
                self.sizes.insert(named.identity().clone(), size);
                self.indices.trust(size);
                named.clone()
            }
        };
        let shape: Vec<Expr> = self.b.shape(value).into_iter().map(&mut size).collect();
        let tensor = placeholder(name, self.b.dtype(value), shape).map_err(|why| self.b.error(why))?;
        self.values.insert(tensor.identity().clone(), value);
        Ok(tensor)
    }

    /// Whether the tensor is a placeholder that stands for nothing so far.
    pub fn is_unbound(&self, tensor: &Tensor) -> bool {
        tensor.is_placeholder() && !self.values.contains_key(tensor.identity())
    }

    /// Tells inputs of one name apart by their positions.
    fn number_namesakes(&mut self, inputs: &[Tensor]) {
        let mut first = HashMap::new();
        for (position, input) in inputs.iter().enumerate() {
            let earlier = *first.entry(input.name()).or_insert(position);
            if inputs[earlier].identity() != input.identity() {
                for position in [earlier, position] {
                    self.numbered.insert(inputs[position].identity().clone(), format!("{} {position}", input.name()));
                }
            }
        }
    }

    fn name_of(&self, tensor: &Tensor) -> String {
        self.numbered.get(tensor.identity()).map_or(tensor.name(), String::as_str).into()
    }

    fn two_sizes(&self, name: &str) -> Error {
        self.b.error(format!("two different sizes are named {name:?}: make it once and share it, or rename one"))
    }

    fn declare(&mut self, input: &Tensor) -> Result<()> {
        self.enter(input);
        if !self.is_unbound(input) {
            let why =
                if input.is_placeholder() { "it is an input twice" } else { "only a placeholder can be an input" };
            return Err(self.b.error(why));
        }
        let (name, mut shape) = (self.name_of(input), Vec::new());
        for (axis, size) in input.shape().into_iter().enumerate() {
            shape.push(match size.as_int() {
                Some(size) => size.into(),
                None if size.0.operation == "var" => {
                    if !self.sizes.contains_key(size.identity()) && !self.input_sizes.insert(size.name().into()) {
                        return Err(self.two_sizes(size.name()));
                    }
                    *self.sizes.entry(size.identity().clone()).or_insert_with(|| self.b.symbol(size.name()))
                }
                None => self.b.symbol(&format!("{name}.{axis}")),
            });
        }
        self.values.insert(input.identity().clone(), self.b.input(&name, input.dtype(), &shape)?);
        Ok(())
    }

    /// The type that `tensor` declares.
    pub fn type_of(&mut self, tensor: &Tensor) -> Result<Type> {
        self.enter(tensor);
        let (flat, roots) = Flat::of_sizes(&tensor.shape()).map_err(|why| self.b.error(why))?;
        let nest = self.nest(flat)?;
        let sizes: Vec<Option<Dim>> = roots.into_iter().map(|root| nest.dim(root)).collect();
        let shape = sizes.into_iter().map(|size| checked_size(self.b, size)).collect::<Result<_>>()?;
        Ok(Type { dtype: tensor.dtype(), shape })
    }

    /// The value of `root`, after adding whatever it needs to the graph.
    pub fn value(&mut self, root: &Tensor) -> Result<ValueId> {
        let mut pending = vec![root.clone()];
        while let Some(tensor) = pending.pop() {
            if self.values.contains_key(tensor.identity()) {
                continue;
            }
            let description = self.enter(&tensor);
            let value = match (&tensor.0.element, &tensor.0.data) {
                (Some(element), _) => {
                    let axes: Vec<_> = tensor.0.axes.iter().collect();
                    let flat = Flat::of_element(&axes, &Expr(element.clone()));
                    let (flat, root) = flat.map_err(|why| self.b.error(why))?;
                    let is_missing = |source: &&Tensor| !self.values.contains_key(source.identity());
                    let missing: Vec<Tensor> = flat.tensors.iter().rev().filter(is_missing).cloned().collect();
                    if !missing.is_empty() {
                        pending.push(tensor);
                        pending.extend(missing);
                        continue;
                    }
                    self.nest(flat)?.checked_tensor(root, axes.len(), tensor.name(), &description)?
                }
                (None, Some(data)) => {
                    let bytes = data.view().to_bytes().map_err(|why| self.b.error(why))?;
                    let dtype = data.view().dtype().to_dtype().expect("`to_bytes` accepted the type");
                    let shape = data.shape().iter().map(|&size| size as usize).collect();
                    self.b.constant(wootz_graph::Tensor::new(dtype, shape, bytes)?)
                }
                (None, None) => return Err(self.b.error("it is a placeholder, but not one of the inputs")),
            };
            if (self.b.dtype(value), self.b.rank(value)) != (tensor.dtype(), tensor.rank()) {
                return Err(self
                    .b
                    .error(format!("its elements make it {}, unlike its fields", self.b.type_text(value))));
            }
            self.values.insert(tensor.identity().clone(), value);
        }
        Ok(self.values[root.identity()])
    }

    /// Makes `tensor` the origin of what follows, and returns its description.
    fn enter(&mut self, tensor: &Tensor) -> String {
        let name = self.name_of(tensor);
        let description = self.context.clone() + &describe(&name);
        self.b.set_origin(&name, &description);
        description
    }

    /// Makes errors open as they did at the start, and `name` the origin of what follows.
    pub fn leave(&mut self, name: &str) {
        self.b.set_origin(name, self.context.strip_suffix(": ").unwrap_or(""));
    }

    fn nest(&mut self, flat: Flat) -> Result<Nest<'_>> {
        let size = |size: &Expr| {
            let unknown = || match size.name() {
                name if self.input_sizes.contains(name) => self.two_sizes(name),
                name => self.b.error(format!("no input has the size {name:?} as one of its dimensions")),
            };
            self.sizes.get(size.identity()).copied().ok_or_else(unknown)
        };
        let sizes = flat.sizes.iter().map(size).collect::<Result<Vec<_>>>()?;
        let source = |tensor: &Tensor| Source { name: self.name_of(tensor), value: self.values[tensor.identity()] };
        let sources = flat.tensors.iter().map(source).collect();
        Nest::new(self.b, &mut self.indices, flat.body, &sizes, sources)
    }
}
