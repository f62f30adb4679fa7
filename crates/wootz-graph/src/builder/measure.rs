//! Turns integers that the model computes into sizes.
//!
//! A list is followed back element by element, so that what is known in it stays known, and data
//! that reaches two lists becomes one symbol.

use super::Builder;
use crate::fold::SMALL;
use crate::index::{compose, flatten, unflatten};
use crate::{DType, Dim, FAR, Op, Reduce, Result, Symbol, ValueId};

/// How many nodes an element is followed back through.
const MAX_TRACE: usize = 64;
/// The most atoms in a size that is worth reasoning about. Each layer can multiply their number.
pub(super) const MAX_SIZE_LENGTH: u32 = 256;

impl Builder {
    /// The elements of the small integer tensor `x`. Those from data saturate at [`FAR`], either way.
    pub fn elements(&mut self, x: ValueId, what: &str) -> Result<Vec<Dim>> {
        Ok(self.parts(x, what)?.into_iter().map(|[positive, negative]| positive - negative).collect())
    }

    /// As [`Builder::elements`], but none may be negative, so that each one from data is a single symbol.
    pub fn sizes(&mut self, x: ValueId, what: &str) -> Result<Vec<Dim>> {
        let (parts, what) = (self.parts(x, what)?, format!("{what} cannot be negative"));
        for &[positive, negative] in &parts {
            self.require_at_least(if negative == Dim::ZERO { positive } else { -negative }, Dim::ZERO, &what)?;
        }
        Ok(parts.into_iter().map(|[positive, _]| positive).collect())
    }

    /// The elements of `x`, whose sizes are fixed, each with rank 0. Those that are known are constants.
    pub fn scalars(&mut self, x: ValueId) -> Result<Vec<ValueId>> {
        let len = self.graph[x].ty.fixed_len().filter(|&len| len <= SMALL);
        let len = len.ok_or_else(|| self.error(format!("{} must be short and of fixed length", self.type_text(x))))?;
        (0..len as i64).map(|offset| self.pick(x, offset, MAX_TRACE)).collect()
    }

    /// Whether `dim` is known only part of the way through a run.
    pub fn depends_on_data(&self, dim: Dim) -> bool {
        dim.symbols().iter().any(|&id| self.graph.symbols[id as usize].from_data)
    }

    /// One symbol for `size` if it depends on data, which keeps a long formula out of every later shape and index.
    /// The caller guarantees that it is not negative.
    pub fn abbreviate(&mut self, size: Dim) -> Result<Dim> {
        if size.is_plain() || !self.depends_on_data(size) { Ok(size) } else { self.symbol_for(size) }
    }

    /// `x`, with one symbol for each size whose formula has grown long. What was provable about it is then checked.
    pub fn with_short_sizes(&mut self, x: ValueId) -> Result<ValueId> {
        let mut shape = self.shape(x);
        if shape.iter().all(|size| size.length() <= MAX_SIZE_LENGTH) {
            return Ok(x);
        }
        for size in shape.iter_mut().filter(|size| size.length() > MAX_SIZE_LENGTH) {
            *size = self.symbol_for(*size)?;
        }
        self.view(x, &shape, <[Dim]>::to_vec)
    }

    pub(super) fn symbol_for(&mut self, size: Dim) -> Result<Dim> {
        if let Some(&symbol) = self.facts.abbreviations.get(&size) {
            return Ok(symbol);
        }
        let operand = self.push(Op::Dims(vec![size]), vec![], DType::I64, vec![])?;
        let symbols = [self.data_symbol(), self.data_symbol()];
        self.push_call(Op::Measure(symbols), vec![operand])?;
        Ok(*self.facts.abbreviations.entry(size).or_insert(Dim::symbol(symbols[0])))
    }

