//! An expression as a typed list of terms, which every later step walks without recursion.
//!
//! Invariants: operands precede their users, a shared expression is one term, and each term's operands have the types
//! that it needs. A literal has become a constant of the type that it is combined with.

use wootz_graph::{Binary, DType, Reduce, Scalar, Unary};

use super::literal::Untyped;
use super::operation::Operation;

/// A position in [`Body::terms`].
pub(super) type TermId = usize;

/// Some of a body's iteration variables, by number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Axes(u64);

impl Axes {
    pub const LIMIT: usize = 64;
    pub const NONE: Axes = Axes(0);

    pub fn only(axis: usize) -> Axes {
        Axes(1 << axis)
    }

    pub fn with(self, other: Axes) -> Axes {
        Axes(self.0 | other.0)
    }

    pub fn without(self, other: Axes) -> Axes {
        Axes(self.0 & !other.0)
    }

    pub fn shared_with(self, other: Axes) -> Axes {
        Axes(self.0 & other.0)
    }

    pub fn has(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    pub fn list(self) -> Vec<usize> {
        (0..Axes::LIMIT).filter(|&axis| self.has(axis)).collect()
    }
}

impl FromIterator<usize> for Axes {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Axes {
        axes.into_iter().map(Axes::only).fold(Axes::NONE, Axes::with)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Const(Scalar),
    /// A symbolic size, by its number among the body's.
    Size(usize),
    Axis(usize),
    /// An element of one of the body's tensors. The operands are its i64 indices.
    Read(usize),
    Unary(Unary),
    Binary(Binary),
    /// Of i64 or another integer type, rounding down.
    FloorDiv,
    /// The remainder of `FloorDiv`.
    Mod,
    Select,
    Cast,
    /// Combines its operand over these axes.
    Reduce(Reduce, Vec<usize>),
}

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub kind: Kind,
    pub operands: Vec<TermId>,
    pub dtype: DType,
    /// The iteration variables that the value depends on.
    pub axes: Axes,
    /// Whether the value follows from constants and sizes alone.
    pub is_size: bool,
}

/// A term, or a value that has no type yet.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Term(TermId),
    Int(i64),
    Float(f64),
    /// An operation on such values, by its number among those that are postponed.
    Untyped(usize),
}

#[derive(Default)]
pub(super) struct Body {
    pub terms: Vec<Term>,
    pub untyped: Untyped,
}

impl std::ops::Index<TermId> for Body {
    type Output = Term;
    fn index(&self, id: TermId) -> &Term {
        &self.terms[id]
    }
}

impl Body {
    pub fn push(&mut self, kind: Kind, operands: &[TermId], dtype: DType) -> TermId {
        let axes = operands.iter().fold(Axes::NONE, |axes, &id| axes.with(self[id].axes));
        let (axes, is_size) = match &kind {
            Kind::Axis(axis) => (Axes::only(*axis), false),
            Kind::Reduce(_, reduced) => (axes.without(reduced.iter().copied().collect()), false),
            Kind::Read(_) => (axes, false),
            _ => (axes, operands.iter().all(|&id| self[id].is_size)),
        };
        self.terms.push(Term { kind, operands: operands.into(), dtype, axes, is_size });
        self.terms.len() - 1
    }

    pub fn constant(&mut self, value: Scalar) -> TermId {
        self.push(Kind::Const(value), &[], value.dtype())
    }

    pub fn cast(&mut self, operand: Operand, dtype: DType) -> Result<TermId, String> {
        let source = match operand {
            // Arithmetic in a narrow type could overflow before the cast.
            Operand::Untyped(_) if !self.is_float(operand) => DType::I64,
            Operand::Untyped(_) if dtype != DType::F32 => DType::F64,
            _ => dtype,
        };
        let id = self.term(operand, Some(source))?;
        Ok(if self[id].dtype == dtype { id } else { self.push(Kind::Cast, &[id], dtype) })
    }

    /// An index or a size, as an i64.
    pub fn integer(&mut self, operand: Operand, what: &str) -> Result<TermId, String> {
        let id = self.term(operand, None)?;
        match self[id].dtype {
            dtype if dtype.is_integer() => self.cast(Operand::Term(id), DType::I64),
            dtype => Err(format!("{what} must be an integer, but it is {dtype}")),
        }
    }

    /// `name` is the operation's, for messages.
    pub fn apply(&mut self, name: &str, operands: &[Operand]) -> Result<Operand, String> {
        let (operation, given) = (Operation::named(name)?, operands.len());
        if given != operation.operand_count() {
            return Err(format!("{name} takes {} operands, but got {given}", operation.operand_count()));
        }
        match self.postpone(name, operation, operands) {
            Some(untyped) => Ok(untyped),
            None => self.apply_typed(name, operation, operands).map(Operand::Term),
        }
    }

    fn apply_typed(&mut self, name: &str, operation: Operation, operands: &[Operand]) -> Result<TermId, String> {
        let undefined = |dtype: DType| format!("{name} is not defined for {dtype}");
        let (kind, a, b) = match (operation, operands) {
            (Operation::Unary(op), &[a]) => {
                let a = self.term(a, None)?;
                let dtype = op.result(self[a].dtype).ok_or_else(|| undefined(self[a].dtype))?;
                return Ok(self.push(Kind::Unary(op), &[a], dtype));
            }
            (Operation::Select, &[test, a, b]) => {
                let (test, (a, b)) = (self.term(test, None)?, self.pair(name, a, b)?);
                if self[test].dtype != DType::Bool {
                    return Err(format!("the condition of select must be bool, but it is {}", self[test].dtype));
                }
                return Ok(self.push(Kind::Select, &[test, a, b], self[a].dtype));
            }
            (Operation::NotEqual, &[a, b]) => {
                let (a, b) = self.pair(name, a, b)?;
                let equal = self.push(Kind::Binary(Binary::Equal), &[a, b], DType::Bool);
                return Ok(self.push(Kind::Unary(Unary::Not), &[equal], DType::Bool));
            }
            (Operation::Binary(op), &[a, b]) | (Operation::Swapped(op), &[b, a]) => (Kind::Binary(op), a, b),
            (Operation::FloorDiv, &[a, b]) => (Kind::FloorDiv, a, b),
            (Operation::Mod, &[a, b]) => (Kind::Mod, a, b),
            _ => unreachable!("the operands were counted"),
        };
        let (a, b) = self.pair(name, a, b)?;
        let dtype = self[a].dtype;
        let result = match kind {
            Kind::Binary(Binary::Div) if dtype.is_integer() => {
                return Err(undefined(dtype) + ": use floor_div, or cast to a float type");
            }
            Kind::Binary(op) => op.result(dtype),
            _ => dtype.is_integer().then_some(dtype),
        };
        Ok(self.push(kind, &[a, b], result.ok_or_else(|| undefined(dtype))?))
    }

    /// Two operands, as terms of one type.
    fn pair(&mut self, name: &str, a: Operand, b: Operand) -> Result<(TermId, TermId), String> {
        let dtype = match (a, b) {
            (Operand::Term(id), _) | (_, Operand::Term(id)) => self[id].dtype,
            _ if self.is_float(a) || self.is_float(b) => DType::F64,
            _ => DType::I64,
        };
        let (a, b) = (self.term(a, Some(dtype))?, self.term(b, Some(dtype))?);
        match (self[a].dtype, self[b].dtype) {
            (first, second) if first == second => Ok((a, b)),
            (first, second) => {
                Err(format!("{name} needs operands of one type, but got {first} and {second}: cast one"))
            }
        }
    }
}
