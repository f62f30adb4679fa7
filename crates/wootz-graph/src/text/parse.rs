//! Reads the text form. The result has been verified; symbols are numbered as they first appear.

use std::collections::HashMap;
use std::str::FromStr;

use super::tokens::{Parsed, Tokens};
use super::{keyword, numbered};
use crate::{
    Access, Atom, Binary, Branch, Carry, Check, DType, Dim, Error, Formula, Graph, Index, Loop, Message, Node, Op,
    Port, Read, Reduce, Scalar, Step, StepId, Symbol, Tensor, Type, Unary, ValueId,
};

/// Parsing recurses, so nesting is limited.
const MAX_DEPTH: usize = 64;

const REDUCE: &[Reduce] = &[Reduce::Sum, Reduce::Product, Reduce::Min, Reduce::Max];

/// Reads what [`Display`](std::fmt::Display) writes. Values may have any names, such as `%x`.
impl FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Graph, Error> {
        let (graph, values) = (Graph::default(), HashMap::new());
        let mut parser = Parser { tokens: Tokens(""), graph, values, outer: vec![], vars: vec![], depth: 0 };
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
            parser.line(line).map_err(|why| Error(format!("line {number}: {why}")))?;
        }
        if !parser.outer.is_empty() {
            return Err(Error("a block has no end".into()));
        }
        parser.graph.verify()?;
        Ok(parser.graph)
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    graph: Graph,
    values: HashMap<&'a str, ValueId>,
    /// The graphs around the open block, each with its values' names and those of the block's inputs.
    outer: Vec<(Graph, HashMap<&'a str, ValueId>, Vec<&'a str>)>,
    /// The extents of the variables in scope.
    vars: Vec<Dim>,
    depth: usize,
}

/// A formula that is being read.
struct Scope<'a> {
    formula: Formula,
    operands: Vec<ValueId>,
    names: HashMap<&'a str, StepId>,
}

impl<'a> Parser<'a> {
    fn line(&mut self, line: &'a str) -> Parsed<()> {
        (self.tokens, self.vars) = (Tokens(line), Vec::new());
        if self.tokens.eat("output") {
            let name = self.tokens.string()?;
            let value = self.after("=", Self::value)?;
            self.graph.outputs.push(Port { name, value });
        } else if self.tokens.eat("check") {
            let check = self.check()?;
            self.graph.checks.push(check);
        } else if self.tokens.eat("block") {
            self.open_block()?;
        } else if self.tokens.eat("end") {
            self.close_block()?;
        } else {
            self.node()?;
        }
        if self.tokens.0.trim().is_empty() { Ok(()) } else { self.tokens.unexpected("the end of the line") }
    }

    fn open_block(&mut self) -> Parsed<()> {
        let name = |parser: &mut Self| parser.after("%", |parser| parser.tokens.word());
        let inputs = if self.tokens.sees("%") { self.separated(",", name)? } else { vec![] };
        let block = Graph { symbols: std::mem::take(&mut self.graph.symbols), ..Graph::default() };
        self.outer.push((std::mem::replace(&mut self.graph, block), std::mem::take(&mut self.values), inputs));
        if self.outer.len() > MAX_DEPTH { Err("the nesting is too deep".into()) } else { Ok(()) }
    }

    fn close_block(&mut self) -> Parsed<()> {
        let (graph, values, inputs) = self.outer.pop().ok_or("no block is open")?;
        let (mut block, names) =
            (std::mem::replace(&mut self.graph, graph), std::mem::replace(&mut self.values, values));
        let inputs: Option<_> = inputs.iter().map(|name| names.get(name).copied().map(Port::unnamed)).collect();
        block.inputs = inputs.ok_or("an input of the block is not defined")?;
        self.graph.symbols = std::mem::take(&mut block.symbols);
        let mut places = self.graph.nodes.last_mut().into_iter().flat_map(|node| node.op.blocks_mut());
        *places.find(|place| **place == Graph::default()).ok_or("no node needs a block")? = block;
        Ok(())
    }

    /// The symbols that a call binds.
    fn binds(&mut self) -> Parsed<Vec<u32>> {
        let bound = |parser: &mut Self| match parser.dim()?.as_atom() {
            Some(Atom::Symbol(id)) => {
                parser.graph.symbols[id as usize].from_data = true;
                Ok(id)
            }
            _ => Err("only a symbol can be bound".into()),
        };
        self.after("binding", |parser| parser.list(bound))
    }

