//! The importer, judged by what its graphs compute and by what it says when it refuses.

mod arithmetic;
mod control;
mod damaged;
mod elementwise;
mod files;
mod functions;
mod images;
mod indexing;
mod limits;
mod optimised;
mod options;
mod quantized;
mod random;
mod recurrent;
mod refusals;
mod resampling;
mod searching;
mod sequences;
mod sparse;
mod spectral;
mod transformer;
mod windows;

use wootz_graph::{DType, Graph, Result, Tensor, interpret, optimize};
use wootz_onnx::ImportOptions;
use wootz_onnx::testing::{AttributeProto, Model, f32s, i64s, tensor};

/// The f32 tensor 0, 1, 2...
fn counting(shape: &[usize]) -> Tensor {
    tensor(DType::F32, shape, 0..shape.iter().product::<usize>() as u32)
}

fn floats(values: &[f32]) -> Tensor {
    f32s(&[values.len()], values)
}

fn list(values: &[i64]) -> Tensor {
    i64s(&[values.len()], values)
}

fn bools(values: &[u8]) -> Tensor {
    tensor(DType::Bool, &[values.len()], values.iter().copied())
}

/// A tensor as text, such as `f32[2] 0.5 -1`, with floats rounded to four decimals.
fn show(tensor: &Tensor) -> String {
    let elements = tensor.iter().map(|element| match tensor.dtype().is_float() {
        true => format!(" {}", (element.to_f64() * 1e4).round() / 1e4 + 0.0),
        false => format!(" {}", element.to_i128()),
    });
    format!("{}{:?}{}", tensor.dtype(), tensor.shape(), elements.collect::<String>())
}

/// The outputs as text, or the failure of the run. Optimising must not change either.
fn run(graph: &Graph, inputs: &[Tensor]) -> String {
    graph.verify().unwrap();
    let text = |outputs: Result<Vec<Tensor>>| match outputs {
        Ok(outputs) => outputs.iter().map(show).collect::<Vec<_>>().join("; "),
        Err(error) => error.to_string(),
    };
    let plain = text(interpret(graph, inputs));
    assert_eq!(plain, text(interpret(&optimize(graph.clone()).unwrap(), inputs)));
    plain
}

fn refusal(model: &Model) -> String {
    model.import().unwrap_err().to_string()
}

/// A model of one node, with its inputs.
#[derive(Clone)]
struct Case {
    model: Model,
    feeds: Vec<Tensor>,
}

fn op(op_type: &str, opset: i64, attributes: impl IntoIterator<Item = AttributeProto>) -> Case {
    Case { model: Model::new(opset).node(op_type, "", "", attributes), feeds: Vec::new() }.outputs(1)
}

impl Case {
    fn operand(&mut self) -> String {
        let inputs = &mut self.model.graph.node[0].input;
        inputs.push(format!("x{}", inputs.len()));
        inputs[inputs.len() - 1].clone()
    }

    /// An input given at run time. Each of its dimensions is a symbol of its own.
    fn on(mut self, tensor: Tensor) -> Case {
        let name = self.operand();
        self.model = self.model.input(&name, tensor.dtype(), &vec!["?"; tensor.shape().len()].join(","));
        self.feeds.push(tensor);
        self
    }

    /// An input given as an initializer.
    fn with(mut self, tensor: Tensor) -> Case {
        let name = self.operand();
        self.model = self.model.weight(&name, &tensor);
        self
    }

    fn omit(mut self) -> Case {
        self.model.graph.node[0].input.push(String::new());
        self
    }

    fn outputs(mut self, count: usize) -> Case {
        let names: Vec<String> = (0..count).map(|k| format!("y{k}")).collect();
        self.model.graph.output.clear();
        self.model = self.model.output(&names.join(","));
        self.model.graph.node[0].output = names;
        self
    }

    /// Requires `expected` with every dimension dynamic, and again with every dimension fixed.
    #[track_caller]
    fn gives(&self, expected: &str) {
        assert_eq!(self.dynamic(), expected, "with dynamic shapes");
        assert_eq!(self.fixed(), expected, "with fixed shapes");
    }

    /// The outputs, the refusal or the failure of the run.
    fn dynamic(&self) -> String {
        self.outcome(&ImportOptions::default())
    }

    fn fixed(&self) -> String {
        let inputs = self.model.graph.input.iter().zip(&self.feeds);
        let shapes = inputs.map(|(input, feed)| (input.name.clone(), feed.shape().to_vec())).collect();
        self.outcome(&ImportOptions { shapes, ..ImportOptions::default() })
    }

    fn outcome(&self, options: &ImportOptions) -> String {
        self.model.import_with(options).map_or_else(|error| error.to_string(), |graph| run(&graph, &self.feeds))
    }
}
