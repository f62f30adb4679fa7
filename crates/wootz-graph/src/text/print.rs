//! Writes a graph as text, even one that does not verify.

use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use super::{keyword, numbered};
use crate::{Check, DType, Dim, Formula, Graph, Index, Node, Op, Scalar, Step, StepId, Tensor, Type, ValueId};

/// A constant with more elements shows only the first `SUMMARY_LEN`.
const MAX_FULL_LEN: usize = 16;
const SUMMARY_LEN: usize = 4;
/// A step whose text is longer gets a name, which also bounds the nesting.
const MAX_INLINE_LEN: usize = 60;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer::new(self).write(f, "")
    }
}

struct Printer<'a> {
    graph: &'a Graph,
    /// Distinct, and quoted unless they can only be read as symbols.
    symbols: Rc<[String]>,
}

impl Printer<'_> {
    fn new(graph: &Graph) -> Printer<'_> {
        let mut taken = HashSet::new();
        let text = |(id, symbol): (usize, &crate::Symbol)| {
            let mut name = symbol.name.clone();
            while !taken.insert(name.clone()) {
                name = format!("{name}#{id}");
            }
            let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            if is_word && numbered(&name, 'i').is_none() { name } else { format!("{name:?}") }
        };
        Printer { graph, symbols: graph.symbols.iter().enumerate().map(text).collect() }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, pad: &str) -> fmt::Result {
        let graph = self.graph;
        for value in graph.values() {
            let Node { op, ty, origin, .. } = &graph[value];
            let origin = if origin.is_empty() { String::new() } else { format!(" from {origin:?}") };
            writeln!(f, "{pad}{}: {} = {}{origin}", name(value), self.ty(ty), self.op(value))?;
            for block in op.blocks() {
                writeln!(f, "{pad}block {}", list(block.inputs.iter().map(|port| name(port.value))))?;
                Printer { graph: block, symbols: self.symbols.clone() }.write(f, &format!("{pad}  "))?;
                writeln!(f, "{pad}end")?;
            }
        }
        graph.checks.iter().try_for_each(|check| writeln!(f, "{pad}{}", self.check(check)))?;
        graph.outputs.iter().try_for_each(|port| writeln!(f, "{pad}output {:?} = {}", port.name, name(port.value)))
    }

    fn ty(&self, ty: &Type) -> String {
        format!("{}{}", ty.dtype, self.dims(&ty.shape))
    }

    fn dim(&self, dim: Dim) -> String {
        dim.text(&|id| self.symbols.get(id as usize).cloned().unwrap_or_else(|| format!("?{id}")))
    }

    fn dims(&self, dims: &[Dim]) -> String {
        format!("[{}]", list(dims.iter().map(|&dim| self.dim(dim))))
    }

    fn op(&self, value: ValueId) -> String {
        let node = &self.graph[value];
        let operands = list(node.operands.iter().copied().map(name));
        let binds = self.dims(&node.op.binds().iter().copied().map(Dim::symbol).collect::<Vec<_>>());
        let words = match &node.op {
            Op::Input => {
                let port = self.graph.inputs.iter().find(|port| port.value == value);
                vec!["input".into(), port.map_or("?".into(), |port| format!("{:?}", port.name))]
            }
            Op::Constant(tensor) => vec!["constant".into(), elements(tensor)],
            Op::Dims(dims) => vec!["dims".into(), self.dims(dims)],
            Op::Map(formula) => vec!["map".into(), operands, self.formula(formula, node)],
            Op::View(index) => vec![format!("view {operands}{}", self.dims(index))],
            Op::Reduce(op, axes) => vec![format!("reduce {} {operands} along {axes:?}", keyword(op))],
            Op::Contraction { operands: accesses, extents } => {
                let factors = accesses.iter().enumerate().map(|(number, access)| {
                    let padded = if access.padded { " padded" } else { "" };
                    format!("{}{}{padded}", operand(node, number), self.dims(&access.index))
                });
                vec!["contraction over".into(), self.dims(extents), list(factors)]
            }
            Op::Concat(axis) => vec![format!("concat {operands} along {axis}")],
            Op::Indexed { formula, reduction } => {
                let over =
                    reduction.as_ref().map(|(op, extents)| format!("{} over {}", keyword(op), self.dims(extents)));
                vec!["indexed".into(), over.unwrap_or_default(), operands, self.formula(formula, node)]
            }
            Op::External { name, results } => {
                let results = list(results.iter().map(|ty| self.ty(ty)));
                vec!["external".into(), operands, format!("calls {name:?} giving [{results}]")]
            }
            Op::Scan(op, axis) => vec![format!("scan {} {operands} along {axis}", keyword(op))],
            Op::Scatter(op, axis) => {
                vec!["scatter".into(), op.map(keyword).unwrap_or_default(), format!("{operands} along {axis}")]
            }
            Op::Sort { axis, descending } => {
                vec![format!("sort {operands} along {axis}"), if *descending { "descending" } else { "" }.into()]
            }
            Op::Measure(_) => vec![format!("measure {operands} binding {binds}")],
            Op::Branch(branch) => {
                let results = list(branch.results.iter().map(|ty| self.ty(ty)));
                vec![format!("branch {operands} binding {binds} giving [{results}]")]
            }
            Op::Loop(repeat) => {
                let (carries, limit) = (list(repeat.carries.iter().map(keyword)), self.dim(repeat.limit));
                let conditional = if repeat.is_conditional { "conditional" } else { "" };
                vec![
                    "loop".into(),
                    operands,
                    format!("binding {binds} carrying [{carries}] limit {limit}"),
                    conditional.into(),
                ]
            }
            Op::Result(number) => vec![format!("result {operands} number {number}")],
            Op::CheckedIndex { extent, text } => {
                vec![format!("checked_index {operands} within {} else {text:?}", self.dim(*extent))]
            }
        };
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// Steps are nested where they are used, except that shared, long and unused ones get names.
    fn formula(&self, formula: &Formula, node: &Node) -> String {
        if formula.steps().is_empty() {
            return "{ }".into();
        }
        let mut uses = vec![0; formula.steps().len()];
        for id in formula.steps().iter().flat_map(|(step, _)| step.uses()).chain([formula.result()]) {
            uses.get_mut(id.number()).into_iter().for_each(|count| *count += 1);
        }
        let (mut texts, mut lines) = (Vec::new(), Vec::new());
        for (number, (step, dtype)) in formula.steps().iter().enumerate() {
            let text = self.step(step, *dtype, node, &texts);
            let is_inline = match uses[number] {
                0 => false,
                1 => text.len() <= MAX_INLINE_LEN || number == formula.result().number(),
                _ => matches!(step, Step::Operand(_) | Step::Const(_)),
            };
            if is_inline {
                texts.push(text);
            } else {
                texts.push(format!("t{}", lines.len()));
                lines.push(format!("t{} = {text}; ", lines.len()));
            }
        }
        format!("{{ {}{} }}", lines.concat(), texts[formula.result().number()])
    }

    fn step(&self, step: &Step, dtype: DType, node: &Node, texts: &[String]) -> String {
        let text = |id: StepId| texts.get(id.number()).cloned().unwrap_or("?".into());
        let call = |function: String| format!("{function}({})", list(step.uses().into_iter().map(text)));
        match step {
            Step::Operand(number) => operand(node, *number),
            Step::Read(read) => {
                let index = read.index.iter().map(|&index| match index {
                    Index::Dim(dim) => self.dim(dim),
                    Index::Computed(id) => format!("@{}", text(id)),
                });
                let outside = read.outside.map_or(String::new(), |fill| format!(" else {}", number(fill)));
                format!("{}[{}]{outside}", operand(node, read.operand), list(index))
            }
            Step::Const(value) => format!("{}:{dtype}", number(*value)),
            Step::Dim(dim) => format!("dim({})", self.dim(*dim)),
            Step::Unary(crate::Unary::Reinterpret(to), a) => format!("reinterpret({}, {to})", text(*a)),
            Step::Unary(op, _) => call(keyword(op)),
            Step::Binary(op, ..) => call(keyword(op)),
            Step::Select(..) => call("select".into()),
            Step::Cast(a) => format!("cast({}, {dtype})", text(*a)),
        }
    }

    fn check(&self, check: &Check) -> String {
        let ways: Vec<String> = check.any_zero.iter().map(|&dim| format!("{} == 0", self.dim(dim))).collect();
        let values = check.message.values.iter().map(|&dim| format!(" {{{}}} ", self.dim(dim))).chain([String::new()]);
        let message: String =
            check.message.text.iter().zip(values).map(|(piece, gap)| format!("{piece:?}{gap}")).collect();
        format!("check {} else {message}", ways.join(" or "))
    }
}

fn name(value: ValueId) -> String {
    format!("%{}", value.number())
}

fn operand(node: &Node, number: usize) -> String {
    node.operands.get(number).map_or("%?".into(), |&value| name(value))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn elements(tensor: &Tensor) -> String {
    match tensor.len() {
        0..=MAX_FULL_LEN => format!("[{}]", list(tensor.iter().map(number))),
        len => format!("[{}, ... {} more]", list(tensor.iter().take(SUMMARY_LEN).map(number)), len - SUMMARY_LEN),
    }
}

fn number(value: Scalar) -> String {
    match value.dtype() {
        DType::Bool => (value.bits() != 0).to_string(),
        DType::F64 => format!("{:?}", value.to_f64()),
        dtype if dtype.is_float() => format!("{:?}", value.to_f64() as f32),
        _ => value.to_i128().to_string(),
    }
}
