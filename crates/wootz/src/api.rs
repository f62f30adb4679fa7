//! The compiler as packed functions in the global registry. They are registered when the program starts.
//!
//! | Name | Signature |
//! | --- | --- |
//! | `wootz.import` | `(path: str, options) -> Graph` |
//! | `wootz.optimize` | `(Graph) -> Graph` |
//! | `wootz.emit` | `(Graph, stage: str, options) -> str`; the stage is `graph`, `kernels`, `llvm` or `asm` |
//! | `wootz.compile` | `(Graph, output: str, options) -> None` writes a `.so`, `.a` or `.o` |
//! | `wootz.build` | `(Graph, options) -> Function` compiles and loads it |
//! | `wootz.te.var` | `(name: str) -> Expr`, a symbolic size |
//! | `wootz.te.const` | `(int or float or bool, dtype) -> Expr` |
//! | `wootz.te.placeholder` | `(shape: array<Expr>, dtype, name: str) -> Tensor` |
//! | `wootz.te.constant` | `(data: DLPack tensor, name: str) -> Tensor` copies the data |
//! | `wootz.te.reduce_axis` | `(extent: Expr, name: str) -> IterVar` |
//! | `wootz.te.compute` | `(shape: array<Expr>, element: Function, name: str) -> Tensor` |
//! | `wootz.te.read` | `(Tensor, indices: array<Expr>) -> Expr` |
//! | `wootz.te.apply` | `(operation: str, operands: array<Expr>) -> Expr` |
//! | `wootz.te.cast` | `(Expr, dtype) -> Expr` |
//! | `wootz.te.reduce` | `(operation: str, term: Expr, axes: array<IterVar>) -> Expr`; `sum`, `max` or `min` |
//! | `wootz.te.shape` | `(Tensor) -> array<int or Expr>` |
//! | `wootz.te.dtype` | `(Expr or Tensor) -> dtype` |
//! | `wootz.te.lower` | `(inputs: array<Tensor>, outputs: array<Tensor>) -> Graph` |
//! | `wootz.te.build` | `(inputs: array<Tensor>, outputs: array<Tensor>, options) -> Function` |
//!
//! - The objects' type keys are `wootz.Graph`, `wootz.te.Expr`, `wootz.te.IterVar` and `wootz.te.Tensor`.
//! - An `Expr` argument also takes a bool, an integer, a float, an `IterVar` or a `Tensor` of rank 0.
//! - A `dtype` argument takes a data type, or a name such as `f32` or `float32`.
//! - `element` is called once, with one `IterVar` for each axis, and returns an `Expr` or what converts to one.
//! - `options` is None, or a map with any of `target: str`, `optimize: str` (`speed` or `size`), `strict_math: bool`,
//!   `weights: str` (`f16`, `bf16`, `int8` or `int4`), `compute: str` (`bf16` or `int8`), `dims: map<str, int>`,
//!   `shapes: map<str, array<int>>` and `outputs: array<str>`. The last three take effect in `wootz.import`.
//! - The operations of `wootz.te.apply` are `neg abs not sqrt exp log tanh erf sin cos floor ceil round`, with one
//!   operand; `add sub mul div floor_div mod pow min max and or xor eq ne lt le gt ge`, with two; and `select`.
//!
//! The importer looks for these, which users register. The domain of ONNX's own operators is `ai.onnx`.
//!
//! | Name | Signature |
//! | --- | --- |
//! | `wootz.onnx.compute.DOMAIN.TYPE` | `(inputs: array<Tensor or None>, attributes: map<str, any>) -> outputs` |
//! | `wootz.onnx.shape.DOMAIN.TYPE` | The same, returning any further operands and then a new placeholder for each output |
//! | `wootz.onnx.run.DOMAIN.TYPE` | `(inputs..., further operands..., outputs...)`, as DLPack tensors, at run time |
//!
//! The first two return a `Tensor` or an array of them. An attribute is an int, a float, a str, an array of one of
//! those, or a constant `Tensor`.

use std::path::{Path, PathBuf};

use wootz_ffi::{
    Arg, DType, Error, FromArg, Function, FunctionLookup, Map, Mismatch, Module, Ref, Result, TensorView, ToArg, Value,
    object, register_function,
};

use crate::embed::Product;
use crate::pipeline::{self, Goal, OpenModel, Stage};
use crate::te::operation::{Operation, reduction_named};
use crate::te::{self, Expr, IterVar, Tensor};
use crate::{Compute, Options, WeightType};

object! {
    struct GraphNode as "wootz.Graph" {
        /// Holds a [`Graph`]. A module is the one kind of object with contents that are not reflected.
        contents: Module,
    }
}

#[derive(Clone)]
struct Graph {
    graph: wootz_graph::Graph,
    /// The files that the weights are mapped from.
    sources: Vec<PathBuf>,
}

impl FunctionLookup for Graph {
    fn lookup(&self, _: &str) -> Result<Option<Function>> {
        Ok(None)
    }
}

impl Graph {
    fn into_object(self) -> Ref<GraphNode> {
        Ref::new(GraphNode { contents: Module::new(self) })
    }
}