    fn results(&mut self) -> Parsed<Vec<Type>> {
        self.after("giving", |parser| parser.list(|p| Ok(Type { dtype: p.dtype()?, shape: p.list(Self::dim)? })))
    }

    fn carry(&mut self) -> Parsed<Carry> {
        named(&[Carry::Replace, Carry::Append], self.tokens.word()?).ok_or("the way of carrying is unknown".into())
    }

    fn check(&mut self) -> Parsed<Check> {
        let any_zero = self.separated("or", |parser| {
            let dim = parser.dim()?;
            Ok(dim - parser.after("==", Self::dim)?)
        })?;
        let mut message = Message { text: vec![self.after("else", Self::string)?], values: Vec::new() };
        while self.tokens.eat("{") {
            message.values.push(self.dim()?);
            message.text.push(self.after("}", Self::string)?);
        }
        Ok(Check { any_zero, message })
    }

    fn node(&mut self) -> Parsed<()> {
        let name = self.after("%", |parser| parser.tokens.word())?;
        let ty = Type { dtype: self.after(":", Self::dtype)?, shape: self.list(Self::dim)? };
        self.vars = ty.shape.clone();
        self.tokens.expect("=")?;
        let port = self.tokens.eat("input").then(|| self.string()).transpose()?;
        let (op, operands) = if port.is_some() { (Op::Input, Vec::new()) } else { self.op(&ty)? };
        let origin = if self.tokens.eat("from") { self.string()? } else { String::new() };
        let value = self.graph.push(Node { op, operands, ty, origin });
        self.graph.inputs.extend(port.map(|name| Port { name, value }));
        self.values.insert(name, value).map_or(Ok(()), |_| Err(format!("%{name} is defined twice")))
    }

    fn op(&mut self, ty: &Type) -> Parsed<(Op, Vec<ValueId>)> {
        let word = self.tokens.word()?;
        let reduce = REDUCE
            .iter()
            .copied()
            .find(|op| matches!(word, "reduce" | "indexed" | "scan" | "scatter") && self.tokens.eat(&keyword(op)));
        let extents = if self.tokens.eat("over") { self.list(Self::dim)? } else { Vec::new() };
        self.vars.extend(&extents);
        if word == "contraction" {
            let ((a, first), (b, second)) = (self.access()?, self.after(",", Self::access)?);
            return Ok((Op::Contraction { operands: [first, second], extents }, vec![a, b]));
        }
        let operands = if self.tokens.sees("%") { self.separated(",", Self::value)? } else { Vec::new() };
        let op = match word {
            "constant" => {
                let elements = self.list(|parser| scalar(parser.tokens.number()?, ty.dtype))?;
                let shape = ty.fixed_shape().ok_or("a constant's sizes must be fixed")?;
                Op::Constant(Tensor::from_scalars(ty.dtype, shape, elements).map_err(|error| error.0)?)
            }
            "dims" => Op::Dims(self.list(Self::dim)?),
            "map" => Op::Map(self.formula(&operands)?),
            "view" => Op::View(self.list(Self::dim)?),
            "reduce" => {
                Op::Reduce(reduce.ok_or("the reduction is unknown")?, self.after("along", |p| p.list(Self::axis))?)
            }
            "concat" => Op::Concat(self.after("along", Self::axis)?),
            "indexed" => Op::Indexed { formula: self.formula(&operands)?, reduction: reduce.map(|op| (op, extents)) },
            "scan" => Op::Scan(reduce.ok_or("the reduction is unknown")?, self.after("along", Self::axis)?),
            "scatter" => Op::Scatter(reduce, self.after("along", Self::axis)?),
            "sort" => Op::Sort { axis: self.after("along", Self::axis)?, descending: self.tokens.eat("descending") },
            "external" => Op::External { name: self.after("calls", Self::string)?, results: self.results()? },
            "measure" => Op::Measure(self.binds()?.try_into().map_err(|_| "a measure binds two symbols")?),
            "branch" => {
                Op::Branch(Box::new(Branch { binds: self.binds()?, results: self.results()?, blocks: <_>::default() }))
            }
            "loop" => Op::Loop(Box::new(Loop {
                binds: self.binds()?,
                carries: self.after("carrying", |parser| parser.list(Self::carry))?,
                limit: self.after("limit", Self::dim)?,
                is_conditional: self.tokens.eat("conditional"),
                body: Graph::default(),
            })),
            "result" => Op::Result(self.after("number", Self::axis)?),
            "checked_index" => Op::CheckedIndex {
                extent: self.after("within", Self::dim)?,
                text: self.after("else", |parser| parser.list(Self::string))?,
            },
            _ => return Err(format!("there is no primitive {word}")),
        };
        Ok((op, operands))
    }

