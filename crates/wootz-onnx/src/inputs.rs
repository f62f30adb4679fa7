//! Makes the graph's inputs from the model's declarations and the user's options.
//!
//! Invariant: a dimension's name stands for one size in all inputs, however that size was given,
//! and every option has an effect or is refused.

use std::collections::{HashMap, HashSet};

use wootz_graph::{Absence, Builder, DType, Dim, Error, Result, Tensor, ValueId};

use crate::CustomOperators;
use crate::declared::{self, Declared, DeclaredDim};
use crate::file::{ModelFile, domain};
use crate::proto::NodeProto;
use crate::tensor::{self, check_rank};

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
    /// Operators of the caller's own.
    pub custom: Option<&'static dyn CustomOperators>,
}

impl ImportOptions {
    /// The caller's operators, if they define that of `node`.
    pub(crate) fn custom_for(&self, node: &NodeProto) -> Option<&'static dyn CustomOperators> {
        self.custom.filter(|custom| custom.defines(domain(&node.domain), &node.op_type))
    }
}

/// Adds the inputs of `graph`, and returns their values by name. Those left to an initializer are left out.
pub fn declare(b: &mut Builder, model: &ModelFile, options: &ImportOptions) -> Result<HashMap<String, ValueId>> {
    let graph = &model.graph;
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

    let mut values = HashMap::new();
    for input in &inputs {
        b.set_origin(&input.name, &format!("input {:?}", input.name));
        let value = match constant(&input.name) {
            Some(tensor) => b.constant(tensor.clone()),
            None => pins.input(b, input)?,
        };
        if options.overridable.contains(&input.name) {
            let weight = graph.initializer.iter().find(|weight| weight.name == input.name).expect("it has a default");
            let default = tensor::load(weight, &model.folder).map_err(|why| b.error(why))?;
            let (declared, shape) = (b.shape(value), default.shape());
            let fits = |(dim, &size): (&Dim, &usize)| dim.as_fixed().is_none_or(|fixed| fixed as usize == size);
            if default.dtype() != b.dtype(value)
                || declared.len() != shape.len()
                || !declared.iter().zip(shape).all(fits)
            {
                return Err(b.error(format!(
                    "it is {}, but its default is {}{shape:?}",
                    b.type_text(value),
                    default.dtype()
                )));
            }
            b.allow_absence(Absence::Default(default))?;
        } else if input.optional && constant(&input.name).is_none() {
            b.allow_absence(Absence::Flagged)?;
        }
        if values.insert(input.name.clone(), value).is_some() {
            return Err(b.error("the model declares it twice"));
        }
    }
    Ok(values)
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
