//! Computes a small node whose elements are functions of the symbols.
//!
//! Invariant: an element is given only where it equals what the interpreter would compute, provided
//! that sizes fit i64 and that the values listed as narrowed fit i32. Otherwise it is `None`.

use std::collections::HashMap;

use super::measure::MAX_SIZE_LENGTH;
use crate::interpret::arithmetic::{binary, truth, unary};
use crate::interpret::checked_index;
use crate::{Binary, DType, Dim, Formula, Index, Node, Op, Reduce, Result, Scalar, Step, StepId, Unary};

/// One element. Only i32 and i64 elements are ever symbolic.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Element {
    Known(Scalar),
    Symbolic(Dim),
}

impl Element {
    fn new(dim: Dim, dtype: DType) -> Element {
        dim.as_fixed().map_or(Element::Symbolic(dim), |value| Element::Known(Scalar::from_i128(dtype, value.into())))
    }

    pub(super) fn known(self) -> Option<Scalar> {
        if let Element::Known(value) = self { Some(value) } else { None }
    }

    pub(super) fn dim(self) -> Option<Dim> {
        match self {
            Element::Known(value) if value.dtype().is_float() => None,
            Element::Known(value) => value.to_i128().try_into().ok().map(Dim::fixed),
            Element::Symbolic(dim) => Some(dim),
        }
    }
}

/// The sizes of the tensors built so far. The checks keep them from being negative, which proofs
/// alone cannot show for a size such as `n - 2`.
#[derive(Clone, Default)]
pub(super) struct Sizes {
    /// For the symbolic part of a size, the least constant that has been added to it.
    least_constant: HashMap<Dim, i64>,
}

impl Sizes {
    pub(super) fn record(&mut self, size: Dim) {
        let size = size.in_lowest_terms();
        let least = self.least_constant.entry(size - size.constant_term()).or_insert(i64::MAX);
        *least = size.constant_term().min(*least);
    }

    pub(super) fn proves_le(&self, a: Dim, b: Dim) -> bool {
        let slack = (b - a).in_lowest_terms();
        let least = self.least_constant.get(&(slack - slack.constant_term()));
        a.provably_le(b) || least.is_some_and(|&least| least <= slack.constant_term())
    }

    /// Whether `a + margin <= b`, if that is the same in every run.
    fn decide(&self, a: Dim, margin: i64, b: Dim) -> Option<bool> {
        let proves = |a: Dim, margin: i64, b: Dim| self.proves_le(Dim::fixed(margin), b - a);
        proves(a, margin, b).then_some(true).or_else(|| proves(b, 1 - margin, a).then_some(false))
    }
}

