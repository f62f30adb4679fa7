//! Makes the graph's inputs from the model's declarations and the user's options.
//!
//! Invariant: a dimension's name stands for one size in all inputs, however that size was given,
//! and every option has an effect or is refused.

use std::collections::{HashMap, HashSet};

use wootz_graph::{Absence, Builder, DType, Dim, Error, Result, Tensor, ValueId};

use crate::declared::{self, Declared, DeclaredDim};
use crate::file::domain;
use crate::proto::{GraphProto, NodeProto};
use crate::scope::{Binding, Context};
use crate::tensor::{self, check_rank};
use crate::value::Value;
use crate::{CustomOperators, order, sparse};

/// What is fixed at compile time, beyond what the model fixes itself.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// `--dim`: sizes of named dimensions.
    pub dims: Vec<(String, usize)>,
    /// `--shape`: whole shapes of inputs. Their named dimensions are fixed in other inputs too.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// `--const`: values of inputs, which then leave the signature. Their shapes act as `shapes` do.
    pub constants: Vec<(String, Tensor)>,
    /// `--overridable`: inputs with an initializer that stay in the signature, with that as their default.
    pub overridable: Vec<String>,
    /// `--output`: tensors of the main graph that become outputs, after the model's own.
    pub outputs: Vec<String>,
    /// Operators of the caller's own.
    pub custom: Option<&'static dyn CustomOperators>,
}

impl ImportOptions {
    /// The names of the model's own outputs, and then of the further ones.
    pub(crate) fn all_outputs<'a>(&'a self, graph: &'a GraphProto) -> impl Iterator<Item = &'a str> {
        order::outputs(graph).chain(self.outputs.iter().map(String::as_str))
    }

    /// The caller's operators, if they define that of `node`.
    pub(crate) fn custom_for(&self, node: &NodeProto) -> Option<&'static dyn CustomOperators> {
        self.custom.filter(|custom| custom.defines(domain(&node.domain), &node.op_type))
    }
}

/// Adds the model's inputs, and returns their names and values. Those left to an initializer are left out.
pub fn declare(b: &mut Builder, context: &Context) -> Result<Vec<(String, Binding)>> {
    let (graph, options) = (&context.model.graph, context.options);
    let weights = declared::weight_names(graph);
    let constant = |name: &str| options.constants.iter().find(|(given, _)| given == name).map(|(_, tensor)| tensor);
    let mut inputs = declared::inputs(graph);
    let defaulted = || inputs.iter().map(|input| &input.name).filter(|name| weights.contains(&name[..]));
    for name in &options.overridable {
        if !defaulted().any(|known| known == name) {
            return Err(unknown(&format!("--overridable {name}"), "input with a default", name, defaulted()));
        }
        if constant(name).is_some() {
            return Err(Error(format!("input {name:?} cannot be both --overridable and --const")));
        }
    }
    let is_kept = |name: &String| constant(name).is_some() || options.overridable.contains(name);
    inputs.retain(|input| !weights.contains(&input.name[..]) || is_kept(&input.name));

    let mut pins = Pins::default();
    for (name, size) in &options.dims {
        let option = format!("--dim {name}={size}");
        if !dimension_names(&inputs).any(|known| known == name) {
            return Err(unknown(&option, "dimension", name, dimension_names(&inputs)));
        }
        pins.pin(name, *size, &option)?;
    }
    for (name, shape) in &options.shapes {
        let option = format!("--shape {name}={}", shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x"));
        pins.fit(find(&mut inputs, name, &option)?, shape, &option)?;
    }
    for (name, tensor) in &options.constants {
        let option = format!("--const {name}");
        let input = find(&mut inputs, name, &option)?;
        if constant(name) != Some(tensor) {
            return Err(Error(format!("{option} is given twice, with different values")));
        }
        if input.element != tensor.dtype().name() {
            let (declared, given) = (input.type_text(), tensor.dtype());
            return Err(Error(format!("{option}: input {name:?} is {declared}, but the given elements are {given}")));
        }
        pins.fit(input, tensor.shape(), &option)?;
    }

    let refusals: HashMap<&String, String> =
        graph.input.iter().filter_map(|info| Some((&info.name, declared::refusal(info)?))).collect();
    let mut values = Vec::new();
    for input in &inputs {
        b.set_origin(&input.name, &format!("input {:?}", input.name));
        let value = match (refusals.get(&input.name), constant(&input.name)) {
            (Some(why), _) => Err(b.error(why)),
            (_, Some(tensor)) => Ok(Value::Tensor(b.constant(tensor.clone()))),
            _ => pins.input(b, input).and_then(|value| allow_absence(b, context, input, value)),
        };
        if let Err(failure) = &value {
            context.tolerate(failure)?;
        }
        values.push((input.name.clone(), value.map(Some)));
    }
    Ok(values)
}

/// Lets the caller leave out `input`, the last so far, if it is optional or its default is kept.
fn allow_absence(b: &mut Builder, context: &Context, input: &Declared, value: ValueId) -> Result<Value> {
    if context.options.overridable.contains(&input.name) {
        let graph = &context.model.graph;
        let default = match graph.sparse_initializer.iter().find(|weight| sparse::name(weight) == input.name) {
            Some(weight) => sparse::load(weight, context),
            None => {
                let weight = graph.initializer.iter().find(|weight| weight.name == input.name);
                tensor::load(weight.expect("it has a default"), &context.model.folder)
            }
        };
        let default = default.map_err(|why| b.error(why))?;
        let (declared, shape) = (b.shape(value), default.shape());
        let fits = |(dim, &size): (&Dim, &usize)| dim.as_fixed().is_none_or(|fixed| fixed as usize == size);
        if default.dtype() != b.dtype(value) || declared.len() != shape.len() || !declared.iter().zip(shape).all(fits) {
            let (declared, dtype) = (b.type_text(value), default.dtype());
            return Err(b.error(format!("it is {declared}, but its default is {dtype}{shape:?}")));
        }
        b.allow_absence(Absence::Default(default))?;
    } else if input.optional {
        b.allow_absence(Absence::Flagged)?;
        let (_, present) = b.presence(value).expect("it was just given a flag");
        return Ok(Value::optional(present, Some(Value::Tensor(value))));
    }
    Ok(Value::Tensor(value))
}

fn dimension_names(inputs: &[Declared]) -> impl Iterator<Item = &String> {
    inputs.iter().flat_map(|input| input.shape.iter().flatten()).filter_map(|dim| match dim {
        DeclaredDim::Named(name) => Some(name),
        DeclaredDim::Fixed(_) => None,
    })
}

fn find<'a>(inputs: &'a mut [Declared], name: &str, option: &str) -> Result<&'a mut Declared> {
    match inputs.iter().position(|input| input.name == name) {
        Some(position) => Ok(&mut inputs[position]),
        None => Err(unknown(option, "input", name, inputs.iter().map(|input| &input.name))),
    }
}