    fn access(&mut self) -> Parsed<(ValueId, Access)> {
        Ok((self.value()?, Access { index: self.list(Self::dim)?, padded: self.tokens.eat("padded") }))
    }

    fn formula(&mut self, operands: &[ValueId]) -> Parsed<Formula> {
        let mut scope = Scope { formula: Formula::default(), operands: operands.into(), names: HashMap::new() };
        self.tokens.expect("{")?;
        loop {
            let mut ahead = self.tokens;
            let Some(name) = ahead.word().ok().filter(|_| ahead.eat("=")) else { break };
            self.tokens = ahead;
            let id = self.step(&mut scope)?;
            scope.names.insert(name, id);
            self.tokens.expect(";")?;
        }
        let result = self.step(&mut scope)?;
        self.tokens.expect("}")?;
        scope.formula.push(scope.formula.step(result).clone(), scope.formula.dtype(result));
        Ok(scope.formula)
    }

    fn step(&mut self, scope: &mut Scope<'a>) -> Parsed<StepId> {
        let (step, dtype) = if self.tokens.sees("%") {
            self.nested(|parser| parser.operand(scope))?
        } else {
            let word = self.tokens.number()?;
            if self.tokens.eat(":") {
                let dtype = self.dtype()?;
                (Step::Const(scalar(word, dtype)?), dtype)
            } else if self.tokens.eat("(") {
                let call = self.nested(|parser| parser.call(word, scope))?;
                self.tokens.expect(")")?;
                call
            } else {
                return scope.names.get(word).copied().ok_or_else(|| format!("there is no step {word}"));
            }
        };
        Ok(scope.formula.push(step, dtype))
    }

    fn operand(&mut self, scope: &mut Scope<'a>) -> Parsed<(Step, DType)> {
        let value = self.value()?;
        let operand = scope.operands.iter().position(|&listed| listed == value).ok_or("an operand is not listed")?;
        let dtype = self.graph[value].ty.dtype;
        if !self.tokens.sees("[") {
            return Ok((Step::Operand(operand), dtype));
        }
        let index = self.list(|parser| match parser.tokens.eat("@") {
            true => parser.step(scope).map(Index::Computed),
            false => parser.dim().map(Index::Dim),
        })?;
        let outside = self.tokens.eat("else").then(|| scalar(self.tokens.number()?, dtype)).transpose()?;
        Ok((Step::Read(Read { operand, index, outside }), dtype))
    }

    fn call(&mut self, function: &str, scope: &mut Scope<'a>) -> Parsed<(Step, DType)> {
        match function {
            "dim" => return Ok((Step::Dim(self.dim()?), DType::I64)),
            "cast" => return Ok((Step::Cast(self.step(scope)?), self.after(",", Self::dtype)?)),
            "reinterpret" => {
                let (source, to) = (self.step(scope)?, self.after(",", Self::dtype)?);
                return Ok((Step::Unary(Unary::Reinterpret(to), source), to));
            }
            _ => {}
        }
        let arguments = self.separated(",", |parser| parser.step(scope))?;
        let dtype = scope.formula.dtype(arguments[arguments.len() - 1]);
        let typed = match arguments[..] {
            [a] => named(Unary::ALL, function).and_then(|op| Some((Step::Unary(op, a), op.result(dtype)?))),
            [a, b] => named(Binary::ALL, function).and_then(|op| Some((Step::Binary(op, a, b), op.result(dtype)?))),
            [test, a, b] if function == "select" => Some((Step::Select(test, a, b), dtype)),
            _ => None,
        };
        typed.ok_or_else(|| format!("there is no {function} of {} values of type {dtype}", arguments.len()))
    }