pub(super) struct Evaluator<'a> {
    /// Each is a constant or has symbolic elements.
    operands: &'a [&'a Node],
    sizes: &'a Sizes,
    /// Values that were taken not to wrap in i32.
    pub(super) narrowed: Vec<Dim>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(operands: &'a [&'a Node], sizes: &'a Sizes) -> Evaluator<'a> {
        Evaluator { operands, sizes, narrowed: Vec::new() }
    }

    /// The elements of `node`, whose sizes are fixed. Fails if an index is certainly out of range.
    pub(super) fn elements(&mut self, node: &Node) -> Result<Option<Vec<Element>>> {
        let positions = positions(&node.ty.shape).into_iter().enumerate();
        if let Op::CheckedIndex { extent, text } = &node.op {
            let checked = positions.map(|(offset, _)| self.checked(self.stored(0, offset), *extent, text));
            return Ok(checked.collect::<Result<Vec<_>>>()?.into_iter().collect());
        }
        Ok(positions.map(|(offset, at)| self.element(node, offset, at)).collect())
    }

    fn checked(&self, index: Element, extent: Dim, text: &[String]) -> Result<Option<Element>> {
        if let (Some(index), Some(extent)) = (index.known(), extent.as_fixed()) {
            return checked_index(index, extent, text).map(|index| Some(Element::Known(index)));
        }
        let inside = index.dim().into_iter().flat_map(|at| [at, at + extent]).find(|at| at.provably_within(extent));
        Ok(inside.map(|at| Element::new(at, DType::I64)))
    }

    fn element(&mut self, node: &Node, offset: usize, mut at: Vec<Dim>) -> Option<Element> {
        let dtype = node.ty.dtype;
        match &node.op {
            Op::View(index) => self.read(0, &crate::index::compose(index, &at), None),
            Op::Map(formula) => self.formula(formula, offset, &[]),
            Op::Indexed { formula, reduction: None } => self.formula(formula, offset, &at),
            Op::Indexed { formula, reduction: Some((op, extents)) } => {
                let term = |rest: Vec<Dim>| self.formula(formula, offset, &[&at[..], &rest].concat());
                let terms = positions(extents).into_iter().map(term).collect::<Option<_>>()?;
                self.reduce(*op, dtype, terms)
            }
            Op::Reduce(op, axes) => {
                let extents: Vec<Dim> = axes.iter().map(|&axis| self.operands[0].ty.shape[axis]).collect();
                let term = |rest: Vec<Dim>| {
                    axes.iter().zip(rest).for_each(|(&axis, position)| at[axis] = position);
                    self.read(0, &at, None)
                };
                let terms = positions(&extents).into_iter().map(term).collect::<Option<_>>()?;
                self.reduce(*op, dtype, terms)
            }
            &Op::Concat(axis) => (0..self.operands.len()).find_map(|part| {
                let element = self.read(part, &at, None);
                at[axis] = at[axis] - self.operands[part].ty.shape[axis];
                element
            }),
            _ => None,
        }
    }

    fn reduce(&mut self, op: Reduce, dtype: DType, terms: Vec<Element>) -> Option<Element> {
        // Floats would be rounded after each term, which the interpreter does not do.
        let identity = (!dtype.is_float()).then(|| Element::Known(op.identity(dtype)))?;
        let mut terms = terms.into_iter();
        let first = terms.next().unwrap_or(identity);
        terms.try_fold(first, |total, term| self.binary(op.combiner(), total, term, dtype))
    }

    fn stored(&self, operand: usize, offset: usize) -> Element {
        match &self.operands[operand].op {
            Op::Constant(tensor) => Element::Known(tensor.get(offset)),
            Op::Dims(dims) => Element::new(dims[offset], self.operands[operand].ty.dtype),
            _ => unreachable!("the operands are known"),
        }
    }

    fn read(&self, operand: usize, index: &[Dim], outside: Option<Scalar>) -> Option<Element> {
        let mut offset = 0;
        for (at, size) in index.iter().zip(&self.operands[operand].ty.shape) {
            let (at, size) = (at.as_fixed()?, size.as_fixed()?);
            if !(0..size).contains(&at) {
                return outside.map(Element::Known);
            }
            offset = offset * size + at;
        }
        Some(self.stored(operand, offset as usize))
    }

    fn formula(&mut self, formula: &Formula, offset: usize, at: &[Dim]) -> Option<Element> {
        let mut values = Vec::new();
        for (step, dtype) in formula.steps() {
            let value = self.step(step, *dtype, &values, offset, at);
            values.push(value);
        }
        values[formula.result().number()]
    }

    fn step(
        &mut self,
        step: &Step,
        dtype: DType,
        values: &[Option<Element>],
        offset: usize,
        at: &[Dim],
    ) -> Option<Element> {
        let value = |id: StepId| values[id.number()];
        match *step {
            Step::Operand(operand) => Some(self.stored(operand, offset)),
            Step::Read(ref read) => {
                let position = |index: &Index| match *index {
                    Index::Dim(dim) => Some(dim.substitute(at)),
                    Index::Computed(id) => value(id)?.dim(),
                };
                self.read(read.operand, &read.index.iter().map(position).collect::<Option<Vec<_>>>()?, read.outside)
            }
            Step::Const(value) => Some(Element::Known(value)),
            Step::Dim(dim) => Some(Element::new(dim.substitute(at), dtype)),
            Step::Unary(op, a) => match (op, value(a)?) {
                (_, Element::Known(a)) => Some(Element::Known(unary(op, a))),
                (Unary::Neg, Element::Symbolic(a)) => self.computed(-a, dtype),
                (Unary::Abs, Element::Symbolic(a)) if self.sizes.proves_le(Dim::ZERO, a) => self.computed(a, dtype),
                (Unary::Abs, Element::Symbolic(a)) => self.computed(a.max(-a), dtype),
                _ => None,
            },
            Step::Binary(op, a, b) => self.binary(op, value(a)?, value(b)?, dtype),
            Step::Select(test, a, b) => match value(test).and_then(Element::known) {
                Some(test) => value(if test.bits() != 0 { a } else { b }),
                None => value(a).filter(|&chosen| Some(chosen) == value(b)),
            },
            Step::Cast(a) => match (value(a)?, dtype) {
                (Element::Known(a), _) => Some(Element::Known(a.cast(dtype))),
                (Element::Symbolic(a), DType::I32 | DType::I64) => self.computed(a, dtype),
                (Element::Symbolic(a), DType::Bool) => self.differ(a, Dim::ZERO).then(|| Element::Known(truth(true))),
                _ => None,
            },
        }
    }

    fn binary(&mut self, op: Binary, a: Element, b: Element, dtype: DType) -> Option<Element> {
        if let (Element::Known(a), Element::Known(b)) = (a, b) {
            return Some(Element::Known(binary(op, a, b)));
        }
        let (a, b, sizes) = (a.dim()?, b.dim()?, self.sizes);
        let decided = |answer: Option<bool>| answer.map(|answer| Element::Known(truth(answer)));
        match op {
            Binary::Add => self.computed(a + b, dtype),
            Binary::Sub => self.computed(a - b, dtype),
            Binary::Mul => self.computed(a * b, dtype),
            Binary::Div => self.computed(self.quotient(a, b)?, dtype),
            Binary::Rem => self.computed((a - self.quotient(a, b)? * b) * self.magnitude(b)?.1.min(1), dtype),
            Binary::Min => Some(Element::new(a.min(b), dtype)),
            Binary::Max => Some(Element::new(a.max(b), dtype)),
            Binary::Equal => decided((a == b || self.differ(a, b)).then_some(a == b)),
            Binary::Less => decided(sizes.decide(a, 1, b)),
            Binary::LessOrEqual => decided(sizes.decide(a, 0, b)),
            Binary::Pow | Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => None,
        }
    }

    fn differ(&self, a: Dim, b: Dim) -> bool {
        a.provably_differs(b)
            || [(a, b), (b, a)].iter().any(|&(low, high)| self.sizes.decide(low, 1, high) == Some(true))
    }

    /// The sign and the absolute value.
    fn magnitude(&self, value: Dim) -> Option<(i64, Dim)> {
        [1, -1].into_iter().map(|sign| (sign, value * sign)).find(|&(_, size)| self.sizes.proves_le(Dim::ZERO, size))
    }

    /// The quotient rounded towards zero.
    fn quotient(&self, a: Dim, b: Dim) -> Option<Dim> {
        let ((a_sign, a), (b_sign, b)) = (self.magnitude(a)?, self.magnitude(b)?);
        let quotient = a.floor_div(b);
        // A divisor that has cancelled must still give zero when it is zero.
        let is_exact = quotient.as_atom() == Some(crate::Atom::FloorDiv(a, b));
        Some(quotient * if is_exact { Dim::ONE } else { b.min(1) } * (a_sign * b_sign))
    }

    /// The result of arithmetic that wraps, unless its coefficients make wrapping likely or its formula is long.
    fn computed(&mut self, value: Dim, dtype: DType) -> Option<Element> {
        let limit = match dtype {
            DType::I32 => 1 << 24,
            DType::I64 => 1 << 40,
            _ => return None,
        };
        if value.as_fixed().is_none() {
            if !value.has_coefficients_within(limit) || value.length() > 4 * MAX_SIZE_LENGTH {
                return None;
            }
            self.narrowed.extend((dtype == DType::I32).then_some(value));
        }
        Some(Element::new(value, dtype))
    }
}

/// Every position in the fixed `shape`, in row-major order.
fn positions(shape: &[Dim]) -> Vec<Vec<Dim>> {
    if shape.contains(&Dim::ZERO) {
        return Vec::new();
    }
    shape.iter().fold(vec![Vec::new()], |outer, size| {
        let size = size.as_fixed().expect("the work was counted");
        outer.iter().flat_map(|at| (0..size).map(move |last| [&at[..], &[Dim::fixed(last)]].concat())).collect()
    })
}