impl FromArg for Graph {
    fn expected() -> String {
        Ref::<GraphNode>::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Graph, Mismatch> {
        let node = Ref::<GraphNode>::from_arg(arg)?;
        node.contents.downcast_ref().cloned().ok_or_else(|| Mismatch::invalid(arg, "holds no graph"))
    }
}

type Settings = Option<Map<String, Value>>;

fn options(settings: Settings) -> Result<Options> {
    settings.iter().flat_map(Map::iter).try_fold(Options::new(), |options, (name, value)| {
        let set = || match &name[..] {
            "target" => Ok(options.target(value.get::<&str>()?)),
            "optimize" => Ok(options.optimize(value.get::<&str>()?.parse()?)),
            "strict_math" => Ok(options.strict_math(value.get()?)),
            "weights" => Ok(options.weights(value.get::<&str>()?.parse::<WeightType>()?)),
            "compute" => Ok(options.compute(value.get::<&str>()?.parse::<Compute>()?)),
            "dims" => Ok(value.get::<Map<String, usize>>()?.iter().fold(options, |all, dim| all.dim(dim.0, dim.1))),
            "shapes" => {
                let shapes = value.get::<Map<String, Vec<usize>>>()?;
                Ok(shapes.iter().fold(options, |all, (input, shape)| all.shape(input, &shape)))
            }
            "outputs" => Ok(value.get::<Vec<String>>()?.into_iter().fold(options, Options::output)),
            _ => Err(Error::value_error(
                "the options are target, optimize, strict_math, weights, compute, dims, shapes and outputs",
            )),
        };
        set().map_err(|error: Error| error.context(format_args!("option {name:?}")))
    })
}

register_function!("wootz.import", |path: &str, settings: Settings| -> Result<_> {
    let (options, model) = (options(settings)?, OpenModel::open(Path::new(path))?);
    Ok(Graph { graph: model.import(&options)?, sources: model.sources() }.into_object())
});

register_function!("wootz.optimize", |Graph { graph, sources }: Graph| -> Result<_> {
    Ok(Graph { graph: wootz_graph::optimize(graph).map_err(Error::value_error)?, sources }.into_object())
});

register_function!("wootz.emit", |graph: Graph, stage: &str, settings: Settings| -> Result<_> {
    let options = options(settings)?;
    Ok(match stage.parse()? {
        // As it stands, so that a caller can see what `wootz.optimize` did.
        Stage::Graph => graph.graph.to_string(),
        stage => pipeline::pipeline(graph.graph, &options, Goal::Text(stage), &|_| {})?,
    })
});

register_function!("wootz.compile", |graph: Graph, output: &str, settings: Settings| -> Result<_> {
    let options = options(settings)?;
    let product = Product::new(Path::new(output), &graph.sources, &options)?;
    pipeline::pipeline(graph.graph, &options, Goal::Library(product), &|_| {})?;
    Ok(())
});

register_function!("wootz.build", |graph: Graph, settings: Settings| {
    pipeline::function(graph.graph, &options(settings)?)
});

register_function!("wootz.te.var", te::var);
register_function!("wootz.te.reduce_axis", |extent: Expr, name: &str| te::reduce_axis(name, extent));
register_function!("wootz.te.cast", |value: Expr, dtype: DType| value.cast(dtype));
register_function!("wootz.te.constant", |data: TensorView<'_>, name: &str| te::constant(name, data));

register_function!("wootz.te.const", |value: Expr, dtype: DType| {
    let typed = value.cast(dtype);
    typed.dtype().map(|_| typed)
});

register_function!("wootz.te.placeholder", |shape: Vec<Expr>, dtype: DType, name: &str| {
    te::placeholder(name, dtype, shape)
});

register_function!("wootz.te.compute", |shape: Vec<Expr>, element: Function, name: &str| {
    te::compute_any_rank(name, &shape, |axes| {
        let result = element.call(&axes.iter().map(IterVar::to_arg).collect::<Vec<_>>())?;
        result.get().map_err(|error| error.context(format_args!("the element of {name:?}")))
    })
});

register_function!("wootz.te.read", |tensor: Tensor, index: Vec<Expr>| tensor.at(index));

register_function!("wootz.te.apply", |name: &str, operands: Vec<Expr>| {
    Operation::named(name).map(|_| Expr::apply(name, operands)).map_err(Error::value_error)
});

register_function!("wootz.te.reduce", |name: &str, term: Expr, axes: Vec<IterVar>| {
    reduction_named(name).map(|_| Expr::reduce(name, term, &axes)).map_err(Error::value_error)
});

register_function!("wootz.te.shape", |tensor: Tensor| {
    let size = |size: &Expr| size.as_int().map_or_else(|| size.to_arg().get(), |fixed| Ok(Value::from(fixed)));
    tensor.shape().iter().map(size).collect::<Vec<_>>()
});

register_function!("wootz.te.dtype", |value: Arg<'_>| match value.get::<Tensor>() {
    Ok(tensor) => Ok(tensor.dtype()),
    Err(_) => value.get::<Expr>()?.dtype(),
});

register_function!("wootz.te.lower", |inputs: Vec<Tensor>, outputs: Vec<Tensor>| -> Result<_> {
    let graph = te::lower::graph(&inputs, &outputs).map_err(Error::value_error)?;
    Ok(Graph { graph, sources: Vec::new() }.into_object())
});

register_function!("wootz.te.build", |inputs: Vec<Tensor>, outputs: Vec<Tensor>, settings: Settings| {
    te::build(&inputs, &outputs, &options(settings)?)
});