    /// Requires every element of the bool tensor `conditions` to be true. Any other run fails, saying `what`.
    pub fn require_all(&mut self, conditions: ValueId, what: &str) -> Result<()> {
        let axes: Vec<usize> = (0..self.rank(conditions)).collect();
        let all = self.reduce(Reduce::Min, conditions, &axes)?;
        self.require_true(all, self.error(what))
    }

    /// Each element as two that it is the difference of.
    fn parts(&mut self, x: ValueId, what: &str) -> Result<Vec<[Dim; 2]>> {
        let (is_integer, len) = (!self.dtype(x).is_float(), self.graph[x].ty.fixed_len());
        let Some(len) = len.filter(|&len| is_integer && len <= SMALL) else {
            let found = self.type_text(x);
            return Err(self.error(format!("{what} must be a short list of integers of fixed length, not {found}")));
        };
        if let Some(known) = self.as_dims(x) {
            return Ok(known.into_iter().map(|element| [element, Dim::ZERO]).collect());
        }
        (0..len as i64).map(|offset| self.pick(x, offset, MAX_TRACE).and_then(|one| self.measure(one))).collect()
    }

    /// The integer scalar `x`, as two sizes that it is the difference of.
    pub(super) fn measure(&mut self, x: ValueId) -> Result<[Dim; 2]> {
        if let Some(known) = self.as_dims(x) {
            return Ok([known[0], Dim::ZERO]);
        }
        if let Some(&parts) = self.facts.measured.get(&x) {
            return Ok(parts);
        }
        let narrow = if self.dtype(x) == DType::U64 { self.map([x], |[x]| x.min(FAR as f64))? } else { x };
        let (operand, symbols) = (self.cast(narrow, DType::I64)?, [self.data_symbol(), self.data_symbol()]);
        self.push_call(Op::Measure(symbols), vec![operand])?;
        let negative = if self.dtype(x).is_signed() { Dim::symbol(symbols[1]) } else { Dim::ZERO };
        Ok(*self.facts.measured.entry(x).or_insert([Dim::symbol(symbols[0]), negative]))
    }

    /// A new symbol for some node to bind, named after the part that is being built.
    pub(super) fn data_symbol(&mut self) -> u32 {
        let id = self.graph.symbols.len();
        self.graph.symbols.push(Symbol { name: format!("{}#{id}", self.origin), from_data: true });
        id as u32
    }

    /// Element `offset` of `x`, whose sizes are fixed, as a scalar.
    fn pick(&mut self, x: ValueId, offset: i64, depth: usize) -> Result<ValueId> {
        if let Some(&picked) = self.facts.picked.get(&(x, offset)) {
            return Ok(picked);
        }
        let node = &self.graph[x];
        let (operands, mut at) = (node.operands.clone(), unflatten(offset.into(), &node.ty.shape));
        let can_follow = depth > 0 && operands.iter().all(|&operand| self.graph[operand].ty.fixed_len().is_some());
        let source = match &node.op {
            Op::View(index) if can_follow => Some((operands[0], compose(index, &at))),
            &Op::Concat(axis) if can_follow => {
                let mut rest = at.clone();
                operands.iter().find_map(|&part| {
                    let (position, size) = (rest.clone(), self.shape(part)[axis]);
                    rest[axis] = rest[axis] - size;
                    position[axis].provably_within(size).then_some((part, position))
                })
            }
            _ => None,
        };
        let source = source.and_then(|(source, at)| Some((source, flatten(&at, &self.shape(source)).as_fixed()?)));
        let picked = match (source, &node.op) {
            (Some((source, offset)), _) => self.pick(source, offset, depth - 1)?,
            (_, Op::Map(formula)) if can_follow && !at.is_empty() => {
                let op = Op::Map(formula.clone());
                let operands = operands.into_iter().map(|x| self.pick(x, offset, depth - 1)).collect::<Result<_>>()?;
                self.push(op, operands, self.dtype(x), vec![])?
            }
            _ => self.view(x, &[], |_| std::mem::take(&mut at))?,
        };
        self.facts.picked.insert((x, offset), picked);
        Ok(picked)
    }
}