    fn dim(&mut self) -> Parsed<Dim> {
        let (mut sum, mut sign) = (Dim::ZERO, if self.tokens.eat("-") { -1 } else { 1 });
        loop {
            let factors = self.separated("*", |parser| parser.factor(&mut sign))?;
            sum = sum + factors.into_iter().product::<Dim>() * sign;
            sign = match () {
                () if self.tokens.eat("+") => 1,
                () if self.tokens.eat("-") => -1,
                () => return Ok(sum),
            };
        }
    }

    /// A number takes the term's `sign`, as the least i64 has no positive counterpart.
    fn factor(&mut self, sign: &mut i64) -> Parsed<Dim> {
        if self.tokens.sees("\"") {
            return self.string().map(|name| self.symbol(&name));
        }
        let word = self.tokens.word()?;
        if let Ok(magnitude) = word.parse::<i128>() {
            let value = i64::try_from(magnitude * i128::from(std::mem::replace(sign, 1)));
            return value.map(Dim::fixed).map_err(|_| format!("{word} is too large"));
        }
        if let Some(id) = numbered(word, 'i') {
            return Ok(Dim::var(id, *self.vars.get(id).ok_or_else(|| format!("there is no variable {word}"))?));
        }
        if !self.tokens.eat("(") {
            return Ok(self.symbol(word));
        }
        let (a, b) = self.nested(|parser| Ok((parser.dim()?, parser.after(",", Self::dim)?)))?;
        self.tokens.expect(")")?;
        match word {
            "floordiv" => Ok(a.floor_div(b)),
            "min" => Ok(a.min(b)),
            "max" => Ok(a.max(b)),
            "broadcast" => Ok(a.broadcast(b)),
            _ => Err(format!("there is no function {word} of sizes")),
        }
    }

    fn symbol(&mut self, name: &str) -> Dim {
        let symbols = &mut self.graph.symbols;
        let id = symbols.iter().position(|symbol| symbol.name == name).unwrap_or_else(|| {
            symbols.push(Symbol { name: name.into(), from_data: false });
            symbols.len() - 1
        });
        Dim::symbol(id as u32)
    }

    fn value(&mut self) -> Parsed<ValueId> {
        let name = self.after("%", |parser| parser.tokens.word())?;
        self.values.get(name).copied().ok_or_else(|| format!("%{name} is not defined"))
    }

    fn dtype(&mut self) -> Parsed<DType> {
        DType::ALL
            .iter()
            .find(|dtype| self.tokens.eat(dtype.name()))
            .map_or(self.tokens.unexpected("a type"), |&d| Ok(d))
    }

    fn axis(&mut self) -> Parsed<usize> {
        self.tokens.word().and_then(|word| word.parse().map_err(|_| format!("{word} is not an axis")))
    }

    fn string(&mut self) -> Parsed<String> {
        self.tokens.string()
    }

    fn after<T>(&mut self, token: &str, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.tokens.expect(token)?;
        item(self)
    }

    fn nested<T>(&mut self, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { Err("the nesting is too deep".into()) } else { item(self) };
        self.depth -= 1;
        parsed
    }

    /// One item or more.
    fn separated<T>(&mut self, separator: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.tokens.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items, in brackets.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.tokens.expect("[")?;
        let items = if self.tokens.sees("]") { Vec::new() } else { self.separated(",", item)? };
        self.tokens.expect("]").map(|()| items)
    }
}

fn named<T: Copy + std::fmt::Debug>(operations: &[T], name: &str) -> Option<T> {
    operations.iter().copied().find(|&operation| keyword(operation) == name)
}

fn scalar(text: &str, dtype: DType) -> Parsed<Scalar> {
    let value = match dtype {
        DType::Bool => text.parse::<bool>().ok().map(|value| Scalar::from_bits(dtype, value.into())),
        DType::F64 => text.parse().ok().map(|value| Scalar::from_f64(dtype, value)),
        _ if dtype.is_float() => text.parse::<f32>().ok().map(|value| Scalar::from_f64(dtype, value.into())),
        _ => text.parse().ok().and_then(|value| Some(Scalar::from_i128(dtype, value)).filter(|s| s.to_i128() == value)),
    };
    value.ok_or_else(|| format!("{text} is not a value of type {dtype}"))
}
