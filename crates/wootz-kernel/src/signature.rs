//! What a model takes and gives, and the liberties that a caller may take with each tensor.

use wootz_graph::{Absence, DType, Dim, Graph, Op, Port, Type};

use crate::cache::Cache;

/// A model's inputs and outputs.
pub struct Signature {
    /// The names of the symbols.
    pub symbols: Vec<String>,
    /// How many of the first symbols the inputs' shapes give. The rest depend on data.
    pub given: usize,
    /// Each dimension is a constant or one symbol.
    pub inputs: Vec<Argument>,
    /// Dimensions are any functions of the symbols.
    pub outputs: Vec<Argument>,
}

/// An input or output.
pub struct Argument {
    /// The model's name for it.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// The position among the weights of the input's default value.
    pub default: Option<usize>,
    /// Whether the input may be absent, which the next input then says.
    pub is_optional: bool,
    /// Whether the input is a string of bytes that only external functions read.
    pub is_opaque: bool,
    /// The input that the output extends, as a key/value cache does, and so may share memory with.
    pub extends: Option<usize>,
    /// The axis along which it does so, if the two can be one buffer that is updated in place.
    pub cache_axis: Option<usize>,
}

impl Signature {
    /// The signature of `graph`, whose inputs' defaults are the weights from `first_default` on.
    pub(crate) fn new(graph: &Graph, first_default: usize) -> Signature {
        let plain = |port: &Port| Argument {
            name: port.name.clone(),
            ty: graph[port.value].ty.clone(),
            default: None,
            is_optional: false,
            is_opaque: false,
            extends: None,
            cache_axis: None,
        };
        // For each value: whether an external function reads it, and whether anything else does.
        let mut readers = vec![[false; 2]; graph.nodes.len()];
        for node in &graph.nodes {
            let kind = usize::from(!matches!(node.op, Op::External { .. }));
            node.operands.iter().for_each(|operand| readers[operand.number()][kind] = true);
        }
        graph.outputs.iter().for_each(|output| readers[output.value.number()][1] = true);

        let mut defaults = first_default..;
        let input = |(position, port): (usize, &Port)| {
            let (Type { dtype, shape }, absence) = (&graph[port.value].ty, graph.absences.get(&position));
            let is_bytes = *dtype == DType::U8 && matches!(shape[..], [length] if length.as_fixed().is_none());
            Argument {
                default: matches!(absence, Some(Absence::Default(_))).then(|| defaults.next()).flatten(),
                is_optional: absence == Some(&Absence::Flagged),
                is_opaque: is_bytes && readers[port.value.number()] == [true, false],
                ..plain(port)
            }
        };
        let output = |port: &Port| {
            let start = matches!(graph[port.value].op, Op::Concat(_)).then(|| graph[port.value].operands[0]);
            Argument { extends: graph.inputs.iter().position(|input| Some(input.value) == start), ..plain(port) }
        };
        let mut outputs: Vec<Argument> = graph.outputs.iter().map(output).collect();
        for Cache { input, output, axis } in Cache::all(graph) {
            (outputs[output].extends, outputs[output].cache_axis) = (Some(input), Some(axis));
        }
        Signature {
            symbols: graph.symbols.iter().map(|symbol| symbol.name.clone()).collect(),
            given: graph.symbols.partition_point(|symbol| !symbol.from_data),
            inputs: graph.inputs.iter().enumerate().map(input).collect(),
            outputs,
        }
    }

    /// A dimension in the model's own names.
    pub fn dim_text(&self, dim: Dim) -> String {
        dim.text(&|id| self.symbols[id as usize].clone())
    }
}