fn unknown<'a>(option: &str, kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let mut seen = HashSet::new();
    let known: Vec<String> = known.filter(|&name| seen.insert(name)).map(|name| format!("{name:?}")).collect();
    let choices = if known.is_empty() { "none with a name".into() } else { known.join(", ") };
    Error(format!("{option}: the model has no {kind} named {name:?}; it has {choices}"))
}

/// What each dimension's name stands for.
#[derive(Default)]
struct Pins {
    /// The size, and the option that gave it.
    fixed: HashMap<String, (usize, String)>,
    symbols: HashMap<String, Dim>,
}

impl Pins {
    fn pin(&mut self, name: &str, size: usize, option: &str) -> Result<()> {
        match self.fixed.entry(name.into()).or_insert_with(|| (size, option.into())) {
            (known, _) if *known == size => Ok(()),
            (known, by) => Err(Error(format!("{option} makes dimension {name:?} {size}, but {by} makes it {known}"))),
        }
    }

    /// Requires `input` to have `shape`.
    fn fit(&mut self, input: &mut Declared, shape: &[usize], option: &str) -> Result<()> {
        let dims = input.shape.get_or_insert_with(|| shape.iter().copied().map(DeclaredDim::Fixed).collect());
        let mut fits = dims.len() == shape.len();
        for (dim, &size) in dims.iter().zip(shape) {
            match dim {
                DeclaredDim::Named(name) if fits => self.pin(name, size, option)?,
                _ => fits &= *dim == DeclaredDim::Fixed(size),
            }
        }
        if !fits {
            let (name, declared) = (&input.name, input.type_text());
            return Err(Error(format!("{option}: input {name:?} is {declared}, so it cannot have shape {shape:?}")));
        }
        Ok(())
    }

    fn input(&mut self, b: &mut Builder, input: &Declared) -> Result<ValueId> {
        let Some(&dtype) = DType::ALL.iter().find(|dtype| dtype.name() == input.element) else {
            return Err(b.error(format!("the type {} is not supported", input.element)));
        };
        tensor::check_passable(dtype).map_err(|why| b.error(why))?;
        let Some(dims) = &input.shape else {
            return Err(b.error(format!("the model gives it no shape; give one with --shape {}=SHAPE", input.name)));
        };
        check_rank(dims.len()).map_err(|why| b.error(why))?;
        let shape = dims.iter().map(|dim| self.dim(b, dim)).collect::<Result<Vec<_>>>()?;
        b.input(&input.name, dtype, &shape)
    }

    fn dim(&mut self, b: &mut Builder, dim: &DeclaredDim) -> Result<Dim> {
        let size = match dim {
            DeclaredDim::Fixed(size) => *size,
            DeclaredDim::Named(name) => match self.fixed.get(name) {
                Some(&(size, _)) => size,
                None => return Ok(*self.symbols.entry(name.clone()).or_insert_with(|| b.symbol(name))),
            },
        };
        size.try_into().map(Dim::fixed).map_err(|_| b.error(format!("the size {size} is too large")))
    }
}
